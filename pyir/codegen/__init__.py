"""LLVM text, AMDGCN and PTX, the link step and the resource report."""

from pyir.codegen.batch import Compiled, compile_many
from pyir.codegen.binary import Binary, compile
from pyir.codegen.report import Report

__all__ = ["Binary", "Compiled", "Report", "compile", "compile_many"]

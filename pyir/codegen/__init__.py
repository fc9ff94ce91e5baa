"""LLVM text, AMDGCN and PTX, the link step and the resource report."""

from pyir.codegen.binary import Binary, compile
from pyir.codegen.report import Report

__all__ = ["Binary", "Report", "compile"]

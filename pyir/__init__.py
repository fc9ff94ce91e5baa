"""pyir: a compiler framework for GPU kernels."""

import pyir.compat.epilogues as _released_epilogues  # noqa: F401
import pyir.compat.names as _released_names  # noqa: F401
import pyir.compat.traits as _released_traits  # noqa: F401
import pyir.helpers.rows as _released_rows  # noqa: F401
from pyir import formulas, helpers, kernels, passes, registry, tensor, tile
from pyir.codegen import Binary, Report, compile, compile_many
from pyir.frontend.jit import jit
from pyir.frontend.kernel.autotune import TuningWarning, autotune
from pyir.frontend.kernel.builder import builder
from pyir.frontend.kernel.function import kernel
from pyir.frontend.lookalikes import StandInWarning
from pyir.frontend.parameters import LostUpdateWarning
from pyir.frontend.rocke.adoption import adopt_rocke
from pyir.helpers import IRBuilder
from pyir.helpers import gemm as _gemm  # noqa: F401  (it shows a kernel of the library, which helpers lie under)
from pyir.helpers.functions import function
from pyir.index import Interval
from pyir.ir import (
    BF16,
    F8E4M3,
    F8E4M3FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    REGISTER_TYPE,
    U8,
    U16,
    U32,
    U64,
    CompileError,
    DeduceError,
    DeviceError,
    Error,
    Function,
    Kernel,
    LaunchError,
    Module,
    Op,
    ParseError,
    PassError,
    PtrType,
    RegistrationError,
    SimulationError,
    SmemType,
    SpillWarning,
    Trait,
    Type,
    Uniformity,
    UsageError,
    Value,
    VariableType,
    VectorType,
    VerifyError,
)
from pyir.passes import REGISTER_PASS, REGISTER_RULE, Pipeline, apply_rules, rule, verify
from pyir.passes.parts.builder import ExpansionBuilder
from pyir.passes.rewrite import RuleBuilder
from pyir.registry import REGISTER_OP, Arg, Attr, Body
from pyir.runtime import GradientWarning, launch
from pyir.targets import TARGETS, Target, register_target
from pyir.text import load, load_module, parse, parse_module, save, to_text

__version__ = "0.1.0"

__all__ = [
    "BF16",
    "F8E4M3",
    "F8E4M3FNUZ",
    "F8E5M2",
    "F8E5M2FNUZ",
    "F16",
    "F32",
    "F64",
    "I1",
    "I8",
    "I16",
    "I32",
    "I64",
    "REGISTER_OP",
    "REGISTER_PASS",
    "REGISTER_RULE",
    "REGISTER_TYPE",
    "TARGETS",
    "U8",
    "U16",
    "U32",
    "U64",
    "Arg",
    "Attr",
    "Binary",
    "Body",
    "CompileError",
    "DeduceError",
    "DeviceError",
    "Error",
    "ExpansionBuilder",
    "Function",
    "GradientWarning",
    "IRBuilder",
    "Interval",
    "Kernel",
    "LaunchError",
    "LostUpdateWarning",
    "Module",
    "Op",
    "ParseError",
    "PassError",
    "Pipeline",
    "PtrType",
    "RegistrationError",
    "Report",
    "RuleBuilder",
    "SimulationError",
    "SmemType",
    "SpillWarning",
    "StandInWarning",
    "Target",
    "Trait",
    "TuningWarning",
    "Type",
    "Uniformity",
    "UsageError",
    "Value",
    "VariableType",
    "VectorType",
    "VerifyError",
    "adopt_rocke",
    "apply_rules",
    "autotune",
    "builder",
    "compile",
    "compile_many",
    "formulas",
    "function",
    "helpers",
    "jit",
    "kernel",
    "kernels",
    "launch",
    "load",
    "load_module",
    "parse",
    "parse_module",
    "passes",
    "register_target",
    "registry",
    "rule",
    "save",
    "tensor",
    "tile",
    "to_text",
    "verify",
]

"""What a pass can ask of an op without knowing its name. An op answers by `@definition.implements`."""

from pyir.ir.interfaces.base import Interface
from pyir.ir.interfaces.control import BranchLike, CallLike, ControlFlow, Exit, Flow, LoopLike, Terminator, Yield
from pyir.ir.interfaces.memory import MemoryAccess, Ordered, ViewLike
from pyir.ir.interfaces.values import Affine, ConstantLike, Conversion

__all__ = [
    "Affine", "BranchLike", "CallLike", "ConstantLike", "ControlFlow", "Conversion", "Exit", "Flow", "Interface",
    "LoopLike", "MemoryAccess", "Ordered", "Terminator", "ViewLike", "Yield",
]  # fmt: skip

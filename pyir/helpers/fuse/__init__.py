"""Epilogues: chains of ops that a kernel applies to its results before it stores them."""

from pyir.helpers.fuse.base import EpilogueOp, Slice, SliceOp
from pyir.helpers.fuse.chain import FusedEpilogue, MultiDEpilogue
from pyir.helpers.fuse.ops import (
    GELU,
    BiasAdd,
    Cast,
    Clamp,
    ColumnScale,
    ReLU,
    ResidualAdd,
    ResidualMul,
    RowScale,
    Scale,
    SiLU,
)
from pyir.helpers.fuse.scalars import dtype_to_ir, ir_dtype_const, ir_dtype_global_load, ir_dtype_zero

_MultiDEpilogue = MultiDEpilogue  # rocke's name for it

__all__ = [
    "GELU",
    "BiasAdd",
    "Cast",
    "Clamp",
    "ColumnScale",
    "EpilogueOp",
    "FusedEpilogue",
    "MultiDEpilogue",
    "ReLU",
    "ResidualAdd",
    "ResidualMul",
    "RowScale",
    "Scale",
    "SiLU",
    "Slice",
    "SliceOp",
    "_MultiDEpilogue",
    "dtype_to_ir",
    "ir_dtype_const",
    "ir_dtype_global_load",
    "ir_dtype_zero",
]

"""What a rocke kernel imports from `rocke.core.ir` and `rocke.core.arch`."""

from __future__ import annotations

import attrs

from pyir.helpers.arch import ArchTarget, MmaOp, normalize_dtype
from pyir.helpers.builder import IRBuilder
from pyir.helpers.hints import CACHE_ALL, CACHE_GLOBAL, CACHE_STREAM, NON_TEMPORAL, TemporalHint
from pyir.ir import BF16, F16, F32, F64, I1, I8, I16, I32, I64, U8, Op, Param, PtrType, Region, SmemType, Type, Value
from pyir.ir import Kernel as KernelDef
from pyir.ir.errors import unknown_name
from pyir.ir.types import BF8E5M2, E5M3, E8M0, FP8E4M3, SCALAR_TYPES, TF32, VectorType

__all__ = [
    "BF8E5M2", "BF16", "CACHE_ALL", "CACHE_GLOBAL", "CACHE_STREAM", "E5M3", "E8M0", "F16", "F32", "F64", "FP4E2M1",
    "FP6E2M3", "FP6E3M2", "FP8E4M3", "I1", "I4", "I8", "I16", "I32", "I64", "NON_TEMPORAL", "TF32", "U4", "U8",
    "ArchTarget", "IRBuilder", "KernelDef", "MmaOp", "Op", "Param", "PtrType", "Region", "SmemType", "TemporalHint",
    "Type", "Value", "VectorType", "dtype_to_ir_type",
]  # fmt: skip


@attrs.frozen(repr=False)
class PackedFormat:
    """A format narrower than a byte. No value or pointer has it: such numbers travel in integers."""

    name: str

    def __repr__(self) -> str:
        return self.name


_PACKED = I4, U4, FP4E2M1, FP6E2M3, FP6E3M2 = tuple(map(PackedFormat, ("i4", "u4", "fp4e2m1", "fp6e2m3", "fp6e3m2")))


def dtype_to_ir_type(dtype: str) -> Type | PackedFormat:
    """The type of a name such as "fp16" or "fp8"."""
    known: dict[str, Type | PackedFormat] = {normalize_dtype(type): type for type in SCALAR_TYPES.values()}
    known |= {type.name: type for type in _PACKED} | {type.name: type for type in (FP8E4M3, BF8E5M2)}
    if normalize_dtype(dtype) not in known:
        raise unknown_name("dtype", dtype, known)
    return known[normalize_dtype(dtype)]

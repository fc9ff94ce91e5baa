"""Typed loads and stores, and pointers that move by bytes."""

from __future__ import annotations

from collections.abc import Sequence

from pyir.helpers.builder import IRBuilder
from pyir.helpers.memory_calls import type_of
from pyir.helpers.presets import Index, Operand
from pyir.helpers.spellings.table import spell, spelling, typed
from pyir.ir import F16, F32, F64, I8, I16, I32, I64, U8, PtrType, ScalarType, UsageError, Value
from pyir.ir.types import BF8E5M2, FP8E4M3


def _load(b: IRBuilder, ptr: Value, idx: Index, *, align: int | None = None, dtype: ScalarType) -> Value:
    """`global_load` of that type."""
    return b.global_load(ptr, idx, dtype, align=align)


for _type in (I8, I16, F64, FP8E4M3, BF8E5M2):
    spell(f"global_load_{_type}", _load, dtype=_type)


@spelling
def store(b: IRBuilder, value: Operand, ptr: Value, idx: Index | None = None, *, align: int | None = None) -> None:
    """`global_store`, with the value first and by default at index 0."""
    b.global_store(ptr, 0 if idx is None else idx, value, align=align)


@spelling
def store_f16(b: IRBuilder, ptr: Value, idx: Index, value: Operand) -> None:
    """`global_store` of an f16."""
    b.global_store(ptr, idx, typed(b, value, F16))


@spelling
def global_store_vN_f16(
    b: IRBuilder, ptr: Value, idx: Index, value: Value, n: int, *, align: int | None = None
) -> None:
    """`global_store_vN`."""
    b.global_store_vN(ptr, idx, value, n, align=align)


@spelling
def cooperative_global_store(b: IRBuilder, ptr: Value, addrs: Value, values: Value) -> None:
    """Store each lane of the vector `values` at the index in that lane of `addrs`."""
    indices, lanes = b.vec_unpack(addrs), b.vec_unpack(values)
    if len(indices) != len(lanes):
        raise UsageError(f"{len(lanes)} values need as many indices, got {len(indices)}")
    for index, lane in zip(indices, lanes, strict=True):
        b.global_store(ptr, index, lane)


@spelling
def smem_alloc_f32(b: IRBuilder, shape: Sequence[int], name_hint: str | None = None) -> Value:
    """`smem_alloc` of f32."""
    return b.smem_alloc(F32, shape, name_hint)


@spelling
def smem_load_v4_f16(b: IRBuilder, smem: Value, row: Index, col: Index) -> Value:
    """Four f16 from a buffer of two dimensions."""
    return b.smem_load_vN_f16(smem, row, col, n=4)


@spelling
def smem_store_f16(b: IRBuilder, smem: Value, indices: Sequence[Index], value: Operand) -> None:
    """`smem_store` of an f16."""
    b.smem_store(smem, indices, typed(b, value, F16))


def pointer_type(ptr: Value) -> PtrType:
    type = type_of(ptr, "ptr")
    if not isinstance(type, PtrType):
        raise UsageError(f"expected a global pointer, got {type}")
    return type


@spelling
def global_ptr_offset(b: IRBuilder, ptr: Value, byte_off: Index) -> Value:
    """The view from an i64 number of bytes on, which may be negative."""
    type = pointer_type(ptr)
    return b.view(b.view(ptr, 0, PtrType(U8)), typed(b, byte_off, I64), type)


@spelling
def global_ptr_add(b: IRBuilder, ptr: Value, byte_off: Index) -> Value:
    """The view from a number of bytes on. An i32 is read as unsigned."""
    is_narrow = isinstance(byte_off, Value) and byte_off.type is I32
    return global_ptr_offset(b, ptr, b.zext(b.value_of(byte_off), I64) if is_narrow else byte_off)


@spelling
def global_ptr_to_i64(b: IRBuilder, ptr: Value) -> Value:
    """The pointer's address."""
    pointer_type(ptr)
    return b.memref.address(ptr)

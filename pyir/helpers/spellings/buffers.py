"""Buffer resources: a pointer and a size, with accesses by the byte that cannot leave them."""

from __future__ import annotations

from typing import ClassVar

import attrs

from pyir.helpers.builder import IRBuilder
from pyir.helpers.hints import CACHE_STREAM
from pyir.helpers.presets import Index, Operand
from pyir.helpers.spellings.memory import pointer_type
from pyir.helpers.spellings.table import spell, spelling, typed
from pyir.ir import BF16, F16, F32, I32, I64, DataType, ScalarType, UsageError, Value, VectorType
from pyir.ir.types import whole_number


@attrs.frozen(eq=False, repr=False)
class BufferResource:
    """It is no value of the IR, so a loop or a branch cannot give one."""

    type: ClassVar[VectorType] = VectorType(I32, 4)  # what rocke says
    ptr: Value
    num_bytes: Value

    def __repr__(self) -> str:
        return "<a buffer resource, which only buffer loads and stores take>"


@spelling
def buffer_rsrc(b: IRBuilder, ptr: Value, num_bytes: Index) -> BufferResource:
    """The first `num_bytes` bytes from `ptr`; at most 4 GiB less one. An i32 is read as unsigned."""
    pointer_type(ptr)
    if isinstance(num_bytes, Value) and num_bytes.type is I64:
        num_bytes = b.cast(b.smin(b.smax(num_bytes, 0), 2**32 - 1), I32)
    return BufferResource(ptr, typed(b, num_bytes, I32))


def place_in(b: IRBuilder, rsrc: BufferResource, voffset: Index, soffset: Index) -> tuple[Value, Value, Value]:
    """The pointer, the size and the offset. The offsets are added first, since GPUs differ on checking the second."""
    if not isinstance(rsrc, BufferResource):
        raise UsageError(f"expected what buffer_rsrc gives, got {rsrc!r:.80}")
    return rsrc.ptr, rsrc.num_bytes, typed(b, voffset, I32) + typed(b, soffset, I32)


@spelling
def buffer_load(b: IRBuilder, rsrc: BufferResource, voffset: Index, soffset: Index, dtype: DataType) -> Value:
    """Read at byte `voffset + soffset`. What is out of range is 0, word by word."""
    return b.memref.bounded_load(*place_in(b, rsrc, voffset, soffset), type=dtype)


@spelling
def buffer_load_vN(
    b: IRBuilder, rsrc: BufferResource, voffset: Index, soffset: Index, dtype: ScalarType, n: int
) -> Value:
    """`buffer_load` of a vector of 1, 2, 4, 8 or 16 bytes."""
    return buffer_load(b, rsrc, voffset, soffset, VectorType(dtype, n))


@spelling
def buffer_store_vN(b: IRBuilder, rsrc: BufferResource, voffset: Index, soffset: Index, value: Value) -> None:
    """Write 1, 2, 4, 8 or 16 bytes at byte `voffset + soffset`. What is out of range is dropped, word by word."""
    b.memref.bounded_store(*place_in(b, rsrc, voffset, soffset), value)


def _words(dtype: ScalarType, count: int) -> VectorType:
    return VectorType(dtype, whole_number(count, "the number of words", 1, 4) * 4 // dtype.nbytes)


def _load_words(
    b: IRBuilder, rsrc: BufferResource, voffset: Index, soffset: Index, dwords: int, dtype: ScalarType
) -> Value:
    """`buffer_load` of 1, 2 or 4 words, with two elements in each."""
    return buffer_load(b, rsrc, voffset, soffset, _words(dtype, dwords))


def _store(
    b: IRBuilder,
    rsrc: BufferResource,
    voffset: Index,
    soffset: Index,
    value: Operand,
    *,
    cachepolicy: int = 0,
    dtype: DataType,
) -> None:
    """`buffer_store_vN` of one element."""
    streaming = bool(whole_number(cachepolicy, "cachepolicy", 0, 31) & CACHE_STREAM)
    b.memref.bounded_store(*place_in(b, rsrc, voffset, soffset), typed(b, value, dtype), streaming=streaming)


def _store_words(
    b: IRBuilder,
    rsrc: BufferResource,
    voffset: Index,
    soffset: Index,
    value: Value,
    dwords: int,
    *,
    cachepolicy: int = 0,
    dtype: ScalarType,
) -> None:
    """`buffer_store_vN` of 1, 2 or 4 words, with two elements in each."""
    _store(b, rsrc, voffset, soffset, value, cachepolicy=cachepolicy, dtype=_words(dtype, dwords))


@spelling
def buffer_store_vN_f32(
    b: IRBuilder, rsrc: BufferResource, voffset: Index, soffset: Index, value: Value, n: int
) -> None:
    """`buffer_store_vN` of 1, 2 or 4 f32."""
    is_scalar = n == 1 and getattr(value, "type", F32) is F32
    _store(b, rsrc, voffset, soffset, value, dtype=F32 if is_scalar else _words(F32, n))


for _type in (F16, BF16):
    spell(f"buffer_load_{_type}", buffer_load, dtype=_type)
    spell(f"buffer_load_vN_{_type}", _load_words, dtype=_type)
    spell(f"buffer_store_{_type}", _store, dtype=_type)
    spell(f"buffer_store_vN_{_type}", _store_words, dtype=_type)
spell("buffer_load_f16_d16", buffer_load, dtype=F16)
spell("buffer_store_f32", _store, dtype=F32)

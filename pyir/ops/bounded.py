"""Loads and stores that a size in bytes guards. AMD's buffer instructions do that by themselves."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pyir.ir import I1, I32, I64, U8, U32, Array, DataType, DeduceError, PtrType, Trait, Type, Value, VectorType
from pyir.ir.constant import as_bits
from pyir.ops.amd import buffer
from pyir.ops.memory import STREAMING
from pyir.registry import NUMERIC, REGISTER_OP, Arg, Attr, Machine
from pyir.registry.schema import POINTER

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

_PLACE = [
    Arg("ptr", "Where the bounded part of an array starts", POINTER),
    Arg("num_bytes", "Its size, read as unsigned; best the same in every lane", I32),
    Arg("offset", "In bytes, read as unsigned; a multiple of the element's size, or of 4", I32),
]
define = functools.partial(REGISTER_OP, category="Memory", traits=[Trait.MAY_FAULT])


def _checked(type: DataType) -> DataType:
    if type.nbytes not in (1, 2, 4, 8, 16) or type.element is I1:
        raise DeduceError(f"it moves numbers of 1, 2, 4, 8 or 16 bytes in all, not {type}")
    return type


def _piece(type: DataType) -> VectorType:
    """What is checked as a whole."""
    element = U32 if type.element.nbytes > 4 else type.element
    return VectorType(element, min(type.nbytes, 4) // element.nbytes)


def _pieces(
    b: IRBuilder, ptr: Value, num_bytes: Value, offset: Value, type: DataType
) -> Iterator[tuple[Value, int, Value]]:
    """For each piece: a pointer, its index from there, and whether it is in range."""
    piece, start, size = _piece(type), b.zext(offset, I64), b.zext(num_bytes, I64)
    source = b.view(b.view(ptr, 0, PtrType(U8)), start)
    for number in range(type.nbytes // piece.nbytes):
        yield source, number * piece.count, start + (number + 1) * piece.nbytes <= size


@define(
    "memref.bounded_load",
    args=_PLACE,
    attrs=[Attr("type", DataType, description="What to read"), STREAMING],
    reads="ptr",
)
def bounded_load(ptr: Type, num_bytes: Type, offset: Type, *, type: DataType, streaming: bool) -> DataType:
    """Read 1, 2, 4, 8 or 16 bytes. Each word that does not lie wholly in range is zero, as is a smaller access."""
    return _checked(type)


@bounded_load.expand
def _(b: IRBuilder, ptr: Value, num_bytes: Value, offset: Value, *, type: DataType, streaming: bool) -> Value:
    piece = _piece(type)
    loaded = [
        b.memref.load(source, index, inside, type=piece, align=piece.elem.nbytes)
        for source, index, inside in _pieces(b, ptr, num_bytes, offset, type)
    ]
    return b.bitcast(b.vec_pack([b.bitcast(word, U32) for word in loaded]) if loaded[1:] else loaded[0], type)


@define(
    "memref.bounded_store",
    args=[*_PLACE, Arg("value", "What to write", NUMERIC, like="ptr")],
    attrs=[STREAMING],
    writes="ptr",
)
def bounded_store(ptr: Type, num_bytes: Type, offset: Type, value: DataType, *, streaming: bool) -> None:
    """Write 1, 2, 4, 8 or 16 bytes. Each word that does not lie wholly in range is dropped, as is a smaller access."""
    _checked(value)


@bounded_store.expand
def _(b: IRBuilder, ptr: Value, num_bytes: Value, offset: Value, value: Value, *, streaming: bool) -> None:
    type = value.type
    assert isinstance(type, DataType)
    piece = _piece(type)
    words = b.vec_unpack(b.bitcast(value, VectorType(U32, type.nbytes // 4))) if type.nbytes > 4 else [value]
    for word, (source, index, inside) in zip(words, _pieces(b, ptr, num_bytes, offset, type), strict=True):
        b.memref.store(source, index, b.bitcast(word, piece), inside, align=piece.elem.nbytes)


def _simulated(
    sim: Machine, ptr: Any, num_bytes: Array, offset: Array, type: DataType
) -> Iterator[tuple[Any, Array, Array]]:
    """As `_pieces`."""
    piece, start = _piece(type), as_bits(offset).astype(np.int64)
    source = sim.view(ptr, start, 1, PtrType(U8))
    for number in range(type.nbytes // piece.nbytes):
        yield source, np.full((1, 1), number * piece.count), start + (number + 1) * piece.nbytes <= as_bits(num_bytes)


@bounded_load.evaluate
def _(sim: Machine, ptr: Any, num_bytes: Array, offset: Array, *, type: DataType, streaming: bool) -> Array:
    pieces = [
        np.where(inside[..., None], as_bits(sim.load(source, index, _piece(type), mask=inside)), 0)
        for source, index, inside in _simulated(sim, ptr, num_bytes, offset, type)
    ]
    lanes = np.concatenate(np.broadcast_arrays(*pieces), axis=2).view(type.element.dtype)
    return lanes if isinstance(type, VectorType) else lanes[..., 0]


@bounded_store.evaluate
def _(sim: Machine, ptr: Any, num_bytes: Array, offset: Array, value: Array, *, streaming: bool) -> None:
    type = sim.op.operands[3].type
    assert isinstance(type, DataType)
    lanes = np.ascontiguousarray(np.atleast_3d(value)).view(_piece(type).elem.dtype)
    for source, index, inside in _simulated(sim, ptr, num_bytes, offset, type):
        sim.store(source, index, lanes[..., index.item() :][..., : _piece(type).count], mask=inside)


bounded_load.lower(buffer.lower_bounded_load)
bounded_store.lower(buffer.lower_bounded_store)
for _definition in (bounded_load, bounded_store):
    _definition.can_lower(lambda op, target: buffer.buffer_load.runs_on(target))

"""A tile's way into and out of LDS. The pass `tile-lds` writes these ops, and an expert may too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pyir.index.layout import Point, along, xor
from pyir.index.swizzle import Swizzle
from pyir.ir import I1, I8, DeduceError, ScalarType, SmemType, Trait, Value
from pyir.ops.reduce import LDS
from pyir.ops.runs import run_of
from pyir.ops.tile.define import define
from pyir.ops.tile.registers import Held, Registers
from pyir.ops.tile.thread import Share, all_of, thread_xor
from pyir.ops.tile.transfers import Route, route
from pyir.ops.tile.types import TILE, TileType
from pyir.registry import Arg, Attr

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

BUFFER = Arg("buffer", "Holds the window; an i1 is kept as an i8", LDS)
SWIZZLE = Attr("swizzle", Swizzle, description="The shape of the window, and where each of its elements lies")
ORIGIN = Attr("origin", tuple[int, ...], None, "Where in the tile the window begins; by default at its start")


def stored_as(elem: ScalarType) -> ScalarType:
    return I8 if elem is I1 else elem


def _check(buffer: SmemType, tile: TileType, swizzle: Swizzle, origin: Point | None) -> None:
    if flaw := swizzle.flaw():
        raise DeduceError(f"this is no swizzle: {flaw}")
    if len(swizzle.shape) != tile.rank or len(_start(tile, origin)) != tile.rank:
        raise DeduceError(f"the window and its origin must have {tile.rank} axes, as the tile has")
    if buffer.elem is not stored_as(tile.elem) or buffer.size < swizzle.size:
        raise DeduceError(f"the buffer must hold {swizzle.size} of {stored_as(tile.elem)}, got {buffer}")
    for axis, (start, extent, size) in enumerate(zip(_start(tile, origin), swizzle.shape, tile.shape, strict=True)):
        if (start, extent) != (0, size) and (extent.bit_count() != 1 or start % extent or not 0 <= start < size):
            raise DeduceError(f"along axis {axis} the window must be whole, or a power of two that divides its origin")


def _start(tile: TileType, origin: Point | None) -> Point:
    return (0,) * tile.rank if origin is None else origin


def _accesses(
    b: IRBuilder, tile: TileType, swizzle: Swizzle, origin: Point | None, way: Route
) -> Iterator[tuple[list[Point], Value, Value | None]]:
    """For each access to the window: its registers, its index in the buffer, and the threads that make it."""
    share, layout, axis, start = Share(b, tile.with_layout(way.layout)), way.layout, swizzle.axis, _start(tile, origin)
    # The bits of a coordinate that count within the window. The others say which window it is in.
    inner = [-1 if extent == size else extent - 1 for extent, size in zip(swizzle.shape, tile.shape, strict=True)]
    outer = [layout.thread_bits(i) & ~bits for i, bits in enumerate(inner)]
    is_in_window = all_of(b.cmp_eq(share.offsets[i] & bits, start[i] & bits) for i, bits in enumerate(outer) if bits)
    bases = [swizzle.in_line(tuple(map(operator.and_, step, inner))) for step in layout.steps]
    varying, own = functools.reduce(operator.or_, bases), thread_xor(b, bases)
    for i, extent in enumerate(swizzle.box):
        if (layout.thread_bits(i) & inner[i]) >= extent:  # else all threads start in the first box
            offset = share.offsets[i] if inner[i] == -1 else share.offsets[i] & inner[i]
            boxes = offset if extent == 1 else offset >> (extent.bit_length() - 1)
            own += boxes * swizzle.line_start(along(i, extent, tile.rank))
    flipped, within = functools.cache(lambda bits: own ^ bits if bits else own), functools.cache(share.within)
    for first in share.runs(axis, way.width):
        if not any((first[i] ^ start[i]) & ~(inner[i] | outer[i]) for i in range(tile.rank)):
            point = tuple(map(operator.and_, first, inner))
            # Bits that no thread sets can be added, and a constant that is added last goes into the instruction.
            in_line = swizzle.in_line(point)
            start_of_run, constant = flipped(in_line & varying), swizzle.line_start(point) + (in_line & ~varying)
            index = start_of_run + constant if constant else start_of_run
            yield [xor(first, slot) for slot in way.slots], index, all_of([within(share.limits(first)), is_in_window])


@define(
    "tile.write_lds",
    args=[BUFFER, Arg("x", "The tile", TILE)],
    attrs=[SWIZZLE, ORIGIN],
    writes="buffer",
    convergent=True,
    traits=[Trait.MAY_FAULT],
)
def write_lds(buffer: SmemType, x: TileType, *, swizzle: Swizzle, origin: Point | None) -> None:
    """Put a window of a tile in LDS: by `stmatrix`, where that fits the layout and takes fewer instructions."""
    _check(buffer, x, swizzle, origin)


@write_lds.expand
def _(b: IRBuilder, buffer: Value, x: Held, *, swizzle: Swizzle, origin: Point | None) -> None:
    held, has_copies = Registers.of(b, x), bool(x.type.known_layout.copy_bits())
    way = route(x.type, swizzle, b.target, stores=True)
    for run, index, mask in _accesses(b, x.type, swizzle, origin, way):
        value = b.cast(held.run(run), buffer.type.element)
        if way.transfer is not None:
            b.op(way.transfer.op, buffer, index, value, **dict(way.transfer.options))
        else:
            b.memref.store(buffer, index, value, mask, any_wins=has_copies)  # cheaper than a branch around the copies


@define(
    "tile.read_lds",
    args=[BUFFER, Arg("rest", "Gives the type, and the elements outside the window", TILE)],
    attrs=[SWIZZLE, ORIGIN],
    reads="buffer",
    convergent=True,
    traits=[Trait.MAY_FAULT],
)
def read_lds(buffer: SmemType, rest: TileType, *, swizzle: Swizzle, origin: Point | None) -> TileType:
    """A tile with a window of it read from LDS: by `ldmatrix` or a transposing read, where that takes fewer."""
    _check(buffer, rest, swizzle, origin)
    return rest


@read_lds.expand
def _(b: IRBuilder, buffer: Value, rest: Held, *, swizzle: Swizzle, origin: Point | None) -> Sequence[Value]:
    held, elem = Registers.of(b, rest), buffer.type.element
    way = route(rest.type, swizzle, b.target, stores=False)
    for run, index, mask in _accesses(b, rest.type, swizzle, origin, way):
        type = run_of(elem, len(run))
        if way.transfer is not None:
            value = b.bitcast(b.op(way.transfer.op, buffer, index, **dict(way.transfer.options)), type)
        else:
            value = b.memref.load(buffer, index, mask, None if mask is None else b.cast(held.run(run), elem), type=type)
        held.put(run, b.cast(value, rest.type.elem))
    return held.parts()

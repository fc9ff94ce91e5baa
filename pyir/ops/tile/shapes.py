"""Ops that keep a tile's elements, and change their places."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyir.index.layout import Layout, Point, flatten, unflatten, xor
from pyir.ir import DeduceError, Value
from pyir.ops import tensor
from pyir.ops.tile.define import LAYOUT, SHAPE, define
from pyir.ops.tile.registers import Held, Registers
from pyir.ops.tile.rules import LayoutRule
from pyir.ops.tile.thread import result_type, thread_xor
from pyir.ops.tile.types import TILE, TileType, tile_type
from pyir.ops.tile.values import Cheap, broadcast_to
from pyir.registry import Arg, Attr
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

X = Arg("x", "The tile", TILE)
_NEEDS_LDS = "its elements go to other waves, so the pass tile-lds must run first"


@define("tile.broadcast", args=[X], attrs=[SHAPE, LAYOUT], pure=True)
def broadcast(x: TileType, *, shape: Point, layout: Layout | None) -> TileType:
    """Repeat a tile along new leading axes and along those of size 1, as NumPy does."""
    if tensor.broadcast(x.shape, shape) != shape:
        raise DeduceError(f"the shape {x.shape} does not broadcast to {shape}")
    return TileType(x.elem, shape, layout)


broadcast.implements(Cheap)
broadcast.expand(lambda b, x, *, shape, layout: broadcast_to(b, x, result_type(b)))


@define(
    "tile.transpose",
    args=[X],
    attrs=[Attr("axes", tuple[int, ...], (1, 0), "For each axis of the result, that of x")],
    pure=True,
)
def transpose(x: TileType, *, axes: Point) -> TileType:
    """Put the axes in another order. Each thread keeps its elements, so it costs nothing."""
    if sorted(axes) != list(range(x.rank)):
        raise DeduceError(f"axes must name each of the tile's {x.rank} axes once, got {axes}")
    return TileType(x.elem, tuple(x.shape[axis] for axis in axes), x.layout and x.layout.take(axes))


@transpose.implements
class _Transposed(Cheap):
    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        axes = self.op.attrs["axes"]
        return [own.take([axes.index(axis) for axis in range(len(axes))]), own]

    def implied(self, position: int, layout: Layout, target: Target) -> Layout | None:
        return layout if position else layout.take(self.op.attrs["axes"])


@transpose.expand
def _(b: IRBuilder, x: Held, *, axes: Point) -> Sequence[Value]:
    back = [axes.index(axis) for axis in range(len(axes))]
    return Registers.of(b, x).moved(result_type(b), lambda register: tuple([register[axis] for axis in back]))


@define("tile.reshape", args=[X], attrs=[SHAPE, LAYOUT], pure=True)
def reshape(x: TileType, *, shape: Point, layout: Layout | None) -> TileType:
    """The same elements in row-major order, in another shape.

    It is free if it adds or drops axes of size 1, or splits off or merges in sizes that are powers of two.
    Otherwise the tile goes through LDS.
    """
    if math.prod(shape) != x.size:
        raise DeduceError(f"a tile of {x.shape} cannot take the shape {shape}")
    return TileType(x.elem, shape, layout)


@reshape.implements
class _Reshaped(Cheap):
    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        return [own.reshaped(self.type.shape, tile_type(self.tiles[0]).shape), own]

    def implied(self, position: int, layout: Layout, target: Target) -> Layout | None:
        return layout if position else layout.reshaped(tile_type(self.tiles[0]).shape, self.type.shape)


def reshapes_in_place(x: TileType, result: TileType) -> bool:
    return result.known_layout.reshaped(result.shape, x.shape) == x.known_layout


@reshape.expand
def _(b: IRBuilder, x: Held, *, shape: Point, layout: Layout | None) -> Sequence[Value]:
    result = result_type(b)
    if not reshapes_in_place(x.type, result):
        raise DeduceError(_NEEDS_LDS)
    return Registers.of(b, x).moved(result, lambda register: unflatten(flatten(register, shape), x.type.shape))


@define("tile.convert", args=[X], attrs=[LAYOUT], pure=True, convergent=True)
def convert(x: TileType, *, layout: Layout | None) -> TileType:
    """The same tile in another layout. With none, it hands the choice back to the compiler.

    A thread picks among its registers if it holds what it needs, and shuffles if one register of another lane does.
    Otherwise the tile goes through LDS.
    """
    return x.with_layout(layout)


@convert.implements
class _Converted(LayoutRule):
    wished = (0,)

    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        return [tile_type(self.tiles[0]).layout or own, own]


def _moved_bits(source: Layout, result: Layout) -> list[int]:
    """The bits of a thread's number in which it may differ from the thread that holds what it needs."""
    return [i for i, (old, new) in enumerate(zip(source.steps, result.steps, strict=True)) if any(old) and old != new]


def _picking_bits(source: Layout, result: Layout) -> list[int]:
    """The bits of a thread's number that decide which register of the source it needs."""
    return [i for i, step in enumerate(result.steps) if any(step) and step not in source.steps]


def converts_in_registers(source: Layout, result: Layout) -> bool:
    moved = _moved_bits(source, result)
    return not moved or (max(moved) < len(source.lanes) and not _picking_bits(source, result))


def _picked(b: IRBuilder, x: Held, result: TileType) -> Sequence[Value]:
    held, layout = Registers.of(b, x), result.known_layout
    bits = _picking_bits(x.type.known_layout, layout)
    choices = [(layout.steps[bit], b.cmp_ne(b.thread_id_x() & (1 << bit), 0)) for bit in bits]

    def pick(run: Sequence[Point], left: Sequence[tuple[Point, Value]]) -> Value:
        if not left:
            return held.run(run)
        (step, is_set), *rest = left
        return b.select(is_set, pick([xor(register, step) for register in run], rest), pick(run, rest))

    return [pick(run, choices) for run in result.runs]


def _shuffled(b: IRBuilder, x: Held, result: TileType) -> Sequence[Value]:
    """An element's bits, some the thread's and some the register's, say which lane holds it."""
    held, received = Registers.of(b, x), Registers(b, result)
    lane_of = {step: 1 << bit for bit, step in enumerate(x.type.known_layout.lanes) if any(step)}
    own_part = thread_xor(b, [lane_of.get(step, 0) for step in result.known_layout.steps])
    offers: dict[int, list[tuple[Point, Point]]] = {}
    for register in result.registers:
        steps = [step for step in lane_of if any(map(operator.and_, register, step))]
        offered = functools.reduce(xor, steps, register)
        offers.setdefault(sum(lane_of[step] for step in steps), []).append((register, offered))
    in_word = max(1, 4 // result.elem.nbytes)
    for lane, pairs in offers.items():
        for first in range(0, len(pairs), in_word):
            registers, sources = zip(*pairs[first : first + in_word], strict=True)
            received.put(registers, b.warp_shuffle(held.run(sources), own_part | lane))
    return received.parts()


@convert.expand
def _(b: IRBuilder, x: Held, *, layout: Layout | None) -> Sequence[Value]:
    result = result_type(b)
    if not converts_in_registers(x.type.known_layout, result.known_layout):
        raise DeduceError(_NEEDS_LDS)
    return (_shuffled if _moved_bits(x.type.known_layout, result.known_layout) else _picked)(b, x, result)

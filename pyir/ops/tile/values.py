"""Tiles from scalars, element by element, and a scalar from a tile."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyir.index.layout import Layout, Point
from pyir.ir import I1, I32, DeduceError, ScalarType, Trait, Type, Value
from pyir.ir.graph import Attributes
from pyir.ops.runs import gathered, packed, unpacked
from pyir.ops.tensor import broadcast, scalar_call
from pyir.ops.tile.define import LAYOUT, SHAPE, define
from pyir.ops.tile.registers import Held, Registers, elements, parts_from
from pyir.ops.tile.rules import LayoutRule
from pyir.ops.tile.thread import Share, branch, result_type
from pyir.ops.tile.types import TILE, TILE_OR_SCALAR, TileType
from pyir.registry import SCALAR, Arg, Attr, OpDef
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder


class Cheap(LayoutRule):
    is_cheap = True


@define("tile.full", args=[Arg("value", "Of every element", SCALAR)], attrs=[SHAPE, LAYOUT], pure=True)
def full(value: ScalarType, *, shape: Point, layout: Layout | None) -> TileType:
    """A tile with one value everywhere."""
    return TileType(value, shape, layout)


full.implements(Cheap)
full.expand(lambda b, value, *, shape, layout: broadcast_to(b, value, result_type(b)))


@define("tile.arange", attrs=[Attr("size", int, description="How many"), LAYOUT], pure=True)
def arange(*, size: int, layout: Layout | None) -> TileType:
    """The i32 numbers from 0 up to `size`."""
    return TileType(I32, (size,), layout)


arange.implements(Cheap)


@arange.expand
def _(b: IRBuilder, *, size: int, layout: Layout | None) -> Sequence[Value]:
    share = Share(b, result_type(b))
    return parts_from(b, share.type, [share.offsets[0] + start for (start,) in share.type.registers])


@define(
    "tile.map",
    args=[Arg("operands", "The scalar op's operands, which broadcast", TILE_OR_SCALAR, variadic=True)],
    attrs=[
        Attr("op", str, description="Any pure op from scalars to one scalar"),
        Attr("options", tuple, (), "Its attributes, as pairs of a name and a value"),
    ],
    pure=True,
)
def map_(*operands: Type, op: str, options: tuple[Any, ...]) -> TileType:
    """Apply a scalar op to each element."""
    definition, attributes = scalar_call(op, options)
    if not operands:
        raise DeduceError(f"{op} needs at least one operand to be mapped over")
    scalars = tuple(operand.element for operand in operands)
    absent = tuple(range(len(scalars), len(definition.padded(scalars))))
    try:
        results = definition.result_types(scalars, absent, attributes)
    except DeduceError as error:
        raise DeduceError(f"{op}: {error.message}") from None
    if len(results) != 1 or not isinstance(results[0], ScalarType):
        raise DeduceError(f"{op} cannot be mapped: it must give one scalar, but gives ({', '.join(map(str, results))})")
    tiles = [operand for operand in operands if isinstance(operand, TileType)]
    shape = tuple(map(int, broadcast(*[tile.shape for tile in tiles])))
    known = [(tile.layout, tile.shape) for tile in tiles if tile.layout]
    return TileType(results[0], shape, Layout.of_broadcast(known, shape) if 0 < len(known) == len(tiles) else None)


map_.implements(Cheap)


def broadcast_to(b: IRBuilder, operand: Held | Value, result: TileType) -> list[Value]:
    """For each part of `result`, the operand's elements there."""
    if isinstance(operand, Value):
        return [gathered(b, [(operand, 0)] * len(result.runs[0]))] * len(result.runs)
    shape = operand.type.shape
    held = Registers.of(b, operand, result.known_layout.before_broadcast(shape, result.shape))
    if shape == result.shape:
        return list(operand)
    first = result.rank - len(shape)
    return held.moved(result, lambda register: tuple(map(operator.mod, register[first:], shape)))


def works_on(definition: OpDef, runs: Sequence[Value], attributes: Attributes) -> bool:
    """Whether one op can take these in place of their elements."""
    types = tuple(run.type for run in runs)
    try:
        definition.result_types(types, tuple(range(len(types), len(definition.padded(types)))), attributes)
    except DeduceError:
        return False
    return Trait.ELEMENTWISE in definition.traits


@map_.expand
def _(b: IRBuilder, *operands: Held | Value, op: str, options: tuple[Any, ...]) -> Sequence[Value]:
    (definition, attributes), result = scalar_call(op, options), result_type(b)
    may_fault = Trait.MAY_FAULT in definition.traits or any(attributes[a.name] for a in definition.attrs if a.promise)
    is_opaque = "evaluate" not in definition.hooks and Trait.SPECULATABLE not in definition.traits
    share = Share(b, result) if may_fault or is_opaque else None
    parts = list(zip(*[broadcast_to(b, operand, result) for operand in operands], strict=True))
    takes_runs = works_on(definition, parts[0], attributes)

    def apply(register: Point, *scalars: Value) -> Value:
        # An op that may fault, such as a division, must not see padding.
        is_element = None if share is None else share.within(share.limits(register))
        return branch(
            b, is_element, lambda: b.create(definition, scalars, attributes).results, lambda: [b.const(0, result.elem)]
        )[0]

    def apply_to_run(registers: Sequence[Point], runs: Sequence[Value]) -> Value:
        if takes_runs and (share is None or not share.limits(registers[-1])):
            return b.create(definition, runs, attributes).result
        return packed(b, list(map(apply, registers, *[unpacked(b, run) for run in runs])))

    return list(map(apply_to_run, result.runs, parts))


@define("tile.item", args=[Arg("x", "With one element", TILE)], pure=True)
def item(x: TileType) -> ScalarType:
    """The one element of a tile, as a scalar that every thread has. A loop or a branch may depend on it."""
    if x.size != 1:
        raise DeduceError(f"the tile must have one element, but has the shape {x.shape}")
    return x.elem


@item.implements
class _EverywhereAlike(LayoutRule):
    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        return [own.take([None] * self.type.rank)]


@item.expand
def _(b: IRBuilder, x: Held) -> Any:
    (value,) = elements(b, x, x.type.known_layout.take([None] * x.type.rank)).values()
    return b.cmp_ne(b.gpu.block_uniform(b.cast(value, I32)), 0) if value.type is I1 else b.gpu.block_uniform(value)

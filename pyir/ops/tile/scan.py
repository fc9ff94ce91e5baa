"""Running totals along one axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pyir.index.layout import Layout, Point, along, bits_below, xor
from pyir.ir import DeduceError
from pyir.ops.combine import State
from pyir.ops.tile.define import checked_axis, define
from pyir.ops.tile.reduce import COMBINE, STATES, Combiner, common_type, results_from, states_of, wave_steps
from pyir.ops.tile.registers import Held
from pyir.ops.tile.rules import LayoutRule
from pyir.ops.tile.thread import Share
from pyir.ops.tile.types import TileType
from pyir.registry import Attr
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder


@define(
    "tile.scan",
    args=[STATES],
    attrs=[Attr("axis", int, -1, "The axis to run along")],
    regions=[COMBINE],
    pure=True,
    convergent=True,
)
def scan(*tiles: TileType, axis: int) -> tuple[TileType, ...]:
    """At each place, the states up to and including it, merged by `combine`, which takes the earlier one first.

    The grouping is a tree that depends on the place alone. One wave scans each line of the tile.
    `combine` may also be run on values that mean nothing, and its result dropped.
    """
    x = common_type(tiles)
    axis = checked_axis(axis, x.rank)
    is_laid_out = x.layout is not None and not wave_steps(x.layout, axis)
    return tuple(tile.with_layout(x.layout if is_laid_out else None) for tile in tiles)


@scan.implements
class _LinesInWaves(LayoutRule):
    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        shape, rank = self.type.shape, self.type.rank
        axis = self.op.attrs["axis"] % rank
        across = (along(i, bit, rank) for i, size in enumerate(shape) if i != axis for bit in bits_below(size))
        free = (step for step in across if step not in own.steps)
        waves = [next(free, (0,) * rank) if step[axis] else step for step in own.waves]
        return [Layout(own.lanes, waves)] * len(self.tiles)


@scan.expand
def _(b: IRBuilder, *tiles: Held, axis: int, combine: Callable[..., Any]) -> Any:
    """Halves merge into spans twice as long, and the later half of each takes in the total of the earlier."""
    share, combiner = Share(b, tiles[0].type), Combiner(b, combine)
    axis %= share.type.rank
    if wave_steps(share.layout, axis):
        raise DeduceError("several waves hold the axis, so the pass tile-layouts must run first")

    def span(register: Point, length: int) -> Point:
        return (*register[:axis], register[axis] & -length, *register[axis + 1 :])

    prefixes = states_of(b, tiles)
    totals = dict(prefixes)  # of each span, by its first register
    for bit in bits_below(share.type.shape[axis]):
        step = along(axis, bit, share.type.rank)
        if step in share.layout.lanes:
            mask, is_later = 1 << share.layout.lanes.index(step), b.cmp_ne(share.offsets[axis] & bit, 0)
            earlier: dict[Point, State] = {}
            for first, own in totals.items():
                other = [b.warp_shuffle_xor(value, mask) for value in own]
                earlier[first] = combiner.choose(is_later, other, own)
                totals[first] = combiner.merge(earlier[first], combiner.choose(is_later, own, other))
            for register, own in prefixes.items():
                prefixes[register] = combiner.choose(is_later, combiner.merge(earlier[span(register, bit)], own), own)
        else:
            for register in [register for register in prefixes if register[axis] & bit]:
                prefixes[register] = combiner.merge(totals[span(register, 2 * bit)], prefixes[register])
            for second in [first for first in totals if first[axis] & bit]:
                totals[xor(second, step)] = combiner.merge(totals[xor(second, step)], totals.pop(second))
    return results_from(b, prefixes.values())

"""Reductions along one axis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pyir.index.layout import Layout, Point, along
from pyir.ir import I64, DeduceError, ScalarType, Value
from pyir.ops.combine import State, fold_halves
from pyir.ops.reduce import fold_wave
from pyir.ops.runs import gathered, lanes_of
from pyir.ops.tensor import REDUCTIONS
from pyir.ops.tile.define import checked_axis, define
from pyir.ops.tile.registers import Held, Registers, elements, parts_from
from pyir.ops.tile.rules import LayoutRule
from pyir.ops.tile.thread import Share, result_type, result_types
from pyir.ops.tile.types import TILE, TileType
from pyir.ops.tile.values import works_on
from pyir.registry import Arg, Attr, Body
from pyir.registry.definition import as_tuple
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

T = TypeVar("T")
AXIS = Attr("axis", int, -1, "The axis to reduce")
KEEPDIMS = Attr("keepdims", bool, False, "Keep that axis, with size 1")


def _kept_axes(rank: int, axis: int, keepdims: bool) -> list[int | None]:
    axis = checked_axis(axis, rank)
    return [None if i == axis else i for i in range(rank) if i != axis or keepdims]


def _reduced_shape(x: TileType, axis: int, keepdims: bool) -> Point:
    return tuple(1 if i is None else x.shape[i] for i in _kept_axes(x.rank, axis, keepdims))


@define(
    "tile.reduce",
    args=[Arg("x", "The tile", TILE)],
    attrs=[Attr("kind", str, description="NumPy's name for it", choices=REDUCTIONS), AXIS, KEEPDIMS],
    pure=True,
    convergent=True,
)
def reduce(x: TileType, *, kind: str, axis: int, keepdims: bool) -> TileType:
    """Reduce one axis as NumPy does. Half types accumulate in f32 and integers in i64; indices are i64."""
    is_integer = kind.startswith("arg") or (kind in ("sum", "prod") and not x.elem.is_float)
    return TileType(I64 if is_integer else x.elem, _reduced_shape(x, axis, keepdims))


def _scalars(*tiles: TileType) -> list[ScalarType]:
    return [tile.elem for tile in tiles]


STATES = Arg("tiles", "Of one shape; their elements at one place are a state", TILE, variadic=True)
COMBINE = Body("combine", args=lambda *tiles: _scalars(*tiles) * 2, yields=_scalars)


def common_type(tiles: Sequence[TileType]) -> TileType:
    """The first one's, with a layout only if all have it."""
    if len({tile.shape for tile in tiles}) != 1:
        raise DeduceError(f"it needs one or more tiles of one shape, got {[tile.shape for tile in tiles]}")
    return tiles[0] if len({tile.layout for tile in tiles}) == 1 else tiles[0].with_layout(None)


def states_of(b: IRBuilder, tiles: Sequence[Held]) -> dict[Point, State]:
    states = zip(*[elements(b, tile, tiles[0].type.layout).values() for tile in tiles], strict=True)
    return dict(zip(tiles[0].type.registers, states, strict=True))


def results_from(b: IRBuilder, states: Iterable[State]) -> Any:
    """What an expansion gives, from the state of each register."""
    columns = zip(result_types(b), zip(*states, strict=True), strict=True)
    results = [parts_from(b, type, scalars) for type, scalars in columns]
    return results if len(results) > 1 else results[0]


class Combiner:
    """Works on states, which have a scalar of each tile."""

    def __init__(self, b: IRBuilder, combine: Callable[..., Any]) -> None:
        self.b, self.combine = b, combine

    def merge(self, first: State, second: State) -> State:
        return as_tuple(self.combine(*first, *second))

    def choose(self, cond: Value, first: State, second: State) -> State:
        return [self.b.select(cond, *pair) for pair in zip(first, second, strict=True)]


@define(
    "tile.combine",
    args=[Arg("tiles", "Of one shape: those of a first state, then those of a second", TILE, variadic=True)],
    regions=[Body("combine", args=_scalars, yields=lambda *tiles: _scalars(*tiles[len(tiles) // 2 :]))],
    pure=True,
)
def combine_(*tiles: TileType) -> tuple[TileType, ...]:
    """Merge two states at each place, by a function such as a fold takes. It may also be run on padding."""
    x, half = common_type(tiles), len(tiles) // 2
    if _scalars(*tiles[:half]) != _scalars(*tiles[half:]):
        raise DeduceError("the two states must have the same types")
    return tuple(tile.with_layout(x.layout) for tile in tiles[half:])


@combine_.expand
def _(b: IRBuilder, *tiles: Held, combine: Callable[..., Any]) -> Any:
    return results_from(b, [as_tuple(combine(*both)) for both in states_of(b, tiles).values()])


def wave_steps(layout: Layout, axis: int) -> list[int]:
    """The distances by which waves lie apart along `axis`, the least first."""
    return sorted(step[axis] for step in layout.waves if step[axis])


def _by_wave(x: TileType, axis: int) -> tuple[Point, Layout]:
    """The shape and layout in which `axis` counts the waves that hold some of it."""
    layout = x.known_layout
    steps, others = wave_steps(layout, axis), layout.take(_kept_axes(x.rank, axis, True))
    starts = [sum(step for bit, step in enumerate(steps) if (wave >> bit) & 1) for wave in range(1 << len(steps))]
    shape = (*x.shape[:axis], sum(start < x.shape[axis] for start in starts), *x.shape[axis + 1 :])
    waves = [along(axis, 1 << steps.index(step[axis]), x.rank) if step[axis] else step for step in layout.waves]
    return shape, Layout(others.lanes, waves)


@define(
    "tile.fold",
    args=[STATES],
    attrs=[
        AXIS,
        KEEPDIMS,
        Attr("symmetric", bool, False, "A promise that swapping the states changes no bit, which saves a shuffle"),
        Attr("by_wave", bool, False, "The axis stays, with the result of each wave that holds some of it"),
    ],
    regions=[COMBINE],
    pure=True,
    convergent=True,
)
def fold(*tiles: TileType, axis: int, keepdims: bool, symmetric: bool, by_wave: bool) -> tuple[TileType, ...]:
    """Reduce one axis with `combine`, which takes two states and gives one. It needs no neutral state.

    The order and the grouping follow from the layout: a thread's registers, then lanes, then waves.
    `combine` may also be run on values that mean nothing, and its result dropped.
    """
    x = common_type(tiles)
    shape, layout = _reduced_shape(x, axis, keepdims), None
    if by_wave:
        shape, layout = _by_wave(x, axis % x.rank)
    elif x.layout:
        layout = x.layout.take(_kept_axes(x.rank, axis, keepdims))
    return tuple(TileType(tile.elem, shape, layout) for tile in tiles)


@fold.implements
class _Folded(LayoutRule):
    main = 0

    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        count, attrs = len(self.op.operands), self.op.attrs
        result = own.take(_kept_axes(self.type.rank, attrs["axis"], attrs["keepdims"]))
        if attrs["by_wave"]:
            _, result = _by_wave(self.type.with_layout(own), attrs["axis"] % self.type.rank)
        return [own] * count + [result] * count

    def implied(self, position: int, layout: Layout, target: Target) -> Layout | None:
        return layout if position < len(self.op.operands) else None


class _Folding(Combiner):
    """Folds one line of a tile within a wave. Padding comes after all elements, and is left out by selects."""

    def __init__(self, share: Share, axis: int, combine: Callable[..., Any], symmetric: bool) -> None:
        super().__init__(share.b, combine)
        self.share, self.axis, self.symmetric = share, axis, symmetric

    def registers(self, states: dict[int, State]) -> State:
        size, reach = self.share.type.shape[self.axis], self.share.layout.thread_bits(self.axis)
        whole = {start: state for start, state in states.items() if start == 0 or start + reach < size}
        total = fold_halves(self.merge, list(whole.values()))
        for start in sorted(states.keys() - whole.keys()):
            total = self.choose(self.share.offsets[self.axis] < size - start, self.merge(total, states[start]), total)
        return total

    def lanes(self, state: State) -> State:
        b, layout, size = self.b, self.share.layout, self.share.type.shape[self.axis]
        masks = {step[self.axis]: 1 << bit for bit, step in enumerate(layout.lanes) if step[self.axis]}
        has_padding, width = layout.thread_bits(self.axis) >= size, 1 << len(masks)
        if self.symmetric and not has_padding and sum(masks.values()) == width - 1:
            return fold_wave(b, state, lambda b, first, second: self.merge(first, second), width)
        for step, mask in sorted(masks.items()):
            merged = self.merge(state, [b.warp_shuffle_xor(value, mask) for value in state])
            state = self.choose((self.share.offsets[self.axis] | step) < size, merged, state) if has_padding else merged
        if not masks or (self.symmetric and not has_padding):
            return state
        # Only the first lane of each line has merged its states in order, and has left out the padding.
        if width == b.target.wave_size:
            return [b.read_lane(value, 0) for value in state]
        first = b.lane_id() & ~sum(masks.values())
        return [b.warp_shuffle(value, first) for value in state]


def _by_line(held: Iterable[tuple[Point, T]], axis: int) -> Iterable[dict[int, T]]:
    lines: dict[Point, dict[int, T]] = {}
    for register, item in held:
        lines.setdefault(register[:axis] + register[axis + 1 :], {})[register[axis]] = item
    return lines.values()


def _merge_of_runs(b: IRBuilder, tile: Held, axis: int) -> Callable[[Value, Value], Value] | None:
    """`combine` for vectors, if it is one op that takes them, and `axis` has no padding."""
    region, type = b.expanded.regions[0], tile.type  # type: ignore[attr-defined]
    op, has_padding = region.first, type.registers[-1][axis] + type.known_layout.thread_bits(axis) >= type.shape[axis]
    is_one_op = op.operands == tuple(region.args) and op.results == tuple(region.yielded) and not op.regions
    if has_padding or len(type.runs[0]) == 1 or not is_one_op:
        return None
    if not works_on(op.definition, [next(iter(tile))] * 2, op.attrs):
        return None
    return lambda first, second: b.create(op.definition, [first, second], op.attrs).result


def _fold_runs(b: IRBuilder, merge: Callable[[Value, Value], Value], runs: Sequence[Value]) -> Value:
    total = fold_halves(merge, runs)
    while (half := len(lanes := lanes_of(total)) // 2) > 0:
        total = merge(gathered(b, lanes[:half]), gathered(b, lanes[half:]))
    return total


def _fold_across_runs(b: IRBuilder, merge: Callable[[Value, Value], Value], tile: Held, axis: int) -> Sequence[Value]:
    """A thread holds whole lines, side by side in its runs."""
    result = Registers(b, result_type(b))
    kept = slice(axis + (result.type.rank == tile.type.rank))
    for line in _by_line([(run[0], (run, part)) for run, part in zip(tile.type.runs, tile, strict=True)], axis):
        registers = [register[kept] + register[axis + 1 :] for register in line[0][0]]
        result.put(registers, fold_halves(merge, [part for _, part in line.values()]))
    return result.parts()


@fold.expand
def _(
    b: IRBuilder, *tiles: Held, axis: int, keepdims: bool, symmetric: bool, by_wave: bool, combine: Callable[..., Any]
) -> Any:
    type, axis = tiles[0].type, axis % tiles[0].type.rank
    if wave_steps(type.known_layout, axis) and not by_wave:
        raise DeduceError("several waves hold the axis, so the pass tile-lds must run first")
    merge, is_along_runs = None if tiles[1:] else _merge_of_runs(b, tiles[0], axis), bool(type.runs[0][-1][axis])
    if merge is not None and not is_along_runs and not type.known_layout.thread_bits(axis):
        return _fold_across_runs(b, merge, tiles[0], axis)
    share = Share(b, type)
    folding = _Folding(share, axis, combine, symmetric)
    if merge is not None and is_along_runs:
        runs = _by_line(zip([run[0] for run in share.type.runs], tiles[0], strict=True), axis)
        totals: list[State] = [[_fold_runs(b, merge, list(line.values()))] for line in runs]
    else:
        totals = [folding.registers(line) for line in _by_line(states_of(b, tiles).items(), axis)]
    return results_from(b, map(folding.lanes, totals))

"""Sorting: blocks sort chunks of a row in LDS, and later stages merge the sorted runs.

What is sorted is each element's key together with its column. No two are then equal, so the order is stable, and an
element's place after a merge is the number of smaller ones in all the runs. A run keeps only its first `count`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from pyir.index.expr import ZERO, Expr, dense_strides, flat, minimum
from pyir.index.layout import Block, next_power_of_two
from pyir.ir import I32, I64, ScalarType, Value
from pyir.ir.location import Location
from pyir.ops.combine import State
from pyir.passes.tensor.nest import Axis, Guard, Load, Lookup, Nest, Node, Result, Sort, Store
from pyir.passes.tensor.rows.draft import Draft, ceiling
from pyir.passes.tensor.rows.forms import stage_name
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.positions import key_and_column_types, order_key
from pyir.passes.tensor.rows.reducers import limits
from pyir.passes.tensor.rows.sweeps import groups_in, rewritten_in
from pyir.passes.tensor.rows.tiling import POSITIONS, Space, steps_along
from pyir.passes.tensor.stage import Stage, temporary
from pyir.targets import Target

_THREADS, _LONGEST_CHUNK, _FEWEST_SLOTS = 256, 2048, 512
_FAN_IN, _LAST_FAN_IN = 8, 32


class SortChoice(NamedTuple):
    """The last of the `merges` takes all the runs that are left. With `is_short`, a column fits 31 bits."""

    merges: int
    is_short: bool


def choose_sort(nest: Nest, sizes: Mapping[str, int] | None) -> SortChoice:
    extent = nest.column.extent
    length = extent.constant if sizes is None else extent.evaluate(sizes)
    if extent.constant is not None and extent.constant <= _LONGEST_CHUNK:
        return SortChoice(0, True)
    merges = 1
    while length is not None and length > _LONGEST_CHUNK * _LAST_FAN_IN * _FAN_IN ** (merges - 1):
        merges += 1
    return SortChoice(merges, length is not None and length < 2**31)


@attrs.frozen
class _Runs:
    """Each row has `total` entries in these arrays: runs of `length`, and a shorter last one."""

    arrays: Sequence[Value]
    length: int
    total: Expr


@attrs.frozen
class Sorting:
    """Writes to `order` the columns of each row's first `kept` elements of `source`."""

    space: Space
    source: Load
    order: Value
    descending: bool
    count: int | None
    location: Location | None

    @property
    def kept(self) -> Expr:
        return self.space.length if self.count is None else Expr.of(self.count)

    def stages(self, name: str, target: Target, choice: SortChoice) -> list[Stage]:
        length = self.space.length
        types = key_and_column_types(self.source.element, length, is_short=choice.is_short)
        chunk = min(next_power_of_two(length.constant or _LONGEST_CHUNK), _LONGEST_CHUNK)
        runs = self._shortened(types, length, chunk, is_last=not choice.merges)
        stages = [_Kernel(self, name, target, types).chunks(chunk, runs)]
        for left in reversed(range(choice.merges)):
            merged = self._shortened(types, runs.total, runs.length * _FAN_IN, is_last=not left)
            stages.append(_Kernel(self, stage_name(name, len(stages)), target, types).merge(runs, merged))
            runs = merged
        return stages

    def _shortened(self, types: Sequence[ScalarType], total: Expr, length: int, *, is_last: bool) -> _Runs:
        """What is kept of `total` entries in runs of `length`."""
        kept = min(length, self.count or length)
        if is_last:
            return _Runs([self.order], self.count or length, self.kept)
        total = total if kept == length else total // length * kept + minimum(total % length, kept)
        return _Runs([temporary(type, [self.space.count * total]) for type in types], kept, total)


class _Kernel:
    def __init__(self, sorting: Sorting, name: str, target: Target, types: Sequence[ScalarType]) -> None:
        self.sorting, self.types, self.draft = sorting, types, Draft(name, _THREADS, target, sorting.location)
        self.b, self.map = self.draft.b, self.draft.map
        block = Block(target.wave_size, _THREADS // target.wave_size)
        self.layout = block.layout(steps_along(POSITIONS, _THREADS), 3)

    def _numbers(self, count: Expr, size: int) -> tuple[Expr, Expr]:
        """The grid that covers `count`, and the tile that counts through it."""
        grid = ceiling(count, size)
        return grid, self.draft.named(self.b.block_id_x(), grid) * size + self.draft.axis(self.layout, POSITIONS, size)

    def _is_less(self, first: State, second: State) -> Value:
        less = self.map("arith.cmp", first[-1], second[-1], pred="lt")
        if len(first) == 1:
            return less
        ties = self.map("arith.cmp", first[0], second[0], pred="eq")
        return self.map("arith.select", ties, less, self.map("arith.cmp", first[0], second[0], pred="lt"))

    def _selected(self, cond: Value, first: State, second: State) -> State:
        return [self.map("arith.select", cond, *pair) for pair in zip(first, second, strict=True)]

    def _read(self, arrays: Sequence[Value], at: Value, mask: Value | None = None) -> State:
        return [self.b.tile.gather(array, None, at, None, mask, private=True) for array in arrays]

    def _write(self, arrays: Sequence[Value], at: Value, state: State, mask: Value | None = None) -> None:
        for array, part in zip(arrays, state, strict=True):
            self.b.tile.scatter(array, None, at, part, mask, private=True)

    def _leave(self, runs: _Runs, at: Value, state: State, mask: Value | None) -> None:
        if runs.arrays[0] is self.sorting.order:
            is_packed, half = len(state) == 1, self.types[0].bits // 2
            state = [self.draft.cast(self.map("arith.land", state[0], (1 << half) - 1) if is_packed else state[1], I64)]
        self._write([self.draft.array(array, reads=False, writes=True) for array in runs.arrays], at, state, mask)

    def _entries(self, row: Expr, column: Expr, slots: int) -> State:
        """Past the end of the rows, they come after all others."""
        draft, sorting, space, type = self.draft, self.sorting, self.sorting.space, self.types[0]
        inside = [draft.named(minimum(at, end - 1), end) for at, end in ((row, space.count), (column, space.length))]
        patch = Patch(draft, self.layout, (1, slots, 1), space.indices(*inside), ZERO, ())
        draft.array(sorting.source.array, reads=True, writes=False)
        key = order_key(draft, patch.whole(patch.values([sorting.source])[0]), largest=True)
        key = draft.cast(self.map("arith.lnot", key) if sorting.descending else key, type)
        state = [key, patch.whole(draft.number(inside[1], type))]
        if len(self.types) == 1:
            state = [self.map("arith.lor", self.map("arith.shl", key, type.bits // 2), state[1])]
        is_inside = draft.holds([Guard(column, space.length)])
        last = [self.b.const(limits(type)[1], type)] * len(state)
        return state if is_inside is None else self._selected(is_inside, state, last)

    def _exchange(self, buffers: Sequence[Value], pairs: Value, span: Value, distance: Value) -> None:
        """One step of a bitonic sorter in which all comparisons point one way: the first of a span mirrors it."""
        b = self.b
        low = self.map("arith.add", pairs, self.map("arith.land", pairs, -distance))
        high = self.map("arith.xor", low, b.select(b.cmp_eq(distance, span), 2 * span - 1, distance))
        first, second = self._read(buffers, low), self._read(buffers, high)
        swaps = self._is_less(second, first)
        self._write(buffers, low, self._selected(swaps, second, first))
        self._write(buffers, high, self._selected(swaps, first, second))
        b.sync()

    def chunks(self, chunk: int, runs: _Runs) -> Stage:
        draft, b, space, slots = self.draft, self.b, self.sorting.space, max(chunk, _FEWEST_SLOTS)
        in_row = ceiling(space.length, chunk)
        grid, number = self._numbers(space.count * in_row * chunk, slots)
        row, part, place = number // chunk // in_row, number // chunk % in_row, number % chunk
        buffers = [b.smem_alloc(type, [slots], "entries") for type in self.types]
        own, pairs = (draft.positions(self.layout, POSITIONS, size) for size in (slots, slots // 2))
        self._write(buffers, own, self._entries(row, part * chunk + place, slots))
        b.sync()
        with b.scf_for(0, chunk.bit_length() - 1) as level, b.scf_for(0, level + 1) as step:
            span = b.shl(b.const(1, I32), level)
            self._exchange(buffers, pairs, span, span >> step)
        at = part * runs.length + place
        guards = Guard(row, space.count), Guard(place, Expr.of(runs.length)), Guard(at, runs.total)
        where = draft.spread(draft.number(row * runs.total + at), (1, slots, 1), self.layout)
        self._leave(runs, where, self._read(buffers, own), draft.mask(guards, self.layout))
        return draft.stage(grid, f"sorting chunks of {chunk} in LDS")

    def _fold_loop(self, first: Any, last: Any, initial: Value, step: Any) -> Value:
        loop = self.b.scf_for_iter(first, last, 1, [("found", initial)])
        with loop as (number, (found,)):
            self.b.scf_yield(step(number, found))
        result: Value = loop.results[0]
        return result

    def merge(self, runs: _Runs, merged: _Runs) -> Stage:
        draft, b, count = self.draft, self.b, self.sorting.space.count * runs.total
        is_last = merged.arrays[0] is self.sorting.order
        arrays = [draft.array(array, reads=True, writes=False) for array in runs.arrays]
        grid, number = self._numbers(count, _THREADS)
        entry = draft.named(minimum(number, count - 1), count)
        row, group = entry // runs.total, ZERO if is_last else entry % runs.total // (runs.length * _FAN_IN)
        fan_in = ceiling(runs.total, runs.length) if is_last else Expr.of(_FAN_IN)
        tile = functools.partial(draft.spread, shape=(1, _THREADS, 1), layout=self.layout)
        own, zero, steps = (
            self._read(arrays, tile(draft.number(entry))),
            tile(b.const(0, I64)),
            runs.length.bit_length(),
        )

        def with_run(other: Value, rank: Value) -> Value:
            start = (group * _FAN_IN + draft.named(other, fan_in)) * runs.length
            size = draft.number(minimum(runs.total - start, runs.length), I64)
            before = draft.number(row * runs.total + start - 1, I64)

            def halve(step: Value, smaller: Value) -> Value:
                more = self.map("arith.add", smaller, b.const(1 << (steps - 1), I64) >> b.cast(step, I64))
                exists = self.map("arith.cmp", more, size, pred="le")
                is_less = self._is_less(self._read(arrays, self.map("arith.add", before, more), exists), own)
                return self.map("arith.select", self.map("arith.land", exists, is_less), more, smaller)

            return self.map("arith.add", rank, self._fold_loop(0, steps, zero, halve))

        rank = self._fold_loop(b.const(0, I64), draft.number(fan_in, I64), zero, with_run)
        mask = self.map("arith.cmp", rank, draft.number(merged.total if is_last else merged.length, I64), pred="lt")
        if (is_own := draft.holds([Guard(number, count)])) is not None:
            mask = self.map("arith.land", mask, is_own)
        at = self.map("arith.add", draft.number(row * merged.total + group * merged.length, I64), rank)
        self._leave(merged, at, own, mask)
        return draft.stage(grid, f"merging sorted runs of {runs.length}")


def _with_inputs(node: Node, new: Mapping[Node, Node]) -> Node:
    def replaced(field: object) -> object:
        if isinstance(field, Lookup):
            return field._replace(node=new.get(field.node, field.node))
        if type(field) is tuple:
            return tuple(map(replaced, field))
        return new.get(field, field) if isinstance(field, Node) else field

    if new.keys().isdisjoint(node.inputs):
        return node
    return attrs.evolve(node, **{name: replaced(field) for name, field in attrs.asdict(node, recurse=False).items()})


def _row_start(nest: Nest, length: Expr) -> Expr:
    return flat([axis.index for axis in nest.rows], dense_strides([*[axis.extent for axis in nest.rows], length])[:-1])


def _steps_of_sort(
    nest: Nest, group: Sequence[Result], source: Node, new: dict[Node, Node]
) -> Iterator[Nest | Sorting]:
    """`new` gains the loads of its results."""
    op, space, column = group[0].op, Space(nest.rows, (nest.column,)), nest.column.index
    count, length = op.attrs["count"], nest.column.extent
    is_plain = isinstance(source, Load) and not (
        source.looked_up or source.guards or source.array in rewritten_in(nest)
    )
    if not (is_plain and isinstance(source, Load) and (column == ZERO or source.offset.split(column))):
        node, source = (
            source,
            Load(temporary(source.element, [space.count * length]), _row_start(nest, length) + column),
        )
        yield Nest(nest.rows, nest.column, (Store(source.array, source.offset, node=node),))
    kept = length if count is None else Expr.of(count)
    order = temporary(I64, [space.count * kept])
    yield Sorting(space, source, order, op.attrs["descending"], count, op.location)
    guards = () if count is None else (Guard(column, kept),)
    places = Load(order, _row_start(nest, kept) + column, guards=guards)
    step, start = (column != ZERO and source.offset.split(column)) or (ZERO, source.offset)
    results = Load(source.array, start, (Lookup(places, length, step),), guards), places
    new.update({node: results[node.which] for node in group})


def without_sorts(nest: Nest) -> Iterator[Nest | Sorting]:
    """The steps that do the same: each sort after what it sorts, and then the nest, which loads what they have left."""
    new: dict[Node, Node] = {}
    groups = {node: group for group in groups_in(nest.nodes, Sort) for node in group}
    for node in nest.nodes:
        if isinstance(node, Sort) and node not in new:
            yield from _steps_of_sort(nest, groups[node], new.get(node.operands[0], node.operands[0]), new)
        elif not isinstance(node, Sort) and (own := _with_inputs(node, new)) is not node:
            new[node] = own
    stores = tuple(own for store in nest.stores if isinstance(own := new.get(store, store), Store))
    rest = Nest(nest.rows, nest.column, stores)
    counts = [{guard.extent for guard in store.guards if guard.at == nest.column.index} for store in stores]
    if (common := set.intersection(*counts)) and not any(isinstance(node, Result) for node in rest.nodes):
        rest = attrs.evolve(rest, column=Axis(nest.column.name, min(common, key=str)))
    yield rest

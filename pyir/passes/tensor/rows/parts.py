"""Rows that several blocks share. Each block leaves the states of its part in memory, and all merge them alike."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pyir.index.expr import ZERO, Expr, maximum, minimum
from pyir.ir import I1, I64, U32, ScalarType, Value
from pyir.ir.types import INT_OF_BITS
from pyir.passes.tensor.nest import Axis, Index, Nest, Scan, Store
from pyir.passes.tensor.rows.draft import Draft
from pyir.passes.tensor.rows.forms import draft_for, one_stage, sharing, stage_name
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.reducers import Reducer
from pyir.passes.tensor.rows.row import Rows, blocks_of, trips_of
from pyir.passes.tensor.rows.sweeps import Group, States, Sweep, Sweeper, plan_sweeps, rewritten_in
from pyir.passes.tensor.rows.tiling import POSITIONS, Space, Tiling, steps_along
from pyir.passes.tensor.stage import Stage, stored_type, temporary
from pyir.targets import Target

_THREADS_A_UNIT = 2048
_WORD_BITS = 32


class _Spread:
    """Few long rows: a stage for each sweep, in which each block leaves the states of its part of a row.

    Every block of a later stage merges them again, in one order. Stages run in opposite directions by turns, so that
    each starts with what the last has left in the cache.
    """

    def __init__(self, nest: Nest, target: Target, tiling: Tiling) -> None:
        self.nest, self.target, self.tiling = nest, target, tiling
        self.most = target.tuning.blocks_to_fill * _THREADS_A_UNIT // max(tiling.threads, 2 * target.wave_size)
        self.parts = maximum(minimum(trips_of(tiling), Expr.of(self.most) // maximum(blocks_of(tiling), 1)), 1)
        self._arrays: dict[tuple[Group, int], Value] = {}

    def stages(self, name: str) -> list[Stage]:
        sweeps = plan_sweeps(self.nest, self.tiling)[1]
        shared = [store for store in self.nest.stores if store.once_a_row]
        count = len(sweeps) + bool(shared and (sweeps[-1].reductions or rewritten_in(self.nest)))
        return [self._stage(stage_name(name, number), number, count) for number in range(count)]

    def _stage(self, name: str, number: int, count: int) -> Stage:
        draft = draft_for(name, self.nest, self.target, self.tiling)
        walks = number < len(plan_sweeps(self.nest, self.tiling)[1])
        backward = walks and number % 2 == 1 and not any(isinstance(node, Scan) for node in self.nest.nodes)
        parts = draft.from_host(self.parts, "parts", self.most)
        rows = Rows(draft, self.tiling, rewritten_in(self.nest), parts if walks else 1, backward=backward)
        sweeper = Sweeper(self.nest, rows)
        for earlier in sweeper.sweeps[:number]:
            sweeper.earlier |= self._gathered(sweeper, earlier.totals, rows.part)
            sweeper.finish(earlier, self._gathered(sweeper, earlier.reductions, parts))
        if walks:
            self._leave(sweeper, sweeper.sweeps[number])
        if number == count - 1:
            sweeper.store_shared()
        job = f"sweep {number + 1} of {len(sweeper.sweeps)}" if walks else "the parts merged"
        grid = blocks_of(self.tiling) * (self.parts if walks else 1)
        return draft.stage(grid, f"rows spread over many blocks, {job}, {sharing(self.tiling)}")

    def _places(self, rows: Rows, reducer: Reducer, patch: Patch, part: Expr, *, writes: bool) -> list[list[Value]]:
        """For each tile of the state, the pointer and the indices. A run across the rows is dense."""
        draft, width, count = rows.draft, self.tiling.row_width, self.tiling.space.count
        offset = (rows.row - rows.across) * draft.from_host(self.parts, "parts", self.most) + part * width
        indices = draft.spread(draft.number(offset), (*patch.shape[:-1], 1), patch.layout)
        places = []
        for position, type in enumerate(reducer.types):
            array = self._arrays.setdefault((tuple(reducer.nodes), position), temporary(type, [count * self.parts]))
            places.append([draft.array(array, reads=not writes, writes=writes), indices])
        return places

    def _leave(self, sweeper: Sweeper, sweep: Sweep) -> None:
        rows, draft, states = sweeper.rows, sweeper.draft, sweeper.sweep(sweep)
        totals = {reducer: states[reducer] for reducer in map(sweeper.reducer, sweep.totals)}
        for reducer, state in (sweeper.in_block(states) | totals).items():
            places = self._places(rows, reducer, rows.shared, rows.part, writes=True)
            for (array, indices), x in zip(places, state, strict=True):
                data, mask = draft.cast(x, stored_type(x.type.element)), draft.holds(rows.edge)
                draft.b.tile.scatter(array, None, indices, data, mask, run=self.tiling.row_width)

    def _gathered(self, sweeper: Sweeper, groups: Sequence[Group], count: Expr) -> States:
        """Each thread's share of the states of the first `count` parts."""
        rows, draft, reducers = sweeper.rows, sweeper.draft, [sweeper.reducer(group) for group in groups]
        stretch = rows.of_parts(count)
        gather = functools.partial(draft.b.tile.gather, run=self.tiling.row_width)

        def visit(trip: Expr, states: States) -> States:
            patch, after = stretch.patch(trip), {}
            assert patch.column is not None
            for reducer in reducers:
                places = zip(self._places(rows, reducer, patch, patch.column, writes=False), reducer.types, strict=True)
                state = [draft.cast(gather(array, None, indices), type) for (array, indices), type in places]
                after[reducer] = reducer.merged(states[reducer], reducer.in_threads(patch, state))
            return after

        return sweeper.walk(stretch, reducers, {}, visit) if reducers else {}


def spread_stages(name: str, nest: Nest, target: Target, tiling: Tiling) -> list[Stage]:
    return _Spread(nest, target, tiling).stages(name)


def _as_words(draft: Draft, x: Value) -> list[Value]:
    """Its bits, 32 to an i64, in which a higher bit says that they have arrived."""
    element = x.type.element
    bits = draft.cast(x if element is I1 else draft.map("arith.bitcast", x, to=INT_OF_BITS[element.bits]), I64)
    halves = [bits, *[draft.map("arith.lshr", bits, _WORD_BITS)] * (element.bits > _WORD_BITS)]
    return [draft.map("arith.lor", half, 1 << _WORD_BITS) for half in halves]


def _from_words(draft: Draft, words: Sequence[Value], element: ScalarType) -> Value:
    bits = draft.cast(words[0], U32)
    if words[1:]:
        bits = draft.map("arith.lor", draft.cast(bits, I64), draft.map("arith.shl", words[1], _WORD_BITS))
    bits = draft.cast(bits, INT_OF_BITS[element.bits])
    return bits if element is I1 else draft.map("arith.bitcast", bits, to=element)


def team_stages(name: str, nest: Nest, target: Target, tiling: Tiling) -> list[Stage]:
    """Rows too long for one block's LDS: a few neighbouring blocks hold a row together, and wait for each other.

    Blocks start in order, so a team is soon whole. A first stage clears the slots through which they talk.
    """
    draft, team, slots_a_round = draft_for(name, nest, target, tiling), tiling.team, tiling.space.count * tiling.team
    rows, b = Rows(draft, tiling, rewritten_in(nest), team), draft.b
    sweeper = Sweeper(nest, rows)
    types = [type for sweep in sweeper.sweeps for own in sweep.reductions for type in sweeper.reducer(own).types]
    count = sum(-(-type.bits // _WORD_BITS) for type in types)
    slots = temporary(I64, [slots_a_round * count])
    pointer, numbers = draft.array(slots, reads=True, writes=True), iter(range(count))
    everyone = draft.axis(tiling.dealt(steps_along(POSITIONS, team), target), POSITIONS, team)

    def posted(word: Value) -> Expr:
        first = (rows.row * count + next(numbers)) * team
        own = rows.shared.tile(draft.number(first + rows.part))
        b.tile.scatter(pointer, None, own, word, any_wins=True, private=True)
        return first

    def received(firsts: Sequence[Expr], x: Value) -> Value:
        words = [b.tile.poll(pointer, draft.number(first + everyone), private=True) for first in firsts]
        return _from_words(draft, words, x.type.element)

    def with_others(states: States) -> States:
        merged = sweeper.in_block(states)
        firsts = {x: [*map(posted, _as_words(draft, x))] for state in merged.values() for x in state}
        return {reducer: [received(firsts[x], x) for x in state] for reducer, state in merged.items()}

    sweeper.run(with_others)
    axis = Axis("slot", slots_a_round * count)
    clear = Nest((), axis, (Store(slots, axis.index, node=Index(ZERO)),))
    cleared = one_stage(
        stage_name(name, "clear"), clear, target, Tiling(Space((), (axis,)), "rows", 256, parts="trips")
    )
    return [cleared, draft.stage(rows.grid, f"a team of {team} blocks holds the row, each with {sharing(tiling)}")]

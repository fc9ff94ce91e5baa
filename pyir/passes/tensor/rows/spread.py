"""Rows that several blocks share. Each block leaves the states of its part in memory, and all merge them alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import attrs

from pyir.index.expr import ZERO, Expr, maximum, minimum
from pyir.ir import Value
from pyir.ir.limits import MAX_BLOCK_SIZE
from pyir.passes.tensor.nest import Nest, Scan
from pyir.passes.tensor.rows.forms import draft_for, sharing, stage_name
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.reducers import Reducer
from pyir.passes.tensor.rows.row import Rows, blocks_of, trips_of
from pyir.passes.tensor.rows.sweeps import Group, States, Sweep, Sweeper, plan_sweeps, rewritten_in
from pyir.passes.tensor.rows.tiling import Tiling
from pyir.passes.tensor.stage import Stage, stored_type, temporary
from pyir.targets import Target

_LEAST_BATCH = 64


def _blocks_a_unit(tiling: Tiling, target: Target, sweeps: int) -> int:
    """All must run at once, and the kernel of a later sweep has registers for only about 1024 threads."""
    if tiling.threads == target.wave_size:
        return 32
    return min(4, MAX_BLOCK_SIZE // tiling.threads) if sweeps > 1 else 4


class _Spread:
    """Few long rows: a stage for each sweep, in which each block leaves the states of its part of a row.

    Every block of a later stage merges them again, in one order. Stages run in opposite directions by turns, so that
    each starts with what the last has left in the cache.

    A block of a scan needs all parts before its own, and there are thousands. So a small stage merges them in batches,
    whose states follow the parts' in memory. The block reads the batches before its own, and the earlier parts of that.
    """

    def __init__(self, nest: Nest, target: Target, tiling: Tiling) -> None:
        self.nest, self.target, self.tiling = nest, target, tiling
        _, self.sweeps = plan_sweeps(nest, tiling)
        self.most = target.tuning.blocks_to_fill * _blocks_a_unit(tiling, target, len(self.sweeps))
        self.parts = maximum(minimum(trips_of(tiling), Expr.of(self.most) // maximum(blocks_of(tiling), 1)), 1)
        self.batch = max(_LEAST_BATCH, 2 * tiling.lanes * tiling.chunks)
        has_scans = any(sweep.totals for sweep in self.sweeps)
        self.batches = (self.parts - 1) // self.batch if has_scans else ZERO  # none needs that of the last part
        self._arrays: dict[tuple[Group, int], Value] = {}

    def stages(self, name: str) -> list[Stage]:
        shared = [store for store in self.nest.stores if store.once_a_row]
        count = len(self.sweeps) + bool(shared and (self.sweeps[-1].reductions or rewritten_in(self.nest)))
        stages: list[Stage] = []
        for number in range(count):
            stages.append(self._stage(stage_name(name, len(stages)), number, count))
            if number + 1 < count and self.sweeps[number].totals and self.batches != ZERO:
                stages.append(self._batch_stage(stage_name(name, len(stages)), self.sweeps[number].totals))
        return stages

    def _batch_stage(self, name: str, scans: Sequence[Group]) -> Stage:
        draft = draft_for(name, self.nest, self.target, self.tiling)
        rows = Rows(draft, self.tiling, rewritten_in(self.nest), draft.from_host(self.batches, "batches", self.most))
        for (group, _), array in self._arrays.items():
            if group in scans:
                draft.array(array, reads=True, writes=True)
        first = rows.part * self.batch
        states = self._gathered(Sweeper(self.nest, rows), scans, Expr.of(self.batch), lambda column: first + column)
        self._store(rows, states, draft.from_host(self.parts, "parts", self.most) + rows.part)
        description = f"rows spread over many blocks, the parts merged in batches of {self.batch}"
        return draft.stage(blocks_of(self.tiling) * self.batches, description)

    def _before(self, sweeper: Sweeper, scans: Sequence[Group], parts: Expr) -> States:
        """Their states after the parts before the block's own."""
        part = sweeper.rows.part
        if self.batches == ZERO:
            return self._gathered(sweeper, scans, part)
        whole = part // self.batch

        def place(column: Expr) -> Expr:
            is_batch = minimum(maximum(whole - column, 0), 1)
            return column + is_batch * parts + (1 - is_batch) * whole * (self.batch - 1)

        return self._gathered(sweeper, scans, whole + part % self.batch, place)

    def _stage(self, name: str, number: int, count: int) -> Stage:
        tiling, walks = self.tiling, number < len(self.sweeps)
        if not walks and tiling.kind == "across" and tiling.threads > self.target.wave_size:
            tiling = attrs.evolve(tiling, lanes=128, stack=2)  # more blocks, each with few trips along the parts
        draft = draft_for(name, self.nest, self.target, tiling)
        backward = walks and number % 2 == 1 and not any(isinstance(node, Scan) for node in self.nest.nodes)
        parts = draft.from_host(self.parts, "parts", self.most)
        rows = Rows(draft, tiling, rewritten_in(self.nest), parts if walks else 1, backward=backward)
        sweeper = Sweeper(self.nest, rows)
        for earlier in sweeper.sweeps[:number]:
            sweeper.earlier |= self._before(sweeper, earlier.totals, parts)
            sweeper.finish(earlier, self._gathered(sweeper, earlier.reductions, parts))
        if walks:
            self._leave(sweeper, sweeper.sweeps[number])
        if number == count - 1:
            sweeper.store_shared()
        job = f"sweep {number + 1} of {len(sweeper.sweeps)}" if walks else "the parts merged"
        grid = blocks_of(tiling) * (self.parts if walks else 1)
        return draft.stage(grid, f"rows spread over many blocks, {job}, {sharing(tiling)}")

    def _places(self, rows: Rows, reducer: Reducer, patch: Patch, part: Expr, *, writes: bool) -> list[list[Value]]:
        """For each tile of the state, the pointer and the indices. A run across the rows is dense."""
        draft, width, count = rows.draft, self.tiling.row_width, self.tiling.space.count
        length = self.parts + self.batches
        stride = draft.from_host(length, "states", self.most + (self.batches != ZERO) * self.most // self.batch)
        offset = (rows.row - rows.across) * stride + part * width
        indices = draft.spread(draft.number(offset), (*patch.shape[:-1], 1), patch.layout)
        places = []
        for position, type in enumerate(reducer.types):
            array = self._arrays.setdefault((tuple(reducer.nodes), position), temporary(type, [count * length]))
            places.append([draft.array(array, reads=not writes, writes=writes), indices])
        return places

    def _leave(self, sweeper: Sweeper, sweep: Sweep) -> None:
        states = sweeper.sweep(sweep)
        totals = {reducer: states[reducer] for reducer in map(sweeper.reducer, sweep.totals)}
        self._store(sweeper.rows, sweeper.in_block(states) | totals, sweeper.rows.part)

    def _store(self, rows: Rows, states: States, place: Expr) -> None:
        draft = rows.draft
        for reducer, state in states.items():
            places = self._places(rows, reducer, rows.shared, place, writes=True)
            for (array, indices), x in zip(places, state, strict=True):
                data, mask = draft.cast(x, stored_type(x.type.element)), draft.mask(rows.edge, rows.layout)
                draft.b.tile.scatter(array, None, indices, data, mask, run=self.tiling.row_width)

    def _gathered(
        self, sweeper: Sweeper, groups: Sequence[Group], count: Expr, place: Callable[[Expr], Expr] = Expr.of
    ) -> States:
        """Each thread's share of `count` states. `place` says where each lies; by default they are the first parts'."""
        rows, draft, reducers = sweeper.rows, sweeper.draft, [sweeper.reducer(group) for group in groups]
        stretch = rows.of_parts(count)
        gather = functools.partial(draft.b.tile.gather, run=self.tiling.row_width)

        def visit(trip: Expr, states: States) -> States:
            patch, after = stretch.patch(trip), {}
            assert patch.column is not None
            for reducer in reducers:
                own = self._places(rows, reducer, patch, place(patch.column), writes=False)
                places = zip(own, reducer.types, strict=True)
                state = [draft.cast(gather(array, None, indices), type) for (array, indices), type in places]
                after[reducer] = reducer.merged(states[reducer], reducer.in_threads(patch, state))
            return after

        return sweeper.walk(stretch, reducers, {}, visit) if reducers else {}


def spread_stages(name: str, nest: Nest, target: Target, tiling: Tiling) -> list[Stage]:
    return _Spread(nest, target, tiling).stages(name)

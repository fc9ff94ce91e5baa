"""The kernels of a nest, once its tiling is chosen."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from pyir.index.expr import Expr, Like, maximum, minimum
from pyir.ir import Value
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ir.location import Location
from pyir.ops.tensor import TensorType
from pyir.passes.tensor.nest import Load, Nest, Reduce, Scan
from pyir.passes.tensor.rows.draft import Draft, ceiling
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.reducers import Reducer
from pyir.passes.tensor.rows.row import Rows, blocks_of, has_ends, trips_of
from pyir.passes.tensor.rows.staged import PackedRows, TurnedRows
from pyir.passes.tensor.rows.sweeps import Group, States, Sweep, Sweeper, plan_sweeps, rewritten_in
from pyir.passes.tensor.rows.tiling import Tiling
from pyir.passes.tensor.stage import Stage, stored_type, temporary
from pyir.targets import Target

_ROWS = {"rows": Rows, "across": Rows, "turned": TurnedRows, "packed": PackedRows}
_THREADS_A_UNIT = 2048


def location_of(nest: Nest) -> Location | None:
    return next((own for node in reversed(nest.nodes) if (own := getattr(node, "location", None))), None)


def stage_name(name: str, suffix: object) -> str:
    return f"{name[: MAX_NAME_LENGTH - 16]}_{suffix}"


def draft_for(name: str, nest: Nest, target: Target, tiling: Tiling, pinned: Collection[Value] = ()) -> Draft:
    """Its parameters are the arrays that are only read, those that are written, and the scalars."""
    draft = Draft(name, tiling.threads, target, location_of(nest), is_narrow=tiling.is_narrow)
    read, written = {n.array for n in nest.nodes if isinstance(n, Load)}, {store.array for store in nest.stores}
    read |= {store.array for store in nest.stores if store.combine != "set"}
    for value in sorted(nest.arguments, key=lambda value: (not isinstance(value.type, TensorType), value in written)):
        if isinstance(value.type, TensorType):
            draft.array(value, reads=value in read, writes=value in written, noalias=value not in pinned)
        else:
            draft.param(value)
    return draft


def _sharing(tiling: Tiling) -> str:
    rows = tiling.rows * tiling.row_width
    lanes = f"{tiling.lanes} thread{'s' * (tiling.lanes > 1)} a row"
    accesses = {
        "rows": f"accesses of {tiling.width}",
        "across": f"accesses of {tiling.width} across the rows",
        "turned": f"accesses of {tiling.turned_width} transposed in LDS to {tiling.width}",
        "packed": "moved as one dense run",
    }
    return ", ".join([lanes, *[f"{rows} rows a block"] * (rows > 1), accesses[tiling.kind]])


def _pinned(nest: Nest, target: Target, tiling: Tiling) -> set[Value]:
    """An assembler may move a load past a barrier if it knows that nothing else can write the array."""
    is_early = trips_of(tiling).constant == 1 and not tiling.late_weights and tiling.kind == "rows"
    if not (is_early and target.workarounds.pin_early_loads and any(isinstance(n, Reduce) for n in nest.nodes)):
        return set()
    space = tiling.space
    return {n.array for n in nest.nodes if isinstance(n, Load) and space.varies(n) and not space.is_full(n)}


def one_stage(name: str, nest: Nest, target: Target, tiling: Tiling) -> Stage:
    draft, elements = draft_for(name, nest, target, tiling, _pinned(nest, target, tiling)), 1
    parts: Like = 1
    if tiling.parts == "trips":
        elements = tiling.lanes * tiling.chunks * tiling.width
        parts = ceiling(tiling.space.length, elements) if has_ends(tiling) else trips_of(tiling)
    rows = _ROWS[tiling.kind](draft, tiling, rewritten_in(nest), parts)
    sweeper = Sweeper(nest, rows)
    sweeper.run()
    if tiling.parts == "trips" and not tiling.space.rows:
        return draft.stage(rows.grid, f"element-wise, {elements} elements a block")
    if tiling.parts == "trips":
        form = f"element-wise, {parts} blocks a row"
    elif sweeper.is_resident:
        form = "the row in registers"
    else:
        form = (
            f"streaming in {len(sweeper.sweeps)} sweeps, {sweeper.kept_trips} of {trips_of(tiling)} trips kept in LDS"
        )
    return draft.stage(rows.grid, f"{form}, {_sharing(tiling)}")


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
            rows.shared.row_edge = [*rows.edge, *rows.in_first_part]
            sweeper.store_shared()
        job = f"sweep {number + 1} of {len(sweeper.sweeps)}" if walks else "the parts merged"
        grid = blocks_of(self.tiling) * (self.parts if walks else 1)
        return draft.stage(grid, f"rows spread over many blocks, {job}, {_sharing(self.tiling)}")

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

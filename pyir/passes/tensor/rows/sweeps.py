"""A nest as sweeps along its rows. A sweep computes all that is ready; its reductions then share one barrier."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

import attrs

from pyir.index.expr import ZERO, Expr
from pyir.ir import I1, Op, Value
from pyir.ops.combine import State
from pyir.passes.tensor.nest import Load, Nest, Node, Reduce, Result, Scan, Store, in_order
from pyir.passes.tensor.rows.kept import Kept
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.positions import Position
from pyir.passes.tensor.rows.reducers import Folded, Reducer, Scanned, Simple, folded
from pyir.passes.tensor.rows.row import Rows, Stretch
from pyir.passes.tensor.rows.tiling import POSITIONS, Tiling

Group: TypeAlias = tuple[Result, ...]
"""The results of one op."""
States: TypeAlias = dict[Reducer, State]


@attrs.frozen
class Sweep:
    """What one pass along the rows reduces and stores, and what it scans and reads for that.

    `totals` are the scans whose total for a block's part the next sweep needs. `unlocks` is what a row then shares.
    """

    reductions: list[Group]
    totals: list[Group]
    stores: list[Store]
    scans: list[Group]
    reads: list[Load]
    unlocks: list[Node]


def groups_in(nodes: Iterable[Node], kind: type[Result]) -> list[Group]:
    groups: dict[tuple[Op, tuple[Node, ...]], list[Result]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, kind):
            groups[node.op, node.operands].append(node)
    return [*map(tuple, groups.values())]


def rewritten_in(nest: Nest) -> set[Value]:
    return {store.array for store in nest.stores} & {node.array for node in nest.nodes if isinstance(node, Load)}


def plan_sweeps(nest: Nest, tiling: Tiling) -> tuple[list[Node], list[Sweep]]:
    """What a row shares from the start, and the sweeps."""
    scans = groups_in(filter(tiling.space.varies, nest.nodes), Scan)
    ending = scans if tiling.parts == "spread" else []
    depth: dict[Node, int] = {}  # how many sweeps must have ended before a node is known
    for node in nest.nodes:
        ends_a_sweep = isinstance(node, Reduce) or any(node in group for group in ending)
        depth[node] = max(map(depth.__getitem__, node.inputs), default=0) + ends_a_sweep
    shared = {node: None for node in nest.nodes if not tiling.space.varies(node) and not isinstance(node, Store)}
    reductions, stores = groups_in(nest.nodes, Reduce), [store for store in nest.stores if not store.once_a_row]
    last = max([depth[store] for store in stores] + [depth[group[0]] - 1 for group in reductions], default=-1)
    rewritten = rewritten_in(nest)
    depth |= {store: last for store in stores if store.array in rewritten}  # an earlier sweep's would be read again
    sweeps = []
    for level in range(last + 1):
        reduced, totals = ([own for own in groups if depth[own[0]] == level + 1] for groups in (reductions, ending))
        stored = [store for store in stores if depth[store] == level]
        operands = [operand for group in reduced for operand in group[0].operands]
        needed = in_order([*stored, *operands, *[group[0] for group in totals]], shared)
        scanned = [group for group in scans if not set(group).isdisjoint(needed)]
        reads = [node for node in needed if isinstance(node, Load)]
        sweeps.append(Sweep(reduced, totals, stored, scanned, reads, [n for n in shared if depth[n] == level + 1]))
    return [node for node in shared if not depth[node]], sweeps


class Sweeper:
    """Writes the sweeps of one block. The loads of a trip from `pinned` arrays all start before its arithmetic."""

    def __init__(self, nest: Nest, rows: Rows, pinned: Collection[Value] = ()) -> None:
        self.pinned = pinned
        self.nest, self.rows, self.draft, self.b, self.tiling = nest, rows, rows.draft, rows.draft.b, rows.tiling
        shared, self.sweeps = plan_sweeps(nest, self.tiling)
        self.kept = Kept(rows, [sweep.reads for sweep in self.sweeps])
        self.stretches = rows.stretches(self.kept.trips)
        self._resident: dict[Stretch, Patch] = {}
        self._reducers: dict[Group, Reducer] = {}
        self.earlier: States = {}  # of each scan, for the columns before the block's own
        rows.shared.values(shared)

    def reducer(self, group: Group) -> Reducer:
        if group not in self._reducers:
            if isinstance(group[0], Scan):
                self._reducers[group] = Scanned(self.draft, self.tiling, group, is_padded=True)
            else:
                op = group[0].op
                kind = Folded if op.regions else Position if op.attrs["kind"].startswith("arg") else Simple
                self._reducers[group] = kind(self.draft, self.tiling, group, is_padded=self.rows.is_padded)
        return self._reducers[group]

    def run(self) -> None:
        """What stays in registers is loaded first, so that no barrier is followed by a wait for memory."""
        reads = list(dict.fromkeys(load for sweep in self.sweeps for load in sweep.reads if not load.looked_up))
        full = [load for load in reads if self.tiling.space.is_full(load)]
        if self.tiling.ahead is not None:
            for load in full:
                self.rows.prefetch(load, self.tiling.ahead)
        early = reads if self.is_resident and not self.tiling.late_weights else full if self.sweeps[1:] else []
        for load, stretch in itertools.product(early, self.stretches):
            if stretch.is_straight:
                self._patch(stretch, ZERO).values([load])
        if self.kept.trips:
            self.kept.start_copies(self.stretches[0])
        if self.kept.is_arriving and not any(sweep.scans for sweep in self.sweeps):
            self.stretches.sort(key=lambda stretch: not stretch.is_straight)  # what was asked for first comes first
        for sweep in self.sweeps:
            self.finish(sweep, self.sweep(sweep))
        self.store_shared()

    @property
    def is_resident(self) -> bool:
        return all(stretch.is_straight for stretch in self.stretches)

    def store_shared(self) -> None:
        self.rows.shared.row_edge = [*self.rows.edge, *self.rows.in_first_part]
        for store in self.nest.stores:
            if store.once_a_row:
                self.rows.shared.store(store)

    def sweep(self, sweep: Sweep) -> States:
        """Gives each thread's states."""
        reducers = [self.reducer(group) for group in (*sweep.reductions, *sweep.scans)]
        totals = [self.reducer(group) for group in sweep.totals]
        states = {own: state for own, state in self.earlier.items() if own in reducers and own not in totals}
        for stretch in self.stretches:
            states = self.walk(stretch, reducers, states, functools.partial(self._visit, sweep, stretch))
        self.kept.end_sweep(sweep.reads)
        return {reducer: states.get(reducer) or self.identity(reducer) for reducer in reducers}

    def finish(self, sweep: Sweep, states: States) -> None:
        """Merge the threads' states, and make the results known."""
        for reducer, state in self.in_block(states).items():
            results = reducer.finish(state)
            self.rows.shared.known.update({node: results[node.which] for node in reducer.nodes})
        if sweep.reductions and self.tiling.lanes > self.b.target.wave_size:
            self.b.schedule_fence()  # else later arithmetic moves above the barrier, and waits there for its loads
        self.rows.shared.values(sweep.unlocks)

    def in_block(self, states: States) -> States:
        """Those of the reductions, merged over the lanes by one fold."""
        own = {
            reducer: (state, reducer.merge) if self.rows.has_idle_threads else reducer.when_no_thread_is_idle(state)
            for reducer, state in states.items()
            if not isinstance(reducer, Scanned)
        }
        before = {reducer: state for reducer, (state, _) in own.items()}

        def merge(first: State, second: State) -> State:
            firsts, seconds = _split(before, first), _split(before, second)
            return _joined({reducer: how(firsts[reducer], seconds[reducer]) for reducer, (_, how) in own.items()})

        if not own:
            return {}
        symmetric = all(reducer.symmetric for reducer in own)
        return _split(before, folded(self.b, _joined(before), merge, POSITIONS, symmetric=symmetric))

    def identity(self, reducer: Reducer) -> State:
        tiling = self.tiling
        shape = (tiling.rows, 1 if isinstance(reducer, Scanned) else tiling.lanes, tiling.row_width)
        return [self.draft.spread(part, shape, self.rows.layout) for part in reducer.identity()]

    def walk(
        self, stretch: Stretch, reducers: Sequence[Reducer], states: States, visit: Callable[[Expr, States], States]
    ) -> States:
        """Have `visit` take the states through each trip. Those that are missing are still the identity."""
        draft, b = self.draft, self.b
        if stretch.is_straight:
            return visit(ZERO, states)
        before = {reducer: states.get(reducer) or self.identity(reducer) for reducer in reducers}
        initial = _joined(before)
        if stretch.trips is None:
            is_taken = draft.holds(stretch.guards)
            branch = b.scf_if_else(b.const(True, I1) if is_taken is None else is_taken)
            with branch as (taken, skipped):
                with taken:
                    b.scf_yield(*_joined(visit(ZERO, before)))
                with skipped:
                    b.scf_yield(*initial)
            return _split(before, branch.results)
        (first, last), type = stretch.trips, draft.type_of(*stretch.trips)
        carried = [("state", part) for part in initial]
        loop = b.scf_for_iter(draft.number(first, type), draft.number(last, type), b.const(1, type), carried, "trip")
        with loop as (number, parts):
            b.schedule_fence(unique=True)  # unrolled, the sweeps would share values and hold the row in registers
            trip = draft.named(number, last)
            trip = draft.named(first + last - 1 - trip, last) if self.rows.backward else trip
            b.scf_yield(*_joined(visit(trip, _split(before, parts))))
        return _split(before, loop.results)

    def _patch(self, stretch: Stretch, trip: Expr) -> Patch:
        patch = self._resident.get(stretch) or stretch.patch(trip)
        patch.known.update(self.rows.shared.known)
        if stretch.is_straight:
            self._resident[stretch] = patch
        return patch

    def _visit(self, sweep: Sweep, stretch: Stretch, trip: Expr, states: States) -> States:
        patch, after = self._patch(stretch, trip), dict(states)
        waiting = self.kept.filled if stretch.is_kept else ()
        loads = [load for load in sweep.reads if not load.looked_up and load not in waiting]
        patch.values(loads)
        if stretch.trips and any(load.array in self.pinned for load in loads):
            self.b.wave_sync()
        if stretch.is_kept:
            self.kept.load(patch, trip, sweep.reads)
        for group in sweep.scans:
            scanner = self.reducer(group)
            assert isinstance(scanner, Scanned)
            if group[0] not in patch.known:
                total = scanner.advance(patch, states.get(scanner))
                after |= {} if stretch.is_straight else {scanner: total()}
        if patch.rewritten:  # every load comes before any store
            patch.values([own for store in sweep.stores for own in store.inputs])
        for store in sweep.stores:
            patch.store(store)
        for reducer in map(self.reducer, sweep.reductions):
            outer, self.b.location = self.b.location, reducer.node.op.location
            state = reducer.start(patch)
            after[reducer] = reducer.merged(states[reducer], state) if reducer in states else state
            self.b.location = outer
        return after


def _joined(states: States) -> list[Value]:
    return [part for state in states.values() for part in state]


def _split(like: States, joined: Sequence[Value]) -> States:
    parts = iter(joined)
    return {reducer: list(itertools.islice(parts, len(state))) for reducer, state in like.items()}

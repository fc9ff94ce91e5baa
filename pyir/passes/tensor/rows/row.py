"""The rows of one block, and the stretches in which it walks along them.

A row is a body of aligned runs and, if it starts or ends misaligned, single elements at its two ends.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from pyir.index.expr import ZERO, Expr, Like, is_never_negative, maximum, minimum
from pyir.index.layout import Layout
from pyir.ir import I32, I64, Value
from pyir.passes.tensor.nest import Guard, Load
from pyir.passes.tensor.rows.draft import Draft, ceiling, magnitude
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.tiling import POSITIONS, ROW, ROWS, RUN, Tiling

_MOST_PREFETCHED = 1 << 17


@attrs.frozen(eq=False)
class Stretch:
    """A patch for each of `trips`, or else just one. It is skipped where a guard fails."""

    patch: Callable[[Expr], Patch]
    trips: tuple[Expr, Expr] | None = None
    guards: Sequence[Guard] = ()
    is_kept: bool = False

    @property
    def is_straight(self) -> bool:
        """Whether its patch needs no loop and no branch, so that its values last from one sweep to the next."""
        return self.trips is None and not self.guards


def body_runs(tiling: Tiling) -> Expr:
    """If rows start misaligned, a line fewer than would fit, so that it is the same for each."""
    runs = tiling.space.length // tiling.column_width
    return runs if tiling.start is None else maximum(runs - tiling.line, 0)


def has_ends(tiling: Tiling) -> bool:
    return tiling.start is not None or tiling.space.length.multiple % tiling.column_width != 0


def trips_of(tiling: Tiling) -> Expr:
    return ceiling(body_runs(tiling), tiling.lanes * tiling.chunks)


def looped_trips(tiling: Tiling, runs: int) -> int:
    """The rest of a body of so many runs is one patch."""
    size = tiling.lanes * tiling.chunks
    if runs <= size:
        return 0
    return min(runs // size, max(-((tiling.held * tiling.lanes - runs) // size), 0))


@functools.lru_cache(maxsize=1024)  # each call with new sizes asks
def blocks_of(tiling: Tiling) -> Expr:
    """For all rows, if each goes to one."""
    return ceiling(tiling.space.count // tiling.row_width, tiling.rows)


class Rows:
    """Each row is shared by `parts` blocks. With `backward`, later blocks and trips take earlier elements."""

    def __init__(
        self, draft: Draft, tiling: Tiling, rewritten: Collection[Value], parts: Like = 1, *, backward: bool = False
    ) -> None:
        self.draft, self.tiling, self.rewritten, self.backward = draft, tiling, rewritten, backward
        self.layout, self.parts = self._layout(), Expr.of(parts)
        blocks = blocks_of(tiling)
        self.grid = blocks * parts
        block = draft.named(draft.b.block_id_x(), minimum(self.grid, 2**31 - 1))
        block = draft.named(self.grid - 1 - block, self.grid) if backward else block
        is_one_row = blocks.constant == 1
        self.block = draft.named(block // parts, blocks)
        self.part = draft.named(block if is_one_row else block % parts, parts)
        self.across = draft.axis(self.layout, RUN, tiling.row_width)
        count = tiling.space.count // tiling.row_width
        position, self.edge = self.covering(self.layout, ROWS, self.block * tiling.rows, tiling.rows, count)
        self.row = position * tiling.row_width + self.across
        self.runs, self.head, self.aligned = body_runs(tiling), ZERO, None
        self.ends = tiling.space.length - self.runs * tiling.column_width if has_ends(tiling) else ZERO
        if tiling.start is not None:
            start = tiling.start.replaced({ROW: self.row})
            self.head = self._head(start)
            self.aligned = start + self.head
        self.shifted: Mapping[Load, Value] = {}  # for a weight, the array of its copies from each head on
        self.shared = self._patch(1, self.across, None)

    def _layout(self) -> Layout:
        return self.tiling.layout(self.draft.b.target)

    def _head(self, start: Expr) -> Expr:
        """The elements before a row's first aligned run."""
        line = self.tiling.line * self.tiling.width
        head = -start % line
        return head if head.constant is not None else self.draft.named(head, line)

    def covering(self, layout: Layout, axis: int, first: Expr, size: int, count: Expr) -> tuple[Expr, list[Guard]]:
        """`size` positions from `first` on, of which those past `count` repeat the last; and the guard of the rest."""
        at = first + self.draft.axis(layout, axis, size)
        if is_never_negative(count - 1 - at):
            return at, []
        return self.draft.named(minimum(at, count - 1), count), [Guard(at, count)]

    def _patch(self, positions: int, run: Expr, column: Expr | None, edge: Sequence[Guard] = ()) -> Patch:
        shape = (self.tiling.rows, positions, 1 if run == ZERO else self.tiling.width)
        indices = self.tiling.space.indices(self.row, column)
        return Patch(self.draft, self.layout, shape, indices, run, self.rewritten, self.edge, column, edge)

    def body(self, first: Expr, chunks: int, *, is_inside: bool = False) -> Patch:
        """The runs from `first` on."""
        draft, tiling, size = self.draft, self.tiling, chunks * self.tiling.lanes
        if is_inside:
            position, edge = first + draft.axis(self.layout, POSITIONS, size), list[Guard]()
        else:
            position, edge = self.covering(self.layout, POSITIONS, first, size, self.runs)
        within = draft.axis(self.layout, RUN, tiling.column_width)
        patch = self._patch(size, within + self.across, self.head + position * tiling.column_width + within, edge)
        copy = self.head % tiling.width * (self.runs + tiling.line - 1)
        patch.aligned, place = self.aligned, (copy + self.head // tiling.width + position) * tiling.width + within
        patch.stand_ins = {load: Load(copies, place) for load, copies in self.shifted.items()}
        return patch

    def _ends(self, _: Expr) -> Patch:
        draft, tiling = self.draft, self.tiling
        size = -(-(self.ends.constant or (tiling.line + 1) * tiling.width - 1) // tiling.lanes) * tiling.lanes
        position, edge = self.covering(self.layout, POSITIONS, ZERO, size, self.ends)
        body = self.runs * tiling.width
        is_head = None if self.head == ZERO else draft.holds([Guard(position, self.head)])
        if is_head is None:
            return self._patch(size, ZERO, position + body * (self.head == ZERO), edge)
        type = draft.type_of(tiling.space.length)
        column = draft.map("arith.select", is_head, draft.number(position, type), draft.number(position + body, type))
        return self._patch(size, ZERO, draft.named(column, tiling.space.length), edge)

    def prefetch(self, load: Load, ahead: int) -> None:
        """If the rows of a block are one dense run of its array."""
        draft, b, space, rows = self.draft, self.draft.b, self.tiling.space, self.tiling.rows
        start, row = space.start(load), (self.block + ahead) * rows
        if start is None or load.array in self.rewritten or (rows > 1 and not space.is_packed(load)):
            return
        first = start.replaced({ROW: draft.named(minimum(row, space.count - 1), space.count)})
        span = draft.number(first, I64), draft.number(minimum(rows * space.length, _MOST_PREFETCHED), I32)
        exists, is_first = draft.holds([Guard(row + rows - 1, space.count)]), b.cmp_eq(b.thread_id_x(), 0)
        b.memref.prefetch(draft.param(load.array), *span, is_first if exists is None else is_first & exists)

    def of_parts(self, count: Expr) -> Stretch:
        """The stretch whose columns are the first `count` of a row's parts."""
        lanes, most = self.tiling.lanes, magnitude(count)
        size = lanes if most <= lanes else lanes * self.tiling.chunks

        def patch(trip: Expr) -> Patch:
            position, edge = self.covering(self.layout, POSITIONS, trip * size, size, count)
            return attrs.evolve(self._patch(size, self.across, None, edge), column=position)

        if most <= size:
            return Stretch(patch, guards=[Guard(ZERO, count)])
        return Stretch(patch, (ZERO, ceiling(count, size)))

    def stretches(self, kept_trips: int = 0) -> list[Stretch]:
        """The block's part of its rows, in the order of the columns but for the head."""
        tiling, trips, found = self.tiling, trips_of(self.tiling), list[Stretch]()
        size = tiling.lanes * tiling.chunks

        def trip(number: Expr, *, is_inside: bool = False) -> Patch:
            return self.body(number * size, tiling.chunks, is_inside=is_inside)

        if tiling.parts == "trips":
            guards = [Guard(self.part, trips)] * (self.parts != trips)
            found.append(Stretch(lambda _: trip(self.part), guards=guards))
        elif tiling.parts == "spread":
            share = ceiling(trips, self.parts)
            found.append(Stretch(trip, (self.part * share, minimum((self.part + 1) * share, trips))))
        elif self.runs.constant is None:
            found += [Stretch(trip, (ZERO, minimum(trips, kept_trips)), is_kept=True)] * bool(kept_trips)
            found.append(Stretch(trip, (Expr.of(kept_trips), trips)))
        else:
            whole = looped_trips(tiling, self.runs.constant)
            inside = functools.partial(trip, is_inside=True)
            for first, last, is_kept in ((0, kept_trips, True), (kept_trips, whole, False)):
                found += [Stretch(inside, (Expr.of(first), Expr.of(last)), is_kept=is_kept)] * (first < last)
            if chunks := -(-(self.runs.constant - whole * size) // tiling.lanes):
                found.append(Stretch(lambda _: self.body(Expr.of(whole * size), chunks)))
        if self.ends != ZERO:
            guards = self.in_first_part + [Guard(ZERO, self.ends)] * (self.ends.constant is None)
            found.append(Stretch(self._ends, guards=guards))
        return found

    @property
    def in_first_part(self) -> list[Guard]:
        return [] if self.part == ZERO else [Guard(self.part, Expr.of(1))]

    @property
    def has_idle_threads(self) -> bool:
        """Whether some thread may see no element at all."""
        return self.tiling.parts != "one" or (self.runs.constant or 0) < self.tiling.lanes

    @property
    def is_padded(self) -> bool:
        """Whether some thread or trip may see no element."""
        tiling = self.tiling
        return tiling.parts != "one" or self.ends != ZERO or self.runs.constant != tiling.lanes * tiling.chunks

"""The trips along a row that wait in LDS from one sweep to the next. A thread reads back only what it put there."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from pyir.index.expr import Expr
from pyir.ir import Value
from pyir.ops.tile.copy import LEAST_COPIED, end_batch, wait_for_batches
from pyir.passes.tensor.nest import Guard, Load
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.row import Rows, Stretch, body_runs, looped_trips
from pyir.passes.tensor.rows.tiling import POSITIONS
from pyir.passes.tensor.stage import stored_type


class Kept:
    """`reads` are the loads of each sweep. Those that come again are kept, for as many `trips` as there is room."""

    def __init__(self, rows: Rows, reads: Sequence[Sequence[Load]]) -> None:
        self.draft, self.b, self.tiling = rows.draft, rows.draft.b, rows.tiling
        b, tiling = self.b, self.tiling
        full = [load for loads in reads for load in loads if tiling.space.is_full(load)]
        again = [load for load in dict.fromkeys(full) if full.count(load) > 1]
        size, runs = tiling.lanes * tiling.chunks, body_runs(tiling).constant
        nbytes = tiling.rows * size * tiling.width * sum(stored_type(load.element).nbytes for load in again)
        room = tiling.lds_bytes // nbytes if nbytes else 0
        self.trips = room if runs is None else min(room, looped_trips(tiling, runs))
        shape = [self.trips * size * tiling.width]
        self._buffers = {load: b.smem_alloc(stored_type(load.element), shape, "kept") for load in again if self.trips}
        self._first = [load for load in self._buffers if load in reads[0] and not load.looked_up]
        self.filled: set[Load] = set()
        self.is_arriving = False

    def start_copies(self, stretch: Stretch) -> None:
        """Ask at once for all that the first sweep reads in whole runs, as a batch for each trip."""
        draft, b = self.draft, self.b
        if not (self._first and self.tiling.copies_ahead):
            return
        assert stretch.trips is not None
        with b.scf_for(0, self.trips, iv_name="trip") as number:
            trip = draft.named(number, self.trips)
            exists = draft.holds([Guard(trip, stretch.trips[1])])
            with contextlib.nullcontext() if exists is None else b.scf_if(exists):
                patch = stretch.patch(trip)
                for load in self._first:
                    self._copy(patch, trip, load)
            end_batch(b)
        self.is_arriving = bool(self.filled)

    def _copy(self, patch: Patch, trip: Expr, load: Load) -> None:
        indices, mask, run, align = patch.place(load, is_exact=load.array in patch.rewritten)
        buffer, _, places = self._place(patch, trip, load)
        is_whole = mask is None and align is None and run == self.tiling.width
        if is_whole and run * buffer.type.element.nbytes >= LEAST_COPIED:
            self.b.tile.copy_runs(buffer, places, self.draft.param(load.array), indices, run=run)
            self.filled.add(load)

    def _place(self, patch: Patch, trip: Expr, load: Load) -> tuple[Value, None, Value]:
        size = patch.shape[POSITIONS]
        position = trip * size + self.draft.axis(patch.layout, POSITIONS, size)
        return self._buffers[load], None, self.draft.number(position * self.tiling.width)

    def load(self, patch: Patch, trip: Expr, loads: Sequence[Load]) -> None:
        """Make those that are kept known in the patch of a kept trip."""
        draft, b, run = self.draft, self.b, self.tiling.width
        if self.is_arriving:
            wait_for_batches(b, self.trips - 1)
            end_batch(b)  # an empty one, so that each trip leaves as many pending
        for load in filter(self._buffers.__contains__, loads):
            place = self._place(patch, trip, load)
            if load in self.filled:
                patch.known[load] = draft.cast(b.tile.gather(*place, run=run, private=True), load.element)
            else:
                data = patch.whole(draft.cast(patch.values([load])[0], stored_type(load.element)))
                b.tile.scatter(*place, data, run=run, private=True)

    def end_sweep(self, loads: Sequence[Load]) -> None:
        self.filled.update(filter(self._buffers.__contains__, loads))
        self.is_arriving = False

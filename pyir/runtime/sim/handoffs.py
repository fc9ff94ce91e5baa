"""Order that comes from release and acquire, on top of that from barriers.

A release leaves its thread's clock in a cell, and an acquire that reads the cell joins it to its own. An atomic update
adds to what the cell holds, and an atomic store replaces it. Barriers pool the clocks of the threads that pass them.
"""

from __future__ import annotations

import numpy as np

from pyir.ir import Array
from pyir.ir.interfaces.memory import ACQUIRING, RELEASING
from pyir.runtime.sim.clock import THREAD_BITS, Clock
from pyir.runtime.sim.knowledge import Knowledge

Released = dict[int, int]
"""The clock that each cell of one allocation holds."""

_THREAD, _WAVE, _BLOCK = range(3)
_ID_BITS = 40


class HandoffClock(Clock):
    """`scopes` are those at which threads can hand over through global memory. Through LDS it is always the block."""

    def __init__(self, wave_size: int, total_blocks: int, width: int, scopes: tuple[str, ...]) -> None:
        super().__init__(wave_size, total_blocks, has_wave_barriers=True)
        self._knowledge, self._width, self._scopes = Knowledge(), width, scopes

    def start_batch(self, first_block: int, blocks: int) -> None:
        super().start_batch(first_block, blocks)
        self.forgets_before = 0
        self._known = np.zeros((blocks, self._width), np.int64)
        # By scope: each thread's clock at its last releasing fence, and what its next acquiring one will give it.
        self._fenced = {scope: np.zeros_like(self._known) for scope in ("block", "device")}
        self._seen = {scope: np.zeros_like(self._known) for scope in ("block", "device")}
        self._has_acquired = False

    @property
    def is_partial(self) -> bool:
        return True

    def tells_apart(self, first: Array, second: Array) -> Array:
        return np.ones(len(first), np.bool_)

    def _key(self, threads: Array, level: int) -> Array:
        dropped_bits = (0, self._wave_bits, THREAD_BITS)[level]
        return ((threads.astype(np.int64) >> dropped_bits) << 2) | level

    def _key_of_access(self, threads: Array, time: Array | int) -> Array:
        return np.asarray(~((np.asarray(time, np.int64) << _ID_BITS) + threads))

    def _pool(self, clocks: Array, passing: Array) -> None:
        pooled = self._knowledge.pooled(np.where(passing, clocks, 0))
        np.copyto(clocks, pooled, where=passing)

    def sync_blocks(self, which: Array) -> None:
        super().sync_blocks(which)
        if self._has_acquired:
            self._pool(self._known, which[:, None])

    def sync_lanes(self, passing: Array, skipping: Array) -> None:
        super().sync_lanes(passing, skipping)
        if self._has_acquired:
            self._pool(self._known.reshape(-1, *passing.shape[1:]), passing)

    def _now(self, threads: Array) -> Array:
        """The clock of all that comes before what these threads do next."""
        add, (block, thread) = self._knowledge.with_fact, self.position(threads)
        clocks = add(self._known[block, thread], self._key(threads, _THREAD), np.full(len(threads), len(self.ops)))
        synced = self._block_synced[block]
        clocks = add(clocks, self._key(threads, _BLOCK), synced)
        wave, size = thread >> self._wave_bits, 1 << self._wave_bits
        if self._wave_synced is not None:
            clocks = add(clocks, self._key(threads, _WAVE), self._wave_synced[block, wave])
            synced = np.maximum(synced, self._wave_synced[block, wave])
        if self._lane_clocks is not None:
            times = self._lane_clocks[block, wave, thread % size]
            times = np.where(times > synced[:, None], times, 0)
            for lane in np.flatnonzero(times.any(axis=0)):
                clocks = add(clocks, self._key((threads & -size) + lane, _THREAD), times[:, lane])
        return clocks

    def _learn(self, clocks: Array, threads: Array, more: Array) -> None:
        place = self.position(threads)
        clocks[place] = self._knowledge.join(clocks[place], more)
        self._has_acquired |= clocks is self._known and bool(more.any())

    def fence(self, threads: Array, ordering: str, scope: str) -> None:
        scopes, place = dict.fromkeys(("block", scope)), self.position(threads)
        if ordering in ACQUIRING:
            for each in scopes:
                self._learn(self._known, threads, self._seen[each][place])
                self._seen[each][place] = 0
        if ordering in RELEASING:
            now = self._now(threads)
            for each in scopes:
                self._fenced[each][place] = now

    def hand_over(
        self,
        released: Released,
        offsets: Array,
        threads: Array,
        ordering: str,
        *,
        reads: bool,
        writes: Array,
        is_lds: bool,
    ) -> None:
        """Follow the atomic access that was just made, in which the threads take turns and some of them write."""
        for scope in ("block",) if is_lds else self._scopes:
            offered = np.zeros(len(threads), np.int64)
            if writes.any():
                offered[writes] = self._offer(threads[writes], ordering, scope)
            # What is released to a block has a cell of its own for each block.
            cells = offsets + ((threads.astype(np.int64) >> THREAD_BITS) << _ID_BITS) * (scope == "block")
            if not reads:
                released.update(zip(cells.tolist(), offered.tolist(), strict=True))
            elif released or offered.any():
                found = self._take_turns(released, cells, offered)
                self._learn(self._known if ordering in ACQUIRING else self._seen[scope], threads, found)

    def _offer(self, threads: Array, ordering: str, scope: str) -> Array:
        if ordering in RELEASING:
            return self._now(threads)
        # The atomic comes after the fence, but whoever has read it has it in the past too.
        fenced, now = self._fenced[scope][self.position(threads)], len(self.ops)
        return self._knowledge.with_fact(fenced, self._key_of_access(threads, now - 1), (fenced != 0) * now)

    def _take_turns(self, released: Released, cells: Array, offered: Array) -> Array:
        """Add each offer to its cell, and give what each thread found there."""
        distinct, which = np.unique(cells, return_inverse=True)
        found = np.array([released.get(cell, 0) for cell in distinct.tolist()], np.int64)[which]
        if offered.any():
            order = np.argsort(which, kind="stable")
            is_first = np.diff(which[order], prepend=-1) != 0
            found[order], after = self._knowledge.running_join(offered[order], found[order], is_first)
            released.update(zip(distinct.tolist(), after[np.roll(is_first, -1)].tolist(), strict=True))
        return found

    def orders(self, others: Array, time: Array, threads: Array) -> Array:
        result, clocks = super().orders(others, time, threads), self._known[self.position(threads)]
        if (undecided := ~result & (clocks != 0)).any():
            others, time = others[undecided], time[undecided]
            keys = [
                *(self._key(others, level) for level in (_THREAD, _WAVE, _BLOCK)),
                self._key_of_access(others, time),
            ]
            result[undecided] = self._knowledge.knows(clocks[undecided], np.stack(keys, axis=1), time)
        return result

"""Which accesses come before which.

Two accesses are ordered if one thread made both, or if a chain of barriers leads from the first one's thread to the
second one's. A barrier that a whole block or wave passes is one time. Only one that part of a wave passes needs
vector clocks. A thread's id is `(block + 1) << 10 | thread`, so shifts give its wave and block, and 0 means nobody.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Self

import numpy as np

from pyir.ir import Array, Op

THREAD_BITS = 10
THREAD_MASK = (1 << THREAD_BITS) - 1


class Clock:
    """Numbers the accesses, and keeps the barriers of the running batch of blocks."""

    def __init__(self, wave_size: int, total_blocks: int, *, has_wave_barriers: bool) -> None:
        self.ops: list[Op] = []
        self.id_type = np.int32 if total_blocks < 2 ** (31 - THREAD_BITS) else np.int64
        self.has_wave_barriers = has_wave_barriers
        self._wave_bits = wave_size.bit_length() - 1

    def start_batch(self, first_block: int, blocks: int) -> None:
        self.forgets_before = len(self.ops)  # nothing orders earlier batches before this one
        self._first_id = (first_block + 1) << THREAD_BITS
        self._block_synced = np.zeros(blocks, np.int32)
        self._wave_synced: Array | None = None
        # [block, wave, lane, other]: what the other lane did before this time comes before what the lane does now.
        self._lane_clocks: Array | None = None
        self.orders_by_phases: Callable[[Array, Array, Array, Array], Array] | None = None

    def suspend(self) -> Self:
        """What `resume` needs to go on with the running batch after others."""
        self.forgets_before = 0  # so that the others keep its accesses
        return copy.copy(self)

    def resume(self, suspended: Self) -> None:
        vars(self).update(vars(suspended))

    @property
    def is_partial(self) -> bool:
        """Whether there may be more order than whole barriers give."""
        return self._lane_clocks is not None and self.has_wave_barriers

    def tells_apart(self, first: Array, second: Array) -> Array:
        """Whether such order can hold between these threads."""
        return self.in_one_wave(first, second)

    def position(self, threads: Array) -> tuple[Array, Array]:
        """The block within the batch, and the thread within the block."""
        return (threads - self._first_id) >> THREAD_BITS, threads & THREAD_MASK

    def wave_of(self, threads: Array) -> Array:
        return (threads & THREAD_MASK) >> self._wave_bits

    def tick(self, op: Op) -> int:
        self.ops.append(op)
        return len(self.ops) - 1

    def sync_blocks(self, which: Array) -> None:
        self._block_synced[np.broadcast_to(which, self._block_synced.shape)] = len(self.ops)

    def sync_lanes(self, passing: Array, skipping: Array) -> None:
        """Both say of each lane, by block and wave, whether it passes this barrier or exists and skips it."""
        now, blocks, (_, waves, size) = len(self.ops), len(self._block_synced), passing.shape
        if self._wave_synced is None:
            self._wave_synced = np.zeros((blocks, (1 << THREAD_BITS) // size), np.int32)
        is_whole = ~skipping.any(axis=2)
        np.copyto(self._wave_synced[:, :waves], now, where=is_whole)
        is_split = np.broadcast_to((passing.sum(axis=2) > 1) & ~is_whole, (blocks, waves))
        if not is_split.any():
            return
        if self._lane_clocks is None:
            self._lane_clocks = np.zeros((blocks, waves, size, size), np.int32)
        lanes, clocks = np.broadcast_to(passing, (blocks, waves, size))[is_split], self._lane_clocks[is_split]
        pooled = np.where(lanes, now, (clocks * lanes[..., None]).max(axis=1))
        np.copyto(clocks, pooled[:, None], where=lanes[..., None])
        self._lane_clocks[is_split] = clocks

    def in_one_wave(self, first: Array, second: Array) -> Array:
        return np.asarray((first ^ second) >> self._wave_bits == 0)

    def orders_range(self, lowest: Array, highest: Array, time: Array, threads: Array) -> Array:
        """Whether accesses by `lowest` to `highest`, the last at `time`, come before one by `threads` now.

        It counts only the barriers that a whole block or wave has passed, and those in LDS.
        """
        differing = (lowest ^ threads) | (highest ^ threads)
        local = threads - self._first_id
        result: Array = differing == 0
        result |= (differing >> THREAD_BITS == 0) & (self._block_synced[local >> THREAD_BITS] > time)
        if self._wave_synced is not None:
            result |= (differing >> self._wave_bits == 0) & (self._wave_synced.take(local >> self._wave_bits) > time)
        if self.orders_by_phases is not None:
            rest = np.flatnonzero(~result & (differing >> THREAD_BITS == 0))
            result[rest] = self.orders_by_phases(lowest[rest], highest[rest], time[rest], threads[rest])
        return result

    def orders(self, others: Array, time: Array, threads: Array) -> Array:
        """Whether the access by each of `others` at `time` comes before one by `threads` now, by any barriers."""
        result = self.orders_range(others, others, time, threads)
        if self._lane_clocks is not None:
            lane_mask = (1 << self._wave_bits) - 1
            block, wave = (threads - self._first_id) >> THREAD_BITS, (threads & THREAD_MASK) >> self._wave_bits
            seen = self._lane_clocks[block, wave, threads & lane_mask, others & lane_mask]
            result |= self.in_one_wave(others, threads) & (seen > time)
        return result

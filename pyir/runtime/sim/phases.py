"""Barriers in LDS, on which threads arrive and wait apart, and the order that they give to accesses.

Each thread has a vector clock, with a channel for each wave of its block and for each such barrier. What a wave did
before the time in its channel comes before what the thread does now, and so do the copies that signalled a barrier.
"""

from __future__ import annotations

import numpy as np

from pyir.ir import Array
from pyir.runtime.sim.clock import Clock


def _widened(clocks: Array, channels: int) -> Array:
    missing = channels - clocks.shape[-1]
    return np.pad(clocks, [(0, 0)] * (clocks.ndim - 1) + [(0, missing)]) if missing else clocks


class PhaseOrder:
    """The vector clocks of a batch. `seen` is by block, thread and channel, and the waves' channels come first."""

    def __init__(self, clock: Clock, shape: tuple[int, int], wave_size: int) -> None:
        self.clock, self._waves = clock, np.arange(shape[1] // wave_size)
        self.seen: Array = np.zeros((*shape, len(self._waves)), np.int32)
        clock.orders_by_phases = self._orders

    def add_channel(self) -> int:
        self.seen = _widened(self.seen, self.seen.shape[2] + 1)
        return int(self.seen.shape[2] - 1)

    def pool(self, passing: Array, size: int) -> None:
        """The threads that pass a barrier together, in runs of `size`, learn what each of them has seen."""
        blocks, width, channels = self.seen.shape
        runs = self.seen.reshape(blocks, -1, size, channels)
        among = np.broadcast_to(passing, (blocks, width)).reshape(blocks, -1, size, 1)
        np.copyto(runs, (runs * among).max(axis=2, keepdims=True), where=among)

    def _orders(self, lowest: Array, highest: Array, time: Array, threads: Array) -> Array:
        clock, waves = self.clock, self._waves
        is_outside = (waves < clock.wave_of(lowest[:, None])) | (waves > clock.wave_of(highest[:, None]))
        seen = self.seen[:, :, : len(waves)][clock.position(threads)]
        return np.asarray((is_outside | (seen > time[:, None])).all(axis=1))


class PhaseBarrier:
    """One barrier, in every block of a batch. A phase ends once it lacks neither arrivals nor bytes."""

    def __init__(self, order: PhaseOrder) -> None:
        self._order, self._clock, blocks = order, order.clock, len(order.seen)
        self.channel = order.add_channel()
        self.count, self.arrivals_left, self.bytes_left, self.phase = np.zeros((4, blocks), np.int64)
        self._last_copy, self._copier = np.full((2, blocks), -1, np.int64)
        # The vector clocks of all that has arrived, and of what had when the last phase ended.
        self._gathered, self._published = np.zeros((2, blocks, self.channel + 1), np.int32)

    def _seen(self) -> Array:
        seen = self._order.seen
        self._gathered, self._published = (_widened(own, seen.shape[2]) for own in (self._gathered, self._published))
        return seen

    def reset(self, threads: Array, count: int) -> None:
        blocks, _ = self._clock.position(threads)
        self.count[blocks] = self.arrivals_left[blocks] = count
        self.bytes_left[blocks] = self.phase[blocks] = self._gathered[blocks] = self._published[blocks] = 0

    def signal(self, threads: Array, arrivals: int, nbytes: int) -> None:
        """Each of `threads` arrives so many times, and adds `nbytes` to those that the phase lacks."""
        clock, seen, now = self._clock, self._seen(), len(self._clock.ops)
        blocks, own = clock.position(threads)
        np.maximum.at(self._gathered, blocks, seen[blocks, own])
        self._gathered[blocks, clock.wave_of(threads)] = now
        if nbytes < 0:
            self._last_copy[blocks], self._copier[blocks] = now - 1, threads
        signals = np.bincount(blocks, minlength=len(self.count))
        self.arrivals_left -= signals * arrivals
        self.bytes_left += signals * nbytes
        ends = (signals > 0) & (self.arrivals_left == 0) & (self.bytes_left == 0)
        self._gathered[ends, self.channel] = now
        self._published[ends], self.arrivals_left[ends] = self._gathered[ends], self.count[ends]
        self.phase += ends

    def acquire(self, threads: Array) -> None:
        seen, (blocks, own) = self._seen(), self._clock.position(threads)
        seen[blocks, own] = np.maximum(seen[blocks, own], self._published[blocks])

    def unawaited(self) -> list[tuple[int, int]]:
        """For each block in which no thread has seen the last copy end, its time and its thread."""
        is_open = self._order.seen[:, :, self.channel].max(axis=1) <= self._last_copy
        return list(zip(self._last_copy[is_open].tolist(), self._copier[is_open].tolist(), strict=True))

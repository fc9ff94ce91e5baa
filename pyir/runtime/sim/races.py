"""The history of each memory cell, from which races and uninitialised reads follow."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import attrs
import numpy as np

from pyir.ir import Array, Op
from pyir.runtime.sim.clock import THREAD_BITS, Clock
from pyir.runtime.sim.handoffs import Released

_UNSORTED_SHARERS = 1 << 20


class Entries(NamedTuple):
    """Which thread touched which cell when."""

    cells: Array
    threads: Array
    times: Array

    def at(self, which: Array) -> Entries:
        return Entries(*[column[which] for column in self])


class Sharers:
    """Each thread's own accesses to the cells that it shares with others from which the clock tells it apart."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._parts = [Entries(np.zeros(0, np.int64), np.zeros(0, clock.id_type), np.zeros(0, np.int32))]
        self._unsorted = 0

    def add(self, entries: Entries) -> None:
        self._parts.append(entries)
        self._unsorted += len(entries.cells) + 64  # a part costs memory even if it is short
        if self._unsorted > _UNSORTED_SHARERS + len(self._parts[0].cells):
            self._sorted()

    def _sorted(self) -> Entries:
        """By cell, with the last access of each running thread."""
        if self._unsorted:
            found = Entries(*map(np.concatenate, zip(*self._parts, strict=True)))
            found = found.at(found.times >= self._clock.forgets_before)
            found = found.at(np.lexsort((found.times, found.threads, found.cells)))
            is_last = (np.diff(found.cells, append=-1) != 0) | (np.diff(found.threads, append=-1) != 0)
            self._parts, self._unsorted = [found.at(is_last)], 0
        return self._parts[0]

    def of(self, cells: Array) -> tuple[Array, Entries]:
        """All entries for these cells, and before them the position in `cells` that each is for."""
        found = self._sorted()
        starts = np.searchsorted(found.cells, cells)
        counts = np.searchsorted(found.cells, cells, "right") - starts
        positions = np.arange(len(cells)).repeat(counts)
        return positions, found.at(np.arange(len(positions)) + (starts + counts - counts.cumsum())[positions])

    def split(self, ratio: int) -> None:
        cells, threads, times = self._sorted()
        finer = (cells[:, None] * ratio + np.arange(ratio)).ravel()
        self._parts, self._unsorted = [Entries(finer, threads.repeat(ratio), times.repeat(ratio))], len(finer)


class Clash(NamedTuple):
    """The access at `position` is not ordered after the one that `other` made at `time`."""

    position: int
    other: int
    time: int


class Log:
    """For one kind of access and each cell: the range of threads that no barrier has yet put in the past.

    The range and its last time are all that whole barriers need: none that spans the range lies between its
    accesses. Part of a wave, or a release, can order some of a range and not the rest: for that there are sharers.
    """

    def __init__(self, cells: int, clock: Clock) -> None:
        self._clock = clock
        self.lowest = np.zeros(cells, clock.id_type)  # pages that nothing touches cost nothing
        self.highest = np.zeros(cells, clock.id_type)
        self.time = np.zeros(cells, np.int32)
        self._sharers = Sharers(clock)

    def split(self, ratio: int, cells: int) -> None:
        old = np.flatnonzero(self.highest)
        new = old[:, None] * ratio + np.arange(ratio)

        def finer(coarse: Array) -> Array:
            fine = np.zeros(cells, coarse.dtype)
            fine[new] = coarse[old, None]
            return fine

        self.lowest, self.highest, self.time = finer(self.lowest), finer(self.highest), finer(self.time)
        self._sharers.split(ratio)

    def _pending(self, cells: Array, threads: Array) -> Array | None:
        """Where no whole barrier orders the cell's accesses before the thread's; None if that is nowhere."""
        highest = self.highest[cells]
        if not highest.any():
            return None
        ordered = self._clock.orders_range(self.lowest[cells], highest, self.time[cells], threads)
        pending: Array = (highest != 0) & ~ordered
        return pending if pending.any() else None

    def clash(self, cells: Array, threads: Array) -> Clash | None:
        """The first of these accesses that is not ordered after all logged ones."""
        pending = self._pending(cells, threads)
        if pending is None:
            return None
        clock, positions = self._clock, np.flatnonzero(pending)
        cells, threads = cells[positions], threads[positions]
        lowest, highest, times = self.lowest[cells], self.highest[cells], self.time[cells]
        others = np.where((lowest ^ threads) >= (highest ^ threads), lowest, highest)  # the farther end
        if clock.is_partial:
            is_shared = (lowest != highest) & clock.tells_apart(others, threads)
            rows, sharers = self._sharers.of(cells[is_shared])
            rows = np.concatenate([np.flatnonzero(~is_shared), np.flatnonzero(is_shared)[rows]])
            others = np.concatenate([others[~is_shared], sharers.threads])
            times = np.concatenate([times[~is_shared], sharers.times])
            racing = ~clock.orders(others, times, threads[rows])
            if not racing.any():
                return None
            positions, others, times = positions[rows[racing]], others[racing], times[racing]
        first = positions.argmin()
        return Clash(int(positions[first]), int(others[first]), int(times[first]))

    def record(self, cells: Array, threads: Array, time: int, *, replaces: bool) -> None:
        """`replaces` says that all logged accesses are known to come before these."""
        lowest = highest = threads
        kept = None if replaces else self._pending(cells, threads)
        if kept is not None:
            old_lowest, old_highest = self.lowest[cells], self.highest[cells]
            lowest = np.where(kept, np.minimum(old_lowest, threads), threads)
            highest = np.where(kept, np.maximum(old_highest, threads), threads)
            if self._clock.has_wave_barriers:
                joined = kept & (old_lowest == old_highest) & self._clock.tells_apart(old_lowest, threads)
                self._sharers.add(Entries(cells[joined], old_lowest[joined], self.time[cells[joined]]))
        # Threads come in rising order, and the last assignment to a cell stands.
        self.lowest[np.ascontiguousarray(cells[::-1])] = np.ascontiguousarray(lowest[::-1])
        self.highest[cells] = highest
        self.time[cells] = time
        if self._clock.has_wave_barriers and (kept is not None or (cells[1:] <= cells[:-1]).any()):
            lowest, highest = self.lowest[cells], self.highest[cells]
            shared = np.flatnonzero((lowest != highest) & self._clock.tells_apart(lowest, highest))
            self._sharers.add(Entries(cells[shared], threads[shared], np.full(len(shared), time, np.int32)))


@attrs.frozen
class Finding:
    """`thread` touched the byte at `offset`; the race, if it is one, is with `other`'s access `kind` in `op`."""

    thread: int
    offset: int
    kind: str | None = None
    other: int = 0
    op: Op | None = None


ATOMIC_UPDATE, ATOMIC_READ, ATOMIC_WRITE = "atomic", "atomic read", "atomic write"
_CONFLICTS = {
    "read": ("write", ATOMIC_UPDATE, ATOMIC_WRITE),
    "write": ("write", "read", ATOMIC_UPDATE, ATOMIC_READ, ATOMIC_WRITE),
    ATOMIC_UPDATE: ("write", "read"),
    ATOMIC_READ: ("write",),
    ATOMIC_WRITE: ("write", "read"),
}
_INITIALISING = ("write", ATOMIC_WRITE)


class AccessHistory:
    """The logs of one allocation. Cells start as wide as the first access and split when a finer one comes."""

    def __init__(self, nbytes: int, clock: Clock, *, initialised: bool) -> None:
        self._nbytes = nbytes
        self._clock = clock
        self._initialised = initialised
        self._cell_bytes = 0
        self._logs: dict[str, Log] = {}
        self.released: Released = {}

    @property
    def _cell_count(self) -> int:
        return -(-self._nbytes // self._cell_bytes)

    def _split(self, cell_bytes: int) -> None:
        ratio, self._cell_bytes = self._cell_bytes // cell_bytes, cell_bytes
        for log in self._logs.values():
            log.split(ratio, self._cell_count)

    def access(self, kind: str, offsets: Array, size: int, threads: Array, op: Op) -> Finding | None:
        """Record that each thread touched `size` bytes, and give the first fault."""
        cell_bytes = math.gcd(size & -size, int(np.bitwise_or.reduce(offsets)), self._cell_bytes)
        if cell_bytes != self._cell_bytes:
            self._split(cell_bytes)
        cells, span = offsets >> (cell_bytes.bit_length() - 1), size // cell_bytes
        if span > 1:
            cells, threads = (cells[:, None] + np.arange(span)).ravel(), threads.repeat(span)

        def finding(at: int, other_kind: str | None = None, other: int = 0, rival: Op | None = None) -> Finding:
            return Finding(int(threads[at]), int(cells[at]) * cell_bytes, other_kind, other, rival)

        for other_kind in _CONFLICTS[kind]:
            if other_kind in self._logs and (clash := self._logs[other_kind].clash(cells, threads)):
                return finding(clash.position, other_kind, clash.other, self._clock.ops[clash.time])
        if kind not in _INITIALISING and not self._initialised:
            writes = [self._logs[each].highest[cells] == 0 for each in _INITIALISING if each in self._logs]
            unwritten = functools.reduce(np.logical_and, writes) if writes else cells >= 0
            if unwritten.any():
                return finding(int(unwritten.argmax()))
        if kind not in self._logs:
            self._logs[kind] = Log(self._cell_count, self._clock)
        log = self._logs[kind]
        log.record(cells, threads, self._clock.tick(op), replaces=kind == "write")
        if kind == "write" and (across_blocks := (log.lowest[cells] ^ threads) >> THREAD_BITS != 0).any():
            at = int(across_blocks.argmax())
            return finding(at, kind, int(log.lowest[cells[at]]), op)
        return None

    def rival(self, thread: int, offset: int, op: Op) -> Finding:
        """The race of `thread` with whichever thread has just overwritten its value."""
        log, cell = self._logs["write"], offset // self._cell_bytes
        return Finding(thread, offset, "write", int(log.highest[cell]), op)

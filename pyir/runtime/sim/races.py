"""The history of each memory cell, from which races and uninitialised reads follow.

Two accesses are ordered if one thread made both, or if a barrier that both threads share came between them.
A thread's id is `(block + 1) << 10 | thread`, so shifts give its wave and block, and 0 means nobody.
"""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np

from pyir.ir import Array, Op

THREAD_BITS = 10


class Clock:
    """Numbers the accesses, and knows when each running block last passed a barrier, and each lane a wave's."""

    def __init__(self, wave_size: int, total_blocks: int) -> None:
        self.ops: list[Op] = []
        self.id_type = np.int32 if total_blocks < 2 ** (31 - THREAD_BITS) else np.int64
        self._wave_bits = wave_size.bit_length() - 1

    def start_batch(self, first_block: int, blocks: int) -> None:
        self._first_id = first_block + 1 << THREAD_BITS
        self._block_synced = np.zeros(blocks, np.int32)
        self._lane_synced: Array | None = None

    def tick(self, op: Op) -> int:
        self.ops.append(op)
        return len(self.ops) - 1

    def sync_blocks(self, which: Array) -> None:
        self._block_synced[np.broadcast_to(which, self._block_synced.shape)] = len(self.ops)

    def sync_lanes(self, which: Array) -> None:
        if self._lane_synced is None:
            self._lane_synced = np.zeros((len(self._block_synced), 1 << THREAD_BITS), np.int32)
        np.copyto(self._lane_synced[:, : which.shape[1]], len(self.ops), where=which)

    def ordered(self, lowest: Array, highest: Array, time: Array, threads: Array) -> Array:
        """Whether accesses by threads `lowest` to `highest`, the last at `time`, come before one by `threads` now."""
        differing = (lowest ^ threads) | (highest ^ threads)
        local = threads - self._first_id
        result: Array = differing == 0
        result |= (differing >> THREAD_BITS == 0) & (self._block_synced[local >> THREAD_BITS] > time)
        if self._lane_synced is not None:
            shared = differing >> self._wave_bits == 0
            for lane in (lowest, highest, threads):  # a lane that skipped the barrier is not ordered by it
                shared &= self._lane_synced.take(lane - self._first_id, mode="clip") > time
            result |= shared
        return result


@attrs.define
class Log:
    """For one kind of access and each cell: the range of threads that no barrier has yet put in the past."""

    lowest: Array
    highest: Array
    time: Array

    def unordered(self, clock: Clock, cells: Array, threads: Array) -> Array | None:
        highest = self.highest[cells]
        if not highest.any():
            return None
        clash: Array = (highest != 0) & ~clock.ordered(self.lowest[cells], highest, self.time[cells], threads)
        return clash if clash.any() else None

    def record(self, cells: Array, threads: Array, time: int, kept: Array | None) -> None:
        lowest = highest = threads
        if kept is not None:
            lowest = np.where(kept, np.minimum(self.lowest[cells], threads), threads)
            highest = np.where(kept, np.maximum(self.highest[cells], threads), threads)
        # Threads come in rising order, and the last assignment to a cell stands.
        self.lowest[np.ascontiguousarray(cells[::-1])] = np.ascontiguousarray(lowest[::-1])
        self.highest[cells] = highest
        self.time[cells] = time


@attrs.frozen
class Finding:
    """`thread` touched the byte at `offset`; the race, if it is one, is with `other`'s access `kind` in `op`."""

    thread: int
    offset: int
    kind: str | None = None
    other: int = 0
    op: Op | None = None


_CONFLICTS = {"read": ("write", "atomic"), "write": ("write", "read", "atomic"), "atomic": ("write", "read")}


class History:
    """The logs of one allocation. Cells start as wide as the first access and split when a finer one comes."""

    def __init__(self, nbytes: int, clock: Clock, *, initialised: bool) -> None:
        self._nbytes = nbytes
        self._clock = clock
        self._initialised = initialised
        self._cell_bytes = 0
        self._logs: dict[str, Log] = {}

    def _zeros(self, dtype: Any) -> Array:
        return np.zeros(-(-self._nbytes // self._cell_bytes), dtype)  # pages that nothing touches cost nothing

    def _split(self, cell_bytes: int) -> None:
        ratio, self._cell_bytes = self._cell_bytes // cell_bytes, cell_bytes
        for log in self._logs.values():
            old = np.flatnonzero(log.highest)
            new = old[:, None] * ratio + np.arange(ratio)
            for field in ("lowest", "highest", "time"):
                coarse = getattr(log, field)
                fine = self._zeros(coarse.dtype)
                fine[new] = coarse[old, None]
                setattr(log, field, fine)

    def access(self, kind: str, offsets: Array, size: int, threads: Array, op: Op) -> Finding | None:
        """Record that each thread touched `size` bytes, and give the first fault."""
        cell_bytes = math.gcd(size & -size, int(np.bitwise_or.reduce(offsets)), self._cell_bytes)
        if cell_bytes != self._cell_bytes:
            self._split(cell_bytes)
        cells, span = offsets >> cell_bytes.bit_length() - 1, size // cell_bytes
        if span > 1:
            cells, threads = (cells[:, None] + np.arange(span)).ravel(), threads.repeat(span)

        def finding(where: Array, other_kind: str | None = None) -> Finding:
            at = int(where.argmax())
            thread, cell = int(threads[at]), cells[at]
            if other_kind is None:
                return Finding(thread, int(cell) * cell_bytes)
            log = self._logs[other_kind]
            other = log.lowest[cell] if log.lowest[cell] != thread else log.highest[cell]
            return Finding(thread, int(cell) * cell_bytes, other_kind, int(other), self._clock.ops[log.time[cell]])

        for other_kind in _CONFLICTS[kind]:
            log = self._logs.get(other_kind)
            if log is not None and (clash := log.unordered(self._clock, cells, threads)) is not None:
                return finding(clash, other_kind)
        if kind != "write" and not self._initialised:
            unwritten = self._logs["write"].highest[cells] == 0 if "write" in self._logs else cells >= 0
            if unwritten.any():
                return finding(unwritten)
        if kind not in self._logs:
            ids = self._clock.id_type
            self._logs[kind] = Log(self._zeros(ids), self._zeros(ids), self._zeros(np.int32))
        log = self._logs[kind]
        log.record(
            cells,
            threads,
            self._clock.tick(op),
            None if kind == "write" else log.unordered(self._clock, cells, threads),
        )
        if kind == "write" and (across_blocks := (log.lowest[cells] ^ threads) >> THREAD_BITS != 0).any():
            return finding(across_blocks, kind)
        return None

    def rival(self, thread: int, offset: int, op: Op) -> Finding:
        """The race of `thread` with whichever thread has just overwritten its value."""
        log, cell = self._logs["write"], offset // self._cell_bytes
        return Finding(thread, offset, "write", int(log.highest[cell]), op)

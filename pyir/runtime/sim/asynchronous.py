"""Asynchronous accesses, the waits that end them, and the faults of either."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import attrs
import numpy as np

from pyir.ir import I64, Array, Kernel, Trait
from pyir.registry.asynchronous import UNTIL_BARRIER
from pyir.runtime.arguments import Grid
from pyir.runtime.sim.atomics import Atomics
from pyir.runtime.sim.flights import QUEUED, Chunks, Flight, Queue, Traffic
from pyir.runtime.sim.memory import Memory, View
from pyir.runtime.sim.phases import PhaseBarrier, PhaseOrder
from pyir.targets import Target


class Asynchronous(Atomics):
    """The methods of `pyir.registry.asynchronous.AsyncMachine`.

    A flight counts as an ordinary access by its thread both when it begins and when that thread has waited for it.
    """

    def __init__(self, target: Target, grid: Grid, kernel: Kernel) -> None:
        super().__init__(target, grid, kernel)
        self._has_flights = any(op.has(Trait.ASYNCHRONOUS) for op in kernel.walk())

    def start_batch(self, first_block: int, blocks: int) -> None:
        super().start_batch(first_block, blocks)
        self._traffic: dict[Memory, Traffic] = {}
        self._queues: dict[str, Queue] = collections.defaultdict(lambda: Queue(self.shape))
        self._order: PhaseOrder | None = None
        self._phased: dict[tuple[Memory, int], PhaseBarrier] = {}
        self._fenced = np.zeros(self.shape, np.int32)

    def end_batch(self) -> None:
        """What works by proxy outlives its block, whose LDS the next block gets."""
        flights = [flight for queue in self._queues.values() for flight in queue.flights if flight.by_proxy]
        begun = [(flight.time, int(flight.chunks.threads[0])) for flight in flights if len(flight.groups)]
        begun += [copy for barrier in self._phased.values() for copy in barrier.unawaited()]
        if begun:
            time, thread = min(begun)
            self.op = self.clock.ops[time]
            self.fail(thread, "not waited for: its block may end before it has")

    def rows(self, value: Array, mask: Array | None = None) -> Array:
        return self._among(self.active if mask is None else self.active & mask, np.atleast_2d(value))[0]

    def from_rows(self, rows: Array) -> Array:
        values = np.zeros((*self.shape, *rows.shape[1:]), rows.dtype)
        values[np.broadcast_to(self.active, self.shape)] = rows
        return values

    def byte_offset(
        self, memory: Memory | View, index: Array, itemsize: int, mask: Array | None, *, align: int, root_align: int = 1
    ) -> Array:
        offset = index.astype(np.int64) * itemsize + (memory.start if isinstance(memory, View) else 0)
        wanted, needed = np.array(True) if mask is None else mask, max(align, root_align)
        self.report(wanted & (needed > memory.root.align), f"misaligned access: {memory.name} needs align={needed}")
        message = f"misaligned access: byte offset {{}} is not aligned to {align}"
        self.report(wanted & (offset % align != 0), message, offset)
        return self.rows(offset, mask)

    def chunks(
        self, memory: Memory | View, offsets: Array, size: int, mask: Array | None, where: Array | None = None
    ) -> Chunks:
        root, threads = memory.root, self.rows(self.ids, mask)[:, None]
        start, end = np.zeros((1, 1), np.int64), np.full((1, 1), root.nbytes)
        if isinstance(memory, View):
            start = self.rows(memory.start, mask)[:, None]
            end = end if memory.nbytes is None else np.minimum(end, start + memory.nbytes)
        wanted = np.ones(offsets.shape, np.bool_) if where is None else where
        if (outside := wanted & ((offsets < np.maximum(start, 0)) | (offsets + size > end))).any():
            row, column = np.argwhere(outside)[0]
            byte = (offsets - start)[row, column]
            self.fail(int(threads[row, 0]), f"out of bounds: {size} bytes from byte {byte} of {memory.name}")
        offsets = offsets + self.clock.position(threads)[0].astype(np.int64) * root.block_stride
        return Chunks(root, offsets[wanted], size, np.broadcast_to(threads, offsets.shape)[wanted])

    def _traffic_of(self, memory: Memory) -> Traffic:
        if memory not in self._traffic:
            self._traffic[memory] = Traffic(memory)
        return self._traffic[memory]

    def _track(self, memory: Memory, kind: str, index: Array, itemsize: int, lanes: int, threads: Array) -> None:
        is_watched = self._has_flights and (memory.block_stride or memory in self._traffic)
        chunks = Chunks(memory, index * itemsize, lanes * itemsize, threads) if is_watched else None
        if chunks is not None:
            self._check_flights(chunks, kind)
        super()._track(memory, kind, index, itemsize, lanes, threads)
        if chunks is not None and kind != "read":
            self._note_write(chunks, 0, by_proxy=False)

    def _refuse(self, chunks: Chunks, faulty: Array, times: Array, message: str) -> None:
        """`faulty` and `times` are by word. The message gets the place, and the line of the op that ran at the time."""
        if faulty.any():
            row, column = np.argwhere(faulty)[0]
            memory = chunks.memory
            place = f"byte {chunks.offsets[row] % (memory.block_stride or memory.nbytes)} of {memory.name}"
            rival = self.clock.ops[times[chunks.words()[row, column]]]
            self.fail(int(chunks.threads[row]), message.format(place, f"{rival.name} at {rival.location}"))

    def _check_flights(self, chunks: Chunks, kind: str) -> None:
        traffic, words = self._traffic_of(chunks.memory), chunks.words()
        if (channel := traffic.channel[words]).any():
            in_flight = channel == QUEUED
            if self._order is not None:
                seen = self._order.seen[*self.clock.position(chunks.threads[:, None]), channel]
                in_flight |= (channel > 0) & (seen <= traffic.write_time[words])
            message = f"not waited for: this {kind} of {{}} may come before the write by {{}} has ended"
            self._refuse(chunks, in_flight, traffic.write_time, message)
        if kind != "read":
            message = f"not waited for: this {kind} of {{}} may come before the read by {{}} has ended"
            self._refuse(chunks, traffic.readers[words] > 0, traffic.read_time, message)

    def _check_fenced(self, chunks: Chunks) -> None:
        """Either side of the barrier between the store and this access may have had the fence."""
        traffic, words, position = self._traffic_of(chunks.memory), chunks.words(), self.clock.position
        if (storer := traffic.storer[words]).any():
            own = chunks.threads[:, None]
            fenced = np.maximum(self._fenced[position(np.where(storer, storer, own))], self._fenced[position(own)])
            message = "no proxy fence lies between this access to {} and the write by {}"
            self._refuse(chunks, (storer != 0) & (fenced <= traffic.write_time[words]), traffic.write_time, message)

    def _note_write(self, chunks: Chunks, channel: int, *, by_proxy: bool) -> None:
        traffic, words = self._traffic_of(chunks.memory), chunks.words()
        traffic.channel[words], traffic.write_time[words] = channel, len(self.clock.ops) - 1
        traffic.storer[words] = 0 if by_proxy else chunks.threads[:, None]

    def _take_off(self, chunks: Chunks, kind: str, queue: str | None, by_proxy: bool) -> None:
        if chunks.memory.block_stride or chunks.memory in self._traffic:
            self._check_flights(chunks, kind)
        self._record(chunks, kind)
        if by_proxy and chunks.memory.block_stride:
            self._check_fenced(chunks)
        if queue is not None:
            groups = self._queues[queue].closed[self.clock.position(chunks.threads)]
            self._queues[queue].flights.append(Flight(chunks, groups, kind, by_proxy, len(self.clock.ops) - 1))

    def _record(self, chunks: Chunks, kind: str) -> None:
        if len(chunks.offsets):
            super()._track(chunks.memory, kind, chunks.offsets, 1, chunks.size, chunks.threads)

    def read_chunks(self, chunks: Chunks, queue: str | None = None, *, by_proxy: bool = False) -> Array:
        self._take_off(chunks, "read", queue, by_proxy)
        if queue is not None:
            traffic, words = self._traffic_of(chunks.memory), chunks.words()
            np.add.at(traffic.readers, words.ravel(), np.int32(1))
            traffic.read_time[words] = len(self.clock.ops) - 1
        return chunks.memory.read(chunks.offsets, np.uint8, chunks.size)

    def _write(self, chunks: Chunks, data: Array, queue: str | None, channel: int, by_proxy: bool) -> None:
        self._take_off(chunks, "write", queue, by_proxy)
        data = np.ascontiguousarray(data).view(np.uint8).reshape(-1, chunks.size)
        chunks.memory.write(chunks.offsets, data)
        self._note_write(chunks, channel, by_proxy=by_proxy)
        lost = (chunks.memory.read(chunks.offsets, np.uint8, chunks.size) != data).any(axis=1, keepdims=True)
        message = "race: this write of {} meets another by {}"
        self._refuse(chunks, lost, self._traffic_of(chunks.memory).write_time, message)

    def write_chunks(self, chunks: Chunks, data: Array, queue: str, *, by_proxy: bool = False) -> None:
        self._write(chunks, data, queue, QUEUED, by_proxy)

    def commit(self, queue: str) -> None:
        self._queues[queue].closed = self._queues[queue].closed + self.active

    def group_counts(self, queue: str) -> tuple[Array, Array]:
        return self._queues[queue].closed, self._queues[queue].ended

    def wait(self, queue: str, groups: int) -> None:
        own, left = self._queues[queue], []
        own.ended = np.where(self.active, np.maximum(own.ended, own.closed - groups), own.ended)
        for flight in own.flights:
            ends = flight.groups < own.ended[self.clock.position(flight.chunks.threads)]
            if ends.any():
                self._land(flight, flight.chunks.at(ends))
            if not ends.all():
                left.append(attrs.evolve(flight, chunks=flight.chunks.at(~ends), groups=flight.groups[~ends]))
        own.flights = left

    def _land(self, flight: Flight, chunks: Chunks) -> None:
        wait, self.op = self.op, self.clock.ops[flight.time]  # a later race is with the op that began it
        self._record(chunks, flight.kind)
        self.op = wait
        if flight.kind == "read":
            np.subtract.at(self._traffic_of(chunks.memory).readers, chunks.words().ravel(), np.int32(1))
        else:
            self._note_write(chunks, 0, by_proxy=flight.by_proxy)

    def fence_proxy(self) -> None:
        np.copyto(self._fenced, len(self.clock.ops), where=self.active)

    def barrier(self, *, wave_only: bool = False) -> None:
        if UNTIL_BARRIER in self._queues and not (wave_only or self.op.has(Trait.ASYNCHRONOUS)):
            self.wait(UNTIL_BARRIER, 0)
        super().barrier(wave_only=wave_only)
        if self._order is not None:
            self._order.pool(self.active, self.target.wave_size if wave_only else self.width)

    def _barriers_at(
        self, bars: Memory | View, index: Array, mask: Array | None
    ) -> Iterator[tuple[PhaseBarrier, Array]]:
        """Each barrier that some thread names, and the threads that do."""
        offsets, threads = self.byte_offset(bars, index, I64.nbytes, mask, align=I64.nbytes), self.rows(self.ids, mask)
        for offset in np.unique(offsets).tolist():
            if (bars.root, offset) not in self._phased:
                self._order = self._order or PhaseOrder(self.clock, self.shape, self.target.wave_size)
                self._phased[bars.root, offset] = PhaseBarrier(self._order)
            yield self._phased[bars.root, offset], threads[offsets == offset]

    def _barriers_in_use(
        self, bars: Memory | View, index: Array, mask: Array | None
    ) -> Iterator[tuple[PhaseBarrier, Array]]:
        self.load(bars, index, I64, I64.nbytes, mask)  # so that a use races with the initialisation
        for barrier, threads in self._barriers_at(bars, index, mask):
            if (is_unset := barrier.count[self.clock.position(threads)[0]] == 0).any():
                self.fail(int(threads[is_unset][0]), f"no barrier was initialised at this place in {bars.name}")
            yield barrier, threads

    def init_barrier(self, bars: Memory | View, index: Array, mask: Array | None, count: int) -> None:
        self.store(bars, index, np.full((1, 1), count, np.int64), I64.nbytes, mask)
        for barrier, threads in self._barriers_at(bars, index, mask):
            barrier.reset(threads, count)

    def arrive(self, bars: Memory | View, index: Array, mask: Array | None, expect_bytes: int) -> None:
        for barrier, threads in self._barriers_in_use(bars, index, mask):
            barrier.signal(threads, 1, expect_bytes)
            blocks, _ = self.clock.position(threads)
            if (is_over := barrier.arrivals_left[blocks] < 0).any():
                count = barrier.count[blocks][is_over][0]
                self.fail(int(threads[is_over][-1]), f"more threads arrive in one phase than its count of {count}")

    def write_and_signal(
        self, chunks: Chunks, data: Array, bars: Memory | View, index: Array, mask: Array | None
    ) -> None:
        data = np.ascontiguousarray(data).view(np.uint8).reshape(-1, chunks.size)
        for barrier, threads in self._barriers_in_use(bars, index, mask):
            own = np.isin(chunks.threads, threads)
            self._write(chunks.at(own), data[own], None, barrier.channel, True)
            barrier.signal(threads, 0, -(int(own.sum()) * chunks.size // len(threads)))

    def wait_for_phase(self, bars: Memory | View, index: Array, parity: Array, mask: Array | None) -> None:
        wanted = np.True_ if mask is None else mask
        self.report(wanted & (parity >> 1 != 0), "a parity is 0 or 1, got {}", parity)
        for barrier, threads in self._barriers_in_use(bars, index, mask):
            blocks, own = self.clock.position(threads)
            if (is_stuck := barrier.phase[blocks] % 2 == np.broadcast_to(parity, self.shape)[blocks, own]).any():
                block = blocks[is_stuck][0]
                lacks = f"{barrier.arrivals_left[block]} arrivals and {barrier.bytes_left[block]} bytes"
                self.fail(int(threads[is_stuck][0]), f"it waits for ever: phase {barrier.phase[block]} lacks {lacks}")
            barrier.acquire(threads)

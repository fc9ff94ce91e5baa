"""A loop's streams go round rings of slots in LDS: each trip reads one slot, while copies fill the others."""

from __future__ import annotations

import abc
import contextlib
import itertools
from collections.abc import Iterator, Sequence

from pyir.index.layout import Point
from pyir.index.panels import ALIGN
from pyir.ir import I8, I32, I64, U32, Op, ScalarType, SmemType, Value, unchecked
from pyir.ir.dominance import ancestor_in
from pyir.ops.tile.copy import end_batch, sync_among_copies, wait_for_batches
from pyir.ops.tile.group import scalar_wave_id, stage
from pyir.ops.tile.memory import window_of
from pyir.ops.tile.rules import block_of
from pyir.passes.tile.streams import Stream
from pyir.passes.tile.trips import Trips


def count_trips(trips: Trips) -> Value:
    """Have the loop carry the number of trips that lie behind it."""
    b, loop = trips.b, trips.loop
    loop.add_flows([b.at(loop.op).const(0, U32)])
    count, end = loop.body.args[-1], loop.body.terminator
    if end is None:
        with b.inside(loop.body):
            b.scf_yield(count + 1)
    else:
        unchecked.set_operands(end, [*end.operands, b.at(end).add(count, 1)])
    return count


def in_front_of(loop: Op) -> Op:
    """Where a loop's first copies start: they are on their way while a tile that the loop only reads arrives."""
    while loop.prev is not None and loop.prev.definition is stage:
        loop = loop.prev
    return loop


class Ring(abc.ABC):
    """Streams that are filled and freed together."""

    def __init__(self, trips: Trips, streams: Sequence[Stream], stages: int) -> None:
        self.b, self.trips, self.streams, self.stages = trips.b, trips, streams, stages
        *offsets, self._slot_bytes = itertools.accumulate([stream.slot_bytes for stream in streams], initial=0)
        self._offsets = dict(zip(streams, offsets, strict=True))
        self.slots = self.allocated(I8, (stages, self._slot_bytes), "ring", ALIGN)

    def allocated(self, elem: ScalarType, shape: Point, name: str, align: int = SmemType.ALIGN) -> Value:
        first = self.b.kernel.body.first
        assert first is not None
        return self.b.at(first).smem_alloc(elem, shape, name, align=align)

    def slot(self, stream: Stream, number: Value) -> Value:
        return self.b.view(self.slots, number * self._slot_bytes + self._offsets[stream], stream.buffer)

    def build(self, count: Value, ahead: Op) -> None:
        b, loop = self.b, self.trips.loop
        readers = {ancestor_in(loop.body, reader) for stream in self.streams for reader in stream.readers}
        in_order = [op for op in loop.body if op in readers]
        first, last = in_order[0], in_order[-1]
        self.start(ahead)
        number = b.at(first).cast(count % self.stages, I32)
        slots = [self.slot(stream, number) for stream in self.streams]
        self.turn(count, number, first, last)
        for stream, slot in zip(self.streams, slots, strict=True):
            stream.read_from(b, slot)

    @abc.abstractmethod
    def start(self, ahead: Op) -> None:
        """In front of `ahead`, start the copies of the first trips."""

    @abc.abstractmethod
    def turn(self, count: Value, number: Value, first: Op, last: Op) -> None:
        """Wait for the slot `number` before its `first` reader, and fill one that its `last` has left."""

    def operands(self, stream: Stream, index: Value) -> list[Value]:
        """The array and the window of the trip with `index`."""
        return self.trips.values_at(index, [stream.load.operands[0], *window_of(stream.load)])

    @contextlib.contextmanager
    def early_trip(self, number: Value) -> Iterator[Value]:
        """In front of the loop, run a `with` block only if that trip exists. It gets the trip's index."""
        b, (lower, upper, step) = self.b, self.trips.bounds()
        index = b.cast(lower, I64) + b.cast(number, I64) * b.cast(step, I64)
        with b.scf_if(index < b.cast(upper, I64)):
            yield b.cast(index, lower.type)

    def later_trip(self, ahead: int, place: Op) -> tuple[Value, Value]:
        """Whether the trip `ahead` of the running one exists, and its index. The builder then stands at `place`."""
        b, loop = self.b, self.trips.loop
        b.at(loop.op)
        limit, distance = self.trips.limit(ahead), self.trips.bounds()[2] * ahead
        assert loop.index is not None
        return b.at(place).cmp_lt(loop.index, limit), loop.index + distance


class SharedRing(Ring):
    """All threads copy. One barrier a trip says that a slot is full, and that the last trip's is free."""

    def _fill(self, number: Value, index: Value) -> None:
        for stream in self.streams:
            slot, operands = self.slot(stream, number), self.operands(stream, index)
            self.b.tile.copy(slot, *operands, swizzle=stream.swizzle, axes=stream.axes, known=stream.known)

    def start(self, ahead: Op) -> None:
        b = self.b.at(ahead)
        b.sync()  # so that the slots can take the place of earlier buffers
        with b.scf_for(0, self.stages - 1) as number:
            with self.early_trip(number) as index:
                self._fill(number, index)
            end_batch(b)

    def turn(self, count: Value, number: Value, first: Op, last: Op) -> None:
        b = self.b
        wait_for_batches(b.at(first), self.stages - 2)
        if any(stream.is_staged for stream in self.streams):
            b.nvvm.fence_async_proxy()
        sync_among_copies(b)
        exists, index = self.later_trip(self.stages - 1, first)
        with b.scf_if(exists):
            self._fill(b.cast((count + (self.stages - 1)) % self.stages, I32), index)
        end_batch(b)


class BulkRing(Ring):
    """The last wave asks the copy engine. Each slot has a barrier that counts its bytes, and one that counts the waves
    that have left it. No wave waits for another, so one group multiplies while the next does the rest of its trip."""

    def _fill(self, number: Value, index: Value) -> None:
        b, asks = self.b, self.b.nvvm.elect()
        b.nvvm.mbarrier_arrive(
            self._barriers, number, asks, expect_bytes=sum(one.buffer.nbytes for one in self.streams)
        )
        for stream in self.streams:
            slot, operands = self.slot(stream, number), self.operands(stream, index)
            b.tile.bulk_copy(slot, self._barriers, number, asks, *operands, transposed=stream.known.axis == 0)

    def _is_last_wave(self) -> Value:
        return self.b.cmp_eq(scalar_wave_id(self.b), block_of(self.b.kernel, self.b.target).waves - 1)

    def start(self, ahead: Op) -> None:
        b, self._barriers = self.b, self.allocated(I64, (2, self.stages), "barriers")
        thread = b.at(ahead).thread_id_x()
        is_slot = thread < self.stages
        b.nvvm.mbarrier_init(self._barriers, thread, is_slot, count=1)
        b.nvvm.mbarrier_init(self._barriers, thread + self.stages, is_slot, count=block_of(b.kernel, b.target).waves)
        b.sync()
        with b.scf_if(self._is_last_wave()), b.scf_for(0, self.stages) as number, self.early_trip(number) as index:
            self._fill(number, index)

    def turn(self, count: Value, number: Value, first: Op, last: Op) -> None:
        b = self.b
        parity = b.at(first).cast((count // self.stages) & 1, I32)
        b.nvvm.mbarrier_wait(self._barriers, number, parity)
        assert last.next is not None
        exists, index = self.later_trip(self.stages, last.next)
        b.nvvm.mbarrier_arrive(self._barriers, number + self.stages, b.cmp_eq(b.lane_id(), 0))
        with b.scf_if(exists & self._is_last_wave()):
            b.nvvm.mbarrier_wait(self._barriers, number + self.stages, parity)
            self._fill(number, index)

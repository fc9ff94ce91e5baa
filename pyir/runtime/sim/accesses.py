"""Loads and stores, with their checks."""

from __future__ import annotations

import numpy as np

from pyir.ir import Array, DataType, MemoryType, Op, SmemType, VectorType
from pyir.ir.constant import as_bits
from pyir.runtime.sim.memory import Memory, View
from pyir.runtime.sim.races import AccessHistory, Finding
from pyir.runtime.sim.threads import Threads


class Accesses(Threads):
    """The part of `pyir.registry.Machine` that touches memory."""

    def start_batch(self, first_block: int, blocks: int) -> None:
        super().start_batch(first_block, blocks)
        self._buffers: dict[Op, Memory] = {}

    def allocate(self, type: SmemType) -> Memory:
        if self.op not in self._buffers:
            total = self.shape[0] * type.footprint
            hint = self.op.result.name
            name = f"the LDS buffer {hint!r}" if hint else f"the LDS buffer from {self.op.location}"
            history = AccessHistory(total, self.clock, initialised=False)
            self._buffers[self.op] = Memory(
                name, np.zeros(total, np.uint8), type.nbytes, type.align, history, type.footprint
            )
        return self._buffers[self.op]

    def view(self, memory: Memory | View, offset: Array, itemsize: int, type: MemoryType) -> View:
        hint, root = next((result.name for result in self.op.results), None), memory.root
        name = f"the view {hint!r} of {root.name}" if hint else f"the view of {root.name} from {self.op.location}"
        start = offset.astype(np.int64) * itemsize + (memory.start if isinstance(memory, View) else 0)
        return View(name, root, start, type.nbytes if isinstance(type, SmemType) else None)

    def address(self, memory: Memory | View) -> Array:
        base = np.full((1, 1), 0 if memory.root.block_stride else memory.root.data.ctypes.data, np.int64)
        return base + memory.start if isinstance(memory, View) else base

    def _in_root(
        self, memory: Memory | View, index: Array, itemsize: int, lanes: int, mask: Array | None
    ) -> tuple[Memory, Array]:
        """The whole memory, and the index into it."""
        if isinstance(memory, Memory):
            return memory, index
        wanted, name = np.True_ if mask is None else mask, memory.name.replace("{", "{{").replace("}", "}}")
        self.report((index < 0) & wanted, f"out of bounds: index {{}} lies before {name}", index)
        if memory.nbytes is not None:
            count = memory.nbytes // itemsize
            self.report(
                (index > count - lanes) & wanted, f"out of bounds: index {{}} of {name}, which has {count}", index
            )
        message = f"misaligned access: {name} starts at byte {{}}, which is not aligned to {itemsize}"
        self.report((memory.start % itemsize != 0) & wanted, message, memory.start)
        return memory.root, index + memory.start // itemsize

    def _locate(
        self, memory: Memory, index: Array, itemsize: int, lanes: int, align: int, mask: Array | None
    ) -> tuple[Array, Array]:
        """Check an access. Gives indices into `memory.data` that are safe in every thread, and who takes part."""
        index, count = np.atleast_2d(index).astype(np.int64), memory.nbytes // itemsize
        wanted = np.True_ if mask is None else mask
        if index.min() < 0 or index.max() > count - lanes:
            outside = (index < 0) | (index > count - lanes)
            extent = f"{lanes} elements at index" if lanes > 1 else "index"
            name = memory.name.replace("{", "{{").replace("}", "}}")
            self.report(outside & wanted, f"out of bounds: {extent} {{}} of {name}, which has {count}", index)
            index = np.where(outside, 0, index)
        if align > memory.align or np.bitwise_or.reduce(index, axis=None) * itemsize & align - 1:
            offset = index * itemsize
            misaligned = (offset & align - 1 != 0) | (align > memory.align)
            self.report(misaligned & wanted, f"misaligned access: byte offset {{}} is not aligned to {align}", offset)
        if memory.block_stride:
            index = index + np.arange(self.shape[0])[:, None] * (memory.block_stride // itemsize)
        return index, self.active & wanted

    def _among(self, live: Array, *arrays: Array) -> list[Array]:
        """Each array, with a row for each live thread."""
        full = [np.broadcast_to(array, (*self.shape, *array.shape[2:])) for array in arrays]
        if live.all():
            return [array.reshape(-1, *array.shape[2:]) for array in full]
        chosen = np.broadcast_to(live, self.shape)
        return [array[chosen] for array in full]

    def _track(self, memory: Memory, kind: str, index: Array, itemsize: int, lanes: int, threads: Array) -> None:
        if memory.history is not None:
            finding = memory.history.access(kind, index * itemsize, lanes * itemsize, threads, self.op)
            if finding is not None:
                self._fault(memory, kind, finding, itemsize)
        elif kind != "read":
            self.fail(int(threads[0]), f"writes {memory.name}, which the kernel declares that it only reads")

    def _fault(self, memory: Memory, kind: str, finding: Finding, itemsize: int) -> None:
        element = f"element {finding.offset % (memory.block_stride or memory.nbytes) // itemsize} of {memory.name}"
        if finding.op is None:
            self.fail(finding.thread, f"uninitialised read: nothing has written {element}")
        block, thread = self.identify(finding.other)
        same_block = block == self.identify(finding.thread)[0]
        rival = f"thread {thread}" + ("" if same_block else f" of block {block}")
        advice = "with no barrier between" if same_block else "and nothing orders blocks but a release and an acquire"
        met = f"{'an' if str(finding.kind).startswith('a') else 'a'} {finding.kind}"
        self.fail(
            finding.thread,
            f"race: this {kind} of {element} meets {met} by {rival} at {finding.op.location}, {advice}",
        )

    def load(
        self, memory: Memory | View, index: Array, type: DataType, align: int = 1, mask: Array | None = None
    ) -> Array:
        dtype, lanes = type.element.dtype, type.lanes
        memory, index = self._in_root(memory, index, dtype.itemsize, lanes, mask)
        index, live = self._locate(memory, index, dtype.itemsize, lanes, align, mask)
        if not live.any():
            values = np.zeros((1, 1, lanes), dtype)
        else:
            if memory.history is not None:
                where, threads = self._among(live, index, self.ids)
                self._track(memory, "read", where, dtype.itemsize, lanes, threads)
            values = memory.read(index, dtype, lanes)
        return values if isinstance(type, VectorType) else values[..., 0]

    def store(
        self,
        memory: Memory | View,
        index: Array,
        value: Array,
        align: int = 1,
        mask: Array | None = None,
        *,
        any_wins: bool = False,
    ) -> None:
        value = as_bits(np.atleast_3d(value))
        itemsize, lanes = value.itemsize, value.shape[2]
        memory, index = self._in_root(memory, index, itemsize, lanes, mask)
        index, live = self._locate(memory, index, itemsize, lanes, align, mask)
        if not live.any():
            return
        index, threads, value = self._among(live, index, self.ids, value)
        self._track(memory, "write", index, itemsize, lanes, threads)
        memory.write(index, value)
        if any_wins or memory.history is None or (np.diff(index) >= lanes).all():
            return
        lost = memory.read(index, value.dtype, lanes) != value  # threads that agree on the value do no harm
        if lost.any():
            at, lane = np.argwhere(lost)[0]
            finding = memory.history.rival(int(threads[at]), int(index[at] + lane) * itemsize, self.op)
            self._fault(memory, "write", finding, itemsize)

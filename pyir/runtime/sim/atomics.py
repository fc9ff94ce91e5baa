"""Atomics and fences, with their checks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pyir.ir import Array, ScalarType
from pyir.ir.constant import as_bits
from pyir.runtime.sim.accesses import Accesses
from pyir.runtime.sim.handoffs import HandoffClock
from pyir.runtime.sim.memory import Memory, View
from pyir.runtime.sim.races import ATOMIC_READ, ATOMIC_UPDATE, ATOMIC_WRITE

Perform = Callable[..., tuple[Array, Array | bool]]
"""Takes the memory, and the live threads' indices and operands. Gives what each found, and whether it wrote."""


class Atomics(Accesses):
    """The part of `pyir.registry.Machine` through which threads talk without a barrier."""

    def _atomically(
        self,
        kind: str,
        memory: Memory | View,
        index: Array,
        operands: list[Array],
        mask: Array | None,
        ordering: str,
        perform: Perform,
    ) -> Array:
        """The first operand has the type of the access."""
        itemsize, vector = operands[0].itemsize, operands[0].shape[2:]
        lanes = vector[0] if vector else 1
        memory, index = self._in_root(memory, index, itemsize, lanes, mask)
        index, live = self._locate(memory, index, itemsize, lanes, itemsize * lanes, mask)
        found = np.zeros((*self.shape, *vector), operands[0].dtype)
        if not live.any():
            return found
        index, threads, *operands = self._among(live, index, self.ids, *operands)
        if memory.history is not None or kind != ATOMIC_READ:
            self._track(memory, kind, index, itemsize, lanes, threads)
        found[np.broadcast_to(live, self.shape)], wrote = perform(memory, index, *operands)
        if memory.history is not None and isinstance(self.clock, HandoffClock):
            self.clock.hand_over(
                memory.history.released,
                index * itemsize,
                threads,
                ordering,
                reads=kind != ATOMIC_WRITE,
                writes=np.broadcast_to(wrote, threads.shape),
                is_lds=bool(memory.block_stride),
            )
        return found

    def atomic(
        self,
        memory: Memory | View,
        index: Array,
        value: Array,
        combine: Any,
        mask: Array | None = None,
        *,
        ordering: str = "relaxed",
    ) -> Array:
        def update(memory: Memory, index: Array, value: Array) -> tuple[Array, bool]:
            return memory.update(index, value, combine), True

        return self._atomically(ATOMIC_UPDATE, memory, index, [value], mask, ordering, update)

    def compare_and_swap(
        self, memory: Memory | View, index: Array, expected: Array, value: Array, mask: Array | None, *, ordering: str
    ) -> Array:
        def swap(memory: Memory, index: Array, expected: Array, value: Array) -> tuple[Array, Array]:
            found = memory.compare_and_swap(index, expected, value)
            return found, found == expected

        operands = [as_bits(expected), as_bits(value)]
        return self._atomically(ATOMIC_UPDATE, memory, index, operands, mask, ordering, swap).view(value.dtype)

    def atomic_load(
        self, memory: Memory | View, index: Array, type: ScalarType, mask: Array | None, *, ordering: str
    ) -> Array:
        def read(memory: Memory, index: Array, _: Array) -> tuple[Array, bool]:
            return memory.read(index, type.dtype, 1)[:, 0], False

        return self._atomically(ATOMIC_READ, memory, index, [np.zeros((1, 1), type.dtype)], mask, ordering, read)

    def atomic_store(
        self, memory: Memory | View, index: Array, value: Array, mask: Array | None, *, ordering: str
    ) -> None:
        def write(memory: Memory, index: Array, value: Array) -> tuple[Array, bool]:
            memory.write(index, value.reshape(len(index), -1))
            return value, True

        self._atomically(ATOMIC_WRITE, memory, index, [as_bits(value)], mask, ordering, write)

    def fence(self, ordering: str, scope: str) -> None:
        assert isinstance(self.clock, HandoffClock), "an op that fences must implement Ordered"
        self.clock.fence(self._among(self.active, self.ids)[0], ordering, scope)

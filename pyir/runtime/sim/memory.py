"""Simulated memory: bytes, read and written by many threads at once."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from pyir.ir import Array
from pyir.runtime.sim.races import AccessHistory

_SHORT_QUEUE = 64


@attrs.frozen(eq=False)
class Memory:
    """A parameter's array, or an LDS buffer with one copy every `block_stride` bytes.

    Memory that nothing writes has no `history`, since it cannot race.
    """

    name: str
    data: Array
    nbytes: int
    align: int
    history: AccessHistory | None
    block_stride: int = 0

    @property
    def root(self) -> Memory:
        return self

    def _view(self, dtype: Any, lanes: int, index: Array) -> tuple[Array, Array]:
        """An array and the indices into it that select `lanes` elements from each `index`."""
        itemsize = np.dtype(dtype).itemsize
        elements = self.data[: len(self.data) // itemsize * itemsize].view(f"u{itemsize}")
        if lanes & lanes - 1 or np.bitwise_or.reduce(index, axis=None) & lanes - 1:
            return elements, index[..., None] + np.arange(lanes)
        rows = elements[: len(elements) // lanes * lanes].view(f"V{lanes * itemsize}")
        return rows, (index >> lanes.bit_length() - 1)[..., None]

    def read(self, index: Array, dtype: Any, lanes: int) -> Array:
        source, where = self._view(dtype, lanes, index)
        values: Array = source.take(where).view(dtype)
        return values

    def write(self, index: Array, values: Array) -> None:
        destination, where = self._view(values.dtype, values.shape[-1], index)
        destination[where] = np.ascontiguousarray(values).view(destination.dtype)

    def _cells(self, values: Array) -> Array:
        """The memory as an array of things like each of `values`."""
        size = values[0].nbytes
        return self.data[: len(self.data) // size * size].view(values.dtype).reshape(-1, *values.shape[1:])

    def compare_and_swap(self, index: Array, expected: Array, values: Array) -> Array:
        """Each thread in turn writes its value if it finds what it expects. Gives what each found."""
        cells = self._cells(values)
        found: Array = cells[index]
        turns = np.flatnonzero(np.isin(index, index[found == expected]))  # nothing changes the other cells
        current, seen = dict(zip(index[turns].tolist(), found[turns].tolist(), strict=True)), []
        for cell, wanted, value in zip(*(column[turns].tolist() for column in (index, expected, values)), strict=True):
            seen.append(current[cell])
            if seen[-1] == wanted:
                current[cell] = value
        found[turns], cells[list(current)] = np.array(seen, cells.dtype), np.array([*current.values()], cells.dtype)
        return found

    def update(self, index: Array, values: Array, combine: Any) -> Array:
        """Apply `combine` to each element in turn, and give what each thread found there."""
        cells = self._cells(values)
        index = index // values[0].size
        order = np.argsort(index, kind="stable")
        targets, starts, counts = np.unique(index[order], return_index=True, return_counts=True)
        found = np.empty_like(values)
        crowded = counts > _SHORT_QUEUE
        for target, start, count in zip(targets[crowded], starts[crowded], counts[crowded], strict=True):
            queue = order[start : start + count]
            totals = combine.accumulate(np.concatenate([cells[target : target + 1], values[queue]]), dtype=values.dtype)
            found[queue], cells[target] = totals[:-1], totals[-1]
        for turn in range(int(counts[~crowded].max(initial=0))):
            waiting = ~crowded & (counts > turn)
            threads, where = order[starts[waiting] + turn], targets[waiting]
            found[threads] = cells[where]
            cells[where] = combine(cells[where], values[threads])
        return found


@attrs.frozen(eq=False)
class View:
    """`root` from a byte on that may differ from thread to thread. A view of LDS also has an end of its own."""

    name: str
    root: Memory
    start: Array
    nbytes: int | None

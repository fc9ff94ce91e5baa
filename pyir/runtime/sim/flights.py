"""Accesses that go on after the op that began them."""

from __future__ import annotations

import attrs
import numpy as np

from pyir.ir import Array
from pyir.runtime.sim.memory import Memory

_WORD_BITS = 2
QUEUED = -1


@attrs.frozen
class Chunks:
    """Runs of `size` bytes in `memory.data`, each with the thread that accesses it."""

    memory: Memory
    offsets: Array
    size: int
    threads: Array

    def at(self, which: Array) -> Chunks:
        return Chunks(self.memory, self.offsets[which], self.size, self.threads[which])

    def words(self) -> Array:
        """A row for each chunk: the 4-byte words that it touches."""
        first, last = self.offsets >> _WORD_BITS, (self.offsets + self.size - 1) >> _WORD_BITS
        return np.asarray(np.minimum(first[:, None] + np.arange((last - first).max(initial=0) + 1), last[:, None]))


class Traffic:
    """For each word of one memory, its last write and the reads that are in flight."""

    def __init__(self, memory: Memory) -> None:
        words = (len(memory.data) >> _WORD_BITS) + 1
        self.write_time, self.read_time, self.readers = np.zeros((3, words), np.int32)
        self.channel = np.zeros(words, np.int32)
        """Of the barrier that the write signalled; QUEUED while it is in a queue; 0 if it has ended."""
        self.storer = np.zeros(words, np.int64)
        """The thread that made it, unless it went by proxy."""


@attrs.frozen
class Flight:
    """`groups` has for each chunk the number of groups that its thread had closed before."""

    chunks: Chunks
    groups: Array
    kind: str
    by_proxy: bool
    time: int


class Queue:
    """The flights that each thread ends in the order in which it began them."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.closed = self.ended = np.zeros(shape, np.int32)
        self.flights: list[Flight] = []

"""Vector clocks that share their parts, so that thousands of threads can each have one.

A clock is a number: that of a node, which knows one fact and all that two earlier nodes know. Node 0 knows nothing.
A fact is a key and a time: what the key stands for, such as a block, did before that time is in the past.
"""

from __future__ import annotations

import numpy as np

from pyir.ir import Array

_FACTS_KEPT = 1 << 21


class Knowledge:
    """The nodes of one launch."""

    def __init__(self) -> None:
        self._nodes = np.zeros((1024, 4), np.int64)  # two earlier nodes, a key and a time
        self._count = 1
        self._facts: dict[int, dict[int, int]] = {}
        self._facts_held = 0

    def _add(self, first: Array, second: Array | int, key: Array | int = 0, time: Array | int = 0) -> Array:
        start, self._count = self._count, self._count + len(first)
        if self._count > len(self._nodes):
            self._nodes = np.concatenate([self._nodes, np.zeros((self._count, 4), np.int64)])
        self._nodes[start : self._count] = np.stack(np.broadcast_arrays(first, second, key, time), axis=1)
        return np.arange(start, self._count)

    def with_fact(self, clocks: Array, keys: Array, times: Array) -> Array:
        """Each clock and one more fact; a time of 0 says nothing."""
        result, says = clocks.copy(), times > 0
        result[says] = self._add(clocks[says], 0, keys[says], times[says])
        return result

    def join(self, first: Array, second: Array) -> Array:
        result = np.maximum(first, second)
        lower = np.minimum(first, second)
        if (differs := (lower != 0) & (lower != result)).any():
            pairs, which = np.unique((result[differs] << 32) | lower[differs], return_inverse=True)
            result[differs] = self._add(pairs >> 32, pairs & 0xFFFFFFFF)[which]
        return result

    def pooled(self, clocks: Array) -> Array:
        """The join along the last axis, which stays with a length of one."""
        while (count := clocks.shape[-1]) > 1:
            half = (count + 1) // 2
            clocks = self.join(clocks[..., :half], clocks[..., -half:])
        return clocks

    def running_join(self, clocks: Array, initial: Array, restarts: Array) -> tuple[Array, Array]:
        """The join before each of `clocks`, and after it. It begins anew from `initial` where `restarts` is set."""
        before = np.where(restarts, initial, np.arange(len(clocks)) + (self._count - 1))
        return before, self._add(before, clocks)

    def facts(self, clock: int) -> dict[int, int]:
        """The latest time for each key."""
        if clock in self._facts:
            return self._facts[clock]
        found: dict[int, int] = {}
        pending, seen = [clock], {0}
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            first, second, key, time = self._nodes[node].tolist()
            known = self._facts.get(node)
            if known is None:
                pending += (first, second)
            for each, until in ((key, time),) if known is None else known.items():
                if until > found.get(each, 0):
                    found[each] = until
        if self._facts_held > _FACTS_KEPT:
            self._facts, self._facts_held = {}, 0
        self._facts[clock] = found
        self._facts_held += len(found) + 8
        return found

    def latest(self, clocks: Array, keys: Array) -> Array:
        """For each clock, the latest time that it has for any key in its row of `keys`."""
        result, order = np.zeros(len(clocks), np.int64), np.argsort(clocks)
        distinct, starts = np.unique(clocks[order], return_index=True)
        for clock, rows in zip(distinct.tolist(), np.split(order, starts[1:]), strict=True):
            facts = self.facts(clock)
            asked, which = np.unique(keys[rows].ravel(), return_inverse=True)
            times = np.array([facts.get(key, 0) for key in asked.tolist()])
            result[rows] = times[which].reshape(len(rows), -1).max(axis=1)
        return result

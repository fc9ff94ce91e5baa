"""Vector clocks that share their parts, so that thousands of threads can each have one.

A clock is a number: that of a node, which knows one fact and all that two earlier nodes know. Node 0 knows nothing.
A fact is a key and a time: what the key stands for, such as a block, did before that time is in the past.
"""

from __future__ import annotations

import bisect

import numpy as np

from pyir.ir import Array

_FACTS_KEPT = 1 << 21


class Knowledge:
    """The nodes of one launch."""

    def __init__(self) -> None:
        self._nodes = np.zeros((1024, 4), np.int64)  # two earlier nodes, a key and a time
        self._count = 1
        self._firsts = [(0, 1)]  # rising times, each with the first node that has a fact so late
        self._facts: dict[int, tuple[int, dict[int, int]]] = {}  # by clock, from some node on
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
        if (latest := int(times.max())) > self._firsts[-1][0]:
            self._firsts.append((latest, self._count))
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

    def _gather(self, clocks: list[int], first: int) -> None:
        """Find the latest time for each key that each clock has from the node `first` on."""
        missing = [clock for clock in clocks if self._facts.get(clock, (self._count,))[0] > first]
        if missing and self._facts_held > _FACTS_KEPT:
            self._facts, self._facts_held, missing = {}, 0, clocks
        nodes = self._nodes[first : max(missing, default=0) + 1].tolist()
        for clock in missing:
            found, pending, seen = dict[int, int](), [clock], set[int]()
            while pending:
                if (node := pending.pop()) >= first and node not in seen:
                    seen.add(node)
                    one, other, key, time = nodes[node - first]
                    pending += (one, other)
                    if time and time > found.get(key, 0):
                        found[key] = time
            self._facts[clock] = first, found
            self._facts_held += len(found) + 8

    def knows(self, clocks: Array, keys: Array, times: Array) -> Array:
        """Whether each clock has a later time than its own of `times`, for any key in its row of `keys`."""
        result, order = np.zeros(len(clocks), np.bool_), np.argsort(clocks)
        later = bisect.bisect(self._firsts, (int(times.min()), self._count))
        if later == len(self._firsts):
            return result
        distinct, starts = np.unique(clocks[order], return_index=True)
        self._gather(distinct.tolist(), self._firsts[later][1])
        for clock, rows in zip(distinct.tolist(), np.split(order, starts[1:]), strict=True):
            _, facts = self._facts[clock]
            asked, which = np.unique(keys[rows].ravel(), return_inverse=True)
            known = np.array([facts.get(key, 0) for key in asked.tolist()])
            result[rows] = known[which].reshape(len(rows), -1).max(axis=1) > times[rows]
        return result

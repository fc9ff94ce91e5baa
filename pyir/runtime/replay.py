"""Queues a list of launches: one by one, or, once a call is much like the last, as a graph.

All that a call decides is one list of words: addresses, numbers' bits and grids' sizes. Each launch picks its own.
"""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

from pyir.ops.host import LEAST_IN_A_GRAPH
from pyir.runtime.arguments import Grid
from pyir.runtime.graphs import Graph, Node, Setting
from pyir.runtime.launcher import Launcher

_STREAMS_KEPT = 8


def _picker(places: Sequence[int]) -> Callable[[list[int]], Any]:
    return operator.itemgetter(*places) if len(places) > 1 else lambda words: [words[place] for place in places]


class Launches:
    """Each is a launcher, the places of its arguments among the words, and those of its grid."""

    def __init__(self, launches: Sequence[tuple[Launcher, Sequence[int], Sequence[int]]]) -> None:
        self.launchers = [launcher for launcher, _, _ in launches]
        self._each = [(launcher.queue, _picker(operands), _picker(grid)) for launcher, operands, grid in launches]
        self._grids = _picker(sorted({place for _, _, grid in launches for place in grid}))
        self._readers: dict[int, set[int]] = {}
        for number, (_, operands, grid) in enumerate(launches):
            for place in (*operands, *grid):
                self._readers.setdefault(place, set()).add(number)
        self.can_replay = len(launches) >= LEAST_IN_A_GRAPH and not any(own.prints for own in self.launchers)
        self._replays: dict[int, Replay] = {}

    def one_by_one(self, words: list[int]) -> list[tuple[Callable[..., None], Grid, Callable[[list[int]], Any]]]:
        """For each that has blocks: what queues it, its grid, and what picks its arguments."""
        return [(queue, blocks, operands) for queue, operands, grid in self._each if 0 not in (blocks := grid(words))]

    def replay_on(self, stream: int) -> Replay | None:
        """None while the stream is being captured: the launches must then go into the user's graph."""
        if self.launchers[0].device.is_capturing(stream):
            return None
        if (replay := self._replays.get(stream)) is None:
            if len(self._replays) >= _STREAMS_KEPT:
                self._replays.clear()
            replay = self._replays.setdefault(stream, Replay(stream))
        return replay

    def has_empty_grid(self, words: list[int]) -> bool:
        return 0 in self._grids(words)

    def setting(self, number: int, words: list[int]) -> Setting:
        _, operands, grid = self._each[number]
        return grid(words), self.launchers[number].packed(operands(words))

    def differing(self, words: list[int], earlier: list[int] | None) -> set[int]:
        """The launches that would not be what they were."""
        if earlier is None:
            return set(range(len(self._each)))
        if words == earlier:
            return set()
        changed = itertools.compress(itertools.count(), map(operator.ne, words, earlier))
        return set[int]().union(*[self._readers.get(place, ()) for place in changed])


class Replay:
    """What one stream keeps from call to call. Hold `lock` to use it.

    `memory` is the caller's place for temporaries, so that their addresses stay. The stream's order protects it.
    """

    def __init__(self, stream: int) -> None:
        self.lock = threading.Lock()
        self.memory: Any = None
        self._stream = stream
        self._graph: Graph | None = None
        self._in_graph: list[int] | None = None
        self._last: list[int] | None = None

    def queue(self, launches: Launches, words: list[int]) -> None:
        """Changing a node costs about what launching it does, so a graph pays only while half of it stays."""
        last, self._last = self._last, words
        half = len(launches.launchers) // 2
        stale = launches.differing(words, self._in_graph)
        if launches.has_empty_grid(words) or (len(stale) > half and len(launches.differing(words, last)) > half):
            for queue, grid, pick in launches.one_by_one(words):
                queue(grid, pick(words), self._stream)
            return
        changes = {number: launches.setting(number, words) for number in stale}
        if self._graph is None:
            nodes = [
                Node(own.function, own.offsets, changes.pop(number), overlaps=own.overlaps)
                for number, own in enumerate(launches.launchers)
            ]
            self._graph = Graph(launches.launchers[0].device, nodes)
        self._in_graph = None  # should a change fail, nothing is known of the nodes
        self._graph.launch(changes, self._stream)
        self._in_graph = words

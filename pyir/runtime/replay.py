"""Queues a list of launches: one by one, or from the second call on as a graph.

All that a call decides is one list of words: addresses, numbers' bits and grids' sizes. Each launch picks its own.
"""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs

from pyir.ops.host import LEAST_IN_A_GRAPH
from pyir.runtime.arguments import Grid
from pyir.runtime.graphs import Graph, Node, Setting
from pyir.runtime.launcher import Launcher

_STREAMS_KEPT, _GRAPHS_KEPT = 8, 4
_CHANGES_IN_A_LIFE = 1 << 18  # a driver may keep each change's arguments until its graph is destroyed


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

    def empty_axes(self, words: list[int]) -> tuple[bool, ...]:
        """Equal for two calls in which the same launches have no blocks."""
        return tuple(map(operator.not_, self._grids(words)))

    def setting(self, number: int, words: list[int]) -> Setting:
        _, operands, grid = self._each[number]
        return grid(words), self.launchers[number].packed(operands(words))

    def nodes(self, words: list[int]) -> dict[int, Node]:
        """By number, those that have blocks."""
        return {
            number: Node(own.function, own.offsets, self.setting(number, words), overlaps=own.overlaps)
            for number, (own, (_, _, grid)) in enumerate(zip(self.launchers, self._each, strict=True))
            if 0 not in grid(words)
        }

    def differing(self, words: list[int], earlier: list[int]) -> set[int]:
        """The launches that would not be what they were."""
        if words == earlier:
            return set()
        changed = itertools.compress(itertools.count(), map(operator.ne, words, earlier))
        return set[int]().union(*[self._readers.get(place, ()) for place in changed])


@attrs.define
class _Held:
    """A graph, the words that it holds, and how many changes of a node it has had."""

    graph: Graph
    words: list[int]
    changes: int = 0


class Replay:
    """What one stream keeps from call to call. Hold `lock` to use it.

    `memory` is the caller's place for temporaries, so that their addresses stay. The stream's order protects it.
    """

    def __init__(self, stream: int) -> None:
        self.lock = threading.Lock()
        self.memory: Any = None
        self._stream = stream
        self._held: dict[Hashable, _Held | None] = {}  # by which launches have no blocks; None after one call

    def queue(self, launches: Launches, words: list[int]) -> None:
        """A first call may be the only one, so it builds no graph. Changing a node costs less than launching it."""
        key = launches.empty_axes(words)
        if key not in self._held:
            if len(self._held) >= _GRAPHS_KEPT:
                del self._held[next(iter(self._held))]
            self._held[key] = None
            for queue, grid, pick in launches.one_by_one(words):
                queue(grid, pick(words), self._stream)
            return
        held = self._held.pop(key)  # should a change fail, the graph is dropped
        if held is None or held.changes > _CHANGES_IN_A_LIFE:
            if not (nodes := launches.nodes(words)):
                return
            held = _Held(Graph(launches.launchers[0].device, nodes), words)
        stale = launches.differing(words, held.words) & held.graph.nodes.keys()
        held.graph.launch({number: launches.setting(number, words) for number in stale}, self._stream)
        held.words, held.changes = words, held.changes + len(stale)
        self._held[key] = held

"""A graph without cycles whose nodes merge, and stay in an order in which they can run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeAlias, TypeVar

Node = TypeVar("Node", bound=Hashable)
Rank: TypeAlias = tuple[int, ...]

_LONGEST_SEARCH = 128  # edges; it keeps fusion linear, and gives up only on groups that lie far apart


class Move(NamedTuple):
    """The merged node takes `rank`. The `displaced` go just after it if `side` is 1, and just before it if -1."""

    rank: Rank
    side: int
    displaced: list[Hashable]


class Order(Generic[Node]):
    """Each rank ends in 0, so that there is always room for new ones directly before and after it."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        """Edges must go forward in `nodes`."""
        self.ranks: dict[Node, Rank] = {node: (place, 0) for place, node in enumerate(nodes)}
        self._later: dict[Node, dict[Node, None]] = {node: {} for node in self.ranks}
        self._earlier: dict[Node, dict[Node, None]] = {node: {} for node in self.ranks}
        self._stamps = itertools.count()

    def link(self, earlier: Node, later: Node) -> None:
        if earlier is not later:
            self._later[earlier][later] = self._earlier[later][earlier] = None

    def sorted(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.ranks.__getitem__)

    def bringing_together(self, *pair: Node) -> Move | str:
        """How to make two nodes neighbours, or why they cannot be."""
        first, last = self.sorted(pair)
        ranks = self.ranks
        for start, end, edges, side, is_between in (
            (first, last, self._later, 1, lambda node: ranks[node] < ranks[last]),
            (last, first, self._earlier, -1, lambda node: ranks[node] > ranks[first]),
        ):
            if (reached := _reached(start, edges, is_between)) is not None:
                if any(end in edges[node] for node in reached):
                    return "another kernel must run between them"
                return Move(ranks[end], side, [*self.sorted(reached)])
        return "too many kernels lie between them"

    def merge(self, kept: Node, gone: Node, move: Move) -> None:
        for later in self._later.pop(gone):
            del self._earlier[later][gone]
            self.link(kept, later)
        for earlier in self._earlier.pop(gone):
            del self._later[earlier][gone]
            self.link(earlier, kept)
        del self.ranks[gone]
        self.ranks[kept] = move.rank
        stem = (*move.rank[:-1], move.side, -move.side * next(self._stamps))  # the newest lie nearest
        self.ranks.update({node: (*stem, place, 0) for place, node in enumerate(move.displaced)})  # type: ignore[misc]


def _reached(start: Node, edges: dict[Node, dict[Node, None]], follow: Callable[[Node], bool]) -> list[Node] | None:
    """None if the search is too long."""
    found: dict[Node, None] = {}
    pending, steps = [start], 0
    while pending:
        neighbours = edges[pending.pop()]
        if (steps := steps + len(neighbours)) > _LONGEST_SEARCH:
            return None
        for node in neighbours:
            if node not in found and follow(node):
                found[node] = None
                pending.append(node)
    return list(found)

"""Arguments in lists, tuples and dicts: their leaves in one order, and the same containers around other leaves."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from pyir.ir import UsageError

_DICTS = (dict, collections.OrderedDict)
_DEEPEST = 32


def is_container(kind: type) -> bool:
    return kind in (list, tuple, *_DICTS) or (issubclass(kind, tuple) and hasattr(kind, "_make"))


@attrs.frozen
class Nest:
    """A container without its leaves, each of which is None among `items`."""

    kind: type
    keys: tuple[Hashable, ...]
    items: tuple[Nest | None, ...]

    @staticmethod
    def of(value: Any, name: str, depth: int = 0) -> Nest | None:
        if not is_container(kind := type(value)):
            return None
        if depth > _DEEPEST:
            raise UsageError(f"{name} holds itself, or is nested over {_DEEPEST} deep")
        keys, items = (tuple(value), value.values()) if kind in _DICTS else (tuple(range(len(value))), value)
        for key in (key for key in keys if type(key) not in (str, int)):
            raise UsageError(f"the keys in {name} must be strings or ints, got {key!r:.80}")
        return Nest(kind, keys, tuple(Nest.of(item, name, depth + 1) for item in items))

    def names(self, name: str) -> Iterator[str]:
        for key, item in zip(self.keys, self.items, strict=True):
            yield from [f"{name}[{key!r}]"] if item is None else item.names(f"{name}[{key!r}]")

    def kinds(self) -> set[type]:
        return {self.kind}.union(*[item.kinds() for item in self.items if item is not None])

    def filled(self, leaves: Iterator[Any]) -> Any:
        items = [next(leaves) if item is None else item.filled(leaves) for item in self.items]
        if self.kind in _DICTS:
            return self.kind(zip(self.keys, items, strict=True))
        return getattr(self.kind, "_make", self.kind)(items)

    def leaves(self, container: Any) -> Sequence[Any]:
        """Of a container that it describes."""
        values: Iterable[Any] = container.values() if self.kind in _DICTS else container
        found = []
        for item, value in zip(self.items, values, strict=True):
            if item is None:
                found.append(value)
            else:
                found += item.leaves(value)
        return found

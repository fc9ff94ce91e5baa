"""Arrays that a function reaches from outside, as stand-ins: it runs on copies of whatever leads to them.

For `lambda x: x @ layers[0].w.T`, the function, its globals, the list and its first item are copied, one level deep.
The objects themselves never hold a stand-in, so other threads see nothing of this.
"""

from __future__ import annotations

import copy
import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from pyir.frontend.proof import Proof
from pyir.frontend.prover import FIXED
from pyir.ir import Kernel, UsageError, Value
from pyir.ops.tensor import shape_of


class Substitution:
    """Call it on an object to get the same with stand-ins for the proof's arrays. It raises where that cannot be."""

    def __init__(self, proof: Proof, stand_ins: Sequence[Any]) -> None:
        self._links = proof.links
        self._copies: dict[int, Any] = {id(array): new for (array, _), new in zip(proof.arrays, stand_ins, strict=True)}
        self._leading = _leading_to(self._copies, proof.links)
        self.containers: list[Any] = []  # the copies that a function could change

    def __call__(self, value: Any) -> Any:
        if id(value) in self._copies or id(value) not in self._leading:
            return self._copies.get(id(value), value)
        kind, links = type(value), self._links[id(value)]
        changed = {key: held for key, held in links if id(held) in self._leading}
        if FIXED in changed or issubclass(kind, type | set | frozenset):
            raise UsageError("reaches an array through a class, a set or a key")
        if kind is types.MethodType:
            return types.MethodType(self(value.__func__), self(value.__self__))
        if kind is functools.partial:
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if issubclass(kind, tuple):
            new = tuple.__new__(kind, map(self, value))
            changed = {key: held for key, held in changed.items() if key not in getattr(kind, "_fields", ())}
        else:
            new = _blank(value)
        self._copies[id(value)] = new
        for key, held in changed.items():
            self._put(value, new, key, held)
        self.containers += [new] if kind in (list, dict) else []
        return new

    def _put(self, old: Any, new: Any, key: Hashable, held: Any) -> None:
        match key:
            case ("item", place) if not isinstance(old, tuple):
                new[place] = self(held)
            case ("global", str(name)):
                new.__globals__[name] = self(held)
            case ("cell", int(place)):
                new.__closure__[place].cell_contents = self(held)
            case str(name) if not self._comes_by_itself(old, name, held):
                object.__setattr__(new, name, self(held))

    def _comes_by_itself(self, old: Any, name: str, held: Any) -> bool:
        """A method of the class is bound to the copy."""
        is_bound = type(held) is types.MethodType and held.__self__ is old and name not in getattr(old, "__dict__", ())
        return is_bound and id(held.__func__) not in self._leading


def _leading_to(ends: Iterable[int], links: Mapping[int, Sequence[tuple[Hashable, object]]]) -> set[int]:
    holders: dict[int, list[int]] = {}
    for holder, held in links.items():
        for _, value in held:
            holders.setdefault(id(value), []).append(holder)
    found, pending = set(ends), list(ends)
    while pending:
        new = set(holders.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _blank(value: Any) -> Any:
    """A copy, one level deep, made without running any code of the user's."""
    kind = type(value)
    new: Any
    if kind in (list, dict):
        return copy.copy(value)
    if kind is types.FunctionType:
        cells = tuple(types.CellType(cell.cell_contents) for cell in value.__closure__ or ())
        new = types.FunctionType(value.__code__, dict(value.__globals__), value.__name__, value.__defaults__, cells)
        new.__kwdefaults__ = value.__kwdefaults__
    else:
        base = next(base for base in kind.__mro__ if base in (types.ModuleType, types.SimpleNamespace, object))
        new = base.__new__(kind)
        for name, slot in inspect.getmembers_static(kind, inspect.ismemberdescriptor):
            if not name.startswith("__") and hasattr(value, name):
                slot.__set__(new, slot.__get__(value))
    if hasattr(value, "__dict__"):
        vars(new).update(vars(value))
    return new


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else [*container]


class Snapshot:
    """What some lists, sets and dicts hold now."""

    def __init__(self, containers: Iterable[Any]) -> None:
        self._kept = [(container, copy.copy(container)) for container in containers]

    def changed(self) -> list[tuple[Any, Any]]:
        def is_same(now: list[Any], then: list[Any]) -> bool:
            return len(now) == len(then) and all(map(operator.is_, now, then))

        return [(container, old) for container, old in self._kept if not is_same(_items(container), _items(old))]

    def restore(self) -> None:
        for container, old in self.changed():
            container.clear()
            add: Callable[[Any], None] = container.extend if type(container) is list else container.update
            add(old)


def is_better_left_to_python(graph: Kernel, outside: Sequence[Value]) -> bool:
    """Whether the function only takes numbers from these parameters, or takes one at all.

    NumPy's or torch's own arithmetic then gives that number, in its precision, and the results are not of its kind.
    """
    own = {value for value in outside if shape_of(value.type)}
    given = {value for value in graph.body.args if value not in outside and shape_of(value.type)}
    is_read = any(value.users for value in outside if value not in own)
    for op in graph.body:
        if not given.isdisjoint(op.operands) or not op.results:
            is_read |= not own.isdisjoint(op.operands)
            given.update(op.results)
        elif not own.isdisjoint(op.operands):
            if not all(shape_of(result.type) for result in op.results):
                return True
            own.update(op.results)
    return not is_read

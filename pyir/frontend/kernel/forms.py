"""What is common to the objects that a variable may hold, and which run-time values tell them apart.

    Same((x, 0, "a")).widened((x, y, "a"))    is    Items(tuple, [Same(x), Slot(like y), Same("a")])

A branch or a loop passes on one value for each `Slot`.
"""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from pyir.frontend.kernel.builder import Wrapper, holds, traced
from pyir.ir import F32, I1, I32, I64, DataType, Region, Type, Value
from pyir.ir.constant import NUMBER_CLASSES, Number
from pyir.ir.variables import declaration_of, is_variable
from pyir.registry import VALUE
from pyir.registry.numbers import natural_type

ANYTHING = object()
"""Stands where nothing will be read, so it fits every form."""

_NUMBER_TYPES = (I1, I32, I64, F32)  # each holds the numbers of those before it


class Mismatch(Exception):
    """Two objects, in words, that no run-time value can choose between."""


class Form(abc.ABC):
    @abc.abstractmethod
    def widened(self, other: Any) -> Form:
        """A form that `other` has too: this very one, if it does. Raises `Mismatch`."""

    @abc.abstractmethod
    def values(self, given: Any) -> list[Value]:
        """The value of each slot, for an object of this form. Constants are built where the builder stands."""

    @abc.abstractmethod
    def filled(self, values: Iterator[Value]) -> Any:
        """The object that has the next of `values` in each slot."""


class Stored(abc.ABC):
    """An object that never changes and lives in a variable of the kernel. It can be read after its region has ended."""

    @abc.abstractmethod
    def form(self) -> Form:
        """One that passes on such objects by copying them."""


@attrs.frozen(eq=False)
class Same(Form):
    only: Any

    def widened(self, other: Any) -> Form:
        only = self.only
        if other is ANYTHING or _are_alike(only, other):
            return self
        if only is ANYTHING:
            return form_of(other)
        if isinstance(only, Stored):
            return only.form().widened(other)
        if _is_sequence(only) and type(only) is type(other) and len(only) == len(other):
            items = Items(type(only), [Same(item) for item in only])
            widened = items.widened(other)
            return self if widened is items and isinstance(only, tuple) else widened
        if isinstance(only, Value) and isinstance(other, Value) and is_variable(only):
            if (declaration := declaration_of(only)) is declaration_of(other):  # two names of one register
                return self if declaration is only else Same(declaration)
        elif _is_passable(only):
            return Slot(only).widened(other)
        elif isinstance(only, NUMBER_CLASSES):
            return Slot(None, (only,)).widened(other)
        raise Mismatch(describe(only), describe(other))

    def values(self, given: Any) -> list[Value]:
        return []

    def filled(self, values: Iterator[Value]) -> Any:
        return self.only


@attrs.frozen(eq=False)
class Slot(Form):
    """A value like `model`, or one of some Python numbers. Without a model it has the type that they need."""

    model: Value | Wrapper | None
    numbers: tuple[Number, ...] = ()

    @property
    def type(self) -> Type:
        if self.model is None:
            return max(map(natural_type, self.numbers), key=_NUMBER_TYPES.index)
        return _value_in(self.model).type

    def widened(self, other: Any) -> Form:
        if other is ANYTHING:
            return self
        if isinstance(other, NUMBER_CLASSES):
            if self._takes(other):
                return self
            if self.model is None:
                return Slot(None, (*self.numbers, other))
        elif _is_passable(other):
            if _value_in(other).type == self.type and isinstance(other, Wrapper) == isinstance(self.model, Wrapper):
                return self
            if self.model is None and all(map(Slot(other)._takes, self.numbers)):
                return Slot(other)
        raise Mismatch(describe(self.numbers[0] if self.model is None else self.model), describe(other))

    def _takes(self, number: Number) -> bool:
        has_numbers = isinstance(self.type, DataType) or isinstance(self.model, Wrapper)
        return has_numbers and holds(self.type.element, number)

    def values(self, given: Any) -> list[Value]:
        if isinstance(given, Value | Wrapper):
            return [_value_in(given)]
        if isinstance(self.model, Wrapper):
            return [self.model.filled(0 if given is ANYTHING else given)]
        return [traced().zeros(self.type) if given is ANYTHING else traced().const(given, self.type)]

    def filled(self, values: Iterator[Value]) -> Any:
        return self.model.around(next(values)) if isinstance(self.model, Wrapper) else next(values)


@attrs.frozen(eq=False)
class Items(Form):
    """A tuple, a named tuple or a list."""

    kind: Any
    forms: Sequence[Form]

    def widened(self, other: Any) -> Form:
        if other is ANYTHING:
            return self
        if type(other) is not self.kind or len(other) != len(self.forms):
            raise Mismatch(f"a {self.kind.__name__} of {len(self.forms)}", describe(other))
        forms = [form.widened(item) for form, item in zip(self.forms, other, strict=True)]
        return self if forms == self.forms else Items(self.kind, forms)

    def values(self, given: Any) -> list[Value]:
        items = [ANYTHING] * len(self.forms) if given is ANYTHING else _noted(given)
        return [value for form, item in zip(self.forms, items, strict=True) for value in form.values(item)]

    def filled(self, values: Iterator[Value]) -> Any:
        return _noted(getattr(self.kind, "_make", self.kind)([form.filled(values) for form in self.forms]))


def form_of(given: Any, outside: Region | None = None) -> Form:
    """With a slot for each run-time value in it, but for those that the region `outside` sees."""
    if _is_passable(given) and not (outside and outside.sees(_value_in(given))):
        return Slot(given)
    if isinstance(given, Stored) and outside is None:
        return given.form()
    forms = [form_of(item, outside) for item in given] if _is_sequence(given) else []
    return Same(given) if all(isinstance(form, Same) for form in forms) else Items(type(given), forms)


def describe(given: object) -> str:
    if isinstance(given, Value | Wrapper):
        return str(_value_in(given).type)
    if given is None or isinstance(given, (str, *NUMBER_CLASSES)):
        return f"{given!r:.40}"
    return f"a {type(given).__name__}" + (f" of {len(given)}" if isinstance(given, tuple | list) else "")


def _value_in(given: Value | Wrapper) -> Value:
    return given if isinstance(given, Value) else given.value


def _is_passable(given: object) -> bool:
    return isinstance(given, Value | Wrapper) and VALUE.accepts(_value_in(given).type)


def _is_sequence(given: object) -> bool:
    return type(given) in (tuple, list) or (isinstance(given, tuple) and hasattr(given, "_make"))


def _are_alike(x: object, y: object) -> bool:
    return x is y or (type(x) is type(y) and isinstance(x, (str, *NUMBER_CLASSES)) and repr(x) == repr(y))


def _noted(items: Any) -> Any:
    if isinstance(items, list):
        traced().note_copy(items)
    return items

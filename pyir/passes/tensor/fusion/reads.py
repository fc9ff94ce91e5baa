"""What an op reads through views. Views, iotas and constants belong to no kernel: each reader works them out anew."""

from __future__ import annotations

from typing import NamedTuple

from pyir.index.expr import ZERO, Expr, Symbol, alone
from pyir.ir import PassError, Value
from pyir.ops.tensor.shapes import as_expr
from pyir.ops.tensor.views import IndexMap, iota
from pyir.passes.tensor.fusion.places import (
    Place,
    Point,
    Space,
    composed,
    everywhere,
    guards_at,
    indices_in,
    kept,
    needed,
    offset_of,
    space_of,
)
from pyir.passes.tensor.nest import Guard
from pyir.registry.definition import users_hook

_LONGEST_TEXT = 400  # each reshape of a transposed array can double an expression


class Padding(NamedTuple):
    guards: tuple[Guard, ...]
    other: Value


class Read(NamedTuple):
    """The element of `source` at `place`, which has the guards of all `paddings`. The outermost of them is first."""

    source: Value
    place: Place
    paddings: tuple[Padding, ...] = ()

    def at(self, outer: Place) -> Read:
        paddings = [Padding(guards_at(guards, outer.point), other) for guards, other in self.paddings]
        return Read(self.source, composed(self.place, outer), tuple(own for own in paddings if own.guards))

    @property
    def offset(self) -> Expr:
        return offset_of(self.place.point, space_of(self.source.type))


def is_iota(value: Value) -> bool:
    return value.op is not None and value.op.definition is iota


def is_virtual(value: Value) -> bool:
    """Whether no array holds it."""
    return value.op is not None and (value.op.definition is iota or value.op.implements(IndexMap))


def is_empty(value: Value) -> bool:
    return ZERO in space_of(value.type)


def counted(read: Read) -> Expr:
    """What a read of an iota gives."""
    assert read.source.op is not None
    return as_expr(read.source.op.attrs["index"][0], read.place.point)


def lookups_in(exprs: Point) -> list[Symbol]:
    """The indices that stand for data, not for an axis."""
    return sorted((own for own in indices_in(exprs) if not own.text.startswith("i[")), key=lambda own: own.text)


@kept
def has_strides(place: Place, array: Space) -> bool:
    """Whether each index that is data only adds a multiple of itself to the offset."""
    offset = offset_of(place.point, array)
    lines = [offset.split(alone(symbol)) for symbol in lookups_in(place.point)]
    is_guarded = lookups_in(tuple(guard.at for guard in place.guards))
    return not is_guarded and all(line and not indices_in(line[:1]) for line in lines)


@kept
def is_unwieldy(place: Place) -> bool:
    return max(map(len, map(str, (*place.point, *[guard.at for guard in place.guards]))), default=0) > _LONGEST_TEXT


@kept
def _inside(point: Point, array: Space) -> tuple[Guard, ...]:
    return needed(map(Guard, point, array))


class Views:
    """Keeps what each view comes to. An edit of a view's operands calls for `forget`."""

    def __init__(self) -> None:
        self._known: dict[Value, Read] = {}

    def forget(self) -> None:
        self._known.clear()

    def read(self, value: Value) -> Read:
        """In the value's own indices."""
        views = []
        while value not in self._known and (view := IndexMap.of(value.op)) and not is_empty(value):
            views.append(view)
            value = view.source()
        read = self._known.get(value) or Read(value, everywhere(space_of(value.type)))
        for view in reversed(views):
            self._known[view.op.result] = read = _through(view, read)
        return read


def _through(view: IndexMap, inner: Read) -> Read:
    op, source = view.op, view.source()
    array = space_of(source.type)
    with users_hook(f"{op.name}: its index map", PassError):
        other = view.other()
        if other is not None and is_empty(source):
            return Read(other, Place(()))
        point = tuple(map(Expr.of, view.index(everywhere(space_of(op.result.type)).point)))
    if len(point) != len(array):
        raise PassError(f"{op.name}: its index map gives {len(point)} indices for {len(array)} axes", op.location)
    guards = () if other is None else _inside(point, array)
    read = inner.at(Place(point, guards))
    return read._replace(paddings=(Padding(guards, other), *read.paddings)) if guards and other is not None else read

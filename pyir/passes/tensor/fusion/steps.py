"""One computing op as fusion sees it: the space that it runs over, and what it reads and writes at each point."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from pyir.index.expr import ZERO, Expr, index
from pyir.ir import Op, Trait, Value
from pyir.ops.tensor import TensorType, broadcast, indexed, map_, reduce, return_, rows, scalar_call, shape_of
from pyir.ops.tensor.copy import copy
from pyir.ops.tensor.shapes import as_expr
from pyir.passes.tensor.fusion.places import ONE, Place, Point, Space, everywhere, kept, needed, space_of
from pyir.passes.tensor.fusion.reads import Read, Views, counted, is_empty, is_iota, is_virtual
from pyir.passes.tensor.nest import Guard
from pyir.passes.tensor.stage import LibraryKernel

EXPENSIVE = 40
"""What a function or a division costs, where an addition costs 1."""
_LOOKUP = 4
_ALONG_ROWS = (reduce, rows.fold, rows.scan, rows.sort)


class Kind(enum.IntEnum):
    """How firmly the space of a kernel is fixed. Of two that merge, the firmer keeps its space."""

    ELEMENTS = enum.auto()  # any order of points will do
    ROWS = enum.auto()  # the last axis is reduced, scanned or sorted
    LIBRARY = enum.auto()  # the space is the result of a library's kernel
    ALONE = enum.auto()  # nothing can join it


class Placement(NamedTuple):
    """A place that meets each point of some space exactly once, as a kernel runs over its points or only its rows."""

    place: Place
    once_a_row: bool = False


class Looked(NamedTuple):
    """An index that is data. `symbol` stands for it in a place."""

    symbol: Expr
    read: Read
    extent: Expr


@attrs.frozen(eq=False)
class Step:
    """`whole` are the inputs that must lie in memory before it starts. `write` is where a scatter or an assign goes."""

    op: Op
    kind: Kind
    space: Space = ()
    operands: Sequence[Read] = ()
    lookups: Sequence[Looked] = ()
    whole: Sequence[Value] = ()
    write: Read | None = None
    cost: int = 0
    is_idle: bool = False  # it has no elements to compute

    @property
    def reads(self) -> list[Read]:
        return [*self.operands, *[looked.read for looked in self.lookups]]

    def result_at(self, own: Placement) -> Placement:
        """Where its results lie, if its space lies at `own`."""
        definition, (point, guards) = self.op.definition, own.place
        if definition in (reduce, rows.fold):
            ones = (ZERO,) * bool(self.op.attrs.get("keepdims"))
            return Placement(Place(point[:-1] + ones, guards), once_a_row=True)
        if definition is rows.sort and (count := self.op.attrs["count"]) is not None:
            return Placement(Place(point, guards + needed([Guard(point[-1], Expr.of(count))])))
        return own


def is_computation(op: Op) -> bool:
    """Whether it belongs to a kernel."""
    if op.results:
        return isinstance(op.results[0].type, TensorType) and not is_virtual(op.results[0])
    return op.definition is not return_ and any(isinstance(value.type, TensorType) for value in op.operands)


def whole_inputs(op: Op) -> Sequence[Value]:
    """Of an op that fusion cannot look into."""
    library = LibraryKernel.of(op)
    return library.inputs() if library else op.operands


def needs_array(op: Op, operand: Value) -> bool:
    """Whether the operand, or what it is a view of, must lie in memory."""
    if op.definition is indexed.scatter:
        return operand is op.operands[0]
    return op.definition is return_ or op.implements(LibraryKernel)


@kept
def _broadcast_place(operand: Space, space: Space) -> Place:
    point = everywhere(space).point[len(space) - len(operand) :]
    return Place(tuple(ZERO if size == ONE else at for size, at in zip(operand, point, strict=True)))


def _read(views: Views, value: Value, space: Space) -> Read:
    read, own = views.read(value), space_of(value.type)
    return read if own == space else read.at(_broadcast_place(own, space))


def _indexed(views: Views, x: Value, indices: Sequence[Value], space: Space, name: str) -> tuple[Point, list[Looked]]:
    """The point in `x`. An iota or a constant that is known to lie inside needs no lookup."""
    point, lookups = [], []
    for axis, (value, extent) in enumerate(zip(indices, space_of(x.type), strict=True)):
        read = _read(views, value, space)
        known = _known_index(read)
        inside = [at for at in (known, known + extent) if at.is_within(extent)] if known else []
        if not inside:  # an index into one element must still be checked, so its symbol must not vanish
            lookups.append(Looked(index(f"{name}[{axis}]", 2 if extent == ONE else extent), read, extent))
        point.append(inside[0] if inside else lookups[-1].symbol)
    return tuple(point), lookups


def _known_index(read: Read) -> Expr | None:
    if read.paddings:
        return None
    if (constant := read.source.constant) is not None:
        return Expr.of(int(constant.array().item()))
    return counted(read) if is_iota(read.source) else None


def cost_of(op: Op) -> int:
    """Of a map."""
    dialect, _, name = op.attrs["op"].rpartition(".")
    return 1 if dialect == "arith" and not any(word in name for word in ("div", "rem", "mod")) else EXPENSIVE


def may_fault(op: Op) -> bool:
    """Whether it is a map that is undefined for some elements, or whose expansion may be."""
    if op.definition is not map_:
        return False
    definition, attributes = scalar_call(op.attrs["op"], op.attrs["options"])
    if any(attributes[attr.name] for attr in definition.attrs if attr.promise):
        return True
    if Trait.MAY_FAULT in definition.traits:  # a constant divisor or shift is as good for one element as for any
        return len(op.operands) < 2 or any(value.constant is None for value in op.operands[1:])
    is_known = "evaluate" in definition.hooks or definition.name.startswith("math.")
    return not is_known and Trait.SPECULATABLE not in definition.traits


def step_of(op: Op, views: Views, number: int = 0) -> Step:
    """`number` tells the symbols of its lookups from those of other steps."""
    definition = op.definition
    if definition is indexed.scatter:
        return _scatter(op, views)
    if all(map(is_empty, op.results or op.operands)):
        return Step(op, Kind.ALONE, is_idle=True)
    if definition in _ALONG_ROWS:
        space = space_of(op.operands[0].type)
        return Step(op, Kind.ALONE if ZERO in space else Kind.ROWS, space, [*map(views.read, op.operands)])

    space = space_of((op.results or op.operands)[0].type)
    if definition is map_ or definition is copy:
        operands = [_read(views, value, space) for value in op.operands]
        return Step(op, Kind.ELEMENTS, space, operands, cost=0 if definition is copy else cost_of(op))
    if definition is indexed.assign:
        destination, value = map(views.read, op.operands)
        return Step(op, Kind.ELEMENTS, space, [value], write=destination)
    if definition is indexed.gather:
        x, *indices = op.operands
        point, lookups = _indexed(views, x, indices, space, f"at{number}")
        read = views.read(x).at(Place(point)) if is_virtual(x) else Read(x, Place(point))
        return Step(op, Kind.ELEMENTS, space, [read], lookups, cost=_LOOKUP)
    library = LibraryKernel.of(op)
    kind = Kind.LIBRARY if library and library.takes_epilogue and len(op.results) == 1 else Kind.ALONE
    return Step(op, kind, space, whole=[views.read(value).source for value in whole_inputs(op)])


def _scatter(op: Op, views: Views) -> Step:
    x, value, *indices = op.operands
    space = tuple(map(as_expr, broadcast(*[shape_of(own.type) for own in (value, *indices)])))
    if ZERO in space:
        return Step(op, Kind.ALONE, whole=[x], write=views.read(x), is_idle=True)
    point, lookups = _indexed(views, x, indices, space, "to")
    return Step(op, Kind.ELEMENTS, space, [_read(views, value, space)], lookups, [x], Read(x, Place(point)), _LOOKUP)

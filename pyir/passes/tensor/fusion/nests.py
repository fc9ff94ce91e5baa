"""Builds the nest of a group, from its stores back to its loads."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

from pyir import registry
from pyir.index.expr import ZERO, Expr, alone, index
from pyir.ir import ScalarType, Value
from pyir.ir.dominance import captured_by
from pyir.ops.tensor import TensorType, map_, reduce, rows, scalar_call
from pyir.passes.tensor.fusion.frames import Frame
from pyir.passes.tensor.fusion.loops import Loops, loops_for
from pyir.passes.tensor.fusion.places import Place, Point, composed, everywhere, kept
from pyir.passes.tensor.fusion.reads import Read, counted, is_empty, is_iota, lookups_in
from pyir.passes.tensor.fusion.steps import Kind, Step
from pyir.passes.tensor.nest import (
    Apply,
    Given,
    Index,
    Load,
    Lookup,
    Nest,
    Node,
    Reduce,
    Scalar,
    Scan,
    Sort,
    Store,
    Within,
)

# A chain of ops may be thousands long, so the methods that would recurse yield the reads that they need.
Building: TypeAlias = Generator[Read, Node, Node]

_ALONG_ROWS = {reduce: Reduce, rows.fold: Reduce, rows.scan: Scan, rows.sort: Sort}


def _stored(frame: Frame) -> list[tuple[Step, Read, bool]]:
    """Each store's step, where it goes, and whether it happens once a row."""
    stores = []
    for step, placement in frame.placed.items():
        if step.write is not None:
            stores.append((step, step.write.at(placement.place), placement.once_a_row))
            continue
        place, once_a_row = step.result_at(placement)
        stores += [(step, Read(value, place), once_a_row) for value in step.op.results if value in frame.outputs]
    return stores


def _loops(frame: Frame, stores: list[tuple[Step, Read, bool]]) -> Loops:
    if frame.kind > Kind.ROWS:
        return Loops(frame.space, everywhere(frame.space).point)
    reads = [read for _, read, _ in sorted(stores, key=lambda store: store[2])]
    reads += [Read(value, place) for value, places in frame.reads.items() for place in places]
    exprs = [counted(read) if is_iota(read.source) else read.offset for read in reads]
    exprs += [guard.at for read in reads for guard in read.place.guards]
    return loops_for(frame.space, tuple(dict.fromkeys(exprs)), keeps_last=frame.kind is Kind.ROWS)


@kept
def _without_lookups(offset: Expr) -> tuple[Expr, dict[Expr, Expr]]:
    """The rest, and the stride of each."""
    strides = {}
    for symbol in map(alone, lookups_in((offset,))):
        line = offset.split(symbol)
        assert line is not None, "fusion inlines into a gather only what has strides"
        strides[symbol], offset = line
    return offset, strides


class _Builder:
    def __init__(self, frame: Frame, steps: Iterable[Step], homes: Mapping[Value, Value], loops: Loops) -> None:
        self._frame, self._homes, self._loops = frame, homes, loops
        self._makers = {value: step for step in steps if step.write is None for value in step.op.results}
        self._read: dict[Read, Node] = {}
        self._shared: dict[Hashable, Node] = {}
        self._lookups: dict[Expr, tuple[Node, Expr]] = {}
        self._symbols: dict[tuple[Node, Expr], Expr] = {}

    def _once(self, key: Hashable, make: Callable[..., Node], *fields: Any) -> Node:
        if key not in self._shared:
            self._shared[key] = make(*fields)
        return self._shared[key]

    def run(self, building: Building) -> Node:
        pending: list[tuple[Read | None, Building]] = [(None, building)]
        found: Any = None
        while pending:
            try:
                wanted = pending[-1][1].send(found)
            except StopIteration as done:
                if (read := pending.pop()[0]) is not None:
                    self._read[read] = done.value
                found = done.value
                continue
            if (found := self._read.get(wanted)) is None:
                pending.append((wanted, self._element(wanted)))
        node: Node = found
        return node

    def _scalar(self, value: Value) -> Node:
        return self._once(value if value.constant is None else value.constant, Scalar, value)

    def _element(self, read: Read) -> Building:
        source = read.source
        if read.paddings:
            (guards, other), inner = read.paddings[0], read._replace(paddings=read.paddings[1:])
            fields = (guards, (yield inner), self._scalar(other))
            return self._once((Within, *fields), Within, *fields)
        if not isinstance(source.type, TensorType):
            return self._scalar(source)
        if is_empty(source) and not lookups_in(read.place.point):
            return self._anything(source.type.elem)
        if is_iota(source):
            return self._once(counted(read), Index, counted(read))
        if (step := self._makers.get(source)) is None:
            access = (*self._access(read), read.place.guards)
            location = next((user.location for user in source.users), None)
            return self._once((Load, *access), Load, *access, location)
        if step.kind is not Kind.ELEMENTS:
            return (yield from self._result(step, step.op.results.index(source)))
        if step.op.definition is not map_:
            renamed = yield from self._looked_up(step, read.place)
            return (yield renamed(step.operands[0]))
        operands = []
        for operand in step.operands:
            operands.append((yield operand.at(read.place)))
        definition, attributes = scalar_call(step.op.attrs["op"], step.op.attrs["options"])
        applied = (definition, attributes, tuple(operands), source.type.elem, step.op.location)
        return self._once((definition, attributes.key, *operands), Apply, *applied)

    def _anything(self, element: ScalarType) -> Node:
        """For a row with no elements."""
        cast = registry.get("arith.cast")
        return Apply(cast, cast.bind_attrs({"to": element}), (Index(ZERO),), element)

    def _access(self, read: Read) -> tuple[Value, Expr, tuple[Lookup, ...]]:
        offset, strides = _without_lookups(read.offset)
        lookups = tuple(Lookup(*self._lookups[symbol], stride) for symbol, stride in strides.items())
        return self._homes.get(read.source, read.source), offset, lookups

    def _looked_up(self, step: Step, place: Place) -> Generator[Read, Node, Callable[[Read], Read]]:
        """The function that moves a read of the step's to `place`, with symbols for what is looked up there."""
        names = {}
        for symbol, read, extent in step.lookups:
            looked = (yield read.at(place)), extent
            (own,) = symbol.symbols
            if looked not in self._symbols:
                self._symbols[looked] = index(f"at[{len(self._symbols)}]", own.extent or extent)
                self._lookups[self._symbols[looked]] = looked
            names[own.text] = self._symbols[looked]

        def renamed(read: Read) -> Read:
            point: Point = tuple(at.replaced(names) for at in read.place.point) if names else read.place.point
            return read._replace(place=Place(point, read.place.guards)).at(place)

        return renamed

    def _result(self, step: Step, which: int) -> Building:
        """It has one place, and fusion has seen to it that all reads are there."""
        op, (*rows, column) = step.op, self._loops.axes
        if op.definition not in _ALONG_ROWS:
            return self._once(op, lambda: Given(op, which, column, rows=tuple(rows)))
        place = composed(self._frame.placed[step].place, Place(self._loops.point))
        operands = []
        for operand in step.operands:
            operands.append((yield operand.at(place)))
        captured = tuple(Scalar(value) for value in captured_by(*op.regions))
        return self._once((op, which), _ALONG_ROWS[op.definition], op, which, column, tuple(operands), captured)

    def store(self, step: Step, where: Read, once_a_row: bool) -> Building:
        outer = Place(self._loops.point)
        if step.write is None:
            where = where.at(outer)
            node = yield where
        else:
            place = composed(self._frame.placed[step].place, outer)
            renamed = yield from self._looked_up(step, place)
            where, node = renamed(step.write), (yield step.operands[0].at(place))
        access = (*self._access(where), where.place.guards, step.op.location)
        return Store(*access, node=node, combine=step.op.attrs.get("combine", "set"), once_a_row=once_a_row)


def nest_of(frame: Frame, steps: list[Step], homes: Mapping[Value, Value]) -> Nest | None:
    """Its stores are in the order of `steps`. None if it has none."""
    position = {step: place for place, step in enumerate(steps)}
    if not (stored := sorted(_stored(frame), key=lambda store: position[store[0]])):
        return None
    loops = _loops(frame, stored)
    builder = _Builder(frame, steps, homes, loops)
    stores = [builder.run(builder.store(*store)) for store in stored]
    named = [value for step in steps for value in (*[read.source for read in step.reads], *step.op.results)]
    order = [homes.get(value, value) for value in named]
    return Nest(loops.axes[:-1], loops.axes[-1], tuple(store for store in stores if isinstance(store, Store)), order)

"""A nest: one kernel's work as loops over indices, with every view resolved into an index expression.

`x.T * w / (x.T * w).sum(-1, keepdims=True)`, for an x of shape (64, m) and a w of shape (64,), is

    rows: i[0] < m    column: i[1] < 64
    t0 = Load(x, i[0] + i[1]*m)
    t1 = Load(w, i[1])
    t2 = Apply(mul, t0, t1)
    t3 = Reduce(sum, t2)                        # depends on i[0] alone
    Store(result, 64*i[0] + i[1], Apply(div, t2, t3))

Nodes are shared, compare by identity, and need no context: a load under padding carries its own guards. Arrays are
dense, and offsets count elements. Rows do not depend on each other. An array that is both loaded and stored is so at
one offset, which no two points share: an element may be written as soon as its own point has read it for the last time.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from pyir.index.expr import Expr, index
from pyir.ir import I64, Op, ScalarType, Value
from pyir.ir.graph import Attributes
from pyir.ir.location import Location
from pyir.registry import OpDef


class Axis(NamedTuple):
    """One loop."""

    name: str
    extent: Expr

    @property
    def index(self) -> Expr:  # type: ignore[override]
        """Zero, if the extent is one."""
        return index(self.name, self.extent)


class Guard(NamedTuple):
    """It holds where `0 <= at < extent`."""

    at: Expr
    extent: Expr


class Lookup(NamedTuple):
    """An index that is data: it adds `node * stride` to an offset, and if negative counts back from `extent`.

    Outside the extent it is an error, unless a guard of its access fails.
    """

    node: Node
    extent: Expr
    stride: Expr


@attrs.frozen(eq=False, slots=False)
class Node:
    """A number at each point of the nest."""

    @property
    def element(self) -> ScalarType:
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The nodes that it is computed from."""
        return ()

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """The index expressions that it holds itself."""
        return ()

    def __attrs_post_init__(self) -> None:
        self.depends_on  # noqa: B018  (found now, from the inputs', so that a long chain needs no recursion)

    @functools.cached_property
    def depends_on(self) -> frozenset[str]:
        """The names of the axes along which it changes."""
        own = [symbol.text for expr in self.expressions for symbol in expr.symbols if symbol.extent is not None]
        return frozenset(own).union(*[node.depends_on for node in self.inputs])


@attrs.frozen(eq=False, slots=False)
class Scalar(Node):
    """A scalar parameter of the formula, or a constant: then `value.constant` is not None."""

    value: Value

    @property
    def element(self) -> ScalarType:
        return self.value.type.element


@attrs.frozen(eq=False, slots=False)
class Index(Node):
    """An expression in indices and sizes, as an i64."""

    expr: Expr

    @property
    def element(self) -> ScalarType:
        return I64

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.expr,)


@attrs.frozen(eq=False, slots=False)
class Apply(Node):
    """A scalar op."""

    definition: OpDef
    attributes: Attributes
    operands: tuple[Node, ...]
    type: ScalarType
    location: Location | None = None

    @property
    def element(self) -> ScalarType:
        return self.type

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.operands


@attrs.frozen(eq=False, slots=False)
class Access(Node):
    """Of the element at `offset` plus what is looked up. Where a guard fails, memory must not be touched."""

    array: Value
    offset: Expr
    looked_up: tuple[Lookup, ...] = ()
    guards: tuple[Guard, ...] = ()
    location: Location | None = None

    @property
    def element(self) -> ScalarType:
        return self.array.type.element

    @property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(lookup.node for lookup in self.looked_up)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        lookups = [expr for lookup in self.looked_up for expr in lookup[1:]]
        return (self.offset, *lookups, *[expr for guard in self.guards for expr in guard])


@attrs.frozen(eq=False, slots=False)
class Load(Access):
    """Where a guard fails it may give any number."""


@attrs.frozen(eq=False, slots=False)
class Store(Access):
    """It happens at each point, or with `once_a_row` for each row. `combine` is set, add, max or min.

    Only with `looked_up` can two points reach one element.
    """

    node: Node = attrs.field(kw_only=True)
    combine: str = attrs.field(default="set", kw_only=True)
    once_a_row: bool = attrs.field(default=False, kw_only=True)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.node, *super().inputs)


@attrs.frozen(eq=False, slots=False)
class Within(Node):
    """Padding: `node` where all guards hold, else `other`. The loads under `node` have these guards already."""

    guards: tuple[Guard, ...]
    node: Node
    other: Node

    @property
    def element(self) -> ScalarType:
        return self.node.element

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.node, self.other

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return tuple(expr for guard in self.guards for expr in guard)


@attrs.frozen(eq=False, slots=False)
class Result(Node):
    """The result number `which` of a tensor op. Those of one op with the same `operands` are computed together.

    `captured` holds the scalars that the op's regions read from outside.
    """

    op: Op
    which: int
    column: Axis
    operands: tuple[Node, ...] = ()
    captured: tuple[Scalar, ...] = ()

    @property
    def element(self) -> ScalarType:
        return self.op.results[self.which].type.element

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (*self.operands, *self.captured)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.column.index,)


@attrs.frozen(eq=False, slots=False)
class Reduce(Result):
    """`tensor.reduce` or `tensor.fold` over the whole column, even of operands that do not change along it."""

    @functools.cached_property
    def depends_on(self) -> frozenset[str]:
        return frozenset().union(*[node.depends_on for node in self.operands]) - {self.column.name}


@attrs.frozen(eq=False, slots=False)
class Scan(Result):
    """`tensor.scan` along the column."""


@attrs.frozen(eq=False, slots=False)
class Sort(Result):
    """`tensor.sort` of the whole column. With a `count`, guards keep the stores from the columns after it."""


@attrs.frozen(eq=False, slots=False)
class Given(Result):
    """What a library's kernel computes, such as the sums of a product. The nest's axes are that result's axes."""

    rows: tuple[Axis, ...] = attrs.field(kw_only=True)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return tuple(axis.index for axis in (*self.rows, self.column))


def in_order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """`roots` and all that they are computed from, short of what is `known`: each once, and after its inputs."""
    ordered: dict[Node, None] = {}
    pending: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while pending:
        node, inputs = pending[-1]
        if (unseen := next((own for own in inputs if own not in ordered and own not in known), None)) is not None:
            pending.append((unseen, iter(unseen.inputs)))
            continue
        pending.pop()
        if node is not None:
            ordered[node] = None
    return list(ordered)


@attrs.frozen(eq=False, slots=False)
class Nest:
    """`rows` are outermost first, and there may be none. The column is the axis that is reduced, if one is.

    Nests with one `key` differ only in their `arguments`, so one kernel serves them all.
    """

    rows: tuple[Axis, ...]
    column: Axis
    stores: tuple[Store, ...]
    order: Sequence[Value] = ()  # in which the formula names its arguments

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """The stores too. Each comes after its inputs."""
        return in_order(self.stores)

    @functools.cached_property
    def arguments(self) -> list[Value]:
        """The arrays and then the scalar parameters that the nodes name, each once."""
        arrays = [node.array for node in self.nodes if isinstance(node, Access)]
        scalars = [node.value for node in self.nodes if isinstance(node, Scalar) and node.value.constant is None]
        return list(dict.fromkeys([*arrays, *scalars]))

    @property
    def parameters(self) -> list[Value]:
        """The same in `order`, as a kernel takes them."""
        named = set(self.arguments)
        return list(dict.fromkeys([*[value for value in self.order if value in named], *self.arguments]))

    @functools.cached_property
    def sizes(self) -> list[str]:
        """The named sizes in its extents and expressions."""
        extents = [axis.extent for axis in (*self.rows, self.column)]
        symbols = {
            s for expr in (*extents, *[e for node in self.nodes for e in node.expressions]) for s in expr.symbols
        }
        return sorted(symbol.text for symbol in symbols if symbol.extent is None)

    @functools.cached_property
    def key(self) -> Hashable:
        """It leaves out what the op of a `Given` reads."""
        numbers: dict[Node | Value | Op, int] = {value: place for place, value in enumerate(self.arguments)}
        described: list[tuple[object, ...]] = []
        for number, node in enumerate(self.nodes):
            numbers[node] = number
            inputs = tuple(numbers[own] for own in node.inputs)
            described.append((type(node), node.element, inputs, node.expressions, _details(node, numbers)))
        return self.rows, self.column, tuple(described)


def _details(node: Node, numbers: dict[Node | Value | Op, int]) -> Hashable:
    """What tells nodes of one class apart, besides their inputs and expressions."""
    match node:
        case Scalar(value=value):
            return numbers[value] if value.constant is None else value.constant
        case Apply():
            return node.definition, node.attributes.key
        case Store():
            return numbers[node.array], node.array.type, node.combine, node.once_a_row
        case Load():
            return numbers[node.array], node.array.type
        case Result(op=op):
            values = {scalar.value: place for place, scalar in enumerate(node.captured)}
            return numbers.setdefault(op, numbers[node]), node.which, op_key(op, values)
    return None


def op_key(op: Op, values: dict[Value, int] | None = None) -> Hashable:
    """The op and what its regions hold. `values` numbers those that they may read, and gains their own."""
    values = {} if values is None else values
    inner: list[Hashable] = []
    for region in op.regions:
        values.update({value: len(values) + place for place, value in enumerate(region.args)})
        for own in region:
            inner.append(
                (tuple(values.get(operand, operand) for operand in own.operands), own.absent, op_key(own, values))
            )
            values.update({value: len(values) + place for place, value in enumerate(own.results)})
        inner.append(None)
    attributes = tuple(key for name, key in zip(op.attrs, op.attrs.key, strict=True) if name != "group")
    return op.definition, attributes, tuple(inner)

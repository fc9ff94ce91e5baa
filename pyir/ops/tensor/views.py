"""Tensors whose elements are another's, found by an index expression, or are such an expression."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence

import attrs

from pyir.index.expr import Expr, Like
from pyir.index.expr_text import point_in
from pyir.index.views import View
from pyir.ir import I64, DeduceError, Kernel, Op, Type, Value
from pyir.ir.constant import Array
from pyir.ir.interfaces import Interface
from pyir.ops.tensor.machine import TensorMachine
from pyir.ops.tensor.ops import GROUP, TENSOR, TENSOR_OR_SCALAR, define
from pyir.ops.tensor.shapes import Shape, Size, TensorType, as_expr, as_size, shape_of
from pyir.registry import SCALAR, Arg, Attr

SHAPE = Attr("shape", tuple, description="Of the result")


class IndexMap(Interface):
    """Each element of the op's result is one of `source`. Such an op is never a copy, and fusion goes through it."""

    def source(self) -> Value:
        return self.op.operands[0]

    @abc.abstractmethod
    def index(self, at: Sequence[Expr]) -> Sequence[Like]:
        """Where in the source the result's element `at` lies."""

    def other(self) -> Value | None:
        """The scalar that stands for what lies outside the source. With none, no index may lie there."""
        return None


def attributes_of(view: View) -> dict[str, Shape]:
    """Those of a `tensor.view`, or with one index of a `tensor.iota`."""
    return {"shape": tuple(map(as_size, view.shape)), "index": tuple(map(as_size, view.index))}


def _point(shape: Shape) -> tuple[Expr, ...]:
    return tuple(point_in([*map(as_expr, shape)]))


@define(
    "tensor.view",
    args=[
        Arg("x", "The source", TENSOR_OR_SCALAR),
        Arg("other", "What lies outside it; with none, no index may", SCALAR, optional=True, like="x"),
    ],
    attrs=[SHAPE, Attr("index", tuple, description="For each axis of x, an expression in i[0], i[1]..."), GROUP],
    pure=True,
)
def view(x: Type, other: Type | None, *, shape: Shape, index: Shape, group: int | None) -> TensorType:
    """result[i] = x[index]. It reshapes, transposes, slices, broadcasts and pads: x[::2].T is ["2*i[1]", "i[0]"]."""
    result = TensorType(x.element, shape)
    if len(index) != len(shape_of(x)) or not all(isinstance(at, int | str) for at in index):
        raise DeduceError(f"index needs an expression for each of {len(shape_of(x))} axes, got {index}")
    if other not in (None, x.element):
        raise DeduceError(f"other must be {x.element}, got {other}")
    for at in index:
        as_expr(at, _point(result.shape))
    return result


@view.implements
class _View(IndexMap):
    def index(self, at: Sequence[Expr]) -> Sequence[Like]:
        return [as_expr(own, tuple(at)) for own in self.op.attrs["index"]]

    def other(self) -> Value | None:
        return self.op.operand("other")


@define(
    "tensor.expand_dims",
    args=[Arg("x", "The tensor", TENSOR)],
    attrs=[Attr("axes", tuple, description="Where the new axes stand in the result, in rising order"), GROUP],
    pure=True,
)
def expand_dims(x: TensorType, *, axes: tuple[int, ...], group: int | None) -> TensorType:
    """The same elements, with new axes of size 1."""
    shape: list[Size] = list(x.shape)
    previous = -1
    for axis in axes:
        if type(axis) is not int or not previous < axis <= len(shape):
            raise DeduceError(f"axes must rise and lie from 0 to {len(x.shape) + len(axes) - 1}, got {axes}")
        shape.insert(axis, 1)
        previous = axis
    return TensorType(x.elem, shape)


@expand_dims.implements
class _Expanded(IndexMap):
    def index(self, at: Sequence[Expr]) -> Sequence[Like]:
        return [own for axis, own in enumerate(at) if axis not in self.op.attrs["axes"]]


@define(
    "tensor.iota",
    attrs=[SHAPE, Attr("index", tuple, description="One expression in i[0], i[1]... and in sizes"), GROUP],
    pure=True,
)
def iota(*, shape: Shape, index: Shape, group: int | None) -> TensorType:
    """result[i] = index, as an i64. It counts, and makes a number of a size."""
    result = TensorType(I64, shape)
    if len(index) != 1 or not isinstance(index[0], int | str):
        raise DeduceError(f"index must hold one expression, got {index}")
    as_expr(index[0], _point(result.shape))
    return result


@iota.evaluate
def _(sim: TensorMachine, *, shape: Shape, index: Shape, group: int | None) -> Array:
    return sim.indices(index[0], shape)


def with_sizes(shape: Shape, values: Mapping[str, Expr], point: tuple[Expr, ...] = ()) -> Shape:
    """An index is simplified even if it has none of the names, as its point's extents may have had them."""

    def given(size: Size) -> Size:
        expr = as_expr(size, point)
        return as_size(expr.with_sizes(values)) if point or any(s.text in values for s in expr.symbols) else size

    return tuple(map(given, shape))


def give_sizes_to(holder: Op | Value, values: Mapping[str, Expr]) -> None:
    """To a value's type, or to an op's result types and its attributes `shape` and `index`."""
    for value in [holder] if isinstance(holder, Value) else holder.results:
        if isinstance(value.type, TensorType):
            value.type = TensorType(value.type.elem, with_sizes(value.type.shape, values))
    if isinstance(holder, Op) and holder.results and isinstance(type := holder.results[0].type, TensorType):
        own = holder.attrs
        names = [name for name in ("shape", "index") if isinstance(own.get(name), tuple)]
        changed = {name: with_sizes(own[name], values, _point(type.shape) if name == "index" else ()) for name in names}
        holder.attrs = holder.definition.bind_attrs({**own, **changed}) if changed else own


def give_sizes(formula: Kernel, sizes: Mapping[str, Size]) -> None:
    """Put these sizes in the place of their names, in all of a formula."""
    values = {name: as_expr(size) for name, size in sizes.items()}
    for holder in (*formula.body.args, *formula.body) if values else ():
        give_sizes_to(holder, values)
    formula.params = [attrs.evolve(p, type=v.type) for p, v in zip(formula.params, formula.body.args, strict=True)]

"""Tensors that a library's kernel reads where they lie.

Head h of a projection, `y.reshape(n, 9, 64).transpose(1, 0, 2)[h]`, lies in y at `64*h + 576*row + column`. That is a
start, which may be any expression in the other indices, and a stride for each axis that a tile walks along.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import attrs

from pyir.index.expr import ZERO, Expr, dense_strides, flat
from pyir.ir import ScalarType, Value
from pyir.ops.tensor import TensorType, shape_of
from pyir.ops.tensor.shapes import extents
from pyir.ops.tensor.views import IndexMap
from pyir.passes.tensor.nest import Axis
from pyir.passes.tensor.stage import temporary


def has_indices(expr: Expr) -> bool:
    return any(symbol.extent is not None for symbol in expr.symbols)


@attrs.frozen
class Place:
    """Where in a dense array the element at each point lies."""

    array: Value
    offset: Expr

    def replaced(self, indices: Mapping[str, Expr]) -> Place:
        return Place(self.array, self.offset.replaced(indices))

    def along(self, axes: Sequence[Axis]) -> Strided | None:
        """With a stride for each of `axes`, if there are such."""
        start, strides = self.offset, []
        for axis in axes:
            parts = (ZERO, start) if axis.index == ZERO else start.split(axis.index)
            if parts is None or has_indices(parts[0]):
                return None
            strides.append(parts[0])
            start = parts[1]
        return Strided(self.array, start, tuple(axis.extent for axis in axes), tuple(strides))


@attrs.frozen
class Strided:
    """Elements of a dense array. Only `start` may hold indices."""

    array: Value
    start: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]

    @staticmethod
    def temporary(element: ScalarType, shape: Sequence[Expr]) -> Strided:
        return Strided(temporary(element, shape), ZERO, tuple(shape), tuple(dense_strides(shape)))


def places_of(tensor: Value, point: Sequence[Expr]) -> list[Place]:
    """The element at `point`, in each tensor that this one is a view of and then in itself. Axes of 1 broadcast."""
    shape = shape_of(tensor.type)
    own = [ZERO if size == 1 else at for size, at in zip(shape, point[len(point) - len(shape) :], strict=True)]
    return [*_through_views(tensor, own)][::-1]


def _through_views(tensor: Value, point: Sequence[Expr]) -> Iterator[Place]:
    while True:
        yield Place(tensor, flat(point, dense_strides(extents(tensor.type))))
        view = IndexMap.of(tensor.op)
        if view is None or view.other() is not None or 0 in shape_of(tensor.type):
            return
        if not isinstance(view.source().type, TensorType):
            return
        tensor, point = view.source(), [*map(Expr.of, view.index(point))]


def deepest(places: Sequence[Place], axes: Sequence[Axis]) -> Place:
    """The first of `places_of` a tensor that has strides along `axes`. The tensor itself always has."""
    return next(place for place in places if place.along(axes) is not None)

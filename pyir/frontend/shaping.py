"""The functions that give a tensor's elements another shape or order. None of them moves an element."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyir.frontend.axes import count, counts, listed, one_axis, some_axes
from pyir.frontend.catalog import FUNCTIONS, public
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, tensor_of
from pyir.frontend.selection import broadcasting, common_shape, copy_of, extents, reshape_is_view, view_of
from pyir.frontend.traced import Tensor, precise_value, value_of
from pyir.index import views
from pyir.index.expr import Expr
from pyir.ir import Array, UsageError
from pyir.ir.errors import unknown_name


def _new_shape(source: Sequence[Expr], given: Any) -> list[Expr]:
    """With its -1 worked out, and in such names that its count of elements is plainly the source's."""
    sizes = level().sizes
    shape = [sizes.expr(size, "a size") for size in listed(given)]
    problem = f"a {level().noun} of shape {sizes.text(source)} cannot be reshaped to {sizes.text(shape)}"
    unknown = [axis for axis, size in enumerate(shape) if not sizes.is_at_least(size, 0)]
    known = Expr.of(math.prod(size for axis, size in enumerate(shape) if axis not in unknown))
    total = Expr.of(math.prod(source))
    if unknown:
        if len(unknown) > 1 or not sizes.is_equal(shape[unknown[0]], -1) or not sizes.is_at_least(known, 1):
            raise UsageError(problem)
        shape[unknown[0]] = total // known
    if sizes.value(total) != sizes.value(math.prod(shape)):
        raise UsageError(problem)
    if total == math.prod(shape):
        return shape
    if not sizes.value(total):
        return [Expr.of(sizes.fix(size)) for size in (*source, *shape)][len(source) :]
    for old, new in views.runs([*map(sizes.value, source)], [*map(sizes.value, shape)]):
        is_open = any(axis in unknown for axis in range(len(shape))[new])
        if is_open:
            others = Expr.of(math.prod(shape[axis] for axis in range(len(shape))[new] if axis not in unknown))
            shape[unknown[0]] = sizes.resolved(math.prod(source[old])) // sizes.resolved(others)
        if len(source[old]) == len(shape[new]) == 1 and sizes.is_equal(source[old][0], shape[new][0]):
            shape[new] = source[old]  # it may be a number only because Python was given one
        sizes.unify(math.prod(source[old]), math.prod(shape[new]))
    return shape


def _reshaped(x: Tensor, given: Any, order: str, *, only_if_dense: bool = False) -> Tensor:
    if order != "C":
        raise UsageError(f"only order='C' is supported, got {order!r:.40}; transpose first")
    shape = _new_shape(extents(x), given)
    view = level().reshaped(value_of(x), shape)
    return view_of(x, view) if reshape_is_view(x, shape, only_if_dense=only_if_dense) else copy_of(x, view)


@public()
def reshape(x: Any, shape: Any, order: str = "C") -> Tensor:
    """The same elements in row-major order. One size may be -1."""
    return _reshaped(as_tensor(x), shape, order)


@public()
def ravel(x: Any, order: str = "C") -> Tensor:
    """All elements along one axis."""
    return _reshaped(as_tensor(x), -1, order, only_if_dense=True)


@public()
def copy(x: Any) -> Tensor:
    """A tensor that later writes to x do not reach."""
    return tensor_of(precise_value(as_tensor(x)))


def array_of(numbers: Sequence[Any], dtype: Any = None) -> Array:
    try:
        return np.array(numbers, dtype)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"{numbers!r:.80} is no array: {error}") from None


@public("asanyarray")
def asarray(x: Any, dtype: Any = None) -> Tensor:
    """A number, lists of numbers, or an array from outside the function, as a tensor."""
    x = level().adopted(array_of(x)) if isinstance(x, list | tuple) else x
    tensor = as_tensor(x)
    converted: Tensor = tensor if dtype is None else FUNCTIONS["astype"](x, dtype)
    is_same = converted.dtype is tensor.dtype and converted.unrounded is tensor.unrounded
    return tensor[...] if is_same else converted


@public("permute_dims")
def transpose(x: Any, axes: Any = None) -> Tensor:
    """With its axes in this order, by default reversed."""
    source = as_tensor(x)
    order = range(source.ndim)[::-1] if axes is None else some_axes(source.ndim, axes)
    if len(order) != source.ndim:
        raise UsageError(f"axes must name each of {source.ndim} axes, got {axes}")
    return view_of(source, views.transposed(extents(source), order))


@public()
def swapaxes(x: Any, axis1: Any, axis2: Any) -> Tensor:
    """With two axes exchanged."""
    order = list(range(as_tensor(x).ndim))
    first, second = one_axis(len(order), axis1), one_axis(len(order), axis2)
    order[first], order[second] = second, first
    return transpose(x, order)


@public()
def matrix_transpose(x: Any) -> Tensor:
    """With the last two axes exchanged: `x.mT`."""
    return swapaxes(x, -1, -2)


@public()
def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    """With the axes `source` at the places `destination`, and the others in their order."""
    ndim = as_tensor(x).ndim
    moved, places = some_axes(ndim, listed(source)), some_axes(ndim, listed(destination))
    if len(moved) != len(places):
        raise UsageError(f"source and destination must name equally many axes, got {len(moved)} and {len(places)}")
    others = (axis for axis in range(ndim) if axis not in moved)
    return transpose(x, [moved[places.index(place)] if place in places else next(others) for place in range(ndim)])


@public()
def expand_dims(x: Any, axis: Any) -> Tensor:
    """With new axes of size 1 at these places of the result."""
    source = as_tensor(x)
    added = some_axes(source.ndim + len(listed(axis)), listed(axis))
    return view_of(source, views.expanded(extents(source), added))


@public()
def squeeze(x: Any, axis: Any = None) -> Tensor:
    """Without these axes of size 1, by default all such."""
    source, sizes = as_tensor(x), level().sizes
    shape, named = extents(source), some_axes(source.ndim, axis)
    ones = [own for own in named if sizes.unify(shape[own], 1)]
    if axis is not None and len(ones) < len(named):
        raise UsageError(f"only an axis of size 1 can be squeezed out, got axis={axis} of {sizes.text(shape)}")
    kept = [own for own in range(source.ndim) if own not in ones]
    view = views.View.of(
        [shape[own] for own in kept], lambda i: [0 if own in ones else i[kept.index(own)] for own in range(len(shape))]
    )
    return view_of(source, view)


@public()
def broadcast_to(x: Any, shape: Any) -> Tensor:
    """x, repeated along new first axes and those of size 1. It cannot be written."""
    source = as_tensor(x)
    view = broadcasting(value_of(source), counts(shape), "the shape {} does not broadcast to {}")
    return view_of(source, view, read_only="a broadcast tensor")


@public()
def broadcast_arrays(*tensors: Any) -> tuple[Tensor, ...]:
    """Each, broadcast to the shape that they have in common."""
    shape = [*map(level().sizes.number, common_shape([*map(as_tensor, tensors)]))]
    return tuple(broadcast_to(x, shape) for x in tensors)


@public()
def meshgrid(*lines: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each line along an axis of its own, and repeated along the others'. With "xy" the first two change places."""
    if indexing not in ("xy", "ij"):
        raise unknown_name("indexing", indexing, ("xy", "ij"))
    axes = list(range(len(lines)))
    places = [*axes[1::-1], *axes[2:]] if indexing == "xy" else axes
    spread = [expand_dims(ravel(x), [*set(axes) - {place}]) for x, place in zip(lines, places, strict=True)]
    return tuple(map(copy, broadcast_arrays(*spread)))


@public()
def flip(x: Any, axis: Any = None) -> Tensor:
    """In reverse order along these axes, by default all."""
    source = as_tensor(x)
    return view_of(source, views.flipped(extents(source), some_axes(source.ndim, axis)))


@public()
def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    """Moved on by `shift` along each axis; what leaves at the end comes back at the start."""
    result, sizes = copy(x), level().sizes
    if axis is None:
        line = roll(ravel(result), shift, 0)
        return copy_of(line, level().reshaped(value_of(line), extents(result)))
    shifts, axes = listed(shift), listed(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise UsageError(f"there are {len(shifts)} shifts for {len(axes)} axes")
    for by, each in zip(shifts, axes, strict=True) if len(shifts) == len(axes) else itertools.product(shifts, axes):
        own, distance = one_axis(result.ndim, each), sizes.expr(by, "a shift")
        if sizes.is_at_least(extents(result)[own], 1):
            result = copy_of(result, views.rolled(extents(result), own, distance))
    return result


def _emptied(x: Tensor, axis: int) -> Tensor:
    return copy_of(x, views.sliced(extents(x), axis, 0, 0))


@public()
def repeat(x: Any, repeats: Any, axis: Any = None) -> Tensor:
    """Each element so many times in a row, along an axis or of the flattened x. A list has a count for each."""
    source, sizes = (ravel(x) if axis is None else as_tensor(x)), level().sizes
    own, times = one_axis(source.ndim, 0 if axis is None else axis), counts(repeats, "repeats")
    if len(times) == 1:
        is_empty = not sizes.is_at_least(times[0], 1)
        return _emptied(source, own) if is_empty else copy_of(source, views.repeated(extents(source), own, times[0]))
    if not sizes.unify(extents(source)[own], len(times)):
        raise UsageError(f"there are {len(times)} repeats for {sizes.value(extents(source)[own])} elements")
    return source[(slice(None),) * own + ([at for at, each in enumerate(times) for _ in range(sizes.fix(each))],)]


@public()
def tile(x: Any, reps: Any) -> Tensor:
    """x, so many times over along each of the last axes."""
    times, sizes = counts(reps, "reps"), level().sizes
    result = copy(expand_dims(x, range(len(times) - as_tensor(x).ndim)))
    for axis, each in enumerate(times, result.ndim - len(times)):
        is_empty = not sizes.is_at_least(extents(result)[axis], 1)
        result = _emptied(result, axis) if is_empty else copy_of(result, views.tiled(extents(result), axis, each))
    return result


@public()
def diagonal(x: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    """As a new last axis, the elements (i, i + offset) of two axes. It cannot be written."""
    matrices, sizes = moveaxis(x, (axis1, axis2), (-2, -1)), level().sizes
    shift, (*_, rows, columns) = sizes.expr(offset, "offset"), extents(matrices)
    starts = (Expr.of(0), shift) if sizes.is_at_least(shift, 0) else (-shift, Expr.of(0))
    length = sizes.clamped(sizes.clamped(rows - starts[0], 0, rows), 0, sizes.clamped(columns - starts[1], 0, columns))
    return view_of(matrices, views.diagonal(extents(matrices), length, starts), read_only="a diagonal")


@public("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tensor:
    """Every window of that shape, with new last axes that go through one. It cannot be written."""
    result, widths, sizes = as_tensor(x), listed(window_shape), level().sizes
    axes = [one_axis(result.ndim, each) for each in (range(result.ndim) if axis is None else listed(axis))]
    if len(widths) != len(axes):
        raise UsageError(f"the window has {len(widths)} sizes for {len(axes)} axes")
    for own, given in zip(axes, widths, strict=True):
        shape, width = extents(result), count(given, "a window's size")
        if not sizes.is_at_least(shape[own], width):
            raise UsageError(f"a window of {sizes.value(width)} does not fit an axis of {sizes.value(shape[own])}")
        result = view_of(result, views.windows(shape, own, width), read_only="a view of windows")
    return result


FUNCTIONS.update(
    shape=lambda x: x.shape, ndim=lambda x: x.ndim, flipud=lambda x: flip(x, 0), fliplr=lambda x: flip(x, 1)
)

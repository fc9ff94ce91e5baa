"""Ops that move elements: gathers, scatters, and those that join, pad and repeat."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyir.frontend.torch.array import Array, agreeing, common_shape
from pyir.frontend.torch.sizes import Layout, Unsupported, view_of
from pyir.frontend.torch.table import Call, lowers
from pyir.index import views
from pyir.index.expr import Expr, Like, maximum
from pyir.index.views import View
from pyir.ir import I1
from pyir.ops.tensor import indexed
from pyir.ops.tensor.views import attributes_of, iota

_COMBINES = {None: "set", "add": "add", "sum": "add", "amax": "max", "amin": "min"}


def _gathered(x: Array, indices: Sequence[Array]) -> Array:
    return x.draft.emit(indexed.gather, x, *agreeing(indices))


def _scattered(x: Array, value: Array, indices: Sequence[Array], combine: str = "set") -> Array:
    if 0 in common_shape(indices):
        return x
    if x.type is I1 and combine != "set":
        raise Unsupported("it combines bools")
    return x.draft.emit(indexed.scatter, x, *agreeing([value.to(x.type), *indices]), combine=combine)


def _with_an_axis(x: Array) -> Array:
    return x if x.ndim else x.reshape(1)


def _advanced(x: Array, given: Sequence[Array | None]) -> list[Array]:
    """An index for each axis of x, by NumPy's rule: those given stay in their place if they are neighbours."""
    picked = {axis: index.as_index() for axis, index in enumerate(given) if index is not None}
    passed = [axis for axis in range(x.ndim) if axis not in picked]
    before = min(picked) if max(picked) - min(picked) < len(picked) else 0
    sizes = [x.shape[axis] for axis in passed]
    shape = (*sizes[:before], *common_shape(list(picked.values())), *sizes[before:])
    places = [*range(before), *range(len(shape) - len(passed) + before, len(shape))]
    indices = {axis: x.draft.positions(shape, place) for axis, place in zip(passed, places, strict=True)}
    indices |= {axis: index.reshape(*index.shape, *[1] * (len(passed) - before)) for axis, index in picked.items()}
    return [indices[axis] for axis in range(x.ndim)]


def _at_axis(x: Array, dim: int, index: Array) -> list[Array]:
    return _advanced(x, [*[None] * (dim % x.ndim), _with_an_axis(index)])


def _along(dim: int, index: Array) -> list[Array]:
    """For `gather` and `scatter`, whose index has all the axes."""
    axes = range(index.ndim)
    return [index.as_index() if axis == dim % index.ndim else index.draft.positions(index.shape, axis) for axis in axes]


@lowers("index _unsafe_index")
def _(call: Call, x: Array, indices: Sequence[Array | None]) -> Array:
    return _gathered(x, _advanced(x, indices))


@lowers("embedding")
def _(call: Call, table: Array, ids: Array, *how_to_train: Any) -> Array:
    return _gathered(table, _advanced(table, [ids]))


@lowers("index_select")
def _(call: Call, x: Array, dim: int, index: Array) -> Array:
    x = _with_an_axis(x)
    return _gathered(x, _at_axis(x, dim, index)).reshape(*call.shape)


@lowers("gather")
def _(call: Call, x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    return _gathered(_with_an_axis(x), _along(dim, _with_an_axis(index))).reshape(*call.shape)


@lowers("index_put _unsafe_index_put")
def _(call: Call, x: Array, indices: Sequence[Array | None], value: Array, accumulate: bool = False) -> Array:
    *skipped, last = indices
    if last is not None and last.type is I1 and not any(skipped) and set(value.shape) <= {1}:
        mask = last.reshape(*last.shape, *[1] * (x.ndim - len(skipped) - last.ndim))
        return mask.where(x + value.reshape() if accumulate else value.reshape().to(x.type), x)
    at = _advanced(x, indices)
    value = value.reshape(*value.shape[max(value.ndim - len(common_shape(at)), 0) :])
    return _scattered(x, value, at, "add" if accumulate else "set")


@lowers("index_copy")
def _(call: Call, x: Array, dim: int, index: Array, value: Array) -> Array:
    x = _with_an_axis(x)
    return _scattered(x, value, _at_axis(x, dim, index)).reshape(*call.shape)


@lowers("scatter")
def _scatter(call: Call, x: Array, dim: int, index: Array, value: Any, reduce: str | None = None) -> Array:
    if reduce not in _COMBINES:
        raise Unsupported(f"a scatter cannot combine by {reduce}")
    if 0 in index.shape:
        return x
    index, value = _with_an_axis(index), call.operand(value)
    corner = value.view(views.whole(index.shape)) if value.ndim else value
    return _scattered(_with_an_axis(x), corner, _along(dim, index), _COMBINES[reduce]).reshape(*call.shape)


@lowers("scatter_add")
def _(call: Call, x: Array, dim: int, index: Array, value: Array) -> Array:
    return _scatter(call, x, dim, index, value, "add")


@lowers("scatter_reduce")
def _(call: Call, x: Array, dim: int, index: Array, value: Array, reduce: str, include_self: bool = True) -> Array:
    if not include_self:
        x = _scatter(call, x, dim, index, 0 if reduce == "sum" else value)
    return _scatter(call, x, dim, index, value, reduce)


def _written(x: Array, value: Array, region: View) -> Array:
    """x with `value` in one of its views. As a scatter it touches nothing else, if x is assigned in the end."""
    indices = [x.draft.emit(iota, **attributes_of(View(region.shape, (own,)))) for own in region.index]
    return _scattered(x, value.broadcast(region.shape), indices)


def _from_the_front(call: Call, at: Any, length: Like) -> Like:
    """The comparison is torch's, which then guards on it."""
    return call.size(at) + length if at < 0 else call.size(at)


@lowers("slice_scatter")
def _(call: Call, x: Array, value: Array, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Array:
    first = maximum(_from_the_front(call, 0 if start is None else start, x.shape[dim]), 0)
    if value.shape == x.shape:
        return value
    return _written(x, value, views.sliced(x.shape, dim % x.ndim, first, value.shape[dim], call.size(step)))


@lowers("select_scatter")
def _(call: Call, x: Array, value: Array, dim: int, index: Any) -> Array:
    return _written(x, value, views.selected(x.shape, dim % x.ndim, _from_the_front(call, index, x.shape[dim])))


@lowers("diagonal_scatter")
def _(call: Call, x: Array, value: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    pair = [dim1 % x.ndim, dim2 % x.ndim]
    last = views.transposed(x.shape, [axis for axis in range(x.ndim) if axis not in pair] + pair)
    return _written(x, value, last.then(views.diagonal(last.shape, value.shape[-1], (max(-offset, 0), max(offset, 0)))))


@lowers("as_strided_scatter")
def _(call: Call, x: Array, value: Array, shape: Any, strides: Any, offset: Any = None) -> Array:
    whole = call.draft.symbols.layout(call.fakes[0])
    part = Layout(value.shape, tuple(map(call.size, strides)), call.size(offset or 0), ())
    if whole.offset != 0 or not whole.holds(part):
        raise Unsupported("it may reach outside its operand")
    return _written(x, value, view_of(whole, part))


@lowers("cat prims::cat")
def _(call: Call, parts: Sequence[Array], dim: int = 0) -> Array:
    axis = dim % len(call.shape)
    start: Like = 0
    joined = None
    for part in (part for part in parts if 0 not in part.shape):
        padded = part.to(call.type).view(views.sliced(call.shape, axis, -start, call.shape[axis]), other=0)
        joined = padded if joined is None else (call.draft.positions(call.shape, axis) < start).where(joined, padded)
        start += part.shape[axis]
    return joined or call.operand(0)


@lowers("constant_pad_nd")
def _(call: Call, x: Array, widths: Sequence[Any], value: Any = 0) -> Array:
    before = [*[0] * x.ndim, *map(call.size, widths[-2::-2])][len(widths) // 2 :]
    return x.view(View.of(call.shape, lambda at: map(Expr.__sub__, at, before)), other=value)


@lowers("flip prims::rev")
def _(call: Call, x: Array, dims: Sequence[int]) -> Array:
    return x.view(views.flipped(x.shape, [dim % max(x.ndim, 1) for dim in dims]))


@lowers("repeat")
def _(call: Call, x: Array, times: Sequence[Any]) -> Array:
    return x.view(View.of(call.shape, lambda at: map(Expr.__mod__, at[len(at) - x.ndim :], x.shape)))


@lowers("prims::reshape prims::collapse")
def _(call: Call, x: Array, *args: Any) -> Array:
    return x.reshape(*call.shape)

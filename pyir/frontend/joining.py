"""The functions that cut a tensor into views, join tensors, or put a border round one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from pyir.frontend.axes import count, counts, listed, one_axis
from pyir.frontend.catalog import public
from pyir.frontend.elementwise import where
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, converted, tensor_of
from pyir.frontend.precision import selecting_type
from pyir.frontend.selection import copy_of, extents, iota, view_of
from pyir.frontend.shaping import copy, expand_dims, ravel
from pyir.frontend.traced import Tensor, precise_value
from pyir.index import views
from pyir.index.expr import Expr, maximum, minimum
from pyir.index.expr_text import point_in
from pyir.ir import UsageError
from pyir.ir.errors import unknown_name

_MOST_PARTS = 1 << 16
_BORDERS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "edge": lambda i, n: minimum(maximum(i, 0), n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: minimum(i % (2 * n - 2), -i % (2 * n - 2)),
    "symmetric": lambda i, n: minimum(i % (2 * n), (-1 - i) % (2 * n)),
}


def _parts(x: Any, cuts: Any, axis: Any, *, must_be_equal: bool) -> list[Tensor]:
    source, sizes = as_tensor(x), level().sizes
    own = one_axis(source.ndim, axis)
    if isinstance(cuts, list | tuple | range):
        ends = itertools.pairwise([0, *cuts, None])
        return [source[(slice(None),) * own + (slice(start, stop),)] for start, stop in ends]
    parts, length = sizes.fix(count(cuts, "the number of parts")), extents(source)[own]
    if not 1 <= parts <= _MOST_PARTS or (must_be_equal and sizes.value(length) % parts):
        raise UsageError(f"an axis of {sizes.value(length)} cannot be split into {parts} equal parts")
    longer = sizes.value(length) % parts
    sizes.unify(length, length // parts * parts + longer)
    share = sizes.resolved(length // parts)
    spans = [(part * share + min(part, longer), share + (part < longer)) for part in range(parts)]
    return [view_of(source, views.sliced(extents(source), own, *span)) for span in spans]


@public()
def split(x: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    """Views of x: so many equal parts, or the parts between these indices."""
    return _parts(x, indices_or_sections, axis, must_be_equal=True)


@public()
def array_split(x: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    """`split`, whose first parts are one longer where they cannot all be equal."""
    return _parts(x, indices_or_sections, axis, must_be_equal=False)


@public()
def unstack(x: Any, *, axis: Any = 0) -> tuple[Tensor, ...]:
    """A view for each index along an axis."""
    source = as_tensor(x)
    own = one_axis(source.ndim, axis)
    length = level().sizes.fix(extents(source)[own])
    return tuple(view_of(source, views.selected(extents(source), own, at)) for at in range(length))


def _tensors(given: Any) -> list[Tensor]:
    if not isinstance(given, list | tuple | Tensor) or not len(given):
        raise UsageError(f"it needs a list or a tuple of one or more tensors, got {given!r:.80}")
    return [*map(as_tensor, given)]


@public("concat")
def concatenate(tensors: Any, axis: Any = 0) -> Tensor:
    """One after the other along an axis, or all flattened."""
    parts, sizes = [*map(ravel, _tensors(tensors))] if axis is None else _tensors(tensors), level().sizes
    own, type = one_axis(parts[0].ndim, 0 if axis is None else axis), selecting_type(*parts)
    for part in parts[1:]:
        pairs = [pair for each, pair in enumerate(zip(extents(parts[0]), extents(part), strict=False)) if each != own]
        if part.ndim != parts[0].ndim or not all(sizes.unify(*pair) for pair in pairs):
            shapes = " and ".join(sizes.text(extents(each)) for each in (parts[0], part))
            raise UsageError(f"the shapes {shapes} must be equal apart from axis {own}")
    *starts, total = itertools.accumulate((extents(part)[own] for part in parts), initial=Expr.of(0))
    shape = views.sliced(extents(parts[0]), own, 0, total).shape
    position, result = iota(shape, point_in(shape)[own]), None
    for part, start in zip(parts, starts, strict=True):
        if result is None or extents(part)[own].terms:
            spread = views.sliced(shape, own, -start, total)
            placed = tensor_of(level().view(converted(part, type), spread, level().number(0, type)))
            result = placed if result is None else where(position < iota((), start), result, placed)
    return copy(result)


@public()
def stack(tensors: Any, axis: Any = 0) -> Tensor:
    """Tensors of one shape, along a new axis."""
    parts, sizes = _tensors(tensors), level().sizes
    for part in parts[1:]:
        if sizes.text(extents(part)) != sizes.text(extents(parts[0])):
            shapes = " and ".join(sizes.text(extents(each)) for each in (parts[0], part))
            raise UsageError(f"the shapes {shapes} must be equal")
    return concatenate([expand_dims(part, [axis]) for part in parts], axis)


def _with_axes(tensors: Any, ndim: int) -> list[Tensor]:
    return [expand_dims(part, range(ndim - part.ndim)) for part in _tensors(tensors)]


@public()
def vstack(tensors: Any) -> Tensor:
    """One under the other."""
    return concatenate(_with_axes(tensors, 2))


@public()
def hstack(tensors: Any) -> Tensor:
    """Side by side."""
    parts = _with_axes(tensors, 1)
    return concatenate(parts, min(parts[0].ndim - 1, 1))


@public()
def append(x: Any, values: Any, axis: Any = None) -> Tensor:
    """`concatenate` of the two."""
    return concatenate([x, values], axis)


def _pairs(given: Any, ndim: int, what: str) -> list[list[Any]]:
    """What goes before and after each axis, from one for all, a pair for all, or one or a pair for each."""
    rows = [*map(listed, given)] if any(isinstance(row, list | tuple) for row in listed(given)) else [listed(given)]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise UsageError(f"{what} must be a number, a pair, or a pair for each of {ndim} axes, got {given!r:.80}")
    return [[row[0], row[-1]] for row in (rows * ndim)[:ndim]]


def _filled(x: Tensor, axis: int, before: Expr, after: Expr, number: Any) -> Tensor:
    if isinstance(number, Tensor):
        raise UsageError("constant_values must be numbers; concatenate pads with a tensor")
    value, shape = precise_value(x), extents(x)
    view = views.sliced(shape, axis, -before, before + shape[axis] + after)
    other = converted(number, value.type.element)
    return tensor_of(level().view(value, view, other)) if (before + after).terms else x


def _bordered(x: Tensor, axis: int, before: Expr, after: Expr, mode: str) -> Tensor:
    shape, sizes = extents(x), level().sizes
    if not sizes.is_at_least(shape[axis], 1):
        if sizes.is_at_least(before + after, 1):
            raise UsageError(f"axis {axis} is empty, so it can only be padded with a constant")
        return x
    border = _BORDERS["edge" if mode == "reflect" and not sizes.is_at_least(shape[axis], 2) else mode]
    view = views.along(shape, axis, before + shape[axis] + after, lambda i: border(i - before, shape[axis]))
    return copy_of(x, view) if (before + after).terms else x


@public()
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """With a border of a constant, or by the mode "edge", "wrap", "reflect" or "symmetric"."""
    if mode not in ("constant", *_BORDERS):
        raise unknown_name("mode", mode, ("constant", *_BORDERS))
    result, none = copy(x), Expr.of(0)
    widths, numbers = _pairs(pad_width, result.ndim, "pad_width"), _pairs(constant_values, result.ndim, "the constants")
    for axis, (width, (first, last)) in enumerate(zip(widths, numbers, strict=True)):
        before, after = counts(width, "a width")
        if mode != "constant":
            result = _bordered(result, axis, before, after, mode)
        elif first is last:
            result = _filled(result, axis, before, after, first)
        else:
            result = _filled(_filled(result, axis, before, none, first), axis, none, after, last)
    return result

"""`x[index]` and `x[index] = value` by NumPy's rules, and the functions that are spellings of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyir.frontend import arrays, elementwise
from pyir.frontend.axes import one_axis
from pyir.frontend.catalog import FUNCTIONS, public
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, common_type
from pyir.frontend.precision import tensor_in
from pyir.frontend.scalars import Scalar
from pyir.frontend.selection import Lookup, Selection, common_shape, copy_of, extents, iota, overwrite, view_of, write
from pyir.frontend.shaping import array_of, asarray, ravel
from pyir.frontend.traced import HOOKS, Tensor, is_numpy_scalar, value_of
from pyir.frontend.updates import into, refuse_write
from pyir.index.expr import Expr
from pyir.index.expr_text import point_in
from pyir.index.views import View
from pyir.ir import I1, I64, Array, UsageError
from pyir.ir.errors import unknown_name

_WHOLE = slice(None)
_MODES = ("raise", "wrap", "clip")


class BadIndexError(UsageError, IndexError):
    """An index does not fit a tensor."""


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is I1


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _has_arrays(items: Sequence[Any]) -> bool:
    """NumPy copies what they select. `x[scores.argmax()]` is a view."""
    return any(isinstance(item, Tensor) and not is_numpy_scalar(item) for item in items)


def _adopted(item: Any) -> list[Any]:
    """An item of an index, with lists and arrays as tensors. A mask that is known now becomes its true places."""
    if isinstance(item, list | tuple | range):
        item = array_of(item, None if len(item) else np.int64)
    if isinstance(item, np.ndarray) and item.dtype == bool and item.ndim:
        return [_Known(places, length) for places, length in zip(item.nonzero(), item.shape, strict=True)]
    if isinstance(item, np.ndarray) and item.dtype.kind in "iu":
        return [_Known(item)]
    item = as_tensor(item) if arrays.is_array(item) else item
    number = item.value if isinstance(item, Scalar) else item
    is_integer = isinstance(number, int | np.integer) and not isinstance(number, bool)
    if is_integer or item is None or item is Ellipsis or isinstance(item, slice):
        return [item]
    if _is_mask(item):
        raise BadIndexError(
            "the shape of x[mask] depends on the mask's elements; use pyir.tensor.where, or x[mask] = number"
        )
    if not isinstance(item, Tensor) or item.dtype.is_float:
        shown = item.dtype.dtype.name if isinstance(item, Tensor) else f"{item!r:.80}"
        raise BadIndexError(f"an index holds integers, slices, None, '...' and tensors of integers, got {shown}")
    return [item]


class _Known(Tensor):
    """Indices that can be checked now. Those of a mask's true places come with its `length` along their axis."""

    __slots__ = ("ends", "length")

    def __init__(self, indices: Array, length: int | None = None) -> None:
        super().__init__(as_tensor(indices).value)
        self.ends, self.length = [int(indices.min()), int(indices.max())] if indices.size else [], length

    def check(self, axis: int, extent: Expr) -> None:
        if self.length is not None and not level().sizes.unify(extent, self.length):
            raise BadIndexError(f"a mask of {self.length} does not fit axis {axis}, of {level().sizes.value(extent)}")
        for end in self.ends:
            _position(end, axis, extent)


def _items(index: Any) -> list[Any]:
    return [own for item in (index if isinstance(index, tuple) else (index,)) for own in _adopted(item)]


def _one_for_each_axis(items: list[Any], ndim: int) -> list[Any]:
    used = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise BadIndexError("an index can hold only one '...'")
    if used > ndim:
        raise BadIndexError(f"the index has {used} axes, but the tensor has {ndim}")
    place = ellipses[0] if ellipses else len(items)
    return [*items[:place], *[_WHOLE] * (ndim - used), *items[place + 1 :]]


def span_of(item: slice, extent: Expr) -> tuple[Expr, Expr, int]:
    """A slice's start, length and step."""
    sizes = level().sizes
    step = 1 if item.step is None else sizes.fix(sizes.expr(item.step, "a slice's step"))
    if not step:
        raise UsageError("a slice's step cannot be zero")
    first, last = (Expr.of(0), extent) if step > 0 else (extent - 1, Expr.of(-1))

    def bound(given: Any, default: Expr) -> Expr:
        if given is None:
            return default
        if isinstance(given, Tensor):
            raise UsageError("a slice's bounds decide a shape, so they cannot be tensors; index with start + arange(n)")
        at = sizes.expr(given, "a slice's bound")
        return sizes.clamped(at if sizes.is_at_least(at, 0) else at + extent, *(first, last)[:: 1 if step > 0 else -1])

    start, stop = bound(item.start, first), bound(item.stop, last)
    distance = stop - start if step > 0 else start - stop
    return start, (distance + abs(step) - 1) // abs(step) if sizes.is_at_least(distance, 0) else Expr.of(0), step


def _position(item: Any, axis: int, extent: Expr) -> Expr | Lookup:
    """An argument's number is passed at run time, so that a new one needs no new launch plan."""
    sizes = level().sizes
    if level().varies(item):
        length = sizes.number(extent)
        if bool(item >= -length) and bool(item < length):
            return _lookup(level().number(item, I64), extent)
    else:
        at = sizes.expr(item, "an index")
        at = at if sizes.is_at_least(at, 0) else at + extent
        if sizes.is_at_least(at, 0) and sizes.is_at_least(extent - 1, at):
            return at
    raise BadIndexError(f"index {item} is outside axis {axis}, of size {sizes.value(extent)}")


def _lookup(indices: Any, extent: Expr) -> Lookup:
    return Lookup(level().symbol_for((indices, extent)), indices, extent)


def _as_i64(x: Tensor) -> Tensor:
    return elementwise.astype(x, I64)


def _selection(x: Tensor, given: list[Any]) -> Selection:
    """Integers and tensors give their axes where they stand if they stand together, and else in front."""
    items, block = _one_for_each_axis(given, x.ndim), common_shape([item for item in given if isinstance(item, Tensor)])
    sources = iter(enumerate(extents(x)))
    axes = [(item, *((-1, Expr.of(1)) if item is None else next(sources))) for item in items]
    spans = {axis: span_of(item, extent) for item, axis, extent in axes if isinstance(item, slice)}
    picks = [place for place, item in enumerate(given) if _is_pick(item)]
    is_together = bool(picks) and picks[-1] - picks[0] < len(picks)
    first = next(place for place, item in enumerate(items) if _is_pick(item)) if is_together else 0
    kept = [spans[axis][1] if axis in spans else extent for item, axis, extent in axes if not _is_pick(item)]
    shape = [*kept[:first], *block, *kept[first:]]
    point = point_in(shape)
    own_point = iter(point[:first] + point[first + len(block) :])
    index, lookups = [], []
    for item, axis, extent in axes:
        if not _is_pick(item):
            at = next(own_point)
            index += [spans[axis][0] + spans[axis][2] * at] if axis in spans else []
            continue
        if isinstance(item, _Known):
            item.check(axis, extent)
        if isinstance(item, Tensor):
            before, after = first + len(block) - item.ndim, len(kept) - first
            placed = item[(None,) * before + (...,) + (None,) * after] if item.ndim else item
            found: Expr | Lookup = _lookup(value_of(placed), extent)
        else:
            found = _position(item, axis, extent)
        index.append(found.symbol if isinstance(found, Lookup) else found)
        lookups += [found] if isinstance(found, Lookup) else []
    return Selection(View(tuple(shape), tuple(index)), tuple(dict.fromkeys(lookups)))


def _is_pick(item: Any) -> bool:
    return not (item is None or item is Ellipsis or isinstance(item, slice))


def _get(x: Tensor, index: Any) -> Tensor:
    items = _items(index)
    selection = _selection(x, items)
    is_element = not selection.view.shape and not any(item is Ellipsis for item in items)
    if is_element or _has_arrays(items):
        return copy_of(x, selection)
    result = view_of(x, selection)
    if all(item is None or item is Ellipsis or _is_whole(item) for item in items):
        result.is_updated_in_place = x.is_updated_in_place
    return result


def _set(x: Tensor, index: Any, value: Any) -> None:
    if isinstance(value, Tensor) and value.misfits is not None:  # the end of `x[index] += y`
        refuse_write(value.dtype, value.misfits)
    value = asarray(value) if isinstance(value, list | tuple) else level().adopted(value)
    if not _is_mask(index):
        write(x, _selection(x, _items(index)), value)
        return
    pairs = list(zip(extents(index), extents(x), strict=False))
    if index.ndim > x.ndim or not all(level().sizes.unify(*pair) for pair in pairs):
        shapes = map(level().sizes.text, (extents(index), extents(x)))
        raise BadIndexError("a mask of shape {} does not fit a tensor of shape {}".format(*shapes))
    if isinstance(value, Tensor) and value.ndim > x.ndim - index.ndim:
        raise UsageError("x[mask] = value needs one value for all true places; else use pyir.tensor.where")
    mask = index[(...,) + (None,) * (x.ndim - index.ndim)]
    overwrite(x, elementwise.where(mask, elementwise.astype(value, x.dtype) if x.unrounded is None else value, x))


HOOKS.update(get=_get, set=_set)


def _indices(given: Any) -> Any:
    item, *_ = _adopted(given)
    if not _is_pick(item) or (isinstance(item, _Known) and item.length is not None):
        raise BadIndexError(f"the indices must be integers, got {given!r:.80}")
    return item


@public()
def take(x: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Tensor:
    """x at `indices` along an axis, or of the flattened x. `mode` may be "wrap" or "clip"."""
    if mode not in _MODES:
        raise unknown_name("mode", mode, _MODES)
    source, at = (ravel(x) if axis is None else as_tensor(x)), _indices(indices)
    axis = one_axis(source.ndim, 0 if axis is None else axis)
    if mode != "raise":
        at, length = _as_i64(at), iota((), extents(source)[axis])
        at = at % length if mode == "wrap" else elementwise.clip(at, 0, length - 1)
    return copy_of(source, _selection(source, [*[_WHOLE] * axis, at]))


def _along_axis(x: Tensor, indices: Any, axis: Any) -> Selection:
    at, axis = _indices(indices), one_axis(x.ndim, axis)
    if not isinstance(at, Tensor) or at.ndim != x.ndim:
        raise UsageError(f"the indices must be a tensor with {x.ndim} axes, as x is")
    others = [1 if own == axis else extent for own, extent in enumerate(extents(x))]
    shape = common_shape([at, iota(others, 0)])
    lookup, resolve = _lookup(value_of(at), extents(x)[axis]), level().sizes.resolved
    index = [Expr.of(0) if resolve(own).constant == 1 else i for own, i in zip(others, point_in(shape), strict=True)]
    index[axis] = lookup.symbol
    return Selection(View(shape, tuple(index)), (lookup,))


@public()
def take_along_axis(x: Any, indices: Any, axis: Any = -1) -> Tensor:
    """From each line of x along an axis, the elements that the same line of `indices` names."""
    source = ravel(x) if axis is None else as_tensor(x)
    return copy_of(source, _along_axis(source, indices, axis or 0))


@public()
def put_along_axis(x: Any, indices: Any, values: Any, axis: Any) -> None:
    """Write `values` where `take_along_axis` would read."""
    write(as_tensor(x), _along_axis(as_tensor(x), indices, axis), values)


@public()
def copyto(destination: Any, source: Any) -> None:
    """`destination[...] = source`, unless that is of a higher kind: bool, unsigned, signed, float."""
    source = level().adopted(source)
    if isinstance(source, Tensor):
        into(as_tensor(destination), source, [source])
    else:
        overwrite(as_tensor(destination), source)


def _without_losers(name: str, value: Any, target: Tensor) -> Any:
    """A number that loses to all that `target` can hold must not wrap round and win."""
    limits = (0, 1) if target.dtype is I1 else (np.iinfo(target.dtype.dtype).min, np.iinfo(target.dtype.dtype).max)
    return FUNCTIONS[name](tensor_in(common_type(target, value), value), limits[name == "minimum"])


def _at(name: str, combine: str, of_bools: str | None, prepare: Callable[[Any], Any] = lambda value: value) -> None:
    def at(x: Any, index: Any, value: Any) -> None:
        target = as_tensor(x)
        if common_type(target, value).is_float != target.dtype.is_float or (target.dtype is I1 and not of_bools):
            raise UsageError(f"{name}.at cannot combine {common_type(value)} into {target.dtype}; convert with astype")
        if combine in ("max", "min") and not target.dtype.is_float and common_type(target, value) is not target.dtype:
            value = _without_losers(name, value, target)
        if target.unrounded is None:
            value = tensor_in(target.dtype, value)
        kind = of_bools if target.dtype is I1 and of_bools else combine
        write(target, _selection(target, _items(index)), prepare(value), kind)

    at.__name__ = f"{name}.at"
    at.__doc__ = "Combine `value` into `x[index]`, once for each time that an element is named, in any order."
    vars(FUNCTIONS[name])["at"] = public()(at)


_at("add", "add", "max")
_at("subtract", "add", None, operator.neg)
_at("maximum", "max", "max")
_at("minimum", "min", "min")

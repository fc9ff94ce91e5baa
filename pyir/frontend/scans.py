"""The functions along an axis besides the plain reductions: running totals, a user's combiner, and order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pyir.frontend import elementwise, reductions
from pyir.frontend.axes import count, one_axis, reduced_axes
from pyir.frontend.catalog import FUNCTIONS, public
from pyir.frontend.elementwise import astype
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, converted, tensor_of
from pyir.frontend.selection import extents
from pyir.frontend.shaping import copy, diagonal, expand_dims, moveaxis, ravel
from pyir.frontend.traced import Tensor, precise_value
from pyir.ir import F32, I1, I64, UsageError, Value
from pyir.ir.errors import unknown_name

_SORTS = ("quicksort", "mergesort", "heapsort", "stable")


def _on_values(combine: Callable[..., Any], states: Sequence[Value]) -> Callable[..., list[Value]]:
    """A function of tensors as one of the scalars of two states."""
    if not callable(combine):
        raise UsageError(f"the combiner must be a function, got {combine!r:.80}")

    def combiner(*scalars: Value) -> list[Value]:
        are_doubles = [level().doubles.get(state, False) for state in states] * 2
        with level().for_scalars().emitting():
            level().doubles.update(zip(scalars, are_doubles, strict=True))
            given = combine(*map(tensor_of, scalars))
            results = given if isinstance(given, tuple | list) else [given]
            if len(results) != len(states):
                raise UsageError(f"the combiner gives {len(results)} values for a state of {len(states)}")
            return [converted(result, state.type.element) for result, state in zip(results, states, strict=True)]

    return combiner


def _states(given: Sequence[Any]) -> list[Tensor]:
    states, sizes = [*map(as_tensor, given)], level().sizes
    shapes = list(dict.fromkeys(sizes.text(extents(state)) for state in states))
    if len(shapes) != 1:
        raise UsageError(f"it needs one or more tensors of one shape, got {' and '.join(shapes) or 'none'}")
    return states


def _one_or_all(results: Sequence[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@public()
def fold(combine: Callable[..., Any], *tensors: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Reduce axes of tensors of one shape, whose elements at one place are a state.

    `combine` takes the elements of two states and gives those of one. It is applied in any order and grouping.
    """
    states = _states(tensors)
    axes = reduced_axes(states[0].ndim, axis)
    rows = [level().rows(precise_value(state), axes) for state in states]
    results = [*map(tensor_of, level().combined("fold", _on_values(combine, rows), rows))]
    return _one_or_all([copy(expand_dims(result, axes)) for result in results] if keepdims else results)


@public()
def scan(combine: Callable[..., Any], *tensors: Any, axis: Any = -1) -> Any:
    """At each place, the `fold` of the states up to and including it. `combine` takes the earlier state first."""
    rows = [precise_value(moveaxis(state, [axis], -1)) for state in _states(tensors)]
    results = level().combined("scan", _on_values(combine, rows), rows)
    return _one_or_all([copy(moveaxis(tensor_of(result), -1, axis)) for result in results])


def _accumulated(combine: Callable[..., Any], x: Any, axis: Any, dtype: Any) -> Tensor:
    given = as_tensor(x) if dtype is None else astype(x, dtype)
    is_half = given.dtype.is_float and given.dtype.bits < 32
    wide = astype(given, F32) if is_half else given if given.dtype.is_float else astype(given, I64)
    totals: Tensor = scan(combine, ravel(wide) if axis is None else wide, axis=0 if axis is None else axis)
    return astype(totals, given.dtype) if is_half or dtype is not None else totals


@public("cumulative_sum")
def cumsum(x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    """Running sums along an axis, or of the flattened x. Half types accumulate in f32, and integers give i64."""
    return _accumulated(elementwise.add, x, axis, dtype)


@public("cumulative_prod")
def cumprod(x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    """Running products, as `cumsum` has sums."""
    return _accumulated(elementwise.multiply, x, axis, dtype)


@public()
def diff(x: Any, n: Any = 1, axis: Any = -1) -> Tensor:
    """Each element minus the one before it, n times over."""
    result = copy(x)
    lead = (slice(None),) * one_axis(result.ndim, axis)
    for _ in range(min(level().sizes.fix(count(n, "n")), result.shape[len(lead)])):
        later, earlier = result[(*lead, slice(1, None))], result[(*lead, slice(-1))]
        result = later != earlier if result.dtype is I1 else later - earlier
    return result


@public()
def trace(x: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Tensor:
    """The sum of a `diagonal`."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def _sorted(x: Any, axis: Any, descending: Any, first: int | None = None) -> tuple[Tensor, Tensor]:
    axis, source = (0, ravel(x)) if axis is None else (axis, as_tensor(x))
    found = level().sort(precise_value(moveaxis(source, [axis], -1)), bool(descending), first)
    values, indices = (copy(moveaxis(tensor_of(result), -1, axis)) for result in found)
    return values, indices


def _check_kind(kind: Any) -> None:
    if kind not in (None, *_SORTS):
        raise unknown_name("kind of sort", kind, _SORTS)


@public()
def sort(x: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False) -> Tensor:
    """In order along an axis, or flattened. NaN is the largest."""
    _check_kind(kind)
    return _sorted(x, axis, descending)[0]


@public()
def argsort(x: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False) -> Tensor:
    """The i64 indices that `sort` takes its elements from. Equal ones always keep their order."""
    _check_kind(kind)
    return _sorted(x, axis, descending)[1]


@public("top_k")
def topk(x: Any, k: Any, axis: Any = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The k largest elements along an axis, the largest first, and their i64 indices. Of equal ones, the first."""
    source, sizes = as_tensor(x), level().sizes
    first, length = sizes.fix(count(k, "k")), extents(source)[one_axis(source.ndim, axis)]
    if not sizes.is_at_least(length, first):
        raise UsageError(f"an axis of {sizes.value(length)} has no top {first}")
    return _sorted(source, axis, largest, first)


def _ufunc_methods(name: str, reduce: Callable[..., Tensor], accumulate: Callable[..., Tensor] | None = None) -> None:
    """`add.reduce` and `add.accumulate`. Unlike `sum` and `cumsum`, they take the first axis by default."""
    running = accumulate or (lambda x, axis: scan(FUNCTIONS[name], x, axis=axis))
    for method, function in (("reduce", reduce), ("accumulate", running)):

        def along(x: Any, axis: Any = 0, function: Callable[..., Tensor] = function, **options: Any) -> Tensor:
            return function(x, axis, **options)

        along.__name__ = f"{name}.{method}"
        vars(FUNCTIONS[name])[method] = public()(along)


_ufunc_methods("add", reductions.sum, cumsum)
_ufunc_methods("multiply", reductions.prod, cumprod)
_ufunc_methods("maximum", reductions.max)
_ufunc_methods("minimum", reductions.min)
_ufunc_methods("fmax", reductions.nanmax)
_ufunc_methods("fmin", reductions.nanmin)
_ufunc_methods("logical_or", reductions.any, lambda x, axis: scan(elementwise.logical_or, astype(x, I1), axis=axis))
_ufunc_methods("logical_and", reductions.all, lambda x, axis: scan(elementwise.logical_and, astype(x, I1), axis=axis))

"""`pyir.tensor`'s reductions. A row is the elements along the axes that are reduced."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from pyir.frontend.axes import reduced_axes
from pyir.frontend.catalog import named, public
from pyir.frontend.elementwise import astype, sqrt
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, common_type, converted, tensor_of
from pyir.frontend.promotion import named_type
from pyir.frontend.scalars import Scalar
from pyir.frontend.traced import Tensor, precise_value
from pyir.ir import F32, F64, I1, UsageError
from pyir.ir.constant import NUMBER_CLASSES


def _reduce(kind: str, x: Any, axis: Any, keepdims: Any) -> Tensor:
    rows = as_tensor(x)
    if rows.dtype.is_storage_only:
        result = _reduce(kind, astype(rows, F32), axis, keepdims)
        return astype(result, rows.dtype) if result.dtype is F32 else result
    axes = reduced_axes(rows.ndim, axis)
    return tensor_of(level().reduce(precise_value(rows), kind, axes, bool(keepdims)))


def _selection(name: str, doc: str, *aliases: str) -> Callable[..., Tensor]:
    def function(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        return _reduce(name, x, axis, keepdims)

    return named(name, doc, function, *aliases)


max = _selection("max", "The largest of each row; NaN wins.", "amax")
min = _selection("min", "The smallest of each row; NaN wins.", "amin")
nanmax = _selection("nanmax", "The largest of each row, leaving out NaN. It costs less than max on AMD.")
nanmin = _selection("nanmin", "The smallest of each row, leaving out NaN.")
argmax = _selection("argmax", "The i64 index of each row's first NaN, or else of its first largest element.")
argmin = _selection("argmin", "The i64 index of each row's first NaN, or else of its first smallest element.")


def _accumulation(name: str, doc: str) -> Callable[..., Tensor]:
    def function(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        if dtype is None:
            return _reduce(name, x, axis, keepdims)
        return astype(_reduce(name, astype(x, dtype), axis, keepdims), dtype)

    return named(name, f"{doc} Half types accumulate in f32, and integers give i64.", function)


sum = _accumulation("sum", "The sum of each row.")
prod = _accumulation("prod", "The product of each row.")


def _widened(x: Any, dtype: Any) -> Tensor:
    """x in the type of its statistics: f32 for floats, and f64 for integers, whose differences f32 would lose."""
    rows = as_tensor(x)
    if F64 in (rows.dtype, dtype is not None and named_type(dtype)):
        return astype(rows, F64)
    return tensor_of(converted(rows, F32 if rows.dtype.is_float and rows.unrounded is None else F64))


def _as_statistic(result: Tensor, x: Any, dtype: Any) -> Tensor:
    """`result` in `dtype`, or else in the type of x if that is a float."""
    if dtype is None:
        return astype(result, common_type(x)) if result.unrounded is None else result
    type = named_type(dtype)
    if not type.is_float:
        raise UsageError(f"a mean or a variance needs a float dtype, got {type}")
    return astype(result, type)


def _length(x: Tensor, axis: Any) -> Any:
    sizes = [x.shape[each] for each in reduced_axes(x.ndim, axis)]
    return functools.reduce(operator.mul, sizes) if sizes else 1


@public()
def mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The mean of each row, computed in f32, or in f64 for integers."""
    wide = _widened(x, dtype)
    return _as_statistic(_reduce("sum", wide, axis, keepdims) / _length(wide, axis), x, dtype)


@public()
def var(x: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """The variance of each row, computed from the distances to the mean, so that nothing cancels."""
    if not isinstance(ddof, (Scalar, *NUMBER_CLASSES)):
        raise UsageError(f"ddof must be a number, got {ddof!r:.80}")
    wide = _widened(x, dtype)
    distance = wide - mean(wide, axis, keepdims=True)
    freedom = _length(wide, axis) - float(ddof) if ddof < _length(wide, axis) else 0
    total = _reduce("sum", distance * distance, axis, keepdims)
    return _as_statistic(total / freedom, x, dtype)


@public()
def std(x: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return _as_statistic(sqrt(var(_widened(x, dtype), axis, ddof=ddof, keepdims=keepdims)), x, dtype)


@public()
def any(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether each row has an element that is not zero."""
    return astype(_reduce("sum", astype(astype(x, I1), F32), axis, keepdims), I1)


@public()
def count_nonzero(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """How many elements of each row are not zero."""
    return _reduce("sum", astype(x, I1), axis, keepdims)


@public()
def all(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element of each row is zero."""
    return ~any(~astype(x, I1), axis, keepdims=keepdims)

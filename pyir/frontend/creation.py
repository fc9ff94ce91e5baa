"""The functions that make a tensor from a shape. Its elements are computed where they are read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyir.frontend.axes import count, counts
from pyir.frontend.catalog import public
from pyir.frontend.elementwise import astype, where
from pyir.frontend.joining import pad
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, common_type, type_or_number
from pyir.frontend.precision import tensor_in
from pyir.frontend.promotion import named_type
from pyir.frontend.scalars import Scalar, fixed
from pyir.frontend.selection import broadcasting, copy_of, extents, iota
from pyir.frontend.shaping import diagonal
from pyir.frontend.traced import Tensor, value_of
from pyir.index.expr import Expr
from pyir.index.expr_text import point_in
from pyir.ir import F32, I1, UsageError


def _in(x: Any, dtype: Any) -> Tensor:
    return as_tensor(x) if dtype is None else astype(x, dtype)


def _full(shape: Sequence[Expr], value: Any, dtype: Any) -> Tensor:
    is_python_int = type(value.value if isinstance(value, Scalar) else value) is int
    must_fit = is_python_int and dtype is not None and not named_type(dtype).is_float  # astype would wrap it
    x = tensor_in(named_type(dtype), value) if must_fit else _in(value, dtype)
    return copy_of(x, broadcasting(value_of(x), shape, "a value of shape {} cannot fill a tensor of shape {}"))


@public()
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """`fill_value` everywhere."""
    return _full(counts(shape), fill_value, dtype)


@public("empty")
def zeros(shape: Any, dtype: Any = F32) -> Tensor:
    """Zeros."""
    return full(shape, 0.0, dtype)


@public()
def ones(shape: Any, dtype: Any = F32) -> Tensor:
    """Ones."""
    return full(shape, 1.0, dtype)


@public()
def full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """`fill_value` everywhere, by default in the dtype and shape of x."""
    model = as_tensor(x)
    return _full(
        extents(model) if shape is None else counts(shape), fill_value, model.dtype if dtype is None else dtype
    )


@public("empty_like")
def zeros_like(x: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """Zeros, by default in the dtype and shape of x."""
    return full_like(x, 0, dtype, shape=shape)


@public()
def ones_like(x: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """Ones, by default in the dtype and shape of x."""
    return full_like(x, 1, dtype, shape=shape)


def _counting(length: Expr) -> Tensor:
    return iota([length], point_in([length])[0])


def _is_whole(number: Any) -> bool:
    if isinstance(number, Tensor):
        raise UsageError("the bounds of arange decide a shape, so they cannot be tensors; write start + arange(n)")
    return isinstance(type_or_number(number), int | np.integer)


@public()
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """From `start` up to `stop`, or from 0 up to the one number given."""
    start, stop = (0, start) if stop is None else (start, stop)
    are_whole, sizes, step = [*map(_is_whole, (start, stop, step))], level().sizes, fixed(step)
    if not step or (not all(are_whole) and not math.isfinite((stop - start) / step)):
        raise UsageError(f"arange cannot go from {start} to {stop} in steps of {step}")
    if all(are_whole):
        distance = (sizes.expr(stop, "stop") - sizes.expr(start, "start")) * (1 if step > 0 else -1)
        length = (distance + abs(int(step)) - 1) // abs(int(step))
    else:
        length = sizes.expr(math.ceil((stop - start) / step), "the length")
        step = (start + step) - start + 0.0  # as NumPy has it, and a float even if only `stop` is
    numbers = _counting(length if sizes.is_at_least(length, 0) else Expr.of(0))
    numbers = numbers if all(are_whole) and step == 1 else numbers * step
    return _in(numbers + start if isinstance(start, Scalar) or start else numbers, dtype)


@public()
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Tensor:
    """`num` numbers at equal distances from `start` to `stop`, which are numbers."""
    if isinstance(start, Tensor) or isinstance(stop, Tensor) or not (dtype is None or named_type(dtype).is_float):
        raise UsageError("linspace takes numbers, and gives floats")
    common_type(start, stop)  # refuses what is no number
    at, steps = _counting(count(num, "num")), num - bool(endpoint)
    if steps < 1:
        return _in(at * 0.0 + start, dtype)
    return _in(where(at == steps, stop, at * ((stop - start) / steps) + start), dtype)


def _offsets(shape: Sequence[Expr]) -> Tensor:
    """How far each element of a matrix lies to the right of the diagonal."""
    row, column = point_in(shape)
    return iota(shape, column - row)


def _matrix(rows: Any, columns: Any) -> Tensor:
    return _offsets(counts([rows, rows if columns is None else columns]))


@public()
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = F32) -> Tensor:
    """N rows of M, with ones on the diagonal that lies k to the right."""
    return astype(_matrix(N, M) == k, F32 if dtype is None else dtype)


@public()
def identity(n: Any, dtype: Any = F32) -> Tensor:
    """`eye(n)`."""
    return eye(n, dtype=dtype)


@public()
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = F32) -> Tensor:
    """As `eye`, with ones below that diagonal too."""
    return astype(_matrix(N, M) <= k, F32 if dtype is None else dtype)


def _zeroed(x: Tensor, kept: Tensor) -> Tensor:
    return where(kept, x, False if x.dtype is I1 else 0)


def _matrices(x: Any) -> tuple[Tensor, Tensor]:
    source = as_tensor(x)
    if not source.ndim:
        raise UsageError("a tensor with no axes has no triangle")
    return source, _offsets((extents(source) * 2)[-2:])


@public()
def tril(x: Any, k: Any = 0) -> Tensor:
    """With zeros above the diagonal of the last two axes that lies k to the right."""
    source, offsets = _matrices(x)
    return _zeroed(source, offsets <= k)


@public()
def triu(x: Any, k: Any = 0) -> Tensor:
    """With zeros below the diagonal of the last two axes that lies k to the right."""
    source, offsets = _matrices(x)
    return _zeroed(source, offsets >= k)


@public()
def diag(x: Any, k: Any = 0) -> Tensor:
    """Of a matrix, that diagonal. Of a vector, the matrix that has it there."""
    source = as_tensor(x)
    if source.ndim not in (1, 2):
        raise UsageError(f"diag takes a vector or a matrix, got {source.ndim} axes")
    if source.ndim == 2:
        return diagonal(source, k)
    line = pad(source, (k, 0) if k >= 0 else (0, -k))
    return _zeroed(line, _offsets(extents(line) * 2) == k)

"""Kernels that work along the last axis, compute in f32, and round once, to the dtype of x."""

from __future__ import annotations

import functools

from pyir import tensor
from pyir.frontend.jit import jit
from pyir.ir import F32, F64, UsageError
from pyir.tensor import Tensor

_for_each_width = jit(dynamic=False)  # a model has a few, and they never change
_LONGEST_IN_TWO_PASSES = 1 << 16  # a longer row may not stay on the chip, so its statistics are found in one pass
_fma = functools.partial(tensor.map, "arith.fma")


def _widened(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor) or not x.dtype.is_float:
        raise UsageError(f"x must be an array of f16, bf16 or f32, got {getattr(x, 'dtype', type(x).__name__)}")
    return x if x.dtype is F64 else x.astype(F32)


@_for_each_width
def rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x²) + eps) * weight."""
    h = _widened(x)
    return (h * tensor.rsqrt(tensor.mean(h * h, axis=-1, keepdims=True) + eps) * weight).astype(x.dtype)


@_for_each_width
def add_rmsnorm(x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The rmsnorm of x + residual, and that sum, which is rounded to the dtype of x first."""
    total = (x + residual).astype(x.dtype)
    return rmsnorm(total, weight, eps), total


def _merge_moments(
    count: Tensor, mean: Tensor, squares: Tensor, other_count: Tensor, other_mean: Tensor, other_squares: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Chan's update of the sum of squared distances from the mean, in which nothing cancels."""
    total, gap = count + other_count, other_mean - mean
    share = other_count / total if total.dtype is F64 else other_count * tensor.map("math.rcp_fast", total)
    return total, _fma(gap, share, mean), _fma(gap * gap, count * share, squares + other_squares)


def _mean_and_variance(h: Tensor) -> tuple[Tensor, Tensor]:
    if not h.ndim or h.shape[-1] <= _LONGEST_IN_TWO_PASSES:
        return h.mean(axis=-1, keepdims=True), h.var(axis=-1, keepdims=True)
    states = tensor.ones_like(h), h, tensor.full_like(h, -0.0)  # adding -0 changes nothing, and so costs nothing
    _, mean, squares = tensor.fold(_merge_moments, *states, axis=-1, keepdims=True)
    return mean, squares / h.shape[-1]


@_for_each_width
def layernorm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias."""
    h = _widened(x)
    mean, variance = _mean_and_variance(h)
    return ((h - mean) * tensor.rsqrt(variance + eps) * weight + bias).astype(x.dtype)


@jit
def softmax(x: Tensor) -> Tensor:
    """exp(x - max(x)), scaled so that each row sums to 1."""
    h = _widened(x)
    exp = functools.partial(tensor.map, "math.exp" if x.dtype is F32 else "math.exp_fast")  # halves hide its error
    if not h.ndim or h.shape[-1] <= _LONGEST_IN_TWO_PASSES:
        e = exp(h - tensor.nanmax(h, axis=-1, keepdims=True))  # a NaN reaches the whole row through the sum
        return (e * (1 / e.sum(axis=-1, keepdims=True))).astype(x.dtype)

    def merge(top: Tensor, total: Tensor, other_top: Tensor, other_total: Tensor) -> tuple[Tensor, Tensor]:
        decay = exp(tensor.fmin(-abs(top - other_top), 0))  # 1 for equal infinities
        is_higher = top > other_top
        kept, decayed = tensor.where(is_higher, total, other_total), tensor.where(is_higher, other_total, total)
        return tensor.maximum(top, other_top), kept + decayed * decay

    top, total = tensor.fold(merge, h, tensor.ones_like(h), axis=-1, keepdims=True)
    scale: Tensor = 1 / (total + (top - top))  # an infinite top makes the whole row NaN
    return (exp(h - top) * scale).astype(x.dtype)


@jit
def argmax(x: Tensor) -> Tensor:
    """The i64 index of each row's first NaN, or else of its first largest element."""
    return tensor.argmax(x, axis=-1)

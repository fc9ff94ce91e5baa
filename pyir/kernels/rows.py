"""Kernels that work along the last axis, compute in f32, and round once, to the dtype of x."""

from __future__ import annotations

from pyir import tensor
from pyir.frontend.jit import jit
from pyir.ir import F32, F64, UsageError
from pyir.tensor import Tensor

_for_each_width = jit(dynamic=False)  # a model has a few, and they never change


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


@_for_each_width
def layernorm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias."""
    h = _widened(x)
    normed = (h - h.mean(axis=-1, keepdims=True)) * tensor.rsqrt(h.var(axis=-1, keepdims=True) + eps)
    return (normed * weight + bias).astype(x.dtype)


@jit
def softmax(x: Tensor) -> Tensor:
    """exp(x - max(x)), scaled so that each row sums to 1."""
    h = _widened(x)
    # A NaN reaches the whole row through the sum, so the maximum may drop it. Half types hide exp_fast's error.
    e = tensor.map("math.exp" if x.dtype is F32 else "math.exp_fast", h - tensor.nanmax(h, axis=-1, keepdims=True))
    return (e * (1 / e.sum(axis=-1, keepdims=True))).astype(x.dtype)


@jit
def argmax(x: Tensor) -> Tensor:
    """The i64 index of each row's first NaN, or else of its first largest element."""
    return tensor.argmax(x, axis=-1)

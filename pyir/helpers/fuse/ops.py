"""The built-in epilogue ops. Each converts its input to its own dtype, and gives that dtype."""

from __future__ import annotations

import math
import numbers
from typing import Any

import attrs
import ml_dtypes

from pyir.helpers.builder import IRBuilder
from pyir.helpers.dtypes import float_type
from pyir.helpers.fuse.base import Slice, SliceOp
from pyir.helpers.fuse.scalars import through_f32
from pyir.ir import F16, F32, PtrType, ScalarType, UsageError, Value


def _number(value: Any) -> float:
    try:
        number = float(value) if isinstance(value, numbers.Real | ml_dtypes.bfloat16) else math.nan
    except OverflowError:
        raise UsageError(f"this {type(value).__name__} is too large for a float") from None
    if math.isnan(number):
        raise UsageError(f"expected a number, got {value!r:.80}")
    return number


def _times_sigmoid(b: IRBuilder, x: Value, of: Value, dtype: ScalarType) -> Value:
    """x * sigmoid(of), computed in f32 and rounded to `dtype`."""
    if dtype is F16:  # its results are zero long before the exponential overflows
        return b.cast(x * b.rcp_fast(b.exp(-of) + 1.0), dtype)
    # For a negative `of` this is x e / (1 + e) with e = exp(of). Far below zero e underflows before x e does, and
    # 1 + e is 1: there its root goes in twice.
    is_far = of < -64.0
    e = b.exp(abs(of) * b.select(is_far, b.const(-0.5, of.type), -1.0))
    return b.cast((x * b.select(of < 0.0, e, 1.0)) * b.select(is_far, e, b.rcp_fast(e + 1.0)), dtype)


@attrs.frozen
class _WithOperand(SliceOp):
    param_name: str
    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.param_name, str):
            raise UsageError(f"param_name must be a string, got {self.param_name!r}; the dtype comes second")

    def declare_params(self, b: IRBuilder) -> dict[str, Value]:
        return {self.param_name: b.param(self.param_name, PtrType(self.dtype), noalias=True, readonly=True, align=16)}

    def operand_shapes(self, m: int, n: int) -> dict[str, tuple[int, ...]]:
        return {self.param_name: (m, n)}

    def _pointer(self, at: Slice) -> Value:
        if self.param_name not in at.params:
            raise UsageError(f"params lacks {self.param_name!r}; it must hold what declare_params gave")
        return at.params[self.param_name]


@attrs.frozen
class BiasAdd(_WithOperand):
    """Adds an operand with one element for each column."""

    param_name: str = "bias"
    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def tag(self) -> str:
        return f"bias_{self.dtype}"

    def operand_shapes(self, m: int, n: int) -> dict[str, tuple[int, ...]]:
        return {self.param_name: (n,)}

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        return b.cast(v, self.dtype) + at.load_row(self._pointer(at))


@attrs.frozen
class ResidualAdd(_WithOperand):
    """Adds an operand of the output's shape."""

    param_name: str = "residual"
    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def tag(self) -> str:
        return f"resadd_{self.dtype}"

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        return b.cast(v, self.dtype) + at.load_matrix(self._pointer(at))


@attrs.frozen
class ResidualMul(_WithOperand):
    """Multiplies by an operand of the output's shape."""

    param_name: str = "residual_mul"
    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def tag(self) -> str:
        return f"resmul_{self.dtype}"

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        return b.cast(v, self.dtype) * at.load_matrix(self._pointer(at))


@attrs.frozen
class RowScale(_WithOperand):
    """Multiplies by an operand with one element for each row, such as the scales of quantised activations."""

    param_name: str = "row_scale"
    dtype: ScalarType = attrs.field(default=F32, converter=float_type)

    def tag(self) -> str:
        return f"rowscale_{self.dtype}"

    def operand_shapes(self, m: int, n: int) -> dict[str, tuple[int, ...]]:
        return {self.param_name: (m,)}

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        return b.cast(v, self.dtype) * b.vec_splat(b.global_load(self._pointer(at), at.m), at.lanes)


@attrs.frozen
class ColumnScale(_WithOperand):
    """Multiplies by an operand with one element for each column, such as the scales of quantised weights."""

    param_name: str = "column_scale"
    dtype: ScalarType = attrs.field(default=F32, converter=float_type)

    def tag(self) -> str:
        return f"colscale_{self.dtype}"

    def operand_shapes(self, m: int, n: int) -> dict[str, tuple[int, ...]]:
        return {self.param_name: (n,)}

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        return b.cast(v, self.dtype) * at.load_row(self._pointer(at))


@attrs.frozen
class ReLU(SliceOp):
    """max(x, 0). A NaN stays NaN."""

    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def tag(self) -> str:
        return f"relu_{self.dtype}"

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        x = b.cast(v, self.dtype)
        result: Value = b.select(x <= 0.0, 0.0, x)
        return result


@attrs.frozen
class GELU(SliceOp):
    """x / 2 * (1 + tanh(√(2/π) * (x + 0.044715 x³))), computed in f32."""

    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def tag(self) -> str:
        return f"gelu_{self.dtype}"

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where x is negative.
        x, scale = b.cast(b.cast(v, self.dtype), F32), 2 * math.sqrt(2 / math.pi)
        return _times_sigmoid(b, x, x * b.fma(x * x, 0.044715 * scale, scale), self.dtype)


@attrs.frozen
class SiLU(SliceOp):
    """x / (1 + exp(-x)), computed in f32."""

    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def tag(self) -> str:
        return f"silu_{self.dtype}"

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        x = b.cast(b.cast(v, self.dtype), F32)
        return _times_sigmoid(b, x, x, self.dtype)


@attrs.frozen
class Scale(SliceOp):
    """Multiplies by a constant, which is rounded to `dtype`."""

    scale: float = attrs.field(converter=_number, eq=float.hex)
    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def tag(self) -> str:
        return f"scale{self.scale:g}_{self.dtype}"

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        return b.cast(v, self.dtype) * through_f32(self.scale)


@attrs.frozen
class Clamp(SliceOp):
    """Keeps the value from `lo` to `hi`, which are rounded to `dtype`. A NaN stays NaN."""

    lo: float = attrs.field(converter=_number, eq=float.hex)
    hi: float = attrs.field(converter=_number, eq=float.hex)
    dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def __attrs_post_init__(self) -> None:
        if self.lo > self.hi:
            raise UsageError(f"Clamp's lo, {self.lo:g}, is above its hi, {self.hi:g}")

    def tag(self) -> str:
        return f"clamp{self.lo:g}_{self.hi:g}_{self.dtype}"

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        x, lo, hi = b.cast(v, self.dtype), through_f32(self.lo), through_f32(self.hi)
        result: Value = b.select(x < lo, lo, b.select(x > hi, hi, x))
        return result


@attrs.frozen
class Cast(SliceOp):
    """Converts to `src_dtype`, then to `dst_dtype`."""

    src_dtype: ScalarType = attrs.field(default=F16, converter=float_type)
    dst_dtype: ScalarType = attrs.field(default=F16, converter=float_type)

    def tag(self) -> str:
        return f"cast_{self.src_dtype}_to_{self.dst_dtype}"

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        return b.cast(b.cast(v, self.src_dtype), self.dst_dtype)

"""Exponentials and logarithms, most of them built on the four functions that every GPU approximates in hardware.

Those four flush subnormals, so the others scale around them. Half types compute in f32 and round, and f64
has formulas of its own.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pyir.ir import F32, F64, I32, Array, DataType, Value
from pyir.ops.cast import is_widened_f16
from pyir.ops.elementwise import SINGLE, lower_by_lane
from pyir.ops.floating import fadd
from pyir.ops.math import double
from pyir.ops.math.fitted import LOG10_E
from pyir.ops.math.parts import (
    Formula,
    by_width,
    clamped,
    define,
    either,
    equal,
    function,
    pieces,
    polynomial,
    power_of_two,
    quotient,
)
from pyir.ops.math.series import log_of_special, long_log, split_exp
from pyir.ops.subnormals import flushed
from pyir.registry import FLOAT, Emitter, LLVMValue, Machine
from pyir.targets import Intrinsic
from pyir.targets.intrinsics import Intrinsics

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

SMALLEST_NORMAL = 2.0**-126
LN2 = math.log(2)
LN2_HIGH = float(np.float32(LN2))


def hardware_function(
    name: str,
    text: str,
    ulp: float,
    exact: Callable[[Array], Any],
    row: Callable[[Intrinsics], Intrinsic | None],
    **options: Any,
) -> None:
    """Register a one-instruction approximation; `row` finds it among a target's intrinsics."""
    definition = define(name, f"{text}, in one instruction. Subnormals count as zero.", 1, SINGLE, ulp=ulp, **options)

    @definition.evaluate
    def _(sim: Machine, x: Array) -> Array:
        return flushed(exact(flushed(x).astype(np.float64)).astype(np.float32))

    @definition.lower
    def _(llvm: Emitter, x: LLVMValue) -> LLVMValue:
        intrinsic = row(llvm.target.intrinsics)
        assert intrinsic is not None
        return lower_by_lane(llvm, x, lambda lane: llvm.intrinsic(intrinsic, lane))


hardware_function("math.exp2_fast", "2^x", 2, np.exp2, lambda intrinsics: intrinsics.exp2)
hardware_function("math.rcp_fast", "1 / x", 1, np.reciprocal, lambda intrinsics: intrinsics.rcp)
hardware_function("math.rsqrt_fast", "1 / sqrt(x)", 2, lambda x: 1 / np.sqrt(x), lambda intrinsics: intrinsics.rsqrt)
hardware_function("amdgcn.log2", "log2(x)", 1, np.log2, lambda intrinsics: intrinsics.log2, targets="amd", method=None)


def _on_hardware(
    name: str, description: str, ulp: float, *, on_f64: Formula, rough: Formula | None = None
) -> Callable[[Formula], Formula]:
    """Register a function by its f32 formula. `on_f64` is for f64; `rough` is cheaper, for half types and fast math."""

    def register(formula: Formula) -> Formula:
        @define(f"math.{name}", description, 1, FLOAT, ulp=ulp).expand
        def _(b: IRBuilder, x: Value) -> Any:
            element = x.type.element
            if element is F64:
                return on_f64(b, x)
            chosen = rough if rough and (b.fast_math or element is not F32) else formula
            return b.cast(chosen(b, b.cast(x, F32)), element)

        return formula

    return register


def _never_subnormal(x: Value) -> bool:
    """True of a widened f16, and of a sum with a sizeable constant such as an epsilon: it cancels only to zero."""
    op = x.op
    if op is None or op.definition is not fadd:
        return is_widened_f16(x)
    return any(operand.constant is not None and abs(operand.constant.value) >= 2.0**-100 for operand in op.operands)


@define("math.rcp", "1 / x, correctly rounded.", 1, FLOAT).expand
def _(b: IRBuilder, x: Value) -> Value:
    return 1.0 / x


@_on_hardware("rsqrt", "1 / sqrt(x).", 2, on_f64=double.rsqrt)
def _rsqrt(b: IRBuilder, x: Value) -> Any:
    if _never_subnormal(x):
        return b.rsqrt_fast(x)
    # One factor serves twice: rsqrt(x * s * s) * s.
    scale = either(b, x < SMALLEST_NORMAL, x, 2.0**12, 1.0)
    return b.rsqrt_fast(x * scale * scale) * scale


@_on_hardware("exp2", "2^x.", 2, on_f64=double.exp2)
def _exp2(b: IRBuilder, x: Value) -> Any:
    subnormal = x < -126.0
    return b.exp2_fast(x + either(b, subnormal, x, 64.0, 0.0)) * either(b, subnormal, x, 2.0**-64, 1.0)


@_on_hardware(
    "exp_fast", "e^x in three instructions. The error grows with x: about 4 + 0.8 |x| ULP.", 80, on_f64=double.exp
)
def _exp_fast(b: IRBuilder, x: Value) -> Any:
    root = b.exp2_fast(x * (0.5 / LN2))  # never subnormal where its square is not zero
    return root * root


@_on_hardware("exp", "e^x.", 8, on_f64=double.exp, rough=_exp_fast)
def _exp(b: IRBuilder, x: Value) -> Any:
    half = x * (0.5 / LN2)
    root = b.exp2_fast(half)
    lost = b.fma(half, 2 * (LN2_HIGH - LN2), b.fma(half, -2 * LN2_HIGH, x))
    return root * (root * b.fmax(lost + 1.0, 0.5))  # fmax drops the NaN that an infinite x leaves in `lost`


def _logarithm(b: IRBuilder, x: Value, *, natural: bool) -> Any:
    subnormal = x < SMALLEST_NORMAL
    scaled, bias = x * either(b, subnormal, x, 2.0**32, 1.0), either(b, subnormal, x, 32.0, 0.0)
    if b.target.intrinsics.log2:
        binary = b.amdgcn.log2(scaled) - bias
        return binary * LN2 if natural else binary
    # x = 2^exponent * (1 + f) with 1 + f within a factor √2 of 1, and ln(1 + f) = 2 atanh(f / (2 + f)).
    assert isinstance(x.type, DataType)
    bits = b.bitcast(scaled, x.type.of(I32))
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    f = b.bitcast(bits - (exponent << 23), x.type) - 1.0
    s = f * b.rcp_fast(f + 2.0)
    z = s * s
    fraction = b.fma(s, b.fma(z, polynomial(b, z, [2 / 9, 2 / 7, 2 / 5, 2 / 3]), -f), f)
    whole = b.cast(exponent, F32) - bias
    regular = b.fma(whole, LN2, fraction) if natural else b.fma(fraction, 1 / LN2, whole)
    return log_of_special(b, x, regular)


_on_hardware("log", "The natural logarithm.", 4, on_f64=double.log)(functools.partial(_logarithm, natural=True))
_on_hardware("log2", "The base-2 logarithm.", 4, on_f64=double.log2)(functools.partial(_logarithm, natural=False))


@_on_hardware("tanh", "The hyperbolic tangent.", 6, on_f64=double.tanh)
def _tanh(b: IRBuilder, x: Value) -> Any:
    size, z = abs(x), x * x
    # Near zero the exponential form cancels, so Lambert's continued fraction takes over.
    shortfall = z * polynomial(b, z, [14.0, 315.0]) * b.rcp_fast(polynomial(b, z, [15.0, 420.0, 945.0]))
    near = b.fma(-size, shortfall, size)
    far = b.fma(b.rcp_fast(b.exp2_fast(size * (2 / LN2)) + 1.0), -2.0, 1.0)
    return b.copysign(b.select(size < 0.7, near, far), x)


@function("expm1", "e^x - 1, with all its digits near 0.", 2)
def _expm1(b: IRBuilder, x: Value) -> Any:
    whole, fraction = split_exp(b, b.fmaximum(clamped(b, x, by_width(x, 89.0, 710.0)), -40.0))
    half = power_of_two(b, whole - 1, x)  # 2^whole may overflow where the result does not
    far = b.fma(half, fraction, half - 0.5) * 2.0
    return b.copysign(b.select(b.cmp_eq(whole, 0), fraction, far), x)


@function("log1p", "ln(1 + x), with all its digits near 0.", 5)
def _log1p(b: IRBuilder, x: Value) -> Any:
    total = x + 1.0
    lost = b.select((total > 0.0) & (total < math.inf), quotient(b, x - (total - 1.0), total), 0.0)
    return b.select(equal(b, total, 1.0), x, b.log(total) + lost)


@function("log10", "The base-10 logarithm. It is exact at powers of ten.", 1)
def _log10(b: IRBuilder, x: Value) -> Any:
    (log, tail), (high, low) = long_log(b, x), pieces(LOG10_E, x)
    return log_of_special(b, x, b.fma(log, high, b.fma(log, low, tail * high)))

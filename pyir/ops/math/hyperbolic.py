"""The hyperbolic functions and their inverses, but for tanh, which the hardware's exponential serves."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyir.ir import Value
from pyir.ops.math.parts import (
    by_width,
    either,
    format_of,
    function,
    polynomial,
    quotient,
    scaled,
)
from pyir.ops.math.series import split_exp

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder


def _halves(b: IRBuilder, x: Value) -> tuple[Any, Any]:
    """e^|x| / 2 and e^-|x| / 2. The first overflows only where sinh and cosh do."""
    whole, fraction = split_exp(b, b.fminimum(abs(x), by_width(x, 90.0, 711.0)))
    rising = scaled(b, fraction + 1.0, whole - 1)
    return rising, quotient(b, 0.25, rising)


@function("sinh", "The hyperbolic sine.", 3)
def _sinh(b: IRBuilder, x: Value) -> Any:
    (rising, falling), size, z = _halves(b, x), abs(x), x * x
    series = [1 / math.factorial(power) for power in range(by_width(x, 11, 19), 1, -2)]
    near = b.fma(size * z, polynomial(b, z, series), size)
    return b.copysign(b.select(size < 1.0, near, rising - falling), x)


@function("cosh", "The hyperbolic cosine.", 3)
def _cosh(b: IRBuilder, x: Value) -> Any:
    rising, falling = _halves(b, x)
    return rising + falling


def _logarithm_past_one(b: IRBuilder, size: Value, excess: Value) -> Any:
    """ln(1 + excess). Where that is ln(2 size) to the last digit, `excess` may have overflowed, and is not used."""
    is_large = size > 2.0 ** format_of(size).mantissa_bits
    return b.log1p(b.select(is_large, size, excess)) + either(b, is_large, size, math.log(2), 0.0)


@function("asinh", "The inverse hyperbolic sine.", 6)
def _asinh(b: IRBuilder, x: Value) -> Any:
    size = abs(x)
    excess = size + quotient(b, x * x, b.sqrt(b.fma(x, x, 1.0)) + 1.0)
    return b.copysign(_logarithm_past_one(b, size, excess), x)


@function("acosh", "The inverse hyperbolic cosine.", 6)
def _acosh(b: IRBuilder, x: Value) -> Any:
    above = x - 1.0
    excess = above + b.sqrt(b.fma(above, above, above * 2.0))
    return b.select(x < 1.0, math.nan, _logarithm_past_one(b, x, excess))


@function("atanh", "The inverse hyperbolic tangent.", 6)
def _atanh(b: IRBuilder, x: Value) -> Any:
    size = abs(x)
    return b.copysign(b.log1p(size * 2.0 / (1.0 - size)) * 0.5, x)

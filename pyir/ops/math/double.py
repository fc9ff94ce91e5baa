"""On f64, the functions that f32 gets from the hardware. They are series in exact ops, the same on every target."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

from pyir.ir import F64, I32, Value
from pyir.ops.math.fitted import LN2
from pyir.ops.math.parts import clamped, pieces, polynomial, power_of_two, scaled, split
from pyir.ops.math.series import log_of_special, small_expm1, split_exp

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

_ATANH_SERIES = [2 / power for power in range(21, 1, -2)]


def exp(b: IRBuilder, x: Value) -> Any:
    whole, fraction = split_exp(b, clamped(b, x, 750.0))
    return scaled(b, fraction + 1.0, whole)


def exp2(b: IRBuilder, x: Value) -> Any:
    x = clamped(b, x, 1080.0)
    whole = b.rint(x)
    return scaled(b, small_expm1(b, (x - whole) * float(LN2)) + 1.0, b.cast(whole, I32))


def tanh(b: IRBuilder, x: Value) -> Any:
    whole, fraction = split_exp(b, clamped(b, abs(x), 20.0) * 2.0)
    power = power_of_two(b, whole, x)
    expm1 = b.fma(power, fraction, power - 1.0)
    return b.copysign(expm1 / (expm1 + 2.0), x)


def rsqrt(b: IRBuilder, x: Value) -> Any:
    return 1.0 / b.sqrt(x)


def _logarithm(b: IRBuilder, x: Value, *, natural: bool) -> Any:
    # x = 2^exponent * (1 + f) with 1 + f within a factor √2 of 1, and ln(1 + f) = 2 atanh(f / (2 + f)).
    mantissa, exponent = split(b, x, math.sqrt(0.5))
    f = mantissa - 1.0
    s = f / (f + 2.0)
    z = s * s
    fraction = b.fma(s, b.fma(z, polynomial(b, z, _ATANH_SERIES), -f), f)
    whole, (high, low) = b.cast(exponent, F64), pieces(LN2, x)
    regular = b.fma(whole, high, b.fma(whole, low, fraction)) if natural else b.fma(fraction, 1 / high, whole)
    return log_of_special(b, x, regular)


log = functools.partial(_logarithm, natural=True)
log2 = functools.partial(_logarithm, natural=False)

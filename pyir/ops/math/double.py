"""On f64, the functions that f32 gets from the hardware. They are series in exact ops, the same on every target."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from pyir.ir import I32, Value
from pyir.ops.math.fitted import LN2
from pyir.ops.math.parts import clamped, power_of_two, scaled
from pyir.ops.math.series import plain_log, small_expm1, split_exp

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder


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


log = functools.partial(plain_log, natural=True)
log2 = functools.partial(plain_log, natural=False)

"""Exponentials and logarithms from exact ops, for functions that need more digits than the hardware's give."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyir.ir import I32, Value
from pyir.ops.math.fitted import LN2
from pyir.ops.math.parts import (
    by_width,
    equal,
    pieces,
    polynomial,
    product_and_error,
    quotient,
    rounded_product,
    scaled,
    split,
    sum_and_error,
)

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder


def _past_linear(b: IRBuilder, x: Value) -> Any:
    """(e^x - 1 - x) / x², for |x| up to ln(2) / 2. The series ends where its next term is under a tenth of a step."""
    return polynomial(b, x, [1 / math.factorial(power) for power in range(by_width(x, 7, 13), 1, -1)])


def small_expm1(b: IRBuilder, x: Value) -> Any:
    """e^x - 1, for |x| up to ln(2) / 2."""
    return b.fma(x * x, _past_linear(b, x), x)


def split_exp(b: IRBuilder, x: Value) -> tuple[Any, Any]:
    """(an i32 n, f) such that e^x = 2^n * (1 + f)."""
    whole, (high, low) = b.rint(x * (1 / math.log(2))), pieces(LN2, x)
    return b.cast(whole, I32), small_expm1(b, b.fma(whole, -low, b.fma(whole, -high, x)))


def exp_of_sum(b: IRBuilder, x: Value, tail: Value, factor: Value | None = None) -> Any:
    """factor * e^(x + tail), for a tail of about a step of x. It is exact where the exponential is a float."""
    whole, (high, low) = b.rint(x * (1 / math.log(2))), pieces(LN2, x)
    rest, tail = b.fma(whole, -high, x), b.fma(whole, -low, tail)
    linear, lost = sum_and_error(1.0, rest)
    curve = b.fma(rest * rest, _past_linear(b, rest), lost)
    mantissa = linear + b.fma(tail, linear + curve, curve)
    return scaled(b, mantissa if factor is None else mantissa * factor, b.cast(whole, I32))


def plain_log(b: IRBuilder, x: Value, *, natural: bool) -> Any:
    # x = 2^exponent * (1 + f) with 1 + f within a factor √2 of 1, and ln(1 + f) = 2 atanh(f / (2 + f)).
    mantissa, exponent = split(b, x, math.sqrt(0.5))
    f = mantissa - 1.0
    s = f / (f + 2.0)
    z = s * s
    series = [2 / power for power in range(by_width(x, 9, 21), 1, -2)]
    fraction = b.fma(s, b.fma(z, polynomial(b, z, series), -f), f)
    whole, (high, low) = b.cast(exponent, x.type.element), pieces(LN2, x)
    regular = b.fma(whole, high, b.fma(whole, low, fraction)) if natural else b.fma(fraction, 1 / high, whole)
    return log_of_special(b, x, regular)


def long_log(b: IRBuilder, x: Value) -> tuple[Any, Any]:
    """ln x as a float and a tail, with a dozen bits to spare, for a positive and finite x."""
    # x = 2^exponent * m, and ln m = 2 atanh(s / 2) = s + s³/12 + s⁵/80 + ... with s = 2 (m - 1) / (m + 1).
    m, exponent = split(b, x, math.sqrt(0.5))
    f = m - 1.0
    inverse = quotient(b, 2.0, m + 1.0)
    s = rounded_product(b, f, inverse)
    s_tail = b.fma(s * -0.5, f, f - s) * inverse
    square, square_tail = product_and_error(b, s, s)
    cube, cube_tail = product_and_error(b, square, s)
    twelfth = rounded_product(b, cube, 1 / 12)
    twelfth_tail = b.fma(square_tail, s, cube_tail + b.fma(twelfth, -12.0, cube)) * (1 / 12)
    later = polynomial(b, square, [2.0 ** (1 - power) / power for power in range(by_width(x, 13, 25), 3, -2)])
    tail = b.fma(cube * square, later, twelfth_tail + b.fma(s_tail * 0.25, square, s_tail))
    fraction, fraction_tail = sum_and_error(s, twelfth)

    whole, (high, low) = b.cast(exponent, x.type.element), pieces(LN2, x)
    octaves, octaves_tail = product_and_error(b, whole, high)
    total, total_tail = sum_and_error(octaves, fraction)
    return sum_and_error(total, total_tail + (fraction_tail + tail) + b.fma(whole, low, octaves_tail))


def log_of_special(b: IRBuilder, x: Value, regular: Value) -> Any:
    """`regular` for a positive, finite x, else what any logarithm gives."""
    special = b.select(x > 0.0, x, b.select(equal(b, x, 0.0), b.const(-math.inf, x.type), math.nan))
    return b.select((x > 0.0) & (x < math.inf), regular, special)

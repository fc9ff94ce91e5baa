"""Powers and roots."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyir.ir import Value
from pyir.ops.math import fitted
from pyir.ops.math.parts import (
    by_width,
    clamped,
    define,
    either,
    equal,
    format_of,
    function,
    is_nan,
    over_lanes,
    polynomial,
    power_of_two,
    product_and_error,
    quotient,
    split,
)
from pyir.ops.math.series import exp_of_sum, long_log
from pyir.registry import INTEGER

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder


@function(
    "pow", "a^b, with C's rules for zeros, infinities and a negative a. It is exact where a^b is a float.", 2, arity=2
)
def _pow(b: IRBuilder, x: Value, y: Value) -> Any:
    size = abs(x)
    log, log_tail = long_log(b, size)
    is_regular = (size > 0.0) & (size < math.inf)
    log = b.select(is_regular, log, b.select(equal(b, size, 0.0), -math.inf, size))
    product, tail = product_and_error(b, log, y)
    limit = by_width(x, 105.0, 750.0)  # past it the result is zero or infinite
    tail = b.select(abs(product) < limit, b.fma(log_tail, y, tail), 0.0)
    power = exp_of_sum(b, clamped(b, product, limit), tail)
    power = b.select(equal(b, size, 1.0) & ~is_nan(b, y), 1.0, power)

    is_whole = equal(b, b.rint(y), y)
    is_odd = is_whole & b.fcmp("one", b.rint(y * 0.5), y * 0.5)
    power = b.select(is_odd, b.copysign(power, x), power)
    power = b.select(is_regular & (x < 0.0) & ~is_whole, math.nan, power)
    return b.select(equal(b, x, 1.0) | equal(b, y, 0.0), 1.0, power)


@define(
    "math.ipow", "a^b, which wraps. A negative b gives the true power rounded toward zero, or 0 for a = 0.", 2, INTEGER
).expand
def _(b: IRBuilder, x: Value, y: Value) -> Any:
    exponent = y
    if y.type.element.is_signed:  # only ±1 have a whole reciprocal, and then only the parity of y counts
        is_negative = y < 0
        x = b.select(is_negative & b.cmp_ne(x, 1) & b.cmp_ne(x, -1), 0, x)
        exponent = b.select(is_negative, (y & 1) | 2, y)
    loop = b.scf_while([("power", b.const(1, x.type)), ("square", x), ("exponent", exponent)])
    with loop as (power, square, left):
        b.scf_break(when=b.cmp_eq(over_lanes(b, b.lor, left), 0))
        b.scf_yield(b.select(b.cmp_eq(left & 1, 0), power, power * square), square * square, left >> 1)
    return loop.results[0]


@function("cbrt", "The cube root. It is exact for a cube.", 1)
def _cbrt(b: IRBuilder, x: Value) -> Any:
    size = abs(x)
    mantissa, exponent = split(b, size)
    offset = format_of(x).bias  # three times this makes any exponent positive, so that the division rounds down
    third = (exponent + 3 * offset) // 3 - offset
    cube = mantissa * power_of_two(b, exponent - third * 3, x)
    root = polynomial(b, cube, fitted.CBRT)
    for _ in range(by_width(x, 2, 3)):  # Newton's steps
        square = root * root
        root = root - quotient(b, b.fma(square, root, -cube), square * 3.0)
    return b.select((size > 0.0) & (size < math.inf), b.copysign(root * power_of_two(b, third, x), x), x)


@function("hypot", "sqrt(a² + b²), whose squares neither overflow nor vanish. An infinity wins over NaN.", 2, arity=2)
def _hypot(b: IRBuilder, x: Value, y: Value) -> Any:
    larger, far = b.fmax(abs(x), abs(y)), by_width(x, 2.0**50, 2.0**400)
    is_large, is_small = larger > far, larger < 1 / far
    scale = b.select(is_large, far**-2, either(b, is_small, x, far**2, 1.0))
    back = b.select(is_large, far**2, either(b, is_small, x, far**-2, 1.0))
    x, y = x * scale, y * scale
    return b.select(equal(b, larger, math.inf), larger, b.sqrt(b.fma(x, x, y * y)) * back)

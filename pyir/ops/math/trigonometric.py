"""The circular functions and their inverses."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

from pyir.ir import I32, I64, U32, U64, Value
from pyir.ops.cast import is_widened_f16
from pyir.ops.math import fitted
from pyir.ops.math.parts import (
    by_width,
    either,
    equal,
    format_of,
    function,
    has_sign,
    over_lanes,
    pieces,
    polynomial,
    quotient,
    reinterpreted,
    wide_product,
)

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder


def _bits_of_two_over_pi(b: IRBuilder, place: Value, like: Value) -> list[Any]:
    """Three words of 2/π, starting `place` bits after a point that lies two words before its own."""
    width = like.type.element.bits
    count = by_width(like, 9, 21)  # the largest float reads up to the last of them
    digits = math.floor(2 / fitted.PI * 2 ** (width * (count - 2)))
    words = [b.const(digits >> (width * index) & (2**width - 1), like.type) for index in reversed(range(count))]
    for step in reversed(
        range((count - 4).bit_length())
    ):  # a shifter: each bit of `place` moves the words or leaves them
        distance = 1 << step
        moves = b.cmp_ne(place & (width * distance), 0)
        moved = [b.select(moves, later, word) for word, later in zip(words, words[distance:], strict=False)]
        words = [*moved, *words[len(moved) :]][: distance + 3]
    shift = place & (width - 1)
    return [(word << shift) | (later >> 1 >> (width - 1 - shift)) for word, later in itertools.pairwise(words)]


def _reduced_exactly(b: IRBuilder, size: Value) -> tuple[Any, Any]:
    """Payne and Hanek's reduction: of size * 2/π, only the bits round the point are multiplied out, in integers."""
    format, element = format_of(size), size.type.element
    width, unit = format.bits, 1 << format.mantissa_bits
    bits = reinterpreted(b, size, by_width(size, U32, U64))
    mantissa = (bits & (unit - 1)) | unit
    # The bits before `place` add whole turns. In a lane with a small size it is meaningless, but harmless.
    place = (bits >> format.mantissa_bits) - (format.bias + format.mantissa_bits + 2 - 2 * width)
    first, second, third = _bits_of_two_over_pi(b, place, bits)
    (middle_high, middle_low), (last_high, _) = wide_product(b, mantissa, second), wide_product(b, mantissa, third)
    low = middle_low + last_high
    high = mantissa * first + middle_high + b.cast(low < last_high, bits.type.element)
    quadrant = (high + (1 << (width - 3))) >> (width - 2)
    leading = reinterpreted(b, (high << 2) | (low >> (width - 2)), by_width(size, I32, I64))
    step = math.pi / 2 * 2.0**-width
    angle = b.fma(b.cast(leading, element), step, b.cast(low << 2, element) * (step * 2.0**-width))
    return b.cast(quadrant, I32), b.fma(size, 0.0, angle)  # an infinity gives NaN


def _reduced(b: IRBuilder, x: Value) -> tuple[Any, Any]:
    """(an i32 n, r) such that |x| = n π/2 + r, but for whole turns, with |r| up to about π/4."""
    size = angle = abs(x)
    whole = b.rint(size * (2 / math.pi))
    for piece in pieces(fitted.PI / 2, x, 3):
        angle = b.fma(whole, -piece, angle)
    quadrant = b.cast(whole, I32)
    if is_widened_f16(x):
        return quadrant, angle
    is_large = size > by_width(x, 2.0**18, 2.0**30)
    branch = b.scf_if_else(over_lanes(b, b.lor, is_large))
    with branch as (rare, usual):
        with rare:
            exact_quadrant, exact_angle = _reduced_exactly(b, size)
            b.scf_yield(b.select(is_large, exact_quadrant, quadrant), b.select(is_large, exact_angle, angle))
        with usual:
            b.scf_yield(quadrant, angle)
    quadrant, angle = branch.results
    return quadrant, angle


def _sine_and_cosine(b: IRBuilder, angle: Value) -> tuple[Any, Any]:
    z = angle * angle
    sine = b.fma(angle * z, polynomial(b, z, by_width(z, *fitted.SIN)), angle)
    return sine, polynomial(b, z, [*by_width(z, *fitted.COS), -0.5, 1.0])


def sine_of(b: IRBuilder, quadrant: Value, angle: Value) -> Any:
    """sin(quadrant π/2 + angle), for an angle up to about π/4."""
    sine, cosine = _sine_and_cosine(b, angle)
    value = b.select(b.cmp_eq(quadrant & 1, 0), sine, cosine)
    return b.select(b.cmp_eq(quadrant & 2, 0), value, -value)


@function("sin", "The sine, of any size of x.", 3)
def _sin(b: IRBuilder, x: Value) -> Any:
    return sine_of(b, *_reduced(b, x)) * b.copysign(1.0, x)


@function("cos", "The cosine, of any size of x.", 3)
def _cos(b: IRBuilder, x: Value) -> Any:
    quadrant, angle = _reduced(b, x)
    return sine_of(b, quadrant + 1, angle)


@function("tan", "The tangent, of any size of x.", 6)
def _tan(b: IRBuilder, x: Value) -> Any:
    quadrant, angle = _reduced(b, x)
    (sine, cosine), is_even = _sine_and_cosine(b, angle), b.cmp_eq(quadrant & 1, 0)
    return quotient(b, b.select(is_even, sine, -cosine), b.select(is_even, cosine, sine)) * b.copysign(1.0, x)


def _short_of(b: IRBuilder, right_angles: int, angle: Value) -> Any:
    high, low = pieces(fitted.PI * right_angles / 2, angle)
    return high - (angle - low)


def _half_or_whole_asin(b: IRBuilder, x: Value) -> tuple[Any, Any]:
    """Whether |x| is up to 1/2, and if so asin |x|, else acos |x| / 2."""
    size = abs(x)
    is_near = size <= 0.5
    z = b.select(is_near, x * x, b.fma(size, -0.5, 0.5))
    sine = b.select(is_near, size, b.sqrt(z))
    return is_near, b.fma(sine * z, polynomial(b, z, by_width(z, *fitted.ASIN)), sine)


@function("asin", "The inverse sine.", 3)
def _asin(b: IRBuilder, x: Value) -> Any:
    is_near, angle = _half_or_whole_asin(b, x)
    return b.copysign(b.select(is_near, angle, _short_of(b, 1, angle * 2.0)), x)


@function("acos", "The inverse cosine.", 2)
def _acos(b: IRBuilder, x: Value) -> Any:
    is_near, angle = _half_or_whole_asin(b, x)
    far = b.select(x > 0.0, angle * 2.0, _short_of(b, 2, angle * 2.0))
    return b.select(is_near, _short_of(b, 1, b.copysign(angle, x)), far)


def _first_quadrant(b: IRBuilder, ratio: Value, is_steep: Value) -> Any:
    """The angle whose tangent, or cotangent if it is steep, is `ratio`."""
    z = ratio * ratio
    angle = b.fma(ratio * z, polynomial(b, z, by_width(z, *fitted.ATAN)), ratio)
    return b.select(is_steep, _short_of(b, 1, angle), angle)


@function("atan", "The inverse tangent.", 3)
def _atan(b: IRBuilder, x: Value) -> Any:
    size = abs(x)
    is_steep = size > 1.0
    return b.copysign(_first_quadrant(b, b.select(is_steep, quotient(b, 1.0, size), size), is_steep), x)


@function("atan2", "The angle of the point (b, a), from -π to π.", 3, arity=2)
def _atan2(b: IRBuilder, y: Value, x: Value) -> Any:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = b.select(is_steep, run, rise) / b.select(is_steep, rise, run)
    ratio = b.select(equal(b, rise, run), either(b, run > 0.0, x, 1.0, 0.0), ratio)  # two zeros, or two infinities
    angle = _first_quadrant(b, ratio, is_steep)
    return b.copysign(b.select(has_sign(b, x), _short_of(b, 2, angle), angle), y)

"""What the formulas share. Each helper serves f32 and f64, and scalars and vectors alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeVar

from pyir.ir import F32, F64, I32, I64, U32, U64, Constant, ScalarType, Value, VectorType
from pyir.ir.formats import FloatFormat
from pyir.ops.elementwise import elementwise
from pyir.registry import FLOAT

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

T = TypeVar("T")
Formula = Callable[..., Any]
define = functools.partial(elementwise, category="Math")


def function(name: str, description: str, ulp: float, arity: int = 1) -> Callable[[Formula], Formula]:
    """Register a function by one formula for f32 and f64. Half types compute in f32 and round."""

    def register(formula: Formula) -> Formula:
        @define(f"math.{name}", description, arity, FLOAT, ulp=ulp).expand
        def _(b: IRBuilder, *operands: Value) -> Any:
            element = operands[0].type.element
            if element in (F32, F64):
                return formula(b, *operands)
            return b.cast(formula(b, *[b.cast(operand, F32) for operand in operands]), element)

        return formula

    return register


def format_of(x: Value) -> FloatFormat:
    found = x.type.element.format
    assert found is not None
    return found


def by_width(x: Value, single: T, double: T) -> T:
    return double if x.type.element.bits == 64 else single


def reinterpreted(b: IRBuilder, x: Any, element: ScalarType) -> Any:
    return b.bitcast(x, x.type.of(element))


def either(b: IRBuilder, condition: Value, like: Value, if_true: float, if_false: float) -> Any:
    """One of two numbers, in the type of `like`."""
    return b.select(condition, b.const(if_true, like.type), if_false)


def equal(b: IRBuilder, x: Value, y: Value | float) -> Any:
    return b.fcmp("oeq", x, y)


def is_nan(b: IRBuilder, x: Value) -> Any:
    return b.fcmp("uno", x, x)


def has_sign(b: IRBuilder, x: Value) -> Any:
    """True of -0 too."""
    return reinterpreted(b, x, by_width(x, I32, I64)) < 0


def over_lanes(b: IRBuilder, combine: Callable[[Value, Value], Value], x: Value) -> Value:
    """A scalar that can steer a branch or a loop for all lanes."""
    return functools.reduce(combine, b.vec_unpack(x)) if isinstance(x.type, VectorType) else x


def clamped(b: IRBuilder, x: Value, limit: float) -> Any:
    """`x` within ±`limit`. A NaN stays."""
    return b.select(abs(x) > limit, b.copysign(limit, x), x)


def polynomial(b: IRBuilder, x: Value, coefficients: Sequence[float]) -> Any:
    """Horner's rule, highest power first."""
    terms: Sequence[Any] = coefficients
    return functools.reduce(lambda total, coefficient: b.fma(total, x, coefficient), terms)


def quotient(b: IRBuilder, numerator: Any, denominator: Value) -> Any:
    """Within two steps, and on f32 much shorter than a division. A denominator past 2^126 counts as infinite."""
    return numerator / denominator if denominator.type.element is F64 else numerator * b.rcp_fast(denominator)


def pieces(number: Fraction, like: Value, count: int = 2) -> list[float]:
    """Floats of falling size, in the type of `like`, whose sum is nearest to `number`."""
    found: list[float] = []
    for _ in range(count):
        found.append(float(Constant.of(float(number), like.type.element).value))
        number -= Fraction(found[-1])
    return found


def sum_and_error(larger: Any, smaller: Any) -> tuple[Any, Any]:
    """A sum, and what its rounding lost."""
    total = larger + smaller
    return total, (larger - total) + smaller


def rounded_product(b: IRBuilder, x: Value, y: Value | float) -> Any:
    """A product whose error is made up for later, so that fast math must not fuse it into a sum."""
    return b.op("arith.keep_rounding", x * y) if b.fast_math else x * y


def product_and_error(b: IRBuilder, x: Value, y: Value | float) -> tuple[Any, Any]:
    product = rounded_product(b, x, y)
    return product, b.fma(x, y, -product)


def wide_product(b: IRBuilder, x: Value, y: Value) -> tuple[Any, Any]:
    """The high and the low word of a product of u32, or of u64."""
    if x.type.element is U32:
        product = b.cast(x, U64) * b.cast(y, U64)
        return b.cast(product >> 32, U32), b.cast(product, U32)
    mask = 2**32 - 1
    x_high, x_low, y_high, y_low = x >> 32, x & mask, y >> 32, y & mask
    middle = x_high * y_low + ((x_low * y_low) >> 32)
    other_middle = x_low * y_high + (middle & mask)
    return x_high * y_high + (middle >> 32) + (other_middle >> 32), x * y


def power_of_two(b: IRBuilder, exponent: Value, like: Value) -> Any:
    """2^exponent, for an i32 that makes it a normal number."""
    format = format_of(like)
    field = b.cast(exponent + format.bias, by_width(like, I32, I64))
    return reinterpreted(b, field << format.mantissa_bits, like.type.element)


def scaled(b: IRBuilder, x: Value, exponent: Value) -> Any:
    """x * 2^exponent, in two steps, so that both factors are normal where the result is not."""
    half = exponent >> 1
    return x * power_of_two(b, half, x) * power_of_two(b, exponent - half, x)


def split(b: IRBuilder, x: Value, least: float = 1.0) -> tuple[Any, Any]:
    """(m, an i32 e) such that a positive, finite x is m * 2^e, with m from `least` up to twice that."""
    format, element = format_of(x), x.type.element
    subnormal = x < 2.0 ** (1 - format.bias)
    bits = reinterpreted(b, b.select(subnormal, x * 2.0**format.bits, x), by_width(x, I32, I64))
    exponent = (bits - Constant.of(least, element).bits) >> format.mantissa_bits
    mantissa = reinterpreted(b, bits - (exponent << format.mantissa_bits), element)
    exponent = b.cast(exponent, I32)
    return mantissa, b.select(subnormal, exponent - format.bits, exponent)

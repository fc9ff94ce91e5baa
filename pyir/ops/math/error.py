"""The error function and its complement."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyir.ir import F64, Value
from pyir.ops.math import fitted
from pyir.ops.math.parts import (
    by_width,
    function,
    polynomial,
    product_and_error,
)
from pyir.ops.math.series import exp_of_sum

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder


def _upper_tail(b: IRBuilder, size: Value) -> Any:
    """erfc of a size. (1 + 2x) e^(x²) erfc x stays near 1, and is a polynomial once x is mapped to (-1, 1)."""
    size = b.fminimum(size, by_width(size, *fitted.ERFC_END))
    centre = by_width(size, *fitted.ERFC_CENTRE)
    flat = polynomial(b, (size - centre) / (size + centre), by_width(size, *fitted.ERFC))
    return exp_of_sum(b, *product_and_error(b, size, -size), flat / b.fma(size, 2.0, 1.0))


@function("erfc", "1 - erf x, with all its digits for a large x.", 6)
def _erfc(b: IRBuilder, x: Value) -> Any:
    tail = _upper_tail(b, abs(x))
    return b.select(x < 0.0, 2.0 - tail, tail)


@function("erf", "The error function.", 2)
def _erf(b: IRBuilder, x: Value) -> Any:
    size = abs(x)
    near = b.fma(size, polynomial(b, x * x, by_width(x, *fitted.ERF)), size)
    if x.type.element is F64:
        tail = _upper_tail(b, size)
    else:  # beside 1 the tail needs few digits; a NaN takes the other side
        tail = b.exp2_fast(polynomial(b, b.fmin(size, 4.0), fitted.LOG2_ERFC))
    return b.copysign(b.select(size > 1.0, 1.0 - tail, near), x)

"""The remainder of floats, which is always exact."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyir.ir import Value
from pyir.ops.math.parts import (
    format_of,
    function,
    over_lanes,
    power_of_two,
    scaled,
    split,
)

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder


@function("fmod", "What is left of a after dividing it by b toward zero. It has the sign of a.", 0, arity=2)
def _fmod(b: IRBuilder, x: Value, y: Value) -> Any:
    # Long division of the mantissas, many bits at a step. A quotient rounded to nearest may be a little off,
    # as under fast math: the rest is smaller than the divisor all the same, and so is exact.
    (dividend, x_exponent), (divisor, y_exponent) = split(b, abs(x)), split(b, abs(y))
    gap, inverse, step = x_exponent - y_exponent, 1.0 / divisor, format_of(x).mantissa_bits - 4
    loop = b.scf_for_iter(0, over_lanes(b, b.smax, gap) + 1, step, [("rest", dividend), ("gap", b.smax(gap, 0))])
    with loop as (_, (rest, left)):
        shift = b.smin(left, step)
        shifted = rest * power_of_two(b, shift, x)
        b.scf_yield(b.fma(-b.rint(shifted * inverse), divisor, shifted), left - shift)
    rest = loop.results[0]
    rest = b.copysign(scaled(b, b.select(rest < 0.0, rest + divisor, rest), y_exponent), x)
    is_defined = (abs(x) < math.inf) & (abs(y) > 0.0)
    return b.select(is_defined, b.select(abs(x) < abs(y), x, rest), math.nan)

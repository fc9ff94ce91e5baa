"""`pyir.tensor`'s whole quotients, remainders and shifts, with NumPy's answers where the hardware has none."""

from __future__ import annotations

from typing import Any

from pyir.frontend.catalog import public
from pyir.frontend.elementwise import floor, where
from pyir.frontend.functions import copysign
from pyir.frontend.operands import common_type
from pyir.frontend.precision import (
    computed_from,
    in_type,
    tensor_in,
    working_type,
)
from pyir.frontend.promotion import widened
from pyir.frontend.traced import Tensor
from pyir.ir import I1, I8, ScalarType, UsageError


def _integers(type: ScalarType, x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    type = I8 if type is I1 else type
    return tensor_in(type, x1), tensor_in(type, x2)


def _harmless(divisor: Tensor) -> Tensor:
    """Hardware may fault on 0 and on -1. Like them, 1 leaves no remainder."""
    return where((divisor == 0) | (divisor == -1), 1, divisor)


def _floored_integers(dividend: Tensor, divisor: Tensor) -> tuple[Tensor, Tensor]:
    safe = _harmless(divisor)
    quotient, rest = (in_type(safe.dtype, op, dividend, safe) for op in ("arith.div", "arith.mod"))
    overshot = (rest != 0) & ((rest < 0) != (safe < 0))
    quotient = where(divisor == 0, 0, where(divisor == -1, -dividend, quotient - overshot))
    return quotient, where(overshot, rest + safe, rest)


def _floored_floats(dividend: Tensor, divisor: Tensor) -> tuple[Tensor, Tensor]:
    """From the exact remainder, since floor(1 / 0.1) is 10 where 1 // 0.1 is 9."""
    rest = fmod(dividend, divisor)
    overshot = (rest != 0) & ((rest < 0) != (divisor < 0))
    nearly = (dividend - rest) / divisor - overshot
    below, ratio = floor(nearly), dividend / divisor
    quotient = where(nearly == 0, copysign(0, ratio), below + (nearly - below > 0.5))
    return where(divisor == 0, ratio, quotient), copysign(where(overshot, rest + divisor, rest), divisor)


@public()
def divmod(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """x1 // x2 and x1 % x2. An integer divided by zero gives zeros."""
    type = working_type(x1, x2)
    if not type.is_float:
        return _floored_integers(*_integers(type, x1, x2))
    wide = [tensor_in(widened(type), tensor_in(type, x)) for x in (x1, x2)]
    quotient, rest = (computed_from(tensor_in(type, part), x1, x2) for part in _floored_floats(*wide))
    return quotient, rest


@public()
def floor_divide(x1: Any, x2: Any) -> Tensor:
    """x1 // x2."""
    return divmod(x1, x2)[0]


@public("mod")
def remainder(x1: Any, x2: Any) -> Tensor:
    """x1 % x2, with the sign of x2."""
    return divmod(x1, x2)[1]


@public()
def fmod(x1: Any, x2: Any) -> Tensor:
    """The remainder with the sign of x1, as in C."""
    type = working_type(x1, x2)
    if type.is_float:
        return in_type(type, "math.fmod", x1, x2)
    dividend, divisor = _integers(type, x1, x2)
    return in_type(dividend.dtype, "arith.mod", dividend, _harmless(divisor))


def _shifted(name: str, x1: Any, x2: Any, *, left: bool) -> Tensor:
    type = common_type(x1, x2)
    if type.is_float:
        raise UsageError(f"{name} does not apply to {type.dtype.name}; convert with astype")
    x, count = _integers(type, x1, x2)
    last = x.dtype.bits - 1
    fits = (count >= 0) & (count <= last)
    if x.dtype.is_signed and not left:
        return in_type(x.dtype, "arith.ashr", x, where(fits, count, last))
    return where(fits, in_type(x.dtype, "arith.shl" if left else "arith.lshr", x, count & last), 0)


@public()
def left_shift(x1: Any, x2: Any) -> Tensor:
    """x1 << x2. A count that is negative or past the width shifts all bits out."""
    return _shifted("left_shift", x1, x2, left=True)


@public()
def right_shift(x1: Any, x2: Any) -> Tensor:
    """x1 >> x2, which keeps the sign. A count that is negative or past the width shifts all bits out."""
    return _shifted("right_shift", x1, x2, left=False)

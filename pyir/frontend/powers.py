"""`pyir.tensor`'s powers. A small whole exponent is multiplied out."""

from __future__ import annotations

import builtins
from typing import Any

from pyir.frontend.catalog import public
from pyir.frontend.elementwise import abs, astype, divide, rsqrt, sqrt, where
from pyir.frontend.functions import isinf
from pyir.frontend.operands import as_tensor, common_type
from pyir.frontend.precision import (
    computed_from,
    in_type,
    is_long,
    tensor_in,
    working_type,
)
from pyir.frontend.promotion import widened
from pyir.frontend.traced import Tensor
from pyir.ir import F32, F64, I1, I8, UsageError

_LARGEST_MULTIPLIED = 64
_FEW_ROUNDINGS = range(-2, 5)  # these round at most three times


def _is_plain(exponent: Any) -> bool:
    """Asked so that a trace holds for all the numbers that are not."""
    if isinstance(exponent, Tensor) or not -_LARGEST_MULTIPLIED <= exponent <= _LARGEST_MULTIPLIED:
        return False
    return bool(exponent % 1 == 0 or builtins.abs(exponent) == 0.5)


@public("pow")
def power(x1: Any, x2: Any) -> Tensor:
    """x1 ** x2. Half types compute in f32. A negative element of an integer x2 rounds the power toward zero."""
    type = common_type(x1, x2)
    if not type.is_float and not isinstance(x2, Tensor) and x2 < 0:
        raise UsageError("integers have no negative powers; convert with astype")
    type = I8 if type is I1 else type
    if not _is_plain(x2):
        return (
            in_type(working_type(x1, x2), "math.pow", x1, x2) if type.is_float else in_type(type, "math.ipow", x1, x2)
        )
    exponent = float(x2)
    if builtins.abs(exponent) == 0.5:
        base = tensor_in(F64 if is_long(x1) else type, x1)
        # Unlike 1 / sqrt(x), a power is positive at -0 and zero at -inf.
        return sqrt(base) if exponent > 0 else where(isinf(base), 0, abs(rsqrt(base)))
    if type is F64 and exponent not in _FEW_ROUNDINGS:
        return in_type(F64, "math.pow", x1, exponent)
    if type is F32 and (is_long(x1) or exponent not in _FEW_ROUNDINGS):
        return computed_from(_whole_power(tensor_in(F64, x1), int(exponent)), x1)
    return tensor_in(
        type, _whole_power(tensor_in(widened(type) if type.is_float else type, tensor_in(type, x1)), int(exponent))
    )


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    """The reciprocal comes first, so that no step overflows unless the result does."""
    if exponent == 0:
        return where(astype(x, I1), *[astype(1, x.dtype)] * 2)
    result = base = 1 / x if exponent < 0 else x
    for digit in f"{builtins.abs(exponent):b}"[1:]:
        result = result * result * base if digit == "1" else result * result
    return result


@public()
def reciprocal(x: Any) -> Tensor:
    """1 / x in the dtype of x, so that integers other than ±1 give 0."""
    x = as_tensor(x)
    if x.dtype.is_float:
        return divide(1, x)
    x = astype(x, I8) if x.dtype is I1 else x
    return where((x == 1) | (x == -1), x, 0)

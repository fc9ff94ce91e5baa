"""`pyir.tensor`'s functions of floats, past the most common ones."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from pyir.frontend.catalog import named, public
from pyir.frontend.elementwise import abs, astype, exp, isnan, maximum, of_floats, rint, where
from pyir.frontend.operands import as_tensor, common_type, mapped
from pyir.frontend.precision import (
    computed_from,
    function_type,
    in_type,
    tensor_in,
    working_type,
)
from pyir.frontend.promotion import widened
from pyir.frontend.scalars import fixed
from pyir.frontend.traced import Tensor, value_of
from pyir.ir import F64, I1, I8, I64, UsageError
from pyir.ir.types import FP8_TYPES, whole_number

_MOST_DECIMALS = 308

sin, cos, tan, sinh, cosh = map(of_floats, ("sin", "cos", "tan", "sinh", "cosh"))
expm1, log1p, log10, cbrt, erf, erfc = map(of_floats, ("expm1", "log1p", "log10", "cbrt", "erf", "erfc"))
arcsin, arccos, arctan, arcsinh, arccosh, arctanh = (
    of_floats(f"arc{name}", f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
)
trunc = of_floats("trunc", "ftrunc", keeps_integers=True)


def _of_two_floats(name: str, op: str, doc: str) -> Callable[..., Tensor]:
    return named(name, doc, lambda x1, x2: in_type(function_type(x1, x2), op, x1, x2))


arctan2 = _of_two_floats("arctan2", "math.atan2", "The angle of the point (x2, x1), from -π to π.")
hypot = _of_two_floats("hypot", "math.hypot", "sqrt(x1² + x2²), whose squares neither overflow nor vanish.")
asin, acos, atan, atan2, asinh, acosh, atanh = arcsin, arccos, arctan, arctan2, arcsinh, arccosh, arctanh


def _scaling(name: str, doc: str, factor: float, alias: str) -> Callable[..., Tensor]:
    def function(x: Any) -> Tensor:
        type = function_type(x)
        return computed_from(tensor_in(type, tensor_in(widened(type), x) * factor), x)

    return named(name, doc, function, alias)


deg2rad = _scaling("deg2rad", "Degrees as radians.", math.pi / 180, "radians")
rad2deg = _scaling("rad2deg", "Radians as degrees.", 180 / math.pi, "degrees")


@public()
def copysign(x1: Any, x2: Any) -> Tensor:
    """x1 with the sign of x2."""
    if isinstance(x2, Tensor) and x2.dtype in FP8_TYPES:  # a GPU's cast drops the sign of a NaN
        x2 = astype(where(mapped("arith.bitcast", value_of(x2), to=I8) < 0, -1.0, 1.0), x2.dtype)
    return in_type(function_type(x1, x2), "arith.copysign", x1, x2)


@public()
def logaddexp(x1: Any, x2: Any) -> Tensor:
    """log(exp(x1) + exp(x2)), whose exponentials do not overflow. Near 0 its error is that of a result of 1."""
    type = function_type(x1, x2)
    first, second = (tensor_in(widened(type), tensor_in(type, x)) for x in (x1, x2))
    gap = where(first == second, 0, abs(first - second))  # two equal infinities are no distance apart
    return computed_from(tensor_in(type, maximum(first, second) + log1p(exp(-gap))), x1, x2)


@public("around")
def round(x: Any, decimals: int = 0) -> Tensor:
    """x rounded to `decimals` places, ties to even. As in NumPy it is scaled, rounded and scaled back in its dtype."""
    places, type = whole_number(fixed(decimals), "decimals", -_MOST_DECIMALS, _MOST_DECIMALS), common_type(x)
    is_integer = not type.is_float and type is not I1
    if is_integer and places >= 0:
        return as_tensor(x)
    if places == 0:
        return rint(x)
    number, scale = tensor_in(F64, x) if is_integer else as_tensor(x), 10.0 ** builtins.abs(places)
    rounded = rint(number * scale) / scale if places > 0 else rint(number / scale) * scale
    return astype(astype(rounded, I64), type) if is_integer else rounded


@public()
def sign(x: Any) -> Tensor:
    """-1, 0 or 1; NaN for NaN."""
    if common_type(x) is I1:
        raise UsageError("sign does not apply to bool; convert with astype")
    x = as_tensor(x)
    if not x.dtype.is_float:
        return maximum(where(x > 0, 1, x), -1) if x.dtype.is_signed else where(x > 0, 1, x)
    return where(x == 0, 0, where(isnan(x), x, copysign(1, x)))


@public()
def signbit(x: Any) -> Tensor:
    """True where x is negative, or -0."""
    x = as_tensor(x)
    return copysign(1, x) < 0 if x.dtype.is_float else x < 0


def _magnitude(x: Any) -> Tensor:
    """In a type that has infinities."""
    return abs(tensor_in(widened(working_type(x)), x))


@public()
def isinf(x: Any) -> Tensor:
    """True where x is infinite."""
    return _magnitude(x) == math.inf


@public()
def isfinite(x: Any) -> Tensor:
    """True where x is neither infinite nor NaN."""
    return _magnitude(x) < math.inf


@public()
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """x with NaN and the infinities replaced, by default with 0 and the dtype's largest numbers."""
    if (format := common_type(x).format) is None:
        return as_tensor(x)
    x = as_tensor(x)
    largest = format.largest
    numbers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    for_nan, above, below = (astype(number, x.dtype) for number in numbers)
    return where(isfinite(x), x, where(isnan(x), for_nan, where(x > 0, above, below)))

"""What stands in for the functions of Python, `math` and NumPy that ask their argument for its number."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyir.frontend.catalog import FUNCTIONS
from pyir.frontend.kernel.array import Array
from pyir.frontend.kernel.builder import Wrapper, traced
from pyir.frontend.promotion import named_type
from pyir.ir import F32, I1, I32, I64, U32, U64, UsageError, Value

# For functions of `math`, their names on tiles. `remainder` and `prod` mean something else there.
_ALIKE = "cbrt copysign cos cosh erf erfc exp exp2 expm1 fmod hypot isfinite isinf isnan log log10 log1p log2 sin sinh"
_ON_TILES = {
    **{name: name for name in (*_ALIKE.split(), "sqrt", "tan", "tanh")},
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "fabs": "abs",
    "pow": "power",
}


def conversion(pythons: Callable[..., Any], convert: Callable[[Value], object]) -> Callable[..., Any]:
    """`pythons`, but `convert` where all that it is given is one run-time value."""

    def converted(*args: Any, **named: Any) -> Any:
        is_run_time = len(args) == 1 and not named and isinstance(args[0], Value)
        return convert(*args) if is_run_time else pythons(*args, **named)

    return converted


def _as_int(x: Value) -> Value:
    """Python's ints do not wrap, so that `int` is the usual way to widen a byte."""
    type = x.type.element
    return x if type is U64 else traced().cast(x, I64 if type is U32 or type.bits > 32 else I32)


def _as_float(x: Value) -> Value:
    return x if x.type.element.is_float and x.type.element.bits > 32 else traced().cast(x, F32)


def _to_whole(rounding: str) -> Callable[[Value], Value]:
    return lambda x: _as_int(FUNCTIONS[rounding](x) if x.type.element.is_float else x)


def _round(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, Value):
        return round(number, ndigits) if ndigits is not None else round(number)
    return _to_whole("rint")(number) if ndigits is None else FUNCTIONS["round"](number, ndigits)


def _of_floats(pythons: Callable[..., Any], name: str) -> Callable[..., Any]:
    def function(*args: Any, **named: Any) -> Any:
        if not any(isinstance(x, Value) for x in args):
            return pythons(*args, **named)
        return FUNCTIONS[name](*[_as_float(x) if isinstance(x, Value) else x for x in args], **named)

    return function


def as_numpy_scalar(kind: type[np.generic], /, *args: Any, **named: Any) -> Any:
    """`np.float32(x)` and its like."""
    if len(args) != 1 or named or not isinstance(given := args[0], Value | Wrapper | Array):
        return kind(*args, **named)
    if isinstance(given, Array):
        raise UsageError("an array keeps its dtype; convert what is loaded from it")
    b, type = traced(), named_type(kind)
    if not isinstance(given, Value):
        return FUNCTIONS["astype"](given, type)
    return b.operate("ne", given, 0) if type is I1 else b.cast(given, type)


STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {
    int: conversion(int, _as_int),
    float: conversion(float, _as_float),
    round: _round,
    **{own: conversion(own, _to_whole(own.__name__)) for own in (math.floor, math.ceil, math.trunc)},
    **{getattr(math, name): _of_floats(getattr(math, name), ours) for name, ours in _ON_TILES.items()},
}

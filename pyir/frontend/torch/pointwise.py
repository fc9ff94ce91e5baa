"""Ops on each element, conversions, and tensors made from numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from pyir.frontend.torch.array import Array, widened
from pyir.frontend.torch.sizes import Unsupported, element_of
from pyir.frontend.torch.table import Call, lowers
from pyir.ir import F64, I1, I64, U8
from pyir.ir.types import INT_OF_BITS

_MATH = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc hypot"
_ANGLES = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
_LARGEST_MULTIPLIED_POWER = 4


def _arithmetic(names: str, function: Callable[..., Array]) -> None:
    """Its operands have the result's type, or f32 for a half type."""
    both = " ".join(f"{name} prims::{name}" for name in names.split())
    lowers(both)(lambda call, *operands: function(*[call.operand(x, widened(call.type)) for x in operands]))


def _scalar_op(op: str) -> Callable[..., Array]:
    return lambda x, *others: x.map(op, *others)


def _rounding(op: str) -> Callable[[Array], Array]:
    return lambda x: x.map(op) if x.type.is_float else x


def _divided(x: Array, y: Array) -> Array:
    """Integers round toward zero. Hardware may fault on 0 and on -1, so they are never divided by."""
    if x.type.is_float:
        return x / y
    negates = y.eq(-1) if x.type.is_signed else y.eq(0)
    return negates.where(-x, x / (negates | y.eq(0)).where(1, y))


def _fmod(x: Array, y: Array) -> Array:
    return x.map("math.fmod", y) if x.type.is_float else x - _divided(x, y) * y


def _remainder(x: Array, y: Array) -> Array:
    rest = _fmod(x, y)
    return (rest.ne(0) & ((rest < 0) ^ (y < 0))).where(rest + y, rest)


def _shift_left(x: Array, count: Array) -> Array:
    return ((count >= 0) & (count < x.type.bits)).where(x.map("arith.shl", count & (x.type.bits - 1)), 0)


def _shift_right(x: Array, count: Array) -> Array:
    fits = (count >= 0) & (count < x.type.bits)
    if x.type.is_signed:
        return x.map("arith.ashr", fits.where(count, x.type.bits - 1))
    return fits.where(x.map("arith.lshr", count & (x.type.bits - 1)), 0)


def _sigmoid(x: Array) -> Array:
    return x.like(1) / ((-x).map("math.exp") + 1)


for _name in f"{_MATH} {_ANGLES}".split():
    _arithmetic(_name, _scalar_op(f"math.{_name}"))
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "mul": operator.mul,
    "fma": lambda x, y, z: x.map("arith.fma", y, z) if x.type.is_float else x * y + z,
    "neg": operator.neg,
    "abs": abs,
    "reciprocal": lambda x: x.like(1) / x,
    "maximum": Array.maximum,
    "minimum": Array.minimum,
    "fmax": Array.fmax,
    "fmin": Array.fmin,
    "copysign": _scalar_op("arith.copysign"),
    "floor": _rounding("math.floor"),
    "ceil": _rounding("math.ceil"),
    "trunc": _rounding("math.ftrunc"),
    "sign": lambda x: x if x.type is I1 else (x > 0).to(x.type) - (x < 0),
    "sigmoid": _sigmoid,
    "relu": lambda x: x.maximum(0),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift shift_left __lshift__": _shift_left,
    "bitwise_right_shift shift_right_arithmetic __rshift__": _shift_right,
}
for _name, _function in _FUNCTIONS.items():
    _arithmetic(_name, _function)


def _of_rounded(function: Callable[[Array, Array], Array], call: Call, *operands: Any) -> Array:
    """A remainder jumps, so it must not see digits that torch's operands do not have."""
    return function(*[call.operand(own).rounded.to(widened(call.type)) for own in operands])


lowers("fmod prims::fmod")(functools.partial(_of_rounded, _fmod))
lowers("remainder prims::remainder")(functools.partial(_of_rounded, _remainder))


def _sum(function: Callable[[Array, Array], Array], call: Call, x: Any, y: Any, alpha: Any = 1) -> Array:
    x, y = (call.operand(own, widened(call.type)) for own in (x, y))
    return function(x, y if isinstance(alpha, int | float) and alpha == 1 else y * alpha)


lowers("add prims::add")(functools.partial(_sum, operator.add))
lowers("sub prims::sub")(functools.partial(_sum, operator.sub))


@lowers("div prims::div")
def _(call: Call, dividend: Any, divisor: Any, rounding_mode: str | None = None) -> Array | None:
    x, y = (call.operand(own, widened(call.type)) for own in (dividend, divisor))
    if rounding_mode == "trunc" and call.type.is_float:  # an approximate 6 / 3 could round down to 1
        return (x.to(F64) / y).to(call.type).map("math.ftrunc")
    return None if rounding_mode == "floor" else _divided(x, y)


@lowers("round prims::round")
def _(call: Call, x: Array, decimals: int = 0) -> Array:
    if not x.type.is_float:
        return x
    x, scale = x.to(widened(x.type)), 10.0 ** abs(decimals)
    if decimals == 0:
        return x.map("math.rint")
    return (x * scale).map("math.rint") / scale if decimals > 0 else (x / scale).map("math.rint") * scale


@lowers("pow prims::pow")
def _(call: Call, base: Any, exponent: Any) -> Array:
    x = call.operand(base, U8 if call.type is I1 else widened(call.type))
    if not x.type.is_float:
        return x.map("math.ipow", exponent)
    if isinstance(exponent, int | float):
        if abs(exponent) == 0.5:
            return x.map("math.sqrt" if exponent > 0 else "math.rsqrt")
        if abs(exponent) in range(1, _LARGEST_MULTIPLIED_POWER + 1):
            product = functools.reduce(Array.__mul__, [x] * int(abs(exponent)))
            return product if exponent > 0 else x.like(1) / product
    return x.map("math.pow", exponent)


def _compared(function: Callable[[Array, Array], Array], call: Call, x: Any, y: Any) -> Array:
    """Both are rounded to their common type, as a comparison would show any digit that torch does not have."""
    _, dtype = elementwise_dtypes(*call.fakes, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
    type = U8 if (common := element_of(dtype)) is I1 else common
    return function(*[call.operand(own, type).rounded.to(widened(type)) for own in (x, y)])


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _method = getattr(Array, _name if _name in ("eq", "ne") else f"__{_name}__")
    lowers(f"{_name} prims::{_name}")(functools.partial(_compared, _method))


@lowers("signbit prims::signbit")
def _(call: Call, x: Array) -> Array:
    if x.type.is_float:
        x = x.map("arith.bitcast", to=INT_OF_BITS[x.type.bits])
    return call.operand(False) if x.type is I1 else x < 0


@lowers("prims::isfinite")
def _(call: Call, x: Array) -> Array:
    return abs(x.rounded.to(widened(x.type))) < float("inf") if x.type.is_float else call.operand(True)


@lowers("where prims::where")
def _(call: Call, condition: Array, x: Any, y: Any) -> Array:
    return condition.to(I1).where(call.operand(x), call.operand(y))


@lowers("_to_copy clone lift_fresh_copy prims::clone prims::convert_element_type prims::device_put")
def _(call: Call, x: Any, *args: Any, **options: Any) -> Array:
    """A conversion that is asked for always rounds."""
    return call.operand(x).rounded


@lowers("copy")
def _(call: Call, old: Array, new: Any, non_blocking: bool = False) -> Array:
    return call.operand(new).rounded


@lowers("view")
def _(call: Call, x: Array, dtype: Any) -> Array:
    """The one view that strides do not describe."""
    if x.type.bits != call.type.bits:
        raise Unsupported("it changes the size of an element")
    return x.map("arith.bitcast", to=call.type)


def _filled(number: Any, call: Call, *args: Any, **options: Any) -> Array:
    return call.operand(number)


_EMPTY = "empty empty_like empty_strided empty_permuted new_empty new_empty_strided prims::empty_strided"
lowers(f"{_EMPTY} zero zeros zeros_like new_zeros _efficientzerotensor")(functools.partial(_filled, 0))
lowers("ones ones_like new_ones")(functools.partial(_filled, 1))
lowers("scalar_tensor prims::scalar_tensor")(lambda call, value, **options: call.operand(value))
lowers("full full_like fill prims::fill")(lambda call, like, value, **options: call.operand(value))
lowers("new_full")(lambda call, like, shape, value, **options: call.operand(value))


@lowers("prims::iota")
def _(call: Call, length: Any, *, start: Any, step: Any, **options: Any) -> Array:
    if isinstance(start, int) and isinstance(step, int):
        return call.draft.iota(call.shape, lambda at: start + step * at[0])
    return call.draft.positions(call.shape, 0) * call.operand(step, I64) + call.operand(start, I64)

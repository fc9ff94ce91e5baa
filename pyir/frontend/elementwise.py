"""`pyir.tensor`'s element-wise functions: each picks a dtype by NumPy's rules, and the scalar op for it."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from pyir import registry
from pyir.frontend import arrays
from pyir.frontend.promotion import float_for
from pyir.frontend.scalars import Scalar
from pyir.frontend.traced import Tensor, as_tensor, common_type, converted, in_type, mapped, named, public
from pyir.ir import F32, I1, I8, I64, ScalarType, UsageError

_LARGEST_POWER = 64


def _binary(name: str, doc: str, floats: str | None, integers: str, booleans: str | None) -> Callable[..., Tensor]:
    def function(x1: Any, x2: Any) -> Tensor:
        type = common_type(x1, x2)
        op = floats if type.is_float else booleans if type is I1 else integers
        if op is None:
            raise UsageError(f"{name} does not apply to {type.dtype.name}; convert with astype")
        return in_type(type, f"arith.{op}", x1, x2)

    return named(name, doc, function)


add = _binary("add", "x1 + x2.", "fadd", "add", "lor")
subtract = _binary("subtract", "x1 - x2.", "fsub", "sub", None)
multiply = _binary("multiply", "x1 * x2.", "fmul", "mul", "land")
maximum = _binary("maximum", "The larger one; NaN wins.", "fmaximum", "smax", "lor")
minimum = _binary("minimum", "The smaller one; NaN wins.", "fminimum", "smin", "land")
bitwise_and = _binary("bitwise_and", "x1 & x2.", None, "land", "land")
bitwise_or = _binary("bitwise_or", "x1 | x2.", None, "lor", "lor")
bitwise_xor = _binary("bitwise_xor", "x1 ^ x2.", None, "xor", "xor")


def _comparison(name: str, symbol: str, floats: str, integers: str) -> Callable[..., Tensor]:
    def function(x1: Any, x2: Any) -> Tensor:
        type = common_type(x1, x2)
        if type.is_float:
            return in_type(type, "arith.fcmp", x1, x2, pred=floats)
        is_exact = isinstance(x1, Tensor) and isinstance(x2, Tensor)  # a number need not fit the tensor's type
        return in_type(type if is_exact else I64, "arith.cmp", x1, x2, pred=integers)

    return named(name, f"x1 {symbol} x2.", function)


less = _comparison("less", "<", "olt", "lt")
less_equal = _comparison("less_equal", "<=", "ole", "le")
greater = _comparison("greater", ">", "ogt", "gt")
greater_equal = _comparison("greater_equal", ">=", "oge", "ge")
equal = _comparison("equal", "==", "oeq", "eq")
not_equal = _comparison("not_equal", "!=", "une", "ne")


def _logical(name: str, op: str) -> Callable[..., Tensor]:
    return named(name, "Of the operands' truth.", lambda x1, x2: in_type(I1, op, x1, x2))


logical_and = _logical("logical_and", "arith.land")
logical_or = _logical("logical_or", "arith.lor")
logical_not = named("logical_not", "True where x is zero.", lambda x: in_type(I1, "arith.lnot", x))


def _of_floats(name: str, *, keeps_integers: bool = False) -> Callable[..., Tensor]:
    def function(x: Any) -> Tensor:
        type = common_type(x)
        if keeps_integers and not type.is_float:
            return as_tensor(x)
        return in_type(float_for(type), f"math.{name}", x)

    return named(name, registry.get(f"math.{name}").description, function)


exp, exp2, log, log2, sqrt, rsqrt, tanh = (
    _of_floats(name) for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh")
)
floor, ceil, rint = (
    _of_floats("floor", keeps_integers=True),
    _of_floats("ceil", keeps_integers=True),
    _of_floats("rint"),
)


@public()
def astype(x: Any, dtype: Any) -> Tensor:
    """Convert to a pyir, NumPy or torch dtype. Floats become integers by rounding toward zero and saturating."""
    return Tensor(converted(as_tensor(x), arrays.scalar_type(dtype)))


@public("true_divide")
def divide(x1: Any, x2: Any) -> Tensor:
    """x1 / x2. Integers are divided as f32."""
    type = common_type(x1, x2)
    return in_type(type if type.is_float else F32, "arith.fdiv", x1, x2)


def _floored(name: str, x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """Python's divmod of integers, with NumPy's zeros where the divisor is zero."""
    type = common_type(x1, x2)
    if type.is_float:
        raise UsageError(f"{name} applies only to integers; for floats use floor(x1 / x2)")
    type = I8 if type is I1 else type
    dividend, divisor = (in_type(type, "arith.cast", x, to=type) for x in (x1, x2))
    by_zero, negates = divisor == 0, divisor == -1  # hardware may fault on these two
    safe = where(by_zero | negates, 1, divisor)
    quotient, rest = in_type(type, "arith.div", dividend, safe), in_type(type, "arith.mod", dividend, safe)
    overshot = (rest != 0) & ((rest < 0) != (safe < 0))
    quotient = where(by_zero, 0, where(negates, -dividend, quotient - overshot))
    return quotient, where(overshot, rest + safe, rest)


@public()
def floor_divide(x1: Any, x2: Any) -> Tensor:
    """x1 // x2 of integers."""
    return _floored("floor_divide", x1, x2)[0]


@public("mod")
def remainder(x1: Any, x2: Any) -> Tensor:
    """x1 % x2 of integers, with the sign of x2."""
    return _floored("remainder", x1, x2)[1]


@public("pow")
def power(x1: Any, x2: Any) -> Tensor:
    """x1 ** x2, for a whole x2 up to 64 in size, or ±0.5. Half types are multiplied in f32."""
    type = common_type(x1, x2)
    exponent = None if isinstance(x2, Tensor) else float(x2)
    if exponent is not None and builtins.abs(exponent) == 0.5:
        return in_type(type, "math.sqrt" if exponent > 0 else "math.rsqrt", x1)
    if exponent is None or not exponent.is_integer() or builtins.abs(exponent) > _LARGEST_POWER:
        raise UsageError(f"an exponent must be ±0.5 or a whole number up to {_LARGEST_POWER}; else use exp(y * log(x))")
    if exponent < 0 and not type.is_float:
        raise UsageError("integers have no negative powers; convert with astype")
    type = I8 if type is I1 else type
    base = astype(astype(x1, type), F32 if type.is_float else type)
    result = base if exponent else where(astype(base, I1), *[astype(1, base.dtype)] * 2)
    for digit in f"{builtins.abs(int(exponent)):b}"[1:]:
        result = result * result * base if digit == "1" else result * result
    return astype(1 / result if exponent < 0 else result, type)


@public()
def square(x: Any) -> Tensor:
    """x * x."""
    return power(x, 2)


@public()
def positive(x: Any) -> Tensor:
    """x itself."""
    return as_tensor(x)


@public()
def negative(x: Any) -> Tensor:
    """-x."""
    type = common_type(x)
    if type is I1:
        raise UsageError("negative does not apply to bool; use ~")
    return in_type(type, "arith.fneg", x) if type.is_float else in_type(type, "arith.sub", 0, x)


@public("absolute", "fabs")
def abs(x: Any) -> Tensor:
    """The magnitude."""
    type = common_type(x)
    if type.is_float:
        return in_type(type, "arith.fabs", x)
    return maximum(x, negative(x)) if type.is_signed else as_tensor(x)


@public()
def invert(x: Any) -> Tensor:
    """~x."""
    type = common_type(x)
    if type.is_float:
        raise UsageError(f"invert does not apply to {type.dtype.name}; compare first")
    return in_type(type, "arith.lnot", x)


@public()
def sigmoid(x: Any) -> Tensor:
    """1 / (1 + exp(-x)), computed in f32."""
    return astype(1 / (1 + exp(-astype(x, F32))), float_for(common_type(x)))


@public()
def isnan(x: Any) -> Tensor:
    """True where x is NaN."""
    return not_equal(x, x)


@public()
def where(condition: Any, x: Any, y: Any) -> Tensor:
    """x where the condition holds, else y."""
    type = common_type(x, y)
    return mapped("arith.select", converted(condition, I1), converted(x, type), converted(y, type))


@public()
def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """x, kept from min to max. NaN wins."""
    raised = as_tensor(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


def map(op: str | registry.OpDef, /, *operands: Any, **attributes: Any) -> Tensor:
    """Apply any registered pure scalar op, with its attributes, to each element.

    The operands broadcast but are not converted. A number takes the type that the op's schema gives the operand,
    or else that which the tensors have in common.
    """
    definition = registry.get(op.name if isinstance(op, registry.OpDef) else op)
    values = []
    for position, operand in enumerate(definition.padded(operands)[: len(operands)]):
        stated = definition.arg_at(position).type
        if isinstance(operand, Tensor):
            stated = operand.dtype
        values.append(converted(operand, stated if isinstance(stated, ScalarType) else common_type(*operands)))
    fixed = {name: _fixed(value) for name, value in attributes.items()}
    return mapped(definition.name, *values, **fixed)


def _fixed(attribute: Any) -> Any:
    """An attribute is compiled in, so the trace holds only for this value of it."""
    if not isinstance(attribute, Scalar):
        return attribute
    attribute.recorder.rely_on(repr, attribute)
    return attribute.value

"""`pyir.tensor`'s element-wise functions: each picks a dtype by NumPy's rules, and the scalar op for it."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyir import registry
from pyir.frontend.level import level
from pyir.frontend.precision import computed_from, in_type, is_long, selecting_type, working_type
from pyir.frontend.promotion import float_for, named_type, narrowed
from pyir.frontend.scalars import Scalar
from pyir.frontend.traced import Tensor, as_tensor, common_type, converted, mapped, named, public, tensor_of
from pyir.ir import F16, F32, F64, I1, I8, I64, ScalarType, UsageError

_LARGEST_POWER = 64
_POWERS_IN_F32 = range(-2, 5)  # these round at most three times


def _binary(
    name: str,
    doc: str,
    floats: str | None,
    integers: str,
    booleans: str | None,
    type_for: Callable[..., ScalarType] = working_type,
) -> Callable[..., Tensor]:
    def function(x1: Any, x2: Any) -> Tensor:
        type = type_for(x1, x2)
        op = floats if type.is_float else booleans if type is I1 else integers
        if op is None:
            raise UsageError(f"{name} does not apply to {narrowed(type).dtype.name}; convert with astype")
        return in_type(type, f"arith.{op}", x1, x2)

    return named(name, doc, function)


add = _binary("add", "x1 + x2.", "fadd", "add", "lor")
subtract = _binary("subtract", "x1 - x2.", "fsub", "sub", None)
multiply = _binary("multiply", "x1 * x2.", "fmul", "mul", "land")
maximum = _binary("maximum", "The larger one; NaN wins.", "fmaximum", "smax", "lor", selecting_type)
minimum = _binary("minimum", "The smaller one; NaN wins.", "fminimum", "smin", "land", selecting_type)
fmax = _binary("fmax", "The larger one, leaving out NaN.", "fmax", "smax", "lor", selecting_type)
fmin = _binary("fmin", "The smaller one, leaving out NaN.", "fmin", "smin", "land", selecting_type)
bitwise_and = _binary("bitwise_and", "x1 & x2.", None, "land", "land")
bitwise_or = _binary("bitwise_or", "x1 | x2.", None, "lor", "lor")
bitwise_xor = _binary("bitwise_xor", "x1 ^ x2.", None, "xor", "xor")


def _side_of(type: ScalarType, operand: Any) -> int:
    """-1 for a number below an integer type's range, 1 for one above it, else 0."""
    if isinstance(operand, Tensor) or type.is_float or type is I1:
        return 0
    limits = np.iinfo(type.dtype)
    return -1 if operand < limits.min else 1 if operand > limits.max else 0


def _comparison(name: str, symbol: str, floats: str, integers: str) -> Callable[..., Tensor]:
    def function(x1: Any, x2: Any) -> Tensor:
        type = working_type(x1, x2)
        if type.is_float:
            return in_type(type, "arith.fcmp", x1, x2, pred=floats)
        if isinstance(x1, Tensor) and isinstance(x2, Tensor):
            return in_type(type, "arith.cmp", x1, x2, pred=integers)
        # A number need not fit the tensor's type. One that no type holds compares as an infinity does.
        sides = _side_of(I64, x1), _side_of(I64, x2)
        if sides.count(0) == 1:
            ends = [side * math.inf if side else x for side, x in zip(sides, (x1, x2), strict=True)]
            return in_type(F32, "arith.fcmp", *ends, pred=floats)
        return in_type(I64, "arith.cmp", x1, x2, pred=integers)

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


def _function_type(x: Any) -> ScalarType:
    """What a function such as `exp` computes in."""
    return float_for(working_type(x))


def _of_floats(name: str, *, keeps_integers: bool = False) -> Callable[..., Tensor]:
    def function(x: Any) -> Tensor:
        if keeps_integers and not common_type(x).is_float:
            return as_tensor(x)
        return in_type(_function_type(x), f"math.{name}", x)

    return named(name, registry.get(f"math.{name}").description, function)


exp, exp2, log, log2, sqrt, rsqrt, tanh = (
    _of_floats(name) for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh")
)
floor, ceil, rint = (
    _of_floats("floor", keeps_integers=True),
    _of_floats("ceil", keeps_integers=True),
    _of_floats("rint"),
)


def _in(type: ScalarType, x: Any) -> Tensor:
    """x as a tensor of `type`, which may be F64."""
    value = converted(x, type)
    return tensor_of(value) if isinstance(x, Tensor) else mapped("arith.cast", value, to=type)


@public()
def astype(x: Any, dtype: Any) -> Tensor:
    """Convert to a pyir, NumPy or torch dtype. Floats become integers by rounding toward zero and saturating."""
    return _in(named_type(dtype), x if isinstance(x, Tensor) else _in(working_type(x), x))


@public("true_divide")
def divide(x1: Any, x2: Any) -> Tensor:
    """x1 / x2. Integers give f32."""
    return in_type(working_type(x1, x2, divides=True), "arith.fdiv", x1, x2)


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
    exponent = float(x2) if not isinstance(x2, Tensor) and -_LARGEST_POWER <= x2 <= _LARGEST_POWER else math.nan
    if builtins.abs(exponent) == 0.5:
        base = _in(F64 if is_long(x1) else type, x1)
        # Unlike 1 / sqrt(x), a power is positive at -0 and zero at -inf.
        return sqrt(base) if exponent > 0 else where(base == -math.inf, 0, abs(rsqrt(base)))
    if not exponent.is_integer():
        raise UsageError(f"an exponent must be ±0.5 or a whole number up to {_LARGEST_POWER}; else use exp(y * log(x))")
    if exponent < 0 and not type.is_float:
        raise UsageError("integers have no negative powers; convert with astype")
    type = I8 if type is I1 else type
    if type is F32 and (is_long(x1) or exponent not in _POWERS_IN_F32):
        return computed_from(_whole_power(_in(F64, x1), int(exponent)), x1)
    return _in(type, _whole_power(_in(F32 if type.is_float else type, _in(type, x1)), int(exponent)))


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    """The reciprocal comes first, so that no step overflows unless the result does."""
    if exponent == 0:
        return where(astype(x, I1), *[astype(1, x.dtype)] * 2)
    result = base = 1 / x if exponent < 0 else x
    for digit in f"{builtins.abs(exponent):b}"[1:]:
        result = result * result * base if digit == "1" else result * result
    return result


@public()
def square(x: Any) -> Tensor:
    """x * x."""
    return in_type(I8, "arith.mul", x, x) if common_type(x) is I1 else multiply(x, x)


@public()
def positive(x: Any) -> Tensor:
    """x itself."""
    return as_tensor(x)


@public()
def negative(x: Any) -> Tensor:
    """-x."""
    type = selecting_type(x)
    if type is I1:
        raise UsageError("negative does not apply to bool; use ~")
    return in_type(type, "arith.fneg", x) if type.is_float else in_type(type, "arith.sub", 0, x)


@public("absolute")
def abs(x: Any) -> Tensor:
    """The magnitude."""
    type = selecting_type(x)
    if type.is_float:
        return in_type(type, "arith.fabs", x)
    return maximum(x, negative(x)) if type.is_signed else as_tensor(x)


@public()
def fabs(x: Any) -> Tensor:
    """The magnitude, as a float."""
    return in_type(_function_type(x), "arith.fabs", x)


@public()
def invert(x: Any) -> Tensor:
    """~x."""
    type = common_type(x)
    if type.is_float:
        raise UsageError(f"invert does not apply to {type.dtype.name}; compare first")
    return in_type(type, "arith.lnot", x)


@public()
def sigmoid(x: Any) -> Tensor:
    """1 / (1 + exp(-x)), computed in f32 at least."""
    type = _function_type(x)
    wide = _in(F64 if type is F64 else F32, x)
    if type is F16:  # its results are zero long before the exponential overflows
        return _in(type, 1 / (1 + exp(-wide)))
    small = exp(-abs(wide))
    return computed_from(_in(type, where(wide < 0, small, 1) / (1 + small)), x)


@public()
def isnan(x: Any) -> Tensor:
    """True where x is NaN."""
    return not_equal(x, x)


@public()
def where(condition: Any, x: Any, y: Any) -> Tensor:
    """x where the condition holds, else y."""
    type = selecting_type(x, y)
    return mapped("arith.select", converted(condition, I1), converted(x, type), converted(y, type))


@public()
def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """x, kept from min to max. NaN wins. A bound that no integer of the type can cross does nothing."""
    type = selecting_type(x, *[bound for bound in (min, max) if bound is not None])
    result = _in(type, x)
    if min is not None and _side_of(type, min) >= 0:
        result = maximum(result, min)
    if max is not None and _side_of(type, max) <= 0:
        result = minimum(result, max)
    return result


def map(op: str | registry.OpDef, /, *operands: Any, **attributes: Any) -> Tensor:
    """Apply any registered pure scalar op, with its attributes, to each element.

    The operands broadcast but are not converted. A number takes the type that the op's schema gives the operand,
    or else that which the tensors have in common.
    """
    definition = registry.get(op.name if isinstance(op, registry.OpDef) else op)
    result: Tensor = level().call(_map, (definition, attributes, *operands), {})
    return result


def _map(definition: registry.OpDef, attributes: dict[str, Any], *operands: Any) -> Tensor:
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

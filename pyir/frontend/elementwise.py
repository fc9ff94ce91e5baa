"""`pyir.tensor`'s element-wise functions: each picks a dtype by NumPy's rules, and the scalar op for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyir import registry
from pyir.frontend.catalog import named, public
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, common_type, converted, mapped
from pyir.frontend.precision import (
    computed_from,
    function_type,
    in_type,
    selecting_type,
    tensor_in,
    working_type,
)
from pyir.frontend.promotion import named_type, narrowed, widened
from pyir.frontend.scalars import Scalar
from pyir.frontend.traced import Tensor, precise_value
from pyir.ir import F16, F32, F64, I1, I8, I64, ScalarType, UsageError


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
logical_xor = _logical("logical_xor", "arith.xor")
logical_not = named("logical_not", "True where x is zero.", lambda x: in_type(I1, "arith.lnot", x))


def of_floats(name: str, op: str | None = None, *, keeps_integers: bool = False) -> Callable[..., Tensor]:
    """The function `name`, which is the op `math.<op>`."""
    definition = registry.get(f"math.{op or name}")

    def function(x: Any) -> Tensor:
        if keeps_integers and not common_type(x).is_float:
            return as_tensor(x)
        return in_type(function_type(x), definition.name, x)

    return named(name, definition.description, function)


exp, exp2, log, log2, sqrt, rsqrt, tanh = (
    of_floats(name) for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh")
)
floor, ceil, rint = (
    of_floats("floor", keeps_integers=True),
    of_floats("ceil", keeps_integers=True),
    of_floats("rint"),
)


@public()
def astype(x: Any, dtype: Any) -> Tensor:
    """Convert to a pyir, NumPy or torch dtype. Floats become integers by rounding toward zero and saturating."""
    type, source = named_type(dtype), x if isinstance(x, Tensor) else tensor_in(working_type(x), x)
    if type is not F64 or source.dtype is F64:
        return tensor_in(type, source)
    return level().stand_in(level().map("arith.cast", [precise_value(source)], (("to", F64),)))


@public("true_divide")
def divide(x1: Any, x2: Any) -> Tensor:
    """x1 / x2. Integers give f32."""
    return in_type(working_type(x1, x2, divides=True), "arith.fdiv", x1, x2)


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
    return in_type(function_type(x), "arith.fabs", x)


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
    type = function_type(x)
    wide = tensor_in(widened(type), x)
    if type is F16:  # its results are zero long before the exponential overflows
        return tensor_in(type, 1 / (1 + exp(-wide)))
    small = exp(-abs(wide))
    return computed_from(tensor_in(type, where(wide < 0, small, 1) / (1 + small)), x)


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
    result = tensor_in(type, x)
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
    fixed = {name: fixed_attribute(value) for name, value in attributes.items()}
    return mapped(definition.name, *values, **fixed)


def fixed_attribute(attribute: Any) -> Any:
    """An attribute is compiled in, so the trace holds only for this value of it."""
    if not isinstance(attribute, Scalar):
        return attribute
    attribute.recorder.rely_on(repr, attribute)
    return attribute.value

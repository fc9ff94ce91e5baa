"""From tensors and numbers to IR values in a wanted type, and from values back to tensors."""

from __future__ import annotations

from typing import Any

from pyir.frontend import arrays
from pyir.frontend.level import level
from pyir.frontend.promotion import narrowed, result_type
from pyir.frontend.scalars import Scalar
from pyir.frontend.traced import Tensor, precise_value, value_of
from pyir.ir import F32, F64, I1, ScalarType, UsageError, Value
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ir.literals import untyped


def _is_double(value: Value) -> bool:
    """Whether it is f64 and comes from an f64 array or tensor, not only from narrower types and numbers."""
    if getattr(value.type, "element", None) is not F64:
        return False
    known = level().doubles
    if value not in known:
        known[value] = any(map(_is_double, value.op.operands)) if value.op else not isinstance(value.type, ScalarType)
    return known[value]


def tensor_of(value: Value) -> Tensor:
    stand_in = level().stand_in
    if value.type.element is F64 and not _is_double(value):
        return stand_in(_map("arith.cast", value, to=F32), value)
    return stand_in(value)


def type_or_number(operand: Any) -> Any:
    if isinstance(operand, Tensor):
        return operand.dtype if operand.unrounded is None else F64
    if isinstance(operand, Value) and isinstance(operand.type, ScalarType):  # a kernel's run-time scalar
        return operand.type
    number = operand.value if isinstance(operand, Scalar) else operand
    if isinstance(number, NUMBER_CLASSES):
        return number
    level()
    if arrays.is_array(operand):
        raise UsageError(f"an array from outside cannot be used with a {level().noun} here; pass it as an argument")
    raise UsageError(f"expected a tensor or a real number, got {operand!r:.80}")


def common_type(*operands: Any) -> ScalarType:
    """The dtype of a result."""
    type = result_type(map(type_or_number, operands))
    return type if any(isinstance(x, Tensor) and x.dtype is F64 for x in operands) else narrowed(type)


def converted(operand: Any, type: ScalarType) -> Value:
    """A tensor or a number, with elements of `type`."""
    number = level().number
    if not isinstance(operand, Tensor):
        type_or_number(operand)
        return number(operand, type)
    if operand.dtype is type:
        return value_of(operand)
    value = precise_value(operand)
    source = value.type.element
    if type is I1:
        if source.is_storage_only:
            value, source = _map("arith.cast", value, to=F32), F32
        op, predicate = ("arith.fcmp", "une") if source.is_float else ("arith.cmp", "ne")
        return _map(op, value, number(0, source), pred=predicate)
    return value if source is type else _map("arith.cast", value, to=type)


def as_tensor(operand: Any) -> Tensor:
    """A number becomes a tensor with no axes."""
    operand = level().adopted(operand)
    value = converted(operand, common_type(operand))
    return operand if isinstance(operand, Tensor) else copied(value)


def copied(value: Value) -> Tensor:
    return mapped("arith.cast", value, to=value.type.element)


def _map(op: str, /, *operands: Value, **options: Any) -> Value:
    return level().map(op, operands, untyped(tuple(options.items())))


def mapped(op: str, /, *operands: Value, **options: Any) -> Tensor:
    return tensor_of(_map(op, *operands, **options))

"""When an op without an f64 operand computes in f64. Its tensor is f32, but integers must not lose their digits.

With x of i32 and pixels of u8:

    x * 0.5 - x // 2     f64 throughout: the product stays unrounded
    pixels * 0.1         one f64 product, rounded at once, as f32 cannot hold 0.1
    pixels / 255         f32, which gives the same bits
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pyir.frontend.level import level
from pyir.frontend.operands import common_type, converted, mapped, tensor_of, type_or_number
from pyir.frontend.promotion import result_type
from pyir.frontend.scalars import Scalar
from pyir.frontend.traced import Tensor
from pyir.ir import F16, F32, F64, Constant, ScalarType


def is_long(operand: Any) -> bool:
    """Whether it is a tensor with more digits than f32 has. A float that is computed from one stays unrounded."""
    if not isinstance(operand, Tensor):
        return False
    return operand.unrounded is not None or operand.dtype.bits >= (64 if operand.dtype.is_float else 32)


def _fits_f32(operand: Any) -> bool:
    if isinstance(operand, Tensor):
        return not is_long(operand)
    if isinstance(operand, Scalar):  # its value may change, so only its type can tell
        return isinstance(operand.value, np.generic) and result_type([F32, operand.value]) is F32
    return bool(Constant.of(operand, F32).value == operand)


def working_type(*operands: Any, divides: bool = False) -> ScalarType:
    """What one op computes in: NumPy's type, but f32 for f64 where no operand would lose a digit."""
    type = result_type([*map(type_or_number, operands), 1.0 if divides else True])
    return F32 if type is F64 and all(map(_fits_f32, operands)) else type


def function_type(*operands: Any) -> ScalarType:
    """What a function such as `exp` computes in."""
    type = working_type(*operands)
    return type if type.is_float else result_type([*map(type_or_number, operands), F16])


def selecting_type(*operands: Any) -> ScalarType:
    """What an op that picks one operand computes in. Rounding before it is the same as rounding after."""
    return (working_type if any(map(is_long, operands)) else common_type)(*operands)


def computed_from(result: Tensor, *operands: Any) -> Tensor:
    """`result`, rounded unless an operand is long, so that a stray np.float64 does not slow all that follows."""
    return result if any(map(is_long, operands)) else level().stand_in(result.value)


def in_type(type: ScalarType, op: str, /, *operands: Any, **options: Any) -> Tensor:
    """The scalar op `op`, on operands converted to `type`. fp8 has no arithmetic, so it computes in f32."""
    if type.is_storage_only:
        result = in_type(F32, op, *[tensor_in(type, operand) for operand in operands], **options)
        return tensor_in(type, result) if result.dtype is F32 else result
    return computed_from(mapped(op, *[converted(operand, type) for operand in operands], **options), *operands)


def tensor_in(type: ScalarType, x: Any) -> Tensor:
    """x as a tensor of `type`. F64 gives an f32 that stays unrounded, unless x is f64."""
    value = converted(x, type)
    return tensor_of(value) if isinstance(x, Tensor) else mapped("arith.cast", value, to=type)

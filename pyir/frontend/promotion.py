"""NumPy's rules for the dtype of a result, and how dtypes and numbers are spelt."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from pyir.frontend import arrays
from pyir.ir import BF16, F16, F32, F64, I1, I64, Constant, ScalarType, UsageError

_SINGLE = struct.Struct("<f")
_BY_DTYPE = {type.dtype: type for type in arrays.TYPES}
# pyir counts bits and NumPy bytes. "f16" is left out: as NumPy's code it is a long double, which no GPU has.
_AMBIGUOUS_CODES = {"i1": ("bool", "int8"), "i8": ("int8", "int64"), "u8": ("uint8", "uint64")}


def named_type(dtype: Any) -> ScalarType:
    """The type that a user means by `dtype`."""
    if isinstance(dtype, str) and dtype in _AMBIGUOUS_CODES:
        ours, numpys = _AMBIGUOUS_CODES[dtype]
        raise UsageError(f"{dtype!r} means {ours} to pyir but {numpys} to NumPy; write the name in full")
    return arrays.scalar_type(dtype)


def _nearest(dtype: np.dtype[Any]) -> ScalarType:
    return _BY_DTYPE.get(dtype) or (F64 if dtype.kind == "f" else I64)


def _promote(types: set[ScalarType]) -> ScalarType:
    """All at once, as the order matters in pairs: u8, i8 and f16 give f16. bf16 and fp8 stand where f16 does."""
    short = {type for type in types if type.is_float and type.bits <= 16}
    common = _nearest(np.result_type(bool, *[(F16 if type in short else type).dtype for type in types]))
    if common is not F16:
        return common
    if len(short) == 1:
        return short.pop()
    return BF16 if BF16 in short and F16 not in short else F32  # as in ml_dtypes


def result_type(items: Iterable[Any]) -> ScalarType:
    """Of element types and numbers; it may be F64. A Python number only decides between bool, integer and float."""
    items = list(items)
    typed = [item for item in items if isinstance(item, ScalarType | np.generic)]
    common = _promote({_nearest(item.dtype) if isinstance(item, np.generic) else item for item in typed})
    numbers = {type(item) for item in items if not isinstance(item, ScalarType | np.generic | bool)}
    if any(issubclass(kind, float) for kind in numbers) and not common.is_float:
        return F64
    return I64 if numbers and common is I1 else common


def narrowed(type: ScalarType) -> ScalarType:
    """Where no operand is f64, a tensor's dtype is f32 where NumPy's is f64."""
    return F32 if type is F64 else type


def widened(type: ScalarType) -> ScalarType:
    """The float type for a function of several steps, which then rounds once."""
    return F64 if type is F64 else F32


def bits_in(type: ScalarType, number: Any) -> int:
    """A number as an element of `type`."""
    if type is F32 and number.__class__ is float and abs(number) < 3e38:  # the usual scalar argument, at each call
        return int.from_bytes(_SINGLE.pack(number), "little")
    if type is I1:
        return int(bool(number))
    if not type.is_float and isinstance(number, int) and number.bit_length() > 128:  # Python may refuse to print it
        raise UsageError(f"an integer this large does not fit {type}")
    constant = Constant.of(number, type)
    if not type.is_float and constant.value != number:
        raise UsageError(f"{number} does not fit {type}")
    return constant.bits

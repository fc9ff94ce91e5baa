"""Constants, kept as bits so that 0.0 and -0.0, or two NaNs, stay apart."""

from __future__ import annotations

import functools
import math
from typing import Any, TypeAlias

import attrs
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pyir.ir.errors import UsageError
from pyir.ir.literals import Token
from pyir.ir.records import Type
from pyir.ir.types import F16, I1, DataType, ScalarType, VectorType

Array: TypeAlias = NDArray[Any]
Number: TypeAlias = int | float | np.generic
_FP8_CLASSES = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz)
NUMBER_CLASSES = (int, float, np.integer, np.floating, np.bool_, ml_dtypes.bfloat16, *_FP8_CLASSES)


def as_bits(array: Array) -> Array:
    """The same memory as unsigned integers."""
    return array.view(f"u{array.dtype.itemsize}")


def round_to_odd(rounded: Array, error: Array) -> Array:
    """Move inexact floats to their odd neighbour, so that a second, narrower rounding is still right.

    `error` has the sign of the true value minus `rounded`.
    """
    inexact = ((error > 0) | (error < 0)) & np.isfinite(rounded) & (as_bits(rounded) & 1 == 0)
    toward = np.where(error > 0, np.inf, -np.inf).astype(rounded.dtype)
    return np.where(inexact, np.nextafter(rounded, toward), rounded)


def round_float(exact: Array, type: ScalarType) -> Array:
    """Round float64 values to `type`, once. ml_dtypes alone would round to f32 first."""
    with np.errstate(all="ignore"):
        if type.bits < 32 and type is not F16:
            single = exact.astype(np.float32)
            exact = round_to_odd(single, exact - single)
        return exact.astype(type.dtype)


@attrs.frozen(cache_hash=True, repr=False)
class Constant(Token):
    """A scalar, or a vector with that scalar in every lane."""

    type: DataType
    bits: int

    @staticmethod
    def of(value: Number, type: Type) -> Constant:
        """`value` in `type`: floats round to nearest, integers must fit signed or unsigned."""
        if not isinstance(type, DataType):
            raise UsageError(f"a constant needs a scalar or vector type, got {type}")
        is_key = value.__class__ is int or (value.__class__ is float and value != 0)  # -0.0 would find 0.0
        return (_of_number if is_key else Constant._of)(value, type)

    @staticmethod
    def _of(value: Number, type: DataType) -> Constant:
        if not isinstance(value, NUMBER_CLASSES):
            raise UsageError(f"a constant needs a number, got {value!r}")
        element = type.element
        if element.is_float:
            return Constant(type, _float_bits(value, element))
        if not isinstance(value, int | np.integer | np.bool_):
            raise UsageError(f"{value!r} is not a whole number, so it cannot be {element}")
        if not -(1 << (element.bits - 1)) <= int(value) < (1 << element.bits):
            raise UsageError(f"{value} does not fit {element}")
        return Constant(type, int(value) % (1 << element.bits))

    @property
    def value(self) -> int | float:
        element = self.type.element
        if element.is_float:
            return float(self._scalar())
        negative = element.is_signed and self.bits >> (element.bits - 1)
        return self.bits - (1 << element.bits) if negative else self.bits

    def _scalar(self) -> Array:
        dtype = self.type.element.dtype
        return np.array(self.bits, f"u{dtype.itemsize}").view(dtype)

    def array(self) -> Array:
        """The constant as `evaluate` hooks see it: the same in every block and thread."""
        if isinstance(self.type, VectorType):
            return self._scalar().repeat(self.type.count).reshape(1, 1, -1)
        return self._scalar().reshape(1, 1)

    def __str__(self) -> str:
        element, value = self.type.element, self.value
        if element is I1:
            return f"{self.type} {'true' if value else 'false'}"
        if not element.is_float:
            return f"{self.type} {value}"
        if math.isnan(value):
            return f"{self.type} 0x{self.bits:X}"
        shortest = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        return f"{self.type} {next(v for v in shortest if _float_bits(v, element) == self.bits)}"

    def __repr__(self) -> str:
        return f"Constant({self})"


_of_number = functools.lru_cache(maxsize=4096, typed=True)(Constant._of)  # most are the same few offsets and factors


def _float_bits(value: Any, type: ScalarType) -> int:
    if isinstance(value, np.generic) and value.dtype == type.dtype:
        return int(as_bits(np.array(value)))
    try:
        exact = np.array([float(value)])
    except OverflowError:
        raise UsageError(f"an integer this large does not fit {type}") from None
    if isinstance(value, int | np.integer) and type.bits < 64 and (lost := int(value) - int(exact[0])):
        exact = round_to_odd(exact, np.array([float(lost)]))
    return int(as_bits(round_float(exact, type))[0])

"""Conversions in every rounding mode, written with casts that round to nearest even."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from pyir.ir import F16, F32, F64, I16, I32, U32, ScalarType, Value
from pyir.ops.vf.shares import data_type
from pyir.ops.vf.types import SIGNED, UNSIGNED

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

NEAREST = "CAST_RINT"
# The builder method that rounds to a whole number in each mode.
TO_WHOLE = {NEAREST: "rint", "CAST_ROUND": "round", "CAST_FLOOR": "floor", "CAST_CEIL": "ceil", "CAST_TRUNC": "ftrunc"}


def convert(b: IRBuilder, x: Value, to: ScalarType, mode: str, *, saturate: bool) -> Value:
    source = x.type.element
    if to.is_storage_only:
        return b.cast(_finite(b, x, to) if saturate else x, to)
    if to.is_float:
        rounded = _to_float(b, x, to, mode)
        return _finite(b, rounded, to) if saturate else rounded
    if source.is_float:
        whole = getattr(b, TO_WHOLE[mode])(b.cast(x, F32))
        return b.cast(whole, to) if saturate else _low_bits(b, whole, source, to)
    if saturate or (source, to) == (I16, U32):
        have, wanted = np.iinfo(source.dtype), np.iinfo(to.dtype)
        x = b.smin(b.smax(x, max(have.min, wanted.min)), min(have.max, wanted.max))
    return b.cast(x, to)


def _finite(b: IRBuilder, x: Value, within: ScalarType) -> Value:
    assert within.format is not None
    largest = within.format.largest
    return b.select(b.fcmp("uno", x, x), 0.0, b.fmin(b.fmax(x, -largest), largest))


def _low_bits(b: IRBuilder, whole: Value, source: ScalarType, to: ScalarType) -> Value:
    """A whole f32 modulo 2^bits. An infinity gives the type's limit, and NaN gives 0."""
    if source is F16:  # every finite one fits an i32
        wrapped = b.cast(whole, I32)
    else:
        size, word = abs(whole), UNSIGNED[max(to.nbytes, 4)]
        remainder = b.cast(b.fma(b.floor(size * 2.0**-word.bits), -(2.0**word.bits), size), word)
        wrapped = b.select(whole < 0.0, -remainder, remainder)
    limits, low_bits = np.iinfo(to.dtype), b.cast(wrapped, to)
    limit = b.select(whole < 0.0, b.const(limits.min, low_bits.type), limits.max)
    return b.select(b.fcmp("oeq", abs(whole), math.inf), limit, low_bits)


def _to_float(b: IRBuilder, x: Value, to: ScalarType, mode: str) -> Value:
    nearest = b.cast(x, to)
    if mode == NEAREST:
        return nearest
    if x.type.element.bits == 64:
        # Rounding to odd in the 12th digit changes no result, and leaves a number that f64 holds.
        odd = (x | ((x & 0x7FF) + 0x7FF)) >> 11 << 11
        exact = b.select(abs(b.cast(x, F64)) < 2.0**53, b.cast(x, F64), b.cast(odd, F64))
        return round_by_error(b, nearest, exact - b.cast(nearest, F64), mode)
    back = b.cast(nearest, F32)
    if x.type.element.is_float or x.type.element.bits < 32:
        return round_by_error(b, nearest, b.cast(x, F32) - back, mode)
    low = x & 0xFF  # f32 holds both this and the other 24 bits exactly
    return round_by_error(b, nearest, b.cast(x - low, F32) - back + b.cast(low, F32), mode)


def round_by_error(b: IRBuilder, nearest: Value, error: Value, mode: str) -> Value:
    """Round `nearest + error` in `mode`, given its rounding to nearest even and the error of that.

    Adding one to a float's bits takes it a step away from zero, to infinity at the end.
    """
    integer = SIGNED[nearest.type.element.nbytes]
    bits = b.bitcast(nearest, data_type(nearest).of(integer))
    if mode == "CAST_ROUND":
        wide = error.type.element
        step = b.cast(b.bitcast(bits + 1, nearest.type), wide) - b.cast(nearest, wide)
        return b.bitcast(bits + b.cast(b.fcmp("oeq", step, error + error), integer), nearest.type)
    negative, inexact = bits < 0, b.fcmp("one", error, 0.0)
    rounded = bits - b.cast(inexact & (negative ^ (error < 0.0)), integer)
    if mode == "CAST_ODD":
        rounded |= b.cast(inexact, integer)
    elif mode != "CAST_TRUNC":
        rounded += b.cast(inexact & (negative if mode == "CAST_FLOOR" else ~negative), integer)
    return b.bitcast(rounded, nearest.type)

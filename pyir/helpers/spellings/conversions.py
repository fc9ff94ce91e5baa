"""Conversions whose names give their types."""

from __future__ import annotations

import math

from pyir.helpers.builder import IRBuilder
from pyir.helpers.memory_calls import type_of
from pyir.helpers.presets import Operand
from pyir.helpers.spellings.table import spell, spelling, typed
from pyir.ir import F8E4M3, F8E5M2, F32, F64, I8, I32, U8, U32, DataType, ScalarType, UsageError, Value, VectorType
from pyir.ir.types import BF8E5M2, FP8E4M3, TF32

_FOUR = VectorType(F32, 4)
_EXPONENT, _QUIET, _DROPPED_BITS = 0x7F800000, 0x00400000, 13


def _convert(b: IRBuilder, v: Operand, source: DataType, to: ScalarType) -> Value:
    """Convert, rounding to nearest even."""
    return b.cast(typed(b, v, source), to)


spell("cvt_f32_to_f64", _convert, source=F32, to=F64)
spell("cvt_f64_to_f32", _convert, source=F64, to=F32)


@spelling
def uitofp_f32(b: IRBuilder, v: Value) -> Value:
    """An unsigned integer as f32."""
    if type_of(v, "v").element.kind != "unsigned":
        raise UsageError(f"expected an unsigned integer, got {v.type}")
    return b.cast(v, F32)


def _saturate(b: IRBuilder, v: Operand, source: DataType, to: ScalarType) -> Value:
    """Round to even, then clamp to the integer's range. A NaN gives 0."""
    return b.cast(b.rint(typed(b, v, source)), to)


spell("cvt_f32_to_i8_sat", _saturate, source=F32, to=I8)
spell("cvt_f32_to_u8_sat", _saturate, source=F32, to=U8)
spell("cvt_pk_i8_f32x4", _saturate, source=_FOUR, to=I8)


def _recode(b: IRBuilder, v: Operand, source: DataType, to: ScalarType) -> Value:
    """Convert between f32 and the target's own fp8. It does not saturate."""
    return b.gpu.cast_native_fp8(typed(b, v, source), to=to)


def _widen_scaled(b: IRBuilder, v: Value, scale_f32: Operand, source: ScalarType, format: ScalarType) -> Value:
    """Four OCP fp8 numbers as f32, times the power of two that the exponent bits of the scale give."""
    wide = b.cast(b.bitcast(typed(b, v, VectorType(source, 4)), VectorType(format, 4)), F32)
    exponent = b.bitcast(typed(b, scale_f32, F32), I32) & _EXPONENT
    scale = b.select(b.cmp_eq(exponent, 0), math.ldexp(1, -127), b.bitcast(exponent, F32))
    return wide * b.vec_splat(b.select(b.cmp_eq(exponent, _EXPONENT), math.nan, scale), 4)


for _name, _native, _ocp in (("fp8", FP8E4M3, F8E4M3), ("bf8", BF8E5M2, F8E5M2)):
    spell(f"cvt_{_name}_to_f32", _recode, source=_native, to=F32)
    spell(f"cvt_f32_to_{_name}", _recode, source=F32, to=_native)
    spell(f"cvt_pk_f32_{_name}x4", _recode, source=VectorType(_native, 4), to=F32)
    spell(f"cvt_pk_{_name}_f32x4", _recode, source=_FOUR, to=_native)
    spell(f"cvt_scalef32_pk_f32_{_name}x4", _widen_scaled, source=_native, format=_ocp)


@spelling
def cvt_f32_to_tf32(b: IRBuilder, v: Operand) -> Value:
    """Round to ten bits of mantissa, ties to even. A NaN stays one."""
    v = typed(b, v, F32)
    bits, step = b.bitcast(v, U32), 1 << _DROPPED_BITS
    # Just under half a step, and one more if the kept bits are odd, carries exactly where nearest-even rounds up.
    rounded = bits + (step // 2 - 1) + ((bits >> _DROPPED_BITS) & 1)
    return b.bitcast(b.select(b.fcmp("uno", v, v), bits | _QUIET, rounded) & -step, TF32)

"""Constants and scalar arithmetic."""

from __future__ import annotations

from pyir.helpers.builder import IRBuilder
from pyir.helpers.memory_calls import type_of
from pyir.helpers.presets import Operand
from pyir.helpers.spellings.table import spell, spelling, typed
from pyir.ir import BF16, F16, F32, F64, I32, I64, U64, DataType, UsageError, Value, VectorType
from pyir.ir.types import SCALAR_TYPES


@spelling
def const_f64(b: IRBuilder, value: float) -> Value:
    """An f64 constant."""
    return b.const(value, F64)


@spelling
def fp16_zero(b: IRBuilder) -> Value:
    """An f16 zero."""
    return b.zeros(F16)


def _unsigned(b: IRBuilder, x: Operand, y: Operand) -> tuple[Value, Value, DataType]:
    """The bits of two integers of one type as unsigned, and that type."""
    type = next((operand.type for operand in (x, y) if isinstance(operand, Value)), I32)
    if not isinstance(type, DataType) or type.element.kind not in ("signed", "unsigned"):
        raise UsageError(f"expected integers, got {type}")
    unsigned = SCALAR_TYPES[f"u{type.element.bits}"]
    return b.cast(typed(b, x, type), unsigned), b.cast(typed(b, y, type), unsigned), type


@spelling
def add_nuw(b: IRBuilder, x: Operand, y: Operand) -> Value:
    """x + y, with a promise that the sum fits as unsigned."""
    x, y, type = _unsigned(b, x, y)
    return b.cast(b.add(x, y, no_overflow=True), type)


@spelling
def cmp_ult(b: IRBuilder, x: Operand, y: Operand) -> Value:
    """x < y, both read as unsigned."""
    x, y, _ = _unsigned(b, x, y)
    return b.cmp_lt(x, y)


@spelling
def umax(b: IRBuilder, x: Operand, y: Operand) -> Value:
    """The larger, both read as unsigned."""
    x, y, type = _unsigned(b, x, y)
    return b.cast(b.smax(x, y), type)


@spelling
def umin(b: IRBuilder, x: Operand, y: Operand) -> Value:
    """The smaller, both read as unsigned."""
    x, y, type = _unsigned(b, x, y)
    return b.cast(b.smin(x, y), type)


@spelling
def umul_hi_i32(b: IRBuilder, x: Operand, y: Operand) -> Value:
    """The high word of the unsigned product."""
    return b.cast((b.zext(typed(b, x, I32), U64) * b.zext(typed(b, y, I32), U64)) >> 32, I32)


@spelling
def masked_select(b: IRBuilder, cond: Value, lhs: Operand, rhs: Operand) -> Value:
    """`select`."""
    return b.select(cond, lhs, rhs)


@spelling
def fmax3(b: IRBuilder, x: Operand, y: Operand, z: Operand) -> Value:
    """The largest of three."""
    return b.fmax(x, b.fmax(y, z))


@spelling
def fmin3(b: IRBuilder, x: Operand, y: Operand, z: Operand) -> Value:
    """The smallest of three."""
    return b.fmin(x, b.fmin(y, z))


@spelling
def clamp_f32(b: IRBuilder, v: Operand, lo: Operand, hi: Operand) -> Value:
    """`v` held between `lo` and `hi`; a NaN gives `lo`."""
    return b.fmin(hi, b.fmax(lo, typed(b, v, F32)))


@spelling
def rint_f32(b: IRBuilder, v: Operand) -> Value:
    """`rint`."""
    return b.rint(typed(b, v, F32))


@spelling
def fdot2(b: IRBuilder, x: Value, y: Value, c: Operand) -> Value:
    """`c` plus the dot product of two pairs of f16 or bf16, as two f32 multiply-adds."""
    pair = VectorType(BF16 if type_of(x, "x").element is BF16 else F16, 2)
    (x0, x1), (y0, y1) = (b.vec_unpack(b.cast(typed(b, factor, pair), F32)) for factor in (x, y))
    return b.fma(x1, y1, b.fma(x0, y0, c))


@spelling
def alignbyte(b: IRBuilder, high: Operand, low: Operand, shift: Operand) -> Value:
    """The word that starts at byte `shift & 3` of the eight bytes `high:low`."""
    both = b.bitcast(b.vec_pack([low, high], I32), U64)
    return b.cast(both >> b.cast((typed(b, shift, I32) & 3) * 8, U64), I32)


@spelling
def perm_b32(b: IRBuilder, high: Operand, low: Operand, sel: Operand) -> Value:
    """Byte k of `sel` chooses byte k of the result: 0 to 3 from `low`, 4 to 7 from `high`."""
    return b.arith.permute_bytes(high, low, sel)


spell("byte_perm", perm_b32)


@spelling
def s_wqm(b: IRBuilder, mask: Value) -> Value:
    """Sets all of each group of four bits that has any set."""
    type = I64 if type_of(mask, "mask") is I64 else I32
    pairs = typed(b, mask, type) | b.lshr(mask, 1)
    lowest_of_each = int("1" * (type.bits // 4), 16)
    return ((pairs | b.lshr(pairs, 2)) & lowest_of_each) * 15

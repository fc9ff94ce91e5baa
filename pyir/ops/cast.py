"""Conversions of value and of bits."""

from __future__ import annotations

import numpy as np

from pyir.ir import BF16, F16, F32, F64, I1, I32, Array, DataType, DeduceError, ScalarType, Trait, Value, VectorType
from pyir.ir.constant import as_bits, round_float, round_to_odd
from pyir.ir.interfaces import Conversion
from pyir.ops.elementwise import data_type
from pyir.ops.recode import expand_cast
from pyir.registry import (
    DATA,
    NUMERIC,
    REGISTER_OP,
    Arg,
    Attr,
    Emitter,
    LLVMValue,
    Machine,
    llvm_suffix,
)


@REGISTER_OP(
    "arith.cast",
    category="Cast",
    args=[Arg("x", "The value to convert", DATA)],
    attrs=[Attr("to", ScalarType, description="The element type of the result")],
    pure=True,
    traits=[Trait.ELEMENTWISE],
)
def cast(x: DataType, *, to: ScalarType) -> DataType:
    """Convert a value, rounding once to nearest even.

    Integers extend by their own signedness (an i1 is 0 or 1) and narrow by dropping bits. A float becomes
    an integer by rounding toward zero and saturating; NaN gives 0. What is too large for a float becomes infinity,
    or NaN in an fp8 format that has none.
    """
    if "opaque" in (x.element.kind, to.kind):
        raise DeduceError(f"{x} does not cast to {to}; use one of the cvt_ calls, or bitcast")
    if to is I1 and x.element.is_float:
        raise DeduceError("a float does not convert to i1; compare it with b.fcmp")
    return x.of(to)


@cast.implements
class _Cast(Conversion):
    def source(self) -> Value:
        return self.op.operands[0]


cast.bounds(lambda site, x, *, to: x)
cast.can_lower(lambda op, target: not (op.operands[0].type.element.is_storage_only or op.attrs["to"].is_storage_only))
cast.expand(expand_cast)


def is_widened_f16(value: Value) -> bool:
    """Whether `value` is an f32 that was converted from an f16."""
    conversion = Conversion.of(value.op)
    return conversion is not None and conversion.source().type.element is F16 and value.type.element is F32


def _saturated(x: Array, dtype: np.dtype[np.integer]) -> Array:
    limits = np.iinfo(dtype)
    wide = np.nan_to_num(x.astype(np.float64), nan=0.0)
    too_large = wide >= float(limits.max)
    inside = np.where(too_large, 0.0, np.maximum(wide, float(limits.min))).astype(dtype)
    return np.where(too_large, dtype.type(limits.max), inside)


def _rounds_twice(source: ScalarType, to: ScalarType) -> bool:
    """Narrow floats are reached through f32. The integers that f32 rounds overflow all of them but bf16."""
    if source.is_float:
        return source is F64 and to.bits < 32
    return to is BF16 and source.bits >= 32


@cast.evaluate
def _(sim: Machine, x: Array, *, to: ScalarType) -> Array:
    source = sim.op.operands[0].type.element
    if source is to:
        return x
    if to is I1:
        return (x & 1).astype(np.bool_)
    if not to.is_float:
        return _saturated(x, to.dtype) if source.is_float else x.astype(to.dtype)
    if F64 in (source, to):
        return round_float(x.astype(np.float64), to)
    single = x.astype(np.float32, copy=False)
    if _rounds_twice(source, to):
        back = _saturated(single, x.dtype)
        single = round_to_odd(single, (x > back).astype(np.int8) - (x < back))
    return single.astype(to.dtype, copy=False)


def _float_to_int(llvm: Emitter, x: LLVMValue, type: DataType) -> LLVMValue:
    wide = x if x.type.element is F64 else llvm.convert("fpext", x, type.of(F32))
    name = "fptosi" if type.element.is_signed else "fptoui"
    return llvm.call(f"llvm.{name}.sat.{llvm_suffix(type)}.{llvm_suffix(data_type(wide))}", type, wide)


def _rounding_error(llvm: Emitter, x: LLVMValue, single: LLVMValue) -> tuple[LLVMValue, LLVMValue]:
    """Whether `single`, the f32 nearest to `x`, differs from it, and whether it lies further from zero."""
    type = data_type(x)
    flags = type.of(I1)
    if type.element.is_float:
        back = llvm.convert("fpext", single, type)
        exact, rounded = (llvm.call(f"llvm.fabs.{llvm_suffix(type)}", type, value) for value in (x, back))
        return llvm.emit(flags, f"fcmp one {x}, {back.ref}"), llvm.emit(flags, f"fcmp ogt {rounded}, {exact.ref}")
    back = _float_to_int(llvm, single, type)
    inexact = llvm.emit(flags, f"icmp ne {x}, {back.ref}")
    # Both have one sign, so an unsigned comparison tells which lies further from zero, flipped if negative.
    overshot = llvm.emit(flags, f"icmp ugt {back}, {x.ref}")
    if type.element.is_signed:
        negative = llvm.emit(flags, f"icmp slt {x}, zeroinitializer")
        flipped = llvm.emit(flags, f"xor {overshot}, {negative.ref}")
        overshot = llvm.emit(flags, f"and {flipped}, {inexact.ref}")
    return inexact, overshot


def _lower_round_to_odd(llvm: Emitter, x: LLVMValue, single: LLVMValue) -> LLVMValue:
    words = data_type(x).of(I32)
    inexact, overshot = _rounding_error(llvm, x, single)
    bits = llvm.convert("bitcast", single, words)
    truncated = llvm.emit(words, f"sub {bits}, {llvm.convert('zext', overshot, words).ref}")
    odd = llvm.emit(words, f"or {truncated}, {llvm.convert('zext', inexact, words).ref}")
    return llvm.convert("bitcast", odd, single.type)


def _widen_bf16_pairs(llvm: Emitter, x: LLVMValue, count: int) -> LLVMValue:
    """A shift or a mask for each lane. Left to itself, NVPTX first takes each word apart."""
    words = llvm.convert("bitcast", x, VectorType(I32, count // 2))
    low = llvm.emit(words.type, f"shl {words}, splat (i32 16)")
    high = llvm.emit(words.type, f"and {words}, splat (i32 -65536)")
    order = ", ".join(f"i32 {lane // 2 + lane % 2 * count // 2}" for lane in range(count))
    bits = llvm.emit(VectorType(I32, count), f"shufflevector {low}, {high}, <{count} x i32> <{order}>")
    return llvm.convert("bitcast", bits, VectorType(F32, count))


def _apart_from_memory(llvm: Emitter, x: LLVMValue) -> LLVMValue:
    """LLVM merges a conversion of f16 into a load or store, and for AMD then fails at lengths such as 5 and 7.

    Splitting the vector does not help, as LLVM joins the pieces, from anywhere in the kernel. An op in between does;
    this one changes no number.
    """
    if x.type.element is not F16 or not llvm.target.workarounds.fence_f16_narrowing:
        return x
    if any(count > 4 and count.bit_count() > 1 for count in llvm.vector_lengths):
        return llvm.call(f"llvm.canonicalize.{llvm_suffix(data_type(x))}", x.type, x)
    return x


@cast.lower
def _(llvm: Emitter, x: LLVMValue, *, to: ScalarType) -> LLVMValue:
    source, type = x.type.element, data_type(x).of(to)
    if source is to:
        return x
    x = _apart_from_memory(llvm, x)
    if not to.is_float:
        if source.is_float:
            return _float_to_int(llvm, x, type)
        return llvm.convert("trunc" if to.bits < source.bits else "sext" if source.is_signed else "zext", x, type)
    in_pairs = llvm.target.workarounds.widen_bf16_in_pairs and type.lanes % 2 == 0 and type.lanes > 2
    if source is BF16 and to is F32 and in_pairs:
        return _widen_bf16_pairs(llvm, x, type.lanes)
    to_float = "fpext" if source.is_float else "sitofp" if source.is_signed else "uitofp"
    if to is F64:
        return llvm.convert(to_float, x, type)
    single = llvm.convert("fptrunc" if source is F64 else to_float, x, type.of(F32))
    if _rounds_twice(source, to):
        single = _lower_round_to_odd(llvm, x, single)
    if to is F16 and llvm.target.workarounds.fence_f16_narrowing and not llvm.float_flags:
        # Unfenced, LLVM narrows a product with v_fma_mix(a, b, +0), which turns -0 into +0.
        single = llvm.call(f"llvm.arithmetic.fence.{llvm_suffix(type.of(F32))}", single.type, single)
    return _apart_from_memory(llvm, llvm.convert("fptrunc", single, type))


@REGISTER_OP(
    "arith.bitcast",
    category="Cast",
    args=[Arg("x", "The value to reinterpret", NUMERIC)],
    attrs=[Attr("to", DataType, description="The type of the result")],
    pure=True,
    traits=[Trait.RAW_BITS],
)
def bitcast(x: DataType, *, to: DataType) -> DataType:
    """The same bits as another type of the same size. Lane 0 holds the lowest bits."""
    if to.element is I1:
        raise DeduceError("bits cannot be reinterpreted as i1; compare them instead")
    if x.nbytes != to.nbytes:
        raise DeduceError(f"{x} has {x.nbytes} bytes but {to} has {to.nbytes}")
    return to


@bitcast.evaluate
def _(sim: Machine, x: Array, *, to: DataType) -> Array:
    lanes = np.ascontiguousarray(as_bits(x)).reshape(*x.shape[:2], -1).view(to.element.dtype)
    return lanes if isinstance(to, VectorType) else lanes[..., 0]


@bitcast.lower
def _(llvm: Emitter, x: LLVMValue, *, to: DataType) -> LLVMValue:
    return llvm.convert("bitcast", x, to)

"""Bitwise logic and selection on registers and masks, shifts, and comparisons."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pyir.ir import I64, DeduceError, ScalarType, Trait, Type, Value
from pyir.ops.vf.define import ACTIVE, MODE, same_dtype, same_width, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.shares import Condition, Conditions, both, differ, either, negated
from pyir.ops.vf.types import (
    INTS,
    MASK,
    REGISTER,
    REGISTER_OR_MASK,
    UNSIGNED,
    WHOLE_NUMBER,
    MaskType,
    lane_dtype,
    register_of,
)
from pyir.ops.vf.wave import Content, Variable, Wave
from pyir.registry import SCALAR, Arg, Attr


def _chosen_bits(conditions: Conditions, taken: Conditions, other: Conditions) -> Content:
    triples = zip(conditions, taken, other, strict=True)
    return Content(tuple(either(both(x, c), y is not False and both(y, negated(c))) for c, x, y in triples))


def _bitwise(
    name: str, text: str, names: list[str], on_words: Callable[..., Value], on_bits: Callable[..., Condition]
) -> None:
    args = [
        *[Arg(source, "An operand", REGISTER_OR_MASK) for source in names],
        Arg("dst", "The result", REGISTER_OR_MASK),
    ]

    @vf_op(
        name,
        [*args, ACTIVE],
        [MODE],
        description=f"{text}: of active lanes, or for masks of active bits.",
        traits=[Trait.RAW_BITS],
    )
    def definition(*types: Type, mode: str) -> Type:
        same_dtype(**dict(zip([*names, "dst"], types, strict=False)))
        return types[-2]

    @lowering(definition)
    def _(wave: Wave, *operands: Variable, mode: str) -> None:
        *sources, dst, mask = operands
        if dst.is_mask:
            active, bits = wave.bits(mask), tuple(map(on_bits, *map(wave.bits, sources)))
            inactive = wave.old_parts(dst, active) if mode == "MERGING" else (False,) * wave.size
            dst.content = _chosen_bits(active, bits, inactive)
        else:
            active = wave.active(mask, dst.dtype)
            wave.write(dst, on_words(*[wave.as_integer(wave.read(src, active)) for src in sources]), active, mode)


_bitwise("And", "Bitwise and", ["src0", "src1"], operator.and_, both)
_bitwise("Or", "Bitwise or", ["src0", "src1"], operator.or_, either)
_bitwise("Xor", "Bitwise xor", ["src0", "src1"], operator.xor, differ)
_bitwise("Not", "The complement", ["src"], operator.invert, negated)


@vf_op(
    "Select",
    [
        Arg("src_true", "Taken in active lanes", REGISTER_OR_MASK),
        Arg("src_false", "Taken in the others", REGISTER_OR_MASK),
        Arg("dst", "The result", REGISTER_OR_MASK),
        ACTIVE,
    ],
    traits=[Trait.RAW_BITS],
)
def select(src_true: Type, src_false: Type, dst: Type, mask: Type) -> Type:
    """Copy the bits of each lane from one of two sources of dst's width. Masks are selected bit by bit."""
    same_width(dst=dst, src_true=src_true, src_false=src_false)
    return dst


@lowering(select)
def _(wave: Wave, src_true: Variable, src_false: Variable, dst: Variable, mask: Variable) -> None:
    if dst.is_mask:
        dst.content = _chosen_bits(wave.bits(mask), wave.bits(src_true), wave.bits(src_false))
        return
    active = wave.active(mask, dst.dtype)
    taken, other = wave.view(wave.read(src_true, active), dst.dtype), wave.view(wave.read(src_false), dst.dtype)
    wave.write(dst, wave.choose(active, taken, other))


def _place_scalar(operands: list[Any]) -> None:
    """(src0, dst, mask, scalar) leaves src1 out, and so does a scalar in src1's place."""

    def is_scalar(operand: Any) -> bool:
        return operand is not None and (not isinstance(operand, Value) or isinstance(operand.type, ScalarType))

    def is_mask(operand: Any) -> bool:
        return isinstance(operand, Value) and isinstance(operand.type, MaskType)

    if len(operands) == 4 and is_scalar(operands[1]):
        operands[1:] = [None, *operands[2:], operands[1]]
    elif len(operands) in (3, 4) and is_mask(operands[2]) and all(map(is_scalar, operands[3:])):
        operands.insert(1, None)


def _check_one_right_operand(src1: Type | None, scalar: Type | None) -> None:
    if (src1 is None) == (scalar is None):
        raise DeduceError("it takes either (src0, src1, dst, mask) or (src0, dst, mask, scalar)")


def _shift_counts(wave: Wave, counts: Variable | Value, active: Conditions, dtype: ScalarType) -> Value:
    """Each lane's count as `dtype`, at most the lane's width."""
    b, message = wave.b, f"{wave.op.name} shifts by {{}}, but a count must not be negative"
    if isinstance(counts, Value):
        wide = b.cast(counts if counts.type.element.is_signed else b.smin(counts, dtype.bits), I64)
        wave.require(wide >= 0, message, wide)
        return wave.scalar(b.smin(b.smax(wide, 0), dtype.bits), dtype)
    share = wave.read(counts, active)
    if counts.dtype.is_signed:
        for lane, is_active in zip(wave.split(share), active, strict=True):
            wave.require(either(negated(is_active), lane >= 0), message, lane)
    return wave.view(b.smin(wave.view(share, UNSIGNED[dtype.nbytes]), dtype.bits), dtype)


def _shift(name: str, description: str, shift: Callable[[Value, Value], Value]) -> None:
    integers = register_of(INTS)
    args = [
        Arg("src0", "The values to shift", integers),
        Arg("src1", "A count for each lane", integers, optional=True),
        Arg("dst", "The result", integers),
        ACTIVE,
        Arg("scalar", "One count for all lanes, in place of src1", WHOLE_NUMBER, optional=True),
    ]

    @vf_op(name, args, [MODE], description=description, reorder=_place_scalar)
    def definition(src0: Type, src1: Type | None, dst: Type, mask: Type, scalar: Type | None, *, mode: str) -> Type:
        _check_one_right_operand(src1, scalar)
        same_dtype(src0=src0, dst=dst)
        same_width(src0=src0, src1=src1)
        return dst

    @lowering(definition)
    def _(wave: Wave, src0: Variable, src1: Any, dst: Variable, mask: Variable, scalar: Any, *, mode: str) -> None:
        b, dtype, active = wave.b, dst.dtype, wave.active(mask, dst.dtype)
        counts = _shift_counts(wave, src1 or scalar, active, dtype)
        shifted = shift(wave.read(src0, active), b.smin(counts, dtype.bits - 1))
        fills_with_sign = shift is operator.rshift and dtype.is_signed
        wave.write(dst, shifted if fills_with_sign else b.select(counts < dtype.bits, shifted, 0), active, mode)


_shift("ShiftLeft", "Shift each active lane left. A count past the width gives 0.", operator.lshift)
_shift("ShiftRight", "Shift each active lane right, filling with the sign if it is signed.", operator.rshift)


def _comparison(name: str, relation: str, float_predicate: str) -> None:
    args = [
        Arg("src0", "The left operand", REGISTER),
        Arg("src1", "The right operand", REGISTER, optional=True),
        Arg("dst", "The result", MASK),
        ACTIVE,
        Arg("scalar", "The right operand of all lanes, in place of src1", SCALAR, optional=True, like="src0"),
    ]
    attrs = [Attr("cmp_dtype", ScalarType, None, "Reinterpret the registers' bytes as this dtype")]
    description = f"A mask of the active lanes in which the left operand {relation} the right."

    @vf_op(name, args, attrs, description=description, reorder=_place_scalar, traits=[Trait.RAW_BITS])
    def definition(src0: Type, src1: Any, dst: Type, mask: Type, scalar: Any, *, cmp_dtype: ScalarType | None) -> Type:
        _check_one_right_operand(src1, scalar)
        if cmp_dtype is None:
            same_dtype(src0=src0, src1=src1)
        if lane_dtype(cmp_dtype or src0.element).is_storage_only:
            raise DeduceError("fp8 lanes have no comparisons; Cast them to f32, or compare their bits with cmp_dtype")
        return dst

    @lowering(definition)
    def _(wave: Wave, src0: Variable, src1: Any, dst: Variable, mask: Variable, scalar: Any, *, cmp_dtype: Any) -> None:
        b, dtype = wave.b, cmp_dtype or src0.dtype
        active = wave.active(mask, dtype)
        left = wave.view(wave.read(src0, active), dtype)
        right = wave.scalar(scalar, dtype) if src1 is None else wave.view(wave.read(src1, active), dtype)
        holds = b.fcmp(float_predicate, left, right) if dtype.is_float else b.cmp(left, right, pred=name.lower())
        dst.content = wave.as_bits(tuple(map(both, wave.split(holds), active)))


_comparison("Eq", "equals", "oeq")
_comparison("Ne", "does not equal", "une")
_comparison("Lt", "is less than", "olt")
_comparison("Le", "is at most", "ole")
_comparison("Gt", "is greater than", "ogt")
_comparison("Ge", "is at least", "oge")

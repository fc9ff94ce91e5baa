"""Conversions between dtypes. They do not pack, so each stays inside a thread."""

from __future__ import annotations

from pyir.ir import F16, F32, DeduceError, ScalarType, Trait, Type, Value
from pyir.ops.vf.define import check_choice, same_width, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.rounding import NEAREST, TO_WHOLE, convert
from pyir.ops.vf.shares import Conditions
from pyir.ops.vf.types import MASK, REGISTER, register_of
from pyir.ops.vf.wave import Variable, Wave
from pyir.registry import SCALAR, Arg, Attr

LAYOUTS = ("ZERO", "ONE", "TWO", "THREE")
_LAYOUT_TEXT = "Which of the narrow lanes that share a wide lane's bytes is meant"


def _is_exact(source: ScalarType, to: ScalarType) -> bool:
    if source.is_float:
        return to is F32
    return not to.is_float or source.bits < to.bits  # a significand holds any integer half the float's width


def _round_modes(source: ScalarType, to: ScalarType) -> list[str]:
    if _is_exact(source, to) or to.is_storage_only:
        return [NEAREST]
    return [*TO_WHOLE, "CAST_ODD"] if (source, to) == (F32, F16) else list(TO_WHOLE)


@vf_op(
    "Cast",
    [
        Arg("src", "The values to convert", REGISTER),
        Arg("dst", "The result, of another dtype", REGISTER),
        Arg("mask", "The active lanes, at the width of src", MASK),
    ],
    [
        Attr("layout", str, "ZERO", _LAYOUT_TEXT, LAYOUTS),
        Attr("round_mode", str, NEAREST, "How to round", (*TO_WHOLE, "CAST_ODD", "CAST_HYBRID")),
        Attr("saturate", str, "OFF", "ON clamps to the finite range, and makes NaN 0", ("OFF", "ON")),
    ],
)
def cast(src: Type, dst: Type, mask: Type, *, layout: str, round_mode: str, saturate: str) -> Type:
    """Convert to the dtype of dst, without packing: narrow lanes are spaced out with zeros between."""
    source, to = src.element, dst.element
    if source is to:
        raise DeduceError(f"operand dst must have another dtype than src, but both are {to}; Move copies")
    if round_mode == "CAST_HYBRID":
        raise DeduceError("CAST_HYBRID is for hf8, which is not supported yet")
    if (source.is_storage_only or to.is_storage_only) and F32 not in (source, to):
        raise DeduceError(f"fp8 converts only to and from f32, not from {source} to {to}")
    context = f"from {source} to {to}"
    check_choice("layout", layout, LAYOUTS[: max(source.bits, to.bits) // min(source.bits, to.bits)], context)
    check_choice("round_mode", round_mode, _round_modes(source, to), context)
    if to is F32 and source.bits < 32:
        check_choice("saturate", saturate, ["OFF"], context)
    return dst


def _write_narrowed(wave: Wave, dst: Variable, converted: Value, active: Conditions, layout: str) -> None:
    step = wave.count(dst.dtype) // len(active)
    wave.write(dst, wave.spaced(wave.choose(active, converted), LAYOUTS.index(layout), step))


@lowering(cast)
def _(wave: Wave, src: Variable, dst: Variable, mask: Variable, *, layout: str, round_mode: str, saturate: str) -> None:
    def converted(share: Value) -> Value:
        return convert(wave.b, share, dst.dtype, round_mode, saturate=saturate == "ON")

    active = wave.active(mask, src.dtype)
    share = wave.read(src, active)
    if dst.dtype.bits < src.dtype.bits:
        _write_narrowed(wave, dst, converted(share), active, layout)
    else:
        first, step = LAYOUTS.index(layout), dst.dtype.bits // src.dtype.bits
        wave.write(dst, converted(wave.strided(share, first, step)), active[first::step])


@vf_op(
    "MulsCast",
    [
        Arg("src", "The values to scale", register_of((F32,))),
        Arg("dst", "The result", register_of((F16,))),
        Arg("mask", "The active f32 lanes", MASK),
        Arg("scalar", "The factor", SCALAR, like="src"),
    ],
    [Attr("layout", str, "ZERO", _LAYOUT_TEXT, LAYOUTS[:2])],
)
def muls_cast(src: Type, dst: Type, mask: Type, scalar: Type, *, layout: str) -> Type:
    """Muls in f32, then Cast to f16 with ties away from zero."""
    return dst


@lowering(muls_cast)
def _(wave: Wave, src: Variable, dst: Variable, mask: Variable, scalar: Value, *, layout: str) -> None:
    active = wave.active(mask, F32)
    product = wave.read(src, active) * wave.scalar(scalar, F32)
    _write_narrowed(wave, dst, convert(wave.b, product, F16, "CAST_ROUND", saturate=False), active, layout)


@vf_op(
    "BitCast",
    [Arg("src", "The bits", REGISTER), Arg("dst", "Takes them; its lanes are as wide", REGISTER)],
    traits=[Trait.RAW_BITS],
)
def bit_cast(src: Type, dst: Type) -> Type:
    """The same bits as another dtype."""
    same_width(src=src, dst=dst)
    return dst


lowering(bit_cast)(lambda wave, src, dst: wave.write(dst, wave.read(src)))

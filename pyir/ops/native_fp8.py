"""Bytes in whichever fp8 format the target has, which is what rocke's fp8 types are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyir.ir import (
    F8E4M3,
    F8E4M3FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    F32,
    DataType,
    DeduceError,
    ScalarType,
    Trait,
    Type,
    Uniformity,
    Value,
    VectorType,
)
from pyir.ir.types import BF8E5M2, FP8E4M3
from pyir.registry import NUMERIC, REGISTER_OP, Arg, Attr, same_type
from pyir.targets import Target
from pyir.targets.matrix import get_atom

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

_FORMATS = {FP8E4M3: (F8E4M3, F8E4M3FNUZ), BF8E5M2: (F8E5M2, F8E5M2FNUZ)}
_EIGHT = tuple(VectorType(native, 8) for native in _FORMATS)
_SUMS = {"16x16x32": VectorType(F32, 4), "32x32x16": VectorType(F32, 16)}


def format_on(target: Target, native: ScalarType) -> ScalarType:
    """What the bytes of `native` mean on `target`."""
    return _FORMATS[native][target.has("fp8-fnuz")]


@REGISTER_OP(
    "gpu.cast_native_fp8",
    category="Cast",
    args=[Arg("x", "The value to convert", NUMERIC)],
    attrs=[Attr("to", ScalarType, description="The element type of the result")],
    pure=True,
    traits=[Trait.ELEMENTWISE, Trait.SPECULATABLE],
)
def cast_native_fp8(x: DataType, *, to: ScalarType) -> DataType:
    """Cast from f32 to fp8e4m3 or bf8e5m2, or back. They are the FNUZ formats on gfx942, and OCP's elsewhere."""
    if not any({x.element, to} == {F32, native} for native in _FORMATS):
        raise DeduceError(f"it converts between f32 and fp8e4m3 or bf8e5m2, not from {x} to {to}")
    return x.of(to)


@cast_native_fp8.expand
def _(b: IRBuilder, x: Value, *, to: ScalarType) -> Value:
    assert isinstance(x.type, DataType)
    if to is F32:
        return b.cast(b.bitcast(x, x.type.of(format_on(b.target, x.type.element))), F32)
    return b.bitcast(b.cast(x, format_on(b.target, to)), x.type.of(to))


@REGISTER_OP(
    "amdgcn.mfma_native_fp8",
    category="Matrix",
    args=[
        Arg("a", "This lane's fragment of A", _EIGHT),
        Arg("b", "This lane's fragment of B", _EIGHT),
        Arg("c", "This lane's fragment of the addend", tuple(_SUMS.values())),
    ],
    attrs=[Attr("shape", str, description="m, n and k", choices=_SUMS)],
    pure=True,
    convergent=True,
    targets="cdna3",
    ulp=32,
    uniformity=Uniformity.VARYING,
)
def mfma_native_fp8(a: Type, b: Type, c: Type, *, shape: str) -> Type:
    """The matrix instruction of this shape for the target's own fp8."""
    same_type(a, b)
    return same_type(c, _SUMS[shape])


@mfma_native_fp8.expand
def _(b: IRBuilder, x: Value, y: Value, c: Value, *, shape: str) -> Value:
    format = format_on(b.target, x.type.element)
    x, y = (b.bitcast(factor, VectorType(format, 8)) for factor in (x, y))
    return b.mma(get_atom(f"mfma_f32_{shape}_{format}"), x, y, c)

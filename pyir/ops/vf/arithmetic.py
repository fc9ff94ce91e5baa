"""Lane-wise arithmetic, from a table. Floats are IEEE and integers wrap."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pyir import registry
from pyir.ir import BF16, F16, F32, I32, I64, U32, RegistrationError, ScalarType, Type, Value
from pyir.ops.combine import combine_pair
from pyir.ops.vf.define import ACTIVE, MODE, distinct, same_dtype, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.rounding import round_by_error
from pyir.ops.vf.shares import both
from pyir.ops.vf.types import DTYPES, FLOATS, MASK, register_of
from pyir.ops.vf.wave import Variable, Wave
from pyir.registry import SCALAR, Arg, Attr, OpDef

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

_SOURCES = {1: [("src", "The operand, a")], 2: [("src0", "The left operand, a"), ("src1", "The right operand, b")]}


def lanewise(
    name: str,
    formula_text: str,
    sources: int,
    formula: Callable[..., Value],
    dtypes: Sequence[ScalarType] = DTYPES,
    *,
    scalar: bool = False,
    accumulates: bool = False,
    may_fault: bool = False,
    ulp: float = 0,
) -> OpDef:
    """Register `dst = formula(b, *sources, [scalar], [dst])`. With `may_fault`, inactive lanes compute on ones."""
    if sources not in _SOURCES or not isinstance(dtypes, list | tuple) or not set(dtypes) <= set(DTYPES):
        raise RegistrationError(
            f"{name}: it takes 1 or 2 sources and a list of lane types, got {sources!r} and {dtypes!r}"
        )
    register = register_of(dtypes)
    names = [name for name, _ in _SOURCES[sources]]
    args = [Arg(name, text, register) for name, text in [*_SOURCES[sources], ("dst", "The result, d")]]
    args += [ACTIVE, *[Arg("scalar", "s, converted to the lanes' dtype", SCALAR, like="dst")] * scalar]

    @vf_op(name, args, [MODE], description=f"In each active lane, {formula_text}", accumulates=accumulates, ulp=ulp)
    def definition(*types: Type, mode: str) -> Type:
        same_dtype(**dict(zip([*names, "dst"], types, strict=False)))
        return types[sources]

    @lowering(definition)
    def _(wave: Wave, *operands: Any, mode: str) -> None:
        dst, mask, *scalars = operands[sources:]
        active = wave.active(mask, dst.dtype)
        shares = [wave.read(source, active) for source in operands[:sources]]
        shares += [wave.scalar(value, dst.dtype) for value in scalars]
        if accumulates:
            shares.append(wave.read(dst, active))
        if may_fault and not dst.dtype.is_float:
            shares[-1] = wave.choose(active, shares[-1], 1)
        wave.write(dst, formula(wave.b, *shares), active, mode)

    return definition


def _larger(b: IRBuilder, x: Value, y: Value) -> Value:
    return combine_pair(b, "maximum", x, y)


def _smaller(b: IRBuilder, x: Value, y: Value) -> Value:
    return combine_pair(b, "minimum", x, y)


def _quotient(b: IRBuilder, x: Value, y: Value) -> Value:
    if not x.type.element.is_signed:
        return x / y if x.type.element.is_float else x // y
    negates = b.cmp_eq(y, -1)  # the one quotient that can overflow, and must wrap
    return b.select(negates, -x, x // b.select(negates, 1, y))


def _distance(b: IRBuilder, x: Value, y: Value) -> Value:
    return abs(x - y) if x.type.element.is_float else _larger(b, x, y) - _smaller(b, x, y)


def _leaky(b: IRBuilder, x: Value, slope: Value) -> Value:
    return b.select(x >= 0.0, x, x * slope)


def _fused(b: IRBuilder, x: Value, y: Value, addend: Value) -> Value:
    """x * y + addend, rounded once."""
    if x.type.element is not BF16:
        return b.fma(x, y, addend) if x.type.element.is_float else x * y + addend
    # arith.fma would round to f32 and then again. Rounding to odd first makes the second rounding harmless.
    x, y, addend = (b.cast(value, F32) for value in (x, y, addend))
    total = b.fma(x, y, addend)
    error = b.select(abs(addend) >= abs(x * y), b.fma(x, y, addend - total), b.fma(x, y, -total) + addend)
    return b.cast(round_by_error(b, total, error, "CAST_ODD"), BF16)


def _log10(b: IRBuilder, x: Value) -> Value:
    return b.cast(b.log2(b.cast(x, F32)) * math.log10(2), x.type.element)


_EXP_ULP, _LOG_ULP = registry.get("math.exp").ulp, registry.get("math.log").ulp
_BINARY: list[tuple[str, str, Callable[..., Value]]] = [
    ("Add", "d = a + {}.", lambda b, x, y: x + y),
    ("Sub", "d = a - {}.", lambda b, x, y: x - y),
    ("Mul", "d = a * {}.", lambda b, x, y: x * y),
    ("Max", "d = the larger of a and {}. A NaN wins, and -0 is below +0.", _larger),
    ("Min", "d = the smaller of a and {}. A NaN wins, and -0 is below +0.", _smaller),
]
for _name, _text, _formula in _BINARY:
    lanewise(_name, _text.format("b"), 2, _formula)
    lanewise(f"{_name}s", _text.format("s"), 1, _formula, scalar=True)

lanewise("Div", "d = a / b. Integers round toward zero.", 2, _quotient, may_fault=True)
lanewise("AbsSub", "d = the distance between a and b.", 2, _distance)
lanewise("Prelu", "d = a if a >= 0, else a * b.", 2, _leaky, FLOATS)
lanewise("LeakyRelu", "d = a if a >= 0, else a * s.", 1, _leaky, FLOATS, scalar=True)
lanewise("Axpy", "d = a * s + d, rounded twice.", 1, lambda b, x, s, d: x * s + d, scalar=True, accumulates=True)
lanewise("MulAddDst", "d = a * b + d, rounded once.", 2, _fused, accumulates=True)
lanewise("MulDstAdd", "d = d * a + b, rounded once.", 2, lambda b, x, y, d: _fused(b, d, x, y), accumulates=True)
lanewise("Abs", "d = the magnitude of a. The most negative integer stays.", 1, lambda b, x: abs(x))
lanewise("Neg", "d = -a.", 1, lambda b, x: -x)
lanewise("Relu", "d = the larger of a and 0. A NaN stays.", 1, lambda b, x: _larger(b, x, b.const(0, x.type)))
lanewise("Truncate", "d = a rounded toward zero to a whole number.", 1, lambda b, x: b.ftrunc(x), FLOATS)
lanewise("Sqrt", "d = the square root of a, correctly rounded.", 1, lambda b, x: b.sqrt(x), FLOATS)
lanewise("Exp", "d = e^a.", 1, lambda b, x: b.exp(x), FLOATS, ulp=_EXP_ULP)
lanewise("Ln", "d = the natural logarithm of a.", 1, lambda b, x: b.log(x), FLOATS, ulp=_LOG_ULP)
lanewise("Log", "d = the natural logarithm of a, as Ln gives it.", 1, lambda b, x: b.log(x), FLOATS, ulp=_LOG_ULP)
lanewise("Log2", "d = the base-2 logarithm of a.", 1, lambda b, x: b.log2(x), FLOATS, ulp=_LOG_ULP)
lanewise("Log10", "d = the base-10 logarithm of a.", 1, _log10, FLOATS, ulp=_LOG_ULP + 2)


@vf_op(
    "FusedExpSub",
    [
        Arg("src", "The values", register_of((F16, F32))),
        Arg("max", "What to subtract from them", register_of((F16, F32))),
        Arg("dst", "The result", register_of((F32,))),
        ACTIVE,
    ],
    [Attr("layout", str, "ZERO", "From f16, take the even lanes or the odd ones", ("ZERO", "ONE"))],
    ulp=_EXP_ULP,
)
def fused_exp_sub(src: Type, max: Type, dst: Type, mask: Type, *, layout: str) -> Type:
    """In each active f32 lane, e^(src - max). f16 lanes are widened before the subtraction."""
    same_dtype(src=src, max=max)
    return dst


@lowering(fused_exp_sub)
def _(wave: Wave, src: Variable, max: Variable, dst: Variable, mask: Variable, *, layout: str) -> None:
    active, step = wave.active(mask, F32), F32.nbytes // src.dtype.nbytes
    x, top = (wave.b.cast(wave.strided(wave.read(r, active), int(layout == "ONE"), step), F32) for r in (src, max))
    wave.write(dst, wave.b.exp(x - top), active)


_WORDS = register_of((I32, U32))


@vf_op(
    "Mull",
    [
        Arg("src0", "The first factor", _WORDS),
        Arg("src1", "The second factor", _WORDS),
        Arg("dst0", "The product's low half", _WORDS),
        Arg("dst1", "The product's high half", _WORDS),
        ACTIVE,
    ],
    [MODE],
    writes=("dst0", "dst1"),
)
def mull(src0: Type, src1: Type, dst0: Type, dst1: Type, mask: Type, *, mode: str) -> Type:
    """In each active lane, the 64-bit product of two 32-bit integers."""
    same_dtype(src0=src0, src1=src1, dst0=dst0, dst1=dst1)
    return dst0


distinct(mull, "dst0", "dst1")


@lowering(mull)
def _(wave: Wave, src0: Variable, src1: Variable, dst0: Variable, dst1: Variable, mask: Variable, *, mode: str) -> None:
    b, active = wave.b, wave.active(mask, I32)
    product = b.cast(wave.read(src0, active), I64) * b.cast(wave.read(src1, active), I64)
    wave.write(dst0, b.cast(product, I32), active, mode)
    wave.write(dst1, b.cast(product >> 32, I32), active, mode)


def _with_carry(name: str, description: str, *, inverts: bool) -> None:
    args = [
        Arg("src0", "The left operand, a", _WORDS),
        Arg("src1", "The right operand, b", _WORDS),
        Arg("carry_in", "c, which is 1 in its active lanes", MASK),
        Arg("dst", "The low 32 bits of the sum", _WORDS),
        Arg("carry_out", "The active lanes whose sum, as unsigned, has a 33rd bit", MASK),
        ACTIVE,
    ]

    @vf_op(name, args, description=description, writes=("dst", "carry_out"))
    def definition(src0: Type, src1: Type, carry_in: Type, dst: Type, carry_out: Type, mask: Type) -> Type:
        same_dtype(src0=src0, src1=src1, dst=dst)
        return dst

    @lowering(definition)
    def _(wave: Wave, *operands: Variable) -> None:
        src0, src1, carry_in, dst, carry_out, mask = operands
        b, active = wave.b, wave.active(mask, U32)
        x, y = (wave.view(wave.read(src, active), U32) for src in (src0, src1))
        partial = x + (~y if inverts else y)
        total = partial + wave.choose(wave.active(carry_in, U32), wave.filled(1, U32))
        wave.write(dst, total, active)
        carries = wave.split(b.cmp_lt(partial, x) | b.cmp_lt(total, partial))
        carry_out.content = wave.as_bits(tuple(map(both, carries, active)))


_with_carry("Addc", "In each active lane, a + b + c.", inverts=False)
_with_carry("Subc", "In each active lane, a + ~b + c: a - b if c is 1. A borrow is a carry of 0.", inverts=True)

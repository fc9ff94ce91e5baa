"""Integer arithmetic. It wraps; signedness comes from the type."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pyir.ir import Array, DataType, Trait
from pyir.ir.constant import as_bits
from pyir.ops.elementwise import data_type, elementwise, instruction, intrinsic
from pyir.registry import BITS, INTEGER, REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine, comparison

define = functools.partial(elementwise, category="Integer")
COMMUTATIVE = [Trait.COMMUTATIVE]
MAY_FAULT = [Trait.MAY_FAULT]
DIVIDES = [Trait.BY_VALUE, *MAY_FAULT]
NO_OVERFLOW = Attr("no_overflow", bool, False, "A promise that the result fits its type", promise=True)


def _wrapping(name: str, description: str, compute: Callable[[Any, Any], Any], traits: list[Trait]) -> None:
    definition = define(f"arith.{name}", description, 2, INTEGER, attrs=[NO_OVERFLOW], traits=traits)

    @definition.evaluate
    def _(sim: Machine, a: Array, b: Array, *, no_overflow: bool) -> Any:
        result = compute(a, b)
        if no_overflow:
            # A wrapped result is off by 2^bits, far more than float64 can lose.
            error = np.abs(compute(a.astype(np.float64), b.astype(np.float64)) - result)
            sim.report(error >= 2.0 ** (8 * a.itemsize - 1), "{} and {} overflow, against the op's promise", a, b)
        return result

    @definition.lower
    def _(llvm: Emitter, a: LLVMValue, b: LLVMValue, *, no_overflow: bool) -> LLVMValue:
        lower = instruction(f"{name} nsw", f"{name} nuw") if no_overflow else instruction(name)
        return lower(llvm, a, b)


_wrapping("add", "a + b.", np.add, [Trait.SUM, *COMMUTATIVE])
_wrapping("sub", "a - b.", np.subtract, [Trait.DIFFERENCE])
_wrapping("mul", "a * b.", np.multiply, [Trait.PRODUCT, *COMMUTATIVE])


def _remainder(sim: Machine, a: Array, b: Array) -> tuple[Array, Array]:
    """The remainder toward zero, and a divisor that is harmless in inactive threads."""
    sim.report(b == 0, "division of {} by zero", a)
    if a.dtype.kind == "i":
        sim.report((a == np.iinfo(a.dtype).min) & (b == -1), "{} divided by -1 overflows", a)
    divisor = np.where(b == 0, np.ones_like(b), b)
    return np.fmod(a, divisor), divisor


div = define("arith.div", "a / b, rounded toward zero.", 2, INTEGER, llvm=instruction("sdiv", "udiv"), traits=DIVIDES)
mod = define(
    "arith.mod",
    "The remainder of div, with the sign of a.",
    2,
    INTEGER,
    llvm=instruction("srem", "urem"),
    traits=DIVIDES,
)
mod.evaluate(lambda sim, a, b: _remainder(sim, a, b)[0])


@div.evaluate
def _(sim: Machine, a: Array, b: Array) -> Any:
    remainder, divisor = _remainder(sim, a, b)
    return (a - remainder) // divisor


def _shift(name: str, description: str, compute: Callable[[Any, Any], Any], kind: str, *traits: Trait) -> None:
    definition = define(f"arith.{name}", description, 2, INTEGER, llvm=instruction(name), traits=[*MAY_FAULT, *traits])

    @definition.evaluate
    def _(sim: Machine, a: Array, b: Array) -> Any:
        width = 8 * a.itemsize
        sim.report(as_bits(b) >= width, f"shift by {{}}, outside 0 to {width - 1}", b)
        view = f"{kind}{a.itemsize}"
        return compute(a.view(view), b.view(view)).view(a.dtype)


_shift("shl", "a shifted left by b bits.", np.left_shift, "u", Trait.LEFT_SHIFT)
_shift("lshr", "a shifted right by b bits, filling with zeros.", np.right_shift, "u")
_shift("ashr", "a shifted right by b bits, filling with its top bit.", np.right_shift, "i")

for _name, _text, _numpy, _llvm in (
    ("smax", "The larger of a and b.", np.maximum, intrinsic("smax", "umax")),
    ("smin", "The smaller of a and b.", np.minimum, intrinsic("smin", "umin")),
):
    define(f"arith.{_name}", _text, 2, INTEGER, numpy=_numpy, llvm=_llvm, traits=[Trait.BY_VALUE, *COMMUTATIVE])

define("arith.land", "Bitwise and.", 2, BITS, numpy=np.bitwise_and, llvm=instruction("and"), traits=COMMUTATIVE)
define("arith.lor", "Bitwise or.", 2, BITS, numpy=np.bitwise_or, llvm=instruction("or"), traits=COMMUTATIVE)
define("arith.xor", "Bitwise xor.", 2, BITS, numpy=np.bitwise_xor, llvm=instruction("xor"), traits=COMMUTATIVE)

lnot = define("arith.lnot", "Every bit flipped.", 1, BITS, numpy=np.invert)
lnot.lower(lambda llvm, x: instruction("xor")(llvm, x, llvm.constant(-1, data_type(x))))


def _popcount(x: Array) -> Array:
    count: Array = np.bitwise_count(as_bits(x)).astype(x.dtype)
    return count


define("arith.popcount", "The number of set bits.", 1, INTEGER, numpy=_popcount, llvm=intrinsic("ctpop"))
define(
    "arith.ctz",
    "The number of trailing zero bits; the type's width for 0.",
    1,
    INTEGER,
    numpy=lambda x: _popcount(~x & (x - 1)),
    llvm=intrinsic("cttz", flag=True),
)

COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


@REGISTER_OP(
    "arith.cmp",
    category="Integer",
    args=[Arg("a", "Left operand", BITS), Arg("b", "Right operand", BITS)],
    attrs=[Attr("pred", str, description="The relation", choices=COMPARISONS)],
    pure=True,
    traits=[Trait.ELEMENTWISE, Trait.BY_VALUE],
    method="cmp",
)
def cmp(a: DataType, b: DataType, *, pred: str) -> DataType:
    """Compare two integers."""
    return comparison(a, b)


@cmp.evaluate
def _(sim: Machine, a: Array, b: Array, *, pred: str) -> Any:
    return COMPARISONS[pred](a, b)


@cmp.lower
def _(llvm: Emitter, a: LLVMValue, b: LLVMValue, *, pred: str) -> LLVMValue:
    sign = "" if pred in ("eq", "ne") else "s" if a.type.element.is_signed else "u"
    return llvm.emit(llvm.op.result.type, f"icmp {sign}{pred} {a}, {b.ref}")

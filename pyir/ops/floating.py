"""Exact floating-point ops: IEEE, nearest-even, subnormals kept."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pyir.ir import BF16, F32, F64, Array, DataType, Trait
from pyir.ir.constant import as_bits
from pyir.ops.elementwise import Lower, data_type, elementwise, instruction, intrinsic, lower_by_lane
from pyir.ops.exact import fused_multiply_add
from pyir.ops.values import choose
from pyir.registry import FLOAT, REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine, comparison, llvm_type

define = functools.partial(elementwise, category="Float")
COMMUTATIVE = [Trait.COMMUTATIVE]


def _bf16_in_f32(lower: Lower) -> Lower:
    """Few targets have bf16 forms of these ops, and the result must not depend on the target."""

    def widened(llvm: Emitter, *operands: LLVMValue) -> LLVMValue:
        type = data_type(operands[0])
        if type.element is not BF16:
            return lower(llvm, *operands)
        wide = lower(llvm, *[llvm.convert("fpext", operand, type.of(F32)) for operand in operands])
        return llvm.convert("fptrunc", wide, type)

    return widened


def _in_f32_at_least(compute: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda x: compute(x if x.dtype == F64.dtype else x.astype(np.float32)).astype(x.dtype)


def _sign_bit(x: Array) -> int:
    return 1 << (8 * x.itemsize - 1)


def _magnitude(x: Array) -> Array:
    return (as_bits(x) & (_sign_bit(x) - 1)).view(x.dtype)


def _copysign(a: Array, b: Array) -> Any:
    return (as_bits(_magnitude(a)) | (as_bits(b) & _sign_bit(b))).view(a.dtype)


def _extreme(larger: bool, nan_wins: bool) -> Callable[[Array, Array], Array]:
    def compute(a: Array, b: Array) -> Array:
        tie = (a == b) & (np.signbit(b) if larger else np.signbit(a))
        return choose((a > b if larger else a < b) | tie | np.isnan(a if nan_wins else b), a, b)

    return compute


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.copysign(np.abs(whole) + (np.abs(x - whole) >= 0.5), x)


fadd = define("arith.fadd", "a + b.", 2, FLOAT, numpy=np.add, llvm=instruction("fadd"), traits=COMMUTATIVE)
define("arith.fsub", "a - b.", 2, FLOAT, numpy=np.subtract, llvm=instruction("fsub"))
define("arith.fmul", "a * b.", 2, FLOAT, numpy=np.multiply, llvm=instruction("fmul"), traits=COMMUTATIVE)
define("arith.fdiv", "a / b.", 2, FLOAT, numpy=np.divide, llvm=_bf16_in_f32(instruction("fdiv")))
define("arith.fabs", "x with its sign cleared.", 1, FLOAT, numpy=_magnitude, llvm=intrinsic("fabs"))
define(
    "arith.fneg",
    "x with its sign flipped.",
    1,
    FLOAT,
    numpy=lambda x: (as_bits(x) ^ _sign_bit(x)).view(x.dtype),
    llvm=instruction("fneg"),
)
define(
    "arith.copysign",
    "a with the sign of b.",
    2,
    FLOAT,
    numpy=_copysign,
    llvm=intrinsic("copysign"),
    traits=[Trait.RAW_BITS],
)
define(
    "arith.fma",
    "a * b + c, rounded once. On bf16 that rounding is to f32, and a second one follows.",
    3,
    FLOAT,
    numpy=fused_multiply_add,
    llvm=_bf16_in_f32(intrinsic("fma")),
    traits=COMMUTATIVE,
)


def _lower_opaquely(llvm: Emitter, x: LLVMValue) -> LLVMValue:
    """LLVM cannot fence a value in a scalar register, so where there are such, an empty asm hides it."""
    if llvm.target.intrinsics.to_scalar_register is None:
        return intrinsic("arithmetic.fence")(llvm, x)
    return lower_by_lane(
        llvm, x, lambda lane: llvm.emit(lane.type, f'call {llvm_type(lane.type)} asm "", "=v,0"({lane})')
    )


define(
    "arith.keep_rounding",
    "x. Even with fast math, LLVM fuses or reorders no arithmetic across it.",
    1,
    FLOAT,
    numpy=lambda x: x,
    llvm=_lower_opaquely,
    method=None,
)

for _name, _intrinsic, _larger, _nan_wins in (
    ("fmax", "maximumnum", True, False),
    ("fmin", "minimumnum", False, False),
    ("fmaximum", "maximum", True, True),
    ("fminimum", "minimum", False, True),
):
    define(
        f"arith.{_name}",
        f"The {'larger' if _larger else 'smaller'} of a and b, with -0 below +0. "
        + ("A NaN operand wins." if _nan_wins else "A NaN operand is dropped."),
        2,
        FLOAT,
        numpy=_extreme(_larger, _nan_wins),
        llvm=intrinsic(_intrinsic),
        traits=COMMUTATIVE,
    )

_UNARY: list[tuple[str, str, str, Callable[[Array], Any]]] = [
    ("sqrt", "sqrt", "The square root, correctly rounded.", np.sqrt),
    ("floor", "floor", "x rounded down to a whole number.", np.floor),
    ("ceil", "ceil", "x rounded up to a whole number.", np.ceil),
    ("ftrunc", "trunc", "x rounded toward zero to a whole number.", np.trunc),
    ("rint", "roundeven", "The nearest whole number, ties to even.", np.rint),
    ("round", "round", "The nearest whole number, ties away from zero.", _round_half_away),
]
for _name, _intrinsic, _text, _numpy in _UNARY:
    elementwise(
        f"math.{_name}",
        _text,
        1,
        FLOAT,
        category="Math",
        numpy=_in_f32_at_least(_numpy),
        llvm=_bf16_in_f32(intrinsic(_intrinsic)),
    )

PREDICATES: dict[str, Callable[[Array, Array], Any]] = {
    "olt": np.less,
    "ole": np.less_equal,
    "ogt": np.greater,
    "oge": np.greater_equal,
    "oeq": np.equal,
    "one": lambda a, b: (a < b) | (a > b),
    "une": np.not_equal,
    "ord": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "uno": lambda a, b: np.isnan(a) | np.isnan(b),
}


@REGISTER_OP(
    "arith.fcmp",
    category="Float",
    args=[Arg("a", "Left operand", FLOAT), Arg("b", "Right operand", FLOAT)],
    attrs=[Attr("pred", str, description="The relation; with a NaN, only une and uno hold", choices=PREDICATES)],
    pure=True,
    traits=[Trait.ELEMENTWISE],
)
def fcmp(a: DataType, b: DataType, *, pred: str) -> DataType:
    """Compare two floats."""
    return comparison(a, b)


@fcmp.evaluate
def _(sim: Machine, a: Array, b: Array, *, pred: str) -> Any:
    return PREDICATES[pred](a, b)


@fcmp.lower
def _(llvm: Emitter, a: LLVMValue, b: LLVMValue, *, pred: str) -> LLVMValue:
    return llvm.emit(llvm.op.result.type, f"fcmp {pred} {a}, {b.ref}")

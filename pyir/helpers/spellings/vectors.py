"""Vectors. pyir's own arithmetic works lane by lane, so these only choose between its integer and float forms."""

from __future__ import annotations

from pyir.helpers.builder import IRBuilder
from pyir.helpers.memory_calls import type_of
from pyir.helpers.presets import Operand
from pyir.helpers.spellings.table import spell, spelling
from pyir.ir import BF16, F16, F32, ScalarType, Value, VectorType
from pyir.ir.errors import unknown_name
from pyir.ops.combine import combine_pair
from pyir.ops.floating import PREDICATES

# The method for integers, and the one for floats.
_BINARY = {
    "add": ("add", "fadd"),
    "sub": ("sub", "fsub"),
    "mul": ("mul", "fmul"),
    "max": ("smax", "fmax"),
    "and": ("land", "land"),
    "or": ("lor", "lor"),
    **{name: (name, name) for name in ("shl", "lshr", "smax", "smin")},
}


@spelling
def zero_vec(b: IRBuilder, elem: ScalarType, n: int) -> Value:
    """A vector of zeros."""
    return b.zeros(VectorType(elem, n))


def _zeros(b: IRBuilder, n: int, elem: ScalarType) -> Value:
    """A vector of zeros."""
    return zero_vec(b, elem, n)


spell("undef_vec", zero_vec)
spell("zero_vec_f16", _zeros, elem=F16)
spell("zero_vec_f32", _zeros, elem=F32)
spell("zero_vec_f32_4", _zeros, n=4, elem=F32)


@spelling
def vector_splat(b: IRBuilder, scalar: Operand, n: int) -> Value:
    """`vec_splat`."""
    return b.vec_splat(scalar, n)


@spelling
def vector_binary(b: IRBuilder, op_name: str, x: Value, y: Operand) -> Value:
    """What `vector_<op_name>` gives."""
    if not isinstance(op_name, str) or op_name not in _BINARY:
        raise unknown_name("vector operation", op_name, _BINARY)
    result: Value = getattr(b, _BINARY[op_name][type_of(x, "x").element.is_float])(x, y)
    return result


def _binary(b: IRBuilder, x: Value, y: Operand, op_name: str) -> Value:
    """Lane by lane."""
    return vector_binary(b, op_name, x, y)


for _name in _BINARY:
    spell(f"vector_{_name}", _binary, op_name=_name)


@spelling
def vector_fma(b: IRBuilder, x: Operand, y: Operand, c: Operand) -> Value:
    """`fma`."""
    return b.fma(x, y, c)


@spelling
def vector_select(b: IRBuilder, mask: Value, lhs: Operand, rhs: Operand) -> Value:
    """`select`."""
    return b.select(mask, lhs, rhs)


@spelling
def vector_cmp(b: IRBuilder, pred: str, x: Value, y: Operand) -> Value:
    """Compare lane by lane: `lt`, `le`, `gt`, `ge`, `eq` or `ne`, which are false for a NaN, or as `fcmp`."""
    if type_of(x, "x").element.is_float:
        return b.fcmp(f"o{pred}" if f"o{pred}" in PREDICATES else pred, x, y)
    return b.cmp(x, y, pred=pred)


def _fold(b: IRBuilder, v: Value, combine: str) -> Value:
    """Fold a vector's lanes from the first to the last."""
    total, *rest = b.vec_unpack(v)
    for lane in rest:
        total = combine_pair(b, combine, total, lane)
    return total


spell("vector_sum", _fold, combine="sum")
spell("vector_reduce_max", _fold, combine="max")


@spelling
def vector_trunc(b: IRBuilder, v: Value, target: ScalarType) -> Value:
    """`trunc` of each lane."""
    return b.trunc(v, target)


@spelling
def vector_sext(b: IRBuilder, v: Value, target: ScalarType) -> Value:
    """`sext` of each lane."""
    return b.sext(v, target)


def _narrow(b: IRBuilder, v: Value, to: ScalarType) -> Value:
    """`cast_f32_to`."""
    return b.cast_f32_to(v, to)


spell("vec_trunc_f32_to_f16", _narrow, to=F16)
spell("vec_trunc_f32_to_bf16", _narrow, to=BF16)


@spelling
def register_p_from_qk_c(b: IRBuilder, qk_c: Value, target_dtype: ScalarType) -> Value:
    """The first eight of a lane's f32 sums, narrowed. As in rocke, no value changes lanes."""
    return b.cast_f32_to(b.vec_slice(qk_c, 0, 8), target_dtype)

"""Ops on values of any type: constants and selection."""

from __future__ import annotations

import numpy as np

from pyir.index import Interval
from pyir.ir import Array, Constant, DataType, DeduceError, Trait, Type, VectorType
from pyir.ir.constant import as_bits
from pyir.ir.interfaces import ConstantLike
from pyir.registry import BOOLEAN, REGISTER_OP, VALUE, Arg, Attr, Emitter, LLVMValue, Machine, Site, same_type


@REGISTER_OP(
    "arith.constant",
    category="Value",
    attrs=[Attr("value", Constant, description="The type and bits")],
    pure=True,
)
def constant(*, value: Constant) -> DataType:
    """A constant; a vector has it in every lane."""
    return value.type


@constant.implements
class _Constant(ConstantLike):
    def value(self) -> Constant:
        value: Constant = self.op.attrs["value"]
        return value


@constant.evaluate
def _(sim: Machine, *, value: Constant) -> Array:
    return value.array()


@constant.lower
def _(llvm: Emitter, *, value: Constant) -> LLVMValue:
    number = value.array().flat[0] if value.type.element.is_float else value.value  # Python's float may change a NaN
    return llvm.constant(number, value.type)


@REGISTER_OP(
    "arith.select",
    category="Value",
    args=[
        Arg("cond", "Which to take", BOOLEAN),
        Arg("a", "Taken where cond is true", VALUE),
        Arg("b", "Taken where cond is false", VALUE),
    ],
    pure=True,
    traits=[Trait.ELEMENTWISE, Trait.PARTWISE],
    method="select",
)
def select(cond: DataType, a: Type, b: Type) -> Type:
    """`a` where `cond` is true, else `b`."""
    if isinstance(cond, VectorType) and not (isinstance(a, DataType) and cond == a.of(cond.elem)):
        raise DeduceError(f"a condition of type {cond} cannot choose between values of type {a}")
    return same_type(a, b)


def choose(cond: Array, a: Array, b: Array) -> Array:
    """`np.where` that keeps every bit, and spreads a scalar condition over a vector's lanes."""
    cond = cond[..., None] if cond.ndim < a.ndim else cond
    return np.where(cond, as_bits(a), as_bits(b)).view(a.dtype)


@select.evaluate
def _(sim: Machine, cond: Array, a: Array, b: Array) -> Array:
    return choose(cond, a, b)


@select.lower
def _(llvm: Emitter, cond: LLVMValue, a: LLVMValue, b: LLVMValue) -> LLVMValue:
    return llvm.emit(a.type, f"select {cond}, {a}, {b}")


@select.bounds
def _(site: Site, cond: Interval, a: Interval, b: Interval) -> Interval:
    return a.hull(b) if cond.only is None else a if cond.only else b

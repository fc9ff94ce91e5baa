"""Building and taking apart a thread's vectors."""

from __future__ import annotations

import numpy as np

from pyir.ir import Array, DeduceError, ScalarType, VectorType
from pyir.ops.elementwise import data_type, lower_insert, lower_lane, lower_pack
from pyir.registry import REGISTER_OP, SCALAR, VECTOR, Arg, Attr, Emitter, LLVMValue, Machine, same_type

LANE = Attr("index", int, description="The lane")


def _check_lane(index: int, count: int) -> None:
    if not isinstance(index, int) or not 0 <= index < count:
        raise DeduceError(f"lane {index!r} is outside 0 to {count - 1}")


def _joined(*vectors: Array) -> Array:
    threads = np.broadcast_shapes(*[vector.shape[:2] for vector in vectors])
    return np.concatenate([np.broadcast_to(v, (*threads, v.shape[2])) for v in vectors], axis=2)


@REGISTER_OP(
    "vector.pack",
    category="Vector",
    args=[Arg("lanes", "The scalars, lane 0 first", SCALAR, variadic=True)],
    pure=True,
)
def pack(*lanes: ScalarType) -> VectorType:
    """A vector of the given scalars."""
    if not lanes:
        raise DeduceError("a vector needs at least one lane")
    return VectorType(same_type(*lanes), len(lanes))


@pack.evaluate
def _(sim: Machine, *lanes: Array) -> Array:
    return _joined(*[lane[..., None] for lane in lanes])


@pack.lower
def _(llvm: Emitter, *lanes: LLVMValue) -> LLVMValue:
    return lower_pack(llvm, llvm.op.result.type, lanes)


@REGISTER_OP("vector.extract", category="Vector", args=[Arg("v", "The vector", VECTOR)], attrs=[LANE], pure=True)
def extract(v: VectorType, *, index: int) -> ScalarType:
    """One lane of a vector."""
    _check_lane(index, v.count)
    return v.elem


@extract.evaluate
def _(sim: Machine, v: Array, *, index: int) -> Array:
    return v[..., index]


@extract.lower
def _(llvm: Emitter, v: LLVMValue, *, index: int) -> LLVMValue:
    return lower_lane(llvm, v, index)


@REGISTER_OP(
    "vector.insert",
    category="Vector",
    args=[Arg("v", "The vector", VECTOR), Arg("scalar", "The new lane", SCALAR, like="v")],
    attrs=[LANE],
    pure=True,
)
def insert(v: VectorType, scalar: ScalarType, *, index: int) -> VectorType:
    """A vector with one lane replaced."""
    _check_lane(index, v.count)
    if scalar != v.elem:
        raise DeduceError(f"a lane of {v} cannot hold {scalar}")
    return v


@insert.evaluate
def _(sim: Machine, v: Array, scalar: Array, *, index: int) -> Array:
    return _joined(v[..., :index], scalar[..., None], v[..., index + 1 :])


@insert.lower
def _(llvm: Emitter, v: LLVMValue, scalar: LLVMValue, *, index: int) -> LLVMValue:
    return lower_insert(llvm, v, scalar, index)


@REGISTER_OP(
    "vector.shuffle",
    category="Vector",
    args=[
        Arg("a", "The first vector", VECTOR),
        Arg("b", "The second, of the same type", VECTOR, optional=True),
    ],
    attrs=[Attr("lanes", tuple, description="For each lane of the result, a lane of a followed by b")],
    pure=True,
)
def shuffle(a: VectorType, b: VectorType | None, *, lanes: tuple[int, ...]) -> VectorType:
    """A vector of chosen lanes: a slice, a permutation or a concatenation."""
    same_type(a, b)
    for lane in lanes:
        _check_lane(lane, a.count * (1 if b is None else 2))
    return VectorType(a.elem, len(lanes))


@shuffle.evaluate
def _(sim: Machine, a: Array, b: Array | None, *, lanes: tuple[int, ...]) -> Array:
    return (a if b is None else _joined(a, b)).take(lanes, axis=2)


@shuffle.lower
def _(llvm: Emitter, a: LLVMValue, b: LLVMValue | None, *, lanes: tuple[int, ...]) -> LLVMValue:
    count = data_type(a).lanes
    if count == 1 or len(lanes) == 1:
        picked = [lower_lane(llvm, a if b is None or lane < count else b, lane % count) for lane in lanes]
        return lower_pack(llvm, llvm.op.result.type, picked)
    mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane:d}' for lane in lanes)}>"
    return llvm.emit(llvm.op.result.type, f"shufflevector {a}, {b or LLVMValue(a.type, 'poison')}, {mask}")

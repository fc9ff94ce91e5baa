"""The shared shape of ops that work lane by lane on operands of one type."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pyir.ir import F32, F64, I1, DataType, Trait, Type
from pyir.registry import (
    REGISTER_OP,
    Arg,
    Attr,
    Constraint,
    Emitter,
    LLVMValue,
    OpDef,
    llvm_suffix,
    same_type,
)

SINGLE = Constraint("f32 or a vector of f32", lambda type: isinstance(type, DataType) and type.element is F32)
Lower = Callable[..., LLVMValue]
_OPERANDS = {
    1: [("x", "The operand")],
    2: [("a", "Left operand"), ("b", "Right operand")],
    3: [("a", "First factor"), ("b", "Second factor"), ("c", "Addend")],
}


def elementwise(
    name: str,
    description: str,
    arity: int,
    constraint: Constraint,
    *,
    category: str,
    numpy: Callable[..., Any] | None = None,
    llvm: Lower | None = None,
    attrs: Sequence[Attr] = (),
    traits: Iterable[Trait] = (),
    **options: Any,
) -> OpDef:
    """Register a pure op that is also the builder method of its short name."""
    definition = REGISTER_OP(
        name,
        category=category,
        description=description,
        args=[Arg(operand, text, constraint) for operand, text in _OPERANDS[arity]],
        attrs=attrs,
        pure=True,
        traits=[Trait.ELEMENTWISE, *traits],
        **{"method": name.partition(".")[2], **options},
    )(same_type)
    if numpy is not None:
        definition.evaluate(lambda sim, *operands: numpy(*operands))
    if llvm is not None:
        definition.lower(llvm)
    return definition


def data_type(value: LLVMValue) -> DataType:
    assert isinstance(value.type, DataType)
    return value.type


def _flags(llvm: Emitter, value: LLVMValue) -> str:
    element = value.type.element
    if element is F64 and llvm.float_flags:
        return "contract "  # the approximations of f64 division and roots are no better than f32
    return llvm.float_flags if element.is_float else ""


def _for_sign(value: LLVMValue, signed: str, unsigned: str | None) -> str:
    return signed if unsigned is None or value.type.element.is_signed else unsigned


def instruction(name: str, unsigned: str | None = None) -> Lower:
    """Lower to one LLVM instruction."""

    def lower(llvm: Emitter, first: LLVMValue, *others: LLVMValue) -> LLVMValue:
        operands = ", ".join([str(first), *[other.ref for other in others]])
        return llvm.emit(first.type, f"{_for_sign(first, name, unsigned)} {_flags(llvm, first)}{operands}")

    return lower


def intrinsic(name: str, unsigned: str | None = None, *, flag: bool = False) -> Lower:
    """Lower to an overloaded intrinsic. `flag` passes the `i1 false` that keeps edge cases defined."""

    def lower(llvm: Emitter, first: LLVMValue, *others: LLVMValue) -> LLVMValue:
        full = f"llvm.{_for_sign(first, name, unsigned)}.{llvm_suffix(data_type(first))}"
        extra = [llvm.constant(0, I1)] if flag else []
        return llvm.call(full, first.type, first, *others, *extra, flags=_flags(llvm, first))

    return lower


def lower_lane(llvm: Emitter, vector: LLVMValue, lane: int) -> LLVMValue:
    """One lane of a vector; of a scalar, itself."""
    element = vector.type.element
    if data_type(vector).lanes == 1:
        return LLVMValue(element, vector.ref)
    return llvm.emit(element, f"extractelement {vector}, i32 {lane}")


def lower_insert(llvm: Emitter, vector: LLVMValue, scalar: LLVMValue, lane: int) -> LLVMValue:
    if data_type(vector).lanes == 1:
        return LLVMValue(vector.type, scalar.ref)
    return llvm.emit(vector.type, f"insertelement {vector}, {scalar}, i32 {lane}")


def lower_pack(llvm: Emitter, type: Type, lanes: Sequence[LLVMValue]) -> LLVMValue:
    vector = LLVMValue(type, "poison")
    if len(lanes) > 2 and all(lane.ref == lanes[0].ref for lane in lanes):
        first = lower_insert(llvm, vector, lanes[0], 0)
        return llvm.emit(type, f"shufflevector {first}, {vector}, <{len(lanes)} x i32> zeroinitializer")
    for index, lane in enumerate(lanes):
        vector = lower_insert(llvm, vector, lane, index)
    return vector


def lower_by_lane(llvm: Emitter, value: LLVMValue, scalar: Callable[[LLVMValue], LLVMValue]) -> LLVMValue:
    """Apply a lowering that takes scalars only."""
    return lower_pack(llvm, value.type, [scalar(lower_lane(llvm, value, i)) for i in range(data_type(value).lanes)])

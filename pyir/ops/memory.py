"""One load and one store, for global memory and LDS alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pyir.ir import (
    I1,
    Array,
    DataType,
    DeduceError,
    MemoryType,
    SmemType,
    Trait,
    Type,
    Value,
)
from pyir.ir.interfaces import Interface
from pyir.ir.interfaces.memory import MemoryAccess, natural_alignment
from pyir.ir.kernel import check_alignment
from pyir.ops.elementwise import data_type
from pyir.ops.values import choose
from pyir.registry import (
    DATA,
    INDEX,
    MEMORY,
    NUMERIC,
    REGISTER_OP,
    Arg,
    Attr,
    Emitter,
    LLVMValue,
    Machine,
    llvm_type,
)

PTR = Arg("ptr", "The array", MEMORY)
POSITION = Arg("index", "Counts elements of the accessed scalar type", INDEX)
MASK = Arg("mask", "Threads where it is false touch no memory", I1, optional=True)
ALIGN = Attr("align", int, None, "A promise about the address, in bytes; by default the access's size, at most 16")
STREAMING = Attr("streaming", bool, False, "A hint that the data is not worth keeping in a cache")
_NON_TEMPORAL = ", !nontemporal !{i32 1}"


def alignment(type: DataType, align: int | None) -> int:
    """What an access promises: `align`, or the largest power of two up to 16 that divides its size."""
    return natural_alignment(type) if align is None else align


def _check_access(type: DataType, align: int | None) -> None:
    if type.element is I1:
        raise DeduceError("memory cannot hold i1; cast it to i8")
    if align is not None and check_alignment(align) < type.element.nbytes:
        raise DeduceError(f"align={align} is less than the size of one {type.element}")


def _address(llvm: Emitter, type: DataType) -> LLVMValue:
    memory, index = llvm.op.operands[:2]
    return llvm.address(memory, index, type.element)


class _Access(MemoryAccess):
    check = Interface.check  # the schema and the deduce function have seen to all of it

    def memory(self) -> Value:
        return self.op.operands[0]

    def index(self) -> Value:
        return self.op.operands[1]

    def mask(self) -> Value | None:
        return self.op.operand("mask")

    def alignment(self) -> int:
        return alignment(self.type(), self.op.attrs["align"])

    def promise_alignment(self, nbytes: int) -> bool:
        self.op.set_attrs(align=nbytes)
        return True


def lower_masked(
    llvm: Emitter,
    mask: LLVMValue | None,
    access: Callable[[], LLVMValue | None],
    other: LLVMValue | None = None,
) -> LLVMValue | None:
    """Write `access` so that only threads with `mask` run it; the rest get `other`, or zero."""
    if mask is None:
        return access()
    skipped, taken, after = llvm.block, llvm.label(), llvm.label()
    llvm.statement(f"br {mask}, label %{taken}, label %{after}")
    llvm.begin(taken)
    value = access()
    llvm.statement(f"br label %{after}")
    llvm.begin(after)
    if value is None:
        return None
    incoming = [(value, taken), (other or LLVMValue(value.type, "zeroinitializer"), skipped)]
    return llvm.phi(llvm.fresh(value.type), incoming, after)


@REGISTER_OP(
    "memref.alloc",
    category="Memory",
    attrs=[Attr("type", SmemType, description="The element type and shape")],
    pure=True,
    traits=[Trait.ALLOCATES],
)
def alloc(*, type: SmemType) -> SmemType:
    """An uninitialised LDS buffer, one for each block, aligned as its type says."""
    return type


alloc.evaluate(lambda sim, *, type: sim.allocate(type))
alloc.lower(lambda llvm, *, type: llvm.allocate(type))


@REGISTER_OP(
    "memref.load",
    category="Memory",
    args=[
        PTR,
        POSITION,
        MASK,
        Arg("other", "The result where mask is false; zero by default", DATA, optional=True),
    ],
    attrs=[Attr("type", DataType, description="What to read"), ALIGN, STREAMING],
    reads="ptr",
    traits=[Trait.MAY_FAULT],
)
def load(
    ptr: MemoryType,
    index: Type,
    mask: Type | None,
    other: Type | None,
    *,
    type: DataType,
    align: int | None,
    streaming: bool,
) -> DataType:
    """Read a scalar or a vector of consecutive elements."""
    _check_access(type, align)
    if other is not None and (mask is None or other != type):
        raise DeduceError("other needs a mask" if mask is None else f"other must be {type}, got {other}")
    return type


@load.implements
class _Load(_Access):
    def fallback(self) -> Value | None:
        return self.op.operand("other")


@load.evaluate
def _(
    sim: Machine,
    ptr: Any,
    index: Array,
    mask: Array | None,
    other: Array | None,
    *,
    type: DataType,
    align: int | None,
    streaming: bool,
) -> Array:
    value = sim.load(ptr, index, type, alignment(type, align), mask)
    if mask is None:
        return value
    return choose(mask, value, np.zeros_like(value[:1, :1]) if other is None else other)


@load.lower
def _(
    llvm: Emitter,
    ptr: LLVMValue,
    index: LLVMValue,
    mask: LLVMValue | None,
    other: LLVMValue | None,
    *,
    type: DataType,
    align: int | None,
    streaming: bool,
) -> LLVMValue | None:
    text = f"load {llvm_type(type)}, {_address(llvm, type)}, align {alignment(type, align)}{_NON_TEMPORAL * streaming}"
    text += llvm.alias_scope(ptr)
    return lower_masked(llvm, mask, lambda: llvm.emit(type, text), other)


@REGISTER_OP(
    "memref.store",
    category="Memory",
    args=[PTR, POSITION, Arg("value", "What to write", NUMERIC, like="ptr"), MASK],
    attrs=[ALIGN, Attr("any_wins", bool, False, "Threads of a block may write one cell; one of them wins"), STREAMING],
    writes="ptr",
    traits=[Trait.MAY_FAULT],
)
def store(
    ptr: MemoryType,
    index: Type,
    value: DataType,
    mask: Type | None,
    *,
    align: int | None,
    any_wins: bool,
    streaming: bool,
) -> None:
    """Write a scalar or a vector of consecutive elements."""
    _check_access(value, align)


@store.implements
class _Store(_Access):
    def stored(self) -> Value:
        return self.op.operands[2]

    def any_wins(self) -> bool:
        return bool(self.op.attrs["any_wins"])


@store.evaluate
def _(
    sim: Machine,
    ptr: Any,
    index: Array,
    value: Array,
    mask: Array | None,
    *,
    align: int | None,
    any_wins: bool,
    streaming: bool,
) -> None:
    type = sim.op.operands[2].type
    assert isinstance(type, DataType)
    sim.store(ptr, index, value, alignment(type, align), mask, any_wins=any_wins)


@store.lower
def _(
    llvm: Emitter,
    ptr: LLVMValue,
    index: LLVMValue,
    value: LLVMValue,
    mask: LLVMValue | None,
    *,
    align: int | None,
    any_wins: bool,
    streaming: bool,
) -> None:
    type = data_type(value)
    text = f"store {value}, {_address(llvm, type)}, align {alignment(type, align)}{_NON_TEMPORAL * streaming}"
    text += llvm.alias_scope(ptr)
    lower_masked(llvm, mask, lambda: llvm.statement(text))

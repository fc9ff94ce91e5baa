"""Pointers and LDS buffers that begin inside another."""

from __future__ import annotations

from typing import Any

from pyir.ir import I32, I64, Array, DeduceError, MemoryType, SmemType, Trait, Type, Value
from pyir.ir.interfaces import ViewLike
from pyir.registry import INDEX, MEMORY, REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine, llvm_type


@REGISTER_OP(
    "memref.view",
    category="Memory",
    args=[Arg("source", "The array, or a view of it", MEMORY), Arg("offset", "Counts elements of source", INDEX)],
    attrs=[Attr("type", MemoryType, None, "Another element type or shape; by default the source's type")],
    pure=True,
    traits=[Trait.BY_VALUE],
)
def view(source: MemoryType, offset: Type, *, type: MemoryType | None) -> MemoryType:
    """The same memory, from an offset on. An access must lie inside both the view and the array."""
    if type is not None and isinstance(type, SmemType) != isinstance(source, SmemType):
        raise DeduceError(f"a view of {source} cannot be {type}, which is in other memory")
    return type or source


@view.implements
class _View(ViewLike):
    def source(self) -> Value:
        return self.op.operands[0]

    def offset(self) -> Value:
        return self.op.operands[1]


@view.evaluate
def _(sim: Machine, source: Any, offset: Array, *, type: MemoryType | None) -> Any:
    result = sim.op.result.type
    assert isinstance(result, MemoryType)
    return sim.view(source, offset, sim.op.operands[0].type.element.nbytes, result)


@view.lower
def _(llvm: Emitter, source: LLVMValue, offset: LLVMValue, *, type: MemoryType | None) -> LLVMValue:
    distance = (
        llvm.convert("trunc", offset, I32) if isinstance(source.type, SmemType) else llvm.convert("sext", offset, I64)
    )
    return llvm.emit(type or source.type, f"getelementptr {llvm_type(source.type.element)}, {source}, {distance}")


@REGISTER_OP("memref.address", category="Memory", args=[Arg("memory", "An array or a view", MEMORY)], pure=True)
def address(memory: MemoryType) -> Type:
    """Where it starts, in bytes. No op takes an address; in LDS, only distances within one buffer mean anything."""
    return I64


address.evaluate(lambda sim, memory: sim.address(memory))
address.lower(lambda llvm, memory: llvm.emit(I64, f"ptrtoint {memory} to i64"))

"""AMD's buffer load."""

from __future__ import annotations

from typing import Any

from pyir.ir import I1, I16, I32, I64, Array, DataType, DeduceError, Trait, Type, VectorType
from pyir.ops.primitives.lanes import require_wave_uniform
from pyir.registry import REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine, llvm_suffix, llvm_type
from pyir.registry.emitter import LLVMType
from pyir.registry.schema import POINTER

BUFFER_BYTES = 2**31 - 1
_DESCRIPTOR = LLVMType("ptr addrspace(8)")


@REGISTER_OP(
    "amdgcn.buffer_load",
    category="AMDGCN",
    args=[
        Arg("ptr", "The array", POINTER),
        Arg("base", "An index that is the same in every lane of the wave", I64),
        Arg("offset", "This lane's distance from it: not negative, and under 2 GiB", I32),
    ],
    attrs=[Attr("type", DataType, description="What to read: 4, 8 or 16 aligned bytes")],
    reads="ptr",
    traits=[Trait.MAY_FAULT],
    targets="amd",
)
def buffer_load(ptr: Type, base: Type, offset: Type, *, type: DataType) -> DataType:
    """Read at `base + offset`, which count scalars of `type`. A lane spends one register and no 64-bit arithmetic."""
    if type.nbytes not in (4, 8, 16) or type.element is I1:
        raise DeduceError(f"it reads numbers of 4, 8 or 16 bytes in all, not {type}")
    return type


@buffer_load.evaluate
def _(sim: Machine, ptr: Any, base: Array, offset: Array, *, type: DataType) -> Array:
    require_wave_uniform(sim, base, "the base")
    last = (BUFFER_BYTES - type.nbytes) // type.element.nbytes
    sim.report((offset < 0) | (offset > last), f"the offset {{}} is outside 0 to {last}", offset)
    return sim.load(ptr, base + offset, type, type.nbytes)


@buffer_load.lower
def _(llvm: Emitter, ptr: LLVMValue, base: LLVMValue, offset: LLVMValue, *, type: DataType) -> LLVMValue:
    start = llvm.emit(ptr.type, f"getelementptr {llvm_type(type.element)}, {ptr}, {base}")
    # The descriptor's last word: a 32-bit format and, on RDNA, bounds that count bytes.
    flags = 0x31004000 if llvm.target.has("rdna") else 0x20000
    fields = start, llvm.constant(0, I16), llvm.constant(BUFFER_BYTES, I64), llvm.constant(flags, I32)
    resource = llvm.call("llvm.amdgcn.make.buffer.rsrc.p8.p1", _DESCRIPTOR, *fields)
    words, zero = VectorType(I32, type.nbytes // 4) if type.nbytes > 4 else I32, llvm.constant(0, I32)
    distance = llvm.emit(I32, f"mul nuw nsw {offset}, {type.element.nbytes}")
    loaded = llvm.call(f"llvm.amdgcn.raw.ptr.buffer.load.{llvm_suffix(words)}", words, resource, distance, zero, zero)
    return llvm.convert("bitcast", loaded, type)

"""AMD's buffer loads and stores."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyir.ir import I1, I8, I16, I32, I64, Array, Constant, DataType, DeduceError, Trait, Type, VectorType
from pyir.ops.elementwise import data_type
from pyir.ops.lanes import require_wave_uniform
from pyir.ops.values import choose
from pyir.registry import REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine, llvm_suffix, llvm_type
from pyir.registry.schema import POINTER
from pyir.targets.intrinsics import GLOBAL_POINTER, Intrinsic, LLVMType

BUFFER_BYTES = 2**31 - 1
DESCRIPTOR = LLVMType("ptr addrspace(8)")
_NO_STRIDE, _ZERO = Constant.of(0, I16), Constant.of(0, I32)
_DESCRIBE = Intrinsic("llvm.amdgcn.make.buffer.rsrc.p8.p1", DESCRIPTOR, GLOBAL_POINTER, _NO_STRIDE, I64, I32)
_CARRIERS = {type.nbytes: type for type in (I8, I16, I32, VectorType(I32, 2), VectorType(I32, 4))}
_LOADS = {
    size: Intrinsic(f"llvm.amdgcn.raw.ptr.buffer.load.{llvm_suffix(type)}", type, DESCRIPTOR, I32, I32, I32)
    for size, type in _CARRIERS.items()
}
_STORES = {
    size: Intrinsic(f"llvm.amdgcn.raw.ptr.buffer.store.{llvm_suffix(type)}", None, type, DESCRIPTOR, I32, _ZERO, I32)
    for size, type in _CARRIERS.items()
}


def describe(llvm: Emitter, start: LLVMValue, num_bytes: LLVMValue | int) -> LLVMValue:
    """The descriptor of a raw buffer. `num_bytes` is read as unsigned."""
    # Its last word: a 32-bit format and, on RDNA, bounds that count bytes.
    flags = 0x31004000 if llvm.target.has("rdna") else 0x20000
    size = num_bytes if isinstance(num_bytes, int) else llvm.convert("zext", num_bytes, I64)
    return llvm.intrinsic(_DESCRIBE, start, size, flags)


def cache_policy(llvm: Emitter, streaming: bool) -> int:
    return 0 if not streaming else 1 if llvm.target.has("gfx12") else 2


def distance_of(llvm: Emitter, offset: LLVMValue, itemsize: int, mask: LLVMValue | None) -> LLVMValue:
    """In bytes. A masked lane's lies beyond the buffer's end, where the hardware reads zeros."""
    distance = llvm.emit(I32, f"mul nuw nsw {offset}, {itemsize}")
    if mask is None:
        return distance
    return llvm.emit(I32, f"select {mask}, {distance}, {llvm.constant(-(BUFFER_BYTES + 1), I32)}")


def lower_bounded_load(
    llvm: Emitter, ptr: LLVMValue, num_bytes: LLVMValue, offset: LLVMValue, *, type: DataType, streaming: bool
) -> LLVMValue:
    resource = describe(llvm, ptr, num_bytes)
    carried = llvm.intrinsic(_LOADS[type.nbytes], resource, offset, 0, cache_policy(llvm, streaming))
    return llvm.convert("bitcast", carried, type)


def lower_bounded_store(
    llvm: Emitter, ptr: LLVMValue, num_bytes: LLVMValue, offset: LLVMValue, value: LLVMValue, *, streaming: bool
) -> None:
    size = data_type(value).nbytes
    carried = llvm.convert("bitcast", value, _CARRIERS[size])
    llvm.intrinsic(_STORES[size], carried, describe(llvm, ptr, num_bytes), offset, cache_policy(llvm, streaming))


@REGISTER_OP(
    "amdgcn.buffer_load",
    category="AMDGCN",
    args=[
        Arg("ptr", "The array", POINTER),
        Arg("base", "An index that is the same in every lane of the wave", I64),
        Arg("offset", "This lane's distance from it: not negative, and under 2 GiB", I32),
        Arg("mask", "Threads where it is false read nothing and get zero, with no branch", I1, optional=True),
        Arg("shift", "Adds to every lane's offset, and unlike the base needs no new descriptor", I32, optional=True),
    ],
    attrs=[Attr("type", DataType, description="What to read: 1, 2, 4, 8 or 16 aligned bytes")],
    reads="ptr",
    traits=[Trait.MAY_FAULT],
    targets="amd",
)
def buffer_load(
    ptr: Type, base: Type, offset: Type, mask: Type | None, shift: Type | None, *, type: DataType
) -> DataType:
    """Read at `base + shift + offset`, in scalars of `type`. A lane spends one register and no 64-bit arithmetic."""
    if type.nbytes not in _LOADS or type.element is I1:
        raise DeduceError(f"it reads numbers of 1, 2, 4, 8 or 16 bytes in all, not {type}")
    return type


@buffer_load.evaluate
def _(
    sim: Machine, ptr: Any, base: Array, offset: Array, mask: Array | None, shift: Array | None, *, type: DataType
) -> Array:
    require_wave_uniform(sim, base, "the base")
    last, is_negative = (BUFFER_BYTES - type.nbytes) // type.element.nbytes, offset < 0
    if shift is not None:  # some GPUs count it against the bounds, and some do not
        require_wave_uniform(sim, shift, "the shift")
        sim.report((shift < 0) | (shift > last), f"the shift {{}} is outside 0 to {last}", shift)
        offset = np.where(is_negative, offset, offset.astype(np.int64) + shift)
    is_outside = is_negative | (offset > last)
    sim.report(is_outside if mask is None else is_outside & mask, f"the offset {{}} is outside 0 to {last}", offset)
    value = sim.load(ptr, base + offset, type, type.nbytes, mask)
    return value if mask is None else choose(mask, value, np.zeros_like(value[:1, :1]))


@buffer_load.lower
def _(
    llvm: Emitter,
    ptr: LLVMValue,
    base: LLVMValue,
    offset: LLVMValue,
    mask: LLVMValue | None,
    shift: LLVMValue | None,
    *,
    type: DataType,
) -> LLVMValue:
    start = llvm.emit(ptr.type, f"getelementptr {llvm_type(type.element)}, {ptr}, {base}")
    resource = describe(llvm, start, BUFFER_BYTES)
    distance = distance_of(llvm, offset, type.element.nbytes, mask)
    shared = 0 if shift is None else distance_of(llvm, shift, type.element.nbytes, None)
    return llvm.convert("bitcast", llvm.intrinsic(_LOADS[type.nbytes], resource, distance, shared, 0), type)

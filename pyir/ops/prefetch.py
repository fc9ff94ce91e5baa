"""A hint that brings part of an array into the GPU's shared cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyir.ir import I1, I32, I64, Array, Trait, Type, Value, VectorType
from pyir.ops.nvidia.ptx import GENERIC_POINTER, ptx
from pyir.registry import REGISTER_OP, Arg, Emitter, LLVMValue, Machine
from pyir.registry.schema import POINTER

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

_CHUNK_BYTES = 16
_SPAN = [
    Arg("ptr", "An array that is aligned to 16 bytes, and that the kernel does not write", POINTER),
    Arg("index", "The first element", I64),
    Arg("count", "How many, or none if it is negative; they lie inside the array", I32),
    Arg("mask", "Threads where it is false ask for nothing", I1),
]
_TRAITS = [Trait.MAY_FAULT, Trait.ANCHORED]


@REGISTER_OP("nvvm.bulk_prefetch", category="NVVM", args=_SPAN, reads="ptr", traits=_TRAITS, targets="hopper")
def bulk_prefetch(ptr: Type, index: Type, count: Type, mask: Type) -> None:
    """Have the copy engine read elements into L2. Both ends lie at multiples of 16 bytes."""


@bulk_prefetch.evaluate
def _(sim: Machine, ptr: Any, index: Array, count: Array, mask: Array) -> None:
    element = sim.op.operands[0].type.element
    chunk = VectorType(element, _CHUNK_BYTES // element.nbytes)
    for at in (index, index + count - chunk.count):
        sim.load(ptr, at, chunk, _CHUNK_BYTES, mask)


@bulk_prefetch.lower
def _(llvm: Emitter, ptr: LLVMValue, index: LLVMValue, count: LLVMValue, mask: LLVMValue) -> None:
    element, (array, first) = ptr.type.element, llvm.op.operands[:2]
    address = llvm.convert("addrspacecast", llvm.address(array, first, element), GENERIC_POINTER)
    nbytes = llvm.emit(I32, f"mul {count}, {element.nbytes}")
    ptx(llvm, "cp.async.bulk.prefetch.L2.global [$0], $1;", address, nbytes, mask=mask)


@REGISTER_OP("memref.prefetch", category="Memory", args=_SPAN, reads="ptr", traits=_TRAITS)
def prefetch(ptr: Type, index: Type, count: Type, mask: Type) -> None:
    """A hint that these elements will soon be read, by any block. One thread gives it. Most targets do nothing."""


@prefetch.expand
def _(b: IRBuilder, ptr: Value, index: Value, count: Value, mask: Value) -> None:
    if bulk_prefetch.runs_on(b.target):
        chunk = _CHUNK_BYTES // ptr.type.element.nbytes
        first = index & -chunk
        whole = (count + b.cast(index - first, I32)) & -chunk
        b.create(bulk_prefetch, [ptr, first, whole, mask & (whole > 0)])

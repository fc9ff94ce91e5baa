"""CDNA's ways into and out of LDS: copies that pass no register, and transposing reads."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pyir.ir import I1, I16, I32, I64, Array, Constant, DeduceError, Op, PtrType, Trait, Type, Uniformity, VectorType
from pyir.ops.amd.buffer import BUFFER_BYTES, DESCRIPTOR, cache_policy, describe, distance_of
from pyir.ops.lanes import lane_ids, require_wave_uniform, require_whole_waves
from pyir.ops.reduce import LDS
from pyir.registry import INDEX, REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine, llvm_suffix, llvm_type
from pyir.registry.asynchronous import UNTIL_BARRIER, AsyncMachine
from pyir.registry.schema import POINTER
from pyir.targets import Target
from pyir.targets.intrinsics import GLOBAL_POINTER, LDS_POINTER, Intrinsic

_WORD, _READ_BYTES, _ROW_LANES = 4, 8, 16
_HOLD_ACCESSES = 'call void asm sideeffect "", "~{memory}"()'  # to LLVM, neither a wait nor a barrier touches memory
_MOST_VM, _MOST_LGKM, _MOST_EXP = 63, 15, 7
_ZERO = Constant.of(0, I32)
_FROM_BUFFER = Intrinsic(
    "llvm.amdgcn.raw.ptr.buffer.load.lds", None, DESCRIPTOR, LDS_POINTER, I32, I32, _ZERO, _ZERO, I32
)
_FROM_POINTER = Intrinsic("llvm.amdgcn.global.load.lds", None, GLOBAL_POINTER, LDS_POINTER, I32, _ZERO, I32)
_WAIT = Intrinsic("llvm.amdgcn.s.waitcnt", None, I32)
_WAVES_PLACE = [
    Arg("dst", "The LDS buffer", LDS),
    Arg("dst_index", "Where lane 0 writes, in elements of dst; the same in every lane of the wave", INDEX),
]

define_copy = functools.partial(
    REGISTER_OP,
    category="AMDGCN",
    attrs=[
        Attr("nbytes", int, _WORD, "What each lane copies: 4 bytes or, from CDNA 4 on, 16", choices=(4, 16)),
        Attr("streaming", bool, False, "A hint that the data will not be read again"),
    ],
    reads="ptr",
    writes="dst",
    convergent=True,
    traits=[Trait.MAY_FAULT, Trait.ASYNCHRONOUS],
    targets="cdna",
)


def _address(llvm: Emitter, position: int = 0) -> LLVMValue:
    memory, index = llvm.op.operands[position : position + 2]
    return llvm.address(memory, index, memory.type.element)


def _copy(sim: AsyncMachine, dst: Any, dst_index: Array, ptr: Any, index: Array, nbytes: int, reads: Array) -> None:
    """`reads` says for each word whether it is read, or is zero."""
    require_wave_uniform(sim, dst_index, "dst_index")
    to, source = (sim.op.operands[position].type.element for position in (0, 2))
    words = sim.view(ptr, index, source.nbytes, PtrType(I32))
    data = [sim.load(words, np.full((1, 1), i), I32, _WORD, reads[..., i]) for i in range(nbytes // _WORD)]
    start = sim.byte_offset(dst, dst_index, to.nbytes, None, align=_WORD) + sim.rows(lane_ids(sim)) * nbytes
    copied = np.stack(np.broadcast_arrays(*data), axis=2) * reads
    sim.write_chunks(sim.chunks(dst, start[:, None], nbytes, None), sim.rows(copied), UNTIL_BARRIER)
    sim.commit(UNTIL_BARRIER)


def _verify_copy(op: Op, target: Target | None) -> None:
    if target is not None and op.attrs["nbytes"] > _WORD and not target.has("cdna4"):
        raise DeduceError(f"on {target} a lane copies {_WORD} bytes, not {op.attrs['nbytes']}")


@define_copy(
    "amdgcn.buffer_load_lds",
    args=[
        *_WAVES_PLACE,
        Arg("ptr", "The array", POINTER),
        Arg("base", "An index that is the same in every lane of the wave", I64),
        Arg("offset", "This lane's distance from it, in elements: not negative, and under 2 GiB", I32),
        Arg("mask", "Threads where it is false read nothing and write zeros", I1, optional=True),
        Arg("num_bytes", "Words that end further than this from base are zeros; unsigned", I32, optional=True),
    ],
)
def buffer_load_lds(
    dst: Type,
    dst_index: Type,
    ptr: Type,
    base: Type,
    offset: Type,
    mask: Type | None,
    num_bytes: Type | None,
    *,
    nbytes: int,
    streaming: bool,
) -> None:
    """Begin a copy from `base + offset`. Lane l writes l times `nbytes` on. `s_waitcnt` or `gpu.barrier` ends it."""
    if mask is not None and num_bytes is not None:
        raise DeduceError("it takes a mask or num_bytes, not both")


@buffer_load_lds.evaluate
def _(
    sim: AsyncMachine,
    dst: Any,
    dst_index: Array,
    ptr: Any,
    base: Array,
    offset: Array,
    mask: Array | None,
    num_bytes: Array | None,
    *,
    nbytes: int,
    streaming: bool,
) -> None:
    require_wave_uniform(sim, base, "the base")
    itemsize = sim.op.operands[2].type.element.nbytes
    distance = offset.view(np.uint32).astype(np.int64)
    ends = distance[..., None] * itemsize + np.arange(_WORD, nbytes + 1, _WORD)
    if num_bytes is None:
        reads = np.ones(ends.shape, np.bool_) & (True if mask is None else mask[..., None])
        sim.report(reads & (ends > BUFFER_BYTES), "the offset {} is negative, or reaches 2 GiB", offset)
    else:
        require_wave_uniform(sim, num_bytes, "num_bytes")
        reads = ends <= num_bytes.view(np.uint32)[..., None]
    _copy(sim, dst, dst_index, ptr, base + distance, nbytes, reads)


@buffer_load_lds.lower
def _(
    llvm: Emitter,
    dst: LLVMValue,
    dst_index: LLVMValue,
    ptr: LLVMValue,
    base: LLVMValue,
    offset: LLVMValue,
    mask: LLVMValue | None,
    num_bytes: LLVMValue | None,
    *,
    nbytes: int,
    streaming: bool,
) -> None:
    start = llvm.emit(ptr.type, f"getelementptr {llvm_type(ptr.type.element)}, {ptr}, {base}")
    resource = describe(llvm, start, num_bytes or BUFFER_BYTES)
    distance = distance_of(llvm, offset, ptr.type.element.nbytes, mask)
    llvm.intrinsic(
        _FROM_BUFFER,
        resource,
        _address(llvm),
        nbytes,
        distance,
        cache_policy(llvm, streaming),
        after=llvm.alias_scope(dst),
    )


@define_copy(
    "amdgcn.global_load_lds",
    args=[*_WAVES_PLACE, Arg("ptr", "The array", POINTER), Arg("index", "Counts elements of ptr", INDEX)],
)
def global_load_lds(dst: Type, dst_index: Type, ptr: Type, index: Type, *, nbytes: int, streaming: bool) -> None:
    """Begin a copy from `index`. Lane l writes l times `nbytes` on. `s_waitcnt` or `gpu.barrier` ends it."""


@global_load_lds.evaluate
def _(sim: AsyncMachine, dst: Any, dst_index: Array, ptr: Any, index: Array, *, nbytes: int, streaming: bool) -> None:
    _copy(sim, dst, dst_index, ptr, index, nbytes, np.ones((1, 1, nbytes // _WORD), np.bool_))


@global_load_lds.lower
def _(
    llvm: Emitter,
    dst: LLVMValue,
    dst_index: LLVMValue,
    ptr: LLVMValue,
    index: LLVMValue,
    *,
    nbytes: int,
    streaming: bool,
) -> None:
    llvm.intrinsic(
        _FROM_POINTER,
        _address(llvm, 2),
        _address(llvm),
        nbytes,
        cache_policy(llvm, streaming),
        after=llvm.alias_scope(dst),
    )


buffer_load_lds.verify(global_load_lds.verify(_verify_copy))


@REGISTER_OP(
    "amdgcn.s_waitcnt",
    category="AMDGCN",
    attrs=[
        Attr("vmcnt", int, _MOST_VM, "How many accesses to global memory may stay in flight"),
        Attr("lgkmcnt", int, _MOST_LGKM, "How many to LDS, and scalar loads"),
    ],
    barrier=True,
    traits=[Trait.THREAD_FENCE],
    targets="cdna",
)
def s_waitcnt(*, vmcnt: int, lgkmcnt: int) -> None:
    """Wait for all but the wave's newest accesses. Other threads see what it has copied after the next barrier.

    The simulator counts only copies, since LLVM may move or remove other accesses.
    """
    if not (0 <= vmcnt <= _MOST_VM and 0 <= lgkmcnt <= _MOST_LGKM):
        raise DeduceError(f"vmcnt is from 0 to {_MOST_VM} and lgkmcnt from 0 to {_MOST_LGKM}, got {vmcnt}, {lgkmcnt}")


s_waitcnt.evaluate(lambda sim, *, vmcnt, lgkmcnt: sim.wait(UNTIL_BARRIER, vmcnt))


@s_waitcnt.lower
def _lower_wait(llvm: Emitter, *, vmcnt: int, lgkmcnt: int) -> None:
    high, low = divmod(vmcnt, 16)
    llvm.statement(_HOLD_ACCESSES)
    llvm.intrinsic(_WAIT, (high << 14) | (lgkmcnt << 8) | (_MOST_EXP << 4) | low)
    llvm.statement(_HOLD_ACCESSES)


@REGISTER_OP("amdgcn.lds_barrier", category="AMDGCN", barrier=True, traits=[Trait.ASYNCHRONOUS], targets="cdna")
def lds_barrier() -> None:
    """A block barrier that leaves copies in flight, and that no pass removes.

    In a kernel with one, LLVM adds no waits of its own for copies: so some barrier must also part a copy from the
    same thread's earlier accesses to its destination.
    """


lds_barrier.evaluate(lambda sim: sim.barrier())


@lds_barrier.lower
def _(llvm: Emitter) -> None:
    _lower_wait(llvm, vmcnt=_MOST_VM, lgkmcnt=0)
    llvm.intrinsic(llvm.target.intrinsics.barrier)
    llvm.statement(_HOLD_ACCESSES)


@REGISTER_OP(
    "amdgcn.ds_read_tr",
    category="AMDGCN",
    args=[Arg("src", "An LDS buffer of elements of 1 or 2 bytes", LDS), Arg("index", "Of 8 aligned bytes", INDEX)],
    reads="src",
    convergent=True,
    traits=[Trait.MAY_FAULT],
    targets="cdna4",
    uniformity=Uniformity.VARYING,
)
def ds_read_tr(src: Type, index: Type) -> Type:
    """Read and transpose. What each 16 lanes name, end to end, makes rows of 16 elements, and lane l gets column l."""
    if src.element.nbytes > 2:
        raise DeduceError(f"it reads elements of 1 or 2 bytes, not {src.element}")
    return VectorType(src.element, _READ_BYTES // src.element.nbytes)


@ds_read_tr.evaluate
def _(sim: Machine, src: Any, index: Array) -> Array:
    require_whole_waves(sim)
    type = sim.op.result.type
    assert isinstance(type, VectorType)
    named = sim.by_wave(sim.load(src, index, type, _READ_BYTES))
    rows = named.reshape(len(named), -1, type.count, _ROW_LANES)
    return rows.swapaxes(2, 3).reshape(len(named), -1, type.count)


@ds_read_tr.lower
def _(llvm: Emitter, src: LLVMValue, index: LLVMValue) -> LLVMValue:
    bits = src.type.element.bits
    carrier = VectorType(I16, 4) if bits == 16 else VectorType(I32, 2)
    row = Intrinsic(f"llvm.amdgcn.ds.read.tr{bits}.b64.{llvm_suffix(carrier)}", carrier, LDS_POINTER)
    read = llvm.intrinsic(row, _address(llvm), after=llvm.alias_scope(src))
    return llvm.convert("bitcast", read, llvm.op.result.type)

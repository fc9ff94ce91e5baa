"""NVIDIA's ways into and out of LDS: the copy that ends in the background, `ldmatrix` and `stmatrix`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pyir.ir import I1, I32, Array, DeduceError, Trait, Type, Uniformity, VectorType
from pyir.ops.elementwise import data_type, lower_lane
from pyir.ops.lanes import lane_ids, require_whole_waves
from pyir.ops.nvidia.matrix import vector_of_struct
from pyir.ops.nvidia.ptx import GROUPS, check_groups, define_fence
from pyir.ops.reduce import LDS
from pyir.registry import INDEX, REGISTER_OP, VECTOR, Arg, Attr, Emitter, LLVMValue, Machine
from pyir.registry.asynchronous import AsyncMachine
from pyir.registry.schema import POINTER
from pyir.targets.intrinsics import Intrinsic, LLVMType

_ROW_BYTES, _ROWS = 16, 8
_QUEUE = "copies"
_COMMIT = Intrinsic("llvm.nvvm.cp.async.commit.group", None)
_WAIT = Intrinsic("llvm.nvvm.cp.async.wait.group", None, I32)
_ANY_BUFFER = Arg("dst", "Makes no difference: a group holds the copies into all buffers", LDS, optional=True)
_ROW = Arg("index", "Where this lane's row begins, in elements of the buffer", INDEX)
_TRANSPOSED = Attr("transposed", bool, False, "Transpose each matrix, as 8 by 8 elements of 2 bytes")


def _address(llvm: Emitter, position: int = 0) -> LLVMValue:
    memory, index = llvm.op.operands[position : position + 2]
    return llvm.address(memory, index, memory.type.element)


def _run_of(sim: Machine, position: int, nbytes: int) -> VectorType:
    element = sim.op.operands[position].type.element
    return VectorType(element, nbytes // element.nbytes)


@REGISTER_OP(
    "nvvm.cp_async",
    category="NVVM",
    args=[
        Arg("dst", "The LDS buffer", LDS),
        Arg("dst_index", "Counts elements of dst", INDEX),
        Arg("src", "The array", POINTER),
        Arg("src_index", "Counts elements of src", INDEX),
        Arg("mask", "Threads where it is false read nothing and write zeros", I1, optional=True),
    ],
    attrs=[Attr("nbytes", int, 16, "How much to copy, and the alignment on both sides", choices=(4, 8, 16))],
    reads="src",
    writes="dst",
    traits=[Trait.MAY_FAULT, Trait.ASYNCHRONOUS],
    targets="nvidia",
)
def cp_async(dst: Type, dst_index: Type, src: Type, src_index: Type, mask: Type | None, *, nbytes: int) -> None:
    """Begin a copy. Nothing may touch its destination until a wait covers it."""
    if nbytes < src.element.nbytes:
        raise DeduceError(f"nbytes={nbytes} is less than the size of one {src.element}")


@cp_async.evaluate
def _(
    sim: AsyncMachine, dst: Any, dst_index: Array, src: Any, src_index: Array, mask: Array | None, *, nbytes: int
) -> None:
    data = np.ascontiguousarray(sim.load(src, src_index, _run_of(sim, 2, nbytes), nbytes, mask)).view(np.uint8)
    start = sim.byte_offset(dst, dst_index, sim.op.operands[0].type.element.nbytes, None, align=nbytes)
    chunks = sim.chunks(dst, start[:, None], nbytes, None)
    sim.write_chunks(chunks, sim.rows(data if mask is None else data * mask[..., None]), _QUEUE)


@cp_async.lower
def _(
    llvm: Emitter,
    dst: LLVMValue,
    dst_index: LLVMValue,
    src: LLVMValue,
    src_index: LLVMValue,
    mask: LLVMValue | None,
    *,
    nbytes: int,
) -> None:
    cache = "cg" if nbytes == 16 else "ca"  # only the widest can go past the first cache
    name, addresses = f"llvm.nvvm.cp.async.{cache}.shared.global.{nbytes}", (_address(llvm), _address(llvm, 2))
    if mask is None:
        llvm.call_void(name, *addresses)
    else:
        llvm.call_void(f"{name}.s", *addresses, llvm.emit(I32, f"select {mask}, i32 {nbytes}, i32 0"))


@define_fence("nvvm.cp_async_commit", args=[_ANY_BUFFER], targets="nvidia")
def commit(dst: Type | None) -> None:
    """Close a group: the copies that this thread has begun since its last commit."""


commit.evaluate(lambda sim, dst: sim.commit(_QUEUE))
commit.lower(lambda llvm, dst: llvm.intrinsic(_COMMIT))


@define_fence("nvvm.cp_async_wait", args=[_ANY_BUFFER], attrs=[GROUPS], targets="nvidia")
def wait(dst: Type | None, *, groups: int) -> None:
    """Wait for all but this thread's newest groups. Other threads see the data after the next barrier."""
    check_groups(groups)


wait.evaluate(lambda sim, dst, *, groups: sim.wait(_QUEUE, groups))
wait.lower(lambda llvm, dst, *, groups: llvm.intrinsic(_WAIT, groups))

define_transfer = functools.partial(REGISTER_OP, category="NVVM", convergent=True, traits=[Trait.MAY_FAULT])


def _shape(count: int, transposed: bool) -> str:
    return f"sync.aligned.m8n8.x{count}{'.trans' * transposed}.b16.p3"


@define_transfer(
    "nvvm.ldmatrix",
    args=[Arg("src", "The LDS buffer", LDS), _ROW],
    attrs=[Attr("count", int, 4, "How many matrices", choices=(1, 2, 4)), _TRANSPOSED],
    reads="src",
    targets="nvidia",
    uniformity=Uniformity.VARYING,
)
def ldmatrix(src: Type, index: Type, *, count: int, transposed: bool) -> Type:
    """Read matrices of 8 rows of 16 aligned bytes; lane 8j + r names row r of matrix j.

    Word j of the result in lane 4r + w is word w of row r of matrix j.
    """
    return VectorType(I32, count)


@ldmatrix.evaluate
def _(sim: Machine, src: Any, index: Array, *, count: int, transposed: bool) -> Array:
    require_whole_waves(sim)
    rows = sim.load(src, index, _run_of(sim, 0, _ROW_BYTES), _ROW_BYTES, lane_ids(sim) < _ROWS * count)
    halves = sim.by_wave(np.ascontiguousarray(rows).view(np.int16))
    matrices = halves.reshape(*halves.shape[:2], 4, _ROWS, _ROWS)[:, :, :count]
    words = np.ascontiguousarray(matrices.swapaxes(3, 4) if transposed else matrices).view(np.int32)
    return sim.by_thread(words.reshape(*words.shape[:3], -1).swapaxes(2, 3))


@ldmatrix.lower
def _(llvm: Emitter, src: LLVMValue, index: LLVMValue, *, count: int, transposed: bool) -> LLVMValue:
    name, type = f"llvm.nvvm.ldmatrix.{_shape(count, transposed)}", VectorType(I32, count)
    if count == 1:
        return llvm.call(name, type, _address(llvm))
    struct = llvm.call(name, LLVMType(f"{{ {', '.join(['i32'] * count)} }}"), _address(llvm))
    return vector_of_struct(llvm, struct, type)


@define_transfer(
    "nvvm.stmatrix",
    args=[Arg("dst", "The LDS buffer", LDS), _ROW, Arg("value", "A word of each of 1, 2 or 4 matrices", VECTOR)],
    attrs=[_TRANSPOSED],
    writes="dst",
    targets="stmatrix",
)
def stmatrix(dst: Type, index: Type, value: VectorType, *, transposed: bool) -> None:
    """Write matrices: the inverse of `ldmatrix`."""
    if value.nbytes not in (4, 8, 16) or value.elem is I1:
        raise DeduceError(f"it writes numbers of 4, 8 or 16 bytes in all, not {value}")


@stmatrix.evaluate
def _(sim: Machine, dst: Any, index: Array, value: Array, *, transposed: bool) -> None:
    require_whole_waves(sim)
    words = sim.by_wave(np.ascontiguousarray(value).view(np.int32))
    count = words.shape[3]
    all_four = np.ascontiguousarray(words.swapaxes(2, 3)[:, :, np.arange(4) % count])
    matrices = all_four.view(np.int16).reshape(*words.shape[:2], 4, _ROWS, _ROWS)
    rows = np.ascontiguousarray(matrices.swapaxes(3, 4) if transposed else matrices).reshape(len(words), -1, _ROWS)
    element = sim.op.operands[0].type.element
    sim.store(dst, index, rows.view(element.dtype), _ROW_BYTES, lane_ids(sim) < _ROWS * count)


@stmatrix.lower
def _(llvm: Emitter, dst: LLVMValue, index: LLVMValue, value: LLVMValue, *, transposed: bool) -> None:
    count = data_type(value).nbytes // 4
    words = llvm.convert("bitcast", value, VectorType(I32, count))
    registers = [lower_lane(llvm, words, slot) for slot in range(count)]
    llvm.call_void(f"llvm.nvvm.stmatrix.{_shape(count, transposed)}", _address(llvm), *registers)

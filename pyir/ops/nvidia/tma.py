"""Hopper's tensor copies: one thread has the copy engine move a box of an array into LDS, or out of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyir.ir import I32, I64, Array, DeduceError, MemoryType, Op, Trait, Type
from pyir.ops.launch_values import is_known_at_launch, is_parameter
from pyir.ops.nvidia.mbarrier import BARS, MASK
from pyir.ops.nvidia.ptx import GROUPS, check_groups, define_fence, lds_address, ptx
from pyir.ops.nvidia.tensor_map import (
    CHUNK_BYTES,
    LARGEST_SIZE,
    SWIZZLES,
    TensorCopy,
    TensorMap,
    swizzle_period,
    swizzled,
)
from pyir.ops.reduce import LDS
from pyir.registry import INDEX, REGISTER_OP, Arg, Attr, Emitter, LLVMValue
from pyir.registry.asynchronous import AsyncMachine
from pyir.registry.schema import POINTER
from pyir.targets import Target

_MOST_AXES, _LARGEST_BOX = 5, 256
_STORES, _NEVER_WAITED_FOR = "tensor stores", "writes of tensor stores"
_BOX_IN_LDS = [
    Arg("buffer", "Holds the box, row after row; aligned to 128 bytes, and to 8 times swizzle_bytes", LDS),
    Arg("index", "Where in it the box begins: at a multiple of 128 bytes", INDEX),
]
_ARRAY = [
    Arg("ptr", "The array: a parameter, aligned to 16 bytes", POINTER),
    Arg(
        "window",
        "The origin, then the array's sizes, then its strides in elements, each with a value for every axis. "
        "Sizes and strides follow from scalar parameters. The last stride is 1; the others, and the last value of the "
        "origin, are multiples of 16 bytes",
        INDEX,
        variadic=True,
    ),
]

define = functools.partial(
    REGISTER_OP,
    category="NVVM",
    attrs=[
        Attr("box", tuple[int, ...], description="What to copy of the last axes: at most 256 of each"),
        Attr("swizzle_bytes", int, 0, "If not 0, the length of the box's rows, which are swizzled", choices=SWIZZLES),
    ],
    traits=[Trait.MAY_FAULT, Trait.ASYNCHRONOUS],
    targets="hopper",
)


def _check(buffer: Type, ptr: Type, window: Sequence[Type], box: tuple[int, ...], swizzle_bytes: int) -> None:
    rank = len(window) // 3
    if len(window) % 3 or not 1 <= rank <= _MOST_AXES:
        raise DeduceError(f"each of 1 to 5 axes needs an origin, a size and a stride, got {len(window)} values")
    if not 1 <= len(box) <= rank or not all(0 < extent <= _LARGEST_BOX for extent in box):
        raise DeduceError(f"box must have 1 to {rank} sizes from 1 to {_LARGEST_BOX}, got {box}")
    if buffer.element is not ptr.element:
        raise DeduceError(f"the buffer must hold {ptr.element}, as the array does, got {buffer}")
    row = box[-1] * ptr.element.nbytes
    if row % CHUNK_BYTES or swizzle_bytes not in (0, row):
        raise DeduceError(f"a row of the box must have {swizzle_bytes or 'a multiple of 16'} bytes, got {row}")


class _Copy(TensorCopy):
    def tensor_map(self) -> TensorMap:
        op = self.op
        window = [value for arg, value in op.definition.named_operands(op) if arg.variadic]
        rank, box = len(window) // 3, op.attrs["box"]
        sizes, strides = tuple(window[rank : 2 * rank]), tuple(window[2 * rank :])
        ptr = op.operands[-len(window) - 1]
        whole_box = (1,) * (rank - len(box)) + box
        return TensorMap(ptr, sizes, strides, whole_box, op.attrs["swizzle_bytes"], op.definition is tma_store)


def _verify(op: Op, target: Target | None) -> None:
    array = _Copy(op).tensor_map()
    if not is_parameter(array.ptr):
        raise DeduceError("ptr must be a parameter, and no view; move the origin instead")
    if not all(map(is_known_at_launch, (*array.sizes, *array.strides))):
        raise DeduceError("the sizes and strides must be computed from scalar parameters and constants alone")


def _in_lds(sim: AsyncMachine, buffer: Any, index: Array, mask: Array | None) -> Any:
    array = _Copy(sim.op).tensor_map()
    itemsize, period = array.ptr.type.element.nbytes, swizzle_period(array.swizzle_bytes)
    start = sim.byte_offset(buffer, index, itemsize, mask, align=swizzle_period(0), root_align=period)
    offsets = start[:, None] + np.arange(0, math.prod(array.box) * itemsize, CHUNK_BYTES)
    return sim.chunks(buffer, swizzled(offsets, array.swizzle_bytes), CHUNK_BYTES, mask)


def _in_array(sim: AsyncMachine, ptr: Any, window: Sequence[Array], mask: Array | None) -> tuple[Any, Array]:
    """The elements of each thread's box that lie inside the array, and which those are."""
    array = _Copy(sim.op).tensor_map()
    rank, itemsize = len(array.box), array.ptr.type.element.nbytes
    sizes, strides = ([int(sim.rows(value)[0]) for value in window[i : i + rank]] for i in (rank, 2 * rank))
    if flaw := array.flaw(sizes, strides):
        sim.report(sim.active, flaw)
    is_misaligned = window[rank - 1] % (CHUNK_BYTES // itemsize) != 0
    message = f"misaligned access: the origin's last value, {{}}, is no multiple of {CHUNK_BYTES} bytes"
    sim.report(is_misaligned if mask is None else is_misaligned & mask, message, window[rank - 1])
    origin = np.stack([sim.rows(value, mask).astype(np.int64) for value in window[:rank]], axis=1)
    points = origin[:, :, None] + np.indices(array.box).reshape(rank, -1)
    is_inside = np.asarray(((points >= 0) & (points < np.array(sizes)[:, None])).all(axis=1))
    offsets = (points * np.array(strides)[:, None]).sum(axis=1) * itemsize
    return sim.chunks(ptr, offsets, itemsize, mask, is_inside), is_inside


def _coordinate(llvm: Emitter, value: LLVMValue) -> LLVMValue:
    if value.type is I64:
        value = llvm.call("llvm.smin.i64", I64, value, llvm.constant(LARGEST_SIZE, I64))
        value = llvm.call("llvm.smax.i64", I64, value, llvm.constant(-LARGEST_SIZE, I64))
    return llvm.convert("trunc", value, I32)


def _tensor_operand(llvm: Emitter, window: Sequence[LLVMValue]) -> tuple[str, list[LLVMValue]]:
    """Its text, and the inputs of the assembly from `$0` on."""
    origin = [_coordinate(llvm, value) for value in window[: len(window) // 3]]
    inputs = [llvm.hidden_parameter(_Copy(llvm.op).tensor_map()), *reversed(origin)]
    return f"[$0, {{{', '.join(f'${number}' for number in range(1, len(inputs)))}}}]", inputs


@define(
    "nvvm.tma_load",
    args=[*_BOX_IN_LDS, BARS, Arg("bar_index", "Which barrier counts the bytes", INDEX), MASK, *_ARRAY],
    reads="ptr",
    writes=("buffer", "bars"),
)
def tma_load(
    buffer: MemoryType,
    index: Type,
    bars: Type,
    bar_index: Type,
    mask: Type | None,
    ptr: MemoryType,
    *window: Type,
    box: tuple[int, ...],
    swizzle_bytes: int,
) -> None:
    """Begin to copy a box into LDS, with zeros for what lies outside the array. The barrier counts the whole box."""
    _check(buffer, ptr, window, box, swizzle_bytes)


@tma_load.evaluate
def _(
    sim: AsyncMachine,
    buffer: Any,
    index: Array,
    bars: Any,
    bar_index: Array,
    mask: Array | None,
    ptr: Any,
    *window: Array,
    box: tuple[int, ...],
    swizzle_bytes: int,
) -> None:
    source, is_inside = _in_array(sim, ptr, window, mask)
    data = np.zeros((*is_inside.shape, source.size), np.uint8)
    data[is_inside] = sim.read_chunks(source)
    sim.write_and_signal(_in_lds(sim, buffer, index, mask), data, bars, bar_index, mask)


@tma_load.lower
def _(
    llvm: Emitter,
    buffer: LLVMValue,
    index: LLVMValue,
    bars: LLVMValue,
    bar_index: LLVMValue,
    mask: LLVMValue | None,
    ptr: LLVMValue,
    *window: LLVMValue,
    box: tuple[int, ...],
    swizzle_bytes: int,
) -> None:
    tensor, inputs = _tensor_operand(llvm, window)
    addresses = [lds_address(llvm, *llvm.op.operands[first : first + 2]) for first in (0, 2)]
    opcode = f"cp.async.bulk.tensor.{len(window) // 3}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    ptx(llvm, f"{opcode} [${len(inputs)}], {tensor}, [${len(inputs) + 1}];", *inputs, *addresses, mask=mask)


@define("nvvm.tma_store", args=[*_BOX_IN_LDS, MASK, *_ARRAY], reads="buffer", writes="ptr")
def tma_store(
    buffer: MemoryType,
    index: Type,
    mask: Type | None,
    ptr: MemoryType,
    *window: Type,
    box: tuple[int, ...],
    swizzle_bytes: int,
) -> None:
    """Begin to copy a box out of LDS, but for what lies beyond the array. Only a later kernel may touch the copy."""
    _check(buffer, ptr, window, box, swizzle_bytes)


@tma_store.evaluate
def _(
    sim: AsyncMachine,
    buffer: Any,
    index: Array,
    mask: Array | None,
    ptr: Any,
    *window: Array,
    box: tuple[int, ...],
    swizzle_bytes: int,
) -> None:
    for start in window[: len(window) // 3]:
        sim.report(start < 0 if mask is None else (start < 0) & mask, "the origin cannot be negative, got {}", start)
    destination, is_inside = _in_array(sim, ptr, window, mask)
    data = sim.read_chunks(_in_lds(sim, buffer, index, mask), _STORES, by_proxy=True)
    sim.write_chunks(destination, data.reshape(-1, destination.size)[is_inside.ravel()], _NEVER_WAITED_FOR)


@tma_store.lower
def _(
    llvm: Emitter,
    buffer: LLVMValue,
    index: LLVMValue,
    mask: LLVMValue | None,
    ptr: LLVMValue,
    *window: LLVMValue,
    box: tuple[int, ...],
    swizzle_bytes: int,
) -> None:
    tensor, inputs = _tensor_operand(llvm, window)
    text = f"cp.async.bulk.tensor.{len(window) // 3}d.global.shared::cta.bulk_group {tensor}, [${len(inputs)}];"
    ptx(llvm, text, *inputs, lds_address(llvm, *llvm.op.operands[:2]), mask=mask)


for _definition in (tma_load, tma_store):
    _definition.implements(_Copy)
    _definition.verify(_verify)


@define_fence("nvvm.tma_store_commit", targets="hopper")
def commit() -> None:
    """Close a group: the stores that this thread has begun since its last commit."""


commit.evaluate(lambda sim: sim.commit(_STORES))
commit.lower(lambda llvm: ptx(llvm, "cp.async.bulk.commit_group;"))


@define_fence("nvvm.tma_store_wait", attrs=[GROUPS], targets="hopper")
def wait(*, groups: int) -> None:
    """Wait until all but this thread's newest groups have read their LDS. A block must not end before they have."""
    check_groups(groups)


wait.evaluate(lambda sim, *, groups: sim.wait(_STORES, groups))
wait.lower(lambda llvm, *, groups: ptx(llvm, f"cp.async.bulk.wait_group.read {groups};"))

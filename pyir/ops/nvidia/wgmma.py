"""Hopper's asynchronous matrix instruction, which four waves run together on operands in LDS."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from pyir.ir import (
    BF16,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    I1,
    I8,
    I32,
    REGISTER_TYPE,
    U8,
    Array,
    DeduceError,
    ScalarType,
    SmemType,
    Trait,
    Type,
    Uniformity,
    VectorType,
)
from pyir.ops.elementwise import data_type, lower_lane, lower_pack
from pyir.ops.lanes import lane_ids
from pyir.ops.nvidia.ptx import GROUPS, check_groups, define_fence, lds_address, ptx
from pyir.ops.nvidia.tensor_map import CHUNK_BYTES, SWIZZLES, swizzle_period, swizzled
from pyir.ops.reduce import LDS
from pyir.registry import INDEX, REGISTER_OP, VECTOR, Arg, Attr, Constraint, Emitter, LLVMValue
from pyir.registry.asynchronous import AsyncMachine
from pyir.registry.deduce import same_type
from pyir.targets import Target

GROUP_THREADS = 128
STEP_BYTES = 32
"""Of each row of A and of B, in one step along K."""
_WAVE, _WAVE_ROWS, _CORE_ROWS = 32, 16, 8
_QUEUE = "products"
_PTX_NAMES = {F16: "f16", BF16: "bf16", F8E4M3: "e4m3", F8E5M2: "e5m2", I8: "s8", U8: "u8", F32: "f32", I32: "s32"}
_FAMILIES = (({F16}, F32), ({BF16}, F32), ({F8E4M3, F8E5M2}, F32), ({I8, U8}, I32))  # the factors, and their sums
_SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}
_FIELD_LIMIT = CHUNK_BYTES << 14

Steps: TypeAlias = tuple[tuple[int, int], ...]


@attrs.frozen
class Matrix:
    """How a factor lies in LDS, as the hardware's descriptor says it. Its rows run along K, unless it is `transposed`.

    Swizzled, it lies in panels of rows of `swizzle_bytes`. Each 8 rows are `stride_bytes` from the last 8, and the
    panels of a transposed factor are `leading_bytes` apart. With no swizzle it lies in blocks of 8 rows of 16 bytes,
    which are `leading_bytes` apart along K and `stride_bytes` apart along M or N.
    """

    swizzle_bytes: int
    leading_bytes: int
    stride_bytes: int
    transposed: bool = False

    def offsets(self, first: Array, count: int) -> Array:
        """Before the swizzle, where one step's chunks of `count` places along M or N lie, from each `first` on."""
        width, leading, stride = self.swizzle_bytes or CHUNK_BYTES, self.leading_bytes, self.stride_bytes
        if self.transposed:  # of 2-byte elements
            rows = np.arange(STEP_BYTES // 2)[:, None]
            columns = 2 * first[:, None, None] + np.arange(0, 2 * count, CHUNK_BYTES)
            leading, stride = (leading, stride) if self.swizzle_bytes else (stride, leading)
        else:
            rows, columns = first[:, None, None] + np.arange(count)[:, None], np.arange(0, STEP_BYTES, CHUNK_BYTES)
        down = rows // _CORE_ROWS * stride + rows % _CORE_ROWS * width
        return np.asarray(down + columns // width * leading + columns % width)


@REGISTER_TYPE("nvvm.sums")
class SumsType(Type):
    """A thread's share of 64 by `n` sums, to which products may still be adding."""

    elem: ScalarType
    n: int

    def __post_init__(self) -> None:
        step = 16 if self.elem is I32 and self.n > 32 else 8
        if self.elem not in (F32, I32) or not 0 < self.n <= 256 or self.n % step:
            raise DeduceError(f"sums are f32 or i32, with n a multiple of {step} up to 256, got {self.elem}, {self.n}")

    def parts(self, target: Target) -> Sequence[Type]:
        """The registers, and a state: 0 while they stand for zeros. In the simulator, 1 + the groups to wait for."""
        return (*[self.elem] * (self.n // 2), I32)


SUMS = Arg("sums", "From wgmma_begin or wgmma", Constraint("sums in flight", lambda type: isinstance(type, SumsType)))
_FACTOR = Constraint("an LDS buffer or a vector", lambda type: isinstance(type, SmemType | VectorType))

define = functools.partial(
    REGISTER_OP, category="NVVM", convergent=True, targets="hopper", uniformity=Uniformity.VARYING
)


def _places(slots: int, per_word: int) -> tuple[Array, Array]:
    """By lane and slot, the row and the column of a register among its wave's 16 rows."""
    lane, slot = np.ogrid[:_WAVE, :slots]
    word = slot // per_word
    return lane // 4 + word % 2 * _CORE_ROWS, (word // 2 * 4 + lane % 4) * per_word + slot % per_word


@define(
    "nvvm.wgmma_begin",
    args=[Arg("c", "This thread's n / 2 addends, in pieces; by default zeros, which are free", VECTOR, variadic=True)],
    attrs=[Attr("n", int, None, "Without c, the number of columns"), Attr("elem", Type, F32, "Without c, f32 or i32")],
    pure=True,
)
def begin(*c: VectorType, n: int | None, elem: ScalarType) -> SumsType:
    """Sums for `wgmma` to add to.

    Element i in lane l of wave w of the four lies in row 16w + l / 4 + 8 (i / 2 % 2),
    and in column 8 (i / 4) + 2 (l % 4) + i % 2.
    """
    if not c:
        if n is None:
            raise DeduceError("it needs c, or n")
        return SumsType(elem, n)
    same_type(*c)
    count = len(c) * c[0].count
    if n not in (None, 2 * count):
        raise DeduceError(f"with n={n}, c cannot have {count} elements")
    return SumsType(c[0].elem, 2 * count)


@begin.evaluate
def _(sim: AsyncMachine, *c: Array, n: int, elem: ScalarType) -> tuple[Any, ...]:
    return (*[lane for piece in c for lane in np.moveaxis(piece, 2, 0)], 1) if c else (0,) * (n // 2 + 1)


@begin.lower
def _(llvm: Emitter, *c: LLVMValue, n: int, elem: ScalarType) -> tuple[LLVMValue, ...]:
    if not c:
        return (*[LLVMValue(elem, "undef")] * (n // 2), llvm.constant(0, I32))
    registers = [lower_lane(llvm, piece, slot) for piece in c for slot in range(data_type(piece).lanes)]
    return (*registers, llvm.constant(1, I32))


def _check_matrix(name: str, buffer: Type, matrix: Matrix | None, offsets: Sequence[int]) -> None:
    if matrix is None or matrix.swizzle_bytes not in SWIZZLES:
        raise DeduceError(f"{name}_matrix must be a Matrix with swizzle_bytes of 0, 32, 64 or 128, got {matrix}")
    distances = [matrix.leading_bytes, matrix.stride_bytes, *[offset * buffer.element.nbytes for offset in offsets]]
    if any(nbytes % CHUNK_BYTES or not 0 <= nbytes < _FIELD_LIMIT for nbytes in distances):
        raise DeduceError(f"the distances and steps of {name} must be multiples of 16 bytes, under 256 KiB")
    if matrix.transposed and buffer.element.nbytes != 2:
        raise DeduceError(f"only a factor of f16 or bf16 can be transposed, but {name} is of {buffer.element}")


@define(
    "nvvm.wgmma",
    args=[
        SUMS,
        Arg("a", "64 rows: in LDS, or as a vector of 16 bytes for each step, laid out as sums are", _FACTOR),
        Arg("a_index", "Where in LDS it begins; the same in all four waves", INDEX, optional=True),
        Arg("b", "n rows, in LDS", LDS),
        Arg("b_index", "Where it begins; the same in all four waves", INDEX),
    ],
    attrs=[
        Attr("a_matrix", Matrix, None, "How a lies in LDS"),
        Attr("b_matrix", Matrix, description="How b lies in LDS"),
        Attr("steps", tuple[tuple[int, ...], ...], ((0, 0),), "For each step, what it adds to a_index and to b_index"),
    ],
    reads=("a", "b"),
    traits=[Trait.MAY_FAULT, Trait.ASYNCHRONOUS],
)
def wgmma(
    sums: SumsType,
    a: Type,
    a_index: Type | None,
    b: Type,
    b_index: Type,
    *,
    a_matrix: Matrix | None,
    b_matrix: Matrix,
    steps: Steps,
) -> SumsType:
    """Begin to add a · bᵀ to the sums, 32 bytes along K in each step. The four waves of a warpgroup run it together.

    Factors are f16, bf16, OCP fp8 or 8-bit integers. The hardware sums fp8 with fewer bits than an f32 has.
    """
    if not any({a.element, b.element} <= factors and sums.elem is total for factors, total in _FAMILIES):
        raise DeduceError(f"it cannot add products of {a.element} and {b.element} to sums of {sums.elem}")
    if not steps or any(len(step) != 2 for step in steps):
        raise DeduceError(f"steps must be one or more pairs, got {steps}")
    _check_matrix("b", b, b_matrix, [step[1] for step in steps])
    if not isinstance(a, VectorType):
        _check_matrix("a", a, a_matrix, [step[0] for step in steps])
        if a_index is None:
            raise DeduceError("a factor in LDS needs a_index")
    elif a.nbytes != CHUNK_BYTES * len(steps) or a_index or a_matrix or any(step[0] for step in steps):
        raise DeduceError("in registers, a has 16 bytes for each step, and no a_index, a_matrix or offsets")
    return sums


def _require_whole_groups(sim: AsyncMachine, *indices: Array) -> None:
    group = sim.thread_id()[0] // GROUP_THREADS
    running = np.add.reduceat(sim.active, np.arange(0, len(group), GROUP_THREADS), axis=1, dtype=np.int32)
    sim.report(running[:, group] != GROUP_THREADS, "all 128 threads of a warpgroup must run it together")
    for index in indices:
        first = sim.from_rows(sim.rows(index)[::GROUP_THREADS].repeat(GROUP_THREADS))
        sim.report(index != first, "an index must be the same in all of a warpgroup, but is {} and {}", first, index)


def _read_factor(
    sim: AsyncMachine,
    name: str,
    buffer: Any,
    index: Array,
    matrix: Matrix,
    steps: Sequence[int],
    first: Array,
    count: int,
) -> Array:
    """For each wave, `count` rows that run along all the steps."""
    operand, is_leader = sim.op.operand(name), lane_ids(sim) == 0
    assert operand is not None
    dtype, period = operand.type.element.dtype, swizzle_period(matrix.swizzle_bytes) if matrix.swizzle_bytes else 1
    start = sim.byte_offset(buffer, index, dtype.itemsize, is_leader, align=CHUNK_BYTES, root_align=period)
    starts = start[:, None] + np.array(steps) * dtype.itemsize
    offsets = starts[:, :, None, None] + matrix.offsets(first, count)[:, None]
    chunks = sim.chunks(buffer, swizzled(offsets, matrix.swizzle_bytes).reshape(len(start), -1), CHUNK_BYTES, is_leader)
    values = sim.read_chunks(chunks, _QUEUE, by_proxy=True).reshape(*offsets.shape[:3], -1).view(dtype)
    return values.transpose((0, 3, 1, 2) if matrix.transposed else (0, 2, 1, 3)).reshape(len(start), count, -1)


@wgmma.evaluate
def _(
    sim: AsyncMachine,
    sums: Sequence[Array],
    a: Any,
    a_index: Array | None,
    b: Any,
    b_index: Array,
    *,
    a_matrix: Matrix | None,
    b_matrix: Matrix,
    steps: Steps,
) -> tuple[Any, ...]:
    _require_whole_groups(sim, *[index for index in (a_index, b_index) if index is not None])
    addends = np.stack([sim.rows(register) for register in sums[:-1]], axis=1)
    slots, waves = addends.shape[1], np.arange(len(addends) // _WAVE)
    a_steps, b_steps = zip(*steps, strict=True)
    right = _read_factor(sim, "b", b, b_index, b_matrix, b_steps, 0 * waves, 2 * slots)
    if a_index is None or a_matrix is None:
        left = np.zeros((len(waves), _WAVE_ROWS, right.shape[2]), a.dtype)
        left[:, *_places(a.shape[2], 4 // a.itemsize)] = sim.rows(a).reshape(len(waves), _WAVE, -1)
    else:
        left = _read_factor(sim, "a", a, a_index, a_matrix, a_steps, waves % 4 * _WAVE_ROWS, _WAVE_ROWS)
    totals, places = addends, _places(slots, 2)
    # Each step is an instruction of its own, and rounds.
    for x, y in zip(
        *[np.split(factor.astype(np.float64), len(steps), axis=2) for factor in (left, right)], strict=True
    ):
        exact = (x @ y.swapaxes(1, 2))[:, *places].reshape(addends.shape) + totals
        totals = (exact if addends.dtype.kind == "f" else exact.astype(np.int64)).astype(addends.dtype)
    closed, _ = sim.group_counts(_QUEUE)
    return (*np.moveaxis(sim.from_rows(totals), 2, 0), closed + 2)


def _descriptor(name: str, start: str, nbytes: int, matrix: Matrix) -> str:
    """PTX that sets the register `name`, given the address `start` in chunks."""
    low = (nbytes // CHUNK_BYTES) + ((matrix.leading_bytes // CHUNK_BYTES) << 16)
    high = (matrix.stride_bytes // CHUNK_BYTES) | (_SWIZZLE_CODES[matrix.swizzle_bytes] << 30)
    return f"add.s32 low, {start}, {low}; mov.b64 {name}, {{low, {high:#x}}};"


def _registers(first: int, count: int) -> str:
    return f"{{{', '.join(f'${number}' for number in range(first, first + count))}}}"


@wgmma.lower
def _(
    llvm: Emitter,
    sums: Sequence[LLVMValue],
    a: LLVMValue,
    a_index: LLVMValue | None,
    b: LLVMValue,
    b_index: LLVMValue,
    *,
    a_matrix: Matrix | None,
    b_matrix: Matrix,
    steps: Steps,
) -> tuple[LLVMValue, ...]:
    def in_chunks(first: int) -> LLVMValue:
        return llvm.emit(I32, f"lshr {lds_address(llvm, *llvm.op.operands[first:][:2])}, 4")

    *registers, state = sums
    slots, itemsize, total = len(registers), b.type.element.nbytes, registers[0].type.element
    if a_matrix is None:
        words = llvm.convert("bitcast", a, VectorType(I32, 4 * len(steps)))
        left = [lower_lane(llvm, words, slot) for slot in range(4 * len(steps))]
    else:
        left = [in_chunks(1)]
    types = ".".join(_PTX_NAMES[type] for type in (total, a.type.element, b.type.element))
    opcode = f"wgmma.mma_async.sync.aligned.m64n{2 * slots}k{STEP_BYTES // itemsize}.{types}"
    transposes = [int(matrix.transposed) for matrix in (a_matrix, b_matrix) if matrix is not None and itemsize == 2]
    options = "".join(f", {option}" for option in ([1, 1, *transposes] if total is F32 else []))
    # The fence shares the assembly with the products, so that nothing can write a register between them.
    text = [".reg .b32 low; .reg .b64 a, b; wgmma.fence.sync.aligned;"]
    for number, (a_step, b_step) in enumerate(steps):
        text.append(_descriptor("b", f"${slots + 1}", b_step * itemsize, b_matrix))
        if a_matrix is not None:
            text.append(_descriptor("a", f"${slots + 2}", a_step * itemsize, a_matrix))
        factor, adds = _registers(slots + 2 + 4 * number, 4) if a_matrix is None else "a", 1 if number else f"${slots}"
        text.append(f"{opcode} {_registers(0, slots)}, {factor}, b, {adds}{options};")
    inputs = [llvm.emit(I1, f"icmp ne {state}, 0"), in_chunks(-2), *left]
    return (*ptx(llvm, f"{{ {' '.join(text)} }}", *inputs, updated=registers), llvm.constant(1, I32))


@define_fence("nvvm.wgmma_commit", convergent=True, targets="hopper")
def commit() -> None:
    """Close a group: the products that this warpgroup has begun since its last commit."""


@commit.evaluate
def _(sim: AsyncMachine) -> None:
    _require_whole_groups(sim)
    sim.commit(_QUEUE)


commit.lower(lambda llvm: ptx(llvm, "wgmma.commit_group.sync.aligned;"))


@define_fence("nvvm.wgmma_wait", attrs=[GROUPS], convergent=True, targets="hopper")
def wait(*, groups: int) -> None:
    """Wait for all but the newest groups of products. Then this wave no longer reads their factors."""
    check_groups(groups)


@wait.evaluate
def _(sim: AsyncMachine, *, groups: int) -> None:
    _require_whole_groups(sim)
    sim.wait(_QUEUE, groups)


wait.lower(lambda llvm, *, groups: ptx(llvm, f"wgmma.wait_group.sync.aligned {groups};"))


@define(
    "nvvm.wgmma_end",
    args=[SUMS],
    attrs=[Attr("pieces", int, 1, "How many vectors to give; LLVM is slow to take a long one apart")],
    pure=True,
)
def end(sums: SumsType, *, pieces: int) -> tuple[VectorType, ...]:
    """The sums as a vector, or several, once a wait has covered all their products."""
    if pieces < 1 or sums.n // 2 % pieces:
        raise DeduceError(f"{sums.n // 2} sums do not make {pieces} equal pieces")
    return (VectorType(sums.elem, sums.n // 2 // pieces),) * pieces


@end.evaluate
def _(sim: AsyncMachine, sums: Sequence[Array], *, pieces: int) -> tuple[Array, ...]:
    *registers, state = sums
    _, ended = sim.group_counts(_QUEUE)
    sim.report(state - 1 > ended, "not waited for: a product may still add to these sums; commit it, and wait")
    return tuple(np.split(np.stack(np.broadcast_arrays(*registers), axis=2), pieces, axis=2))


@end.lower
def _(llvm: Emitter, sums: Sequence[LLVMValue], *, pieces: int) -> list[LLVMValue]:
    *registers, state = sums
    type = VectorType(registers[0].type.element, len(registers) // pieces)
    ended = ptx(llvm, "", updated=registers)  # keeps their uses behind the wait
    vectors = [lower_pack(llvm, type, ended[first : first + type.count]) for first in range(0, len(ended), type.count)]
    if state == llvm.constant(1, I32):
        return vectors
    has_begun, zeros = llvm.emit(I1, f"icmp ne {state}, 0"), llvm.constant(0, type)
    return [llvm.emit(type, f"select {has_begun}, {vector}, {zeros}") for vector in vectors]

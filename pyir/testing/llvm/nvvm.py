"""NVIDIA's intrinsics, after the PTX manual and LLVM's NVPTX guide."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np

from pyir.ir import Array
from pyir.testing.llvm.arithmetic import within_range
from pyir.testing.llvm.instructions import addresses_of, load, store
from pyir.testing.llvm.machine import AnyModel, Machine, model
from pyir.testing.llvm.matrix import multiply_add
from pyir.testing.llvm.values import FLOATS, Type, Value, concatenate, flushed, reinterpret

_WARP = 32


def nvvm(pattern: str) -> Callable[[AnyModel], AnyModel]:
    return model(rf"llvm\.nvvm\.{pattern}")


nvvm(r"read\.ptx\.sreg\.tid\.x")(lambda m: within_range(m, m.thread))
nvvm(r"read\.ptx\.sreg\.laneid")(lambda m: within_range(m, m.lane))
nvvm(r"read\.ptx\.sreg\.ctaid\.(?P<axis>[xyz])")(lambda m, axis: within_range(m, m.block_ids[:, "xyz".index(axis)]))
nvvm(r"barrier\.cta\.sync\.aligned\.all")(lambda m, number: m.wait_for_block())

_APPROXIMATED: dict[str, Callable[[Array], Array]] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "rcp": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
}


@nvvm(rf"(?P<name>{'|'.join(_APPROXIMATED)})\.approx(?P<ftz>\.ftz)?\.f(?:32)?")
def _approximate(m: Machine, x: Value, *, name: str, ftz: str | None) -> Value:
    function = _APPROXIMATED[name]
    return m.result(flushed(function(flushed(x.floats))) if ftz else function(x.floats), x)


_FP8 = {"e4m3": np.dtype(ml_dtypes.float8_e4m3fn), "e5m2": np.dtype(ml_dtypes.float8_e5m2)}
_LARGEST = {"e4m3": 448.0, "e5m2": 57344.0}


@nvvm(r"ff\.to\.(?P<name>e4m3|e5m2)x2\.rn")
def _narrow_pair(m: Machine, high: Value, low: Value, *, name: str) -> Value:
    """It saturates, infinities too, and has one NaN."""
    pair = np.clip(concatenate(low, high).floats, -_LARGEST[name], _LARGEST[name]).astype(np.float32)
    codes = np.where(np.isnan(pair), 0x7F, pair.astype(_FP8[name]).view(np.uint8))
    return m.result(codes.view(np.uint16), low, high)


@nvvm(r"(?P<name>e4m3|e5m2)x2\.to\.f16x2\.rn")
def _widen_pair(m: Machine, pair: Value, *, name: str) -> Value:
    return m.result(reinterpret(pair, Type(8, 2)).bits.view(_FP8[name]).astype(np.float32), pair)


def _has(mask: Array, lane: Array) -> Array:
    return np.asarray((mask.astype(np.int64) >> lane) & 1 == 1)


@nvvm(r"bar\.warp\.sync")
def _meet(m: Machine, members: Value) -> None:
    """Each thread waits for those that its mask names, unless they have ended. All must name the same."""
    m.require_defined(members, "the member mask")
    mask = m.scalars(members)
    m.report(m.active & ~_has(mask, m.lane), "the member mask leaves out the thread itself")

    def is_ready(arrived: Array) -> Array:
        masks = mask.reshape(-1, _WARP)
        agree = (masks[:, :, None] == masks[:, None, :]) & arrived.reshape(-1, 1, _WARP)
        partners = np.packbits(agree, axis=2, bitorder="little").view(np.uint32).ravel()
        return np.asarray((mask & m.votes(m.alive)) == (mask & partners))

    m.wait(is_ready)


@nvvm(r"vote\.ballot\.sync")
def _ballot(m: Machine, members: Value, vote: Value) -> Value:
    _meet(m, members)
    m.require_defined(vote, "the vote")
    return m.result((m.votes(m.active & (m.scalars(vote) == 1)) & m.scalars(members))[:, None])


@nvvm(r"elect\.sync")
def _elect(m: Machine, members: Value) -> Value:
    """The manual promises only the same lane each time. This takes the first."""
    _meet(m, members)
    voters = m.votes(m.active) & m.scalars(members)
    first = np.bitwise_count((voters & np.negative(voters)) - 1)
    return m.result(np.stack([first, m.lane == first], axis=1))


@nvvm(r"shfl\.sync\.(?P<mode>up|down|bfly|idx)\.[if]32")
def _shuffle(m: Machine, members: Value, value: Value, b: Value, c: Value, *, mode: str) -> Value:
    _meet(m, members)
    lane, amount, packed = m.lane, m.scalars(b).astype(np.int64) % _WARP, m.scalars(c).astype(np.int64)
    clamp, segment = packed % _WARP, (packed >> 8) % _WARP
    first = lane & segment
    limit = first | (clamp & ~segment)
    sources = {"up": lane - amount, "down": lane + amount, "bfly": lane ^ amount, "idx": first | (amount & ~segment)}
    source = np.where(sources[mode] >= limit if mode == "up" else sources[mode] <= limit, sources[mode], lane)
    return m.tainted(m.from_lane(value, source), b, c, poison=~_has(m.scalars(members), source)[:, None])


def _meet_whole_warp(m: Machine) -> None:
    m.report(m.active & m.any_in(_WARP, ~m.alive), "it needs every lane of the warp, but some have ended")
    m.wait(lambda arrived: ~m.any_in(_WARP, ~arrived))


def _sums(lane: Array, i: Array) -> tuple[Array, Array]:
    return lane // 4 + 8 * (i >= 2), lane % 4 * 2 + i % 2


@nvvm(r"mma\.m16n8k16\.row\.col\.(?P<format>bf16|f32\.f32)")
def _mma(m: Machine, *registers: Value, format: str) -> Value:
    _meet_whole_warp(m)
    dtype = FLOATS["bfloat" if format == "bf16" else "half"]
    pairs = [reinterpret(register, Type(16, 2, dtype)) for register in registers[:6]]

    # The manual calls lane // 4 the group, and lane % 4 the thread in its group.
    def a(lane: Array, i: Array) -> tuple[Array, Array]:
        return lane // 4 + 8 * np.isin(i, (2, 3, 6, 7)), lane % 4 * 2 + i % 2 + 8 * (i >= 4)

    def b(lane: Array, i: Array) -> tuple[Array, Array]:
        return lane % 4 * 2 + i % 2 + 8 * (i >= 2), lane // 4

    sums = concatenate(*registers[6:]), _sums
    return multiply_add(m, (concatenate(*pairs[:4]), a), (concatenate(*pairs[4:]), b), sums)


@nvvm(r"mma\.m16n8k32\.row\.col\.(?:s8|f32\.(?P<format>e4m3|e5m2)\.(?P=format)\.f32)")
def _mma_of_bytes(m: Machine, *registers: Value, format: str | None) -> Value:
    _meet_whole_warp(m)
    fours = [reinterpret(register, Type(8, 4, _FP8[format] if format else None)) for register in registers[:6]]

    def a(lane: Array, i: Array) -> tuple[Array, Array]:
        return lane // 4 + 8 * (i % 8 >= 4), lane % 4 * 4 + i % 4 + 16 * (i >= 8)

    def b(lane: Array, i: Array) -> tuple[Array, Array]:
        return lane % 4 * 4 + i % 4 + 16 * (i >= 4), lane // 4

    sums = concatenate(*registers[6:]), _sums
    return multiply_add(m, (concatenate(*fours[:4]), a), (concatenate(*fours[4:]), b), sums)


_MATRICES = r"sync\.aligned\.m8n8\.x(?P<count>[124])(?P<transposes>\.trans)?\.b16(?:\.p3)?"


def _halves(m: Machine, pointer: Value, count: int, transposes: str | None) -> Iterator[Array]:
    """The address of each half of each register. Eight lanes name the rows of a matrix, and four lanes hold a row."""
    _meet_whole_warp(m)
    addresses = addresses_of(m, pointer, m.active & (m.lane < 8 * count))
    for matrix, half in np.ndindex(count, 2):
        row, column = m.lane // 4, m.lane % 4 * 2 + half
        row, column = (column, row) if transposes else (row, column)
        start = m.of_lane(addresses, 8 * matrix + row)
        m.report(m.active & (start % 16 != 0), "a row is not aligned to 16 bytes")
        yield start + 2 * column.astype(np.uint64)


@nvvm(rf"ldmatrix\.{_MATRICES}")
def _load_matrices(m: Machine, pointer: Value, *, count: str, transposes: str | None) -> Value:
    halves = [load(m, address, Type(16), 2, m.active) for address in _halves(m, pointer, int(count), transposes)]
    return reinterpret(concatenate(*halves), m.instruction.type)


@nvvm(rf"stmatrix\.{_MATRICES}")
def _store_matrices(m: Machine, pointer: Value, *registers: Value, count: str, transposes: str | None) -> None:
    halves = reinterpret(concatenate(*registers), Type(16, 2 * int(count)))
    for i, address in enumerate(_halves(m, pointer, int(count), transposes)):
        poison = None if halves.poison is None else halves.poison[:, i : i + 1]
        store(m, address, Value(Type(16), halves.bits[:, i : i + 1], poison), 2, m.active)


@nvvm(r"cp\.async\.c[ag]\.shared\.global\.(?P<size>4|8|16)(?:\.s)?")
def _begin_copy(m: Machine, to: Value, source: Value, source_size: Value | None = None, *, size: str) -> None:
    """Zeros make up for what is not read. The destination is poison until a wait covers the copy."""
    whole = int(size)
    if source_size is not None:
        m.require_defined(source_size, "the size")
    counts = np.full(len(m.active), whole) if source_size is None else m.scalars(source_size)
    m.report(m.active & (counts > whole), "it reads more than it copies")
    data, reading = np.zeros((len(counts), whole), np.uint8), m.active & (counts > 0)
    for count in np.unique(counts[reading]).tolist():
        data[:, :count] |= m.memory.read(addresses_of(m, source, reading), count, whole, reading & (counts == count))[0]
    m.memory.begin_copy(addresses_of(m, to), data, whole, m.active)


@nvvm(r"cp\.async\.commit\.group")
def _commit(m: Machine) -> None:
    m.memory.closed_groups += m.active


@nvvm(r"cp\.async\.wait\.group")
def _wait(m: Machine, newest: Value) -> None:
    m.memory.end_copies(m.active, newest.immediate)

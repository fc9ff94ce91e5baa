"""Hopper's barriers, tensor copies and products, after the PTX manual. Each ends at once, so no wait is held here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs
import ml_dtypes
import numpy as np

from pyir.ir import Array
from pyir.testing.llvm.memory import PhaseState
from pyir.testing.llvm.ptx import Assembly, statement
from pyir.testing.llvm.values import Value, encode

_WARP, _WARPGROUP = 32, 128
_AT_BARRIER = r"\[(?P<barrier>\$\d+)\]"
_TENSOR = r"\[(?P<map>\$\d+), \{(?P<origin>[^}]+)\}\]"
_MAP = np.dtype(
    [("address", "u8"), ("strides", "u8", 5), ("sizes", "u4", 5), ("box", "u2", 5), ("rank", "u1"), ("swizzle", "u1")]
)
_FORMATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
}


def encode_tensor_map(
    address: int, itemsize: int, sizes: Sequence[int], strides: Sequence[int], box: Sequence[int], swizzle_bytes: int
) -> bytes:
    """Stands for the driver's function. The innermost axis comes first, and its stride is the size of an element."""

    def listed(numbers: Sequence[int]) -> list[int]:
        return [*reversed(numbers), *[0] * (5 - len(numbers))]

    record = (address, listed([*strides, itemsize]), listed(sizes), listed(box), len(sizes), swizzle_bytes)
    return np.array(record, _MAP).tobytes().ljust(128, b"\0")


for _pattern in (
    r"fence\.proxy\.async\.shared::cta;",
    r"griddepcontrol\.(?:wait|launch_dependents);",
    r"cp\.async\.bulk\.prefetch\.L2\.global \[\$\d+\], \$\d+;",
    r"prefetch\.tensormap \[\$\d+\];",
    r"cp\.async\.bulk\.(?:commit_group|wait_group\.read \d+);",
    r"wgmma\.(?:commit_group\.sync\.aligned|wait_group\.sync\.aligned \d+);",
):
    statement(_pattern)(lambda run: None)


def _barriers(run: Assembly, operand: str) -> Iterator[tuple[tuple[int, int], Array]]:
    """The block and the address of each barrier that is named, and the threads that name it."""
    blocks, addresses = run.m.block, run.bits(operand)
    run.m.report(run.threads & (addresses % 8 != 0), "a barrier is not aligned to 8 bytes")
    for key in set(zip(blocks[run.threads].tolist(), addresses[run.threads].tolist(), strict=True)):
        yield key, run.threads & (blocks == key[0]) & (addresses == key[1])


def _states(run: Assembly, operand: str) -> Iterator[tuple[PhaseState, Array]]:
    for key, threads in _barriers(run, operand):
        run.m.report(threads & (key not in run.m.memory.barriers), "the barrier is not initialised")
        yield run.m.memory.barriers[key], threads


def _count(run: Assembly, state: PhaseState, arrivals: int, nbytes: int) -> None:
    state.pending, state.nbytes = state.pending - arrivals, state.nbytes + nbytes
    if not state.pending and not state.nbytes:
        state.pending, state.parity = state.expected, 1 - state.parity
        run.m.wake()


@statement(rf"mbarrier\.init\.shared::cta\.b64 {_AT_BARRIER}, (?P<count>\d+);")
def _init(run: Assembly, *, barrier: str, count: str) -> None:
    run.m.memory.barriers |= {key: PhaseState(int(count), int(count)) for key, _ in _barriers(run, barrier)}


@statement(
    rf"mbarrier\.arrive(?P<expects>\.expect_tx)?\.shared::cta\.b64 _, {_AT_BARRIER}(?(expects), (?P<nbytes>\d+));"
)
def _arrive(run: Assembly, *, expects: str | None, barrier: str, nbytes: str | None) -> None:
    for state, threads in _states(run, barrier):
        _count(run, state, int(threads.sum()), int(threads.sum()) * int(nbytes or 0))


@statement(
    r"(?:@!(?P<mask>\$\d+) bra (?P<after>\w+); )?(?P<again>\w+): mbarrier\.try_wait\.parity\.shared::cta\.b64 "
    rf"(?P<ended>\w+), {_AT_BARRIER}, (?P<parity>\$\d+); @!(?P=ended) bra (?P=again);(?(after) (?P=after):)"
)
def _spin(run: Assembly, *, mask: str | None, barrier: str, parity: str, **labels: str) -> None:
    m = run.m
    run.threads = m.active if mask is None else m.active & (run.bits(mask) == 1)
    held = np.zeros_like(m.active)
    for state, threads in _states(run, barrier):
        held |= threads & (run.bits(parity) == state.parity)
    m.wait(lambda arrived: m.active & ~m.any_in(_WARP, held))


def _swizzled(addresses: Array, width: Array | int) -> Array:
    """Bits 4 to 6 are flipped by bits 7 to 9, as far as they count bytes of a row."""
    return np.asarray(addresses ^ ((addresses >> 3) & 0x70 & np.maximum(width - 1, 0)))


@attrs.frozen
class _Box:
    """For each byte that one thread copies: its place in LDS and in global memory, and whether it is in the array."""

    block: int
    shared: Array
    addresses: Array
    is_inside: Array


def _boxes(run: Assembly, rank: str, map: str, origin: str, shared: str) -> Iterator[tuple[int, _Box]]:
    m, starts = run.m, run.bits(shared)
    records = m.memory.read(run.bits(map).astype(np.uint64), _MAP.itemsize, 64, run.threads)[0].view(_MAP)[:, 0]
    origins = np.stack([run.bits(name).astype(np.int32) for name in origin.split(", ")], axis=1).astype(np.int64)
    m.report(run.threads & (starts % 128 != 0), "the box is not aligned to 128 bytes")
    m.report(run.threads & ((records["rank"] != int(rank)) | (origins.shape[1] != int(rank))), "the ranks differ")
    for thread in np.flatnonzero(run.threads):
        record = records[thread]
        box, sizes, strides = (record[field][: int(rank)].astype(np.int64) for field in ("box", "sizes", "strides"))
        *outermost_first, byte = np.indices([*box[::-1], strides[0]]).reshape(int(rank) + 1, -1)
        points = np.stack(outermost_first[::-1], axis=1) + origins[thread]
        places = _swizzled(starts[thread] + np.arange(len(byte)), int(record["swizzle"]))
        is_inside = np.asarray(((points >= 0) & (points < sizes)).all(axis=1))
        yield int(thread), _Box(m.block[thread], places, int(record["address"]) + points @ strides + byte, is_inside)


@statement(
    r"cp\.async\.bulk\.tensor\.(?P<rank>\d)d\.shared::cluster\.global\.mbarrier::complete_tx::bytes "
    rf"\[(?P<shared>\$\d+)\], {_TENSOR}, {_AT_BARRIER};"
)
def _load_box(run: Assembly, *, rank: str, shared: str, map: str, origin: str, barrier: str) -> None:
    memory, states = run.m.memory, list(_states(run, barrier))
    for thread, box in _boxes(run, rank, map, origin, shared):
        memory.lds[box.block, box.shared], memory.undefined_lds[box.block, box.shared] = 0, False
        data, offsets = memory.array_at(box.addresses[box.is_inside], run.threads)
        memory.lds[box.block, box.shared[box.is_inside]] = data[offsets]
        _count(run, next(state for state, threads in states if threads[thread]), 0, -len(box.shared))


@statement(
    rf"cp\.async\.bulk\.tensor\.(?P<rank>\d)d\.global\.shared::cta\.bulk_group {_TENSOR}, \[(?P<shared>\$\d+)\];"
)
def _store_box(run: Assembly, *, rank: str, map: str, origin: str, shared: str) -> None:
    memory = run.m.memory
    for _, box in _boxes(run, rank, map, origin, shared):
        places = box.block, box.shared[box.is_inside]
        run.m.report(run.threads & memory.undefined_lds[places].any(), "the box is poison")
        data, offsets = memory.array_at(box.addresses[box.is_inside], run.threads)
        data[offsets] = memory.lds[places]


@statement(r"wgmma\.fence\.sync\.aligned;")
def _meet_warpgroup(run: Assembly) -> None:
    m = run.m
    group = m.block * m.block_size + m.thread // _WARPGROUP
    m.wait(lambda arrived: np.bincount(group, arrived)[group] == _WARPGROUP)


def _from_lds(run: Assembly, register: str, mn: Array, k: Array, format: str, is_mn_major: bool) -> Array:
    """For each running warp, the elements at these coordinates, by the manual's canonical layouts."""
    m, dtype = run.m, np.dtype(_FORMATS[format])
    leaders = np.flatnonzero(run.threads)[::_WARP]
    descriptor = run.bits(register)[leaders, None, None]
    start, leading, stride = (16 * ((descriptor >> first) & 0x3FFF) for first in (0, 16, 32))
    width = np.array([16, 128, 64, 32])[(descriptor >> 62) & 3]
    if is_mn_major:
        across, down = np.where(width == 16, stride, leading), np.where(width == 16, leading, stride)
        panel, byte = np.divmod(mn * dtype.itemsize, width)
        offset = panel * across + byte + k // 8 * down + k % 8 * width
    else:
        chunk, byte = np.divmod(k * dtype.itemsize, 16)
        offset = mn // 8 * stride + mn % 8 * width + chunk * np.where(width == 16, leading, 16) + byte
    places = m.block[leaders, None, None, None], _swizzled(start + offset, width)[..., None] + np.arange(dtype.itemsize)
    m.report(run.threads & m.memory.undefined_lds[places].any(), "a factor is poison")
    return np.asarray(m.memory.lds[places].view(dtype)[..., 0].astype(np.float64))


@statement(
    r"wgmma\.mma_async\.sync\.aligned\.m64n(?P<n>\d+)k(?P<depth>\d+)\.[fs]32\.(?P<a_format>\w+)\.(?P<b_format>\w+) "
    r"\{(?P<d>[^}]+)\}, (?:\{(?P<held>[^}]+)\}|(?P<a>\w+)), (?P<b>\w+), (?P<adds>[$\d]+)"
    r"(?:, 1, 1(?P<options>[, 01]*))?;"
)
def _multiply(run: Assembly, *, held: str | None, a: str | None, options: str | None, **fields: str) -> None:
    m, threads, n, k = run.m, run.threads, int(fields["n"]), np.arange(int(fields["depth"]))
    if not threads.any():
        return
    transposes = [option == "1" for option in (options or ", 0, 0").split(", ")[1:]]
    right = _from_lds(run, fields["b"], np.arange(n)[:, None], k, fields["b_format"], transposes[-1])
    group, in_group = np.divmod(np.arange(_WARP)[:, None], 4)
    if held is None:
        first_rows = m.thread[threads][::_WARP, None, None] % _WARPGROUP // _WARP * 16
        left = _from_lds(run, str(a), first_rows + np.arange(16)[:, None], k, fields["a_format"], transposes[0])
    else:
        words = np.ascontiguousarray(m.spread(run.vector(held).bits)[threads])
        per_word, left = len(k) // 8, np.zeros((len(right), 16, len(k)))
        word, part = np.divmod(np.arange(4 * per_word), per_word)
        places = group + 8 * (word % 2), word // 2 * (len(k) // 2) + in_group * per_word + part
        left[:, *places] = words.view(_FORMATS[fields["a_format"]]).reshape(len(right), _WARP, -1)
    sums, i = run.vector(fields["d"]), np.arange(n // 2)
    products = (left @ right.swapaxes(1, 2))[:, group + 8 * (i % 4 >= 2), i // 4 * 8 + in_group * 2 + i % 2]
    adds = run.bits(fields["adds"])[:, None] == 1
    totals = np.where(adds, sums.signed if sums.type.float_dtype is None else sums.floats, 0.0)
    totals[threads] += products.reshape(-1, n // 2)
    bits = encode(totals.astype(np.int64) if sums.type.float_dtype is None else totals, sums.type)
    for slot, name in enumerate(fields["d"].split(", ")):
        run.registers[name] = Value(attrs.evolve(sums.type, lanes=1), bits[:, slot : slot + 1])

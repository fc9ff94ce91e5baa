"""AMD's cross-lane instructions, as portable shuffles. Those choose DPP or `readlane` where the target has them."""

from __future__ import annotations

from collections.abc import Sequence

from pyir.helpers.builder import IRBuilder
from pyir.helpers.memory_calls import type_of
from pyir.helpers.presets import Operand
from pyir.helpers.spellings.table import spell, spelling, typed
from pyir.ir import F32, I1, I32, UsageError, Value
from pyir.ir.errors import unknown_name
from pyir.ir.types import whole_number
from pyir.ops.amd.lanes import NO_SOURCE
from pyir.ops.permute import ROW


@spelling
def readfirstlane(b: IRBuilder, v: Operand) -> Value:
    """`read_first_lane`."""
    return b.read_first_lane(v)


spell("to_sgpr_u32", readfirstlane)


@spelling
def pin_sgpr(b: IRBuilder, v: Operand) -> Value:
    """`v`. LLVM keeps what the wave agrees on in a scalar register by itself."""
    return b.value_of(v)


@spelling
def readlane(b: IRBuilder, v: Operand, lane: Operand) -> Value:
    """`read_lane`."""
    return b.read_lane(v, lane)


@spelling
def writelane(b: IRBuilder, uniform_val: Operand, lane: Operand, passthrough: Operand) -> Value:
    """`uniform_val` in that lane, and `passthrough` in the others."""
    return b.select(b.cmp_eq(b.lane_id(), lane), uniform_val, passthrough)


def as_condition(b: IRBuilder, predicate: Value) -> Value:
    return predicate if type_of(predicate, "predicate") is I1 else b.cmp_ne(predicate, 0)


@spelling
def wave_ballot(b: IRBuilder, predicate: Value) -> Value:
    """`ballot` of an i1, or of whether an integer is not 0."""
    return b.ballot(as_condition(b, predicate))


@spelling
def wave_any(b: IRBuilder, predicate: Value) -> Value:
    """An i32: 1 if it holds in some active lane, else 0."""
    return b.cast(b.cmp_ne(wave_ballot(b, predicate), 0), I32)


@spelling
def wave_all(b: IRBuilder, predicate: Value) -> Value:
    """An i32: 1 if it holds in every active lane, else 0."""
    return b.cast(b.cmp_eq(b.ballot(~as_condition(b, predicate)), 0), I32)


@spelling
def ds_bpermute(b: IRBuilder, addr: Operand, data: Operand) -> Value:
    """`data` as lane `addr / 4` holds it, counting round the wave."""
    return b.warp_shuffle(data, (typed(b, addr, I32) >> 2) & (b.wave_size() - 1))


spell("ds_bpermute_b64", ds_bpermute)


def _by_xor_mask(b: IRBuilder, data: Operand, xor_mask: int, highest: int) -> Value:
    """`warp_shuffle_xor`."""
    return b.warp_shuffle_xor(data, whole_number(xor_mask, "the mask", 1, highest))


spell("ds_swizzle_xor", _by_xor_mask, highest=31)
spell("dpp_xor", _by_xor_mask, highest=15)
spell("warp_shuffle_xor_quad", _by_xor_mask, highest=3)
spell("permlanex16", _by_xor_mask, xor_mask=16, highest=16)


@spelling
def warp_shuffle_xor_dpp(b: IRBuilder, v: Operand, lane_xor: int) -> Value:
    """`warp_shuffle_xor` within a row of 16 lanes."""
    return _by_xor_mask(b, v, lane_xor, 15)


@spelling
def vop2_f32_dpp_xor(b: IRBuilder, v: Operand, xor_mask: int, mnemonic: str) -> Value:
    """One step of a reduction within a row: "v_add_f32" or "v_max_f32" of `v` and its partner's."""
    merges, v = {"v_add_f32": b.fadd, "v_max_f32": b.fmax}, typed(b, v, F32)
    if str(mnemonic) not in merges:
        raise unknown_name("mnemonic", mnemonic, merges)
    return merges[mnemonic](warp_shuffle_xor_dpp(b, v, xor_mask), v)


def _in_groups(b: IRBuilder, data: Operand, sources: Sequence[int]) -> Value:
    """Lane i of each group of `len(sources)` reads lane `sources[i]` of that group."""
    return b.gpu.shuffle_row(data, lanes=[start + i for start in range(0, ROW, len(sources)) for i in sources])


def _fields(packed: int, bits: int, count: int) -> list[int]:
    return [(packed >> (bits * i)) % (1 << bits) for i in range(count)]


@spelling
def quad_perm(b: IRBuilder, data: Operand, perm: Sequence[int]) -> Value:
    """Lane 4q + i reads lane 4q + perm[i]."""
    if not isinstance(perm, Sequence) or len(perm) != 4:
        raise UsageError(f"perm is a list of four lanes, got {perm!r:.80}")
    return _in_groups(b, data, [whole_number(lane, "a lane of a quad", 0, 3) for lane in perm])


@spelling
def mov_dpp8(b: IRBuilder, data: Operand, sel: int) -> Value:
    """Lane i of each eight reads the lane that bits 3i to 3i + 2 of `sel` name."""
    return _in_groups(b, data, _fields(whole_number(sel, "sel", 0, 2**24 - 1), 3, 8))


@spelling
def mov_dpp(
    b: IRBuilder, data: Operand, *, row_shr: int | None = None, row_shl: int | None = None, bound_ctrl: bool = False
) -> Value:
    """Shift each row of 16 lanes up (`row_shr`) or down. `bound_ctrl` zeroes the lanes that have no source."""
    if (row_shr is None) == (row_shl is None):
        raise UsageError("give one of row_shr and row_shl")
    step = whole_number(row_shl, "row_shl", 1, 15) if row_shr is None else -whole_number(row_shr, "row_shr", 1, 15)
    shifted = b.gpu.shuffle_row(data, lanes=[i + step if 0 <= i + step < ROW else NO_SOURCE for i in range(ROW)])
    return shifted if bound_ctrl else b.select(b.cmp_ult((b.lane_id() & (ROW - 1)) + step, ROW), shifted, data)


@spelling
def ds_swizzle(b: IRBuilder, data: Operand, offset: int) -> Value:
    """The instruction's quad mode (0x8000 and four sources) or its and, or and xor masks within 32 lanes."""
    offset = whole_number(offset, "offset", 0, 0xFFFF)
    if offset >= 0xC000:
        raise UsageError("the rotating and FFT modes of ds_swizzle are not supported; use warp_shuffle")
    if offset >= 0x8000:
        return _in_groups(b, data, _fields(offset, 2, 4))
    kept, added, flipped = _fields(offset, 5, 3)
    return b.warp_shuffle(data, ((b.lane_id() & (kept | 32)) | added) ^ flipped)


@spelling
def permlane16(
    b: IRBuilder,
    old: Operand,
    src0: Operand,
    src1: Operand,
    src2: Operand,
    *,
    fi: bool = False,
    bound_ctrl: bool = False,
) -> Value:
    """Lane i of each row reads `src0` in the lane that nibble i of `src2:src1` names."""
    lane = b.lane_id()
    nibbles = b.select(b.cmp_eq(lane & 8, 0), typed(b, src1, I32), src2)
    return b.warp_shuffle(src0, (lane & -ROW) | ((nibbles >> ((lane & 7) * 4)) & 15))


@spelling
def permlane64(b: IRBuilder, src: Operand) -> Value:
    """Swap the halves of a wave of 64. A wave of 32 stays as it is."""
    return b.warp_shuffle(src, b.lane_id() ^ (b.wave_size() - 32))


@spelling
def permlane32_swap(b: IRBuilder, lo: Operand, hi: Operand) -> tuple[Value, Value]:
    """`lo` and `hi`, after the upper 32 lanes of `lo` have changed places with the lower 32 of `hi`."""
    is_lower = b.lane_id() < 32
    received = b.warp_shuffle_xor(b.select(is_lower, hi, lo), 32)
    return b.select(is_lower, lo, received), b.select(is_lower, received, hi)

"""Ops that fill registers and masks, or move their lanes, without arithmetic on them."""

import numpy as np

from .elements import (
    INTS,
    LONGS,
    U16,
    WIDE_INTS,
    as_dtype,
    convert_scalar,
    narrow,
    require,
    require_one_of,
    widen,
)
from .registers import REGISTER_BYTES, Mask, Register, active_lanes, common_dtype, require_alike

POSITIONS = ("LOWEST", "HIGHEST")
PARTS = ("LOWER", "UPPER")
ORDERS = ("INCREASE_ORDER", "DECREASE_ORDER")


def Duplicate(dst, value, mask=None, *, mode="ZEROING", pos="LOWEST"):
    require_one_of("pos", pos, POSITIONS)
    if isinstance(value, Register):
        common_dtype(dst, value)
        element = value.unsigned()[0 if pos == "LOWEST" else -1]
    else:
        element = convert_scalar(value, dst.dtype)
    return dst.assign_active(np.repeat(element, dst.lane_count), active_lanes(mask, dst.width), mode)


def Arange(dst, start, *, order="INCREASE_ORDER"):
    require_one_of("order", order, ORDERS)
    # Choice: each float lane is start + i rounded once, not a running sum.
    lanes = narrow(widen(convert_scalar(start, dst.dtype)) + np.arange(dst.lane_count), dst.dtype)
    return dst.assign(lanes if order == "INCREASE_ORDER" else lanes[::-1])


def Move(src, dst, mask=None, *, mode=None):
    """Registers merge unless mode says otherwise. Masks zero."""
    require_alike(src, dst)
    if isinstance(dst, Mask):
        require_one_of("a mask's mode", mode, (None, "ZEROING"))
        return dst.assign(src.bits & active_lanes(mask, 1))
    common_dtype(src, dst)
    return dst.assign_active(src.lanes, active_lanes(mask, dst.width), mode or "MERGING")


def BitCast(src, dst):
    require_alike(src, dst)
    return dst.assign(src.cells)


def Select(src_true, src_false, dst, mask):
    require_alike(src_true, src_false, dst)
    # Choice: masks are untyped, so they are selected bit by bit.
    width = 1 if isinstance(dst, Mask) else dst.width
    return dst.assign(np.where(np.repeat(mask.active(width), width), src_true.cells, src_false.cells))


def _lane_rows(src0, src1, dst0, dst1, dtype):
    """Both sources, a row of cells for each lane."""
    require_alike(src0, src1, dst0, dst1)
    require(dst0 is not dst1, "the destinations must differ")
    require(dtype is None or isinstance(dst0, Mask), "only masks take a dtype")
    # Choice: a mask lane is all its bits at the width of dtype, or else of the one dst0 was declared with.
    width = dst0.width if dtype is None else as_dtype(dtype).itemsize
    return src0.cells.reshape(-1, width), src1.cells.reshape(-1, width)


def DeInterleave(src0, src1, dst0, dst1, *, dtype=None):
    joined = np.concatenate(_lane_rows(src0, src1, dst0, dst1, dtype))
    dst1.assign(joined[1::2])
    return dst0.assign(joined[0::2])


def Interleave(src0, src1, dst0, dst1, *, dtype=None):
    first, second = np.stack(_lane_rows(src0, src1, dst0, dst1, dtype), axis=1).reshape(2, REGISTER_BYTES)
    dst1.assign(second)
    return dst0.assign(first)


def Pack(src, dst, *, part="LOWER"):
    require_one_of("part", part, PARTS)
    if isinstance(src, Mask):
        require_alike(src, dst)
        packed = src.bits[::2]
    else:
        require(src.dtype in WIDE_INTS + LONGS and dst.dtype in INTS, "Pack takes integers")
        require(src.width == 2 * dst.width, "Pack's dst must be half as wide as its src")
        packed = src.unsigned(dst.width)[::2]
    # Choice: the other half becomes 0, so that Or joins a LOWER and an UPPER pack.
    halves = [packed, np.zeros_like(packed)]
    return dst.assign(np.concatenate(halves if part == "LOWER" else halves[::-1]))


def Unpack(src, dst, *, part="LOWER"):
    require_one_of("part", part, PARTS)
    if isinstance(src, Mask):
        require_alike(src, dst)
        # Choice: mask bits are zero-extended, since a producer sets only a lane's first bit.
        return dst.assign_lanes(src.bits.reshape(2, -1)[PARTS.index(part)])
    require(src.dtype in INTS and dst.dtype in WIDE_INTS + LONGS, "Unpack takes integers")
    require(dst.width == 2 * src.width, "Unpack's dst must be twice as wide as its src")
    # Choice: the source's signedness decides the extension.
    return dst.assign(narrow(src.values.reshape(2, -1)[PARTS.index(part)], dst.dtype))


def Squeeze(src, dst, mask, spr=None, *, gather_mode="NO_STORE_REG"):
    common_dtype(src, dst)
    kept = src.unsigned()[mask.active(src.width)]
    if gather_mode == "STORE_REG":
        spr.squeezed = kept.nbytes
    return dst.assign(np.pad(kept, (0, dst.lane_count - len(kept))))


def Unsqueeze(dst, mask):
    # Choice: a prefix count, which the hardware's instruction is, and not 0 or 1 for each lane.
    active = mask.active(dst.width)
    return dst.assign(narrow(np.cumsum(active) - active, dst.dtype))


def Histograms(src, dst, mask, *, bin_type="BIN0", hist_type="ACCUMULATE"):
    counts = np.bincount(src.bytes[mask.bits], minlength=256)
    counts = np.cumsum(counts) if hist_type == "ACCUMULATE" else counts
    return dst.assign(narrow(dst.values + counts.reshape(2, -1)[int(bin_type == "BIN1")], U16))

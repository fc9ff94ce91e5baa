"""Reductions over a register, over each of its blocks, or over pairs of lanes."""

import numpy as np

from .elements import FLOATS, finite_range, ieee, is_nan, narrow, sign_bit, widen
from .registers import BLOCKS, common_dtype


def _addends(src, mask):
    # Choice: an inactive lane stays in the tree as +0, so a partial sum of -0 lanes is +0.
    values = np.where(mask.active(src.width), src.values, 0)
    # Choice: bf16 accumulates in f32, as f16 does. Integer sums wrap to the lane.
    return values.astype(np.float32) if src.dtype in FLOATS else values


def _group_count(datablock):
    # Choice: with datablock, each result lands in its own block's first lane.
    return BLOCKS if datablock else 1


def ReduceSum(src, dst, mask, *, datablock=False):
    dtype = common_dtype(src, dst)
    with ieee():
        sums = _addends(src, mask).reshape(_group_count(datablock), -1)
        lanes = np.zeros(sums.shape, dtype)
        while sums.shape[1] > 1:
            sums = sums[:, 0::2] + sums[:, 1::2]
    lanes[:, :1] = narrow(sums, dtype)
    return dst.assign(lanes)


def PairReduceSum(src, dst, mask):
    dtype = common_dtype(src, dst)
    lanes = np.zeros(dst.lane_count, dtype)
    with ieee():
        # Choice: the mask selects source lanes, and the upper half becomes 0.
        addends = _addends(src, mask).astype(src.values.dtype)
        lanes[: dst.lane_count // 2] = narrow(addends[0::2] + addends[1::2], dtype)
    return dst.assign(lanes)


def _first_largest(values):
    """The first NaN, or else the first of the largest values."""
    if is_nan(values).any():
        return np.argmax(is_nan(values))
    largest = values == values.max()
    # Choice: +0 beats -0, as in Max, and the index is that of the zero returned.
    positive = largest & ~sign_bit(values)
    return np.argmax(positive if positive.any() else largest)


def _reduce_extreme(sign, src, dst, mask, datablock):
    dtype = common_dtype(src, dst)
    lowest, highest = (-np.inf, np.inf) if dtype in FLOATS else finite_range(dtype)
    groups = src.lanes.reshape(_group_count(datablock), -1)
    active = mask.active(src.width).reshape(groups.shape)
    results = np.zeros(groups.shape, dtype)
    for group, is_active, result in zip(groups, active, results, strict=True):
        candidates = np.flatnonzero(is_active)
        if len(candidates) == 0:
            # Choice: an empty reduction has index 0.
            result[:1] = narrow([lowest if sign > 0 else highest], dtype)
            continue
        with ieee():
            winner = candidates[_first_largest(sign * widen(group[candidates]))]
        result[:1] = group[winner : winner + 1]
        # Choice: block reductions give no index.
        if not datablock:
            result.view(f"u{src.width}")[1] = winner
    return dst.assign(results)


def ReduceMax(src, dst, mask, *, datablock=False):
    return _reduce_extreme(1, src, dst, mask, datablock)


def ReduceMin(src, dst, mask, *, datablock=False):
    return _reduce_extreme(-1, src, dst, mask, datablock)

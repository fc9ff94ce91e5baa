"""Conversions between dtypes. The model converts any two; CAST_PAIRS lists the documented ones."""

import ml_dtypes
import numpy as np

from .elements import (
    BF16,
    F16,
    F32,
    FLOATS,
    FP8S,
    I8,
    I16,
    I32,
    INTS,
    LONGS,
    ROUND_TO_WHOLE,
    U8,
    U16,
    U32,
    finite_range,
    ieee,
    narrow,
    require,
    require_one_of,
    round_to_float,
    widen,
)
from .lanewise import Muls
from .registers import Register

_CAST_TARGETS = {
    F32: (F16, BF16, I16, I32),
    F16: (F32, BF16, I8, U8, I16, I32),
    BF16: (F32, F16, I32),
    I32: (F32, U8, I16, U16),
    U32: (U8, I16, U16),
    I16: (F16, F32, U8, I32, U32),
    U16: (U8, U32),
    I8: (F16, I16, I32),
    U8: (F16, U16, U32),
}
CAST_PAIRS = tuple((source, target) for source, targets in _CAST_TARGETS.items() for target in targets)
LAYOUTS = ("ZERO", "ONE", "TWO", "THREE")


def _never_rounds(source, target):
    if source in FLOATS + FP8S:
        return target == F32
    return target in INTS + LONGS or 8 * source.itemsize <= ml_dtypes.finfo(target).nmant + 1


def cast_layouts(source, target):
    return LAYOUTS[: max(source.itemsize, target.itemsize) // min(source.itemsize, target.itemsize)]


def cast_round_modes(source, target):
    if _never_rounds(source, target) or target in FP8S:
        return ("CAST_RINT",)
    return tuple(mode for mode in ROUND_TO_WHOLE if mode != "CAST_ODD" or (source, target) == (F32, F16))


def cast_saturations(source, target):
    return ("OFF",) if target == F32 and source.itemsize < 4 else ("OFF", "ON")


def _odd_in_53_bits(whole):
    """A float64 that rounds to any shorter float as the integer does."""
    dropped = max(abs(whole).bit_length() - 53, 0)
    kept, rest = divmod(whole, 2**dropped)
    return float((kept | bool(rest)) * 2**dropped)


def _to_integer(value, target, round_mode, saturate):
    """One lane, in Python's integers."""
    lowest, highest = finite_range(target)
    if isinstance(value, float) and not np.isfinite(value):
        return 0 if np.isnan(value) else highest if value > 0 else lowest
    whole = int(ROUND_TO_WHOLE[round_mode](value)) if isinstance(value, float) else value
    return min(max(whole, lowest), highest) if saturate == "ON" else whole


def _convert(lanes, target, round_mode, saturate):
    if lanes.dtype in LONGS and target in FLOATS:
        values = np.array([_odd_in_53_bits(whole) for whole in lanes.tolist()])
        return round_to_float(
            np.clip(values, *finite_range(target)) if saturate == "ON" else values, target, round_mode
        )
    if lanes.dtype in LONGS or target in LONGS:
        wholes = [_to_integer(value, target, round_mode, saturate) for value in widen(lanes).tolist()]
        return narrow(np.array(wholes, object), target)
    values = widen(lanes)
    lowest, highest = finite_range(target)
    if saturate == "ON" or (lanes.dtype, target) == (I16, U32):
        # Both limits are representable, so clamping before the rounding equals clamping after it.
        values = np.clip(np.nan_to_num(values), lowest, highest)
    if target in FP8S:
        return values.astype(np.float32).astype(target)
    if target in FLOATS:
        return round_to_float(values, target, round_mode)
    if lanes.dtype in FLOATS:
        low_bits = np.fmod(ROUND_TO_WHOLE[round_mode](values), 2.0**32)
        special = np.nan_to_num(values, nan=0, posinf=highest, neginf=lowest)
        values = np.where(np.isfinite(values), low_bits, special)
    return narrow(values, target)


def Cast(src, dst, mask, *, layout="ZERO", round_mode="CAST_RINT", saturate="OFF"):
    require(src.dtype != dst.dtype, "Cast's dtypes must differ")
    layouts = cast_layouts(src.dtype, dst.dtype)
    require_one_of("layout", layout, layouts)
    require_one_of("round_mode", round_mode, cast_round_modes(src.dtype, dst.dtype))
    require_one_of("saturate", saturate, cast_saturations(src.dtype, dst.dtype))
    with ieee():
        converted = _convert(src.lanes, dst.dtype, round_mode, saturate)
    converted[~mask.active(src.width)] = 0
    narrow_lanes = slice(layouts.index(layout), None, max(src.width, dst.width) // min(src.width, dst.width))
    if dst.width >= src.width:
        return dst.assign(converted[narrow_lanes])
    lanes = np.zeros(dst.lane_count, dst.dtype)
    lanes[narrow_lanes] = converted
    return dst.assign(lanes)


def MulsCast(src, dst, mask, scalar, *, layout="ZERO"):
    require((src.dtype, dst.dtype) == (F32, F16), "MulsCast goes from f32 to f16")
    # Choice: the product is rounded to f32 first, so that this equals Muls then Cast.
    return Cast(Muls(src, Register(F32), mask, scalar), dst, mask, layout=layout, round_mode="CAST_ROUND")

"""Reductions over a register, over each of its blocks, or over pairs of lanes."""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING

import numpy as np

from pyir.ir import F32, I32, ScalarType, Type, Value
from pyir.ops.combine import combine_pair, fold_pairs
from pyir.ops.vf.define import ACTIVE, same_dtype, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.permute import deinterleaved
from pyir.ops.vf.shares import Conditions, both
from pyir.ops.vf.types import NUMBERS, SIGNED, UNSIGNED, lane_count
from pyir.ops.vf.wave import Variable, Wave
from pyir.registry import Arg, Attr

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

ARGS = [Arg("src", "The lanes to reduce", NUMBERS), Arg("dst", "The result", NUMBERS), ACTIVE]
DATABLOCK = Attr("datablock", bool, False, "Reduce each 32-byte block into its own first lane")


def _same(src: Type, dst: Type, mask: Type, **attrs: object) -> Type:
    same_dtype(src=src, dst=dst)
    return dst


def _reduced(wave: Wave, share: Value, combine: str, *, datablock: bool) -> Value:
    """Fold adjacent pairs, first within the thread. Every thread of the register or block gets the result."""
    part = fold_pairs(functools.partial(combine_pair, wave.b, combine), wave.split(share))
    return wave.reduce(part, combine, wave.block_threads if datablock else None)


def _write_first_lanes(wave: Wave, dst: Variable, results: list[Value], *, datablock: bool) -> None:
    """Put `results` in the first lanes of the register, or of each block, and zero the rest."""
    b, count = wave.b, wave.count(dst.dtype)
    place = wave.thread & wave.block_threads - 1 if datablock else wave.thread
    lanes = [b.const(0, dst.dtype)] * count
    for lane, result in enumerate(results):
        lanes[lane % count] = b.select(b.cmp_eq(place, lane // count), result, lanes[lane % count])
    wave.write(dst, wave.join(lanes), lowest=None if datablock else results[0])


def _addends(wave: Wave, src: Variable, mask: Variable) -> Value:
    active = wave.active(mask, src.dtype)
    return wave.choose(active, wave.read(src, active))


reduce_sum = vf_op(
    "ReduceSum",
    ARGS,
    [DATABLOCK],
    description="Lane 0 takes the sum of the active lanes, by adjacent pairs and for floats in f32. The rest become 0.",
)(_same)


@lowering(reduce_sum)
def _(wave: Wave, src: Variable, dst: Variable, mask: Variable, *, datablock: bool) -> None:
    wide = wave.b.cast(_addends(wave, src, mask), F32 if src.dtype.is_float else SIGNED[max(src.dtype.nbytes, 4)])
    total = _reduced(wave, wide, "sum", datablock=datablock)
    _write_first_lanes(wave, dst, [wave.b.cast(total, dst.dtype)], datablock=datablock)


pair_reduce_sum = vf_op(
    "PairReduceSum",
    ARGS,
    description="Lane i takes the sum of lanes 2i and 2i + 1, inactive ones counting as 0. The upper half becomes 0.",
)(_same)


@lowering(pair_reduce_sum)
def _(wave: Wave, src: Variable, dst: Variable, mask: Variable) -> None:
    wave.write(dst, operator.add(*deinterleaved(wave, _addends(wave, src, mask), wave.filled(0, src.dtype))))


def _flip_negative(bits: Value) -> Value:
    """Takes a float's bits to an integer that orders as the float does, and back."""
    width = bits.type.element.bits
    return bits ^ bits >> width - 1 & (1 << width - 1) - 1


def _keys(wave: Wave, share: Value, active: Conditions, combine: str) -> Value:
    """Words that order as the lanes do. One integer instruction then does what takes three on floats."""
    b, dtype = wave.b, share.type.element
    if not dtype.is_float:
        limits = np.iinfo(dtype.dtype)
        lanes = wave.choose(active, share, limits.min if combine == "max" else limits.max)
        return lanes if dtype.bits >= 32 else b.cast(lanes, I32)
    lanes = wave.choose(active, share, -math.inf if combine == "max" else math.inf)
    integer = SIGNED[dtype.nbytes]
    limits = np.iinfo(integer.dtype)
    winning_nan = limits.max if combine == "max" else limits.min
    return b.cast(b.select(b.fcmp("uno", lanes, lanes), winning_nan, _flip_negative(wave.view(lanes, integer))), I32)


def _lane_of_key(b: IRBuilder, key: Value, dtype: ScalarType) -> Value:
    if not dtype.is_float:
        return b.cast(key, dtype)
    return b.bitcast(_flip_negative(b.cast(key, SIGNED[dtype.nbytes])), dtype)


def _first_index(wave: Wave, keys: Value, best: Value, active: Conditions, dtype: ScalarType) -> Value:
    b, count = wave.b, len(active)
    candidates = [
        b.cast(b.ctz(wave.ballot(both(is_active, b.cmp_eq(key, best)))), I32) * count + lane
        for lane, (key, is_active) in enumerate(zip(wave.split(keys), active, strict=True))
    ]
    index = functools.reduce(b.smin, candidates) & lane_count(dtype) - 1  # with no candidate this leaves 0
    return b.bitcast(b.cast(index, UNSIGNED[dtype.nbytes]), dtype)


def _extreme(name: str, combine: str, which: str, empty: str) -> None:
    description = (
        f"Lane 0 takes the {which} active lane, a NaN winning, or {empty} if there is none. Lane 1 takes the bits of "
        "its first index, except with datablock. The rest become 0."
    )

    @lowering(vf_op(name, ARGS, [DATABLOCK], description=description)(_same))
    def _(wave: Wave, src: Variable, dst: Variable, mask: Variable, *, datablock: bool) -> None:
        active = wave.active(mask, src.dtype)
        keys = _keys(wave, wave.read(src, active), active, combine)
        best = _reduced(wave, keys, combine, datablock=datablock)
        results = [_lane_of_key(wave.b, best, dst.dtype)]
        if not datablock:
            results.append(_first_index(wave, keys, best, active, dst.dtype))
        _write_first_lanes(wave, dst, results, datablock=datablock)


_extreme("ReduceMax", "max", "largest", "-inf or the least integer")
_extreme("ReduceMin", "min", "smallest", "+inf or the greatest integer")

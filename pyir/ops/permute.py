"""Rearrangements that AMD does in one instruction: of the bytes of two words, and of the lanes of a row."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from pyir.ir import I32, U64, Array, DeduceError, Type, Uniformity, Value
from pyir.ir.constant import as_bits
from pyir.ops.amd.lanes import DPP_CONTROLS, NO_SOURCE, dpp, has_dpp
from pyir.ops.wave import by_words, cross_lane
from pyir.registry import NUMERIC, REGISTER_OP, Arg, Attr, Machine
from pyir.targets import Intrinsic, Target

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

ROW = 16  # lanes
_BYTES = (0, 8, 16, 24)
_PERM = Intrinsic("llvm.amdgcn.perm", I32, I32, I32, I32)


@REGISTER_OP(
    "arith.permute_bytes",
    category="Integer",
    args=[
        Arg("high", "Bytes 4 to 7", I32),
        Arg("low", "Bytes 0 to 3", I32),
        Arg("selectors", "Its byte k chooses byte k of the result", I32),
    ],
    pure=True,
)
def permute_bytes(high: Type, low: Type, selectors: Type) -> Type:
    """Four of eight bytes. Selectors 8 to 11 spread the sign of byte 1, 3, 5 or 7; 12 gives 0, and more gives 255."""
    return I32


@permute_bytes.expand
def _(b: IRBuilder, high: Value, low: Value, selectors: Value) -> Value:
    both = b.bitcast(b.vec_pack([low, high]), U64)

    def bits_from(position: Value) -> Value:
        return b.cast(both >> b.cast(position, U64), I32)

    def byte(selector: Value) -> Value:
        sign = -(bits_from((selector & 3) * 16 + 15) & 1)
        constant = b.select(b.cmp_eq(selector, 12), 0, 255)
        return b.select(selector < 8, bits_from((selector & 7) * 8), b.select(selector < 12, sign, constant)) & 255

    return functools.reduce(b.lor, [byte((selectors >> shift) & 255) << shift for shift in _BYTES])


@permute_bytes.evaluate
def _(sim: Machine, high: Array, low: Array, selectors: Array) -> Array:
    data = [(as_bits(word) >> shift) & 255 for word in (low, high) for shift in _BYTES]
    choices: list[Any] = [*data, *[(byte >> 7) * 255 for byte in data[1::2]], np.uint32(0), np.uint32(255)]
    picked = [np.choose(np.minimum((selectors >> shift) & 255, 13), choices) << shift for shift in _BYTES]
    word: Array = np.bitwise_or.reduce(picked).view(np.int32)
    return word


permute_bytes.lower(lambda llvm, high, low, selectors: llvm.intrinsic(_PERM, high, low, selectors))
permute_bytes.can_lower(lambda op, target: dpp.runs_on(target))


@cross_lane(
    "gpu.shuffle_row",
    args=[Arg("value", "What each lane offers", NUMERIC)],
    attrs=[Attr("lanes", tuple[int, ...], description="For each of the row's lanes, the one it reads; -1 gives zero")],
    uniformity=Uniformity.VARYING,
)
def shuffle_row(value: Type, *, lanes: tuple[int, ...]) -> Type:
    """Rearrange each row of 16 lanes by one pattern."""
    if len(lanes) != ROW or not all(NO_SOURCE <= lane < ROW for lane in lanes):
        raise DeduceError(f"lanes must be {ROW} numbers from -1 to {ROW - 1}, got {lanes}")
    return value


@functools.cache
def _dpp_patterns(target: Target) -> dict[tuple[int, ...], tuple[str, int]]:
    """The control and the amount for each pattern that DPP has within a row."""
    return {
        tuple(control.source(np.arange(ROW), amount).tolist()): (name, amount)
        for name, control in DPP_CONTROLS.items()
        if has_dpp(target, name) and control.stays_in_row
        for amount in control.amounts
    }


@shuffle_row.expand
def _(b: IRBuilder, value: Value, *, lanes: tuple[int, ...]) -> Any:
    if lanes in _dpp_patterns(b.target):
        control, amount = _dpp_patterns(b.target)[lanes]
        return by_words(b, value, lambda word: b.amdgcn.dpp(word, control=control, amount=amount))
    column = b.lane_id() & (ROW - 1)
    nibbles = sum((own if lane == NO_SOURCE else lane) << (4 * own) for own, lane in enumerate(lanes))
    source = b.cast(b.const(nibbles, U64) >> b.cast(column * 4, U64), I32) & (ROW - 1)
    moved = b.warp_shuffle(value, (b.lane_id() & -ROW) | source)
    zeroed = sum(1 << own for own, lane in enumerate(lanes) if lane == NO_SOURCE)
    return b.select(b.cmp_ne((zeroed >> column) & 1, 0), b.zeros(value.type), moved) if zeroed else moved

"""AMD's cross-lane instructions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from pyir.ir import I1, I32, Array, Constant, DeduceError, Op, Type, Uniformity
from pyir.ops.lanes import first_active_lane, lane_ids, require_wave_uniform
from pyir.registry import REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine
from pyir.targets import Intrinsic, Target
from pyir.targets.amd import READ_FIRST_LANE

cross_lane = functools.partial(REGISTER_OP, category="AMDGCN", pure=True, convergent=True, targets="amd")
WORD = Arg("value", "What each lane offers", I32)
NO_SOURCE = -1

_ON, _OFF, _ALL_FOUR = Constant.of(True, I1), Constant.of(False, I1), Constant.of(0b1111, I32)
_SAME_PLACES = Constant.of(0x76543210, I32), Constant.of(0xFEDCBA98, I32)
# Every row and bank, and bound_ctrl: the form that LLVM folds into the consumer.
_UPDATE_DPP = Intrinsic("llvm.amdgcn.update.dpp.i32", I32, I32, I32, I32, _ALL_FOUR, _ALL_FOUR, _ON)
_PERMLANEX16 = Intrinsic("llvm.amdgcn.permlanex16.i32", I32, I32, I32, *_SAME_PLACES, _OFF, _OFF)
_DS_BPERMUTE = Intrinsic("llvm.amdgcn.ds.bpermute", I32, I32, I32)
_READ_LANE = Intrinsic("llvm.amdgcn.readlane.i32", I32, I32, I32)


@attrs.frozen
class DppControl:
    """A DPP pattern: its encoding is `code + amount`, and lane l reads lane `source(l, amount)`."""

    code: int
    amounts: range
    source: Callable[[Array, int], Any]
    feature: str = "amd"
    stays_in_row: bool = True


DPP_CONTROLS = {
    "quad_perm": DppControl(0x000, range(256), lambda lane, n: (lane & ~3) | ((n >> (2 * (lane & 3))) & 3)),
    "row_shl": DppControl(0x100, range(1, 16), lambda lane, n: np.where(lane % 16 + n < 16, lane + n, NO_SOURCE)),
    "row_shr": DppControl(0x110, range(1, 16), lambda lane, n: np.where(lane % 16 >= n, lane - n, NO_SOURCE)),
    "row_ror": DppControl(0x120, range(1, 16), lambda lane, n: (lane & ~15) | ((lane - n) & 15)),
    "row_mirror": DppControl(0x140, range(1), lambda lane, n: lane ^ 15),
    "row_half_mirror": DppControl(0x141, range(1), lambda lane, n: lane ^ 7),
    "row_bcast15": DppControl(0x142, range(1), lambda lane, n: (lane & ~15) - 1, "cdna", stays_in_row=False),
    "row_bcast31": DppControl(0x143, range(1), lambda lane, n: (lane & ~31) - 1, "cdna", stays_in_row=False),
    "row_xmask": DppControl(0x160, range(16), lambda lane, n: lane ^ n, "rdna"),
}


def has_dpp(target: Target, control: str) -> bool:
    return target.has(DPP_CONTROLS[control].feature)


@cross_lane(
    "amdgcn.dpp",
    args=[WORD],
    attrs=[
        Attr("control", str, description="The pattern", choices=DPP_CONTROLS),
        Attr("amount", int, 0, "The shift, the xor mask, or two bits for each lane of a quad"),
    ],
    uniformity=Uniformity.VARYING,
)
def dpp(value: Type, *, control: str, amount: int) -> Type:
    """Read another lane by a fixed pattern, with no LDS traffic.

    A lane shifted in from outside its row of 16 reads 0. The rows before a broadcast's source are unspecified.
    """
    amounts = DPP_CONTROLS[control].amounts
    if amount not in amounts:
        raise DeduceError(f"{control} takes an amount from {amounts[0]} to {amounts[-1]}, got {amount}")
    return value


@dpp.verify
def _(op: Op, target: Target | None) -> None:
    if target and not has_dpp(target, op.attrs["control"]):
        raise DeduceError(f"{target} has no {op.attrs['control']}")


@dpp.evaluate
def _(sim: Machine, value: Array, *, control: str, amount: int) -> Array:
    lane = lane_ids(sim)
    source = DPP_CONTROLS[control].source(lane, amount)
    missing = source == NO_SOURCE
    return np.where(missing, np.int32(0), sim.from_lane(value, np.where(missing, lane, source)))


@dpp.lower
def _(llvm: Emitter, value: LLVMValue, *, control: str, amount: int) -> LLVMValue:
    no_old_value = LLVMValue(I32, "poison")
    return llvm.intrinsic(_UPDATE_DPP, no_old_value, value, DPP_CONTROLS[control].code + amount)


@cross_lane("amdgcn.permlanex16", args=[WORD], targets="rdna", uniformity=Uniformity.VARYING)
def permlanex16(value: Type) -> Type:
    """Read the same place in the other row of 16 lanes."""
    return value


permlanex16.evaluate(lambda sim, value: sim.from_lane(value, lane_ids(sim) ^ 16))
permlanex16.lower(lambda llvm, value: llvm.intrinsic(_PERMLANEX16, value, value))


@cross_lane("amdgcn.ds_bpermute", args=[WORD, Arg("address", "Four times the lane to read", I32)])
def ds_bpermute(value: Type, address: Type) -> Type:
    """Read any lane, through the LDS crossbar."""
    return value


ds_bpermute.evaluate(lambda sim, value, address: sim.from_lane(value, address >> 2))
ds_bpermute.lower(lambda llvm, value, address: llvm.intrinsic(_DS_BPERMUTE, address, value))


@cross_lane("amdgcn.readlane", args=[WORD, Arg("lane", "The same in every lane", I32)], uniformity=Uniformity.WAVE)
def readlane(value: Type, lane: Type) -> Type:
    """One lane's value, in a scalar register."""
    return value


@readlane.evaluate
def _(sim: Machine, value: Array, lane: Array) -> Array:
    require_wave_uniform(sim, lane, "the lane to read")
    return sim.from_lane(value, lane)


readlane.lower(lambda llvm, value, lane: llvm.intrinsic(_READ_LANE, value, lane))


@cross_lane("amdgcn.readfirstlane", args=[WORD], uniformity=Uniformity.WAVE)
def readfirstlane(value: Type) -> Type:
    """The first active lane's value, in a scalar register."""
    return value


readfirstlane.evaluate(lambda sim, value: sim.from_lane(value, first_active_lane(sim)))
readfirstlane.lower(lambda llvm, value: llvm.intrinsic(READ_FIRST_LANE, value))

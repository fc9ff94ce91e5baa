"""NVIDIA's cross-lane instructions."""

from __future__ import annotations

import numpy as np

from pyir.ir import I1, I32, Array, Constant, Type, Uniformity
from pyir.ops.lanes import lane_ids, require_whole_waves
from pyir.registry import REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine
from pyir.targets import MEMBERS, Intrinsic, LLVMType

_LAST_LANE = Constant.of(31, I32)
_SHUFFLES = {
    mode: Intrinsic(f"llvm.nvvm.shfl.sync.{mode}.i32", I32, MEMBERS, I32, I32, _LAST_LANE) for mode in ("idx", "bfly")
}
_ELECT = Intrinsic("llvm.nvvm.elect.sync", LLVMType("{ i32, i1 }"), MEMBERS)


@REGISTER_OP(
    "nvvm.shfl",
    category="NVVM",
    args=[Arg("value", "What each lane offers", I32), Arg("lane", "The lane to read, or the xor mask", I32)],
    attrs=[Attr("mode", str, "idx", "idx reads that lane, bfly its own lane xor the mask", choices=("idx", "bfly"))],
    pure=True,
    convergent=True,
    targets="nvidia",
)
def shfl(value: Type, lane: Type, *, mode: str) -> Type:
    """Read another lane of the warp."""
    return value


@shfl.evaluate
def _(sim: Machine, value: Array, lane: Array, *, mode: str) -> Array:
    return sim.from_lane(value, lane if mode == "idx" else lane_ids(sim) ^ lane)


@shfl.lower
def _(llvm: Emitter, value: LLVMValue, lane: LLVMValue, *, mode: str) -> LLVMValue:
    return llvm.intrinsic(_SHUFFLES[mode], value, lane)


@REGISTER_OP("nvvm.elect", category="NVVM", pure=True, convergent=True, targets="hopper", uniformity=Uniformity.VARYING)
def elect() -> Type:
    """True in one lane of the warp, all of whose lanes must run it. A tensor copy under this mask needs no loop."""
    return I1


@elect.evaluate
def _(sim: Machine) -> Array:
    require_whole_waves(sim)
    return np.asarray(lane_ids(sim) == 0)


elect.lower(lambda llvm: llvm.emit(I1, f"extractvalue {llvm.intrinsic(_ELECT)}, 1"))

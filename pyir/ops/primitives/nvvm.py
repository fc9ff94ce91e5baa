"""NVIDIA's cross-lane instruction."""

from __future__ import annotations

from pyir.ir import I32, Array, Type
from pyir.ops.primitives.lanes import lane_ids
from pyir.registry import REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine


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
    return llvm.call(f"llvm.nvvm.shfl.sync.{mode}.i32", I32, llvm.members, value, lane, llvm.constant(31, I32))

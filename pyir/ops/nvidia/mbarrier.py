"""Hopper's barriers in LDS, on which threads arrive and wait apart, and its fence between proxies."""

from __future__ import annotations

import functools
from typing import Any

from pyir.ir import I1, I32, I64, Array, DeduceError, SmemType, Type
from pyir.ops.nvidia.ptx import define_fence, lds_address, ptx
from pyir.registry import INDEX, Arg, Attr, Constraint, Emitter, LLVMValue
from pyir.registry.asynchronous import AsyncMachine

_BARRIERS = Constraint("an LDS buffer of i64", lambda type: isinstance(type, SmemType) and type.elem is I64)
BARS = Arg("bars", "Each element is a barrier", _BARRIERS)
WHICH = Arg("index", "Which barrier", INDEX)
MASK = Arg("mask", "Threads where it is false do nothing", I1, optional=True)
_MOST_COUNTED = 2**20 - 1
_PROXY_FENCE = "fence.proxy.async.shared::cta;"

define = functools.partial(define_fence, targets="hopper")


def _address(llvm: Emitter) -> LLVMValue:
    return lds_address(llvm, *llvm.op.operands[:2])


@define(
    "nvvm.mbarrier_init",
    args=[BARS, WHICH, MASK],
    attrs=[Attr("count", int, description="How many threads arrive in each phase")],
    writes="bars",
)
def init(bars: Type, index: Type, mask: Type | None, *, count: int) -> None:
    """Start a barrier at phase 0. A block barrier must part this from its uses by other threads, earlier or later."""
    if not 0 < count <= _MOST_COUNTED:
        raise DeduceError(f"count must be from 1 to {_MOST_COUNTED}, got {count}")


@init.evaluate
def _(sim: AsyncMachine, bars: Any, index: Array, mask: Array | None, *, count: int) -> None:
    sim.init_barrier(bars, index, mask, count)


@init.lower
def _(llvm: Emitter, bars: LLVMValue, index: LLVMValue, mask: LLVMValue | None, *, count: int) -> None:
    ptx(llvm, f"mbarrier.init.shared::cta.b64 [$0], {count}; {_PROXY_FENCE}", _address(llvm), mask=mask)


@define(
    "nvvm.mbarrier_arrive",
    args=[BARS, WHICH, MASK],
    attrs=[Attr("expect_bytes", int, 0, "The phase also waits for copies of this many bytes more")],
    writes="bars",
)
def arrive(bars: Type, index: Type, mask: Type | None, *, expect_bytes: int) -> None:
    """Count this thread, and go on. Whoever waits for the phase comes after all that its wave has done so far."""
    if not 0 <= expect_bytes <= _MOST_COUNTED:
        raise DeduceError(f"expect_bytes must be from 0 to {_MOST_COUNTED}, got {expect_bytes}")


@arrive.evaluate
def _(sim: AsyncMachine, bars: Any, index: Array, mask: Array | None, *, expect_bytes: int) -> None:
    sim.arrive(bars, index, mask, expect_bytes)


@arrive.lower
def _(llvm: Emitter, bars: LLVMValue, index: LLVMValue, mask: LLVMValue | None, *, expect_bytes: int) -> None:
    expecting = f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {expect_bytes};"
    ptx(llvm, expecting if expect_bytes else "mbarrier.arrive.shared::cta.b64 _, [$0];", _address(llvm), mask=mask)


@define("nvvm.mbarrier_wait", args=[BARS, WHICH, Arg("parity", "Of the phase: 0 or 1", I32), MASK], reads="bars")
def wait(bars: Type, index: Type, parity: Type, mask: Type | None) -> None:
    """Wait until the barrier's phase has the other parity. For a new barrier, a wait for parity 1 ends at once."""


@wait.evaluate
def _(sim: AsyncMachine, bars: Any, index: Array, parity: Array, mask: Array | None) -> None:
    sim.wait_for_phase(bars, index, parity, mask)


@wait.lower
def _(llvm: Emitter, bars: LLVMValue, index: LLVMValue, parity: LLVMValue, mask: LLVMValue | None) -> None:
    spin = "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [$0], $1; @!ended bra AGAIN;"
    text, masks = (spin, []) if mask is None else (f"@!$2 bra AFTER; {spin} AFTER:", [mask])
    ptx(llvm, f"{{ .reg .pred ended; {text} }}", _address(llvm), parity, *masks)


@define("nvvm.fence_async_proxy")
def fence_async_proxy() -> None:
    """Show this thread's ordinary accesses to LDS to `wgmma` and to tensor copies. It goes before the barrier."""


fence_async_proxy.evaluate(lambda sim: sim.fence_proxy())
fence_async_proxy.lower(lambda llvm: ptx(llvm, _PROXY_FENCE))

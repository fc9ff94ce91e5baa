"""Stopping a kernel: conditions that only the simulator tests, and the trap."""

from __future__ import annotations

from pyir.ir import I1, I32, I64, Array, Trait, Type
from pyir.ops.memory import lower_masked
from pyir.registry import INDEX, REGISTER_OP, SCALAR, Arg, Attr, Emitter, Machine


@REGISTER_OP(
    "sim.require",
    category="Control",
    args=[Arg("cond", "What must hold", I1), Arg("shown", "Stands for {} in the message", SCALAR, optional=True)],
    attrs=[Attr("message", str, description="What the simulator reports")],
    pure=True,
    traits=[Trait.MAY_FAULT],
)
def require(cond: Type, shown: Type | None, *, message: str) -> None:
    """Stop the simulator where `cond` is false. It compiles to nothing, and `dce` removes it."""


@require.evaluate
def _(sim: Machine, cond: Array, shown: Array | None, *, message: str) -> None:
    if shown is None:
        sim.report(~cond, message)
    else:
        sim.report(~cond, message.replace("{", "{{").replace("}", "}}").replace("{{}}", "{}", 1), shown)


require.lower(lambda llvm, cond, shown, *, message: None)


@REGISTER_OP(
    "sim.require_index",
    category="Control",
    args=[Arg("index", "Along one dimension of a buffer", INDEX)],
    attrs=[Attr("size", int, description="The size of that dimension")],
    pure=True,
    traits=[Trait.MAY_FAULT],
)
def require_index(index: Type, *, size: int) -> None:
    """Stop the simulator where an index leaves its dimension. It compiles to nothing, and `dce` removes it."""


@require_index.evaluate
def _(sim: Machine, index: Array, *, size: int) -> None:
    sim.report((index < 0) | (index >= size), f"out of bounds: index {{}} is outside a dimension of {size}", index)


require_index.lower(lambda llvm, index, *, size: None)


@REGISTER_OP(
    "sim.checked_index",
    category="Control",
    args=[
        Arg("index", "If negative, it counts from the end", I64),
        Arg("size", "Of its axis", I64),
        Arg("wanted", "Where it is false, any index will do", I1),
    ],
    pure=True,
    traits=[Trait.MAY_FAULT],
)
def checked_index(index: Type, size: Type, wanted: Type) -> Type:
    """`index` itself. The simulator stops where it lies outside its axis, for as long as the result is used."""
    return index


@checked_index.evaluate
def _(sim: Machine, index: Array, size: Array, wanted: Array) -> Array:
    outside = wanted & ((index < -size) | (index >= size))
    sim.report(outside, "out of bounds: index {} is outside an axis of {}", index, size)
    return index


checked_index.lower(lambda llvm, index, size, wanted: index)


@REGISTER_OP("gpu.trap", category="Control", pure=True, traits=[Trait.ANCHORED], method="trap")
def trap() -> None:
    """Abort the launch. The simulator reports the thread; a driver gives up the GPU, and HIP's may end the process."""


trap.evaluate(lambda sim: sim.report(sim.active, "the kernel trapped"))


@trap.lower
def _(llvm: Emitter) -> None:
    """LLVM 22 emulates gfx11's trap, and fails on the code after one unless lanes seem to disagree on taking it.

    In a block of one thread they cannot, and the compile may fail.
    """
    taken = None
    if llvm.target.workarounds.diverge_at_traps:
        zero = llvm.emit(I32, 'call i32 asm "", "=v,0"(i32 0)')
        taken = llvm.emit(I1, f"icmp eq {zero}, 0")
    lower_masked(llvm, taken, lambda: llvm.call_void("llvm.trap"))

"""Where a thread is, and how threads wait for each other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyir.index import Interval
from pyir.ir import I32, DeduceError, Op, Trait, Type, Uniformity, Value
from pyir.registry import DATA, REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Site
from pyir.targets import Intrinsic, Target

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

AXES = ("x", "y", "z")


def _read_id(llvm: Emitter, row: Intrinsic, limit: int) -> LLVMValue:
    return llvm.intrinsic(row, flags=f"range(i32 0, {limit}) ")


@REGISTER_OP(
    "gpu.thread_id",
    category="Thread",
    pure=True,
    uniformity=Uniformity.VARYING,
    method="thread_id_x",
)
def thread_id() -> Type:
    """This thread's index in its block. Blocks have one dimension."""
    return I32


thread_id.evaluate(lambda sim: sim.thread_id())
thread_id.bounds(lambda site: Interval(0, site.kernel.most_threads(site.target) - 1))


@thread_id.lower
def _(llvm: Emitter) -> LLVMValue:
    assert llvm.op.region is not None
    return _read_id(llvm, llvm.target.intrinsics.thread_id, llvm.op.region.kernel.threads(llvm.target))


@REGISTER_OP(
    "gpu.block_id",
    category="Thread",
    attrs=[Attr("axis", str, "x", "The grid's axis", choices=AXES)],
    pure=True,
)
def block_id(*, axis: str) -> Type:
    """This block's index along one axis of the grid."""
    return I32


block_id.evaluate(lambda sim, *, axis: sim.block_id(AXES.index(axis)))


@block_id.bounds
def _(site: Site, *, axis: str) -> Interval:
    return Interval(0, (site.target.max_grid[AXES.index(axis)] if site.target else 2**31) - 1)


@block_id.lower
def _(llvm: Emitter, *, axis: str) -> LLVMValue:
    position = AXES.index(axis)
    return _read_id(llvm, llvm.target.intrinsics.block_ids[position], llvm.target.max_grid[position])


@REGISTER_OP(
    "gpu.grid_size",
    category="Thread",
    attrs=[Attr("axis", str, "x", "The grid's axis", choices=AXES)],
    pure=True,
    method="grid_size",
)
def grid_size(*, axis: str) -> Type:
    """The number of blocks along one axis of the grid."""
    return I32


grid_size.evaluate(lambda sim, *, axis: sim.grid[AXES.index(axis)])


@grid_size.bounds
def _(site: Site, *, axis: str) -> Interval:
    return Interval(1, site.target.max_grid[AXES.index(axis)] if site.target else 2**31 - 1)


@grid_size.lower
def _(llvm: Emitter, *, axis: str) -> LLVMValue:
    position, rows = AXES.index(axis), llvm.target.intrinsics
    if rows.hidden_arguments is None:
        return llvm.intrinsic(rows.grid_sizes[position])
    sizes = llvm.intrinsic(rows.hidden_arguments)
    address = llvm.emit(sizes.type, f"getelementptr inbounds i32, {sizes}, i64 {position}")
    return llvm.emit(I32, f"load i32, {address}, align 4")


@REGISTER_OP("gpu.block_size", category="Thread", pure=True, method="block_size")
def block_size() -> Type:
    """The number of threads in a block; a constant once the target is known."""
    return I32


block_size.expand(lambda b: b.const(b.kernel.threads(b.target), I32))


@REGISTER_OP("gpu.wave_size", category="Thread", pure=True, method="wave_size")
def wave_size() -> Type:
    """The number of lanes in a wave; a constant once the target is known."""
    return I32


wave_size.expand(lambda b: b.const(b.target.wave_size, I32))


@REGISTER_OP("gpu.lane_id", category="Thread", pure=True, uniformity=Uniformity.VARYING, method="lane_id")
def lane_id() -> Type:
    """This thread's index in its wave."""
    return I32


lane_id.expand(lambda b: b.thread_id_x() & b.target.wave_size - 1)
lane_id.bounds(lambda site: site.target and Interval(0, site.target.wave_size - 1))


@REGISTER_OP("gpu.wave_id", category="Thread", pure=True, uniformity=Uniformity.WAVE, method="wave_id")
def wave_id() -> Type:
    """This wave's index in its block."""
    return I32


@wave_id.bounds
def _(site: Site) -> Interval | None:
    target = site.target
    return None if target is None else Interval(0, (site.kernel.most_threads(target) - 1) // target.wave_size)


@wave_id.expand
def _(b: IRBuilder) -> Any:
    if b.kernel.threads(b.target) <= b.target.wave_size:
        return b.const(0, I32)
    return b.gpu.wave_uniform(b.lshr(b.thread_id_x(), b.target.wave_size.bit_length() - 1))


@REGISTER_OP(
    "gpu.expect_shape",
    category="Thread",
    args=[Arg("value", "A value computed on these assumptions", DATA)],
    attrs=[
        Attr("block_size", int, None, "The assumed block size"),
        Attr("wave_size", int, None, "The assumed wave size"),
    ],
    pure=True,
)
def expect_shape(value: Type, *, block_size: int | None, wave_size: int | None) -> Type:
    """Gives `value`. The verifier refuses it where the block or the wave has another size."""
    return value


@expect_shape.verify
def _(op: Op, target: Target | None) -> None:
    assert op.region is not None
    kernel = op.region.kernel
    real = {
        "block_size": kernel.threads(target) if target else kernel.block_size,
        "wave_size": target and target.wave_size,
    }
    for name, size in real.items():
        if size is not None and op.attrs[name] not in (None, size):
            raise DeduceError(
                f"{name}={op.attrs[name]} is assumed, but it is {size}{f' on {target}' if target else ''}"
            )


@expect_shape.expand
def _(b: IRBuilder, value: Value, *, block_size: int | None, wave_size: int | None) -> Value:
    return value


@REGISTER_OP("gpu.barrier", category="Thread", barrier=True, method="sync")
def barrier() -> None:
    """Wait for the whole block. Afterwards each thread sees what the others wrote before."""


barrier.evaluate(lambda sim: sim.barrier())


def _lower_barrier(llvm: Emitter, row: Intrinsic, scope: str) -> None:
    needs_fences = not llvm.target.hardware.barriers_order_memory
    if needs_fences:
        llvm.statement(f'fence syncscope("{scope}") release')
    llvm.intrinsic(row)
    if needs_fences:
        llvm.statement(f'fence syncscope("{scope}") acquire')


@REGISTER_OP(
    "gpu.staggered_barrier", category="Thread", barrier=True, traits=[Trait.STAGGERED], method="staggered_sync"
)
def staggered_barrier() -> None:
    """A barrier that some waves may skip. Each wave's nth barrier meets the others' nth, wherever that stands."""


staggered_barrier.evaluate(lambda sim: sim.barrier())


@barrier.lower
@staggered_barrier.lower
def _(llvm: Emitter) -> None:
    rows, is_staggered = llvm.target.intrinsics, staggered_barrier.name in llvm.op_counts
    _lower_barrier(llvm, (rows.staggered_barrier if is_staggered else None) or rows.barrier, "workgroup")


@REGISTER_OP("gpu.wave_barrier", category="Thread", barrier=True, traits=[Trait.WAVE_FENCE], method="wave_sync")
def wave_barrier() -> None:
    """Afterwards each lane of the wave sees what the others wrote before. Other waves do not wait."""


wave_barrier.evaluate(lambda sim: sim.barrier(wave_only=True))
wave_barrier.lower(lambda llvm: _lower_barrier(llvm, llvm.target.intrinsics.wave_barrier, "wavefront"))

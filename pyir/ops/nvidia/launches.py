"""Programmatic dependent launch: a kernel starts while the one before it still runs, and then waits for it."""

from __future__ import annotations

import functools

from pyir.ir import Kernel, SmemType
from pyir.ops.nvidia.ptx import define_fence, ptx

define = functools.partial(define_fence, targets="early-launch")


@define("nvvm.await_launch")
def await_launch() -> None:
    """Wait until the launch before this one has ended. A program may start a kernel early that begins with this."""


@define("nvvm.allow_launch")
def allow_launch() -> None:
    """Once every block has come here, the next launch may start, if its kernel begins with `nvvm.await_launch`."""


await_launch.evaluate(lambda sim: None)
await_launch.lower(lambda llvm: ptx(llvm, "griddepcontrol.wait;"))
allow_launch.evaluate(lambda sim: None)
allow_launch.lower(lambda llvm: ptx(llvm, "griddepcontrol.launch_dependents;"))


def may_start_early(kernel: Kernel) -> bool:
    """Whether every thread waits for the launch before, and touches no global memory until then."""
    for op in kernel.body:
        if op.definition is await_launch:
            return True
        effects = op.definition.effects
        memories = [op.operand(name) for name in (*effects.reads, *effects.writes) if name in op.definition.positions]
        is_local = len(memories) == len(effects.reads + effects.writes) and all(
            memory is None or isinstance(memory.type, SmemType) for memory in memories
        )
        if op.regions or effects.unknown or not is_local:
            return False
    return False

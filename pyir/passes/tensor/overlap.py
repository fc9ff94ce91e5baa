"""Hides the latency between the launches of a graph, on targets that can."""

from __future__ import annotations

from pyir.ir import Kernel
from pyir.ops import host
from pyir.ops.nvidia.launches import allow_launch, await_launch, may_start_early
from pyir.passes.definition import REGISTER_PASS
from pyir.registry import Builder
from pyir.targets import Target


@REGISTER_PASS("overlap-launches", host=True)
def overlap_launches(program: Kernel, *, target: Target) -> int:
    """Begin each kernel of a program by waiting for the launch before it, so that a graph can start it early.

    It leaves alone a program too short to become a graph, and a target that cannot.
    """
    launches = sum(op.definition is host.launch for op in program.body)
    if launches < host.LEAST_IN_A_GRAPH or not await_launch.runs_on(target):
        return 0
    kernels = [kernel for kernel in program.launched if not may_start_early(kernel)]
    for kernel in kernels:
        with Builder.editing(kernel) as b:
            b.before, b.location = kernel.body.first, kernel.location
            b.create(await_launch, ())
            b.create(allow_launch, ())
    return len(kernels)

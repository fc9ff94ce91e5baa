"""The road from a user's kernel to one that can be compiled or simulated."""

from __future__ import annotations

from typing import Literal

from pyir.ir import Kernel, Target
from pyir.passes.expand import expand
from pyir.passes.pipeline import Pipeline, Repeat, Step, Steps
from pyir.passes.verifier import verify

DEFAULT_PIPELINE = "fold,cse,dce,vf-fuse,expand,fold,cse,dce,barriers"


def prepare(
    kernel: Kernel,
    target: Target,
    pipeline: Steps | None,
    *,
    until: Literal["lower", "evaluate"],
    fast_math: bool = False,
    checked: bool = True,
) -> Kernel:
    """A verified copy of `kernel`, after `pipeline`, in which every op has the hook `until`."""
    if checked:
        verify(kernel, target)
    copy = kernel.clone()
    expansion = expand(until=until, fast_math=fast_math)

    def configured(step: Step) -> Step:
        if isinstance(step, Repeat):
            return Repeat(*map(configured, step.steps))
        return expansion if step == expand() else step

    steps = Pipeline(DEFAULT_PIPELINE if pipeline is None else pipeline).steps
    Pipeline(*map(configured, steps), expansion).run(copy, target)
    if checked:
        verify(copy, target)
    return copy

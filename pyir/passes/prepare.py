"""The road from a user's kernel to one that can be compiled or simulated."""

from __future__ import annotations

from typing import Literal

from pyir.ir import Function, Kernel, UsageError
from pyir.ir.interfaces import CallLike
from pyir.ir.kernel import require_kernel
from pyir.passes.analysis.lds import WORTH_SHARING
from pyir.passes.expand import check_declared_effects, expand
from pyir.passes.inline import inline
from pyir.passes.lockstep import make_order_explicit
from pyir.passes.pipeline import Pipeline, Repeat, Step, Steps, standard
from pyir.passes.share_lds import share_lds
from pyir.passes.verifier import verify
from pyir.targets import Target

# Sharing keeps a barrier that might have gone, which the small buffers of expansions are not worth.
DEFAULT_PIPELINE = (
    f"inline,fold,cse,dce,vf-fuse,share-lds,expand,fold,cse,dce,share-lds{{min_bytes={WORTH_SHARING}}},barriers"
)


def _with_implied_order(kernel: Kernel, target: Target) -> Kernel:
    """A copy after `lockstep`, which must see inside calls. They stay calls where it finds nothing to do."""
    copy = kernel.clone()
    if not any(CallLike in op.definition.interfaces for op in copy.body.flatten()):
        make_order_explicit(copy, target)
        return copy
    inline().run(copy)
    return copy if make_order_explicit(copy, target) else kernel.clone()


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
    require_kernel(kernel)
    if isinstance(kernel, Function):
        raise UsageError(f"{kernel.name} is a device function; call it from a kernel")
    if kernel.is_program:
        raise UsageError(f"{kernel.name} is a program; formulas.Runner runs it, and `.launched` has its kernels")
    if checked:
        verify(kernel, target)
    copy = _with_implied_order(kernel, target)
    plain, expansion = expand(), expand(until=until, fast_math=fast_math)

    def configured(step: Step) -> Step:
        if isinstance(step, Repeat):
            return Repeat(*map(configured, step.steps))
        return expansion if step == plain else step

    steps = (standard(DEFAULT_PIPELINE) if pipeline is None else Pipeline(pipeline)).steps
    if checked and steps:
        check_declared_effects(kernel, target)
    # The simulator sees more faults in buffers that are kept apart.
    Pipeline(*map(configured, steps), expansion, [share_lds] * (until == "lower")).run(copy, target)
    if checked:
        verify(copy, target)
    return copy

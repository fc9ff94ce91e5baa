"""One pipeline says what happens to a formula, to its program and to its kernels."""

from __future__ import annotations

import attrs

from pyir.ir import UsageError
from pyir.passes.definition import PassDef
from pyir.passes.expand import expand
from pyir.passes.pipeline import Pipeline, Step, Steps, standard
from pyir.passes.prepare import DEFAULT_PIPELINE as KERNEL_PIPELINE
from pyir.passes.tensor.fuse import fuse
from pyir.passes.tensor.lower import lower_tensors, outline_kernels

_UNFUSED, ON_PROGRAM = "expand-tensors,cse,dce", "reuse-buffers,overlap-launches"
DEFAULT_PIPELINE = f"{_UNFUSED},fuse,outline-kernels,{ON_PROGRAM},{KERNEL_PIPELINE}"


def _holds(step: Step, *definitions: PassDef) -> bool:
    return any(own.definition in definitions for own in Pipeline(step).passes())


@attrs.frozen
class Levels:
    """The passes for each level. None for the kernels means their default.

    A `fuse` that ends those on the formula is left to lowering, which then need not work out its groups again.
    """

    formula: Pipeline
    program: Pipeline
    kernels: Pipeline | None
    fuses_last: bool = False

    @staticmethod
    def of(pipeline: Steps | None, *, fuses: bool = True) -> Levels:
        """A pipeline that does not name `outline-kernels` gets the default way down, before its first `expand`."""
        steps = [step for step in Pipeline(pipeline or ()).steps if fuses or step != fuse()]
        lowering = (outline_kernels, lower_tensors, expand)
        cut = next((place for place, step in enumerate(steps) if _holds(step, *lowering)), len(steps))
        before, after = steps[:cut], steps[cut:]
        if after[:1] != [outline_kernels()]:
            if any(_holds(step, outline_kernels) for step in after):
                raise UsageError("outline-kernels must come before expand and lower-tensors, and in no repeat")
            is_fused = any(_holds(step, fuse) for step in before)
            before += () if is_fused else (*standard(_UNFUSED).steps, *[fuse()] * fuses)
            after = [outline_kernels(), *standard(ON_PROGRAM).steps, *after]
        if early := [own for own in Pipeline(before).passes() if own.definition.host]:
            raise UsageError(f"{early[0]} is a pass on programs, so it must follow outline-kernels")
        fuses_last = before[-1:] == [fuse()]
        on_formula = Pipeline(before[:-1] if fuses_last else before)
        return attrs.evolve(Levels.of_program(after[1:]), formula=on_formula, fuses_last=fuses_last)

    @staticmethod
    def of_program(pipeline: Steps | None) -> Levels:
        steps = Pipeline(pipeline or ()).steps
        on_host = [step for step in steps if any(own.definition.host for own in Pipeline(step).passes())]
        on_kernels = [step for step in steps if step not in on_host]
        return Levels(Pipeline(), Pipeline(on_host), Pipeline(on_kernels) if on_kernels else None)

"""Kernels whose waves wait at different barriers. The hardware counts arrivals, wherever they are."""

from __future__ import annotations

from collections.abc import Sequence

from pyir.index import Interval
from pyir.ir import Kernel, Op, Trait, Uniformity, Value
from pyir.ir.interfaces import BranchLike
from pyir.passes.analysis.effects import is_block_barrier
from pyir.passes.analysis.ranges import bounds_of
from pyir.passes.analysis.uniformity import UniformityAnalysis
from pyir.targets import TARGETS, Target


class WaveUniformity(UniformityAnalysis):
    """It also sees that a wave agrees on `thread_id // 64` or `thread_id < 128`, by the bounds within each wave."""

    def __init__(self, kernel: Kernel, target: Target | None) -> None:
        self._target = target
        size = target.wave_size if target else min(known.wave_size for known in TARGETS.values())
        self._waves = [Interval(first, first + size - 1) for first in range(0, kernel.most_threads(target), size)]
        self._in_each_wave: dict[Value, Sequence[Interval | None]] = {}
        super().__init__(kernel)

    def transfer(self, op: Op) -> Sequence[Uniformity]:
        levels, known = super().transfer(op), self._in_each_wave
        if len(op.results) != 1 or op.regions or not all(operand in known for operand in op.operands):
            return levels
        known[op.result] = (
            self._waves
            if self._is_thread_index(op)
            else [
                bounds_of(op, self.kernel, self._target, [known[operand][number] for operand in op.operands])
                for number in range(len(self._waves))
            ]
        )
        is_fixed = all(bounds is not None and bounds.only is not None for bounds in known[op.result])
        return [min(levels[0], Uniformity.WAVE)] if is_fixed else levels

    def _is_thread_index(self, op: Op) -> bool:
        if op.operands or op.definition.uniformity is not Uniformity.VARYING:
            return False
        return bounds_of(op, self.kernel, self._target, []) == Interval(0, self.kernel.most_threads(self._target) - 1)


def paired_barriers(kernel: Kernel, target: Target | None) -> set[Op]:
    """The barriers in each branch that divides the block by waves and has a barrier on every side."""
    branches = dict.fromkeys(
        outer
        for op in kernel.body.flatten()
        if op.definition.effects.barrier
        for outer in _around(op)
        if outer.implements(BranchLike)
    )
    found, uniformity = set[Op](), None
    for branch in branches:
        sides = [[*filter(is_block_barrier, side.walk())] for side in branch.regions]
        if all(sides):
            uniformity = uniformity or WaveUniformity(kernel, target)
            if max(map(uniformity.of, branch.operands), default=None) is Uniformity.WAVE:
                found.update(op for side in sides for op in side if uniformity.control(op)[0] is Uniformity.WAVE)
    return found


def staggered_barriers(kernel: Kernel, target: Target | None) -> set[Op]:
    """The barriers that only some waves need reach."""
    uniformity = WaveUniformity(kernel, target)
    marked = [op for op in kernel.walk() if op.has(Trait.STAGGERED)]
    return {op for op in marked if uniformity.control(op)[0] <= Uniformity.WAVE} | paired_barriers(kernel, target)


def _around(op: Op) -> list[Op]:
    return [] if op.parent is None else [op.parent, *_around(op.parent)]


def is_staggered(kernel: Kernel) -> bool:
    """If so, a barrier's place in the text does not tell what comes before it in other waves."""
    is_marked = any(op.has(Trait.STAGGERED) for op in kernel.body.flatten())
    return is_marked or bool(paired_barriers(kernel, None))

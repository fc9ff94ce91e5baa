"""Removal of barriers that order nothing.

One sweep decides them in order. Each is judged by the accesses since the last barrier that stayed, against those up
to the next barrier: if that one goes too, it is judged by all of them in its turn.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

import attrs

from pyir.ir import Kernel, Op, Region, unchecked
from pyir.ir.interfaces import ControlFlow
from pyir.passes.analysis.effects import is_block_barrier, is_plain_barrier
from pyir.passes.analysis.footprint import NOTHING, Footprint, Footprints
from pyir.passes.analysis.stagger import is_staggered
from pyir.passes.definition import REGISTER_PASS


def _union(footprints: Iterable[Footprint]) -> Footprint:
    return functools.reduce(operator.or_, footprints, NOTHING)


@attrs.frozen
class _Touches:
    """What an op or a region touches: up to a first barrier inside it, from a last one on, and in all."""

    head: Footprint
    tail: Footprint
    total: Footprint


class _Sweep:
    def __init__(self, kernel: Kernel) -> None:
        self.removed = 0
        self._footprints = Footprints(kernel)
        self._touches: dict[Op, _Touches] = {}

    def _of_op(self, op: Op) -> _Touches:
        if op not in self._touches:
            own = self._footprints.of([op])
            inner = [self._of_region(region) for region in op.regions]
            total = _union([own, *[touches.total for touches in inner]])
            if inner and op.implements(ControlFlow):
                head, tail = _union(touches.head for touches in inner), _union(touches.tail for touches in inner)
                self._touches[op] = _Touches(head, tail, total)
            else:
                self._touches[op] = _Touches(total, total, total)
        return self._touches[op]

    def _of_region(self, region: Region) -> _Touches:
        stretches = self._stretches(_relevant(region))
        head, tail = _union(touches.head for touches in stretches[0]), _union(t.tail for t in stretches[-1])
        return _Touches(head, tail, _union(touches.total for stretch in stretches for touches in stretch))

    def _stretches(self, ops: list[Op]) -> list[list[_Touches]]:
        """What stands between one block barrier and the next. A nested one may be skipped, so it ends nothing."""
        stretches: list[list[_Touches]] = [[]]
        for op in ops:
            if is_block_barrier(op):
                stretches.append([])
            else:
                stretches[-1].append(self._of_op(op))
        return stretches

    def region(self, region: Region, unordered: Footprint, beyond: Footprint, *, repeats: bool) -> Footprint:
        """`unordered` holds the accesses since the last barrier that stays; gives the same for the region's end.

        `beyond` holds those that can come after the region and before a barrier.
        """
        ops = _relevant(region)
        ahead, is_fenced, later = NOTHING, False, {}
        for op in reversed(ops):
            later[op] = ahead, is_fenced
            ahead, is_fenced = (NOTHING, True) if is_block_barrier(op) else (ahead | self._of_op(op).head, is_fenced)
        # The next trip of a loop starts with all that comes before the first barrier that stays.
        stretches = (_union(touches.total for touches in stretch) for stretch in self._stretches(ops))
        next_trip, is_growing = (next(stretches), True) if repeats else (NOTHING, False)
        for op in ops:
            ahead, is_fenced = later[op]
            following = ahead if is_fenced else ahead | beyond | next_trip
            if not is_plain_barrier(op):
                unordered = self._through(op, unordered, following)
            elif not unordered.conflicts_with(following):
                if is_growing and is_block_barrier(op):
                    next_trip |= next(stretches)
                unchecked.erase(op)
                self.removed += 1
            elif is_block_barrier(op):
                unordered, is_growing = NOTHING, False
        return unordered

    def _through(self, op: Op, unordered: Footprint, following: Footprint) -> Footprint:
        touches, control = self._of_op(op), ControlFlow.of(op)
        if control is None:  # its regions may run in any order, between accesses of its own
            unordered, following = unordered | touches.total, following | touches.total
        repeats = control is not None and control.repeats
        entry = unordered | touches.tail if repeats else unordered
        return _union([unordered, *[self.region(inner, entry, following, repeats=repeats) for inner in op.regions]])


def _relevant(region: Region) -> list[Op]:
    return [op for op in region if op.regions or not op.definition.effects.pure]


@REGISTER_PASS("barriers")
def barriers(kernel: Kernel) -> int:
    """Remove each barrier that separates no two accesses of which one writes what the other may touch."""
    if is_staggered(kernel):
        return 0
    sweep = _Sweep(kernel)
    sweep.region(kernel.body, NOTHING, NOTHING, repeats=False)
    return sweep.removed

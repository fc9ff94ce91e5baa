"""Writes down the order that a kernel takes from how waves run, so that the simulator, passes and LLVM all see it."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from pyir.helpers import IRBuilder
from pyir.ir import Kernel, MemoryType, Op, Region, Trait, Uniformity, Value
from pyir.ir.interfaces import ControlFlow, Ordered
from pyir.ir.interfaces.memory import ordering_of
from pyir.passes.analysis import known_multiple, own_accesses
from pyir.passes.analysis.effects import is_plain_barrier
from pyir.passes.analysis.stagger import paired_barriers
from pyir.passes.definition import REGISTER_PASS
from pyir.targets import Target


@attrs.frozen
class _Base:
    """What the addresses of some accesses share, apart from a constant."""

    memory: Value
    itemsize: int
    terms: frozenset[tuple[Value, int]]


_Span = tuple[int, int]
_Touches = dict[tuple[Value | None, bool], dict[_Base | None, _Span]]
"""By root, or None for any, and by whether they write: the elements that accesses cover beyond each base."""


def _add(touches: _Touches, more: _Touches) -> None:
    for key, spans in more.items():
        own = touches.setdefault(key, {})
        for base, (start, end) in spans.items():
            first, last = own.get(base, (start, end))
            own[base] = min(first, start), max(last, end)


def _is_lane_index(value: Value) -> bool:
    return value.op is not None and not value.op.operands and value.op.definition.uniformity is Uniformity.VARYING


class _Lockstep:
    """Puts a wave barrier between accesses through which lanes may meet. Where it puts none, that is a race.

    In a block of several waves it does so only around fences and ordered atomics.
    """

    def __init__(self, b: IRBuilder, target: Target) -> None:
        self.added = 0
        self._b, self._wave_size = b, target.wave_size
        self._is_one_wave = b.kernel.threads(target) <= target.wave_size

    def _own(self, op: Op) -> Iterator[_Touches]:
        definition = op.definition
        has_own_barriers = definition.lowered_by or (definition.effects.convergent and "lower" not in definition.hooks)
        for access in () if has_own_barriers else own_accesses(op):
            if access.memory is None:
                if self._is_one_wave or op.implements(Ordered):
                    yield {(None, True): {None: (0, 0)}}
            elif access.type is not None and access.index is not None:
                form = access.position
                base = _Base(access.memory, access.type.element.nbytes, frozenset(form.terms.items()))
                yield {(access.root, access.writes): {base: (form.offset, form.offset + access.type.lanes)}}
            elif isinstance(access.memory.type, MemoryType):
                yield {(access.root, access.writes): {None: (0, 0)}}

    def _stay_apart(self, base: _Base, first: _Span, second: _Span, loop: Region | None) -> bool:
        """Whether each lane seems to keep to elements of its own, also from one trip of `loop` to the next."""
        stride = max((abs(factor) for value, factor in base.terms if _is_lane_index(value)), default=0)
        if max(first[1], second[1]) - min(first[0], second[0]) > stride:
            return False
        moving = [factor * known_multiple(value) for value, factor in base.terms if _changes_in(value, loop)]
        return all(step % (stride * self._wave_size) == 0 for step in moving)

    def _meet(self, earlier: _Touches, later: _Touches, loop: Region | None = None) -> bool:
        if earlier and later and ((None, True) in earlier or (None, True) in later):
            return True
        for (root, writes), spans in later.items() if self._is_one_wave else ():
            for wrote in {True, not writes}:
                for earlier_base, earlier_span in earlier.get((root, wrote), {}).items():
                    for base, span in spans.items():
                        if base is None or base != earlier_base:
                            return True
                        # A barrier between stores that differ by a constant would keep them from merging.
                        if not (wrote and writes) and not self._stay_apart(base, earlier_span, span, loop):
                            return True
        return False

    def region(self, region: Region, *, repeats: bool) -> _Touches:
        """Gives all that it touches. A barrier stands outside a branch, where the lanes that skip it also pass."""
        total: _Touches = {}
        head = pending = _Touches()
        for op in region:
            touched, control = _Touches(), ControlFlow.of(op)
            for own in self._own(op):
                _add(touched, own)
            for inner in op.regions if control is not None else ():
                _add(touched, self.region(inner, repeats=control is not None and control.repeats))
            if is_plain_barrier(op):
                pending = {}
            elif self._meet(pending, touched):
                self._insert(region, op)
                pending = {}
            _add(pending, touched)
            _add(total, touched)
        if repeats and not region.exits and self._meet(pending, head, region):
            self._insert(region, region.terminator)
        return total

    def _insert(self, region: Region, before: Op | None) -> None:
        assert region.last is not None
        (self._b.after(region.last) if before is None else self._b.at(before)).wave_sync()
        self.added += 1


def _changes_in(value: Value, loop: Region | None) -> bool:
    region = None if _is_lane_index(value) else value.region
    while region is not None and region is not loop:
        region = region.parent
    return region is not None


@REGISTER_PASS("lockstep")
def lockstep(kernel: Kernel, *, target: Target) -> int:
    """Add the wave barriers that lanes in lockstep imply, and mark the barriers at which waves meet from two sides.

    `compile` and `launch` run it before any pipeline. Run it first in one that you apply yourself.
    """
    return make_order_explicit(kernel, target)


def make_order_explicit(kernel: Kernel, target: Target) -> int:
    threads = kernel.threads(target)
    paired = [op for op in paired_barriers(kernel, target) if not op.has(Trait.STAGGERED)]
    in_lockstep = not target.hardware.independent_lanes and threads > 1
    implies_order = in_lockstep and (
        threads <= target.wave_size or any(ordering_of(op) != "relaxed" for op in kernel.body.flatten())
    )
    if not (paired or implies_order):
        return 0
    with IRBuilder.editing(kernel) as b:
        for op in paired:
            b.at(op).staggered_sync()
            op.erase()
        placement = _Lockstep(b, target)
        if implies_order:
            placement.region(kernel.body, repeats=False)
    return len(paired) + placement.added

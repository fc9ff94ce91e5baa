"""Which LDS buffers can share memory: those whose uses a barrier of the whole block keeps apart."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence

import attrs

from pyir.ir import DataType, Kernel, Op, Region, SmemType, Trait, Type, Value
from pyir.ir.interfaces import BranchLike, ViewLike
from pyir.ir.kernel import lds_buffers
from pyir.ir.types import I8, aligned
from pyir.ir.variables import holds_memory, is_variable
from pyir.passes.analysis.alias import own_accesses
from pyir.passes.analysis.effects import is_block_barrier
from pyir.passes.analysis.stagger import is_staggered
from pyir.targets import Target

WORTH_SHARING = 2048


@attrs.frozen
class _Lifetime:
    """The positions of the first and last use, and of the nearest barriers that all paths to or from those pass."""

    first: float
    last: float
    fenced_before: float = -math.inf
    fenced_after: float = math.inf

    def is_apart_from(self, other: _Lifetime) -> bool:
        early, late = (self, other) if self.first <= other.first else (other, self)
        return early.fenced_after < late.first or early.last < late.fenced_before


_FOREVER = _Lifetime(-math.inf, math.inf)


@attrs.define
class Pool:
    """Buffers that lie in one stretch of LDS, each at its byte offset."""

    offsets: dict[Value, int] = attrs.Factory(dict)
    nbytes: int = 0
    align: int = SmemType.ALIGN

    @property
    def type(self) -> SmemType:
        return SmemType(I8, (self.nbytes,), self.align)


class _Timeline:
    """Numbers the ops. A loop, or any op with regions but a branch, is one position, since its trips interleave."""

    def __init__(self, kernel: Kernel, target: Target | None) -> None:
        self._target = target
        self.position: dict[Op, int] = {}
        self._barriers: dict[Region, list[int]] = {}
        self._count = 0
        self._number(kernel.body)

    def _number(self, region: Region) -> None:
        self._barriers[region] = []
        for op in region:
            self._count += 1
            self.position[op] = self._count
            if is_block_barrier(op):
                self._barriers[region].append(self._count)
            elif op.implements(BranchLike):
                for inner in op.regions:
                    self._number(inner)
            elif op.regions:
                self.position.update(dict.fromkeys(op.walk(), self._count))

    def lifetime(self, buffer: Value) -> _Lifetime:
        uses = list(_uses_through_views(buffer))
        if not uses or any(_may_outlast(op, value, self._target) for op, value in uses):
            return _FOREVER
        return self.span([op for op, _ in uses])

    def span(self, users: Sequence[Op]) -> _Lifetime:
        first, last = min(users, key=self.position.__getitem__), max(users, key=self.position.__getitem__)
        start, end = self.position[first], self.position[last]
        before, after = -math.inf, math.inf
        for region in set(_regions_around(first)).intersection(_regions_around(last)):
            barriers = self._barriers.get(region, [])
            if (count := bisect.bisect(barriers, start)) > 0:
                before = max(before, barriers[count - 1])
            if (count := bisect.bisect(barriers, end)) < len(barriers):
                after = min(after, barriers[count])
        return _Lifetime(start, end, before, after)


def _may_outlast(user: Op, buffer: Value, target: Target | None) -> bool:
    """Whether `buffer` may be touched after `user` by no op that names it or a view of it."""
    accesses = list(own_accesses(user))
    if user.regions or user.has(Trait.ASYNCHRONOUS) or not any(access.memory is buffer for access in accesses):
        return True
    written = [access.memory for access in accesses if access.writes and access.memory is not None]
    holders = [*filter(is_variable, written), *(user.results[1:] if user.implements(ViewLike) else user.results)]
    return any(_may_hold_memory(holder.type, target) for holder in holders)


def _may_hold_memory(type: Type, target: Target | None) -> bool:
    return holds_memory(type, target) if type.has_parts and target is not None else not isinstance(type, DataType)


def _regions_around(op: Op) -> Iterator[Region]:
    region = op.region
    while region is not None:
        yield region
        region = region.parent


def _uses_through_views(buffer: Value) -> Iterator[tuple[Op, Value]]:
    pending = [buffer]
    while pending:
        value = pending.pop()
        for op in value.users:
            view = ViewLike.of(op)
            is_view = view is not None and view.source() is value
            if is_view:
                pending.append(op.results[0])
            if not (is_view and op.definition.effects.pure):
                yield op, value


def _plain_allocations(kernel: Kernel) -> list[Op]:
    allocations = [op for op in kernel.body.flatten() if len(op.results) == 1 and lds_buffers(op)]
    return [op for op in allocations if op.definition.effects.pure and not op.operands]


def reusable_bytes(kernel: Kernel, target: Target | None, first_use: Op) -> int:
    """The size of the largest buffer whose place a new one could take, if nothing uses that before `first_use`."""
    buffers = [buffer for op in _plain_allocations(kernel) for buffer in lds_buffers(op)]
    if not buffers:
        return 0
    timeline = _Timeline(kernel, target)
    start = timeline.position[first_use]
    return max([type.nbytes for buffer, type in buffers if timeline.lifetime(buffer).fenced_after < start], default=0)


def bytes_in_use(kernel: Kernel, target: Target | None, op: Op) -> int:
    """The kernel's LDS, but for large buffers that barriers keep apart from an `op` in a branch."""
    if not any(BranchLike.of(region.owner) for region in _regions_around(op)):
        return kernel.lds_bytes()
    timeline, buffers = _Timeline(kernel, target), [x for own in _plain_allocations(kernel) for x in lds_buffers(own)]
    now = timeline.span([op])
    idle = [type.nbytes for buffer, type in buffers if timeline.lifetime(buffer).is_apart_from(now)]
    return kernel.lds_bytes() - sum(nbytes for nbytes in idle if nbytes >= WORTH_SHARING)


def plan_lds(kernel: Kernel, target: Target | None, min_bytes: int = 0) -> list[Pool]:
    """Every buffer's place. The largest choose first, each the pool that it makes grow least."""
    allocations = [op for op in kernel.body.flatten() if op.results and lds_buffers(op)]
    types = dict(buffer for op in allocations for buffer in lds_buffers(op))
    lifetimes = dict.fromkeys(types, _FOREVER)
    if sum(type.nbytes >= min_bytes for type in types.values()) > 1 and not is_staggered(kernel):
        timeline = _Timeline(kernel, target)
        plain = _plain_allocations(kernel)
        lifetimes |= {op.result: timeline.lifetime(op.result) for op in plain if types[op.result].nbytes >= min_bytes}

    def lowest_offset(buffer: Value, pool: Pool) -> int:
        offset, type, lifetime = 0, types[buffer], lifetimes[buffer]
        rivals = [
            (start, other) for other, start in pool.offsets.items() if not lifetime.is_apart_from(lifetimes[other])
        ]
        for start, other in sorted(rivals, key=lambda rival: rival[0]):
            if offset + type.footprint <= start:
                break
            offset = max(offset, aligned(start + types[other].footprint, type.align))
        return offset

    pools: list[Pool] = []
    for buffer in sorted(types, key=lambda buffer: -types[buffer].footprint):
        places = [(offset, pool) for pool in pools if (offset := lowest_offset(buffer, pool)) < pool.nbytes]
        if not places:
            pools.append(Pool())
        offset, pool = min(places, key=lambda place: place[0] - place[1].nbytes, default=(0, pools[-1]))
        pool.offsets[buffer] = offset
        pool.nbytes = max(pool.nbytes, offset + types[buffer].nbytes)
        pool.align = max(pool.align, types[buffer].align)
    order = {buffer: position for position, buffer in enumerate(types)}
    return sorted(pools, key=lambda pool: min(map(order.__getitem__, pool.offsets)))

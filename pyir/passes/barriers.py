"""Removal of barriers that order nothing."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator

from pyir.ir import Kernel, Op, Region, Trait
from pyir.passes.analysis import Access, conflict, own_accesses
from pyir.passes.definition import REGISTER_PASS


def _is_plain_barrier(op: Op) -> bool:
    effects = op.definition.effects
    return effects.barrier and not (effects.reads or effects.writes or op.results)


def _is_block_barrier(op: Op) -> bool:
    return _is_plain_barrier(op) and not op.has(Trait.WAVE_FENCE)


def _touched(op: Op) -> set[Access]:
    """Other threads use other indices, so only the buffer counts."""
    return {Access(access.memory, access.writes) for access in own_accesses(op)}


def _gather(ops: Iterable[Op], *, forward: bool) -> Generator[Access, None, bool]:
    """Yield the accesses up to the first barrier, and say whether there was one."""
    for op in ops:
        if _is_block_barrier(op):
            return True
        yield from _touched(op)
        for region in op.regions:  # it may be skipped, so a barrier inside does not end the search
            yield from _gather(region if forward else reversed(region), forward=forward)
    return False


def _following(barrier: Op) -> Iterator[Access]:
    """The accesses that can come after `barrier` and before the next one, in this trip of a loop or the next."""
    op: Op | None = barrier
    while op is not None and not (yield from _gather(op.following(), forward=True)):
        region, op = op.region, op.parent
        if op is not None and region is not None and not op.has(Trait.BRANCH):
            yield from _gather(region, forward=True)


def _sweep(region: Region, unordered: set[Access], removed: list[Op]) -> set[Access]:
    """`unordered` holds the accesses since the last barrier that stays; gives the same for the region's end."""
    for op in region:
        if _is_plain_barrier(op):
            later = _following(op) if unordered else ()
            if not any(conflict(before, after) for after in later for before in unordered):
                removed.append(op)
                op.erase()
            elif _is_block_barrier(op):
                unordered = set()
            continue
        unordered = unordered | _touched(op)
        entry = set(unordered)
        for inner in op.regions:
            if not op.has(Trait.BRANCH):
                entry.update(_gather(reversed(inner), forward=False))
            unordered = unordered | _sweep(inner, entry, removed)
    return unordered


@REGISTER_PASS("barriers")
def barriers(kernel: Kernel) -> int:
    """Remove each barrier that separates no two accesses of which one writes what the other may touch."""
    removed: list[Op] = []
    _sweep(kernel.body, set(), removed)
    return len(removed)

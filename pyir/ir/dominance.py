"""Which values can be used where. Ops are numbered on demand, so that an answer costs no walk."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyir.ir.graph import Op, Region, Value

_GAP = 1 << 40


def comes_before(first: Op, second: Op) -> bool:
    """Whether `first` stands before `second`, which is in the same region."""
    if first is second or first.next is second or second.next is None:
        return first is not second
    assert first.region is not None
    ranks = first.region.ranks
    if first not in ranks:
        _rank(first, ranks)
    if second not in ranks:
        _rank(second, ranks)
    return ranks[first] < ranks[second]


def _rank(op: Op, ranks: dict[Op, int]) -> None:
    """Number the new ops around `op`. Where there is no room, ever more of their neighbours move apart."""
    run, extra = deque([op]), 0
    while True:
        left = right = extra
        while (before := run[0].prev) is not None and (before not in ranks or (left := left - 1) >= 0):
            run.appendleft(before)
        while (after := run[-1].next) is not None and (after not in ranks or (right := right - 1) >= 0):
            run.append(after)
        span = (len(run) + 1) * _GAP
        low = ranks[before] if before is not None else 0 if after is None else ranks[after] - span
        step = (span if after is None else ranks[after] - low) // (len(run) + 1)
        if step > extra:
            break
        extra = 2 * len(run)
    for position, member in enumerate(run, 1):
        ranks[member] = low + position * step


def ancestor_in(region: Region | None, op: Op) -> Op | None:
    """`op`, or the op around it, that stands directly in `region`."""
    found: Op | None = op
    while found is not None and found.region is not region:
        found = found.parent
    return found


def is_available(value: Value, region: Region, before: Op | None) -> bool:
    """Whether an op in front of `before`, or at the end of `region`, can use `value`."""
    home = value.region
    if home is not region:
        before = None if home is None or region.owner is None else ancestor_in(home, region.owner)
        if before is None:
            return False
    return value.op is None or before is None or comes_before(value.op, before)


def captured_by(*regions: Region) -> list[Value]:
    """The values from outside that the ops in `regions` read, each once."""
    ops = [op for region in regions for op in region.flatten()]
    inside = {*regions, *[inner for op in ops for inner in op.regions]}
    return list(dict.fromkeys(value for op in ops for value in op.operands if value.region not in inside))


def why_unavailable(value: Value, region: Region) -> str:
    if value.region is None:
        return "comes from an op that was erased"
    if value.region.kernel is not region.kernel:
        return "belongs to another kernel"
    if region.sees(value):
        return "is used before it is defined"
    return "is defined in a region that does not enclose this op"

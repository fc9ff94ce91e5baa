"""Load CSE and store forwarding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pyir.ir import Kernel, Op, Region, Trait, Value
from pyir.passes.analysis import Access, accesses, conflict, own_accesses
from pyir.passes.definition import REGISTER_PASS

_REMEMBERED = 256  # bounds the work for each write
Known = dict[Any, tuple[Access, Value]]


def _survivors(known: Known, effects: Iterable[Access], *, same_trip: bool) -> Known:
    writes = [access for access in effects if access.writes]
    return {
        key: (place, value)
        for key, (place, value) in known.items()
        if not any(conflict(place, write, same_thread=same_trip) for write in writes)
    }


def _is_fence(op: Op) -> bool:
    """Whether other threads' writes can become visible inside `op`."""
    return any(inner.definition.effects.barrier for inner in op.walk())


def _across(known: Known, op: Op) -> Known:
    """What is still known once `op` has run."""
    if not known or (op.definition.effects.pure and not op.regions):
        return known
    return {} if _is_fence(op) else _survivors(known, accesses(op), same_trip=not op.regions)


def _visit(region: Region, known: Known) -> int:
    replaced = 0
    for op in region:
        if op.has(Trait.LOAD):
            (place,) = own_accesses(op)
            earlier = known.get((place.type, *op.operands))
            if earlier is not None:
                op.replace_with(earlier[1])
                replaced += 1
            else:
                known[place.type, *op.operands] = place, op.result
        else:
            after = _across(known, op)
            # A later trip of a loop starts with whatever the body has overwritten.
            replaced += sum(_visit(inner, dict(known if op.has(Trait.BRANCH) else after)) for inner in op.regions)
            known = after
            if op.has(Trait.STORE) and op.operand("mask") is None and not op.attrs.get("any_wins"):
                (place,) = own_accesses(op)
                known[place.type, *op.operands[:2]] = place, op.operands[2]
        if len(known) > _REMEMBERED:
            del known[next(iter(known))]
    return replaced


@REGISTER_PASS("forward")
def forward(kernel: Kernel) -> int:
    """Replace a load by the value last loaded from or stored to its place, if nothing between can change it."""
    return _visit(kernel.body, {})

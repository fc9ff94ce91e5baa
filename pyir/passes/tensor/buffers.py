"""Temporaries whose lifetimes do not meet share memory."""

from __future__ import annotations

import collections

from pyir.ir import Diagnostic, Kernel, Op, Trait
from pyir.ir.interfaces import ConstantLike
from pyir.ops import host
from pyir.ops.tensor import shape_of
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.tensor.stage import count_of
from pyir.passes.verifier import Verification, kernel_check

_TYPICAL_SIZE = 512  # it only decides which temporaries pair up: a slot is as large as its largest at each call


def lifetimes(program: Kernel) -> dict[Op, int]:
    """For each temporary's op, a bit for each op from its first user to its last."""
    places = {op: place for place, op in enumerate(program.body)}
    found = {}
    for op in places:
        if op.definition is host.alloc and all(user.definition is not host.return_ for user in op.result.users):
            uses = [places[user] for user in op.result.users]
            found[op] = (2 << max(uses)) - (1 << min(uses)) if uses else 0
    return found


def _typical_bytes(op: Op) -> int:
    type = op.result.type
    return count_of(shape_of(type)).evaluate(collections.defaultdict(lambda: _TYPICAL_SIZE)) * type.element.nbytes


@REGISTER_PASS("reuse-buffers", host=True)
def reuse_buffers(program: Kernel) -> int:
    """Give each temporary of a program a `slot`: the largest first, each the first that is free for its lifetime."""
    alive = lifetimes(program)
    taken: list[int] = []
    changes = 0
    for op in sorted(alive, key=_typical_bytes, reverse=True):
        slot = next((number for number, busy in enumerate(taken) if not busy & alive[op]), len(taken))
        taken += [0] * (slot == len(taken))
        taken[slot] |= alive[op]
        changes += op.attrs["slot"] != slot
        op.set_attrs(slot=slot)
    return changes


@kernel_check
def _programs(run: Verification) -> None:
    """A program holds host ops and constants, nothing else holds a host op, and a slot has one tenant at a time."""
    program = run.kernel
    if not program.is_program:
        for op in run.ops_where(lambda definition: Trait.HOST in definition.traits):
            run.report(op, "only a program can hold it")
        return
    strays = run.ops_where(lambda own: Trait.HOST not in own.traits and ConstantLike not in own.interfaces)
    for op in strays:
        run.report(op, "a program holds only host ops and constants")
    if host.return_ not in run.ops:
        run.diagnostics.append(Diagnostic("a program must end in host.return", program.location))
    if strays:  # their regions may use a temporary, which then has no lifetime
        return
    taken: dict[int, int] = collections.defaultdict(int)
    for op, lifetime in lifetimes(program).items():
        if (slot := op.attrs["slot"]) is not None:
            if taken[slot] & lifetime:
                run.report(op, f"another temporary needs slot {slot} at the same time")
            taken[slot] |= lifetime

"""Loop-invariant code motion."""

from __future__ import annotations

from pyir.ir import Kernel, Op, Trait
from pyir.passes.analysis import IMMOVABLE, accesses, conflict, constant_indices, may_exit, own_accesses
from pyir.passes.definition import REGISTER_PASS


def _hoist(loop: Op) -> int:
    body = loop.regions[0]
    # What may fault moves only if the first trip would have run it anyway.
    always_runs = bool(constant_indices(loop)) and not may_exit(loop)
    has_barrier = any(op.definition.effects.barrier for op in loop.walk())
    writes = {access for access in accesses(loop) if access.writes}

    def is_movable(op: Op) -> bool:
        effects = op.definition.effects
        if op.regions or effects.convergent or effects.writes or op.definition.traits & IMMOVABLE:
            return False
        if effects.pure:
            return always_runs or not op.definition.may_fault(op)
        overwritten = any(conflict(read, write) for read in own_accesses(op) for write in writes)
        return always_runs and not has_barrier and not overwritten

    moved = 0
    for op in body:
        if all(operand.region is not body for operand in op.operands) and is_movable(op):
            op.move_before(loop)
            moved += 1
    return moved


@REGISTER_PASS("licm")
def licm(kernel: Kernel) -> int:
    """Move out of each loop what gives the same result in every trip, loads of unwritten memory included."""
    loops = [op for op in kernel.walk() if op.has(Trait.LOOP)]
    return sum(_hoist(loop) for loop in reversed(loops))

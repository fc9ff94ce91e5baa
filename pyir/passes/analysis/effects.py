"""An op's effects, those of the ops nested in it included."""

from __future__ import annotations

from pyir.ir import Op, Trait
from pyir.ir.interfaces import Exit, Terminator, Yield
from pyir.registry import OpDef

IMMOVABLE = frozenset({Trait.ALLOCATES, Trait.ANCHORED})
"""Pure ops with one of these traits are still not interchangeable."""


def is_pinned(definition: OpDef) -> bool:
    """Whether such an op stays where it is, and stands for no other, however pure it is."""
    return bool(definition.traits & IMMOVABLE) or Terminator in definition.interfaces


def is_removable(op: Op) -> bool:
    """Whether only its results show that `op` ran."""
    if op.implements(Terminator) or op.has(Trait.ANCHORED):
        return False
    effects = op.definition.effects
    if effects.unknown or effects.writes or effects.barrier:
        return False
    return all(inner.implements(Yield) or is_removable(inner) for region in op.regions for inner in region)


def is_plain_barrier(op: Op) -> bool:
    """Whether `op` does nothing but wait for other threads."""
    effects = op.definition.effects
    does_more = effects.reads or effects.writes or op.results or op.regions
    is_special = op.has(Trait.THREAD_FENCE) or op.has(Trait.ASYNCHRONOUS)
    return effects.barrier and not (does_more or is_special)


def is_block_barrier(op: Op) -> bool:
    return is_plain_barrier(op) and not op.has(Trait.WAVE_FENCE)


def is_convergent(op: Op) -> bool:
    """Whether it matters which lanes run `op` together."""
    return any(inner.definition.effects.convergent and not inner.implements(Exit) for inner in op.walk())


def may_exit(op: Op) -> bool:
    """Whether some thread may end inside `op`."""
    return any(inner.implements(Exit) for inner in op.walk())

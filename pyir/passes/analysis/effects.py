"""An op's effects, those of the ops nested in it included."""

from __future__ import annotations

from pyir.ir import Op, Trait

IMMOVABLE = frozenset({Trait.ALLOCATES, Trait.ANCHORED, Trait.YIELD})
"""Pure ops with one of these traits are still not interchangeable."""


def is_removable(op: Op) -> bool:
    """Whether only its results show that `op` ran."""
    if op.has(Trait.YIELD) or op.has(Trait.ANCHORED):
        return False
    effects = op.definition.effects
    if effects.unknown or effects.writes or effects.barrier:
        return False
    return all(inner.has(Trait.YIELD) or is_removable(inner) for region in op.regions for inner in region)


def is_convergent(op: Op) -> bool:
    """Whether it matters which lanes run `op` together."""
    return any(inner.definition.effects.convergent and not inner.has(Trait.EXIT) for inner in op.walk())


def may_exit(op: Op) -> bool:
    """Whether some thread may end inside `op`."""
    return any(inner.has(Trait.EXIT) for inner in op.walk())

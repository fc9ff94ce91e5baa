"""Which memory an op touches, and whether two accesses can meet.

Pointers are never computed, selected or carried, so each access names a parameter or an allocation directly.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import attrs

from pyir.ir import DataType, Kernel, MemoryType, Op, PtrType, Trait, Value
from pyir.passes.analysis.linear import Linear, linear_form


@attrs.frozen
class Access:
    """A read or a write of `memory`, which is None when it could be any. Plain accesses know where."""

    memory: Value | None
    writes: bool
    index: Value | None = None
    type: DataType | None = None

    @functools.cached_property
    def position(self) -> Linear:
        """The index as a sum. Kept, since a pass compares each access with many others."""
        assert self.index is not None
        return linear_form(self.index)


_ANYTHING = (Access(None, writes=True),)


def own_accesses(op: Op) -> Iterable[Access]:
    """What `op` itself reads and writes."""
    effects = op.definition.effects
    if effects.pure or op.has(Trait.EXIT):
        return ()
    if effects.unknown:
        return _ANYTHING
    if op.has(Trait.LOAD) or op.has(Trait.STORE):
        type = op.operands[2].type if op.has(Trait.STORE) else op.result.type
        assert isinstance(type, DataType)
        return (Access(op.operands[0], op.has(Trait.STORE), op.operands[1], type),)
    return [
        Access(value, writes)
        for arg, value in op.definition.named_operands(op)
        for writes, names in ((False, effects.reads), (True, effects.writes))
        if arg.name in names
    ]


def accesses(op: Op) -> list[Access]:
    """What `op` and the ops nested in it read and write."""
    return [access for inner in op.walk() for access in own_accesses(inner)]


def may_alias(first: Value | None, second: Value | None) -> bool:
    """Whether two pointers or buffers can name the same bytes."""
    if first is None or second is None or first is second:
        return True
    if not (isinstance(first.type, MemoryType) and isinstance(second.type, MemoryType)):
        return True  # a dialect's own handle could refer to anything
    if not (isinstance(first.type, PtrType) and isinstance(second.type, PtrType)):
        return not all(value.op is None or value.op.has(Trait.ALLOCATES) for value in (first, second))
    params = [value.region.kernel.param_of(value) if value.region else None for value in (first, second)]
    return None in params or not any(param and param.noalias for param in params)


def conflict(first: Access, second: Access, *, same_thread: bool = False) -> bool:
    """Whether the order of two accesses can matter.

    With `same_thread`, both are made by one thread with the same values in scope (not in different trips of
    a loop), so indices that differ by a constant can be told apart.
    """
    if not (first.writes or second.writes) or not may_alias(first.memory, second.memory):
        return False
    return not (same_thread and first.memory is second.memory and _apart(first, second))


def _apart(first: Access, second: Access) -> bool:
    if first.index is None or second.index is None or first.type is None or second.type is None:
        return False
    if first.type.element.nbytes != second.type.element.nbytes or first.index.type != second.index.type:
        return False
    if first.position.terms != second.position.terms:
        return False
    modulus = 1 << first.index.type.element.bits
    gap = (second.position.offset - first.position.offset) % modulus
    return first.type.lanes <= gap <= modulus - second.type.lanes


def written_params(kernel: Kernel) -> list[bool]:
    """For each parameter, whether the kernel may write through it."""
    written = {access.memory for op in kernel.walk() for access in own_accesses(op) if access.writes}
    anything = any(memory is None or not isinstance(memory.type, MemoryType) for memory in written)
    return [
        isinstance(param.type, PtrType) and (value in written or (anything and not param.readonly))
        for param, value in zip(kernel.params, kernel.body.args, strict=True)
    ]

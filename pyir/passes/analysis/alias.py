"""Which memory an op touches, and whether two accesses can meet.

Pointers are never selected or carried, and a view names its source, so each access leads to a parameter or an
allocation: its root.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import attrs

from pyir.ir import DataType, Kernel, MemoryType, Op, PtrType, SmemType, Trait, Value
from pyir.ir.interfaces import Exit, MemoryAccess, ViewLike
from pyir.ir.interfaces.memory import ordering_of
from pyir.ir.variables import renamed
from pyir.passes.analysis.linear import Linear, known_multiple, linear_form

_VIEWS_FOLLOWED = 16  # bounds the work on a long chain of views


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

    @functools.cached_property
    def root(self) -> Value | None:
        return None if self.memory is None else root_of(self.memory)

    @functools.cached_property
    def first_byte(self) -> Linear | None:
        """Where in its root the access starts, if it and every view on the way know."""
        if self.memory is None or self.index is None or self.type is None:
            return None
        start, memory = linear_form(self.index, exact=True).times(self.type.element.nbytes), self.memory
        for _ in range(_VIEWS_FOLLOWED):
            if (view := ViewLike.of(memory.op)) is None:
                return start
            memory, offset = view.source(), view.offset()
            if offset is None or not isinstance(memory.type, MemoryType):
                break
            elements = Linear({}, offset) if isinstance(offset, int) else linear_form(offset, exact=True)
            start = start.plus(elements.times(memory.type.element.nbytes))
        return None


_ANYTHING = (Access(None, writes=True),)
_BY_OTHERS = Access(None, writes=True)  # at a release or an acquire, what other threads do counts as the op's own


def own_accesses(op: Op) -> Iterable[Access]:
    """What `op` itself reads and writes."""
    effects = op.definition.effects
    if effects.pure or op.implements(Exit):
        return ()
    if (plain := MemoryAccess.of(op)) is not None:
        return (Access(plain.memory(), bool(effects.writes), plain.index(), plain.type()),)
    named = [
        Access(value, writes)
        for arg, value in op.definition.named_operands(op)
        for writes, names in ((False, effects.reads), (True, effects.writes))
        if arg.name in names and not isinstance(value.type, DataType)  # an operand may be memory or registers
    ]
    if ordering_of(op) != "relaxed":
        return [*named, _BY_OTHERS]
    return _ANYTHING if effects.unknown else named


def accesses(op: Op) -> list[Access]:
    """What `op` and the ops nested in it read and write."""
    return [access for inner in op.walk() for access in own_accesses(inner)]


def root_of(value: Value, known: dict[Value, Value] | None = None) -> Value:
    """The memory that `value` is a view of; anything else is itself. `known` remembers answers between calls."""
    known, views = {} if known is None else known, []
    while value not in known and (view := ViewLike.of(value.op)) is not None:
        if value is not view.op.results[0] or renamed(value) is not None:
            break  # another name of a variable leads to no memory
        views.append(value)
        value = view.source()
    root = known.get(value, value)
    known.update(dict.fromkeys(views, root))
    return root


def through_views(memory: Value) -> tuple[Value, int]:
    """What `memory` is a view of, and a number of bytes that divides its distance from there."""
    step = 0
    while (view := ViewLike.of(memory.op)) is not None:
        memory, offset = view.source(), view.offset()
        if not isinstance(memory.type, MemoryType):
            return memory, 1
        elements = 1 if offset is None else offset if isinstance(offset, int) else known_multiple(offset)
        step = math.gcd(step, elements * memory.type.element.nbytes)
    return memory, step


def is_distinct_object(root: Value) -> bool:
    """Whether no other root names its bytes: an allocation, or a `noalias` parameter."""
    if not isinstance(root.type, MemoryType):
        return False  # a dialect's own handle could refer to anything
    if root.op is not None:
        return root.op.has(Trait.ALLOCATES)
    param = root.region.kernel.param_of(root) if root.region else None
    return param is not None and param.noalias


def _is_param(value: Value) -> bool:
    return value.op is None and value.region is not None and value.region.owner is None


def may_alias(first: Value | None, second: Value | None) -> bool:
    """Whether two pointers or buffers can name the same bytes."""
    if first is None or second is None:
        return True
    roots = root_of(first), root_of(second)
    if roots[0] is roots[1] or not all(isinstance(root.type, MemoryType) for root in roots):
        return True
    if isinstance(roots[0].type, PtrType) != isinstance(roots[1].type, PtrType):
        return False
    distinct = [is_distinct_object(root) for root in roots]
    return not (all(distinct) or (any(distinct) and all(map(_is_param, roots))))


def conflict(first: Access, second: Access, *, same_thread: bool = False) -> bool:
    """Whether the order of two accesses can matter.

    With `same_thread`, both are made by one thread with the same values in scope (not in different trips of
    a loop), so indices that differ by a constant can be told apart.
    """
    if not (first.writes or second.writes) or not may_alias(first.root, second.root):
        return False
    if not same_thread or first.memory is None or second.memory is None:
        return True
    if first.memory is second.memory:
        return not _apart(first, second)
    return first.root is not second.root or not _apart_in_root(first, second)


def _apart_in_root(first: Access, second: Access) -> bool:
    one, other = first.first_byte, second.first_byte
    if one is None or other is None or first.type is None or second.type is None or one.terms != other.terms:
        return False
    return first.type.nbytes <= (other.offset - one.offset) % 2**64 <= 2**64 - second.type.nbytes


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


def _is_traceable(root: Value) -> bool:
    return isinstance(root.type, SmemType) or (isinstance(root.type, PtrType) and _is_param(root))


def written_params(kernel: Kernel) -> list[bool]:
    """For each parameter, whether the kernel may write through it."""
    own = (access for op in kernel.walk() for access in own_accesses(op) if access is not _BY_OTHERS)
    named = {access.memory for access in own if access.writes}
    roots: dict[Value, Value] = {}
    written = {None if memory is None else root_of(memory, roots) for memory in named}
    anything = any(root is None or not _is_traceable(root) for root in written)
    return [
        isinstance(param.type, PtrType) and (value in written or (anything and not param.readonly))
        for param, value in zip(kernel.params, kernel.body.args, strict=True)
    ]

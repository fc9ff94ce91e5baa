"""Sets of reads and writes that join and compare in constant time, for passes that need no indices."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import attrs

from pyir.ir import Kernel, Op, PtrType, Trait, Value
from pyir.ir.variables import is_variable
from pyir.passes.analysis.alias import Access, is_distinct_object, own_accesses, root_of

_ANYTHING = -1
_PLAIN_POINTERS = 1


@attrs.frozen
class Footprint:
    """A bit for each class of memory. Memory of two classes never overlaps."""

    reads: int = 0
    writes: int = 0

    def __or__(self, other: Footprint) -> Footprint:
        return self if other is NOTHING else Footprint(self.reads | other.reads, self.writes | other.writes)

    def conflicts_with(self, other: Footprint) -> bool:
        """Whether one writes what the other may touch."""
        return bool(self.writes & (other.reads | other.writes) or other.writes & self.reads)


NOTHING = Footprint()


class Footprints:
    """The footprints of one kernel's ops."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._classes: dict[Value | None, int] = {None: _ANYTHING}
        self._roots: dict[Value, Value] = {}
        for param, value in zip(kernel.params, kernel.body.args, strict=True):
            if isinstance(param.type, PtrType) and not param.noalias:
                self._classes[value] = _PLAIN_POINTERS

    def _class_of(self, memory: Value | None) -> int:
        classes = self._classes
        if memory is not None and memory not in classes:
            root = memory if is_variable(memory) else root_of(memory, self._roots)  # a variable itself may change
            if root not in classes:
                classes[root] = 1 << len(classes) if is_distinct_object(root) else _ANYTHING
            classes[memory] = classes[root]
        return classes[memory]

    @functools.cached_property
    def _asynchronous(self) -> list[Access]:
        return [access for op in self._kernel.walk() if op.has(Trait.ASYNCHRONOUS) for access in own_accesses(op)]

    def _accesses(self, op: Op) -> Iterable[Access]:
        """An asynchronous access may happen as late as any fence that could wait for it."""
        return [*own_accesses(op), *self._asynchronous] if op.has(Trait.THREAD_FENCE) else own_accesses(op)

    def of(self, ops: Iterable[Op]) -> Footprint:
        """What `ops` themselves read and write."""
        reads = writes = 0
        for access in (access for op in ops for access in self._accesses(op)):
            if access.writes:
                writes |= self._class_of(access.memory)
            else:
                reads |= self._class_of(access.memory)
        return Footprint(reads, writes) if reads or writes else NOTHING

"""Interfaces of ops that touch memory or refer to it."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

from pyir.ir.errors import DeduceError
from pyir.ir.interfaces.base import Interface
from pyir.ir.types import I1, I32, I64, DataType, MemoryType

if TYPE_CHECKING:
    from pyir.ir.graph import Op, Value
    from pyir.registry.definition import OpDef

ORDERINGS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
ACQUIRING, RELEASING = ("acquire", "acq_rel", "seq_cst"), ("release", "acq_rel", "seq_cst")


def natural_alignment(type: DataType) -> int:
    """The largest power of two, up to 16, that divides its size."""
    return min(type.nbytes & -type.nbytes, 16)


class MemoryAccess(Interface):
    """A plain load or store: it moves consecutive elements unchanged, and does nothing else."""

    @abc.abstractmethod
    def memory(self) -> Value:
        """A pointer or an LDS buffer."""

    @abc.abstractmethod
    def index(self) -> Value:
        """Where it starts, in elements of the accessed scalar type."""

    def stored(self) -> Value | None:
        """What a store writes. A load has None, and gives what it reads as its result."""
        return None

    def mask(self) -> Value | None:
        """Threads where it is false touch no memory."""
        return None

    def fallback(self) -> Value | None:
        """What a load gives where the mask is false; None for zero."""
        return None

    def alignment(self) -> int:
        """The bytes to which the op promises that its address is aligned."""
        return self.type().element.nbytes

    def promise_alignment(self, nbytes: int) -> bool:
        """Make that promise instead, if the op can."""
        return False

    def any_wins(self) -> bool:
        """Whether threads may store different values in one cell."""
        return False

    def type(self) -> DataType:
        type = (self.op.result if (stored := self.stored()) is None else stored).type
        if not isinstance(type, DataType):
            raise DeduceError(f"a plain access moves a scalar or a vector, not {type}")
        return type

    @classmethod
    def unfit(cls, definition: OpDef) -> str | None:
        effects = definition.effects
        is_plain = len(effects.reads) + len(effects.writes) == 1 and not (effects.barrier or definition.regions)
        return None if is_plain else "the one operand that it reads, or the one that it writes"

    def check(self) -> None:
        memory, index, stored, mask = self.memory(), self.index(), self.stored(), self.mask()
        self._require_operands("memory, index, stored value and mask", [memory, index, stored, mask, self.fallback()])
        if not isinstance(memory.type, MemoryType) or index.type not in (I32, I64):
            raise DeduceError(f"a plain access takes memory and an i32 or i64, got {memory.type} and {index.type}")
        if mask is not None and mask.type is not I1:
            raise DeduceError(f"the mask of a plain access is an i1, got {mask.type}")
        is_store = bool(self.op.definition.effects.writes)
        if is_store != (stored is not None) or len(self.op.results) != (not is_store):
            raise DeduceError("a load gives one result, and a store has a stored value and gives none")
        self.type()


class Ordered(Interface):
    """An atomic access or a fence. Unless it is relaxed, no access of its thread moves across it."""

    @abc.abstractmethod
    def ordering(self) -> str:
        """relaxed, acquire, release, acq_rel or seq_cst."""

    @classmethod
    def unfit(cls, definition: OpDef) -> str | None:
        return "effects other than pure=True" if definition.effects.pure else None


def ordering_of(op: Op) -> str:
    """How `op` orders its thread's other accesses, barriers apart."""
    ordered = Ordered.of(op)
    return "relaxed" if ordered is None else ordered.ordering()


class ViewLike(Interface):
    """An op whose first result refers to the memory, or the variable, that its source does."""

    @abc.abstractmethod
    def source(self) -> Value: ...

    def offset(self) -> Value | int | None:
        """How many of the source's elements further on the result begins; None if that is not known."""
        return None

    def check(self) -> None:
        self._require_operands("source", [self.source()])
        if not self.op.results:
            raise DeduceError("a view needs a result")

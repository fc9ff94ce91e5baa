"""What an op declares about itself, so that passes need not know its name."""

from __future__ import annotations

import enum

import attrs


@attrs.frozen
class Effects:
    """What running an op does besides giving its results. `reads` and `writes` name operands."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    barrier: bool = False
    convergent: bool = False
    unknown: bool = False
    pure: bool = attrs.field(init=False)

    @pure.default
    def _is_pure(self) -> bool:
        return not (self.reads or self.writes or self.barrier or self.unknown)

    def __str__(self) -> str:
        if self.unknown:
            return "undeclared"
        parts = ["pure"] if self.pure else []
        parts += [f"reads {name}" for name in self.reads] + [f"writes {name}" for name in self.writes]
        parts += ["barrier"] * self.barrier + ["convergent"] * self.convergent
        return ", ".join(parts)


class Trait(enum.StrEnum):
    """A property that any op may have, and that asks nothing more of it. What needs answers is an interface."""

    COMMUTATIVE = "commutative"  # the first two operands may swap
    ELEMENTWISE = "elementwise"  # on vectors, works lane by lane
    HOST = "host"  # stands in a program, and in no kernel
    PARTWISE = "partwise"  # only moves values, so on a type with parts it works part by part
    BY_VALUE = "by_value"  # its integers' signs matter, so a Python number must not wrap to become an operand
    RAW_BITS = "raw_bits"  # can show a NaN's sign or payload, which arithmetic does not fix
    ANCHORED = "anchored"  # has no effect, yet is never removed, merged or moved
    MAY_FAULT = "may_fault"  # undefined for some operands, so never run speculatively
    SPECULATABLE = "speculatable"  # defined for all operands, which is otherwise not assumed of an expansion
    ALLOCATES = "allocates"  # each instance is a new object, so two never merge
    ASYNCHRONOUS = "asynchronous"  # its accesses may go on after it, until some other op waits for them
    THREAD_FENCE = "thread_fence"  # a barrier of one thread only, at which it may wait for asynchronous accesses
    STAGGERED = "staggered"  # a barrier that whole waves may skip, so that it meets the others' next one
    WAVE_FENCE = "wave_fence"  # a barrier among the lanes of one wave only

    # Released names that `pyir.compat.traits` turns into interfaces. Nothing else reads them.
    SUM, DIFFERENCE, PRODUCT, LEFT_SHIFT = "sum", "difference", "product", "left_shift"
    CONSTANT, CONVERSION, THREAD_INDEX, LOAD, STORE = "constant", "conversion", "thread_index", "load", "store"
    BRANCH, LOOP, YIELD, EXIT = "branch", "loop", "yield", "exit"


class Uniformity(enum.IntEnum):
    """How widely threads agree on a value. Combining values takes the maximum."""

    BLOCK = 0
    WAVE = 1
    VARYING = 2

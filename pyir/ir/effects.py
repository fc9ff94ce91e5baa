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
    """A property that passes look for."""

    COMMUTATIVE = "commutative"  # the first two operands may swap
    ELEMENTWISE = "elementwise"  # on vectors, works lane by lane
    SUM = "sum"  # this and the next three: wrapping integer arithmetic on two operands
    DIFFERENCE = "difference"
    PRODUCT = "product"
    LEFT_SHIFT = "left_shift"
    BY_VALUE = "by_value"  # its integers' signs matter, so a Python number must not wrap to become an operand
    CONVERSION = "conversion"  # keeps its operand's value wherever the new type can hold it
    THREAD_INDEX = "thread_index"  # its result is below the block size
    RAW_BITS = "raw_bits"  # can show a NaN's sign or payload, which arithmetic does not fix
    ANCHORED = "anchored"  # has no effect, yet is never removed, merged or moved
    MAY_FAULT = "may_fault"  # undefined for some operands, so never run speculatively
    CONSTANT = "constant"  # its `value` attribute is its result
    ALLOCATES = "allocates"  # each instance is a new object, so two never merge
    LOAD = "load"  # a plain load: operands ptr, index, [mask], [other]
    STORE = "store"  # a plain store: operands ptr, index, value, [mask]
    WAVE_FENCE = "wave_fence"  # a barrier among the lanes of one wave only
    BRANCH = "branch"  # runs its first region where its operand is true, else its second
    LOOP = "loop"  # operands lower, upper, step, then the carried values
    YIELD = "yield"  # ends a region and gives the enclosing op its values
    EXIT = "exit"  # ends the thread


class Uniformity(enum.IntEnum):
    """How widely threads agree on a value. Combining values takes the maximum."""

    BLOCK = 0
    WAVE = 1
    VARYING = 2

"""A thread's share of a register: 4 consecutive bytes on wave64 and 8 on wave32.

A share is a vector, or a scalar if it holds one lane. A thread's share of a mask is one condition for each
of those bytes. Conditions known while lowering are Python bools, so a constant mask builds nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from pyir.ir import I1, U8, U32, DataType, ScalarType, Value, VectorType
from pyir.ops.runs import packed, run_of, unpacked
from pyir.ops.values import select
from pyir.ops.vector import pack
from pyir.ops.vf.types import BLOCK_BYTES, REGISTER_BYTES, SIGNED, UNSIGNED

if TYPE_CHECKING:
    from pyir.passes.parts.builder import ExpansionBuilder

Condition: TypeAlias = Value | bool
Conditions: TypeAlias = tuple[Condition, ...]


def data_type(value: Value) -> DataType:
    assert isinstance(value.type, DataType)
    return value.type


def as_condition(value: Value) -> Condition:
    return value if (constant := value.constant) is None else bool(constant.bits)


def both(first: Condition, second: Condition) -> Condition:
    if isinstance(first, bool):
        return first and second
    return (second and first) if isinstance(second, bool) else first & second


def either(first: Condition, second: Condition) -> Condition:
    if isinstance(first, bool):
        return first or second
    return (second or first) if isinstance(second, bool) else first | second


def negated(condition: Condition) -> Condition:
    return not condition if isinstance(condition, bool) else ~condition


def differ(first: Condition, second: Condition) -> Condition:
    for known, other in ((first, second), (second, first)):
        if isinstance(known, bool):
            return negated(other) if known else other
    return first ^ second


def all_of(conditions: Iterable[Condition]) -> Condition:
    return functools.reduce(both, dict.fromkeys(conditions))


def any_of(conditions: Iterable[Condition]) -> Condition:
    return functools.reduce(either, dict.fromkeys(conditions))


def always(conditions: Iterable[Condition]) -> bool:
    return all(condition is True for condition in conditions)


class Shares:
    """Builds and takes apart shares. `thread` is the thread's index in its wave, and `size` a share's bytes."""

    def __init__(self, b: ExpansionBuilder, threads: int) -> None:
        self.b = b
        self.threads = threads
        self.size = REGISTER_BYTES // threads
        self.block_threads = BLOCK_BYTES // self.size

    @property
    def thread(self) -> Value:
        return self.b.lane_id()

    @property
    def speaks(self) -> Condition:
        """Whether this thread stores its share."""
        return True

    def shuffle(self, value: Value, thread: Value) -> Value:
        return self.b.warp_shuffle(value, thread)

    def of_thread(self, value: Value, thread: int) -> Value:
        read: Value = self.b.read_lane(value, thread)
        return read

    def ballot(self, condition: Condition) -> Value:
        """An i64 with a bit for each thread."""
        votes: Value = self.b.ballot(self.as_value(condition))
        return votes

    def reduce(self, value: Value, combine: str, width: int | None) -> Value:
        """Over each run of `width` threads, or over all."""
        return self.b.wave_reduce(value, combine, width=width)

    @property
    def block(self) -> Value:
        """Which of the register's 32-byte blocks this thread's share lies in."""
        return self.b.lshr(self.thread, self.block_threads.bit_length() - 1)

    def count(self, dtype: ScalarType) -> int:
        """The lanes in a share."""
        return self.size // dtype.nbytes

    def filled(self, number: float, dtype: ScalarType) -> Value:
        return self.b.const(number, run_of(dtype, self.count(dtype)))

    def split(self, share: Value) -> list[Value]:
        return unpacked(self.b, share)

    def join(self, lanes: Sequence[Value]) -> Value:
        return packed(self.b, lanes)

    def pick(self, share: Value, lanes: Iterable[int], following: Value | None = None) -> Value:
        """Some lanes of `share`, or of `share` and then `following`."""
        lanes = tuple(lanes)
        if isinstance(share.type, VectorType) and len(lanes) > 1:
            return self.b.vector.shuffle(share, following, lanes=lanes)
        every = self.split(share) + ([] if following is None else self.split(following))
        return self.join([every[lane] for lane in lanes])

    def strided(self, share: Value, first: int, step: int) -> Value:
        return share if step == 1 else self.pick(share, range(first, data_type(share).lanes, step))

    def spaced(self, share: Value, first: int, step: int) -> Value:
        """The inverse of `strided`, with zeros between."""
        dtype = share.type.element
        wide = self.b.cast(self.view(share, UNSIGNED[dtype.nbytes]), SIGNED[dtype.nbytes * step])
        return self.view(wide << first * dtype.bits, dtype)

    def zipped(self, first: Value, second: Value) -> Value:
        count = data_type(first).lanes
        return self.pick(first, [i // 2 + i % 2 * count for i in range(2 * count)], second)

    def splat(self, scalar: Value) -> Value:
        return self.join([scalar] * self.count(scalar.type.element))

    def view(self, value: Value, dtype: ScalarType) -> Value:
        """The same bytes as lanes of `dtype`."""
        return self.b.bitcast(value, run_of(dtype, data_type(value).nbytes // dtype.nbytes))

    def as_integer(self, share: Value) -> Value:
        return self.view(share, SIGNED[self.size])

    def as_value(self, condition: Condition) -> Value:
        return self.b.const(condition, I1) if isinstance(condition, bool) else condition

    def choose(self, conditions: Conditions, taken: Value, other: Value | float = 0) -> Value:
        """Lane by lane, `taken` where its condition holds."""
        if always(conditions):
            return taken
        other = other if isinstance(other, Value) else self.b.const(other, taken.type)
        if len(set(conditions)) > 1:
            return self.b.select(self.join([self.as_value(condition) for condition in conditions]), taken, other)
        return other if conditions[0] is False else self.b.select(conditions[0], taken, other)

    def where_active(self, share: Value, active: Conditions) -> Value:
        """`share`, or what it was chosen from under these very conditions, so that a chain of ops zeroes once."""
        op = share.op
        if op is None or op.definition is not select:
            return share
        cond = op.operands[0]
        chosen = cond.op.operands if cond.op is not None and cond.op.definition is pack else [cond] * len(active)
        return op.operands[1] if tuple(map(as_condition, chosen)) == active else share

    def lane_indices(self, dtype: ScalarType) -> list[Value]:
        """Where in the register each lane of this share lies."""
        count = self.count(dtype)
        first = self.b.mul(self.thread, count, no_overflow=True)
        return [self.b.add(first, lane, no_overflow=True) for lane in range(count)]

    def first_lanes(self, limit: Value | int, dtype: ScalarType) -> Conditions:
        """Which lanes are among the register's first `limit`, which counts as a u32."""
        count = self.count(dtype)
        if isinstance(limit, Value):
            if limit.constant is None:
                return tuple(self.b.cast(index, U32) < self.b.cast(limit, U32) for index in self.lane_indices(dtype))
            limit = int(limit.constant.value) % 2**32
        # Lanes that are active in the same threads get the same condition, which lets accesses stay wide.
        threads = [-((lane - limit) // count) for lane in range(count)]
        tests = {n: n >= self.threads or (n > 0 and self.thread < n) for n in dict.fromkeys(threads)}
        return tuple(tests[n] for n in threads)

    def bits_of(self, integer: Value, positions: Iterable[int]) -> Conditions:
        return tuple(self.b.cmp_ne(integer & 1 << position, 0) for position in positions)

    def mask_as_bytes(self, bits: Conditions) -> Value:
        """A mask as a share of 0 and 1 bytes, which can move like any register."""
        return self.join([self.b.cast(self.as_value(bit), U8) for bit in bits])

    def bytes_as_mask(self, share: Value) -> Conditions:
        return tuple(self.split(self.b.cmp_ne(self.view(share, U8), 0)))

    def require(self, condition: Condition, message: str, shown: Value | None = None) -> None:
        """Have the simulator report `message` where `condition` is false."""
        if condition is not True:
            self.b.sim.require(self.as_value(condition), shown, message=message)

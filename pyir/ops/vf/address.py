"""How the threads of a wave read and write their parts of a tile."""

from __future__ import annotations

from collections.abc import Iterator

from pyir.ir import I64, DataType, DeduceError, ScalarType, Type, Value
from pyir.ops.runs import run_of
from pyir.ops.vf.shares import Condition, Conditions, all_of, any_of, both, data_type
from pyir.ops.vf.types import BLOCK_BYTES, CursorType
from pyir.ops.vf.wave import Variable, Wave


def check_access(tile: Type, *, advances: bool, cause: str = "post_update") -> None:
    if advances and not isinstance(tile, CursorType):
        raise DeduceError(f"{cause} advances a cursor, so operand tile must be b.vf.Cursor(tile, offset), got {tile}")


def any_in_block(wave: Wave, conditions: Conditions) -> Condition:
    """Whether a condition holds in any thread of this one's 32-byte block."""
    own = any_of(conditions)
    if isinstance(own, bool):
        return own
    b = wave.b
    votes = b.lshr(wave.ballot(own), b.cast(wave.thread & -wave.block_threads, I64))
    return b.cmp_ne(votes & (1 << wave.block_threads) - 1, 0)


class Address:
    """A wave-uniform place in a tile, promised to be a multiple of `align` bytes.

    Accesses name each thread's `start`, which counts elements of the accessed dtype from that place and must be
    a multiple of the number of elements accessed.
    """

    def __init__(
        self, wave: Wave, tile: Variable | Value, offset: Value | None = None, align: int = BLOCK_BYTES
    ) -> None:
        self.wave, self.b = wave, wave.b
        self.memory, self.offset = wave.position(tile)
        if offset is not None:
            self.offset += wave.b.cast(offset, I64)
        self.element = self.memory.type.element
        self.align = max(align, self.element.nbytes)
        if self.align > self.element.nbytes:
            message = f"misaligned access: {wave.op.name} needs a multiple of {align} bytes, but its offset is {{}}"
            byte = self.offset * self.element.nbytes
            wave.require(self.b.cmp_eq(byte & align - 1, 0), message, byte)

    def _access(self, start: Value, type: DataType) -> tuple[Value, DataType, int]:
        """The index, type and alignment of an access, in a unit that divides both element sizes."""
        b, dtype = self.b, type.element
        unit = dtype if dtype.nbytes <= self.element.nbytes else self.element
        own = start if unit is dtype else b.mul(start, dtype.nbytes // unit.nbytes, no_overflow=True)
        index = self.offset * (self.element.nbytes // unit.nbytes) + b.cast(own, I64)
        return index, run_of(unit, type.nbytes // unit.nbytes), min(self.align, type.nbytes)

    def _groups(self, start: Value, count: int, active: Conditions) -> Iterator[tuple[Value, range, Condition]]:
        size = count // len(active)
        for group, condition in enumerate(active):
            yield self.b.add(start, group * size, no_overflow=True), range(group * size, (group + 1) * size), condition

    def load(self, start: Value, dtype: ScalarType, count: int, active: Conditions = (True,)) -> Value:
        """`count` elements, in equal groups that each have a condition. Inactive ones are 0 and touch no memory."""
        b, wave, type = self.b, self.wave, run_of(dtype, count)
        if len(set(active)) == 1:
            index, unit_type, align = self._access(start, type)
            mask = None if active[0] is True else wave.as_value(active[0])
            return b.bitcast(b.memref.load(self.memory, index, mask, type=unit_type, align=align), type)
        # Only a thread on the edge of a mask pays for narrow accesses.
        branch = b.scf_if_else(wave.as_value(all_of(active)))
        with branch as (whole, ragged):
            with whole:
                b.scf_yield(self.load(start, dtype, count))
            with ragged:
                groups = self._groups(start, count, active)
                parts = [self.load(first, dtype, len(lanes), (condition,)) for first, lanes, condition in groups]
                b.scf_yield(wave.join([lane for part in parts for lane in wave.split(part)]))
        loaded: Value = branch.results[0]
        return loaded

    def store(self, start: Value, value: Value, active: Conditions = (True,), *, any_wins: bool = False) -> None:
        """The inverse of `load`."""
        b, wave = self.b, self.wave
        if len(set(active)) == 1:
            index, unit_type, align = self._access(start, data_type(value))
            stores = both(active[0], wave.speaks)
            mask = None if stores is True else wave.as_value(stores)
            b.memref.store(self.memory, index, b.bitcast(value, unit_type), mask, align=align, any_wins=any_wins)
            return
        with b.scf_if_else(wave.as_value(all_of(active))) as (whole, ragged):
            with whole:
                self.store(start, value)
            with ragged:
                for first, lanes, condition in self._groups(start, data_type(value).lanes, active):
                    self.store(first, wave.pick(value, lanes), (condition,))

    def load_dense(self, dtype: ScalarType, count: int, active: Conditions = (True,)) -> Value:
        """`count` elements for each thread, one thread after another."""
        return self.load(self.b.mul(self.wave.thread, count, no_overflow=True), dtype, count, active)

    def store_dense(self, value: Value, active: Conditions) -> None:
        self.store(self.b.mul(self.wave.thread, data_type(value).lanes, no_overflow=True), value, active)

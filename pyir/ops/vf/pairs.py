"""64-bit lanes on wave64, where a lane lies in two threads.

For an op on such lanes, each pair of threads acts as one thread of a wave32. Both see the pair's 8 bytes and compute
the same; then each keeps its own half. So no op's lowering knows of pairs.
"""

from __future__ import annotations

from pyir.ir import I32, I64, Value
from pyir.ops.vf.shares import Condition, Conditions
from pyir.ops.vf.types import MaskType, RegisterType, held_as
from pyir.ops.vf.wave import Wave


class PairedWave(Wave):
    @property
    def thread(self) -> Value:
        return self.b.lshr(self.b.lane_id(), 1)

    @property
    def speaks(self) -> Value:
        return self.b.cmp_eq(self.b.lane_id() & 1, 0)

    def shuffle(self, value: Value, thread: Value) -> Value:
        return super().shuffle(value, thread * 2)

    def of_thread(self, value: Value, thread: int) -> Value:
        return super().of_thread(value, thread * 2)

    def ballot(self, condition: Condition) -> Value:
        b, lane = self.b, self.b.lane_id()
        vote = self.shuffle(b.cast(self.as_value(condition), I32), lane & (self.threads - 1))
        return super().ballot(b.cmp_ne(vote, 0) & (lane < self.threads))

    def reduce(self, value: Value, combine: str, width: int | None) -> Value:
        once = self.choose((self.speaks,), value) if combine == "sum" else value
        return super().reduce(once, combine, width and 2 * width)

    def seen(self, held: Conditions, variable: Value) -> Conditions:
        b, is_low = self.b, self.speaks
        if isinstance(variable.type, MaskType):
            return tuple(self._bit_of(half, bit) for half in (0, 1) for bit in held)
        if not isinstance(variable.type, RegisterType):
            return held
        own = self.view(self.as_value(held[0]), I32)
        other = b.warp_shuffle_xor(own, 1)
        halves = [b.select(is_low, own, other), b.select(is_low, other, own)]
        return (self.view(self.join(halves), variable.type.dtype),)

    def _bit_of(self, half: int, bit: Condition) -> Condition:
        """What `bit` is in the pair's first or second thread."""
        if isinstance(bit, bool):
            return bit
        b = self.b
        return b.cmp_ne(b.lshr(b.ballot(bit), b.cast(self.thread * 2 + half, I64)) & 1, 0)

    def held(self, seen: Conditions, variable: Value) -> Conditions:
        if isinstance(variable.type, MaskType):
            half = len(seen) // 2
            return tuple(map(self._own, seen[:half], seen[half:]))
        if not isinstance(variable.type, RegisterType):
            return seen
        own = self._own(*self.split(self.view(self.as_value(seen[0]), I32)))
        return (self.view(self.as_value(own), held_as(variable.type.dtype, self.b.target)),)

    def _own(self, low: Condition, high: Condition) -> Condition:
        return low if low is high else self.b.select(self.speaks, self.as_value(low), self.as_value(high))

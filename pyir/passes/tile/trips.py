"""The trips of a counted loop, as a load sees them that wants to run ahead of its own."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pyir.helpers import IRBuilder
from pyir.ir import I32, I64, Op, Value
from pyir.ir.interfaces import LoopLike
from pyir.ir.variables import makes_object
from pyir.ops.tile.memory import load
from pyir.passes.analysis import accesses, may_alias, may_exit
from pyir.passes.analysis.effects import is_pinned


class Trips:
    """Values are built where the builder stands."""

    def __init__(self, b: IRBuilder, loop: LoopLike) -> None:
        self.b, self.loop = b, loop

    @functools.cached_property
    def _written(self) -> set[Value | None]:
        return {access.memory for access in accesses(self.loop.op) if access.writes}

    def loads(self) -> list[Op]:
        """The loads that every trip runs, and that an earlier trip could run in its place."""
        if self.loop.bounds() is None or may_exit(self.loop.op):
            return []
        return [
            op
            for op in self.loop.body
            if op.definition is load
            and op.attrs["stages"] != 1
            and self._recipe(op.operands) is not None
            and not any(may_alias(op.operands[0], memory) for memory in self._written)
        ]

    def _recipe(self, values: Sequence[Value]) -> list[Op] | None:
        """The body's ops that compute `values`, in order; None if they need more than the index and invariants."""
        body, needed, pending = self.loop.body, set[Op](), list(values)
        while pending:
            value = pending.pop()
            if value.region is not body or value is self.loop.index or value.op in needed:
                continue
            op = value.op
            if op is None or op.regions or not op.definition.effects.pure:
                return None
            if is_pinned(op.definition) or makes_object(op):
                return None
            needed.add(op)
            pending += op.operands
        return [op for op in body if op in needed]

    def values_at(self, index: Value, values: Sequence[Value]) -> list[Value]:
        """What `values`, the operands of one of `loads`, are in the trip with `index`. That trip must exist."""
        copies = {} if self.loop.index is None else {self.loop.index: index}
        for op in self._recipe(values) or ():
            self.b.clone(op, copies)
        return [copies.get(value, value) for value in values]

    def bounds(self) -> Sequence[Value]:
        """The first index, the one before which the loop stops, and the step."""
        bounds = self.loop.bounds() or ()
        type = next((value.type for value in (self.loop.index, *bounds) if isinstance(value, Value)), I32)
        return [self.b.value_of(bound, type) for bound in bounds]

    def limit(self, ahead: int) -> Value:
        """The trip `ahead` after another exists if that one's index is below this. No sum of indices can wrap."""
        b, (lower, upper, step) = self.b, self.bounds()
        if not ahead:
            return upper
        limit = b.smax(b.cast(upper, I64) - ahead * b.cast(step, I64), b.cast(lower, I64))
        narrow: Value = b.cast(limit, lower.type)
        return narrow

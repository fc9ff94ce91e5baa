"""argmax and argmin, and the integer keys that order numbers as NumPy does."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pyir.index.expr import Expr
from pyir.ir import F32, I16, I32, I64, ScalarType, Value
from pyir.ir.types import INT_OF_BITS
from pyir.ops.combine import State, combine_pair
from pyir.ops.tile.types import tile_type
from pyir.passes.tensor.nest import Result
from pyir.passes.tensor.rows.draft import Draft, magnitude
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.reducers import Reducer, folded, limits
from pyir.passes.tensor.rows.tiling import ROWS, RUN, Tiling


def comparable(draft: Draft, x: Value) -> Value:
    """The same numbers, in a type that has comparisons, and 16 bits or more."""
    element = x.type.element
    return x if element.bits > 8 else draft.cast(x, F32 if element.is_float else I16)


def order_key(draft: Draft, x: Value, *, largest: bool) -> Value:
    """Signed integers that are greater where NumPy's argmax or argmin prefers `x`: zeros tie, and NaN wins."""
    x = comparable(draft, x)
    element = x.type.element
    word = INT_OF_BITS[element.bits]
    lowest, bits = limits(word)[0], x if element is word else draft.map("arith.bitcast", x, to=word)
    if not element.is_float:
        key = bits if largest else draft.map("arith.lnot", bits)
        return key if element.is_signed else draft.map("arith.xor", key, lowest)
    sign = draft.map("arith.ashr", bits, word.bits - 1)
    flipped = draft.map("arith.xor", bits, draft.map("arith.lshr", sign, 1))
    key = draft.map("arith.sub", *((flipped, sign) if largest else (sign, flipped)))
    # With the worse infinity moved to the very bottom, the NaNs beyond it wrap round to join those at the top.
    infinity = int(np.array(np.inf, element.dtype).view(word.dtype))
    return draft.map("arith.smin", draft.map("arith.add", key, lowest + infinity), lowest + 2 * infinity + 1)


def key_and_column_types(element: ScalarType, length: Expr, *, is_short: bool) -> list[ScalarType]:
    """One integer if both fit, or else one for each. With `is_short`, a column fits 31 bits."""
    bits = 32 if element.is_storage_only else element.bits
    if bits <= 16 and magnitude(length) <= 2**16:
        return [I32]
    return [I64] if bits <= 32 and is_short else [I64, I64]


class Position(Reducer):
    """argmax and argmin. A thread finds its best element by maxima and comparisons, which cost less than keys.

    The state is that element's key and its inverted column: in one integer if they fit, so that a plain maximum finds
    the first best.
    """

    def __init__(self, draft: Draft, tiling: Tiling, nodes: Sequence[Result], *, is_padded: bool) -> None:
        super().__init__(draft, tiling, nodes, is_padded=is_padded)
        self.largest, source = self.node.op.attrs["kind"] == "argmax", self.node.operands[0].element
        length = self.node.column.extent
        self.types = key_and_column_types(source, length, is_short=draft.type_of(length) is I32)

    def identity(self) -> State:
        return [self.b.const(limits(type)[0], type) for type in self.types]

    def merge(self, first: State, second: State) -> State:
        b = self.b
        if len(first) == 1:
            return [b.smax(first[0], second[0])]
        (x, i), (y, j) = first, second
        keep = (x > y) | b.cmp_eq(x, y) & (i > j)
        return [b.select(keep, x, y), b.select(keep, i, j)]

    def _each(self, combine: str, x: Value, axis: int) -> Value:
        return folded(self.b, [x], lambda p, q: [combine_pair(self.b, combine, p[0], q[0])], axis)[0]

    def _best_along(self, x: Value, places: Value, axis: int, last: int) -> tuple[Value, Value]:
        """The best element and its place. `last` has all the bits that a place may have; a NaN's gets the others."""
        draft, best = self.draft, self._each("max" if self.largest else "min", x, axis)
        if not x.type.element.is_float:
            ranks = draft.map("arith.select", draft.map("arith.cmp", x, best, pred="eq"), places, last)
            return best, self._each("min", ranks, axis)
        ranks = draft.map("arith.select", draft.map("arith.fcmp", x, best, pred="oeq"), places, last)
        is_nan = draft.map("arith.fcmp", x, x, pred="uno")
        rank = self._each("min", draft.map("arith.select", is_nan, draft.map("arith.lor", places, ~last), ranks), axis)
        best = draft.map("arith.select", draft.map("arith.cmp", rank, 0, pred="lt"), math.nan, best)
        return best, draft.map("arith.land", rank, last)

    def start(self, patch: Patch) -> State:
        assert patch.column is not None
        draft, width = self.draft, patch.shape[RUN] // self.tiling.row_width
        x = patch.whole(comparable(draft, patch.values(self.node.operands)[0]))
        if not patch.repeats_exactly and (is_own := draft.holds(patch.column_edge)) is not None:
            worst = (-math.inf, math.inf) if x.type.element.is_float else limits(x.type.element)
            x = draft.map("arith.select", is_own, x, worst[not self.largest])
        column = draft.number(patch.column - patch.run * (width > 1), draft.type_of(self.node.column.extent))
        if self.types == [I32] and draft.b.target.hardware.packed_integers:
            return self._by_keys(patch, x, column, width)
        if width > 1:
            x, within = self._best_along(x, draft.positions(patch.layout, RUN, width), RUN, width - 1)
            column = draft.map("arith.add", column, draft.cast(within, column.type.element))
        column = draft.spread(column, tile_type(x).shape, patch.layout)
        if self._has_chunks(x):
            shape, last = (patch.shape[ROWS], self.tiling.lanes, self.tiling.row_width), limits(column.type.element)[1]
            x, column = self._chunks([x, column])
            x, column = (draft.reshaped(own, shape) for own in self._best_along(x, column, 1, last))
        if len(self.types) > 1:
            key = draft.cast(order_key(draft, x, largest=self.largest), I64)
            return [key, draft.map("arith.lnot", draft.cast(column, I64))]
        return [self._packed(x, column, (1 << self.types[0].bits // 2) - 1)]

    def _packed(self, x: Value, places: Value, last: int) -> Value:
        draft, type = self.draft, self.types[0]
        key, inverted = (
            order_key(draft, x, largest=self.largest),
            draft.map("arith.xor", draft.cast(places, type), last),
        )
        return draft.map("arith.lor", draft.map("arith.shl", draft.cast(key, type), type.bits // 2), inverted)

    def _by_keys(self, patch: Patch, x: Value, column: Value, width: int) -> State:
        """Where two keys are made at once, it costs less to make them all."""
        draft = self.draft
        within = draft.positions(patch.layout, RUN, width) if width > 1 else self.b.const(0, I32)
        (best,) = self._over_runs([self._packed(x, within, width - 1)])
        return self._over_chunks([draft.map("arith.add", best, draft.map("arith.sub", 2**16 - width, column))])

    def finish(self, state: State) -> Sequence[Value]:
        column = self.draft.map("arith.lnot", state[-1])
        if len(state) == 1:
            column = self.draft.map("arith.land", column, (1 << self.types[0].bits // 2) - 1)
        return [self.draft.cast(column, I64)]

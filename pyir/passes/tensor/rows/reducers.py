"""Each kind of reduction and scan, as a state that a patch starts, that merges, and that gives the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from pyir.helpers import IRBuilder
from pyir.ir import F32, F64, I1, I16, I32, I64, U32, U64, ScalarType, Value
from pyir.ir.interfaces import Yield
from pyir.ir.types import INT_OF_BITS
from pyir.ops.combine import State, combine_pair
from pyir.ops.tile.types import tile_type
from pyir.passes.tensor.nest import Result
from pyir.passes.tensor.rows.draft import Draft, magnitude
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.tiling import POSITIONS, ROWS, RUN, Tiling
from pyir.registry.definition import as_tuple

_FLOAT_COMBINES = {"max": "maximum", "min": "minimum", "nanmax": "max", "nanmin": "min"}
_FLOAT_IDENTITIES = {"sum": -0.0, "prod": 1.0, "maximum": -math.inf, "minimum": math.inf}

Merge = Callable[[State, State], State]


def limits(type: ScalarType) -> tuple[int, int]:
    found = np.iinfo(type.dtype)
    return int(found.min), int(found.max)


def on_halves(merge: Merge) -> Callable[..., tuple[Value, ...]]:
    """`merge` as the region of a tile op."""
    return lambda *both: tuple(merge(both[: len(both) // 2], both[len(both) // 2 :]))


def folded(b: IRBuilder, state: State, merge: Merge, axis: int, *, symmetric: bool = True) -> State:
    """The axis stays, with size 1."""
    if tile_type(state[0]).shape[axis] == 1:
        return state
    return as_tuple(b.tile.fold(*state, axis=axis, keepdims=True, symmetric=symmetric, combine=on_halves(merge)))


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
    # Flipping the sign bit would also negate it, but LLVM makes that a float's modifier on AMD's packed integer ops.
    key = draft.map("arith.sub", *((flipped, sign) if largest else (sign, flipped)))
    # With the worse infinity moved to the very bottom, the NaNs beyond it wrap round to join those at the top.
    infinity = int(np.array(np.inf, element.dtype).view(word.dtype))
    return draft.map("arith.smin", draft.map("arith.add", key, lowest + infinity), lowest + 2 * infinity + 1)


class Reducer:
    """Computes `nodes`, the results of one op. A thread's state has tiles of (rows, lanes, rows in a run).

    With `is_padded`, some threads or trips may see no element.
    """

    symmetric: ClassVar[bool] = True
    types: Sequence[ScalarType]

    def __init__(self, draft: Draft, tiling: Tiling, nodes: Sequence[Result], *, is_padded: bool) -> None:
        self.draft, self.b, self.tiling, self.nodes, self.is_padded = draft, draft.b, tiling, nodes, is_padded
        self.node = nodes[0]

    def identity(self) -> State:
        """Scalars that change nothing when merged; not even the sign of a zero."""
        raise NotImplementedError

    def merge(self, first: State, second: State) -> State:
        """Of scalars."""
        raise NotImplementedError

    def start(self, patch: Patch) -> State:
        """The state of each thread's part of the patch."""
        raise NotImplementedError

    def finish(self, state: State) -> Sequence[Value]:
        """All of the op's results."""
        raise NotImplementedError

    def merged(self, first: State, second: State) -> State:
        """Of tiles."""
        return as_tuple(self.b.tile.combine(*first, *second, combine=on_halves(self.merge)))

    def masked(self, patch: Patch, state: State) -> State:
        is_own = self.draft.holds(patch.column_edge)
        if is_own is None:
            return state
        return [self.draft.map("arith.select", is_own, *pair) for pair in zip(state, self.identity(), strict=True)]

    def in_threads(self, patch: Patch, state: State) -> State:
        """From a state for each point. A masked run costs one select."""
        if patch.column_edge:
            return self._over_chunks(self.masked(patch, self._over_runs(state)))
        return self._over_runs(self._over_chunks(state))

    def _over_runs(self, state: State) -> State:
        return state if self.tiling.row_width > 1 else folded(self.b, state, self.merge, RUN)

    def _chunks(self, state: State) -> State:
        """With the positions as two axes, for a thread's chunks and for the lanes."""
        rows, positions, run = tile_type(state[0]).shape
        return [self.draft.reshaped(x, (rows, positions // self.tiling.lanes, self.tiling.lanes, run)) for x in state]

    def _has_chunks(self, x: Value) -> bool:
        return self.tiling.kind != "packed" and tile_type(x).shape[POSITIONS] > self.tiling.lanes

    def _over_chunks(self, state: State) -> State:
        if not self._has_chunks(state[0]):
            return state
        return as_tuple(self.b.tile.fold(*self._chunks(state), axis=1, combine=on_halves(self.merge)))


class Simple(Reducer):
    """A sum, a product or an extreme."""

    def __init__(self, draft: Draft, tiling: Tiling, nodes: Sequence[Result], *, is_padded: bool) -> None:
        super().__init__(draft, tiling, nodes, is_padded=is_padded)
        kind, source = self.node.op.attrs["kind"], self.node.operands[0].element
        if source.is_float:
            self.combine, self.types = _FLOAT_COMBINES.get(kind, kind), [F64 if source is F64 else F32]
        else:
            holder = source if source in (U32, I64, U64) else I32
            self.combine, self.types = kind.removeprefix("nan"), [I64 if kind in ("sum", "prod") else holder]

    def identity(self) -> State:
        (type,) = self.types
        if type.is_float:
            return [self.b.const(_FLOAT_IDENTITIES.get(self.combine, math.nan), type)]
        lowest, highest = limits(type)
        return [self.b.const({"sum": 0, "prod": 1, "max": lowest, "min": highest}[self.combine], type)]

    def merge(self, first: State, second: State) -> State:
        return [combine_pair(self.b, self.combine, first[0], second[0])]

    def start(self, patch: Patch) -> State:
        (x,) = patch.values(self.node.operands)
        return self.in_threads(patch, [patch.whole(self.draft.cast(x, self.types[0]))])

    def masked(self, patch: Patch, state: State) -> State:
        """A point that is repeated changes no extreme."""
        is_harmless = patch.repeats_exactly and self.combine not in ("sum", "prod")
        return state if is_harmless else super().masked(patch, state)

    def finish(self, state: State) -> Sequence[Value]:
        draft, (total,), length = self.draft, state, self.node.column.extent
        if self.combine == "sum" and total.type.element.is_float and not length.constant:
            is_empty = draft.map("arith.cmp", draft.number(length), 0, pred="eq")
            total = draft.map("arith.select", is_empty, 0, total)  # and not the identity, -0
        return [draft.cast(total, self.node.element)]


class Position(Reducer):
    """argmax and argmin. A thread finds its best element by maxima and comparisons, which cost less than keys.

    The state is that element's key and its inverted column: in one integer if they fit, so that a plain maximum finds
    the first best.
    """

    def __init__(self, draft: Draft, tiling: Tiling, nodes: Sequence[Result], *, is_padded: bool) -> None:
        super().__init__(draft, tiling, nodes, is_padded=is_padded)
        self.largest, source = self.node.op.attrs["kind"] == "argmax", self.node.operands[0].element
        length, bits = self.node.column.extent, 32 if source.is_storage_only else source.bits
        if bits <= 16 and magnitude(length) <= 2**16:
            self.types = [I32]
        else:
            self.types = [I64] if bits <= 32 and draft.type_of(length) is I32 else [I64, I64]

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


class Folded(Reducer):
    """By the op's own combiner. It has no identity, so with padding a state ends in a flag: it is not empty."""

    symmetric = False

    def __init__(self, draft: Draft, tiling: Tiling, nodes: Sequence[Result], *, is_padded: bool) -> None:
        super().__init__(draft, tiling, nodes, is_padded=is_padded)
        self.types = [operand.element for operand in self.node.operands] + [I1] * is_padded

    def identity(self) -> State:
        return [self.b.const(0, type) for type in self.types]

    def combined(self, first: State, second: State) -> State:
        (region,) = self.node.op.regions
        mapping = {scalar.value: self.draft.param(scalar.value) for scalar in self.node.captured}
        mapping.update(zip(region.args, [*first, *second], strict=True))
        for op in region:
            if not op.implements(Yield):
                self.b.clone(op, mapping)
        return [mapping[value] for value in region.yielded]

    def merge(self, first: State, second: State) -> State:
        if not self.is_padded:
            return self.combined(first, second)
        b, (*xs, has_first), (*ys, has_second) = self.b, first, second
        triples = zip(self.combined(xs, ys), xs, ys, strict=True)
        return [
            *[b.select(has_first, b.select(has_second, both, x), y) for both, x, y in triples],
            has_first | has_second,
        ]

    def _elements(self, patch: Patch) -> State:
        return [patch.whole(x) for x in patch.values(self.node.operands)]

    def _flagged(self, state: State) -> State:
        type = tile_type(state[0])
        return [*state, self.draft.spread(self.b.const(True, I1), type.shape, type.known_layout)]

    def start(self, patch: Patch) -> State:
        state = self._elements(patch)
        return self.in_threads(patch, self._flagged(state) if self.is_padded else state)

    def finish(self, state: State) -> Sequence[Value]:
        return state


class Scanned(Folded):
    """Its state is that of all earlier columns together, the same in each lane."""

    def _scanned(self, state: State, merge: Merge) -> State:
        rows, positions, run = shape = tile_type(state[0]).shape
        lines = (rows, positions * run // self.tiling.row_width, self.tiling.row_width)
        tiles = [self.draft.reshaped(x, lines) for x in state]
        scanned = as_tuple(self.b.tile.scan(*tiles, axis=POSITIONS, combine=on_halves(merge)))
        return [self.draft.reshaped(x, shape) for x in scanned]

    def _last(self, state: State) -> State:
        def later(first: State, second: State) -> State:
            is_later = first[-1] > second[-1]
            return [self.b.select(is_later, *pair) for pair in zip(first, second, strict=True)]

        for axis in (POSITIONS,) if self.tiling.row_width > 1 else (RUN, POSITIONS):
            type = tile_type(state[0])
            if type.shape[axis] > 1:
                places = self.draft.positions(type.known_layout, axis, type.shape[axis])
                state = folded(self.b, [*state, self.draft.spread(places, type.shape, type.known_layout)], later, axis)
                state = state[:-1]
        return state

    def in_threads(self, patch: Patch, state: State) -> State:
        """Of the states of a row's parts."""
        return self._last(self._scanned(self.masked(patch, state), self.merge))

    def advance(self, patch: Patch, earlier: State | None) -> Callable[[], State]:
        """Make the results known in the patch. Gives the function that builds the state after it."""
        state = self._scanned(self._elements(patch), self.combined)
        if earlier is not None:
            state = self.merged([patch.whole(x) for x in earlier], self._flagged(state))[:-1]
        patch.known.update({node: state[node.which] for node in self.nodes})
        return lambda: self._flagged(self._last(state))


def reducer_for(draft: Draft, tiling: Tiling, nodes: Sequence[Result], *, is_padded: bool) -> Reducer:
    op = nodes[0].op
    kind = Folded if op.regions else Position if op.attrs["kind"].startswith("arg") else Simple
    return kind(draft, tiling, nodes, is_padded=is_padded)

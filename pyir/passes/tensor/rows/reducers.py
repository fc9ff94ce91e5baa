"""Each kind of reduction and scan, as a state that a patch starts, that merges, and that gives the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from pyir.helpers import IRBuilder
from pyir.ir import F32, F64, I1, I32, I64, U32, U64, ScalarType, Value
from pyir.ir.interfaces import Yield
from pyir.ops.combine import State, combine_pair
from pyir.ops.tile.types import tile_type
from pyir.passes.tensor.nest import Result
from pyir.passes.tensor.rows.draft import Draft
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.tiling import POSITIONS, RUN, Tiling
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

    def when_no_thread_is_idle(self, state: State) -> tuple[State, Merge]:
        """As much of the threads' state as is needed then, and what merges that."""
        return state, self.merge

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

    def when_no_thread_is_idle(self, state: State) -> tuple[State, Merge]:
        return state[: len(self.node.operands)], self.combined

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

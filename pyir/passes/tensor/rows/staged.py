"""Accesses whose dense runs are not those of the patch. They pass through LDS, so that memory sees only whole runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs

from pyir.index.expr import ZERO, Expr, Like, minimum
from pyir.index.layout import Layout, next_power_of_two
from pyir.index.swizzle import WIDEST_ACCESS
from pyir.ir import I32, Value
from pyir.passes.tensor.nest import Access, Load, Store
from pyir.passes.tensor.rows.draft import laid
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.row import Rows, Stretch
from pyir.passes.tensor.rows.tiling import POSITIONS, ROWS, RUN, Space, steps_along
from pyir.passes.tensor.stage import stored_type


def has_step(offset: Expr, along: Expr, step: int) -> bool:
    return along != ZERO and (found := offset.split(along)) is not None and found[0].constant == step


def is_turned(space: Space, access: Access) -> bool:
    """Whether it is a load that is dense along the last row axis, and changes along the column too."""
    is_plain = isinstance(access, Load) and not access.looked_up and space.varies(access)
    is_dense = has_step(access.offset, space.columns[-1].index, 1)
    return is_plain and not is_dense and has_step(access.offset, space.rows[-1].index, 1)


def _fields(patch: Patch) -> dict[str, Any]:
    return attrs.asdict(patch, recurse=False)


@attrs.define(eq=False, kw_only=True)
class _TurnedPatch(Patch):
    space: Space
    side: Patch
    """The same points, with runs across the rows."""

    def load(self, load: Load) -> Value:
        if not is_turned(self.space, load) or load.array in self.rewritten:
            return super().load(load)
        b, loaded = self.draft.b, self.side.whole(self.side.load(load))
        turned = self.draft.reshaped(b.tile.transpose(loaded, axes=(ROWS, RUN, POSITIONS)), self.shape)
        return b.tile.convert(turned, layout=self.layout)


class TurnedRows(Rows):
    """A block transposes a tile of the turned loads."""

    def body(self, first: Expr, chunks: int, *, is_inside: bool = False) -> Patch:
        draft, tiling, space = self.draft, self.tiling, self.tiling.space
        width, columns = tiling.turned_width, chunks * tiling.lanes * tiling.width
        rows = tiling.rows // width
        # A thread loads a few neighbouring columns, and so can hand on runs that lie along them.
        lanes = min(rows, tiling.threads)
        stack = tiling.threads // lanes
        layout = tiling.dealt(
            steps_along(ROWS, lanes) + steps_along(POSITIONS, stack, columns // stack), draft.b.target
        )
        row, _ = self.covering(layout, ROWS, self.block * rows, rows, space.count // width)
        column, _ = self.covering(layout, POSITIONS, first * tiling.width, columns, space.length)
        run = draft.axis(layout, RUN, width)
        indices = space.indices(row * width + run, column)
        side = Patch(draft, layout, (rows, columns, width), indices, run, (), column=column)
        return _TurnedPatch(**_fields(super().body(first, chunks)), space=space, side=side)


@attrs.define(eq=False, kw_only=True)
class _PackedPatch(Patch):
    space: Space
    first: Expr
    """The number of the block's first element."""

    def _window(self, sizes: Sequence[Like], strides: Sequence[int]) -> dict[str, Any]:
        lists = {"origin": [0] * len(sizes), "sizes": sizes, "strides": strides}
        return {name: [self.draft.number(x, I32) for x in given] for name, given in lists.items()}

    def _dense(self, access: Access) -> tuple[Value, dict[str, Any], dict[str, Any]]:
        """The block's part of the array, its window, and the shape and layout of a tile that covers it."""
        draft, size, threads = self.draft, math.prod(self.shape), len(self.layout.steps)
        window = self._window([minimum(self.space.count * self.space.length - self.first, size)], [1])
        width = WIDEST_ACCESS // stored_type(access.element).nbytes
        layout = self.layout.with_steps((width << bit,) for bit in range(threads))
        return (
            draft.b.view(draft.param(access.array), draft.number(self.first)),
            window,
            {"shape": (size,), "layout": layout},
        )

    def load(self, load: Load) -> Value:
        b, length = self.draft.b, self.shape[POSITIONS]
        if self.space.is_packed(load):
            array, window, dense = self._dense(load)
            loaded = b.tile.reshape(b.tile.load(array, **window, **dense), shape=self.shape, layout=self.layout)
        elif self.space.start(load) == ZERO:
            array, shape = self.draft.param(load.array), (1, length, 1)
            loaded = b.tile.load(array, **self._window(shape, [0, 1, 0]), shape=shape, layout=laid(self.layout, shape))
        else:
            return super().load(load)
        return self.draft.cast(loaded, load.element)

    def store(self, store: Store) -> None:
        if self.space.is_packed(store) and store.combine == "set":
            (array, window, dense), b = self._dense(store), self.draft.b
            data = self.whole(self.draft.cast(self.values([store.node])[0], stored_type(store.element)))
            b.tile.store(array, b.tile.reshape(data, **dense), **window)
        else:
            super().store(store)


class PackedRows(Rows):
    """A block reads all its rows as one aligned run, and each thread then takes its share of a row from LDS."""

    def _layout(self) -> Layout:
        """Rows that lie an odd number of words apart start in different banks, so the lanes take those."""
        tiling, length = self.tiling, self.tiling.space.length.constant or 1
        rows, near = steps_along(ROWS, tiling.stack), (tiling.rows_apart - 1).bit_length()
        share = next_power_of_two(length) // tiling.lanes
        steps = steps_along(POSITIONS, tiling.lanes, share) + rows[near:] + rows[:near]
        return tiling.dealt(steps, self.draft.b.target)

    def stretches(self, kept_trips: int = 0) -> list[Stretch]:
        space, length = self.tiling.space, self.tiling.space.length.constant or 1
        patch = self._patch(length, ZERO, self.draft.axis(self.layout, POSITIONS, length))
        first = self.block * self.tiling.rows * length
        return [Stretch(lambda _: _PackedPatch(**_fields(patch), space=space, first=first))]

    @property
    def is_padded(self) -> bool:
        return False

"""How a nest's points are dealt to blocks and threads.

A block works on one *patch* at a time: a tile with three axes, for rows, for positions along them, and for a run of
neighbours. Rows of 576 bf16 have 72 runs of 8. With 32 lanes to a row and 2 rows to a block, a patch is (2, 96, 8):
each thread holds 3 chunks, and the last 24 positions repeat the 72nd, so that no load needs a branch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal

import attrs

from pyir.index.expr import ZERO, Expr, index, unflat
from pyir.index.layout import Block, Layout, Point, along, bits_below
from pyir.passes.tensor.nest import Access, Axis, Node
from pyir.targets import Target

ROWS, POSITIONS, RUN = range(3)
ROW, COLUMN = "row", "column"


@attrs.frozen(cache_hash=True)
class Space:
    """A nest's axes as two: the rows are numbered in this order, and so are the columns."""

    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]

    @functools.cached_property
    def count(self) -> Expr:
        return Expr.of(math.prod(axis.extent for axis in self.rows))

    @functools.cached_property
    def length(self) -> Expr:
        return Expr.of(math.prod(axis.extent for axis in self.columns))

    def indices(self, row: Expr, column: Expr | None) -> dict[str, Expr]:
        return _unflattened(row, self.rows) | ({} if column is None else _unflattened(column, self.columns))

    def offset(self, access: Access) -> Expr:
        """In the indices `ROW` and `COLUMN`."""
        return access.offset.replaced(self.indices(index(ROW, self.count), index(COLUMN, self.length)))

    def start(self, access: Access) -> Expr | None:
        """Where a row starts, in the index `ROW`, if the access is dense along it and needs no mask."""
        column = index(COLUMN, self.length)
        line = None if column == ZERO or access.looked_up or access.guards else self.offset(access).split(column)
        return line[1] if line is not None and line[0].constant == 1 else None

    def is_packed(self, access: Access) -> bool:
        """Whether it goes through its array in the order of the nest's points."""
        return self.start(access) == index(ROW, self.count) * self.length

    def varies(self, node: Node) -> bool:
        """Whether it changes along a row."""
        return any(axis.name in node.depends_on for axis in self.columns)

    def is_full(self, node: Node) -> bool:
        """Whether it changes along every axis."""
        return all(axis.name in node.depends_on or axis.extent.constant == 1 for axis in (*self.rows, *self.columns))


def _unflattened(number: Expr, axes: Sequence[Axis]) -> dict[str, Expr]:
    return dict(zip([axis.name for axis in axes], unflat(number, [axis.extent for axis in axes]), strict=True))


@attrs.frozen(cache_hash=True)
class Tiling:
    """`lanes` threads share a row, and `stack` such groups lie side by side. Each thread takes `chunks` runs at a time.

    | kind | a run lies | for |
    |---|---|---|
    | rows | along a row | arrays that are dense along the column |
    | across | across `width` rows | reductions of arrays that are dense along a row axis |
    | turned | along a row, but some loads' across | transposes |
    | packed | in one dense run of all the block's rows | short rows that start misaligned |
    """

    space: Space
    kind: Literal["rows", "across", "turned", "packed"]
    lanes: int
    stack: int = 1
    chunks: int = 1
    width: int = 1
    depth: int = 1
    """The rows of one thread."""
    turned_width: int = 1
    rows_apart: int = 1
    """From one lane's packed row to the next one's."""
    start: Expr | None = None
    """Where a row starts, if that is misaligned: in the index `ROW`, and in the array by which runs are aligned."""
    line: int = 1
    """The body of such a row starts at a multiple of so many runs."""
    parts: Literal["one", "trips", "spread"] = "one"
    """Which blocks share a row: none, one for each trip along it, or a whole GPU's worth."""
    lds_bytes: int = 0
    """So much of a row may wait in LDS between one reduction and the next."""
    copies_ahead: bool = False
    """All of that is copied there at the start, past the registers."""
    held: int = 0
    """So many more runs of each thread may wait in registers."""
    late_weights: bool = False
    """What rows share is loaded where it is used, not at the start."""
    shifts_weights: bool = False
    """A first stage copies what rows share, once for each misalignment."""
    ahead: int | None = None
    """A block starts by asking the cache for the rows of the block so far ahead of it."""
    is_narrow: bool = False

    @property
    def threads(self) -> int:
        return self.lanes * self.stack

    @property
    def rows(self) -> int:
        """A patch's size along its first axis."""
        return self.stack * self.depth

    @property
    def row_width(self) -> int:
        """The rows in a run."""
        return self.width if self.kind == "across" else 1

    @property
    def column_width(self) -> int:
        return self.width // self.row_width

    def layout(self, target: Target) -> Layout:
        rows, positions = steps_along(ROWS, self.stack), steps_along(POSITIONS, self.lanes)
        return self.dealt(rows + positions if self.kind == "across" else positions + rows, target)

    def dealt(self, steps: Sequence[Point], target: Target) -> Layout:
        return Block(target.wave_size, self.threads // target.wave_size).layout(steps, 3)


def steps_along(axis: int, count: int, distance: int = 1) -> list[Point]:
    """Those by which `count` threads lie `distance` apart."""
    return [along(axis, bit * distance, 3) for bit in bits_below(count)]

"""Code for one thread, run on each few neighbours in a tile's rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pyir.index.layout import Layout, Point
from pyir.ir import I32, DeduceError, ScalarType, Type, Value, VectorType
from pyir.ops.tile.define import define
from pyir.ops.tile.registers import Held, Registers
from pyir.ops.tile.rules import LayoutRule
from pyir.ops.tile.thread import Limits, Share, all_of, branch, result_type
from pyir.ops.tile.types import TILE, TileType
from pyir.registry import Arg, Attr, Body
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

_WIDTHS = (1, 2, 4, 8)


@define(
    "tile.map_runs",
    args=[
        Arg("x", "Part of a matrix", TILE),
        Arg("row", "Where in the matrix it begins", I32),
        Arg("column", "Likewise; a multiple of the width", I32),
        Arg("rows", "The matrix's size", I32),
        Arg("columns", "Likewise, and a multiple of the width; left out if no tile passes it", I32, optional=True),
    ],
    attrs=[
        Attr("width", int, description="The length of a run", choices=_WIDTHS),
        Attr("to", ScalarType, description="The result's element type"),
    ],
    regions=[
        Body(
            "body",
            args=lambda x, *_, width: (VectorType(x.elem, width), I32, I32),
            yields=lambda *_, width, to: (VectorType(to, width),),
        )
    ],
    convergent=True,
)
def map_runs(
    x: TileType, row: Type, column: Type, rows: Type, columns: Type | None, *, width: int, to: ScalarType
) -> TileType:
    """Replace each run of `width` neighbours in a row by what `body` makes of it, of its row and of its first column.

    One thread runs `body`, once for each run inside the matrix, so it may load and store. Outside, the result is zero.
    """
    if x.rank != 2 or x.shape[1] % width:
        raise DeduceError(f"the tile must have two axes, and rows of whole runs of {width}, got {x.shape}")
    return TileType(to, x.shape, x.layout)


def _holds_runs(layout: Layout, type: TileType, width: int) -> bool:
    return layout.run(1, type.shape[1]) >= width and not layout.copy_bits()


@map_runs.implements
class _InRuns(LayoutRule):
    def implied(self, position: int, layout: Layout, target: Target) -> Layout | None:
        return layout if _holds_runs(layout, self.type, self.op.attrs["width"]) else None

    def preferred(self, target: Target, later: Layout | None) -> Layout:
        """Threads that are too many for the runs get padding, since copies would run the body again."""
        block, (rows, columns), width = self.block(target), self.type.shape, self.op.attrs["width"]
        of_runs = block.blocked((max(rows, block.wave_size * block.waves), columns // width))
        return Layout(*[[(i, j * width) for i, j in steps] for steps in (of_runs.lanes, of_runs.waves)])

    def fixed(self, target: Target) -> Layout | None:
        return self.type.layout and self.implied(0, self.type.layout, target)


@map_runs.expand
def _(
    b: IRBuilder,
    x: Held,
    row: Value,
    column: Value,
    rows: Value,
    columns: Value | None,
    *,
    width: int,
    to: ScalarType,
    body: Callable[[Value, Value, Value], Value],
) -> Sequence[Value]:
    if not _holds_runs(x.type.known_layout, x.type, width):
        raise DeduceError(f"each run of {width} must lie in just one thread, which takes waves that are a power of two")
    held, share = Registers.of(b, x), Share(b, x.type)
    own_row, own_column = row + share.offsets[0], column + share.offsets[1]
    runs = share.runs(1, width)

    def mapped(firsts: Sequence[Point]) -> list[Value]:
        vectors = {first: held.run(runs[first]) for first in firsts}
        vectors = vectors if width > 1 else {first: b.vec_pack([v]) for first, v in vectors.items()}
        return [body(v, own_row + i, b.add(own_column, j, no_overflow=True)) for (i, j), v in vectors.items()]

    def zeros(count: int) -> list[Value]:
        return [b.const(0, VectorType(to, width))] * count

    # Runs with one mask share a branch, in which their loads overlap.
    groups: dict[tuple[int, int | None, Limits], list[Point]] = {}
    for i, j in runs:
        groups.setdefault((i, None if columns is None else j, share.limits((i, j))), []).append((i, j))
    results = Registers(b, result_type(b))
    for (i, shared_j, limits), firsts in groups.items():
        is_in_row = None if shared_j is None or columns is None else own_column + shared_j < columns
        mask = all_of([own_row + i < rows, is_in_row, share.within(limits)])
        vectors = branch(b, mask, functools.partial(mapped, firsts), functools.partial(zeros, len(firsts)))
        for first, vector in zip(firsts, vectors, strict=True):
            results.put(runs[first], vector)
    return results.parts()

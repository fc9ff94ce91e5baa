"""The GEMM's kernels for a formula.

Products that lie side by side count as one wide matrix, in which each begins a new column of tiles. A block's first
column decides which right factor it reads, and which epilogue it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from pyir import tile
from pyir.frontend.library.builder import StageBuilder
from pyir.frontend.library.epilogue import Writer, given_ops
from pyir.frontend.library.strided import Strided
from pyir.index.expr import Expr
from pyir.ir import I32, Value
from pyir.kernels.matmul import program
from pyir.kernels.matmul.build import PARTS_TILE, PARTS_WAVES
from pyir.kernels.matmul.tiles import Tile, arrange
from pyir.kernels.matmul.walk import Walk
from pyir.passes.tensor.rows.draft import ceiling
from pyir.passes.tensor.stage import Stage
from pyir.targets import Target


@attrs.frozen
class Form:
    """All that the sizes of a call decide."""

    tile: Tile
    splits: int
    is_near: bool


def whole(name: str, walks: Sequence[Walk], target: Target, form: Form) -> Stage:
    """The products, side by side, with their epilogues."""
    arranged = arrange(form.tile, target, walks[0].dtype)
    builder = StageBuilder(name, arranged.waves, target)
    if len(walks) == len(walks[0].rights) == len(walks[0].epilogue.nest.stores) == 1:
        _declare_plain(builder, walks[0])
    builder.declare(reads=[array for walk in walks for array in walk.factors])
    for walk in walks:
        walk.epilogue.declare(builder)
    with builder.tracing():
        block = _Block(builder, walks, arranged.tile)
        sums = block.sums(form, arranged.sums)
        block.pick(lambda walk, origin: Writer(builder, walk.epilogue)(origin, *sums))
    count = sum(len(walk.rights) for walk in walks)
    if count == 1:
        return builder.stage([block.count], f"a matrix product, tile {form.tile}, with its epilogue")
    return builder.stage([block.count], f"{count} matrix products, tile {form.tile}, with their epilogues")


def _declare_plain(builder: StageBuilder, walk: Walk) -> None:
    """Programs launch such a kernel themselves, so it takes A, B, C and M, and then all that the epilogue reads."""
    (left, right), (store,) = walk.factors, walk.epilogue.nest.stores
    builder.append("A", left)
    builder.append("B", right)
    builder.append("C", store.array, is_written=True)
    builder.append("M", walk.sizes[0])
    for value in walk.epilogue.reads:
        if value is not store.array:
            builder.append(value.name or "in", value)


def in_parts(name: str, walk: Walk, target: Target, form: Form) -> list[Stage]:
    """Sums over stretches of K, and a kernel that adds them and runs the epilogue."""
    (m, n, _), (op,) = walk.sizes, given_ops(walk.epilogue.nest)
    parts = Strided.temporary(op.result.type.element, (walk.batch.extent * form.splits, m, n))
    arranged = arrange(form.tile, target, walk.dtype)

    first = StageBuilder(f"{name}_parts", arranged.waves, target)
    first.declare(reads=walk.factors, writes=[parts.array])
    with first.tracing():
        block = _Block(first, [walk], arranged.tile, form.splits)
        tile.store(first.strided(parts), (block.part, *block.corner), *block.sums(form, arranged.sums))

    last = StageBuilder(name, PARTS_WAVES, target)
    last.declare(reads=[parts.array])
    walk.epilogue.declare(last)
    with last.tracing():
        adding = _Block(last, [walk], PARTS_TILE)
        origin = adding.batch, *adding.corner
        sums = program.sum_of_parts(last.strided(parts), origin, (PARTS_TILE.m, PARTS_TILE.n), form.splits)
        Writer(last, walk.epilogue)(origin, sums)
    return [
        first.stage([block.count], f"a matrix product, tile {form.tile}, in parts"),
        last.stage([adding.count], f"the sum of {form.splits} parts, with the epilogue"),
    ]


class _Block:
    """Where a block works. The grid has one axis, since only the first is long enough for any batch."""

    def __init__(self, builder: StageBuilder, walks: Sequence[Walk], own: Tile, splits: int = 1) -> None:
        self._builder, self._walks, self._tile, b = builder, walks, own, builder.b
        self._widths = [ceiling(walk.sizes[1], own.n) * own.n for walk in walks]
        rows, columns, parts = walks[0].sizes[0], Expr.of(sum(self._widths)), walks[0].batch.extent * splits
        tiles = ceiling(rows, own.m) * (columns // own.n)
        self.count = tiles * parts
        self.part, place = b.const(0, I32), tile.block_id(0)
        if parts.constant != 1:
            self.part, place = b.div(place, builder.count(tiles)), b.mod(place, builder.count(tiles))
        self.batch, self._split = b.div(self.part, splits), b.mod(self.part, splits)
        self.corner = program.corner(place, builder.count(rows), builder.count(columns), own.m, own.n)
        builder.bind(walks[0].batch, self.batch)

    def sums(self, form: Form, layout: tile.Layout | None) -> list[tile.Tile]:
        builder, own = self._builder, self._tile

        def multiply(walk: Walk, origin: Sequence[Value]) -> Sequence[Value]:
            if len(self._walks) > 1:
                builder.b.sync()  # so that all the loops can have one place in LDS
            left, *rights = (builder.strided(factor, is_near=form.is_near) for factor in (walk.left, *walk.rights))
            sizes = own.m, own.n, own.k
            sums = program.multiply(left, rights, origin, sizes, self._split, form.splits, own.stages, layout=layout)
            return [each.value for each in sums]

        return [*map(tile.Tile, self.pick(multiply))]

    def pick(self, run: Callable[[Walk, Sequence[Value]], Sequence[Value] | None], first: int = 0) -> Sequence[Value]:
        """Run it for the block's own product, with the origin in that."""
        b, count, (m, n) = self._builder.b, self._builder.count, self.corner
        start = sum(self._widths[:first])

        def own() -> Sequence[Value]:
            return run(self._walks[first], (self.batch, m, n - count(start) if first else n)) or ()

        if first == len(self._walks) - 1:
            return own()
        branch = b.scf_if_else(n < count(start + self._widths[first]))
        with branch as (then, other):
            with then:
                b.scf_yield(*own())
            with other:
                b.scf_yield(*self.pick(run, first + 1))
        return branch.results

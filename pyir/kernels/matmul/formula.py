"""A nest with a matrix product becomes a GEMM whose epilogue is the rest of the nest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import attrs

from pyir import tile
from pyir.frontend.library.builder import StageBuilder, is_near
from pyir.frontend.library.epilogue import Writer
from pyir.frontend.library.strided import Strided
from pyir.index.expr import ZERO, Expr, dense_strides
from pyir.ir import I32, Op, Value
from pyir.kernels.matmul import grouped, program
from pyir.kernels.matmul.build import PARTS_TILE, PARTS_WAVES
from pyir.kernels.matmul.tiles import (
    Arrangement,
    Tile,
    arrange,
    default_splits,
    default_tile,
    for_each_of,
    rounded_rows,
)
from pyir.kernels.matmul.walk import Product, Walk
from pyir.ops import tensor
from pyir.passes.tensor.nest import Nest
from pyir.passes.tensor.stage import LibraryKernel, Stage, temporary
from pyir.targets import Target

_LENGTHS = (512, 4096)
"""A named N or K counts as the first of these that holds it, or as large, so that a growing one takes few kernels."""
_LARGE = 32768


@attrs.frozen
class _Form:
    tile: Tile
    splits: int
    is_near: bool


@tensor.matmul.implements
class _Matmul(LibraryKernel):
    takes_epilogue = True

    @functools.cached_property
    def _product(self) -> Product:
        return Product.of(self.op)

    def inputs(self) -> Sequence[Value]:
        return self._product.left.array, self._product.right.array

    def key(self) -> Hashable:
        return self._product.left.offset, self._product.right.offset, self._product.depth

    def joins(self, other: Op) -> bool:
        """Two products with one left factor and one shape load that factor once."""
        if other.definition is not tensor.matmul or other.result.type != self.op.result.type:
            return False
        own, theirs = self._product, Product.of(other)
        return (own.left, own.depth, own.right.array.type.element) == (
            theirs.left,
            theirs.depth,
            theirs.right.array.type.element,
        )

    def choose(self, nest: Nest, target: Target, sizes: Mapping[str, int] | None, fast_math: bool) -> _Form:
        if nest is None:
            return grouped._Product(self.op).choose(nest, target, sizes, fast_math)
        walk = Walk.of(nest)
        (m, n, k), count = walk.sizes, len(walk.rights)
        batch = _rounded(walk.batch.extent, sizes, lambda size: 1 << max(size - 1, 0).bit_length()) or 1
        rows, columns, depth = _rounded(m, sizes, rounded_rows), *(_rounded(x, sizes, _length) for x in (n, k))
        may_split = fast_math and sizes is not None and count == 1 and (k.constant is not None or depth == _LARGE)
        dtype = walk.left.array.type.element
        chosen = default_tile(
            target, m=rows, n=columns and columns * count, k=depth, dtype=dtype, batch=batch, may_split=may_split
        )
        splits = default_splits(target, chosen, m=rows, n=columns, k=depth, batch=batch) if may_split else 1
        return _Form(for_each_of(count, chosen, target), splits, is_near((walk.left, *walk.rights), sizes))

    def stages(self, name: str, nest: Nest, target: Target, choice: _Form) -> list[Stage]:
        if not isinstance(nest, Nest):
            return grouped._Product(self.op).stages(name, nest, target, choice)
        walk = Walk.of(nest)
        arranged = arrange(choice.tile, target, walk.left.array.type.element)
        if choice.splits == 1:
            return [_whole(StageBuilder(name, arranged.waves, target), walk, arranged, choice)]
        (m, n, _), sums = walk.sizes, self.op.result.type.element
        shape = (walk.batch.extent * choice.splits, m, n)
        parts = Strided(temporary(sums, shape), ZERO, shape, tuple(dense_strides(shape)))
        return [
            _in_parts(StageBuilder(f"{name}_parts", arranged.waves, target), walk, arranged, choice, parts),
            _added(StageBuilder(name, PARTS_WAVES, target), walk, choice, parts),
        ]


def _length(size: int) -> int:
    return next((length for length in _LENGTHS if size <= length), _LARGE)


def _rounded(size: Expr, sizes: Mapping[str, int] | None, rounding: Callable[[int], int]) -> int | None:
    return size.constant if size.constant is not None or sizes is None else rounding(size.evaluate(sizes))


def _tiles(walk: Walk, own: Tile) -> Expr:
    """How many cover one matrix of the batch."""
    m, n, _ = walk.sizes
    return (m + own.m - 1) // own.m * ((n + own.n - 1) // own.n)


def _origin(builder: StageBuilder, walk: Walk, own: Tile, block: Value, splits: int = 1) -> tuple[Value, ...]:
    """A block's batch, first row, first column and split. A grid has one axis, which alone is long enough for all."""
    b, (m, n, _) = builder.b, walk.sizes
    part = b.const(0, I32)
    if walk.batch.extent * splits != Expr.of(1):
        tiles = builder.count(_tiles(walk, own))
        part, block = b.div(block, tiles), b.mod(block, tiles)
    batch, split = b.div(part, splits), b.mod(part, splits)
    builder.indices[walk.batch.name] = batch
    return batch, *program.corner(block, builder.count(m), builder.count(n), own.m, own.n), split


def _sums(
    builder: StageBuilder, walk: Walk, arranged: Arrangement, form: _Form, origin: Sequence[Value]
) -> list[tile.Tile]:
    left, *rights = (builder.array(own, is_near=form.is_near) for own in (walk.left, *walk.rights))
    own = arranged.tile
    sums: list[tile.Tile] = program.multiply(
        left, rights, origin[:3], (own.m, own.n, own.k), origin[3], form.splits, own.stages, layout=arranged.sums
    )
    return sums


def _factors(walk: Walk) -> list[Value]:
    return [own.array for own in (walk.left, *walk.rights)]


def _whole(builder: StageBuilder, walk: Walk, arranged: Arrangement, form: _Form) -> Stage:
    walk.epilogue.declare(builder, _factors(walk))
    with builder.tracing():
        origin = _origin(builder, walk, form.tile, tile.block_id(0))
        Writer(builder, walk.epilogue)(origin[:3], *_sums(builder, walk, arranged, form, origin))
    what = "a matrix product" if len(walk.rights) == 1 else f"{len(walk.rights)} matrix products"
    return builder.stage([_tiles(walk, form.tile) * walk.batch.extent], f"{what}, tile {form.tile}, with its epilogue")


def _in_parts(builder: StageBuilder, walk: Walk, arranged: Arrangement, form: _Form, parts: Strided) -> Stage:
    builder.declare(reads=_factors(walk), writes=[parts.array])
    with builder.tracing():
        batch, m, n, split = origin = _origin(builder, walk, form.tile, tile.block_id(0), form.splits)
        (sums,) = _sums(builder, walk, arranged, form, origin)
        tile.store(builder.array(parts), (batch * form.splits + split, m, n), sums)
    return builder.stage([_tiles(walk, form.tile) * parts.shape[0]], f"a matrix product, tile {form.tile}, in parts")


def _added(builder: StageBuilder, walk: Walk, form: _Form, parts: Strided) -> Stage:
    walk.epilogue.declare(builder, [parts.array])
    with builder.tracing():
        origin = _origin(builder, walk, PARTS_TILE, tile.block_id(0))[:3]
        sums = program.sum_of_parts(builder.array(parts), origin, (PARTS_TILE.m, PARTS_TILE.n), form.splits)
        Writer(builder, walk.epilogue)(origin, sums)
    grid = [_tiles(walk, PARTS_TILE) * walk.batch.extent]
    return builder.stage(grid, f"the sum of {form.splits} parts, with the epilogue")

"""How the GEMM walks the nest of a `tensor.matmul`: which axes are its rows, and where its factors lie."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs

from pyir.frontend.library.epilogue import Epilogue, given_ops
from pyir.frontend.library.strided import Place, Strided, deepest, places_of
from pyir.index.expr import ZERO, Expr, unflat
from pyir.ir import Op, ScalarType, Value
from pyir.ops.tensor.shapes import extents
from pyir.passes.tensor.nest import Axis, Nest

_FEW_ROWS = 64


@attrs.frozen
class Product:
    """A `tensor.matmul`. Its factors' places are in terms of its `rows`, the batch axes and then M, and of N and K."""

    rows: tuple[Axis, ...]
    column: Axis
    depth: Axis
    left: Place
    right: Place

    @staticmethod
    def of(op: Op) -> Product:
        (a, b), (*outer, n) = op.operands, extents(op.result.type)
        rows = tuple(Axis(f"i[{axis}]", extent) for axis, extent in enumerate(outer or [Expr.of(1)]))
        if len(extents(a.type)) == 1 and outer:
            rows = (*rows, Axis("m", Expr.of(1)))
        column, depth, batch = Axis("column", n), Axis("depth", extents(a.type)[-1]), [axis.index for axis in rows[:-1]]
        left, right = (
            deepest(places_of(factor, (*batch, own.index, depth.index)), (own, depth))
            for factor, own in ((a, rows[-1]), (b, column))
        )
        return Product(rows, column, depth, left, right)


@attrs.frozen
class Walk:
    """Products of one left factor, as a batch of matrices, and what becomes of their sums."""

    left: Strided
    rights: tuple[Strided, ...]
    epilogue: Epilogue

    @staticmethod
    def of(nest: Nest) -> Walk:
        """One tall matrix fills its tiles better than a batch, unless that costs the epilogue its windows."""
        products = [*map(Product.of, given_ops(nest))]
        rows = products[0].rows
        batched = _walk(nest, products, len(rows) - 1)
        assert batched is not None
        is_short = (rows[-1].extent.constant or _FEW_ROWS) < _FEW_ROWS
        for first in range(len(rows) - 1):
            tall = _walk(nest, products, first)
            if tall and (is_short or tall.epilogue.has_only_windows or not batched.epilogue.has_only_windows):
                return tall
        return batched

    @property
    def batch(self) -> Axis:
        return self.epilogue.axes[0]

    @property
    def dtype(self) -> ScalarType:
        return self.left.array.type.element

    @property
    def factors(self) -> list[Value]:
        return [factor.array for factor in (self.left, *self.rights)]

    @property
    def sizes(self) -> tuple[Expr, Expr, Expr]:
        """M, N and K."""
        m, k = self.left.shape
        return m, self.rights[0].shape[0], k


def _merged(name: str, axes: Sequence[Axis]) -> tuple[Axis, list[Expr]]:
    """One axis that counts through all of these, and their indices."""
    lengths = [axis.extent for axis in axes]
    merged = Axis(name, Expr.of(math.prod(lengths)))
    return merged, [ZERO] * len(axes) if ZERO in lengths else unflat(merged.index, lengths)


def _walk(nest: Nest, products: Sequence[Product], first_row: int) -> Walk | None:
    """With the axes from `first_row` on as the rows, if the factors allow that."""
    product = products[0]
    (batch, outer), (row, inner) = _merged("batch", product.rows[:first_row]), _merged("row", product.rows[first_row:])
    indices = {axis.name: at for axis, at in zip(product.rows, (*outer, *inner), strict=True)}
    left = product.left.replaced(indices).along((row, product.depth))
    rights = [own.right.replaced(indices).along((product.column, product.depth)) for own in products]
    shared = tuple(own for own in rights if own and row.index.symbols.isdisjoint(own.start.symbols))
    if left is None or len(shared) < len(rights):
        return None
    point = [*indices.values()][: len(nest.rows)]
    return Walk(left, shared, Epilogue(nest, (batch, row, product.column), (*point, product.column.index)))

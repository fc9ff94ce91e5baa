"""A nest with a matrix product becomes a GEMM whose epilogue is the rest of the nest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

from pyir.frontend.library.builder import is_near
from pyir.index.expr import Expr
from pyir.index.layout import next_power_of_two
from pyir.ir import Op, Value
from pyir.kernels.matmul.stages import Form, in_parts, whole
from pyir.kernels.matmul.tiles import default_splits, default_tile, for_each_of, rounded_rows
from pyir.kernels.matmul.walk import Product, Walk
from pyir.ops import tensor
from pyir.passes.tensor.nest import Nest
from pyir.passes.tensor.stage import LibraryKernel, Stage
from pyir.targets import Target

_LENGTHS = (512, 4096)
"""A named N or K counts as the first of these that holds it, or as large, so that a growing one takes few kernels."""
_ROUND = 16
_LARGE = 32768
_default_tile = functools.lru_cache(maxsize=1024)(default_tile)  # each call with new sizes asks
_MOST_SIDE_BY_SIDE = 4  # each has a loop of its own

_Launches: TypeAlias = tuple[tuple[tuple[int, ...], Form], ...]
"""The places of the nests that share each launch, and its form."""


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

    def _shares_left_with(self, other: Op) -> bool:
        if other.definition is not tensor.matmul:
            return False
        own, theirs = self._product, Product.of(other)
        return (own.left, own.rows, own.depth) == (theirs.left, theirs.rows, theirs.depth)

    def joins(self, other: Op) -> bool:
        return other.results[0].type == self.op.result.type and self._shares_left_with(other)

    def runs_beside(self, other: Op) -> bool:
        return self._shares_left_with(other)

    def choose(self, nest: Nest, target: Target, sizes: Mapping[str, int] | None, fast_math: bool) -> Form:
        return _form([Walk.of(nest)], target, sizes, fast_math)

    def stages(self, name: str, nest: Nest, target: Target, choice: Form) -> list[Stage]:
        return _stages(name, [Walk.of(nest)], target, choice)

    def choose_beside(
        self, nests: Sequence[Nest], target: Target, sizes: Mapping[str, int] | None, fast_math: bool
    ) -> _Launches:
        most = _MOST_SIDE_BY_SIDE
        alike: dict[Hashable, list[int]] = {}
        walks, launches = [*map(Walk.of, nests)], list[tuple[tuple[int, ...], Form]]()
        for place, walk in enumerate(walks):
            alike.setdefault((walk.left, walk.batch, *[right.strides for right in walk.rights]), []).append(place)
        for places in [tuple(own[i : i + most]) for own in alike.values() for i in range(0, len(own), most)]:
            if (form := _form([walks[place] for place in places], target, sizes, fast_math)).splits == 1:
                launches.append((places, form))
            else:
                launches += [((place,), _form([walks[place]], target, sizes, fast_math)) for place in places]
        return tuple(launches)

    def stages_beside(self, name: str, nests: Sequence[Nest], target: Target, choice: _Launches) -> list[Stage]:
        stages = []
        for places, form in choice:
            walks = [Walk.of(nests[place]) for place in places]
            stages += _stages(name if len(choice) == 1 else f"{name}_{places[0]}", walks, target, form)
        return stages


def _stages(name: str, walks: Sequence[Walk], target: Target, form: Form) -> list[Stage]:
    return [whole(name, walks, target, form)] if form.splits == 1 else in_parts(name, walks[0], target, form)


def _form(walks: Sequence[Walk], target: Target, sizes: Mapping[str, int] | None, fast_math: bool) -> Form:
    def rounded(size: Expr, rounding: Callable[[int], int]) -> int:
        if size.constant is not None:
            return size.constant
        return _LARGE if sizes is None else rounding(size.evaluate(sizes))

    def length(size: Expr) -> int:
        """One that has only ever been a round number is a layer's width, and not a sequence that grows."""
        return rounded(size, _length if size.multiple % _ROUND else int)

    (rows, _, depth), count, dtype = walks[0].sizes, len(walks[0].rights), walks[0].dtype
    widths = [max(length(walk.sizes[1]), 1) for walk in walks]
    products = -(-sum(widths) // min(widths))  # counted in the narrowest
    batch = rounded(walks[0].batch.extent, next_power_of_two) * products
    m, n, k = rounded(rows, rounded_rows), min(widths) * count, length(depth)
    may_split = fast_math and sizes is not None and count == 1 and (depth.constant is not None or k > _LENGTHS[-1])
    chosen = _default_tile(target, m=m, n=n, k=k, dtype=dtype, batch=batch, may_split=may_split)
    splits = default_splits(target, chosen, m=m, n=n, k=k, batch=batch) if may_split else 1
    factors = [factor for walk in walks for factor in (walk.left, *walk.rights)]
    return Form(for_each_of(count, chosen, target), splits, is_near(factors, sizes))


def _length(size: int) -> int:
    return next((length for length in _LENGTHS if size <= length), _LARGE)

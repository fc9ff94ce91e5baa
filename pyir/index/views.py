"""Views as index algebra: from the shape of a source, the view's shape and where each of its elements lies.

Every other column of an (n, 6) array, transposed:

    columns = sliced((n, 6), axis=1, start=0, length=3, step=2)     # (n, 3), at (i[0], 2*i[1])
    columns.then(transposed(columns.shape, (1, 0)))                  # (3, n), at (i[1], 2*i[0])

Nothing is checked here. Axes count from the front, and a size that is divided by must not be zero.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import attrs

from pyir.index.expr import Expr, Like, dense_strides, flat, unflat
from pyir.index.expr_text import point_in

Shape: TypeAlias = Sequence[Like]


@attrs.frozen
class View:
    """`index` has an expression in `point_in(shape)` for each axis of the source."""

    shape: tuple[Expr, ...]
    index: tuple[Expr, ...]

    @staticmethod
    def of(shape: Iterable[Like], index: Callable[[list[Expr]], Iterable[Like]]) -> View:
        sizes = tuple(map(Expr.of, shape))
        return View(sizes, tuple(map(Expr.of, index(point_in(sizes)))))

    def at(self, point: Sequence[Like]) -> list[Expr]:
        """Where in the source its element `point` lies."""
        values = {f"i[{axis}]": own for axis, own in enumerate(point)}
        return [own.replaced(values) for own in self.index]

    def then(self, outer: View) -> View:
        """`outer`, a view of this one, as a view of this one's source. This one must not be padded."""
        return View(outer.shape, tuple(self.at(outer.index)))


def _with(items: Shape, axis: int, *new: Like) -> list[Like]:
    return [*items[:axis], *new, *items[axis + 1 :]]


def along(source: Shape, axis: int, length: Like, index: Callable[[Expr], Like]) -> View:
    """One axis has a new length, and its element i is the source's `index(i)`."""
    return View.of(_with(source, axis, length), lambda i: _with(i, axis, index(i[axis])))


def whole(source: Shape) -> View:
    return View.of(source, lambda i: i)


def transposed(source: Shape, axes: Sequence[int]) -> View:
    return View.of([source[axis] for axis in axes], lambda i: [i[axes.index(axis)] for axis in range(len(source))])


def expanded(source: Shape, axes: Sequence[int]) -> View:
    """With new axes of size 1 at these places of the result."""
    old = iter(source)
    shape = [1 if axis in axes else next(old) for axis in range(len(source) + len(axes))]
    return View.of(shape, lambda i: [at for axis, at in enumerate(i) if axis not in axes])


def sliced(source: Shape, axis: int, start: Like, length: Like, step: Like = 1) -> View:
    return along(source, axis, length, lambda i: start + step * i)


def selected(source: Shape, axis: int, at: Like) -> View:
    """Without that axis."""
    return View.of(_with(source, axis), lambda i: [*i[:axis], at, *i[axis:]])


def flipped(source: Shape, axes: Sequence[int]) -> View:
    return View.of(source, lambda i: [source[axis] - 1 - at if axis in axes else at for axis, at in enumerate(i)])


def rolled(source: Shape, axis: int, shift: Like) -> View:
    return along(source, axis, source[axis], lambda i: (i - shift) % source[axis])


def repeated(source: Shape, axis: int, times: Like) -> View:
    """Each element so many times in a row."""
    return along(source, axis, source[axis] * times, lambda i: i // times)


def tiled(source: Shape, axis: int, times: Like) -> View:
    return along(source, axis, source[axis] * times, lambda i: i % source[axis])


def padded(source: Shape, before: Shape, after: Shape) -> View:
    """Its index leaves the source, so the op needs `other`. A negative width cuts."""
    shape = map(sum, zip(before, source, after, strict=True))
    return View.of(shape, lambda i: [at - width for at, width in zip(i, before, strict=True)])


def broadcast(source: Shape, shape: Shape) -> View:
    """Only the number 1 is spread, and no name."""
    spread = [Expr.of(size).constant == 1 for size in source]
    added = len(shape) - len(source)
    return View.of(shape, lambda i: [0 if is_spread else at for at, is_spread in zip(i[added:], spread, strict=True)])


def strided(shape: Shape, strides: Shape, offset: Like = 0) -> View:
    """Of a source with one axis."""
    return View.of(shape, lambda i: [flat(i, strides) + offset])


def diagonal(source: Shape, length: Like, starts: tuple[Like, Like] = (0, 0)) -> View:
    """Of the last two axes."""
    return View.of([*source[:-2], length], lambda i: [*i[:-1], i[-1] + starts[0], i[-1] + starts[1]])


def windows(source: Shape, axis: int, width: Like, step: Like = 1) -> View:
    """That axis counts windows, and a new last one goes through each."""
    shape = [*_with(source, axis, Expr.of(source[axis] - width) // step + 1), width]
    return View.of(shape, lambda i: _with(i[:-1], axis, step * i[axis] + i[-1]))


def reshaped(source: Shape, shape: Shape) -> View:
    """The same elements in row-major order."""

    def index(i: list[Expr]) -> Iterator[Expr]:
        for old, new in runs([*map(Expr.of, source)], [*map(Expr.of, shape)]):
            yield from unflat(flat(i[new], dense_strides(shape[new])), source[old])

    is_empty = any(Expr.of(size).constant == 0 for size in (*source, *shape))
    return View.of(shape, (lambda i: [0] * len(source)) if is_empty else index)


def runs(first: Shape, second: Shape) -> list[tuple[slice, slice]]:
    """Cut two shapes of equally many elements into the most runs of axes that have equally many in both."""
    ends = {Expr.of(math.prod(second[:end])): end for end in range(len(second) - 1, 0, -1)}
    cuts = [(end, ends.pop(Expr.of(math.prod(first[:end])), None)) for end in range(1, len(first))]
    pairs = itertools.pairwise([(0, 0), *[cut for cut in cuts if cut[1]], (len(first), len(second))])
    return [(slice(old, old_end), slice(new, new_end)) for (old, new), (old_end, new_end) in pairs]

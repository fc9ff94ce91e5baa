"""Inverses of index maps, point by point."""

import numpy as np
import pytest

from pyir.index.expr import Expr
from pyir.passes.tensor.fusion.places import everywhere, inverse, substituted


def numbers(*values):
    return tuple(map(Expr.of, values))


def at(exprs, point):
    return tuple(expr.constant for expr in substituted(exprs, numbers(*point)))


@pytest.mark.parametrize(
    ("space", "array", "index"),
    [
        ((12,), (4,), lambda i: [i % 4]),
        ((24,), (3,), lambda i: [i // 2 % 3]),
        ((2, 3, 4), (24,), lambda i, j, k: [k * 6 + i * 3 + j]),
        ((3, 4), (2, 6), lambda i, j: [(i * 4 + j) // 6, (i * 4 + j) % 6]),
    ],
)
def test_an_inverse_reaches_each_point_once_from_the_element_that_it_reads(space, array, index):
    point = tuple(index(*everywhere(numbers(*space)).point))
    place, repeats = inverse(point, numbers(*array), numbers(*space))
    reached = [(at(place.point, own), list(own[:-1])) for own in np.ndindex(*array, repeats.constant)]
    assert sorted(reached) == [(own, index(*own)) for own in np.ndindex(*space)]

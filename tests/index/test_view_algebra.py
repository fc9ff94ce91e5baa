"""Views with named sizes, against NumPy."""

import numpy as np
import pytest

from pyir.index import views
from pyir.index.expr import size

M, N = size("m"), size("n")
SHAPE, SIZES = (M, 6, N), {"m": 2, "n": 4}
X = np.arange(48).reshape(2, 6, 4)
COLUMNS = views.sliced(SHAPE, 1, 5, 3, -2)


def read(view, source):
    result = np.full([own.evaluate(SIZES) for own in view.shape], -1)
    for point in np.ndindex(result.shape):
        at = tuple(own.evaluate(SIZES) for own in view.at(point))
        if all(0 <= own < extent for own, extent in zip(at, source.shape, strict=True)):
            result[point] = source[at]
    return result


@pytest.mark.parametrize(
    ("view", "source", "wanted"),
    [
        (views.transposed(SHAPE, (2, 0, 1)), X, X.transpose(2, 0, 1)),
        (views.selected(SHAPE, 2, N - 1), X, X[..., -1]),
        (views.flipped(SHAPE, (0, 2)), X, np.flip(X, (0, 2))),
        (views.rolled(SHAPE, 2, -5), X, np.roll(X, -5, 2)),
        (views.repeated(SHAPE, 1, M), X, np.repeat(X, 2, 1)),
        (views.tiled(SHAPE, 2, 3), X, np.tile(X, 3)),
        (views.padded(SHAPE, (1, 0, M), (0, 2, 1)), X, np.pad(X, [(1, 0), (0, 2), (2, 1)], constant_values=-1)),
        (views.broadcast((M, 1, N), (3, M, 5, N)), X[:, :1], np.broadcast_to(X[:, :1], (3, 2, 5, 4))),
        (views.strided((N, 6), (1, N), 24), X.ravel(), X[1].T),
        (views.diagonal(SHAPE, N - 1, (0, 1)), X, X.diagonal(1, 1, 2)),
        (views.windows(SHAPE, 1, 3, 2), X, np.lib.stride_tricks.sliding_window_view(X, 3, 1)[:, ::2]),
        (views.reshaped(SHAPE, (1, 2 * M, 1, 3, N, 1)), X, X.reshape(1, 4, 1, 3, 4, 1)),
        (views.reshaped(SHAPE, (N, 6 * M)), X, X.reshape(4, 12)),
        (COLUMNS.then(views.reshaped(COLUMNS.shape, (M, 3 * N))), X, X[:, ::-2].reshape(2, 12)),
    ],
)
def test_each_view(view, source, wanted):
    np.testing.assert_array_equal(read(view, source), wanted, strict=True)

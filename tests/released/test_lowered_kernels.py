"""A program may launch the kernel of a formula itself. Each list of names is what the release gave."""

import numpy as np
import pytest

import pyir

rng = np.random.default_rng(0)
X, Y, W = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(5, 64), (5, 64), (64, 64)])


def scaled_second_first(x, y, a, b):
    later = y * b
    return x * a + later


@pytest.mark.parametrize(
    ("function", "arguments", "named"),
    [
        (lambda x, y, a: y + a * x, (X, Y, 2.0), {"x": X, "y": Y, "out": None, "a": 2.0, "count": X.size}),
        (scaled_second_first, (X, Y, 2.0, 3.0), {"y": Y, "x": X, "out": None, "b": 3.0, "a": 2.0, "count": X.size}),
        (lambda x, bias: x + bias, (X, Y[0]), {"x": X, "bias": Y[0], "out": None, "rows": 5}),
        (lambda x, w: x @ w.T, (X[0], W), {"A": X[0], "B": W, "C": None, "M": 1}),
        (lambda w: w @ w.T, (W,), {"A": W, "B": W, "C": None, "M": 64}),
        (lambda x, w, s: x @ w.T * s + x, (X, W, 2.0), {"A": X, "B": W, "C": None, "M": 5, "s": 2.0, "x": X}),
    ],
)
def test_its_parameters_keep_their_order_names_and_widths(function, arguments, named):
    lowered, expected = pyir.jit(function).lower(*arguments, target="gfx942"), function(*arguments)
    (kernel,), out = lowered.kernels, np.zeros_like(expected)
    assert [param.name for param in kernel.params] == list(named)
    counts = {param.name: param.type for param in kernel.params if isinstance(named[param.name], int)}
    assert counts.items() <= {"M": pyir.I32, "rows": pyir.I64, "count": pyir.I64}.items()
    pyir.launch(kernel, lowered.grids[0], [out if own is None else own for own in named.values()], "sim", "gfx942")
    np.testing.assert_array_equal(out, expected)

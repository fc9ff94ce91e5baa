"""A formula simulated op by op."""

import numpy as np
import pytest

import pyir
from pyir import F16, F32, I64
from pyir.ops.tensor import TensorType
from pyir.runtime.sim.formulas import evaluate


def formula(function, **types):
    b = pyir.IRBuilder("formula")
    b.op("tensor.return", *function(b, *[b.param(name, type) for name, type in types.items()]))
    return b.kernel


X = np.random.default_rng(0).integers(-3, 4, (3, 7)).astype(np.float32)
ROWS = TensorType(F32, ("m", 7))


def assert_equal(results, expected):
    for result, exact in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, exact, strict=True)


def test_views_counts_and_maps():
    def function(b, x, scale):
        padded = b.tensor.view(x, b.const(9, F32), shape=(4, "m + 1"), index=("i[1] - 1", "2*i[0]"))
        half = b.tensor.map(b.tensor.map(x, scale, op="arith.fmul"), op="arith.cast", options=(("to", F16),))
        return padded, half, b.tensor.iota(shape=("m",), index=("i[0]*extra",))

    results = evaluate(formula(function, x=ROWS, scale=F32), [X, 0.1], {"extra": 5})
    padded = np.pad(X[:, ::2].T, [(0, 0), (1, 0)], constant_values=9)
    assert_equal(results, [padded, (X * np.float32(0.1)).astype(np.float16), np.arange(3) * 5])


def test_rows_are_reduced_scanned_and_sorted():
    def function(b, x, step):
        folded = b.tensor.fold(x, combine=lambda p, q: p + q + step)
        first = b.tensor.scan(x, combine=lambda p, q: b.select(b.fcmp("oeq", p, 0.0), q, p))
        return b.tensor.reduce(x, kind="argmin"), folded, first, *b.tensor.sort(x, descending=True, count=4)

    order = np.argsort(-X, kind="stable")[:, :4]
    first = np.frompyfunc(lambda p, q: p or q, 2, 1).accumulate(X, axis=1, dtype=object).astype(np.float32)
    expected = [X.argmin(1), X.sum(1) + 12, first, np.take_along_axis(X, order, 1), order]
    assert_equal(evaluate(formula(function, x=ROWS, step=F32), [X, 2]), expected)


def test_every_op_reads_what_an_assigned_argument_held_before():
    def function(b, x, at):
        b.tensor.assign(x, b.tensor.scatter(x, b.const(10, F32), at, combine="add"))
        return [b.tensor.gather(x, at)]

    kernel, x = formula(function, x=TensorType(F32, ("2*n",)), at=TensorType(I64, (3,))), np.arange(4, dtype=np.float32)
    assert evaluate(kernel, [x, np.array([1, -1, 1])])[0].tolist() == [1, 3, 1]
    assert x.tolist() == [0, 21, 2, 13]
    with pytest.raises(pyir.SimulationError, match="index 4 is outside an axis of 4"):
        evaluate(kernel, [x, np.array([1, 4, 1])])
    with pytest.raises(pyir.LaunchError, match=r"float32 of shape \(2,\), got float32 of \(3,\)"):
        evaluate(kernel, [x[:3], np.array([1, 0, 1])])

import re

import numpy as np
import pytest

import pyir
from pyir import tensor


def extremes(a, b, c):
    wide = np.int64
    return (
        tensor.maximum(tensor.maximum(a, -b), c),
        tensor.minimum(c, tensor.minimum(a, -b)),
        abs(a).astype(wide),
        (-c).astype(wide),
    )


def operands(dtype):
    edges = np.array([np.iinfo(dtype).min, -7, 0, 3, np.iinfo(dtype).max], dtype)
    return [grid.ravel() for grid in np.meshgrid(edges, edges, edges)]


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])  # a newer GPU can run the PTX of an older one
def test_the_assembler_sees_no_negation(dtype, target):
    (binary,) = pyir.jit(extremes).lower(*operands(dtype), target=target).compile()
    assert re.search(r"mad\.lo\.s(16|32) \t%\w+, (%\w+), -2, \2;", binary.ptx)
    assert not re.search(r"neg\.s(16|32)|abs\.s16", binary.ptx)


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_negations_reach_extremes_and_wrap(one_device, dtype):
    a, b, c = operands(dtype)
    expected = np.maximum(np.maximum(a, -b), c), np.minimum(c, np.minimum(a, -b)), abs(a), -c
    np.testing.assert_array_equal(np.stack(pyir.jit(extremes)(a, b, c, **one_device.options)), np.stack(expected))

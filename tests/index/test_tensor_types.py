"""The types of the tensor ops, with sizes that are expressions."""

import pytest

import pyir
from pyir import F32, I32, IRBuilder
from pyir.ops.tensor import TensorType
from pyir.ops.tensor.views import give_sizes


def formula():
    b = IRBuilder("formula")
    x, at = b.param("x", TensorType(F32, ("n", 6))), b.param("at", TensorType(I32, ("m",)))
    flat = b.tensor.view(x, 0.0, shape=("1 + 6*n",), index=("i[0] // 6", "i[0] % 6"))
    picked = b.tensor.gather(flat, at)
    sums = b.tensor.scan(picked, combine=lambda p, q: p + q)
    b.tensor.assign(x, b.tensor.scatter(x, sums, b.tensor.iota(shape=("m",), index=("i[0] % n",)), at))
    b.op("tensor.return", flat, *b.tensor.sort(b.tensor.fold(x, combine=b.fmax), count=2))
    return b.kernel


def test_sizes_are_given_everywhere_and_the_formula_reads_back():
    kernel = formula()
    assert kernel.body.yielded == () and kernel.body.last.operands[0].type.shape == ("6*n + 1",)
    give_sizes(kernel, {"n": 4, "m": "k + 1"})
    again = pyir.parse(str(kernel))
    pyir.verify(again)
    assert [value.type.shape for value in again.body.last.operands] == [(25,), (2,), (2,)]
    assert 'shape=["k + 1"], index=["(i[0]%4)"]' in str(again)


def test_a_size_has_no_index_in_it():
    with pytest.raises(pyir.Error, match="is no index expression"):
        TensorType(F32, ("i[0]",))

"""Kernels on which LLVM gave up, until pyir stepped round the fault."""

import pytest

import pyir
from pyir.frontend.runner import Runner

RAGGED_BYTES = """pyir 1
kernel "k" {
  param %x : tensor<i8, [1, 6]>
  param %w : tensor<i8, [200, 6]>
  %product = tensor.matmul(%x, %w)
  tensor.return(%product)
}
"""


@pytest.mark.parametrize("target", ["gfx1100", "gfx1150"])
def test_masked_bytes_that_are_packed_into_words(target):
    (kernel,) = Runner(pyir.parse(RAGGED_BYTES)).program(pyir.TARGETS[target], {}).launched
    assert "v_wmma_i32" in pyir.compile(kernel, target).asm

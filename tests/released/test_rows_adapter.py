"""A program that generated and launched a group's kernel through `pyir.helpers.rows` still does."""

import math

import numpy as np
import pytest

import pyir
from pyir.helpers.rows import Group, NotOneKernel, is_computation, product_kernel, row_kernel

TEXT = """pyir 1
kernel "f" {{
  param %x : tensor<f16, ["b", "t", 16]>
  param %w : tensor<f16, [16, 16]>
  {}
  tensor.return(%y)
}}"""
CENTRED = '%top = tensor.reduce(%x, kind="max", keepdims=true)\n%y = tensor.map(%x, %top, op="arith.fsub")'
DOUBLED = '%sums = tensor.matmul(%x, %w)\n%y = tensor.map(%sums, %sums, op="arith.fadd")'
X, W = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in [(5, 70, 16), (16, 16)])


@pytest.mark.parametrize(
    ("ops", "generate", "expected"),
    [(CENTRED, row_kernel, X - X.max(-1, keepdims=True)), (DOUBLED, product_kernel, 2 * np.float32(X) @ W.T)],
)
def test_a_stage_is_launched_by_its_arguments_and_grid(ops, generate, expected):
    formula, sizes = pyir.parse(TEXT.format(ops)), {"b": 5, "t": 70}
    group = Group.of([op for op in formula.body if is_computation(op)])
    assert (group.shape, group.length) == (("b", "t", 16), 16)
    stage = generate("mine", group, pyir.ir.get_target("gfx942"))

    def product(shape):
        return math.prod(sizes.get(size, size) for size in shape)

    out = np.zeros_like(expected)
    arrays = dict(zip([*formula.body.args, *group.outputs], [X, W, out], strict=True))
    arguments = [product(own) if isinstance(own, tuple) else arrays[own] for own in stage.arguments]
    pyir.launch(stage.kernel, stage.grid(product(stage.rows)), arguments, device="sim", target="gfx942")
    np.testing.assert_array_equal(out, expected)
    assert stage.kernel.name == "mine"


def test_ops_that_are_no_one_kernel_are_refused():
    formula = pyir.parse(TEXT.format('%sums = tensor.matmul(%x, %w)\n%y = tensor.reduce(%sums, kind="sum")'))
    with pytest.raises(NotOneKernel, match="cannot reduce"):
        Group.of([op for op in formula.body if is_computation(op)])

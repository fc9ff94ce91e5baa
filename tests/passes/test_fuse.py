"""What the fuse pass puts in one kernel, and tensor kernels as ordinary IR."""

import re

import numpy as np
import pytest

import pyir
from pyir import F32, Pipeline, kernels, tensor
from tests.support import count

X, ROW = np.arange(24, dtype=np.float16).reshape(3, 8) / 8, np.ones(8, np.float16)
SQUARE, LARGE = np.ones((8, 8), np.float16), np.ones((64, 1024), np.float32)


@pyir.jit
def masked_log_softmax(x, mask):
    shifted = x.astype(F32) - x.max(-1, keepdims=True)
    return (shifted - tensor.log(tensor.exp(shifted).sum(-1, keepdims=True))) * mask


def test_a_formula_that_no_one_planned_for_is_one_kernel(each_wave_size):
    mask, h = np.arange(8) % 3 > 0, X.astype(np.float64)
    exact = (h - np.log(np.exp(h).sum(-1, keepdims=True))) * mask
    np.testing.assert_allclose(masked_log_softmax(X, mask, **each_wave_size.options), exact, rtol=1e-6)
    assert len(masked_log_softmax.lower(X, mask).kernels) == 1


def test_independent_reductions_share_a_barrier():
    function = pyir.jit(lambda x: (x.sum(-1), x.max(-1), x.argmin(-1), (x > 0).sum(-1)))
    (binary,) = function.lower(np.ones((2, 4096), np.float32)).compile()
    assert count(binary.kernel, "gpu.barrier") == 1


def shifted_in_place(x):
    x[1:] = x[:-1] + 1


def scattered_and_read(x):
    x[0] = 1
    return x + 1


@pytest.mark.parametrize(
    ("function", "arguments", "number", "reason"),
    [
        (lambda x: x.sum(-1).sum(-1), [X], 2, "different sizes"),
        (lambda x: (x - x.sum(-1, keepdims=True)).sum(0), [SQUARE], 2, "reduce along different axes"),
        (lambda x, y: x.sum(-1, keepdims=True) * y, [X, X[:, :5].copy()], 2, "different sizes, 8 and 5"),
        (lambda x, w: (x * (w + 1), w + 1), [X, ROW], 2, "needed elsewhere too"),
        (lambda x, w: x * tensor.exp(w), [LARGE, LARGE[0]], 2, "computed again for each element"),
        (lambda x, w: (x + 1) @ w.T, [X, SQUARE], 2, "matmul reads its operands from memory"),
        (lambda x, w: kernels.softmax(x @ w.T), [X, SQUARE], 2, "cannot reduce"),
        (lambda x, y, w: x @ w.T + y @ w.T, [X, X + 1, SQUARE], 2, "one matrix product"),
        (lambda x, w: (x @ w.T)[:, ::2] + 1, [X, SQUARE], 2, "needed at other places"),
        (lambda x, w: x * 2 + kernels.softmax((x * 2) @ w.T), [X, SQUARE], 3, "another kernel must run between"),
        (shifted_in_place, [X], 2, "a block would read what another one overwrites"),
        (scattered_and_read, [X], 2, "a scatter must end before its result is read"),
    ],
)
def test_explain_says_why_ops_stay_apart(function, arguments, number, reason):
    lowered = pyir.jit(function).lower(*arguments)
    assert len(lowered.kernels) == number
    assert re.search(f"not fused: .*test_fuse.py.*{reason}", lowered.explain())
    for op in lowered.graph.walk():  # kernels run in the order of their numbers, so there is no cycle
        makers = [value.op.attrs.get("group") or 0 for value in op.operands if value.op]
        assert op.attrs.get("group") is None or max(makers, default=0) <= op.attrs["group"]


def test_a_product_takes_its_epilogue_along_even_before_a_reduction():
    lowered = pyir.jit(lambda x, w, bias: kernels.softmax(tensor.maximum(x @ w.T + bias, 0))).lower(X, SQUARE, ROW)
    first = [op.attrs.get("op", op.name) for op in lowered.graph.walk() if op.attrs.get("group") == 0]
    assert first == ["tensor.matmul", "arith.cast", "arith.fadd", "arith.fmaximum"]


def test_explain_counts_bytes():
    lowered = pyir.jit(lambda x, w: (x * w).sum(-1)).lower(X, ROW)
    x, w, out = 3 * 8 * 2, 8 * 2, 3 * 2
    assert (lowered.bytes_unfused, lowered.bytes_moved) == (x + w + x + x + out, x + w + out)
    assert "2 ops fused into 1 kernel" in lowered.explain()
    assert "166 before fusion, 70 after" in lowered.explain()


def test_without_fusion_each_op_is_a_kernel():
    lowered = pyir.jit(lambda x: (x * x).sum(-1) + 1, fuse=False).lower(X)
    assert len(lowered.kernels) == 3
    assert "fusion is off" in lowered.explain()


def test_a_long_formula_fuses():
    def function(x):
        for _ in range(1500):
            x = x + 1
        return x

    assert pyir.jit(function)(np.zeros(1, np.int32)) == 1500


def test_a_graph_prints_parses_verifies_and_compiles():
    graph = masked_log_softmax.lower(X, ROW).graph
    parsed = pyir.parse(str(graph))
    assert str(parsed) == str(graph)
    pyir.verify(parsed)
    assert "v_exp_f32" in pyir.compile(parsed, "gfx942").asm


TEXT = """pyir 1
kernel "centre" {{
  param %x : tensor<f32, ["rows", 4]>
  %top = tensor.reduce(%x, kind="max", keepdims=true, group={})
  %twice = tensor.map(%top, %top, op="arith.fadd", group={})
  %y = tensor.map(%x, %twice, op="arith.fsub", group={})
  tensor.return(%y)
}}"""


def test_text_is_fused_lowered_and_launched(each_wave_size):
    kernel = pyir.parse(TEXT.format("none", "none", "none"))
    assert [stats.changes for stats in Pipeline("fuse,fuse").run(kernel)] == [3, 0]
    Pipeline("lower-tensors").run(kernel, each_wave_size.target)
    x, out = X[:, :4].astype(np.float32), np.empty((3, 4), np.float32)
    each_wave_size.launch(kernel, 1, [x, out, 3])
    np.testing.assert_array_equal(out, x - 2 * x.max(-1, keepdims=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.format(0, 1, 0), "group 0 cannot be one kernel"),
        (TEXT.format(0, 0, 1), "is 2 kernels, not one"),
        (TEXT.format(0, 0, 0).replace("tensor.return(%y)", ""), "must end in tensor.return"),
        (TEXT.format(0, 0, 0).replace("4]", "-4]"), "size must be a whole number"),
        (TEXT.format(0, 0, 0).replace("fadd", "add"), "arith.add: operand a must be an integer"),
        (TEXT.format(0, 0, 0).replace("  %top", "  gpu.barrier()\n  %top", 1), "cannot stand among tensor ops"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(pyir.Error, match=message):
        Pipeline("lower-tensors").run(pyir.parse(text), "gfx942")

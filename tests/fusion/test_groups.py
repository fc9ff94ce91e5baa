"""How few kernels a formula becomes, what they touch, and how much work it takes to find them."""

import cProfile
import pstats

import numpy as np
import pytest

import pyir
from pyir import F32, I32, I64, tensor
from pyir.frontend.routine import Place
from pyir.frontend.runner import Runner
from pyir.ops.tensor import TensorType
from pyir.passes.tensor.fusion import groups_of, number_groups
from pyir.passes.tensor.nest import Store
from tests.fusion.decoder import Decoder


def fused(formula):
    number_groups(formula)
    return groups_of(formula)


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (4, None)])
def test_a_decoder_layer_is_eight_kernels_and_the_next_needs_no_new_ones(batch, length):
    formula = Decoder(2, batch, length).formula
    groups = fused(formula)
    landmarks = ("reduce", "matmul", "scatter", "attention")
    names = [[op.name.removeprefix("tensor.") for op in group.ops] for group in groups]
    layer = [
        ["reduce"],
        ["matmul", "matmul", "matmul", "scatter"],  # v goes straight into its cache
        ["scatter"],  # q and k are rotated
        ["attention"],
        ["matmul"],
        ["reduce"],
        ["matmul", "matmul"],
        ["matmul"],
    ]
    names.remove(["map"])  # the mask, which the layers share
    assert [[name for name in own if name in landmarks] for own in names] == layer * 2
    assert len({group.key for group in groups}) == 8  # with the mask; the two norms are alike
    stores = [node for group in groups for nest in group.nests for node in nest.nodes if isinstance(node, Store)]
    assert all(store.element.nbytes <= 2 for store in stores)
    assert [store.array in formula.body.args for store in stores if store.looked_up] == [True] * 4


def group_norm(x, w):
    groups = x.reshape(2, 2, -1)
    return (groups - groups.max(-1, keepdims=True)).reshape(x.shape) * w[:, None]


def rotary(x, w):
    scaled = x - x.max(-1, keepdims=True)
    return scaled * w + tensor.concatenate([-scaled[..., 4:], scaled[..., :4]], axis=-1)


def picked(x, w):
    shifted = x - x.max(-1, keepdims=True)
    return tensor.take_along_axis(shifted * w, abs(x[..., :1]).astype(I32) & 7, axis=-1)


def updated(x, w):
    step = x * w
    x[...] = x - step
    return step.sum(-1)


def partly_updated(x, w):
    x[:, 1::2] += w
    return w + 1


X = np.random.default_rng(0).integers(-9, 9, (2, 8, 8)).astype(np.float32)


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (group_norm, 1),
        (rotary, 1),
        (picked, 1),
        (updated, 1),
        (partly_updated, 2),
        (lambda x, w: x - x.max(1, keepdims=True), 1),
        (lambda x, w: (x.sum(0), x.max(0)), 1),
        (lambda x, w: (s := x.cumsum(-1)) + s[..., ::-1], 2),
        (lambda x, w: (x[..., ::-1].cumsum(-1)[..., ::-1] * w).transpose(2, 0, 1), 1),
        (lambda x, w: ((x * w).transpose(1, 0, 2), (x * w)[:, 2:5] + 1), 1),
        (lambda x, w: (x * 2)[w.astype(I32) % 2] + 1, 1),
    ],
)
def test_fusion_goes_through_views(function, count, monkeypatch):
    given, own = X.copy(), X.copy()
    assert len(pyir.jit(function).lower(given, X[0, 0]).kernels) == count
    found = pyir.jit(function)(given, X[0, 0])
    monkeypatch.setitem(globals(), "tensor", np)
    monkeypatch.setitem(globals(), "I32", np.int32)
    np.testing.assert_equal((found, given), (function(own, X[0, 0]), own))


def test_a_product_writes_slices_transposed_and_with_a_residual():
    def function(x, w):
        y = x @ w.T
        return (y + x).T, y[:, :3] * 2, y > 0

    x, w = X[0].astype(np.float16), X[1].astype(np.float16)
    assert len(pyir.jit(function).lower(x, w).kernels) == 1
    np.testing.assert_equal(pyir.jit(function)(x, w), function(x, w))


def test_only_the_elements_that_are_named_move():
    def step(cache, at, k):
        cache[at] = k * 2
        return cache[at[:1]]

    lowered = pyir.jit(step).lower(np.zeros((1000, 8), np.float32), np.arange(3), X[0, :3])
    assert lowered.bytes_moved == (3 * 8 + 2 * 3 * 8 * 4) + (8 + 2 * 8 * 4)


def test_a_widened_array_is_not_passed_through_memory():
    def function(x):
        wide = x.astype(F32)
        return wide.sum(0), wide.sum(1)

    x = np.ones((8, 16), np.float16)
    assert pyir.jit(function).lower(x).bytes_moved == 2 * x.nbytes + 4 * (8 + 16)


def test_unrelated_counters_are_advanced_by_one_kernel():
    def step(counters):
        for counter in counters:
            counter[...] += 1
        return counters[0] * 2

    counters = [np.array(start) for start in range(5)]
    assert len(pyir.jit(step).lower(counters).kernels) == 1
    assert (pyir.jit(step)(counters), *counters) == (2, 1, 2, 3, 4, 5)


@pytest.mark.parametrize("table", [lambda x: x * 2, lambda x: x[:1], lambda x: tensor.broadcast_to(x[0], (8,)) + 1])
def test_an_index_is_checked_even_where_no_load_needs_it(table):
    with pytest.raises(pyir.SimulationError, match="is outside an axis"):
        pyir.jit(lambda x, at: table(x)[at])(X[0, 0], np.array([0, 8]))


def test_indices_that_are_overwritten_are_checked_only_inside_their_array():
    def advance(at, table):
        at[...] = table[at - 8]

    at = np.array([8, 9, 8])
    pyir.jit(advance)(at, np.array([20, 30]))
    assert at.tolist() == [20, 30, 20]


def test_a_division_does_not_see_what_padding_leaves_out():
    b = pyir.IRBuilder("padded")
    x = b.param("x", TensorType(I64, (4,)))
    b.op(
        "tensor.return", b.tensor.view(b.tensor.map(x, x, op="arith.div"), b.const(7, I64), shape=(6,), index=("i[0]",))
    )
    given = [np.arange(1, 5)]
    (found,) = Runner(b.kernel).prepare({}, given, Place.of(given, None, None)).run(given)
    assert found.tolist() == [1, 1, 1, 1, 7, 7]


def _chain(step):
    def make(length):
        b = pyir.IRBuilder("chain")
        values = [b.param("x", TensorType(F32, (64, 64)))]
        for _ in range(length):
            values.append(step(b, values))
        b.op("tensor.return", *[value for value in values if not value.users])
        return b.kernel

    return make


def _add(b, *operands):
    return b.tensor.map(*operands, op="arith.fadd")


def _shuffled(b, x):
    return b.tensor.view(x, shape=(64, 64), index=("(3*i[1] + i[0]) % 64", "(i[0]*64 + i[1]) // 3 % 64"))


GROWING = {
    "layers": lambda length: Decoder(length // 50).formula,
    "one array read by all": _chain(lambda b, values: _add(b, values[-1], values[0])),
    "many results": _chain(lambda b, values: _add(b, values[0], b.const(len(values), F32))),
    "products": _chain(lambda b, values: _add(b, b.tensor.matmul(values[-1], values[0]), values[len(values) // 2])),
    "shuffles": _chain(lambda b, values: _add(b, _shuffled(b, values[-1]), values[-1])),
    "views": _chain(lambda b, values: _shuffled(b, values[-1])),
}


@pytest.mark.parametrize("make", GROWING.values(), ids=GROWING)
def test_the_work_grows_in_step_with_the_graph(make):
    def calls(formula):
        with cProfile.Profile() as profile:
            fused(formula)
        return pstats.Stats(profile).total_calls

    fused(make(50))  # what is worked out once must not flatter the ratio
    assert calls(make(200)) < 4.6 * calls(make(50))


def test_a_kernel_without_tensors_counts_as_unchanged():
    (stats,) = pyir.Pipeline("fuse").run(pyir.IRBuilder("plain").kernel)
    assert stats.changes == 0

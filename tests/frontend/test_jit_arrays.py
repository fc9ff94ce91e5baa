"""The ways in which an array reaches a jit function, and which of its sizes are compiled in."""

import collections
import dataclasses
import functools
import os
import types

import numpy as np
import pytest

import pyir
from pyir import I32, kernels, tensor
from pyir.frontend import jit, tracer, variants
from pyir.passes.tensor import rows
from tests.frontend.with_numpy import assert_as_numpy, counting, run_op_by_op

X, W = counting(2, 3), counting(3, 3)
Layer = collections.namedtuple("Layer", "w gain")


@pytest.fixture
def counts(monkeypatch):
    """Of traces, of graphs with their sizes compiled in, and of calls that took the long way."""
    counts = types.SimpleNamespace(record=0, Runner=0, _call_anew=0)
    for holder, name in [(tracer, "record"), (variants, "Runner"), (jit.JitFunction, "_call_anew")]:

        def counted(*args, name=name, real=getattr(holder, name), **named):  # noqa: B008
            setattr(counts, name, getattr(counts, name) + 1)
            return real(*args, **named)

        monkeypatch.setattr(holder, name, counted)
    run_op_by_op(monkeypatch)
    return counts


def test_arguments_in_containers(counts):
    def function(x, layers, *, cache, shape):
        for layer in layers:
            x = x * layer.w[0] + layer.gain
        cache["kv"][1][...] = x
        return x.reshape(shape)

    compiled = pyir.jit(function)
    for gain in (1, 2, 3):
        layers, ours, theirs = [Layer(W + gain, gain), Layer(W, 5)], *({"kv": (X + 0, X + 0)} for _ in range(2))
        result = compiled(X, layers, shape=(3, -1), cache=ours)
        np.testing.assert_equal((result, ours), (function(X, layers, cache=theirs, shape=(3, -1)), theirs))
    assert (counts.record, counts._call_anew) == (1, 1)
    np.testing.assert_array_equal(compiled(X, [], cache={"kv": [None, X + 0]}, shape=[6]), X.ravel())


def test_bad_containers():
    def appends(x, terms):
        terms.append(x)
        return x

    endless = []
    endless.append(endless)
    for terms, message in [
        ([X], "changes a list or a dict among its arguments"),
        (endless, "terms holds itself"),
        ({0.5: X}, "keys in terms must be strings or ints"),
        ([{"w": object()}], r"terms\[0\]\['w'\] must be a NumPy array"),
    ]:
        with pytest.raises(pyir.UsageError, match=message):
            pyir.jit(appends)(X, terms)


@dataclasses.dataclass(frozen=True, slots=True)
class Embedding:
    table: np.ndarray

    def __call__(self, x):
        return self.twice[x % 3]

    @property
    def twice(self):
        return self.table.T * 2


def _reads_a_global(x):
    return W[x % 3]


def _held_in_each_way(w):
    module = types.ModuleType("weights")
    module.w, table, embed, pair, inner = w, {"a": [w]}, Embedding(w), Layer(w, 2), pyir.jit(lambda x: w[x % 3])
    by_default = lambda x, v=w, *, u=w: v[x % 3] + u.T[0]  # noqa: E731
    partial = functools.partial(lambda v, x: v[x % 3], w)
    return {
        "closure": lambda x: w[x % 3] * w[0],
        "module": lambda x: module.w[x % 3],
        "containers": lambda x: sum(own[x % 3] for own in table["a"]),
        "object": lambda x: embed(x),
        "method": embed.__call__,
        "named tuple": lambda x: pair.w[x % 3] * pair.gain,
        "defaults": lambda x: by_default(x),
        "partial": lambda x: partial(x),
        "jit function": lambda x: inner(x) if x.dtype is I32 else w[x % 3],
        "global": lambda x: _reads_a_global(x) + w[0],
    }


@pytest.mark.parametrize("way", _held_in_each_way(W))
def test_an_array_from_outside_is_never_stale_and_needs_no_new_trace(way, counts):
    w = W.copy()
    function = _held_in_each_way(w)[way]
    compiled = pyir.jit(function)
    for _ in range(3):
        assert_as_numpy(function, X, compiled=compiled)
        w += W.T
    assert (counts.record, counts._call_anew) == (1, 1)


def test_an_array_from_outside_may_be_replaced_reshaped_and_written(counts):
    state = {"w": W.copy(), "cache": np.zeros((4, 3), np.int32)}

    @pyir.jit
    def function(x, at):
        state["cache"][at] += x[0]
        return x[0, 0] + state["w"]

    for at, change in enumerate([lambda: None, lambda: state.update(w=-W), lambda: state["w"].resize(9)]):
        change()
        np.testing.assert_array_equal(function(X, at), X[0, 0] + state["w"], strict=True)
    np.testing.assert_array_equal(state["cache"], [X[0], X[0], X[0], [0, 0, 0]])


class _ReadsAGlobal:
    @property
    def row(self):
        return W[0]


def test_an_array_that_cannot_have_a_stand_in_is_read_on_every_call(counts):
    holder, gains, state, scratch = _ReadsAGlobal(), np.float64([0.1, 2]), {"calls": 0}, np.zeros(3, np.int32)

    def counts_its_calls(x):
        state["calls"] += 1
        return x * state["calls"] * int(gains[1])

    def reuses_a_buffer(x):
        scratch[:] = len(os.environ) * 0 + 1
        first = x * scratch
        scratch[:] = 2
        return first + scratch

    assert [pyir.jit(counts_its_calls)(X)[0, 0] for _ in range(2)] == [2 * X[0, 0], 4 * X[0, 0]]
    for function in (lambda x: x * holder.row, lambda x: x.astype(np.float32) * gains[0], reuses_a_buffer):
        compiled = pyir.jit(function)
        for _ in range(2):
            assert_as_numpy(function, X, compiled=compiled)
            W[0], gains[0] = W[0, ::-1], 3
        assert compiled(X).dtype != np.float64
    with pytest.raises(pyir.UsageError, match="do not broadcast"):
        pyir.jit(lambda x: W[x] + x.T)(X)


def test_torch_tensors_from_outside(one_device):
    torch = pytest.importorskip("torch")
    table, ids = torch.randn(5, 4), torch.tensor([4, 0])
    model = torch.nn.ModuleDict({"embed": torch.nn.Embedding.from_pretrained(table)})
    for function, is_proven in [
        (lambda ids: 2 * table[ids], True),
        (lambda ids: 2 * model.embed.weight[ids], True),
        (lambda ids: 2 * model["embed"].weight[ids, :], False),
    ]:
        compiled = pyir.jit(function)
        for _ in range(2):
            torch.testing.assert_close(compiled(ids, **one_device.options), function(ids), rtol=0, atol=0)
            table.neg_()
            model.embed.weight = torch.nn.Parameter(model.embed.weight + 1, requires_grad=False)
        assert ("every call" not in compiled.lower(ids).explain()) == is_proven


def decode(q, k, cache, at):
    cache[:, at] = k
    scores = (cache[:, : at + 1] * q[:, None]).sum(-1)
    return scores - scores.max(-1, keepdims=True) + np.arange(scores.shape[1], like=q)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (decode, lambda n: (X, X + n, counting(2, 40, 3), n - 1)),
        (lambda k, past: np.concatenate([past, k[:, None]], 1).mean(1), lambda n: (X * 4, counting(2, n, 3) * 0)),
        (lambda x: x.reshape(2, x.shape[1] // 4, 4).cumsum(1)[:, ::-1], lambda n: (counting(2, 4 * n),)),
    ],
)
def test_a_length_that_grows_stops_compiling_after_the_second_call(function, arguments, counts):
    compiled = pyir.jit(function)
    for n in range(16, 34):
        assert_as_numpy(function, *arguments(n), compiled=compiled)
    assert (counts.record, counts.Runner) == (1, 2)


def test_a_growing_row_is_two_kernels_in_all(monkeypatch):
    made, stages = [], rows.stages
    monkeypatch.setattr(rows, "stages", lambda *args: made.append(args) or stages(*args))
    function = pyir.jit(kernels.softmax.__wrapped__)
    for n in (16, 17, 18, 32, 33, 65):
        np.testing.assert_allclose(function(np.zeros((2, n), np.float32)), np.full((2, n), 1 / n), rtol=1e-6)
    assert len(made) == 2


@pytest.mark.parametrize(
    ("dynamic", "wanted"),
    [(None, [768, "16*x_1", "8*x_1", "x_1"]), (False, [768, 1024, 2048, 1000, 7]), (True, ["x_1"])],
)
def test_what_is_known_of_a_length(dynamic, wanted, monkeypatch):
    lengths, real = [], variants.Runner
    run_op_by_op(monkeypatch)
    monkeypatch.setattr(
        variants, "Runner", lambda x, *a, **k: lengths.append(x.params[0].type.shape[1]) or real(x, *a, **k)
    )
    function = pyir.jit(lambda x: x.mean(-1), dynamic=dynamic)
    for n in (768, 1024, 2048, 768, 1000, 7):
        assert function(np.full((n % 5, n), 3, np.float32)).tolist() == [3] * (n % 5)
    assert lengths == wanted


def test_a_number_that_is_only_an_index_or_a_start_keeps_the_short_way(counts):
    @pyir.jit
    def function(cache, k, at):
        cache[at] = k + tensor.arange(at, at + 3)

    cache = np.zeros((4, 3), np.int64)
    for at in range(4):
        assert function(cache, X[0], at) is None
    np.testing.assert_array_equal(cache, X[0] + np.arange(4)[:, None] + np.arange(3))
    assert counts._call_anew == 1
    with pytest.raises(IndexError, match="index 4 is outside axis 0, of size 4"):
        function(cache, X[0], 4)


def test_a_write_at_indices_into_a_strided_cache_is_one_kernel():
    def function(cache, at, k):
        cache[:, at] = k

    assert len(pyir.jit(function).lower(counting(2, 8, 6)[..., :3], X[0], counting(2, 3, 3)).kernels) == 1


def test_a_strided_argument_is_a_view_of_its_span(each_wave_size):
    function, base = lambda x: x.sum(-1), counting(6, 40)
    compiled = pyir.jit(function)
    for part in (np.s_[:, :8], np.s_[1::2, 3:12], np.s_[::-1, ::-3]):
        assert_as_numpy(function, base, compiled=compiled, cut=lambda x, at=part: [x[at]], **each_wave_size.options)
    lowered = compiled.lower(base[:, :8])
    assert (len(lowered.kernels), lowered.graph.params[0].type.shape) == (1, ("x_span",))


def test_the_tensor_module_can_be_passed_on_in_place_of_numpy():
    table = np.float32([1, 2, 4])

    def model(xp, ids):
        return table[ids] + xp.arange(2)

    ids, function = np.array([2, 0]), pyir.jit(lambda ids: model(tensor, ids))
    assert function(ids).tolist() == model(np, ids).tolist()
    assert "every call" not in function.lower(ids).explain()

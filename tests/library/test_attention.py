"""`kernels.attention` against float64."""

import numpy as np
import pytest
from ml_dtypes import finfo

import pyir
from pyir import BF16, F16
from pyir.kernels import attention
from pyir.kernels.flash.blocks import Blocks, default_blocks
from tests.support import assert_same_bits

SMALL = Blocks(32, 32, waves=2)


def random(*shape, dtype=F16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype.dtype)


def inputs(queries, keys, depth=16, heads=(1, 1), batch=1, dtype=F16, value_depth=None):
    shapes = [(heads[0], queries, depth), (heads[1], keys, depth), (heads[1], keys, value_depth or depth)]
    return [random(batch, *shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def reference(q, k, v, causal=False, scale=None, mask=None):
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float64)
    if causal:
        scores = np.where(np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2]), scores, -np.inf)
    top = scores.max(axis=-1, keepdims=True)
    weights = np.exp(scores - np.where(top == -np.inf, 0, top))
    return weights @ v / np.maximum(weights.sum(axis=-1, keepdims=True), 1)


def check(options, q, k, v, blocks=None, **named):
    out = attention(q, k, v, **named, blocks=blocks, **options)
    assert out.dtype == q.dtype
    # Each weight and each result is rounded once, by at most half of eps, and a result is a mean of values of v.
    bound = float(finfo(q.dtype).eps) * reference(q, k, np.abs(v), **named) + float(finfo(q.dtype).smallest_subnormal)
    np.testing.assert_array_less(np.abs(out.astype(np.float64) - reference(q, k, v, **named)), bound)


def test_causal_with_grouped_heads_and_default_blocks(each_target):
    check(each_target.options, *inputs(70, 150, 32, heads=(2, 1), dtype=BF16), causal=True)


def test_more_queries_than_keys_and_depths_that_differ(one_device):
    check(one_device.options, *inputs(75, 35, 20, value_depth=9), SMALL, causal=True)


def test_the_greatest_depth(one_device):
    check(one_device.options, *inputs(3, 5, 256))


@pytest.mark.parametrize(("queries", "target"), [(1, "sm_90"), (3, "gfx950")])
def test_decoding_packs_a_groups_heads_and_splits_the_keys(queries, target):
    assert default_blocks(pyir.TARGETS[target], heads=4, queries=3 * queries, keys=800, depth=16).splits == 3
    check({"target": target}, *inputs(queries, 800, heads=(6, 2), batch=2), causal=True)


def test_splits_that_get_no_keys(one_device):
    check(one_device.options, *inputs(40, 40), Blocks(16, 16, waves=1, splits=5), causal=True)


def test_strided_inputs_and_a_mask_that_broadcasts(one_device):
    q, k, v = random(2, 37, 3, 2, 16).transpose(2, 0, 3, 1, 4)
    mask = random(2, 1, 1, 37) > 0
    check(one_device.options, q, k, v, SMALL, mask=mask)


def test_an_added_mask_a_negative_scale_and_splits(one_device):
    mask = random(5, 70).astype(np.float32) * 3
    mask[0], mask[1, :40], mask[2], mask[3, 1:] = -np.inf, -np.inf, finfo(np.float32).min, -1e9
    blocks = Blocks(16, 32, waves=1, splits=2)
    check(one_device.options, *inputs(5, 70, heads=(2, 1)), blocks, mask=mask, scale=-0.3)


def test_equal_scores_give_the_mean_of_what_is_seen(one_device):
    def attend(queries, values, heads=1, **named):
        v = np.array(values, np.float16).reshape(1, -1, np.shape(values)[-1], 1)
        q = np.zeros((1, heads, queries, 1), np.float16)
        return attention(q, np.zeros_like(v), v, **named, blocks=SMALL, **one_device.options).ravel().tolist()

    assert attend(2, [2, 4, 12], mask=np.array([[1, 0, 1], [0, 0, 0]], bool)) == [7, 0]
    assert attend(2, [2, 4, 12], causal=True, scale=0) == [3, 6]
    assert attend(1, [[1] * 3, [5] * 3], heads=6) == [1, 1, 1, 5, 5, 5]


def test_a_nan_reaches_only_the_queries_that_see_it(one_device):
    q, k, v = inputs(8, 8)
    clean = attention(q, k, v, True, blocks=SMALL, **one_device.options)
    q[0, 0, 1, 3] = k[0, 0, 6, 0] = clean[0, 0, [1, 6, 7]] = np.nan
    assert_same_bits(attention(q, k, v, True, blocks=SMALL, **one_device.options), clean)


def test_empty_sides():
    q, k, v = inputs(2, 3)
    assert attention(q[:, :, :0], k, v).shape == (1, 1, 0, 16)
    np.testing.assert_array_equal(attention(q, k[:, :, :0], v[:, :, :0], blocks=SMALL), 0)


def test_what_is_kept_for_a_call_depends_on_its_strides_and_scale():
    q, k, v = inputs(2, 5, heads=(2, 1))
    for queries, scale in ((q, 0.5), (q.swapaxes(1, 2), 0.5), (q, 2.0)):
        check({}, queries, k, v, SMALL, causal=True, scale=scale)


@pytest.mark.parametrize(
    ("target", "depth", "mask"),
    [("gfx942", 128, None), ("gfx950", 64, np.float32), ("gfx1100", 128, None), ("gfx1100", 256, bool)],
)
def test_default_blocks_do_not_spill(monkeypatch, target, depth, mask):
    kernels = []
    monkeypatch.setattr("pyir.frontend.kernel.function.launch", lambda kernel, *_, **__: kernels.append(kernel))
    attention(*inputs(301, 301, depth), causal=True, mask=mask and np.ones((301, 301), mask), target=target)
    assert [pyir.compile(kernel, target).report.spills for kernel in kernels] == [0]


def test_torch_in_torch_out():
    torch = pytest.importorskip("torch")
    q, k, v = (torch.from_numpy(x).transpose(1, 2) for x in inputs(2, 2, heads=(5, 7)))
    mask = torch.arange(7) % 3 > 0
    expected = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask[None])
    torch.testing.assert_close(attention(q, k, v, mask=mask, blocks=SMALL).double(), expected, rtol=0, atol=2e-3)


Q, K, V = inputs(2, 3, heads=(4, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attention(Q[0], K[0], V[0]), r"must be \(batch, heads, length, depth\)"),
        (lambda: attention(Q, K, V.astype(np.float32)), "got f16, f16 and f32"),
        (lambda: attention(Q, K, V[:, :, :2]), "k and v must have the same"),
        (lambda: attention(Q, K[..., :8], V), "same batch and depth"),
        (lambda: attention(Q[:, :3], K, V), "must be a multiple"),
        (lambda: attention(*inputs(1, 1, 264)), "from 1 to 256"),
        (lambda: attention([1.0], K, V), "q must be a NumPy array"),
        (lambda: attention(Q, K, V, np.ones((2, 3), bool)), "a mask goes as mask="),
        (lambda: attention(Q, K, V, mask=np.ones((3, 3), bool)), r"which is \(1, 4, 2, 3\); got \(3, 3\)"),
        (lambda: attention(Q, K, V, mask=np.ones(3, np.int32)), "mask must be of bools"),
        (lambda: attention(Q, K, V, scale=np.nan), "scale must be a finite number"),
        (lambda: attention(Q, K, V, blocks=(64, 64)), "must be a Blocks"),
    ],
)
def test_bad_calls_name_the_cause_and_the_line(call, message):
    with pytest.raises(pyir.UsageError, match=message) as caught:
        call()
    assert caught.value.location.file == __file__


def attend_twice(q, k, v):
    return attention(q, k, v), attention(q, k, v, causal=True)


def test_two_that_read_the_same_arrays_keep_their_own_launches():
    assert len(pyir.jit(attend_twice).lower(*inputs(16, 16)).kernels) == 2


def test_an_exception_in_a_method_that_fusion_asks_is_named(monkeypatch):
    monkeypatch.setattr(pyir.formulas.LibraryKernel, "runs_beside", lambda self, other: 1 / 0)
    with pytest.raises(pyir.PassError, match="fusion failed: ZeroDivisionError"):
        pyir.jit(attend_twice)(*inputs(16, 16))

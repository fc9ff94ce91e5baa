"""Matrix products and attention in jit functions, against float64."""

import functools
from collections import Counter

import ml_dtypes
import numpy as np
import pytest

import pyir
from pyir import formulas, tensor
from pyir.frontend.library.builder import StageBuilder
from pyir.kernels import attention
from pyir.runtime.sim.formulas import evaluate
from tests.library.test_attention import reference


def whole(*shape, dtype=np.float16):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def random(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def exact(function, *arrays):
    return function(*[x.copy() if x.dtype.kind in "iub" else x.astype(np.float64) for x in arrays])


def check(function, *arrays, launches=1, options=None, **jit_options):
    compiled, options = pyir.jit(function, **jit_options), options or {}
    assert len(compiled.lower(*arrays, target=options.get("target")).grids) == launches
    np.testing.assert_equal(compiled(*arrays, **options), exact(function, *arrays))


def tile_ops(function, *arrays, **jit_options):
    """Those of its one kernel on Hopper, once that is pipelined."""
    (kernel,) = pyir.jit(function, **jit_options).lower(*arrays, target="sm_90").kernels
    pyir.Pipeline("tile-layouts,tile-pipeline").run(kernel := kernel.clone(), "sm_90")
    return Counter(op.name for op in kernel.walk())


def op_by_op(function, *arrays):
    return evaluate(pyir.jit(function, dynamic=False).lower(*arrays).graph, arrays)[0]


FORMS = {
    "vectors": (np.matmul, [(5,), (5,)]),
    "matrix by vector": (np.matmul, [(2, 3, 5), (5,)]),
    "vector by matrices": (np.matmul, [(5,), (2, 5, 3)]),
    "batches that broadcast": (np.matmul, [(2, 1, 3, 5), (4, 5, 2)]),
    "nothing to sum": (np.matmul, [(3, 0), (0, 2)]),
    "dot of stacks": (lambda a, b: np.dot(a, b), [(2, 3, 5), (4, 5, 2)]),
    "dot with no axes": (lambda a, b: np.dot(a, b), [(2, 3), ()]),
    "inner": (lambda a, b: np.inner(a, b), [(2, 5), (3, 4, 5)]),
    "outer": (np.outer, [(2, 2), (3,)]),
    "tensordot": (lambda a, b: np.tensordot(a, b, ([0, 2], [2, 1])), [(2, 3, 4), (5, 4, 2)]),
    "vecdot": (lambda a, b: np.vecdot(a, b, axis=0), [(4, 3), (4, 1)]),
    "einsum of heads": (lambda a, b: np.einsum("bqhd,bkhd->bhqk", a, b), [(2, 3, 2, 4), (1, 5, 2, 4)]),
    "einsum of three": (lambda a, b, c: np.einsum("...i,jix,j", a, b, c), [(2, 3), (4, 3, 2), (4,)]),
    "einsum of a diagonal": (lambda a, b: np.einsum("iij,jk->k", a, b), [(3, 3, 2), (1, 4)]),
}


@pytest.mark.parametrize("dtype", [np.float16, np.int32])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_numpys(form, dtype):
    function, shapes = FORMS[form]
    arrays = [whole(*shape, dtype=dtype) for shape in shapes]
    np.testing.assert_array_equal(op_by_op(function, *arrays), function(*arrays), strict=True)


@pytest.mark.parametrize("dtypes", ["f2 f4", "i1 i1", "u1 i1", "i1 f2", "? ?", "i8 i4", "f8 f4"])
def test_types_promote_and_integers_wrap_as_in_numpy(dtypes):
    a, b = ((whole(4, 4, dtype=int) * 13).astype(dtype) for dtype in dtypes.split())
    np.testing.assert_array_equal(op_by_op(np.matmul, a, b), a @ b, strict=True)


def test_large_integers_do_not_pass_through_f32():
    a, b = np.array([[2**24 + 1, -(2**24)]], np.int32), np.ones((2, 2), np.float32)
    assert op_by_op(np.matmul, a, b).tolist() == [[1, 1]]


def test_f32_keeps_all_its_bits(each_wave_size):
    a, b = random(2, 19, 21, dtype=np.float32), random(2, 21, 35, dtype=np.float32)
    error = pyir.jit(lambda a, b: a @ b)(a, b, **each_wave_size.options) - exact(np.matmul, a, b)
    np.testing.assert_array_less(np.abs(error), 21 * 2**-24 * (np.abs(a) @ np.abs(b)))


@pytest.mark.parametrize(("dtype", "sums"), [(np.int8, np.int32), (ml_dtypes.float8_e4m3fn, np.float32)])
def test_factors_of_eight_bits(one_device, dtype, sums):
    a, b = ((whole(*shape) * 16).astype(dtype) for shape in [(5, 40), (40, 9)])
    result = pyir.jit(lambda a, b: np.matmul(a, b, dtype=sums))(a, b, **one_device.options)
    np.testing.assert_array_equal(result, a.astype(sums) @ b.astype(sums), strict=True)


def heads_by_cache(y, cache):
    """Four heads of a projection, with the first keys of a layer's two."""
    heads = y[:, 32:].reshape(-1, 4, 16).swapaxes(0, 1)
    return heads @ np.repeat(cache[1, :, :24], 2, axis=0).mT


def test_views_are_read_where_they_lie(each_wave_size):
    check(heads_by_cache, whole(19, 96), whole(2, 2, 40, 16), options=each_wave_size.options)
    check(lambda a, b: a.T[::-1] @ b[1::2, 1:], whole(7, 9), whole(14, 6), options=each_wave_size.options)


def test_a_factor_with_no_strides_is_copied(one_device):
    check(lambda a, b: np.roll(a, 1, 0) @ b, whole(5, 8), whole(8, 3), launches=2, options=one_device.options)


def test_aligned_views_keep_the_copy_engine(hopper):
    def product(y, w):
        return y[:, 64:].reshape(-1, 2, 320).swapaxes(0, 1) @ w[1] + 1

    arrays = whole(20, 704), whole(2, 320, 64)
    check(product, *arrays, options=hopper.options)
    ops = tile_ops(product, *arrays)
    assert ops["tile.group_dot"] and ops["tile.bulk_copy"] and not ops["tile.load"] + ops["tile.copy"]


def test_an_epilogue_with_windows_and_two_results(one_device):
    def layer(x, w, bias, residual):
        y = x @ w.T + bias
        return np.maximum(y, 0) + residual, (y > 0).swapaxes(1, 2)

    check(layer, whole(2, 19, 24), whole(40, 24), whole(40), whole(2, 19, 40), options=one_device.options)


def test_an_epilogue_that_writes_heads_into_a_cache(each_wave_size):
    def step(x, w, at, cache):
        cache[:, at] = (x @ w.T + np.arange(48, dtype=x.dtype, like=x)).reshape(-1, 3, 16).swapaxes(0, 1)

    x, w, cache = whole(2, 8), whole(48, 8), whole(3, 6, 16)
    expected, at, compiled = cache.copy(), np.array([4, -1]), pyir.jit(step)
    step(x, w, at, expected)
    assert len(compiled.lower(x, w, at, cache).grids) == 1
    compiled(x, w, at, cache, **each_wave_size.options)
    np.testing.assert_array_equal(cache, expected)


@pytest.mark.parametrize("target", ["gfx942", "sm_80", "sm_90"])
@pytest.mark.parametrize("finish", [np.add, lambda y, _: y.reshape(-1, 4, 64).swapaxes(0, 1)])
def test_sums_change_their_layout_at_most_once_and_after_rounding(finish, target):
    x = np.zeros((1024, 256), np.float16)
    (kernel,) = pyir.jit(lambda x, w: finish(x @ w.T, x)).lower(x, x[:256].copy(), target=target).kernels
    pyir.Pipeline("tile-layouts").run(kernel := kernel.clone(), target)
    moves = [op for op in kernel.walk() if op.name == "tile.convert"]
    assert all(op.result.type.elem is pyir.F16 for op in moves)
    assert sum(op.parent is None for op in moves) <= 1


def test_gate_and_up_share_a_launch(device):
    arrays = whole(16, 256), whole(64, 256), whole(64, 256)[::-1].copy()
    check(lambda x, gate, up: np.maximum(x @ gate.T, x @ up.T), *arrays, options=device.options)


def test_queries_keys_and_values_share_a_launch(device):
    def project(x, q, k, v):
        return x @ q.T, x @ k.T + 1, (x @ v.T).T

    check(project, whole(16, 448), whole(72, 448), whole(24, 448), whole(20, 448), options=device.options)


def test_fast_math_splits_a_long_sum(one_device):
    arrays = whole(2, 3, 2048), whole(2, 2048, 8), whole(8)
    check(lambda a, b, c: a @ b + c, *arrays, launches=2, fast_math=True, options=one_device.options)


def test_a_program_for_all_sizes(one_device):
    formula = pyir.jit(lambda a, b: a.mT @ b, dynamic=True).lower(whole(2, 3, 4), whole(2, 3, 5)).graph
    a, b = whole(3, 24, 17), whole(3, 24, 9)
    program = formulas.Runner(formula).program(one_device.target, None)
    np.testing.assert_equal(formulas.Runner(program)(a, b, **one_device.options), [exact(np.matmul, a.mT, b)])


def test_equal_layers_share_a_kernel():
    lowered = pyir.jit(lambda x, u, v, w: x @ u @ v @ w).lower(*whole(4, 8, 8))
    assert (len(lowered.grids), len(set(lowered.kernels))) == (3, 1)


def check_attention(function, *arrays, launches=1, options=None):
    compiled, options = pyir.jit(functools.partial(function, attention)), options or {}
    assert sum(map(all, compiled.lower(*arrays, target=options.get("target")).grids)) == launches
    # A weight and a result are rounded once, each of under 64 terms of an f32 sum is too, and |v| is under 4.
    bound = 4 * (float(ml_dtypes.finfo(arrays[0].dtype).eps) + 64 * 2.0**-24)
    np.testing.assert_allclose(compiled(*arrays, **options), function(reference, *arrays), rtol=0, atol=bound)


def test_attention_reads_heads_from_a_projection_and_merges_them(device):
    def layer(attend, qkv, keep):
        q, k, v = (x.reshape(2, -1, 2, 16).swapaxes(1, 2) for x in np.split(qkv, 3, axis=-1))
        return attend(q, k, v, causal=True, mask=keep[:, None, None]).swapaxes(1, 2).reshape(2, -1, 32)

    check_attention(layer, random(2, 21, 96), random(2, 21) > -1, options=device.options)


def test_attention_in_f32_with_an_added_mask(each_wave_size):
    def biased(attend, q, k, v, bias):
        return attend(q, k, v, scale=0.3, mask=bias)

    q, k, v = random(3, 1, 2, 37, 12, dtype=np.float32)
    check_attention(biased, q, k, v, random(37, 37), options=each_wave_size.options)


def test_decoding_from_a_growing_cache_settles_on_its_kernels(one_device, monkeypatch):
    def step(attend, q, keys, values):
        return attend(q, *[np.repeat(x, 2, axis=1) for x in (keys, values)], causal=True)

    q, cache = random(1, 4, 1, 16), random(2, 1, 2, 608, 16)
    compiled = pyir.jit(functools.partial(step, attention))
    built, counts, start = [], [], StageBuilder.__init__
    monkeypatch.setattr(StageBuilder, "__init__", lambda *args: built.append(start(*args)))
    for length in (29, 31, 32, 600):
        arrays = q, *cache[:, :, :, :length]
        np.testing.assert_allclose(compiled(*arrays, **one_device.options), step(reference, *arrays), atol=2e-3)
        counts.append(len(built))
    assert 0 < counts[1] == counts[3]
    assert compiled.lower(*arrays, target="gfx942").grids == [(2, 2, 1)] * 2  # two splits, for pairs of heads


def test_attention_over_equal_scores_gives_the_mean_of_what_is_seen(one_device):
    def attend(queries, values, heads=1, **named):
        v = np.array(values, np.float16).reshape(1, -1, np.shape(values)[-1], 1)
        q = np.zeros((1, heads, queries, 1), np.float16)
        compiled = pyir.jit(lambda q, v, **named: attention(q, v * 0, v, **named))
        return compiled(q, v, **named, **one_device.options).ravel().tolist()

    assert attend(2, [2, 4, 12], mask=np.array([[1, 0, 1], [0, 0, 0]], bool)) == [7, 0]
    assert attend(2, [2, 4, 12], causal=True) == [3, 6]
    assert attend(1, [[1] * 3, [5] * 3], heads=6) == [1, 1, 1, 5, 5, 5]


def test_a_function_with_attention_is_traced_once():
    assert "traced on every call" not in pyir.jit(lambda q: attention(q, q, q)).lower(random(1, 1, 2, 8)).explain()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x @ x, r"axes of one length, but got the shapes \(2, 3\) and \(2, 3\)"),
        (lambda x: x[:, :1].astype(np.int32) @ x, "axes of one length"),
        (lambda x: x @ 2, "an axis on each side"),
        (lambda x: tensor.tensordot(x, x, ([0], [0, 1])), "equally many axes"),
        (lambda x: tensor.einsum("ij,jk", x, x), "'j' have the lengths 2 and 3"),
        (lambda x: tensor.einsum("ij->k", x), "must be among the operands'"),
        (lambda x: tensor.einsum("i", x), "do not fit a tensor with 2 axes"),
        (lambda x: attention(x, x, x), r"must be \(batch, heads, length, depth\); got the shapes"),
        (lambda x: attention(x, x, x, target="gfx942"), "takes no device, target or blocks"),
    ],
)
def test_mistakes_name_the_cause_and_the_line(function, message):
    with pytest.raises(pyir.UsageError, match=message) as caught:
        pyir.jit(function)(whole(2, 3))
    assert caught.value.location.file == __file__

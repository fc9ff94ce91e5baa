"""Views, indexing, writes, and work along any axes, against NumPy. Each is traced once and called with other sizes."""

import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16

import pyir
from pyir import tensor, tile
from tests.frontend.with_numpy import assert_as_numpy, counting, run_op_by_op

READS = """
x.reshape(-1); x.reshape(-1, 2); x.reshape(x.shape[0], -1, 2); x.reshape((2, 1, -1)); x.ravel(); x.T.flatten()
x.reshape(x.shape[0] * x.shape[1], 2, x.shape[2] // 2); x.reshape(x.shape[::-1]) + x.T; x.reshape(-1, 4).sum(0)
x.reshape(len(x), -1, 4) * x.reshape(-1)[:4]; x[:0].reshape(0, 7); x[0, 0, 0].reshape(1, 1); x[:1, :1, :1].reshape(())
x.T; x.mT; x.transpose(1, -1, 0); np.transpose(x, np.array([2, 0, 1])); x.swapaxes(0, 1); np.moveaxis(x, (0, 1), (2, 0))
np.expand_dims(x, (0, -1)); x[:, :1].squeeze(); x[:1, :1].squeeze(1); np.broadcast_to(x[:, :1], (2, *x.shape))
x[1]; x[-1, :, -2]; x[1:]; x[:, ::2]; x[::-1, 1::-1]; x[..., -2::-3]; x[5:1]; x[-99:99]; x[:, 99::-1]; x[:, :-99:-2]
x[None, ..., None, 1]; x[()]; x[x.shape[0] - 1]; x[:, x.shape[1] // 2 :]; x[1:] - x[:-1]; x[::2] + x[::-2]; [*x[:2]]
x[k]; x[:, -k]; x[k, None, k, k]; x[:k]; x[k : k + 1]; x[..., -k:]; x[:, ::k]; x[k][1:, k]; x[:, : k + 1].sum(1)
x[i]; x[:, i]; x[..., i[:, None], i]; x[i, :, i]; x[i, None, i]; x[0, :, i]; x[:, i, 0]; x[i, ..., i, :]; x[i[0]]
x[[1, 0]]; x[:, [[0], [-1]], [1, 2]]; x[[]]; x[np.array(1)]; x[: k // 2]; x[k, i]; x[:, 1:][:, i]
x[i.astype(np.int8) * 0]
x[:1][i * 0]
x[:2, :2][np.array([[True, False], [True, True]])]; x[:2][[False, True], :, 1]
np.take(x, i); x.take(i, 1); np.take(x, i * 9, 2, mode="wrap"); np.take(x, i * 9, 1, mode="clip"); x.take(k, 2)
np.take_along_axis(x, x.argsort(1), 1); np.take_along_axis(x, i[None, None], -1); np.take_along_axis(x, i, None)
np.take_along_axis(x[:1], x % 2, 2)
np.split(x, 2, -1); np.split(x, [1, -1], 1); np.array_split(x, 3, 2); np.unstack(x[:2]); np.split(x, [k], 2)
np.concatenate([x, x[:1] * 2]); np.concatenate((x[..., 2:], x[..., :0], -x[..., :2]), -1); np.concatenate([x, i], None)
np.concatenate([x > 3, x.astype(np.float16)], 1); np.concatenate([x]); np.stack([x, -x, x], -2); np.append(x, 7)
np.vstack([i, i]); np.hstack([x, x]); np.hstack([i, x[0, 0, 0]]); np.concatenate(x[:2])
np.pad(x, 1); np.pad(x, [(1, 0), (0, 0), (k, 2)], constant_values=-k); np.pad(x, (2, 1), constant_values=(7, 8))
np.pad(x, (3, 7), "edge"); np.pad(x, (3, 7), "wrap"); np.pad(x[:1], (3, 7), "reflect"); np.pad(x, 5, "symmetric")
np.flip(x); np.flip(x, (0, 2)); np.roll(x, 5); np.roll(x, -k, 1); np.roll(x, (1, 2), (0, 2)); np.roll(x[:0], 1, 0)
x.repeat(2); x.repeat(k, 1); x.repeat(0, 0); i.repeat([2, 0, 1]); np.tile(x, 2); np.tile(i, (2, k))
np.tile(x[:0], (2, 1, 0))
np.tril(x); np.triu(x, k); np.tril(x > 4, -1); np.triu(i); x.diagonal(); x.diagonal(-k, 2, 1); x.diagonal(9); x.trace(1)
np.diag(i, k); np.diag(i, -2); np.diag(x[0]); np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))
x.sum(); x.sum(0); x.sum((2, 0), keepdims=True); x.sum(()); x.max(1); x.min((0, 1)); x.argmax()
x.argmin(0, keepdims=True)
(x > 1).all(0); (x > 9).any(); (x % 3).prod(1); x.mean((0, 2)); x - x.max(0); x[:0].sum(0); x[:, :0].sum((0, 1))
x.cumsum(); x.cumsum(0); (x % 3).cumprod(1); (x > 4).cumsum(-1); x.cumsum(1, np.int8); x[:, :0].cumsum(1)
np.maximum.accumulate(x); np.add.reduce(x); np.minimum.reduce(x, (1, 2)); np.logical_or.accumulate(x > 9, 2)
np.meshgrid(i, x[0, 0], i); np.broadcast_arrays(i[:, None, None], x[0]); np.count_nonzero(x % 3, 1); np.fliplr(x)
np.diff(x); np.diff(x > 4, 2, 1); np.sort(x); np.sort(x, 0); np.sort(x, None); np.argsort(x % 3, 1, kind="stable")
np.zeros_like(x); np.ones_like(x, np.float16); np.full_like(x, k, shape=(2, k)); x + np.arange(x.shape[-1])
np.full((k, 3), i, like=x); np.zeros(x.shape, like=x); np.ones((), bool, like=x); np.eye(k, x.shape[1], 1, like=x)
np.arange(k, like=x); np.arange(k, k + x.shape[0], like=x); np.arange(9, -k, -2, like=x); np.arange(k, 0, like=x)
np.arange(k + 2.0, like=x)
np.arange(0.5, k, 0.3, like=x); np.arange(x.size, dtype=np.int8, like=x); np.tri(3, k=-k, like=x)
np.identity(k, like=x)
"""
WRITES = """
x[...] = 3; x[1:] = x[:-1]; x[::-1] = x; x[:, k] = x[:, 0]; x[..., ::2] += x[..., 1::2]; x[k] *= k
x[0, 0] = x[None, 1, 1]
x[:, :k] = 0.5 * x[:, -k:]; x[0, 0, :2] = [7, 8]; x.fill(k); x.sort(1); x[x > 9] = -1; x[x[..., 0] > 9] = x[0, 0]
x[i[:2]] = x[:2]; x[:, i[:2], 1:] = k; x[i[:2], :, i[:2]] += 1; x[k, i[:2]] = 0; x.T[i[:2]] = 5
x[:, ::-1][:, i[:2]] = 4
x.reshape(-1)[i[:2]] = 1; x[1:].reshape(-1, 2)[i[:2], 1] = 2; x[:, 1:].reshape(len(x), -1)[0] = 1
np.add.at(x, i, 1); np.add.at(x[0], (i, i), i); np.subtract.at(x.T, i, x.T[:3]); np.maximum.at(x, (k, i), 9)
np.minimum.at(x[::-1], i, k); np.put_along_axis(x, x.argmax(1, keepdims=True), -1, 1); np.copyto(x, x[0])
np.multiply(x[0], x[1], out=x[0]); x[0, 0, 0], x[0, 0, 1] = x[0, 0, 1], x[0, 0, 0]; x[:0] = 1
x[i[1]][0] = 7; x[:, x[0, 0].argmin() % 2][i[:2], i[0]] += 1; np.divmod(x[0], 3, out=(x[1], None))
"""
CALLS = [((3, 3, 4), 1), ((5, 4, 6), 1), ((3, 5, 8), 2)]
AT = np.int64([1, -2, 1])


def cases(text):
    return [case for line in text.strip().splitlines() for case in line.split("; ")]


def function_of(*lines):
    space = {"np": np, "tensor": tensor}
    exec("def function(x, i, k):\n    " + "\n    ".join(lines), space)
    return space["function"]


@pytest.fixture
def op_by_op(monkeypatch):
    run_op_by_op(monkeypatch)


def check_each_call(function, calls=CALLS, **options):
    compiled = pyir.jit(function)
    for shape, k in calls:
        assert_as_numpy(function, counting(*shape), AT, k, compiled=compiled, **options)


@pytest.mark.parametrize("case", cases(READS))
def test_reading(case, op_by_op):
    check_each_call(function_of(f"return {case}"))


@pytest.mark.parametrize("case", cases(WRITES))
@pytest.mark.parametrize("part", [..., np.s_[::-1, 1:]], ids=["dense", "strided"])
def test_writing(case, part, op_by_op):
    function = function_of("earlier, copied = x[:, 1], x[:, 1].copy()", case, "return earlier, copied, x[-1]")
    check_each_call(function, [((3, 4, 4), 1), ((4, 5, 8), 2)], cut=lambda x, i, k: (x[part], i, k))


@pytest.mark.parametrize(
    "lines",
    [
        ["y = x * 2", "row = y[0]", "row += 1", "y[:, 0] = 0", "return row, y"],
        ["y = x.T.reshape(-1)", "z = y[::2]", "z[...] = 0", "x[0] = 7", "return y"],
        ["y = x[:, ::2].ravel()", "y[0] = -1", "z = x[1:].ravel()", "z[0] = -1", "return y"],
        ["y = x[:, :k].reshape(-1)", "y[-1] = -1", "return y"],
        ["y, z = +x, x.astype(np.int32)", "w = np.roll(x, 0, 0)", "x[...] = 0", "return y, z, w"],
        ["y = np.zeros_like(x, np.float64)", "y[0] = 0.1", "y[1][...] = x[0]", "return y"],
        ["y = x / 3", "y[0] = 0.1", "return y"],
        ["a, b = x[0], x[1:, ::2]", "a <<= 2", "b >>= k"],
        ["y = x * 1.0", "row = y[0]", "row @= np.eye(x.shape[-1])[::-1]", "return y"],
        ["row, copied = x[i[1]], x[i[1:2]]", "row += 1", "x[:, 0] = 0", "return row, copied, row.reshape(-1)"],
        ["y = x.astype(np.uint8)", "np.subtract.at(y, i, 3)", "return y"],
        ["a, b = np.split(x, 2, -1)", "a[...], b[...] = b.copy(), a.copy()"],
    ],
)
def test_what_shares_elements_is_what_does_in_numpy(lines, op_by_op):
    check_each_call(function_of(*lines), [*CALLS, ((3, 2, 4), 2)])


def test_an_update_of_a_whole_argument_leaves_the_callers_array(op_by_op):
    def function(x, y):
        column = y[:, None]
        x += 1
        column *= 2
        return x + column

    x = np.broadcast_to(np.int32([1, 2]), (2, 2))
    y = np.int32([10, 20, 30, 40])[::2]
    assert pyir.jit(function)(x, y).tolist() == [[22, 23], [62, 63]]
    assert y.tolist() == [10, 30]


def test_an_update_of_an_argument_that_nothing_reads_is_a_warning():
    def step(weights, moment, scale, grad):
        moment += grad
        scale *= 2
        weights *= 0.5
        weights -= moment
        return scale

    with pytest.warns(pyir.LostUpdateWarning, match=r"update of weights is lost.*x\[...\] \+= y") as caught:
        pyir.jit(step).lower(*np.ones((4, 3), np.float32))
    assert [(own.filename, own.lineno) for own in caught] == [(__file__, step.__code__.co_firstlineno + 4)]


def test_a_write_after_an_update_of_an_argument_is_a_warning():
    def step(cache, other):
        cache *= 2
        cache[0], cache[1] = 1, 2
        own = other.copy()
        own += 1
        other[...] += 1
        own[0] = other[0] = 0
        return cache + own

    with pytest.warns(pyir.LostUpdateWarning, match="update of cache is lost, with all later writes") as caught:
        pyir.jit(step).lower(*np.ones((2, 3), np.float32))
    assert [own.lineno for own in caught] == [step.__code__.co_firstlineno + 1]


@pytest.mark.parametrize(
    "parts",
    ["x, x", "x[1:], x[:-1]", "x[:-1], x[1:]", "x[::2], x[1::2]", "x[::-1], x", "x[:3], x[3:]", "x[:, :6], x[:, :6].T"],
)
def test_arguments_that_overlap_see_each_others_writes(parts, op_by_op):
    def function(a, b):
        before, row = b * 1, b[1]
        a[...] = b + 100
        b[0] = a[1]
        return before, row, a - b

    compiled, x = pyir.jit(function), counting(6, 8)
    for cut in ("x[:3].copy(), x[3:].copy()", parts, "x[1:4], x[:3]", "x[2:5], x[:3]", "x[:3], x[3:]"):
        assert_as_numpy(function, x, compiled=compiled, cut=eval(f"lambda x: ({cut})"))


def write(x, index, value):
    x[index] = value


@pytest.mark.parametrize("length", [4, 20_001])
def test_a_write_through_a_view_reads_the_old_elements(each_wave_size, length):
    shift, copy = pyir.jit(lambda x: write(x, np.s_[1:], x[:-1])), pyir.jit(lambda to, x: write(to, ..., x))
    x = np.arange(1, length + 1, dtype=np.int32)
    shift(x, **each_wave_size.options)
    assert x.tolist() == [1, *range(1, length)]
    copy(x[1:], x[:-1], **each_wave_size.options)
    assert x.tolist() == [1, 1, *range(1, length - 1)]


def gather_and_add(a, i, sums):
    np.add.at(sums, i, 2 ** tensor.arange(5))
    return a[i]


def test_negative_and_repeated_indices(each_wave_size):
    a, i, sums = np.int32([10, 20, 30, 40]), np.int32([-1, 0, 3, -4, 3]), np.zeros(4, np.int32)
    assert pyir.jit(gather_and_add)(a, i, sums, **each_wave_size.options).tolist() == [40, 10, 40, 10, 40]
    assert sums.tolist() == [10, 0, 0, 21]


@pytest.mark.parametrize("step", [1, 2])
def test_an_index_outside_is_an_error_or_on_a_gpu_touches_nothing_else(one_device, step):
    a, memory = np.int32([10, 20, 30, 40]), np.zeros(16, np.int32)
    own = np.s_[4 : 4 + 4 * step : step]
    for function in (lambda a, i, sums: a[i], lambda a, i, sums: np.add.at(sums, i, 1)):
        for index in (4, -5, 2**40):
            given = a.repeat(step)[::step], np.int64([0, index]), memory[own]
            if one_device.name == "sim":
                with pytest.raises(pyir.SimulationError, match=f"index {index} is outside an axis of 4") as caught:
                    pyir.jit(function)(*given, **one_device.options)
                assert caught.value.location.file == __file__
            else:
                pyir.jit(function)(*given, **one_device.options)
                memory[own] = 0
                assert not memory.any()


def test_a_users_combiner(op_by_op):
    def last_maximum(a, at, b, bt):
        is_later = (b > a) | ((b == a) & (bt > at))
        return np.maximum(a, b), np.where(is_later, bt, at)

    @pyir.jit
    def function(x, decay):
        places = tensor.broadcast_to(tensor.arange(x.shape[0])[:, None], x.shape)
        gains = tensor.full_like(x, decay)
        _, filtered = tensor.scan(lambda g, y, h, z: (g * h, y * h + z), gains, x, axis=0)
        return tensor.fold(last_maximum, x, places, axis=0)[1], filtered, tensor.fold(np.hypot, x, keepdims=True)

    x = counting(5, 3, dtype=np.float64) % 3
    places, filtered, norm = function(x, 0.5)
    np.testing.assert_array_equal(places, 4 - x[::-1].argmax(0))
    np.testing.assert_array_equal(filtered, np.tril(0.5 ** (np.arange(5)[:, None] - np.arange(5.0))) @ x, strict=True)
    np.testing.assert_allclose(norm, [[np.linalg.norm(x)]], rtol=1e-14, strict=True)


def test_order_with_ties_and_nan(each_wave_size):
    x = np.float32([[1, np.nan, 3, 3, -np.inf], [2, 2, 2, 0, 5]])
    function = pyir.jit(lambda x: (*tensor.topk(x, 3), tensor.topk(x.T, 2, 0, largest=False)[1], np.sort(x)))
    values, places, smallest, ordered = function(x, **each_wave_size.options)
    np.testing.assert_array_equal(values, [[np.nan, 3, 3], [5, 2, 2]])
    np.testing.assert_array_equal(ordered, np.sort(x))
    assert (places.tolist(), smallest.T.tolist()) == ([[1, 2, 3], [4, 0, 1]], [[4, 0], [3, 0]])


def test_the_extreme_of_running_sums(each_wave_size):
    x = np.ones((2, 129), np.int32)
    assert_as_numpy(lambda x: (x.cumsum(-1).max(-1), x.cumsum(-1).argmax(-1)), x, **each_wave_size.options)


def test_running_sums_of_half_types_accumulate_in_f32(op_by_op):
    sums = pyir.jit(lambda x: x.cumsum())(np.ones(1024, bfloat16))
    assert (sums.dtype, sums[-1]) == (bfloat16, 1024)


def test_linspace(op_by_op):
    function = pyir.jit(lambda n, end: tensor.linspace(-1, 0.3, n, end))
    for n, end in [(7, True), (7, False), (1, True), (0, True)]:
        np.testing.assert_array_equal(function(n, end), np.linspace(-1, 0.3, n, end).astype(np.float32), strict=True)


def test_the_same_functions_serve_tiles():
    def formula(x):
        moved = np.moveaxis(np.reshape(x, (2, 1, 4, 16)), 0, -1).squeeze(0).cumsum(1)
        return (moved + np.maximum.accumulate(moved, 0).mT.sum((0, 1))[:, None]).reshape(8, 16)

    @pyir.kernel
    def kernel(x, out):
        tile.store(out, (0, 0), formula(tile.load(x, (0, 0), (8, 16))))

    x, out = counting(8, 16), np.zeros((8, 16), np.int64)
    kernel(x, out, grid=1)
    np.testing.assert_array_equal(out, formula(x))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.reshape(5, -1), r"shape \(3, 4\) cannot be reshaped to \(5, -1\)"),
        (lambda x: x.reshape(-1, -1), "cannot be reshaped"),
        (lambda x: x.reshape(2.0, 6), "a size must be a whole number"),
        (lambda x: x.reshape(12, order="F"), "only order='C'"),
        (lambda x: x.transpose(0), "each of 2 axes"),
        (lambda x: x.sum(2), "an axis of a tensor with 2"),
        (lambda x: x.sum((0, -2)), "names an axis twice"),
        (lambda x: x[:0].max(0), "an empty row has no max"),
        (lambda x: x[3], "index 3 is outside axis 0, of size 3"),
        (lambda x, k=-5: x[:, k], "index -5 is outside axis 1, of size 4"),
        (lambda x: x[:, [0, -5]], "index -5 is outside axis 1, of size 4"),
        (lambda x: x[[[0], [1, 2]]], "is no array"),
        (lambda x: x[x > 0], "depends on the mask's elements"),
        (lambda x: x[x], "an index holds integers, .* got float32"),
        (lambda x: x[True], "an index holds"),
        (lambda x: x[::0], "step cannot be zero"),
        (lambda x: x[: x.argmax()], "cannot be tensors"),
        (lambda x: x[..., ...], "only one '...'"),
        (lambda x: x[[0, 1], [0, 1, 2]], r"\(2,\) and \(3,\) do not broadcast"),
        (lambda x: x[[True, False]], "a mask of 2 does not fit axis 0"),
        (lambda x: x.squeeze(0), "only an axis of size 1"),
        (lambda x: np.broadcast_to(x, (3, 5)), r"\(3, 4\) does not broadcast to \(3, 5\)"),
        (lambda x: np.concatenate([x, x.T]), r"\(3, 4\) and \(4, 3\) must be equal apart from axis 0"),
        (lambda x: np.split(x, 2), "cannot be split into 2 equal parts"),
        (lambda x: np.pad(x, -1), "a width cannot be negative"),
        (lambda x: np.pad(x, 1, "mean"), "unknown mode 'mean'"),
        (lambda x: tensor.zeros((2, -1)), "a size cannot be negative"),
        (lambda x: tensor.arange(0, 1, 0), "in steps of 0"),
        (lambda x: tensor.linspace("0", 1), "expected a tensor or a real number"),
        (lambda x: tensor.topk(x, 5), "an axis of 4 has no top 5"),
        (lambda x: tensor.fold(lambda a, b: a + x, x), "only its own arguments"),
        (lambda x: tensor.scan(lambda a, b: (a, b), x), "gives 2 values for a state of 1"),
        (lambda x: write(x, 0, x), r"shape \(3, 4\) cannot be written to elements of shape \(4,\)"),
        (lambda x: write(x, x > 0, x), "one value for all true places"),
        (lambda x: write(np.broadcast_to(x, (2, 3, 4))[0], 0, 1), "a broadcast tensor cannot be written"),
        (lambda x: write(np.zeros((3, 4)), ..., x), "such as zeros and stack"),
        (lambda x: np.add(x, 1, out=x.astype(np.int32)), "cannot be written into i32"),
        (lambda x, y=np.broadcast_to(np.float32(0), 4): write(y, 0, 1), "y, which is read-only"),  # noqa: B008
    ],
)
def test_a_mistake_is_an_error_at_its_line(function, message):
    with pytest.raises(pyir.UsageError, match=message) as caught:
        pyir.jit(function)(np.ones((3, 4), np.float32))
    assert caught.value.location.file == __file__


def test_overlapping_arguments_of_two_dtypes_cannot_be_written():
    x = np.zeros(4, np.int32)
    with pytest.raises(pyir.UsageError, match="a is written, and shares memory with b"):
        pyir.jit(lambda a, b: write(a, 0, b[1]))(x, x.view(np.float32))


@pytest.mark.parametrize("index", [..., np.s_[:], np.s_[1:], np.s_[None], [0, 2], 1, (1, ...)], ids=str)
def test_an_update_is_refused_where_numpy_cannot_cast_its_result(index):
    cases = [
        *[(np.int32, update, 0.5) for update in "iadd isub imul ifloordiv imod ipow".split()],  # noqa: SIM905
        (np.int32, "itruediv", 2),
        (np.bool_, "iadd", 1),
        (np.bool_, "ior", 2),
        (np.uint8, "ilshift", np.int8(1)),
        (np.int8, "iadd", np.uint8(1)),
        (np.float16, "imul", np.float32(0.5)),
    ]
    for dtype, update, other in cases:

        def formula(x, update=update, other=other):
            x[index] = getattr(operator, update)(x[index], other)

        found, expected = np.array([1, 2, 3], dtype), np.array([1, 2, 3], dtype)
        try:
            formula(expected)
        except TypeError:
            with pytest.raises(pyir.UsageError, match=r"test_views.py:\d+: a result of \w+ cannot be written into"):
                pyir.jit(formula).lower(found)
        else:
            pyir.jit(formula)(found)
            assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x: x / x.size(0), r"x.shape\[0\]"),
        (lambda x: x.reshape(x.size()), r"x.shape\[0\]"),
        (lambda x: x.flatten(1), "x.reshape"),
        (lambda x: x.flatten(start_dim=1), "x.reshape"),
    ],
)
def test_torchs_spellings_say_what_to_write(formula, advice):
    with pytest.raises(pyir.UsageError, match=rf"test_views.py:\d+: .*torch's .* write {advice}"):
        pyir.jit(formula)(np.ones((2, 3)))


def test_copyto_and_full_refuse_what_numpy_does():
    with pytest.raises(pyir.UsageError, match="f32 cannot be written into i32"):
        pyir.jit(lambda x, y: np.copyto(x, y))(np.int32([1]), np.float32([0.5]))
    with pytest.raises(pyir.UsageError, match="300 does not fit u8"):
        pyir.jit(lambda x: np.full_like(x, 300))(np.uint8([1]))


@pytest.mark.parametrize(("ufunc", "values"), [(np.maximum, [-1, 9, -300]), (np.minimum, [257, 2, 300])])
def test_a_wider_integer_that_loses_does_not_wrap(ufunc, values):
    found, expected = np.uint8([5, 6, 7]), np.uint8([5, 6, 7])
    pyir.jit(lambda x, y: ufunc.at(x, [0, 1, 2], y))(found, np.int32(values))
    ufunc.at(expected, [0, 1, 2], np.int32(values))
    assert found.tolist() == expected.tolist()

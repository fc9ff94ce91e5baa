"""`pyir.tile`: tiles in kernel functions, against NumPy."""

import inspect
import itertools

import ml_dtypes
import numpy as np
import pytest

import pyir
from examples import flash_attention
from pyir import F32, Arg, tensor, tile

RANDOM = np.random.default_rng(0)


def run(kernel, device, *args, grid=1, **named):
    kernel(*args, grid=grid, **device.options, pipeline=device.pipeline, **named)


@pyir.kernel(waves=4)
def matmul(a, b, c, *, BM=128, BN=128, BK=64):
    m, n = tile.block_id(0) * BM, tile.block_id(1) * BN
    total = tile.zeros((BM, BN), F32)
    for k in range(0, a.shape[1], BK):
        total = tile.dot(tile.load(a, (m, k), (BM, BK)), tile.load(b, (n, k), (BN, BK)).T, total)
    tile.store(c, (m, n), total.astype(c.dtype))


def check_matmul(device, a, b, **tiles):
    c = np.zeros((len(a), len(b)), np.float32)
    run(matmul, device, a, b, c, grid=(-(-len(a) // tiles["BM"]), -(-len(b) // tiles["BN"])), **tiles)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64).T)


def test_matmul(each_target):
    a, b = (RANDOM.integers(0, 4, (rows, 72)).astype(np.float16) for rows in (70, 40))
    check_matmul(each_target, a, b, BM=64, BN=32, BK=32)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_matmul_of_strided_operands(dtype, one_device):
    a, b = RANDOM.integers(0, 4, (2, 40, 45)).astype(dtype)
    check_matmul(one_device, a.T[:, 3:], b[1:, :37], BM=32, BN=32, BK=16)


def test_flash_attention(each_target):
    flash_attention.check(70, 90, 32, BM=64, BN=32, **each_target.options, pipeline=each_target.pipeline)


def test_flash_attention_of_one_bf16_query(one_device):
    options = {**one_device.options, "pipeline": one_device.pipeline}
    flash_attention.check(1, 37, 24, ml_dtypes.bfloat16, BM=16, BN=16, **options)


def test_flash_attention_is_short_and_traced_once():
    x = np.zeros((1, 1, 8, 8), np.float16)
    assert flash_attention.flash_attention.lower(x, x, x, x, 1.0, D=8).doubt is None
    assert len(inspect.getsourcelines(flash_attention.flash_attention)[0]) <= 40


@pyir.kernel(waves=2)
def apply(x, y, out, n, *, formula, shape, dtype):
    result = formula(tile, tile.load(x, (0, 0), shape), tile.load(y, (0, 0), shape), n)
    assert (result.dtype.dtype, result.ndim) == (dtype, out.ndim)
    tile.store(out, (0,) * out.ndim, result)


FORMULAS = {
    "promotion": (np.int8, lambda xp, x, y, n: x.astype(np.uint8) + y),
    "floored": (np.int32, lambda xp, x, y, n: (x // (y + 20)) * 100 + x % -3 + n),
    "a scalar on the left": (np.int32, lambda xp, x, y, n: (n == x) | (n != y) & (n < x - y)),
    "a size beside floats": (np.float32, lambda xp, x, y, n: x.sum(axis=0) / n),
    "in place": (np.float16, lambda xp, x, y, n: x.__iadd__(y.astype(np.float32))),
    "functions": (np.float32, lambda xp, x, y, n: xp.where(x > 0, np.sqrt(abs(x)), xp.clip(y, -2, n)) ** 2),
    "broadcast": (np.float32, lambda xp, x, y, n: x.max(axis=1)[:, None] - y.min(axis=-2)),
    "all axes": (np.int32, lambda xp, x, y, n: x.sum(keepdims=True) + y.argmax() + xp.any(x > 8)),
    "two of three axes": (np.float32, lambda xp, x, y, n: x.reshape(2, 3, -1).mean(axis=(0, 2))),
    "variance": (np.float32, lambda xp, x, y, n: x.var(axis=0, ddof=1)),
    "argmin": (np.float32, lambda xp, x, y, n: x.argmin(axis=0)),
    "transposes": (np.int16, lambda xp, x, y, n: x.T.reshape((5, 2, 6)).transpose(1, -1, 0)),
    "product": (np.float32, lambda xp, x, y, n: x.T @ y),
    "broadcast_to": (np.float32, lambda xp, x, y, n: xp.broadcast_to(x.max(axis=0), (3, 10))),
}


@pytest.mark.parametrize(("dtype", "formula"), FORMULAS.values(), ids=FORMULAS)
def test_formulas_agree_with_numpy(dtype, formula, one_device):
    x, y = RANDOM.integers(-9, 10, (2, 6, 10)).astype(dtype)
    expected = formula(np, x.copy(), y, 3)
    out = np.zeros_like(expected)
    run(apply, one_device, x, y, out, 3, formula=formula, shape=x.shape, dtype=expected.dtype)
    np.testing.assert_allclose(out, expected, rtol=1e-6)


def test_every_tensor_function_is_there_but_those_that_make_cut_join_or_sort():
    missing = [
        getattr(tensor, name) for name in tensor.__all__ if getattr(tile, name, None) is not getattr(tensor, name)
    ]
    families = {function.__module__.rpartition(".")[2] for function in missing}
    others = {"contractions", "creation", "indexing", "joining", "products", "scans", "shaping"}
    assert families == {"traced", "applied", *others}


def test_a_users_op_a_jit_function_and_scalars(one_device, scratch_registry):
    @pyir.REGISTER_OP("my.axpy", args=[Arg("x", type=F32), Arg("y", type=F32)], pure=True)
    def axpy(x, y):
        return F32

    axpy.expand(lambda b, x, y: 2.0 * x + y)
    centred = pyir.jit(lambda x: x - x.mean(axis=-1, keepdims=True))

    @pyir.kernel(waves=1)
    def f(x, out, own, k):
        tile.store(out, 0, tile.map(axpy, centred(tile.load(x, 0, 4)), k))
        if (t := pyir.builder().thread_id_x()) < 4:
            own[t] = tile.maximum(tile.sqrt(x[t]), t)

    x, (out, own) = np.array([1, 4, 1, 16], np.float32), np.zeros((2, 4), np.float32)
    run(f, one_device, x, out, own, 0.5)
    np.testing.assert_array_equal(out, 2 * (x - x.mean()) + 0.5)
    np.testing.assert_array_equal(own, [1, 2, 2, 4])


def test_numpys_functions_take_a_scalar_beside_a_tile(one_device):
    @pyir.kernel(waves=1)
    def f(x, least):
        tile.store(x, 0, np.maximum(tile.load(x, 0, 4), least))

    run(f, one_device, x := np.arange(4, dtype=np.float32), 1.5)
    assert x.tolist() == [1.5, 1.5, 2, 3]


def test_only_scalars_keep_f64():
    @pyir.kernel(waves=1)
    def f(x, out, k):
        tile.store(x, 0, tile.exp(tile.load(x, 0, 4) * k) / x.shape[0])
        if pyir.builder().thread_id_x() == 0:
            out[0] = tile.sqrt(k)

    arguments = np.zeros(4, np.float32), np.zeros(1), np.float64(2)
    f(*arguments, grid=1)
    assert arguments[1][0] == np.sqrt(2)
    assert {op.result.type.element for op in f.lower(*arguments).kernels[0].walk() if op.name == "tile.map"} == {F32}


def test_tiles_through_branches_and_loops(each_wave_size):
    def halved(x, limit):
        total = 0
        while x.max() > limit:
            if x.min() < 0:
                return -x
            x, total = x // 2, total + x
        return total if limit > 0 else x

    @pyir.kernel(waves=2)
    def f(x, out):
        row = tile.block_id(0)
        tile.store(out, (row, 0), halved(tile.load(x, (row, 0), 50), 5))

    x = np.stack([np.arange(50), np.arange(50) - 1, np.arange(50) % 3]).astype(np.int32)
    out = np.full_like(x, 9)
    run(f, each_wave_size, x, out, grid=3)
    np.testing.assert_array_equal(out, [np.broadcast_to(halved(row, 5), 50) for row in x])


def test_gather_scatter_and_atomics_keep_inside_each_axis(each_wave_size):
    @pyir.kernel(waves=1)
    def f(table, ids, rows, marks, sums):
        picked, columns = tile.load(ids, 0, 5)[:, None], tile.arange(4)
        found = tile.gather(table, (picked, columns), other=-1)
        tile.store(rows, (0, 0), found)
        tile.scatter(marks, (1, picked), True)
        tile.atomic_add(sums, (picked, columns), found)

    table, ids = np.arange(12, dtype=np.float32).reshape(3, 4).T, np.array([3, -1, 0, 2**32, 3])
    rows, marks, sums = np.zeros((5, 4), np.float32), np.zeros((2, 4), bool), np.zeros((4, 3), np.float32)
    run(f, each_wave_size, table, ids, rows, marks, sums)
    assert rows.tolist() == [[3, 7, 11, -1], [-1] * 4, [0, 4, 8, -1], [-1] * 4, [3, 7, 11, -1]]
    assert marks.tolist() == [[False] * 4, [True, False, False, True]]
    np.testing.assert_array_equal(sums, table * np.array([[1], [0], [0], [2]]))


def test_a_combiner_with_python_control_flow(each_wave_size):
    def last_largest(x, i, y, j):
        if x > y or (x == y and i > j):
            return x, i
        return y, j

    @pyir.kernel(waves=2)
    def f(x, out):
        places = tile.broadcast_to(tile.arange(100), (3, 100))
        tile.store(out, 0, tile.fold(last_largest, tile.load(x, (0, 0), (3, 100)), places, axis=1)[1])

    x, out = RANDOM.integers(0, 9, (3, 100)).astype(np.float32), np.zeros(3, np.int32)
    run(f, each_wave_size, x, out)
    np.testing.assert_array_equal(out, 99 - x[:, ::-1].argmax(axis=1))


def test_scans(each_wave_size):
    @pyir.kernel(waves=2)
    def f(x, sums, latest):
        rows = tile.load(x, (0, 0), (3, 100))
        tile.store(sums, (0, 0), tile.scan(tile.add, rows, axis=0))
        tile.store(latest, (0, 0), tile.scan(lambda earlier, later: later or earlier, rows, axis=1))

    x = RANDOM.choice([0, 0, 0, 1, 2, 3], (3, 100)).astype(np.int32)
    sums, latest = np.zeros_like(x), np.zeros_like(x)
    run(f, each_wave_size, x, sums, latest)
    np.testing.assert_array_equal(sums, x.cumsum(axis=0))
    assert latest.tolist() == [list(itertools.accumulate(row, lambda a, b: b or a)) for row in x.tolist()]


MISTAKES = {
    "cannot hold a run-time value": lambda a, x: tile.zeros(a.shape, F32),
    "each of the array's 2 axes": lambda a, x: tile.load(a, 0, 4),
    "tile.gather takes tiles": lambda a, x: tile.load(a, (0, tile.arange(4)), 4),
    "must be a tile": lambda a, x: tile.store(a, (0, 0), 1.0),
    "must have one element.*tile.where": lambda a, x: 1 if x > 0 else 2,
    "an array is no pointer": lambda a, x: tile.load(a + tile.arange(4)),
    "but no 'T'; make a view": lambda a, x: a.T,
    "these are no origin": lambda a, x: tile.atomic_add(a, (0, 0), x),
    "several tiles one by one": lambda a, x: tile.scan(max, (x, x), axis=0),
    "printf prints a thread's scalars": lambda a, x: pyir.builder().printf("%f", x),
    "from -2 to 1": lambda a, x: x.sum(axis=2),
    "load the part": lambda a, x: x[0],
    "must be whole numbers": lambda a, x: x.reshape(8 / 2, 2),
    "M by K": lambda a, x: tile.dot(x, x),
    "cannot be sorted": lambda a, x: np.sort(x),
    "cannot be cut": lambda a, x: np.flip(x),
    "same in every thread": lambda a, x: tile.store(a, (0, 0), x + pyir.builder().thread_id_x()),
    "no one type": lambda a, x: x if a.shape[0] > 1 else x.T,
}


@pytest.mark.parametrize(("message", "mistake"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_is_an_error_at_its_line(message, mistake):
    @pyir.kernel(waves=1)
    def f(a):
        mistake(a, tile.load(a, (0, 0), (2, 4)))

    with pytest.raises(pyir.UsageError, match=message) as caught:
        f(np.zeros((2, 4), np.float32), grid=1)
    assert (caught.value.location.file, caught.value.location.line) == (__file__, mistake.__code__.co_firstlineno)

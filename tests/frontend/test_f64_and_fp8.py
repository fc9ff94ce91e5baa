"""f64 and fp8 arrays in jit and on tiles, against NumPy and ml_dtypes."""

import operator

import numpy as np
import pytest

import pyir
from pyir import F32, F64, kernels, tensor, tile
from pyir.ir.types import FP8_TYPES
from tests.frontend.test_edge_values import APPROXIMATE, BINARY, UNARY, assert_equal, edges, in_pyir
from tests.support import ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FP8 = [type.dtype.name for type in FP8_TYPES]
E4M3, E5M2, E4M3FNUZ, E5M2FNUZ = FP8
ROWS = np.random.default_rng(0).standard_normal((3, 300))
PICKS_A_ZERO = (np.maximum, np.minimum, np.fmax, np.fmin, np.sign)


def assert_as_numpy(device, functions, *arrays):
    for function, result in zip(functions, in_pyir(device, functions, *arrays), strict=True):
        try:
            expected = np.asarray(function(*[array.copy() for array in arrays]))
        except TypeError:
            assert isinstance(result, pyir.Error), function
        else:
            assert_equal(result, expected, function, signed_zeros=function not in PICKS_A_ZERO)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[("float64", "float64"), ("float32", "float64"), ("float64", "int64"), (E4M3, "float64")],
        *[(E4M3, E4M3), (E5M2FNUZ, E5M2FNUZ), (E5M2, E4M3FNUZ), (E5M2, "bfloat16"), ("float16", E4M3)],
        *[("int8", E5M2), (E4M3FNUZ, "int16")],
    ],
)
def test_pairs_of_dtypes(one_device, first, second):
    x, y = (np.ravel(grid) for grid in np.meshgrid(edges(np.dtype(first)), edges(np.dtype(second))))
    assert_as_numpy(one_device, BINARY, x, y)


@pytest.mark.parametrize("dtype", ["float64", E4M3, E5M2FNUZ])
def test_exact_functions_and_conversions(one_device, dtype):
    conversions = [operator.methodcaller("astype", to) for to in (bool, np.float32, np.float64, E5M2)]
    others = [lambda x: x * 0.1 + 1, lambda x: np.where(x > 1, x, -x), lambda x: x**0]
    assert_as_numpy(one_device, [*UNARY, *conversions, *others], edges(np.dtype(dtype)))


def test_the_two_kinds_of_fp8(one_device):
    codes, widen = np.uint8([0x38, 0x40, 0x7E, 0x7F, 0x80]), pyir.jit(lambda x: x.astype(F32))
    for dtype, values, tiny in [(E4M3, [1, 2, 448, np.nan, -0.0], 0x80), (E4M3FNUZ, [0.5, 1, 224, 240, np.nan], 0)]:
        assert_equal(widen(codes.view(dtype), **one_device.options), np.float32(values), dtype)
        narrow = pyir.jit(lambda x, dtype: x.astype(dtype))(np.float32([-1e-6]), dtype, **one_device.options)
        assert narrow.view(np.uint8).tolist() == [tiny]


def test_functions_of_f64_keep_their_bounds(one_device):
    x = np.concatenate([ROWS[0], ROWS[1] * 100])
    names = [name for name in APPROXIMATE if "erf" not in name]  # NumPy has no wider erf; the op's own test has
    for name, result in zip(names, in_pyir(one_device, [getattr(tensor, name) for name in names], x), strict=True):
        formula, bound = APPROXIMATE[name]
        assert result.dtype == np.float64 and ulps(result, formula(x.astype(np.longdouble))).max() <= bound, name
    for exponent in (3, -2, 60, 0.5, 1.7):
        power = pyir.jit(operator.pow)(x, exponent, **one_device.options)
        assert ulps(power, x.astype(np.longdouble) ** exponent).max() <= 3, exponent


def test_reductions(one_device):
    functions = [lambda x, f=f: f(x, axis=-1) for f in (np.sum, np.mean, np.var, np.std, np.max, np.argmax)]
    functions += [lambda x: x.astype(np.float32).mean(-1, dtype=np.float64)]
    for function, result in zip(functions, in_pyir(one_device, functions, ROWS), strict=True):
        np.testing.assert_allclose(result, function(ROWS), rtol=1e-13, strict=True)
    softmax = np.exp(ROWS) / np.exp(ROWS).sum(-1, keepdims=True)
    np.testing.assert_allclose(kernels.softmax(ROWS, **one_device.options), softmax, rtol=1e-13, strict=True)

    small = ROWS.astype(E4M3)
    for function, result in zip(functions[:6], in_pyir(one_device, functions[:6], small), strict=True):
        wide = function(small.astype(np.float64))
        assert_equal(result, wide.astype(E4M3) if wide.dtype.kind == "f" else wide, function)


def test_only_what_comes_from_a_named_f64_is_f64(one_device):
    counts = np.int32([1, 2**24 + 1])
    formula = pyir.jit(
        lambda n, x: (n / 3, (n / 3).astype(F64), n / 3 + x, np.sqrt(n.astype(float)), n * np.float64(2))
    )
    results = formula(counts, np.zeros(2), **one_device.options)
    expected = [np.float32(counts / 3), counts / 3, counts / 3, np.sqrt(counts), np.float32(counts * 2)]
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert_equal(result, wanted, number)


def test_tiles(device):
    @pyir.kernel
    def weighted_sums(x, weights, out, gain):
        total = tile.zeros((100,), F64)
        for row in range(x.shape[0]):
            total += tile.sin(tile.load(x, (row, 0), (100,))) * -tile.load(weights, (0,), (100,)) * gain
        tile.store(out, (0,), total)

    x, weights, out = ROWS[:, :100].copy(), ROWS[0, 100:200].astype(E4M3), np.zeros(100)
    weighted_sums(x, weights, out, np.float64(0.1), grid=1, **device.options)
    np.testing.assert_allclose(out, (np.sin(x) * -weights.astype(float) * 0.1).sum(0), rtol=0, atol=1e-15)


@pytest.mark.parametrize("dtype", ["float64", E4M3])
def test_torch_tensors(dtype):
    torch = pytest.importorskip("torch")
    x = torch.tensor([0.1, -3.0, 100.0], dtype=torch.float64).to(getattr(torch, dtype))
    doubled = pyir.jit(lambda x: x + x)(x)
    assert doubled.dtype == x.dtype and doubled.double().tolist() == (x.double() * 2).tolist()

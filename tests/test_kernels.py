"""`pyir.kernels`' row kernels against float64 NumPy, in every form that the generator has."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import pyir
from pyir import kernels
from tests.support import count

NAMES = ("rmsnorm", "add_rmsnorm", "layernorm", "softmax", "argmax")


def arguments(name, shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"rmsnorm": "xw", "add_rmsnorm": "xxw", "layernorm": "xww"}.get(name, "x")
    return [(3 * rng.standard_normal(shape if kind == "x" else shape[-1:])).astype(dtype) for kind in shapes]


def expected(name, x, *others):
    """The result, and the size of the terms that it is made of."""
    if name == "add_rmsnorm":
        return expected("rmsnorm", x + others[0], others[1])
    h, *others = (array.astype(np.float64) for array in (x, *others))
    if name == "softmax":
        e = np.exp(h - h.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True), 4 * e / e.sum(-1, keepdims=True)
    if name == "rmsnorm":
        y = h / np.sqrt(np.mean(h * h, -1, keepdims=True) + 1e-6) * others[0]
        return y, np.abs(y)
    spread = np.sqrt(h.var(-1, keepdims=True) + 1e-5)
    terms = (np.abs(h) + np.abs(h).mean(-1, keepdims=True)) / spread * np.abs(others[0]) + np.abs(others[1])
    return (h - h.mean(-1, keepdims=True)) / spread * others[0] + others[1], terms


def check(device, name, shape, dtype):
    given = arguments(name, shape, dtype)
    result = getattr(kernels, name)(*given, **device.options)
    if name == "argmax":
        assert result.dtype == np.int64
        np.testing.assert_array_equal(result, given[0].astype(np.float32).argmax(-1))
        return
    if name == "add_rmsnorm":
        result, total = result
        np.testing.assert_array_equal(total, given[0] + given[1])
    assert (result.dtype, result.shape) == (dtype, shape)
    exact, terms = expected(name, *given)
    info = finfo(dtype)
    # One rounding to the result's type, and a few of f32 before it.
    bound = np.abs(exact) * float(info.eps) / 2 + terms * 2.0**-20 + float(info.smallest_subnormal)
    assert np.all(np.abs(result.astype(np.float64) - exact) <= bound)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("length", [1, 7, 769, 4096])
def test_rows_of_f16(each_wave_size, name, length):
    check(each_wave_size, name, (9, length), np.float16)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("rmsnorm", (2, 3, 768), bfloat16),
        ("layernorm", (9, 4099), bfloat16),
        ("layernorm", (5, 1027), np.float32),
        ("softmax", (130,), np.float32),
        ("argmax", (3, 1000), np.float32),
    ],
)
def test_every_target(each_target, name, shape, dtype):
    check(each_target, name, shape, dtype)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("add_rmsnorm", (3, 40_003), bfloat16),
        ("softmax", (2, 131_072), bfloat16),
        ("argmax", (3, 151_937), bfloat16),
        ("layernorm", (1, 1_000_000), np.float32),
    ],
)
def test_rows_too_long_for_registers(each_wave_size, name, shape, dtype):
    check(each_wave_size, name, shape, dtype)


@pytest.mark.parametrize("name", NAMES)
def test_each_is_one_kernel(name):
    for length in (64, 4099, 131_072):
        given = [np.empty((1024, length)[-x.ndim :], x.dtype) for x in arguments(name, (1, 1), np.float16)]
        assert len(getattr(kernels, name).lower(*given).kernels) == 1


@pytest.mark.parametrize(("name", "barriers"), [("rmsnorm", 1), ("layernorm", 2), ("softmax", 2), ("argmax", 1)])
def test_a_barrier_for_each_reduction_with_every_load_before_it(name, barriers):
    lowered = getattr(kernels, name).lower(*arguments(name, (2, 4096), np.float16), target="gfx942")
    (binary,) = lowered.compile()
    assert count(binary.kernel, "gpu.barrier") == binary.report.opcodes["s_barrier"] == barriers
    assert binary.asm.rindex("global_load") < binary.asm.index("s_barrier")


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_misaligned_rows_keep_wide_accesses(target):
    (binary,) = kernels.rmsnorm.lower(*arguments("rmsnorm", (2, 4099), np.float16), target=target).compile()
    accesses = {opcode: n for opcode, n in binary.report.opcodes.items() if opcode.startswith("global_")}
    narrow = sum(n for opcode, n in accesses.items() if not opcode.endswith(("x4", "b128")))
    assert narrow == 3, accesses  # x, the weight and the result, at the row's ends


def test_variance_does_not_cancel(device):
    x, ones = np.array([[10000, 10001, 10002, 10003]], np.float32), np.ones(4, np.float32)
    result = kernels.layernorm(x, ones, 0 * ones, eps=1e-5, **device.options)
    np.testing.assert_allclose(result[0], [-1.341635, -0.447212, 0.447212, 1.341635], atol=1e-4)


def test_contraction_does_not_break_softmax(device):
    scaled = pyir.jit(lambda x, scale: kernels.softmax(x * scale))
    result = scaled(np.array([100001, 0], np.float32), 100003.0, **device.options)
    np.testing.assert_array_equal(result, [1, 0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_softmax_of_nan_and_infinities(each_wave_size, dtype):
    x = np.array([[1, np.nan, 2], [np.inf, 0, 1], [-np.inf, 0, 0], [-np.inf] * 3, [np.nan] * 3], dtype)
    nan = [np.nan] * 3
    np.testing.assert_array_equal(kernels.softmax(x, **each_wave_size.options), [nan, nan, [0, 0.5, 0.5], nan, nan])


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_argmax_ties_and_nan(each_wave_size, dtype):
    tied = np.zeros((1, 128), dtype)
    tied[0, [5, 64]] = 3
    assert kernels.argmax(tied, **each_wave_size.options) == [5]
    rows = [[1, np.nan, 9], [-np.inf] * 3, [-0.0, 0.0, -1], [np.inf, -np.nan, np.nan], [-3, -2, -2]]
    assert kernels.argmax(np.array(rows, dtype), **each_wave_size.options).tolist() == [1, 0, 0, 1, 1]


def test_statistics_in_one_pass_keep_infinities_nan_and_a_large_mean(one_device):
    x = np.random.default_rng(0).standard_normal((5, 65544)).astype(np.float32)
    x[0, 100:60000], x[1], x[2, 7], x[3, 9000] = -np.inf, -np.inf, np.inf, np.nan
    x[4] = np.finfo(np.float32).min
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(kernels.softmax(x, **one_device.options), expected("softmax", x)[0], rtol=2**-19)
    x, weight, bias = arguments("layernorm", (1, 65544), np.float32)
    exact, terms = expected("layernorm", x := x + 3000, weight, bias)
    assert np.all(np.abs(kernels.layernorm(x, weight, bias, **one_device.options) - exact) <= terms * 2.0**-20)


@pytest.mark.parametrize("width", [3, 7, 9, 769])
def test_no_access_crosses_the_end_of_a_row(each_wave_size, width):
    x, weight = arguments("rmsnorm", (5, width), np.float16)
    lowered = kernels.rmsnorm.lower(x, weight, target=each_wave_size.target)
    (kernel,) = lowered.kernels
    guarded = np.full(x.size + 64, 77, np.float16)
    padded = np.concatenate([x.ravel(), np.full(64, np.nan, np.float16)])
    named = {"x": padded, "weight": weight, "out": guarded, "eps": 1e-6, "rows": len(x)}
    each_wave_size.launch(kernel, lowered.grids[0], {param.name: named[param.name] for param in kernel.params})
    np.testing.assert_allclose(
        guarded[: x.size].reshape(x.shape), expected("rmsnorm", x, weight)[0], rtol=2**-10, atol=2**-24
    )
    assert np.all(guarded[x.size :] == 77)


def test_integer_input_is_refused():
    with pytest.raises(pyir.UsageError, match="f16, bf16 or f32, got i32"):
        kernels.softmax(np.ones((2, 2), np.int32))

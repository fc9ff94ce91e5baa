"""`pyir.tensor` against NumPy: the same function runs on both."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import pyir
from pyir import BF16, F32, REGISTER_OP, Arg, Attr, DeduceError, tensor
from tests.support import assert_same_bits

DTYPES = [
    np.bool_,
    np.int8,
    np.uint8,
    np.int16,
    np.uint16,
    np.int32,
    np.uint32,
    np.int64,
    np.float16,
    bfloat16,
    np.float32,
]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.5, -7.0, np.inf, -np.inf, np.nan]


def narrowed(array):
    """What pyir gives where NumPy gives a 64-bit float or an unsigned 64-bit integer."""
    array = np.asarray(array)
    return array.astype({"float64": np.float32, "uint64": np.int64}.get(array.dtype.name, array.dtype))


def sample(shape, dtype, seed=0):
    """Small whole numbers, on which float sums are exact in any order."""
    return np.random.default_rng(seed).integers(0 if np.dtype(dtype).kind in "ub" else -4, 5, shape).astype(dtype)


def assert_as_numpy(device, function, *arrays, kernels=None):
    """`function` gives a tuple. NumPy's own functions pass a traced tensor on to `pyir.tensor`."""
    compiled = pyir.jit(function)
    with np.errstate(all="ignore"):
        wanted = [narrowed(result) for result in function(*arrays)]
    for number, (result, exact) in enumerate(zip(compiled(*arrays, **device.options), wanted, strict=True)):
        assert (result.shape, result.dtype) == (exact.shape, exact.dtype), number
        wide = np.float64 if result.dtype == bfloat16 else result.dtype
        np.testing.assert_array_equal(result.astype(wide), exact.astype(wide), f"result {number}")
    assert kernels in (None, len(compiled.lower(*arrays).kernels))


def result_dtypes(function, *arguments):
    return [value.type.element.dtype for value in pyir.jit(function).lower(*arguments).graph.body.last.operands]


@pytest.mark.parametrize("first", DTYPES)
def test_dtypes_of_results(first):
    def function(x, *others):
        with_numbers = [x + 1, x * np.float32(2), np.int8(2) * x, x < 1, np.where(x, x, True)]
        if first is not bfloat16:  # ml_dtypes widens next to a Python float; pyir treats bf16 as NumPy does f16
            with_numbers += [x * 0.5, np.exp(x)]
        return [*with_numbers, *[op(x, y) for y in others for op in (np.add, np.divide, np.maximum)]]

    arrays = [np.ones(1, dtype) for dtype in (first, *DTYPES)]
    assert result_dtypes(function, *arrays) == [narrowed(result).dtype for result in function(*arrays)]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_float_arithmetic_on_special_values(each_wave_size, dtype):
    def arithmetic(x, y):
        return x + y, x - y, x * y, x / y, -x, abs(x), np.maximum(x, y), np.minimum(x, y), np.sqrt(x), np.square(x)

    def decisions(x, y):
        comparisons = [x < y, x <= y, x > y, x >= y, x == y, x != y, np.isnan(x), np.logical_and(x, y)]
        return [*comparisons, np.floor(x), np.ceil(x), np.rint(x), x.astype(np.bool_)]

    x, y = np.array(list(itertools.product(SPECIAL, repeat=2)), dtype).T
    for function in (arithmetic, decisions):
        assert_as_numpy(each_wave_size, function, x, y, kernels=1)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_integer_arithmetic_at_its_limits(each_wave_size, dtype):
    def function(x, y):
        bitwise = [x & y, x | y, x ^ y, ~x]
        return [
            x + y,
            x - y,
            x * y,
            x // y,
            x % y,
            -x,
            abs(x),
            x**3,
            np.clip(x, 1, 5),
            x < y,
            x > -1,
            x < 2**40,
            *bitwise,
        ]

    limits = np.iinfo(dtype)
    values = np.array([limits.min, -7, -1, 0, 1, 2, 7, limits.max]).astype(dtype)
    assert_as_numpy(each_wave_size, function, *np.array(list(itertools.product(values, repeat=2))).T)


def test_booleans(each_wave_size):
    def function(p, q):
        return (
            p + q,
            p * q,
            p ^ q,
            ~p,
            p < q,
            p == q,
            np.where(p, 1.5, q),
            p.sum(-1),
            p.any(-1),
            q.all(-1),
            p.argmax(-1),
        )

    p = np.random.default_rng(0).random((6, 300)) < np.array([0, 0.01, 0.5, 0.99, 1, 1])[:, None]
    assert_as_numpy(each_wave_size, function, p, p[::-1])


def test_approximate_functions(each_wave_size):
    x = np.linspace(0.01, 9, 500, dtype=np.float32)
    names = ("exp", "exp2", "log", "log2", "tanh", "rsqrt", "sigmoid")
    function = pyir.jit(lambda x: [*[getattr(tensor, name)(x) for name in names], x**-2, x**0.5, x**5, x**0])
    h = x.astype(np.float64)
    exact = [*[getattr(np, name)(h) for name in names[:5]], h**-0.5, 1 / (1 + np.exp(-h)), h**-2, h**0.5, h**5, h**0]
    np.testing.assert_allclose(function(x, **each_wave_size.options), exact, rtol=1e-6)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype is not bfloat16])
def test_reductions_of_each_dtype(each_wave_size, dtype):
    def function(x):
        return x.sum(-1), x.max(-1), x.min(axis=2, keepdims=True), x.argmax(-1), x.argmin(-1), x.prod(-1) == 0

    x = sample((2, 3, 2051), dtype)
    x[..., 0] = 0  # so that no product overflows
    if np.dtype(dtype).kind in "iu":
        x[0, 0, 9], x[0, 1, 2050] = np.iinfo(dtype).max, np.iinfo(dtype).min
    elif dtype is not np.bool_:
        x = np.clip(x, -1, 1)
    assert_as_numpy(each_wave_size, function, x, kernels=1)


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("length", [2, 65, 2050])
def test_reductions_of_nan_and_infinities(each_wave_size, length):
    def function(x):
        return [
            reduce(x, axis=-1)
            for reduce in (np.sum, np.prod, np.max, np.min, np.nanmax, np.nanmin, np.argmax, np.argmin)
        ]

    x = np.ones((len(SPECIAL) ** 2 + 1, length), np.float32)
    x[:-1, [length // 2 - 1, -1]] = list(itertools.product(SPECIAL, repeat=2))
    x[-1] = np.nan
    assert_as_numpy(each_wave_size, function, x)


def test_statistics(each_wave_size):
    def function(x):
        return x.mean(-1), x.var(-1), x.var(-1, ddof=1, keepdims=True), x.std(-1), x.mean(-1, dtype=np.float32)

    x = np.random.default_rng(0).standard_normal((4, 333)).astype(np.float32) + 50
    for result, exact in zip(
        pyir.jit(function)(x, **each_wave_size.options), function(x.astype(np.float64)), strict=True
    ):
        np.testing.assert_allclose(result, exact, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_half_types_accumulate_in_f32(each_wave_size, dtype):
    x = np.ones((2, 8192), dtype)
    x[1] = 256  # its sum overflows f16, but its mean does not
    total, mean = pyir.jit(lambda x: (x.sum(-1), x.mean(-1)))(x, **each_wave_size.options)
    assert total.dtype == mean.dtype == dtype
    assert (total[0], *mean) == (8192, 1, 256)


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 1), (1, 7)],
        [(2, 3, 4, 136), (2, 1, 4, 136), (3, 1, 1)],
        [(2, 3, 5, 131), (2, 1, 1, 131), (3, 5, 131)],
        [(3, 20_001), (20_001,), (3, 1)],
        [(5001,), (), (1, 1)],
        [(), ()],
        [(0, 5), (5,)],
        [(3, 0), (3, 1)],
        [(2, 0, 3), (2, 1, 3)],
    ],
    ids=str,
)
def test_broadcasting(each_wave_size, shapes):
    def function(x, y, z=2):
        return [x * y + z]

    given = [sample(shape, np.float16, i) for i, shape in enumerate(shapes)]
    assert_as_numpy(each_wave_size, function, *given, kernels=1 if given[0].size else None)


@pytest.mark.filterwarnings("ignore:Mean of empty", "ignore:Degrees of freedom")
@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (0, 0), (0,)])
def test_empty_arrays(each_wave_size, shape):
    def function(x):
        return x.sum(-1), x.prod(-1), x.mean(-1), x.var(-1), x - x.sum(-1, keepdims=True), x.any(-1), x.all(-1)

    assert_as_numpy(each_wave_size, function, np.zeros(shape, np.float32))


def test_new_axes(each_wave_size):
    def function(x, rows, mask):
        centred = x - x.max(-1)[..., None] * rows[:, None]
        return np.where(mask[:, None, :], centred, 0).sum(-1) + rows, rows[None, :, None]

    assert_as_numpy(
        each_wave_size, function, sample((2, 3, 40), np.int32), sample(3, np.int32), sample((2, 40), bool), kernels=2
    )


def test_a_row_value_broadcast_along_the_other_axis(each_wave_size):
    assert_as_numpy(each_wave_size, lambda x: [x - x.sum(-1), x.sum(-1).max()], sample((6, 6), np.float32))


def test_views_of_any_stride(each_wave_size):
    base = sample((12, 40), np.float32)
    for view in (base[::2, 1:34:3], base.T, base[::-1, ::-1], np.broadcast_to(base[0], (3, 40)), base.astype(">f4")):
        assert_as_numpy(each_wave_size, lambda x: [x * x.sum(-1, keepdims=True)], view)


def test_fusion_keeps_a_rounding(each_wave_size):
    x, ones = np.array([[1, 2.0**-8]], np.float32), np.ones((1, 2), np.float32)
    by_rows = pyir.jit(lambda x, y: (x * y).sum(-1).astype(BF16).astype(F32) - 1)
    by_product = pyir.jit(lambda x, y: (x @ y.T).astype(F32) - 1)
    unrounded = pyir.jit(lambda x, y: tensor.matmul(x, y.T, dtype=F32) - 1)
    halves = x.astype(bfloat16), ones.astype(bfloat16)
    assert_same_bits(by_rows(x, ones, **each_wave_size.options), np.zeros(1, np.float32))
    assert_same_bits(by_product(*halves, **each_wave_size.options), np.zeros((1, 1), np.float32))
    assert unrounded(*halves, **each_wave_size.options) == 2.0**-8
    assert len(by_rows.lower(x, ones).kernels) == len(by_product.lower(*halves).kernels) == 1


@pytest.mark.parametrize(
    ("lead", "n", "k"),
    [((17,), 33, 65), ((2, 5), 16, 32), ((), 5, 3), ((2,), 1, 3), ((0,), 4, 8), ((3,), 0, 8), ((3,), 4, 0)],
)
def test_what_follows_a_product_is_its_epilogue(each_wave_size, lead, n, k):
    def function(x, w, bias, scale, keep, alpha):
        return [np.where(keep, np.maximum(x @ w.T + bias, 0) * scale, alpha)]

    shapes = [(*lead, k), (n, k), (n,), (*lead[1:], 1)]
    given = [sample(shape, np.float16, seed) for seed, shape in enumerate(shapes)]
    assert_as_numpy(each_wave_size, function, *given, sample((*lead, n), bool), 0.5, kernels=1 if n else 0)


def test_products_in_a_chain(each_wave_size):
    def function(x, up, gate, down):
        hidden = np.maximum(x @ up.T, 0) * np.minimum(x @ gate.T, 1)
        y = hidden.astype(np.float32).clip(-3, 3).astype(x.dtype) @ down.T + x
        return [y - y.max(-1, keepdims=True)]

    shapes = [(5, 16), (24, 16), (24, 16), (16, 24)]
    assert_as_numpy(
        each_wave_size, function, *[sample(shape, np.float16, i) for i, shape in enumerate(shapes)], kernels=3
    )


def test_a_users_op_fuses_like_a_built_in(each_wave_size, scratch_registry):
    @REGISTER_OP("my.softplus", args=[Arg("x")], attrs=[Attr("beta", float, 1.0)], pure=True)
    def softplus(x, *, beta):
        if x != F32:
            raise DeduceError(f"x must be f32, got {x}")
        return x

    softplus.expand(lambda b, x, *, beta: b.log(b.exp(x * beta) + 1.0) / beta)
    function = pyir.jit(lambda x, beta: tensor.map("my.softplus", x, beta=beta).sum(-1))
    x = sample((3, 100), np.float32)
    for beta in (2.0, 0.5):
        exact = (np.log1p(np.exp(beta * x.astype(np.float64))) / beta).sum(-1)
        np.testing.assert_allclose(function(x, beta, **each_wave_size.options), exact, rtol=1e-6)
    assert len(function.lower(x, 2.0).kernels) == 1
    with pytest.raises(pyir.DeduceError, match=r"my\.softplus: x must be f32, got f16"):
        function(x.astype(np.float16), 2.0)


def test_idle_threads_do_not_fault(each_wave_size):
    divide = pyir.jit(lambda x, y: tensor.map("arith.div", x, y).sum(-1))
    x = np.arange(1, 3 * 37 + 1, dtype=np.int32).reshape(3, 37)
    np.testing.assert_array_equal(divide(x * 6, x, **each_wave_size.options), [6 * 37] * 3)


OUTSIDE = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.sum(axis=-1, keepdim=True), "did you mean 'keepdims'"),
        (lambda x: x + x.sum(-1), r"shapes \(3, 4\) and \(3,\) do not broadcast"),
        (lambda x: x if x > 0 else -x, "known only when the kernel runs"),
        (lambda x: np.eye(4)[x.argmax(-1)], r"tensor.asarray\(w\)\[ids\]"),
        (lambda x: x[:, :, :], "3 axes, but the tensor has 2"),
        (lambda x: x + 1j, "a tensor or a real number"),
        (lambda x: x.astype(np.complex64), "cannot be complex64"),
        (lambda x: x.astype("int8") + 300, "300 does not fit i8"),
        (lambda x: x << 1, "left_shift does not apply to float32"),
        (lambda x: x & x, "does not apply to float32"),
        (lambda x: (x > 0) - (x > 1), "does not apply to bool"),
        (lambda x: tensor.sigmod(x), "did you mean 'sigmoid'"),
        (lambda x: tensor.exp(x, x), "too many positional"),
        (lambda x: tensor.map("math.tnah", x), "did you mean 'math.tanh'"),
        (lambda x: tensor.map("gpu.wave_reduce", x), "must be pure and work in one thread"),
        (lambda x: tensor.map("vector.pack", x, x), "must give one scalar"),
        (lambda x: None, "must return a tensor"),
    ],
)
def test_anything_else_is_a_clear_error(function, message):
    with pytest.raises(pyir.Error, match=message) as caught:
        pyir.jit(function)(np.ones((3, 4), np.float32))
    assert caught.value.location.file == __file__


def test_an_empty_row_has_no_maximum():
    with pytest.raises(ValueError, match="an empty row has no max"):
        pyir.jit(lambda x: x.max(-1))(np.ones((3, 0), np.float32))


def test_tensor_functions_need_a_jit_function():
    with pytest.raises(pyir.UsageError, match=r"@pyir\.jit"):
        tensor.exp(OUTSIDE)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_traced_dtype_equals_numpys(dtype):
    doubled_if_single = pyir.jit(lambda x: x * 2 if x.dtype == np.float32 and x.dtype != np.dtype("f2") else x)
    assert doubled_if_single(np.ones(1, dtype)).tolist() == [2 if dtype is np.float32 else 1]

"""Every function and operator of a tensor against NumPy, on the values at which dtypes and formulas give way.

The two large tables are sampled; PYIR_EVERY_CASE=1 runs them whole.
"""

import itertools
import math
import operator
import os

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import pyir
from pyir import tensor
from pyir.frontend.catalog import FUNCTIONS
from tests.support import ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = "bool int8 uint8 int16 uint16 int32 uint32 int64 float16 bfloat16 float32"
DTYPES = [np.dtype(name) for name in NAMES.split()]
NUMBERS = [
    *[True, 0, -1, 3, 255, 300, 2**24 + 1, -(2**40), 2**63, -(2**70)],
    *[-0.0, 0.1, 0.5, 254.99999999, 1700000005.0, 1e-50, 1e50, -np.inf, np.nan],
    *[np.True_, np.int8(-128), np.uint8(255), np.int32(2**24 + 1), np.int64(-1), np.uint32(2**32 - 1)],
    *[np.float16(0.1), bfloat16(3), np.float32(2**31), np.float64(0.1), np.float64(1e-50)],
]

ARITHMETIC = "add sub mul truediv floordiv mod and_ or_ xor"
OPERATORS = [getattr(operator, name) for name in f"{ARITHMETIC} lt le gt ge eq ne".split()]
BINARY = [
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.maximum, np.minimum),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_and, np.logical_or),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.fmod, np.left_shift, np.right_shift, np.copysign, np.logical_xor, np.fmax, np.fmin),
]
IN_PLACE = [getattr(operator, f"i{name.rstrip('_')}") for name in ARITHMETIC.split()]
UNARY = [
    *(np.negative, np.positive, np.absolute, np.fabs, np.square, np.invert, np.logical_not, np.isnan),
    *(np.sqrt, np.floor, np.ceil, np.rint, np.trunc, np.round, np.sign, np.signbit, np.isinf, np.isfinite),
]
UNARY_OPERATORS = [operator.neg, operator.pos, operator.abs, operator.invert]
APPROXIMATE = {  # the formula in float64, and the bound in steps of f32
    "exp": (np.exp, 8),
    "exp2": (np.exp2, 2),
    "log": (np.log, 4),
    "log2": (np.log2, 4),
    "tanh": (np.tanh, 6),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 8),
    **{name: (getattr(np, name), 2) for name in ("expm1", "arccos", "log10", "cbrt", "deg2rad", "rad2deg")},
    **{name: (getattr(np, name), 3) for name in ("sin", "cos", "arcsin", "arctan", "sinh", "cosh")},
    **{name: (getattr(np, name), 6) for name in ("tan", "log1p", "arcsinh", "arccosh", "arctanh")},
    "erf": (np.vectorize(math.erf), 2),
    "erfc": (np.vectorize(math.erfc), 6),
}
APPROXIMATE_OF_TWO = {np.power: 2, np.arctan2: 3, np.hypot: 2, np.logaddexp: 8}
SELECTIONS = [np.max, np.min, np.nanmax, np.nanmin, np.argmax, np.argmin, np.any, np.all]
SUMS = [np.sum, np.prod, np.mean, np.var, np.std]


def where(x, y):
    return np.where(x, x, y)


def clip_below(x, y):
    return np.clip(x, y, None)


def clip_between(x, y):
    if type(x) is np.ndarray and bfloat16 in (x.dtype, np.asarray(y).dtype):  # ml_dtypes has no clip
        return np.minimum(np.maximum(x, np.True_), y)
    return np.clip(x, 1, y)


OLD_ML_DTYPES = np.lib.NumpyVersion(ml_dtypes.__version__) < "0.7.0"
CLIPS = [clip_below, clip_between]


def sampled(*columns, step):
    """Combinations of the columns. `step` shares no factor with a column's length, so each value turns up."""
    return list(itertools.product(*columns))[:: 1 if os.environ.get("PYIR_EVERY_CASE") else step]


def is_float(dtype):
    return dtype.kind in "fV"


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if not is_float(dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [
            low,
            low + 1,
            -7,
            -1,
            0,
            1,
            3,
            255,
            2049,
            2**24 + 1,
            1700000000,
            1700000010,
            2**53 + 1,
            high - 1,
            high,
        ]
        return np.array(sorted({value for value in values if low <= value <= high}), dtype)
    info = finfo(dtype)
    sizes = np.array(
        [0, info.smallest_subnormal, info.smallest_normal, 0.1, 1, 2.5, 255, 2**24, 1.7e9, info.max, np.inf]
    )
    return np.array([*sizes, *-sizes, np.nan]).astype(dtype)


def as_pyir_reads(operands):
    """A Python number beside bf16 is rounded to it, as NumPy does beside f16."""
    if not any(isinstance(x, np.ndarray) and x.dtype == bfloat16 for x in operands):
        return operands
    return [bfloat16(float(x)) if type(x) in (int, float) else x for x in operands]


def narrowed(result):
    result = np.asarray(result)
    return result.astype({"float64": np.float32, "uint64": np.int64}.get(result.dtype.name, result.dtype))


def in_numpy(function, *operands):
    """NumPy's result, or None where it refuses."""
    operands = operands if function in (np.logical_and, np.logical_or) else as_pyir_reads(operands)
    try:
        return narrowed(function(*[x.copy() if isinstance(x, np.ndarray) else x for x in operands]))
    except (TypeError, OverflowError, ValueError):
        return None


def in_pyir(device, functions, *arguments):
    """Each function's result, or its error. All of them share one trace."""
    refusals = {}

    def formula(*arguments):
        results = {}
        for number, function in enumerate(functions):
            try:
                results[number] = function(*arguments)
            except pyir.Error as error:
                refusals[number] = error
        return results

    results = pyir.jit(formula)(*arguments, **device.options)
    return [results.get(number, refusals.get(number)) for number in range(len(functions))]


def assert_equal(result, expected, what, *, signed_zeros=True):
    assert isinstance(result, np.ndarray), (what, result)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), what
    if is_float(result.dtype):
        result, expected = result.astype(np.float64), expected.astype(np.float64)
        if signed_zeros:
            np.testing.assert_array_equal(np.signbit(result)[result == 0], np.signbit(expected)[result == 0], str(what))
    np.testing.assert_array_equal(result, expected, str(what))


def assert_as_numpy(function, operands, result):
    """The same result as NumPy, or an error: where NumPy has one, or where the manual says so."""
    what = function.__name__, *[getattr(x, "dtype", type(x)) for x in operands], *filter(np.isscalar, operands)
    kinds = {x.dtype.kind for x in operands if isinstance(x, np.ndarray | np.generic)}
    if OLD_ML_DTYPES and "V" in kinds and kinds & {"i", "u"} and (function is where or function in IN_PLACE):
        return  # it has no common type for bf16 and an integer, and rounds f64 to bf16 twice
    expected = in_numpy(function, *operands)
    if isinstance(result, pyir.Error):
        would_wrap = function is where and "does not fit" in result.message
        assert expected is None or would_wrap, (what, result)
    elif expected is not None:
        picks_a_zero = function in (np.maximum, np.minimum, np.fmax, np.fmin, *CLIPS)  # NumPy's pick varies by CPU
        picks_a_zero |= function is np.sign and "V" in kinds  # ml_dtypes keeps -0, unlike NumPy
        assert_equal(result, expected, what, signed_zeros=not picks_a_zero)
    elif function in IN_PLACE:  # it is then the plain operator
        plain = OPERATORS[IN_PLACE.index(function)]
        if not (operands[0].dtype.kind == "u" and result.dtype == operands[0].dtype):
            assert_as_numpy(plain, operands, result)
    else:
        # NumPy has no +True, and reads a Python int as i64 even where only its truth or its sign matters.
        is_huge = any(type(x) is int and abs(x) >= 2**63 for x in operands)
        assert function in (np.positive, operator.pos) or (is_huge and (result.dtype == bool or function in CLIPS)), (
            what
        )


def test_the_tables_name_every_elementwise_function():
    functions = [*BINARY, *UNARY, np.where, np.clip, np.astype]
    functions += [*APPROXIMATE_OF_TWO, np.divmod, np.reciprocal, np.nan_to_num]
    tested = {FUNCTIONS[name] for name in (*[function.__name__ for function in functions], *APPROXIMATE)}
    homes = {f"pyir.frontend.{name}" for name in ("elementwise", "functions", "division", "powers")}
    assert {function for function in FUNCTIONS.values() if function.__module__ in homes} <= tested


@pytest.mark.parametrize(("first", "second"), sampled(DTYPES, DTYPES, step=4), ids=str)
def test_pairs_of_dtypes(one_device, first, second):
    x, y = (np.ravel(grid) for grid in np.meshgrid(edges(first), edges(second)))
    functions = [*BINARY, *OPERATORS, *IN_PLACE, where, *CLIPS]
    for function, result in zip(functions, in_pyir(one_device, functions, x, y), strict=True):
        assert_as_numpy(function, (x, y), result)


@pytest.mark.parametrize(("number", "dtype", "is_argument"), sampled(NUMBERS, DTYPES, (False, True), step=17), ids=str)
def test_numbers(one_device, number, dtype, is_argument):
    x = edges(dtype)
    forward, reflected = [*BINARY, *IN_PLACE, where, *CLIPS], [*OPERATORS, np.maximum]
    calls = [*forward, *[lambda x, n, function=function: function(n, x) for function in reflected]]
    if is_argument:
        results = in_pyir(one_device, calls, x, number)
    else:
        results = in_pyir(one_device, [lambda x, call=call: call(x, number) for call in calls], x)
    cases = [(function, (x, number)) for function in forward] + [(function, (number, x)) for function in reflected]
    for (function, operands), result in zip(cases, results, strict=True):
        assert_as_numpy(function, operands, result)


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (np.fabs, np.int8([-128]), np.float16([128])),
        (lambda x: x**-0.5, np.float32([-0.0, -np.inf]), np.float32([np.inf, 0])),
        (lambda x: x**-2, np.float32([2.0**70]), np.float32([2.0**-140])),
        (lambda x: operator.iadd(x, x.astype(np.float32)), np.float16([1]), np.float16([2])),
        (lambda x: np.clip(x, -1, 6), np.uint8([0, 4, 9]), np.uint8([0, 4, 6])),
        (lambda x: x > 1700000005.0, np.int32([1700000000, 1700000010]), np.array([False, True])),
        (lambda x: x > 254.99999999, np.uint8([255]), np.array([True])),
        (lambda x: np.float64(0.1) < x, np.float32([0.1]), np.array([True])),
        (lambda x: x < np.uint64(2**63), np.int64([2**63 - 1]), np.array([True])),
        (lambda x: x * np.float64(2.0**-200), np.float32([2.0**100]), np.float32([2.0**-100])),
    ],
)
def test_cases_that_a_sample_must_not_miss(one_device, function, given, expected):
    assert_equal(*in_pyir(one_device, [function], given), expected, given)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_functions_of_one_tensor(one_device, dtype):
    x, functions = edges(dtype), [*UNARY, *UNARY_OPERATORS]
    for function, result in zip(functions, in_pyir(one_device, functions, x), strict=True):
        assert_as_numpy(function, (x,), result)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_conversions(one_device, dtype):
    x = edges(dtype)
    results = in_pyir(one_device, [operator.methodcaller("astype", to) for to in DTYPES], x)
    for to, result in zip(DTYPES, results, strict=True):
        if is_float(dtype) and to.kind in "iu":
            limits = np.iinfo(to)
            whole = [int(value) for value in np.nan_to_num(x.astype(np.float64))]
            expected = np.array([min(max(value, limits.min), limits.max) for value in whole], to)
        else:
            expected = x.astype(to)
        assert_equal(result, expected, to)


def spread_over(dtype):
    """The edges, and values at which exponentials and powers leave the range of a type."""
    if not is_float(dtype):
        return np.concatenate([edges(dtype), np.arange(-110, 110, 3).astype(dtype)])
    sizes = np.concatenate([np.geomspace(1e-45, 3e38, 150), np.linspace(0.2, 4.5, 50), np.linspace(5, 155, 151)])
    return np.concatenate([edges(dtype), sizes.astype(dtype), (-sizes).astype(dtype)])


def assert_close(result, exact, dtype, bound, what):
    """`bound` is in steps of f32; a half type may be off by one of its own."""
    assert result.dtype == dtype, what
    errors = ulps(result, exact)
    assert errors.max() <= (bound if dtype == np.float32 else 1), (what, errors.max(), exact[errors.argmax()])
    np.testing.assert_array_equal(np.signbit(result)[exact == 0], np.signbit(exact)[exact == 0], str(what))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_approximate_functions(one_device, dtype):
    x = spread_over(dtype)
    results = in_pyir(one_device, [getattr(tensor, name) for name in APPROXIMATE], x)
    for (name, (formula, bound)), result in zip(APPROXIMATE.items(), results, strict=True):
        assert_close(result, formula(x.astype(np.float64)), in_numpy(np.exp, x).dtype, bound, name)


@pytest.mark.parametrize(("first", "second"), sampled(DTYPES, DTYPES, step=12), ids=str)
def test_approximate_functions_of_two(one_device, first, second):
    x, y = (np.ravel(grid) for grid in np.meshgrid(edges(first), edges(second)))
    results = in_pyir(one_device, list(APPROXIMATE_OF_TWO), x, y)
    for (function, bound), result in zip(APPROXIMATE_OF_TWO.items(), results, strict=True):
        dtype = in_numpy(function, x[:0], y[:0]).dtype
        if is_float(dtype):
            exact = function(x.astype(np.float64), y.astype(np.float64))
            cancels = (function is np.logaddexp) & (abs(exact) < 0.5) & (np.maximum(x, y) < 0)
            assert_close(result[~cancels], exact[~cancels], dtype, bound, function)
            np.testing.assert_allclose(result[cancels].astype(float), exact[cancels], atol=float(finfo(dtype).eps))
        else:
            assert_equal(result[y >= 0], function(x[y >= 0], y[y >= 0]), function)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float32"])
def test_functions_with_options_or_two_results(one_device, dtype):
    x = edges(np.dtype(dtype))
    functions = [
        *[lambda x, places=places: np.round(x // 4 if x.dtype.kind[0] != "f" else x, places) for places in (-1, 2)],
        *[lambda x, part=part: divmod(x, 3)[part] for part in (0, 1)],
        lambda x: np.reciprocal(np.where(x == 0, 2, x)),
        np.nan_to_num,
        lambda x: x.round(),
        lambda x: np.nan_to_num(x, nan=1, posinf=2, neginf=-3.5),
    ]
    for number, (function, result) in enumerate(zip(functions, in_pyir(one_device, functions, x), strict=True)):
        assert_equal(result, function(x), number)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_powers(one_device, dtype):
    x = spread_over(dtype)
    exponents = [0, 1, 2, 3, 7, 64, -1, -2, -3, -64, 0.0, 4.0, 5.0, -2.0, -33.0, 0.5, -0.5, np.float32(3), np.int8(3)]
    exponents += [2.5, -0.25, 65]
    calls = [lambda x, exponent=exponent: np.power(x, exponent) for exponent in exponents]
    for exponent, result in zip(exponents, in_pyir(one_device, calls, x), strict=True):
        expected = in_numpy(np.power, x, exponent)
        if expected is None:
            assert isinstance(result, pyir.Error), exponent
        elif is_float(expected.dtype):
            exact = x.astype(np.float64) ** float(exponent)
            assert_close(result, exact, expected.dtype, 3, exponent)
        else:
            assert_equal(result, expected, exponent)


def rows_of(dtype):
    values = edges(dtype)
    return np.array([(x, y, y) for x, y in itertools.product(values, repeat=2)], dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reductions(one_device, dtype):
    x = rows_of(dtype)
    functions = [*SELECTIONS, *SUMS]
    results = in_pyir(one_device, [lambda x, function=function: function(x, axis=-1) for function in functions], x)
    for function, result in zip(functions, results, strict=True):
        # Half types are reduced in f32.
        expected = narrowed(function(x.astype(np.float32) if is_float(dtype) else x, axis=-1))
        expected = expected.astype(dtype) if is_float(dtype) and is_float(expected.dtype) else expected
        if function in SELECTIONS or not is_float(expected.dtype):
            assert_equal(result, expected, function, signed_zeros=False)
        else:
            assert result.dtype == expected.dtype
            # The order of a sum or a product decides whether a step overflows or cancels.
            sizes = np.nan_to_num(abs(x.astype(np.float64)), nan=1, posinf=1)
            tame = ((sizes < 1e15) & ((sizes > 1e-15) | (sizes == 0))).all(-1) & (x[:, 0] != x[:, 1])
            assert ulps(result[tame], expected[tame].astype(np.float64)).max() <= 2, function


STAMPS = np.array([[1700000000, 1700000010, 1700000021], [2**31 - 1, 2**31 - 4, 2**31 - 3]])


def centred_in_place(x):
    y = x * 1.0
    y -= x.mean(-1)[:, None]
    return y


@pytest.mark.parametrize(("dtype", "offset"), [(np.int32, 0), (np.uint32, 2**31), (np.int64, 2**46)])
def test_floats_made_from_long_integers_keep_their_digits(each_wave_size, dtype, offset):
    functions = [
        lambda x: x.std(-1),
        lambda x: x.var(-1, ddof=1),
        lambda x: (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True),
        lambda x: x > x.mean(-1, keepdims=True),
        lambda x: x > 1700000005.0 + offset,
        lambda x: np.floor(x / 10).astype(np.int64),
        lambda x: np.rint(x).astype(dtype),
        lambda x: np.fabs(-(x * 0.5)) - x // 2,
        lambda x: np.where(x > 0, x, 0.5).astype(dtype),
        lambda x: np.clip(x, 0.5, None).argmax(-1),
        lambda x: np.maximum(x, 0.5).min(-1) == x.min(-1),
        lambda x: (x * 0.25).sum(-1) - x.sum(-1) // 4,
        lambda x: x**1.0 - x,
        lambda x: np.log(x / x.max(-1, keepdims=True)),
        lambda x: x.astype(np.float32) - x,
        lambda x: (x * 1.0).astype(np.float32) - x,
        lambda x: (x * 1e-60).any(-1),
        centred_in_place,
    ]
    x = (STAMPS + offset).astype(dtype)
    for number, (function, result) in enumerate(zip(functions, in_pyir(each_wave_size, functions, x), strict=True)):
        assert_equal(result, narrowed(function(x)), number)


def test_statistics_of_long_rows_of_short_integers(each_wave_size):
    x = np.full((2, 20_001), 60_000, np.uint16)
    x[0, 7], x[1, ::3] = 60_001, 59_999
    functions = [lambda x: x.std(-1), lambda x: x - x.mean(-1, keepdims=True)]
    for function, result in zip(functions, in_pyir(each_wave_size, functions, x), strict=True):
        assert ulps(result, function(x)).max() <= 1


def test_an_unrounded_value_passes_between_kernels(one_device):
    def formula(x, w, stamps):
        shifted = x @ w.T + stamps
        return shifted - shifted.max(-1, keepdims=True)

    given = np.float16([[1, 2], [3, -4]]), np.float16([[1, 0], [0, 1], [2, 2]]), STAMPS.astype(np.int32)
    for fuse in (True, False):
        assert_equal(pyir.jit(formula, fuse=fuse)(*given, **one_device.options), narrowed(formula(*given)), fuse)


@pytest.mark.parametrize("target", ["gfx1100", "sm_90"])
def test_statistics_of_integers_compile(target):
    function = pyir.jit(lambda x: ((x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True), (x / 3).argmax(-1)))
    (binary,) = function.lower(np.ones((2, 256), np.int32), target=target).compile()
    assert "f64" in binary.asm


def test_f64_is_used_only_where_f32_would_lose_digits():
    def doubles(function):
        graph = pyir.jit(function).lower(np.ones(4, np.uint8), np.ones(4, np.float32)).graph
        return [op.attrs["op"] for op in graph.body if op.results and str(op.result.type).startswith("tensor<f64")]

    assert doubles(lambda pixels, x: (pixels / 255 - 0.5) * 0.1 + np.where(x > 0, 0.1, -1e30) + x**3) == []
    assert doubles(lambda pixels, x: np.exp(x * np.float64(0.1) + 1)) == ["arith.cast", "arith.fmul"]


def test_a_number_out_of_range_in_a_later_call(one_device):
    function, x = pyir.jit(lambda x, low, high: (np.clip(x, low, high), x < high)), np.uint8([0, 4, 9, 255])
    for low, high in ((1, 6), (-1, 6), (2, 300), (-(2**70), 2**70), (1, 7)):
        clipped, less = function(x, low, high, **one_device.options)
        assert clipped.tolist() == [min(max(value, low), high) for value in x.tolist()]
        assert less.tolist() == [value < high for value in x.tolist()]


def test_in_place_operators_where_no_array_is_written(one_device):
    def formula(x, wide):
        total = x.sum()
        total += wide.sum()  # a NumPy scalar, which promotes
        counts = (x > 0).astype(np.uint32)
        counts -= (x > 1).astype(np.uint8).sum()  # u64 to NumPy
        half = x * 1
        half **= np.float32(2)
        return total, counts, half

    given = np.float16([1, 2, 3]), np.float32([1e5, 0.5, 0])
    for result, expected in zip(pyir.jit(formula)(*given, **one_device.options), formula(*given), strict=True):
        assert_equal(result, np.asarray(expected), result.dtype)


def test_a_number_is_converted_without_passing_through_f32():
    assert pyir.jit(lambda: tensor.astype(1700000005.0, pyir.I32))() == 1700000005


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.astype("i8"), "int8 to pyir but int64 to NumPy"),
        (lambda x: np.astype(x, "u8"), "uint8 to pyir but uint64 to NumPy"),
        (lambda x: x.sum(-1, dtype="i1"), "bool to pyir but int8 to NumPy"),
        (lambda x: x.mean(-1, dtype="i8"), "int8 to pyir but int64 to NumPy"),
        (lambda x: np.emath.sqrt(x), r"unknown tensor function .*\.sqrt"),
        (lambda x: x**10**400, "does not fit i32"),
        (lambda x: x + 10**5000, "does not fit i32"),
        (lambda x: x / 10**400, "does not fit"),
        (lambda x: np.clip(x, 2**40, None), "does not fit i32"),
        (lambda x: x.var(-1, ddof="1"), "ddof must be a number"),
    ],
)
def test_what_cannot_be_right_is_an_error(function, message):
    with pytest.raises(pyir.UsageError, match=message) as caught:
        pyir.jit(function)(np.int32([1000]))
    assert caught.value.location.file == __file__


def test_codes_with_one_meaning():
    codes = {"i2": "int16", "<i8": "int64", "u1": "uint8", "f2": "float16", "f16": "float16", "i16": "int16"}
    results = pyir.jit(lambda x: [x.astype(code) for code in codes])(np.int32([100]))
    assert [result.dtype.name for result in results] == list(codes.values())

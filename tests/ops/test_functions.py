"""The math ops keep their bounds, against NumPy in a wider type or mpmath. `python -m` this file for a dense sweep."""

import itertools
import math
import sys

import mpmath
import numpy as np
import pytest
from ml_dtypes import finfo

import pyir
from pyir import BF16, F16, F32, F64, I8, I32, I64, U16
from tests.support import Device, assert_same_bits, from_bits, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def in_long_doubles(name):
    """erf or erfc, which NumPy lacks. Where the result is at a limit, `math` gives it."""

    def precisely(x):
        if not 0 < abs(x) < 30:
            return np.longdouble(getattr(math, name)(x))
        with mpmath.workdps(25):
            return np.longdouble(str(getattr(mpmath, name)(float(x))))

    return lambda xs: np.array(list(map(getattr(math, name) if xs.dtype == np.float64 else precisely, xs)))


UNARY = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh")},
    **{name: getattr(np, name) for name in ("acosh", "atanh", "expm1", "log1p", "log10", "cbrt")},
    **{name: in_long_doubles(name) for name in ("erf", "erfc")},
}
BINARY = {"pow": np.power, "atan2": np.arctan2, "hypot": np.hypot, "fmod": np.fmod}
# The floats that lie nearest to a multiple of π/2
HARDEST_ANGLES = {F32: math.ldexp(16367173, 72), F64: math.ldexp(6381956970095103, 797)}


def edges(type):
    info = finfo(type.dtype)
    sizes = [0, 0.5, 1, 1.5, 2, 3, 1 + float(info.eps), 1 - float(info.epsneg), 2**info.nmant + 1, math.inf]
    sizes += [float(info.smallest_subnormal), float(info.smallest_normal), float(info.max)]
    return np.array([*sizes, *[-float(size) for size in sizes], math.nan]).astype(type.dtype)


def any_floats(rng, type, count):
    return np.frombuffer(rng.bytes(count * type.nbytes), type.dtype)


def operands(name, type, count):
    rng, largest = np.random.default_rng(0), math.log(finfo(type.dtype).max)
    small = rng.choice([-1, 1], count) * 2 ** rng.uniform(-30, 0, count)
    if name in UNARY:
        spans = [rng.uniform(-end, end, count) for end in (1, 4, 28, 1.01 * largest)]
        angles = np.round(2 ** rng.uniform(0, 34, count)) * (math.pi / 2)
        parts = [edges(type), any_floats(rng, type, 2 * count), *spans, small, 1 + small, angles]
        columns = [[*parts, np.array([HARDEST_ANGLES.get(type, 0)])]]
    else:
        bases = np.concatenate([1 + small, rng.uniform(0.5, 2, count), abs(any_floats(rng, type, count))])
        bases = bases.astype(type.dtype).astype(np.float64)
        exponents = rng.uniform(-1.2, 1.01, len(bases)) * largest / np.log(bases)  # powers of every size
        pairs = [
            np.array(list(itertools.product(edges(type), repeat=2)), type.dtype).T,
            any_floats(rng, type, 2 * count).reshape(2, -1),
            rng.uniform(-9, 9, (2, count)),
            (rng.uniform(-9, 9, count), rng.integers(-40, 40, count)),
            (bases, exponents),
        ]
        columns = zip(*pairs, strict=True)
    joined = [np.concatenate([part.astype(type.dtype) for part in column]) for column in columns]
    return [np.resize(column, -(-len(column) // 2) * 2) for column in joined]


def errors(device, name, type, count, **options):
    inputs = operands(name, type, count)
    result = device.map(lambda b, *values: getattr(b, name)(*values), *inputs, **options)
    exact = (UNARY | BINARY)[name](*[x.astype(np.longdouble if type is F64 else np.float64) for x in inputs])
    wrong_sign = (np.signbit(result) != np.signbit(exact)) & ~np.isnan(exact)
    return np.where(wrong_sign, np.inf, ulps(result, exact)), inputs


@pytest.mark.parametrize(("type", "lanes"), [(F32, None), (F64, 2), (F16, 2), (BF16, None)], ids=str)
def test_functions_keep_their_bound_and_their_signs(each_wave_size, type, lanes):
    if type is F64 and np.finfo(np.longdouble).nmant == 52:
        pytest.skip("long doubles are no wider than f64 here")
    for name in UNARY | BINARY:
        found, inputs = errors(each_wave_size, name, type, 100 if type is F64 and "erf" in name else 400, lanes=lanes)
        bound = pyir.registry.get(f"math.{name}").ulp
        assert found.max() <= (bound if type.bits > 16 else min(bound, 1)), (name, [x[found.argmax()] for x in inputs])


@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_results_that_are_floats_are_exact(device, type):
    whole = np.arange(1, 256).astype(type.dtype)
    assert_same_bits(device.map(lambda b, x: b.cbrt(-x * x * x), whole), -whole)
    tens = np.arange(11).astype(type.dtype)
    assert_same_bits(device.map(lambda b, x: b.log10(x), (10 ** np.arange(11)).astype(type.dtype)), tens)
    powers = [(base, n, base**n) for base in range(-300, 300) for n in range(24) if abs(base) ** n < 2**24]
    powers += [(base**2, 1.5, base**3) for base in range(256)] + [(2, n, 2.0**n) for n in range(-149, 128)]
    bases, exponents, expected = np.array(powers, type.dtype).T.copy()
    assert_same_bits(device.map(lambda b, x, y: b.pow(x, y), bases, exponents), expected)


@pytest.mark.parametrize("type", [I8, I32, I64, U16], ids=str)
def test_integer_powers_wrap(each_wave_size, type):
    info = np.iinfo(type.dtype)
    numbers = [n for n in (info.min, -3, -2, -1, 0, 1, 2, 3, 7, 40, info.max) if n >= info.min]
    pairs = list(itertools.product(numbers, repeat=2)) * 2
    expected = [pow(x, abs(y), 2**type.bits) if y >= 0 or abs(x) == 1 else 0 for x, y in pairs]
    result = each_wave_size.map(lambda b, x, y: b.ipow(x, y), *np.array(pairs, type.dtype).T.copy(), lanes=2)
    assert_same_bits(result, from_bits(expected, type.dtype))


@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_box_muller_keeps_its_bound(one_device, type):
    x, turns = np.random.default_rng(0).random((2, 500), type.dtype)
    x **= 9
    with mpmath.workdps(25):
        pairs = zip(x.tolist(), turns.tolist(), strict=True)
        exact = np.longdouble([str(mpmath.sqrt(-2 * mpmath.log(a)) * mpmath.cospi(2 * b)) for a, b in pairs])
    result = one_device.map(lambda b, *values: b.box_muller(*values), x, turns)
    assert ulps(result, exact).max() <= pyir.registry.get("math.box_muller").ulp


def test_philox_gives_the_published_answers(device):
    # Random123's kat_vectors for philox4x32 with 10 rounds: the counter, the key and the result
    vectors = """
        00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8
        ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd
        243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1
    """
    words = np.array([int(word, 16) for word in vectors.split()], np.uint32)
    low, high, key, *halves = words.view(np.int64).reshape(3, 5).T.copy()
    for upper, expected in zip((False, True), halves, strict=True):
        assert_same_bits(device.map(lambda b, *v, u=upper: b.philox(*v, upper=u), key, low, high), expected)


if __name__ == "__main__":
    count, device, target, *names = sys.argv[1:]
    np.seterr(all="ignore")
    for name in names or UNARY | BINARY:
        row = f"{name:6} bound {pyir.registry.get(f'math.{name}').ulp}"
        for type in (F32, F64):
            fewer = 20 if type is F64 and "erf" in name else 1
            found, inputs = errors(Device(device, pyir.TARGETS[target]), name, type, int(count) // fewer)
            row += f"  {type} {found.max():.2f} at {', '.join(str(x[found.argmax()]) for x in inputs):45}"
        print(row, flush=True)

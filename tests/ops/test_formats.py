"""f64, u64 and fp8 in constants, text, memory, waves and arithmetic. Their casts are in test_conversions."""

import decimal
import math
import operator
import pickle
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import finfo

import pyir
from pyir import BF16, F8E4M3, F8E5M2FNUZ, F32, F64, U8, U64, IRBuilder, PtrType, VectorType
from pyir.ir import Constant
from pyir.ir.types import FP8_TYPES, SCALAR_TYPES
from pyir.testing import NotCheckable, check_op
from tests.ops.test_scalar_ops import EXACT, samples
from tests.support import assert_same_bits, bits, count

NEW = [*FP8_TYPES, F64, U64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def any_bits(type, count):
    return np.frombuffer(np.random.default_rng(0).bytes(count * type.nbytes), type.dtype).copy()


@pytest.mark.parametrize("type", [type for type in SCALAR_TYPES.values() if type.is_float], ids=str)
def test_a_format_describes_its_dtype(type):
    format, info = type.format, finfo(type.dtype)
    assert (format.bits, format.exponent_bits, format.mantissa_bits) == (info.bits, info.nexp, info.nmant)
    assert (format.largest, format.smallest_normal, format.smallest_subnormal) == tuple(
        map(float, (info.max, info.smallest_normal, info.smallest_subnormal))
    )
    infinity, nan, negative_zero = np.array([math.inf, math.nan, -0.0]).astype(type.dtype)
    assert (format.overflow_code, format.nan_code) == (bits(infinity), bits(nan))
    assert (format.has_infinities, format.has_signed_zero) == (np.isinf(infinity), bits(negative_zero) != 0)


@pytest.mark.parametrize("type", NEW, ids=str)
def test_constants_keep_their_bits_in_text(type):
    codes = range(256) if type.bits == 8 else [0, 1, 2**63, 0x7FF0 << 48, 2**64 - 1, *bits(any_bits(type, 64)).tolist()]
    b = IRBuilder("constants")
    for code in codes:
        b.constant(Constant(type, code))
    assert [op.attrs["value"] for op in pyir.parse(str(b.kernel)).walk()] == [Constant(type, code) for code in codes]
    assert pickle.loads(pickle.dumps(type)) is type


@pytest.mark.parametrize(
    ("value", "type", "text"),
    [
        (0.1, F64, "f64 0.1"),
        (5e-324, F64, "f64 5e-324"),
        (-1, U64, "u64 18446744073709551615"),
        (0.1015625, F8E4M3, "f8e4m3 0.1"),
        (465, F8E4M3, "f8e4m3 0x7F"),
        (-0.0, F8E5M2FNUZ, "f8e5m2fnuz 0.0"),
    ],
)
def test_how_constants_print(value, type, text):
    assert str(Constant.of(value, type)) == text


def test_constants_round_once():
    assert Constant.of(1.125 + 2**-40, F8E5M2FNUZ).value == 1.25
    assert Constant.of(2**60 + 2**36 + 1, F32).value == 2**60 + 2**37
    assert Constant.of(2**60 + 2**52 + 1, BF16).value == 2**60 + 2**53


@pytest.mark.parametrize("type", NEW, ids=str)
def test_values_move_bit_for_bit(device, type):
    """Through a parameter, a constant, a select, a loop, LDS and a shuffle."""
    x, lanes = any_bits(type, 64 * 3).reshape(64, 3), VectorType(type, 3)
    b = IRBuilder("moves", block_size=64)
    source, t, lds = b.param("x", PtrType(type)), b.thread_id_x(), b.smem_alloc(type, [64 * 3])
    b.param("padding", U8)
    v = b.global_load(source, t * 3, lanes)
    v = b.vec_insert(v, b.select(t < 10, b.param("scalar", type), b.const(x[1, 1], type)), 1)
    b.memref.store(lds, t * 3, v)
    b.sync()
    with (loop := b.scf_for_iter(0, 3, 1, [("v", b.memref.load(lds, (63 - t) * 3, type=lanes))], "i")) as (_, (v,)):
        b.scf_yield(b.warp_shuffle_xor(v, 1))
    b.global_store(b.param("out", PtrType(type)), t * 3, loop.results[0])
    out, expected = np.zeros_like(x), x.copy()
    device.launch(b.kernel, 1, [x, 0, x[0, 0], out])
    expected[:10, 1], expected[10:, 1] = x[0, 0], x[1, 1]
    np.testing.assert_array_equal(bits(out), bits(expected[::-1][np.arange(64) ^ 1]))


@pytest.mark.parametrize("type", [F64, U64], ids=str)
@pytest.mark.parametrize(("combine", "numpy"), [("sum", np.sum), ("max", np.max)])
def test_wave_reductions(each_wave_size, type, combine, numpy):
    x = (any_bits(U64, 64) >> (20 if type is F64 else 0)).astype(type.dtype)  # sums of 44 bits are exact in f64
    result = each_wave_size.map(lambda b, x: b.gpu.wave_reduce(x, combine=combine), x)
    size = each_wave_size.target.wave_size
    assert_same_bits(result, numpy(x.reshape(-1, size), axis=1).repeat(size))


def test_casts_of_constants_fold():
    b = IRBuilder("folded")
    b.global_store(b.param("p", PtrType(F64)), 0, b.cast(b.cast(b.const(0.3, F64), F8E4M3), F64) / 3.0)
    pyir.Pipeline("fold,dce").run(b.kernel)
    assert f"f64 {0.3125 / 3}" in str(b.kernel) and not count(b.kernel, "arith.cast")


@pytest.mark.parametrize("method", EXACT)
def test_exact_ops_on_f64(each_wave_size, method):
    inputs = samples(F64, len(pyir.registry.table.METHODS[method].args))
    inputs[0][-2:] = 0.5 - 2**-54, 2**52 + 1  # adding a half to these rounds
    expected = EXACT[method](*inputs)
    if method == "round":
        expected = np.array([float(decimal.Decimal(x).to_integral_value("ROUND_HALF_UP")) for x in inputs[0]])
    assert_same_bits(each_wave_size.map(lambda b, *v: getattr(b, method)(*v), *inputs, lanes=2), expected)


@pytest.mark.parametrize("type", [F64, U64], ids=str)
def test_comparisons(each_wave_size, type):
    x, y = samples(type, 2)
    np.testing.assert_array_equal(each_wave_size.map(lambda b, x, y: x < y, x, y), x < y)


def exact_fma(a, b, c):
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    try:
        return float(Fraction(a) * Fraction(b) + Fraction(c)) if math.isfinite(c) else c
    except OverflowError:
        return math.inf if Fraction(a) * Fraction(b) > -c else -math.inf


def test_fma_on_f64_rounds_once(each_wave_size):
    rng = np.random.default_rng(0)

    def sparse(low, high):  # few set bits, so that ties are common
        mantissas = 1 + np.ldexp(rng.integers(0, 4, 1500), -rng.choice([1, 25, 26, 27, 51, 52], 1500))
        return np.ldexp(mantissas * rng.choice([-1, 1], 1500), rng.integers(low, high, 1500))

    x, y, z = samples(F64, 3)
    groups = [
        (x, y, z),
        (x, y, -(x * y)),
        (sparse(0, 2), sparse(0, 2), sparse(-110, 56)),
        (sparse(0, 2), sparse(0, 2), sparse(-900, 900)),
        (sparse(-540, -510), sparse(-540, -510), sparse(-1074, -1020)),
        (sparse(510, 513), sparse(510, 513), sparse(1020, 1024)),
    ]
    x, y, z = map(np.concatenate, zip(*groups, strict=True))
    expected = np.array(list(map(exact_fma, x.tolist(), y.tolist(), z.tolist())))
    assert_same_bits(each_wave_size.map(lambda b, *v: b.fma(*v), x, y, z), expected)


# NumPy's function, for infinities, NaN and zeros; and one on 40 digits.
FUNCTIONS = {
    "exp": (np.exp, decimal.Decimal.exp),
    "exp_fast": (np.exp, decimal.Decimal.exp),
    "exp2": (np.exp2, lambda x: 2**x),
    "log": (np.log, decimal.Decimal.ln),
    "log2": (np.log2, lambda x: x.ln() / decimal.Decimal(2).ln()),
    "tanh": (np.tanh, lambda x: x if abs(x) < 1e-12 else 1 - 2 / ((2 * max(min(x, 99), -99) + 0 * x).exp() + 1)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / x.sqrt()),
}


@pytest.mark.parametrize("method", FUNCTIONS)
def test_functions_keep_their_bound_on_f64(each_wave_size, method):
    sweeps = [np.linspace(-1080, 1030, 200), np.linspace(-746, -700, 50), np.linspace(-2, 2, 200), [709.78, 1023.99]]
    x = np.concatenate([samples(F64, 1, random=100)[0], *sweeps, 1 + np.linspace(-1e-6, 1e-6, 20)])
    result, (numpy, precise) = each_wave_size.map(lambda b, x: getattr(b, method)(x), x), FUNCTIONS[method]
    near = numpy(x)
    ordinary = np.isfinite(x) & np.isfinite(near) & (near != 0)
    assert_same_bits(result[~ordinary], near[~ordinary])
    with decimal.localcontext(prec=40):
        exact = [precise(decimal.Decimal(number)) for number in x[ordinary]]
        errors = map(abs, map(operator.sub, map(decimal.Decimal, result[ordinary]), exact))
        worst = max(error / decimal.Decimal(math.ulp(e)) for error, e in zip(errors, exact, strict=True))
    assert worst <= (3 if method == "tanh" else 2)


def test_fast_math_keeps_f64_division_and_roots_exact():
    b = IRBuilder("fast")
    p = b.param("p", PtrType(F64))
    b.global_store(p, 0, 1.0 / b.sqrt(b.global_load(p, 0, F64)))
    assert "approx" not in pyir.compile(b.kernel, "sm_90", fast_math=True).asm


PLAIN_OPS = [name for name in pyir.registry.names() if name.startswith(("arith.", "vector.", "memref.", "math."))]
FOR_OTHER_OPERANDS = ("arith.permute_bytes", "memref.address", "memref.bounded_store", "memref.prefetch")


@pytest.mark.parametrize("name", [name for name in PLAIN_OPS if name not in FOR_OTHER_OPERANDS])
def test_each_plain_op_agrees_with_itself_on_the_new_types(name):
    types = [F64, U64, F8E4M3, VectorType(F64, 2), VectorType(F8E5M2FNUZ, 3)]
    try:
        report = check_op(name, types=types, targets="sm_80", limit=5)
    except NotCheckable:
        assert name.endswith("_fast") or name in ("memref.alloc", "memref.fence", "memref.view")
    else:
        assert any("on the CPU" in what for what in report.checked), report.skipped


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: x + x, r"cast fp8 to f32 first\), got f8e4m3"),
        (lambda b, x: x < x, "cast fp8 to f32 first"),
        (lambda b, x: b.exp(x), "cast fp8 to f32 first"),
        (lambda b, x: b.gpu.wave_reduce(x), "cast fp8 to f32 first"),
        (lambda b, x: b.gpu.group_reduce(x, width=4), "cast fp8 to f32 first"),
        (lambda b, x: b.cast(x, pyir.I1), "does not convert to i1"),
        (lambda b, x: b.rcp_fast(b.cast(x, F64)), "must be f32"),
        (lambda b, x: b.vf.RegTensor(dtype=F64), "a lane must be"),
    ],
)
def test_what_the_new_types_cannot_do_is_refused_at_its_line(mistake, message):
    b = IRBuilder("refused")
    p = b.param("p", PtrType(F8E4M3))
    with pytest.raises(pyir.Error, match=message) as caught:
        mistake(b, b.global_load(p, b.thread_id_x(), F8E4M3))
    assert caught.value.location.line == mistake.__code__.co_firstlineno


def test_jit_refuses_u64():
    with pytest.raises(pyir.UsageError, match="cannot be uint64"):
        pyir.jit(lambda x: x + x)(np.uint64([1]), device="sim")
    with pytest.raises(pyir.UsageError, match="cannot be uint64"):
        pyir.jit(lambda x: x.astype(U64))(np.float32([1]), device="sim")


@pytest.mark.parametrize(("type", "term"), [(F64, 1 + 2.0**-40), (F64, 5e-324), (U64, 2**63 + 1)], ids=str)
def test_atomic_adds_of_eight_bytes(each_wave_size, type, term):
    b = IRBuilder("count", block_size=96)
    totals, t, cell = b.param("totals", PtrType(type)), b.thread_id_x(), b.smem_alloc(type, [1])
    b.memref.store(cell, 0, 0, b.cmp_eq(t, 0))
    b.sync()
    b.atomic_add(cell, 0, term, t < 95)
    b.atomic_add(totals, 0, term, t < 95)
    b.sync()
    b.memref.store(totals, 1, b.memref.load(cell, 0, type=type), b.cmp_eq(t, 0))
    found = np.zeros(2, type.dtype)
    each_wave_size.launch(b.kernel, 1, [found])
    assert found.tolist() == [np.full(95, term, type.dtype).sum()] * 2


def test_an_fp8_scalar_is_an_operand_like_any_number(device):
    b = IRBuilder("fill", block_size=1)
    b.global_store(b.param("p", PtrType(F8E4M3)), 0, F8E4M3.dtype.type(3))
    found = np.zeros(1, F8E4M3.dtype)
    device.launch(b.kernel, 1, [found])
    assert found.tolist() == [3]

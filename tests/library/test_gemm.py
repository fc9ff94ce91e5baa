import re

import attrs
import numpy as np
import pytest

import pyir
from pyir import BF16, F8E4M3, F8E4M3FNUZ, F8E5M2, F16, F32, I8, I32, PtrType
from pyir.helpers import fuse
from pyir.helpers.gemm import default_tile
from pyir.helpers.preshuffle import PreshuffleBSpec, preshuffle
from pyir.kernels import gemm
from tests.support import assert_same_bits

A, B = np.ones((3, 8), np.float16), np.ones((4, 8), np.float16)


def random(*shape, dtype=F16):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype.dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T


@pytest.mark.parametrize(("dtype", "epsilon"), [(F16, 2**-10), (BF16, 2**-7)], ids=str)
def test_real_numbers_round_once(device, dtype, epsilon):
    a, b = random(37, 200, dtype=dtype), random(44, 200, dtype=dtype)
    c = gemm(a, b, **device.options)
    assert c.dtype == dtype.dtype
    np.testing.assert_allclose(c.astype(np.float64), product(a, b), rtol=epsilon / 2, atol=1e-4)


@pytest.mark.parametrize("n", [33, 34, 36, 40])
def test_the_three_load_kinds_give_the_same_bits(one_device, n):
    a, b = random(19, 40), random(n, 40)
    operands = {"bias": random(n, dtype=F32), "gate": random(19, n, dtype=BF16), "residual": random(19, n, dtype=F32)}
    ops = [fuse.BiasAdd(dtype=F32), fuse.ReLU(F32), fuse.ResidualMul("gate", BF16), fuse.ResidualAdd(dtype=F32)]
    chains = [fuse.MultiDEpilogue.from_ops(ops, F32, load_kind=kind) for kind in ("stock", "tiled", "vector")]
    first, *others = (gemm(a, b, chain, **operands, **one_device.options) for chain in chains)
    gated = np.maximum(product(a, b) + operands["bias"], 0) * operands["gate"].astype(np.float64)
    np.testing.assert_allclose(first - operands["residual"], gated, rtol=2**-7, atol=1e-5)
    for other in others:
        assert_same_bits(other, first)


@attrs.frozen
class ScaleAndCount(fuse.EpilogueOp):
    def declare_params(self, b):
        return {"alpha": b.param("alpha", F32), "visits": b.param("visits", PtrType(I32))}

    def apply_element(self, b, v, *, m, n, elem_idx, params):
        b.global_atomic_add(params["visits"], m * params["__N"] + n + elem_idx, 1)
        return v * params["alpha"]


def test_a_users_op_sees_each_f32_sum_exactly_once(device):
    a, b, visits = np.full((5, 65), 33, np.float16), np.full((6, 65), 33, np.float16), np.zeros((6, 5), np.int32).T
    c = gemm(a, b, fuse.FusedEpilogue([ScaleAndCount()], F32), alpha=0.5, visits=visits, **device.options)
    np.testing.assert_array_equal(c, product(a, b) / 2)
    np.testing.assert_array_equal(visits, 1)


def test_no_stale_kernel_for_an_op_that_reads_a_variable():
    factor = 2.0

    class Times(fuse.SliceOp):
        def apply_slice(self, b, v, at):
            return v * factor

    assert gemm(A, B, [Times()])[0, 0] == 16
    factor = 3.0
    assert gemm(A, B, [Times()])[0, 0] == 24
    assert [np.signbit(gemm(A, B, [fuse.Scale(zero)])[0, 0]) for zero in (0.0, -0.0)] == [False, True]


def test_preshuffled_weights_and_strided_views(each_wave_size):
    a, b, spec = random(64, 10).T, random(48, 128)[:, ::2], PreshuffleBSpec(16, 32, 2)
    plain = gemm(a, b, **each_wave_size.options)
    np.testing.assert_allclose(plain, product(a, b), rtol=2**-11, atol=1e-4)
    assert_same_bits(gemm(a, preshuffle(b, spec), preshuffle=spec, **each_wave_size.options), plain)


def test_a_row_has_the_same_bits_whatever_rows_come_with_it(each_target):
    a, b, chain = random(40, 136), random(128, 136), fuse.FusedEpilogue([], F32)
    large = default_tile(each_target.target)
    many, few = (gemm(x, b, chain, tile=tile, **each_target.options) for x, tile in ((a, large), (a[:3], None)))
    assert_same_bits(few, many[:3])


def whole(*shape, dtype=F16):
    """Small, and of one sign, so that every target sums them exactly."""
    return np.random.default_rng(shape).integers(0, 4, shape).astype(dtype.dtype)


def batched(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).swapaxes(-1, -2)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (whole(40, 24).T, whole(16, 40)),
        (whole(24, 64)[:, 8:48], whole(40, 16).T),
        (whole(3, 40, 24).swapaxes(1, 2), whole(3, 40, 16).swapaxes(1, 2)),
        (whole(3, 5, 33), whole(3, 7, 33)),
        (whole(3, 5, 40), whole(7, 40)),
        (whole(5, 3, 40).swapaxes(0, 1), whole(1, 7, 40)),
        (whole(5, 40)[::-1], whole(3, 7, 40)),
        (np.broadcast_to(whole(5, 40), (3, 5, 40)), whole(7, 40)),
    ],
    ids=["a.T", "b.T", "batch.T", "odd batch", "one b", "strided batch", "one a", "one of each"],
)
def test_batches_and_strides(one_device, a, b):
    expected = batched(a, b)
    residual = whole(*expected.shape)
    c = gemm(a, b, [fuse.ResidualAdd()], residual=residual, **one_device.options)
    np.testing.assert_array_equal(c, expected + residual)


def test_strides_are_part_of_what_is_kept():
    a, b = whole(8, 8), whole(16, 8)
    for x in (a, a.T, a):
        np.testing.assert_array_equal(gemm(x, b), product(x, b))


def test_rows_too_far_apart_for_32_bit_offsets():
    """The pages between them are never touched."""
    a, b = np.zeros((3, 2**29), np.float16)[:, :16], whole(8, 16)
    a[:] = whole(3, 16)
    np.testing.assert_array_equal(gemm(a, b), product(a, b))


@pytest.mark.parametrize(
    ("a_type", "b_type", "target"),
    [(I8, I8, "gfx1100"), (F8E4M3FNUZ, F8E4M3FNUZ, "gfx942"), (F8E4M3, F8E5M2, "gfx90a"), (F8E4M3, F8E4M3, "sm_90")],
    ids=str,
)
def test_8_bit_factors_with_scales(a_type, b_type, target):
    a, b = (np.clip(random(rows, 80) * 40, -127, 127).astype(t.dtype) for rows, t in ((19, a_type), (24, b_type)))
    scales = {"row_scale": random(19, dtype=F32), "column_scale": random(24, dtype=F32)}
    c = gemm(a, b, [fuse.RowScale(), fuse.ColumnScale()], **scales, target=target)
    assert c.dtype == BF16.dtype
    expected = product(a, b) * scales["row_scale"][:, None] * scales["column_scale"]
    np.testing.assert_allclose(c.astype(np.float64), expected, rtol=2**-8 + 2**-20)


def test_i8_sums_stay_whole_past_the_digits_of_f32(one_device):
    a = np.full((2, 1101), -127, np.int8)
    c = gemm(a, a, split_k=2, **one_device.options)
    assert c.dtype == np.int32 and (c == 1101 * 127 * 127).all()


def test_split_sums_are_f32_and_added_first_to_last(each_wave_size):
    a, b, chain = random(2, 5, 300), random(2, 12, 300), fuse.FusedEpilogue([], F32)
    options = {"tile": (32, 32, 32), **each_wave_size.options}
    first, second, third = (gemm(a[..., k : k + 128], b[..., k : k + 128], chain, **options) for k in (0, 128, 256))
    assert_same_bits(gemm(a, b, chain, split_k=3, **options), (first + second) + third)


def test_a_split_runs_the_epilogue_once(one_device):
    a, b, visits = whole(5, 70), whole(6, 70), np.zeros((5, 6), np.int32)
    c = gemm(a, b, [ScaleAndCount()], alpha=0.5, visits=visits, split_k=4, **one_device.options)
    np.testing.assert_array_equal(c, product(a, b) / 2)
    np.testing.assert_array_equal(visits, 1)


def test_only_fast_math_splits_unasked():
    a, b, chain = random(3, 256), random(8, 256), fuse.FusedEpilogue([], F32)
    assert_same_bits(gemm(a, b, chain, fast_math=True), gemm(a, b, chain, split_k=2))
    assert_same_bits(gemm(a, b, chain), gemm(a, b, chain, split_k=1))
    assert (gemm(a, b, chain) != gemm(a, b, chain, split_k=2)).any()


def test_jit_chooses_among_a_few_tiles_by_m():
    linear, w = pyir.jit(lambda x, w: x @ w.T), np.empty((4096, 64), np.float16)
    rows = (1, 7, 32, 100, 128, 3000, 5000)
    lowered = [linear.lower(np.empty((m, 64), np.float16), w, target="gfx942") for m in rows]
    tiles = [re.search(r"tile (\w+)", each.explain())[1] for each in lowered]
    assert tiles == ["32x32x64"] * 3 + ["64x32x64"] * 2 + ["128x128x64"] * 2


def test_jit_splits_with_fast_math(one_device):
    def formula(x, w, bias):
        return pyir.tensor.maximum(x @ w.T - bias, 0)

    arguments = whole(2, 3, 520), whole(10, 520), whole(10) * 400
    exact, fast = pyir.jit(formula), pyir.jit(formula, fast_math=True)
    assert [len(function.lower(*arguments).kernels) for function in (exact, fast)] == [1, 2]
    assert fast.lower(*arguments).bytes_moved == exact.lower(*arguments).bytes_moved
    expected = np.maximum(batched(*arguments[:2]) - arguments[2], 0)
    np.testing.assert_array_equal(fast(*arguments, **one_device.options), expected)


def test_empty_sides(each_wave_size):
    assert gemm(A[:0], B, **each_wave_size.options).shape == (0, 4)
    assert gemm(A, B[:0], **each_wave_size.options).shape == (3, 0)
    biased = gemm(A[:, :0], B[:, :0], [fuse.BiasAdd()], bias=B[:, 0], **each_wave_size.options)
    np.testing.assert_array_equal(biased, np.ones((3, 4)))


def test_torch_in_torch_out():
    torch = pytest.importorskip("torch")
    a, b, spec = torch.arange(24.0).reshape(3, 8).bfloat16(), torch.eye(8).flip(0).bfloat16(), PreshuffleBSpec(4, 4, 2)
    assert torch.equal(gemm(a, preshuffle(b, spec), preshuffle=spec), a.flip(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gemm(A, B.T), r"got \(3, 8\) and \(8, 4\)"),
        (lambda: gemm(A[0], B), r"a must be \(M, K\)"),
        (lambda: gemm(A, B.astype(BF16.dtype)), "got f16 and bf16"),
        (lambda: gemm(A.astype(np.float32), B.astype(np.float32)), "both f16 or both bf16"),
        (lambda: gemm(np.stack([A] * 2), np.stack([B] * 3)), r"got \(2, 3, 8\) and \(3, 4, 8\)"),
        (lambda: gemm(A, B, split_k=0), "split_k must be a whole number from 1"),
        (lambda: gemm([[1.0]], B), "a must be a NumPy array"),
        (lambda: gemm(A, preshuffle(B, PreshuffleBSpec(4, 4, 2))), "pass its spec"),
        (lambda: gemm(A, B, preshuffle=PreshuffleBSpec(4, 4, 2)), r"\(k_tiles, n_tiles, 4, 4\)"),
        (lambda: gemm(A, B, [fuse.BiasAdd()]), "needs its operand 'bias'"),
        (lambda: gemm(A, B, [fuse.BiasAdd()], bais=B[:, 0]), "did you mean 'bias'"),
        (lambda: gemm(A, B, [fuse.BiasAdd()], bias=A[:, 0]), r"bias must be f16 of shape \(4,\), got f16 of shape"),
        (lambda: gemm(A, B, [fuse.ResidualAdd(dtype=F32)], residual=A[:, :4]), "residual must be f32"),
        (lambda: gemm(A, B, [fuse.BiasAdd("b")], b=B[:, 0]), "cannot be called 'b'"),
        (lambda: gemm(A, B, [fuse.BiasAdd("epilogue")], epilogue=B[:, 0]), "cannot be called 'epilogue'"),
        (lambda: gemm(A, B, [fuse.BiasAdd("tile")]), "cannot be called 'tile'"),
        (lambda: gemm(A, B, [fuse.BiasAdd("target")], target=B[:, 0]), "cannot be called 'target'"),
        (lambda: gemm(A, B, taget="gfx942"), "did you mean 'target'"),
        (lambda: gemm(A, B, target="gfx943"), "unknown target"),
    ],
)
def test_bad_calls_name_the_cause_and_the_line(call, message):
    with pytest.raises(pyir.UsageError, match=message) as caught:
        call()
    assert caught.value.location.file == __file__

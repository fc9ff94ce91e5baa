import numpy as np
import pytest

import pyir
from pyir import F32, I32, IRBuilder, PtrType
from pyir.helpers import reduction
from tests.support import assert_same_bits, count

SIZES = [1, 2, 31, 64, 100, 256, 544, 1024]


def over_block(device, function, *columns):
    """What `function(b, t, buffers, *values)` gives, which must be the same in every thread."""
    size = len(columns[0])
    b = IRBuilder("reduce", block_size=size)
    t = b.thread_id_x()
    types = [F32 if column.dtype == np.float32 else I32 for column in columns]
    values = [b.global_load(b.param(f"in{i}", PtrType(type)), t) for i, type in enumerate(types)]
    results = function(b, t, [b.smem_alloc(F32, [size]) for _ in range(3)], *values)
    for i, result in enumerate(results):
        b.global_store(b.param(f"out{i}", PtrType(result.type), noalias=True), t, result)
    outs = [np.zeros(size, result.type.dtype) for result in results]
    device.launch(b.kernel, 1, [*columns, *outs])
    for out in outs:
        assert_same_bits(out, np.full_like(out, out[0]))
    return [out[0] for out in outs]


def test_row_norm_needs_two_pass():
    assert [reduction.row_norm_needs_two_pass(n) for n in (64, 65)] == [False, True]
    assert reduction.row_norm_needs_two_pass(9, max_cached=8)


def test_tree_reduce_folds_adjacent_pairs():
    assert reduction.tree_reduce(None, lambda x, y: f"({x}{y})", "abcde") == "(((ab)(cd))e)"
    with pytest.raises(ValueError, match="empty"):
        reduction.tree_reduce(None, max, [])


@pytest.mark.parametrize("size", SIZES)
def test_the_lds_tree_has_the_stated_order(each_wave_size, size):
    x = np.random.default_rng(size).standard_normal(size, np.float32)
    slots = x.copy()
    while len(slots) > 1:
        half = (len(slots) + 1) // 2
        slots[: len(slots) - half] += slots[half:]
        slots = slots[:half]

    def pair(b, t, buffers, v):
        return reduction.block_lds_reduce_pair(b, v, v, *buffers[:2], t, block_size=size, combine_c="min")

    assert over_block(each_wave_size, pair, x) == [slots[0], x.min()]


@pytest.mark.parametrize("size", SIZES)
def test_the_fast_path_with_every_combine(each_target, size):
    x = np.random.default_rng(size).choice(np.float32([-2, -1, -0.5, 0.5, 1, 2]), size)

    def all_four(b, t, buffers, v):
        return [
            reduction.block_lds_reduce_with_wave_prologue(b, v, buffers[0], t, block_size=size, combine=combine)
            for combine in ("sum", "max", "min", "prod")
        ]

    assert over_block(each_target, all_four, x) == [x.sum(), x.max(), x.min(), x.astype(np.float64).prod()]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("combine", ["argmax", "argmin"])
@pytest.mark.parametrize(
    "choices", [[-3, 5, 5, 1], [-0.0, 0.0], [np.nan, np.inf, -np.inf, 1]], ids=["ties", "zeros", "nan"]
)
def test_the_best_index_whichever_thread_holds_it(each_wave_size, size, combine, choices):
    rng = np.random.default_rng(size)
    row, holders = rng.choice(np.float32(choices), size), rng.permutation(size).astype(np.int32)

    def best(b, t, buffers, v, i):
        return reduction.block_lds_reduce_with_index(b, v, i, *buffers[:2], t, block_size=size, combine=combine)

    value, index = over_block(each_wave_size, best, row[holders], holders)
    assert index == getattr(row, combine)()
    assert_same_bits(value, row[index])


@pytest.mark.parametrize("size", SIZES)
def test_moments_from_sums(each_wave_size, size):
    x = np.random.default_rng(size).standard_normal((size, 4), np.float32)

    def moments(b, t, buffers, total, squares):
        return reduction.welford_block_reduce(b, total, squares, 4, *buffers[:2], t, block_size=size)

    np.testing.assert_allclose(
        over_block(each_wave_size, moments, x.sum(1), (x * x).sum(1)), [x.mean(), x.var()], atol=1e-6
    )
    flat = np.full(size, 1000.1, np.float32)
    assert over_block(each_wave_size, moments, flat * 4, flat * flat * 4)[1] >= 0


@pytest.mark.parametrize("size", SIZES)
def test_stable_moments_with_uneven_and_empty_threads(each_wave_size, size):
    rng = np.random.default_rng(size)
    parts = [1000 + rng.standard_normal(n) for n in [*rng.integers(0, 4, size - 1), 3]]
    means = np.float32([part.mean() if len(part) else np.nan for part in parts])
    m2s = np.float32([part.var() * len(part) if len(part) else np.nan for part in parts])

    def moments(b, t, buffers, *values):
        return reduction.welford_block_reduce_stable(b, *values, *buffers, t, block_size=size)

    mean, variance = over_block(each_wave_size, moments, means, m2s, np.float32([len(part) for part in parts]))
    np.testing.assert_allclose(mean, np.concatenate(parts).mean(), rtol=1e-6)
    np.testing.assert_allclose(variance, np.concatenate(parts).var(), rtol=1e-3)


def two_sums(same_buffer, **shape):
    b = IRBuilder("two", **shape)
    out, t = b.param("out", PtrType(F32)), b.thread_id_x()
    first = b.smem_alloc(F32, [8])
    value = b.sitofp_f32(t)
    for slots in (first, first if same_buffer else b.smem_alloc(F32, [8])):
        value = value + reduction.block_lds_reduce_with_wave_prologue(
            b, value, slots, t, block_size=shape["block_size"]
        )
    b.global_store(out, t, value)
    return b.kernel


@pytest.mark.parametrize(("same_buffer", "block_size", "barriers"), [(False, 256, 2), (True, 256, 3), (True, 64, 0)])
def test_only_the_barriers_that_order_something_stay(same_buffer, block_size, barriers):
    binary = pyir.compile(two_sums(same_buffer, block_size=block_size), "gfx942")
    assert count(binary.kernel, "gpu.barrier") == binary.report.opcodes["s_barrier"] == barriers
    assert (binary.report.lds_bytes == 0) == (block_size == 64)


@pytest.mark.parametrize(
    ("shape", "slots", "options", "message"),
    [
        ({"block_size": 256}, 8, {"block_size": 128}, "block_size=128 is assumed, but it is 256"),
        ({"waves": 4}, 8, {"block_size": 256}, "block_size=256 is assumed, but it is 128 on gfx1100"),
        ({"block_size": 256}, 8, {"block_size": 256, "wave_size": 64}, "wave_size=64 is assumed, but it is 32"),
        ({"block_size": 256}, 4, {"block_size": 256}, "4 slots, too few for the block's 8 waves"),
        ({"block_size": 256}, 8, {"block_size": 256, "combine": "mean"}, "unknown combine 'mean'"),
    ],
)
def test_wrong_assumptions_fail_by_compile_time(shape, slots, options, message):
    b = IRBuilder("wrong", **shape)
    t = b.thread_id_x()
    with pytest.raises(ValueError, match=message):
        reduction.block_lds_reduce_with_wave_prologue(b, b.sitofp_f32(t), b.smem_alloc(F32, [slots]), t, **options)
        pyir.compile(b.kernel, "gfx1100")


@pytest.mark.parametrize(
    ("value", "buffer", "message"),
    [(I32, (F32, [64]), "must be f32, got i32"), (F32, (I32, [64]), "f32 LDS"), (F32, (F32, [63]), "63 slots")],
)
def test_wrong_types_and_short_buffers_fail_at_the_call(value, buffer, message):
    b = IRBuilder("wrong", block_size=64)
    with pytest.raises(ValueError, match=message):
        reduction.block_lds_reduce(b, b.const(1, value), b.smem_alloc(*buffer), b.thread_id_x(), block_size=64)


@pytest.mark.parametrize("shape", [{"block_size": 32}, {"block_size": 64}, {"block_size": 1024}, {"waves": 1}], ids=str)
def test_a_barrier_may_depend_on_a_reduction(device, shape):
    b = IRBuilder("steered", **shape)
    t, cells, one = b.thread_id_x(), b.smem_alloc(I32, [1024]), b.const_f32(1)
    if "waves" in shape:
        total = b.wave_reduce(one)
    else:
        total = reduction.block_lds_reduce_with_wave_prologue(b, one, b.smem_alloc(F32, [32]), t, **shape)
    with b.scf_if(total > 2.0):
        b.smem_store(cells, [t], t)
        b.sync()
        b.global_store(b.param("out", PtrType(I32)), t, b.smem_load(cells, t ^ 1))
    out = np.zeros(b.kernel.threads(device.target), np.int32)
    device.launch(b.kernel, 1, [out])
    np.testing.assert_array_equal(out, np.arange(len(out)) ^ 1)

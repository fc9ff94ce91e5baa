import numpy as np
import pytest

from pyir import BF16, F16, F32, I1, I8, I32, I64, U16, IRBuilder, PtrType, VectorType
from tests.support import assert_same_bits


def test_nested_loops_with_thread_dependent_bounds(device):
    def triangle(b, t):
        outer = b.scf_for_iter(0, t, 2, [("total", 0), ("last", -1)])
        with outer as (i, (total, _)):
            inner = b.scf_for_iter(i, t, 3, [("sum", total)])
            with inner as (j, (partial,)):
                b.scf_yield(partial + j)
            b.scf_yield(inner.results[0], i)
        return outer.results

    totals, lasts = device.per_thread(triangle, 70)
    assert totals.tolist() == [sum(j for i in range(0, t, 2) for j in range(i, t, 3)) for t in range(70)]
    assert lasts.tolist() == [max(range(0, t, 2), default=-1) for t in range(70)]


def test_carried_values_swap_at_once(device):
    def fibonacci(b, t):
        loop = b.scf_for_iter(0, t, 1, [("a", 0), ("b", 1)])
        with loop as (_, (x, y)):
            b.scf_yield(y, x + y)
        return loop.results[0]

    assert device.per_thread(fibonacci, 8).tolist() == [0, 1, 1, 2, 3, 5, 8, 13]


def test_return_inside_a_loop_ends_only_that_thread(device):
    b = IRBuilder("early", block_size=8)
    out, t = b.param("out", PtrType(I32)), b.thread_id_x()
    with b.scf_for(0, 5, 1) as i:
        with b.scf_if(b.cmp_eq(i, t)):
            b.ret()
        b.global_store(out, t, i)
    b.global_store(out, t, 100)
    result = np.full(8, -1, np.int32)
    device.launch(b.kernel, 1, [result])
    assert result.tolist() == [-1, 0, 1, 2, 3, 100, 100, 100]


def test_a_side_that_returns_needs_no_yield(device):
    b = IRBuilder("one_sided", block_size=4)
    out, t = b.param("out", PtrType(I32)), b.thread_id_x()
    branch = b.scf_if_else(t < 2)
    with branch as (then, other):
        with then:
            b.ret()
        with other:
            b.scf_yield(t * 10)
    b.global_store(out, t, branch.results[0])
    result = np.full(4, -1, np.int32)
    device.launch(b.kernel, 1, [result])
    assert result.tolist() == [-1, -1, 20, 30]


def test_masked_accesses_touch_nothing_where_masked(device):
    b = IRBuilder("masked", block_size=8)
    x, out, t = b.param("x", PtrType(F32)), b.param("out", PtrType(F32)), b.thread_id_x()
    pair = b.masked_global_load(x, t * 2, t < 2, -1.0, VectorType(F32, 2))
    b.global_store(out, t * 2, pair, mask=t < 3)
    result = np.zeros(7, np.float32)
    device.launch(b.kernel, 1, [np.arange(4, dtype=np.float32), result])
    assert result.tolist() == [0, 1, 2, 3, -1, -1, 0]


def test_an_index_counts_elements_of_the_accessed_type(device):
    b = IRBuilder("reinterpret", block_size=4)
    x, out, t = b.param("x", PtrType(I32)), b.param("out", PtrType(U16)), b.thread_id_x()
    b.global_store(out, t * 3, b.global_load_vN(x, b.sext(t, I64) + 1, U16, 3, align=2))
    words, result = np.arange(4, dtype=np.int32) * 0x10003 + 1, np.zeros((4, 3), np.uint16)
    device.launch(b.kernel, 1, [words, result])
    np.testing.assert_array_equal(result, [words.view(np.uint16)[t + 1 : t + 4] for t in range(4)])


@pytest.mark.parametrize("type", [I32, I64, F32], ids=str)
@pytest.mark.parametrize("bins", [1, 50])
def test_atomic_add_hands_out_each_ticket_once(device, type, bins):
    b = IRBuilder("tickets", block_size=100)
    counters, tickets = b.param("counters", PtrType(type)), b.param("tickets", PtrType(type))
    i = b.block_id_x() * 100 + b.thread_id_x()
    b.global_store(tickets, i, b.global_atomic_add(counters, i % bins, 1))
    totals, drawn = np.zeros(bins, type.dtype), np.zeros((300 // bins, bins), type.dtype)
    device.launch(b.kernel, 3, [totals, drawn])
    assert (totals == 300 // bins).all()
    assert (np.sort(drawn, axis=0) == np.arange(300 // bins)[:, None]).all()


def test_lds_transpose(device):
    def transpose(b, t):
        tile = b.smem_alloc(F32, [8, 9])
        b.smem_store_vN_f32(tile, [t // 8, t % 8], b.sitofp_f32(t), 1)
        b.sync()
        return b.vec_extract(b.smem_load_vN_f32(tile, t % 8, t // 8, n=1), 0)

    np.testing.assert_array_equal(device.per_thread(transpose, 64), np.arange(64).reshape(8, 8).T.ravel())


def test_all_the_lds_that_every_target_has(device):
    def far_apart(b, t):
        low, high = b.smem_alloc(I32, [8192]), b.smem_alloc(I32, [8192])
        b.smem_store(low, [8191 - t], t)
        b.smem_store(high, [8191 - t], t * 1000)
        b.sync()
        return b.smem_load(low, 8128 + t) + b.smem_load(high, 8128 + t)

    np.testing.assert_array_equal(device.per_thread(far_apart, 64), np.arange(63, -1, -1) * 1001)


def test_a_wave_barrier_orders_the_lanes_of_a_wave(device):
    def neighbours(b, t):
        slots = b.smem_alloc(I32, [128])
        b.smem_store(slots, [t], t)
        b.wave_sync()
        return b.smem_load(slots, t ^ 17)

    np.testing.assert_array_equal(device.per_thread(neighbours, 128), np.arange(128) ^ 17)


def test_scalar_parameters_of_every_size(device):
    given = {I8: -3, I64: -(2**40), F16: 1.5, I1: True, F32: 0.1, BF16: -2.5, I32: 7}
    b = IRBuilder("scalars", block_size=1)
    values = [b.param(f"p{i}", type) for i, type in enumerate(given)]
    out = b.param("out", PtrType(F32))
    for i, value in enumerate(values):
        b.global_store(out, i, b.cast(value, F32))
    result = np.zeros(len(given), np.float32)
    device.launch(b.kernel, 1, [*given.values(), result])
    assert_same_bits(result, np.array(list(given.values()), np.float32))

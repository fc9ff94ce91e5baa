import numpy as np
import pytest

import pyir
from pyir import F16, F32, I1, I32, I64, IRBuilder, VectorType


def test_ids(each_target):
    wave, t = each_target.target.wave_size, np.arange(130)
    lane, wave_id, size, block = each_target.per_thread(
        lambda b, t: [b.lane_id(), b.wave_id(), b.wave_size(), b.block_size()], 130
    )
    np.testing.assert_array_equal([lane, wave_id, size, block], [t % wave, t // wave, [wave] * 130, [130] * 130])


def test_block_ids_on_three_axes(device):
    b = IRBuilder("ids", block_size=1)
    out = b.param("out", pyir.PtrType(I32))
    x, y, z = b.block_id_x(), b.block_id_y(), b.block_id_z()
    b.global_store(out, (z * 3 + y) * 4 + x, z * 100 + y * 10 + x)
    result = np.zeros((2, 3, 4), np.int32)
    device.launch(b.kernel, (4, 3, 2), [result])
    np.testing.assert_array_equal(result, np.tensordot([100, 10, 1], np.indices((2, 3, 4)), 1))


def test_shuffle_xor_by_every_mask(each_target):
    masks = range(each_target.target.wave_size)
    results = each_target.per_thread(lambda b, t: [b.warp_shuffle_xor(t * 3, mask) for mask in masks], 128)
    np.testing.assert_array_equal(results, [(np.arange(128) ^ mask) * 3 for mask in masks])


@pytest.mark.parametrize("type", [pyir.I8, F16, I64, VectorType(F16, 3), VectorType(F32, 2), I1], ids=str)
def test_shuffles_move_any_type(device, type):
    def reversed_lanes(b, t):
        scalar = b.cast(t, type.element)
        moved = b.warp_shuffle(b.vec_splat(scalar, type.lanes) if type.lanes > 1 else scalar, b.lane_id() ^ 31)
        return b.cast(b.vec_extract(moved, type.lanes - 1) if type.lanes > 1 else moved, I32)

    expected = np.arange(64) ^ 31
    np.testing.assert_array_equal(device.per_thread(reversed_lanes, 64), expected & 1 if type is I1 else expected)


def test_ballot_and_first_lane_see_only_active_lanes(device):
    def in_a_branch(b, t):
        branch = b.scf_if_else(b.lane_id() >= 5)
        with branch as (then, other):
            with then:
                b.scf_yield(b.ballot(b.cmp_eq(t & 1, 1)), b.read_first_lane(t))
            with other:
                b.scf_yield(b.ballot(b.const(True, I1)), b.read_lane(t, 2))
        return branch.results

    wave, t = device.target.wave_size, np.arange(128)
    votes, first = device.per_thread(in_a_branch, 128)
    odd = sum(1 << lane for lane in range(5, wave, 2))
    assert votes.view(np.uint64).tolist() == [odd if lane >= 5 else 0b11111 for lane in t % wave]
    np.testing.assert_array_equal(first, t // wave * wave + np.where(t % wave >= 5, 5, 2))


def test_ballot_in_a_loop_that_lanes_leave_one_by_one(device):
    def count_partners(b, t):
        loop = b.scf_for_iter(0, t + 1, 1, [("seen", b.const_i64(0))])
        with loop as (_, (seen,)):
            b.scf_yield(seen + b.popcount(b.ballot(b.const(True, I1))))
        return loop.results[0]

    np.testing.assert_array_equal(device.per_thread(count_partners, 32), np.cumsum(np.arange(32, 0, -1)))


@pytest.mark.parametrize("threads", [1, 20, 64, 100, 128])
@pytest.mark.parametrize("width", [None, 2, 8, 16, 32])
def test_wave_and_group_reductions(each_target, threads, width):
    def reduce(b, t):
        value = (t * 37 + 11) % 101
        return [
            b.wave_reduce(b.cast(value, F32), "sum", width=width),
            b.wave_reduce(value, "max", width=width),
        ]

    size, values = width or each_target.target.wave_size, (np.arange(threads) * 37 + 11) % 101
    groups = [values[t // size * size :][:size] for t in range(threads)]
    sums, maxima = each_target.per_thread(reduce, threads)
    np.testing.assert_array_equal([sums, maxima], [[g.sum() for g in groups], [g.max() for g in groups]])


@pytest.mark.parametrize(
    ("control", "amount", "source"),
    [
        ("quad_perm", 0b00011011, lambda t: t // 4 * 4 + 3 - t % 4),
        ("row_shl", 3, lambda t: np.where(t % 16 < 13, t + 3, -1)),
        ("row_shr", 3, lambda t: np.where(t % 16 >= 3, t - 3, -1)),
        ("row_ror", 3, lambda t: t // 16 * 16 + (t - 3) % 16),
    ],
)
def test_dpp_patterns(each_wave_size, control, amount, source):
    if each_wave_size.target.vendor != "amd":
        pytest.skip("DPP is AMD's")
    result = each_wave_size.per_thread(lambda b, t: b.amdgcn.dpp(t + 1, control=control, amount=amount), 64)
    np.testing.assert_array_equal(result, source(np.arange(64)) + 1)

"""Order that comes from how waves run: lanes in lockstep, and waves that wait at different barriers."""

import re

import numpy as np
import pytest

import pyir
from pyir import I32, IRBuilder, PtrType
from tests.lowering.device import LoweredDevice
from tests.support import count


def one_wave(body, waves=1):
    b = IRBuilder("wave", waves=waves)
    out, t = b.param("out", PtrType(I32), noalias=True), b.thread_id_x()
    b.global_store(out, t, body(b, b.smem_alloc(I32, [130]), b.param("cells", PtrType(I32), noalias=True), t))
    return b.kernel


def rewritten_tile(b, tile, _, t):
    with (loop := b.scf_for_iter(1, 4, 1, [("sum", 0)])) as (i, (so_far,)):
        b.smem_store(tile, [t], t * i)
        b.sync()
        b.scf_yield(so_far + b.smem_load(tile, t ^ 1))
    return loop.results[0]


def shifted(b, memory, t):
    """To one thread's eyes the load may give what it stored first."""
    b.global_store(memory, t, t)
    b.global_store(memory, t + 1, b.global_load(memory, t) * 3)
    return b.global_load(memory, t)


def from_one_lane(b, tile, _, t):
    with b.scf_if(b.cmp_eq(t, 3)):
        b.smem_store(tile, [0], 7)
    with (branch := b.scf_if_else(b.cmp_ne(t, 3))) as (then, other):
        with then:
            b.scf_yield(b.smem_load(tile, 0))
        with other:
            b.scf_yield(0)
    return branch.results[0]


@pyir.function(pyir.SmemType(I32, (130,)), I32)
def neighbours(b, tile, t):
    b.global_store(tile, t, t)
    return b.global_load(tile, t ^ 2)


LEGAL = {
    "tile": (rewritten_tile, lambda t: 6 * (t ^ 1)),
    "lds": (lambda b, tile, _, t: shifted(b, tile, t), lambda t: 3 * np.maximum(t - 1, 0)),
    "global": (lambda b, _, cells, t: shifted(b, cells, t), lambda t: 3 * np.maximum(t - 1, 0)),
    "branches": (from_one_lane, lambda t: 7 * (t != 3)),
    "call": (lambda b, tile, _, t: b.call(neighbours, tile, t), lambda t: t ^ 2),
}


def arrays():
    return [np.zeros(130, np.int32) for _ in range(2)]


@pytest.mark.parametrize("name", LEGAL)
@pytest.mark.parametrize("passes", [None, "inline,cse,forward,licm,vectorize,barriers"])
def test_one_wave_on_amd_needs_no_barrier(each_wave_size, name, passes):
    if each_wave_size.target.hardware.independent_lanes:
        pytest.skip("its lanes are not in lockstep")
    (body, expected), size, args = LEGAL[name], each_wave_size.target.wave_size, arrays()
    pyir.launch(one_wave(body), 1, args, **each_wave_size.options, pipeline=passes)
    assert args[0][:size].tolist() == expected(np.arange(size)).tolist()


@pytest.mark.parametrize("name", ["tile", "lds", "global", "branches"])
@pytest.mark.parametrize(("target", "waves"), [("sm_90", 1), ("gfx942", 2)])
def test_it_is_a_race_on_nvidia_and_between_waves(name, target, waves):
    with pytest.raises(pyir.SimulationError, match="race"):
        pyir.launch(one_wave(LEGAL[name][0], waves), 1, arrays(), target=target)


def test_the_sides_of_a_branch_have_no_order():
    def body(b, _, cells, t):
        with b.scf_if_else(t < 32) as (then, other):
            with then:
                b.global_store(cells, t, t)
            with other:
                b.global_load(cells, t - 32)
        return t

    with pytest.raises(pyir.SimulationError, match="race"):
        pyir.launch(one_wave(body), 1, arrays())


def test_llvm_keeps_the_load_that_another_lane_feeds():
    accesses = re.findall(r"ds_(read|write)", pyir.compile(one_wave(LEGAL["lds"][0]), "gfx942").asm)
    assert accesses == ["write", "write", "read"]


def test_lanes_that_keep_to_themselves_get_no_barrier():
    def body(b, _, cells, t):
        with b.scf_for(0, 1024, 128) as i:
            for offset in range(2):
                b.global_store(cells, i + 2 * t + offset, b.global_load(cells, i + 2 * t + offset) + 1)
        return t

    assert count(pyir.compile(one_wave(body), "gfx942").kernel, "gpu.wave_barrier") == 0


def test_on_amd_one_lane_releases_and_acquires_for_its_wave():
    b = IRBuilder("by_waves", waves=2)
    data, flags, t = b.param("data", PtrType(I32)), b.param("flags", PtrType(I32)), b.thread_id_x()
    b.global_store(data, t, t)
    with b.scf_if(b.cmp_eq(b.lane_id(), 0)):
        b.global_flag_store(flags, b.wave_id(), 1)
        b.global_flag_wait_eq(flags, 1 - b.wave_id(), 1)
    b.global_load(data, t ^ (b.wave_size() + 1))
    pyir.launch(b.kernel, 1, arrays(), target="gfx942")
    with pytest.raises(pyir.SimulationError, match="race"):
        pyir.launch(b.kernel, 1, arrays(), target="sm_90")


@pytest.fixture
def staggering(each_wave_size):
    if isinstance(each_wave_size, LoweredDevice):
        pytest.skip("the interpreter of LLVM's text has all waves wait at one barrier")
    return each_wave_size


def ping_pong(*, stagger=True, catch_up=True):
    """The halves take turns at one row, the upper half a barrier behind."""
    b = IRBuilder("ping_pong", block_size=128)
    out, row, t = b.param("out", PtrType(I32)), b.smem_alloc(I32, [64]), b.thread_id_x()
    upper = t // 64
    b.global_store(row, t, t, mask=t < 64)
    b.sync()
    if stagger:
        b.sync_half_block(upper)
    with (loop := b.scf_for_iter(0, 3, 1, [("sum", 0)])) as (_, (so_far,)):
        seen = b.smem_load(row, t % 64)
        b.smem_store(row, [t % 64], seen * 2 + upper)
        b.sync()
        b.sync()
        b.scf_yield(so_far + seen)
    if stagger and catch_up:
        b.sync_half_block(1 - upper)
    b.global_store(out, b.block_id_x() * 128 + t, loop.results[0])
    return b.kernel


def test_halves_of_a_block_take_turns(staggering):
    out, row, expected = np.zeros((2, 2, 64), np.int32), np.arange(64), np.zeros((2, 64), int)
    staggering.launch(pyir.parse(str(ping_pong())), 2, [out])
    for half in [0, 1] * 3:
        expected[half] += row
        row = row * 2 + half
    assert (out == expected).all()


@pytest.mark.parametrize(("how", "finding"), [({"stagger": False}, "race"), ({"catch_up": False}, "divergent barrier")])
def test_turns_that_are_wrong(how, finding):
    with pytest.raises(pyir.SimulationError, match=finding) as caught:
        pyir.launch(ping_pong(**how), 2, [np.zeros(256, np.int32)])
    assert caught.value.location.file == __file__


def two_roles(divide, consumer_syncs=2):
    """The consumers come first in the text. Each side has a buffer to itself, which may not be shared."""
    b = IRBuilder("roles", block_size=128)
    out, t = b.param("out", PtrType(I32)), b.thread_id_x()
    row, left, right = (b.smem_alloc(I32, [1024]) for _ in range(3))
    with b.scf_if_else(divide(b, t)) as (consumers, producers):
        with consumers:
            b.smem_store(left, [t % 64], 1000)
            with b.scf_for(0, 3, 1) as i:
                b.sync()
                b.global_store(out, i * 64 + t % 64, b.smem_load(row, 63 - t % 64) + b.smem_load(left, t % 64))
                for _ in range(consumer_syncs - 1):
                    b.sync()
            b.sync()
        with producers:
            b.smem_store(right, [t % 64], 10)
            with b.scf_for(0, 3, 1) as i:
                b.smem_store(row, [t % 64], t % 64 + i * b.smem_load(right, t % 64))
                b.sync()
                b.sync()
            b.sync()
    return b.kernel


@pytest.mark.parametrize("divide", [lambda b, t: t < 64, lambda b, t: b.cmp_ne((t >> 6) & 1, 0)])
def test_a_barrier_on_each_side_of_a_branch_by_waves(staggering, divide):
    kernel, out = two_roles(divide), np.zeros((3, 64), np.int32)
    pyir.verify(kernel)
    assert [stats.changes for stats in pyir.Pipeline("share-lds,barriers").run(kernel)] == [0, 0]
    staggering.launch(kernel, 1, [out])
    assert (out == 1063 - np.arange(64) + 10 * np.arange(3)[:, None]).all()


def test_nvidia_is_not_promised_that_all_waves_wait_at_one_place():
    assert set(re.findall(r"bar\w*\.sync\S*", pyir.compile(ping_pong(), "sm_90").ptx)) == {"barrier.sync"}


def test_sides_that_wait_unequally_often_are_a_finding():
    with pytest.raises(pyir.SimulationError, match=r"race|divergent barrier"):
        pyir.launch(two_roles(lambda b, t: t < 64, consumer_syncs=3), 1, [np.zeros(192, np.int32)])


def test_a_branch_that_splits_a_wave_is_refused():
    kernel = two_roles(lambda b, t: t < 32)
    pyir.verify(kernel, "sm_90")
    with pytest.raises(pyir.VerifyError, match="divergent barrier"):
        pyir.verify(kernel, "gfx942")
    b = IRBuilder("split", block_size=128)
    b.sync_half_block(b.thread_id_x() // 32)
    with pytest.raises(pyir.SimulationError, match="same in"):
        pyir.launch(b.kernel, 1)

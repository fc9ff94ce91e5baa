"""Copies that go straight to LDS, and the instructions that deal LDS out among lanes."""

import itertools
import re

import numpy as np
import pytest

import pyir
from pyir import I8, I16, I32, I64, IRBuilder, PtrType
from pyir.passes import DEFAULT_PIPELINE
from tests.support import Device

THREADS, TRIPS, READERS = 128, 3, 100


def ring(form, nbytes, *, ahead=1, barrier="lds"):
    """Each trip begins the next one's copy, and then each thread reads what one of another wave has copied."""
    b = IRBuilder("ring", block_size=THREADS)
    src, dst = b.param("src", PtrType(I32), align=16), b.param("dst", PtrType(I32), align=16)
    words, t = nbytes // 4, b.thread_id_x()
    size = THREADS * words
    lds = b.smem_alloc(I32, [2 * size])

    def copy(trip):
        stage, own = trip % 2 * size, t * words
        if form == "cp_async":
            b.nvvm.cp_async(lds, stage + own, src, trip * size + own, t < READERS, nbytes=nbytes)
            return b.nvvm.cp_async_commit()
        place, base = stage + b.wave_id() * 64 * words, b.cast(b.value_of(trip * size), I64)
        if form == "pointer":
            return b.amdgcn.global_load_lds(lds, place, src, trip * size + own, nbytes=nbytes)
        limit = {"mask": t < READERS} if form == "buffer" else {"num_bytes": READERS * nbytes}
        return b.amdgcn.buffer_load_lds(lds, place, src, base, own, **limit, nbytes=nbytes)

    def sync():
        if barrier:
            b.amdgcn.lds_barrier() if barrier == "lds" and form != "cp_async" else b.sync()

    copy(0)
    with b.scf_for(0, b.param("trips", I32), 1) as trip:
        copy(trip + 1)
        b.nvvm.cp_async_wait(groups=ahead) if form == "cp_async" else b.amdgcn.s_waitcnt(vmcnt=ahead)
        sync()
        value = b.smem_load_vN(lds, trip % 2 * size + (t ^ 64) * words, n=words)
        b.global_store(dst, trip * size + (t ^ 64) * words, value)
        sync()
    b.nvvm.cp_async_wait() if form == "cp_async" else b.amdgcn.s_waitcnt(vmcnt=0)
    return b.kernel


def check_ring(device, form, nbytes=4, **options):
    src = np.arange(1, 1 + (TRIPS + 1) * THREADS * nbytes // 4, dtype=np.int32).reshape(TRIPS + 1, THREADS, -1)
    dst, expected = np.full_like(src[:TRIPS], -1), src[:TRIPS].copy()
    device.launch(ring(form, nbytes, **options), 1, [src, dst, TRIPS])
    expected[:, THREADS if form == "pointer" else READERS :] = 0
    np.testing.assert_array_equal(dst, expected)


@pytest.mark.parametrize("nbytes", [4, 8, 16])
def test_nvidias_copies_overlap_a_trip(hopper, nbytes):
    check_ring(hopper, "cp_async", nbytes)


@pytest.mark.parametrize("form", ["buffer", "bounded", "pointer"])
def test_amds_copies_overlap_a_trip(cdna, form):
    check_ring(cdna, form, 16 if cdna.target.has("cdna4") else 4)


def test_an_ordinary_barrier_ends_amds_copies(cdna):
    check_ring(cdna, "pointer", ahead=5, barrier="ordinary")


@pytest.mark.parametrize(("target", "form"), [("sm_80", "cp_async"), ("gfx942", "buffer")])
@pytest.mark.parametrize(
    ("options", "finding"),
    [({"ahead": 2}, r"not waited for: this read .* write by \w+\.(cp|buf)"), ({"barrier": ""}, "race")],
)
def test_a_copy_needs_its_wait_and_its_barrier(target, form, options, finding):
    with pytest.raises(pyir.SimulationError, match=finding):
        check_ring(Device("sim", pyir.TARGETS[target], DEFAULT_PIPELINE), form, **options)


def test_only_cdna4_copies_16_bytes():
    with pytest.raises(pyir.VerifyError, match="on gfx942 a lane copies 4 bytes"):
        pyir.verify(ring("buffer", 16), "gfx942")


@pytest.mark.parametrize(("barrier", "count"), [("lds", "1"), ("ordinary", "0")])
def test_llvm_waits_for_a_copy_where_the_simulator_does(barrier, count):
    assembly = pyir.compile(ring("buffer", 16, barrier=barrier), "gfx950").asm
    trip = re.search(r"Loop Header.*?ds_read", assembly, re.DOTALL)[0]
    assert min(re.findall(r"vmcnt\((\d+)\)", trip)) == count


def through_lds(element, lanes, count, deal):
    """Fills LDS from `src`, has `deal` give each lane a vector, and writes those out."""
    b = IRBuilder("dealt", block_size=lanes)
    src, dst = b.param("src", PtrType(element), align=16), b.param("dst", PtrType(element), align=16)
    lds, t = b.smem_alloc(element, [lanes * count]), b.thread_id_x()
    b.global_store(lds, t * count, b.global_load_vN(src, t * count, element, count))
    b.sync()
    value = deal(b, lds, t)
    b.global_store(
        dst,
        t * (value.type.nbytes // element.nbytes),
        b.bitcast(value, pyir.VectorType(element, value.type.nbytes // element.nbytes)),
    )
    return b.kernel


def test_matrices_go_out_of_lds_and_back(hopper):
    src = np.arange(256, dtype=np.int16).reshape(4, 8, 8)
    for count, transposed in itertools.product((1, 2, 4), (False, True)):
        matrices = src[:count].swapaxes(1, 2) if transposed else src[:count]

        def load(b, lds, t, count=count, transposed=transposed):
            return b.nvvm.ldmatrix(lds, t * 8, count=count, transposed=transposed)

        def store(b, lds, t, transposed=transposed):
            words = load(b, lds, t, transposed=False)
            b.sync()
            b.nvvm.stmatrix(lds, t * 8, words, transposed=transposed)
            b.sync()
            return b.smem_load_vN(lds, t * 8, n=8)

        held, stored = np.zeros((32, count, 2), np.int16), np.zeros_like(src)
        hopper.launch(through_lds(I16, 32, 8, load), 1, [src, held])
        np.testing.assert_array_equal(held, matrices.reshape(count, 32, 2).swapaxes(0, 1))
        hopper.launch(through_lds(I16, 32, 8, store), 1, [src, stored])
        np.testing.assert_array_equal(stored, [*matrices, *src[count:]])


def test_a_transposing_read_gives_each_lane_a_column(cdna4):
    for element in (I16, I8):
        count = 8 // element.nbytes
        src = np.random.default_rng(0).integers(-128, 128, (4, count, 16)).astype(element.dtype)
        kernel = through_lds(element, 64, count, lambda b, lds, t, count=count: b.amdgcn.ds_read_tr(lds, t * count))
        dst = np.zeros((4, 16, count), element.dtype)
        cdna4.launch(kernel, 1, [src, dst])
        np.testing.assert_array_equal(dst, src.swapaxes(1, 2))
        assert f"ds_read_b64_tr_b{element.bits}" in pyir.compile(kernel, "gfx950").asm

"""Hopper's barriers, tensor copies and asynchronous products."""

import numpy as np
import pytest

import pyir
from pyir import BF16, F8E4M3, F16, F32, I8, I32, I64, IRBuilder, PtrType
from pyir.passes import DEFAULT_PIPELINE
from tests.ops.hopper_kernels import Panels, places, ring_gemm, whole_numbers
from tests.support import Device

SIMULATOR = Device("sim", pyir.TARGETS["sm_90"], DEFAULT_PIPELINE)


def multiply(device, m=72, n=40, k=208, **options):
    elem, columns = options.get("elem", BF16), options.pop("columns", 64)
    a, b = whole_numbers((m, k), elem.dtype), whole_numbers((n, k), elem.dtype, seed=1)
    c = np.full((m, n), 77, np.float32 if elem.is_float else np.int32)
    factors = [x.T.copy() if options.get(form) == "columns" else x for x, form in ((a, "a_form"), (b, "b_form"))]
    blocks = -(-m // (64 * options.get("groups", 1))), -(-n // columns)
    device.launch(ring_gemm(n=columns, **options), blocks, [*factors, c, m, n, k])
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64).T)


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("form", ["rows", "columns"])
def test_a_ring_of_stages_multiplies_ragged_matrices(hopper, swizzle, form):
    multiply(hopper, swizzle=swizzle, a_form=form, b_form=form)


@pytest.mark.parametrize(
    "options",
    [
        {"a_form": "registers", "b_form": "columns", "elem": F16, "depth": 32},
        {"groups": 2, "depth": 128, "k": 400},
        {"groups": 2, "a_form": "columns", "b_form": "columns", "columns": 128, "n": 120},
        {"overlap": True, "stages": 3, "k": 400},
        {"overlap": True, "k": 0},
        {"elem": I8, "swizzle": 64, "a_form": "registers"},
        {"elem": F8E4M3, "swizzle": 64, "columns": 24},
    ],
    ids=str,
)
def test_other_forms_of_the_product(hopper, options):
    multiply(hopper, **options)


@pytest.mark.parametrize(
    ("options", "finding"),
    [
        ({"omit": "full"}, r"nvvm\.wgmma: not waited for: this read .* write by nvvm\.tma_load"),
        ({"omit": "empty"}, r"nvvm\.tma_load: race: this write .* meets a read"),
        ({"omit": "products"}, r"nvvm\.wgmma_end: not waited for"),
        ({"omit": "products", "overlap": True}, r"nvvm\.tma_load: not waited for: this write .* read by nvvm\.wgmma"),
        ({"omit": "sync"}, "race"),
        ({"omit": "bytes"}, "not waited for"),
    ],
    ids=str,
)
def test_a_missing_step_is_reported(options, finding):
    with pytest.raises(pyir.SimulationError, match=finding):
        multiply(SIMULATOR, **options)


def stored_factors(fence=True):
    """a · aᵀ, from a tile that ordinary stores put in LDS."""
    b = IRBuilder("stored", block_size=128)
    a, c, t = b.param("a", PtrType(BF16), align=16), b.param("c", PtrType(F32)), b.thread_id_x()
    tile = Panels(b, BF16, 64, 16, 32)
    b.global_store(tile.buffer, (t ^ (t // 8 % 2)) * 8, b.global_load_vN(a, t * 8, BF16, 8))
    if fence:
        b.nvvm.fence_async_proxy()
    b.sync()
    matrices = {"a_matrix": tile.matrix(False), "b_matrix": tile.matrix(False)}
    sums = b.nvvm.wgmma(b.nvvm.wgmma_begin(n=64), tile.buffer, 0, tile.buffer, 0, **matrices)
    b.nvvm.wgmma_commit()
    b.nvvm.wgmma_wait()
    for slot, value in enumerate(b.vec_unpack(b.nvvm.wgmma_end(sums))):
        row, column = places(t, slot)
        b.global_store(c, row * 64 + column, value)
    return b.kernel


def test_a_product_reads_ordinary_stores_after_a_proxy_fence(hopper):
    a, c = whole_numbers((64, 16)), np.zeros((64, 64), np.float32)
    hopper.launch(stored_factors(), 1, [a, c])
    np.testing.assert_array_equal(c, a.astype(np.float64) @ a.astype(np.float64).T)


def test_a_missing_proxy_fence_is_reported():
    with pytest.raises(pyir.SimulationError, match=r"no proxy fence .* memref\.store"):
        SIMULATOR.launch(stored_factors(fence=False), 1, [whole_numbers((64, 16)), np.zeros((64, 64), np.float32)])


BOX = (2, 3, 8)


def box_copy(rank, *, expect_bytes=None, waits=True):
    """Thread 0 loads a box, which all threads write out, and which it then stores at the start of `copy`."""
    box = BOX[-rank:]
    size = int(np.prod(box))
    b = IRBuilder("box_copy", block_size=64)
    source, out, copy = (b.param(name, PtrType(I32), align=16) for name in ("source", "out", "copy"))
    window = [b.param(f"w{i}", I64 if i % 2 else I32) for i in range(3 * rank - 1)]
    buffer, bars, t = b.smem_alloc(I32, [size], align=128), b.smem_alloc(I64, [1]), b.thread_id_x()
    leader = b.cmp_eq(t, 0)
    b.nvvm.mbarrier_init(bars, 0, leader, count=1)
    b.nvvm.tma_load(buffer, 0, bars, 0, leader, source, *window, 1, box=box)
    b.nvvm.mbarrier_arrive(bars, 0, leader, expect_bytes=expect_bytes or 4 * size)
    b.sync()
    b.nvvm.mbarrier_wait(bars, 0, 0, leader)
    b.sync()  # no pass may take this one for idle
    b.memref.store(out, t, b.memref.load(buffer, t, t < size, type=I32), t < size)
    b.nvvm.tma_store(buffer, 0, leader, copy, 0, 0, 2, 4, 8, 1, box=box[-2:])
    b.nvvm.tma_store_commit()
    if waits:
        b.nvvm.tma_store_wait()
    b.sync()
    b.memref.store(buffer, 0, 0, leader)
    return b.kernel


def copy_box(device, origin, sizes, strides, **options):
    box, source = BOX[-len(sizes) :], np.arange(1, 1 + 400 * (0 not in sizes), dtype=np.int32)
    out, copy, expected = np.full(box, -1, np.int32), np.full((2, 8), -1, np.int32), np.zeros(box, np.int32)
    device.launch(box_copy(len(box), **options), 1, [source, out, copy, *origin, *sizes, *strides])
    for point in np.ndindex(box):
        at = np.add(origin, point)
        if ((at >= 0) & (at < sizes)).all():
            expected[point] = source[at @ (*strides, 1)]
    np.testing.assert_array_equal(out, expected)
    stored = np.full((2, 8), -1)
    stored[: len(box), :4] = expected.reshape(-1, 8)[:2, :4]
    np.testing.assert_array_equal(copy, stored)


@pytest.mark.parametrize(
    ("origin", "sizes", "strides"),
    [
        ((4,), (10,), ()),
        ((-1, -4), (5, 3), (12,)),
        ((1, 2, 4), (3, 4, 9), (12, 36)),
        ((0, 1, 0), (2, 4, 8), (8, 0)),
        ((0, 0, 0), (1, 4, 8), (-7, 8)),
        ((0, 0, 0), (2, 0, 8), (3, 5)),
        ((0, 2**32, 0), (2, 4, 8), (32, 8)),
    ],
    ids=str,
)
def test_a_box_has_zeros_outside_its_array(hopper, origin, sizes, strides):
    copy_box(hopper, origin, sizes, strides)


@pytest.mark.parametrize(
    ("origin", "stride", "options", "finding"),
    [
        ((0, 0), 9, {}, "multiple of 16 bytes from 0 to 2..40, got 36"),
        ((0, 2), 8, {}, "last value, 2, is no multiple of 16 bytes"),
        ((0, 0), 800, {}, "out of bounds"),
        ((0, 0), 8, {"expect_bytes": 128}, "waits for ever: phase 0 lacks 0 arrivals and 32 bytes"),
        ((0, 0), 8, {"waits": False}, r"not waited for: this write .* read by nvvm\.tma_store"),
    ],
)
def test_a_faulty_copy_is_reported(origin, stride, options, finding):
    with pytest.raises(pyir.SimulationError, match=finding):
        copy_box(SIMULATOR, origin, (4, 8), (stride,), **options)


def handed_over(count, *, waits=True):
    """Each wave writes LDS and arrives, and then reads what the other wrote."""
    b = IRBuilder("handed_over", block_size=64)
    out, t = b.param("out", PtrType(I32)), b.thread_id_x()
    buffer, bars = b.smem_alloc(I32, [64]), b.smem_alloc(I64, [1])
    b.nvvm.mbarrier_init(bars, 0, b.cmp_eq(t, 0), count=count)
    b.sync()
    b.global_store(buffer, t, t * 3)
    b.nvvm.mbarrier_arrive(bars, 0)
    b.nvvm.mbarrier_wait(bars, 0, 0 if waits else 1 - t // 64)
    b.global_store(out, t, b.global_load(buffer, t ^ 32))
    return b.kernel


def test_arriving_and_waiting_order_ordinary_accesses(hopper):
    out = np.zeros(64, np.int32)
    hopper.launch(handed_over(64), 1, [out])
    np.testing.assert_array_equal(out, (np.arange(64) ^ 32) * 3)


@pytest.mark.parametrize(
    ("count", "waits", "finding"), [(65, False, "race"), (65, True, "lacks 1 arrivals"), (63, True, "its count of 63")]
)
def test_a_wrong_count_is_reported(count, waits, finding):
    with pytest.raises(pyir.SimulationError, match=finding):
        SIMULATOR.launch(handed_over(count, waits=waits), 1, [np.zeros(64, np.int32)])


@pytest.mark.parametrize("op", ["tma_load", "tma_store"])
def test_a_block_must_not_end_before_its_copies(op):
    b = IRBuilder("hasty", block_size=1)
    buffer, bars, array = b.smem_alloc(I32, [4], align=128), b.smem_alloc(I64, [1]), b.param("p", PtrType(I32))
    b.nvvm.mbarrier_init(bars, 0, count=1)
    b.nvvm.mbarrier_arrive(bars, 0, expect_bytes=16)
    b.nvvm.tma_load(buffer, 0, bars, 0, None, array, 0, 8, 1, box=(4,))
    if op == "tma_store":
        b.nvvm.mbarrier_wait(bars, 0, 0)
        b.nvvm.tma_store(buffer, 0, None, array, 4, 8, 1, box=(4,))
    with pytest.raises(pyir.SimulationError, match=f"{op}: not waited for: its block may end"):
        SIMULATOR.launch(b.kernel, 1, [np.zeros(8, np.int32)])


def test_a_size_that_only_the_gpu_knows_is_refused():
    b = IRBuilder("unknown", block_size=32)
    buffer, bars, source = b.smem_alloc(I32, [8], align=128), b.smem_alloc(I64, [1]), b.param("p", PtrType(I32))
    b.nvvm.tma_load(buffer, 0, bars, 0, None, source, 0, b.block_id_x() * 8, 1, box=(8,))
    with pytest.raises(pyir.VerifyError, match="from scalar parameters and constants"):
        pyir.verify(b.kernel)


def test_only_a_kernel_with_these_ops_is_bound_to_its_gpu():
    kernel = ring_gemm(overlap=True)
    assert str(pyir.parse(str(kernel))) == str(kernel)
    binary = pyir.compile(kernel, "sm_90")
    assert ".target sm_90a" in binary.ptx and binary.ptx.count(".param .align 64 .b8") == 2
    assert ".local" not in binary.ptx  # a tensor map that is copied cannot be used
    assert binary.runs_on_gpu("sm_90") and not binary.runs_on_gpu("sm_100")
    assert pyir.compile(IRBuilder("plain").kernel, "sm_90").runs_on_gpu("sm_100")

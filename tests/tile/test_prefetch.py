"""Loads that are issued a trip ahead, through registers."""

import re

import numpy as np
import pytest

import pyir
from pyir import F32, I32, IRBuilder, PtrType, tile
from tests.tile.kernels import apply, attention, gemm

ROW = 64


def row_sums(stages=2, *, row_of=lambda b, i: i, between=lambda b, x: None, aliased=False):
    """The array claims rows without end, so a read of one that the loop does not name is out of bounds."""
    b = IRBuilder("row_sums", waves=1)
    x, out = (b.param(name, PtrType(F32), noalias=not aliased) for name in ("x", "out"))
    lower, upper, step = (b.param(name, I32) for name in ("lower", "upper", "step"))
    loop = b.scf_for_iter(lower, upper, step, [("total", b.tile.full(0.0, shape=(ROW,)))])
    with loop as (i, (total,)):
        between(b, out)
        window = {"origin": (row_of(b, i), 0), "sizes": (2**31 - 1, ROW), "strides": (ROW, 1)}
        b.scf_yield(apply(b, "arith.fadd", total, b.tile.load(x, **window, shape=(ROW,), stages=stages)))
    b.tile.store(out, loop.results[0], origin=(0,), sizes=(ROW,), strides=(1,))
    return b.kernel


def loads_ahead(kernel, target="gfx942"):
    """How many loads give their tile to the next trip."""
    pyir.Pipeline("tile-layouts,tile-pipeline,tile-pipeline").run(kernel, target, verify_each=True)
    loop = next(op for op in kernel.walk() if op.name == "scf.for")
    return sum(value.op is not None and value.op.name == "tile.load" for value in loop.regions[0].yielded)


@pytest.mark.parametrize("bounds", [(0, 5, 1), (1, 5, 3), (4, 5, 1), (5, 5, 1), (9, 2, 1), (2, 5, 2**31 - 6)], ids=str)
def test_it_reads_only_the_rows_of_trips_that_come(one_device, bounds):
    x, out = np.arange(5 * ROW, dtype=np.float32).reshape(5, ROW), np.full(ROW, np.nan, np.float32)
    one_device.launch(row_sums(), 1, [x, out, *bounds])
    np.testing.assert_array_equal(out, x[slice(*bounds)].sum(axis=0))


@pytest.mark.parametrize("bounds", [(0, 4, 1), (4, 4, 1)], ids=str)
def test_it_computes_no_window_for_a_trip_that_does_not_come(bounds):
    x, out = np.arange(5 * ROW, dtype=np.float32).reshape(5, ROW), np.full(ROW, np.nan, np.float32)
    pyir.launch(row_sums(row_of=lambda b, i: 4 // (4 - i)), 1, [x, out, *bounds])
    np.testing.assert_array_equal(out, x[[4 // (4 - i) for i in range(*bounds)]].sum(axis=0))


def test_indices_next_to_the_largest_do_not_wrap():
    x, out, first = np.ones((2, ROW), np.float32), np.zeros(ROW, np.float32), 2**31 - 3
    pyir.launch(row_sums(row_of=lambda b, i: i - first), 1, [x, out, first, first + 2, 1])
    assert (out == 2).all()


def store_first(b, out):
    b.global_store(out, b.thread_id_x(), b.const(0.0, F32))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1),
        ({"stages": 1}, 0),
        ({"stages": None}, 0),
        ({"between": store_first}, 1),
        ({"between": store_first, "aliased": True}, 0),
        ({"between": lambda b, out: b.memory_fence()}, 0),
    ],
)
def test_which_loads_go_ahead(options, expected):
    assert loads_ahead(row_sums(**options)) == expected


def test_factors_go_ahead_unasked_unless_there_is_one_trip():
    assert loads_ahead(gemm(256, 256, 256)) == loads_ahead(attention(128)) == 2
    assert loads_ahead(gemm(256, 256, 64)) == 0


def test_the_next_tiles_are_asked_for_before_the_first_product():
    asm = pyir.compile(gemm(4096, 4096, 4096), "gfx942").asm
    assert asm.rindex("ds_write") < asm.rindex("buffer_load") < asm.index("v_mfma")


def main_loop(asm):
    return re.findall(r"^\t([a-z].*)", re.search(r"Loop Header.*?\ts_cbranch\w+", asm, re.DOTALL)[0], re.MULTILINE)


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_only_the_last_round_of_products_waits_for_all_reads(target):
    loop = main_loop(pyir.compile(gemm(4096, 4096, 4096), target).asm)
    reads = [i for i, line in enumerate(loop) if line.startswith("ds_read")]
    assert len(reads) == 16 and not any("lgkmcnt(0)" in line for line in loop[reads[0] : reads[-1]])


def test_the_gemms_counts_on_gfx942():
    binary = pyir.compile(gemm(4096, 4096, 4096), "gfx942")
    assert binary.report.vgprs <= 156 and len(main_loop(binary.asm)) <= 95


@pytest.mark.parametrize(("k", "is_shifted"), [(4096, True), (2**30, False)])
def test_a_loop_moves_the_buffer_itself_only_where_its_rows_are_too_long_for_a_shift(k, is_shifted):
    kernel = pyir.compile(gemm(1, 1, k + 4096, (1, 1, 128), waves=1), "gfx942").kernel
    assert {op.operand("shift") is not None for op in kernel.walk() if op.name == "amdgcn.buffer_load"} == {is_shifted}


@pyir.kernel(waves=4)
def against_each_block(a, b, c, *, K):
    left = tile.load(a, (0, 0), (64, K))
    for n in range(0, b.shape[0], 16):
        tile.store(c, (0, n), tile.dot(left, tile.load(b, (n, 0), (16, K)).T))


@pytest.mark.parametrize(("depth", "is_in_lds"), [(128, False), (256, True)])
def test_a_large_factor_stays_in_lds_through_a_loop(depth, is_in_lds):
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, depth)).astype(np.float16) for rows in (64, 40))
    c = np.zeros((64, 40), np.float32)
    against_each_block(a, b, c, grid=1, K=depth, target="gfx1100")
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T)
    (kernel,) = against_each_block.lower(a, b, c, K=depth, target="gfx1100").kernels
    pyir.Pipeline("tile-layouts,tile-lds").run(kernel, "gfx1100")
    reads = [op for op in kernel.walk() if op.name == "tile.read_lds" and op.result.type.shape == (64, depth)]
    assert [op.parent is not None for op in reads] == [is_in_lds]


def test_misaligned_rows_go_through_buffers_and_do_not_spill():
    report = pyir.compile(pyir.helpers.gemm.build(4099, 4099, "f16", target="gfx942").kernel, "gfx942").report
    assert report.spills == 0 and report.opcodes["buffer_load_ushort"] and not report.opcodes["global_load_ushort"]


def test_a_loop_that_is_left_alone_counts_as_no_change():
    *_, stats = pyir.Pipeline("tile-layouts,tile-pipeline").run(row_sums(1), "gfx942")
    assert stats.changes == 0


def test_reading_factors_late_counts_as_a_change():
    kernel = gemm(256, 256, 256)
    pyir.Pipeline("tile-lower").run(kernel, "gfx1100")
    (stats,) = pyir.Pipeline("read-ahead").run(kernel, "gfx1100")
    assert stats.changes > 0

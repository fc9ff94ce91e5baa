"""Loads that become asynchronous copies, and products by groups of waves."""

import itertools

import numpy as np
import pytest

import pyir
from pyir import F32, tile
from pyir.index.panels import Panels
from tests.support import Device

COPYING = ("sm_90", "sm_80", "gfx950")


@pytest.fixture
def devices(one_device):
    """A real device as it is, and the simulator as each target that has asynchronous copies."""
    if one_device.name != "sim":
        return [one_device]
    return [Device("sim", pyir.TARGETS[target], one_device.pipeline) for target in COPYING]


@pyir.kernel(waves=4)
def product(a, b, c, *, BM=64, BN=32, BK=32, stages=None):
    m, n = tile.block_id(0) * BM, tile.block_id(1) * BN
    total = tile.zeros((BM, BN), F32)
    for k in range(0, a.shape[1], BK):
        left, right = tile.load(a, (m, k), (BM, BK), stages=stages), tile.load(b, (n, k), (BN, BK), stages=stages)
        total = tile.dot(left, right.T, total)
    tile.store(c, (m, n), total)


def whole_numbers(rows, columns, by_columns=False):
    values = np.random.default_rng(rows).integers(0, 5, (rows, columns)).astype(np.float16)
    return np.asfortranarray(values) if by_columns else values


def check_product(device, a, b, **options):
    c = np.full((len(a), len(b)), np.nan, np.float32)
    grid = -(-len(a) // options.get("BM", 64)), -(-len(b) // options.get("BN", 32))
    product(a, b, c, grid=grid, **options, **device.options, pipeline=device.pipeline)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def ops_of(function, *args, target, **options):
    (kernel,) = function.lower(*args, target=target, **options).kernels
    pyir.Pipeline("fold,cse,tile-layouts,tile-pipeline,tile-lds,tile-barriers").run(kernel := kernel.clone(), target)
    return list(kernel.walk())


def names(ops):
    return {op.name for op in ops}


@pytest.mark.parametrize("row_bytes", [32, 64, 128])
def test_panels_are_the_swizzles_of_the_ptx_manual(row_bytes):
    panels = Panels(16, 3 * row_bytes // 2, 2)
    assert panels.row_bytes == row_bytes and panels.swizzle.flaw() is None
    for row, column in itertools.product(range(panels.rows), range(panels.length)):
        address = 2 * panels.start(row, column)
        flipped = ((address >> 7) % (row_bytes // 16)) << 4
        assert 2 * panels.swizzle.place((column, row)) == address ^ flipped


@pytest.mark.parametrize(("depth", "stages"), [(0, 3), (8, 3), (64, 3), (200, 2), (200, 3), (104, 1)])
def test_any_number_of_trips(devices, depth, stages):
    for device in devices:
        check_product(device, whole_numbers(70, depth), whole_numbers(40, depth), stages=stages)


@pytest.mark.parametrize("by_columns", [(False, True), (True, False), (True, True)], ids=str)
def test_factors_that_lie_either_way(devices, by_columns):
    a, b = whole_numbers(120, 72, by_columns[0]), whole_numbers(136, 72, by_columns[1])
    for device in devices:
        check_product(device, a, b, BM=128, BN=128, stages=2)


@pytest.mark.parametrize(
    ("waves", "shape"),
    [
        (8, (128, 256, 64)),
        (8, (64, 128, 16)),
        (4, (192, 24, 48)),
        (4, (64, 96, 128)),
        (2, (40, 24, 24)),
        (4, (16, 64, 64)),
        (8, (40, 128, 32)),
    ],
    ids=str,
)
def test_tiles_of_many_shapes(devices, waves, shape):
    rows, columns, depth = shape
    a, b = whole_numbers(rows - 1, 2 * depth + 8), whole_numbers(columns - 2, 2 * depth + 8)
    for device in devices:
        check_product(device, a, b, waves=waves, BM=rows, BN=columns, BK=depth, stages=2)


def test_rows_that_are_not_aligned_go_through_registers(devices):
    a, b = whole_numbers(64, 75), whole_numbers(32, 75)
    for device in devices:
        check_product(device, a, b)
        assert not names(ops_of(product, a, b, a, target=device.target)) & {"tile.copy", "tile.bulk_copy"}


@pytest.mark.parametrize("target", COPYING)
def test_a_copy_from_an_i32_origin_reaches_rows_past_it(target):
    @pyir.kernel(waves=4)
    def f(a, b, c, m):
        total = tile.zeros((64, 32), F32)
        for k in range(0, a.shape[1], 32):
            total = tile.dot(tile.load(a, (m, k), (64, 32)), tile.load(b, (0, k), (32, 32)).T, total)
        tile.store(c, (0, 0), total)

    row, b, c = whole_numbers(1, 64), whole_numbers(32, 64), np.zeros((64, 32), np.float32)
    f(np.broadcast_to(row, (2**32, 64)), b, c, 2**31 - 8, grid=1, target=target)
    assert (c == row.astype(np.float32) @ b.T).all()


def test_a_huge_result_does_not_keep_small_factors_from_the_copy_engine():
    a, c = whole_numbers(64, 64), np.broadcast_to(np.float32(0), (2**32, 32))
    assert "tile.bulk_copy" in names(ops_of(product, a, a, c, target="sm_90"))


@pyir.kernel(waves=4)
def row_by_row(a, b, c):
    for m in range(0, a.shape[0], 64):
        total = tile.zeros((64, 32), F32)
        for k in range(0, a.shape[1] - m // 2, 32):
            total = tile.dot(tile.load(a, (m, k), (64, 32)), tile.load(b, (0, k), (32, 32)).T, total)
        tile.store(c, (m, 0), total)


def test_a_loop_that_runs_again_with_fewer_trips(devices):
    a, b = whole_numbers(64 * 7, 160), whole_numbers(32, 160)
    depths = 160 - np.arange(len(a))[:, None] // 64 * 32
    for device in devices:
        c = np.full((len(a), 32), np.nan, np.float32)
        row_by_row(a, b, c, grid=1, **device.options, pipeline=device.pipeline)
        np.testing.assert_array_equal(c, (a * (np.arange(160) < depths)).astype(np.float32) @ b.T)


@pyir.kernel(waves=4)
def of_what_it_stored(a, scratch, c):
    tile.store(scratch, (0, 0), tile.load(a, (0, 0), (64, 64)) + 1)
    total = tile.zeros((64, 64), F32)
    for k in range(0, a.shape[1], 16):
        total = tile.dot(tile.load(a, (0, k), (64, 16)), tile.load(scratch, (0, k), (64, 16)).T, total)
    tile.store(c, (0, 0), total)


def test_a_copy_sees_what_the_block_has_stored(devices):
    a = whole_numbers(64, 64)
    for device in devices:
        c = np.zeros((64, 64), np.float32)
        of_what_it_stored(a, np.zeros_like(a), c, grid=1, **device.options, pipeline=device.pipeline)
        np.testing.assert_array_equal(c, a.astype(np.float32) @ (a + 1).T)


@pytest.mark.parametrize(
    ("target", "copy", "barriers"),
    [("sm_90", "tile.bulk_copy", 0), ("sm_80", "tile.copy", 1), ("gfx950", "tile.copy", 0)],
)
def test_the_main_loop_of_a_product(target, copy, barriers):
    a = whole_numbers(128, 256)
    ops = ops_of(product, a, a, a.astype(np.float32), target=target, BM=128, BN=128, BK=64)
    (loop,) = {op.parent for op in ops if op.name in ("tile.dot", "tile.group_dot")}
    inside = [op.name for op in loop.walk()]
    assert (inside.count(copy), inside.count("tile.load"), inside.count("gpu.barrier")) == (2, 0, barriers)


def test_gfx950_copies_straight_into_lds_and_transposes_on_the_way_out():
    a, b = whole_numbers(128, 256), whole_numbers(128, 256, by_columns=True)
    (binary,) = product.lower(a, b, a.astype(np.float32), target="gfx950", BM=128, BN=128, BK=64).compile()
    used = names(binary.kernel.walk())
    assert {"amdgcn.buffer_load_lds", "amdgcn.ds_read_tr", "gpu.schedule_fence"} <= used
    assert "ds_read_b64_tr_b16" in binary.asm and "ds_write" not in binary.asm


@pytest.mark.parametrize("target", ["gfx950", "sm_80"])
def test_a_ring_without_its_wait_is_reported(monkeypatch, target):
    monkeypatch.setattr("pyir.passes.tile.rings.wait_for_batches", lambda b, pending: None)
    a, c = whole_numbers(64, 96), np.zeros((64, 32), np.float32)
    with pytest.raises(pyir.SimulationError, match="not waited for"):
        pyir.kernel(waves=4)(product.__wrapped__)(a, a[:32], c, grid=1, target=target)


@pytest.mark.parametrize(("stages", "slots"), [(None, 3), (4, 4), (16, 7)])
def test_a_ring_has_the_slots_that_are_asked_for_and_fit(stages, slots):
    a = whole_numbers(128, 256)
    ops = ops_of(product, a, a, a.astype(np.float32), target="sm_90", BM=128, BN=128, BK=64, stages=stages)
    assert [op.result.type.shape for op in ops if op.results and op.results[0].name == "ring"] == [(slots, 32 << 10)]

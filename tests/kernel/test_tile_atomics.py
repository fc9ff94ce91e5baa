"""Atomics on tiles, against NumPy."""

import numpy as np
import pytest

import pyir
from pyir import tile

RANDOM = np.random.default_rng(0)
KINDS = {
    "add": (np.add, np.float16),
    "min": (np.fmin, np.float32),
    "max": (np.fmax, np.int64),
    "and": (np.bitwise_and, np.uint32),
    "or": (np.bitwise_or, np.int32),
    "xor": (np.bitwise_xor, np.int32),
}


@pyir.kernel(waves=2)
def update(table, ids, values, found, *, atomic, N):
    start = tile.block_id(0) * N
    old = atomic(table, tile.load(ids, start, N, other=-1), tile.load(values, start, N))
    if found is not None:
        tile.store(found, start, old)
        tile.store(found, found.shape[0] - 1, tile.broadcast_to(old.sum(), 1))


@pytest.mark.parametrize("kind", KINDS)
def test_repeated_indices_from_several_blocks(kind, one_device):
    ufunc, dtype = KINDS[kind]
    table, values = RANDOM.integers(0, 64, 20).astype(dtype), RANDOM.integers(0, 64, 50).astype(dtype)
    ids, expected = RANDOM.integers(-2, 22, 50), table.copy()
    inside = (ids >= 0) & (ids < 20)
    ufunc.at(expected, ids[inside], values[inside])
    update(table, ids, values, None, grid=3, atomic=getattr(tile, f"atomic_{kind}"), N=20, **one_device.options)
    np.testing.assert_array_equal(table, expected)


@pytest.mark.parametrize("size", [5, 200])
def test_every_thread_learns_the_old_elements(size, each_wave_size):
    table, ids = np.arange(1, size, dtype=np.int32), RANDOM.permutation(size)
    found, options = np.zeros(size + 1, np.int32), {**each_wave_size.options, "pipeline": each_wave_size.pipeline}
    update(table, ids, -ids, found, grid=1, atomic=tile.atomic_exchange, N=size, **options)
    assert found.tolist() == [*(ids + 1) % size, sum(range(size))]
    np.testing.assert_array_equal(table, -np.arange(size - 1))


@pytest.mark.parametrize("waves", [1, 3])
def test_blocks_draw_tickets_until_the_work_is_done(waves, each_wave_size):
    @pyir.kernel
    def work(counter, out):
        while (row := tile.atomic_add(counter, 0, 1).item()) < out.shape[0]:
            tile.store(out, (row, 0), tile.arange(200) + row * tile.grid_size(0))

    counter, out = np.zeros(1, np.int32), np.zeros((5, 200), np.int32)
    work(counter, out, grid=2, waves=waves, **each_wave_size.options, pipeline=each_wave_size.pipeline)
    assert counter[0] == 5 + 2
    np.testing.assert_array_equal(out, np.arange(200) + 2 * np.arange(5)[:, None])

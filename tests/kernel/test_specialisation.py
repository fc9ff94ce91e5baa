"""What a kernel function tells the compiler about its arguments, and the options that an expert can fix."""

import numpy as np
import pytest

import pyir
from pyir import F32, tile


def known_of_loads(function, *args, **named):
    (kernel,) = function.lower(*args, **named).kernels
    pyir.Pipeline("fold,tile-accesses").run(kernel, pyir.TARGETS["gfx942"])
    return [op.attrs["known"] for op in kernel.walk() if op.name == "tile.load"]


@pyir.kernel(waves=1)
def copy(x, out, *, shape=(16, 16), stages=None):
    tile.store(out, (0, 0), tile.load(x, (0, 0), shape, stages=stages))


@pyir.kernel(block_size=1)
def twice(x, y, out):
    out[0] = x[0] + y[0]
    out[1] = x[0] + y[0]


def promises(*args):
    (kernel,) = twice.lower(*args).kernels
    return [(param.noalias, param.readonly) for param in kernel.params if param.name in ("x", "y", "out")]


def test_arrays_are_promised_apart_unless_a_written_one_overlaps():
    x, y, out = np.ones((3, 2), np.float32)
    assert promises(x, y, out) == promises(x, x, out) == [(True, True), (True, True), (True, False)]
    assert promises(x, y, x) == [(False, False), (True, True), (False, False)]


def test_a_call_in_place_follows_one_that_is_not(one_device):
    x, y, out = np.array([[1, 0], [2, 0], [0, 0]], np.float32)
    for written, expected in [(out, [3, 3]), (x, [3, 5])]:
        twice(x, y, written, grid=1, **one_device.options, pipeline=one_device.pipeline)
        assert written.tolist() == expected


def test_offsets_have_32_bits_unless_a_stride_is_long():
    out = np.zeros((16, 16), np.float16)
    for columns, is_near in [(2**20 - 8, True), (2**21, False)]:
        x = np.zeros((2, columns), np.float16)[:, :16]
        assert [known.is_near for known in known_of_loads(copy, x, out, shape=(1024, 16))] == [is_near]


def test_an_axis_of_one_element_spoils_no_alignment():
    out = np.zeros((16, 16), np.float16)
    row, column = np.zeros((1, 21), np.float16), np.zeros((21, 1), np.float16)
    assert [(known.axis, known.width) for known in known_of_loads(copy, row, out)] == [(1, 8)]
    assert [(known.axis, known.width) for known in known_of_loads(copy, column, out)] == [(0, 8)]


@pyir.kernel(waves=1)
def inner_product(x, y, out):
    total = tile.zeros(64, F32)
    for start in range(0, x.shape[0], 64):
        total += tile.load(x, start, 64) * tile.load(y, start, 64)
    tile.store(out, 0, total.sum(keepdims=True))


def test_a_loop_over_whole_tiles_has_no_masks(one_device):
    for sizes, granules in {
        (128, 128): [None, None],
        (128, 64): [None, 64],
        (72, 72): [4, 4],
        (0, 7): [None, 1],
    }.items():
        x, y, out = (np.ones(size, np.float32) for size in (*sizes, 1))
        assert [known.granules[0] for known in known_of_loads(inner_product, x, y, out)] == granules
        inner_product(x, y, out, grid=1, **one_device.options, pipeline=one_device.pipeline)
        assert out[0] == min(sizes)


def test_rows_that_a_tile_covers_exactly_have_a_constant_size_and_stride(one_device):
    base, out = np.arange(5 * 32, dtype=np.float32).reshape(5, 32), np.zeros((5, 16), np.float32)
    for x, expected in [(base[:, :16].copy(), [16, 16]), (base[:, :16], [16, None]), (base[:, :12], [None, None])]:
        (load,) = (op for op in copy.lower(x, out).kernels[0].walk() if op.name == "tile.load")
        assert [value.constant and value.constant.value for value in load.operands[-3:-1]] == expected
        copy(x, out, grid=1, **one_device.options)
        np.testing.assert_array_equal(out, np.pad(x, [(0, 0), (0, 16 - x.shape[1])]))


def test_waves_and_stages_are_given_at_the_call():
    x, out = np.arange(256, dtype=np.float32).reshape(16, 16), np.zeros((16, 16), np.float32)
    (kernel,) = copy.lower(x, out, waves=2, stages=3).kernels
    assert (kernel.waves, [op.attrs["stages"] for op in kernel.walk() if op.name == "tile.load"]) == (2, [3])

    @pyir.kernel(block_size=1)
    def count(total):
        tile.store(total, 0, tile.full(1, pyir.builder().kernel.waves))

    for waves in (2, 4):
        count(total := np.zeros(1, np.int32), grid=1, waves=waves)
        assert total[0] == waves


def test_layouts_can_be_fixed(one_device):
    lane_bits = pyir.TARGETS[str(one_device.target)].wave_size.bit_length() - 1
    by_rows = tile.Layout([(1 << bit, 0) for bit in range(lane_bits)])

    @pyir.kernel(waves=1)
    def f(x, out):
        by_columns = tile.Layout([(0, 1 << bit) for bit in range(lane_bits)])
        rows = tile.load(x, (0, 0), (8, 8), layout=by_rows) + tile.full((8, 8), 1, F32, layout=by_rows)
        turned = tile.convert(rows, by_columns)
        assert (rows.value.type.layout, turned.value.type.layout) == (by_rows, by_columns)
        tile.store(out, (0, 0), turned)

    x, out = np.arange(64, dtype=np.float32).reshape(8, 8), np.zeros((8, 8), np.float32)
    f(x, out, grid=1, **one_device.options)
    np.testing.assert_array_equal(out, x + 1)
    assert f.lower(x, out).doubt is None


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (tile.exp2_fast, [0, 0.5, np.nan, 8]),
        (lambda x: tile.fma(x, 1 + 2**-23, -x), np.array([-130, -1, np.nan, 3]) * 2**-23),
        (lambda x: tile.fmax(x, 0), [0, 0, 0, 3]),
        (lambda x: tile.fmin(0, x), [-130, -1, 0, 0]),
    ],
)
def test_the_hardwares_own_functions(function, expected, one_device):
    @pyir.kernel(waves=1)
    def f(x):
        tile.store(x, 0, function(tile.load(x, 0, 4)))

    f(x := np.array([-130, -1, np.nan, 3], np.float32), grid=1, **one_device.options)
    np.testing.assert_allclose(x, expected, rtol=2**-22)

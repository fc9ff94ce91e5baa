"""What the tile passes decide, and what they refuse."""

import operator

import numpy as np
import pytest

import pyir
from pyir import F16, F32, I32, REGISTER_OP, Arg, IRBuilder, PtrType
from pyir.index import Layout, Swizzle
from pyir.index.layout import Block
from pyir.ops.tile import TileType
from pyir.ops.tile.types import TILE
from pyir.passes.prepare import prepare
from tests.support import count
from tests.tile.kernels import apply, matrix


def threads_view(kernel, target="gfx942"):
    return prepare(kernel, pyir.TARGETS[target], None, until="lower")


def loaded_types(kernel):
    return {str(op.result.type) for op in threads_view(kernel, "sm_90").walk() if op.name == "memref.load"}


def copy(shape, *, size=None, stride=None, start=0, align=16, noalias=True, change=lambda b, x: x, waves=4):
    """From a window of one matrix to the start of another. `size`, `stride` and `start` may be functions of n."""
    b = IRBuilder("copy", waves=waves)
    source, result = (b.param(name, PtrType(F32), noalias=noalias, align=align) for name in ("x", "y"))
    n = b.param("n", I32)
    size, stride, start = (given(n) if callable(given) else given for given in (size, stride, start))
    window = {
        "sizes": (shape[0], shape[1] if size is None else size),
        "strides": (shape[1] if stride is None else stride, 1),
    }
    x = change(b, b.tile.load(source, origin=(0, start), shape=shape, **window))
    b.tile.store(result, x, origin=(0, 0), sizes=x.type.shape, strides=(x.type.shape[1], 1))
    return b.kernel


def transposed(b, x):
    return b.tile.transpose(x)


@pytest.mark.parametrize(
    ("options", "types"),
    [
        ({}, {"vec<f32, 4>"}),
        ({"stride": lambda n: 4 * n}, {"vec<f32, 4>"}),
        ({"stride": lambda n: 2 * n}, {"vec<f32, 2>"}),
        ({"stride": lambda n: n}, {"f32"}),
        ({"align": None}, {"f32"}),
        ({"start": 1, "size": 200}, {"f32"}),
        ({"size": lambda n: 4 * n}, {"vec<f32, 4>"}),
        ({"size": lambda n: n}, {"vec<f32, 4>", "f32"}),
    ],
)
def test_accesses_are_as_wide_as_can_be_proved(options, types):
    assert loaded_types(copy((32, 128), **options)) == types


@pytest.mark.parametrize(
    ("options", "branches"),
    [
        ({}, 0),
        ({"start": lambda n: (n & 3) * 128, "size": 512}, 0),
        ({"start": lambda n: n * 128, "size": 512}, 1),
    ],
)
def test_masks_stay_only_where_an_edge_may_be_crossed(options, branches):
    kernel = copy((32, 128), **options)
    assert count(threads_view(kernel, "sm_90"), "scf.if") == branches
    loads = [op for op in threads_view(kernel).walk() if op.name == "amdgcn.buffer_load"]
    assert {op.operand("mask") is not None for op in loads} == {bool(branches)}


@pytest.mark.parametrize("stride", [-128, 1 << 25, lambda n: 4 * n])
def test_a_tile_that_may_span_2_gib_or_run_backwards_uses_no_buffer_load(stride):
    assert count(threads_view(copy((32, 128), stride=stride)), "amdgcn.buffer_load") == 0


@pytest.mark.parametrize("start", [-(2**31), -64, -4, 0, 68, 128, 2**31 - 4])
def test_a_window_may_lie_anywhere(one_device, start):
    x, y = np.arange(1, 261, dtype=np.float32).reshape(2, 130)[:, :128].copy(), np.ones((2, 64), np.float32)
    one_device.launch(copy((2, 64), size=101, stride=128, start=lambda n: 4 * n, waves=1), 1, [x, y, start // 4])
    columns = start + np.arange(64)
    np.testing.assert_array_equal(y, np.where((columns >= 0) & (columns < 101), x[:, columns % 128], 0))


def converted(source, result, elem):
    """The ops that convert 256 by 4 elements between two layouts."""
    b = IRBuilder("convert", waves=2)
    x, y = matrix(b, "x", elem, 256, 4), matrix(b, "y", elem, 256, 4)
    tile = b.tile.convert(b.tile.load(**x, origin=(0, 0), shape=(256, 4), layout=source), layout=result)
    b.tile.store(**y, value=tile, origin=(0, 0))
    return b.kernel


ROWS = [(1 << bit, 0) for bit in range(6)]


@pytest.mark.parametrize(
    ("source", "result", "means"),
    [
        (Layout(ROWS, [(0, 0)]), Layout(ROWS, [(64, 0)]), "arith.select"),
        (Layout(ROWS, [(64, 0)]), Layout(ROWS[::-1], [(64, 0)]), "amdgcn.ds_bpermute"),
        (Layout(ROWS, [(64, 0)]), Layout([*ROWS[1:], (0, 0)], [(64, 0)]), "amdgcn.ds_bpermute"),
        (Layout(ROWS, [(64, 0)]), Layout(ROWS, [(128, 0)]), "memref.alloc"),
    ],
)
@pytest.mark.parametrize("elem", [F16, F32], ids=str)
def test_a_conversion_takes_the_cheapest_way(source, result, means, elem):
    kernel, x = converted(source, result, elem), np.arange(1024).astype(elem.dtype)
    names = {op.name for op in threads_view(kernel).walk()}
    assert names & {"arith.select", "amdgcn.ds_bpermute", "memref.alloc"} == {means}
    pyir.launch(kernel, 1, [x, y := np.zeros_like(x)], device="sim", target="gfx942")
    np.testing.assert_array_equal(y, x)


def test_a_transpose_is_stored_as_wide_as_it_was_loaded_and_passes_lds_in_windows(one_device):
    kernel, x = copy((200, 48), change=transposed), np.arange(9600, dtype=np.float32).reshape(200, 48)
    one_device.launch(kernel, 1, [x, y := np.zeros((48, 200), np.float32), 0])
    np.testing.assert_array_equal(y, x.T)
    stores = [op for op in threads_view(kernel).walk() if op.name == "memref.store" and op.operands[0].name == "y"]
    assert {str(op.operands[2].type) for op in stores} == {"vec<f32, 4>"}
    assert threads_view(kernel).lds_bytes() <= 32 << 10 < x.nbytes


def test_an_expert_can_put_a_tile_in_lds_with_a_swizzle_of_their_own(one_device):
    swizzle = Swizzle((8, 12), box=(2, 4), bases=((4, 2, 6), (1, 2, 0, 4)), axis=1, width=2)
    b = IRBuilder("dump", waves=1)
    out, lds = b.param("out", PtrType(I32)), b.smem_alloc(I32, (96,))
    b.tile.write_lds(lds, b.tile.reshape(b.tile.arange(size=96), shape=(8, 12)), swizzle=swizzle)
    flat = {"origin": (0,), "sizes": (96,), "strides": (1,)}
    b.tile.store(out, b.tile.load(lds, shape=(96,), **flat), **flat)
    one_device.launch(b.kernel, 1, [dumped := np.zeros(96, np.int32)])
    assert [dumped[swizzle.place(point)] for point in np.ndindex(8, 12)] == list(range(96))
    with pytest.raises(pyir.DeduceError, match="no swizzle"):
        b.tile.write_lds(lds, b.tile.arange(size=4), swizzle=Swizzle((4,), (4,), ((1, 1),)))


def test_exchanges_take_turns_in_one_buffer():
    def thrice(b, x):
        for axis in (0, 1, 0):
            x = b.tile.convert(x, layout=Block(64, 4).blocked((64, 64), [(axis, 4)]))
        return x

    assert threads_view(copy((64, 64), change=thrice)).lds_bytes() == 64 * 64 * 4


def test_a_reduction_across_waves_keeps_only_their_results_in_lds():
    kernel = copy((1, 4096), change=lambda b, x: apply(b, "arith.fsub", x, b.tile.reduce(x, kind="max", keepdims=True)))
    assert (threads_view(kernel).lds_bytes(), count(threads_view(kernel), "gpu.barrier")) == (16, 1)


def test_each_of_two_reductions_costs_one_barrier():
    def twice(b, x):
        for kind in ("max", "sum"):
            x = apply(b, "arith.fsub", x, b.tile.reduce(x, kind=kind, keepdims=True))
        return x

    assert count(threads_view(copy((1, 4096), change=twice)), "gpu.barrier") == 2


@pytest.mark.parametrize(("shift", "barriers"), [(0, 0), (1, 2)])
def test_a_load_waits_for_a_store_unless_each_thread_reads_its_own(one_device, shift, barriers):
    b = IRBuilder("again", waves=4)
    x = matrix(b, "x", I32, 1, 1024)
    b.tile.store(**x, value=b.tile.arange(size=1024), origin=(0, 0))
    doubled = apply(b, "arith.mul", b.tile.load(**x, origin=(0, shift), shape=(1024,)), 2)
    b.tile.store(**x, value=doubled, origin=(0, 0))
    one_device.launch(b.kernel, 1, [out := np.zeros(1024, np.int32)])
    np.testing.assert_array_equal(out, np.pad(2 * np.arange(shift, 1024), (0, shift)))
    assert count(threads_view(b.kernel), "gpu.barrier") == barriers


def test_each_trip_sees_what_the_last_one_stored_and_what_single_threads_did(device):
    b = IRBuilder("rotate", waves=4)
    x = matrix(b, "x", I32, 5, 300)
    with b.scf_if(b.cmp_eq(b.thread_id_x(), 77)):
        b.global_store(x["ptr"], 299, b.const(9, I32))
    with b.scf_for(0, 4) as row:
        b.tile.store(**x, value=b.tile.load(**x, origin=(row, 70), shape=(300,)), origin=(row + 1, 0))
    device.launch(b.kernel, 1, [out := np.zeros((5, 300), np.int32)])
    np.testing.assert_array_equal(np.argwhere(out == 9), [(row, 299 - 70 * row) for row in range(5)])


def test_a_loop_may_run_until_a_tile_says_so_and_call_a_function_of_tiles(one_device):
    type = TileType(F32, (3, 50))

    @pyir.function(type)
    def halved(b, x):
        return apply(b, "arith.fmul", x, 0.5)

    def shrunk(b, x):
        loop = b.scf_while([("x", x)])
        with loop as (x,):
            peak = b.tile.reduce(b.tile.reduce(x, kind="max"), kind="max")
            b.scf_break(when=b.tile.item(peak) < 1.0)
            b.scf_yield(b.call(halved, x))
        return loop.results[0]

    x = np.arange(150, dtype=np.float32).reshape(3, 50)
    one_device.launch(copy((3, 50), change=shrunk), 1, [x, y := np.zeros_like(x), 0])
    np.testing.assert_array_equal(y, x / 256)


@pytest.mark.parametrize("kind", ["sum", "prod", "max", "min", "nanmax", "nanmin", "argmax", "argmin"])
def test_reductions_treat_nan_and_half_types_as_numpy_does(one_device, kind):
    x = np.random.default_rng(0).choice(np.float32([-1, 1, 1, 0.5, 2]), (3, 37))
    x[1, [20, 30]] = np.nan

    def reduced(b, tile):
        result = b.tile.reduce(apply(b, "arith.cast", tile, to=F16), kind=kind, keepdims=True)
        return apply(b, "arith.cast", result, to=F32)

    one_device.launch(copy((3, 37), change=reduced), 1, [x, y := np.zeros(3, np.float32), 0])
    np.testing.assert_array_equal(y, getattr(np, kind)(x, axis=1))


def test_a_users_op_on_tiles_is_written_with_tile_ops(scratch_registry):
    square = REGISTER_OP("my.square", args=[Arg("x", type=TILE)], pure=True)(lambda x: x)
    square.expand(lambda b, x: apply(b, "arith.fmul", x, x))
    x = np.arange(600, dtype=np.float32).reshape(3, 200)
    pyir.launch(copy((3, 200), change=lambda b, x: b.my.square(x)), 1, [x, y := np.zeros_like(x), 0], device="sim")
    np.testing.assert_array_equal(y, x * x)


def under_thread_control(b, x):
    with b.scf_if(b.thread_id_x() < 5):
        apply(b, "arith.fneg", x)
    return x


def in_a_branch_of_a_threads_loop(b, x):
    with b.scf_for(0, b.thread_id_x()):
        return under_thread_control(b, x)


def filling_lds(b, x):
    buffer = b.smem_alloc(F32, (16 << 10,))
    b.memref.store(buffer, b.thread_id_x(), 0.0)
    return transposed(b, x)


@pytest.mark.parametrize(
    ("shape", "change", "message"),
    [
        ((4, 4), under_thread_control, "the whole block must run it, but its threads part at scf.if"),
        ((4, 4), in_a_branch_of_a_threads_loop, "its threads part at scf.for"),
        ((4, 4), lambda b, x: b.tile.full(b.cast(b.lane_id(), F32), shape=(4, 4)), "operand value must be the same"),
        ((4, 4), lambda b, x: b.select(b.thread_id_x() < 5, x, x), "operand cond must be the same"),
        ((4, 4), lambda b, x: b.tile.convert(x, layout=Layout([(0, 1)])), "has 6 steps for lanes and 2 for waves"),
        ((4, 4), lambda b, x: b.tile.convert(x, layout=Layout([(0, 3)])), "a power of two along one axis"),
        ((4, 4), lambda b, x: b.tile.convert(x, layout=Layout([(0, 1), (0, 1)])), "two bits"),
        ((4, 4), lambda b, x: b.tile.reduce(x, kind="sum", axis=2), "no axis 2"),
        ((4, 5), lambda b, x: b.tile.dot(x, x), "a must be M by K and b K by N"),
        ((4, 5), lambda b, x: b.tile.reshape(x, shape=(3, 7)), "cannot take the shape"),
        ((4, 5), lambda b, x: apply(b, "arith.cast", x, to=F16), "cannot hold a tile of f16"),
        ((0, 4), transposed, "each of size 1 or more"),
        ((4096, 4096), transposed, "too large: it may have"),
        ((1024, 1024), transposed, "too large: a thread would hold 4096"),
        ((64, 64), filling_lds, r"too large: passing it between waves takes \d+ bytes of LDS.* has 0 left"),
    ],
)
def test_mistakes_are_named_at_the_users_line(shape, change, message):
    with pytest.raises(pyir.Error, match=message) as caught:
        pyir.compile(copy(shape, change=change), "gfx942")
    assert "tests/tile/" in str(caught.value)


def test_an_exchange_fits_in_what_buffers_leave_once_they_share():
    b = IRBuilder("crowded", waves=4)
    first, second = (b.smem_alloc(F32, (14 << 10,)) for _ in range(2))
    b.memref.store(first, b.thread_id_x(), 0.0)
    x = b.tile.load(**matrix(b, "x", F32, 128, 64), origin=(0, 0), shape=(128, 64))
    b.tile.store(**matrix(b, "y", F32, 64, 128), value=transposed(b, x), origin=(0, 0))
    for buffer in (first, second):
        b.memref.store(buffer, b.thread_id_x(), 1.0)
        b.sync()
    pyir.Pipeline("tile-layouts,tile-lds,share-lds").run(b.kernel, "gfx942")
    assert 56 << 10 < b.kernel.lds_bytes() <= 64 << 10


def test_a_row_of_a_matrix_that_is_stored_by_columns_is_not_dense(one_device):
    b = IRBuilder("row", waves=1)
    x, out = (b.param(name, PtrType(F32), noalias=True, align=16) for name in ("x", "out"))
    row = b.tile.load(x, origin=(0, 0), sizes=(4, 256), strides=(1, 4), shape=(256,))
    b.tile.store(out, row, origin=(0,), sizes=(256,), strides=(1,))
    arrays = [np.arange(1024, dtype=np.float32), np.zeros(256, np.float32)]
    one_device.launch(b.kernel, 1, arrays)
    np.testing.assert_array_equal(arrays[1], arrays[0][::4])


def test_a_block_must_be_whole_waves():
    b = IRBuilder("ragged", block_size=96)
    b.tile.arange(size=4)
    pyir.verify(b.kernel, "sm_90")
    with pytest.raises(pyir.VerifyError, match="must be whole waves"):
        pyir.verify(b.kernel, "gfx942")


def test_a_product_of_too_many_multiply_adds_is_refused():
    def product(b, x):
        layout = Layout([(1, 0), (2, 0), (4, 0), (0, 1), (0, 2)], [(0, 4), (0, 8)])
        return b.tile.dot(x, b.tile.full(1.0, shape=(32, 512)), b.tile.full(0.0, shape=(256, 512), layout=layout))

    with pytest.raises(pyir.Error, match="too large: it takes a thread 32768 instructions"):
        pyir.compile(copy((256, 32), change=product), "gfx1100")


@pytest.mark.parametrize("relation", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_a_comparison_with_a_range_holds_at_the_ends_of_i32(relation):
    b, bounds = IRBuilder("compare", waves=1), np.array([-(2**31), -2, -1, 0, 5, 517, 2**31 - 1], np.int32)
    x, out, row = b.param("x", PtrType(I32)), b.param("out", PtrType(I32), align=16), b.block_id_x()
    holds = apply(b, "arith.cmp", b.tile.arange(size=512), b.global_load(x, row), pred=relation)
    b.tile.store(out, apply(b, "arith.cast", holds, to=I32), origin=(row, 0), sizes=(7, 512), strides=(512, 1))
    assert any(op.name == "arith.smax" for op in pyir.compile(b.kernel, "gfx942").kernel.walk())
    result = np.full((7, 512), -1, np.int32)
    pyir.launch(b.kernel, 7, [bounds, result], pipeline=pyir.passes.DEFAULT_PIPELINE)
    np.testing.assert_array_equal(result, getattr(operator, relation)(np.arange(512), bounds[:, None]))

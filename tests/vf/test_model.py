"""Worked examples that pin the reference model. Expected values come from the instruction set's rules."""

from math import inf, nan

import numpy as np
import pytest

from tests.vf import model as vf
from tests.vf.model import BF16, F16, F32, I8, I16, I32, U8, U16, U32, Mask, Register, Tile

pytestmark = pytest.mark.filterwarnings("error")

EVERY = vf.CreateMask(dtype=U8)
BLOCK_MODE = {"data_copy_mode": "DATA_BLOCK_COPY"}


def assert_starts_with(register, expected):
    """Compares text, which tells -0 from +0 and equates NaNs."""
    number = float if register.dtype in vf.FLOATS else int
    assert repr(register.values[: len(expected)].tolist()) == repr([number(value) for value in expected])


def set_bits(mask):
    return np.flatnonzero(mask.bits).tolist()


def mask_of_bits(*bits):
    return Mask.of(np.isin(np.arange(256), bits), U8)


def counting(dtype, start=0):
    return vf.Arange(Register(dtype), start)


def counting_tile(dtype, count=512):
    return Tile(np.arange(count).astype(dtype))


def nines(dtype, count):
    return Tile(np.full(count, 9, dtype))


@pytest.mark.parametrize(
    ("mask", "bits"),
    [
        (vf.CreateMask(), range(0, 256, 4)),
        (vf.CreateMask("ALLF"), []),
        (vf.CreateMask("VL3", F16), [0, 2, 4]),
        (vf.CreateMask("VL128"), range(0, 256, 4)),
        (vf.CreateMask("H", U8), range(128)),
        (vf.CreateMask("Q"), range(0, 64, 4)),
        (vf.CreateMask("M3"), range(0, 256, 12)),
        (vf.CreateMask("M4", "bf16"), range(0, 256, 8)),
        (vf.UpdateMask(2), [0, 4]),
        (vf.UpdateMask(-1, F16), range(0, 256, 2)),
        (vf.MaskGenWithRegTensor(Register.of([1, 0, 0b110], U32), offset=1), [4, 8]),
    ],
)
def test_mask_producers(mask, bits):
    assert set_bits(mask) == list(bits)


def test_masks_across_widths_and_modes():
    assert_starts_with(vf.Duplicate(Register(F16), 1, vf.CreateMask()), [1, 0, 1, 0])
    assert_starts_with(vf.Duplicate(Register(F32), 1, vf.UpdateMask(3, F16)), [1, 1, 0])
    x = counting(I32, 1)
    assert vf.Add(x, x, x, mask_of_bits(1, 4), mode="MERGING") is x
    assert_starts_with(x, [1, 4, 3])
    assert_starts_with(vf.Div(x, Register.of([0, 2], I32), x, mask_of_bits(4)), [0, 2, 0])


@pytest.mark.parametrize(
    ("op", "dtype", "sources", "scalars", "expected"),
    [
        ("Add", I8, [[127], [1]], [], [-128]),
        ("Add", BF16, [[256, 258], [1, 1]], [], [256, 260]),
        ("Sub", U8, [[0], [1]], [], [255]),
        ("Mul", U32, [[2**32 - 1], [2**32 - 1]], [], [1]),
        ("Mul", F16, [[2**-24, 3 * 2**-24, 256], [-0.5, 0.5, 256]], [], [-0.0, 2**-23, inf]),
        ("Div", I32, [[-7, 7, -(2**31)], [2, -2, -1]], [], [-3, -3, -(2**31)]),
        ("Div", F32, [[-1, 0], [0, 0]], [], [-inf, nan]),
        ("Max", F32, [[-0.0, 0, nan, 1], [0, -0.0, 1, nan]], [], [0, 0, nan, nan]),
        ("Min", F16, [[-0.0, 0, nan, 1], [0, -0.0, 1, nan]], [], [-0.0, -0.0, nan, nan]),
        ("AbsSub", U8, [[1], [3]], [], [2]),
        ("Prelu", F32, [[2, -2, -0.0], [3, 3, -1]], [], [2, -6, -0.0]),
        ("Muls", F16, [[3]], [2049], [6144]),
        ("Adds", BF16, [[0]], [1 + 2**-8 + 2**-40], [1 + 2**-7]),
        ("Subs", U16, [[1]], [2], [65535]),
        ("Maxs", I8, [[-5, 5]], [1], [1, 5]),
        ("Mins", I8, [[-5, 5]], [1], [-5, 1]),
        ("LeakyRelu", F16, [[2, -2]], [0.25], [2, -0.5]),
        ("Abs", I16, [[-32768, -3]], [], [-32768, 3]),
        ("Neg", F32, [[0, -1]], [], [-0.0, 1]),
        ("Relu", F32, [[-0.0, -1, nan, 2]], [], [0, 0, nan, 2]),
        ("Truncate", F32, [[-0.5, 2.75]], [], [-0.0, 2]),
        ("Sqrt", F16, [[2, -1, -0.0]], [], [1448 / 1024, nan, -0.0]),
        ("Ln", F16, [[1, 2, 0, -1]], [], [0, 1420 / 2048, -inf, nan]),
        ("Exp", F16, [[1, 12, -inf]], [], [1392 / 512, inf, 0]),
        ("Log2", F32, [[8]], [], [3]),
        ("Log10", F32, [[1000]], [], [3]),
        ("Or", F32, [[1], [-0.0]], [], [-1]),
        ("And", U8, [[6], [3]], [], [2]),
        ("Xor", U8, [[6], [3]], [], [5]),
        ("Not", I16, [[0]], [], [-1]),
        ("ShiftLeft", U8, [[129, 1], [1, 8]], [], [2, 0]),
        ("ShiftRight", I32, [[-8, -8, 8], [1, 99, 99]], [], [-4, -1, 0]),
        ("ShiftRight", U8, [[128]], [256], [0]),
    ],
)
def test_lanewise(op, dtype, sources, scalars, expected):
    registers = [Register.of(source, dtype) for source in sources]
    mask = vf.UpdateMask(len(expected), dtype)
    assert_starts_with(getattr(vf, op)(*registers, Register(dtype), mask, *scalars), [*expected, 0])


def test_ops_that_read_dst():
    # The square, 1 + 2^-11 + 2^-24, is a tie. The addend breaks it, though float64 cannot hold the sum.
    x, tiny = Register.of([1 + 2**-12], F32), Register.of([2**-80], F32)
    above_tie = [1 + 2**-11 + 2**-23]
    assert_starts_with(vf.MulAddDst(x, x, Register.of(tiny.lanes), EVERY), above_tie)
    assert_starts_with(vf.MulDstAdd(x, tiny, Register.of(x.lanes), EVERY), above_tie)
    assert_starts_with(vf.Axpy(x, tiny, EVERY, 1 + 2**-12), [1 + 2**-11])


@pytest.mark.parametrize(("dtype", "low", "high"), [(I32, 1, 0), (U32, 1, 2**32 - 2)])
def test_mull_of_all_ones(dtype, low, high):
    x, y = Register.of([-1], dtype), Register(dtype)
    vf.Mull(x, x, x, y, EVERY)
    assert (x.lanes[0], y.lanes[0]) == (low, high)


def test_fused_exp_sub_takes_odd_lanes_under_even_mask_lanes():
    x, maximum = Register.of([9, 3, 9, 3], F16), Register.of([0, 3, 0, 3], F16)
    assert_starts_with(vf.FusedExpSub(x, maximum, Register(F32), mask_of_bits(0, 6), layout="ONE"), [1, 0])


def test_comparisons_and_mask_logic():
    x, y, three = Register.of([1, nan, -1], F32), Register.of([1, nan, 2], F32), vf.UpdateMask(3)
    holds = {"Eq": [0], "Ne": [4, 8], "Lt": [8], "Le": [0, 8], "Gt": [], "Ge": [0]}
    assert {op: set_bits(getattr(vf, op)(x, y, vf.MaskReg(), three)) for op in holds} == holds
    assert set_bits(vf.Gt(x, Mask(), three, 2**31 + 2**29, cmp_dtype=U32)) == [8]
    a, b = mask_of_bits(0, 1), mask_of_bits(1, 2)
    assert set_bits(vf.Or(a, b, Mask(), b)) == [1, 2]
    assert set_bits(vf.Not(a, Mask(), three)) == [4, 8]
    assert set_bits(vf.Select(a, b, Mask(), mask_of_bits(0, 2))) == [0, 1]
    assert set_bits(vf.Move(a, Mask(), b)) == [1]


HALVES = [0.5, 1.5, 2.5, -0.5, -2.5]
F16_EDGES = [2049, 2051, -2049, 1e6, -1e6, -1e-10, inf]


@pytest.mark.parametrize(
    ("source", "target", "round_mode", "saturate", "values", "expected"),
    [
        (F32, I32, "RINT", "OFF", HALVES, [0, 2, 2, 0, -2]),
        (F32, I32, "ROUND", "OFF", HALVES, [1, 2, 3, -1, -3]),
        (F32, I32, "FLOOR", "OFF", HALVES, [0, 1, 2, -1, -3]),
        (F32, I32, "CEIL", "OFF", HALVES, [1, 2, 3, 0, -2]),
        (F32, I32, "TRUNC", "OFF", HALVES, [0, 1, 2, 0, -2]),
        (F32, F16, "RINT", "OFF", F16_EDGES, [2048, 2052, -2048, inf, -inf, -0.0, inf]),
        (F32, F16, "ROUND", "OFF", F16_EDGES, [2050, 2052, -2050, inf, -inf, -0.0, inf]),
        (F32, F16, "FLOOR", "OFF", F16_EDGES, [2048, 2050, -2050, 65504, -inf, -(2**-24), inf]),
        (F32, F16, "CEIL", "OFF", F16_EDGES, [2050, 2052, -2048, inf, -65504, -0.0, inf]),
        (F32, F16, "TRUNC", "OFF", F16_EDGES, [2048, 2050, -2048, 65504, -65504, -0.0, inf]),
        (F32, F16, "ODD", "OFF", F16_EDGES, [2050, 2050, -2050, 65504, -65504, -(2**-24), inf]),
        (F32, F16, "RINT", "ON", [nan, inf, -1e6, -0.0], [0, 65504, -65504, -0.0]),
        (F32, BF16, "RINT", "OFF", [nan, 257, 3 * 2**-134], [nan, 256, 2**-132]),
        (F16, U8, "RINT", "OFF", [257, -1, inf, -inf, nan], [1, 255, 255, 0, 0]),
        (F16, U8, "RINT", "ON", [257, -1, nan], [255, 0, 0]),
        (F32, I32, "RINT", "OFF", [2**32 + 512, 2**31, 1e30], [512, -(2**31), 0]),
        (F32, I32, "RINT", "ON", [2**31, -1e30], [2**31 - 1, -(2**31)]),
        (I32, F32, "CEIL", "OFF", [2**24 + 1], [2**24 + 2]),
        (I32, I16, "RINT", "OFF", [40000], [-25536]),
        (I32, I16, "RINT", "ON", [40000], [32767]),
        (I16, U32, "RINT", "OFF", [-1, 5], [0, 5]),
    ],
)
def test_cast_values(source, target, round_mode, saturate, values, expected):
    attributes = {"round_mode": f"CAST_{round_mode}", "saturate": saturate}
    for value, converted in zip(values, expected, strict=True):
        dst = vf.Cast(Register.of([value], source), Register(target), EVERY, **attributes)
        assert_starts_with(dst, [converted])


def test_cast_layouts_read_the_mask_at_the_source_lane():
    narrowed = vf.Cast(counting(I32, 1), counting(U8), mask_of_bits(0, 6, 8), layout="TWO")
    assert_starts_with(narrowed, [0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 3, 0])
    assert_starts_with(vf.Cast(counting(F16), Register(F32), mask_of_bits(0, 6), layout="ONE"), [0, 3, 0])
    assert_starts_with(vf.MulsCast(counting(F32), Register(F16), EVERY, 2049, layout="ONE"), [0, 0, 0, 2050])


def test_moves():
    x, second = counting(I32), mask_of_bits(4)
    assert_starts_with(vf.Duplicate(Register(I32), x, pos="HIGHEST"), [63] * 64)
    assert_starts_with(vf.Arange(Register(I32), 10, order="DECREASE_ORDER"), range(73, 9, -1))
    assert_starts_with(vf.Select(x, counting(U32, 100), Register(I32), second), [100, 1, 102])
    assert_starts_with(vf.Move(x, counting(I32, 100), second), [100, 1, 102])
    assert_starts_with(vf.BitCast(Register.of([1], F32), Register(U32)), [0x3F800000])
    assert_starts_with(vf.Squeeze(x, Register(I32), mask_of_bits(8, 20)), [2, 5, 0])
    assert_starts_with(vf.Gather(x, Register.of([65, 3], U32), Register(I32)), [1, 3])
    assert_starts_with(vf.Pack(counting(U32, 0x10005), Register(U16), part="UPPER"), [0] * 64 + [5, 6])
    assert_starts_with(vf.Unpack(counting(I8), Register(I16), part="UPPER"), range(-128, 0))
    assert set_bits(vf.Pack(mask_of_bits(1, 4), Mask(), part="UPPER")) == [130]
    assert set_bits(vf.Unpack(mask_of_bits(1, 130), Mask(), part="UPPER")) == [4]


def test_interleaves_in_place():
    x, y = counting(I32), counting(I32, 64)
    vf.DeInterleave(x, y, x, y)
    assert (x.lanes.tolist(), y.lanes.tolist()) == (list(range(0, 128, 2)), list(range(1, 128, 2)))
    vf.Interleave(x, y, x, y)
    assert [*x.lanes, *y.lanes] == list(range(128))
    a, b = Mask.of([0, 1, 1], F16), Mask.of([1], F16)
    vf.DeInterleave(a, b, a, b)
    assert (set_bits(a), set_bits(b)) == ([2, 128], [0])


def test_sums():
    # In order these give 2^24. As a tree, the last two make a 2 that survives.
    assert_starts_with(vf.ReduceSum(Register.of([2**24, 1, 1, 1], F32), Register(F32), EVERY), [2**24 + 2, 0])
    assert_starts_with(vf.ReduceSum(Register.of([2048, 1, 1], F16), Register(F16), EVERY), [2050])
    blocks = vf.ReduceSum(counting(I32), Register(I32), vf.UpdateMask(10), datablock=True)
    assert_starts_with(blocks, [28, *[0] * 7, 17, *[0] * 55])
    assert_starts_with(vf.PairReduceSum(counting(F32), Register(F32), vf.UpdateMask(5)), [1, 5, 4, 0])


@pytest.mark.parametrize(
    ("op", "dtype", "values", "extreme", "index"),
    [
        ("ReduceMax", F32, [-3, -1, -1], -1, 1),
        ("ReduceMax", F16, [inf, 1, nan, nan], nan, 2),
        ("ReduceMax", F32, [-0.0, 0], 0, 1),
        ("ReduceMin", F32, [0, -0.0], -0.0, 1),
        ("ReduceMin", U16, [3, 2, 2], 2, 1),
        ("ReduceMax", F32, [], -inf, 0),
        ("ReduceMin", I16, [], 32767, 0),
    ],
)
def test_extremes(op, dtype, values, extreme, index):
    dst = getattr(vf, op)(Register.of(values, dtype), Register(dtype), vf.UpdateMask(len(values), dtype))
    assert_starts_with(dst, [extreme])
    assert dst.unsigned()[1:].tolist() == [index] + [0] * (dst.lane_count - 2)


@pytest.mark.parametrize(
    ("dist", "offset", "expected"),
    [
        ("NORM", 16, range(16, 144)),
        ("BRC", 3, [3] * 128),
        ("BRC_B32", 2, [2, 3] * 64),
        ("US", 0, [0, 0, 1, 1]),
        ("DS", 0, range(0, 256, 2)),
        ("UNPK", 16, [16, 0, 17, 0]),
        ("UNPK_B8", 16, [16, 0, 17, 0]),
        ("UNPK4", 16, [16, 0, 0, 0, 17, 0]),
        ("BLK", 16, [*range(16, 32)] * 8),
        ("E2B", 8, [8] * 16 + [9] * 16),
    ],
)
def test_load_distributions(dist, offset, expected):
    assert_starts_with(vf.LoadAlign(Register(U16), counting_tile(U16), offset, dist=dist), expected)


def test_paired_and_masked_loads():
    odd = Register(I32)
    assert_starts_with(vf.LoadAlign(Register(I32), counting_tile(I32), dst1=odd, dist="DINTLV_B32"), [0, 2])
    assert_starts_with(odd, range(1, 128, 2))
    assert_starts_with(vf.LoadAlign(Register(F32), nines(F32, 2), 0, vf.UpdateMask(2)), [9, 9, 0])


@pytest.mark.parametrize(
    ("dist", "tile_dtype", "expected"),
    [
        ("NORM", U32, [9, 0x30202, 9]),
        ("NORM_B16", U16, [9, 3, 0x202, 9]),
        ("FIRST_ELEMENT", U32, [0x30201, 9]),
        ("PACK", U16, [9, 0x202, 9]),
        ("PACK4", U8, [9, 2, 9]),
        ("INTLV", U32, [9, 9, 0x30202, 1, 9]),
    ],
)
def test_store_distributions(dist, tile_dtype, expected):
    tile, src1 = nines(tile_dtype, len(expected)), counting(U32) if dist == "INTLV" else None
    vf.StoreAlign(counting(U32, 0x30201), mask_of_bits(2, 4), tile, 0, src1, dist=dist)
    assert tile.elements.tolist() == expected


def test_masks_in_memory():
    tile = Tile(np.array([1, 0, 3] + [0] * 61, U8))
    loaded = {"NORM": [0, 16, 17], "US": [0, 1, 32, 33, 34, 35], "DS": [0, 8]}
    assert {dist: set_bits(vf.LoadAlign(Mask(), tile, dist=dist)) for dist in loaded} == loaded
    tile = nines(U8, 49)
    vf.StoreAlign(vf.UpdateMask(3), None, tile)
    vf.StoreAlign(vf.UpdateMask(3), None, tile, 32, dist="PACK")
    assert tile.elements.tolist() == [0x11, 1, *[0] * 30, 0x15, *[0] * 15, 9]


def test_blocks_move_whole_and_cursors_advance():
    cursor, second_block = vf.Cursor(counting_tile(I32), 8), mask_of_bits(63)
    strides = {"block_stride": 2, "repeat_stride": 3, "post_update": True}
    x = vf.LoadAlign(Register(I32), cursor, second_block, **BLOCK_MODE, **strides)
    assert_starts_with(x, [*[0] * 8, *range(24, 32), 0])
    assert_starts_with(vf.LoadAlign(Register(I32), cursor, 64, post_update=True), [32])
    assert cursor.offset == 96
    tile = Tile(np.full((5, 8), 9, I32))
    vf.StoreAlign(x, second_block, tile[1, 0], block_stride=3, **BLOCK_MODE)
    assert tile.elements.tolist() == [*[9] * 32, *range(24, 32)]


def test_gather_and_scatter():
    index = Register.of([200, 999, 1], U16)
    gathered = vf.Gather(index, Register(I16), mask_of_bits(0, 4), counting_tile(I8, 256))
    assert_starts_with(gathered, [200, 0, 1])
    operands = Register.of([64, 32], U32), Register(I32), vf.UpdateMask(9), counting_tile(I32)
    assert_starts_with(vf.Gather(*operands, data_copy_mode="DATA_BLOCK_LOAD"), [*range(16, 24), 8, 0])
    tile = nines(U8, 3)
    vf.Scatter(counting(U8), Register.of([2, 0, 2], U16), vf.UpdateMask(3, U16), tile)
    assert tile.elements.tolist() == [2, 9, 4]


def test_unaligned_accesses():
    cursor, staging = vf.Cursor(counting_tile(I32), 3), vf.LoadUnalignInit()
    vf.LoadUnalignPre(staging, cursor)
    assert_starts_with(vf.LoadUnalign(staging, Register(I32), cursor, 2), range(3, 67))
    x, tile = vf.Load(Register(I32), cursor), nines(I32, 12)
    vf.Store(x, tile + 1, 2)
    cursor, staging = vf.Cursor(tile, 5), vf.UnalignRegForStore()
    vf.StoreUnalign(x, staging, cursor, 2)
    vf.StoreUnalign(x, staging, cursor, 3)
    assert tile.elements.tolist() == [9, 5, 6, 9, 9, 5, 6, 5, 9, 9, 9, 9]
    vf.StoreUnalignPost(staging, cursor)
    assert tile.elements[8:].tolist() == [6, 7, 9, 9]


@pytest.mark.parametrize(
    ("message", "program"),
    [
        ("before any write", lambda: vf.Abs(Register(F32), Register(F32), EVERY)),
        ("division by zero", lambda: vf.Div(counting(I32), counting(I32), Register(I32), EVERY)),
        ("dtypes differ", lambda: vf.Add(counting(I32), counting(U32), Register(I32), EVERY)),
        ("aligned", lambda: vf.LoadAlign(Register(F32), counting_tile(F32), 1)),
        ("out of range", lambda: vf.LoadAlign(Register(F32), counting_tile(F32, 63))),
        ("Cursor", lambda: vf.LoadAlign(Register(F32), counting_tile(F32), 64, post_update=True)),
        ("layout", lambda: vf.Cast(counting(F32), Register(F16), EVERY, layout="TWO")),
        ("round_mode", lambda: vf.Cast(counting(F16), Register(F32), EVERY, round_mode="CAST_CEIL")),
        ("saturate", lambda: vf.Cast(counting(F16), Register(F32), EVERY, saturate="ON")),
    ],
)
def test_errors(message, program):
    with pytest.raises(vf.VFError, match=message):
        program()


def test_tables_name_real_ops():
    assert all(callable(getattr(vf, op)) for op in vf.MODELLED_DTYPES.keys() | vf.INEXACT_OPS)
    assert all(set(dtypes) <= set(vf.MODELLED_DTYPES[op]) for op, dtypes in vf.DOCUMENTED_DTYPES.items())

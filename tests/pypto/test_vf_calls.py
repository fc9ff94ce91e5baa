"""Each call of `Vf` builds the right op with its operands in the right places, by the byte-level model or NumPy."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np

import pyir
import pyir.pypto as pl
from pyir.pypto import Vf as vf
from tests.vf import model

RNG = np.random.default_rng(5)
FLOATS = RNG.uniform(0.5, 4, (3, 64)).astype(np.float32) * np.float32([[1], [1], [-1]])
WORDS = RNG.integers(0, 2**32, (3, 64), np.uint32)
ACTIVE = 37


@pyir.kernel(waves=1)
def apply(x, out, *, function):
    function(x, out)


def run(device, function, x, out):
    apply(x, out, grid=1, function=function, **device.options, pipeline=device.pipeline)
    return out


def op_of(name):
    return getattr(model, name.title().replace("_", ""))


def registers(rows):
    return [model.Register.of(row) for row in rows]


UNARY = ("abs", "neg", "relu", "truncate", "sqrt", "exp", "ln", "log", "log2", "log10", "not_")
BINARY = ("add", "sub", "mul", "div", "max", "min", "abs_sub", "prelu", "and_", "or_", "xor")
ACCUMULATING = ("mul_add_dst", "mul_dst_add")
WITH_SCALAR = ("adds", "subs", "muls", "maxs", "mins", "leaky_relu", "axpy")
REDUCING = ("reduce_sum", "reduce_max", "reduce_min", "pair_reduce_sum")
COMPARING = ("eq", "ne", "lt", "le", "gt", "ge")


def test_lanewise_calls_merge_into_the_assigned_name(one_device):
    names = UNARY + BINARY + ACCUMULATING + WITH_SCALAR

    @pl.vector_function
    def function(x, out):
        a, b, old = [vf.load_align(x, [row, 0]) for row in range(3)]
        for row, name in enumerate(names):
            rest = [] if name in UNARY else [1.5] if name in WITH_SCALAR else [b]
            result = old
            result = getattr(vf, name)(a, *rest, vf.update_mask(ACTIVE), mode=pl.MergeMode.MERGING)
            vf.store_align(out, result, vf.create_mask(), [row, 0])

    out = run(one_device, function, FLOATS, np.zeros((len(names), 64), np.float32))
    for name, row in zip(names, out, strict=True):
        (a, b, old), mask = registers(FLOATS), model.UpdateMask(ACTIVE)
        operands = [a, *[b] * (name in BINARY + ACCUMULATING), old, mask, *[1.5] * (name in WITH_SCALAR)]
        expected = op_of(name)(*operands, mode="MERGING").lanes
        np.testing.assert_allclose(row, expected, rtol=2e-6 * (op_of(name).__name__ in model.INEXACT_OPS), err_msg=name)


def test_reductions_and_comparisons(one_device):
    @pl.vector_function
    def function(x, out):
        a, b, mask, every = vf.load_align(x), vf.load_align(x + 64), vf.update_mask(ACTIVE), vf.create_mask()
        results = [getattr(vf, name)(a, mask) for name in REDUCING] + [vf.reduce_sum(a, mask, datablock=True)]
        for name in COMPARING:
            results += [vf.select(a, b, getattr(vf, name)(a, right, mask)) for right in (b, 4)]
        for result in results:
            vf.store_align(out, result, every, 64, post_update=True)

    x = (WORDS % 8).astype(np.int32)
    (a, b, _), mask, new = registers(x), model.UpdateMask(ACTIVE), lambda: model.RegTensor("i32")
    expected = [op_of(name)(a, new(), mask) for name in REDUCING] + [model.ReduceSum(a, new(), mask, datablock=True)]
    for name in COMPARING:
        holds = [op_of(name)(a, b, model.MaskReg(), mask), op_of(name)(a, model.MaskReg(), mask, 4)]
        expected += [model.Select(a, b, new(), each) for each in holds]
    out = run(one_device, function, x, np.zeros((len(expected), 64), np.int32))
    np.testing.assert_array_equal(out, [register.lanes for register in expected])


def test_integer_calls(one_device):
    @pl.vector_function
    def function(x, out):
        a, b, every, some = vf.load_align(x), vf.load_align(x, 64), vf.create_mask(), vf.update_mask(ACTIVE)
        carry, total = vf.addc(a, b, some, every)
        no_borrow, difference = vf.subc(a, b, every, every)
        results = [total, vf.full(1, carry, dtype=pl.DT_UINT32), difference, vf.select(a, b, no_borrow)]
        results += [*vf.mull(a, b, every), *vf.interleave(a, b), *vf.de_interleave(a, b)]
        results += [vf.shift_left(a, 3, every), vf.shift_right(a, 3, every, dtype=pl.DT_INT32)]
        halves = vf.pack(a, dtype=pl.DT_UINT16, part=pl.PackPart.UPPER)
        results += [vf.unpack(halves, dtype=pl.DT_UINT32, part=pl.PackPart.UPPER), vf.unsqueeze(carry)]
        down = vf.arange(0, dtype=pl.DT_UINT32, index_order=pl.IndexOrder.DECREASE_ORDER)
        results += [vf.gather(a, down), vf.gather(x + 64, down, every), vf.full(a, pos=pl.DuplicatePos.HIGHEST)]
        results += [vf.select(a, b, vf.mask_gen_with_reg_tensor(a, offset=1))]
        for result in results:
            vf.store(out, result)
        vf.scatter(out + 64 * len(results), a, down, every)

    a, b = WORDS[:2].astype(np.uint64)
    total, product, both = a + b + (np.arange(64) < ACTIVE), a * b, WORDS[:2].ravel()
    carry, bits = total >> 32, np.unpackbits(WORDS[0, 2:4].view(np.uint8), bitorder="little")
    expected = [total, carry, a - b, np.maximum(a, b), product, product >> 32, *WORDS[:2].T.reshape(2, 64)]
    expected += [both[0::2], both[1::2], a << 3, WORDS[0].view(np.int32) >> 3, a & 0xFFFF, np.cumsum(carry) - carry]
    expected += [a[::-1], b[::-1], np.full(64, a[-1]), np.where(bits, a, b), a[::-1]]
    out = run(one_device, function, WORDS, np.zeros((len(expected), 64), np.uint32))
    np.testing.assert_array_equal(out, [row.astype(np.uint32) for row in expected])


def test_conversions(one_device):
    @pl.vector_function
    def function(x, out):
        a, b, every = vf.load_align(x), vf.load_align(x, 64), vf.create_mask(dtype=pl.DT_UINT8)
        small = vf.astype(vf.muls(a, 200, every), every, dtype=pl.DT_FP8E4M3FN, layout=pl.CastLayout.TWO)
        whole = vf.astype(a, every, dtype=pl.DT_INT32, round_mode=pl.VFRoundMode.CAST_CEIL)
        results = [
            vf.astype(small, every, dtype=pl.DT_FP32, layout=pl.CastLayout.TWO),
            vf.astype(whole, every, dtype=pl.DT_FP32),
            vf.astype(vf.muls_cast(a, 2.0, every, dtype=pl.DT_FP16), every, dtype=pl.DT_FP32),
            vf.bit_cast(vf.adds(vf.bit_cast(a, dtype=pl.DT_INT32), 1 << 23, every), dtype=pl.DT_FP32),
            vf.exp_sub(a, b, every),
        ]
        for row, result in enumerate(results):
            vf.store_align(out, result, every, vf.create_addr_reg(row, 64, dtype=pl.DT_FP32))

    a, b, _ = FLOATS
    out = run(one_device, function, FLOATS, np.zeros((5, 64), np.float32))
    saturated = np.minimum(a * 200, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
    np.testing.assert_array_equal(out[:4], [saturated, np.ceil(a), (a * 2).astype(np.float16), a * 2])
    np.testing.assert_allclose(out[4], np.exp((a - b).astype(np.float64)), rtol=1e-6)


def test_64_bit_lanes(each_wave_size):
    @pl.vector_function
    def function(x, out):
        every = vf.create_mask(dtype=pl.DT_INT64)
        vf.store(out, vf.gather(x, vf.arange(3, dtype=pl.DT_UINT32), every))
        vf.store(out, vf.arange(2**40, dtype=pl.DT_INT64, index_order=pl.IndexOrder.DECREASE_ORDER))

    x = WORDS.view(np.int64).ravel()
    out = run(each_wave_size, function, x, np.zeros((2, 32), np.int64))
    np.testing.assert_array_equal(out, [x[3:35], 2**40 - np.arange(32)])


def test_distributions_masks_and_unaligned_access(one_device):
    @pl.vector_function
    def function(x, out):
        every, blocks = vf.create_mask(), pl.DataCopyMode.DATA_BLOCK_COPY
        even, odd = vf.load_align(x, 0, dist=pl.LoadDist.DINTLV_B32)
        vf.store_align(out, odd, even, every, dist=pl.StoreDist.INTLV)
        mask = vf.create_mask()
        mask = vf.load_align(x, 8)
        vf.store_align(out + 128, vf.move(mask))
        first = vf.load_align(x, every, data_copy_mode=blocks, block_stride=2)
        vf.store_align(out + 136, first, every, 1, 0, data_copy_mode=blocks)
        reading, writing = vf.load_unalign_init(), vf.unalign_reg_for_store()
        vf.load_unalign_pre(reading, x + 1)
        for _ in pl.range(3):
            vf.store_unalign(out + 201, vf.load_unalign(reading, x + 1, 10), writing, 5, post_update=True)
        vf.store_unalign_post(out + 201, writing, 0, post_update=True)
        vf.mem_bar(mode=pl.MemBarMode.VST_VLD)
        vf.store(out + 216, vf.load(out + 130), 2)

    x = WORDS.ravel()
    swapped, strided = x[:128].reshape(-1, 2)[:, ::-1].ravel(), x[:128].reshape(8, 16)[:, :8].ravel()
    expected = np.concatenate([swapped, x[8:16], strided, [0], x[1:6], x[11:16], x[21:26], x[10:12]])
    np.testing.assert_array_equal(run(one_device, function, x, np.zeros(218, np.uint32)), expected)


def test_a_filter_and_a_histogram(each_wave_size):
    @pl.vector_function
    def keep_small(x, kept, counts):
        vf.clear_spr()
        staging, every, bins = vf.unalign_reg_for_store(), vf.create_mask(dtype=pl.DT_UINT8), vf.full(0, dtype=pyir.U16)
        for row in pl.range(x.shape[0]):
            samples = vf.load_align(x, [row, 0])
            bins = vf.histograms(samples, every, hist_type=pl.HistType.FREQUENCY)
            vf.store_unalign(kept, vf.squeeze(samples, vf.lt(samples, 50, every)), staging, post_update=True)
        vf.store_unalign_post(kept, staging)
        vf.store_align(counts, bins, vf.get_mask_spr(width=pl.MaskWidth.B16))

    @pyir.kernel(waves=1)
    def kernel(x, kept, counts):
        pl.set_vec_mask(2**63 - 1, 2**64 - 1)
        keep_small(x, kept, counts)
        appended = pl.get_spr()
        if pyir.builder().thread_id_x() == 0:
            counts[127] = appended

    x, kept, counts = WORDS.view(np.uint8), np.zeros(768, np.uint8), np.zeros(128, np.uint16)
    kernel(x, kept, counts, grid=1, **each_wave_size.options, pipeline=each_wave_size.pipeline)
    small = x[x < 50]
    np.testing.assert_array_equal(kept, np.pad(small, (0, 768 - len(small))))
    np.testing.assert_array_equal(counts, [*np.bincount(x.ravel())[:127], len(small)])


def test_every_call_is_made_here():
    named = set(re.findall(r"vf\.(\w+)\(", Path(__file__).read_text(encoding="utf-8")))
    named |= {*UNARY, *BINARY, *ACCUMULATING, *WITH_SCALAR, *REDUCING, *COMPARING}
    assert named == {name for name in dir(vf) if not name.startswith("_")}

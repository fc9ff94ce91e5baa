"""What vf-fuse rewrites and leaves alone, and how tight the machine code is."""

import collections

import numpy as np
import pytest

import pyir
from examples import vf_layernorm, vf_online_softmax, vf_softmax
from pyir import BF16, F16, F32, I32, U8, IRBuilder, PtrType
from tests.support import bits, count
from tests.targets import KINDS_OF_TARGET


class Bench:
    """A scope with three loaded registers and a tail mask. Closing it stores the registers in `kept`."""

    def __init__(self, dtype=F32):
        self.b = b = IRBuilder("bench", waves=1)
        self.vf = vf = b.vf
        self.dtype, self.lanes = dtype, 256 // dtype.nbytes
        self.source, self.memory, self.out = (b.param(name, PtrType(dtype), noalias=True) for name in "xmy")
        self.n = b.param("n", I32)
        vf.vf_scope_enter()
        self.every, self.tail = vf.CreateMask(dtype=dtype), vf.UpdateMask(self.n, dtype=dtype)
        self.x, self.y, self.z = (vf.LoadAlign(self.new(), self.source, i * self.lanes) for i in range(3))

    def new(self):
        return self.vf.RegTensor(dtype=self.dtype)

    def close(self, *kept):
        for slot, register in enumerate(kept):
            self.vf.StoreAlign(register, self.vf.CreateMask(dtype=U8), self.out, slot * self.lanes)
        self.vf.vf_scope_exit()
        return self.b.kernel


def fuses(device, bench, kept):
    """How many rewrites vf-fuse makes, having checked that they keep every bit."""
    kernel = bench.close(*kept)
    fused = kernel.clone()
    (stats,) = pyir.Pipeline("vf-fuse").run(fused)
    results = []
    for version in (kernel, fused):
        arrays = [np.random.default_rng(seed).standard_normal(512).astype(bench.dtype.dtype) for seed in range(3)]
        pyir.launch(version, 1, [*arrays, 37], **device.options, pipeline="expand")
        results.append(bits(np.concatenate(arrays)))
    np.testing.assert_array_equal(*results)
    return stats.changes


def in_place(t, vf):
    vf.Exp(vf.Sub(t.x, t.y, t.x, t.tail), t.x, t.tail)
    return [t.x]


def through_a_temporary(t, vf):
    return [vf.Exp(vf.Sub(t.x, t.y, t.new(), t.every), t.z, t.tail)]


def temporary_overwritten_later(t, vf):
    vf.Exp(vf.Sub(t.x, t.y, t.z, t.tail, mode="MERGING"), t.x, t.tail)
    return [t.x, vf.Neg(t.y, t.z, t.every)]


def difference_still_needed(t, vf):
    return [vf.Exp(vf.Sub(t.x, t.y, t.z, t.tail), t.x, t.tail), t.z]


def difference_merged_into_later(t, vf):
    vf.Exp(vf.Sub(t.x, t.y, t.z, t.every), t.x, t.every)
    return [t.x, vf.Move(t.y, t.z, t.tail)]


def difference_needed_in_the_next_trip(t, vf):
    with t.b.scf_for(0, 2):
        vf.Add(t.y, t.z, t.y, t.every)
        vf.Exp(vf.Sub(t.x, t.y, t.z, t.every), t.x, t.every)
    return [t.y]


def exp_first_in_a_loop(t, vf):
    with t.b.scf_for(0, 2):
        vf.Exp(t.x, t.y, t.every)
    return [t.y]


def narrower_sub_mask(t, vf):
    return [vf.Exp(vf.Sub(t.x, t.y, t.x, t.tail), t.x, t.every)]


def mask_changes_between(t, vf):
    vf.Sub(t.x, t.y, t.x, t.tail)
    return [vf.Exp(t.x, t.x, vf.Not(t.tail, t.tail, t.every))]


def operand_changes_between(t, vf):
    vf.Sub(t.x, t.y, t.z, t.every)
    vf.Neg(t.y, t.y, t.every)
    return [vf.Exp(t.z, t.z, t.every)]


def merging_exp(t, vf):
    return [vf.Exp(vf.Sub(t.x, t.y, t.x, t.tail), t.z, t.tail, mode="MERGING")]


def read_back(t, vf):
    vf.StoreAlign(t.x, t.every, t.memory, t.n * 8)
    vf.StoreAlign(t.y, t.every, t.memory, t.n * 8 + 64)
    vf.MemBar()
    return [vf.LoadAlign(t.z, t.memory, t.n * 8)]


def read_back_under_the_same_mask(t, vf):
    vf.StoreAlign(t.x, t.tail, t.memory)
    return [vf.LoadAlign(t.z, t.memory, 0, t.tail)]


def read_back_as_other_bits_after_the_source_changed(t, vf):
    vf.StoreAlign(t.x, t.every, t.memory)
    return [vf.Neg(t.x, t.x, t.every), vf.LoadAlign(vf.RegTensor(dtype=I32), t.memory, t.tail)]


def read_back_beyond_the_mask(t, vf):
    vf.StoreAlign(t.x, t.tail, t.memory)
    return [vf.LoadAlign(t.z, t.memory)]


def read_back_after_the_full_mask_changed(t, vf):
    vf.StoreAlign(t.x, vf.Move(t.tail, t.every), t.memory)
    return [vf.LoadAlign(t.z, t.memory)]


def read_back_after_an_overlapping_store(t, vf):
    vf.StoreAlign(t.x, t.every, t.memory)
    vf.MemBar()
    vf.StoreAlign(t.y, t.every, t.memory, 56)
    vf.MemBar()
    return [vf.LoadAlign(t.z, t.memory)]


def read_back_after_a_store_through_a_cursor(t, vf):
    vf.StoreAlign(t.x, t.every, t.memory)
    with t.b.scf_if(t.n > 0):
        vf.StoreAlign(t.y, t.tail, vf.Cursor(t.memory))
    return [vf.LoadAlign(t.z, t.memory)]


def read_back_after_the_cursor_moved(t, vf):
    cursor = vf.Cursor(t.memory)
    vf.StoreAlign(t.x, t.every, cursor)
    vf.LoadAlign(t.y, cursor, 64, post_update=True)
    return [vf.LoadAlign(t.z, cursor)]


def read_back_after_a_store_of_strided_blocks(t, vf):
    vf.StoreAlign(t.x, t.every, t.memory, data_copy_mode="DATA_BLOCK_COPY", block_stride=2)
    vf.MemBar()
    return [vf.LoadAlign(t.z, t.memory)]


REWRITTEN = [
    in_place,
    through_a_temporary,
    temporary_overwritten_later,
    read_back,
    read_back_under_the_same_mask,
    read_back_as_other_bits_after_the_source_changed,
]
LEFT_ALONE = [
    difference_still_needed,
    difference_merged_into_later,
    difference_needed_in_the_next_trip,
    exp_first_in_a_loop,
    narrower_sub_mask,
    mask_changes_between,
    operand_changes_between,
    merging_exp,
    read_back_beyond_the_mask,
    read_back_after_the_full_mask_changed,
    read_back_after_an_overlapping_store,
    read_back_after_a_store_through_a_cursor,
    read_back_after_the_cursor_moved,
    read_back_after_a_store_of_strided_blocks,
]


@pytest.mark.parametrize("program", REWRITTEN + LEFT_ALONE)
def test_vf_fuse(each_wave_size, program):
    bench = Bench()
    assert fuses(each_wave_size, bench, program(bench, bench.vf)) == (program in REWRITTEN)


def test_f16_sub_and_exp_stay_apart_because_the_difference_rounds(each_wave_size):
    bench = Bench(F16)
    assert fuses(each_wave_size, bench, in_place(bench, bench.vf)) == 0


def test_vf_fuse_gives_one_op_and_the_default_pipeline_runs_it():
    bench = Bench()
    kernel = bench.close(*in_place(bench, bench.vf), *read_back(bench, bench.vf))
    assert count(pyir.compile(kernel, "sm_90").kernel, "memref.load") == 2
    pyir.Pipeline("vf-fuse").run(kernel)
    assert [count(kernel, f"vf.{name}") for name in ("Sub", "Exp", "FusedExpSub")] == [0, 0, 1]


def instructions(kernel):
    lines = pyir.compile(kernel, "gfx942").asm.splitlines()
    return collections.Counter(line.split()[0] for line in lines if line.startswith(("\tv_", "\tds_", "\tglobal_")))


def cost(dtype, compute):
    """The vector instructions that `compute` adds on gfx942 to a kernel that copies two registers."""
    plain, computing = Bench(dtype), Bench(dtype)
    result = compute(computing, computing.vf)
    return instructions(computing.close(result, computing.y)) - instructions(plain.close(plain.x, plain.y))


@pytest.mark.parametrize(("dtype", "instruction"), [(F32, "v_add_f32_e32"), (F16, "v_pk_add_f16")], ids=str)
def test_an_add_under_a_full_mask_is_one_instruction(dtype, instruction):
    assert cost(dtype, lambda t, vf: vf.Add(t.x, t.y, t.x, t.every)) == {instruction: 1}


def test_a_chain_under_one_mask_zeroes_once():
    def chain(t, vf):
        return vf.Sub(vf.Mul(vf.Add(t.x, t.y, t.x, t.tail), t.y, t.x, t.tail), t.y, t.x, t.tail)

    assert sum(n for name, n in cost(F32, chain).items() if name.startswith("v_cndmask")) == 1


@pytest.mark.parametrize("name", ["ReduceSum", "ReduceMax"])
def test_a_broadcast_reduction_stays_in_registers(name):
    added = cost(F32, lambda t, vf: vf.Duplicate(t.x, getattr(vf, name)(t.x, t.x, t.every)))
    assert sum(n for name, n in added.items() if name.endswith("_dpp")) == 6
    assert added["v_readlane_b32"] == 1
    assert not any(name.startswith("ds_") for name in added)


def test_deinterleaving_takes_two_lane_exchanges():
    assert cost(F16, lambda t, vf: vf.DeInterleave(t.x, t.y, t.x, t.y))["ds_bpermute_b32"] == 2


def test_cse_and_dce_work_on_lowered_registers():
    t = Bench()
    vf = t.vf
    first, second = (vf.Add(t.x, t.y, t.new(), t.every) for _ in range(2))
    with t.b.scf_for(0, t.n):
        vf.Mul(t.z, t.z, t.z, t.every)
    kernel = t.close(first, second)
    pyir.Pipeline("vf-lower,cse,dce").run(kernel, "gfx942")
    assert [count(kernel, name) for name in ("arith.fadd", "arith.fmul", "scf.for", "arith.select")] == [1, 0, 0, 0]


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("example", [vf_softmax, vf_layernorm, vf_online_softmax], ids=lambda module: module.__name__)
def test_the_examples_use_no_scratch_and_no_lds(example, target):
    report = pyir.compile(example.build(), target).report
    assert (report.scratch_bytes, report.spills, report.lds_bytes) == (0, 0, 0)


@pytest.mark.parametrize("target", KINDS_OF_TARGET)
def test_widening_bf16_compiles_whatever_a_thread_holds(target):
    t = Bench(BF16)
    kernel = t.close(t.vf.Cast(t.x, t.vf.RegTensor(), t.every, layout="ONE"), t.vf.Sqrt(t.y, t.y, t.every))
    assert "sqrt" in pyir.compile(kernel, target).asm

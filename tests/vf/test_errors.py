"""The registry entries, and what wrong programs are told by the builder, the verifier and the simulator."""

import re
import types

import numpy as np
import pytest

import pyir
from pyir import BF16, F16, F32, I1, I8, I16, I32, U8, U16, IRBuilder, PtrType

CORE = {
    "vf_scope_enter vf_scope_exit": ("", ""),
    "RegTensor": ("", "dtype"),
    "CreateMask": ("", "pattern dtype"),
    "UpdateMask": ("scalar", "dtype"),
    "Duplicate": ("dst value mask", "mode pos"),
    "LoadAlign": ("dst tile offset mask dst1", "dist post_update data_copy_mode block_stride repeat_stride"),
    "StoreAlign": ("src mask tile offset src1", "dist post_update data_copy_mode block_stride repeat_stride"),
    "Max Add Sub Mul Div": ("src0 src1 dst mask", "mode"),
    "Muls": ("src dst mask scalar", "mode"),
    "Ln": ("src dst mask", "mode"),
    "FusedExpSub": ("src max dst mask", "layout"),
    "Cast": ("src dst mask", "layout round_mode saturate"),
    "DeInterleave": ("src0 src1 dst0 dst1", ""),
    "Select": ("src_true src_false dst mask", ""),
    "MemBar": ("", "mode"),
}
BLOCKS = {"data_copy_mode": "DATA_BLOCK_COPY"}


def test_the_core_ops_have_their_operands_and_attributes_in_order():
    for names, (operands, attributes) in CORE.items():
        for name in names.split():
            entry = pyir.registry.get(f"vf.{name}")
            assert [arg.name for arg in entry.args] == operands.split()
            assert [attr.name for attr in entry.attrs][: len(attributes.split())] == attributes.split()


def test_every_op_operand_and_attribute_is_described():
    entries = [pyir.registry.get(name) for name in pyir.registry.names() if name.startswith("vf.")]
    assert {entry.category for entry in entries} == {"VFOp"}
    assert all(part.description for entry in entries for part in (entry, *entry.args, *entry.attrs))


@pytest.fixture
def t():
    """An open scope: x and y are f32, h is f16, i is i32, k is a full mask, and p has 64 f32 elements."""
    b = IRBuilder("wrong", waves=1)
    vf, p = b.vf, b.param("p", PtrType(F32))
    vf.vf_scope_enter()
    x, y, h, i = (vf.Duplicate(vf.RegTensor(dtype=dtype), 0) for dtype in (F32, F32, F16, I32))
    return types.SimpleNamespace(b=b, vf=vf, p=p, x=x, y=y, h=h, i=i, k=vf.CreateMask(), n=b.param("n", I32))


def test_deduced_types(t):
    assert [str(value.type) for value in (t.vf.RegTensor(), t.vf.Cast(t.x, t.h, t.k), t.k)] == [
        "vreg<f32>",
        "vreg<f16>",
        "vmask",
    ]
    assert t.k.type.element is U16
    assert t.vf.StoreAlign(t.x, t.k, t.p) is None


def assert_blames(error, mistake, message):
    """The message holds the text, and points into the function that made the mistake."""
    assert message in error.message
    assert error.location.file == __file__
    assert error.location.line in {line for _, _, line in mistake.__code__.co_lines()}


def cases(*pairs):
    return pytest.mark.parametrize(("mistake", "message"), pairs, ids=[re.sub(r"\W+", "_", m) for _, m in pairs])


def reg(t, dtype):
    return t.vf.RegTensor(dtype=dtype)


@cases(
    (lambda t: t.vf.Add(t.x, t.h, t.y, t.k), "vf.Add: operand src1 must be vreg<f32> like src0, got vreg<f16>"),
    (lambda t: t.vf.Add(t.x, t.y, t.k), "vf.Add: operand dst must be a register of any dtype but fp8, got vmask"),
    (lambda t: t.vf.Add(t.x, t.y, mask=t.k), "vf.Add: operand dst is missing"),
    (lambda t: t.vf.Add(t.x, 1.0, t.y, t.k), "vf.Add: operand src1 must be a register of any dtype but fp8, got f32"),
    (lambda t: t.vf.Add(t.x, t.y, t.x, t.y), "vf.Add: operand mask must be a mask, got vreg<f32>"),
    (lambda t: t.vf.Add(t.x, t.y, t.x, t.k, mode="merging"), "mode cannot be 'merging'; did you mean 'MERGING'?"),
    (lambda t: t.vf.Ln(t.i, t.i, t.k), "vf.Ln: operand src must be a register of f16, bf16 or f32, got vreg<i32>"),
    (lambda t: t.vf.Muls(t.x, t.x, t.k, t.y), "vf.Muls: operand scalar must be a scalar, got vreg<f32>"),
    (lambda t: t.vf.Duplicate(reg(t, U8), 300), "vf.Duplicate: 300 does not fit u8"),
    (lambda t: t.vf.Duplicate(t.x, 1.0, pos="HIGHEST"), "for a scalar, pos must be LOWEST, got HIGHEST"),
    (lambda t: t.vf.UpdateMask(2.5), "vf.UpdateMask: operand scalar must be an integer scalar, got f32"),
    (lambda t: t.vf.RegTensor(dtype=I1), "vf.RegTensor: a lane must be i8, u8"),
    (lambda t: t.vf.FusedExpSub(t.h, t.h, t.h, t.k), "operand dst must be a register of f32, got vreg<f16>"),
    (lambda t: t.vf.Cast(t.x, t.y, t.k), "vf.Cast: operand dst must have another dtype than src"),
    (lambda t: t.vf.Cast(t.x, t.h, t.k, layout="TWO"), "from f32 to f16, layout must be ZERO or ONE, got TWO"),
    (lambda t: t.vf.Cast(t.x, t.i, t.k, layout="ONE"), "from f32 to i32, layout must be ZERO, got ONE"),
    (lambda t: t.vf.Cast(t.h, t.x, t.k, round_mode="CAST_CEIL"), "round_mode must be CAST_RINT, got CAST_CEIL"),
    (lambda t: t.vf.Cast(t.x, reg(t, BF16), t.k, round_mode="CAST_ODD"), "or CAST_TRUNC, got CAST_ODD"),
    (lambda t: t.vf.Cast(t.h, t.x, t.k, saturate="ON"), "from f16 to f32, saturate must be OFF, got ON"),
    (lambda t: t.vf.Select(t.x, t.h, t.y, t.k), "src_false must be a register of 32-bit lanes like dst, got vreg<f16>"),
    (lambda t: t.vf.Or(t.k, t.x, t.k, t.k), "vf.Or: operand src1 must be vmask like src0, got vreg<f32>"),
    (lambda t: t.vf.Squeeze(t.x, t.x, t.k, gather_mode="STORE_REG"), "STORE_REG and operand spr"),
    (lambda t: t.vf.StoreUnalign(t.x, t.vf.UnalignRegForStore(), t.p), "it takes either a count or spr"),
    (lambda t: t.vf.CreateAddrReg(1, 64, 2), "one to four pairs of an index and a stride, got 3"),
    (lambda t: t.vf.Cast(t.h, reg(t, pyir.F8E4M3), t.k), "fp8 converts only to and from f32"),
    (lambda t: t.vf.Lt(reg(t, pyir.F8E5M2), t.k, t.k, 1.0), "fp8 lanes have no comparisons"),
    (lambda t: t.vf.Move(t.k, t.k, t.k, mode="MERGING"), "vf.Move: for masks, mode must be ZEROING"),
    (lambda t: t.vf.Lt(t.x, t.y, t.y, t.k), "vf.Lt: operand dst must be a mask, got vreg<f32>"),
    (lambda t: t.vf.Lt(t.x, t.y, t.k, t.k, 1.0), "either (src0, src1, dst, mask) or (src0, dst, mask, scalar)"),
    (lambda t: t.vf.ShiftLeft(t.i, reg(t, I8), t.i, t.k), "operand src1 must be a register of 32-bit lanes like src0"),
    (lambda t: t.vf.Pack(t.i, reg(t, U8)), "vf.Pack: operand src must have lanes twice as wide as dst's"),
    (lambda t: t.vf.Unpack(t.h, t.i), "vf.Unpack: operand src must hold integers, got vreg<f16>"),
    (lambda t: t.vf.Interleave(t.x, t.y, t.x, t.y, dtype=F16), "vf.Interleave: only masks take a dtype"),
    (lambda t: t.vf.MaskGenWithRegTensor(t.h, offset=16), "offset must be from 0 to 15, got 16"),
    (lambda t: t.vf.LoadAlign(t.x, t.y), "operand tile must be a global pointer, an LDS buffer or a Cursor"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, dist="US"), "vf.LoadAlign: US takes 8 or 16-bit lanes, got a register of f32"),
    (lambda t: t.vf.LoadAlign(t.k, t.p, dist="BRC"), "for a mask, dist must be NORM, US or DS, got BRC"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, 0, t.k, dist="BRC"), "operand mask is only for a NORM or block-mode load"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, dist="DINTLV_B32"), "operand dst1 is missing: DINTLV takes two registers"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, 8, post_update=True), "operand tile must be b.vf.Cursor(tile, offset)"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, block_stride=2), "without data_copy_mode=DATA_BLOCK_COPY, block_stride"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, block_stride=-1, **BLOCKS), "block_stride must be from 0 to 65535"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, dist="BLK", **BLOCKS), "in block mode, dist must be NORM, got BLK"),
    (lambda t: t.vf.LoadAlign(t.x, t.vf.Cursor(t.p), 8, post_update=True, **BLOCKS), "offset must be left out"),
    (lambda t: t.vf.StoreAlign(t.x, None, t.p), "vf.StoreAlign: operand mask is missing"),
    (lambda t: t.vf.StoreAlign(t.x, t.k, t.p, 0, t.y), "vf.StoreAlign: operand src1 is only for dist=INTLV"),
    (lambda t: t.vf.Load(t.x, t.p, 4), "vf.Load: a stride advances a cursor"),
    (lambda t: t.vf.Store(t.h, t.vf.Cursor(t.p), 3, post_update=True), "the cursor moves by whole f32 elements"),
    (lambda t: t.vf.Gather(reg(t, I16), t.x, t.k, t.p), "for a tile of f32, operand index must have 32-bit lanes"),
    (lambda t: t.vf.Scatter(t.h, t.i, t.k, t.p), "for a tile of f32, operand src must have 32-bit lanes"),
    (lambda t: t.vf.LoadUnalignPre(t.vf.UnalignRegForStore(), t.p), "staging must be what LoadUnalignInit gives"),
    (lambda t: t.vf.ReduceMaxx(t.x, t.x, t.k), "did you mean 'vf.ReduceMax'?"),
    (lambda t: t.x + t.y, "a value of type vreg<f32> has no arithmetic"),
)
def test_the_builder_refuses(t, mistake, message):
    with pytest.raises(pyir.UsageError) as caught:
        mistake(t)
    assert_blames(caught.value, mistake, message)


@cases(
    (lambda t: t.vf.CreateMask(dtype="i4"), "vf.CreateMask: hf8, e8m0 and 4-bit types are"),
    (lambda t: t.vf.Cast(t.x, t.h, t.k, round_mode="CAST_HYBRID"), "for hf8, which is"),
)
def test_what_is_left_for_later_says_so(t, mistake, message):
    with pytest.raises(pyir.UsageError) as caught:
        mistake(t)
    assert_blames(caught.value, mistake, f"{message} not supported yet")


def outside_a_scope(t):
    t.vf.vf_scope_exit()
    t.vf.RegTensor()
    t.vf.vf_scope_enter()


def nested(t):
    with t.vf.scope():
        pass


def closed_in_a_branch(t):
    with t.b.scf_if(t.n > 0):
        t.vf.vf_scope_exit()


def left_open(t):
    t.vf.vf_scope_exit()
    with t.b.scf_for(0, t.n):
        t.vf.vf_scope_enter()
    t.vf.vf_scope_enter()


def from_an_earlier_scope(t):
    t.vf.vf_scope_exit()
    t.vf.vf_scope_enter()
    t.vf.Duplicate(t.x, 0.0)


def divergent(t):
    with t.b.scf_if(t.b.thread_id_x() < 5):
        t.vf.Neg(t.x, t.x, t.k)


def returns(t):
    with t.b.scf_if(t.n > 0):
        t.b.ret()


def writes_readonly(t):
    t.vf.StoreAlign(t.x, t.k, t.vf.Cursor(t.b.param("q", PtrType(F32), readonly=True)))


@cases(
    (outside_a_scope, "vf.RegTensor: it must stand inside `with b.vf.scope():`"),
    (nested, "vf.vf_scope_enter: scopes cannot nest"),
    (closed_in_a_branch, "vf.vf_scope_exit: no scope was opened in this"),
    (left_open, "vf.vf_scope_enter: the scope must be closed"),
    (from_an_earlier_scope, "vf.Duplicate: operand dst died at the end of the scope from"),
    (divergent, "vf.Neg: the whole wave must run it, but its lanes part at scf.if"),
    (returns, "gpu.return: it cannot stand inside the VF scope"),
    (writes_readonly, "vf.StoreAlign: it writes 'q', which is declared readonly"),
    (lambda t: t.b.sync(), "gpu.barrier: it cannot stand inside the VF scope"),
    (lambda t: t.vf.UpdateMask(t.b.thread_id_x()), "vf.UpdateMask: operand scalar must be the same in every lane"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, t.b.lane_id() * 8), "operand offset must be the same in every lane of a wave"),
    (lambda t: t.vf.DeInterleave(t.x, t.y, t.x, t.vf.Neg(t.x, t.x, t.k)), "dst1 must be another variable than dst0"),
    (lambda t: t.vf.StoreUnalign(t.x, t.vf.UnalignRegForStore(), t.vf.Cursor(t.p), 3), "no StoreUnalignPost flushes"),
)
def test_the_verifier_refuses(t, mistake, message):
    mistake(t)
    t.vf.vf_scope_exit()
    with pytest.raises(pyir.VerifyError) as caught:
        pyir.compile(t.b.kernel)
    (finding,) = caught.value.diagnostics
    assert_blames(finding, mistake, message)


def test_a_block_must_be_whole_waves():
    b = IRBuilder("ragged", block_size=96)
    with b.vf.scope():
        pass
    pyir.verify(b.kernel, "gfx1100")
    with pytest.raises(pyir.VerifyError, match="whole waves, but it has 96 threads and a wave of gfx942 has 64"):
        pyir.verify(b.kernel, "gfx942")


def written_in_a_loop_of_no_trips(t):
    late = t.vf.RegTensor()
    with t.b.scf_for(0, t.n):
        t.vf.Duplicate(late, 1.0)
    t.vf.Add(t.x, late, t.x, t.k)


def no_mem_bar(t):
    t.vf.StoreAlign(t.x, t.k, t.p)
    t.vf.LoadAlign(t.x, t.p, 9, dist="BRC")


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@cases(
    (lambda t: t.vf.Abs(t.vf.Move(t.vf.RegTensor(), t.x), t.x, t.k), "vf.Abs reads its operand src before"),
    (written_in_a_loop_of_no_trips, "vf.Add reads its operand src1 before anything has written it"),
    (lambda t: t.vf.Neg(t.x, t.x, t.vf.MaskReg()), "vf.Neg reads its operand mask before"),
    (lambda t: t.vf.Move(t.x, t.vf.RegTensor(), t.vf.UpdateMask(63)), "vf.Move reads its operand dst before"),
    (lambda t: t.vf.LoadUnalign(t.vf.LoadUnalignInit(), t.x, t.p), "comes before any LoadUnalignPre"),
    (lambda t: t.vf.LoadAlign(t.x, t.p, t.n + 4), "vf.LoadAlign needs a multiple of 32 bytes, but its offset is 16"),
    (lambda t: t.vf.StoreAlign(t.x, t.k, t.p, 8), "out of bounds"),
    (lambda t: t.vf.Gather(t.vf.Duplicate(t.i, 64), t.x, t.k, t.p), "out of bounds: index 64 of 'p', which has 64"),
    (lambda t: t.vf.Div(t.i, t.i, t.i, t.k), "division of 0 by zero"),
    (lambda t: t.vf.ShiftLeft(t.i, t.i, t.k, t.n - 1), "vf.ShiftLeft shifts by -1, but a count must not be negative"),
    (lambda t: t.vf.ShiftRight(t.i, t.vf.Duplicate(t.i, -2), t.i, t.k), "vf.ShiftRight shifts by -2"),
    (lambda t: t.vf.Store(t.x, t.p, t.n + 65), "vf.Store cannot store 65 of 64 lanes"),
    (no_mem_bar, "race: this read of element"),
)
def test_the_simulator_reports(t, mistake, message, target):
    mistake(t)
    t.vf.vf_scope_exit()
    with pytest.raises(pyir.SimulationError) as caught:
        pyir.launch(t.b.kernel, 1, [np.zeros(64, np.float32), 0], target=target)
    assert_blames(caught.value, mistake, message)

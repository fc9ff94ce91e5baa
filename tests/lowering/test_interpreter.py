"""The interpreter itself, on text written by hand: each of its checks can fail."""

import numpy as np
import pytest

import pyir
from pyir.testing.llvm import NoModel, execute, machine

T = np.arange(32)
STORE = """
%cell = getelementptr i32, ptr addrspace(1) %out, i32 %t
store i32 %r, ptr addrspace(1) %cell, align 4
ret void"""
SHUFFLE = "call i32 @llvm.nvvm.shfl.sync"
LOW_HALF = "%low = icmp ult i32 %t, 16; br i1 %low, label %a, label %b; a:"


def run(body, target="sm_90"):
    """`%r` in each of 32 threads. Semicolons part the lines of `body`."""
    text = f"""@lds = internal addrspace(3) global [16 x i8] poison, align 16
define void @k(ptr addrspace(1) %out, ptr addrspace(1) readonly %in) {{
entry:
%t = call i32 @llvm.{"nvvm.read.ptx.sreg.tid" if target == "sm_90" else "amdgcn.workitem.id"}.x()
{body.replace(";", chr(10))}{STORE}
}}"""
    out = np.zeros(32, np.int32)
    execute(text, pyir.TARGETS[target], [1], 32, [out, np.arange(4, dtype=np.int32)])
    return out


@pytest.mark.parametrize(
    "instruction",
    [
        "add nsw i32 %t, 2147483617",
        "sub nuw i32 30, %t",
        "mul nsw i32 %t, 69273667",
        "shl nsw i32 %t, 27",
        "shl i32 1, 32",
        "lshr exact i32 %t, 1",
        "udiv exact i32 %t, 2",
        "or disjoint i32 %t, 16",
        "zext nneg i8 -1 to i32",
        "fptosi float 0x41E0000000000000 to i32",
        "call range(i32 0, 31) i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
        "call i32 @llvm.cttz.i32(i32 %t, i1 true)",
        "extractelement <2 x i32> <i32 1, i32 2>, i32 %t",
        "load i32, ptr addrspace(3) @lds, align 4",
    ],
)
def test_poison_is_reported_where_it_is_stored_and_harmless_where_it_is_dropped(instruction):
    with pytest.raises(pyir.SimulationError, match="the value is poison") as error:
        run(f"%p = {instruction}; %r = xor i32 %p, 1")
    assert f"from `%p = {instruction}`" in error.value.message
    np.testing.assert_array_equal(run(f"%p = {instruction}; %r = select i1 false, i32 %p, i32 %t"), T)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%p = getelementptr i32, ptr addrspace(1) %in, i32 4; %r = load i32, ptr addrspace(1) %p", "outside the 16"),
        ("%p = getelementptr i32, ptr addrspace(1) %in, i32 -1; %r = load i32, ptr addrspace(1) %p", "outside the 16"),
        ("%p = getelementptr i32, ptr addrspace(1) %in, i32 1; %r = load i32, ptr addrspace(1) %p, align 8", "aligned"),
        ("%p = getelementptr inbounds i8, ptr addrspace(1) %in, i32 17; %r = load i32, ptr addrspace(1) %p", "poison"),
        ("store i32 0, ptr addrspace(1) %in", "%in is declared readonly"),
        ("%r = sdiv i32 1, %t", "divides by zero"),
        ("br i1 poison, label %a, label %a; a:", "the condition is poison"),
        ("br label %a; a:; br i1 true, label %a, label %b; b:", "has not ended"),
        (f"%r = {SHUFFLE}.idx.i32(i32 65535, i32 %t, i32 0, i32 31)", r"leaves out the thread itself .*thread 16"),
        (f"%own = shl i32 1, %t; %r = {SHUFFLE}.bfly.i32(i32 %own, i32 %t, i32 1, i32 31)", "the value is poison"),
        (
            f"{LOW_HALF}; call void @llvm.nvvm.bar.warp.sync(i32 -1); br label %b; b:;"
            f"%r = {SHUFFLE}.bfly.i32(i32 -1, i32 %t, i32 1, i32 31)",
            "waits for ever",
        ),
    ],
)
def test_faults_are_named(body, message, monkeypatch):
    monkeypatch.setattr(machine, "MAX_STEPS", 100)
    with pytest.raises(pyir.SimulationError, match=message):
        run(body)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%r = call i32 @llvm.bswap.i32(i32 %t)", T << 24),
        ("%r = call i32 @llvm.bitreverse.i32(i32 6)", 0x60000000),
        ("%r = call i32 @llvm.ctlz.i32(i32 %t, i1 false)", [32 - int(t).bit_length() for t in T]),
        ("%r = call i32 @llvm.fshl.i32(i32 1, i32 -2147483648, i32 %t)", [(3 << 31 << t >> 32) for t in T.tolist()]),
        ("%r = call i32 @llvm.fshr.i32(i32 1, i32 -2147483648, i32 %t)", [(3 << 31 >> t) for t in T.tolist()]),
        ("%r = call i32 @llvm.uadd.sat.i32(i32 -9, i32 %t)", np.minimum(T - 9, -1)),
        ("%r = call i32 @llvm.usub.sat.i32(i32 %t, i32 9)", np.maximum(T - 9, 0)),
        ("%n = sub i32 0, %t; %r = call i32 @llvm.abs.i32(i32 %n, i1 false)", T),
        ("%n = trunc i32 %t to i3; %r = sext i3 %n to i32", (T + 4) % 8 - 4),
        ("%n = bitcast <4 x i1> <i1 true, i1 true, i1 false, i1 true> to i4; %r = zext i4 %n to i32", 0b1011),
        ("%n = fadd half 0xH3C00, 2.5; %r = fptoui half %n to i32", 3),
        ("%n = sitofp i32 16842753 to bfloat; %r = fptosi bfloat %n to i32", 2**24 + 2**17),  # twice would give 2**24
        ("%r = atomicrmw umax ptr addrspace(1) %out, i32 %t monotonic", np.maximum(T - 1, 0)),
        (f"%r = {SHUFFLE}.down.i32(i32 -1, i32 %t, i32 3, i32 6175)", np.where(T % 8 < 5, T + 3, T)),
        (f"%r = {SHUFFLE}.up.i32(i32 -1, i32 %t, i32 3, i32 0)", np.where(T >= 3, T - 3, T)),
        (f"{LOW_HALF}; ret void; b:; %r = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 true)", -65536 * (T >= 16)),
    ],
)
def test_what_users_may_write_and_no_built_in_op_does(body, expected):
    np.testing.assert_array_equal(run(body), np.broadcast_to(expected, 32).astype(np.int32))


def test_amd_lanes_meet_again_after_a_loop():
    loop = "br label %a; a:; %i = phi i32 [0, %entry], [%j, %a]; %j = add i32 %i, 1; %more = icmp ult i32 %i, %t"
    vote = "%r = call i32 @llvm.amdgcn.ballot.i32(i1 true)"
    assert (run(f"{loop}; br i1 %more, label %a, label %b; b:; {vote}", "gfx1100") == -1).all()
    np.testing.assert_array_equal(run(f"{loop}; {vote}; br i1 %more, label %a, label %b; b:", "gfx1100"), -1 << T)


@pytest.mark.parametrize(
    "body",
    [
        '%r = call i32 asm "mov.b32 $0, 1", "=r"()',
        "%r = trunc i128 1 to i32",
        "switch i32 %t, label %entry []",
        "%p = getelementptr <2 x i32>, ptr addrspace(1) %in, i32 0, i32 1",
        "%p = getelementptr [2 x i32], ptr addrspace(1) %in, i32 0, i32 1",
        "%c = fcmp true float 1.0, 2.0",
        "%r = atomicrmw nand ptr addrspace(1) %out, i32 %t monotonic",
    ],
)
def test_what_has_no_model_is_refused(body):
    with pytest.raises(NoModel):
        run(body)

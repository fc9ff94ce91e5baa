import hashlib
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pyir
from examples import argmax, layernorm, rmsnorm, softmax
from pyir import F32, I32, IRBuilder, PtrType
from pyir.codegen.elf import read_metadata
from tests.support import hoarder
from tests.targets import AMD_KINDS, KINDS_OF_TARGET

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("target", KINDS_OF_TARGET)
@pytest.mark.parametrize("example", [rmsnorm, layernorm, softmax, argmax], ids=lambda module: module.__name__)
def test_the_examples_compile_for_every_target(example, target):
    kernel = example.build()
    text, binary = str(kernel), pyir.compile(kernel, target=target)
    assert str(kernel) == text
    if target in AMD_KINDS:
        (described,) = read_metadata(binary.hsaco)["amdhsa.kernels"]
        assert (described[".name"], described[".wavefront_size"]) == (kernel.name, binary.target.wave_size)
        assert (binary.report.scratch_bytes, binary.report.opcodes["ds_bpermute_b32"]) == (0, 0)
    else:
        assert f".target {target}" in binary.ptx and f".entry {kernel.name}(" in binary.ptx


@pytest.mark.parametrize(("fast_math", "instructions", "vgprs"), [(False, 153, 36), (True, 149, 34)])
def test_rmsnorm_is_no_larger_than_tritons(fast_math, instructions, vgprs):
    """The bounds are Triton 3.9's counts in benchmarks/rmsnorm.py."""
    report = pyir.compile(rmsnorm.build(), "gfx942", fast_math=fast_math).report
    assert report.instructions <= instructions and report.vgprs <= vgprs
    memory = {
        opcode: n
        for opcode, n in report.opcodes.items()
        if re.match("global|flat|buffer|scratch|ds_|s_barrier", opcode)
    }
    assert memory == {
        "global_load_dwordx4": 4,
        "global_store_dwordx4": 2,
        "ds_write_b32": 1,
        "ds_read_b128": 1,
        "s_barrier": 1,
    }


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "sm_90"])
def test_contraction_is_opt_in(target):
    b = IRBuilder("axpy")
    p, t = b.param("p", PtrType(F32)), b.thread_id_x()
    b.global_store(p, t, b.global_load_f32(p, t) * b.param("a", F32) + b.param("c", F32))
    assert ["fma" in pyir.compile(b.kernel, target, fast_math=flag).asm for flag in (False, True)] == [False, True]


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("vectors", "block_size", "lds_words"), [(1, 256, 0), (30, 256, 0), (1, 256, 6000), (1, 64, 16000)]
)
def test_occupancy_is_what_llvm_computes(target, vectors, block_size, lds_words):
    binary = pyir.compile(hoarder(vectors, 4 * lds_words, block_size), target)
    assert binary.report.occupancy == int(re.search(r"; Occupancy: (\d+)", binary.asm)[1])


def test_a_spill_warns_at_the_users_line():
    with pytest.warns(pyir.SpillWarning, match="hoarder spills") as caught:
        report = pyir.compile(hoarder(40, block_size=1024)).report
    assert report.spills > 0 and report.scratch_bytes > 0 and caught[0].filename == __file__


def test_the_same_bytes_in_every_process_thread_and_pickle():
    def digest(binary):
        return hashlib.sha256(binary.image).hexdigest()

    script = "import hashlib, pyir; from examples import softmax\n"
    script += "print(hashlib.sha256(pyir.compile(softmax.build()).image).hexdigest())"
    environment = {**os.environ, "PYTHONHASHSEED": "123"}
    elsewhere = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment, text=True).strip()
    with ThreadPoolExecutor(3) as pool:
        binaries = list(pool.map(pyir.compile, [softmax.build() for _ in range(3)]))
    copy = pickle.loads(pickle.dumps(binaries[0]))
    assert {digest(binary) for binary in [*binaries, copy]} == {elsewhere}
    assert str(copy.report) == str(binaries[0].report)


@pytest.mark.parametrize("name", ['x") { ret void } ;', "llvm.trap", "0", "_", "größe", "lds$0", "v0", "add", "sin"])
def test_any_kernel_name_is_safe(each_wave_size, name):
    b = IRBuilder(name, block_size=1)
    b.global_store(b.param("größe", PtrType(I32)), 0, 7)
    for target in ("gfx942", "sm_90"):
        assert re.fullmatch(r"[A-Za-z_]\w*", pyir.compile(b.kernel, target).symbol, re.ASCII)
    cell = np.zeros(1, np.int32)
    each_wave_size.launch(pyir.parse(str(b.kernel)), 1, [cell])
    assert cell[0] == 7


def test_importing_pyir_loads_no_heavy_library():
    script = "import sys, pyir; print([m for m in ('llvmlite', 'typer', 'rich', 'torch') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "[]\n"


def handing_on(**promises):
    """Each wave reads its cell, writes the next wave's, and reads its own again."""
    b = IRBuilder("hand_on", waves=4)
    cells = b.param("cells", PtrType(I32), **promises)
    out, wave = b.param("out", PtrType(I32), noalias=True), b.wave_id()
    before = b.global_load(cells, wave)
    b.sync()
    b.global_store(cells, wave + 1, before + 10, mask=b.cmp_eq(b.lane_id(), 0))
    b.sync()
    b.global_store(out, wave, before * 100 + b.global_load(cells, wave), mask=b.cmp_eq(b.lane_id(), 0))
    return b.kernel


@pytest.mark.parametrize("noalias", [False, True])
def test_a_barrier_shows_what_other_waves_wrote_to_global_memory(device, noalias):
    out = np.zeros(4, np.int32)
    device.launch(handing_on(noalias=noalias), 1, [np.arange(1, 6, dtype=np.int32), out])
    assert out.tolist() == [101, 211, 312, 413]


@pytest.mark.parametrize("noalias", [False, True])
@pytest.mark.parametrize(("target", "load"), [("sm_90", "ld.global.b32"), ("gfx942", "global_load")])
def test_a_load_after_a_barrier_is_neither_reused_nor_served_by_the_scalar_cache(target, load, noalias):
    assembly = pyir.compile(handing_on(noalias=noalias), target).asm
    assert load in re.split(r"bar\.sync|s_barrier", assembly)[-1]


def leaving_by_turns():
    """In trip i, the threads with t % 4 == i vote and end."""
    b = IRBuilder("by_turns", block_size=32)
    t, out = b.thread_id_x(), b.param("out", PtrType(pyir.I64))
    loop = b.scf_for_iter(0, b.param("trips", I32), 1, [("turn", 0)])
    with loop as (_, (turn,)):
        with b.scf_if(b.cmp_eq(t & 3, turn)):
            b.global_store(out, t, b.ballot(t >= 0))
            b.ret()
        b.scf_yield(turn + 1)
    return b.kernel


def test_lanes_that_end_in_different_trips_vote_apart(device):
    out = np.zeros(32, np.int64)
    device.launch(leaving_by_turns(), 1, [out, 4])
    np.testing.assert_array_equal(out, 0x11111111 << np.arange(32) % 4)


@pytest.mark.parametrize("target", AMD_KINDS)
def test_code_before_a_return_stays_in_its_loop(target):
    blocks = re.split(r"^(?=\.LBB|; %bb)", pyir.compile(leaving_by_turns(), target).asm, flags=re.MULTILINE)
    (storing,) = (block for block in blocks if "global_store" in block)
    assert "Loop" in storing


def test_fast_math_reaches_an_expansion_inside_a_repeat():
    plain, repeated = (pyir.compile(softmax.build(), pipeline=p, fast_math=True) for p in ("expand", "repeat(expand)"))
    assert repeated.image == plain.image != pyir.compile(softmax.build(), pipeline="expand").image

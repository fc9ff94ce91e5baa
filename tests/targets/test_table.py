"""The built-in targets, against LLVM and NVIDIA's assembler, and the targets that users add."""

import multiprocessing
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import attrs
import numpy as np
import pytest

import pyir
from examples import rmsnorm
from pyir import I8, I32, REGISTER_OP, Arg, IRBuilder, PtrType
from pyir.helpers import gemm
from pyir.targets import get_target, target_for_gpu
from tests.support import hoarder
from tests.targets import KINDS_OF_TARGET
from tests.tile.kernels import gemm as tile_gemm


@pytest.mark.parametrize("target", pyir.TARGETS)
def test_every_target_compiles(target, tmp_path):
    for kernel in (rmsnorm.build(), gemm.build(32, 64, target=target, tile=(32, 32, 32)).kernel):
        binary = pyir.compile(kernel, target)
        if target.startswith("gfx"):
            assert f"amdgcn-amd-amdhsa--{target}".encode() in binary.hsaco
            continue
        assert f".target {target}\n" in binary.ptx
        if shutil.which("ptxas"):
            (tmp_path / "k.ptx").write_text(binary.ptx)
            subprocess.run(["ptxas", f"-arch={target}", "k.ptx"], cwd=tmp_path, check=True)


def test_the_kinds_that_tests_repeat_for_stand_for_every_target():
    def kind(name):
        target = pyir.TARGETS[name]
        backend = attrs.evolve(target.backend, llvm_features="", optional_features=())
        # sm_90 stands for the later GPUs in these, and sm_89 in all else.
        features = target.features - {"stmatrix", "early-launch"}
        return features, backend, target.intrinsics, target.hardware, target.workarounds, target.tuning

    assert set(map(kind, pyir.TARGETS)) == set(map(kind, KINDS_OF_TARGET))


@pytest.mark.parametrize("target", [name for name in pyir.TARGETS if name.startswith("gfx")])
def test_register_files_are_as_large_as_llvm_has_them(target):
    for vectors in (24, 30):
        binary = pyir.compile(hoarder(vectors), target)
        assert binary.report.occupancy == int(re.search(r"; Occupancy: (\d+)", binary.asm)[1])
    assert binary.report.occupancy < binary.target.waves_per_simd


@pytest.mark.parametrize(
    ("target", "lds_bytes", "block_size", "blocks"),
    [
        ("gfx90a", 21504, 256, 3),  # 42 granules of 512 bytes, of 128
        ("gfx90a", 21520, 256, 2),
        ("gfx942", 21520, 256, 2),
        ("gfx950", 32000, 256, 5),  # 25 granules of 1280, of 128
        ("gfx950", 32768, 256, 4),
        ("gfx1100", 25600, 128, 5),  # 25 granules of 1024, of 128
        ("gfx1100", 25616, 128, 4),
        ("gfx1201", 25616, 128, 4),
    ],
)
def test_occupancy_counts_lds_in_granules(target, lds_bytes, block_size, blocks):
    """Each block has one wave for each of the four SIMDs."""
    assert pyir.compile(hoarder(1, lds_bytes, block_size), target).report.occupancy == blocks


@pytest.mark.parametrize(
    ("target", "kib"), [("sm_80", 163), ("sm_86", 99), ("sm_89", 99), ("sm_100", 227), ("sm_120", 99)]
)
def test_a_block_gets_the_shared_memory_that_its_gpu_has(target, kib):
    assert pyir.compile(hoarder(1, kib << 10), target).dynamic_lds == kib << 10
    with pytest.raises(pyir.VerifyError, match=f"{target} has {kib << 10}"):
        pyir.compile(hoarder(1, (kib << 10) + 16), target)


def test_which_code_a_gpu_runs():
    gpus = ["gfx1102", "gfx1030", "sm_75", "sm_86", "sm_87", "sm_103", "sm_121"]
    chosen = ["gfx1102", "None", "None", "sm_86", "sm_86", "sm_100", "sm_120"]
    assert [str(target_for_gpu(gpu)) for gpu in gpus] == chosen
    running = [name for name, target in pyir.TARGETS.items() if target.runs_on_gpu("sm_100")]
    assert running == ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100"]


def test_a_registered_target_works_everywhere(scratch_registry):
    target = pyir.register_target("gfx1103", like="gfx1102", features={"rdna", "gfx11", "apu"}, gemm_tile=[64, 64, 32])
    assert get_target("gfx1103") is target is target_for_gpu("gfx1103")
    assert pickle.loads(pickle.dumps(target)) == target and target.vgprs_per_simd == 1024
    assert str(gemm.default_tile("gfx1103")) == "64x64x32"
    a = np.arange(12, dtype=np.float16).reshape(3, 4)
    np.testing.assert_array_equal(pyir.kernels.gemm(a, a, target="gfx1103"), a @ a.T)

    REGISTER_OP("my.only_apu", args=[Arg("x")], pure=True, targets="apu")(lambda x: x).expand(lambda b, x: x)
    b = IRBuilder("tagged")
    b.global_store(b.param("p", PtrType(I32)), 0, b.my.only_apu(b.block_id_x()))
    assert b"--gfx1103" in pyir.compile(b.kernel, "gfx1103").hsaco
    with pytest.raises(pyir.VerifyError, match="gfx1102 lacks"):
        pyir.compile(b.kernel, "gfx1102")

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as knows_no_such_target:
        (compiled,) = pyir.compile_many(hoarder(), "gfx1103", knows_no_such_target)
    assert compiled.result().image == pyir.compile(hoarder(), target).image


def test_the_command_takes_a_target_from_a_loaded_file(tmp_path):
    (tmp_path / "mine.py").write_text("import pyir\npyir.register_target('sm_87', like='sm_80')")
    pyir.save(hoarder(), tmp_path / "k.pyir")
    command = [sys.executable, "-m", "pyir", "compile", "-t", "sm_87", "--emit", "ptx", "--load", tmp_path / "mine.py"]
    assert ".target sm_87" in subprocess.check_output([*command, tmp_path / "k.pyir"], text=True)


def test_a_name_of_ones_own_keeps_the_processor(scratch_registry):
    small = pyir.register_target("small", like="sm_90", lds_bytes=1024)
    assert pyir.register_target("small", like="sm_90", lds_bytes=1024) is small
    assert ".target sm_90" in pyir.compile(hoarder(), "small").ptx
    assert small.runs_on_gpu("sm_100") and target_for_gpu("sm_90").name == "sm_90" and small.has("sm_90")
    with pytest.raises(pyir.VerifyError, match="small has 1024"):
        pyir.compile(hoarder(1, 2048), "small")


@pytest.mark.parametrize(
    ("name", "like", "version"),
    [
        ("sm_89", "sm_89", 8.1),
        ("sm_100", "sm_100", 8.6),
        ("sm_120", "sm_120", 8.7),
        ("sm_90a", "sm_90", 8.0),
        ("sm_121", "sm_120", 8.8),
    ],
)
def test_the_ptx_version_follows_the_processor(scratch_registry, name, like, version):
    assert f".version {version}\n.target {name}\n" in pyir.compile(hoarder(), pyir.register_target(name, like=like)).ptx


@pytest.mark.parametrize(("name", "version"), [("sm_90a", 8.4), ("sm_100", 8.6), ("sm_120", 8.7), ("sm_103", 8.8)])
def test_an_op_raises_the_ptx_version_and_never_lowers_it(scratch_registry, name, version):
    target = pyir.TARGETS.get(name) or pyir.register_target(name, like="sm_90")
    product = tile_gemm(32, 32, 32, tile=(32, 32, 32), dtype=pyir.F8E4M3, waves=1)
    ptx = pyir.compile(product, target).ptx
    assert f".version {version}\n" in ptx and "e4m3.e4m3" in ptx


@pytest.mark.parametrize(("name", "like"), [("gfx9999", "gfx942"), ("sm_999", "sm_90")])
def test_a_processor_that_llvm_lacks_is_refused(scratch_registry, name, like):
    pyir.register_target(name, like=like)
    for _ in range(2):
        with pytest.raises(pyir.CompileError, match=f"does not know the processor '{name}'"):
            pyir.compile(hoarder(), name)


@pytest.mark.parametrize(
    ("name", "facts", "message"),
    [
        ("gfx1103", {"like": "gfx11O2"}, "did you mean 'gfx1102'"),
        ("gfx 1103", {}, "a target's name is"),
        (1103, {}, "a target's name is"),
        ("gfx1100", {}, "already registered"),
        ("rdna", {}, "a group of targets"),
        ("sm_87", {}, "cannot be like gfx1102"),
        ("gfx1103", {"lds_byte": 1024}, "did you mean 'lds_bytes'"),
        ("gfx1103", {"lds_bytes": "64K"}, "lds_bytes must be"),
        ("gfx1103", {"lds_bytes": 1 << 20}, "more than shared_lds_bytes"),
        ("gfx1103", {"vgpr_granule": 0}, "vgpr_granule must be"),
        ("gfx1103", {"features": "rdna"}, "features must be"),
        ("gfx1103", {"max_grid": (1, 2)}, "max_grid must be"),
        ("gfx1103", {"late_weights": 1}, "late_weights must be"),
        ("gfx1103", {"wave_size": 64}, "wave_size cannot change"),
    ],
)
def test_bad_names_and_facts_are_refused(scratch_registry, name, facts, message):
    before = dict(pyir.TARGETS)
    with pytest.raises(pyir.UsageError, match=message) as caught:
        pyir.register_target(name, **{"like": "gfx1102", **facts})
    assert caught.value.location.file == __file__ and before == pyir.TARGETS


def test_a_target_built_by_hand_needs_only_the_first_facts():
    target = pyir.Target("gfx1103", "amd", 32, 65536, frozenset({"rdna", "gfx11"}))
    b = IRBuilder("by_hand", block_size=32)
    t = b.thread_id_x()
    b.global_store(b.param("p", PtrType(I8)), t, b.cast(b.warp_shuffle_xor(t, 16), I8))
    out = np.zeros(32, np.int8)
    pyir.launch(b.kernel, 1, [out], target=target)
    np.testing.assert_array_equal(out, np.arange(32) ^ 16)
    assert "v_permlanex16" in pyir.compile(b.kernel, target).asm


def storing_lane_ids():
    b = IRBuilder("lanes")
    b.global_store(b.param("p", PtrType(I32)), b.thread_id_x(), b.lane_id())
    return b.kernel


@pytest.mark.parametrize(
    ("name", "like", "facts"),
    [
        ("gfx1030", "gfx942", {}),
        ("wide", "gfx1100", {"llvm_features": "+wavefrontsize64"}),
        ("narrow", "gfx942", {"llvm_features": "+wavefrontsize32"}),
    ],
)
def test_code_for_another_wave_size_is_refused(scratch_registry, name, like, facts):
    with pytest.raises(pyir.CompileError, match=f"{name} has waves of {get_target(like).wave_size}, but LLVM"):
        pyir.compile(storing_lane_ids(), pyir.register_target(name, like=like, **facts))


def test_a_gemm_needs_a_matrix_instruction(scratch_registry):
    target = pyir.register_target("gfx1030", like="gfx1102", features=["rdna"], lds_bytes=np.int64(64 << 10))
    with pytest.raises(pyir.UsageError, match="gfx1030 has no matrix instruction for f16"):
        gemm.build(96, 200, target=target)


def test_a_crash_of_llvm_is_not_told_in_the_words_of_an_earlier_failure(scratch_registry):
    with pytest.raises(pyir.CompileError, match="gfx9999"):
        pyir.compile(storing_lane_ids(), pyir.register_target("gfx9999", like="gfx942"))
    b = IRBuilder("rows")
    b.global_store(b.param("p", PtrType(I32)), 0, b.amdgcn.permlanex16(b.thread_id_x()))
    with pytest.raises(pyir.CompileError, match="Cannot select") as caught:
        pyir.compile(b.kernel, pyir.register_target("mixed", like="gfx942", features=["rdna"]))
    assert "gfx9999" not in caught.value.message

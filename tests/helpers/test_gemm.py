"""`gemm.build`. Small integers make every sum exact, so results compare by value with no tolerance."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyir
from pyir import BF16, F16, F32, I32
from pyir.helpers import fuse, gemm
from pyir.helpers.gemm import Tile
from pyir.helpers.preshuffle import PreshuffleBSpec, preshuffle
from tests.targets import AMD_KINDS, whole_sums

RAW_SUMS = fuse.FusedEpilogue([], F32)
GUARD = 64


def integers(rng, shape, dtype):
    return rng.integers(-4, 5, shape).astype(dtype.dtype)


def check(device, m, n, k, dtype=F16, **options):
    rng = np.random.default_rng([m, n, k])
    a, b, c = integers(rng, (m, k), dtype), integers(rng, (n, k), dtype), np.full(m * n + GUARD, np.nan, np.float32)
    plan = gemm.build(n, k, dtype, target=device.target, epilogue=RAW_SUMS, **options)
    spec = options.get("preshuffle")
    device.launch(plan.kernel, plan.grid(m), [a, preshuffle(b, spec) if spec else b, c, m])
    np.testing.assert_array_equal(
        whole_sums(device, c[:-GUARD].reshape(m, n)), a.astype(np.float64) @ b.astype(np.float64).T
    )
    assert np.isnan(c[-GUARD:]).all()


def test_ragged_shapes_with_default_tiles(each_target):
    check(each_target, 129, 264, 328, BF16)


@pytest.mark.parametrize("shape", [(1, 1, 1), (17, 33, 65)], ids=str)
def test_odd_shapes(device, shape):
    check(device, *shape)


def test_every_atom(each_target):
    for atom in gemm.atoms_for(each_target.target):
        check(each_target, 70, 72, 104, atom.dtype, tile=Tile(64, 64, 32, (2, 2), atom=atom.name))


@pytest.mark.parametrize(
    "tile",
    [
        Tile(16, 16, 32),
        Tile(16, 64, 128, stages=1),
        Tile(128, 16, 32, stages=2),
        Tile(32, 32, 64, (1, 1), stages=4),
        Tile(64, 64, 32, (4, 4), stages=3),
        Tile(48, 80, 48, waves=2),
    ],
    ids=str,
)
def test_tiles(each_wave_size, tile):
    check(each_wave_size, 150, 88, 328, tile=tile)


@pytest.mark.parametrize(("atom", "waves"), [("mfma_f32_16x16x16_f16", (4, 1)), ("mfma_f32_32x32x8_f16", (1, 2))])
def test_a_tiles_atom_and_waves_are_used(atom, waves):
    plan = gemm.build(64, 64, tile=Tile(64, 64, 32, waves, atom=atom))
    assert (plan.tile.atom.name, plan.tile.waves, plan.kernel.block_size) == (atom, waves, 64 * waves[0] * waves[1])
    opcodes = pyir.compile(plan.kernel, plan.target).report.opcodes
    assert [opcode for opcode in opcodes if "mfma" in opcode] == [f"v_{atom}"]


def test_default_tiles_shrink_with_the_problem():
    sizes = [(4096, 4096, 4096), (1024, 1024, 1024), (16, 2**16, 4096), (1, 1, 1)]
    tiles = [str(gemm.default_tile("gfx942", m=m, n=n, k=k)) for m, n, k in sizes]
    assert tiles == ["128x128x64", "64x64x64", "32x128x64", "32x32x32"]


def test_no_columns_to_sum_gives_zeros(each_wave_size):
    check(each_wave_size, 3, 5, 0)


def test_more_rows_of_tiles_than_run_together(each_wave_size):
    check(each_wave_size, 16 * 19 + 1, 40, 32, tile=(16, 16, 32))


@pytest.mark.parametrize(("block_n", "block_k"), [(16, 8), (48, 32), (8, 80), (3, 20), (96, 160), (1, 5)])
def test_preshuffled_weights(each_wave_size, block_n, block_k):
    check(each_wave_size, 9, 96, 160, preshuffle=PreshuffleBSpec(block_n, block_k, 2), tile=(32, 64, 64))


@settings(max_examples=8)
@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70), st.integers(1, 200)),
    sizes=st.tuples(*[st.sampled_from([16, 32, 64])] * 3),
    stages=st.integers(1, 4),
)
def test_any_shape(each_wave_size, shape, sizes, stages):
    check(each_wave_size, *shape, tile=Tile(*sizes, stages=stages))


def test_one_kernel_serves_every_m(each_wave_size):
    rng = np.random.default_rng(0)
    plan, b = gemm.build(24, 40, target=each_wave_size.target, tile=(32, 32, 32)), integers(rng, (24, 40), F16)
    for m in (0, 1, 32, 33):
        a, c = integers(rng, (m, 40), F16), np.zeros((m, 24), np.float16)
        each_wave_size.launch(plan.kernel, plan.grid(m), [a, b, c, m])
        np.testing.assert_array_equal(whole_sums(each_wave_size, c), a.astype(np.float64) @ b.astype(np.float64).T)


@pytest.mark.parametrize("k", [65, 72])
def test_nan_and_infinity_stay_in_their_own_row_and_column(each_wave_size, k):
    a, b = np.ones((5, k), BF16.dtype), np.ones((7, k), BF16.dtype)
    a[4, -1], a[1, 0], b[6, -1] = np.inf, np.nan, np.inf
    expected = np.full((5, 7), float(k))
    expected[4], expected[:, 6], expected[1] = np.inf, np.inf, np.nan
    np.testing.assert_array_equal(pyir.kernels.gemm(a, b, **each_wave_size.options).astype(np.float64), expected)


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_offsets_past_two_to_the_31(target):
    """Only the last block runs, so the untouched pages of the large arrays cost nothing."""
    m, n, k = 2**25 + 33, 64, 64
    plan = gemm.build(n, k, target=target, epilogue=[fuse.ResidualAdd()], tile=(32, 64, 32))
    with pyir.IRBuilder.editing(plan.kernel) as builder:
        block = next(op for op in plan.kernel.walk() if op.name == "gpu.block_id")
        block.replace_with(builder.at(block).const(plan.grid(m)[0] - 1, I32))
    rng = np.random.default_rng(0)
    a, c, residual = (np.zeros((m, 64), np.float16) for _ in range(3))
    a[-1], residual[-1], b = integers(rng, k, F16), integers(rng, n, F16), integers(rng, (n, k), F16)
    pyir.launch(plan.kernel, 1, [a, b, c, m, residual], target=target)
    np.testing.assert_array_equal(c[-1], b.astype(np.float64) @ a[-1] + residual[-1])


def compiled(target, dtype=F16, n=4096, k=4096):
    epilogue = fuse.FusedEpilogue([fuse.BiasAdd(dtype=dtype), fuse.ResidualAdd(dtype=dtype)], dtype)
    return pyir.compile(gemm.build(n, k, dtype, target=target, epilogue=epilogue).kernel, target)


@pytest.mark.parametrize("target", AMD_KINDS)
def test_default_tiles_do_not_spill(target):
    for report in (compiled(target).report, compiled(target, BF16, 1000, 1004).report):
        assert (report.spills, report.scratch_bytes) == (0, 0)


def test_the_gfx942_loop_is_tight_and_loads_ahead():
    binary = compiled("gfx942")
    loop = re.search(r"^(\.LBB0_\d+):.*?\ts_cbranch\w+ \1$", binary.asm, re.DOTALL | re.MULTILINE)[0]
    opcodes = re.findall(r"^\t([a-z]\w+)", loop, re.MULTILINE)
    products = [i for i, opcode in enumerate(opcodes) if "mfma" in opcode]
    assert len(products) == 32 and len(opcodes) <= 103 and binary.report.vgprs <= 200
    assert opcodes[: products[0]].count("buffer_load_dwordx4") == 8
    assert "vmcnt" not in loop[loop.index("buffer_load") : loop.rindex("v_mfma")]
    accesses = {opcode for opcode in binary.report.opcodes if opcode.startswith(("global_", "buffer_", "ds_"))}
    assert all(opcode.endswith(("dwordx4", "b128")) for opcode in accesses)


def test_nvidia_accesses_are_16_bytes():
    opcodes = compiled("sm_80", BF16).report.opcodes
    accesses = [opcode for opcode in opcodes if re.match(r"(ld|st)\.(global|shared)", opcode)]
    narrow = {opcode for opcode in accesses if not re.search(r"\.v4\.b32|\.v2\.b64", opcode)}
    assert narrow == {"st.shared.v2.b32"}  # mma leaves a lane two adjacent sums, which go through LDS to the epilogue
    assert opcodes["cp.async.cg.shared.global"] and opcodes["st.global.v4.b32"]


def test_the_text_form_keeps_a_gemm():
    for target in ("gfx942", "sm_90"):
        text = str(gemm.build(40, 200, target=target, epilogue=[fuse.Scale(-1.5e-3)]).kernel)
        assert str(pyir.parse(text)) == text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gemm.build(8, 8, "f32"), "f16 or bf16, not f32"),
        (lambda: gemm.build(0, 8), "N must be a whole number from 1"),
        (lambda: gemm.build(8, 8).grid(-1), "M must be"),
        (lambda: gemm.build(8, 8, tile=(72, 64, 64)), "multiple of 16, got 72"),
        (lambda: gemm.build(8, 8, tile=64), "three sizes"),
        (lambda: gemm.build(8, 8, tile=Tile(64, 64, 64, 3)), "power of two, got 3"),
        (lambda: gemm.build(8, 8, tile=(256, 256, 128)), "131072 bytes of LDS, but gfx942 has 65536"),
        (lambda: gemm.build(8, 8, tile=Tile(256, 256, 32, (1, 1))), "1024 sums"),
        (lambda: gemm.build(8, 8, tile=Tile(256, 256, 32, (8, 8))), "4096 threads"),
        (lambda: gemm.build(8, 8, tile=Tile(64, 64, 64, atom="mma_f32_16x8x16_f16")), "choices: mfma"),
        (lambda: gemm.build(8, 8, epilogue=fuse.ReLU()), "a list of epilogue ops"),
        (lambda: gemm.build(8, 8, preshuffle=PreshuffleBSpec(8, 8)), "elem_bytes=1"),
        (lambda: gemm.build(8, 12, preshuffle=PreshuffleBSpec(8, 8, 2)), "K=12"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(pyir.UsageError, match=message):
        call()

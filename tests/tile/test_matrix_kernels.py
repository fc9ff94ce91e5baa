"""A GEMM and a flash attention made of tiles."""

import numpy as np
import pytest

import pyir
from pyir import BF16, F8E4M3, F8E5M2FNUZ, F32, I8, I32, tile
from tests.support import count
from tests.tile.kernels import attention, gemm


def lowered(kernel, target, passes):
    pyir.Pipeline(passes).run(kernel, target)
    return kernel


def test_gemm(each_target):
    m, n, k = 130, 72, 104
    a, b = (np.random.default_rng(rows).normal(size=(rows, k)).astype(np.float16) for rows in (m, n))
    c = np.zeros((m, n), np.float32)
    each_target.launch(gemm(m, n, k, out=F32), (2, 1), [a, b, c])
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert (np.abs(c - a @ b.T) <= k * 2.0**-24 * (np.abs(a) @ np.abs(b).T)).all()


@pytest.mark.parametrize("dtype", [BF16, F32, I8, F8E4M3, F8E5M2FNUZ], ids=str)
def test_gemm_of_other_types_and_odd_tiles(one_device, dtype):
    (m, n, k), sums = (21, 37, 19), I32 if dtype is I8 else F32
    a, b = (np.random.default_rng(rows).uniform(-128, 128, (rows, k)).astype(dtype.dtype) for rows in (m, n))
    c = np.zeros((m, n), sums.dtype)
    one_device.launch(gemm(m, n, k, (12, 40, 10), dtype, sums, sums, waves=2), (2, 1), [a, b, c])
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert (np.abs(c - a @ b.T) <= k * 2.0**-24 * (np.abs(a) @ np.abs(b).T)).all()


def test_causal_attention(each_target):
    length, depth = 75, 32
    q, k, v = np.random.default_rng(0).normal(size=(3, length, depth)).astype(np.float16)
    out = np.zeros_like(q)
    each_target.launch(attention(depth, rows=64, keys=32), 2, [length, q, k, v, out])
    scores = np.where(np.tri(length), q.astype(np.float64) @ k.astype(np.float64).T / depth**0.5, -np.inf)
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    # The shares and the result are each rounded to f16 once.
    assert (np.abs(out - shares @ v.astype(np.float64)) <= 2 * 2.0**-11 * (shares @ np.abs(v))).all()


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201", "sm_80"])
def test_attention_converts_only_what_it_loads(target):
    kernel = lowered(attention(64), target, "tile-layouts")
    converted = [op.operands[0].op for op in kernel.walk() if op.name == "tile.convert"]
    result = ["tile.map"] * (str(target) == "sm_80")  # its sums lie in pairs, too narrow to be stored as they are
    assert [op.name for op in converted] == ["tile.load", "tile.transpose", "tile.load", *result]
    assert converted[0].parent is None  # Q, ahead of the loop


def test_attention_has_one_barrier_in_its_loop_for_k_and_one_for_v():
    kernel = lowered(attention(64), "gfx942", "tile-layouts,tile-lds,tile-barriers")
    assert sum(op.name == "gpu.barrier" and op.parent is not None for op in kernel.walk()) == 2


def test_gemm_code_for_gfx942():
    binary = pyir.compile(gemm(4096, 4096, 4096), "gfx942")
    report, opcodes = binary.report, binary.report.opcodes
    assert (report.spills, report.lds_bytes, opcodes["s_barrier"]) == (0, 32 << 10, 2) and report.vgprs <= 156
    assert opcodes["v_mfma_f32_32x32x8_f16"] == 32
    accesses = {name: n for name, n in opcodes.items() if name.startswith(("ds_", "global_", "buffer_"))}
    assert accesses == {"buffer_load_dwordx4": 16, "ds_write_b128": 8, "ds_read_b128": 16, "global_store_dwordx4": 8}


def test_attention_has_no_spills_on_gfx942():
    assert pyir.compile(attention(128), "gfx942").report.spills == 0


@pytest.mark.parametrize(
    "kernel", [lambda: gemm(4096, 4096, 4096), lambda: attention(128, waves=8)], ids=["gemm", "attention"]
)
def test_compiles_for_sm_80_with_matrix_instructions_and_no_local_memory(kernel):
    binary = pyir.compile(kernel(), "sm_80")
    assert count(binary.kernel, "nvvm.mma_f32_16x8x16_f16") == 128 and b".local" not in binary.image


def test_scores_that_pass_through_a_branch_still_stay_in_their_wave():
    @pyir.kernel(waves=4)
    def chained(q, k, out):
        keys = tile.load(k, (0, 0), (64, 128))
        scores = tile.dot(tile.load(q, (0, 0), (128, 128)), keys.T)
        if tile.block_id(0) > 0:
            scores = scores * 2
        tile.store(out, (0, 0), tile.dot(scores.astype(k.dtype), keys))

    arrays = np.zeros((3, 128, 128), np.float16)
    kernel = lowered(chained.lower(*arrays).kernels[0].clone(), "gfx942", "tile-layouts")
    assert "tile.map" not in [op.operands[0].op.name for op in kernel.walk() if op.name == "tile.convert"]

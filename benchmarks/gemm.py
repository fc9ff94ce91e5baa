"""A 128x128x64 GEMM with bias and residual for gfx942, beside Triton: static counts and compile time. Needs no GPU.

python benchmarks/gemm.py
"""

import functools
import re

import triton
import triton.language as tl
from support import Counts, machine, median_seconds, table, triton_for_amd

import pyir
from pyir.codegen.report import opcodes_in
from pyir.helpers import fuse, gemm

N = K = 4096
TILE = (128, 128, 64)


@triton.jit
def triton_gemm(A, B, C, bias, residual, M, N: tl.constexpr, K: tl.constexpr, MASKED: tl.constexpr):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 128 + tl.arange(0, 128)
    depth, inside = tl.arange(0, 64), rows[:, None] < M
    a = A + (tl.minimum(rows, M - 1) if MASKED else rows)[:, None] * K + depth[None, :]
    b = B + columns[None, :] * K + depth[:, None]
    total = tl.zeros((128, 128), tl.float32)
    for _ in range(0, K, 64):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += 64
        b += 64
    at = rows[:, None] * N + columns[None, :]
    biased = total.to(tl.float16) + tl.load(bias + columns)[None, :]
    if MASKED:
        tl.store(C + at, biased + tl.load(residual + at, inside), inside)
    else:
        tl.store(C + at, biased + tl.load(residual + at))


def compile_triton(*, masked, buffers):
    pointers = ("A", "B", "C", "bias", "residual")
    return triton_for_amd(
        triton_gemm,
        dict.fromkeys(pointers, "*fp16") | {"M": "i32"},
        {"N": N, "K": K, "MASKED": masked},
        aligned=pointers,
        small=pointers if buffers else (),
        num_warps=4,
        num_stages=2,
        enable_fp_fusion=False,
    )


def compile_pyir(target="gfx942", tile=TILE):
    epilogue = fuse.FusedEpilogue([fuse.BiasAdd(), fuse.ResidualAdd()])
    return pyir.compile(gemm.build(N, K, "f16", target=target, epilogue=epilogue, tile=tile).kernel, target)


def main_loop(asm):
    """The instructions in the first loop, and how many of them are matrix instructions."""
    loop = re.search(r"^(\.LBB0_\d+):.*?\ts_cbranch\w+ \1$", asm, re.DOTALL | re.MULTILINE)[0]
    opcodes = opcodes_in(loop, pyir.TARGETS["gfx942"])
    return len(opcodes), sum("mma" in opcode or "mfma" in opcode for opcode in opcodes)


def counts(asm):
    whole = Counts.of(asm)
    return whole.vgprs, whole.scratch, *main_loop(asm), whole.instructions


def main():
    peers = {
        "Triton, any M": functools.partial(compile_triton, masked=True, buffers=False),
        "Triton, no masks": functools.partial(compile_triton, masked=False, buffers=False),
        "Triton, no masks, arrays under 2 GB": functools.partial(compile_triton, masked=False, buffers=True),
    }
    listings = {"pyir, any M": compile_pyir().asm} | {name: peer() for name, peer in peers.items()}
    times = median_seconds(compile_pyir, *peers.values(), repeats=7)
    header = ["VGPRs", "scratch", "main loop", "of them matrix", "instructions"]
    rows = [
        (name, *counts(asm), f"{time * 1e3:.0f}", time / times[0])
        for (name, asm), time in zip(listings.items(), times, strict=True)
    ]
    print(f"{machine()}, Triton {triton.__version__}\n")
    print(table(["gfx942", *header, "compile ms", "times pyir's"], rows), end="\n\n")
    amd = [name for name, target in pyir.TARGETS.items() if target.vendor == "amd"]
    rows = [(name, str(gemm.default_tile(name)), *counts(compile_pyir(name, None).asm)) for name in amd]
    print(table(["target", "default tile", *header], rows))


if __name__ == "__main__":
    main()

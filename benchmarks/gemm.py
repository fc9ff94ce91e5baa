"""A 128x128x64 GEMM with bias and residual for CDNA, beside Triton: static counts and compile time. Needs no GPU.

python benchmarks/gemm.py [gfx942 | gfx950]...

Both sides have four waves, constant N and K, any M, arrays aligned to 16 bytes, pipelined loads and no contraction.
Triton uses buffer loads only if it is promised arrays under 2 GB, so it is shown both ways; pyir needs no promise.
"""

import functools
import sys

import triton
import triton.language as tl
from support import LOOP_HEADER, Counts, beside_peers, compile_afresh, machine, table, triton_for_amd

import pyir
from pyir.helpers import fuse, gemm

N = K = 4096
TILE = (128, 128, 64)


@triton.jit
def triton_gemm(A, B, C, bias, residual, M, N: tl.constexpr, K: tl.constexpr):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 128 + tl.arange(0, 128)
    depth, inside = tl.arange(0, 64), rows[:, None] < M
    a = A + tl.minimum(rows, M - 1)[:, None] * K + depth[None, :]
    b = B + columns[None, :] * K + depth[:, None]
    total = tl.zeros((128, 128), tl.float32)
    for _ in range(0, K, 64):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += 64
        b += 64
    at = rows[:, None] * N + columns[None, :]
    biased = total.to(tl.float16) + tl.load(bias + columns)[None, :]
    tl.store(C + at, biased + tl.load(residual + at, inside), inside)


def compile_triton(target, *, buffers):
    pointers = ("A", "B", "C", "bias", "residual")
    return triton_for_amd(
        triton_gemm,
        dict.fromkeys(pointers, "*fp16") | {"M": "i32"},
        {"N": N, "K": K},
        aligned=pointers,
        small=pointers if buffers else (),
        target=target,
        num_warps=4,
        num_stages=2,
        enable_fp_fusion=False,
    )


def compile_pyir(target, tile=TILE):
    epilogue = fuse.FusedEpilogue([fuse.BiasAdd(), fuse.ResidualAdd()])
    return compile_afresh(gemm.build(N, K, "f16", target=target, epilogue=epilogue, tile=tile).kernel, target)


def main(targets):
    print(f"{machine()}, Triton {triton.__version__}\n")
    for target in targets:
        peers = {
            "Triton": functools.partial(compile_triton, target, buffers=False),
            "Triton, arrays under 2 GB": functools.partial(compile_triton, target, buffers=True),
        }
        print(beside_peers(target, functools.partial(compile_pyir, target), peers), end="\n\n")
    amd = [name for name, target in pyir.TARGETS.items() if target.vendor == "amd"]
    rows = [(name, str(gemm.default_tile(name)), *Counts.of(compile_pyir(name, None).asm).row) for name in amd]
    print(table(["target", "default tile", *LOOP_HEADER], rows))


if __name__ == "__main__":
    main(sys.argv[1:] or ["gfx942", "gfx950"])

"""Causal attention for CDNA, beside Triton: static counts and compile time. Needs no GPU.

python benchmarks/attention.py [gfx942 | gfx950]...

pyir's side is the kernel of `kernels.attention`, and Triton's follows it step by step: f16, 128 queries by 64 keys,
four waves, grouped heads, lengths and strides at run time, a mask only in the trips that need one, no contraction.
Triton is promised arrays under 2 GB, for its buffer loads. Two stages are its default, and like pyir load a trip
ahead.
"""

import functools
import sys

import numpy as np
import triton
import triton.language as tl
from support import beside_peers, compile_afresh, machine, triton_for_amd

from pyir.kernels.flash.program import attend

QUERIES, KEYS, WAVES = 128, 64, 4
LENGTH = 4001  # a multiple of nothing, so that pyir keeps its masks
STRIDES = [f"{array}_{axis}" for array in "qkvo" for axis in ("batch", "head", "row")]


# fmt: off
@triton.jit
def triton_attention(
    Q, K, V, Out, scale, length, keys, group,
    q_batch, q_head, q_row, k_batch, k_head, k_row, v_batch, v_head, v_row, o_batch, o_head, o_row,
    D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):
    # fmt: on
    head, batch = tl.program_id(1), tl.program_id(2)
    first, before = ((length - 1) // BM - tl.program_id(0)) * BM, keys - length
    rows, columns, depth = first + tl.arange(0, BM)[:, None], tl.arange(0, BN), tl.arange(0, D)
    last_seen = before + tl.minimum(rows, length - 1)
    K += batch * k_batch + head // group * k_head
    V += batch * v_batch + head // group * v_head
    queries = tl.load(Q + batch * q_batch + head * q_head + rows * q_row + depth[None, :], rows < length, 0.0)
    top, weight = tl.full((BM,), -3.4028234e38, tl.float32), tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    scale *= 1.4426950408889634
    for n in range(0, tl.minimum(before + first + BM, keys), BN):
        at = n + columns
        scores = tl.dot(queries, tl.load(K + at[None, :] * k_row + depth[:, None], at[None, :] < keys, 0.0))
        if n + BN > before + first + 1:
            scores = tl.where(columns[None, :] <= last_seen - n, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        weights, decay = tl.exp2(tl.fma(scores, scale, -new_top[:, None])), tl.exp2(top - new_top)
        top, weight = new_top, weight * decay + tl.sum(weights, 1)
        values = tl.load(V + at[:, None] * v_row + depth[None, :], at[:, None] < keys, 0.0)
        total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
    mean = total * tl.where(weight == 0, 0.0, 1 / weight)[:, None]
    tl.store(Out + batch * o_batch + head * o_head + rows * o_row + depth[None, :], mean.to(tl.float16), rows < length)


def compile_triton(target, depth, stages):
    pointers = ("Q", "K", "V", "Out")
    numbers = {"scale": "fp32"} | dict.fromkeys(["length", "keys", "group", *STRIDES], "i32")
    return triton_for_amd(
        triton_attention,
        dict.fromkeys(pointers, "*fp16") | numbers,
        {"D": depth, "BM": QUERIES, "BN": KEYS},
        aligned=(*pointers, *STRIDES),
        small=pointers,
        target=target,
        num_warps=WAVES,
        num_stages=stages,
        enable_fp_fusion=False,
    )


def compile_pyir(target, depth):
    q, out = (np.empty((2, 4, LENGTH, depth), np.float16) for _ in range(2))
    k, v = (np.empty((2, 2, LENGTH + 2, depth), np.float16) for _ in range(2))
    sizes = {"BM": QUERIES, "BN": KEYS, "DK": depth, "DV": depth}
    traced = attend.lower(q, k, v, None, out, None, 0.1, LENGTH, **sizes, causal=True, waves=WAVES, target=target)
    return compile_afresh(traced.kernels[0], target)


def main(targets):
    print(f"{machine()}, Triton {triton.__version__}\n")
    for target in targets:
        for depth in (64, 128):
            peers = {
                "Triton": functools.partial(compile_triton, target, depth, 2),
                "Triton, not pipelined": functools.partial(compile_triton, target, depth, 1),
            }
            own = functools.partial(compile_pyir, target, depth)
            print(beside_peers(f"{target}, depth {depth}", own, peers, repeats=5), end="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:] or ["gfx942", "gfx950"])

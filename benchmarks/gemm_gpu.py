"""bf16 GEMMs of real language models on this machine's GPU, CUDA or HIP, beside torch's library and Triton.

python benchmarks/gemm_gpu.py [--rows first large small] [--shapes 0 3] [--skip triton] [--tile 128,256,64,8,4]

large: M from 2048, by `kernels.gemm`. small: M up to 256, by jit with `fast_math`. Weights are out of cache, and
every result is checked against f32. Triton's time is that of its best configuration for each shape.
first: a call that has to compile, by the wall clock, with every cache off.
"""

import argparse
import concurrent.futures
import functools
import os
import statistics
import tempfile
import time

import torch
import triton
import triton.language as tl
from on_gpu import check, copy_bandwidth, describe, normal, numbers, rotation, seconds
from support import table

import pyir
from pyir.helpers.gemm import Tile

# The layer, N, K, a large M and a small one.
SHAPES = [
    ("Llama 3 8B qkv", 6144, 4096, 4096, 1),
    ("Llama 3 8B out", 4096, 4096, 8192, 16),
    ("Llama 3 8B gate, up", 28672, 4096, 2048, 64),
    ("Mistral 7B down", 4096, 14336, 4096, 8),
    ("Llama 3 70B qkv", 10240, 8192, 2048, 128),
    ("Llama 3 70B down", 8192, 28672, 2048, 32),
    ("Llama 3.2 1B head", 128256, 2048, 2048, 4),
    ("Qwen 2.5 7B qkv", 4608, 3584, 4096, 256),
    ("Qwen 2.5 7B down", 3584, 18944, 3000, 100),
    ("Qwen 2.5 1.5B gate, up", 17920, 1536, 4096, 2),
    ("SmolLM2 1.7B down", 2048, 8192, 8192, 256),
    ("SmolLM2 135M down", 576, 1536, 8192, 1),
]
# BM, BN, BK, warps and stages.
CONFIGS = {
    "large": [
        (128, 128, 64, 4, 4),
        (128, 128, 64, 8, 3),
        (128, 256, 64, 8, 3),
        (128, 256, 64, 8, 4),
        (256, 128, 64, 8, 3),
        (64, 128, 64, 4, 4),
    ],
    "small": [
        (16, 32, 256, 2, 4),
        (16, 64, 128, 4, 5),
        (32, 32, 128, 4, 5),
        (64, 32, 128, 4, 6),
        (64, 64, 128, 4, 5),
        (64, 128, 64, 4, 5),
        (128, 64, 128, 4, 4),
        (128, 128, 64, 8, 4),
    ],
}
if torch.version.hip:  # its backend is tuned for two stages
    CONFIGS = {row: list(dict.fromkeys((*config[:4], 2) for config in configs)) for row, configs in CONFIGS.items()}
GROUP = tl.constexpr(8)


@triton.jit(do_not_specialize=["M"])
def triton_gemm(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SALT: tl.constexpr):
    """K must be a multiple of BK, which spares it masks. Another SALT makes it compile again."""
    band = tl.program_id(0) // (GROUP * tl.cdiv(N, BN))
    place = tl.program_id(0) % (GROUP * tl.cdiv(N, BN))
    height = tl.minimum(tl.cdiv(M, BM) - band * GROUP, GROUP)
    rows = (band * GROUP + place % height) * BM + tl.arange(0, BM)
    columns = place // height * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    a = A + (rows % M)[:, None] * K + depth[None, :]
    b = B + (columns % N)[None, :] * K + depth[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += BK
        b += BK
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(C + rows[:, None] * N + columns[None, :], total.to(C.dtype.element_ty), inside)


def by_triton(config, x, w, *, salt=0, only_compile=False):
    (m, k), n, (*tile, warps, stages) = x.shape, len(w), config
    assert k % tile[2] == 0
    c, grid = x.new_empty(m, n), (triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1]),)
    run = functools.partial(triton_gemm.warmup, grid=grid) if only_compile else triton_gemm[grid]
    run(x, w, c, m, n, k, *tile, salt, num_warps=warps, num_stages=stages)
    return c


def usable(configs):
    """Compiles them side by side, and leaves out those that ask for more than this GPU has."""
    x, kept = normal(256, 256), []
    by_triton(configs[0], x, x)  # Triton starts its driver, which one thread should do alone
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda config: by_triton(config, x, x, only_compile=True), configs))
    for config in configs:
        try:
            by_triton(config, x, x)
            kept.append(config)
        except triton.OutOfResources as error:
            print(f"Triton cannot run {config}: {error}")
    return kept


@pyir.jit(fast_math=True)
def linear(x, w):
    return x @ w.T


def measure(m, n, k, ours, configs):
    """The times of pyir, of torch and of each configuration."""
    x, w = normal(m, k), normal(n, k, scale=k**-0.5)
    functions = {"pyir": ours, "torch": lambda x, w: x @ w.T}
    functions |= {config: functools.partial(by_triton, config) for config in configs}
    exact = x.float() @ w.float().T
    tolerance = 2**-7 * (exact.abs() + 1)  # torch may round a split's parts, which are near 1, to bf16
    for name, function in functions.items():
        check(f"{name} at {m}x{n}x{k}", function(x, w), exact, tolerance)
    return seconds(functions, [(x, copy) for (copy,) in rotation(w)])


def compare(row, options):
    configs = [] if "triton" in options.skip else usable(CONFIGS[row])
    ours = pyir.kernels.gemm if row == "large" else linear
    if options.tile or options.split:
        ours = functools.partial(pyir.kernels.gemm, tile=options.tile and Tile(*options.tile), split_k=options.split)
    bandwidth, rows, shares = copy_bandwidth() if row == "small" else None, [], []
    for layer, n, k, large, small in (SHAPES[i] for i in options.shapes):
        m = large if row == "large" else small
        times = measure(m, n, k, ours, configs)
        own, best = times["pyir"], min(configs, key=times.get, default=None)
        rate = 2 * (m * k + n * k + m * n) / own / bandwidth if bandwidth else round(2e-12 * m * n * k / own)
        shares.append([times["torch"] / own, *([times["torch"] / times[best], times[best] / own] if best else [])])
        rows.append([layer, f"{m}x{n}x{k}", f"{own * 1e6:.1f}", rate, *shares[-1], *[best] * bool(best)])
        print(*rows[-1], flush=True)  # in case the run is cut short
    means = map(statistics.geometric_mean, zip(*shares, strict=True))
    rows.append(["geometric mean", "", "", "", *means, *[""] * bool(configs)])
    header = ["layer", "M x N x K", "pyir µs", "share of a copy" if bandwidth else "TFLOPS", "share of torch"]
    header += ["Triton's share", "pyir over Triton", "its BM, BN, BK, warps, stages"] * bool(configs)
    print("", table(header, rows), "", sep="\n", flush=True)


def first_calls(options, count=4):
    """The process's first kernel also pays for starting the compiler. Each later one is new too."""

    def wall(function, *args, **named):
        torch.cuda.synchronize()
        start = time.perf_counter()
        function(*args, **named)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    ours, theirs, config = [], [], CONFIGS["large"][0 if torch.version.hip else 2]
    for i in range(count):
        x, w = normal(4096, 4096 + 64 * i), normal(4096, 4096 + 64 * i)
        ours.append(wall(pyir.kernels.gemm, x, w, tile=Tile(*config)))
        if "triton" not in options.skip:
            theirs.append(wall(by_triton, config, x, w, salt=i + 1))
    rows = [["the first of the process", ours[0]], ["a later one", statistics.median(ours[1:])]]
    if theirs:
        for row, peer in zip(rows, (theirs[0], statistics.median(theirs[1:])), strict=True):
            row += [peer, peer / row[1]]
    header = [f"first call at {config}", "pyir s", *["Triton s", "times pyir's"] * bool(theirs)]
    print(table(header, rows), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", choices=["first", *CONFIGS], default=["first", *CONFIGS])
    parser.add_argument("--shapes", nargs="+", type=int, choices=range(len(SHAPES)), default=range(len(SHAPES)))
    parser.add_argument("--skip", nargs="+", choices=["triton"], default=[])
    parser.add_argument("--tile", type=numbers, help="m,n,k[,waves[,stages]] in place of pyir's default")
    parser.add_argument("--split", type=int, help="parts of K, in place of pyir's default")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        if "first" in options.rows:  # the driver reads its setting when it starts
            os.environ.update(CUDA_CACHE_DISABLE="1", TRITON_CACHE_DIR=cache)
        print(f"bf16 on {describe()}, Triton {triton.__version__}\n")
        if "first" in options.rows:
            first_calls(options)
        for row in [row for row in CONFIGS if row in options.rows]:
            compare(row, options)


if __name__ == "__main__":
    main()

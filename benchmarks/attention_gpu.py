"""bf16 attention on this machine's GPU, CUDA or HIP, beside FlexAttention and torch's fused kernel.

python benchmarks/attention_gpu.py [--rows prefill decode] [--cases 0 1] [--skip flex sdpa] [--blocks 128,128,8,2]

That kernel is cuDNN's on CUDA, and torch's own choice on HIP. Keys and values are out of cache, and every result is
checked against f32. A causal case counts half of the operations. Decoding counts the bytes of keys and values.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import math
import multiprocessing
import os
import typing

import torch
from on_gpu import DEVICE, check, copy_bandwidth, describe, normal, numbers, rotation, seconds
from support import table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import pyir
from pyir.kernels.flash import Blocks


class Case(typing.NamedTuple):
    batch: int
    heads: int
    shared_heads: int
    queries: int
    keys: int
    depth: int
    causal: bool = False

    @property
    def row(self):
        return "decode" if self.queries == 1 else "prefill"

    def inputs(self):
        shared = (self.batch, self.shared_heads, self.keys, self.depth)
        return normal(self.batch, self.heads, self.queries, self.depth), normal(*shared), normal(*shared)

    def __str__(self):
        sizes = f"batch {self.batch}, heads {self.heads}/{self.shared_heads}, {self.queries} on {self.keys}"
        return f"{sizes}, depth {self.depth}{', causal' * self.causal}"


CASES = [
    Case(4, 16, 16, 4096, 4096, 128),
    Case(4, 16, 16, 4096, 4096, 128, causal=True),
    Case(4, 32, 32, 2048, 2048, 64, causal=True),
    Case(16, 32, 8, 1, 8192, 128),
    Case(1, 32, 8, 1, 32768, 128),
]


def by_sdpa(case, q, k, v):
    with contextlib.nullcontext() if torch.version.hip else sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        options = {"is_causal": case.causal, "enable_gqa": case.heads > case.shared_heads}
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)


def sees(batch, head, query, key):
    return key <= query


@functools.cache
def flex_for(case):
    mask = create_block_mask(sees, None, None, case.queries, case.keys, DEVICE) if case.causal else None
    compiled = torch.compile(flex_attention, dynamic=False)
    return functools.partial(compiled, block_mask=mask, enable_gqa=case.heads > case.shared_heads)


def compile_flex(case):
    flex_for(case)(*case.inputs())


def fill_flex_cache(cases):
    """Each takes torch many seconds, so other processes compile all but the first into its cache on disk."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each process starts a pool of its own
    with concurrent.futures.ProcessPoolExecutor(len(cases), multiprocessing.get_context("spawn")) as pool:
        others = pool.map(compile_flex, cases[1:])
        compile_flex(cases[0])
        list(others)


def reference(case, q, k, v):
    """The result in f32, and the same mean of |v|, which bounds what rounding can do. One batch at a time."""
    results, group = [], case.heads // case.shared_heads
    for queries, keys, values in zip(q.float(), k, v, strict=True):
        keys, values = (x.float().repeat_interleave(group, dim=0) for x in (keys, values))
        scores = queries @ keys.mT * case.depth**-0.5
        if case.causal:
            scores += torch.full_like(scores[0], -torch.inf).triu(1)
        results.append(scores.softmax(dim=-1) @ torch.cat([values, values.abs()], dim=-1))
    return torch.stack(results).chunk(2, dim=-1)


def measure(case, options):
    q, k, v = case.inputs()
    blocks = options.blocks and Blocks(*options.blocks)
    functions = {"pyir": functools.partial(pyir.kernels.attention, causal=case.causal, blocks=blocks)}
    if "flex" not in options.skip:
        functions["flex"] = flex_for(case)
    if "sdpa" not in options.skip:
        functions["sdpa"] = functools.partial(by_sdpa, case)
    exact, size = reference(case, q, k, v)
    # The roundings of many weights mostly cancel, so over thousands of keys the bound would hide a lost block.
    tolerance = 2**-7 * (exact.abs() + size * (1 if case.causal else 8 * case.keys**-0.5))
    times = dict.fromkeys(functions, math.nan)
    for name in times:
        try:
            check(f"{name} at {case}", functions[name](q, k, v), exact, tolerance)
        except RuntimeError as error:
            if name != "sdpa":
                raise
            print(f"torch has no fused kernel for {case}: {error}")
            del functions[name]
    return times | seconds(functions, [(q, *copies) for copies in rotation(k, v)])


def compare(row, cases, options):
    bandwidth, rows = copy_bandwidth() if row == "decode" else None, []
    for case in cases:
        times = measure(case, options)
        if bandwidth:
            nbytes = 2 * 2 * case.batch * case.shared_heads * case.keys * case.depth
            rates = [nbytes / time / bandwidth for time in times.values()]
        else:
            operations = (2 if case.causal else 4) * case.batch * case.heads * case.queries * case.keys * case.depth
            rates = [f"{operations / time / 1e12:.0f}" for time in times.values()]
        own, *peers = times.values()
        rows.append([case, f"{own * 1e6:.1f}", *rates, *[peer / own for peer in peers]])
        print(*rows[-1], flush=True)  # in case the run is cut short
    unit = f"share of a copy's {bandwidth / 1e9:.0f} GB/s" if bandwidth else "TFLOPS"
    header = [unit, "pyir µs", *times, *[f"pyir over {name}" for name in list(times)[1:]]]
    print("", table(header, rows), "", sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", choices=["prefill", "decode"], default=["prefill", "decode"])
    parser.add_argument("--cases", nargs="+", type=int, choices=range(len(CASES)), default=range(len(CASES)))
    parser.add_argument("--skip", nargs="+", choices=["flex", "sdpa"], default=[])
    parser.add_argument("--blocks", type=numbers, help="queries,keys[,waves[,stages[,splits]]], for pyir's default")
    options = parser.parse_args()
    cases = [CASES[i] for i in options.cases if CASES[i].row in options.rows]
    print(f"bf16 on {describe()}\n")
    if cases and "flex" not in options.skip:
        fill_flex_cache(cases)
    for row in dict.fromkeys(case.row for case in cases):
        compare(row, [case for case in cases if case.row == row], options)


if __name__ == "__main__":
    main()

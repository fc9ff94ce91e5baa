"""f16 rmsnorm, 4096 wide, 256 threads: code size and compile time beside Triton, and the simulator beside NumPy.

Needs Triton, but no GPU.
"""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from support import Counts, machine, median_seconds, table, triton_for_amd

import pyir

WIDTH = ROWS = 4096
build = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "rmsnorm.py"))["build"]


@triton.jit
def triton_rmsnorm(x, weight, y, WIDTH: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64) * WIDTH, tl.arange(0, WIDTH)
    values = tl.load(x + row + columns).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / WIDTH + 1e-6)
    weights = tl.load(weight + columns).to(tl.float32)
    tl.store(y + row + columns, (values * scale * weights).to(tl.float16))


def with_triton(contract):
    pointers = dict.fromkeys(("x", "weight", "y"), "*fp16")
    return triton_for_amd(
        triton_rmsnorm, pointers, {"WIDTH": WIDTH}, aligned=pointers, num_warps=4, enable_fp_fusion=contract
    )


def with_pyir(contract):
    return pyir.compile(build(WIDTH), "gfx942", fast_math=contract)


def code_size():
    rows = []
    for contract in (False, True):
        for name, asm in (("pyir", with_pyir(contract).asm), ("Triton", with_triton(contract))):
            counts = Counts.of(asm)
            narrow = counts.matching(r"(global|buffer|flat)_(?!\w+dwordx4)")
            others = counts.matching("s_barrier"), narrow, counts.matching("ds_bpermute"), counts.scratch
            rows.append([name, "on" if contract else "off", counts.instructions, counts.vgprs, *others])
    header = [
        "gfx942",
        "contraction",
        "instructions",
        "VGPRs",
        "barriers",
        "accesses under 128 bits",
        "ds_bpermute",
        "scratch",
    ]
    print(table(header, rows))


def compile_time():
    ours, theirs = median_seconds(lambda: with_pyir(False), lambda: with_triton(False), repeats=51)
    print(f"\nbuild and compile, uncached: pyir {ours * 1e3:.1f} ms, Triton {theirs * 1e3:.1f} ms", end=": ")
    print(f"{theirs / ours:.1f} times faster")


def simulation():
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape, np.float32).astype(np.float16) for shape in ((ROWS, WIDTH), WIDTH))
    kernel, y = build(WIDTH), np.zeros_like(x)

    def formula():
        h = x.astype(np.float32)
        return (h / np.sqrt(np.mean(h * h, axis=-1, keepdims=True) + 1e-6) * weight).astype(np.float16)

    def simulate():
        pyir.launch(kernel, ROWS, [x, weight, y])

    simulated, plain = median_seconds(simulate, formula, repeats=5)
    np.testing.assert_allclose(y, formula(), rtol=2**-10, atol=2**-24)
    tracemalloc.start()
    simulate()
    peak = tracemalloc.get_traced_memory()[1]
    print(f"simulator, {ROWS} rows, checks on: {simulated:.2f} s, NumPy {plain:.2f} s", end=": ")
    print(f"{simulated / plain:.1f} times as long")
    print(f"simulator's peak memory beyond the arrays: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    print(f"{machine()}, Triton {triton.__version__}\n")
    code_size()
    compile_time()
    simulation()

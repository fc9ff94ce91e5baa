"""pyir's GEMM beside the vendor's library, through torch, on the GPU of this machine.

python benchmarks/gemm_gpu.py [--sweep]
"""

import statistics
import sys

import torch
from support import table

import pyir
from pyir.helpers import fuse, gemm
from pyir.helpers.gemm import Tile
from pyir.helpers.preshuffle import PreshuffleBSpec, preshuffle
from pyir.runtime.launch import choose_device, choose_target

SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (2048, 2048, 2048), (1024, 1024, 1024), (2048, 1536, 576)]
SHAPES += [(2048, 576, 1536), (16, 4096, 4096), (4095, 4095, 4095)]
SWEEP = [Tile(128, 128, 64, stages=1), Tile(128, 128, 64, stages=2), Tile(128, 128, 32), Tile(128, 256, 64, stages=3)]
SWEEP += [Tile(128, 64, 64), Tile(64, 64, 64), Tile(32, 64, 64), Tile(32, 32, 128), Tile(16, 32, 256)]


def seconds(*functions, calls=20, rounds=7):
    """The median time of a call. Graph replays leave out the host's share; the functions take turns."""
    graphs, times = [torch.cuda.CUDAGraph() for _ in functions], [[] for _ in functions]
    for function, graph in zip(functions, graphs, strict=True):
        function()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                function()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(rounds):
        for graph, samples in zip(graphs, times, strict=True):
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            samples.append(start.elapsed_time(end) / 1e3 / calls)
    return [statistics.median(samples) for samples in times]


def compare(m, n, k, *, tile=None, spec=None, fused=False):
    a, b, bias, residual = (torch.randn(shape, device="cuda").bfloat16() for shape in ((m, k), (n, k), (n,), (m, n)))
    weights = preshuffle(b, spec) if spec else b
    epilogue = [fuse.BiasAdd(dtype="bf16"), fuse.ResidualAdd(dtype="bf16")] if fused else []
    operands = {"bias": bias, "residual": residual} if fused else {}
    tile = tile or gemm.default_tile(choose_target(choose_device(None, [a])[0], None), m=m, n=n, k=k)

    def ours():
        return pyir.kernels.gemm(a, weights, epilogue, spec, tile=tile, **operands)

    def theirs():
        return torch.addmm(bias, a, b.T).add_(residual) if fused else a @ b.T

    exact = a.double() @ b.double().T + (bias.double() + residual if fused else 0)
    error = ((ours() - exact).norm() / exact.norm()).item()
    assert error < 2**-8, error
    rates = [2e-12 * m * n * k / time for time in seconds(ours, theirs)]
    notes = [f"waves {tile.waves}"] * bool(tile.waves) + [f"stages={tile.stages}"] * bool(tile.stages)
    notes += ["preshuffled"] * bool(spec) + ["bias, residual"] * fused
    return f"{m}x{n}x{k}", ", ".join([str(tile), *notes]), *(f"{rate:.0f}" for rate in rates), rates[0] / rates[1]


def main():
    rows = [compare(*shape) for shape in SHAPES]
    rows += [compare(*SHAPES[0], spec=PreshuffleBSpec(128, 64, 2)), compare(*SHAPES[0], fused=True)]
    if "--sweep" in sys.argv:
        rows += [compare(*shape, tile=tile) for shape in (SHAPES[0], SHAPES[3], *SHAPES[5:7]) for tile in SWEEP]
    print(f"bf16 on {torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(table(["M x N x K", "tile", "pyir TFLOPS", "torch TFLOPS", "ratio"], rows))


if __name__ == "__main__":
    main()

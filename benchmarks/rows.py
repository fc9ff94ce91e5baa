"""Row kernels on a GPU, in bf16, as a share of a copy's bandwidth, beside Triton and PyTorch.

A share is the bytes of the arguments and the result, over the time, over the bandwidth of a copy of x.

python benchmarks/rows.py [KERNEL ...] [--out FOLDER]   write rows.json, rows.md and, with matplotlib, rows.svg
python benchmarks/rows.py --plot rows.json              draw an earlier run again
"""

import argparse
import concurrent.futures
import contextlib
import functools
import json
import multiprocessing
import os
import pathlib

from support import table

import pyir

ELEMENTS = 128 << 20
EPS = 1e-5
NORMS = ("rmsnorm", "layernorm", "softmax")
CONTENDERS = ("pyir", "Triton", "eager", "torch.compile")
FEW_LONG_ROWS = (8, 4 << 20)
LONGEST_FOR_TRITON = 32768  # one block holds a row in registers


def rows_of(*lengths):
    return [(ELEMENTS // length, length) for length in lengths]


SHAPES = {
    **{name: [*rows_of(63, 768, 4096, 4099, 8192, 32768, 50257, 128256), FEW_LONG_ROWS] for name in NORMS},
    "argmax": rows_of(768, 4096, 32768, 50257, 128256),
    "column sums": rows_of(128, 4096, 65536),
    "transpose": rows_of(1024, 8192),
}


def ours(name):
    """Like its peers, it is compiled for the length at hand."""
    formulas = {"column sums": lambda x: x.sum(axis=0), "transpose": lambda x: x.T}
    function = pyir.jit(formulas.get(name) or getattr(pyir.kernels, name).__wrapped__, dynamic=False)
    return functools.partial(function, eps=EPS) if name.endswith("norm") else function


def eager(name):
    from torch.nn import functional

    return {
        "rmsnorm": lambda x, weight: functional.rms_norm(x, x.shape[-1:], weight, EPS),
        "layernorm": lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias, EPS),
        "softmax": lambda x: functional.softmax(x, -1),
        "argmax": lambda x: x.argmax(-1),
        "column sums": lambda x: x.sum(0),
        "transpose": lambda x: x.T.contiguous(),
    }[name]


def tritons(name, length):
    """A function for each warp count that gives a thread 2 to 128 elements."""
    import rows_triton
    import torch
    import triton

    block = triton.next_power_of_2(length)

    def call(warps, x, *weights):
        out = x.new_empty(len(x), dtype=torch.int64) if name == "argmax" else torch.empty_like(x)
        scalars = [EPS] * name.endswith("norm")
        getattr(rows_triton, name)[(len(x),)](x, *weights, out, *scalars, length, block, num_warps=warps)
        return out

    counts = [warps for warps in (1, 2, 4, 8, 16, 32) if 2 <= block // (32 * warps) <= 128]
    is_written = hasattr(rows_triton, name) and length <= LONGEST_FOR_TRITON
    return {("Triton", warps): functools.partial(call, warps) for warps in counts if is_written}


def contenders(name, shape):
    """Their functions, and the arguments."""
    import on_gpu
    import torch

    torch.compiler.reset()
    functions = {"pyir": ours(name), "eager": eager(name), "torch.compile": torch.compile(eager(name), dynamic=False)}
    weights = [on_gpu.normal(shape[1]) for _ in range({"rmsnorm": 1, "layernorm": 2}.get(name, 0))]
    return {(label,): own for label, own in functions.items()} | tritons(name, shape[1]), [
        on_gpu.normal(*shape),
        *weights,
    ]


def warm_caches(name, shape):
    """Runs in a process of its own, so that the peers compile side by side and leave their code on disk."""
    import torch

    functions, given = contenders(name, shape)
    for function in functions.values():
        function(*given)
    torch.cuda.synchronize()
    del functions, given
    torch.cuda.empty_cache()


def measure(name, shape):
    import on_gpu
    import torch

    functions, given = contenders(name, shape)
    exact = eager(name)(*[array.float() for array in given])
    tolerance = 0.5 if name == "argmax" else 2**-7 * exact.abs() + 1e-5 * exact.abs().max()
    result = functions["pyir",](*given)
    on_gpu.check(f"{name} of {shape}", result, exact, tolerance)
    spare = torch.empty_like(given[0])
    turns = [[array.clone() for array in turn] for turn in on_gpu.rotation(*given)]  # each aligned, as a new array is
    # In a graph, copy_ goes to a copy engine, which is slower than a kernel.
    times = on_gpu.seconds(functions | {("copy",): lambda x, *_: torch.neg(x, out=spare)}, turns)
    copy = 2 * spare.nbytes / times["copy",]
    moved = sum(array.nbytes for array in (*given, result))
    best = {label: min((t for key, t in times.items() if key[0] == label), default=None) for label in CONTENDERS}
    shares = {label: seconds and moved / seconds / copy for label, seconds in best.items()}
    print(name, shape, *[f"{share:.2f}" for share in shares.values() if share], flush=True)  # in case it is cut short
    return {"kernel": name, "rows": shape[0], "length": shape[1], "copy GB/s": round(copy / 1e9), **shares}


def plot(run, path):
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rows"})
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(2, 3, figsize=(15, 6.5), sharey=True, layout="constrained")
    colours = dict(zip(CONTENDERS, ("#0b62a4", "#e69f00", "#999999", "#56b4a0"), strict=True))
    for name, panel in zip(SHAPES, panels.flat, strict=True):
        rows = [row for row in run["shares"] if row["kernel"] == name]
        for place, (label, colour) in enumerate(colours.items()):
            places = [i + (place - 1.5) * 0.2 for i in range(len(rows))]
            panel.bar(places, [row[label] or 0 for row in rows], 0.2, label=label, color=colour)
        panel.axhline(1, color="black", linewidth=0.6)
        panel.set(title=name, xlabel="row length", xticks=range(len(rows)), xticklabels=[row["length"] for row in rows])
        panel.tick_params("x", labelsize=8)
    figure.supylabel("share of a copy's bandwidth")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(run["title"])
    figure.savefig(path, metadata={"Date": None})


def benchmark(names):
    import on_gpu
    import torch
    import triton

    cases = [(name, shape) for name in names for shape in SHAPES[name]]
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    workers = min(len(cases), os.cpu_count() or 1, torch.cuda.mem_get_info()[0] // (4 << 30) or 1)
    with concurrent.futures.ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(warm_caches, *zip(*cases, strict=True)))
    return {
        "title": f"{on_gpu.describe()}, Triton {triton.__version__}; bf16",
        "shares": [measure(*case) for case in cases],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"of {', '.join(SHAPES)}; by default all")
    parser.add_argument("--out", type=pathlib.Path, default=".")
    parser.add_argument("--plot", type=pathlib.Path)
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(SHAPES):
        parser.error(f"there is no kernel {unknown.pop()!r}")
    if options.plot:
        plot(json.loads(options.plot.read_text()), options.out / "rows.svg")
        return
    run = benchmark(options.kernels or SHAPES)
    rows = [["" if cell is None else cell for cell in row.values()] for row in run["shares"]]
    text = "\n\n".join([run["title"], table([*run["shares"][0]], rows)])
    print(text)
    (options.out / "rows.md").write_text(text + "\n")
    (options.out / "rows.json").write_text(json.dumps(run, indent=1))
    with contextlib.suppress(ImportError):
        plot(run, options.out / "rows.svg")


if __name__ == "__main__":
    main()

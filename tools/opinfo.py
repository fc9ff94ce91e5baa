"""PyTorch's own OpInfo suite through the back end, against eager PyTorch.

    python tools/opinfo.py [--device cuda] [--jobs 16] [--samples 3] [--dtype bfloat16] [--dynamic] [--grad] [entry ...]

An entry is "strict" if each sample compiles as one graph with `strict` and agrees, and "in torch" if it agrees only
with some op left to torch. One that goes wrong with torch's `aot_eager` too is "torch's". The rest are "WRONG" or
"ERROR", and make the script fail. Results are cloned, so that views are compiled too.
"""

import argparse
import collections
import functools
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import pyir.torch

ENTRIES = {entry.full_name: entry for entry in op_db}
VERDICTS = ["no samples", "strict", "in torch", "torch's", "ERROR", "WRONG"]  # an entry gets the last of its samples'
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-9, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def samples_of(entry, device, dtype, count, grad):
    """Spread evenly over the entry's, ending with its last."""
    torch.manual_seed(0)
    samples = (
        list(entry.sample_inputs(device, dtype, requires_grad=grad)) if entry.supports_dtype(dtype, device) else []
    )
    return [samples[at] for at in sorted({(n + 1) * len(samples) // count - 1 for n in range(count)} - {-1})]


def function_of(entry, sample):
    """The call as a function of its tensors, and those."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    others, op = [None if torch.is_tensor(leaf) else leaf for leaf in leaves], entry.op

    def function(*tensors):
        filled = list(others)
        for at, tensor in zip(places, tensors, strict=True):
            filled[at] = tensor
        first, args, kwargs = pytree.tree_unflatten(filled, structure)
        return pytree.tree_map_only(torch.Tensor, torch.clone, op(first, *args, **kwargs))

    return function, [leaves[at] for at in places]


def outcome(function, tensors):
    """What it gives, its gradients, and what it leaves in copies of the tensors."""
    copies = [x.clone() if x.layout != torch.strided or x.is_contiguous() else x for x in tensors]
    torch.manual_seed(1)
    results = pytree.tree_leaves(function(*copies))
    ends, starts = ([x for x in own if getattr(x, "requires_grad", False)] for own in (results, tensors))
    if ends:
        weights = [torch.arange(x.numel(), device=x.device).reshape(x.shape).cos().to(x.dtype) for x in ends]
        results += torch.autograd.grad(ends, starts, weights, materialize_grads=True)
    return [*results, *copies]


def compare(entry, found, expected):
    assert len(found) == len(expected), "another number of results"
    for own, right in zip(found, expected, strict=True):
        if not torch.is_tensor(right):
            assert own == right or (own != own and right != right), f"{own} for {right}"
        elif "empty" in entry.name:
            assert (own.shape, own.dtype) == (right.shape, right.dtype)
        else:
            tolerance = TOLERANCES.get(right.dtype.to_real(), 0)
            scale = right.to_dense().abs().nan_to_num(0, 0, 0).max().item() if tolerance and right.numel() else 0
            atol = tolerance * min(max(scale, 1), 1000) / 10
            torch.testing.assert_close(own, right, rtol=tolerance, atol=atol, equal_nan=True)


def attempt(entry, function, tensors, expected, **how):
    """The exception, if it does not agree."""
    torch._dynamo.reset()
    try:
        compare(entry, outcome(torch.compile(function, **how), tensors), expected)
    except Exception as error:
        return error


def judge(entry, sample, dynamic, options):
    function, tensors = function_of(entry, sample)
    try:
        expected = outcome(function, tensors)
    except (RuntimeError, AssertionError):  # this build of torch lacks the op
        return "no samples", ""
    run = functools.partial(attempt, entry, function, tensors, expected, dynamic=dynamic)
    if is_random(function, tensors):  # with strict, pyir draws other numbers than torch
        return verdict_in_torch(run, options, sample, "it is random")
    with pyir.torch.recording() as graphs:
        refusal = run(backend="pyir", fullgraph=True, options={"strict": True, **options})
    if refusal is None:
        return ("strict", "") if any(graph.formulas for graph in graphs) else ("in torch", "no tensor is computed")
    if isinstance(refusal, pyir.torch.UnsupportedError):
        return verdict_in_torch(run, options, sample, refusal.message.partition(". Without")[0])
    if run(backend="aot_eager", fullgraph=True) is not None:
        return verdict_in_torch(run, options, sample, "torch cannot make one graph of it")
    return blamed(refusal, sample)


def is_random(function, tensors):
    """Whether it moves a generator on."""

    def states():
        return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]

    torch.manual_seed(1)
    before = states()
    outcome(function, tensors)
    return not all(map(torch.equal, before, states()))


def verdict_in_torch(run, options, sample, reason):
    if (failure := run(backend="pyir", options=options)) is None:
        return "in torch", reason
    return ("torch's", str(failure)) if run(backend="aot_eager") is not None else blamed(failure, sample)


def blamed(failure, sample):
    return "WRONG" if isinstance(failure, AssertionError) else "ERROR", f"{failure} ON {sample.summary()}"


def check(name, device="cpu", dtype="float32", samples=3, dynamic=False, grad=False, **options):
    """An entry's verdict, and the reason for it."""
    entry = ENTRIES[name]
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        chosen = samples_of(entry, device, getattr(torch, dtype), samples, grad and entry.supports_autograd)
        verdicts = [judge(entry, sample, dynamic, options) for sample in chosen]
    return max(verdicts, key=lambda verdict: VERDICTS.index(verdict[0]), default=("no samples", ""))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entries", nargs="*", default=list(ENTRIES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--grad", action="store_true", help="compare gradients too")
    parser.add_argument("--jobs", type=int, default=1)
    settings = vars(parser.parse_args())
    names, jobs = settings.pop("entries"), settings.pop("jobs")
    counts = collections.Counter()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        verdicts = (pool.map if jobs > 1 else map)(functools.partial(check, **settings), names)
        for name, (verdict, reason) in zip(names, verdicts, strict=True):
            counts[verdict] += 1
            print(f"{verdict:10} {name:48} {' '.join(reason.split())[:400]}", flush=True)
    print(f"{len(names)} entries:", ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    return bool(counts["WRONG"] or counts["ERROR"])


if __name__ == "__main__":
    sys.exit(main())

"""SmolLM2's forward pass in bf16, with random weights: pyir's back end against Inductor, on a GPU.

    python benchmarks/models_gpu.py [--layers 30] [--cache] [--profile]

Each compiler and shape has a process of its own, with every cache empty, the driver's too. They compile side by side,
and are then timed in turn, by the wall clock. A compile is the first call, and `aot_eager`'s is torch's own tracing.
Dynamo's share of that varies by more than pyir takes, so each process leaves out its own.
Inductor uses CUDA graphs for the small shape.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback

from support import table

SHAPES = [(1, 16), (8, 1024)]
COMPILERS = ["aot_eager", "inductor", "pyir"]
ROUNDS = 7


def serve(pipe, compiler, shape, layers, cache):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder, TRITON_CACHE_DIR=folder)
        os.environ.update(CUDA_CACHE_DISABLE="1", TORCHINDUCTOR_FORCE_DISABLE_CACHES="1")
        try:
            answer(pipe, compiler, shape, layers, cache)
        except Exception:
            pipe.send(RuntimeError(f"{compiler} at {shape}: {traceback.format_exc()}"))


def answer(pipe, compiler, shape, layers, cache):
    import models
    import torch

    torch.set_grad_enabled(False)
    exact = models.build("SmolLM2", "cuda", layers=layers)
    model, ids = models.in_bf16(exact), torch.randint(49152, shape, device="cuda")
    expected = exact(ids[:1]).logits
    del exact
    model.config.use_cache = cache
    model(ids)  # so that no compile pays for loading torch's own kernels
    is_small = shape == SHAPES[0]
    how = {"pyir": {"options": {"strict": True}}, "inductor": {"mode": "reduce-overhead" if is_small else None}}
    compiled = torch.compile(model, backend=compiler, fullgraph=True, **how.get(compiler, {}))

    def seconds(calls):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            compiled(ids)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    cold = seconds(1)
    spent = {name: sum(times) for name, times in torch._dynamo.utils.compilation_time_metrics.items()}
    dynamo = spent["_compile.compile_inner"] - spent["OutputGraph.call_user_compiler"]
    seconds(5)
    pipe.send((cold, cold - dynamo, ((compiled(ids).logits[:1] - expected).norm() / expected.norm()).item()))
    while request := pipe.recv():
        if request == "time":
            pipe.send(seconds(50 if is_small else 10))
            continue
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            seconds(3)
        events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
        rows = [(e.key[:70], e.count // 3, e.device_time_total / 3) for e in events if e.device_time_total]
        pipe.send([("all", sum(row[1] for row in rows), sum(row[2] for row in rows)), *rows[:16]])


def ask(pipe, request=None):
    if request:
        pipe.send(request)
    if isinstance(reply := pipe.recv(), Exception):
        print(reply)
        return None
    return reply


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--cache", action="store_true", help="also return each layer's keys and values")
    parser.add_argument("--profile", action="store_true", help="also list the kernels that take longest")
    given = parser.parse_args()
    context, pipes = multiprocessing.get_context("spawn"), {}
    for case in [(compiler, shape) for shape in SHAPES for compiler in COMPILERS]:
        pipes[case], far_end = context.Pipe()
        context.Process(target=serve, args=(far_end, *case, given.layers, given.cache)).start()
        far_end.close()
    compiles = {case: reply for case, pipe in pipes.items() if (reply := ask(pipe))}
    rounds = [{case: ask(pipes[case], "time") for case in compiles} for _ in range(ROUNDS)]
    calls = {case: statistics.median(each[case] for each in rounds) for case in compiles}
    beyond = {case: own - compiles["aot_eager", case[1]][1] for case, (_, own, _) in compiles.items()}

    def ratio(figures, compiler, shape):
        return figures.get(("inductor", shape), float("nan")) / figures[compiler, shape] if compiler == "pyir" else ""

    header = ["tokens", "compiler", "ms a call", "times faster", "compile s", "beyond tracing", "times sooner", "error"]
    rows = [
        ("×".join(map(str, case[1])), case[0], calls[case] * 1e3, ratio(calls, *case), cold, beyond[case],
         ratio(beyond, *case), f"{error:.4f}")
        for case, (cold, _, error) in compiles.items()
    ]  # fmt: skip
    print(table(header, rows))
    for case in compiles:
        if given.profile and case[0] != "aot_eager":
            print(table([f"{case[0]} at {case[1]}", "launches", "µs"], ask(pipes[case], "profile") or []))
        pipes[case].send(None)


if __name__ == "__main__":
    main()

"""What the benchmarks that run on a GPU share. torch calls a HIP device "cuda" too."""

import math
import random
import statistics

import torch

DEVICE = "cuda"
# Several times the largest cache: 50 MB on Hopper, and 256 MB on an MI300X.
ROTATED_BYTES = (768 if torch.version.hip else 256) << 20
_LEAST_CALLS, _ROUNDS = 4, 11


def describe():
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"


def normal(*shape, scale=1.0):
    return torch.empty(shape, device=DEVICE, dtype=torch.bfloat16).normal_(std=scale)


def rotation(*tensors):
    """So many copies of these that each has left the cache before its next turn."""
    count = math.ceil(ROTATED_BYTES / sum(tensor.nbytes for tensor in tensors))
    return list(zip(*[tensor.expand(count, *tensor.shape).clone() for tensor in tensors], strict=True))


def seconds(functions, turns):
    """By name, the median time of a call, with each of `turns` as the arguments.

    Graphs are replayed, which leaves out the host's share. They take turns, in a new order each round, since a
    GPU that is short of power slows whatever follows a hungry kernel.
    """
    turns = turns * math.ceil(_LEAST_CALLS / len(turns))
    graphs, stream = {name: torch.cuda.CUDAGraph() for name in functions}, torch.cuda.Stream()
    times = {name: [] for name in functions}
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for name, function in functions.items():
            function(*turns[0])  # a library may set up a stream at its first use, which a capture forbids
            stream.synchronize()
            graphs[name].capture_begin()  # torch.cuda.graph would first empty the allocator, which is slow
            for arguments in turns:
                function(*arguments)
            graphs[name].capture_end()
        for round_ in range(_ROUNDS):
            for name, graph in random.Random(round_).sample(list(graphs.items()), len(graphs)):
                graph.replay()  # keeps the GPU busy while the host queues the replay that counts
                start.record()
                graph.replay()
                end.record()
                end.synchronize()
                times[name].append(start.elapsed_time(end) / 1e3 / len(turns))
    return {name: statistics.median(samples) for name, samples in times.items()}


def copy_bandwidth():
    """The bytes that a large copy reads and writes in a second."""
    source, destination = normal(ROTATED_BYTES), normal(ROTATED_BYTES)
    # In a graph, copy_ goes to a copy engine, which is slower than a kernel.
    copies = {"engine": destination.copy_, "kernel": lambda x: torch.neg(x, out=destination)}
    return 2 * source.nbytes / min(seconds(copies, [(source,)]).values())


def check(name, result, exact, tolerance):
    """`tolerance` is for each element, and NaN fails."""
    excess = ((result.float() - exact).abs() / tolerance).max().item()
    if not excess <= 1:
        raise SystemExit(f"{name} is wrong: an error is {excess:.3g} times the tolerance")


def numbers(text):
    return tuple(map(int, text.split(",")))

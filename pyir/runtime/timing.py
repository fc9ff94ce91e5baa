"""Times a launch on a GPU. It runs on copies of what it writes, so the caller's arrays do not change."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from pyir.codegen import Binary
from pyir.ir import Constant
from pyir.runtime.arguments import DeviceArray, HostView, Signature, check_grid
from pyir.runtime.driver import Device
from pyir.runtime.launch import choose_device, launcher_of

_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.025, 3, 100
_ALIGN = 256  # of an allocation, and the most that a parameter can ask for


@attrs.define
class _Stretch:
    """Device memory from `start` to `end`, and the parameters whose arrays lie in it."""

    start: int
    end: int
    members: list[int]


def _stretches(arrays: Iterable[tuple[int, DeviceArray]]) -> list[_Stretch]:
    """Arrays that overlap share one, so that their copies overlap too."""
    found: list[_Stretch] = []
    for i, array in sorted(arrays, key=lambda pair: pair[1].address):
        if not found or array.address >= found[-1].end:
            found.append(_Stretch(array.address, array.address, []))
        found[-1].end = max(found[-1].end, array.address + array.nbytes)
        found[-1].members.append(i)
    return found


def seconds_of(binary: Binary, grid: int | Sequence[int], args: Sequence[Any], gpu: Device) -> float | None:
    """The median of the GPU's times for some runs, each from the same contents. None while a graph is captured."""
    launcher, (_, streams) = launcher_of(binary, gpu), choose_device(gpu.kind, args)
    sizes = check_grid(grid, binary.target, binary.kernel.threads(binary.target))
    arguments = Signature(binary.kernel, binary.written).bind(args)
    if 0 in sizes:
        return 0.0
    named = [stream for stream in streams if stream is not None]
    with launcher.after(args, named, None) as stream, contextlib.ExitStack() as cleanup:
        if gpu.is_capturing(stream):
            return None

        def allocate(nbytes: int) -> int:
            cleanup.callback(gpu.free, address := gpu.allocate(nbytes))
            return address

        hosts = dict.fromkeys(argument.array for argument in arguments if isinstance(argument, HostView))
        uploads = {host: allocate(host.data.nbytes) for host in hosts}
        for host, address in uploads.items():
            gpu.upload(address, host.raw)
        resident = [DeviceArray(uploads[x.array], x.nbytes) if isinstance(x, HostView) else x for x in arguments]
        words, copies = [x.bits if isinstance(x, Constant) else x.address for x in resident], []
        for stretch in _stretches((i, x) for i, x in enumerate(resident) if isinstance(x, DeviceArray) and x.nbytes):
            if any(binary.written[i] for i in stretch.members):
                nbytes, skew = stretch.end - stretch.start, stretch.start % _ALIGN
                copy = allocate(skew + nbytes) + skew
                copies.append((copy, stretch.start, nbytes))
                for i in stretch.members:
                    words[i] += copy - stretch.start

        def restore() -> None:
            for copy in copies:
                gpu.copy(*copy, stream)

        def times(runs: int) -> list[float]:
            return gpu.time(lambda: launcher.queue(sizes, words, stream), restore, runs, stream)

        times(1)  # the first run also loads the code
        start = time.perf_counter()
        first = times(1)
        runs = int(_SECONDS / (time.perf_counter() - start))
        return statistics.median(first + times(min(max(runs, _FEWEST_RUNS), _MOST_RUNS) - 1))

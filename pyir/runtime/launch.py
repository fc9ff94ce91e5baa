"""`launch`: one call for the simulator and for GPUs."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from pyir import passes
from pyir.codegen import Binary, compile
from pyir.ir import Kernel, LaunchError
from pyir.ir.errors import unknown_name
from pyir.ir.kernel import require_kernel
from pyir.ir.limits import MAX_SIMULATED_STEPS
from pyir.passes.analysis import written_params
from pyir.passes.pipeline import Steps
from pyir.passes.prepare import prepare
from pyir.registry.table import FORGOTTEN
from pyir.runtime.arguments import HostView, Signature, check_grid, gpu_of, in_order
from pyir.runtime.driver import Device, open_device
from pyir.runtime.launcher import Launcher
from pyir.runtime.sim.scheduler import Scheduler
from pyir.runtime.tensors import outside_torch_compile, require_eager
from pyir.targets import DEFAULT_TARGET, TARGETS, Target, get_target, target_for_gpu

DEVICES = ("sim", "hip", "cuda")
_OPTIONS = ("grid", "args", "device", "target", "pipeline", "fast_math", "stream", "verify", "max_steps")
_BINARIES_KEPT = 256
_binaries: OrderedDict[Any, Binary] = OrderedDict()
_launchers: weakref.WeakKeyDictionary[Binary, list[Launcher]] = weakref.WeakKeyDictionary()


def target_of(device: Device) -> Target:
    """The target that a GPU runs. PTX also runs on later GPUs, so there it is the newest that fits."""
    target = target_for_gpu(device.architecture)
    if target is None:
        known = f"it has {', '.join(TARGETS)}, and pyir.register_target adds a GPU that is like one of them"
        raise LaunchError(f"{device.name} is {device.architecture}, which pyir does not compile for; {known}")
    return target


def choose_device(device: str | None, args: Sequence[Any]) -> tuple[Device | None, list[int | None]]:
    """The GPU that a call runs on, where None means the simulator, and the streams of its arrays."""
    if device is not None and device not in DEVICES:
        raise unknown_name("device", device, DEVICES)
    kind, ordinal, streams = device or "sim", 0, list[int | None]()
    for residence in filter(None, dict.fromkeys(map(gpu_of, args))):
        if streams and residence[:2] != (kind, ordinal):
            raise LaunchError("the tensors lie on different GPUs")
        kind, ordinal, stream = residence
        streams.append(stream)
    if device is not None and device != kind:
        raise LaunchError(f"device is {device!r}, but the tensors lie on a {kind} GPU")
    return None if kind == "sim" else open_device(kind, ordinal), streams


def choose_target(gpu: Device | None, wanted: str | Target | None) -> Target:
    if gpu is None:
        return get_target(wanted or DEFAULT_TARGET)
    if wanted is None:
        return target_of(gpu)
    target = get_target(wanted)
    if not target.runs_on_gpu(gpu.architecture):
        raise LaunchError(f"{gpu.name} runs {target_for_gpu(gpu.architecture) or gpu.architecture}, not {target}")
    return target


def compiled(kernel: Kernel, target: Target, pipeline: Steps | None, fast_math: bool) -> Binary:
    """`compile`, with a cache."""
    # A kernel can change in place, and an op can be defined anew, so the key holds all of both.
    steps = None if pipeline is None else passes.Pipeline(pipeline)
    ops = frozenset(op.definition for op in kernel.walk()), len(FORGOTTEN)
    key = (str(kernel), ops, target, steps, fast_math)
    binary = _binaries.pop(key, None) or compile(kernel, target, pipeline=pipeline, fast_math=fast_math)
    _binaries[key] = binary
    if len(_binaries) > _BINARIES_KEPT:
        _binaries.popitem(last=False)
    return binary


def launcher_of(binary: Binary, gpu: Device) -> Launcher:
    launchers = _launchers.setdefault(binary, [])
    for launcher in launchers:
        if launcher.device is gpu:
            return launcher
    choose_target(gpu, binary.target)
    launchers.append(launcher := Launcher(binary, gpu))
    return launcher


@outside_torch_compile
def launch(
    kernel: Kernel | Binary,
    grid: int | Sequence[int],
    args: Sequence[Any] | Mapping[str, Any] = (),
    device: str | None = None,
    target: str | Target | None = None,
    *,
    pipeline: Steps | None = None,
    fast_math: bool = False,
    stream: int | None = None,
    verify: bool = True,
    max_steps: int = MAX_SIMULATED_STEPS,
    **unknown: object,
) -> None:
    """Run a kernel, or a compiled one, over `grid` blocks. It writes into the arrays in `args`.

    `device` is "sim", "hip" or "cuda"; by default it is where the tensors lie, and the simulator for NumPy
    arrays. The simulator runs the kernel as written, only expanded for `target`, unless given a `pipeline`;
    with `verify=False` it skips the verifier, to show a fault in a real thread. `stream` is a raw handle, by
    default the tensors' current one.
    """
    for name in unknown:
        raise unknown_name("option", name, _OPTIONS)
    if not isinstance(max_steps, (int, Real)):
        raise LaunchError(f"max_steps must be a number, got {max_steps!r}")
    if stream is not None and not (isinstance(stream, int) and 0 <= stream < 2**64):
        raise LaunchError(f"stream must be a raw handle, such as a torch stream's .cuda_stream, got {stream!r}")
    if isinstance(kernel, Binary):
        if pipeline is not None or fast_math or (target is not None and get_target(target) != kernel.target):
            raise LaunchError(f"this kernel is already compiled for {kernel.target}; give its options to compile")
        binary, kernel = kernel, kernel.kernel
    else:
        binary = None
        require_kernel(kernel)
    args = in_order(kernel, args)
    if binary is not None:
        for launcher in _launchers.get(binary, ()):
            if launcher.launch_again(grid, args, device, stream):
                return
        target = binary.target
    require_eager(args)
    gpu, streams = choose_device(device, args)
    if gpu is None:
        target = choose_target(None, target)
        kernel = prepare(kernel, target, pipeline or "", until="evaluate", fast_math=fast_math, checked=verify)
        simulate(kernel, target, grid, args, max_steps)
    else:
        binary = binary or compiled(kernel, choose_target(gpu, target), pipeline, fast_math)
        launcher_of(binary, gpu).launch(grid, args, streams, stream)


def simulate(kernel: Kernel, target: Target, grid: int | Sequence[int], args: Sequence[Any], max_steps: int) -> None:
    """Run a kernel in which every op has an `evaluate` hook."""
    sizes, signature = check_grid(grid, target, kernel.threads(target)), Signature(kernel, written_params(kernel))
    arguments = signature.bind(args)
    if all(sizes):
        signature.mark_written(args)
        Scheduler(kernel, target, sizes, max_steps).execute(arguments)
        for array in {argument.array for argument in arguments if isinstance(argument, HostView)}:
            array.write_back()

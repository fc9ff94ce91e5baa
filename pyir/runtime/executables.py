"""Kernels made ready to run in one place, each once."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from pyir.codegen import Binary
from pyir.ir import Kernel
from pyir.ir.location import caller_location, work_for
from pyir.passes.pipeline import Pipeline
from pyir.passes.prepare import prepare
from pyir.runtime.driver import Device
from pyir.runtime.launch import compiled, launch, launcher_of, simulate
from pyir.runtime.launcher import Launcher
from pyir.targets import Target

_MOST_THREADS = 16  # each may start a process for LLVM, and Python cannot feed more


class Executables:
    """With no `gpu`, for the simulator. The kernels must not change afterwards."""

    def __init__(
        self,
        gpu: Device | None,
        target: Target,
        pipeline: Pipeline | None = None,
        *,
        fast_math: bool = False,
        max_steps: int = sys.maxsize,
    ) -> None:
        self._gpu, self._target, self._pipeline, self._fast_math = gpu, target, pipeline, fast_math
        self._max_steps = max_steps
        self._binaries: dict[Kernel | Binary, Binary] = {}
        self._simulated: dict[tuple[Kernel, Pipeline | None], Kernel] = {}

    def load(self, kernels: Iterable[Kernel | Binary]) -> None:
        """Compile and load them side by side. LLVM runs in processes of its own, and the driver without the GIL."""
        new = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._binaries]
        if len(new) > 1:
            from concurrent.futures import ThreadPoolExecutor

            threads = min(os.cpu_count() or 1, _MOST_THREADS)
            with ThreadPoolExecutor(threads, initializer=work_for, initargs=(caller_location(),)) as pool:
                list(pool.map(self.launcher, new))
        for kernel in new:
            self.launcher(kernel)

    def launcher(self, kernel: Kernel | Binary) -> Launcher:
        assert self._gpu is not None
        if (binary := kernel if isinstance(kernel, Binary) else self._binaries.get(kernel)) is None:
            assert isinstance(kernel, Kernel)
            binary = compiled(kernel, self._target, self._pipeline, self._fast_math)
        self._binaries[kernel] = binary
        return launcher_of(binary, self._gpu)

    def launch(self, kernel: Kernel | Binary, grid: Sequence[int], args: Sequence[Any]) -> None:
        """As `pyir.launch` does, with arrays of any kind. On a GPU the kernel must have been loaded."""
        if self._gpu is not None:
            launch(self._binaries[kernel], grid, args, self._gpu.kind)
        else:
            own = kernel.kernel if isinstance(kernel, Binary) else kernel
            simulate(self.simulated(own, self._pipeline), self._target, grid, args, self._max_steps)

    def simulated(self, kernel: Kernel, pipeline: Pipeline | None) -> Kernel:
        """As the simulator takes it: as it is written, unless there is a pipeline."""
        if (key := (kernel, pipeline)) not in self._simulated:
            steps = pipeline or ""
            self._simulated[key] = prepare(kernel, self._target, steps, until="evaluate", fast_math=self._fast_math)
        return self._simulated[key]

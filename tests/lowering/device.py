"""A device that runs the LLVM text of each kernel in `pyir.testing.llvm`, where the simulator would run its ops."""

import contextlib
import importlib
from unittest import mock

import attrs
import numpy as np
import pytest

import pyir
from pyir.codegen.module import emit_module
from pyir.ops.printing import Records
from pyir.passes import DEFAULT_PIPELINE
from pyir.passes.prepare import prepare
from pyir.runtime.arguments import HostView
from pyir.runtime.printing import show_buffer
from pyir.runtime.tensor_maps import map_encoders
from pyir.testing.llvm import execute
from pyir.testing.llvm.hopper import encode_tensor_map
from pyir.testing.llvm.memory import FIRST_ADDRESS
from tests.support import Device
from tests.targets import KINDS_OF_TARGET

FAMILIES = ("gfx942", "gfx1100", "gfx1201", "sm_90")
VENDORS = ("gfx942", "sm_90")
# The tests that run here without `--device llvm`, by the start of their names, and their targets.
ALWAYS = {
    "ops/test_matrix.py": KINDS_OF_TARGET,
    "ops/test_hopper.py::test_other_forms": ("sm_90",),
    "ops/test_hopper.py::test_a_box": ("sm_90",),
    "ops/test_lds_transfers.py": ("gfx950", "sm_90"),
    "ops/test_wave.py": ("gfx942", "gfx1100", "sm_90"),
    "ops/test_scalar_ops.py::test_casts": VENDORS,
    "ops/test_scalar_ops.py::test_vector_ops": VENDORS,
    "ops/test_atomics.py": VENDORS,
    "ops/test_printf.py": VENDORS,
    "ops/test_control_and_memory.py": VENDORS,
    "ops/test_conversions.py::test_fp8_as_each_target": ("gfx942", "gfx1201", "sm_90"),
    "codegen/test_compile.py": VENDORS,
    "helpers/test_reduction.py::test_the_fast_path": FAMILIES,
    "helpers/test_gemm.py::test_every_atom": FAMILIES,
    "helpers/test_gemm.py::test_preshuffled_weights": VENDORS,
    "vf/test_programs.py::test_online_softmax": FAMILIES,
    "vf/test_programs.py::test_scopes_exchange": VENDORS,
    "test_kernels.py::test_argmax_ties": VENDORS,
    "rocke/test_calls.py::test_a_family": ("sm_90",),
    "lowering/": FAMILIES,
}
# These compare a device with the simulator, whose place this device takes. test_every_hook.py does their work.
NEVER = ("testing/",)


class LoweredDevice(Device):
    def __str__(self):
        return f"llvm-{self.target}"


def lowered_device(target):
    return LoweredDevice("sim", pyir.TARGETS[target], DEFAULT_PIPELINE)


def lowered_devices(test, fixture, *, everywhere=False):
    """Those on which `test` runs by default or, with `everywhere`, under `--device llvm`."""
    test = test.removeprefix("tests/")
    if everywhere and not test.startswith(NEVER):
        return [lowered_device(target) for target in (KINDS_OF_TARGET if fixture == "each_target" else FAMILIES)]
    return [lowered_device(target) for start in ALWAYS if test.startswith(start) for target in ALWAYS[start]]


def lower(kernel, target, pipeline=None, fast_math=False):
    """The kernel as it is lowered, and its module. LLVM itself is not asked, which saves most of the time."""
    target = pyir.TARGETS[str(target)]
    lowered = prepare(kernel, target, pipeline, until="lower", fast_math=fast_math)
    return lowered, emit_module(lowered, target, fast_math=fast_math)


@contextlib.contextmanager
def interpreting():
    """Sends every simulated launch to its LLVM text instead, and collects the names of the ops that were lowered."""
    names = set()

    @attrs.frozen
    class Interpreter:
        kernel: pyir.Kernel
        target: pyir.Target
        grid: tuple
        max_steps: int

        def execute(self, arguments):
            kernel, module = lower(self.kernel, self.target, "")
            names.update(op.name for op in kernel.walk())
            values = [x.array.raw[: x.nbytes] if isinstance(x, HostView) else x.bits for x in arguments]
            if records := Records.of(kernel):
                values.append(np.zeros(records.nbytes, np.uint8))
            maps = map_encoders(kernel, encode_tensor_map, lambda variable: FIRST_ADDRESS)
            execute(module.text, self.target, self.grid, kernel.threads(self.target), values, module.dynamic_lds, maps)
            if records:
                show_buffer(records, values[-1])

    with mock.patch.object(importlib.import_module("pyir.runtime.launch"), "Scheduler", Interpreter):
        yield names


@pytest.fixture(autouse=True)
def interpret_lowered_text(request):
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    is_lowered = any(isinstance(value, LoweredDevice) for value in parameters.values())
    with interpreting() if is_lowered else contextlib.nullcontext():
        yield

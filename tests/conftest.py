"""One suite for every device: `--device llvm`, `hip` or `cuda` reruns the tests that take a device fixture."""

import gc
import os
import runpy
import types

import pytest
from hypothesis import HealthCheck, settings

import pyir
from pyir.ir.records import TYPE_CONSTRUCTORS
from pyir.passes import DEFAULT_PIPELINE, verifier
from pyir.passes.definition import PASSES
from pyir.passes.simplify import RULES
from pyir.runtime.launch import choose_device, choose_target
from tests.lowering.device import interpret_lowered_text, lowered_devices  # noqa: F401
from tests.support import COMPLEX_DIALECT, Device
from tests.targets import KINDS_OF_TARGET

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SIMULATED = {
    # Both wave sizes and both vendors, before and after the passes.
    "device": [
        ("gfx942", None),
        ("gfx942", DEFAULT_PIPELINE),
        ("gfx1100", DEFAULT_PIPELINE),
        ("sm_90", None),
    ],
    "each_wave_size": [("gfx942", None), ("gfx1100", DEFAULT_PIPELINE)],
    "one_device": [("gfx942", DEFAULT_PIPELINE)],
    "each_target": [(target, DEFAULT_PIPELINE) for target in KINDS_OF_TARGET],
    # Only the devices that have the feature of this name.
    "hopper": [("sm_90", DEFAULT_PIPELINE)],
    "cdna": [("gfx942", DEFAULT_PIPELINE), ("gfx950", None)],
    "cdna4": [("gfx950", DEFAULT_PIPELINE)],
}


def pytest_configure(config):
    os.environ["PYIR_CACHE_DIR"] = ""
    config.pluginmanager.import_plugin("pyir.testing.plugin")  # where pyir is not installed, no entry point does
    # What NVIDIA's assembler spills changes with the driver, so that is listed and fails no test.
    config.addinivalue_line("filterwarnings", "default:.* in local memory:pyir.SpillWarning")


def pytest_addoption(parser):
    places = ("sim", "llvm", "hip", "cuda")
    parser.addoption("--device", default="sim", choices=places, help="where numerical tests run")


def pytest_generate_tests(metafunc):
    name = metafunc.config.getoption("--device")
    for fixture in SIMULATED.keys() & metafunc.fixturenames:
        if name == "sim":
            devices = [Device(name, pyir.TARGETS[target], pipeline) for target, pipeline in SIMULATED[fixture]]
            devices += lowered_devices(metafunc.definition.nodeid, fixture)
        elif name == "llvm":
            devices = lowered_devices(metafunc.definition.nodeid, fixture, everywhere=True)
        else:
            devices = [Device(name, choose_target(choose_device(name, [])[0], None))]
        if fixture in ("hopper", "cdna", "cdna4"):
            devices = [device for device in devices if device.target.has(fixture)]
        metafunc.parametrize(fixture, devices, ids=str)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device") != "sim":
        items[:] = [item for item in items if SIMULATED.keys() & getattr(item, "fixturenames", ())]


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks torch and thousands of tests


@pytest.fixture(autouse=True)
def array_calls_follow_the_device(request, monkeypatch):
    for fixture in SIMULATED.keys() & request.fixturenames:
        request.getfixturevalue(fixture).optimise_array_calls(monkeypatch)


@pytest.fixture
def scratch_registry():
    """Forgets the ops, types, passes, checks, rules and targets that the test registers."""
    ops, passes, rules = set(pyir.registry.names()), dict(PASSES), list(RULES)
    targets, known, checks = set(pyir.TARGETS), set(TYPE_CONSTRUCTORS), list(verifier._KERNEL_CHECKS)
    yield
    verifier._KERNEL_CHECKS[:] = checks
    for name in set(pyir.TARGETS) - targets:
        del pyir.TARGETS[name]
    for name in (set(pyir.registry.names()) - ops) | (set(TYPE_CONSTRUCTORS) - known):
        pyir.registry.unregister(name)
    PASSES.clear()
    PASSES.update(passes)
    RULES[:] = rules


@pytest.fixture
def cx(scratch_registry):
    """The names of the example's complex-number dialect, which is registered for this test."""
    return types.SimpleNamespace(**runpy.run_path(str(COMPLEX_DIALECT / "pyir_complex.py")))

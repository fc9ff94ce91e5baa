"""A mock of the CUDA driver and of the HIP runtime, and torch tensors that claim to lie on its GPUs."""

import ctypes
import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pyir.kernels.matmul import call as gemm
from pyir.runtime import driver

_VARIABLES = {"capturing": ctypes.c_uint64, "architecture": ctypes.c_char * 64, "journal": ctypes.c_char * 4096}


class Mock:
    """One copy of mock_driver.c. `mock["name"]` is a variable of it."""

    def __init__(self, kind, path):
        self.kind, self.library = kind, ctypes.CDLL(path)
        self.target = "sm_90" if kind == "cuda" else "gfx942"
        self.library.last_launch.restype = ctypes.POINTER(ctypes.c_uint64 * 8)

    def __getitem__(self, name):
        return _VARIABLES.get(name, ctypes.c_int).in_dll(self.library, name).value

    def __setitem__(self, name, value):
        _VARIABLES.get(name, ctypes.c_int).in_dll(self.library, name).value = value

    def last_launch(self):
        """The grid, block, dynamic LDS and stream, and the packed arguments."""
        arguments = ctypes.create_string_buffer(4096)
        size = self.library.last_arguments(arguments)
        return list(self.library.last_launch().contents), arguments.raw[:size]

    def events(self):
        """The launches and waits since the last time of asking."""
        events = self["journal"].decode().split(";")[:-1]
        self.library.clear_journal()
        return events


@pytest.fixture(scope="session")
def mock_libraries(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source, folder = Path(__file__).with_name("mock_driver.c"), tmp_path_factory.mktemp("mock")
    for kind in ("cuda", "hip"):
        subprocess.run(["cc", "-shared", "-fPIC", f"-D{kind.upper()}", source, "-o", folder / kind], check=True)
    return {kind: folder / kind for kind in ("cuda", "hip")}


@pytest.fixture
def no_cached_devices(monkeypatch):
    for name in ("_open_driver", "_open_device"):
        monkeypatch.setattr(driver, name, functools.cache(getattr(driver, name).__wrapped__))
    monkeypatch.setattr(gemm, "_routines", {})
    monkeypatch.setattr(sys.modules["pyir.runtime.launch"], "_launchers", {})


@pytest.fixture
def install_mock(mock_libraries, no_cached_devices, tmp_path, monkeypatch):
    def install(kind):
        path = str(shutil.copy(mock_libraries[kind], tmp_path))  # a copy has state of its own
        monkeypatch.setattr(f"pyir.runtime.{kind}.library_candidates", lambda: [path])
        return Mock(kind, path)

    return install


@pytest.fixture
def mock_cuda(install_mock):
    return install_mock("cuda")


@pytest.fixture
def mock_hip(install_mock):
    return install_mock("hip")


@pytest.fixture(params=["cuda", "hip"])
def mock(request, install_mock):
    return install_mock(request.param)


@pytest.fixture
def mock_torch(mock, monkeypatch):
    """torch, with every tensor on the mock's GPU 0, and 0xA00000000 as the current stream."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda tensor: 0)
    monkeypatch.setattr(torch.version, "hip", "7.0" if mock.kind == "hip" else None)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda ordinal: 0xA00000000, raising=False)
    return torch

"""The driver wrapper without a GPU: finding the library, and every call against a mock of CUDA's."""

from __future__ import annotations

import ctypes
import functools
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from pyir.ir.errors import DeviceError
from pyir.runtime import cuda, driver, hip
from pyir.runtime.driver import open_device

CONTEXTS = (0xC000000000, 0xC000000001)


@pytest.fixture(autouse=True)
def no_cached_devices(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(driver, "_open_device", functools.cache(driver._open_device.__wrapped__))


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("mock") / "libmock.so"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("mock_cuda.c"), "-o", library], check=True)
    return library


@pytest.fixture
def mock(mock_library: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> ctypes.CDLL:
    path = str(shutil.copy(mock_library, tmp_path))  # a copy has state of its own
    monkeypatch.setattr(cuda, "library_candidates", lambda: [path])
    library = ctypes.CDLL(path)
    library.last_launch.restype = ctypes.POINTER(ctypes.c_uint64 * 8)
    return library


def last_launch(mock: ctypes.CDLL) -> tuple[list[int], bytes]:
    arguments = ctypes.create_string_buffer(4096)
    size = mock.last_arguments(arguments)
    return list(mock.last_launch().contents), arguments.raw[:size]


def current_context(mock: ctypes.CDLL) -> int:
    context = ctypes.c_uint64()
    mock.cuCtxGetCurrent(ctypes.byref(context))
    return context.value


def test_unknown_kind() -> None:
    with pytest.raises(DeviceError, match="did you mean 'cuda'"):
        open_device("CUDA")


@pytest.mark.parametrize(("kind", "hint"), [("cuda", "NVIDIA's driver"), ("hip", "ROCM_PATH")])
def test_missing_library(kind: str, hint: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(f"pyir.runtime.{kind}.library_candidates", lambda: [str(tmp_path / "absent.so")])
    with pytest.raises(DeviceError, match=rf"cannot load .*absent\.so.*{hint}"):
        open_device(kind)


def test_broken_library_is_named_before_absent_ones(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "broken.so").write_text("not a library")
    monkeypatch.setattr(hip, "library_candidates", lambda: [f"{tmp_path}/absent.so", f"{tmp_path}/broken.so"])
    with pytest.raises(DeviceError, match=r"broken\.so"):
        open_device("hip")


def test_library_without_a_function(mock_library: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(hip, "library_candidates", lambda: [str(mock_library)])
    with pytest.raises(DeviceError, match=r"too old .*hipInit"):
        open_device("hip")


def test_hip_search_order(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HIP_PATH", "/hip")
    monkeypatch.setenv("ROCM_PATH", "/rocm")
    monkeypatch.setattr(Path, "read_bytes", lambda path: b"7f00-7f10 r-xp 0 08:01 5   /usr/lib/libc.so.6\n")
    folders = [name.removesuffix("libamdhip64.so") for name in hip.library_candidates() if name.endswith(".so")]
    assert folders == ["/hip/lib/", "/rocm/lib/", "", "/opt/rocm/lib/"]
    monkeypatch.setattr(Path, "read_bytes", lambda path: b"7f00-7f10 r-xp 0 08:01 5   /my env/libamdhip64.so\n")
    assert hip.library_candidates() == ["/my env/libamdhip64.so"]


def test_missing_device(mock: ctypes.CDLL) -> None:
    with pytest.raises(DeviceError, match="no cuda device 2: the CUDA driver finds 2"):
        open_device("cuda", 2)
    ctypes.c_int.in_dll(mock, "has_devices").value = 0
    with pytest.raises(DeviceError, match=r"no usable GPU: cuInit failed with CUDA_ERROR_NO_DEVICE \(100\)"):
        open_device("cuda")


def test_device_is_described_and_cached(mock: ctypes.CDLL) -> None:
    device = open_device("cuda", 1)
    assert (device.name, device.architecture) == ("Mock 1", "sm_90")
    assert open_device("cuda") is open_device("cuda", ordinal=0) is not device


def test_launch_passes_everything_on(mock: ctypes.CDLL) -> None:
    function = open_device("cuda").load(b"good", "kernel", block_size=128, dynamic_lds=100_000)
    assert (function.registers, function.local_bytes) == (40, 16)
    function.launch((2**31 - 1, 3, 4), b"twelve\0bytes", stream=2**40 + 1)
    assert last_launch(mock) == ([2**31 - 1, 3, 4, 128, 1, 1, 100_000, 2**40 + 1], b"twelve\0bytes")
    function.launch((1, 1, 1), b"")
    assert last_launch(mock) == ([1, 1, 1, 128, 1, 1, 100_000, 0], b"")


@pytest.mark.parametrize(
    ("grid", "nbytes", "message"),
    [
        ((0, 1, 1), 4, "cuLaunchKernel of 'kernel' failed with CUDA_ERROR_INVALID_VALUE"),
        ((2**32 + 1, 1, 1), 4, "cannot launch"),
        ((1, 1, -1), 4, "cannot launch"),
        ((1, 1, 1), 40_000, "40000 bytes of arguments"),
    ],
)
def test_bad_launch(mock: ctypes.CDLL, grid: tuple[int, int, int], nbytes: int, message: str) -> None:
    function = open_device("cuda").load(b"good", "kernel", block_size=32)
    with pytest.raises(DeviceError, match=message):
        function.launch(grid, bytes(nbytes))


@pytest.mark.parametrize(("ordinal", "theirs"), [(0, CONTEXTS[1]), (1, CONTEXTS[0]), (1, 0)])
def test_callers_context_is_kept(mock: ctypes.CDLL, ordinal: int, theirs: int) -> None:
    mock.cuCtxSetCurrent(ctypes.c_uint64(theirs))
    function = open_device("cuda", ordinal).load(b"good", "kernel", block_size=32)
    function.launch((1, 1, 1), b"mine")
    with pytest.raises(DeviceError):
        function.launch((0, 1, 1), b"fail")
    assert last_launch(mock)[1] == b"mine"
    assert current_context(mock) == theirs


def test_threads_do_not_mix_their_arguments(mock: ctypes.CDLL) -> None:
    function = open_device("cuda").load(b"good", "kernel", block_size=32)

    def arguments_seen(thread: int) -> set[bytes]:
        seen = set()
        for _ in range(500):
            function.launch((1, 1, 1), bytes([thread]) * thread)
            seen.add(last_launch(mock)[1])
        return seen

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(arguments_seen, range(1, 5))) == [{bytes([n]) * n} for n in range(1, 5)]


def test_module_lives_as_long_as_its_function(mock: ctypes.CDLL) -> None:
    live_modules = ctypes.c_int.in_dll(mock, "live_modules")
    function = open_device("cuda", 1).load(b"good", "kernel", block_size=32)
    assert live_modules.value == 1
    del function
    assert live_modules.value == 0


@pytest.mark.parametrize(
    ("image", "symbol", "dynamic_lds", "message"),
    [
        (b"junk", "kernel", 0, "CUDA_ERROR_INVALID_PTX.*\nline 1: cannot parse junk"),
        (b"good", "other", 0, "of 'other' failed with CUDA_ERROR_NOT_FOUND"),
        (b"good", "kernel", 1 << 20, "cuFuncSetAttribute failed"),
    ],
)
def test_failed_load(mock: ctypes.CDLL, image: bytes, symbol: str, dynamic_lds: int, message: str) -> None:
    with pytest.raises(DeviceError, match=message):
        open_device("cuda").load(image, symbol, block_size=32, dynamic_lds=dynamic_lds)
    assert ctypes.c_int.in_dll(mock, "live_modules").value == 0


@pytest.mark.parametrize("shape", [(), (0,), (3, 5)])
@pytest.mark.parametrize("dtype", [np.int64, np.bool_, ml_dtypes.bfloat16])
def test_memory_round_trip(mock: ctypes.CDLL, shape: tuple[int, ...], dtype: type) -> None:
    device = open_device("cuda")
    sent: np.ndarray = np.arange(1, 1 + np.prod(shape)).astype(dtype).reshape(shape)
    received = np.zeros_like(sent)
    pointer = device.allocate(sent.nbytes)
    device.upload(pointer, sent)
    device.download(received, pointer)
    device.free(pointer)
    assert received.tobytes() == sent.tobytes()


def test_bad_memory_requests(mock: ctypes.CDLL) -> None:
    device = open_device("cuda")
    with pytest.raises(DeviceError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        device.allocate(2**32 + 1)
    with pytest.raises(DeviceError, match="cannot allocate -1 bytes"):
        device.allocate(-1)
    with pytest.raises(DeviceError, match="C-contiguous"):
        device.upload(0, np.zeros(8)[::2])
    with pytest.raises(DeviceError, match="read-only"):
        device.download(np.frombuffer(bytes(8)), 0)

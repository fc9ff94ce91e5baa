"""What is particular to the HIP runtime, from ROCm 6 on. `driver.Vendor` describes each name."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import threading
from collections.abc import Callable, Mapping
from ctypes import byref, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path

TITLE = "HIP runtime"
INSTALL_HINT = "install ROCm 6 or later, and set ROCM_PATH if it is not in /opt/rocm"
END_OF_EXTRA = 3
CONTEXT_TYPE: type[c_int | c_void_p] = c_int  # HIP has a current device where CUDA has a current context
EARLY_EDGE = b""
OPTIONAL = frozenset[str]()
_loading = threading.Lock()
SYMBOLS = {
    "init": "hipInit",
    "error_name": "hipDrvGetErrorName",
    "device_count": "hipGetDeviceCount",
    "device": "hipDeviceGet",
    "device_name": "hipDeviceGetName",
    "get_context": "hipGetDevice",
    "set_context": "hipSetDevice",
    "load_module": "hipModuleLoadData",
    "function": "hipModuleGetFunction",
    "function_attribute": "hipFuncGetAttribute",
    "launch": "hipModuleLaunchKernel",
    "allocate": "hipMalloc",
    "free": "hipFree",
    "upload": "hipMemcpyHtoD",
    "download": "hipMemcpyDtoH",
    "synchronize_stream": "hipStreamSynchronize",
    "is_capturing": "hipStreamIsCapturing",
    "copy": "hipMemcpyDtoDAsync",
    "elapsed_time": "hipEventElapsedTime",
    "create_event": "hipEventCreateWithFlags",
    "record_event": "hipEventRecord",
    "wait_for_event": "hipStreamWaitEvent",
    "destroy_event": "hipEventDestroy",
    "exchange_capture_mode": "hipThreadExchangeStreamCaptureMode",
    "create_graph": "hipGraphCreate",
    "add_launch": "hipGraphAddKernelNode",
    "instantiate": "hipGraphInstantiateWithFlags",
    "change_launch": "hipGraphExecKernelNodeSetParams",
    "launch_graph": "hipGraphLaunch",
    "destroy_instance": "hipGraphExecDestroy",
    "destroy_graph": "hipGraphDestroy",
    # Used only in this file.
    "last_error": "hipGetLastError",
    "device_properties": "hipGetDevicePropertiesR0600",  # the suffix pins the layout of the structure
}
C_NAMES = {
    "status": "hipError_t",
    "success": "hipSuccess",
    "invalid": "hipErrorInvalidValue",
    "stream": "hipStream_t",
    "launch": SYMBOLS["launch"],
    "unload": "hipModuleUnload",
    "loaded": "pyir_hip_kernel",
    "load": "pyir_hip_load",
}

_LIBRARY = "libamdhip64.so"
_PROPERTIES_BYTES, _LDS_OFFSET, _ARCHITECTURE_OFFSET = 1472, 296, 1160  # with sharedMemPerBlock and gcnArchName


class LaunchNode(ctypes.Structure):
    _fields_ = (
        ("block", c_uint32 * 3),
        ("extra", c_void_p),
        ("function", c_void_p),
        ("grid", c_uint32 * 3),
        ("arguments", c_void_p),
        ("lds", c_uint32),
    )


def library_candidates() -> list[str]:
    # PyTorch brings its own runtime, and a second copy would not know that one's memory and streams.
    if only := _already_loaded() or _installed_by_pip():
        return [only]
    chosen = [f"{root}/lib/" for variable in ("HIP_PATH", "ROCM_PATH") if (root := os.environ.get(variable))]
    folders = [*chosen, "", "/opt/rocm/lib/"]  # with no folder, the dynamic loader searches LD_LIBRARY_PATH
    return [folder + _LIBRARY + version for folder in folders for version in ("", ".7", ".6")]


def _already_loaded() -> str | None:
    try:
        mappings = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    except OSError:
        return None
    return next((line[line.index("/") :] for line in mappings if f"/{_LIBRARY}" in line), None)


def _installed_by_pip() -> str | None:
    """The runtime that torch will load if it is imported later: the one in its wheel, or else ROCm's own wheel."""
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin and (bundled := sorted(Path(torch.origin).parent.glob(f"lib/{_LIBRARY}*"))):
        return str(bundled[0])
    try:
        return str(importlib.import_module("rocm_sdk").find_libraries("amdhip64")[0])
    except (ImportError, OSError):
        return None


def describe(call: Callable[..., None], device: int) -> tuple[str, int]:
    properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
    call("device_properties", properties, device)
    with_features = properties.raw[_ARCHITECTURE_OFFSET:].partition(b"\0")[0]  # gfx942:sramecc+:xnack-
    return with_features.partition(b":")[0].decode(), c_size_t.from_buffer(properties, _LDS_OFFSET).value


def forget_error(functions: Mapping[str, Callable[..., int]]) -> None:
    # From ROCm 7 on, a failure stays recorded until it is read, and torch would take it for that of its next op.
    functions["last_error"]()


def context(call: Callable[..., None], device: int) -> c_int:
    return c_int(device)


def load_module(call: Callable[..., None], image: bytes) -> c_void_p:
    module = c_void_p()
    with _loading:  # two threads that load at once can wait for each other in the runtime, for ever
        call("load_module", byref(module), image)
    return module


def allow_dynamic_lds(call: Callable[..., None], function: c_void_p, nbytes: int) -> None:
    """An AMD kernel may use all of the LDS without asking."""

"""What is particular to the HIP runtime, from ROCm 6 on. `driver.Vendor` describes each name."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p
from pathlib import Path

TITLE = "HIP runtime"
INSTALL_HINT = "install ROCm 6 or later, and set ROCM_PATH if it is not in /opt/rocm"
END_OF_EXTRA = 3
CONTEXT_TYPE: type[c_int | c_void_p] = c_int  # HIP has a current device where CUDA has a current context
SYMBOLS = {
    "init": "hipInit",
    "error_name": "hipDrvGetErrorName",
    "device_count": "hipGetDeviceCount",
    "device": "hipDeviceGet",
    "device_name": "hipDeviceGetName",
    "get_context": "hipGetDevice",
    "set_context": "hipSetDevice",
    "load_module": "hipModuleLoadData",
    "unload_module": "hipModuleUnload",
    "function": "hipModuleGetFunction",
    "function_attribute": "hipFuncGetAttribute",
    "launch": "hipModuleLaunchKernel",
    "allocate": "hipMalloc",
    "free": "hipFree",
    "upload": "hipMemcpyHtoD",
    "download": "hipMemcpyDtoH",
    "synchronize_stream": "hipStreamSynchronize",
    "synchronize_device": "hipDeviceSynchronize",
    # Used only in this file. The suffix pins the layout of the structure that it fills.
    "device_properties": "hipGetDevicePropertiesR0600",
}

_LIBRARY = "libamdhip64.so"
_PROPERTIES_BYTES, _ARCHITECTURE_OFFSET = 1472, 1160  # hipDeviceProp_tR0600 and its gcnArchName


def library_candidates() -> list[str]:
    # PyTorch brings its own runtime, and a second copy would not know that one's memory and streams.
    if loaded := _already_loaded():
        return [loaded]
    chosen = [f"{root}/lib/" for variable in ("HIP_PATH", "ROCM_PATH") if (root := os.environ.get(variable))]
    folders = [*chosen, "", "/opt/rocm/lib/"]  # with no folder, the dynamic loader searches LD_LIBRARY_PATH
    return [folder + _LIBRARY + version for folder in folders for version in ("", ".7", ".6")]


def _already_loaded() -> str | None:
    try:
        mappings = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    except OSError:
        return None
    return next((line[line.index("/") :] for line in mappings if f"/{_LIBRARY}" in line), None)


def architecture(call: Callable[..., None], device: int) -> str:
    properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
    call("device_properties", properties, device)
    with_features = properties.raw[_ARCHITECTURE_OFFSET:].partition(b"\0")[0]  # gfx942:sramecc+:xnack-
    return with_features.partition(b":")[0].decode()


def context(call: Callable[..., None], device: int) -> c_int:
    return c_int(device)


def load_module(call: Callable[..., None], image: bytes) -> c_void_p:
    module = c_void_p()
    call("load_module", byref(module), image)
    return module


def allow_dynamic_lds(call: Callable[..., None], function: c_void_p, nbytes: int) -> None:
    """An AMD kernel may use all of the LDS without asking."""

"""What is particular to the CUDA driver API. `driver.Vendor` describes each name."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_int, c_uint32, c_uint64, c_void_p

from pyir.ir.errors import DeviceError

TITLE = "CUDA driver"
INSTALL_HINT = "install NVIDIA's driver, or put the folder of libcuda.so.1 on LD_LIBRARY_PATH"
END_OF_EXTRA = 0
CONTEXT_TYPE: type[c_int | c_void_p] = c_void_p
SYMBOLS = {
    "init": "cuInit",
    "error_name": "cuGetErrorName",
    "device_count": "cuDeviceGetCount",
    "device": "cuDeviceGet",
    "device_name": "cuDeviceGetName",
    "get_context": "cuCtxGetCurrent",
    "set_context": "cuCtxSetCurrent",
    "load_module": "cuModuleLoadDataEx",
    "function": "cuModuleGetFunction",
    "function_attribute": "cuFuncGetAttribute",
    "launch": "cuLaunchKernel",
    "allocate": "cuMemAlloc_v2",
    "free": "cuMemFree_v2",
    "upload": "cuMemcpyHtoD_v2",
    "download": "cuMemcpyDtoH_v2",
    "synchronize_stream": "cuStreamSynchronize",
    "is_capturing": "cuStreamIsCapturing",
    "copy": "cuMemcpyDtoDAsync_v2",
    "elapsed_time": "cuEventElapsedTime",
    "create_event": "cuEventCreate",
    "record_event": "cuEventRecord",
    "wait_for_event": "cuStreamWaitEvent",
    "destroy_event": "cuEventDestroy_v2",
    "exchange_capture_mode": "cuThreadExchangeStreamCaptureMode",
    "create_graph": "cuGraphCreate",
    "add_launch": "cuGraphAddKernelNode",
    "add_edges": "cuGraphAddDependencies_v2",
    "instantiate": "cuGraphInstantiateWithFlags",
    "change_launch": "cuGraphExecKernelNodeSetParams",
    "launch_graph": "cuGraphLaunch",
    "destroy_instance": "cuGraphExecDestroy",
    "destroy_graph": "cuGraphDestroy",
    # Used only in this file.
    "device_attribute": "cuDeviceGetAttribute",
    "retain_primary_context": "cuDevicePrimaryCtxRetain",
    "set_function_attribute": "cuFuncSetAttribute",
    "variable": "cuModuleGetGlobal_v2",
    "encode_tensor_map": "cuTensorMapEncodeTiled",
}
OPTIONAL = frozenset({"variable", "encode_tensor_map", "add_edges"})
C_NAMES = {
    "status": "CUresult",
    "success": "CUDA_SUCCESS",
    "invalid": "CUDA_ERROR_INVALID_VALUE",
    "stream": "CUstream",
    "launch": SYMBOLS["launch"],
    "unload": "cuModuleUnload",
    "loaded": "pyir_cuda_kernel",
    "load": "pyir_cuda_load",
    "map": "CUtensorMap",
    "encode": "pyir_cuda_encode",
}
EARLY_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # from the programmatic port, and of the programmatic type

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
_JIT_ERROR_LOG_BUFFER, _JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 5, 6
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_LOG_BYTES = 16384
_MAP_BYTES, _MAP_ALIGN = 128, 64
_MapRoom = ctypes.c_char * (_MAP_BYTES + _MAP_ALIGN)
_MAP_TYPE_OF_BYTES = {1: 0, 2: 1, 4: 2, 8: 4}  # unsigned integers, as a copy only moves bits
_MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_NOT_INTERLEAVED, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 0, 2, 0


class LaunchNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("lds", c_uint32),
        ("arguments", c_void_p),
        ("extra", c_void_p),
    )


def library_candidates() -> list[str]:
    return ["libcuda.so.1"]


def describe(call: Callable[..., None], device: int) -> tuple[str, int]:
    major, minor, lds_bytes = c_int(), c_int(), c_int()
    call("device_attribute", byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
    call("device_attribute", byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    call("device_attribute", byref(lds_bytes), _MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device)
    return f"sm_{major.value}{minor.value}", lds_bytes.value


def forget_error(functions: Mapping[str, Callable[..., int]]) -> None:
    """The driver API keeps no record of a failed call."""


def context(call: Callable[..., None], device: int) -> c_void_p:
    # The primary context is the one the CUDA runtime uses, so PyTorch's memory and streams belong to it.
    primary = c_void_p()
    call("retain_primary_context", byref(primary), device)
    return primary


def load_module(call: Callable[..., None], image: bytes) -> c_void_p:
    module, log = c_void_p(), ctypes.create_string_buffer(_LOG_BYTES)
    options = (c_int * 2)(_JIT_ERROR_LOG_BUFFER, _JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
    values = (c_void_p * 2)(ctypes.addressof(log), _LOG_BYTES)
    try:
        call("load_module", byref(module), image, len(options), options, values)
    except DeviceError as error:
        raise DeviceError(f"{error.message}\n{log.value.decode(errors='replace')}".rstrip()) from None
    return module


def allow_dynamic_lds(call: Callable[..., None], function: c_void_p, nbytes: int) -> None:
    # A kernel gets 48 KiB, static and dynamic together, unless it asks for more.
    call("set_function_attribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, nbytes)


def tensor_map(
    call: Callable[..., None],
    address: int,
    itemsize: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle_bytes: int,
) -> bytes:
    room = _MapRoom()
    skipped = -ctypes.addressof(room) % _MAP_ALIGN
    kind, geometry = _described(itemsize, tuple(sizes), tuple(strides), tuple(box), swizzle_bytes)
    call("encode_tensor_map", c_void_p(ctypes.addressof(room) + skipped), *kind, c_void_p(address), *geometry)
    return room.raw[skipped : skipped + _MAP_BYTES]


@functools.lru_cache(maxsize=256)
def _described(
    itemsize: int, sizes: tuple[int, ...], strides: tuple[int, ...], box: tuple[int, ...], swizzle_bytes: int
) -> tuple[tuple[object, ...], tuple[object, ...]]:
    """What comes before the address, and after. Axes go from the innermost on, and that one has no stride."""
    wide, narrow = c_uint64 * len(sizes), c_uint32 * len(sizes)
    axes = wide(*reversed(sizes)), wide(*reversed(strides)), narrow(*reversed(box)), narrow(*[1] * len(sizes))
    options = _NOT_INTERLEAVED, _MAP_SWIZZLES[swizzle_bytes], _PROMOTE_128_BYTES, _FILL_WITH_ZEROS
    return (_MAP_TYPE_OF_BYTES[itemsize], len(sizes)), (*axes, *options)

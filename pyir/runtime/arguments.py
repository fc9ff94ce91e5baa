"""Checks a launch's grid and arguments against the kernel, and brings arrays into one form."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.ir import BF16, Array, Constant, Error, Kernel, LaunchError, Param, PtrType, ScalarType, Target
from pyir.ir.errors import suggestion
from pyir.ir.types import whole_number

Grid = tuple[int, int, int]


@attrs.frozen(eq=False)
class DeviceArray:
    """A tensor that already lies on a GPU."""

    kind: str
    ordinal: int
    stream: int
    address: int
    nbytes: int


@attrs.define(eq=False)
class HostArray:
    """One device allocation's worth of host data. Parameters bound to the same array share it."""

    source: Array
    data: Array
    written: bool = False

    @property
    def raw(self) -> Array:
        return self.data.reshape(-1).view(np.uint8)

    def write_back(self) -> None:
        if self.written and self.data is not self.source:
            self.source[...] = self.data


@attrs.frozen
class HostView:
    """A parameter's part of a host array: its first `nbytes`."""

    array: HostArray
    nbytes: int


Argument = Constant | HostView | DeviceArray


def check_grid(grid: Any, target: Target, threads: int) -> Grid:
    sizes = tuple(grid) if isinstance(grid, list | tuple) else (grid,)
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"a grid has one to three sizes, got {grid!r}")
    limits = list(target.max_grid)
    if target.vendor == "amd":  # a dispatch counts threads, in 32 bits
        limits[0] = min(limits[0], (2**32 - 1) // threads)
    try:
        x, y, z = (
            whole_number(size, f"on {target}, the grid's {axis} size", 0, limit)
            for size, axis, limit in zip((*sizes, 1, 1), "xyz", limits, strict=False)
        )
    except Error as error:
        raise LaunchError(error.message) from None
    return x, y, z


def in_order(kernel: Kernel, args: Sequence[Any] | Mapping[str, Any]) -> Sequence[Any]:
    """One argument for each parameter, from a list or from a dict by name."""
    names = [param.name for param in kernel.params]
    if isinstance(args, Mapping):
        for name in args:
            if name not in names:
                raise LaunchError(f"{kernel.name} has no parameter {name!r}{suggestion(name, names)}")
        if missing := [name for name in names if name not in args]:
            raise LaunchError(f"{kernel.name} needs an argument for {', '.join(missing)}")
        return [args[name] for name in names]
    if not isinstance(args, list | tuple):
        raise LaunchError(f"args must be a list, or a dict by parameter name, got {type(args).__name__}")
    if len(args) != len(names):
        raise LaunchError(f"{kernel.name} takes {len(names)} arguments ({', '.join(names)}), got {len(args)}")
    return args


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def torch_to_numpy(tensor: Any) -> Array:
    """A CPU tensor's memory as an array."""
    torch, plain = sys.modules["torch"], tensor.detach()
    array: Array = plain.view(torch.int16).numpy().view(BF16.dtype) if plain.dtype == torch.bfloat16 else plain.numpy()
    return array


def gpu_of(value: Any) -> tuple[str, int, int] | None:
    """The kind, ordinal and current stream of the GPU that a torch or CuPy tensor lies on."""
    if is_torch_tensor(value):
        torch = sys.modules["torch"]
        if not value.is_cuda:
            return None
        return (
            "hip" if torch.version.hip else "cuda",
            value.device.index,
            torch.cuda.current_stream(value.device).cuda_stream,
        )
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return None
    return "cuda", getattr(getattr(value, "device", None), "id", 0), interface.get("stream") or 0


def _check_dtype(param: Param, name: str) -> None:
    expected = param.type.element.dtype.name
    if name != expected:
        raise LaunchError(f"parameter {param.name!r} is {param.type}, so it needs an array of {expected}, got {name}")


def _device_array(param: Param, value: Any, gpu: tuple[str, int, int], written: bool) -> DeviceArray:
    itemsize = param.type.element.nbytes
    if is_torch_tensor(value):
        _check_dtype(param, str(value.dtype).removeprefix("torch."))
        address, size, dense, frozen = value.data_ptr(), value.numel(), value.is_contiguous(), False
    else:
        interface = value.__cuda_array_interface__
        _check_dtype(param, np.dtype(getattr(value, "dtype", interface["typestr"])).name)
        (address, frozen), shape, strides = interface["data"], interface["shape"], interface.get("strides")
        size = math.prod(shape)
        dense = not strides or all(
            n == 1 or strides[i] == itemsize * math.prod(shape[i + 1 :]) for i, n in enumerate(shape)
        )
    if not dense:
        raise LaunchError(f"parameter {param.name!r} needs a contiguous tensor, as GPU tensors are not copied")
    if frozen and written:
        raise LaunchError(f"the kernel writes {param.name!r}, but its array is read-only")
    align = max(param.align or 1, itemsize)
    if address % align:
        raise LaunchError(f"parameter {param.name!r} is declared align={align}, but its tensor starts at {address:#x}")
    return DeviceArray(*gpu, address, size * itemsize)


def _host_array(param: Param, value: Any, written: bool) -> Array:
    if is_torch_tensor(value):
        _check_dtype(param, str(value.dtype).removeprefix("torch."))
        value = torch_to_numpy(value)
    if not isinstance(value, np.ndarray):
        raise LaunchError(f"parameter {param.name!r} is {param.type}, so it needs an array, got {type(value).__name__}")
    _check_dtype(param, value.dtype.name)
    if written and not value.flags.writeable:
        raise LaunchError(f"the kernel writes {param.name!r}, but its array is read-only")
    if (
        written
        and any(stride == 0 and size > 1 for stride, size in zip(value.strides, value.shape, strict=True))
        and value.size
    ):
        raise LaunchError(f"the kernel writes {param.name!r}, but its array is a broadcast view")
    return np.asarray(value)


def _scalar(param: Param, value: Any) -> Constant:
    type = param.type
    if not isinstance(type, ScalarType):
        raise LaunchError(f"parameter {param.name!r} is {type}, which a launch cannot pass")
    number: Any = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
    try:
        constant = Constant.of(number, type)
    except Error as error:
        raise LaunchError(f"parameter {param.name!r} is {type}: {error.message:.200}") from None
    if not type.is_float and constant.value != number:
        raise LaunchError(f"parameter {param.name!r} is {type}: {number} does not fit")
    return constant


def _overlap(first: Any, second: Any) -> bool:
    if isinstance(first, DeviceArray) and isinstance(second, DeviceArray):
        return max(first.address, second.address) < min(first.address + first.nbytes, second.address + second.nbytes)
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return False
    try:
        return np.shares_memory(first, second, max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _same_start(first: Array, second: Array) -> bool:
    """Whether one device allocation can stand for both."""
    if first.ctypes.data != second.ctypes.data:
        return False
    same_layout = (first.shape, first.strides, first.dtype) == (second.shape, second.strides, second.dtype)
    return same_layout or all(array.flags.c_contiguous and array.dtype.isnative for array in (first, second))


def bind(kernel: Kernel, args: Sequence[Any], written: Sequence[bool]) -> list[Argument]:
    """Check each argument against its parameter, and the arrays against each other."""
    params, values = kernel.params, list[Any]()
    for param, value, writes in zip(params, args, written, strict=True):
        if not isinstance(param.type, PtrType):
            values.append(_scalar(param, value))
        else:
            gpu = gpu_of(value)
            values.append(_device_array(param, value, gpu, writes) if gpu else _host_array(param, value, writes))

    sharing: dict[int, set[int]] = {}  # the host arrays that need one allocation, by where they start
    for i, j in itertools.permutations(range(len(values)), 2):
        if not (written[i] or written[j]) or not _overlap(values[i], values[j]):
            continue
        pair = f"the arrays for {params[i].name!r} and {params[j].name!r} overlap and one is written"
        if params[i].noalias or params[j].noalias:
            raise LaunchError(f"{pair}, against the promise noalias")
        if isinstance(values[i], np.ndarray):
            if not _same_start(values[i], values[j]):
                raise LaunchError(f"{pair}; host arrays are copied, so pass the same array for both, with an offset")
            sharing.setdefault(values[i].ctypes.data, set()).add(i)

    owners = list(range(len(values)))
    for group in sharing.values():
        for i in group:
            owners[i] = max(group, key=lambda k: (values[k].nbytes, k))

    hosts: dict[int, HostArray] = {}
    for i, value in enumerate(values):
        if isinstance(value, np.ndarray):
            if owners[i] not in hosts:
                hosts[owners[i]] = HostArray(values[owners[i]], _dense(values[owners[i]]))
            hosts[owners[i]].written |= written[i]
    return [HostView(hosts[owners[i]], v.nbytes) if isinstance(v, np.ndarray) else v for i, v in enumerate(values)]


def _dense(array: Array) -> Array:
    """`array` itself if it is in C order and native byte order, else a copy that is."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return array.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")

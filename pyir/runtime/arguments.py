"""Checks a launch's grid and arguments against the kernel, and brings arrays into one form."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.ir import Array, Constant, Error, Kernel, LaunchError, Param, PtrType, ScalarType
from pyir.ir.errors import suggestion
from pyir.ir.types import whole_number
from pyir.runtime import tensors
from pyir.runtime.tensors import is_torch_tensor
from pyir.targets import Target

Grid = tuple[int, int, int]
Residence = tuple[str, int, int | None]
"""Where an array lies: the kind of GPU, its ordinal, and the stream that its work is on, if it names one."""

_KIND_OF_DLPACK_DEVICE = {2: "cuda", 3: "cuda", 13: "cuda", 10: "hip", 11: "hip"}  # device, pinned, managed memory
LEGACY_STREAM = 1  # what the array interface and DLPack call CUDA's default stream, which is 0 here
_STRUCT_OF_FLOAT = {np.dtype(code): struct.Struct(f"<{code}") for code in "efd"}


@attrs.define(eq=False)
class DeviceArray:
    """An array that already lies on a GPU."""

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


def grid_limits(target: Target, threads: int) -> Grid:
    x, y, z = target.max_grid
    most_threads = target.hardware.max_grid_threads
    return x if most_threads is None else min(x, most_threads // threads), y, z


def check_grid(grid: Any, target: Target, threads: int) -> Grid:
    sizes = tuple(grid) if isinstance(grid, list | tuple) else (grid,)
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"a grid has one to three sizes, got {grid!r}")
    try:
        x, y, z = (
            whole_number(size, f"on {target}, the grid's {axis} size", 0, limit)
            for size, axis, limit in zip((*sizes, 1, 1), "xyz", grid_limits(target, threads), strict=False)
        )
    except Error as error:
        raise LaunchError(error.message) from None
    return x, y, z


class GridReader:
    """`check_grid` for one kernel, which takes Python's own integers at little cost."""

    def __init__(self, target: Target, threads: int) -> None:
        self._target, self._threads, self.limits = target, threads, grid_limits(target, threads)

    def read(self, grid: Any) -> Grid:
        if type(grid) in (tuple, list) and 1 <= len(grid) <= 3:
            (x, y, z), (most_x, most_y, most_z) = (*grid, 1, 1)[:3], self.limits
            if type(x) is type(y) is type(z) is int and 0 <= x <= most_x and 0 <= y <= most_y and 0 <= z <= most_z:
                return x, y, z
        return check_grid(grid, self._target, self._threads)


def in_order(kernel: Kernel, args: Sequence[Any] | Mapping[str, Any]) -> Sequence[Any]:
    """One argument for each parameter, from a list or from a dict by name."""
    if isinstance(args, (list, tuple)) and len(args) == len(kernel.params):
        return args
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
    raise LaunchError(f"{kernel.name} takes {len(names)} arguments ({', '.join(names)}), got {len(args)}")


def gpu_of(value: Any) -> Residence | None:
    """Where a torch tensor, or an array with `__cuda_array_interface__`, lies; None if not on a GPU."""
    if is_torch_tensor(value):
        if not value.is_cuda:
            return None
        ordinal = value.get_device()
        return tensors.kind_of_gpu(), ordinal, tensors.stream_on(ordinal)
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return None
    # CuPy and JAX have that interface on ROCm too, so only DLPack tells the kind.
    if hasattr(value, "__dlpack_device__"):
        code, ordinal = value.__dlpack_device__()
        if code not in _KIND_OF_DLPACK_DEVICE:
            raise LaunchError(f"this {type(value).__name__} lies on DLPack device type {code}, neither CUDA nor ROCm")
        kind = _KIND_OF_DLPACK_DEVICE[code]
    else:
        kind, ordinal = "cuda", getattr(getattr(value, "device", None), "id", 0)
    stream = interface.get("stream")
    return kind, ordinal, 0 if stream == LEGACY_STREAM else stream


class ScalarReader:
    """Reads the argument for a scalar parameter."""

    def __init__(self, param: Param) -> None:
        if not isinstance(param.type, ScalarType):
            raise LaunchError(f"parameter {param.name!r} is {param.type}, which a launch cannot pass")
        self._name, self._type = param.name, param.type
        self._count = 1 << param.type.bits
        lowest = -self._count // 2 if param.type.is_signed else 0
        self._integers = range(0) if param.type.is_float else range(lowest, lowest + self._count)
        self._struct = _STRUCT_OF_FLOAT.get(param.type.dtype)
        self._last: tuple[object, int] | None = None

    def read(self, value: Any) -> Constant:
        return Constant(self._type, self.bits(value))

    def bits(self, value: Any) -> int:
        # `Constant.of` takes longer than the rest of a launch, so the last number goes round it, as do Python's own.
        if (last := self._last) is not None and value is last[0]:
            return last[1]
        if type(value) is int and value in self._integers:
            return value % self._count
        if type(value) is float and self._struct is not None:
            try:
                self._last = value, (bits := int.from_bytes(self._struct.pack(value), "little"))
            except OverflowError:
                pass
            else:
                return bits
        number: Any = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
        try:
            constant = Constant.of(number, self._type)
        except Error as error:
            raise LaunchError(f"parameter {self._name!r} is {self._type}: {error.message:.200}") from None
        if not self._type.is_float and constant.value != number:
            raise LaunchError(f"parameter {self._name!r} is {self._type}: {number} does not fit")
        self._last = number, constant.bits  # never an array, which could change
        return constant.bits


class _Pointer:
    """Reads the argument for a pointer parameter."""

    def __init__(self, param: Param, written: bool) -> None:
        element = param.type.element
        self._name, self._type, self._written = param.name, param.type, written
        self._dtype, self._itemsize = element.dtype.name, element.nbytes
        self.align = max(param.align or 1, element.nbytes)

    def read(self, value: Any) -> DeviceArray | Array:
        if is_torch_tensor(value):
            address = tensors.address_of(value, self._name)
            self._check_dtype(tensors.dtype_name(value.dtype))
            if value.is_neg():
                raise LaunchError(f"the tensor for {self._name!r} is a negated view; call resolve_neg() on it")
            if value.is_cuda:
                return self._in_place(address, value.nbytes, value.is_contiguous())
            if not value.is_cpu or value.is_nested:
                raise LaunchError(f"parameter {self._name!r} needs a strided tensor on the CPU or a GPU")
            return self._host(tensors.torch_to_numpy(value))
        if isinstance(value, np.ndarray):
            self._check_dtype(value.dtype.name)
            return self._host(value)
        if hasattr(value, "__cuda_array_interface__"):
            return self._described(value)
        raise LaunchError(f"parameter {self._name!r} is {self._type}, so it needs an array, got {type(value).__name__}")

    def _check_dtype(self, name: str) -> None:
        if name != self._dtype:
            wanted = f"parameter {self._name!r} is {self._type}, so it needs an array of {self._dtype}"
            raise LaunchError(f"{wanted}, got {name}")

    def _described(self, value: Any) -> DeviceArray:
        interface = value.__cuda_array_interface__
        self._check_dtype(np.dtype(getattr(value, "dtype", interface["typestr"])).name)
        (address, is_read_only), shape, strides = interface["data"], interface["shape"], interface.get("strides")
        if is_read_only and self._written:
            raise LaunchError(f"the kernel writes {self._name!r}, but its array is read-only")
        is_dense = not strides or all(
            size == 1 or strides[axis] == self._itemsize * math.prod(shape[axis + 1 :])
            for axis, size in enumerate(shape)
        )
        return self._in_place(address, math.prod(shape) * self._itemsize, is_dense)

    def _in_place(self, address: int, nbytes: int, is_dense: bool) -> DeviceArray:
        if not is_dense:
            raise LaunchError(f"parameter {self._name!r} needs a contiguous tensor, as GPU tensors are not copied")
        if address % self.align:
            declared = f"parameter {self._name!r} is declared align={self.align}"
            raise LaunchError(f"{declared}, but its tensor starts at {address:#x}")
        return DeviceArray(address, nbytes)

    def _host(self, array: Array) -> Array:
        if self._written and not array.flags.writeable:
            raise LaunchError(f"the kernel writes {self._name!r}, but its array is read-only")
        repeats = any(stride == 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True))
        if self._written and repeats and array.size:
            raise LaunchError(f"the kernel writes {self._name!r}, but its array is a broadcast view")
        return np.asarray(array)


class Signature:
    """What a kernel asks of its arguments. All that the kernel decides is worked out once."""

    def __init__(self, kernel: Kernel, written: Sequence[bool]) -> None:
        self._params, self._written = list(kernel.params), written
        readers = [
            _Pointer(param, writes) if isinstance(param.type, PtrType) else ScalarReader(param)
            for param, writes in zip(self._params, written, strict=True)
        ]
        self._readers = readers
        self.pointers = {i: reader for i, reader in enumerate(readers) if isinstance(reader, _Pointer)}
        self.scalars = {i: reader for i, reader in enumerate(readers) if isinstance(reader, ScalarReader)}
        self.outputs = [i for i in self.pointers if written[i]]
        self._rivals = [(i, j) for i, j in itertools.combinations(self.pointers, 2) if written[i] or written[j]]
        self.promised_apart = [(i, j) for i, j in self._rivals if self._params[i].noalias or self._params[j].noalias]

    def bind(self, args: Sequence[Any]) -> list[Argument]:
        """Check each argument against its parameter, and the arrays against each other."""
        values: list[Any] = [reader.read(value) for reader, value in zip(self._readers, args, strict=True)]
        for i, j in self.promised_apart:
            if _overlap(values[i], values[j]):
                raise LaunchError(f"{self._clash(i, j)}, against the promise noalias")
        return self._with_allocations(values)

    def mark_written(self, args: Sequence[Any]) -> None:
        tensors.mark_written([args[i] for i in self.outputs if is_torch_tensor(args[i])])

    def _clash(self, i: int, j: int) -> str:
        return f"the arrays for {self._params[i].name!r} and {self._params[j].name!r} overlap and one is written"

    def _with_allocations(self, values: list[Any]) -> list[Argument]:
        """Give each host array an allocation. Those that overlap, where one is written, must share it."""
        sharing: dict[int, set[int]] = {}  # by where they start
        for i, j in self._rivals:
            if isinstance(values[i], np.ndarray) and _overlap(values[i], values[j]):
                if not _same_start(values[i], values[j]):
                    advice = "host arrays are copied, so pass the same array for both, with an offset"
                    raise LaunchError(f"{self._clash(i, j)}; {advice}")
                sharing.setdefault(values[i].ctypes.data, set()).update((i, j))
        owners = {i: max(group, key=lambda k: (values[k].nbytes, k)) for group in sharing.values() for i in group}

        arguments, hosts = list(values), dict[int, HostArray]()
        for i, value in enumerate(values):
            if isinstance(value, np.ndarray):
                owner = owners.get(i, i)
                if owner not in hosts:
                    hosts[owner] = HostArray(values[owner], _dense(values[owner]))
                hosts[owner].written |= self._written[i]
                arguments[i] = HostView(hosts[owner], value.nbytes)
        return arguments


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


def _dense(array: Array) -> Array:
    """`array` itself if it is in C order and native byte order, else a copy that is."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return array.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")

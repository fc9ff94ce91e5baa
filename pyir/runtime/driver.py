"""Loads and launches kernels and moves memory, through the CUDA driver or the HIP runtime.

The two APIs mirror each other, so one wrapper serves both; `cuda.py` and `hip.py` hold the differences.

No C function here declares `argtypes`, since converting by them would cost more than the rest of a launch.
A bare Python int therefore travels as a 32-bit int: wrap pointers in `c_void_p` and sizes in `c_size_t`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, Protocol

import numpy as np

from pyir.ir.errors import DeviceError, suggestion
from pyir.runtime import cuda, hip

# The two APIs agree on these numbers.
_LOCAL_SIZE_BYTES, _NUM_REGS = 3, 4
_EXTRA_BUFFER_POINTER, _EXTRA_BUFFER_SIZE = 1, 2
_EVENT_WITHOUT_TIMING = 2
_RELAXED_CAPTURE = 2

_MAX_ARGUMENT_BYTES = 32768  # just over CUDA's limit, which is the larger


class Vendor(Protocol):
    """The module that describes one API. Its functions reach the library through `Driver.call`."""

    TITLE: str
    INSTALL_HINT: str
    C_NAMES: dict[str, str]  # for an exported header; pyir/cli/export/ defines those that begin with pyir
    END_OF_EXTRA: int  # closes the `extra` list of a launch
    CONTEXT_TYPE: type[c_int | c_void_p]
    LaunchNode: type[Any]  # describes a launch in a graph
    EARLY_EDGE: bytes  # describes an edge of a graph whose end may start early, if "add_edges" is a role
    SYMBOLS: dict[str, str]  # role -> C function
    OPTIONAL: frozenset[str]  # the roles that a library may lack, since little needs them

    def library_candidates(self) -> list[str]:
        """The libraries to try, best first."""

    def describe(self, call: Callable[..., None], device: int) -> tuple[str, int]:
        """The device's target name, and the most LDS that one block may have."""

    def forget_error(self, functions: Mapping[str, Callable[..., int]]) -> None:
        """Leaves no trace of a failed call for other users of the library to find."""

    def context(self, call: Callable[..., None], device: int) -> c_int | c_void_p:
        """What a thread makes current in order to use the device."""

    def load_module(self, call: Callable[..., None], image: bytes) -> c_void_p:
        """Loads the image into the current context."""

    def allow_dynamic_lds(self, call: Callable[..., None], function: c_void_p, nbytes: int) -> None:
        """Lets the function be launched with this much dynamic LDS."""


VENDORS: dict[str, Vendor] = {"cuda": cuda, "hip": hip}


def open_device(kind: str, ordinal: int = 0) -> Device:
    """GPU number `ordinal` of the kind "hip" or "cuda"; the same object on every call."""
    return _open_device(kind, ordinal)  # a cache would tell `("hip")` from `("hip", 0)`


@functools.cache
def _open_device(kind: str, ordinal: int) -> Device:
    if kind not in VENDORS:
        raise DeviceError(f"unknown kind of GPU {kind!r}{suggestion(kind, VENDORS)}")
    driver, count = _open_driver(kind), c_int()
    try:
        driver.call("init", 0)
        driver.call("device_count", byref(count))
    except DeviceError as error:
        raise DeviceError(f"the {driver.vendor.TITLE} finds no usable GPU: {error.message}") from None
    if not 0 <= ordinal < count.value:
        raise DeviceError(f"there is no {kind} device {ordinal}: the {driver.vendor.TITLE} finds {count.value}")
    return Device(driver, kind, ordinal)


@functools.cache
def _open_driver(kind: str) -> Driver:
    return Driver(VENDORS[kind])


class Driver:
    """A vendor's library, with its functions by role."""

    __slots__ = ("functions", "is_inherited", "vendor")

    def __init__(self, vendor: Vendor) -> None:
        self.vendor, self.is_inherited = vendor, False
        library = _load_library(vendor)
        try:
            self.functions: dict[str, Callable[..., int]] = {
                role: library[symbol]
                for role, symbol in vendor.SYMBOLS.items()
                if role not in vendor.OPTIONAL or hasattr(library, symbol)
            }
        except AttributeError as error:
            raise DeviceError(f"the {vendor.TITLE} is too old ({error}); {vendor.INSTALL_HINT}") from None
        os.register_at_fork(after_in_child=functools.partial(setattr, self, "is_inherited", True))

    def call(self, role: str, *arguments: object) -> None:
        if self.is_inherited:  # CUDA would fail, and HIP wait for threads that the fork left behind
            advice = 'start processes with multiprocessing\'s "spawn" method'
            raise DeviceError(f"the {self.vendor.TITLE} was opened before this process was forked; {advice}")
        if status := self.functions[role](*arguments):
            raise self.error(role, status)

    def error(self, role: str, status: int, subject: str = "") -> DeviceError:
        name = c_char_p()
        self.functions["error_name"](status, byref(name))
        self.vendor.forget_error(self.functions)
        reason = name.value.decode() if name.value else "an unknown error"
        return DeviceError(f"{self.vendor.SYMBOLS[role]}{subject} failed with {reason} ({status})")


def _load_library(vendor: Vendor) -> ctypes.CDLL:
    failures = []
    for candidate in vendor.library_candidates():
        try:
            return ctypes.CDLL(candidate)
        except OSError as error:
            # A library that is there but broken says more than the many that are not there.
            absent = str(error).startswith(f"{candidate}: cannot open")
            failures.append((absent, str(error)))
    _, reason = min(failures, key=lambda failure: failure[0])
    raise DeviceError(f"cannot load the {vendor.TITLE} ({reason}); {vendor.INSTALL_HINT}")


class Device:
    """One GPU. Any thread may use it, and finds its own current device unchanged afterwards."""

    def __init__(self, driver: Driver, kind: str, ordinal: int) -> None:
        handle, name = c_int(), ctypes.create_string_buffer(256)
        driver.call("device", byref(handle), ordinal)
        driver.call("device_name", name, len(name), handle)
        self.kind, self.ordinal = kind, ordinal
        self.name: str = name.value.decode(errors="replace")
        self.architecture, self.lds_bytes = driver.vendor.describe(driver.call, handle.value)
        self._driver = driver
        self._context = driver.vendor.context(driver.call, handle.value)
        self._per_thread = _LaunchBuffers(driver.vendor)
        self._functions: dict[tuple[bytes, str, int, int], Function] = {}
        self.retired: list[tuple[str, c_void_p]] = []  # graphs to destroy when that is safe, each with the role for it

    def __repr__(self) -> str:
        return f"<Device {self.name} ({self.architecture})>"

    def load(self, image: bytes, symbol: str, *, block_size: int, dynamic_lds: int = 0) -> Function:
        """The kernel `symbol` of a code object or of PTX text. Equal code is loaded once, and never unloaded.

        No moment is safe for that. It must wait for the device, which ruins a graph capture in any thread, and a
        captured graph may replay the code at any time.
        """
        key = image, symbol, block_size, dynamic_lds  # this also keeps `image` alive: HIP does not copy it
        if key in self._functions:
            return self._functions[key]
        call, vendor = self._driver.call, self._driver.vendor
        handle, registers, local_bytes = c_void_p(), c_int(), c_int()
        with self.made_current():
            module = vendor.load_module(call, image)
            if status := self._driver.functions["function"](byref(handle), module, symbol.encode()):
                raise self._driver.error("function", status, f" of {symbol!r}")
            call("function_attribute", byref(registers), _NUM_REGS, handle)
            call("function_attribute", byref(local_bytes), _LOCAL_SIZE_BYTES, handle)
            if dynamic_lds:
                vendor.allow_dynamic_lds(call, handle, dynamic_lds)
        function = Function(self, module, handle, symbol, block_size, dynamic_lds, registers.value, local_bytes.value)
        return self._functions.setdefault(key, function)

    def tensor_map(
        self,
        address: int,
        itemsize: int,
        sizes: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        swizzle_bytes: int,
    ) -> bytes:
        """CUDA's description of an array. `strides` count bytes, and leave out the last axis."""
        return cuda.tensor_map(self._call, address, itemsize, sizes, strides, box, swizzle_bytes)

    def allocate(self, nbytes: int) -> int:
        """The address of `nbytes` of uninitialised device memory; 0 for no bytes."""
        if not 0 <= nbytes < 2**63:
            raise DeviceError(f"cannot allocate {nbytes} bytes")
        pointer = c_void_p()
        if nbytes:
            self._call("allocate", byref(pointer), c_size_t(nbytes))
        return pointer.value or 0

    def free(self, ptr: int) -> None:
        if ptr:
            self._call("free", c_void_p(ptr))

    def upload(self, ptr: int, array: np.ndarray[Any, Any]) -> None:
        """Copies the array to the device, where every stream can then read it."""
        if array.nbytes:
            self._call("upload", c_void_p(ptr), _host_address(array), c_size_t(array.nbytes))
            self.synchronize()  # the call may return with the bytes still in a staging buffer

    def download(self, array: np.ndarray[Any, Any], ptr: int) -> None:
        """Fills the array from the device, once the default stream's work is done."""
        if not array.flags.writeable:
            raise DeviceError("cannot download into a read-only array")
        if array.nbytes:
            self._call("download", _host_address(array), c_void_p(ptr), c_size_t(array.nbytes))

    def synchronize(self, stream: int = 0) -> None:
        """Waits for the stream's work. A fault inside a kernel is reported here."""
        self._call("synchronize_stream", c_void_p(stream))

    def is_capturing(self, stream: int) -> bool:
        """Whether the stream's work goes into a graph. The default stream's cannot, and asking it can fail."""
        status = c_int()
        if stream:
            self._call("is_capturing", c_void_p(stream), byref(status))
        return bool(status.value)

    def order(self, first: int, then: int) -> None:
        """Makes later work on the stream `then` wait for the work now on `first`. The host does not wait."""
        event = c_void_p()
        self._call("create_event", byref(event), _EVENT_WITHOUT_TIMING)
        try:
            self._call("record_event", event, c_void_p(first))
            self._call("wait_for_event", c_void_p(then), event, 0)
        finally:
            self._call("destroy_event", event)

    def copy(self, to: int, source: int, nbytes: int, stream: int) -> None:
        """Queues a copy within the device."""
        self._call("copy", c_void_p(to), c_void_p(source), c_size_t(nbytes), c_void_p(stream))

    def time(self, work: Callable[[], None], before: Callable[[], None], runs: int, stream: int) -> list[float]:
        """The device's seconds for each run of `work`, without those of `before`. Both queue on the stream."""
        pairs = [(c_void_p(), c_void_p()) for _ in range(runs)]
        milliseconds, seconds = ctypes.c_float(), []
        with self.made_current(), contextlib.ExitStack() as cleanup:
            call = self._driver.call
            for event in (event for pair in pairs for event in pair):
                call("create_event", byref(event), 0)
                cleanup.callback(call, "destroy_event", event)
            for start, end in pairs:
                before()
                call("record_event", start, c_void_p(stream))
                work()
                call("record_event", end, c_void_p(stream))
            self.synchronize(stream)
            for start, end in pairs:
                call("elapsed_time", byref(milliseconds), start, end)
                seconds.append(milliseconds.value / 1000)
        return seconds

    def _call(self, role: str, *arguments: object) -> None:
        driver, (*_, context, pointer) = self._driver, self._per_thread.all
        driver.call("get_context", pointer)
        if context.value == self._context.value:  # as it mostly is, and `made_current` costs more than most calls
            return driver.call(role, *arguments)
        with self.made_current():
            return driver.call(role, *arguments)

    @contextlib.contextmanager
    def apart_from_captures(self) -> Iterator[Driver]:
        """For calls that queue nothing, but that another thread's capture would forbid."""
        mode = c_int(_RELAXED_CAPTURE)
        with self.made_current() as driver:
            driver.call("exchange_capture_mode", byref(mode))
            try:
                yield driver
            finally:
                driver.call("exchange_capture_mode", byref(mode))

    @contextlib.contextmanager
    def made_current(self) -> Iterator[Driver]:
        previous = self._driver.vendor.CONTEXT_TYPE()
        self._driver.call("get_context", byref(previous))
        if previous.value == self._context.value:
            yield self._driver
            return
        self._driver.call("set_context", self._context)
        try:
            yield self._driver
        finally:
            # A thread with no CUDA context already counts as using device 0, so that one can stay current.
            if previous.value is not None or self.ordinal != 0:
                self._driver.call("set_context", previous)


def _host_address(array: np.ndarray[Any, Any]) -> c_void_p:
    if not array.flags.c_contiguous or array.dtype.hasobject:
        raise DeviceError("only a C-contiguous array of numbers can be copied to or from a device")
    return c_void_p(array.ctypes.data)


class _LaunchBuffers(threading.local):
    """The C objects of a launch, made once for each thread. The driver copies them before it returns."""

    def __init__(self, vendor: Vendor) -> None:
        staging = (ctypes.c_ubyte * _MAX_ARGUMENT_BYTES)()
        size, context = c_size_t(), vendor.CONTEXT_TYPE()
        extra = (c_void_p * 5)(
            *(_EXTRA_BUFFER_POINTER, ctypes.addressof(staging)),
            *(_EXTRA_BUFFER_SIZE, ctypes.addressof(size)),
            vendor.END_OF_EXTRA,
        )
        # One attribute, because each look-up in a thread-local object is slow.
        self.all = memoryview(staging).cast("B"), size, byref(extra), context, byref(context)
        self.pointers_to = functools.cache(
            lambda offsets: (c_void_p * len(offsets))(*[ctypes.addressof(staging) + offset for offset in offsets])
        )


class Function:
    """A loaded kernel. `registers` and `local_bytes` (scratch memory) are per thread."""

    __slots__ = (
        "_address",
        "_block_size",
        "_context",
        "_device",
        "_driver",
        "_dynamic_lds",
        "_get_context",
        "_handle",
        "_launch",
        "_module",
        "_per_thread",
        "local_bytes",
        "registers",
        "symbol",
    )

    def __init__(
        self,
        device: Device,
        module: c_void_p,
        handle: c_void_p,
        symbol: str,
        block_size: int,
        dynamic_lds: int,
        registers: int,
        local_bytes: int,
    ) -> None:
        self.symbol = symbol
        self.registers = registers
        self.local_bytes = local_bytes
        self._device, self._driver = device, device._driver
        self._module, self._address = module, handle.value
        self._block_size = block_size
        self._dynamic_lds = dynamic_lds
        # The rest is what a launch would otherwise look up or convert each time.
        self._handle = c_void_p.from_param(handle.value)
        self._context = device._context.value
        self._per_thread = device._per_thread
        self._get_context = device._driver.functions["get_context"]
        self._launch = device._driver.functions["launch"]

    def node(self, pointers: int) -> Any:
        """A launch of it as a graph takes one, but for the `grid`. At `pointers` lies one to each argument."""
        block = (self._block_size, 1, 1)
        return self._driver.vendor.LaunchNode(
            function=self._address, block=block, lds=self._dynamic_lds, arguments=pointers
        )

    def address_of(self, variable: str) -> int:
        """Of a global variable that was loaded with the kernel."""
        address = c_void_p()
        self._device._call("variable", byref(address), None, self._module, variable.encode())
        return address.value or 0

    def launch(
        self, grid: tuple[int, int, int], arguments: bytes, stream: int = 0, offsets: tuple[int, ...] = ()
    ) -> None:
        """Queues `grid` blocks. `arguments` is the parameters, naturally aligned, with no tail padding.

        Only the driver knows where it wants a parameter aligned to over 16 bytes, so then give each one's offset.
        """
        staging, size, extra, context, context_pointer = self._per_thread.all
        if self._get_context(context_pointer) or context.value != self._context or self._driver.is_inherited:
            with self._device.made_current():
                return self.launch(grid, arguments, stream, offsets)
        x, y, z = grid
        size.value = nbytes = len(arguments)
        if (x | y | z) >> 31 or nbytes > _MAX_ARGUMENT_BYTES:  # ctypes would drop high bits silently
            raise DeviceError(f"cannot launch {self.symbol!r} with grid {grid} and {nbytes} bytes of arguments")
        staging[:nbytes] = arguments
        status = self._launch(
            self._handle,
            x,
            y,
            z,
            self._block_size,
            1,
            1,
            self._dynamic_lds,
            c_void_p(stream) if stream else None,
            self._per_thread.pointers_to(offsets) if offsets else None,
            extra if nbytes and not offsets else None,
        )
        if status:
            raise self._driver.error("launch", status, f" of {self.symbol!r}")
        return None

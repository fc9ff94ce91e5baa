"""Runs a compiled kernel on a GPU: host arrays are copied, GPU tensors are not."""

from __future__ import annotations

import contextlib
import struct
import weakref
from collections.abc import Sequence

from pyir.codegen import Binary
from pyir.ir import Constant
from pyir.runtime.arguments import Argument, DeviceArray, Grid, HostArray, HostView
from pyir.runtime.driver import Device, Function

_FORMATS = {1: "B", 2: "H", 4: "I", 8: "Q"}
_loaded: weakref.WeakKeyDictionary[Binary, dict[Device, Function]] = weakref.WeakKeyDictionary()


def load(binary: Binary, device: Device) -> Function:
    """The binary on `device`; it stays there for as long as the binary lives."""
    functions = _loaded.setdefault(binary, {})
    if device not in functions:
        threads = binary.kernel.threads(binary.target)
        functions[device] = device.load(binary.image, binary.symbol, block_size=threads, dynamic_lds=binary.dynamic_lds)
    return functions[device]


def run_on_gpu(binary: Binary, device: Device, grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
    """Queue the kernel on `stream`. With host arrays, also wait for it and copy back what it wrote."""
    function = load(binary, device)
    with contextlib.ExitStack() as cleanup:
        addresses: dict[HostArray, int] = {}
        for array in dict.fromkeys(argument.array for argument in arguments if isinstance(argument, HostView)):
            addresses[array] = device.allocate(array.data.nbytes)
            cleanup.callback(device.free, addresses[array])
            device.upload(addresses[array], array.raw)

        def field(argument: Argument) -> tuple[int, int]:
            if isinstance(argument, Constant):
                return argument.type.nbytes, argument.bits
            return 8, argument.address if isinstance(argument, DeviceArray) else addresses[argument.array]

        fields = [field(argument) for argument in arguments]
        layout = "@" + "".join(_FORMATS[size] for size, _ in fields)
        function.launch(grid, struct.pack(layout, *[bits for _, bits in fields]), stream)
        if addresses:
            device.synchronize(stream)
        for array, address in addresses.items():
            if array.written:
                device.download(array.raw, address)

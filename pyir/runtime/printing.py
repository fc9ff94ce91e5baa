"""Shows what a kernel has printed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from pyir.ir import Array, LaunchError
from pyir.ops.printing import COUNT_BYTES, HEADER, RECORDS, Records, text_of
from pyir.runtime.driver import Device
from pyir.runtime.notices import warn


def show(texts: Iterable[str], calls: int) -> None:
    print("".join(texts), end="", flush=True)
    if calls > RECORDS:
        warn(RuntimeWarning, f"printf was called {calls} times, but a launch keeps {RECORDS}; the rest is lost")


def show_buffer(records: Records, buffer: Array) -> None:
    """`buffer` has the count, and at least the records that were written."""
    calls, size = int(buffer[:COUNT_BYTES].view(np.uint64)[0]), records.layouts[0].itemsize
    tables = [buffer[COUNT_BYTES:][: min(calls, RECORDS) * size].view(layout) for layout in records.layouts]
    headers = tables[0][list(HEADER)].tolist()

    def text(row: int) -> str:
        call = headers[row][-1]
        format, types = records.calls[call]
        return text_of(format, [tables[call][f"value{number}"][row, ...] for number in range(len(types))])

    show(map(text, sorted(range(len(headers)), key=lambda row: headers[row][:-1])), calls)


@contextlib.contextmanager
def printing(records: Records, device: Device, stream: int) -> Iterator[int]:
    """Gives the address of an empty buffer. Afterwards it waits for the stream, and shows what is there."""
    if device.is_capturing(stream):
        raise LaunchError("a graph is being captured, and cannot hold a kernel that prints")
    address, count = device.allocate(records.nbytes), np.zeros(1, np.uint64)
    try:
        device.upload(address, count)
        yield address
        device.synchronize(stream)
        device.download(count, address)
        buffer = np.empty(COUNT_BYTES + min(int(count[0]), RECORDS) * records.layouts[0].itemsize, np.uint8)
        device.download(buffer, address)
    finally:
        device.free(address)
    show_buffer(records, buffer)

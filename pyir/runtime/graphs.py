"""A GPU graph: launches in a chain, which one call of the driver queues, and whose arguments can be changed."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_size_t, c_uint64, c_void_p

from pyir.runtime.arguments import Grid
from pyir.runtime.driver import Device, Function

Setting = tuple[Grid, bytes]
"""A launch's grid and packed arguments."""


class Node:
    """One launch. `offsets` says where each parameter lies in its packed arguments.

    One that `overlaps` may start before the launch in front of it ends, since its kernel waits for that itself.
    """

    def __init__(self, function: Function, offsets: Sequence[int], setting: Setting, *, overlaps: bool) -> None:
        self.handle, self.overlaps = c_void_p(), overlaps
        self._packed = ctypes.create_string_buffer(len(setting[1]))
        self._pointers = (c_void_p * len(offsets))(*[ctypes.addressof(self._packed) + offset for offset in offsets])
        self._description = function.node(ctypes.addressof(self._pointers))
        self._grid: Grid | None = None
        self.reference = byref(self._description)
        self.set(*setting)

    def set(self, grid: Grid, arguments: bytes) -> None:
        self._packed.raw = arguments
        if grid != self._grid:
            self._description.grid = self._grid = grid


class Graph:
    """A change holds for later launches, and not for those that are queued. One thread may use it at a time."""

    def __init__(self, device: Device, nodes: Mapping[int, Node]) -> None:
        """The nodes run in the order in which they are given."""
        self._device, self.nodes = device, nodes
        graph, self._ready = c_void_p(), c_void_p()
        with device.apart_from_captures() as driver:
            while device.retired:
                driver.call(*device.retired.pop())
            driver.call("create_graph", byref(graph), 0)
            # A finalizer can run in the midst of a capture, which destroying a graph would ruin.
            weakref.finalize(self, device.retired.append, ("destroy_graph", graph))
            for before, node in zip([None, *nodes.values()], nodes.values(), strict=False):
                is_early = before is not None and node.overlaps and "add_edges" in driver.functions
                waits = (None, c_size_t(0)) if before is None or is_early else (byref(before.handle), c_size_t(1))
                driver.call("add_launch", byref(node.handle), graph, *waits, node.reference)
                if before is not None and is_early:
                    ends = byref(before.handle), byref(node.handle)
                    driver.call("add_edges", graph, *ends, driver.vendor.EARLY_EDGE, c_size_t(1))
            driver.call("instantiate", byref(self._ready), graph, c_uint64(0))
            weakref.finalize(self, device.retired.append, ("destroy_instance", self._ready))

    def launch(self, changes: Mapping[int, Setting], stream: int) -> None:
        """Change the nodes with these numbers, and queue them all."""
        with self._device.made_current() as driver:
            for number, setting in changes.items():
                node = self.nodes[number]
                node.set(*setting)
                driver.call("change_launch", self._ready, node.handle, node.reference)
            driver.call("launch_graph", self._ready, c_void_p(stream))

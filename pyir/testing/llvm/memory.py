"""Memory that knows what each pointer was derived from, and so what it may reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided

from pyir.ir import Array

_SPAN = 1 << 48  # from one region's address to the next one's
FIRST_ADDRESS = _SPAN


@attrs.frozen
class Region:
    """What a parameter or an LDS symbol points to. `data` has a row of bytes for each block, or one for all.

    Only LDS has `undefined`, which marks the bytes that hold poison, and a `start`: the low half of its address.
    """

    name: str
    data: Array
    promises: Sequence[str] = ()
    undefined: Array | None = None
    start: int = 0


@attrs.define
class Copy:
    """Bytes on their way to LDS: in each of the `pending` threads, as part of its group number `group`."""

    addresses: Array
    data: Array
    pending: Array
    group: Array


@attrs.define
class PhaseState:
    """A barrier in LDS: the arrivals that a phase expects, and the arrivals and the bytes that this one lacks."""

    expected: int
    pending: int
    nbytes: int = 0
    parity: int = 0


def _windows(array: Array, size: int) -> Array:
    """Indexed by [row, offset], the `size` bytes that start there."""
    rows, length = array.shape
    return as_strided(array, (rows, length - size + 1, size), (array.strides[0], 1, 1))


class Memory:
    """`block` is each thread's block, and `report(threads, message)` ends the run if any of `threads` is set."""

    def __init__(self, block: Array, report: Callable[[Array, str], None], lds_bytes: int) -> None:
        self._block, self._report = block, report
        self._regions = [Region("null", np.zeros((1, 0), np.uint8))]
        self.lds = np.zeros((block[-1] + 1, lds_bytes), np.uint8)
        self.undefined_lds = np.ones(self.lds.shape, np.bool_)
        self.barriers: dict[tuple[int, int], PhaseState] = {}
        self.copies: list[Copy] = []
        self.closed_groups = np.zeros(len(block), np.int32)

    def add(self, region: Region) -> int:
        """Gives the region's address."""
        self._regions.append(region)
        return (len(self._regions) - 1) * _SPAN + region.start

    def add_lds(self, name: str, start: int, size: int) -> int:
        own = np.s_[:, start : start + size]
        return self.add(Region(name, self.lds[own], undefined=self.undefined_lds[own], start=start))

    def _locate(self, addresses: Array) -> tuple[Array, Array]:
        """The nearest region, and the distance from its start."""
        numbers = np.minimum((addresses + _SPAN // 2) // _SPAN, len(self._regions) - 1)
        starts = np.array([region.start for region in self._regions])
        return numbers, (addresses - numbers * _SPAN).view(np.int64) - starts[numbers]

    def in_bounds(self, addresses: Array) -> Array:
        """In LLVM's sense, for which the end of a region is inside it."""
        numbers, offsets = self._locate(addresses)
        return (offsets >= 0) & (offsets <= np.array([region.data.shape[1] for region in self._regions])[numbers])

    def _reach(
        self, addresses: Array, size: int, align: int, threads: Array, forbidden: str
    ) -> Iterator[tuple[Region, Array, tuple[Array | int, Array]]]:
        """For each region that `threads` touch: those that do, and the row and offset for each."""
        numbers, offsets = self._locate(addresses)
        self._report(threads & (offsets % align != 0), f"the address is not aligned to {align} bytes")
        while threads.any():
            number = numbers[threads.argmax()]
            region, here = self._regions[number], threads & (numbers == number)
            length = region.data.shape[1]
            outside = (offsets < 0) | (offsets > length - size)
            self._report(here & outside, f"the access lies outside the {length} bytes of {region.name}")
            self._report(here & (forbidden in region.promises), f"{region.name} is declared {forbidden}")
            yield region, here, (0 if region.undefined is None else self._block[here], offsets[here])
            threads = threads & ~here

    def read(self, addresses: Array, size: int, align: int, threads: Array) -> tuple[Array, Array]:
        """Each thread's bytes, and which of them are poison."""
        data, undefined = np.zeros((len(threads), size), np.uint8), np.zeros((len(threads), size), np.bool_)
        for region, here, at in self._reach(addresses, size, align, threads, "writeonly"):
            data[here] = _windows(region.data, size)[at]
            if region.undefined is not None:
                undefined[here] = _windows(region.undefined, size)[at]
        return data, undefined

    def write(self, addresses: Array, data: Array, align: int, threads: Array, undefined: Array | None = None) -> None:
        size = data.shape[1]
        for region, here, at in self._reach(addresses, size, align, threads, "readonly"):
            _windows(region.data, size)[at] = data[here]
            if region.undefined is not None:
                _windows(region.undefined, size)[at] = False if undefined is None else undefined[here]

    def array_at(self, addresses: Array, threads: Array) -> tuple[Array, Array]:
        """The bytes of the one array in which any number of addresses lie, and their places in it."""
        numbers, offsets = self._locate(addresses.astype(np.uint64))
        region = self._regions[int(numbers.max(initial=0))]
        is_outside = ((offsets < 0) | (offsets >= region.data.shape[1])).any()
        self._report(threads & is_outside, f"the access lies outside {region.name}")
        return region.data[0], offsets

    def begin_copy(self, addresses: Array, data: Array, align: int, threads: Array) -> None:
        """The destination is poison until the copy ends."""
        self.write(addresses, data, align, threads, undefined=np.ones(data.shape, np.bool_))
        self.copies.append(Copy(addresses, data, threads, self.closed_groups.copy()))

    def end_copies(self, threads: Array, newest: int) -> None:
        """All but those of the newest groups."""
        for copy in self.copies:
            landing = threads & copy.pending & (copy.group < self.closed_groups - newest)
            self.write(copy.addresses, copy.data, 1, landing)
            copy.pending = copy.pending & ~landing
        self.copies = [copy for copy in self.copies if copy.pending.any()]

    def is_lds(self, addresses: Array) -> Array:
        return np.asarray(np.array([r.undefined is not None for r in self._regions])[self._locate(addresses)[0]])

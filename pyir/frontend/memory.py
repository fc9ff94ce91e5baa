"""Where the elements of a NumPy array or a torch tensor lie, as far as a formula depends on that."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from pyir.frontend.arrays import ALIGN, steps_of


def address_of(array: Any) -> int:
    """Of its first element."""
    address: int = array.__array_interface__["data"][0] if isinstance(array, np.ndarray) else array.data_ptr()
    return address


def _steps_in_bytes(array: Any) -> Sequence[int]:
    return array.strides if isinstance(array, np.ndarray) else [step * array.itemsize for step in array.stride()]


def strides_of(array: Any) -> list[int]:
    """In elements."""
    return [step // array.itemsize for step in _steps_in_bytes(array)]


def _reaches(array: Any) -> list[int]:
    return [(size - 1) * step for size, step in zip(array.shape, _steps_in_bytes(array), strict=True)]


def start_of(array: Any) -> int:
    return address_of(array) + sum(reach for reach in _reaches(array) if reach < 0)


def end_of(array: Any) -> int:
    return address_of(array) + sum(reach for reach in _reaches(array) if reach > 0) + int(array.itemsize)


def padding_of(array: Any) -> int:
    """On a GPU, the bytes back to an aligned address, if they are its own. Other arrays are aligned by their upload."""
    if isinstance(array, np.ndarray) or not array.is_cuda:
        return 0
    padding: int = array.data_ptr() % ALIGN
    return padding if not padding or padding <= array.storage_offset() * array.itemsize else 0


def aligned_start(array: Any) -> int:
    return start_of(array) - padding_of(array)


def can_step(array: Any) -> bool:
    """Whether a kernel can read it where it lies."""
    if not isinstance(array, np.ndarray):
        return not array.is_neg()
    steps = [step for size, step in zip(array.shape, array.strides, strict=True) if size > 1]
    return bool(array.dtype.isnative) and not any(step % array.itemsize for step in steps)


def pattern_of(array: Any) -> tuple[int, ...] | None:
    """Its strides, with ±2 for any longer one. None if it is dense, or must be copied and so will be."""
    is_dense = array.flags.c_contiguous if isinstance(array, np.ndarray) else array.is_contiguous()
    return None if is_dense or not can_step(array) else tuple(max(-2, min(step, 2)) for step in strides_of(array))


def is_writable(array: Any) -> bool:
    """Not if two of its elements may be one, as in a broadcast array."""
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        return False
    reach = 0
    for step, size in sorted(zip(map(abs, steps_of(array)), array.shape, strict=True)):
        if size > 1 and step <= reach:
            return 0 in array.shape
        reach += step * max(size - 1, 0)
    return True


def extent_of(array: Any) -> tuple[int, int]:
    """Its bytes, counted from its first element."""
    return (0, 0) if 0 in array.shape else (start_of(array) - address_of(array), end_of(array) - address_of(array))


def sharing(
    arrays: Sequence[Any], written: Collection[int], extents: Sequence[tuple[int, int]] | None = None
) -> tuple[tuple[tuple[int, int], ...], ...]:
    """The groups of arrays whose spans overlap, if one of them is written: the place and relative address of each.

    The host and the GPUs of one process share one range of addresses.
    """
    addresses = [*map(address_of, arrays)]
    bounds = zip(addresses, map(extent_of, arrays) if extents is None else extents, strict=True)
    spans = sorted(
        (address + low, address + high, place) for place, (address, (low, high)) in enumerate(bounds) if high
    )
    groups: list[list[int]] = []
    reached = 0
    for start, end, place in spans:
        if start < reached:
            groups[-1].append(place)
        else:
            groups.append([place])
        reached = max(reached, end)
    shared = sorted(sorted(group) for group in groups if len(group) > 1 and any(place in written for place in group))
    return tuple(tuple((place, addresses[place] - addresses[group[0]]) for place in group) for group in shared)

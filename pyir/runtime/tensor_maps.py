"""Encodes a kernel's tensor maps from the arguments of a launch."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from pyir.ir import Kernel, LaunchError
from pyir.ops.launch_values import Recipe
from pyir.ops.nvidia.tensor_map import CHUNK_BYTES, STAND_INS, TensorMap, tensor_maps

_KEPT = 1024
Encode = Callable[[int, int, Sequence[int], Sequence[int], Sequence[int], int], bytes]
"""As `Device.tensor_map`."""


class MapEncoder:
    """One tensor map of a kernel. It remembers the shapes and the addresses that it has met."""

    def __init__(self, kernel: Kernel, array: TensorMap, encode: Encode, stand_in: int) -> None:
        self._array, self._by_driver, self._stand_in = array, encode, stand_in
        self._itemsize = array.ptr.type.element.nbytes
        self._recipe = Recipe([*array.sizes, *array.strides])
        pointer, *scalars = map(kernel.body.args.index, [array.ptr, *self._recipe.parameters])
        self._name = kernel.params[pointer].name
        self._relevant = operator.itemgetter(pointer, pointer, *scalars)  # twice, so that it gives a tuple
        self._encoded = functools.lru_cache(_KEPT)(self._encode)
        self._geometry = functools.lru_cache(_KEPT)(self._measure)

    def __call__(self, words: Sequence[int]) -> bytes:
        return self._encoded(self._relevant(words))

    def _measure(self, scalars: tuple[int, ...]) -> tuple[list[int], list[int]] | None:
        """The sizes, and the strides in bytes of all axes but the last. None if there are no elements."""
        array, rank = self._array, len(self._array.box)
        values = self._recipe.compute(dict(zip(self._recipe.parameters, scalars, strict=True)))
        sizes, strides = values[:rank], values[rank:]
        if flaw := array.flaw(sizes, strides):
            raise LaunchError(f"a tensor copy cannot address {self._name!r}: {flaw}")
        pairs = zip(sizes, strides, strict=True)
        steps = [stride * self._itemsize if size > 1 else CHUNK_BYTES for size, stride in pairs]
        return (sizes, steps[:-1]) if min(sizes) > 0 else None

    def _encode(self, relevant: tuple[int, ...]) -> bytes:
        array, rank, geometry = self._array, len(self._array.box), self._geometry(relevant[2:])
        address = self._stand_in if geometry is None else relevant[0]
        if address % CHUNK_BYTES:
            raise LaunchError(f"a tensor copy needs {self._name!r} aligned to 16 bytes, but it starts at {address:#x}")
        sizes, strides = geometry or ([1] * rank, [CHUNK_BYTES] * (rank - 1))
        return self._by_driver(address, self._itemsize, sizes, strides, array.box, array.swizzle_bytes)


def map_encoders(kernel: Kernel, encode: Encode, address_of: Callable[[str], int]) -> list[MapEncoder]:
    maps = tensor_maps(kernel)
    start = address_of(STAND_INS) if maps else 0
    return [MapEncoder(kernel, array, encode, start + i * TensorMap.NBYTES) for i, array in enumerate(maps)]

"""Tensor maps: the descriptions of arrays, made on the host, by which Hopper's copy engine addresses them."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np

from pyir.ir import Array, Kernel, Value
from pyir.ir.interfaces import Interface
from pyir.ops.nvidia.ptx import GENERIC_POINTER, ptx
from pyir.registry import Emitter, LLVMValue

CHUNK_BYTES = 16
SWIZZLES = (0, 32, 64, 128)
LARGEST_SIZE = 2**31 - 1024
_STRIDE_LIMIT = 2**40
_LINE_BYTES = 128
STAND_INS = "stand_ins$"
"""No map has a size of 0, nor may it point at nothing. For an empty array it gets one zero, in this global variable."""


def swizzled(offsets: Array, swizzle_bytes: int) -> Array:
    """Where bytes of LDS really lie: the number of a 128-byte line flips the number of each chunk in it."""
    flipped = (offsets // _LINE_BYTES) % max(swizzle_bytes // CHUNK_BYTES, 1)
    return np.asarray(offsets ^ (flipped * CHUNK_BYTES))


def swizzle_period(swizzle_bytes: int) -> int:
    """The bytes after which a swizzle repeats."""
    return max(swizzle_bytes // CHUNK_BYTES, 1) * _LINE_BYTES


@attrs.frozen
class TensorMap:
    """A hidden parameter of the kernel. Sizes, strides and the box begin with the outermost axis."""

    NBYTES: ClassVar[int] = 128
    ALIGN: ClassVar[int] = 64

    ptr: Value
    sizes: tuple[Value, ...]
    strides: tuple[Value, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    stores: bool

    def flaw(self, sizes: Sequence[int], strides: Sequence[int]) -> str | None:
        """Why the hardware cannot address an array that has these sizes and strides."""
        if min(sizes) <= 0:
            return None
        if max(sizes) > LARGEST_SIZE:
            return f"a size can be at most {LARGEST_SIZE}, got {max(sizes)}"
        if sizes[-1] > 1 and strides[-1] != 1:
            return f"the last stride must be 1, got {strides[-1]}"
        for size, stride in zip(sizes[:-1], strides, strict=False):
            nbytes = stride * self.ptr.type.element.nbytes
            if size > 1 and (nbytes % CHUNK_BYTES or not 0 <= nbytes < _STRIDE_LIMIT):
                return f"a stride must be a multiple of {CHUNK_BYTES} bytes from 0 to 2**40, got {nbytes} bytes"
        return None

    def declare(self, llvm: Emitter, name: str) -> tuple[str, LLVMValue]:
        """The parameter's declaration and its value. The kernel begins by fetching it into the engine's cache."""
        value = LLVMValue(GENERIC_POINTER, name)
        ptx(llvm, "prefetch.tensormap [$0];", value)
        return f'ptr byval([{self.NBYTES} x i8]) align {self.ALIGN} "nvvm.grid_constant" {name}', value


class TensorCopy(Interface):
    """An op that addresses an array by a tensor map."""

    @abc.abstractmethod
    def tensor_map(self) -> TensorMap: ...


def tensor_maps(kernel: Kernel) -> list[TensorMap]:
    """In the order in which they follow the kernel's own parameters."""
    return list(dict.fromkeys(copy.tensor_map() for op in kernel.body.flatten() if (copy := TensorCopy.of(op))))


def declare_stand_ins(maps: Sequence[TensorMap]) -> list[str]:
    """A line for each map, so that a store to one leaves the others zero."""
    nbytes = len(maps) * TensorMap.NBYTES
    return [f"@{STAND_INS} = addrspace(1) global [{nbytes} x i8] zeroinitializer, align 128"] if maps else []

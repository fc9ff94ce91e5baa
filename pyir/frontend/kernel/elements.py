"""Where the elements of an array lie, be it NumPy's, torch's, or another library's on a GPU, such as CuPy's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from pyir.frontend import arrays
from pyir.ir import I1, ScalarType, UsageError
from pyir.ir.types import SCALAR_OF_DTYPE
from pyir.runtime.tensors import address_of, dtype_name, is_torch_tensor

_BY_NAME = {dtype.name: type for dtype, type in SCALAR_OF_DTYPE.items()}


@attrs.frozen
class Elements:
    """`strides` count elements, and are None if a kernel cannot step by them. The bytes lie from `start` to `end`."""

    dtype: ScalarType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    start: int
    end: int
    is_on_gpu: bool

    def may_overlap(self, other: Elements) -> bool:
        return self.is_on_gpu == other.is_on_gpu and max(self.start, other.start) < min(self.end, other.end)


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many places there are from an array's first element to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def elements_of(argument: Any, name: str) -> Elements | None:
    """None if the argument called `name` is no array."""
    if is_torch_tensor(argument):
        address, dtype = address_of(argument, name), _element_type(dtype_name(argument.dtype), name)
        return _from_first(dtype, tuple(argument.shape), argument.stride(), address, argument.is_cuda)
    if isinstance(argument, np.ma.MaskedArray):
        raise UsageError(f"{name} is a masked array; pass its data and its mask separately")
    if isinstance(argument, np.ndarray):
        dtype, bounds = _element_type(argument.dtype.name, name), np.lib.array_utils.byte_bounds(argument)
        strides = _counted(argument.shape, argument.strides, dtype) if argument.dtype.isnative else None
        return Elements(dtype, argument.shape, strides, *bounds, is_on_gpu=False)
    if (interface := getattr(argument, "__cuda_array_interface__", None)) is not None:
        dtype = _element_type(np.dtype(getattr(argument, "dtype", interface["typestr"])).name, name)
        shape, steps = tuple(interface["shape"]), interface.get("strides")
        strides = _counted(shape, steps, dtype) if steps else tuple(arrays.dense_strides(shape))
        if strides is None:
            raise UsageError(f"a kernel cannot step by the strides of {name}, {steps} bytes; pass a copy of it")
        return _from_first(dtype, shape, strides, interface["data"][0], is_on_gpu=True)
    is_array = hasattr(argument, "__dlpack__") and not isinstance(argument, np.generic)  # NumPy 2.6's numbers have it
    if is_array or isinstance(argument, list):
        kinds = "a NumPy array, a torch tensor or an array on a GPU"
        raise UsageError(f"{name} must be {kinds}, got {type(argument).__name__}; np.asarray makes one")
    return None


def _from_first(
    dtype: ScalarType, shape: tuple[int, ...], strides: tuple[int, ...], address: int, is_on_gpu: bool
) -> Elements:
    return Elements(dtype, shape, strides, address, address + span_of(shape, strides) * dtype.nbytes, is_on_gpu)


def _element_type(dtype: str, name: str) -> ScalarType:
    if dtype not in _BY_NAME:
        raise UsageError(f"the dtype of {name} cannot be {dtype}; choices: {', '.join(_BY_NAME)}")
    return _BY_NAME[dtype]


def _counted(shape: Sequence[int], strides: Sequence[int], dtype: ScalarType) -> tuple[int, ...] | None:
    """Strides in bytes as strides in elements."""
    used = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    can_step = all(stride >= 0 and stride % dtype.nbytes == 0 for stride in used)
    return tuple(stride // dtype.nbytes for stride in used) if can_step else None


def spanned(array: Any, span: int) -> Any:
    """The memory from an array's first element to its last, as a dense array in which a bool is a byte."""
    if is_torch_tensor(array):
        return arrays.as_stored(array.as_strided((span,), (1,)))
    if isinstance(array, np.ndarray):
        return arrays.as_stored(np.lib.stride_tricks.as_strided(array, (span,), (array.itemsize,)))
    return _Spanned(array, span)


class _Spanned:
    """It leaves all but its shape and its dtype to the array: its device, its stream, and DLPack."""

    def __init__(self, array: Any, span: int) -> None:
        interface = array.__cuda_array_interface__
        dtype = np.dtype(getattr(array, "dtype", interface["typestr"]))
        self._array, self.dtype = array, np.dtype(np.uint8) if dtype == I1.dtype else dtype
        self.__cuda_array_interface__ = interface | {"shape": (span,), "strides": None, "typestr": self.dtype.str}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._array, name)

"""NumPy arrays or torch tensors in, and the same kind out."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyir.ir import F64, I1, ScalarType, UsageError
from pyir.ir.types import COMMON_TYPES, FP8_TYPES, SCALAR_TYPES
from pyir.passes.tensor.stage import ALIGN as ALIGN
from pyir.runtime.tensors import address_of, is_torch_tensor, torch_to_numpy

TYPES = (*COMMON_TYPES, F64, *FP8_TYPES)
_BY_DTYPE = {type.dtype: type for type in TYPES}
_BY_NAME = {type.dtype.name: type for type in TYPES}


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch_tensor(value)


kind_of = operator.attrgetter("__class__", "dtype", "shape", "device")
"""All that a prepared call assumes of an array that it makes dense."""


def steps_of(array: Any) -> tuple[int, ...]:
    """Its strides, in its own library's unit."""
    steps: tuple[int, ...] = array.strides if isinstance(array, np.ndarray) else array.stride()
    return steps


def scalar_type(dtype: Any, what: str = "the dtype") -> ScalarType:
    """The IR type for an IR type, a NumPy or torch dtype, or the name of one."""
    if isinstance(dtype, ScalarType) and dtype in TYPES:
        return dtype
    if isinstance(dtype, np.dtype) and dtype in _BY_DTYPE:  # NumPy is slow to spell a name
        return _BY_DTYPE[dtype]
    name = str(dtype).removeprefix("torch.")
    name = SCALAR_TYPES[name].dtype.name if name in SCALAR_TYPES else name
    found = _BY_NAME.get(name)
    if found is None and dtype is not None and not isinstance(dtype, ScalarType):
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError, SyntaxError):  # NumPy reads a shape in the text with Python's parser
            name = repr(dtype)
        found = _BY_NAME.get(name)
    if found is None:
        raise UsageError(f"{what} cannot be {name:.80}; choices: {', '.join(_BY_NAME)}")
    return found


def describe(value: Any, name: str) -> tuple[ScalarType, tuple[int, ...]]:
    """The element type and shape of the argument called `name`."""
    if not is_array(value):
        raise UsageError(f"{name} must be a NumPy array or a torch tensor, got {type(value).__name__}")
    if isinstance(value, np.ma.MaskedArray):
        raise UsageError(f"{name} is a masked array; pass its data and its mask separately")
    if is_torch_tensor(value):
        is_plain = value.layout == sys.modules["torch"].strided and not value.is_nested
        if not is_plain or value.device.type not in ("cpu", "cuda"):
            raise UsageError(
                f"{name} must be a strided tensor on the CPU or a GPU, got {value.layout} on {value.device}"
            )
    return scalar_type(value.dtype, f"the dtype of {name}"), tuple(value.shape)


def dense(value: Any) -> Any:
    """`value`, or a copy of it, in C order and aligned to `ALIGN`. Host arrays are aligned by their upload."""
    if not is_torch_tensor(value):
        return np.asarray(value, value.dtype.newbyteorder("=") if not value.dtype.isnative else None, order="C")
    tensor = value.detach().resolve_neg().contiguous()
    return tensor.clone() if tensor.is_cuda and tensor.data_ptr() % ALIGN else tensor


def as_input(value: Any, name: str) -> Any:
    """`dense`, for the user's argument `name`, which is first checked as a launch would check it."""
    if is_torch_tensor(value):
        address_of(value, name)
    return dense(value)


def as_stored(value: Any) -> Any:
    """The same memory as a kernel sees it: booleans are bytes."""
    if is_torch_tensor(value):
        torch = sys.modules["torch"]
        return value.view(torch.uint8) if value.dtype == torch.bool else value
    return value.view(np.uint8) if value.dtype == I1.dtype else value


def model_of(values: Iterable[Any]) -> Any:
    """The input whose kind results take: a GPU tensor, else a torch tensor, else None for NumPy."""
    tensors = [value for value in values if is_torch_tensor(value)]
    return max(tensors, key=lambda tensor: tensor.is_cuda, default=None)


@functools.cache
def torch_dtype(element: ScalarType) -> Any:
    return getattr(sys.modules["torch"], element.dtype.name)


def empty(shape: tuple[int, ...], element: ScalarType, model: Any) -> Any:
    """An uninitialised array of the kind, and on the device, that `model_of` chose."""
    return np.empty(shape, element.dtype) if model is None else model.new_empty(shape, dtype=torch_dtype(element))


def beside(value: Any, model: Any) -> Any:
    """A NumPy array, on the model's GPU if it is on one."""
    if is_torch_tensor(value) or model is None or not model.is_cuda:
        return value
    host = sys.modules["torch"].empty(value.shape, dtype=torch_dtype(scalar_type(value.dtype)), device="cpu")
    torch_to_numpy(host)[...] = value
    return host.to(model.device)


def copy(value: Any) -> Any:
    return value.clone() if is_torch_tensor(value) else value.copy()


def dense_strides(shape: Sequence[int]) -> list[int]:
    strides = [1]
    for size in reversed(shape):
        strides.insert(0, strides[0] * max(size, 1))
    return strides[1:]

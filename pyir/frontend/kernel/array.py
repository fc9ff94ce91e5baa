"""`Array`: what a kernel function gets in place of an array."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import attrs
import numpy as np

from pyir.frontend.dtypes import shown_dtype
from pyir.frontend.kernel.builder import Wrapper, holds, is_scalar, traced
from pyir.ir import I1, I64, ScalarType, UsageError, Value
from pyir.ir.errors import SymbolicValueError, UnknownNameError


@attrs.frozen(eq=False, repr=False)
class Array:
    """Elements in global memory. Sizes and strides count elements, and are run-time values, but for a stride of 1."""

    pointer: Value
    _dtype: ScalarType
    shape: tuple[Value, ...]
    strides: tuple[Value | int, ...]

    @property
    def dtype(self) -> ScalarType:
        dtype: ScalarType = shown_dtype(self._dtype, sys._getframe(1))
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Value | int:
        """The number of elements, as an i64."""
        return math.prod(traced().cast(size, I64) for size in self.shape)

    def window(self, origin: Sequence[Value]) -> dict[str, Sequence[Value | int]]:
        """The operands with which the ops `tile.load` and `tile.store` reach a tile at `origin`."""
        return {"origin": origin, "sizes": self.shape, "strides": self.strides}

    def __getitem__(self, index: Any) -> Any:
        """With an index for each axis, this thread's load of one element. With fewer, the array that lies there."""
        b, indices = traced(), _listed(index)
        offset, taken = self._offset(indices), len(indices)
        if taken < self.ndim:
            return Array(b.view(self.pointer, offset), self.dtype, self.shape[taken:], self.strides[taken:])
        loaded = b.global_load(self.pointer, offset)
        return b.cmp_ne(loaded, 0) if self.dtype is I1 else loaded

    def __setitem__(self, index: Any, value: Value | float) -> None:
        """This thread's store of one element, converted to the array's dtype."""
        b, indices = traced(), _listed(index)
        if len(indices) < self.ndim or isinstance(value, Wrapper) or not is_scalar(value):
            raise UsageError(f"a subscript stores one scalar, at {self.ndim} indices; tile.store stores a tile")
        if self.dtype is I1:
            value = b.operate("ne", b.value_of(value), 0)
        elif not isinstance(value, Value) and not holds(self.dtype, value):
            raise UsageError(f"{value} does not fit {self.dtype}")
        b.global_store(self.pointer, self._offset(indices), b.cast(value, self.pointer.type.element))

    def _offset(self, indices: tuple[Any, ...]) -> Value | int:
        if len(indices) > self.ndim:
            raise UsageError(f"the array has {self.ndim} axes, but this has {len(indices)} indices")
        b, terms = traced(), []
        for index, size, stride in zip(indices, self.shape, self.strides, strict=False):
            if not is_index(index):
                raise UsageError(
                    f"an array's index is an integer scalar, got {index!r:.80}; tile.load and tile.gather read tiles"
                )
            index = size + int(index) if not isinstance(index, Value) and index < 0 else b.value_of(index)
            b.sim.require((index >= 0) & (index < size), index, message="out of bounds: index {} is outside its axis")
            index = b.cast(index, size.type)
            terms.append(b.mul(index, stride, no_overflow=True) if isinstance(stride, Value) else index)
        return functools.reduce(functools.partial(b.add, no_overflow=True), terms) if terms else 0

    def _refuse(self) -> NoReturn:
        raise SymbolicValueError("an array's length is a run-time value; write a.shape[0], and loop over its range")

    __iter__ = __len__ = _refuse

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise SymbolicValueError("NumPy cannot read a kernel's array; read it with a[i], tile.load or tile.gather")

    def __add__(self, offset: object) -> NoReturn:
        raise UsageError("an array is no pointer; tile.load takes an origin, and tile.gather an index for each axis")

    __radd__ = __add__

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            known = ", ".join(each for each in dir(Array) if each[0] != "_")
            raise UnknownNameError(f"a kernel's array has {known}, but no {name!r}; make a view before the call")

    def __repr__(self) -> str:
        return f"<array of {self.dtype} with {self.ndim} {'axis' if self.ndim == 1 else 'axes'}>"


def is_index(index: object) -> bool:
    if isinstance(index, Value):
        return isinstance(index.type, ScalarType) and index.type.kind in ("signed", "unsigned")
    return isinstance(index, int | np.integer) and not isinstance(index, bool)


def _listed(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)

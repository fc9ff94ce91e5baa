"""A kernel function's arguments: what a kernel is specialised on, its parameters, and what a launch passes for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from pyir.frontend import arrays
from pyir.frontend.kernel.array import Array
from pyir.frontend.kernel.elements import Elements, span_of, spanned
from pyir.helpers import IRBuilder
from pyir.ir import I1, I32, I64, U8, PtrType, ScalarType, Type, UsageError, Value
from pyir.ir.types import SCALAR_OF_DTYPE, aligned
from pyir.registry.numbers import natural_type


@attrs.frozen
class ArrayKind:
    """All that a trace knows of an array."""

    dtype: ScalarType
    index_type: ScalarType
    is_aligned: bool
    has_unit_stride: tuple[bool, ...]

    def declare(self, b: IRBuilder, name: str) -> Array:
        def count(what: str, axis: int) -> Value:
            return b.param(b.kernel.unused_name(f"{name}_{what}{axis}"), self.index_type)

        stored = PtrType(U8 if self.dtype is I1 else self.dtype)
        pointer = b.param(b.kernel.unused_name(name), stored, align=arrays.ALIGN if self.is_aligned else None)
        shape = tuple(count("size", axis) for axis in range(len(self.has_unit_stride)))
        strides = tuple(1 if is_unit else count("stride", axis) for axis, is_unit in enumerate(self.has_unit_stride))
        return Array(pointer, self.dtype, shape, strides)


@attrs.frozen
class ScalarKind:
    type: Type

    def declare(self, b: IRBuilder, name: str) -> Value:
        return b.param(b.kernel.unused_name(name), self.type)


@attrs.frozen
class Passed:
    """How to launch with an argument: it, or else the `span` elements from its first on, and then `counts`."""

    kind: ArrayKind | ScalarKind
    counts: tuple[int, ...] = ()
    span: int | None = None

    def flattened(self, argument: Any) -> list[Any]:
        """An argument for each of the parameters that `kind` declares."""
        if self.span is not None:
            return [spanned(argument, self.span), *self.counts]
        is_boolean = isinstance(self.kind, ArrayKind) and self.kind.dtype is I1
        return [arrays.as_stored(argument) if is_boolean else argument, *self.counts]


def passed_number(number: Any, name: str) -> Passed:
    if not isinstance(number, np.generic):
        return Passed(ScalarKind(natural_type(number)))
    if number.dtype not in SCALAR_OF_DTYPE:
        raise UsageError(f"{name} is a {number.dtype}, which no GPU has; convert it, as with np.float64({name})")
    return Passed(ScalarKind(SCALAR_OF_DTYPE[number.dtype]))


def passed_array(array: Elements, *, may_copy: bool) -> Passed:
    """With `may_copy`, a launch makes a host array dense, whatever its strides are."""
    dtype, shape, run = array.dtype, array.shape, arrays.ALIGN // array.dtype.nbytes
    own = array.strides if array.is_on_gpu or not may_copy else None
    strides = _with_free_axes_chosen(shape, arrays.dense_strides(shape) if own is None else own, run)
    span = span_of(shape, strides)
    kind = ArrayKind(
        dtype,
        I32 if max((span, *shape, *strides)) < 2**31 else I64,
        not array.is_on_gpu or array.start % arrays.ALIGN == 0,  # a host array is aligned by its upload
        tuple(stride == 1 for stride in strides),
    )
    is_dense = strides == _with_free_axes_chosen(shape, arrays.dense_strides(shape), run)
    counts = (*shape, *[stride for stride in strides if stride != 1])
    return Passed(kind, counts, None if is_dense and not array.is_on_gpu else span)


def _with_free_axes_chosen(shape: Sequence[int], strides: Sequence[int], run: int) -> list[int]:
    """An axis of one element has any stride. It takes 1 if no other axis has that, and else an aligned one."""
    pairs = zip(shape, strides, arrays.dense_strides(shape), strict=True)
    chosen = [own if size > 1 else aligned(dense, run) for size, own, dense in pairs]
    free = [axis for axis, size in enumerate(shape) if size <= 1]
    if free and 1 not in chosen:
        chosen[free[-1]] = 1
    return chosen

"""The level of a jit function: whole arrays, as `tensor.*` ops in its trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyir.frontend.level import Level
from pyir.frontend.scalars import Scalar
from pyir.frontend.trace import Trace
from pyir.frontend.traced import Tensor, Transposed, value_of
from pyir.ir import BF16, F16, ScalarType, UsageError, Value
from pyir.ops import tensor
from pyir.ops.tensor import shape_of


class TensorLevel(Level):
    def __init__(self, trace: Trace) -> None:
        self._trace, self.b = trace, trace.b

    def stand_in(self, value: Value, unrounded: Value | None = None) -> Tensor:
        return Tensor(value, unrounded)

    def number(self, number: Any, type: ScalarType) -> Value:
        return self._trace.number(number, type)

    def shape(self, x: Value) -> tuple[Any, ...]:
        return tuple(map(self._trace.size, shape_of(x.type)))

    def map(self, op: str, operands: Sequence[Value], options: tuple[Any, ...]) -> Value:
        return self._trace.emit(tensor.map_, operands, op=op, options=options)

    def expand_dims(self, x: Value, axes: tuple[int, ...]) -> Value:
        return self._trace.emit(tensor.expand_dims, [x], axes=axes)

    def reduced_axes(self, ndim: int, axis: Any) -> tuple[int, ...]:
        axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
        if axis is None and ndim <= 1:
            return tuple(range(ndim))
        if not isinstance(axis, int | np.integer | Scalar) or not ndim or axis not in (-1, ndim - 1):
            raise UsageError(f"only the last axis can be reduced, so pass axis=-1; got axis={axis} for {ndim} axes")
        return (ndim - 1,)

    def reduce(self, x: Value, kind: str, axes: tuple[int, ...], keepdims: bool) -> Value:
        if not axes:
            x, keepdims = self.expand_dims(x, (0,)), False
        return self._trace.emit(tensor.reduce, [x], kind=kind, keepdims=keepdims)

    def product(self, x: Value, right: Any) -> Value:
        if not isinstance(right, Transposed):
            raise UsageError("a matrix product is written x @ w.T, with w of shape (N, K); transpose w before the call")
        if right.T.ndim != 2 or right.T.dtype not in (F16, BF16):
            raise UsageError(f"in x @ w.T both operands must be f16, or both bf16, and w needs two axes; got {right.T}")
        for axis in (0, 1):
            self._trace._fix(shape_of(right.T.value.type)[axis])
        return self._trace.emit(tensor.matmul, [x, value_of(right.T)])

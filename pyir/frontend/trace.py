"""Records a Python function's tensor ops as a kernel.

Every size of an argument starts as a name. An op that cannot take the names it is given makes two of them one,
or turns one into its number, so a trace holds for as many shapes as it can.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from pyir.frontend.promotion import bits_in
from pyir.frontend.scalars import Recorder, Scalar
from pyir.helpers import IRBuilder
from pyir.ir import Constant, ScalarType, UsageError, Value
from pyir.ops import tensor
from pyir.ops.tensor import ShapeError, Size, TensorType, shape_of
from pyir.registry import OpDef

ACTIVE: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


def current() -> Trace:
    trace = ACTIVE.get()
    if trace is None:
        raise UsageError("pyir.tensor works on the arguments of a @pyir.jit function, while that function runs")
    return trace


def _axis_size(axis: int, array: Any) -> int:
    return int(array.shape[axis])


class Trace:
    """`arrays` maps each tensor parameter to its argument's position, and `scalars` each other one to its bits."""

    def __init__(self, name: str, arguments: Sequence[Any], names: Sequence[str]) -> None:
        self.b = IRBuilder(name)
        self.recorder = Recorder(arguments, names)
        self.arrays: dict[Value, int] = {}
        self.scalars: dict[Value, Scalar] = {}
        self._sizes: dict[str, Scalar] = {}
        self._passed: dict[tuple[int, ScalarType], Value] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)

    def array(self, position: int, element: ScalarType, rank: int) -> Value:
        argument = self.recorder.arguments[position]
        name = self.b.kernel.unused_name(argument.name or "x")
        sizes = {f"{name}_{i}": self.recorder.derive(functools.partial(_axis_size, i), argument) for i in range(rank)}
        self._sizes.update(sizes)
        value = self.b.param(name, TensorType(element, tuple(sizes)))
        self.arrays[value] = position
        return value

    def number(self, number: Any, type: ScalarType) -> Value:
        """A constant, or a parameter if it may differ in the next call."""
        if not self.recorder.owns(number):
            return self.b.constant(Constant(type, bits_in(type, number)))
        if (number.order, type) not in self._passed:
            bits = self.recorder.derive(functools.partial(bits_in, type), number)
            value = self.b.param(self.b.kernel.unused_name(number.name or "scalar"), type)
            self._passed[number.order, type], self.scalars[value] = value, bits
        return self._passed[number.order, type]

    def size(self, size: Size) -> int | Scalar:
        return self._sizes[size] if isinstance(size, str) else size

    def _traced_size(self, size: Size) -> int:
        return operator.index(self._sizes[size].value) if isinstance(size, str) else size

    def emit(self, definition: OpDef, operands: Sequence[Value], **attributes: Any) -> Value:
        while True:
            try:
                result = self.b.create(definition, operands, attributes).result
                break
            except ShapeError as error:
                if not self._learn(error.sizes, operands):
                    raise
        spans = {_from_first_axis(shape_of(operand.type)) for operand in operands} - {()}
        if definition is tensor.map_ and len(spans) > 1:  # arrays that are broadcast are taken row by row
            self._fix(shape_of(result.type)[-1])
        return result

    def _learn(self, sizes: Sequence[Size], operands: Sequence[Value]) -> bool:
        """Assume about `sizes` what holds in this call. False if there is nothing left to assume."""
        names = [size for size in sizes if isinstance(size, str)]
        numbers = [self._traced_size(size) for size in sizes]
        if len(names) == 2 and numbers[0] == numbers[1]:
            self._substitute(names[1], names[0])
            return True
        ones = [name for name in names if self._traced_size(name) == 1]
        if not ones and len(set(numbers)) > 1:  # the user's mistake, so let the message have real shapes
            names = [size for operand in operands for size in shape_of(operand.type) if isinstance(size, str)]
        for name in ones or names:
            self._fix(name)
        return bool(names)

    def _fix(self, size: Size) -> None:
        if isinstance(size, str):
            self._substitute(size, self._traced_size(size))

    def _substitute(self, name: str, new: Size) -> None:
        kernel = self.b.kernel
        for value in (*kernel.body.args, *[result for op in kernel.body for result in op.results]):
            if name in (shape := shape_of(value.type)):
                value.type = TensorType(value.type.element, [new if size == name else size for size in shape])
        kernel.params = [attrs.evolve(p, type=v.type) for p, v in zip(kernel.params, kernel.body.args, strict=True)]


def _from_first_axis(shape: tuple[Size, ...]) -> tuple[Size, ...]:
    """`shape` without its leading ones."""
    return shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]

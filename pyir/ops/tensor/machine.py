"""What the `evaluate` hook of a tensor op can ask. It gets and gives whole NumPy arrays; a scalar has no axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from pyir.ir import Array, Op, Value
from pyir.ir.graph import Attributes
from pyir.ops.tensor.shapes import Shape, Size
from pyir.registry import OpDef


class TensorMachine(Protocol):
    """A hook that names a body gets a function of arrays, which runs it for each element."""

    op: Op

    def actual(self, shape: Shape) -> tuple[int, ...]:
        """With numbers for the named sizes."""

    def indices(self, index: Size, shape: Shape) -> Array:
        """An expression in i[0], i[1] and so on, at each point of `shape`, to which it broadcasts."""

    def apply(self, definition: OpDef, attributes: Attributes, operands: Sequence[Array]) -> Array:
        """A scalar op for each element of the op's operands, which broadcast."""

    def report(self, where: Array, message: str, *values: Array) -> None:
        """Stop with a SimulationError if `where` holds anywhere. The `values` there fill in `{}`."""

    def assign(self, parameter: Value, value: Array) -> None:
        """Once the formula has run, write to that parameter's array."""

"""The copy that fusion puts in where a value must lie in memory of its own."""

from __future__ import annotations

from pyir.ir import Array
from pyir.ops.tensor.machine import TensorMachine
from pyir.ops.tensor.ops import GROUP, TENSOR, define
from pyir.ops.tensor.shapes import TensorType
from pyir.registry import Arg


@define("tensor.copy", args=[Arg("x", "The tensor", TENSOR)], attrs=[GROUP], pure=True)
def copy(x: TensorType, *, group: int | None) -> TensorType:
    """The same elements. Unlike a view it belongs to a kernel, which writes it densely if another reads it."""
    return x


@copy.evaluate
def _(sim: TensorMachine, x: Array, *, group: int | None) -> Array:
    return x

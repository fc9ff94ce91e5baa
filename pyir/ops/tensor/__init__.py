"""The `tensor.*` ops: whole arrays, with their shapes and dtypes deduced by NumPy's rules."""

from pyir.ops.tensor import copy, indexed, rows  # noqa: F401
from pyir.ops.tensor.ops import REDUCTIONS, map_, reduce, return_, scalar_call
from pyir.ops.tensor.products import attention, matmul
from pyir.ops.tensor.shapes import Shape, ShapeError, Size, TensorType, broadcast, shape_of
from pyir.ops.tensor.views import expand_dims

__all__ = [
    "REDUCTIONS", "Shape", "ShapeError", "Size", "TensorType",
    "attention", "broadcast", "expand_dims", "map_", "matmul", "reduce", "return_", "scalar_call", "shape_of",
]  # fmt: skip

"""Tiles: arrays that the threads of a block hold together, in a `@pyir.kernel` function.

The functions of `pyir.tensor` are here too, and are the very same.
"""

from pyir.frontend.kernel.array import Array
from pyir.frontend.kernel.tile_functions import (
    arange,
    atomic_add,
    block_id,
    broadcast_to,
    convert,
    dot,
    exp2_fast,
    fold,
    full,
    gather,
    load,
    scan,
    scatter,
    store,
    zeros,
)
from pyir.frontend.kernel.tile_level import Tile
from pyir.index.layout import Layout
from pyir.ir.errors import unknown_operation as _unknown_operation
from pyir.tensor import (
    abs,
    add,
    all,
    any,
    argmax,
    argmin,
    astype,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    ceil,
    clip,
    divide,
    equal,
    exp,
    exp2,
    floor,
    floor_divide,
    fmax,
    fmin,
    greater,
    greater_equal,
    invert,
    isnan,
    less,
    less_equal,
    log,
    log2,
    logical_and,
    logical_not,
    logical_or,
    map,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    multiply,
    nanmax,
    nanmin,
    negative,
    not_equal,
    positive,
    power,
    prod,
    remainder,
    rint,
    rsqrt,
    sigmoid,
    sqrt,
    square,
    std,
    subtract,
    sum,
    tanh,
    var,
    where,
)

__all__ = [
    "Array", "Layout", "Tile",
    "abs", "add", "all", "any", "arange", "argmax", "argmin", "astype", "atomic_add", "bitwise_and", "bitwise_or",
    "bitwise_xor", "block_id", "broadcast_to", "ceil", "clip", "convert", "divide", "dot", "equal", "exp", "exp2",
    "exp2_fast", "floor", "floor_divide", "fmax", "fmin", "fold", "full", "gather", "greater", "greater_equal",
    "invert", "isnan", "less", "less_equal", "load", "log", "log2", "logical_and", "logical_not", "logical_or", "map",
    "matmul", "max", "maximum", "mean", "min", "minimum", "multiply", "nanmax", "nanmin", "negative", "not_equal",
    "positive", "power", "prod", "remainder", "rint", "rsqrt", "scan", "scatter", "sigmoid", "sqrt", "square", "std",
    "store", "subtract", "sum", "tanh", "var", "where", "zeros",
]  # fmt: skip


def __getattr__(name: str) -> object:
    raise _unknown_operation("function of pyir.tile", name, __all__)

"""The functions of `pyir.tile` that tensors do not have."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from pyir.frontend.elementwise import where
from pyir.frontend.kernel.array import Array, is_index
from pyir.frontend.kernel.builder import traced
from pyir.frontend.kernel.expressions import callee
from pyir.frontend.kernel.mistakes import checked
from pyir.frontend.kernel.tile_level import Tile, as_tile_value, broadcasts_to, tile_of, tile_value
from pyir.frontend.level import level
from pyir.frontend.operands import converted
from pyir.frontend.precision import function_type, in_type
from pyir.frontend.promotion import named_type
from pyir.frontend.traced import Tensor
from pyir.index.layout import Layout
from pyir.ir import F32, I1, I32, I64, U64, ScalarType, UsageError, Value
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ir.types import whole_number
from pyir.registry.numbers import natural_type

Index: TypeAlias = Value | int
Scalar: TypeAlias = Value | float
Shape: TypeAlias = Sequence[int] | int
Indices: TypeAlias = Tile | Index | Sequence[Tile | Index]


@checked
def block_id(axis: int) -> Value:
    """This block's index along axis 0, 1 or 2 of the grid. It is an i32, or an i64 if an array's sizes are."""
    return _of_grid("gpu.block_id", axis)


@checked
def grid_size(axis: int) -> Value:
    """How many blocks the grid has along axis 0, 1 or 2."""
    return _of_grid("gpu.grid_size", axis)


def _of_grid(op: str, axis: int) -> Value:
    b = traced()
    return b.cast(b.op(op, axis="xyz"[whole_number(axis, "the grid's axis", 0, 2)]), b.index_type)


@checked
def full(
    shape: Shape, value: Scalar, dtype: ScalarType | DTypeLike | None = None, *, layout: Layout | None = None
) -> Tile:
    """A tile with `value` everywhere. Without a dtype it has that of the scalar, and a number is i32, f32 or bool."""
    if dtype is None:
        dtype = value.type.element if isinstance(value, Value) else natural_type(value).element
    return Tile(as_tile_value(_in_type(value, named_type(dtype)), _sizes(shape), layout))


@checked
def zeros(shape: Shape, dtype: ScalarType | DTypeLike, *, layout: Layout | None = None) -> Tile:
    return full(shape, 0, dtype, layout=layout)


@checked
def arange(size: int, *, layout: Layout | None = None) -> Tile:
    """The i32 numbers from 0 up to `size`."""
    (size,) = _sizes(size)
    return Tile(traced().op("tile.arange", size=size, layout=layout))


@checked
def broadcast_to(x: Tile, shape: Shape, *, layout: Layout | None = None) -> Tile:
    return Tile(as_tile_value(tile_value(x, "x"), _sizes(shape), layout))


@checked
def convert(x: Tile, layout: Layout | None) -> Tile:
    """The same tile in another layout. None hands the choice back to the compiler."""
    return Tile(traced().op("tile.convert", tile_value(x, "x"), layout=layout))


@checked
def exp2_fast(x: Tile | Scalar) -> Tile | Value:
    """2^x in the hardware's one instruction, as f32. A result under 2^-126 is zero."""
    result: Tile | Value = level().call(_exp2_fast, [x], {})
    return result


def _exp2_fast(x: Tensor | float) -> Tensor:
    return in_type(F32, "math.exp2_fast", x)


@checked
def fma(x: Tile | Scalar, y: Tile | Scalar, z: Tile | Scalar) -> Tile | Value:
    """x * y + z of floats, rounded once."""
    result: Tile | Value = level().call(_fma, [x, y, z], {})
    return result


def _fma(*operands: Tensor | float) -> Tensor:
    return in_type(function_type(*operands), "arith.fma", *operands)


@checked
def dot(a: Tile, b: Tile, total: Tile | None = None) -> Tile:
    """a · b + total. Products of f16, bf16, f32 or fp8 are summed and given in f32, and those of i8 in i32."""
    added = None if total is None else tile_value(total, "total")
    return Tile(traced().op("tile.dot", tile_value(a, "a"), tile_value(b, "b"), added))


@checked
def fold(combine: Callable[..., object], *tiles: Tile, axis: int, keepdims: bool = False) -> Tile | tuple[Tile, ...]:
    """Reduce an axis of tiles of one shape, whose elements at one place are a state.

    `combine` takes the scalars of two states and gives those of one. It is applied in any order and grouping.
    """
    return _combined("tile.fold", combine, tiles, axis=axis, keepdims=keepdims)


@checked
def scan(combine: Callable[..., object], *tiles: Tile, axis: int) -> Tile | tuple[Tile, ...]:
    """At each place, the `fold` of the states up to and including it. `combine` takes the earlier state first."""
    return _combined("tile.scan", combine, tiles, axis=axis)


def _combined(op: str, combine: Callable[..., object], tiles: Sequence[Tile], **axis: int) -> Tile | tuple[Tile, ...]:
    if any(isinstance(tile, tuple | list) for tile in tiles):
        raise UsageError(f"{op} takes several tiles one by one, as in {op}(combine, x, y, axis=0)")
    states = [tile_value(tile, "what is combined") for tile in tiles]
    results = traced().op(op, *states, combine=callee(combine), **axis)
    return Tile(results) if isinstance(results, Value) else tuple(map(Tile, results))


@checked
def load(
    array: Array,
    origin: Sequence[Index] | Index,
    shape: Shape,
    other: Scalar = 0,
    *,
    stages: int | None = None,
    layout: Layout | None = None,
) -> Tile:
    """The tile that begins at `origin` and covers the array's last axes. Outside the array it holds `other`.

    In a loop, the tiles of `stages` trips are on their way or in use at once, so 1 is no pipelining. By default the
    compiler chooses that, and the layout.
    """
    named = {"shape": _sizes(shape), "stages": stages, "layout": layout, **_window(array, origin)}
    outside = _stored(other, array) if _has_set_bits(other) else None  # the hardware fills in zeros by itself
    return _loaded(traced().op("tile.load", array.pointer, outside, **named), array)


def _has_set_bits(other: Scalar) -> bool:
    return not (isinstance(other, NUMBER_CLASSES) and other == 0 and math.copysign(1, other) > 0)


@checked
def store(array: Array, origin: Sequence[Index] | Index, value: Tile) -> None:
    """Write a tile from `origin` on, converted to the array's dtype. What falls outside the array is dropped."""
    window = _window(array, origin)
    tile_value(value, "what is stored")
    traced().op("tile.store", array.pointer, as_tile_value(_stored(value, array)), **window)


@checked
def gather(array: Array, indices: Indices, other: Scalar = 0) -> Tile:
    """`array[indices]`, with an index for each axis; they broadcast. A negative or too large one gives `other`."""
    size, offsets = _offsets(array, indices)
    return _loaded(traced().op("tile.gather", array.pointer, size, offsets.value, _stored(other, array)), array)


@checked
def scatter(array: Array, indices: Indices, values: Tile | Scalar) -> None:
    """`array[indices] = values`, where the indices lie inside. Of values for one element, any one wins."""
    _write_at("tile.scatter", array, indices, values)


def _atomic(kind: str, change: str) -> Callable[[Array, Indices, Tile | Scalar], Tile]:
    def atomic(array: Array, indices: Indices, values: Tile | Scalar) -> Tile:
        return Tile(_write_at("tile.atomic", array, indices, values, kind=kind))

    atomic.__name__ = atomic.__qualname__ = f"atomic_{kind}"
    atomic.__doc__ = f"{change}, atomically and in any order. It gives the old elements, and zero outside the array."
    return checked(atomic)


atomic_add = _atomic("add", "`array[indices] += values`")
atomic_min = _atomic("min", "`array[indices] = fmin(array[indices], values)`")
atomic_max = _atomic("max", "`array[indices] = fmax(array[indices], values)`")
atomic_and = _atomic("and", "`array[indices] &= values`")
atomic_or = _atomic("or", "`array[indices] |= values`")
atomic_xor = _atomic("xor", "`array[indices] ^= values`")
atomic_exchange = _atomic("exchange", "`array[indices] = values`")


def _write_at(op: str, array: Array, indices: Indices, values: Tile | Scalar, **attributes: str) -> Any:
    size, offsets = _offsets(array, indices)
    if isinstance(values, Tile) and not broadcasts_to(values.shape, offsets.shape):
        raise UsageError(
            f"values of the shape {values.shape} do not fit indices of the shape {offsets.shape}; "
            "these are no origin, so give one for each element, as with start + tile.arange(n)"
        )
    stored = as_tile_value(_stored(values, array), offsets.shape)
    return traced().op(op, array.pointer, size, offsets.value, stored, **attributes)


def _offsets(array: Array, indices: Indices) -> tuple[Value, Tile]:
    """A bound on the offsets of the array's elements, and the offset for each place: -1 where it lies outside."""
    listed = _one_for_each_axis(array, indices, "indices")
    tiles = [index for index in listed if isinstance(index, Tile)]
    scalars = [index for index in listed if not isinstance(index, Tile)]
    if not listed or any(tile.dtype.is_float or tile.dtype is I1 for tile in tiles) or not all(map(is_index, scalars)):
        raise UsageError(f"the indices must be integer tiles or scalars, got {indices!r:.200}")
    type, b = array.shape[0].type.element, traced()
    inside, terms = [], []
    for index, size, stride in zip(listed, array.shape, array.strides, strict=True):
        position = index if isinstance(index, Tile) else Tile(b.value_of(index))
        inside.append((position >= 0) & (position < size))
        terms.append(position.astype(type) * stride if isinstance(stride, Value) else position.astype(type))
    offsets = where(functools.reduce(operator.and_, inside), functools.reduce(operator.add, terms), -1)
    return b.const(np.iinfo(type.dtype).max, type), tile_of(as_tile_value(offsets.value))


def _window(array: Array, origin: Sequence[Index] | Index) -> dict[str, Sequence[Index]]:
    listed, b = _one_for_each_axis(array, origin, "the origin"), traced()
    if not all(map(is_index, listed)):
        advice = "tile.gather takes tiles, and item() makes a scalar of a tile of one element"
        raise UsageError(f"the origin must hold integer scalars, got {origin!r:.200}; {advice}")
    values = [b.value_of(index) for index in listed]
    widened = [b.cast(value, I32 if value.type is I32 or value.type.element.bits < 32 else I64) for value in values]
    return array.window(widened)


def _one_for_each_axis(array: Array, given: Any, what: str) -> Sequence[Any]:
    if not isinstance(array, Array):
        raise UsageError(f"the array must be one of the kernel's positional arguments, got {array!r:.80}")
    if array.dtype is U64:
        raise UsageError(f"a tile cannot be of {array.dtype}")
    listed = given if isinstance(given, tuple | list) else [given]
    if len(listed) != array.ndim:
        raise UsageError(f"{what} must have an entry for each of the array's {array.ndim} axes, got {len(listed)}")
    return listed


def _sizes(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if any(isinstance(size, Value) for size in sizes):
        raise UsageError("a tile's shape is compiled in, so it cannot hold a run-time value; take it as keyword-only")
    return tuple(whole_number(size, "a tile's size", 1, 2**31) for size in sizes)


def _in_type(given: Tile | Scalar, type: ScalarType) -> Value:
    return converted(Tile(given) if isinstance(given, Value) else given, type)


def _stored(given: Tile | Scalar, array: Array) -> Value:
    """As memory holds it: a bool is a byte."""
    return _in_type(_in_type(given, array.dtype), array.pointer.type.element)


def _loaded(value: Value, array: Array) -> Tile:
    return Tile(_in_type(value, array.dtype))

"""The level of a kernel function: `Tile`, and `pyir.tensor`'s functions as `tile.*` ops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, NoReturn, cast

from pyir.frontend.axes import one_axis
from pyir.frontend.kernel.array import is_index
from pyir.frontend.kernel.builder import Wrapper, traced
from pyir.frontend.kernel.mistakes import checked
from pyir.frontend.level import Combiner, Level
from pyir.frontend.operands import tensor_of
from pyir.frontend.promotion import bits_in
from pyir.frontend.traced import Tensor, precise_value, value_of
from pyir.index import views
from pyir.index.expr import Expr
from pyir.index.expr_text import point_in
from pyir.index.layout import Layout
from pyir.index.views import View
from pyir.ir import F32, F64, U64, Constant, ScalarType, UsageError, Value
from pyir.ir.constant import Number
from pyir.ir.errors import SymbolicValueError, unknown_operation
from pyir.ops.tensor import scalar_call
from pyir.ops.tile.types import TileType, is_tile

# These promote nothing.
_TAKE_ANY_TYPE = ("astype", "_map", "reshape", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims")


class Tile(Tensor, Wrapper):
    """An array that the threads of a block hold together. `value` is what the builder's `tile.*` ops take."""

    __slots__ = ()
    __class__ = property(type)  # it does not pass for an array, as a tensor does

    @property
    def ndim(self) -> int:
        return len(_shape(self.value))

    @property
    def T(self) -> Tile:
        return self.transpose()

    @checked
    def transpose(self, *axes: int | Sequence[int]) -> Tile:
        """With its axes in this order, by default reversed."""
        order = [one_axis(self.ndim, axis) for axis in _spread(axes)] or reversed(range(self.ndim))
        return self._through("tile.transpose", axes=tuple(order))

    @checked
    def reshape(self, *shape: int | Sequence[int], layout: Layout | None = None) -> Tile:
        """The same elements in row-major order. One size may be -1."""
        sizes = _spread(shape)
        known = math.prod(size for size in sizes if size != -1)
        sizes = [self.size // (known or 1) if size == -1 else size for size in sizes]
        return self._through("tile.reshape", shape=tuple(sizes), layout=layout)

    def _through(self, op: str, **attributes: object) -> Tile:
        return tile_of(traced().op(op, as_tile_value(precise_value(self)), **attributes))

    @checked
    def astype(self, dtype: Any) -> Tile:
        """See `pyir.tensor.astype`."""
        return cast(Tile, super().astype(dtype))

    @checked
    def item(self) -> Value:
        """The one element, as a scalar that every thread has."""
        value = value_of(self)
        scalar: Value = traced().op("tile.item", value) if is_tile(value) else value
        return scalar

    def tested(self) -> Value:
        if self.size != 1:
            raise SymbolicValueError(
                f"a tile that is tested must have one element, but has the shape {self.shape}; "
                "use tile.where, &, | and ~ on its elements, or any() and all()"
            )
        return self.item()

    def around(self, value: Value) -> Tile:
        return Tile(value)

    def filled(self, number: Number) -> Value:
        scalar = traced().const(number, self.dtype)
        return as_tile_value(scalar, _shape(self.value)) if is_tile(self.value) else scalar

    def __getitem__(self, index: Any) -> Tensor:
        """Only `:`, `...` and `None`, to add axes."""
        items = index if isinstance(index, tuple) else (index,)
        if not all(
            isinstance(item, slice | EllipsisType | None) and item in (slice(None), ..., None) for item in items
        ):
            raise UsageError("a tile's index can hold only ':', None and one '...'; load the part that you need")
        return super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise UsageError("a tile cannot be changed in place; make a new one with tile.where")

    def _unknown(self, *args: Any, **options: Any) -> NoReturn:
        raise SymbolicValueError(
            "a tile's elements are known only when the kernel runs, so Python cannot convert or loop over them; "
            "use pyir.tile's functions, such as where and maximum, or item() for a tile of one element"
        )

    __bool__ = __int__ = __float__ = __index__ = __iter__ = __array__ = _unknown

    def __getattr__(self, name: str) -> NoReturn:
        raise unknown_operation("tile attribute", name, [known for known in dir(Tile) if known[0] != "_"])


class TileLevel(Level):
    """Where no operand is a tile, a function builds the scalar ops themselves, so it serves a thread's values too."""

    noun = "tile"

    def call(self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        given = [*args, *options.values()]
        types = [_element(x) for x in given if isinstance(x, Tensor | Value)]
        has_tiles, promotes = any(isinstance(x, Tensor) for x in given), function.__name__ not in _TAKE_ANY_TYPE
        if promotes and U64 in types:
            raise UsageError(f"{function.__name__} cannot compute in u64; use astype first")
        has_floats = any(type.is_float for type in types)
        promotes = promotes and not any(isinstance(x, Tensor) and x.dtype is F64 for x in given)

        def adopted(x: Any) -> Any:
            """A size beside a float, or a stray np.float64 beside a tile, must not make the op compute in f64."""
            if not isinstance(x, Value):
                return x
            is_narrowed = (has_floats and is_index(x)) or (has_tiles and x.type is F64)
            return tensor_of(self.b.cast(x, F32) if promotes and is_narrowed else x)

        result = function(*map(adopted, args), **{name: adopted(x) for name, x in options.items()})
        return result if has_tiles or not types else _as_scalars(result, keeps_f64=F64 in types)

    def stand_in(self, value: Value, unrounded: Value | None = None) -> Tile:
        return Tile(value, unrounded)

    def number(self, number: Any, type: ScalarType) -> Value:
        return self.b.constant(Constant(type, bits_in(type, number)))

    def extents(self, x: Value) -> tuple[Expr, ...]:
        return tuple(map(Expr.of, _shape(x)))

    def shape(self, x: Value) -> tuple[int, ...]:
        return _shape(x)

    def map(self, op: str, operands: Sequence[Value], options: tuple[Any, ...]) -> Value:
        if not any(map(is_tile, operands)):
            definition, attributes = scalar_call(op, options)
            return self.b.create(definition, operands, attributes).result
        return self._emit("tile.map", *operands, op=op, options=options)

    def view(self, x: Value, view: View, other: Value | None = None) -> Value:
        source, shape = self.extents(x), tuple(map(self.sizes.value, view.shape))
        point = point_in(shape)
        if other is None and math.prod(_shape(x)) == math.prod(shape):
            used = [at for at in view.index if at.terms]
            if used == [at for at in point if at.terms] or view == views.reshaped(source, shape):
                return x if shape == _shape(x) else self._emit("tile.reshape", as_tile_value(x), shape=shape)
            ones = (axis for axis, size in enumerate(_shape(x)) if size == 1)
            if len(source) == len(shape) and set(used) <= set(point):
                axes = tuple(view.index.index(at) if at.terms else next(ones) for at in point)
                return self._emit("tile.transpose", x, axes=axes)
        if other is None and broadcasts_to(_shape(x), shape) and view == views.broadcast(source, shape):
            return as_tile_value(x, shape)
        self._refuse("cut or rearranged, only reshaped, transposed and broadcast; load the part that you need")

    def reduce(self, x: Value, kind: str, axes: tuple[int, ...], keepdims: bool) -> Value:
        if len(axes) == 1:
            return self._emit("tile.reduce", x, kind=kind, axis=axes[0], keepdims=keepdims)
        reduced = self._emit("tile.reduce", self.rows(x, axes), kind=kind, axis=-1)
        return self.view(reduced, views.expanded(self.extents(reduced), axes)) if keepdims else reduced

    def combined(self, kind: str, combine: Combiner, states: Sequence[Value]) -> Sequence[Value]:
        results = self.b.op(f"tile.{kind}", *states, combine=combine, axis=-1)
        return [results] if isinstance(results, Value) else tuple(results)

    def product(self, x: Value, right: Any) -> Value:
        return self._emit("tile.dot", x, tile_value(right, "the right factor"))

    def _emit(self, name: str, /, *operands: Value, **attributes: object) -> Value:
        result: Value = self.b.op(name, *operands, **attributes)
        return result


def tile_of(value: Value) -> Tile:
    tile = tensor_of(value)
    assert isinstance(tile, Tile)
    return tile


def tile_value(given: object, what: str) -> Value:
    if not isinstance(given, Tile):
        raise UsageError(f"{what} must be a tile, got {given!r:.80}")
    return as_tile_value(value_of(given))


def as_tile_value(value: Value, shape: tuple[int, ...] | None = None, layout: Layout | None = None) -> Value:
    """A scalar or a tile as a tile, broadcast to `shape` if that is given."""
    if is_tile(value) and shape in (None, _shape(value)) and layout is None:
        return value
    op = "tile.broadcast" if is_tile(value) else "tile.full"
    tile: Value = traced().op(op, value, shape=shape or (), layout=layout)
    return tile


def broadcasts_to(shape: Sequence[int], whole: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(size in (1, full) for size, full in pairs)


def _as_scalars(result: Any, *, keeps_f64: bool) -> Any:
    """What a function has made of scalars alone. One that gives axes to them keeps its tile."""
    if isinstance(result, tuple):
        return tuple(_as_scalars(each, keeps_f64=keeps_f64) for each in result)
    if not isinstance(result, Tile) or result.ndim:
        return result
    return precise_value(result) if keeps_f64 else result.item()


def _element(operand: Tensor | Value) -> ScalarType:
    if isinstance(operand, Value) and not isinstance(operand.type, ScalarType):
        raise UsageError(f"expected a tile, a scalar or a number, got a value of {operand.type}")
    return operand.dtype if isinstance(operand, Tensor) else operand.type.element


def _shape(value: Value) -> tuple[int, ...]:
    return value.type.shape if isinstance(value.type, TileType) else ()


def _spread(given: Sequence[Any]) -> list[int]:
    """Numbers that were given one by one, or as one tuple."""
    numbers = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
    if not all(hasattr(type(number), "__index__") for number in numbers):
        raise UsageError(f"sizes and axes must be whole numbers, got {numbers!r:.80}")
    return list(map(operator.index, numbers))

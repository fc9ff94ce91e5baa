"""What lowerings are written in: a value of the formula, with operators that never promote."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pyir.frontend.torch.sizes import SYMBOLIC, Shape, Symbols, Unsupported, plain
from pyir.helpers import IRBuilder
from pyir.index import views
from pyir.index.expr import ZERO, Expr, Like
from pyir.index.views import View
from pyir.ir import BF16, F16, F32, I1, I64, Constant, ScalarType, Value
from pyir.ops import tensor
from pyir.ops.tensor import TensorType
from pyir.ops.tensor.shapes import as_expr, as_size, shape_of
from pyir.ops.tensor.views import attributes_of, iota, view
from pyir.registry import OpDef


def widened(type: ScalarType) -> ScalarType:
    """What a type is computed in."""
    return F32 if type in (F16, BF16) or type.is_storage_only else type


def constant_of(number: Any, type: ScalarType) -> Constant:
    """As torch converts a Python number: an integer wraps."""
    if isinstance(number, complex) or not (type.is_float or type is I1 or math.isfinite(number)):
        raise Unsupported(f"{number} is no {type}")
    if type.is_float:
        return Constant.of(number, type)
    return Constant(type, int(bool(number)) if type is I1 else int(number) % (1 << type.bits))


class Draft:
    """A formula that is being written. `scalars` gives each scalar parameter's number from the symbols' values.

    With no `seed`, random numbers are left to torch.
    """

    def __init__(self, name: str, symbols: Symbols, seed: Callable[[], Array] | None) -> None:
        self.b, self.symbols = IRBuilder(name), symbols
        self.scalars: dict[Value, Callable[[Sequence[int]], Any]] = {}
        self._numbers: dict[tuple[str, ScalarType], Array] = {}
        self._seed, self._draws = seed, 0

    def emit(self, definition: OpDef, *operands: Array | None, **attributes: Any) -> Array:
        values = [operand and operand.value for operand in operands]
        return Array(self, self.b.create(definition, values, attributes).results[0])

    def param(self, name: str, type: ScalarType, shape: Shape | None) -> Array:
        """With no shape, a scalar."""
        stated = type if shape is None else TensorType(type, tuple(map(as_size, shape)))
        return Array(self, self.b.param(self.b.kernel.unused_name(name), stated))

    def operand(self, given: Any, type: ScalarType) -> Array:
        """An array, a number or a size, in `type`."""
        if isinstance(given, Array):
            return given.to(type)
        if isinstance(given, Expr):
            return self.iota((), lambda at: given).to(type)
        key = (repr(given), type)
        if key not in self._numbers:
            if isinstance(given, SYMBOLIC):
                function = self.symbols.function_for(given)
                self._numbers[key] = self.param("number", type, None)
                self.scalars[self._numbers[key].value] = function
            else:
                self._numbers[key] = Array(self, self.b.constant(constant_of(given, type)))
        return self._numbers[key]

    def draw(self) -> tuple[Array, int]:
        """The formula's seed, and a stream of random numbers that nothing else has."""
        if self._seed is None:
            raise Unsupported("it draws from torch's random generator")
        self._draws += 1
        return self._seed(), self._draws

    @contextlib.contextmanager
    def in_region(self) -> Iterator[None]:
        """Ops work on scalars there, and what is made there stays there."""
        outer, self._numbers = self._numbers, {}
        try:
            yield
        finally:
            self._numbers = outer

    def iota(self, shape: Iterable[Like], index: Callable[[list[Expr]], Like]) -> Array:
        return self.emit(iota, **attributes_of(View.of(shape, lambda at: [index(at)])))

    def positions(self, shape: Shape, axis: int) -> Array:
        """Each element's index along `axis`. It broadcasts to `shape`."""
        return self.iota([shape[axis], *[1] * (len(shape) - axis - 1)], lambda at: at[0])


@functools.lru_cache(maxsize=1 << 12)
def _sizes(shape: tensor.Shape) -> Shape:
    return tuple(plain(as_expr(size)) for size in shape)


@functools.lru_cache(maxsize=1 << 12)
def _attributes(view: View, source: Shape) -> dict[str, tensor.Shape] | None:
    return None if view == views.whole(source) else attributes_of(view)


_broadcast = functools.lru_cache(maxsize=1 << 12)(views.broadcast)
_reshaped = functools.lru_cache(maxsize=1 << 12)(views.reshaped)
_transposed = functools.lru_cache(maxsize=1 << 12)(views.transposed)


def _operator(floats: str, integers: str, booleans: str = "") -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Array:
        op = floats if self.type.is_float else booleans or integers if self.type is I1 else integers
        return self.map(f"arith.{op}", other)

    return method


def _comparison(floats: str, integers: str) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Array:
        if self.type.is_float:
            return self.map("arith.fcmp", other, pred=floats)
        return self.map("arith.cmp", other, pred=integers)

    return method


class Array:
    """`unrounded` is the f32 array from which one of a half type was rounded, if its reader may use that."""

    def __init__(self, draft: Draft, value: Value, unrounded: Array | None = None) -> None:
        self.draft, self.value, self.unrounded = draft, value, unrounded
        self.type, self.shape = value.type.element, _sizes(shape_of(value.type))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def tensor(self) -> Array:
        """A scalar as a tensor with no axes."""
        return self if isinstance(self.value.type, TensorType) else self.draft.emit(view, self, shape=(), index=())

    @property
    def rounded(self) -> Array:
        return self if self.unrounded is None else Array(self.draft, self.value)

    def to(self, type: ScalarType) -> Array:
        if type is self.type:
            return self
        if self.unrounded is not None:
            return self.unrounded.to(type)
        if type is I1:
            return self.to(widened(self.type)).ne(0)
        return self.map("arith.cast", to=type)

    def map(self, op: str, *others: Any, **options: Any) -> Array:
        """The scalar op, on this and on others in its type."""
        return _mapped(op, [self, *[self.draft.operand(other, self.type) for other in others]], options)

    def where(self, chosen: Any, other: Any) -> Array:
        """Of a condition. The choices take the type of the first that is an array."""
        type = (chosen if isinstance(chosen, Array) else other).type
        return _mapped("arith.select", [self, self.draft.operand(chosen, type), self.draft.operand(other, type)], {})

    def like(self, number: Any) -> Array:
        return self.draft.operand(number, self.type)

    __add__, __mul__ = _operator("fadd", "add", "lor"), _operator("fmul", "mul", "land")
    __sub__, __truediv__ = _operator("fsub", "sub"), _operator("fdiv", "div")
    __and__, __or__, __xor__ = (_operator(op, op) for op in ("land", "lor", "xor"))
    maximum, minimum = _operator("fmaximum", "smax", "lor"), _operator("fminimum", "smin", "land")
    fmax, fmin = _operator("fmax", "smax", "lor"), _operator("fmin", "smin", "land")
    __lt__, __le__, __gt__, __ge__ = (_comparison(f"o{name}", name) for name in ("lt", "le", "gt", "ge"))
    eq, ne = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> Array:
        return self.map("arith.fneg") if self.type.is_float else self.like(0) - self

    def __invert__(self) -> Array:
        return self.map("arith.lnot")

    def __abs__(self) -> Array:
        return self.map("arith.fabs") if self.type.is_float else self.maximum(-self) if self.type.is_signed else self

    def view(self, seen: View, other: Any = None) -> Array:
        """`other` is what lies outside."""
        if 0 in self.shape or (ZERO in seen.shape and self.ndim):  # so that nothing reads it
            return self.like(other or 0).broadcast(seen.shape)
        if (attributes := _attributes(seen, self.shape)) is None:
            return self
        return self.draft.emit(view, self, None if other is None else self.like(other), **attributes)

    def broadcast(self, shape: Iterable[Like]) -> Array:
        """It also restates a size that torch knows to be equal, but spells otherwise."""
        return self if (shape := tuple(shape)) == self.shape else self.view(_broadcast(self.shape, shape))

    def restated(self, shape: Shape) -> Array:
        """With its sizes spelt as in `shape`, to which it broadcasts. An axis of 1 stays one."""
        pairs = zip(self.shape, shape[len(shape) - self.ndim :], strict=True)
        return self.broadcast(1 if own == 1 else size for own, size in pairs)

    def reshape(self, *shape: Like) -> Array:
        return self.view(_reshaped(self.shape, shape))

    def permute(self, axes: Iterable[int]) -> Array:
        return self.view(_transposed(self.shape, tuple(axes)))

    def move(self, axis: int, to: int) -> Array:
        axes = list(range(self.ndim))
        axes.insert(to % self.ndim, axes.pop(axis))
        return self.permute(axes)

    def reduce(self, kind: str, keepdims: bool = False) -> Array:
        """Along the last axis."""
        return self.draft.emit(tensor.reduce, self, kind=kind, keepdims=keepdims)

    def as_index(self) -> Array:
        if self.type is I1 or self.type.name == "u8":
            raise Unsupported("the count of elements that a mask picks depends on data")
        return self.to(I64)


def _mapped(op: str, operands: list[Array], options: dict[str, Any]) -> Array:
    draft = operands[0].draft
    if draft.b.region.owner is not None:
        return Array(draft, draft.b.op(op, *[operand.value for operand in operands], **options))
    if len({operand.shape for operand in operands} - {()}) > 1:
        operands = agreeing(operands)
    return draft.emit(tensor.map_, *operands, op=op, options=tuple(options.items()))


def common_shape(arrays: Sequence[Array]) -> Shape:
    """What they broadcast to. torch has checked that they do."""
    axes = range(-max(array.ndim for array in arrays), 0)
    sizes = [[array.shape[axis] for array in arrays if array.ndim >= -axis] for axis in axes]
    return tuple(next((size for size in own if size != 1), 1) for own in sizes)


def agreeing(arrays: Sequence[Array]) -> list[Array]:
    """With one spelling for each size, as the formula's ops need to broadcast them."""
    shape = common_shape(arrays)
    return [array.restated(shape) for array in arrays]

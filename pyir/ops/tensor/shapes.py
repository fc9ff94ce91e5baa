"""The tensor type. A size is a number, or the text of an expression in names that are known only at run time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import ClassVar, TypeAlias

import attrs

from pyir.index.expr import Expr
from pyir.index.expr_text import parse
from pyir.ir import F64, DeduceError, ScalarType, Type, UsageError
from pyir.ir.types import COMMON_TYPES, FP8_TYPES, whole_number

Size: TypeAlias = int | str
Shape: TypeAlias = tuple[Size, ...]
LARGEST_SIZE = 2**62
_MAX_RANK = 64
_ELEMENTS = (*COMMON_TYPES, F64, *FP8_TYPES)


class ShapeError(DeduceError):
    """Shapes do not fit an op. They may once the named ones among `sizes` are known."""

    def __init__(self, message: str, *sizes: Size) -> None:
        super().__init__(message)
        self.sizes = sizes


@functools.lru_cache(maxsize=1 << 14, typed=True)
def as_expr(size: Size, point: tuple[Expr, ...] = ()) -> Expr:
    """`i[k]` in its text stands for `point[k]`."""
    try:
        return parse(size, point) if isinstance(size, str) else Expr.of(size)
    except ValueError as error:
        raise DeduceError(str(error)) from None


def as_size(expr: Expr | int) -> Size:
    """Equal expressions give equal sizes."""
    number = Expr.of(expr).constant
    return str(expr) if number is None else number


def _size(size: Size | Expr) -> Size:
    size = as_expr(size) if isinstance(size, str) else size
    size = as_size(size) if isinstance(size, Expr) else size
    return size if isinstance(size, str) else whole_number(size, "a tensor's size", 0, LARGEST_SIZE)


def _shape(sizes: Iterable[Size | Expr]) -> Shape:
    if not isinstance(sizes, list | tuple) or len(sizes) > _MAX_RANK:
        raise UsageError(f"a tensor's shape must be a list of at most {_MAX_RANK} sizes, got {sizes!r:.200}")
    return tuple(map(_size, sizes))


@attrs.frozen(cache_hash=True)
class TensorType(Type):
    """An array. Where its elements lie in memory, if anywhere, is the compiler's choice."""

    keyword: ClassVar[str] = "tensor"
    elem: ScalarType = attrs.field()
    shape: Shape = attrs.field(converter=_shape)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.elem, ScalarType):
            raise UsageError(f"a tensor's elements must have a scalar type such as F32, got {self.elem!r}")
        if self.elem not in _ELEMENTS:
            raise UsageError(f"a tensor cannot hold {self.elem}; choices: {', '.join(map(str, _ELEMENTS))}")

    @property
    def element(self) -> ScalarType:
        return self.elem


def shape_of(type: Type) -> Shape:
    """A scalar has the shape of a tensor with no axes."""
    return type.shape if isinstance(type, TensorType) else ()


def extents(type: Type) -> list[Expr]:
    """Its sizes as expressions, which add, multiply and divide. A tensor type takes them back."""
    return [*map(as_expr, shape_of(type))]


def shape_text(shape: Shape) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's rule. A named size agrees only with itself and with 1."""
    result: list[Size] = []
    for sizes in itertools.zip_longest(*[reversed(shape) for shape in shapes], fillvalue=1):
        distinct = [size for size in dict.fromkeys(sizes) if size != 1]
        if len(distinct) > 1:
            listed = " and ".join(map(shape_text, dict.fromkeys(shapes)))
            raise ShapeError(f"the shapes {listed} do not broadcast", *distinct[:2])
        result.append(distinct[0] if distinct else 1)
    return tuple(reversed(result))


def known(size: Size, what: str) -> int:
    """A size that must be a number. If it has a name, jit compiles its number in and asks again."""
    if isinstance(size, str):
        raise ShapeError(f"{what} must be a number, got {size!r}", size)
    return size

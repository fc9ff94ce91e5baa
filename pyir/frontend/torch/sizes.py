"""What torch's fake tensors say of a tensor, with its symbols as pyir's named sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import sympy
import torch

from pyir.frontend import arrays
from pyir.index.expr import Expr, Like, dense_strides, flat, is_never_negative, maximum, minimum, size, unflat
from pyir.index.views import View
from pyir.ir import ScalarType, UsageError

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Shape = tuple[Like, ...]


class Unsupported(Exception):
    """pyir cannot compile an op, for this reason."""


def plain(value: Like) -> Like:
    """A number where it is one, so that sizes compare with `==`."""
    return value if isinstance(value, int) or value.constant is None else value.constant


def evaluated(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(own if isinstance(own, int) else own.evaluate(sizes) for own in shape)


@functools.cache
def element_of(dtype: torch.dtype) -> ScalarType:
    try:
        return arrays.scalar_type(dtype)
    except UsageError:
        raise Unsupported(f"pyir has no arrays of {dtype}") from None


@attrs.frozen(cache_hash=True)
class Layout:
    """Where a tensor's elements lie in its storage. `order` has its axes from the largest stride to the smallest."""

    shape: Shape
    strides: Shape
    offset: Like
    order: tuple[int, ...]

    @functools.cached_property
    def is_dense(self) -> bool:
        """Whether it fills its span, in `order`."""
        sizes = [self.shape[axis] for axis in self.order]
        pairs = zip(self.order, dense_strides(sizes), strict=True)
        return 0 in sizes or all(self.shape[axis] == 1 or self.strides[axis] == plain(step) for axis, step in pairs)

    @property
    def is_contiguous(self) -> bool:
        return self.is_dense and (0 in self.shape or self.order == tuple(range(len(self.order))))

    @property
    def span(self) -> Like:
        return plain(flat([own - 1 for own in self.shape], self.strides) + 1)

    def holds(self, other: Layout) -> bool:
        """Whether each element of `other` is known to be one of its own."""
        start = other.offset - self.offset
        return self.is_dense and is_never_negative(start) and is_never_negative(self.span - start - other.span)


@functools.lru_cache(maxsize=1 << 12)
def view_of(base: Layout, layout: Layout) -> View:
    """Any of torch's views of a tensor, from their strides alone: the offset of each element, taken apart again."""

    def index(at: list[Expr]) -> list[Like]:
        offset = flat(at, layout.strides) + layout.offset - base.offset
        axes = [axis for axis in base.order if base.shape[axis] != 1 and base.strides[axis] != 0]
        found = unflat(offset, [base.shape[axis] for axis in axes]) if base.is_dense else _apart(offset, base, axes)
        point = dict(zip(axes, found, strict=True))
        return [point.get(axis, 0) for axis in range(len(base.shape))]

    return View.of(layout.shape, (lambda at: [0] * len(base.shape)) if 0 in (*base.shape, *layout.shape) else index)


def _apart(offset: Expr, base: Layout, axes: list[int]) -> list[Expr]:
    """`unflat`, for a tensor with gaps."""
    point = []
    for position, axis in enumerate(axes):
        inner = sum((base.shape[own] - 1) * base.strides[own] for own in axes[position + 1 :])
        if not is_never_negative(base.strides[axis] - 1 - inner):
            raise Unsupported("the axes of its operand interleave")
        point.append(offset // base.strides[axis])
        offset %= base.strides[axis]
    return point


@attrs.frozen
class Source:
    """How a call gives a symbol: `read(argument)` is `factor * symbol + rest`."""

    position: int
    read: Callable[[Any], int]
    factor: int
    rest: int


class Symbols:
    """Those that a graph's arguments decide. One that depends on data, or may be negative, is no size."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self._sources: dict[sympy.Symbol, Source] = {}
        self._sizes: dict[sympy.Expr, Like] = {}
        self._layouts: dict[Any, Layout] = {}
        self.examples: dict[str, int] = {}  # in the call that was traced
        for position, argument in enumerate(arguments):
            for number, read in _numbers_in(argument):
                if isinstance(number, torch.SymInt) and len(free := number.node.expr.free_symbols) == 1:
                    (symbol,) = free
                    rest, term = number.node.expr.as_coeff_Add()
                    factor, found = term.as_coeff_Mul()
                    if found == symbol and symbol not in self._sources:
                        self._sources[symbol] = Source(position, read, int(factor), int(rest))
                        self.examples[symbol.name] = ((number.node.hint or 0) - int(rest)) // int(factor)
                        if number.node.hint is not None and number.node.shape_env.bound_sympy(symbol).lower >= 0:
                            self._sizes[symbol] = size(symbol.name)
        self.names = [symbol.name for symbol in self._sources]
        self.positions = [source.position for source in self._sources.values()]

    def read(self, *arguments: Any) -> tuple[int, ...]:
        """The value of each of `names`, from the arguments at `positions`."""
        pairs = zip(self._sources.values(), arguments, strict=True)
        return tuple([(source.read(argument) - source.rest) // source.factor for source, argument in pairs])

    def size(self, number: Any) -> Like:
        return number if isinstance(number, int) else self._size(number.node.expr)

    def _size(self, expr: sympy.Expr) -> Like:
        if expr not in self._sizes:
            combine = _COMBINE.get(type(expr).__name__)
            if combine is None and not expr.is_Integer:
                raise Unsupported(f"the size {expr} does not follow from the sizes of the arguments")
            self._sizes[expr] = plain(combine(*map(self._size, expr.args))) if combine else int(expr)
        return self._sizes[expr]

    def layout(self, fake: torch.Tensor) -> Layout:
        if fake.layout != torch.strided or fake.is_nested or fake.is_neg():
            raise Unsupported("its tensors must be plain strided ones")
        strides = fake.stride()
        key = (tuple(map(self.size, fake.shape)), tuple(map(self._stride, strides)), self.size(fake.storage_offset()))
        if key not in self._layouts:
            moving = [axis for axis, own in enumerate(key[0]) if own != 1]
            ranked = iter(sorted(moving, key=lambda axis: -example(strides[axis])))
            order = tuple(next(ranked) if axis in moving else axis for axis in range(len(strides)))
            self._layouts[key] = Layout(*key, order)
        return self._layouts[key]

    def _stride(self, number: Any) -> Like:
        """torch keeps strides from being zero, with Max(1, size). Only an empty tensor's would be."""
        if isinstance(number, int):
            return number
        return self._size(_without_floor_of_one(number.node.expr))

    def function_for(self, number: Any) -> Callable[[Sequence[int]], Any]:
        """From the values of `names` to that of any symbolic number."""
        expr, symbols = number.node.expr, list(self._sources)
        if not expr.free_symbols <= set(symbols):
            raise Unsupported(f"the number {expr} does not follow from the sizes of the arguments")
        kind = number.node.pytype
        return lambda values: kind(expr.xreplace(dict(zip(symbols, map(sympy.Integer, values), strict=True))))


def _numbers_in(argument: Any) -> Iterator[tuple[Any, Callable[[Any], int]]]:
    if isinstance(argument, torch.SymInt):
        yield argument, int
    elif isinstance(argument, torch.Tensor) and argument.layout == torch.strided and not argument.is_nested:
        for axis in range(argument.ndim):
            yield argument.size(axis), functools.partial(torch.Tensor.size, dim=axis)
            yield argument.stride(axis), functools.partial(torch.Tensor.stride, dim=axis)
        yield argument.storage_offset(), torch.Tensor.storage_offset


def example(number: Any) -> Any:
    """Its value in the call that was traced."""
    if isinstance(number, SYMBOLIC) and number.node.hint is None:
        raise UsageError(f"the number {number} depends on data, so pyir cannot trace a call with it")
    return number.node.hint if isinstance(number, SYMBOLIC) else number


@functools.lru_cache(maxsize=1 << 10)
def _without_floor_of_one(expr: sympy.Expr) -> sympy.Expr:
    return expr.replace(lambda e: type(e).__name__ == "Max" and e.args[:-1] == (1,), lambda e: e.args[-1])


def _power(base: Like, exponent: Like) -> Like:
    if not isinstance(exponent, int) or exponent < 0:
        raise Unsupported(f"the size {base}**{exponent} is no polynomial")
    return math.prod([base] * exponent)


def _positive(divisor: Like) -> Like:
    if isinstance(divisor, int) and divisor < 0:
        raise Unsupported(f"a size is divided by {divisor}")
    return divisor


def _quotient(dividend: Like, divisor: Like) -> Expr:
    return Expr.of(dividend) // _positive(divisor)


def _remainder(dividend: Like, divisor: Like) -> Expr:
    return Expr.of(dividend) % _positive(divisor)


_COMBINE: dict[str, Callable[..., Like]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Max": lambda *sizes: functools.reduce(maximum, sizes),
    "Min": lambda *sizes: functools.reduce(minimum, sizes),
    "Pow": _power,
    "PowByNatural": _power,
    "FloorDiv": _quotient,
    "CleanDiv": _quotient,
    "Mod": _remainder,
    "PythonMod": _remainder,
}

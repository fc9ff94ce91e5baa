"""NumPy's ways to name axes and shapes."""

from __future__ import annotations

from typing import Any

from pyir.frontend.level import level
from pyir.frontend.scalars import fixed
from pyir.index.expr import Expr
from pyir.ir import UsageError
from pyir.ir.types import whole_number


def listed(given: Any) -> list[Any]:
    """One thing, or a sequence of them."""
    return list(given) if isinstance(given, tuple | list | range) else [given]


def one_axis(ndim: int, axis: Any) -> int:
    """Counted from the front."""
    if not ndim:
        raise UsageError(f"a {level().noun} with no axes has no axis {fixed(axis)!r:.40}")
    return whole_number(fixed(axis), f"an axis of a {level().noun} with {ndim}", -ndim, ndim - 1) % ndim


def some_axes(ndim: int, axis: Any) -> tuple[int, ...]:
    """In the order given. None means all."""
    axes = tuple(range(ndim) if axis is None else [one_axis(ndim, each) for each in listed(axis)])
    if len(set(axes)) < len(axes):
        raise UsageError(f"axis={axis} names an axis twice")
    return axes


def reduced_axes(ndim: int, axis: Any) -> tuple[int, ...]:
    """In rising order. NumPy lets a single number pass for a row."""
    is_row = not ndim and not isinstance(axis, tuple) and axis in (0, -1)
    return () if is_row else tuple(sorted(some_axes(ndim, axis)))


def count(number: Any, what: str) -> Expr:
    """A number that cannot be negative."""
    sizes = level().sizes
    expr = sizes.expr(number, what)
    if not sizes.is_at_least(expr, 0):
        raise UsageError(f"{what} cannot be negative, got {sizes.value(expr)}")
    return expr


def counts(given: Any, what: str = "a size") -> list[Expr]:
    return [count(number, what) for number in listed(given)]

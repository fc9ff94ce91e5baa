"""What emits the ops of `pyir.tensor`'s functions: a jit function's formula, or a kernel's tiles."""

from __future__ import annotations

import abc
import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pyir.helpers import IRBuilder
from pyir.ir import ScalarType, UsageError, Value

if TYPE_CHECKING:
    from pyir.frontend.traced import Tensor

LEVEL: contextvars.ContextVar[Level | None] = contextvars.ContextVar("level", default=None)


def level() -> Level:
    found = LEVEL.get()
    if found is None:
        raise UsageError(
            "pyir.tensor works on the arguments of a @pyir.jit function, while that function runs, and on tiles"
        )
    return found


class Level(abc.ABC):
    """Promotion and the functions themselves are written once, on these few calls."""

    b: IRBuilder

    @functools.cached_property
    def doubles(self) -> dict[Value, bool]:
        """For the f64 values met so far, whether the program asked for f64, or an f32 tensor stands for them."""
        return {}

    @contextlib.contextmanager
    def emitting(self) -> Iterator[None]:
        token = LEVEL.set(self)
        try:
            yield
        finally:
            LEVEL.reset(token)

    def call(self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """Run one of the functions on what its caller gave."""
        return function(*args, **options)

    @abc.abstractmethod
    def stand_in(self, value: Value, unrounded: Value | None = None) -> Tensor:
        """What Python code gets for a value."""

    @abc.abstractmethod
    def number(self, number: Any, type: ScalarType) -> Value: ...

    @abc.abstractmethod
    def shape(self, x: Value) -> tuple[Any, ...]: ...

    @abc.abstractmethod
    def map(self, op: str, operands: Sequence[Value], options: tuple[Any, ...]) -> Value:
        """Apply a scalar op to each element, with its attributes as pairs."""

    @abc.abstractmethod
    def expand_dims(self, x: Value, axes: tuple[int, ...]) -> Value: ...

    @abc.abstractmethod
    def reduced_axes(self, ndim: int, axis: Any) -> tuple[int, ...]:
        """Those that NumPy's argument `axis` names, counted from the front, if they can be reduced."""

    @abc.abstractmethod
    def reduce(self, x: Value, kind: str, axes: tuple[int, ...], keepdims: bool) -> Value: ...

    @abc.abstractmethod
    def product(self, x: Value, right: Any) -> Value:
        """The unrounded sums of `x @ right`."""

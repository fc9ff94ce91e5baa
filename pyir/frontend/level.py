"""What emits the ops of `pyir.tensor`'s functions: a jit function's formula, or a kernel's tiles."""

from __future__ import annotations

import abc
import contextlib
import contextvars
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeAlias

from pyir.frontend.scalars import Recorder
from pyir.frontend.sizes import Fact, Sizes
from pyir.helpers import IRBuilder
from pyir.index import views
from pyir.index.expr import Expr
from pyir.index.views import View
from pyir.ir import ScalarType, UsageError, Value

if TYPE_CHECKING:
    from pyir.frontend.traced import Tensor

LEVEL: contextvars.ContextVar[Level | None] = contextvars.ContextVar("level", default=None)
Combiner: TypeAlias = Callable[..., Sequence[Value]]


def level() -> Level:
    found = LEVEL.get()
    if found is None:
        raise UsageError(
            "pyir.tensor works on the arguments of a @pyir.jit function, while that function runs, and on tiles"
        )
    return found


class Level(abc.ABC):
    """Promotion and the functions themselves are written once, on these few calls. A level may lack the later ones."""

    noun: ClassVar[str]
    has_aliases: ClassVar[bool] = False  # whether its tensors can be written, so that a view must know its source

    def __init__(self, b: IRBuilder, sizes: Sizes | None = None) -> None:
        self.b, self.sizes = b, sizes or Sizes(Recorder((), ()))
        # For the f64 values met so far, whether the program asked for f64, or an f32 tensor stands for them.
        self.doubles: dict[Value, bool] = {}
        self._symbols: dict[Hashable, str] = {}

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

    def adopted(self, operand: Any) -> Any:
        """An array from outside as a tensor, where that can be. Anything else as it is."""
        return operand

    def varies(self, number: Any) -> bool:
        """Whether a whole number comes from the arguments, and so is better passed than compiled in."""
        return False

    def symbol_for(self, thing: Hashable) -> str:
        """A name for it in index expressions, which no size has."""
        return self._symbols.setdefault(thing, f"at[{len(self._symbols)}]")

    @abc.abstractmethod
    def stand_in(self, value: Value, unrounded: Value | None = None) -> Tensor:
        """What Python code gets for a value."""

    @abc.abstractmethod
    def number(self, number: Any, type: ScalarType) -> Value: ...

    @abc.abstractmethod
    def extents(self, x: Value) -> tuple[Expr, ...]: ...

    def shape(self, x: Value) -> tuple[Any, ...]:
        return tuple(map(self.sizes.number, self.extents(x)))

    @abc.abstractmethod
    def map(self, op: str, operands: Sequence[Value], options: tuple[Any, ...]) -> Value:
        """Apply a scalar op to each element, with its attributes as pairs."""

    def _refuse(self, action: str) -> NoReturn:
        raise UsageError(f"a {self.noun} cannot be {action}")

    def view(self, x: Value, view: View, other: Value | None = None) -> Value:
        """`other` stands for what lies outside x."""
        self._refuse("given axes")

    def reshaped(self, x: Value, shape: Sequence[Expr]) -> View:
        """For a shape of equally many elements. The view divides by the sizes of x after the first."""
        source, sizes = self.extents(x), self.sizes
        if not all(sizes.is_at_least(size, 1) for size in source[1:]):
            return views.reshaped([*map(sizes.fix, source)], [*map(sizes.fix, shape)])
        return views.reshaped(source, [*map(sizes.resolved, shape)])

    def rows(self, x: Value, axes: Sequence[int]) -> Value:
        """x with these axes as one, which is its last."""
        shape = self.extents(x)
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        x = self.view(x, views.transposed(shape, (*kept, *axes)))
        length = Expr.of(math.prod(shape[axis] for axis in axes))
        if not self.sizes.is_at_least(length, 1):  # ops ask whether a row is empty, and need a number for that
            length = Expr.of(self.sizes.fix(length))
        return x if len(axes) == 1 else self.view(x, self.reshaped(x, [*[shape[axis] for axis in kept], length]))

    def reduce(self, x: Value, kind: str, axes: tuple[int, ...], keepdims: bool) -> Value:
        self._refuse("reduced")

    def product(self, x: Value, right: Any) -> Value:
        """The unrounded sums of `x @ right`."""
        self._refuse("a matrix")

    def attention(self, operands: Sequence[Value], causal: bool, scale: float | None) -> Value:
        """The unrounded result for q, k, v and perhaps a mask."""
        self._refuse("given to attention")

    def for_scalars(self) -> Level:
        """The level inside a combiner."""
        return self

    def combined(self, kind: str, combine: Combiner, states: Sequence[Value]) -> Sequence[Value]:
        """A "fold" or a "scan" along the last axis."""
        self._refuse("reduced")

    def sort(self, x: Value, descending: bool, count: int | None) -> Sequence[Value]:
        self._refuse("sorted")

    def iota(self, view: View) -> Value:
        """The values of its one index."""
        self._refuse("made by this function")

    def gather(self, x: Value, indices: Sequence[Value]) -> Value:
        self._refuse("indexed by data")

    def scatter(self, x: Value, value: Value, indices: Sequence[Value], combine: str) -> Value:
        self._refuse("changed in place")

    def before_write(self, x: Tensor) -> None:
        self._refuse("changed in place")

    def note_update(self, old: Tensor, new: Tensor) -> None:
        """`old += y` has given `new`, and written nothing."""
        return

    def assume_if_written(self, fact: Fact) -> bool:
        """Its answer for this call's sizes."""
        return fact(self.sizes.values)

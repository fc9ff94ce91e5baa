"""Python numbers that may differ from call to call: scalar arguments and row counts.

Their arithmetic is recorded, and replayed on the host at each call, so it keeps Python's precision. Where
Python needs one's value, for an `if`, for `math.sqrt` or for its text, the trace holds only for calls that agree on it.
"""

from __future__ import annotations

import math
import operator
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.ir.constant import NUMBER_CLASSES


def _method(function: Any, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Scalar, *others: Any) -> Any:
        return self.recorder.apply(function, *((*others, self) if reflected else (self, *others)))

    return method


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(function), _method(function, reflected=True)


def _fixing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others, **options: function(fixed(self), *others, **options)


def _exact(number: Any) -> int | bytes:
    """Equal only for numbers of one type that nothing tells apart."""
    return number if isinstance(number, int) else np.array(number).tobytes()


def fixed(value: Any) -> Any:
    """The number that a `Scalar` is in this call, for which alone the trace then holds. Anything else as it is."""
    if type(value) is not Scalar:
        return value
    value.recorder.rely_on(_exact, value)
    return value.value


def is_pyirs(frame: types.FrameType) -> bool:
    """Stand-ins show their own class to pyir, and to all other code that of what they stand for."""
    return str(frame.f_globals.get("__name__")).startswith("pyir.")


@attrs.frozen(eq=False, repr=False)
class Scalar:
    """`value` is what it is in the traced call. It is `function(*operands)`, argument `order`, or a constant."""

    recorder: Recorder
    value: Any
    order: int
    function: Callable[..., Any] | None = None
    operands: tuple[Scalar, ...] = ()
    name: str | None = None

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __le__, __gt__, __ge__ = map(_method, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __neg__, __pos__, __abs__, __invert__ = map(_method, (operator.neg, operator.pos, abs, operator.invert))
    __floor__, __ceil__, __trunc__, __round__ = map(_method, (math.floor, math.ceil, math.trunc, round))

    __float__, __hash__, __array__ = _fixing(float), _fixing(hash), _fixing(np.array)
    __repr__, __str__, __format__ = map(_fixing, (repr, str, format))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Scalar if is_pyirs(sys._getframe(1)) else type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(fixed(self), name)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc.nout == 1:
            return self.recorder.apply(ufunc, *inputs)
        return getattr(ufunc, method)(*map(fixed, inputs), **options)

    def __bool__(self) -> bool:
        return bool(self.recorder.rely_on(bool, self))

    def __index__(self) -> int:
        return int(self.recorder.rely_on(operator.index, self))

    def __int__(self) -> int:
        return int(self.recorder.rely_on(int, self))


_UNCHECKED = object()


@attrs.frozen
class Replay:
    """Steps of (function, the places of its one or two operands, the result that the trace relied on).

    The places count the arguments, then the constants, then the steps' results.
    """

    constants: list[Any]
    steps: list[tuple[Callable[..., Any], int, int | None, Any]]
    wanted: list[int]

    def __call__(self, arguments: Sequence[Any]) -> list[Any] | None:
        """The wanted scalars for these arguments; None if the trace does not hold for them."""
        known = [*arguments, *self.constants]
        for function, first, second, relied_on in self.steps:
            try:
                result = function(known[first]) if second is None else function(known[first], known[second])
            except (ArithmeticError, TypeError, ValueError):  # a new trace raises it, at the user's line
                return None
            if relied_on is not _UNCHECKED and result != relied_on:
                return None
            known.append(result)
        return [known[place] for place in self.wanted]


class Recorder:
    """The scalar arithmetic of one trace."""

    def __init__(self, arguments: Sequence[Any], names: Sequence[str]) -> None:
        self.arguments = [
            Scalar(self, value, i, name=name) for i, (value, name) in enumerate(zip(arguments, names, strict=True))
        ]
        self._count = len(arguments)
        self.relied_on: dict[int, Scalar] = {}
        self._applied: list[Scalar] = []  # even one whose result is not used may raise
        self.is_open = True  # a scalar that outlives its trace is a plain number

    def derive(self, function: Callable[..., Any], *operands: Scalar) -> Scalar:
        self._count += 1
        return Scalar(self, function(*[operand.value for operand in operands]), self._count, function, operands)

    def constant(self, number: Any) -> Scalar:
        self._count += 1
        return Scalar(self, number, self._count)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function` of operands of which some are scalars."""
        if not self.is_open:
            return function(*[x.value if type(x) is Scalar and x.recorder is self else x for x in operands])
        others = [operand for operand in operands if not isinstance(operand, (Scalar, *NUMBER_CLASSES))]
        if len(operands) > 2 or any(isinstance(other, complex | np.generic | np.ndarray) for other in others):
            return function(*map(fixed, operands))
        if others:
            return NotImplemented
        result = self.derive(function, *[x if self.owns(x) else self.constant(fixed(x)) for x in operands])
        self._applied.append(result)
        if function is pow:  # the one whose type depends on its operands' values
            self.rely_on(type, result)
        return result

    def owns(self, operand: Any) -> bool:
        return type(operand) is Scalar and operand.recorder is self

    def rely_on(self, function: Callable[[Any], Any], scalar: Scalar) -> Any:
        fact = self.derive(function, scalar)
        if self.is_open:
            self.relied_on[fact.order] = fact
        return fact.value

    def replay(self, wanted: Iterable[Scalar]) -> Replay:
        wanted = list(wanted)
        needed: dict[int, Scalar] = {}
        pending = [*wanted, *self.relied_on.values(), *self._applied]
        while pending:
            scalar = pending.pop()
            if scalar.order >= len(self.arguments) and scalar.order not in needed:
                needed[scalar.order] = scalar
                pending += scalar.operands
        constants = [scalar for scalar in needed.values() if scalar.function is None]
        derived = [scalar for _, scalar in sorted(needed.items()) if scalar.function is not None]
        places = {scalar.order: place for place, scalar in enumerate([*self.arguments, *constants, *derived])}
        steps = []
        for scalar in derived:
            assert scalar.function is not None
            relied_on = scalar.value if scalar.order in self.relied_on else _UNCHECKED
            first, *second = (places[operand.order] for operand in scalar.operands)
            steps.append((scalar.function, first, second[0] if second else None, relied_on))
        return Replay([scalar.value for scalar in constants], steps, [places[scalar.order] for scalar in wanted])

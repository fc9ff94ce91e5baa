"""Python numbers that may differ from call to call: scalar arguments and row counts.

Their arithmetic is recorded, and replayed on the host at each call, so it keeps Python's precision. Where
Python needs one's value, for an `if` or for `math.sqrt`, the trace holds only for calls that agree on it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.ir import UsageError
from pyir.ir.constant import NUMBER_CLASSES


def _method(function: Any, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Scalar, *others: Any) -> Any:
        return self.recorder.apply(function, *((*others, self) if reflected else (self, *others)))

    return method


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(function), _method(function, reflected=True)


def _exact_float(number: Any) -> str:
    return float(number).hex()


@attrs.frozen(eq=False, repr=False)
class Scalar:
    """`value` is what it is in the traced call. It is argument number `order`, or else `function(*operands)`."""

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
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __le__, __gt__, __ge__ = map(_method, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __neg__, __pos__, __abs__, __invert__ = map(_method, (operator.neg, operator.pos, abs, operator.invert))
    __floor__, __ceil__, __trunc__, __round__ = map(_method, (math.floor, math.ceil, math.trunc, round))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return NotImplemented if method != "__call__" or options else self.recorder.apply(ufunc, *inputs)

    def __bool__(self) -> bool:
        return bool(self.recorder.rely_on(bool, self))

    def __index__(self) -> int:
        return int(self.recorder.rely_on(operator.index, self))

    def __int__(self) -> int:
        return int(self.recorder.rely_on(int, self))

    def __float__(self) -> float:
        return float.fromhex(self.recorder.rely_on(_exact_float, self))

    def __hash__(self) -> int:
        self.recorder.rely_on(repr, self)
        return hash(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __repr__(self) -> str:
        return repr(self.value)


_UNCHECKED = object()


@attrs.frozen
class Replay:
    """Steps of (function, the places of its one or two operands, the result that the trace relied on)."""

    steps: list[tuple[Callable[..., Any], int, int | None, Any]]
    wanted: list[int]

    def __call__(self, arguments: Sequence[Any]) -> list[Any] | None:
        """The wanted scalars for these arguments; None if the trace does not hold for them."""
        known = list(arguments)
        for function, first, second, relied_on in self.steps:
            result = function(known[first]) if second is None else function(known[first], known[second])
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
        self._relied_on: dict[int, Scalar] = {}

    def derive(self, function: Callable[..., Any], *operands: Scalar) -> Scalar:
        self._count += 1
        return Scalar(self, function(*[operand.value for operand in operands]), self._count, function, operands)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function` of scalars and plain numbers."""
        if len(operands) > 2 or not all(isinstance(operand, (Scalar, *NUMBER_CLASSES)) for operand in operands):
            return NotImplemented
        result = self.derive(function, *[x if self.owns(x) else self._constant(x) for x in operands])
        if function is operator.pow:  # the one whose type depends on its operands' values
            self.rely_on(type, result)
        return result

    def owns(self, operand: Any) -> bool:
        if isinstance(operand, Scalar) and operand.recorder is not self:
            raise UsageError("this number was kept from another call of a jit function; pass it as an argument")
        return isinstance(operand, Scalar)

    def _constant(self, number: Any) -> Scalar:
        return self.derive(lambda _: number, self.arguments[0])

    def rely_on(self, function: Callable[[Any], Any], scalar: Scalar) -> Any:
        fact = self.derive(function, scalar)
        self._relied_on[fact.order] = fact
        return fact.value

    def replay(self, wanted: Iterable[Scalar]) -> Replay:
        wanted = list(wanted)
        needed: dict[int, Scalar] = {}
        pending = [*wanted, *self._relied_on.values()]
        while pending:
            scalar = pending.pop()
            if scalar.function is not None and scalar.order not in needed:
                needed[scalar.order] = scalar
                pending += scalar.operands
        places = {order: place for place, order in enumerate([*range(len(self.arguments)), *sorted(needed)])}
        steps = []
        for order, scalar in sorted(needed.items()):
            assert scalar.function is not None
            relied_on = scalar.value if order in self._relied_on else _UNCHECKED
            first, *second = (places[operand.order] for operand in scalar.operands)
            steps.append((scalar.function, first, second[0] if second else None, relied_on))
        return Replay(steps, [places[scalar.order] for scalar in wanted])

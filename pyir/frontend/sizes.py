"""The named sizes of a trace: how a call computes each, and what the trace has assumed about them.

Each axis of an argument starts as a name, and so does a number that is used as a size. With x of shape (n, d):

    x[1:]                           assumes n >= 1, and has n - 1 rows
    x + y                           y's names become x's
    x.reshape(n, 12, d // 12)       d becomes 12*d_
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from pyir.frontend.scalars import Recorder, Replay, Scalar, fixed
from pyir.index.expr import ZERO, Call, Expr, Like, is_never_negative, size
from pyir.index.views import View
from pyir.ir import UsageError

Fact: TypeAlias = Callable[[Mapping[str, int]], bool]
_POLYNOMIAL = (operator.add, operator.sub, operator.mul, operator.neg)
_DIVISIONS = (operator.floordiv, operator.mod)
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def names_in(exprs: Iterable[Expr]) -> set[str]:
    return {symbol.text for expr in exprs for symbol in expr.symbols if symbol.extent is None}


@attrs.frozen
class Measure:
    """Finds the named sizes of a later call."""

    names: Sequence[str]
    replay: Replay
    never_negative: Sequence[Expr]
    facts: Sequence[tuple[Fact, bool]]

    @functools.cached_property
    def _conditions(self) -> types.CodeType:
        """A model has a thousand, and Python runs their text much faster than `evaluate` would."""
        return compile(" and ".join(f"{expr} >= 0" for expr in self.never_negative) or "True", "<sizes>", "eval")

    def __call__(self, arguments: Sequence[Any]) -> dict[str, int] | None:
        """None if the trace does not hold for them."""
        found = self.replay(arguments)
        if found is None or any(own < 0 for own in found):
            return None
        sizes = dict(zip(self.names, found, strict=True))
        holds = eval(self._conditions, {}, sizes)
        return sizes if holds and all(fact(sizes) == answer for fact, answer in self.facts) else None


class Sizes:
    """`on_replace` is told of each name that is found to equal an expression in the others."""

    def __init__(self, recorder: Recorder, on_replace: Callable[[str, Expr], None] = lambda name, new: None) -> None:
        self._recorder, self._on_replace = recorder, on_replace
        self.scalars: dict[str, Scalar] = {}
        self.values: dict[str, int] = {}  # in the traced call
        self.of_numbers: list[str] = []  # the names that arrays do not decide alone
        self.never_negative: dict[Expr, None] = {}
        self._replaced: dict[str, Expr] = {}
        self._exprs: dict[int, Expr] = {}  # by a scalar's order

    def new(self, hint: str, scalar: Scalar) -> Expr:
        while hint in self.scalars:
            hint += "_"
        self.scalars[hint], self.values[hint] = scalar, scalar.value
        self._exprs[scalar.order] = size(hint)
        return size(hint)

    def measure(self, facts: Sequence[Fact] = ()) -> Measure:
        replay = self._recorder.replay(self.scalars.values())
        return Measure([*self.scalars], replay, [*self.never_negative], [(fact, fact(self.values)) for fact in facts])

    def assumed(self) -> list[Expr]:
        """For a caller that cannot replay Python: where none of these is negative, the trace holds for the sizes."""
        for fact in self._recorder.relied_on.values():
            (asked,) = fact.operands
            if fact.function is type or (names := self.names_under(asked)) is None:
                continue
            if asked.function in _ORDERS and all(map(self._is_expr, asked.operands)):
                first, second = map(self._expr, asked.operands)
                if asked.function not in (operator.gt, operator.le):
                    self.is_at_least(first, second)
                if asked.function not in (operator.lt, operator.ge):
                    self.is_at_least(second, first)
            else:
                self.pin(names)
        return [*map(self.resolved, self.never_negative)]

    def pin(self, names: Iterable[str]) -> None:
        """Assume their values in this call, and leave the graph as it is."""
        for name in sorted(names):
            self.is_equal(size(name), self.values[name])

    def _is_expr(self, scalar: Scalar) -> bool:
        return scalar.order in self._exprs or (scalar.function is None and type(scalar.value) is int)

    def value(self, expr: Like) -> int:
        return Expr.of(expr).evaluate(self.values)

    def text(self, shape: Iterable[Like]) -> str:
        return str(tuple(map(self.value, shape)))

    def resolved(self, given: Like) -> Expr:
        """In the names that are left."""
        expr = Expr.of(given)
        while any(symbol.text in self._replaced for symbol in expr.symbols):
            expr = expr.with_sizes(self._replaced)
        return expr

    def resolved_view(self, view: View) -> View:
        if names_in((*view.shape, *view.index)).isdisjoint(self._replaced):
            return view
        return View.of(map(self.resolved, view.shape), lambda i: map(self.resolved, view.at(i)))

    def expr(self, number: Any, what: str) -> Expr:
        """The user's whole number."""
        if self._recorder.owns(number):
            self._whole(number.value, what)
            return self.resolved(self._expr(number))
        return Expr.of(self._whole(fixed(number), what))

    @staticmethod
    def _whole(number: Any, what: str) -> int:
        try:
            whole = operator.index(number)
        except TypeError:
            raise UsageError(f"{what} must be a whole number, got {number!r:.80}") from None
        if whole.bit_length() > 64:
            raise UsageError(f"{what} must fit 64 bits")
        return whole

    def _expr(self, scalar: Scalar) -> Expr:
        if scalar.order not in self._exprs:
            self._exprs[scalar.order] = self._translated(scalar)
        return self._exprs[scalar.order]

    def _translated(self, scalar: Scalar) -> Expr:
        function, operands = scalar.function, scalar.operands
        if function is None and scalar.name is None:
            return Expr.of(int(scalar.value))
        if function in (*_POLYNOMIAL, *_DIVISIONS) and all(type(own.value) is int for own in operands):
            exprs = [*map(self._expr, operands)]
            if function in _POLYNOMIAL or self.is_at_least(exprs[1], 1):
                result: Expr = function(*map(self.resolved, exprs))
                return result
        whole = self._recorder.derive(int, scalar)
        is_negative = bool(whole < 0)
        hint = scalar.name if scalar.name and scalar.name.isascii() and scalar.name.isidentifier() else "size"
        named = self.new(f"{hint}_", self._recorder.derive(abs, whole))
        if self.names_under(scalar) is None:
            self.of_numbers.append(str(named))
        return -named if is_negative else named

    def names_under(self, scalar: Scalar) -> set[str] | None:
        """The names that decide a scalar; None if a number among the arguments has a part in it."""
        names: set[str] = set()
        pending, seen = [scalar], set()
        while pending:
            own = pending.pop()
            expr = self._exprs.get(own.order)
            if expr is not None and names_in([expr]).isdisjoint(self.of_numbers):
                names |= names_in([self.resolved(expr)])
            elif own.name is not None:
                return None
            elif own.order not in seen:
                seen.add(own.order)
                pending += own.operands
        return names

    def number(self, given: Like) -> Any:
        """As an int, or as a scalar that follows the sizes."""
        expr = self.resolved(given)
        if expr.constant is not None:
            return expr.constant
        if str(expr) in self.scalars:
            return self.scalars[str(expr)]
        names = sorted(names_in([expr]))
        values = self._recorder.constant(())
        for name in names:
            values = self._recorder.derive(lambda earlier, own: (*earlier, own), values, self.scalars[name])
        scalar = self._recorder.derive(lambda own: expr.evaluate(dict(zip(names, own, strict=True))), values)
        self._exprs[scalar.order] = expr
        return scalar

    def is_at_least(self, first: Like, second: Like) -> bool:
        """The answer in this call, which the trace then assumes."""
        difference = self.resolved(first - second)
        answer = self.value(difference) >= 0
        if not is_never_negative(condition := difference if answer else -1 - difference):
            self.never_negative[condition] = None
        return answer

    def is_equal(self, first: Like, second: Like) -> bool:
        return self.is_at_least(first, second) and self.is_at_least(second, first)

    def clamped(self, expr: Expr, least: Like, most: Like) -> Expr:
        if not self.is_at_least(expr, least):
            return Expr.of(least)
        return expr if self.is_at_least(most, expr) else Expr.of(most)

    def unify(self, first: Like, second: Like) -> bool:
        """`is_equal`, which also does away with names until the two are one expression, as far as it can."""
        if self.value(first) != self.value(second):
            return self.is_equal(first, second)
        while (difference := self.resolved(first - second)).terms:
            if not (self._solve(difference) or self._divide(difference)):
                break
        return self.is_equal(first, second)

    def fix(self, expr: Like) -> int:
        """Its value in this call, for which alone the trace then holds."""
        for name in sorted(names_in([self.resolved(expr)])):
            self._replace(name, Expr.of(self.values[name]))
        return self.value(expr)

    def _solve(self, zero: Expr) -> bool:
        solutions = []
        for name in sorted(names_in([zero]), key=lambda own: -self.scalars[own].order):  # keep the oldest
            step, start = zero.split(size(name)) or (ZERO, ZERO)
            step, start = (step, -start) if is_never_negative(step) else (-step, start)
            if is_never_negative(step) and self.value(step) and not (start % step).terms:
                solutions.append((name, start // step))
        if solutions:
            self._replace(*max(solutions, key=lambda solution: is_never_negative(solution[1])))
        return bool(solutions)

    def _divide(self, zero: Expr) -> bool:
        """Where a name is divided without a remainder, write it as a product."""
        for call in (atom for atoms, _ in zero.terms for atom in atoms if isinstance(atom, Call)):
            name, divisor = str(call.left), call.right
            is_name = name in self.scalars and name not in names_in([divisor])
            if call.operator == "//" and is_name and not self.value(call.left % divisor):
                share = call.left // divisor
                quotient = self.new(f"{name}_", self._recorder.derive(int, self.number(share)))
                if not names_in([share]).isdisjoint(self.of_numbers):
                    self.of_numbers.append(str(quotient))
                self._replace(name, divisor * quotient)
                return True
        return False

    def _replace(self, name: str, new: Expr) -> None:
        self.is_equal(size(name), new)
        self._replaced[name] = new
        self._on_replace(name, new)

"""Index expressions: polynomials of sizes and indices, with floor division, remainder and minimum.

Read a (batch, 12, 64) array as (batch, 768). Its element (b, c) is the source's (b, c // 64, c % 64), and so lies at

    flat((b, c // 64, c % 64), (768, 64, 1)) == 768*b + c

Each operation simplifies by what it can prove of its operands' bounds, and equal expressions have one text. A size is
never negative. An index lies from 0 up to its extent, so where there is one, that extent is not zero.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

_PROOF_ROUNDS = 4
_text = operator.attrgetter("text")


@attrs.frozen(cache_hash=True)
class Symbol:
    """A size, or with an `extent` an index."""

    text: str
    extent: Expr | None = None


@attrs.frozen(cache_hash=True)
class Call:
    """`//` or `%` by a positive size, `min` or `max`."""

    operator: str
    left: Expr
    right: Expr

    @functools.cached_property
    def text(self) -> str:
        if self.operator.isalpha():
            return f"{self.operator}({self.left}, {self.right})"
        return f"({_enclosed(self.left)}{self.operator}{_enclosed(self.right)})"


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]


@attrs.frozen(cache_hash=True, repr=False)
class Expr:
    """A sum of monomials, each with a whole factor that is not zero. `Expr.of`, `size` and `index` make the first."""

    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(value: Like) -> Expr:
        return value if isinstance(value, Expr) else Expr((((), value),) if value else ())

    @property
    def constant(self) -> int | None:
        """The number that it is, if it is one."""
        if not self.terms:
            return 0
        atoms, factor = self.terms[0]  # a term with no atoms sorts last
        return None if atoms else factor

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:
        atoms = {atom for monomial, _ in self.terms for atom in monomial}
        return frozenset().union(*[{a} if isinstance(a, Symbol) else a.left.symbols | a.right.symbols for a in atoms])

    @property
    def multiple(self) -> int:
        """The largest number known to divide it; 0 if it is zero."""
        return math.gcd(*[factor for _, factor in self.terms])

    def __add__(self, other: Like) -> Expr:
        other = Expr.of(other)
        if not (self.terms and other.terms):
            return self if self.terms else other
        return _summed(self.terms + other.terms)

    def __mul__(self, other: Like) -> Expr:
        if not isinstance(other, Expr):
            return self._scaled(other)
        for factor, rest in ((other.constant, self), (self.constant, other)):
            if factor is not None:
                return rest._scaled(factor)
        return _summed((tuple(sorted(a + b, key=_text)), f * g) for a, f in self.terms for b, g in other.terms)

    def _scaled(self, scale: int) -> Expr:
        if scale in (0, 1):
            return self if scale else ZERO
        return Expr(tuple([(atoms, factor * scale) for atoms, factor in self.terms]))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Like) -> Expr:
        return self + -other

    def __rsub__(self, other: Like) -> Expr:
        return -self + other

    def __floordiv__(self, other: Like) -> Expr:
        return _divided(self, Expr.of(other))[0]

    def __mod__(self, other: Like) -> Expr:
        return _divided(self, Expr.of(other))[1]

    def is_within(self, extent: Like) -> bool:
        """Whether it is known to lie from 0 up to `extent`."""
        return is_never_negative(self) and is_never_negative(extent - 1 - self)

    def split(self, symbol: Expr) -> tuple[Expr, Expr] | None:
        """The step and the start with which it is `step * symbol + start`, if neither has that symbol."""
        step, start = _multiples(self, symbol)
        return (step, start) if symbol.symbols.isdisjoint(step.symbols | start.symbols) else None

    def replaced(self, indices: Mapping[str, Like]) -> Expr:
        """With these values for the indices that they name, all at once. A size of the same name stays."""
        return self._substituted(indices, {})

    def with_sizes(self, sizes: Mapping[str, Like]) -> Expr:
        """The same for sizes, in the extents of its indices too."""
        return self._substituted({}, sizes)

    def _substituted(self, indices: Mapping[str, Like], sizes: Mapping[str, Like]) -> Expr:
        if self.constant is not None:
            return self

        def inside(expr: Expr) -> Expr:
            return expr._substituted(indices, sizes)

        def atom(old: Atom) -> Like:
            if isinstance(old, Call):
                return _OPERATORS[old.operator](inside(old.left), inside(old.right))
            if old.text in (values := sizes if old.extent is None else indices):
                return values[old.text]
            return alone(Symbol(old.text, old.extent and inside(old.extent)))

        return _recombined(Expr.of(sum((math.prod(map(atom, atoms), start=factor) for atoms, factor in self.terms))))

    def evaluate(self, values: Mapping[str, int], operators: Mapping[str, Callable[..., Any]] | None = None) -> int:
        """With other `operators` for //, %, min and max, the values may be arrays."""

        def atom(own: Atom) -> int:
            if isinstance(own, Symbol):
                return values[own.text]
            combine = (operators or _ON_NUMBERS)[own.operator]
            return combine(own.left.evaluate(values, operators), own.right.evaluate(values, operators))

        return sum(math.prod(map(atom, atoms), start=factor) for atoms, factor in self.terms)

    def __str__(self) -> str:
        text = ""
        for atoms, factor in self.terms:
            number = [] if atoms and abs(factor) == 1 else [str(abs(factor))]
            plus, minus = (" + ", " - ") if text else ("", "-")
            text += (minus if factor < 0 else plus) + "*".join([*number, *map(_text, atoms)])
        return text or "0"

    __repr__ = __str__


Like: TypeAlias = Expr | int
ZERO = Expr(())


def size(name: str) -> Expr:
    return alone(Symbol(name))


@functools.lru_cache(maxsize=1 << 14)
def index(name: str, extent: Like) -> Expr:
    """A number from 0 up to `extent`."""
    return ZERO if Expr.of(extent).constant == 1 else alone(Symbol(name, Expr.of(extent)))


def minimum(first: Like, second: Like) -> Expr:
    return _extreme("min", Expr.of(first), Expr.of(second))


def maximum(first: Like, second: Like) -> Expr:
    return _extreme("max", Expr.of(first), Expr.of(second))


def flat(point: Sequence[Like], strides: Sequence[Like]) -> Expr:
    """The offset of `point`."""
    return _flat(tuple(point), tuple(strides))


@functools.lru_cache(maxsize=1 << 14)
def _flat(point: tuple[Like, ...], strides: tuple[Like, ...]) -> Expr:
    return _recombined(Expr.of(sum((at * stride for at, stride in zip(point, strides, strict=True)))))


def dense_strides(shape: Sequence[Like]) -> list[Expr]:
    return [*_dense_strides(tuple(shape))]


@functools.lru_cache(maxsize=1 << 14)
def _dense_strides(shape: tuple[Like, ...]) -> tuple[Expr, ...]:
    return tuple(Expr.of(math.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def unflat(offset: Expr, shape: Sequence[Like]) -> list[Expr]:
    """The point of a dense array of `shape`, which must not be empty, that lies at `offset`."""
    point = []
    for extent in shape[:0:-1]:
        offset, at = _divided(offset, Expr.of(extent))
        point.append(at)
    return [offset, *reversed(point)][: len(shape)]


def is_never_negative(value: Like) -> bool:
    """Whether that can be proved, by putting bounds in the place of all but sizes."""
    return _is_never_negative(Expr.of(value))


def _enclosed(expr: Expr) -> str:
    is_plain = len(expr.terms) == 1 and (expr.constant is not None or expr.terms[0] == (expr.terms[0][0][:1], 1))
    return str(expr) if is_plain else f"({expr})"


def alone(atom: Atom) -> Expr:
    """The expression that is just this atom."""
    return Expr((((atom,), 1),))


def _summed(terms: Iterable[tuple[Monomial, int]]) -> Expr:
    factors: dict[Monomial, int] = {}
    for atoms, factor in terms:
        factors[atoms] = factors.get(atoms, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (not term[0], [*map(_text, term[0])]))
    return Expr(tuple(kept))


def _bounds(atom: Atom) -> tuple[Expr, Expr] | None:
    """Simpler expressions between which it lies, if it is never negative."""
    if isinstance(atom, Symbol):
        return (alone(atom), alone(atom)) if atom.extent is None else (ZERO, atom.extent - 1)
    left, right = atom.left, atom.right
    if atom.operator == "%":
        return ZERO, right - 1
    if atom.operator == "max":
        lower = [side for side in (left, right) if is_never_negative(side)]
        return (lower[0], alone(atom)) if lower else None
    if not (is_never_negative(left) and is_never_negative(right)):
        return None
    if atom.operator == "min":
        return ZERO, left if right.constant is None else right
    least = _least(-left)
    return ZERO, left if least is None or least == -left else -least // right


def _least(expr: Expr) -> Expr | None:
    total = ZERO
    for atoms, factor in expr.terms:
        bounds = [*map(_bounds, atoms)]
        if None in bounds:
            return None
        total += math.prod([own[factor < 0] for own in bounds if own], start=factor)
    return total


@functools.lru_cache(maxsize=1 << 14)
def _is_never_negative(expr: Expr) -> bool:
    for _ in range(_PROOF_ROUNDS):
        if all(factor > 0 and all(map(_bounds, atoms)) for atoms, factor in expr.terms):
            return True
        if (least := _least(expr)) is None or least == expr:
            break
        expr = least
    return False


@functools.lru_cache(maxsize=1 << 14)
def _multiples(expr: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The terms that `divisor` divides, divided by it, and the others."""
    (wanted, scale), *_ = divisor.terms
    if len(divisor.terms) > 1:  # the other factor would show in the terms that have all of its first
        quotient, _ = _multiples(expr, Expr(divisor.terms[:1]))
        rest = expr - quotient * divisor
        return (quotient, rest) if len(rest.terms) < len(expr.terms) else (ZERO, expr)
    whole, others = [], []
    for atoms, factor in expr.terms:
        if factor % scale or (left := _without(atoms, wanted)) is None:
            others.append((atoms, factor))
        else:
            whole.append((left, factor // scale))
    return _summed(whole), Expr(tuple(others))


def _without(atoms: Monomial, divisor: Monomial) -> Monomial | None:
    """The quotient, if there is no remainder."""
    left = list(atoms)
    for atom in divisor:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _only_call(expr: Expr, operator: str) -> Call | None:
    match expr.terms:
        case [[[Call() as call], 1]] if call.operator == operator:
            return call
    return None


def _common_factors(expr: Expr, divisor: Expr) -> Iterable[Expr]:
    """Of the divisor and one term, apart from 1 and from the divisor itself."""
    for (own, scale), (atoms, factor) in zip(divisor.terms * len(expr.terms), expr.terms, strict=False):
        common = Expr(((tuple((Counter(own) & Counter(atoms)).elements()), math.gcd(scale, factor)),))
        if len(divisor.terms) == 1 and common.constant != 1 and common != divisor:
            yield common


@functools.lru_cache(maxsize=1 << 14)
def _divided(expr: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The quotient and the remainder."""
    number = divisor.constant
    if number is not None and number <= 0:
        raise ZeroDivisionError(f"an index can only be divided by a positive size, not by {number}")
    whole, rest = _multiples(expr, divisor)
    carried = -1 if rest.constant == -1 else 0  # -1 is (divisor - 1) - divisor
    if number is not None:
        carried = dict(rest.terms).get((), 0) // number
    whole, rest = whole + carried, rest - carried * divisor
    if not rest.terms or rest.is_within(divisor):
        return whole, rest
    for common in _common_factors(rest, divisor):
        coarse, fine = _multiples(rest, common)
        if not fine.terms or fine.is_within(common):
            quotient, remainder = _divided(coarse, divisor // common)
            return whole + quotient, remainder * common + fine
    inner, wrapped = _only_call(rest, "//"), _only_call(rest, "%")
    quotient = inner.left // (inner.right * divisor) if inner else alone(Call("//", rest, divisor))
    is_finer = wrapped is not None and not _multiples(wrapped.right, divisor)[1].terms
    return whole + quotient, wrapped.left % divisor if wrapped and is_finer else alone(Call("%", rest, divisor))


def _extreme(operator: str, first: Expr, second: Expr) -> Expr:
    for low, high in ((first, second), (second, first)):
        if is_never_negative(high - low):
            return low if operator == "min" else high
    return alone(Call(operator, *sorted((first, second), key=lambda side: (side.constant is not None, str(side)))))


def _recombined(expr: Expr) -> Expr:
    """`x // d * d + x % d` is `x`."""
    for atoms, factor in expr.terms:
        for position, atom in enumerate(atoms):
            if isinstance(atom, Call) and atom.operator == "%":
                scale = Expr(((atoms[:position] + atoms[position + 1 :], factor),))
                parts = scale * (atom.left // atom.right * atom.right + alone(atom))
                if set(parts.terms) <= set(expr.terms):
                    return _recombined(expr - parts + scale * atom.left)
    return expr


_OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "//": Expr.__floordiv__,
    "%": Expr.__mod__,
    "min": minimum,
    "max": maximum,
}
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "%": operator.mod, "min": min, "max": max}

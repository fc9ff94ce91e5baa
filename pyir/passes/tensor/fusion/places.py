"""Where in an array each point of a space lies, and the way back. A space is a shape, and `i[k]` are its indices.

A space of (12, m, 64) that reads an (m, 768) array as heads does so at the point (i[1], 64*i[0] + i[2]). The `inverse`
gives the space's indices in the array's, (i[1]//64, i[0], i[1]%64), so whatever computes the array can do the reader's
work too. Equal layers of a model ask the same questions, so each answer is kept.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from pyir.index.expr import ZERO, Atom, Call, Expr, Symbol, alone, dense_strides, flat, index, is_never_negative, unflat
from pyir.index.expr_text import point_in
from pyir.ir import Type
from pyir.ops.tensor.shapes import extents
from pyir.passes.tensor.nest import Guard
from pyir.passes.tensor.stage import count_of

Point: TypeAlias = tuple[Expr, ...]
Space: TypeAlias = tuple[Expr, ...]
ONE = Expr.of(1)
kept = functools.lru_cache(maxsize=1 << 13)

_LARGE_SIZE = 1 << 20


class Place(NamedTuple):
    """A point, which counts only where the guards hold."""

    point: Point
    guards: tuple[Guard, ...] = ()


@kept
def space_of(type: Type) -> Space:
    return tuple(extents(type))


@kept
def everywhere(space: Space) -> Place:
    return Place(tuple(point_in(space)))


@kept
def offset_of(point: Point, space: Space) -> Expr:
    return flat(point, dense_strides(space))


@kept
def substituted(exprs: Point, point: Point) -> Point:
    """With `point[k]` for each `i[k]`."""
    values = {f"i[{axis}]": at for axis, at in enumerate(point)}
    return tuple(expr.replaced(values) for expr in exprs)


def needed(guards: Iterable[Guard]) -> tuple[Guard, ...]:
    """Those that may fail, each once."""
    return tuple(guard for guard in dict.fromkeys(guards) if not guard.at.is_within(guard.extent))


@kept
def guards_at(guards: tuple[Guard, ...], point: Point) -> tuple[Guard, ...]:
    return needed(Guard(*substituted(guard, point)) for guard in guards)


@kept
def composed(inner: Place, outer: Place) -> Place:
    """`inner` is in the indices of some space, and `outer` is a place in that space."""
    guards = dict.fromkeys((*outer.guards, *guards_at(inner.guards, outer.point)))
    return Place(substituted(inner.point, outer.point), tuple(guards))


@kept
def indices_in(exprs: Point) -> frozenset[Symbol]:
    return frozenset(symbol for expr in exprs for symbol in expr.symbols if symbol.extent is not None)


def magnitude(expr: Expr) -> int:
    """For ordering strides: its value if every size is large."""
    return abs(expr.evaluate(defaultdict(lambda: _LARGE_SIZE)))


def strides_in(expr: Expr) -> tuple[dict[Atom, Expr], Expr] | None:
    """The factor of each atom that has an index in it, and the rest. None if two such atoms are multiplied."""
    strides: dict[Atom, Expr] = defaultdict(lambda: ZERO)
    start = ZERO
    for atoms, factor in expr.terms:
        moving = [atom for atom in atoms if indices_in((alone(atom),))]
        scale = Expr(((tuple(atom for atom in atoms if atom not in moving), factor),))
        if len(moving) > 1:
            return None
        if moving:
            strides[moving[0]] += scale
        else:
            start += scale
    return dict(strides), start


@kept
def is_one_to_one(offset: Expr, space: Space) -> bool:
    """Whether it is known that no two points of `space` have one offset."""
    line = strides_in(offset)
    digits = [(_digit(atom, space), stride) for atom, stride in line[0].items()] if line else []
    found = [digit for digit, _ in digits if digit]
    if len(found) < len(digits) or _gaps(found, space) != []:
        return False
    reach = ZERO
    for digit, stride in sorted(digits, key=lambda pair: magnitude(pair[1])):
        assert digit is not None
        step = -stride if is_never_negative(-stride) else stride
        if step != reach + 1 and not is_never_negative(step - reach - 1):
            return False
        reach += step * (digit.extent - 1)
    return True


class Inverse(NamedTuple):
    """A place in the space, in the array's indices and one more, which counts the `repeats` of each element.

    Its guards fail at the elements that the space does not reach.
    """

    place: Place
    repeats: Expr


class _Digit(NamedTuple):
    """`i[axis] // low % extent`."""

    axis: int
    low: Expr
    extent: Expr


def _digit(atom: Atom, space: Space) -> _Digit | None:
    if isinstance(atom, Symbol):
        point = everywhere(space).point
        return _Digit(point.index(alone(atom)), ONE, atom.extent) if atom.extent and alone(atom) in point else None
    match atom:
        case Call("//" | "%", Expr([[[inner], 1]]), divisor) if not indices_in((divisor,)):
            whole = _digit(inner, space)
            if whole and whole.extent % divisor == ZERO:
                quotient = _Digit(whole.axis, whole.low * divisor, whole.extent // divisor)
                return quotient if atom.operator == "//" else whole._replace(extent=divisor)
    return None


def _gaps(digits: list[_Digit], space: Space) -> list[_Digit] | None:
    """The digits of the space's indices that are not among these, the outermost first. None if two overlap."""
    gaps: list[_Digit] = []
    for axis in reversed(range(len(space))):
        own = sorted((digit for digit in digits if digit.axis == axis), key=lambda digit: magnitude(digit.low))
        reached = ONE
        for digit in (*own, _Digit(axis, space[axis], ONE)):
            if digit.low != reached:
                if digit.low % reached != ZERO:
                    return None
                gaps.append(_Digit(axis, reached, digit.low // reached))
            reached = digit.low * digit.extent
    return gaps[::-1]


def _solved(expr: Expr, target: Expr, space: Space) -> tuple[list[tuple[_Digit, Expr]], Guard] | None:
    """If `expr` is a number written in digits of the space, each digit's value where it equals `target`."""
    if (line := strides_in(expr)) is None:
        return None
    strides, start = line
    terms = []
    for atom, stride in sorted(strides.items(), key=lambda pair: magnitude(pair[1])):
        if (digit := _digit(atom, space)) is None:
            return None
        if is_flipped := is_never_negative(-stride):
            start, stride = start + stride * (digit.extent - 1), -stride
        terms.append((digit, stride, is_flipped))
    values, reached = [], ONE
    for position, (digit, stride, is_flipped) in enumerate(terms, 1):
        if stride != reached:
            return None
        value = (target - start) // stride
        value = value if position == len(terms) else value % digit.extent
        values.append((digit, digit.extent - 1 - value if is_flipped else value))
        reached *= digit.extent
    return values, Guard(target - start, reached)


@kept
def inverse(point: Point, array: Space, space: Space) -> Inverse | None:
    """Of a `point` in `array` that reshapes, transposes, flips, broadcasts, or slices without a step."""
    own = everywhere(array).point
    by_axis = zip(point, own, strict=True)
    for equations in (by_axis, [(offset_of(point, array), offset_of(own, array))]):
        attempts = [_solved(expr, target, space) for expr, target in equations]
        solutions = [solution for solution in attempts if solution]
        values = [pair for pairs, _ in solutions for pair in pairs]
        if len(solutions) < len(attempts) or (gaps := _gaps([digit for digit, _ in values], space)) is None:
            continue
        sizes = tuple(gap.extent for gap in gaps)
        repeats = count_of(sizes)
        values += zip(gaps, unflat(index(f"i[{len(array)}]", repeats), sizes), strict=True)
        axes = [[(value, digit.low) for digit, value in values if digit.axis == axis] for axis in range(len(space))]
        found = tuple(flat([value for value, _ in axis], [low for _, low in axis]) for axis in axes)
        return Inverse(Place(found, needed(guard for _, guard in solutions)), repeats)
    return None

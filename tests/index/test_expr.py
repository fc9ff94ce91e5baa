"""Index expressions against Python's integers."""

import itertools
import math
import operator
import random

import pytest

from pyir.index.expr import Expr, dense_strides, flat, index, is_never_negative, maximum, minimum, size, unflat
from pyir.index.expr_text import parse, point_in

M, N = size("m"), size("n")
POINT = tuple(point_in([M, 6, N, 4]))
DIVISORS = [2, 3, 4, 8, 12, 24, N, 4 * N, M * N, N + 1, 2 * N + 2]
OPERATORS = [(operator.add,) * 2] * 2 + [(operator.sub,) * 2, (minimum, min), (maximum, max)]


def drawn(rng, depth):
    """An expression, and a function that computes it from the symbols' values with no simplification."""
    if not depth:
        leaf = Expr.of(rng.choice([*POINT, *POINT, M, N, rng.randrange(-3, 9)]) * rng.choice([1, 1, *DIVISORS]))
        return leaf, leaf.evaluate
    left, compute = drawn(rng, depth - 1)
    if rng.random() < 0.5:
        divisor, apply = Expr.of(rng.choice(DIVISORS)), rng.choice([operator.floordiv, operator.mod, operator.mul])
        return apply(left, divisor), lambda values: apply(compute(values), divisor.evaluate(values))
    (symbolic, plain), (right, other) = rng.choice(OPERATORS), drawn(rng, rng.randrange(depth))
    return symbolic(left, right), lambda values: plain(compute(values), other(values))


def some_values(rng):
    m, n = rng.randint(1, 7), rng.randint(1, 7)
    at = [rng.choice([0, extent - 1, rng.randrange(extent)]) for extent in (m, 6, n, 4)]
    return {"m": m, "n": n} | {f"i[{axis}]": value for axis, value in enumerate(at)}


def test_simplifying_keeps_the_value_and_the_text_reads_back():
    rng = random.Random(0)
    for _ in range(400):
        expr, compute = drawn(rng, rng.randint(1, 4))
        read = parse(str(expr), POINT)
        for values in [some_values(rng) for _ in range(8)]:
            wanted = compute(values)
            assert expr.evaluate(values) == read.evaluate(values) == wanted, expr
            assert expr.with_sizes({"n": values["n"]}).replaced({"i[1]": values["i[1]"]}).evaluate(values) == wanted
            assert wanted >= 0 or not is_never_negative(expr), expr
            assert not wanted % (expr.multiple or 1), expr


SHAPES = [(M, 12, 64), (M, 768), (12 * M, 64), (M, 3, 4, 2, 32), (768 * M,)], [(M, N, 8), (M * N, 8), (M, 8 * N)]


@pytest.mark.parametrize(
    ("shape", "source"), [pair for own in SHAPES for pair in itertools.permutations(own, 2)], ids=str
)
def test_a_reshape_of_a_dense_array_moves_no_address(shape, source):
    offset = flat(point_in(shape), dense_strides(shape))
    assert flat(unflat(offset, source), dense_strides(source)) == offset


def test_division_drops_what_cannot_carry():
    head, lane = index("head", 9), index("lane", 64)
    assert (64 * head + lane) // 192 == head // 3
    assert ((64 * head + lane) % 192).split(lane) == (Expr.of(1), 64 * (head % 3))
    assert (lane % 32).split(lane) is None
    assert math.prod([M, N + 1, 4]) // (4 * N + 4) == M


@pytest.mark.parametrize("text", ["n +", "n / 2", "f(n)", "i[4]", "n // 0", "1.5", "n ** 9", "\0", "n+" * 1500 + "n"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is no index expression"):
        parse(text, POINT)

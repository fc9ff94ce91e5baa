"""Indices as sums of scaled values, for addressing, alignment and alias questions."""

from __future__ import annotations

import math

import attrs

from pyir.ir import I64, Op, Trait, Value

_DEPTH = 10  # bounds the work on long chains and on shared subexpressions
_MULTIPLE_OF_ZERO = 1 << 62


@attrs.frozen
class Linear:
    """`offset + sum(factor * value)`."""

    terms: dict[Value, int]
    offset: int = 0

    def plus(self, other: Linear) -> Linear:
        terms = dict(self.terms)
        for value, factor in other.terms.items():
            terms[value] = terms.get(value, 0) + factor
        return Linear({value: factor for value, factor in terms.items() if factor}, self.offset + other.offset)

    def times(self, scale: int) -> Linear:
        return Linear({value: f * scale for value, f in self.terms.items() if scale}, self.offset * scale)


def _weighted_operands(op: Op) -> list[tuple[Value, int]] | None:
    """The result as a sum of operands times constants, if it is one."""
    if op.has(Trait.SUM):
        return [(operand, 1) for operand in op.operands]
    if op.has(Trait.DIFFERENCE):
        return [(op.operands[0], 1), (op.operands[1], -1)]
    if op.has(Trait.PRODUCT):
        for scaled, scale in (op.operands, op.operands[::-1]):
            if scale.constant is not None:
                return [(scaled, int(scale.constant.value))]
    if op.has(Trait.LEFT_SHIFT):
        shift = op.operands[1].constant
        if shift is not None and 0 <= shift.value < shift.type.element.bits:
            return [(op.operands[0], 1 << int(shift.value))]
    return None


def _is_widening(op: Op) -> bool:
    if not op.has(Trait.CONVERSION):
        return False
    source, result = op.operands[0].type.element, op.result.type.element
    return source.is_signed and result.is_signed and source.bits < result.bits


def linear_form(value: Value, *, exact: bool = False, depth: int = _DEPTH) -> Linear:
    """An integer scalar as a sum, true modulo 2^bits. With `exact` it is true modulo 2^64, whatever the type."""
    if (constant := value.constant) is not None:
        return Linear({}, int(constant.value))
    op = value.op
    if op is None or depth == 0:
        return Linear({value: 1})
    if _is_widening(op):
        return linear_form(op.operands[0], exact=True, depth=depth - 1)
    may_wrap = value.type is not I64 and not op.attrs.get("no_overflow")
    weighted = None if exact and may_wrap else _weighted_operands(op)
    if weighted is None:
        return Linear({value: 1})
    total = Linear({})
    for operand, weight in weighted:
        total = total.plus(linear_form(operand, exact=exact, depth=depth - 1).times(weight))
    return total


def summands(value: Value, depth: int = _DEPTH) -> list[Value]:
    """Values whose sum, each sign-extended to 64 bits, is `value`."""
    op = value.op
    if op is None or depth == 0:
        return [value]
    if _is_widening(op) or (op.has(Trait.SUM) and (value.type is I64 or op.attrs.get("no_overflow"))):
        return [part for operand in op.operands for part in summands(operand, depth - 1)]
    return [value]


def known_multiple(value: Value, depth: int = _DEPTH) -> int:
    """The largest power of two that provably divides an integer scalar."""
    form = linear_form(value, depth=depth)
    parts = [factor * _leaf_multiple(leaf, depth // 2) for leaf, factor in form.terms.items()]
    return math.gcd(_MULTIPLE_OF_ZERO, form.offset, *parts)


def _leaf_multiple(value: Value, depth: int) -> int:
    op, region = value.op, value.region
    if depth == 0 or region is None:
        return 1
    if op is None:
        loop = region.owner
        if loop is None or not loop.has(Trait.LOOP) or value is not region.args[0]:
            return 1
        return math.gcd(known_multiple(loop.operands[0], depth), known_multiple(loop.operands[2], depth))
    if op.has(Trait.PRODUCT):
        return math.prod(known_multiple(operand, depth) for operand in op.operands)
    # An exact form stops at arithmetic that may wrap, but wrapping keeps the low bits.
    return known_multiple(value, depth) if _weighted_operands(op) else 1

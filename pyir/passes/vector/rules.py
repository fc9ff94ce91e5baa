"""Simplifications of vectors. Each keeps every result bit for bit."""

# `REGISTER_RULE` is a rule or a decorator, by its text, which no annotation can say.
# mypy: allow-untyped-decorators

from __future__ import annotations

from collections.abc import Sequence

from pyir.helpers import IRBuilder
from pyir.index import Interval
from pyir.ir import I32, Op, Value, VectorType
from pyir.ops.runs import lanes_of
from pyir.passes.rewrite import RuleBuilder
from pyir.passes.simplify import REGISTER_RULE


@REGISTER_RULE("vector.extract(vector.pack(*lanes), index=i)")
def extract_packed(b: IRBuilder, lanes: Sequence[Value], i: int) -> Value:
    return lanes[i]


@REGISTER_RULE("vector.extract(v, index=i)", where=lambda v: v.op and v.op.name == "vector.insert")
def extract_inserted(b: IRBuilder, v: Value, i: int) -> Value:
    while v.op is not None and v.op.name == "vector.insert":
        if v.op.attrs["index"] == i:
            return v.op.operands[1]
        v = v.op.operands[0]
    return b.vec_extract(v, i)


@REGISTER_RULE("vector.extract(vector.shuffle(*sources, lanes=lanes), index=i)")
def extract_shuffled(b: IRBuilder, sources: Sequence[Value], lanes: Sequence[int], i: int) -> Value:
    assert isinstance(sources[0].type, VectorType)
    source, lane = divmod(lanes[i], sources[0].type.count)
    return b.vec_extract(sources[source], lane)


@REGISTER_RULE("vector.pack(vector.extract(v, index=0), *_)")
def repack(b: IRBuilder, v: Value, op: Op) -> Value | None:
    sources = [lane.op for lane in op.operands]
    in_order = all(
        source and source.name == "vector.extract" and source.operands[0] is v and source.attrs["index"] == lane
        for lane, source in enumerate(sources)
    )
    return v if in_order and v.type == op.result.type else None


def _less_constant(value: Value) -> tuple[Value, int]:
    op = value.op
    if op is not None and op.name == "arith.add" and (constant := op.operands[1].constant) is not None:
        return op.operands[0], int(constant.value)
    return value, 0


def _compare_steps(b: RuleBuilder, op: Op, position: int) -> Value | None:
    """x + c < y is c < y - x. The constants then go into the instructions, and no register holds a sum."""
    sums, bounds = ([scalar for scalar, _ in lanes_of(op.operands[i])] for i in (position, 1 - position))
    starts, steps = zip(*map(_less_constant, sums), strict=True)
    x, y = starts[0], bounds[0]
    if x.type is not I32 or set(starts) != {x} or set(bounds) != {y} or len(set(steps)) == 1 or min(steps) < 0:
        return None
    if (known := b.ranges.of(x)) is None or known not in Interval(0, 2**31 - 1 - max(steps)):
        return None
    sides = [b.vec_pack([b.const(step, I32) for step in steps]), b.vec_pack([b.smax(y, -1) - x] * len(steps))]
    result: Value = b.cmp(*(sides[::-1] if position else sides), pred=op.attrs["pred"])
    return result


@REGISTER_RULE("arith.cmp(vector.pack(*_), vector.pack(*_))")
def compare_steps(b: RuleBuilder, op: Op) -> Value | None:
    first = _compare_steps(b, op, 0)
    return _compare_steps(b, op, 1) if first is None else first

"""The built-in simplifications. Each keeps every result bit for bit."""

# `REGISTER_RULE` is a rule or a decorator, by its text, which no annotation can say.
# mypy: allow-untyped-decorators

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pyir.helpers import IRBuilder
from pyir.ir import I1, Constant, Op, Region, ScalarType, Trait, Value, VectorType
from pyir.ops.cast import is_widened_f16
from pyir.passes.analysis import constant_indices
from pyir.passes.rewrite import ERASE, Rewrite, rule

_ALGEBRA = """
    add(x, 0) -> x
    sub(x, 0) -> x
    sub(x, x) -> 0
    mul(x, 1) -> x
    mul(x, 0) -> 0
    div(x, 1) -> x
    mod(x, 1) -> 0
    add(add(x, A), B, no_overflow=False) -> add(x, add(A, B))
    mul(mul(x, A), B, no_overflow=False) -> mul(x, mul(A, B))
    sub(add(x, y), y) -> x
    add(sub(x, y), y) -> x
    shl(x, 0) -> x
    lshr(x, 0) -> x
    ashr(x, 0) -> x
    land(x, 0) -> 0
    land(x, -1) -> x
    land(x, x) -> x
    lor(x, 0) -> x
    lor(x, -1) -> -1
    lor(x, x) -> x
    xor(x, 0) -> x
    xor(x, x) -> 0
    lnot(lnot(x)) -> x
    smax(x, x) -> x
    smin(x, x) -> x
    select(True, x, _) -> x
    select(False, _, y) -> y
    select(_, x, x) -> x
    select(lnot(c), x, y) -> select(c, y, x)
    fadd(x, -0.0) -> x
    fsub(x, 0.0) -> x
    fmul(x, 1.0) -> x
    fdiv(x, 1.0) -> x
    fneg(fneg(x)) -> x
    fabs(fneg(x)) -> fabs(x)
    fabs(fabs(x)) -> fabs(x)
    gpu.wave_uniform(C) -> C
    memref.load(p, i, True, _, type=t, align=a) -> memref.load(p, i, type=t, align=a)
    memref.store(p, i, v, True, align=a, any_wins=w) -> memref.store(p, i, v, align=a, any_wins=w)
"""
RULES: list[Rewrite] = [rule(line.strip()) for line in _ALGEBRA.strip().splitlines()]


def REGISTER_RULE(text: str, *, where: Any = None) -> Any:
    """Like `rule`, and the `fold` pass applies it from now on."""

    def register(rewrite: Rewrite) -> Rewrite:
        RULES.append(rewrite)
        return rewrite

    made = rule(text, where=where)
    return register(made) if isinstance(made, Rewrite) else lambda function: register(made(function))


def _holds_every(wide: ScalarType, narrow: ScalarType) -> bool:
    return wide.is_float == narrow.is_float and wide.bits > narrow.bits and narrow is not I1


REGISTER_RULE("arith.cast(x) -> x", where=lambda x, op: x.type == op.result.type)
REGISTER_RULE("arith.bitcast(x) -> x", where=lambda x, op: x.type == op.result.type)
REGISTER_RULE("arith.bitcast(arith.bitcast(x), to=t) -> arith.bitcast(x, to=t)")
REGISTER_RULE(
    "arith.cast(arith.cast(x, to=wide), to=back) -> x",
    where=lambda x, wide, back: back is x.type.element and not back.is_float and _holds_every(wide, back),
)


@REGISTER_RULE("cmp(x, x, pred=p)")
def compare_with_itself(b: IRBuilder, p: str) -> bool:
    return p in ("eq", "le", "ge")


@REGISTER_RULE("fdiv(x, C)")
def divide_by_power_of_two(b: IRBuilder, x: Value, C: Value) -> Value | None:
    assert C.constant is not None
    divisor = C.constant.value
    is_power = 2.0**-14 <= abs(divisor) <= 2.0**14 and abs(math.frexp(divisor)[0]) == 0.5
    return x * (1 / divisor) if is_power else None


@REGISTER_RULE("fadd(fmul(x, y), z)", where=lambda x, y: all(map(is_widened_f16, (x, y))))
def contract_exact_product(b: IRBuilder, x: Value, y: Value, z: Value) -> Any:
    """f32 holds every product of two f16 values, so there is no rounding to lose."""
    return b.fma(x, y, z)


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


@REGISTER_RULE("memref.load(_, _, False, *rest)")
def load_nowhere(b: IRBuilder, rest: Sequence[Value | None]) -> Value | int:
    return 0 if rest[0] is None else rest[0]


@REGISTER_RULE("memref.store(_, _, _, False)")
def store_nowhere(b: IRBuilder) -> Any:
    return ERASE


def _inline(region: Region, before: Op) -> Sequence[Value] | None:
    """Move a region's ops out in front of its owner, unless it ends the thread."""
    if region.exits:
        return None
    yielded = region.yielded
    for op in region:
        if not op.has(Trait.YIELD):
            op.move_before(before)
    return yielded


@REGISTER_RULE("scf.if(C)")
def known_branch(b: IRBuilder, C: Value, op: Op) -> Sequence[Value] | None:
    return _inline(op.regions[0 if C.constant == Constant(I1, 1) else 1], op)


@REGISTER_RULE("scf.for(LOWER, UPPER, STEP, *initial)")
def short_loop(b: IRBuilder, LOWER: Value, initial: Sequence[Value], op: Op) -> Sequence[Value] | None:
    """A loop of no trips is its initial values, and one of a single trip is its body."""
    indices, body = constant_indices(op), op.regions[0]
    if indices is None or indices[1:] or body.exits:
        return None
    if not indices:
        return initial
    for arg, value in zip(body.args, [LOWER, *initial], strict=True):
        arg.replace_uses(value)
    return _inline(body, op)

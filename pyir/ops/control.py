"""Structured control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyir.ir import I1, Array, Constant, DataType, DeduceError, Op, Target, Trait, Type, Value
from pyir.ir.constant import as_bits
from pyir.ops.elementwise import data_type
from pyir.ops.values import choose
from pyir.registry import DATA, INDEX, REGISTER_OP, Arg, Attr, Emitter, LLVMValue, Machine, same_type


@REGISTER_OP(
    "scf.yield",
    category="Control",
    args=[Arg("values", "The region's results", DATA, variadic=True)],
    pure=True,
    traits=[Trait.YIELD],
)
def yield_(*values: Type) -> None:
    """End a region, giving its values to the enclosing op. Without values it may be left out."""


@REGISTER_OP("gpu.return", category="Control", traits=[Trait.EXIT], method="ret")
def return_() -> None:
    """End this thread."""


return_.evaluate(lambda sim: sim.exit())
return_.lower(lambda llvm: llvm.statement("ret void"))


@REGISTER_OP(
    "scf.if",
    category="Control",
    args=[Arg("cond", "Chooses the region", I1)],
    attrs=[Attr("types", tuple, (), "The types that both regions yield")],
    regions=["then", "else"],
    pure=True,
    traits=[Trait.BRANCH],
)
def if_(cond: Type, *, types: tuple[Type, ...]) -> tuple[Type, ...]:
    """Run one of two regions. Its effects are those of the ops inside."""
    if not all(isinstance(type, DataType) for type in types):
        raise DeduceError(f"a branch can give only scalars and vectors, got {types}")
    return types


def _unreached(results: Sequence[Value]) -> list[Array]:
    return [Constant.of(0, result.type).array() for result in results]


@if_.evaluate
def _(sim: Machine, cond: Array, *, types: tuple[Type, ...]) -> Sequence[Array]:
    op = sim.op
    taken, other = sim.run(op.regions[0], (), cond), sim.run(op.regions[1], (), ~cond)
    if taken is None or other is None:
        return taken or other or _unreached(op.results)
    return [choose(cond, a, b) for a, b in zip(taken, other, strict=True)]


@if_.lower
def _(llvm: Emitter, cond: LLVMValue, *, types: tuple[Type, ...]) -> Sequence[LLVMValue]:
    regions, labels, after = llvm.op.regions, (llvm.label(), llvm.label()), llvm.label()
    conditions = (cond, llvm.emit(I1, f"xor {cond}, true"))
    members = [llvm.members_where(c, llvm.members, r) for c, r in zip(conditions, regions, strict=True)]
    llvm.statement(f"br {cond}, label %{labels[0]}, label %{labels[1]}")
    arrivals = []
    for region, label, lanes in zip(regions, labels, members, strict=True):
        llvm.begin(label)
        yielded = llvm.region(region, (), lanes)
        if yielded is not None:
            arrivals.append((yielded, llvm.block))
            llvm.statement(f"br label %{after}")
    llvm.begin(after)
    if not arrivals:
        return [LLVMValue(type, "poison") for type in types]
    return [
        llvm.phi(llvm.fresh(type), [(values[i], block) for values, block in arrivals], after)
        for i, type in enumerate(types)
    ]


@REGISTER_OP(
    "scf.for",
    category="Control",
    args=[
        Arg("lower", "The first index", INDEX),
        Arg("upper", "The loop ends before this index", INDEX),
        Arg("step", "A positive step", INDEX),
        Arg("initial", "The first value of each carried variable", DATA, variadic=True),
    ],
    regions=["do"],
    pure=True,
    traits=[Trait.LOOP, Trait.BY_VALUE],
)
def for_(lower: Type, upper: Type, step: Type, *initial: Type) -> tuple[Type, ...]:
    """A counted loop that gives the last values of its carried variables. The index never overflows."""
    same_type(lower, upper, step)
    return initial


@for_.region_args
def _(op: Op) -> list[Type]:
    return [op.operands[0].type, *[result.type for result in op.results]]


@for_.verify
def _(op: Op, target: Target | None) -> None:
    step = op.operands[2].constant
    if step is not None and step.value <= 0:
        raise DeduceError(f"the step must be positive, got {step.value}")


@for_.evaluate
def _(sim: Machine, lower: Array, upper: Array, step: Array, *carried: Array) -> Sequence[Array]:
    body = sim.op.regions[0]
    sim.report(step <= 0, "the step must be positive, got {}", step)
    span = as_bits(upper - lower)
    trips = np.where((lower < upper) & (step > 0), (span - 1) // np.maximum(as_bits(step), 1) + 1, 0)
    longest = int(np.where(sim.active, trips, 0).max())
    sim.expect_trips(longest, body)
    index = lower
    for trip in range(longest):
        running = trips > trip
        yielded = sim.run(body, (index, *carried), running)
        if yielded is None:
            break
        everywhere = running.all()
        carried = tuple(
            new if everywhere else choose(running, new, old) for new, old in zip(yielded, carried, strict=True)
        )
        index = index + step
    return carried


@for_.lower
def _(llvm: Emitter, lower: LLVMValue, upper: LLVMValue, step: LLVMValue, *initial: LLVMValue) -> Any:
    op, body, type = llvm.op, llvm.op.regions[0], data_type(lower)
    ahead, forward = llvm.emit(I1, f"icmp slt {lower}, {upper.ref}"), llvm.emit(I1, f"icmp sgt {step}, 0")
    enters = llvm.emit(I1, f"and {ahead}, {forward.ref}")
    entering = llvm.members_where(enters, llvm.members, body)
    before, head, after = llvm.block, llvm.label(), llvm.label()
    llvm.statement(f"br {enters}, label %{head}, label %{after}")

    llvm.begin(head)
    first = [entering, lower, *initial]
    members, index, *carried = variables = [llvm.fresh(value.type) for value in first]
    yielded = llvm.region(body, (index, *carried), members)
    following: list[LLVMValue] = []
    if yielded is not None:
        if _index_fits(op, type):
            advanced = llvm.emit(type, f"add nsw {index}, {step.ref}")
            again = llvm.emit(I1, f"icmp slt {advanced}, {upper.ref}")
        else:  # test the distance left, since the next index may wrap
            advanced, left = llvm.emit(type, f"add {index}, {step.ref}"), llvm.emit(type, f"sub {upper}, {index.ref}")
            again = llvm.emit(I1, f"icmp ugt {left}, {step.ref}")
        following = [llvm.members_where(again, members, body), advanced, *yielded]
        llvm.statement(f"br {again}, label %{head}, label %{after}")
    latch = llvm.block

    def incoming(position: int) -> list[tuple[LLVMValue, str]]:
        return [(first[position], before), *[(value, latch) for value in following[position : position + 1]]]

    for position, variable in enumerate(variables):
        llvm.phi(variable, incoming(position), head)
    llvm.begin(after)
    return [llvm.phi(llvm.fresh(value.type), incoming(i), after) for i, value in enumerate(initial, start=2)]


def _index_fits(loop: Op, type: DataType) -> bool:
    """Whether stepping from below the upper bound provably stays inside the index type."""
    upper, step = loop.operands[1].constant, loop.operands[2].constant
    largest = (1 << type.element.bits - 1) - 1
    return step is not None and (largest if upper is None else upper.value) - 1 + step.value <= largest

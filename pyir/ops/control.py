"""Structured control flow."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pyir.ir import I1, Array, Constant, DataType, DeduceError, Op, Region, Trait, Type, Value
from pyir.ir.constant import as_bits
from pyir.ir.interfaces import BranchLike, Exit, LoopLike, Yield
from pyir.ops.elementwise import data_type
from pyir.ops.values import choose
from pyir.registry import INDEX, REGISTER_OP, VALUE, Arg, Attr, Body, Emitter, LLVMValue, Machine, same_type
from pyir.targets import Target

INITIAL = Arg("initial", "The first value of each carried variable", VALUE, variadic=True)
_TRIPS_BETWEEN_LOOKS = 256  # for a loop that cannot end


@REGISTER_OP(
    "scf.yield",
    category="Control",
    args=[Arg("values", "The region's results", variadic=True)],
    pure=True,
)
def yield_(*values: Type) -> None:
    """End a region, giving its values to the enclosing op. Without values it may be left out."""


yield_.implements(Yield)


@REGISTER_OP("gpu.return", category="Control", method="ret")
def return_() -> None:
    """End this thread."""


return_.implements(Exit)
return_.evaluate(lambda sim: sim.exit())
return_.lower(lambda llvm: llvm.statement("ret void"))


@REGISTER_OP(
    "scf.if",
    category="Control",
    args=[Arg("cond", "Chooses the region", I1)],
    attrs=[Attr("types", tuple, (), "The types that both regions yield")],
    regions=[Body("then", optional=True), Body("else", optional=True)],
    pure=True,
)
def if_(cond: Type, *, types: tuple[Type, ...]) -> tuple[Type, ...]:
    """Run one of two regions. Its effects are those of the ops inside."""
    if not all(isinstance(type, Type) and VALUE.accepts(type) for type in types):
        raise DeduceError(f"a branch can give only scalars, vectors and values with parts, got {types}")
    return types


@if_.implements
class _If(BranchLike):
    def chosen(self) -> Region | None:
        cond = self.op.operands[0].constant
        return None if cond is None else self.op.regions[0 if cond.bits else 1]

    def attrs_for(self, types: tuple[Type, ...]) -> Mapping[str, Any] | None:
        return {"types": types} if "types" in self.op.attrs else None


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
        INITIAL,
    ],
    regions=[Body("do", args=lambda lower, upper, step, *initial: (lower, *initial), optional=True)],
    pure=True,
    traits=[Trait.BY_VALUE],
)
def for_(lower: Type, upper: Type, step: Type, *initial: Type) -> tuple[Type, ...]:
    """A counted loop that gives the last values of its carried variables. The index never overflows."""
    same_type(lower, upper, step)
    return initial


@for_.implements
class _For(LoopLike):
    def initial(self) -> Sequence[Value]:
        return self.op.operands[3:]

    def bounds(self) -> tuple[Value, Value, Value]:
        lower, upper, step = self.op.operands[:3]
        return lower, upper, step


@for_.verify
def _(op: Op, target: Target | None) -> None:
    step = op.operands[2].constant
    if step is not None and step.value <= 0:
        raise DeduceError(f"the step must be positive, got {step.value}")


def _updated(running: Array, new: Sequence[Array], old: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(new if running.all() else [choose(running, x, y) for x, y in zip(new, old, strict=True)])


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
        carried = _updated(running, yielded, carried)
        index = index + step
    return carried


@for_.lower
def _(llvm: Emitter, lower: LLVMValue, upper: LLVMValue, step: LLVMValue, *initial: LLVMValue) -> Any:
    op, body, type = llvm.op, llvm.op.regions[0], data_type(lower)
    ahead, forward = llvm.emit(I1, f"icmp slt {lower}, {upper.ref}"), llvm.emit(I1, f"icmp sgt {step}, 0")
    enters = llvm.emit(I1, f"and {ahead}, {forward.ref}")

    def trip(variables: Sequence[LLVMValue], members: LLVMValue) -> Sequence[LLVMValue] | None:
        index, yielded = variables[0], llvm.region(body, variables, members)
        if yielded is None:
            return None
        if _index_fits(op, type):
            advanced = llvm.emit(type, f"add nsw {index}, {step.ref}")
            again = llvm.emit(I1, f"icmp slt {advanced}, {upper.ref}")
        else:  # test the distance left, since the next index may wrap
            advanced, left = llvm.emit(type, f"add {index}, {step.ref}"), llvm.emit(type, f"sub {upper}, {index.ref}")
            again = llvm.emit(I1, f"icmp ugt {left}, {step.ref}")
        return [again, advanced, *yielded]

    return _lower_loop(llvm, enters, [lower, *initial], trip)


def _lower_loop(
    llvm: Emitter,
    enters: LLVMValue,
    first: Sequence[LLVMValue],
    trip: Callable[[Sequence[LLVMValue], LLVMValue], Sequence[LLVMValue] | None],
) -> list[LLVMValue]:
    """`trip(variables, members)` writes one trip, and gives whether another follows and the next values."""
    body, result_count = llvm.op.regions[0], len(llvm.op.results)
    first = [llvm.members_where(enters, llvm.members, body), *first]
    before, head, after = llvm.block, llvm.label(), llvm.label()
    llvm.statement(f"br {enters}, label %{head}, label %{after}")

    llvm.begin(head)
    variables = [llvm.fresh(value.type) for value in first]
    incoming = [[(value, before)] for value in first]
    if (ending := trip(variables[1:], variables[0])) is not None:
        again, *following = ending
        following.insert(0, llvm.members_where(again, variables[0], body))
        llvm.statement(f"br {again}, label %{head}, label %{after}")
        for edges, value in zip(incoming, following, strict=True):
            edges.append((value, llvm.block))
    for variable, edges in zip(variables, incoming, strict=True):
        llvm.phi(variable, edges, head)
    llvm.begin(after)
    return [llvm.phi(llvm.fresh(edges[0][0].type), edges, after) for edges in incoming[len(first) - result_count :]]


def _index_fits(loop: Op, type: DataType) -> bool:
    """Whether stepping from below the upper bound provably stays inside the index type."""
    upper, step = loop.operands[1].constant, loop.operands[2].constant
    largest = (1 << type.element.bits - 1) - 1
    return step is not None and (largest if upper is None else upper.value) - 1 + step.value <= largest


@REGISTER_OP(
    "scf.while",
    category="Control",
    args=[INITIAL],
    regions=[Body("do", args=lambda *initial: initial, yields=lambda *initial: (I1, *initial))],
    pure=True,
)
def while_(*initial: Type) -> tuple[Type, ...]:
    """A loop whose body yields whether to run again, and then its variables. It gives their last values."""
    return initial


@while_.implements
class _While(LoopLike):
    def initial(self) -> Sequence[Value]:
        return self.op.operands

    def bounds(self) -> None:
        return None


def _is_stuck(body: Region, active: Array, before: Sequence[Array], after: Sequence[Array]) -> bool:
    """Whether a trip has changed no variable of an active thread, and cannot have changed memory."""
    if any(op.definition.effects.writes or op.definition.effects.unknown for op in body.walk()):
        return False
    return all((as_bits(choose(active, x, y)) == as_bits(y)).all() for x, y in zip(before, after, strict=True))


@while_.evaluate
def _(sim: Machine, *carried: Array) -> Sequence[Array]:
    body, running = sim.op.regions[0], np.ones((1, 1), np.bool_)
    for trip in itertools.count(1):
        if (yielded := sim.run(body, carried, running)) is None:
            break
        before, carried = (running, *carried), _updated(running, yielded[1:], carried)
        running = running & yielded[0]
        if trip % _TRIPS_BETWEEN_LOOKS == 0 and _is_stuck(body, sim.active, before, (running, *carried)):
            sim.report(running, "this spin cannot end: a trip changes nothing; wait for other threads with atomic_load")
    return carried


@while_.lower
def _(llvm: Emitter, *initial: LLVMValue) -> Any:
    body = llvm.op.regions[0]

    def trip(variables: Sequence[LLVMValue], members: LLVMValue) -> Sequence[LLVMValue] | None:
        yielded = llvm.region(body, variables, members)
        return yielded and [llvm.trip_condition(yielded[0], body), *yielded[1:]]

    return _lower_loop(llvm, llvm.constant(1, I1), initial, trip)

"""The interval in which each integer lies, in every lane of every thread that computes it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs

from pyir.index import Interval
from pyir.ir import DataType, Error, Kernel, Op, PassError, Type, Value
from pyir.ir.interfaces import Affine, LoopLike
from pyir.passes.analysis.dataflow import Dataflow
from pyir.registry.builder import blamed
from pyir.registry.definition import hook_failure
from pyir.targets import Target


@functools.lru_cache(maxsize=256)
def full_range(type: Type) -> Interval | None:
    """All that an integer or i1 type holds; None for other types."""
    if not isinstance(type, DataType) or type.element.is_float:
        return None
    count = 1 << type.element.bits
    return Interval(-count // 2, count // 2 - 1) if type.element.is_signed else Interval(0, count - 1)


@attrs.define
class _Site:
    op: Op
    kernel: Kernel
    target: Target | None


def bounds_of(op: Op, kernel: Kernel, target: Target | None, operands: Sequence[Interval | None]) -> Interval | None:
    """The interval of an op's one result, given those of its operands. What may wrap can be anything."""
    full, hook = full_range(op.result.type), op.definition.hooks.get("bounds")
    if full is None or hook is None:
        constant = full and op.result.constant
        return Interval.of(int(constant.value)) if constant else full
    try:
        found = hook(_Site(op, kernel, target), *op.spread(operands), **op.attrs)
    except Error as error:
        raise blamed(error, op.name, op.location) from error.__cause__
    except Exception as error:
        raise PassError(f"{op.name}: {hook_failure('its bounds hook', error)}", op.location) from error
    if found is not None and not (isinstance(found, Interval) and found.low <= found.high):
        message = f"{op.name}: its bounds hook must give an Interval that is not empty, or None, got {found!r}"
        raise PassError(message, op.location)
    return found if found is not None and found in full else full


def _inputs(value: Value) -> Sequence[Value] | None:
    """The values from whose ranges that of `value` follows; None if it comes through a loop or a branch."""
    if full_range(value.type) is None:
        return ()
    if value.op is not None:
        return None if value.op.regions else value.op.operands if "bounds" in value.op.definition.hooks else ()
    loop = LoopLike.of(value.region.owner if value.region else None)
    if loop is None:
        return ()
    if value is loop.index:
        return [bound for bound in loop.bounds() or () if isinstance(bound, Value)]
    return () if _is_counter(value, loop) else None


def _is_counter(value: Value, loop: LoopLike) -> bool:
    """Whether each trip adds a constant to this carried variable. It may then wrap, and so be anything."""
    following = [source for flow in loop.flows() if flow.arg is value for source in flow.yielded]
    step = Affine.of(following[0].op) if len(following) == 1 else None
    terms = step.terms() if step is not None and step.may_wrap() else None
    return [term for term in terms or () if term[0].constant is None] == [(value, 1)]


class RangeAnalysis(Dataflow[Interval | None]):
    """`of(value)` is an `Interval` for an integer or an i1, or a vector of them, and None for other values."""

    is_lazy = True  # most questions are about a few indices, which no loop carries

    def __init__(self, kernel: Kernel, target: Target | None = None) -> None:
        self.target = target
        super().__init__(kernel)

    def of(self, value: Value) -> Interval | None:
        """It also answers for values that were made since the last question."""
        facts, pending = self.facts, [value]
        while pending:
            if (last := pending[-1]) in facts:
                pending.pop()
            elif (inputs := _inputs(last)) is None:
                self.solve()
                facts.setdefault(last, full_range(last.type))
            elif missing := [source for source in inputs if source not in facts]:
                pending += missing
            else:
                facts[last] = self.argument(last) if last.op is None else self._result(last.op, last)
        return facts[value]

    def _result(self, op: Op, result: Value) -> Interval | None:
        if len(op.results) > 1:
            return full_range(result.type)
        return bounds_of(op, self.kernel, self.target, [self.facts.get(operand) for operand in op.operands])

    def argument(self, value: Value) -> Interval | None:
        loop = LoopLike.of(value.region.owner if value.region else None)
        if loop is None or value is not loop.index or (bounds := loop.bounds()) is None:
            return full_range(value.type)
        if indices := loop.constant_indices():
            return Interval(indices[0], indices[-1])
        lower, upper = (Interval.of(b) if isinstance(b, int) else self.facts[b] for b in bounds[:2])
        return lower and upper and Interval(lower.low, max(lower.low, upper.high - 1))

    def transfer(self, op: Op) -> Sequence[Interval | None]:
        return [self._result(op, result) for result in op.results]

    def join(self, first: Interval | None, second: Interval | None) -> Interval | None:
        return first and second and first.hull(second)

    def widen(self, value: Value, old: Interval | None, joined: Interval | None) -> Interval | None:
        full = full_range(value.type)
        assert full is not None and old is not None and joined is not None
        return Interval(
            full.low if joined.low < old.low else old.low, full.high if joined.high > old.high else old.high
        )

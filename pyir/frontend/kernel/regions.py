"""Traces Python code into a branch or a loop, and passes on the variables that it changes.

A variable that cannot be passed on loses its value. That is an error only if it is read again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import attrs

from pyir.frontend.kernel.builder import traced
from pyir.frontend.kernel.forms import ANYTHING, Form, Mismatch, Same, Stored, form_of
from pyir.frontend.kernel.state import State, Unbound, Variable
from pyir.helpers.control import CountedLoop, WhileLoop
from pyir.ir import I1, Op, Region, Trait, UsageError, Value, unchecked
from pyir.ir.interfaces import BranchLike
from pyir.ir.location import caller_location
from pyir.ops import control
from pyir.passes.analysis.effects import is_pinned
from pyir.registry.builder import discard_after

Truth = bool | Value
Bounds = tuple[Value, Value, Value]


@attrs.frozen
class Jumping:
    """How a branch learns that a side has jumped, so that no statement up to the jump's end reads what it leaves.

    A variable that only the other side can give is passed on, and listed in `partial` to lose its value there.
    """

    flag: Variable
    partial: list[tuple[Variable, Unbound]]


def branch(
    condition: Value, state: State, sides: Sequence[Callable[[], object]], jumping: Jumping | None = None
) -> None:
    """Trace `sides` into the regions of an `scf.if`."""
    b, before = traced(), state.read()
    op = b.create(control.if_, [condition])
    ends, jumped = [], []
    for region, side in zip(op.regions, sides, strict=True):
        with b.inside(region), b.under_run_time_control():
            side()
        state.require_unchanged("condition")
        is_closed = region.exits or region.terminator is not None  # by the builder's own return or break
        ends.append([ANYTHING] * len(before) if is_closed else state.read())
        jumped.append(jumping is not None and jumping.flag.get() is True)
        state.write(before)

    passed = []
    for variable, *pair in zip(state.variables, *ends, strict=True):
        form = _common_form(pair)
        if isinstance(form, Unbound) and jumping and sum(jumped) == 1 and not isinstance(pair[jumped[0]], Unbound):
            jumping.partial.append((variable, form))
            pair[jumped[1]] = ANYTHING
            form = _common_form(pair)
        if isinstance(form, Unbound):
            variable.set(form)
        else:
            passed.append((variable, form, pair))
    _pass_on(op, passed)


def _common_form(pair: Sequence[Any]) -> Form | Unbound:
    then, other = pair
    if then is ANYTHING or other is ANYTHING:
        only = other if then is ANYTHING else then
        return only if isinstance(only, Unbound) else form_of(only, outside=traced().region)
    where = f"the run-time condition on line {caller_location().line}"
    if unbound := [end for end in pair if isinstance(end, Unbound)]:
        one_sided = Unbound(
            f"only one side of {where} assigns it; give it a value before" if len(unbound) == 1 else None
        )
        return next((end for end in unbound if end.reason), one_sided)
    try:
        return Same(then).widened(other)
    except Mismatch as mismatch:
        return Unbound("it is {} on one side of {where}, and {} on the other".format(*mismatch.args, where=where))


def _pass_on(op: Op, passed: Sequence[tuple[Variable, Form, Sequence[Any]]]) -> None:
    b, yields = traced(), []
    for side, region in enumerate(op.regions):
        if not (region.exits or region.terminator):
            with b.inside(region):
                yields.append(
                    b.create(control.yield_, [v for _, form, pair in passed for v in form.values(pair[side])])
                )
    flows = BranchLike.of(op)
    assert flows is not None
    results = list(flows.add_flows(yields[0].operands if yields else ()))
    if len(yields) == 2:  # true on one side and false on the other is the condition itself, or its opposite
        for place, (then, other) in enumerate(zip(yields[0].operands, yields[1].operands, strict=True)):
            if then.type is I1 and then.constant and other.constant and then.constant != other.constant:
                results[place] = op.operands[0] if then.constant.bits else ~op.operands[0]
    values = iter(results)
    for variable, form, _ in passed:
        variable.set(form.filled(values))


def loop(bounds: Bounds | None, state: State, assigned: Collection[Variable], trip: Callable[..., Truth]) -> None:
    """Trace `trip(index)` into a counted loop, or without bounds `trip()` into a while. It gives whether to leave.

    Which variables change, and into what, shows only afterwards. So the body is traced again until the forms that it
    began with are right. The first guess, that only run-time values in `assigned` change, often is.
    """
    b, before = traced(), state.read()
    forms = [
        content if isinstance(content, Unbound) else form_of(content) if variable in assigned else Same(content)
        for variable, content in zip(state.variables, before, strict=True)
    ]
    previous = b.region.last
    while True:
        initial = [
            (variable.name if variable.name.isidentifier() else "carried", value)
            for variable, form, content in zip(state.variables, forms, before, strict=True)
            for value in _values([form], [content])
        ]
        built: CountedLoop | WhileLoop = b.scf_while(initial) if bounds is None else b.scf_for_iter(*bounds, initial)
        try:
            with built:
                state.write(_filled(forms, built.carried))
                with b.under_run_time_control():
                    leaves = trip(*built.op.regions[0].args[: bounds is not None])
                state.require_unchanged("loop")
                if built.jumps:
                    raise UsageError("leave this loop with Python's break or continue, not with the builder's")
                ends = state.read()
                widened = [_widened(form, end) for form, end in zip(forms, ends, strict=True)]
                if widened != forms:
                    raise _Again
                _end_trip(_values(forms, ends), leaves)
        except _Again:
            discard_after(previous, b.region, None)
            forms = widened
        else:
            results = _filled(forms, built.results)
            if _surely_runs(bounds):
                results = [
                    end if isinstance(result, Unbound) and isinstance(end, Stored) else result
                    for result, end in zip(results, ends, strict=True)
                ]
            return state.write(results)


def _surely_runs(bounds: Bounds | None) -> bool:
    start, stop = (None, None) if bounds is None else (bounds[0].constant, bounds[1].constant)
    return start is not None and stop is not None and start.value < stop.value


class _Again(Exception):
    """Abandons a loop that is being built."""


def _widened(form: Form | Unbound, end: Any) -> Form | Unbound:
    where = f"the run-time loop on line {caller_location().line}"
    if isinstance(form, Unbound):
        return form
    if isinstance(end, Unbound):
        return Unbound(end.reason or f"{where} deletes it")
    try:
        return form.widened(end)
    except Mismatch as mismatch:
        return Unbound("{where} changes it from {} to {}, but must keep its type".format(*mismatch.args, where=where))


def _values(forms: Sequence[Form | Unbound], contents: Sequence[Any]) -> list[Value]:
    pairs = zip(forms, contents, strict=True)
    return [value for form, content in pairs if isinstance(form, Form) for value in form.values(content)]


def _filled(forms: Sequence[Form | Unbound], values: Sequence[Value]) -> list[Any]:
    unset = Unbound(
        f"the run-time loop on line {caller_location().line} may not have assigned it; give it a value before"
    )
    remaining = iter(values)
    return [form.filled(remaining) if isinstance(form, Form) else form if form.reason else unset for form in forms]


def _end_trip(values: Sequence[Value], leaves: Truth) -> None:
    b = traced()
    if b.region.exits:
        return
    if leaves is not False:
        b.scf_break(*values, when=None if leaves is True else leaves)
    if leaves is not True:
        b.scf_yield(*values)


def remove_unread(region: Region) -> None:
    """Branches pass on every variable, and most are never read. Unlike `dce`, this keeps all that may fault."""
    for op in reversed(region):
        flows = BranchLike.of(op)
        kept = [place for place, result in enumerate(op.results) if result.users]
        if flows is not None and flows.can_resize(kept):
            flows.keep_flows(kept)
        for inner in op.regions:
            remove_unread(inner)
            if inner.terminator is not None and not inner.yielded:
                unchecked.erase(inner.terminator)
        is_idle = op.definition.effects.pure and not (is_pinned(op.definition) or op.has(Trait.MAY_FAULT))
        if is_idle and not kept and (op.results or op.regions) and all(inner.first is None for inner in op.regions):
            unchecked.erase(op)

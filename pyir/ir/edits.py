"""What each public edit checks before it changes anything, so that it works or leaves the IR as it was."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pyir.ir import graph
from pyir.ir.dominance import ancestor_in, captured_by, comes_before, is_available, why_unavailable
from pyir.ir.errors import Error, UsageError
from pyir.ir.interfaces.control import Terminator, Yield, format_types

if TYPE_CHECKING:
    from pyir.ir.graph import Attributes, Op, Region, Value
    from pyir.ir.records import Type


def _refuse(verb: str, op: Op, reason: str) -> NoReturn:
    raise UsageError(f"cannot {verb} {op.name}: {reason}")


def refuse_malformed(region: Region, message: str) -> None:
    """Refuse an edit that keeps links and use lists whole, and that a later one could mend: unless a pass makes it."""
    if region.kernel.tolerate is None:
        raise UsageError(message)
    region.kernel.tolerate(message)


def _malformed(region: Region, verb: str, op: Op, reason: str) -> None:
    refuse_malformed(region, f"cannot {verb} {op.name}: {reason}")


def require_op(op: object) -> None:
    if not isinstance(op, graph.Op):
        raise UsageError(f"expected an op, such as value.op, got {op!r:.80}")


def region_of(op: Op, verb: str) -> Region:
    require_op(op)
    if op.region is None:
        raise UsageError(f"cannot {verb} {op.name}, which was erased")
    return op.region


def _require_value(value: object) -> None:
    if not isinstance(value, graph.Value):
        advice = "op.result" if isinstance(value, graph.Op) else "b.const(number, type)"
        raise UsageError(f"expected a value, such as {advice}, got {value!r:.80}")


def check_replacement(old: Value, new: Value, users: Sequence[Op]) -> None:
    _require_value(new)
    if new.type != old.type and old.region is not None:
        refuse_malformed(old.region, f"cannot replace {old!r} with {new!r}, which has another type")
    if old.op is not None and old.region is not None and is_available(new, old.region, old.op):
        return
    for user in users:
        if user.region is not None and not is_available(new, user.region, user):
            reason = why_unavailable(new, user.region)
            refuse_malformed(user.region, f"cannot replace {old!r} in {user.name} at {user.location}: {new!r} {reason}")


def check_replace_with(op: Op, values: Sequence[Value]) -> None:
    region = region_of(op, "replace")
    if len(values) != len(op.results):
        raise UsageError(f"{op.name} has {len(op.results)} results, but got {len(values)} to replace them")
    for result, value in zip(op.results, values, strict=True):
        _require_value(value)
        if value.op is op:
            _refuse("replace", op, "it is given its own result")
        if value.type != result.type or not is_available(value, region, op):
            check_replacement(result, value, list(result.users))
    _check_not_needed_last(op, "replace")


def check_erase(op: Op) -> None:
    for result in op.results:
        if result.users:
            _refuse("erase", op, f"{next(iter(result.users)).name} still uses its result")
    _check_not_needed_last(op, "erase")


def _check_not_needed_last(op: Op, verb: str) -> None:
    region = op.region
    if region is None or not op.implements(Terminator) or region.last is not op:
        return
    if op.prev is None or not op.prev.implements(Terminator):
        owner = region.owner
        expected = op.operands if owner is None else owner.definition.yield_types(owner, region)
        if expected:
            _malformed(
                region, verb, op, f"its region must yield {format_types(expected)}; change that with set_operands"
            )


def check_operands(op: Op, operands: Sequence[Value], absent: tuple[int, ...], attributes: Attributes) -> None:
    """That `op` can have these operands and attributes, and keep the types of its results and regions."""
    region = region_of(op, "change")
    for operand in operands:
        _require_value(operand)
        if not is_available(operand, region, op):
            _malformed(region, "change", op, f"{operand!r} {why_unavailable(operand, region)}")
    try:
        problem = _change_of_types(op, tuple([operand.type for operand in operands]), absent, attributes)
    except Error as error:
        problem = error.message
    if problem is not None:
        _malformed(region, "change", op, problem)


def _change_of_types(op: Op, types: tuple[Type, ...], absent: tuple[int, ...], attributes: Attributes) -> str | None:
    definition, old_types = op.definition, tuple([operand.type for operand in op.operands])
    results = definition.result_types(types, absent, attributes)
    if results != tuple([result.type for result in op.results]):
        return f"it would give {format_types(results)} in place of {format_types(op.results)}"
    signatures = definition.region_signatures
    if op.regions and signatures(types, absent, attributes) != signatures(old_types, op.absent, op.attrs):
        return "its regions would take or yield other types"
    return f"its region must yield {format_types(old_types)}" if op.implements(Yield) and types != old_types else None


def _check_point(region: Region, before: Op | None, failure: str) -> None:
    if before is not None and before.region is not region:
        raise UsageError(
            f"{failure}: {before.name} {'was erased' if before.region is None else 'is in another region'}"
        )
    if region.owner is not None and not region.owner.regions:
        raise UsageError(f"{failure}: {region.owner.name} was erased, and its regions with it")
    if before is None and region.last is not None and region.last.implements(Terminator):
        refuse_malformed(region, f"{failure}: nothing can follow {region.last.name}")


def check_inline(source: Region, args: Sequence[Value], region: Region, before: Op | None) -> None:
    """That a copy of the ops of `source` can stand in front of `before`, or at the end of `region`."""
    failure = "cannot inline the region here"
    _check_point(region, before, failure)
    for value in (*args, *captured_by(source)):
        _require_value(value)
        if not is_available(value, region, before):
            raise UsageError(f"{failure}: {value!r} {why_unavailable(value, region)}")
    if [arg.type for arg in args] != [arg.type for arg in source.args]:
        raise UsageError(f"{failure}: it takes {format_types(source.args)}, got {format_types(args)}")


def check_place(op: Op, region: Region, before: Op | None, verb: str, mapping: Mapping[Value, Any]) -> None:
    """That `op`, with its operands put through `mapping`, can stand in front of `before` or at the end of `region`."""
    if before is not None:
        require_op(before)
    _check_point(region, before, f"cannot {verb} {op.name}")
    if len(op.regions) != len(op.definition.regions):
        raise UsageError(f"cannot {verb} {op.name}, which was erased")
    if op.implements(Terminator) and before is not None:
        _malformed(region, verb, op, "it must end its region")
    if op.implements(Yield) and region is not op.region:
        owner, types = region.owner, [value.type for value in op.operands]
        if owner is None or types != owner.definition.yield_types(owner, region):
            _malformed(region, verb, op, f"that region does not yield {format_types(types)}")
    for original in (*op.operands, *captured_by(*op.regions)):
        value = mapping.get(original, original)
        _require_value(value)
        if value.type != original.type:
            _malformed(region, verb, op, f"{value!r} cannot stand for {original!r}")
        if not is_available(value, region, before):
            _malformed(region, verb, op, f"there, {value!r} {why_unavailable(value, region)}")


def check_move(op: Op, region: Region, before: Op | None) -> None:
    require_op(op)
    if op.region is None and any(op not in operand.users for operand in op.operands):
        raise UsageError(f"cannot move {op.name}, which was erased")
    if region.owner is not None and op.regions and ancestor_in(op.region, region.owner) is op:
        _refuse("move", op, "that place is inside it")
    home = op.region or (op.regions[0] if op.regions else region)
    if home.kernel is not region.kernel:
        _refuse("move", op, "that place is in another kernel; clone it there")
    check_place(op, region, before, "move", {})
    if region is not op.region:
        _check_not_needed_last(op, "move")
    for user in (user for result in op.results for user in result.users if user.region is not None):
        holder = ancestor_in(region, user)
        if holder is None or before is None or (holder is not before and comes_before(holder, before)):
            _malformed(region, "move", op, f"{user.name} at {user.location} would use its result before it is defined")

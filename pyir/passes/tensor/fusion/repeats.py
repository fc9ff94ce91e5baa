"""Gives each reader its own copy of an op that costs less to compute again than to pass through memory."""

from __future__ import annotations

from pyir.ir import Kernel, Op, Value, unchecked
from pyir.ir.graph import copy_op
from pyir.ops.tensor import TensorType, map_, shape_of
from pyir.ops.tensor.views import IndexMap
from pyir.passes.tensor.fusion.reads import is_iota
from pyir.passes.tensor.fusion.steps import cost_of, needs_array

_MOST_REPEATED = 8  # ops, views among them, for each reader


def _widens(op: Op) -> bool:
    tensors = [value.type for value in op.operands if isinstance(value.type, TensorType)]
    return len(op.operands) == len(tensors) == 1 and tensors[0].elem.nbytes < op.result.type.element.nbytes


def _repeatable(formula: Kernel) -> list[Op]:
    """Widening casts, a little arithmetic on counts and single numbers, and the views of both."""
    counts: dict[Value, int] = {}  # how many ops make each such value
    from_no_array: set[Value] = set()
    for op in formula.body:
        is_view, is_cheap = op.implements(IndexMap), op.definition is map_ and cost_of(op) == 1
        if op.results and is_iota(op.results[0]):
            from_no_array.add(op.result)
        if not is_view and not is_cheap:
            continue
        before = sum(counts.get(value, 0) for value in op.operands)
        reads_none = all(value in from_no_array or set(shape_of(value.type)) <= {1} for value in op.operands)
        if before < _MOST_REPEATED:
            if reads_none:
                from_no_array.add(op.result)
            if before if is_view else reads_none or _widens(op):
                counts[op.result] = before + 1
    return [value.op for value in counts if value.op]


def repeat_cheap_ops(formula: Kernel) -> None:
    """Readers that need an array go on sharing one."""
    stored: set[Op] = set()
    for op in reversed(_repeatable(formula)):
        value = op.result
        sharing = {user for user in value.users if user in stored or needs_array(user, value)}
        others = [user for user in value.users if user not in sharing]
        if sharing and op.implements(IndexMap):
            stored.add(op)
        for user in others if sharing else others[1:]:
            own = copy_op(op, formula.body, {}, op).result
            unchecked.set_operands(user, [own if operand is value else operand for operand in user.operands])

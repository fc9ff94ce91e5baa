"""`tensor.apply`: any registered tensor op, from a jit function."""

from __future__ import annotations

from typing import Any

from pyir import registry
from pyir.frontend.elementwise import fixed_attribute
from pyir.frontend.level import level
from pyir.frontend.operands import common_type, converted
from pyir.frontend.sizes import names_in
from pyir.frontend.tensor_level import TensorLevel
from pyir.frontend.trace import ACTIVE
from pyir.frontend.traced import Tensor, value_of
from pyir.ir import ScalarType, UsageError, Value
from pyir.ops.tensor.shapes import TensorType, extents


def apply(op: str | registry.OpDef, /, *operands: Any, **attributes: Any) -> Any:
    """Apply a registered op from tensors to tensors, with its attributes. Gives its result, or a tuple of several.

    A number takes the type that the op's schema gives the operand, or else that which the tensors have in common.
    """
    definition = registry.get(op.name if isinstance(op, registry.OpDef) else op)
    own, trace = level(), ACTIVE.get()
    if trace is None or not isinstance(own, TensorLevel):
        raise UsageError(f"{definition.name} can be applied only to the tensors of a jit function, not to a {own.noun}")
    if not definition.effects.pure:
        raise UsageError(f"{definition.name} must be pure to be a tensor op, but is '{definition.effects}'")
    operands = tuple(map(own.adopted, operands))
    given = [operand for operand in operands if operand is not None]

    def value(position: int, operand: Any) -> Value | None:
        if operand is None or isinstance(operand, Tensor):
            return operand if operand is None else value_of(operand)
        stated = definition.arg_at(position).type
        return converted(operand, stated if isinstance(stated, ScalarType) else common_type(*given))

    definition.padded(operands)
    values = [value(position, operand) for position, operand in enumerate(operands)]
    results = trace.emit_all(definition.name, values, **{name: fixed_attribute(x) for name, x in attributes.items()})
    if not results or not all(isinstance(result.type, TensorType) for result in results):
        raise UsageError(f"{definition.name} gives no tensors; tensor.map applies a scalar op to each element")
    if unknown := names_in(size for result in results for size in extents(result.type)) - trace.sizes.values.keys():
        advice = "a named size is text, so compute with pyir.formulas.extents(type)"
        raise UsageError(f"{definition.name} gives the size {min(unknown)!r}, which nothing has; {advice}")
    tensors = tuple(map(own.stand_in, results))
    return tensors[0] if len(tensors) == 1 else tensors

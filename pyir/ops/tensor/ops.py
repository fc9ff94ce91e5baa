"""All arithmetic is `tensor.map` of a scalar op, which is defined elsewhere."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pyir import registry
from pyir.ir import I64, DeduceError, Op, ScalarType, Type
from pyir.ir.constant import Array
from pyir.ir.graph import Attributes
from pyir.ops.tensor.machine import TensorMachine
from pyir.ops.tensor.shapes import TensorType, as_expr, broadcast, shape_of
from pyir.registry import REGISTER_OP, Arg, Attr, Constraint, OpDef
from pyir.targets import Target

TENSOR = Constraint("a tensor", lambda type: isinstance(type, TensorType))
TENSOR_OR_SCALAR = Constraint("a tensor or a scalar", lambda type: isinstance(type, TensorType | ScalarType))
GROUP = Attr("group", int, None, "The kernel that computes it, as the fuse pass decided")
WITH_IDENTITY = ("sum", "prod")
REDUCTIONS = (*WITH_IDENTITY, "max", "min", "nanmax", "nanmin", "argmax", "argmin")

define = functools.partial(REGISTER_OP, category="Tensor", lowered_by="lower-tensors")


def scalar_call(op: str, options: tuple[Any, ...]) -> tuple[OpDef, Attributes]:
    """The scalar op that a `tensor.map` names, and its attributes."""
    definition = registry.get(op)
    if not definition.effects.pure or definition.effects.convergent or definition.regions:
        raise DeduceError(
            f"{op} cannot be mapped: it must be pure and work in one thread, but is '{definition.effects}'"
        )
    if not all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in options):
        raise DeduceError(f"options must be pairs of a name and a value, got {options!r}")
    return definition, definition.bind_attrs(dict(options))


@define(
    "tensor.map",
    args=[Arg("operands", "The scalar op's operands, which broadcast", TENSOR_OR_SCALAR, variadic=True)],
    attrs=[
        Attr("op", str, description="Any pure op from scalars to one scalar"),
        Attr("options", tuple, (), "Its attributes, as pairs of a name and a value"),
        GROUP,
    ],
    pure=True,
)
def map_(*operands: Type, op: str, options: tuple[Any, ...], group: int | None) -> TensorType:
    """Apply a scalar op to each element."""
    definition, attributes = scalar_call(op, options)
    if not operands:
        raise DeduceError(f"{op} needs at least one operand to be mapped over")
    shapes = [shape_of(operand) for operand in operands]
    spread = definition.padded([operand.element for operand in operands])
    absent = tuple(range(len(operands), len(spread)))
    try:
        results = definition.result_types(tuple(spread[: len(operands)]), absent, attributes)
    except DeduceError as error:
        raise DeduceError(f"{op}: {error.message}") from None
    if len(results) != 1 or not isinstance(results[0], ScalarType):
        raise DeduceError(f"{op} cannot be mapped: it must give one scalar, but gives ({', '.join(map(str, results))})")
    return TensorType(results[0], broadcast(*shapes))


@map_.evaluate
def _(sim: TensorMachine, *operands: Array, op: str, options: tuple[Any, ...], group: int | None) -> Array:
    return sim.apply(*scalar_call(op, options), operands)


@define(
    "tensor.reduce",
    args=[Arg("x", "The tensor", TENSOR)],
    attrs=[
        Attr("kind", str, description="NumPy's name for it", choices=REDUCTIONS),
        Attr("keepdims", bool, False, "Keep the last axis, with size 1"),
        GROUP,
    ],
    pure=True,
)
def reduce(x: TensorType, *, kind: str, keepdims: bool, group: int | None) -> TensorType:
    """Reduce the last axis as NumPy does. Half types accumulate in f32 and integers in i64; indices are i64."""
    if not x.shape:
        raise DeduceError("a tensor with no axes has none to reduce")
    accumulates = kind in WITH_IDENTITY
    if x.shape[-1] == 0 and not accumulates:
        raise DeduceError(f"an empty row has no {kind.removeprefix('nan')}")
    is_integer = kind.startswith("arg") or (accumulates and not x.elem.is_float)
    return TensorType(I64 if is_integer else x.elem, x.shape[:-1] + (1,) * keepdims)


@reduce.evaluate
def _(sim: TensorMachine, x: Array, *, kind: str, keepdims: bool, group: int | None) -> Any:
    sim.report(np.asarray(not x.shape[-1] and kind not in WITH_IDENTITY), f"an empty row has no {kind}")
    wide = x.astype(np.float64) if sim.op.operands[0].type.element.is_float else x
    skipping_nan: dict[str, Any] = {"nanmax": np.fmax.reduce, "nanmin": np.fmin.reduce}
    return (skipping_nan.get(kind) or getattr(np, kind))(wide, axis=-1, keepdims=keepdims)


@define(
    "tensor.require",
    attrs=[
        Attr("value", str, description="An expression in the formula's named sizes"),
        Attr("what", str, description="What that is, for the error"),
    ],
)
def require(*, value: str, what: str) -> None:
    """Refuse a call whose sizes make the value negative."""
    as_expr(value)


@require.evaluate
def _(sim: TensorMachine, *, value: str, what: str) -> None:
    (found,) = sim.actual((value,))
    sim.report(np.asarray(found < 0), f"{what} must be at least 0, got {found}")


@define("tensor.return", args=[Arg("values", "The results", TENSOR, variadic=True)])
def return_(*values: TensorType) -> None:
    """End a formula and give its results."""


@return_.verify
def _(op: Op, target: Target | None) -> None:
    if op.next is not None or op.parent is not None:
        raise DeduceError("it must be the kernel's last op")

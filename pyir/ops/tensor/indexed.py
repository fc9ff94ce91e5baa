"""Reads and writes at indices that are data, and writes to a formula's arguments."""

from __future__ import annotations

import numpy as np

from pyir.ir import I1, DeduceError, Op, Trait, Type
from pyir.ir.constant import Array
from pyir.ops.tensor.machine import TensorMachine
from pyir.ops.tensor.ops import GROUP, TENSOR, TENSOR_OR_SCALAR, define
from pyir.ops.tensor.shapes import Shape, ShapeError, TensorType, broadcast, shape_of, shape_text
from pyir.registry import Arg, Attr
from pyir.targets import Target

X = Arg("x", "The tensor", TENSOR)
INDICES = Arg(
    "indices",
    "Integers for each axis of x, which broadcast. A negative one counts from the end, and one outside is an error. "
    "An axis that is only passed through has a tensor.iota",
    TENSOR_OR_SCALAR,
    variadic=True,
)
COMBINES = ("set", "add", "max", "min")


def _shape_of_indices(x: TensorType, indices: tuple[Type, ...]) -> Shape:
    if len(indices) != len(x.shape) or any(at.element.is_float or at.element is I1 for at in indices):
        raise DeduceError(f"it needs integers for each of {len(x.shape)} axes, got {', '.join(map(str, indices))}")
    return broadcast(*map(shape_of, indices))


def _checked(sim: TensorMachine, x: Array, indices: tuple[Array, ...]) -> tuple[Array, ...]:
    spread = np.broadcast_arrays(*indices)
    for at, size in zip(spread, x.shape, strict=True):
        sim.report((at < -size) | (at >= size), f"index {{}} is outside an axis of {size}", at)
    return tuple(at.astype(np.int64) for at in spread)


@define("tensor.gather", args=[X, INDICES], attrs=[GROUP], pure=True)
def gather(x: TensorType, *indices: Type, group: int | None) -> TensorType:
    """result[i] = x[indices[0][i], indices[1][i], ...]."""
    return TensorType(x.elem, _shape_of_indices(x, indices))


@gather.evaluate
def _(sim: TensorMachine, x: Array, *indices: Array, group: int | None) -> Array:
    return x[_checked(sim, x, indices)]


@define(
    "tensor.scatter",
    args=[X, Arg("value", "It broadcasts with the indices", TENSOR_OR_SCALAR), INDICES],
    attrs=[Attr("combine", str, "set", "With set, any one of the values for a repeated index stays", COMBINES), GROUP],
    pure=True,
)
def scatter(x: TensorType, value: Type, *indices: Type, combine: str, group: int | None) -> TensorType:
    """x, but with value[i] put at, or combined into, the element (indices[0][i], indices[1][i], ...)."""
    broadcast(_shape_of_indices(x, indices), shape_of(value))
    if value.element is not x.elem:
        raise DeduceError(f"value must be of {x.elem}, got {value}")
    return x


@scatter.evaluate
def _(sim: TensorMachine, x: Array, value: Array, *indices: Array, combine: str, group: int | None) -> Array:
    value, *spread = np.broadcast_arrays(value, *indices)
    result, at = x.copy(), _checked(sim, x, tuple(spread))
    if combine == "set":
        result[at] = value
    else:
        {"add": np.add, "max": np.maximum, "min": np.minimum}[combine].at(result, at, value)
    return result


@define(
    "tensor.assign",
    args=[Arg("argument", "A parameter of the formula", TENSOR), Arg("value", "Of the same type", TENSOR)],
    attrs=[GROUP],
    pure=True,
    traits=[Trait.ANCHORED],
)
def assign(argument: TensorType, value: TensorType, *, group: int | None) -> None:
    """The caller's array holds `value` once the formula has run. Every op reads what it held before."""
    if argument.elem is not value.elem or len(argument.shape) != len(value.shape):
        raise DeduceError(f"{argument} cannot hold {value}")
    for own, given in zip(argument.shape, value.shape, strict=True):
        if own != given:
            raise ShapeError(
                f"an array of {shape_text(argument.shape)} cannot hold {shape_text(value.shape)}", own, given
            )


@assign.evaluate
def _(sim: TensorMachine, argument: Array, value: Array, *, group: int | None) -> None:
    sim.assign(sim.op.operands[0], value)


@assign.verify
def _(op: Op, target: Target | None) -> None:
    argument = op.operands[0]
    if (
        argument.op is not None
        or sum(user.definition is assign and user.operands[0] is argument for user in argument.users) > 1
    ):
        raise DeduceError("only a parameter can be assigned, and only once")

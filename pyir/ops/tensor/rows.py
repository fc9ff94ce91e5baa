"""Ops along the last axis, besides `tensor.reduce`. A view brings any other axes there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyir.ir import I64, Array, DeduceError, Type
from pyir.ops.tensor.machine import TensorMachine
from pyir.ops.tensor.ops import GROUP, TENSOR, define
from pyir.ops.tensor.shapes import Shape, ShapeError, TensorType, shape_text
from pyir.registry import Arg, Attr, Body
from pyir.registry.definition import as_tuple

STATES = Arg("states", "Tensors of one shape, whose elements at one place are a state", TENSOR, variadic=True)
COMBINE = Body(
    "combine",
    args=lambda *states: tuple(state.elem for state in states) * 2,
    yields=lambda *states: tuple(state.elem for state in states),
    description="From two states, the earlier first, to one. It must be associative",
)


def _common_shape(states: tuple[TensorType, ...]) -> Shape:
    if not states or not states[0].shape or any(len(state.shape) != len(states[0].shape) for state in states):
        raise DeduceError("it needs one or more tensors of one shape, with an axis")
    for sizes in zip(*[state.shape for state in states], strict=True):
        if len(distinct := list(dict.fromkeys(sizes))) > 1:
            shapes = " and ".join(shape_text(state.shape) for state in states)
            raise ShapeError(f"the shapes {shapes} must be equal", *distinct[:2])
    return states[0].shape


@define("tensor.fold", args=[STATES], attrs=[GROUP], regions=[COMBINE], pure=True)
def fold(*states: TensorType, group: int | None) -> tuple[Type, ...]:
    """Reduce the last axis, which must not be empty, with a combiner that must be commutative too."""
    *rows, length = _common_shape(states)
    if length == 0:
        raise DeduceError("an empty row cannot be folded")
    return tuple(TensorType(state.elem, rows) for state in states)


@fold.evaluate
def _(sim: TensorMachine, *states: Array, group: int | None, combine: Callable[..., Any]) -> list[Array]:
    sim.report(np.asarray(not states[0].shape[-1]), "an empty row cannot be folded")
    left: Sequence[Array] = states
    while half := left[0].shape[-1] // 2:
        pairs = as_tuple(combine(*[x[..., :half] for x in left], *[x[..., half : 2 * half] for x in left]))
        left = [np.concatenate([pair, x[..., 2 * half :]], axis=-1) for pair, x in zip(pairs, left, strict=True)]
    return [x[..., 0] for x in left]


@define("tensor.scan", args=[STATES], attrs=[GROUP], regions=[COMBINE], pure=True)
def scan(*states: TensorType, group: int | None) -> tuple[Type, ...]:
    """Along the last axis, each state combined with all before it."""
    _common_shape(states)
    return states


@scan.evaluate
def _(sim: TensorMachine, *states: Array, group: int | None, combine: Callable[..., Any]) -> Sequence[Array]:
    done: Sequence[Array] = states
    for step in (1 << level for level in range(max(states[0].shape[-1] - 1, 0).bit_length())):
        later = as_tuple(combine(*[x[..., :-step] for x in done], *[x[..., step:] for x in done]))
        done = [np.concatenate([x[..., :step], rest], axis=-1) for x, rest in zip(done, later, strict=True)]
    return done


@define(
    "tensor.sort",
    args=[Arg("x", "The tensor", TENSOR)],
    attrs=[
        Attr("descending", bool, False, "The largest first"),
        Attr("count", int, None, "Keep only so many of each row, which must have them"),
        GROUP,
    ],
    pure=True,
)
def sort(x: TensorType, *, descending: bool, count: int | None, group: int | None) -> tuple[Type, ...]:
    """The last axis in order, and where each element came from. Equal ones keep their order, and NaN is the largest."""
    *rows, length = _common_shape((x,))
    if count is not None and (count < 0 or (isinstance(length, int) and count > length)):
        raise DeduceError(f"a row of {length} has no first {count}")
    shape = (*rows, length if count is None else count)
    return TensorType(x.elem, shape), TensorType(I64, shape)


@sort.evaluate
def _(sim: TensorMachine, x: Array, *, descending: bool, count: int | None, group: int | None) -> tuple[Array, Array]:
    sim.report(np.asarray((count or 0) > x.shape[-1]), f"a row of {x.shape[-1]} has no first {count}")
    keys = x.astype(np.float64) if sim.op.operands[0].type.element.is_float else x
    if descending:  # reversed before and after, so that equal ones keep their order
        order = x.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(keys, kind="stable")
    return np.take_along_axis(x, order[..., :count], axis=-1), order[..., :count]

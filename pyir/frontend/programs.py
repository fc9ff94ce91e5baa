"""Reads a program's ops into the routine that runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from pyir.frontend.counts import Count
from pyir.frontend.inputs import Input, Layout
from pyir.frontend.routine import Place, Routine, Step
from pyir.index.expr import Expr
from pyir.ir import Kernel, LaunchError, Value
from pyir.ops import host
from pyir.ops.tensor import Size, TensorType, shape_of
from pyir.ops.tensor.shapes import as_expr
from pyir.passes.tensor.signature import assigned_in, slots_in
from pyir.runtime.executables import Executables


@attrs.frozen
class Source:
    """Which of a call's arguments a tensor parameter stands for.

    With a `lead` the parameter has one axis and is the argument's memory as it lies, from so many elements before its
    first. Without, it has the argument's shape, and one that is not dense is copied, and if assigned copied back.
    """

    position: int
    lead: Size | None = None


def _layout(value: Value) -> Layout:
    return shape_of(value.type), value.type.element


def routine_of(
    program: Kernel,
    sources: Sequence[Source],
    sizes: Mapping[str, int],
    arguments: Sequence[Any],
    place: Place,
    executables: Executables,
    like: Any = None,
) -> Routine:
    """`program` must be valid, and `sources` has one for each of its tensor parameters."""
    *ops, last = program.body
    arrays = [value for value in program.body.args if isinstance(value.type, TensorType)]
    scalars = [value for value in program.body.args if not isinstance(value.type, TensorType)]
    written = assigned_in(program)
    inputs = {
        value: Input(
            value.name or "x",
            source.position,
            _layout(value),
            None if source.lead is None else shape_of(value.type)[0],
            source.lead or 0,
            value in written,
        )
        for value, source in zip(arrays, sources, strict=True)
        if value.users
    }
    counts: dict[Value, Expr] = {}
    temporaries = {value: (_layout(value), slot) for slot, tenants in enumerate(slots_in(program)) for value in tenants}
    launches, required = [], []
    for op in ops:
        if op.definition is host.launch:
            launches.append(op)
        elif op.definition is host.require:
            required.append(
                Count(as_expr(op.attrs["value"]), op.attrs["least"], op.attrs["most"], what=op.attrs["what"])
            )
        elif op.definition is host.size:
            counts[op.result] = as_expr(op.attrs["value"])
        elif op.definition is not host.alloc and (len(op.results) != 1 or op.result.constant is None):
            raise LaunchError(f"{op.name} cannot run; a pass must turn it into other host ops", op.location)
    constants = {op.result: own for op in ops if op.results and (own := op.result.constant) is not None}
    listed = [*inputs, *last.operands, *scalars, *constants, *counts, *temporaries]
    numbers = {value: number for number, value in enumerate(listed)}
    return Routine(
        place,
        [arguments[source.position] for source in sources],
        list(inputs.values()),
        [_layout(value) for value in last.operands],
        [
            Step(op.attrs["kernel"], [*map(as_expr, op.attrs["grid"])], [numbers[value] for value in op.operands])
            for op in launches
        ],
        scalars=[value.type.element for value in scalars],
        constants=list(constants.values()),
        counts=list(counts.values()),
        temporaries=list(temporaries.values()),
        required=required,
        sizes=sizes,
        like=like,
        executables=executables,
    )

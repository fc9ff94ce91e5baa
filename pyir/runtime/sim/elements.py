"""Runs scalar ops for each element of whole arrays, as if each element were a thread."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from pyir.helpers import IRBuilder
from pyir.ir import Array, Function, Kernel, Op, Region, SimulationError
from pyir.ir.dominance import captured_by
from pyir.ir.graph import Attributes, copy_op
from pyir.ops.control import yield_
from pyir.passes.expand import expand
from pyir.registry import OpDef
from pyir.runtime.sim.interpreter import Simulator
from pyir.targets import Target

_AT_ONCE = 1 << 16


def function_of_op(definition: OpDef, attributes: Attributes, mapped: Op) -> Function:
    """The scalar op, on one element of each of the operands of `mapped`."""
    function = Function("element", mapped.location)
    with IRBuilder.editing(function) as b:
        b.location = mapped.location
        operands = [b.param(f"x{number}", value.type.element) for number, value in enumerate(mapped.operands)]
        b.create(yield_, b.create(definition, operands, attributes).results)
    return function


def function_of_region(region: Region) -> Function:
    """It takes the region's arguments, and then what the region captures."""
    function = Function("element", region.owner.location if region.owner else None)
    with IRBuilder.editing(function) as b:
        taken = [*region.args, *captured_by(region)]
        mapping = {value: b.param(f"x{number}", value.type) for number, value in enumerate(taken)}
    for op in region:
        copy_op(op, function.body, mapping)
    return function


class Elements(Simulator):
    """A function of scalars that needs no memory and no other thread."""

    def __init__(self, function: Function, target: Target) -> None:
        expand(until="evaluate").run(function, target)
        super().__init__(Kernel("elements", 1), target, (1, 1, 1), sys.maxsize)
        self._body = function.body

    def fail(self, thread_id: int, message: str) -> NoReturn:
        raise SimulationError(f"{self.op.name}: {message}", self.op.location)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        shape = np.broadcast_shapes(*[array.shape for array in arrays])
        count = math.prod(shape)
        rows = [(array if array.size == 1 else np.broadcast_to(array, shape)).reshape(1, -1) for array in arrays]
        results = [np.empty((1, count), value.type.element.dtype) for value in self._body.yielded]
        for start in range(0, count, _AT_ONCE):
            part = np.s_[:, start : start + _AT_ONCE]
            self.shape = (1, min(_AT_ONCE, count - start))
            self.active, self.ids = np.ones(self.shape, np.bool_), np.zeros(self.shape, np.int8)
            found = self.run(self._body, [row if row.size == 1 else row[part] for row in rows], self.active)
            for result, array in zip(results, found or (), strict=True):
                result[part] = array
        return [result.reshape(shape) for result in results]

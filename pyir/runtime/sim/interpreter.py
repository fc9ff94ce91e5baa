"""Runs a kernel by calling each op's `evaluate` hook, for a batch of blocks at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.ir import (
    Array,
    Constant,
    DataType,
    Error,
    Kernel,
    LaunchError,
    Op,
    Region,
    SimulationError,
    Type,
    Value,
    VectorType,
)
from pyir.ir.interfaces import Yield
from pyir.ir.records import part_types
from pyir.registry.definition import as_results
from pyir.runtime.arguments import Argument, DeviceArray, Grid, HostArray
from pyir.runtime.sim.asynchronous import Asynchronous
from pyir.runtime.sim.memory import Memory
from pyir.runtime.sim.printing import Printed
from pyir.runtime.sim.races import AccessHistory
from pyir.targets import Target

_BATCH_THREADS = 1 << 15  # large enough to hide Python, small enough to stay in cache
_BATCH_LDS_BYTES = 16 << 20
_ALLOCATION_ALIGN = 256


@attrs.frozen
class Step:
    op: Op
    evaluate: Callable[..., Any]
    bodies: tuple[str, ...]
    result_types: list[Type]
    last_uses: list[Value]


def _plan(region: Region) -> list[Step]:
    """The region's ops, each with the values that can be dropped after it."""
    needed, steps = set(region.yielded), []
    for op in reversed(region):
        if not op.implements(Yield):
            touched = {value for inner in op.walk() for value in inner.operands}.union(op.results)
            last_uses = [value for value in touched - needed if value.region is region and value.op is not None]
            hook, types = op.definition.hooks["evaluate"], [result.type for result in op.results]
            steps.append(Step(op, hook, op.definition.bodies_for(hook), types, last_uses))
            needed |= touched
    return steps[::-1]


class Simulator(Asynchronous):
    """Implements `pyir.registry.Machine`. A step is one op, run once for a whole batch."""

    def __init__(self, kernel: Kernel, target: Target, grid: Grid, max_steps: int) -> None:
        super().__init__(target, grid, kernel)
        self._kernel = kernel
        self._max_steps = self._steps_left = max_steps
        self._plans: dict[Region, list[Step]] = {}
        self._values: dict[Value, Any] = {}
        self._ended: Array | None = None
        self._printed = Printed()

    def _values_of(self, arguments: Sequence[Argument]) -> list[Any]:
        histories: dict[HostArray, AccessHistory] = {}
        values: list[Any] = []
        for param, argument in zip(self._kernel.params, arguments, strict=True):
            if isinstance(argument, Constant):
                values.append(argument.array())
                continue
            if isinstance(argument, DeviceArray):
                raise LaunchError(f"the simulator needs host arrays, but {param.name!r} is on a GPU")
            array = argument.array
            if array.written and array not in histories:
                histories[array] = AccessHistory(array.data.nbytes, self.clock, initialised=True)
            values.append(Memory(repr(param.name), array.raw, argument.nbytes, _ALLOCATION_ALIGN, histories.get(array)))
        return values

    def _batches(self) -> Iterator[tuple[int, int]]:
        """The first block of each, and their number."""
        blocks = math.prod(self.grid)
        batch = max(1, min(_BATCH_THREADS // self.width, _BATCH_LDS_BYTES // max(self._kernel.lds_bytes(), 1)))
        self.expect_trips(-(-blocks // batch), self._kernel.body)
        return ((first, min(batch, blocks - first)) for first in range(0, blocks, batch))

    def execute(self, arguments: Sequence[Argument]) -> None:
        try:
            with np.errstate(all="ignore"):
                self._run_batches(self._values_of(arguments))
        finally:
            self._printed.show()

    def _run_batches(self, args: Sequence[Any]) -> None:
        for first, blocks in self._batches():
            self.start_batch(first, blocks)
            self._ended = None
            self.run(self._kernel.body, args, self.active)
            self.end_batch()

    def print(self, text_of: Callable[[Sequence[Array]], str], *values: Array) -> None:
        self._printed.add(text_of, *self._among(self.active, self.ids, *values))

    def _steps(self, region: Region) -> list[Step]:
        if region not in self._plans:
            self._plans[region] = _plan(region)
        return self._plans[region]

    def expect_trips(self, trips: int, region: Region) -> None:
        if trips * (len(self._steps(region)) + 1) > self._steps_left:
            where = region.owner.location if region.owner else self._kernel.location
            message = (
                f"the run would pass the simulator's limit of {self._max_steps} steps; raise max_steps to allow it"
            )
            raise SimulationError(message, where)

    def exit(self) -> None:
        self._ended = self.active if self._ended is None else self._ended | self.active

    def run(self, region: Region, args: Sequence[Any], where: Array) -> Sequence[Array] | None:
        outer, ended = self.active, self._ended
        active = outer if where.all() else outer & where
        if not active.any():
            return None
        self.expect_trips(1, region)
        steps, values = self._steps(region), self._values
        self._steps_left -= len(steps) + 1
        values.update(zip(region.args, args, strict=True))
        self.active = active
        for step in steps:
            self._step(step)
            if self._ended is not ended and self._ended is not None:
                ended = self._ended
                outer, self.active = outer & ~ended, self.active & ~ended
                if not self.active.any():
                    break
        finished, self.active = self.active.any(), outer
        if region.owner is not None:
            self.op = region.owner
        return [values[value] for value in region.yielded] if finished else None

    def _step(self, step: Step) -> None:
        op, values = step.op, self._values
        self.op = op
        try:
            bodies = {name: self._as_function(op.regions[op.definition.regions.index(name)]) for name in step.bodies}
            given = step.evaluate(self, *op.spread([values[value] for value in op.operands]), **op.attrs, **bodies)
            for result, array in zip(op.results, as_results(given, step.result_types), strict=True):
                values[result] = self._conformed(array, result.type)
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise SimulationError(
                f"{op.name}: its evaluate hook failed: {type(error).__name__}: {error}", op.location
            ) from error
        for value in step.last_uses:
            del values[value]

    def _as_function(self, region: Region) -> Callable[..., Any]:
        def run(*args: Any, where: Array | bool = True) -> Any:
            conformed = [self._conformed(arg, value.type) for arg, value in zip(args, region.args, strict=True)]
            yielded = self.run(region, conformed, np.atleast_2d(where))
            if yielded is None:  # no thread got to its end, so none will look
                assert region.owner is not None
                types = region.owner.definition.yield_types(region.owner, region)
                yielded = [self._conformed(0, type) for type in types]
            return yielded[0] if len(yielded) == 1 else tuple(yielded)

        return run

    def _conformed(self, array: Any, type: Type) -> Any:
        """A hook may give any dtype, and any shape that broadcasts."""
        if not isinstance(type, DataType):
            if not type.has_parts:
                return array
            types = part_types(type, self.target)
            parts = [0] * len(types) if isinstance(array, int) and array == 0 else array
            return tuple([self._conformed(part, own) for part, own in zip(parts, types, strict=True)])
        array = np.asarray(array, type.element.dtype)
        lanes = (type.count,) if isinstance(type, VectorType) else ()
        if array.ndim == 2 + len(lanes) and array.shape[2:] == lanes:
            return array
        return np.broadcast_to(array, (*self.shape, *lanes))

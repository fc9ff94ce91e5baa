"""Lowers a formula and runs it. jit and the torch back end both call through here."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.frontend import arrays
from pyir.frontend.routine import Input, Layout, Place, Routine, Step
from pyir.ir import Constant, Kernel, Value
from pyir.ops.tensor import Shape, Size, TensorType, shape_of
from pyir.ops.tensor.shapes import as_expr
from pyir.passes import Pipeline
from pyir.passes.pipeline import Steps
from pyir.passes.tensor.lower import choices_for, results_of, stages_of
from pyir.passes.tensor.stage import Stage
from pyir.runtime.arguments import Grid, check_grid
from pyir.runtime.sim.formulas import evaluate
from pyir.runtime.tensors import is_torch_tensor, torch_to_numpy
from pyir.targets import Target

_TIDY = "fold,cse,dce"
_OLD = {"tensor.map", "tensor.reduce", "tensor.matmul", "tensor.expand_dims", "tensor.return", "arith.constant"}


def actual(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(as_expr(size).evaluate(sizes) if isinstance(size, str) else size for size in shape)


def grid_of(stage: Stage, sizes: Mapping[str, int], target: Target) -> Grid:
    return check_grid([blocks.evaluate(sizes) for blocks in stage.grid], target, stage.kernel.threads(target))


@attrs.frozen
class Source:
    """Which of a call's arguments a tensor parameter stands for.

    With a `lead` the parameter has one axis and is the argument's memory as it lies, from so many elements before its
    first. Without, it has the argument's shape, and one that is not dense is copied, and if assigned copied back.
    """

    position: int
    lead: Size | None = None


class Runner:
    """`sources` has one for each tensor parameter; by default the arguments are those arrays in order."""

    def __init__(
        self,
        formula: Kernel,
        sources: Sequence[Source] | None = None,
        *,
        pipeline: Steps | None = None,
        fuse: bool = True,
        fast_math: bool = False,
    ) -> None:
        self.formula, self._fast_math = formula, fast_math
        self._arrays = [value for value in formula.body.args if isinstance(value.type, TensorType)]
        self._scalars = [value for value in formula.body.args if not isinstance(value.type, TensorType)]
        self._sources = [*map(Source, range(len(self._arrays)))] if sources is None else sources
        self._stages: dict[Hashable, list[Stage]] = {}

    def stages(self, target: Target, sizes: Mapping[str, int]) -> list[Stage]:
        choices = choices_for(self.formula, target, sizes, self._fast_math)
        if (key := (target, *choices.values())) not in self._stages:
            stages = stages_of(self.formula, target, choices)
            for stage in stages:
                Pipeline(_TIDY).run(stage.kernel, target)
            self._stages[key] = stages
        return self._stages[key]

    def prepare(
        self, sizes: Mapping[str, int], arguments: Sequence[Any], place: Place, *, like: Any = None
    ) -> Prepared | Evaluated:
        """A call for these sizes, and for arguments of such kinds. Results are of the kind of `like`, or of theirs.

        Its `run(arguments, scalars)` takes the bits of each scalar parameter, and gives a list of new arrays.
        """
        given = [arguments[source.position] for source in self._sources]
        is_old = all(op.name in _OLD and op.attrs.get("group", 0) is not None for op in self.formula.body)
        if is_old and all(source.lead is None for source in self._sources):
            return Prepared(self, sizes, given, place)
        return Evaluated(self, sizes, place, arrays.model_of(given) if like is None else like)


@attrs.frozen
class Evaluated:
    runner: Runner
    sizes: Mapping[str, int]
    place: Place
    like: Any

    def run(self, arguments: Sequence[Any], scalars: Sequence[int] = ()) -> list[Any]:
        runner = self.runner
        given: dict[Value, Any] = {
            value: Constant(value.type.element, bits) for value, bits in zip(runner._scalars, scalars, strict=True)
        }
        for value, source in zip(runner._arrays, runner._sources, strict=True):
            array = arguments[source.position]
            array = torch_to_numpy(array) if is_torch_tensor(array) else array
            if source.lead is not None:
                lead, span = actual((source.lead, *shape_of(value.type)), self.sizes)
                first = np.lib.stride_tricks.as_strided(array, (lead + 1,), (-array.itemsize,))[-1:]
                array = np.lib.stride_tricks.as_strided(first, (span,), (array.itemsize,))
            given[value] = array
        formula = runner.formula
        found = evaluate(formula, [given[value] for value in formula.body.args], self.sizes, target=self.place.target)
        if self.like is None:
            return found
        made = [
            arrays.empty(x.shape, v.type.element, self.like) for x, v in zip(found, results_of(formula), strict=True)
        ]
        for tensor, array in zip(made, found, strict=True):
            torch_to_numpy(tensor)[...] = array
        return made


class Prepared:
    def __init__(self, runner: Runner, sizes: Mapping[str, int], given: Sequence[Any], place: Place) -> None:
        def layout(value: Value) -> Layout:
            return actual(shape_of(value.type), sizes), value.type.element

        stages = runner.stages(place.target, sizes)
        named = dict.fromkeys(x for stage in stages for x in stage.arguments if isinstance(x, Value))
        made = [value for value in named if value not in runner.formula.body.args]
        counts = list(dict.fromkeys(x for stage in stages for x in stage.arguments if not isinstance(x, Value)))
        numbers = {source: i for i, source in enumerate([*runner._arrays, *made, *runner._scalars, *counts])}
        pairs = zip(runner._arrays, runner._sources, strict=True)
        self._routine = Routine(
            place,
            given,
            [Input(value.name or "x", source.position, layout(value)) for value, source in pairs],
            [layout(value) for value in made],
            [Step(s.kernel, grid_of(s, sizes, place.target), [numbers[x] for x in s.arguments]) for s in stages],
            scalars=[value.type.element for value in runner._scalars],
            counts=[count.evaluate(sizes) for count in counts],
            fast_math=runner._fast_math,
        )
        results = [made.index(value) for value in results_of(runner.formula)]
        self._results = None if results == list(range(len(made))) else results

    def run(self, arguments: Sequence[Any], scalars: Sequence[int] = ()) -> list[Any]:
        made = self._routine.run(arguments, scalars)
        if (results := self._results) is not None:  # equal results were computed once, but each is an array of its own
            made = [arrays.copy(made[at]) if at in results[:i] else made[at] for i, at in enumerate(results)]
        return made

"""Runs a formula's kernels for one set of shapes. All that the shapes decide is worked out once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pyir.frontend import arrays
from pyir.frontend.formula import Formula
from pyir.frontend.routine import Input, Layout, Place, Routine, Step
from pyir.ir import Value
from pyir.ops.tensor import Shape, shape_of
from pyir.passes.tensor.lower import results_of
from pyir.passes.tensor.stage import Stage
from pyir.runtime.arguments import Grid, check_grid
from pyir.targets import Target


def actual(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[size] if isinstance(size, str) else size for size in shape)


def grid_of(stage: Stage, sizes: Mapping[str, int], target: Target) -> Grid:
    return check_grid([blocks.evaluate(sizes) for blocks in stage.grid], target, stage.kernel.threads(target))


class Call:
    """A formula's routine, with the way from a call's numbers to its scalars and from its arrays to its results."""

    def __init__(
        self, formula: Formula, sizes: Mapping[str, int], given: Sequence[Any], place: Place, fast_math: bool
    ) -> None:
        """`given` holds the arguments that are arrays."""

        def layout(value: Value) -> Layout:
            return actual(shape_of(value.type), sizes), value.type.element

        self._formula = formula
        self._last: tuple[list[tuple[int, Any]], list[int]] | None = None
        stages = formula.stages(place.target, sizes, fast_math)
        named = dict.fromkeys(x for stage in stages for x in stage.arguments if isinstance(x, Value))
        made = [value for value in named if value not in formula.graph.body.args]
        counts = list(dict.fromkeys(x for stage in stages for x in stage.arguments if not isinstance(x, Value)))
        numbers = {source: i for i, source in enumerate([*formula.arrays, *made, *formula.scalars, *counts])}
        self._routine = Routine(
            place,
            given,
            [Input(value.name or "x", position, layout(value)) for value, position in formula.arrays.items()],
            [layout(value) for value in made],
            [Step(s.kernel, grid_of(s, sizes, place.target), [numbers[x] for x in s.arguments]) for s in stages],
            scalars=[value.type.element for value in formula.scalars],
            counts=[count.evaluate(sizes) for count in counts],
            fast_math=fast_math,
        )
        results = [made.index(value) for value in results_of(formula.graph)]
        self._results = None if results == list(range(len(made))) else results

    def scalars(self, arguments: Sequence[Any]) -> list[int] | None:
        """The formula's scalars, or None if it does not hold. Most calls pass the very numbers of the last one."""
        if (last := self._last) is not None:
            for position, number in last[0]:
                if arguments[position] is not number:
                    break
            else:
                return last[1]
        scalars = self._formula.replay(arguments)
        if scalars is not None:
            self._last = [(position, arguments[position]) for position in self._formula.numbers], scalars
        return scalars

    def run(self, arguments: Sequence[Any], scalars: list[int]) -> Any:
        made = self._routine.run(arguments, scalars)
        if (results := self._results) is not None:  # equal results were computed once, but each is an array of its own
            made = [arrays.copy(made[at]) if at in results[:i] else made[at] for i, at in enumerate(results)]
        return self._formula.wrap(made)

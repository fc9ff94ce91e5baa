"""Lowers a formula and runs it. jit and the torch back end both call through here."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pyir.frontend.inputs import actual as actual
from pyir.frontend.programs import Source as Source
from pyir.frontend.programs import routine_of
from pyir.frontend.routine import Place, Routine
from pyir.ir import Kernel
from pyir.ir.kernel import bulk_allocation
from pyir.ops.tensor import TensorType
from pyir.passes.pipeline import Steps
from pyir.passes.tensor.lower import Choices, Lowering
from pyir.passes.tensor.pipelines import Levels
from pyir.passes.tensor.stage import Stage
from pyir.runtime.arguments import Grid, check_grid
from pyir.runtime.executables import Executables
from pyir.targets import Target


def grid_of(stage: Stage, sizes: Mapping[str, int], target: Target) -> Grid:
    return check_grid([blocks.evaluate(sizes) for blocks in stage.grid], target, stage.kernel.threads(target))


class Runner:
    """`sources` has one for each tensor parameter; by default the arguments are those arrays in order.

    The formula is left as it is, and must stay so.
    """

    def __init__(
        self,
        formula: Kernel,
        sources: Sequence[Source] | None = None,
        *,
        pipeline: Steps | None = None,
        fuse: bool = True,
        fast_math: bool = False,
    ) -> None:
        self.formula, self.fast_math, self.levels = formula, fast_math, Levels.of(pipeline, fuses=fuse)
        count = sum(isinstance(param.type, TensorType) for param in formula.params)
        self._sources = [*map(Source, range(count))] if sources is None else sources
        self._has_users_passes = pipeline is not None
        self._lowerings: dict[Target, Lowering] = {}
        self._executables: dict[Place, Executables] = {}
        self._routines: dict[Hashable, Routine] = {}

    def lowering(self, target: Target) -> Lowering:
        """Its `formula` is a copy, after the passes on formulas."""
        if target not in self._lowerings:
            formula = self.formula.clone()
            self.levels.formula.run(formula, target, verify_each=self._has_users_passes)
            with bulk_allocation():
                self._lowerings.setdefault(target, Lowering(formula, target, fast_math=self.fast_math))
        return self._lowerings[target]

    def stages(self, target: Target, sizes: Mapping[str, int]) -> list[Stage]:
        lowering = self.lowering(target)
        return lowering.stages(lowering.choose(sizes))

    def program(self, target: Target, sizes: Mapping[str, int]) -> Kernel:
        """After the passes on programs. Those on its kernels run when they are compiled."""
        lowering = self.lowering(target)
        return self._program(lowering, lowering.choose(sizes), target).clone()

    def _program(self, lowering: Lowering, choices: Choices, target: Target) -> Kernel:
        with bulk_allocation():
            program = lowering.program(choices)
        if self._has_users_passes:  # they may edit kernels, which the programs for other sizes share
            program = program.clone()
        self.levels.program.run(program, target, verify_each=self._has_users_passes)
        return program

    def prepare(self, sizes: Mapping[str, int], arguments: Sequence[Any], place: Place, *, like: Any = None) -> Routine:
        """A call for these sizes, and for arguments of such kinds. Results are of the kind of `like`, or of theirs.

        Its `run(arguments, scalars)` takes the bits of each scalar parameter, and gives a list of new arrays. Once
        sizes that take the same kernels have been met, this only works out grids, shapes and counts.
        """
        given = [arguments[source.position] for source in self._sources]
        lowering = self.lowering(place.target)
        choices = lowering.choose(sizes)
        key = (place, choices, frozenset(map(_residence, given)), like is not None and _residence(like))
        if (routine := self._routines.get(key)) is not None:
            return routine.resized(sizes)
        if place not in self._executables:
            kernels = self.levels.kernels
            self._executables[place] = Executables(place.gpu, place.target, kernels, fast_math=self.fast_math)
        program = self._program(lowering, choices, place.target)
        routine = routine_of(program, self._sources, sizes, arguments, place, self._executables[place], like)
        return self._routines.setdefault(key, routine)


def _residence(array: Any) -> Hashable:
    return getattr(array, "is_cuda", None)

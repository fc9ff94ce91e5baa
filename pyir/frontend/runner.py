"""Lowers a formula and runs it. jit and the torch back end both call through here."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pyir.frontend import arrays, memory
from pyir.frontend.inputs import actual
from pyir.frontend.programs import Source as Source
from pyir.frontend.programs import routine_of
from pyir.frontend.routine import Place, Routine
from pyir.ir import Kernel, LaunchError, Module, UsageError
from pyir.ir.hooks import hooks
from pyir.ir.kernel import bulk_allocation
from pyir.ir.limits import MAX_SIMULATED_STEPS
from pyir.ops.tensor import TensorType
from pyir.passes.pipeline import Steps
from pyir.passes.tensor.lower import Choices, Lowering, is_formula
from pyir.passes.tensor.pipelines import Levels
from pyir.passes.tensor.signature import assigned_in
from pyir.passes.tensor.stage import Stage
from pyir.passes.verifier import verify
from pyir.runtime.arguments import Grid, ScalarReader, check_grid, in_order
from pyir.runtime.executables import Executables
from pyir.runtime.sim.formulas import evaluate, sizes_of
from pyir.runtime.tensors import outside_torch_compile
from pyir.targets import DEFAULT_TARGET, Target


def grid_of(stage: Stage, sizes: Mapping[str, int], target: Target) -> Grid:
    return check_grid([blocks.evaluate(sizes) for blocks in stage.grid], target, stage.kernel.threads(target))


class Runner:
    """Runs a formula or a program, or a module that has one. It must not change afterwards.

    `sources` has one for each tensor parameter; by default the arguments are those arrays in order. `max_steps` limits
    the simulator on kernels that pyir did not generate.
    """

    def __init__(
        self,
        formula: Kernel | Module,
        sources: Sequence[Source] | None = None,
        *,
        pipeline: Steps | None = None,
        fuse: bool = True,
        fast_math: bool = False,
        max_steps: int = MAX_SIMULATED_STEPS,
    ) -> None:
        self.formula = formula = _entry(formula)
        self.levels = Levels.of_program(pipeline) if formula.is_program else Levels.of(pipeline, fuses=fuse)
        self.fast_math, self._max_steps = fast_math, max_steps
        count = sum(isinstance(param.type, TensorType) for param in formula.params)
        self._sources = [*map(Source, range(count))] if sources is None else sources
        self._positions = [source.position for source in self._sources]
        self._has_users_passes, self._is_verified = pipeline is not None, False
        self._locks: dict[int, threading.RLock] = {}
        self._lowerings: dict[Target, Lowering] = {}
        self._executables: dict[Place, Executables] = {}
        self._routines: dict[Hashable, Routine] = {}

    @outside_torch_compile
    def __call__(
        self,
        /,
        *arguments: Any,
        sizes: Mapping[str, int] | None = None,
        device: str | None = None,
        target: str | Target | None = None,
        **named: Any,
    ) -> list[Any]:
        """The results, for an array or a number for each parameter. `sizes` are those that no array's shape shows."""
        if named:
            first = dict(zip([param.name for param in self.formula.params], arguments, strict=False))
            for name in sorted(first.keys() & named.keys()):
                raise LaunchError(f"{self.formula.name} got {name} twice; its parameters begin {', '.join(first)}")
            arguments = (*in_order(self.formula, first | named),)
        if not self._is_verified:
            verify(self.formula)
            self._is_verified = True
        sizes = sizes_of(self.formula, in_order(self.formula, arguments), sizes)
        given, scalars = [], []
        for param, argument in zip(self.formula.params, arguments, strict=True):
            if isinstance(param.type, TensorType):
                given.append(_checked(param.name, param.type, argument, sizes))
            else:
                scalars.append(ScalarReader(param).bits(argument))
        _check_assigned({name: given[place] for place, name in self._assigned.items()})
        return self.prepare(sizes, given, Place.of(given, device, target)).run(given, scalars)

    @functools.cached_property
    def _assigned(self) -> dict[int, str]:
        """The names of the tensor parameters that are written, by their places among those."""
        tensors = [value for value in self.formula.body.args if isinstance(value.type, TensorType)]
        written = assigned_in(self.formula)
        return {place: str(value.name) for place, value in enumerate(tensors) if value in written}

    def lowering(self, target: Target) -> Lowering:
        """Its `formula` is a copy, after the passes on formulas."""
        if target not in self._lowerings:
            with bulk_allocation():
                formula = self.formula.clone()
                self.levels.formula.run(formula, target, verify_each=self._has_users_passes)
                lowering = Lowering(formula, target, fuses=self.levels.fuses_last, fast_math=self.fast_math)
                self._lowerings.setdefault(target, lowering)
        return self._lowerings[target]

    def stages(self, target: Target, sizes: Mapping[str, int]) -> list[Stage]:
        lowering = self.lowering(target)
        return lowering.stages(lowering.choose(sizes))

    def program(self, target: Target, sizes: Mapping[str, int] | None) -> Kernel:
        """After the passes on programs; those on its kernels run when they are compiled. Without sizes, for any."""
        return self._program(target, self._choose(target, sizes), is_copy=True)

    def _choose(self, target: Target, sizes: Mapping[str, int] | None) -> Choices:
        return () if self.formula.is_program else self.lowering(target).choose(sizes)

    def _has_users_kernels(self, target: Target) -> bool:
        return self.formula.is_program or self.lowering(target).has_users_kernels

    def _program(self, target: Target, choices: Choices, *, is_copy: bool) -> Kernel:
        with bulk_allocation():
            program = self.formula if self.formula.is_program else self.lowering(target).program(choices)
            program = program.clone() if is_copy else program
            if self._has_users_kernels(target):
                verify(program, target)
            self.levels.program.run(program, target, verify_each=self._has_users_passes)
        return program

    def prepare(self, sizes: Mapping[str, int], arguments: Sequence[Any], place: Place, *, like: Any = None) -> Routine:
        """A call for these sizes, and for arguments of such kinds. Results are of the kind of `like`, or of theirs.

        Its `run(arguments, scalars)` takes the bits of each scalar parameter, and gives a list of new arrays. Once
        sizes that take the same kernels have been met, this only works out grids, shapes and counts.
        """
        given = [*map(arguments.__getitem__, self._positions), like]
        kinds = frozenset(map(type, given)), frozenset([getattr(array, "is_cuda", None) for array in given])
        # By process, as a fork does not copy the thread that holds one.
        with self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.RLock()):
            choices = self._choose(place.target, sizes)
            if (routine := self._routines.get(key := (place, choices, kinds))) is not None:
                return routine.resized(sizes)
            # A user's pass may edit kernels, which the programs for other sizes share.
            program = self._program(place.target, choices, is_copy=self._has_users_passes)
            routine = routine_of(program, self._sources, sizes, arguments, place, self._executables_at(place), like)
            return self._routines.setdefault(key, routine)

    def _executables_at(self, place: Place) -> Executables:
        target = place.target
        if place not in self._executables:
            limit = self._max_steps if self._has_users_kernels(target) else sys.maxsize  # pyir's own loops all end
            self._executables[place] = Executables(
                place.gpu, target, self.levels.kernels, fast_math=self.fast_math, max_steps=limit
            )
        return self._executables[place]


def _entry(given: Kernel | Module) -> Kernel:
    entries = given.entries if isinstance(given, Module) else [given]
    if len(entries) != 1 or not isinstance(entries[0], Kernel) or not (entries[0].is_program or is_formula(entries[0])):
        raise UsageError(
            f"expected one formula or program, such as a jit function's lower(...).graph, got {given!r:.80}"
        )
    return entries[0]


def _checked(name: str, type: TensorType, array: Any, sizes: Mapping[str, int]) -> Any:
    element, shape = arrays.describe(array, name)
    if (element, shape) != (type.elem, wanted := actual(type.shape, sizes)):
        raise LaunchError(f"{name!r} must be {type.elem} of shape {wanted}, got {element} of shape {shape}")
    return array


def _check_assigned(assigned: Mapping[str, Any]) -> None:
    names, given = list(assigned), list(assigned.values())
    for name, array in assigned.items():
        if not memory.is_writable(array):
            raise LaunchError(f"{name!r} is assigned to, but its array is read-only or repeats its elements")
    if groups := memory.sharing(given, range(len(given))):
        first, second, *_ = [names[place] for place, _ in groups[0]]
        raise LaunchError(f"{first!r} and {second!r} are both assigned to, so they must not overlap")


def _simulate(formula: Kernel, arguments: Sequence[Any], target: Target | None) -> list[Any]:
    if formula.is_program:
        return Runner(formula)(*arguments, device="sim", target=target)
    return evaluate(formula, arguments, target=target or DEFAULT_TARGET)


hooks.simulate_formula = _simulate

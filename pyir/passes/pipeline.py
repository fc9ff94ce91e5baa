"""Sequences of passes, written as Python objects or as one string."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, TextIO, TypeAlias

import attrs

from pyir.ir import Error, Function, Kernel, Module, PassError, UsageError
from pyir.ir.errors import unknown_name
from pyir.ir.hooks import hooks
from pyir.ir.kernel import bulk_allocation, require_kernel
from pyir.ir.location import is_pyirs, raised_at
from pyir.passes.definition import Pass, PassDef
from pyir.passes.observers import Observer, PassStats, PrintChanges, PrintStats, VerifyEach
from pyir.passes.script import parse_script
from pyir.registry import load_plugins
from pyir.targets import Target, get_target
from pyir.text import to_text
from pyir.text.files import write_whole

_OPTIONS = ("target", "verify_each", "print_changes", "print_stats", "args", "grid", "rtol", "atol", "reproducer")
MAX_REPEATS = 100


@attrs.frozen(init=False)
class Repeat:
    """Runs its steps until none changes the kernel."""

    steps: tuple[Step, ...]

    def __init__(self, *steps: Steps) -> None:
        self.__attrs_init__(_flatten(steps))

    def __str__(self) -> str:
        return f"repeat({','.join(map(str, self.steps))})"


@attrs.frozen(init=False)
class Pipeline:
    """Passes in order: `Pipeline("fold,repeat(cse,dce)")` or `Pipeline(fold, Repeat(cse, dce))`."""

    steps: tuple[Step, ...]

    def __init__(self, *steps: Steps) -> None:
        self.__attrs_init__(_flatten(steps))

    def __str__(self) -> str:
        return ",".join(map(str, self.steps))

    def passes(self) -> Iterator[Pass]:
        """Each pass as written, those inside a `Repeat` included."""
        for step in self.steps:
            yield from Pipeline(step.steps).passes() if isinstance(step, Repeat) else [step]

    def run(
        self,
        kernel: Kernel | Module,
        target: str | Target | None = None,
        *,
        verify_each: bool = False,
        print_changes: bool | TextIO = False,
        print_stats: bool | TextIO = False,
        args: Sequence[Any] | Mapping[str, Any] | None = None,
        grid: int | Sequence[int] = 1,
        rtol: float = 0,
        atol: float = 0,
        reproducer: str | os.PathLike[str] | None = None,
        observers: Sequence[Observer] = (),
        **unknown: object,
    ) -> list[PassStats]:
        """Change `kernel` in place. A module first takes copies of its functions, which other kernels may
        call too; each gets the passes that allow it, and then each kernel all.

        `print_changes` and `print_stats` write to standard error, or to the file given. With `args`, the kernel
        is simulated over `grid` after each pass, and the first pass that changes a result is an error.
        `reproducer` is where to write the pass that fails and the IR that it was given.
        """
        if unknown:
            raise unknown_name("option", next(iter(unknown)), [*_OPTIONS, "observers"])
        load_plugins()
        if isinstance(kernel, Module):
            if args is not None and len(kernel.entries) != 1:
                raise UsageError(f"args are for one kernel, but the module has {len(kernel.entries)}")
            kernel.copy_functions()
            run_on = functools.partial(
                self.run,
                target=target,
                verify_each=verify_each,
                print_changes=print_changes,
                print_stats=print_stats,
                grid=grid,
                rtol=rtol,
                atol=atol,
                reproducer=reproducer,
                observers=observers,
            )
            routines = [*kernel.functions, *kernel.entries]
            runs = [run_on(routine, args=None if isinstance(routine, Function) else args) for routine in routines]
            return [stats for own in runs for stats in own]
        require_kernel(kernel)
        for file in (print_changes, print_stats):
            if file and file is not True and not hasattr(file, "write"):
                raise UsageError(f"print_changes and print_stats take True or an open file, got {file!r}")
        # Printing comes first, so that it shows the IR that a check then refuses.
        watching: list[Observer] = [
            printer(None if file is True else file)
            for printer, file in ((PrintChanges, print_changes), (PrintStats, print_stats))
            if file
        ]
        watching += [*observers, VerifyEach()] if verify_each else observers
        if args is not None:
            watching.append(hooks.compare_results(args, grid, rtol=rtol, atol=atol))
        run = _Run(kernel, None if target is None else get_target(target), watching, reproducer)
        for observer in watching:
            observer.start(kernel, run.target)
        try:
            with bulk_allocation():
                run.steps(self.steps)
        finally:
            for observer in watching:
                observer.finish(kernel, run.target)
        return run.stats


Step: TypeAlias = Pass | Repeat
Steps: TypeAlias = "str | PassDef | Pass | Repeat | Pipeline | Sequence[Steps]"


def _flatten(items: Iterable[Steps]) -> tuple[Step, ...]:
    steps: list[Step] = []
    for item in items:
        if isinstance(item, str):
            steps += parse_script(item, Repeat)
        elif isinstance(item, Pipeline):
            steps += item.steps
        elif isinstance(item, PassDef | Pass | Repeat):
            steps.append(item() if isinstance(item, PassDef) else item)
        elif isinstance(item, list | tuple):
            steps += _flatten(item)
        else:
            raise UsageError(f"a pipeline is made of strings and registered passes, got {item!r}")
    return tuple(steps)


@functools.cache
def standard(script: str) -> Pipeline:
    """A pipeline of pyir's own passes. Those never change, so it is read once."""
    return Pipeline(script)


@attrs.define
class _Run:
    kernel: Kernel
    target: Target | None
    observers: Sequence[Observer]
    reproducer_path: str | os.PathLike[str] | None
    stats: list[PassStats] = attrs.Factory(list)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(self.kernel, Function) and isinstance(step, Pass) and not step.definition.functions:
                continue
            given = to_text(self.kernel, locations=True) if self._keeps_input(step) else None
            try:
                if isinstance(step, Repeat):
                    self._repeat(step)
                else:
                    self._one(step)
            except Error as error:
                if given is not None and error.reproducer is None:
                    self._leave_reproducer(error, step, given)
                raise

    def _keeps_input(self, step: Step) -> bool:
        """Printing costs as much as a pass, so an unwatched run of pyir's own passes does without."""
        if self.observers or self.reproducer_path is not None:
            return True
        return isinstance(step, Pass) and not is_pyirs(step.definition.function)

    def _leave_reproducer(self, error: Error, step: Step, given: str) -> None:
        target = f"// target: {self.target}\n" if self.target else ""
        error.reproducer = f"// pipeline: {step}\n{target}{given}"
        if self.reproducer_path is not None:
            write_whole(self.reproducer_path, error.reproducer.encode())

    def _repeat(self, repeat: Repeat) -> None:
        text = None
        for _ in range(MAX_REPEATS):
            start = len(self.stats)
            self.steps(repeat.steps)
            changes = [stats.changes for stats in self.stats[start:]]
            if all(count == 0 for count in changes):
                return
            if None in changes:  # a pass that does not count is judged by the text
                previous, text = text, str(self.kernel)
                if text == previous:
                    return
        raise PassError(f"{repeat} still changes the kernel after {MAX_REPEATS} rounds")

    def _one(self, step: Pass) -> None:
        for observer in self.observers:
            observer.before(step, self.kernel, self.target)
        start = time.perf_counter()
        try:
            changes = step.run(self.kernel, self.target)
        except Error:
            raise
        except Exception as error:
            raise PassError(f"the pass {step} failed: {type(error).__name__}: {error}", raised_at(error)) from error
        if not isinstance(changes, Integral | None):
            raise PassError(f"the pass {step} must change the kernel in place and give a count or None: {changes!r}")
        self.stats.append(PassStats(str(step), time.perf_counter() - start, changes))
        for observer in self.observers:
            observer.after(step, self.kernel, self.target, self.stats[-1])

"""Sequences of passes, written as Python objects or as one string."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import attrs

from pyir.ir import Error, Kernel, PassError, Target, UsageError, get_target
from pyir.ir.kernel import bulk_allocation
from pyir.passes.definition import Pass, PassDef
from pyir.passes.script import parse_script
from pyir.passes.verifier import require_kernel

MAX_REPEATS = 100


@attrs.frozen
class PassStats:
    """One run of one pass. `changes` is None if the pass does not count them."""

    name: str
    seconds: float
    changes: int | None


class Observer:
    """Watches a pipeline. Override what you need."""

    def before(self, step: Pass, kernel: Kernel, target: Target | None) -> None: ...

    def after(self, step: Pass, kernel: Kernel, target: Target | None, stats: PassStats) -> None: ...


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

    def run(
        self, kernel: Kernel, target: str | Target | None = None, *, observers: Sequence[Observer] = ()
    ) -> list[PassStats]:
        """Change `kernel` in place."""
        require_kernel(kernel)
        run = _Run(kernel, None if target is None else get_target(target), observers)
        with bulk_allocation():
            run.steps(self.steps)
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


@attrs.define
class _Run:
    kernel: Kernel
    target: Target | None
    observers: Sequence[Observer]
    stats: list[PassStats] = attrs.Factory(list)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                self._repeat(step)
            else:
                self._one(step)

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
            raise PassError(f"the pass {step} failed: {type(error).__name__}: {error}") from error
        self.stats.append(PassStats(str(step), time.perf_counter() - start, changes))
        for observer in self.observers:
            observer.after(step, self.kernel, self.target, self.stats[-1])

"""Hypothesis strategies for valid kernels. Their ops come from the registry, so yours are among them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from pyir.ir import Kernel, SimulationError
from pyir.registry import OpDef
from pyir.runtime.results import results_of
from pyir.targets import Target, get_target
from pyir.testing.generate import Generator
from pyir.testing.generate.draft import Program, Step
from pyir.testing.generate.vocabulary import Vocabulary

__all__ = ["Program", "kernels", "programs"]

_DICE = st.binary(min_size=16, max_size=16)
_SHAPES = st.tuples(st.sampled_from((1, 64, 128, 65)), st.integers(1, 2), st.integers(0, 2**16))


def _steps(kinds: Sequence[str], depth: int, most: int, *, scopes: bool) -> st.SearchStrategy[list[Step]]:
    def holder(kind: str, *bodies: st.SearchStrategy[list[Step]]) -> st.SearchStrategy[Sequence[Step]]:
        return st.tuples(st.builds(Step, st.just(kind), _DICE, st.tuples(*bodies)))

    plain, fewer = st.builds(Step, st.sampled_from(kinds), _DICE), max(most // 4, 1)
    if not depth and not scopes:
        return st.lists(plain, max_size=most)
    run = st.lists(plain, min_size=1, max_size=fewer)
    # Distinct strategies give plain steps several chances; equal ones would count once.
    choices: list[st.SearchStrategy[Sequence[Step]]] = [run, run.map(list), run.map(tuple)]
    if depth:
        body = _steps([*kinds, "jump"], depth - 1, max(fewer, min(most, 3)), scopes=False)
        choices += [
            holder("branch", body, body),
            holder("loop", body),
            holder("nest", body, body),
            holder("call", body),
        ]
    if scopes:  # a scope is no region, so it does not count as a level
        scope = holder(
            "scope", _steps([*kinds, *["lanes"] * len(kinds)], depth, max(fewer, min(most, 3)), scopes=False)
        )
        choices += [scope, scope.map(list)]  # half of the shapes of block can have none
    groups = st.lists(st.one_of(choices), max_size=most)
    return groups.map(lambda groups: [step for group in groups for step in group][:most])


def _few_of(definitions: Sequence[OpDef], most: int) -> st.SearchStrategy[list[OpDef]]:
    return st.lists(st.sampled_from(definitions), min_size=1, max_size=most) if definitions else st.just([])


def programs(
    ops: Iterable[str] | str | None = None,
    *,
    target: str | Target | None = None,
    exact: bool = False,
    memory: bool = True,
    max_steps: int = 16,
    max_depth: int = 2,
) -> st.SearchStrategy[Program]:
    """Kernels with a grid and arguments, on which they verify and run without a fault or a race.

    `ops` are names or patterns such as "my.*"; by default every pure op and every op on VF registers. With a `target`
    its own instructions join in; without, the kernel suits every target. `exact` leaves out ops with an error bound,
    so that results agree by bits across devices. `memory` adds loads, stores, atomics, views, LDS and barriers. A
    region has at most `max_steps` steps of a few ops each, and regions and calls nest `max_depth` deep.
    """
    chosen = None if target is None else get_target(target)
    usable = Vocabulary(ops, chosen, exact)
    vocabulary = st.tuples(*[_few_of(group, most) for group, most in usable.groups()])
    steps = _steps(usable.kinds(memory=memory), max_depth, max_steps, scopes=bool(usable.on_registers))

    @st.composite  # with `builds` or `map`, hypothesis would report the ingredients in place of the kernel
    def drawn(draw: st.DrawFn) -> Program:
        threads, blocks, seed = draw(_SHAPES)
        definitions = [definition for group in draw(vocabulary) for definition in group]
        program = Generator(definitions, threads, blocks, seed, chosen, exact).program(draw(steps))
        try:
            results_of(program.kernel, program.args, program.grid, target=chosen)
        except SimulationError as error:
            if error.block is None:
                raise
            reject()  # an op is undefined for operands that its samples did not include
        return program

    return drawn()


def kernels(ops: Iterable[str] | str | None = None, **options: Any) -> st.SearchStrategy[Kernel]:
    """The kernels of `programs`, alone. It takes the same options."""
    whole = programs(ops, **options)

    @st.composite
    def drawn(draw: st.DrawFn) -> Kernel:
        return draw(whole).kernel

    return drawn()

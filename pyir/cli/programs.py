"""Formulas and programs on the command line."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pyir
from pyir.cli.bindings import bind_arguments, parse_sizes
from pyir.cli.sources import Source, split_assignment
from pyir.frontend.runner import Runner
from pyir.ir import Kernel, PtrType, UsageError
from pyir.ir.errors import unknown_name
from pyir.passes.analysis import written_params
from pyir.passes.pipeline import Steps
from pyir.passes.tensor.lower import is_formula
from pyir.passes.tensor.signature import assigned_in, result_names, sizes_named_in
from pyir.runtime.arguments import in_order
from pyir.targets import Target


def has_kernels(kernel: Kernel) -> bool:
    return kernel.is_program or is_formula(kernel)


def written_in(kernel: Kernel) -> list[str]:
    """The arrays that a run gives."""
    if has_kernels(kernel):
        assigned = assigned_in(kernel)
        return [*result_names(kernel), *[str(value.name) for value in kernel.body.args if value in assigned]]
    pairs = zip(kernel.params, written_params(kernel), strict=True)
    return [param.name for param, writes in pairs if writes and isinstance(param.type, PtrType)]


def run_formula(
    runner: Runner, assignments: Sequence[str], inputs: Sequence[str], device: str, target: Target | None
) -> dict[str, Any]:
    """The arguments afterwards and the results, by name. An assignment may also give a named size."""
    formula, sizes, others = runner.formula, {}, []
    names = sizes_named_in(formula) - {param.name for param in formula.params}
    for assignment in assignments:
        name, text = split_assignment(assignment, "NAME=VALUE")
        if name not in names:
            others.append(assignment)
        elif len(numbers := parse_sizes(text, f"the size {name}")) == 1:
            sizes[name] = numbers[0]
        else:
            raise UsageError(f"the size {name} is one number, got {text!r}")
    args = bind_arguments(formula, others, inputs)
    results = runner(*in_order(formula, args), sizes=sizes, device=device, target=target)
    return args | dict(zip(result_names(formula), results, strict=True))


def with_compiler(
    entry: Kernel, target: Target, pipeline: Steps | None, fast_math: bool
) -> tuple[Kernel, Callable[[Kernel], pyir.Binary]]:
    """A kernel, or a formula's program for any sizes; and what compiles a kernel with the passes that are left."""
    if has_kernels(entry):
        pyir.verify(entry, target)
        runner = Runner(entry, pipeline=pipeline, fast_math=fast_math)
        entry, pipeline = runner.program(target, None), runner.levels.kernels
    return entry, functools.partial(pyir.compile, target=target, pipeline=pipeline, fast_math=fast_math)


def binaries_of(
    found: Source, name: str | None, target: Target, pipeline: str | None, fast_math: bool
) -> list[pyir.Binary]:
    """Of the kernel that `name` picks, or of all that a formula or a program has."""
    entries = found.module.entries
    is_whole = len(entries) == 1 and has_kernels(entries[0])
    kernel = entries[0] if is_whole else found.entry(name)
    kernel, compiled = with_compiler(kernel, target, pipeline, fast_math)
    if not kernel.is_program:
        return [compiled(kernel)]
    kernels = {own.name: own for own in kernel.launched}
    if name not in (None, kernel.name, *kernels):
        raise unknown_name("kernel", name, kernels)
    chosen = [kernels[name]] if name in kernels else kernels.values()
    return [*map(compiled, chosen)]

"""Writes the program that launches a formula's stages."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs

from pyir.index.expr import Expr
from pyir.ir import Kernel, Type, Value
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ops import host
from pyir.ops.tensor.shapes import as_size
from pyir.passes.tensor.stage import Requirement, Stage
from pyir.registry import Builder


def _name_apart(kernels: Sequence[Kernel]) -> None:
    taken: set[str] = set()
    for kernel in kernels:
        stem, number = kernel.name[: MAX_NAME_LENGTH - 8], 0
        while kernel.name in taken:
            kernel.name = f"{stem}_{(number := number + 1)}"
        taken.add(kernel.name)


def program_of(
    formula: Kernel, stages: Sequence[Stage], results: Sequence[Value], requirements: Sequence[Requirement]
) -> Kernel:
    """It has the formula's parameters. Every other array is allocated where it is first named."""
    program = Kernel(formula.name, location=formula.location)
    program.is_program, program.params = True, list(formula.params)
    own = {value: program.body.add_arg(value.type, value.name) for value in formula.body.args}
    _name_apart(list(dict.fromkeys(stage.kernel for stage in stages)))

    with Builder.editing(program) as b:

        @functools.cache
        def size(expr: Expr, type: Type) -> Value:
            return b.create(host.size, (), {"value": str(expr), "type": type}).result

        def value_of(given: Value) -> Value:
            if given not in own and given.constant is not None:
                own[given] = b.constant(given.constant)
            elif given not in own:
                own[given] = b.create(host.alloc, (), {"type": given.type}).result
                own[given].name = given.name
            return own[given]

        b.location = formula.location
        for wanted in dict.fromkeys([*requirements, *[each for stage in stages for each in stage.requirements]]):
            if not wanted.is_certain:
                b.create(host.require, (), attrs.asdict(wanted, recurse=False) | {"value": str(wanted.value)})
        for stage in stages:
            b.location = stage.ops[-1].location
            pairs = zip(stage.arguments, stage.kernel.params, strict=True)
            arguments = [size(x, param.type) if isinstance(x, Expr) else value_of(x) for x, param in pairs]
            b.create(host.launch, arguments, {"kernel": stage.kernel, "grid": tuple(map(as_size, stage.grid))})
        b.location = formula.body.ops[-1].location
        b.create(host.return_, [*map(value_of, results)])
    return program

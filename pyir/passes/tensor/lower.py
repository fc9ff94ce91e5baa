"""Tensor lowering: each fusion group becomes a kernel."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import attrs

from pyir.helpers import rows
from pyir.helpers.rows import Group, NotOneKernel, is_computation, row_kernel
from pyir.ir import Kernel, Op, PassError, Region, Value
from pyir.ir.graph import clone_region
from pyir.ir.interfaces import ConstantLike
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ops import tensor
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.tensor.fuse import Partition, fuse
from pyir.passes.tensor.stage import LibraryKernel, Stage, count_of
from pyir.targets import Target


def adapted(old: rows.Stage) -> Stage:
    arguments = [x if isinstance(x, Value) else count_of(x) for x in old.arguments]
    count: Any = count_of(old.rows)
    return Stage(old.kernel, arguments, old.grid(count), old.description)


def choices_for(
    formula: Kernel, target: Target, sizes: Mapping[str, int] | None = None, fast_math: bool = False
) -> dict[Op, Hashable]:
    return {op: own.choose(None, target, sizes, fast_math) for op in formula.body if (own := LibraryKernel.of(op))}


def results_of(formula: Kernel) -> tuple[Value, ...]:
    last = formula.body.last
    if last is None or last.definition is not tensor.return_:
        raise PassError("a kernel of tensor ops must end in tensor.return", formula.location)
    return last.operands


def stages_of(formula: Kernel, target: Target, choices: Mapping[Op, Hashable] | None = None) -> list[Stage]:
    """The kernels of the groups that the ops name, in the order in which they run."""
    results_of(formula)
    for op in formula.body:
        is_known = op.definition.lowered_by == lower_tensors.name or op.implements(ConstantLike)
        if not is_known:
            raise PassError(f"{op.name} cannot stand among tensor ops; apply it with tensor.map", op.location)
    stages, choices = [], choices or choices_for(formula, target)
    groups = Partition.recorded(formula).in_order()
    for number, ops in enumerate(groups):
        name = formula.name if len(groups) == 1 else f"{formula.name[: MAX_NAME_LENGTH - 12]}_{number}"
        try:
            group = Group.of(ops)
        except NotOneKernel as refusal:
            raise PassError(f"group {number} cannot be one kernel: {refusal.message}", ops[-1].location) from None
        if not group.outputs:
            continue
        if (library := LibraryKernel.of(group.product)) is None:
            own = [adapted(row_kernel(name, group, target))]
        else:
            own = library.stages(name, group, target, choices[library.op])
        stages += [attrs.evolve(stage, ops=ops) for stage in own]
    return stages


@REGISTER_PASS("lower-tensors")
def lower_tensors(kernel: Kernel, *, target: Target) -> int:
    """Turn a formula that fuses whole into its kernel: parameters for its inputs, its results and then row counts."""
    if not any(op.definition.lowered_by == "lower-tensors" for op in kernel.walk()):
        return 0
    if all(op.attrs.get("group") is None for op in kernel.body if is_computation(op)):
        fuse().run(kernel)
    stages = stages_of(kernel, target)
    if len(stages) != 1:
        message = f"{kernel.name} is {len(stages)} kernels, not one; a jit function's lower(...).kernels lists them"
        raise PassError(message, kernel.location)
    lowered = stages[0].kernel
    kernel.block_size, kernel.waves, kernel.params = lowered.block_size, lowered.waves, lowered.params
    kernel.body = Region(kernel)
    clone_region(lowered.body, kernel.body, {})
    return 1

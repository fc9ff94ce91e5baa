"""Groups of the row generator in `helpers.rows`, as lowering takes them."""

from __future__ import annotations

import types
from typing import Any

import attrs

from pyir.helpers import rows as generator
from pyir.ir import Kernel, Op, PassError, Value
from pyir.passes.tensor.fuse import Partition
from pyir.passes.tensor.stage import Stage, count_of


def adapted(old: generator.Stage) -> Stage:
    arguments = [x if isinstance(x, Value) else count_of(x) for x in old.arguments]
    count: Any = count_of(old.rows)
    return Stage(old.kernel, arguments, old.grid(count), old.description)


@attrs.frozen(eq=False)
class Group:
    ops: list[Op]
    nest: Any
    library: Op | None
    values: list[Value]
    arrays: dict[Value, Value] = attrs.Factory(dict)

    @property
    def key(self) -> Group:
        return self


rows = types.SimpleNamespace(
    choose=lambda *_: None, stages=lambda name, nest, target, _: [adapted(generator.row_kernel(name, nest, target))]
)


def groups_of(formula: Kernel) -> list[Group]:
    groups = []
    for number, ops in enumerate(Partition.recorded(formula).in_order()):
        try:
            group = generator.Group.of(ops)
        except generator.NotOneKernel as refusal:
            raise PassError(f"group {number} cannot be one kernel: {refusal.message}", ops[-1].location) from None
        if group.outputs:
            groups.append(Group(ops, group, group.product, [*group.inputs, *group.outputs]))
    return groups

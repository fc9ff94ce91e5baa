"""What fusion has saved, and why it went no further."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from pyir.ir import Kernel, Op, Value
from pyir.ops.tensor import TensorType
from pyir.passes.cse import cse
from pyir.passes.tensor.fusion.groups import Group, groups_of
from pyir.passes.tensor.fusion.partition import Partition
from pyir.passes.tensor.fusion.places import space_of
from pyir.passes.tensor.fusion.reads import Views
from pyir.passes.tensor.nest import Load, Store
from pyir.passes.tensor.stage import count_of


def without_fusion(formula: Kernel) -> list[Group]:
    """A group for each op of a copy, less those that fusion has repeated."""
    copy = formula.clone()
    for op in copy.body:
        if "group" in op.attrs:
            op.set_attrs(group=None)
    cse().run(copy)
    return groups_of(copy)


def refusals(formula: Kernel) -> Iterator[tuple[Op, Op, str | None]]:
    """Each op that passes a value through memory, its reader, and why the two stay apart, if anything forbids it."""
    partition = Partition(formula, recorded=True)
    partition.fuse()
    for step in partition.steps:
        reader = partition.part_of[step]
        for value in (*step.whole, *[read.source for read in step.reads]):
            if value.op is not None and (maker := partition.maker(value)) and maker is not reader:
                found = partition.attempt(maker, reader)
                yield value.op, step.op, found if isinstance(found, str) else None


def bytes_moved_by(group: Group, sizes: Mapping[str, int]) -> int:
    """If its kernel reads each element that it needs once."""

    def count(value: Value) -> int:
        return count_of(space_of(value.type)).evaluate(sizes)

    read, written = Counter[Value](), Counter[Value]()
    for library in group.libraries:
        for value in library.op.operands:
            source = Views().read(value).source
            read[group.arrays.get(source, source)] += count(value)
    if not group.nests:
        written.update({value: count(value) for value in group.ops[0].results})
    for nest in group.nests:
        extents = {axis.name: axis.extent.evaluate(sizes) for axis in (*nest.rows, nest.column)}
        for node in nest.nodes:
            if isinstance(node, Load):
                read[node.array] += math.prod(extents[name] for name in node.depends_on)
            elif isinstance(node, Store):
                written[node.array] += math.prod(list(extents.values())[: len(extents) - node.once_a_row])
    moved = [
        (value, number) for value, number in (*read.items(), *written.items()) if isinstance(value.type, TensorType)
    ]
    return sum(min(number, count(value)) * value.type.element.nbytes for value, number in moved)

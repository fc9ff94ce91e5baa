"""The bytes that a group's kernel moves, if it reads each element that it needs once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from pyir.ir import Value
from pyir.ops.tensor import TensorType
from pyir.passes.tensor.fusion.groups import Group
from pyir.passes.tensor.fusion.places import count_in, space_of
from pyir.passes.tensor.fusion.reads import Views
from pyir.passes.tensor.nest import Load, Store


def bytes_moved_by(group: Group, sizes: Mapping[str, int]) -> int:
    def count(value: Value) -> int:
        return count_in(space_of(value.type)).evaluate(sizes)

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

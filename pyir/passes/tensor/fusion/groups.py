"""The groups of a formula: chosen by `number_groups`, kept in the ops' attributes, and read back by `groups_of`."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import attrs

from pyir.ir import Kernel, Op, PassError, Value
from pyir.ir.graph import Attributes
from pyir.passes.tensor.fusion.nests import nest_of
from pyir.passes.tensor.fusion.partition import Part, Partition
from pyir.passes.tensor.fusion.places import Space
from pyir.passes.tensor.fusion.steps import Kind, Step
from pyir.passes.tensor.nest import Given, Nest, op_key
from pyir.passes.tensor.stage import LibraryKernel


@attrs.frozen(eq=False, slots=False)
class Group:
    """The ops of one kernel, and its nest. A library's op that takes no epilogue has none; several may run beside.

    A scatter writes in place, so some values lie in the array of another, which `arrays` gives. Nests and `values`
    name only arrays.
    """

    ops: Sequence[Op]
    nests: Sequence[Nest]
    space: Space
    arrays: Mapping[Value, Value]

    @property
    def nest(self) -> Nest | None:
        return self.nests[0] if self.nests else None

    @functools.cached_property
    def libraries(self) -> list[LibraryKernel]:
        given = [node.op for nest in self.nests for node in nest.nodes if isinstance(node, Given)]
        return [library for op in (given if self.nests else self.ops) if (library := LibraryKernel.of(op))]

    @property
    def library(self) -> Op | None:
        """The op that brings the kernels."""
        return self.libraries[0].op if self.libraries else None

    @functools.cached_property
    def _named(self) -> list[Value]:
        named = [value for library in self.libraries for value in library.inputs()]
        named += [value for nest in self.nests for value in nest.arguments] if self.nests else self.ops[0].results
        return [self.arrays.get(value, value) for value in named]

    @functools.cached_property
    def values(self) -> list[Value]:
        """Its arrays and run-time scalars. Those of groups with one `key` correspond."""
        return [value for value in dict.fromkeys(self._named) if value.constant is None]

    @functools.cached_property
    def key(self) -> Hashable:
        """Groups with one key have the same kernels."""
        numbers = {value: number for number, value in enumerate(self.values)}
        values = tuple((numbers.get(value, value.constant), value.type) for value in self._named)
        libraries = tuple(
            (op_key(own.op), own.key(), own.op.absent, *[value.type for value in (*own.op.operands, *own.op.results)])
            for own in self.libraries
        )
        return values, libraries, *[nest.key for nest in self.nests]


def _steps_in_order(partition: Partition) -> dict[Part, list[Step]]:
    steps: dict[Part, list[Step]] = {part: [] for part in partition.parts}
    for step in partition.steps:
        steps[partition.part_of[step]].append(step)
    return {part: own for part, own in steps.items() if not own[0].is_idle}


def _fused(formula: Kernel, *, recorded: bool) -> Partition:
    partition = Partition(formula, recorded=recorded)
    partition.fuse()
    partition.share_launches()
    return partition


def _record(partition: Partition) -> int:
    changes = 0
    for number, steps in enumerate(_steps_in_order(partition).values()):
        for op in [step.op for step in steps if step.op.attrs.get("group", number) != number]:
            op.attrs = Attributes({**op.attrs, "group": number})
            changes += 1
    return changes


def number_groups(formula: Kernel) -> int:
    """Fuse, and give each op the number of its kernel. Returns how many have a new one."""
    return _record(_fused(formula, recorded=False))


def _recorded_partition(formula: Kernel) -> Partition:
    """The groups that the ops' attributes name. An op that names none is alone."""
    partition = _fused(formula, recorded=True)
    pieces: dict[int, list[Step]] = defaultdict(list)
    for part in partition.parts:
        if part.label is not None and not part.steps[0].is_idle:
            pieces[part.label].append(part.steps[0])
    for label, (first, *others) in pieces.items():  # someone else has chosen them
        for other in others:
            pair = partition.part_of[first], partition.part_of[other]
            if not partition.merge(*pair):
                raise PassError(f"group {label} cannot be one kernel: {partition.attempt(*pair)}", other.op.location)
    return partition


def _groups_in(partition: Partition) -> list[Group]:
    groups = []
    for part, steps in _steps_in_order(partition).items():
        ops = [step.op for step in steps]
        frames = part.frame.sides or [part.frame]
        if frames[0].kind is Kind.ALONE and not steps[0].operands:
            if not ops[0].implements(LibraryKernel):
                message = f"{ops[0].name} is no view, brings no kernel, and has not been expanded into other tensor ops"
                raise PassError(message, ops[0].location)
            groups.append(Group(ops, (), part.frame.space, partition.homes))
        elif nests := [nest for frame in frames if (nest := nest_of(frame, steps, partition.homes))]:
            groups.append(Group(ops, nests, part.frame.space, partition.homes))
    return groups


def groups_of(formula: Kernel) -> list[Group]:
    """The kernels that the ops' attributes name, in the order in which they run. It adds the copies that they need."""
    return _groups_in(_recorded_partition(formula))


def fused_groups(formula: Kernel) -> list[Group]:
    """`number_groups` and then `groups_of`, in half the time, as the frames need not be found again."""
    partition = _fused(formula, recorded=False)
    _record(partition)
    return _groups_in(partition)

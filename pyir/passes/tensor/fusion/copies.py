"""Puts in the copies that a formula needs, and orders it so that each scatter and assign can write in place.

Afterwards a scatter overwrites its operand, an assign its parameter, and whatever reads the old contents stands before
the op that overwrites them. A copy that turns out harmless fuses back into its reader, so it costs nothing.
"""

from __future__ import annotations

import heapq
from collections import defaultdict

from pyir.ir import Kernel, Op, Value, unchecked
from pyir.ops.tensor import TensorType, return_
from pyir.ops.tensor.copy import copy
from pyir.ops.tensor.indexed import assign, gather, scatter
from pyir.ops.tensor.views import IndexMap
from pyir.passes.tensor.fusion.places import space_of
from pyir.passes.tensor.fusion.reads import Views, has_strides, is_unwieldy, is_virtual, lookups_in
from pyir.passes.tensor.fusion.steps import is_computation, step_of, whole_inputs
from pyir.passes.tensor.stage import LibraryKernel


def _is_scattered(value: Value) -> bool:
    return value.op is not None and value.op.definition is scatter


def _chain(last: Value) -> list[Value]:
    """A value and those that it was scattered into, the latest first."""
    chain = [last]
    while (op := chain[-1].op) is not None and op.definition is scatter:
        chain.append(op.operands[0])
    return chain


def is_in_place(op: Op) -> bool:
    """Whether it is an assign that the scatters before it have already carried out."""
    return op.definition is assign and _is_scattered(op.operands[1]) and _chain(op.operands[1])[-1] is op.operands[0]


def homes_of(formula: Kernel) -> dict[Value, Value]:
    """The array of each value that shares one: the parameter, or the last scatter's result."""
    homes: dict[Value, Value] = {}
    for op in reversed(formula.body):
        if op.definition is scatter and op.result not in homes:
            chain = _chain(op.result)
            homes |= dict.fromkeys(chain, chain[-1] if chain[-1].op is None else chain[0])
    return homes


class _Copier:
    def __init__(self, formula: Kernel) -> None:
        self.body, self.views = formula.body, Views()

    def ops(self, *definitions: object) -> list[Op]:
        return [op for op in self.body if op.definition in definitions]

    def _copy(self, value: Value, before: Op | None, reader: Op) -> Value:
        op = Op(copy, (value,), copy.bind_attrs({}), [value.type], reader.location)
        unchecked.link(op, self.body, before)
        return op.result

    def copy_operand(self, op: Op, position: int) -> Value:
        operands = list(op.operands)
        operands[position] = self._copy(operands[position], op, op)
        unchecked.set_operands(op, operands)
        return operands[position]

    def _materialise(self, value: Value, reader: Op) -> None:
        assert value.op is not None
        users, copied = list(value.users), self._copy(value, value.op.next, reader)
        for user in users:
            unchecked.set_operands(user, [copied if own is value else own for own in user.operands])
        self.views.forget()

    def copy_unreadable(self) -> None:
        """The views that their reader cannot see through."""
        for op in self.body:
            if view := IndexMap.of(op):
                if is_virtual(view.source()) and is_unwieldy(self.views.read(op.result).place):
                    self._materialise(view.source(), op)
            elif op.implements(LibraryKernel):
                while views := [*filter(is_virtual, whole_inputs(op))]:
                    self._materialise(views[0], op)
            elif op.definition is gather and is_virtual(op.operands[0]) and not self._has_strides(op):
                self.copy_operand(op, 0)

    def _has_strides(self, op: Op) -> bool:
        step = step_of(op, self.views)
        if not step.lookups:
            return True
        (read,) = step.operands
        is_array = isinstance(read.source.type, TensorType) and not is_virtual(read.source)
        checks_all = len(lookups_in((read.offset,))) == len(step.lookups)
        return is_array and checks_all and has_strides(read.place, space_of(read.source.type))

    def copy_overwritten(self) -> None:
        """What a writer reads from its own array, and what an assign reads from any that is written."""
        writers = self.ops(scatter, assign)
        written = {op.operands[0] for op in writers}
        for op in writers:
            for position, value in enumerate(op.operands[1:], 1):
                source = self.views.read(value).source
                if source is op.operands[0] or (op.definition is assign and source in written):
                    self.copy_operand(op, position)

    def copy_shared(self) -> None:
        """Give each scatter an array that it may overwrite, and each result one of its own."""
        chains = [_chain(op.operands[1]) for op in self.ops(assign) if is_in_place(op)]
        in_parameters = {value for chain in chains for value in chain}
        taken = set(in_parameters)
        for op in self.ops(return_, scatter)[::-1]:
            if op.definition is scatter and op.result in in_parameters:
                continue
            for position, value in enumerate(op.operands[:1] if op.definition is scatter else op.operands):
                if value.op is None or is_virtual(value) or value in taken:
                    self.copy_operand(op, position)
                taken.add(value)

    def order_scatters(self) -> None:
        """Put each after the other readers of its operand. If one of those needs its result, it works on a copy."""
        ops = self.body.ops
        writers = {op.operands[0]: op for op in ops if op.definition is scatter}
        position = {op: place for place, op in enumerate(ops)}
        readers: dict[Op, set[Op]] = defaultdict(set)
        for op in filter(is_computation, ops):
            for value in op.operands[op.definition is assign :]:
                if writers.get(source := self.views.read(value).source, op) is not op:
                    readers[writers[source]].add(op)
        if all(position[reader] < position[writer] for writer, own in readers.items() for reader in own):
            return
        ordered, blocked = _scheduled(ops[:-1], readers)
        for op in (*ordered, ops[-1]):
            unchecked.move(op, self.body)
        for op in blocked:
            self.copy_operand(op, 0)

    def assign_last(self) -> None:
        for op in self.ops(assign, return_):
            unchecked.move(op, self.body)


def _scheduled(ops: list[Op], readers: dict[Op, set[Op]]) -> tuple[list[Op], list[Op]]:
    """The ops, each after its operands and if it can be after its `readers`; and those for which it could not."""
    position = {op: place for place, op in enumerate(ops)}
    makers = {op: {v.op for inner in op.walk() for v in inner.operands if v.op in position} for op in ops}
    waits = {op: makers[op] | readers.get(op, set()) for op in ops}
    waiters: dict[Op | None, list[Op]] = defaultdict(list)
    for op in ops:
        for earlier in waits[op]:
            waiters[earlier].append(op)
    ready = [position[op] for op in ops if not waits[op]]
    ordered: dict[Op, None] = {}
    blocked, remaining = [], iter(ops)
    while len(ordered) < len(ops):
        if ready:
            op = ops[heapq.heappop(ready)]
        else:  # the first that is left has its operands, so it waits for a reader
            op = next(op for op in remaining if op not in ordered)
            blocked.append(op)
        ordered[op] = None
        for waiter in waiters[op]:
            waits[waiter].remove(op)
            if not waits[waiter] and waiter not in ordered:
                heapq.heappush(ready, position[waiter])
    return list(ordered), blocked


def insert_copies(formula: Kernel) -> None:
    """A second call changes nothing."""
    copier = _Copier(formula)
    copier.copy_unreadable()
    copier.copy_overwritten()
    copier.copy_shared()
    if copier.ops(scatter):
        copier.order_scatters()
        copier.copy_shared()  # a chain that was broken no longer ends in its parameter
    copier.assign_last()

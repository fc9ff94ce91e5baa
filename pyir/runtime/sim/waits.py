"""Where the threads of a kernel may have to wait for others, and what decides when they go on."""

from __future__ import annotations

from collections.abc import Iterator

from pyir.ir import Kernel, Op, Region, Trait, Value
from pyir.ir.interfaces import ControlFlow, Ordered
from pyir.ops.control import for_, if_, while_
from pyir.passes.analysis import own_accesses, root_of
from pyir.passes.analysis.effects import is_block_barrier


def _interruptible(region: Region) -> Iterator[Op]:
    """The ops at which threads can be left and taken up again: those inside no other regions than these ops'."""
    for op in region:
        yield op
        for inner in op.regions if op.definition in (if_, for_, while_) else ():
            yield from _interruptible(inner)


def _deciding(loop: Op) -> set[Value]:
    """The values and the memory from which it follows how a loop goes on."""
    pending: list[Value] = []
    sources: dict[Value, list[Value]] = {}
    for op in loop.walk():
        if (control := ControlFlow.of(op)) is not None:
            pending += control.steering()
            sources |= {flow.result: [*flow.sources] for flow in control.flows()}
            sources |= {flow.arg: [*flow.sources] for flow in control.flows() if flow.arg is not None}
            continue
        operands = [value for inner in op.walk() for value in inner.operands]
        written = [root_of(access.memory) for access in own_accesses(op) if access.writes and access.memory is not None]
        for value in (*op.results, *written):
            sources.setdefault(value, []).extend(operands)
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += [root_of(value), *sources.get(value, ())]
    return found


class Waits:
    """`spins` has each loop whose end depends on an atomic, with what those atomics read.

    `ops` adds the barriers, and all that lies around either; it is empty if all threads can go through in step.
    `state` is what can change while threads stay at these ops.
    """

    def __init__(self, kernel: Kernel) -> None:
        ops = list(_interruptible(kernel.body))
        self.spins: dict[Op, list[Value]] = {}
        self.state: set[Value] = set()
        for loop in [op for op in ops if op.definition is while_]:
            atomics = [value for op in loop.walk() if op.implements(Ordered) for value in op.results]
            deciding = _deciding(loop) if atomics else set()
            if polled := [value for value in atomics if value in deciding]:
                self.spins[loop] = polled
        self.ops: set[Op] = set()
        if not self.spins and not any(op.has(Trait.STAGGERED) for op in ops):
            return
        for op in [*self.spins, *filter(is_block_barrier, ops)]:
            outer: Op | None = op
            while outer is not None and outer not in self.ops:
                self.ops.add(outer)
                outer = outer.parent
        for op in self.ops:
            if op.definition is while_:
                self.state |= _deciding(op)
            elif op.definition is for_:
                self.state.add(op.regions[0].args[0])

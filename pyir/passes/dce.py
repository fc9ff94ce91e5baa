"""Dead code elimination."""

from __future__ import annotations

from pyir.ir import Kernel, Op, Trait, Value
from pyir.passes.analysis import is_removable
from pyir.passes.definition import REGISTER_PASS

_LOOP_BOUNDS = 3


class _Liveness:
    """Marks from the effects backward, so that variables that only feed themselves round a loop die too."""

    def __init__(self, ops: list[Op]) -> None:
        self.ops: set[Op] = set()
        self.values: set[Value] = set()
        self._pending: list[Value] = []
        for op in ops:
            definition = op.definition
            if (not definition.effects.pure or Trait.ANCHORED in definition.traits) and not is_removable(op):
                self._keep(op)
        while self._pending:
            value = self._pending.pop()
            if value not in self.values:
                self.values.add(value)
                self._follow(value)

    def _keep(self, op: Op | None) -> None:
        while op is not None and op not in self.ops:
            self.ops.add(op)
            self._pending += op.operands[:_LOOP_BOUNDS] if op.regions and op.has(Trait.LOOP) else op.operands
            if op.regions and not _is_structured(op):
                self._pending += [value for region in op.regions for value in region.yielded]
            op = op.parent

    def _follow(self, value: Value) -> None:
        op, region = value.op, value.region
        if op is not None:
            self._keep(op)
            if op.regions and _is_structured(op):
                self._keep_result(op, op.results.index(value))
        elif region and (loop := region.owner) and loop.has(Trait.LOOP) and value is not region.args[0]:
            self._pending.append(loop.results[region.args.index(value) - 1])

    def _keep_result(self, op: Op, position: int) -> None:
        self._pending += [region.yielded[position] for region in op.regions if region.yielded]
        if op.has(Trait.LOOP):
            self._pending.append(op.operands[_LOOP_BOUNDS + position])


def _is_structured(op: Op) -> bool:
    return op.has(Trait.LOOP) or op.has(Trait.BRANCH)


def _drop_results(op: Op, kept: list[int]) -> None:
    for region in op.regions:
        if (terminator := region.terminator) is not None:
            terminator.set_operands([terminator.operands[i] for i in kept])
    op.results = tuple(op.results[i] for i in kept)
    if op.has(Trait.LOOP):
        body = op.regions[0]
        body.args = [body.args[0], *[body.args[1 + i] for i in kept]]
        op.set_operands([*op.operands[:_LOOP_BOUNDS], *[op.operands[_LOOP_BOUNDS + i] for i in kept]])
    else:
        op.set_attrs(types=tuple(result.type for result in op.results))


@REGISTER_PASS("dce")
def dce(kernel: Kernel) -> int:
    """Remove ops, branch results and carried variables on which no effect depends."""
    ops = kernel.body.flatten()
    live = _Liveness(ops)
    changes, dead = 0, []
    for op in ops:
        if op not in live.ops:
            if not (op.has(Trait.YIELD) and op.parent in live.ops):
                dead.append(op)
        elif op.regions and _is_structured(op):
            kept = [i for i, result in enumerate(op.results) if result in live.values]
            if len(kept) < len(op.results):
                _drop_results(op, kept)
                changes += 1
    for op in dead:
        op.set_operands(())
    for op in dead:
        op.detach()
    return changes + len(dead)

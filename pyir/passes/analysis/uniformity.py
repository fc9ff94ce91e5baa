"""Which values, and which control flow, all threads of a wave or of a block agree on."""

from __future__ import annotations

from collections.abc import Iterable

from pyir.ir import Kernel, Op, Region, Trait, Uniformity, Value

BLOCK, VARYING = Uniformity.BLOCK, Uniformity.VARYING
Control = tuple[Uniformity, Op | None]
_TOGETHER: Control = (BLOCK, None)


class UniformityAnalysis:
    """A value is as uniform as its operands, unless its op says otherwise. Loads assume no races."""

    def __init__(self, kernel: Kernel) -> None:
        self._values: dict[Value, Uniformity] = {}
        self._control: dict[Op, Control] = {}
        self._exits: dict[Op, Control] = {}
        self._changed = True
        while self._changed:  # values only become less uniform, so this ends
            self._changed = False
            self._visit(kernel.body, _TOGETHER)

    def of(self, value: Value) -> Uniformity:
        """How widely the threads that compute `value` agree on it."""
        return self._values.get(value, BLOCK)

    def control(self, op: Op) -> Control:
        """How widely threads agree on whether to run `op`, and the branch, loop or exit that splits them."""
        return self._control.get(op, _TOGETHER)

    def _join(self, values: Iterable[Value]) -> Uniformity:
        known = self._values
        return max([known.get(value, BLOCK) for value in values], default=BLOCK)

    def _raise(self, value: Value, level: Uniformity) -> bool:
        raised = level > self.of(value)
        if raised:
            self._values[value] = level
        return raised

    def _visit(self, region: Region, control: Control) -> Control:
        """Gives the least uniform way in which threads end inside `region`."""
        ended = _TOGETHER
        for op in region:
            if control[0]:
                self._control[op] = control
            if op.has(Trait.EXIT):
                ended = _worse(ended, (control[0], op))
            elif op.regions:
                ended = _worse(ended, self._visit_nested(op, control))
                control = _worse(control, ended)
            else:
                level = self._result_level(op, control[0])
                for result in op.results:
                    self._raise(result, level)
        return ended

    def _result_level(self, op: Op, control: Uniformity) -> Uniformity:
        definition = op.definition
        declared: Uniformity | None = definition.uniformity
        if declared is not None:
            return declared
        if definition.effects.unknown or definition.effects.writes:
            return VARYING
        level = self._join(op.operands)
        return VARYING if definition.effects.convergent and control else level

    def _visit_nested(self, op: Op, control: Control) -> Control:
        is_loop = op.has(Trait.LOOP)
        steering = (
            self._join(op.operands[:3]) if is_loop else self._join(op.operands) if op.has(Trait.BRANCH) else VARYING
        )
        # Threads that ended in one trip are missing from the next.
        inner = _worse(_worse(control, (steering, op)), self._exits.get(op, _TOGETHER))
        ended = _TOGETHER
        for region in op.regions:
            initial = [steering, *[self.of(value) for value in op.operands[3:]]] if is_loop else []
            for arg, level in zip(region.args, initial or [VARYING] * len(region.args), strict=False):
                self._raise(arg, level)
            ended = _worse(ended, self._visit(region, inner))
            for result, value in zip(op.results, region.yielded, strict=False):
                self._raise(result, max(steering, self.of(value)))
            if is_loop:
                for arg, value, result in zip(region.args[1:], region.yielded, op.results, strict=False):
                    self._changed |= self._raise(arg, self.of(value))
                    self._raise(result, self.of(arg))
        if is_loop and ended[0] > inner[0]:
            self._exits[op] = ended
            self._changed = True
        return ended


def _worse(a: Control, b: Control) -> Control:
    return b if b[0] > a[0] else a

"""Common subexpression elimination."""

from __future__ import annotations

from typing import Any

from pyir.ir import Kernel, Op, Region, Trait, unchecked
from pyir.ir.variables import makes_object
from pyir.passes.analysis import may_exit
from pyir.passes.analysis.effects import is_pinned
from pyir.passes.definition import REGISTER_PASS

_NEVER, _ANYWHERE, _SAME_LANES = range(3)


def _reach(definition: Any) -> int:
    """Where an earlier op of this kind can stand in for a later one."""
    if not definition.effects.pure or definition.regions or is_pinned(definition):
        return _NEVER
    return _SAME_LANES if definition.effects.convergent else _ANYWHERE


def merges_anywhere(definition: Any) -> bool:
    return _reach(definition) == _ANYWHERE


class _Merger:
    def __init__(self) -> None:
        self.kinds: dict[Any, tuple[int, bool]] = {}
        self.available: dict[Any, Op] = {}
        self.merged = 0

    def visit(self, region: Region) -> None:
        available, kinds = self.available, self.kinds
        outer_size = len(available)
        convergent: dict[Any, Op] = {}  # valid only while the same lanes run
        following = region.first
        while (op := following) is not None:
            following, definition = op.next, op.definition
            kind = kinds.get(definition)
            if kind is None:
                kind = kinds[definition] = _reach(definition), Trait.COMMUTATIVE in definition.traits
            reach, commutes = kind
            if reach == _NEVER:
                for inner in op.regions:
                    self.visit(inner)
                if convergent and (definition.effects.unknown or may_exit(op)):
                    convergent.clear()
                continue
            operands = op.operands
            if commutes and id(operands[0]) > id(operands[1]):
                operands = (operands[1], operands[0], *operands[2:])
            table = available if reach == _ANYWHERE else convergent
            earlier = table.setdefault((definition, operands, op.attrs.key, op.absent), op)
            if earlier is not op and not makes_object(op):
                unchecked.replace(op, earlier.results)
                self.merged += 1
        while region.owner is not None and len(available) > outer_size:
            available.popitem()


@REGISTER_PASS("cse", functions=True)
def cse(kernel: Kernel) -> int:
    """Replace a pure op by an equal, earlier one. Cross-lane ops merge only where the same lanes run."""
    merger = _Merger()
    merger.visit(kernel.body)
    return merger.merged

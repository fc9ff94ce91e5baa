"""Finds the kernels for a new trace among those of earlier ones, by its graph."""

from __future__ import annotations

from collections.abc import Hashable

import attrs

from pyir.frontend.caches import keep
from pyir.frontend.formula import Formula, Options, Recording
from pyir.frontend.trace import Trace
from pyir.ops import tensor
from pyir.registry import OpDef
from pyir.registry.table import OPS

_GRAPHS_KEPT = 256
_MOST_PASSED = 64  # a kernel's arguments have little room


def mapped_ops(trace: Trace) -> dict[str, OpDef]:
    """A graph holds only their names, and a user's op can be defined anew."""
    return {op.attrs["op"]: OPS[op.attrs["op"]] for op in trace.b.kernel.body if op.definition is tensor.map_}


def _outline(trace: Trace) -> Hashable:
    """Equal for two graphs that differ in nothing but the values of their constants."""
    body, constants = trace.b.kernel.body, set(trace.constants)
    numbers = {value: number for number, value in enumerate(body.args)}
    parts: list[Hashable] = [(value.name, value.type, trace.arrays.get(value)) for value in body.args]
    for op in body:
        if op.results and op.results[0] in constants:
            parts.append(op.results[0].type)
        else:
            parts.append((op.definition, op.attrs.key, *[numbers[operand] for operand in op.operands]))
        for result in op.results:
            numbers[result] = len(numbers)
    return (*parts, *mapped_ops(trace).values())


@attrs.frozen
class _Graph:
    constants: list[int | None]  # their bits, or None for one that is passed at run time
    formula: Formula


class Graphs:
    """A constant that has differed between two traces is passed at run time from then on, and so compiles no more."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._known: dict[Hashable, _Graph] = {}

    def formula(self, recording: Recording) -> Formula:
        trace = recording.trace
        outline = _outline(trace)
        constants = [None if value.constant is None else value.constant.bits for value in trace.constants]
        known = self._known.get(outline)
        if known is not None:
            agreed = [old if old == new else None for old, new in zip(known.constants, constants, strict=True)]
            constants = agreed if agreed.count(None) <= _MOST_PASSED else constants
        for value, bits in zip(trace.constants, constants, strict=True):
            if bits is None:
                trace.pass_at_run_time(value)
        if known is not None and known.constants == constants:
            return recording.formula(self._options, like=known.formula)
        formula = recording.formula(self._options)
        keep(self._known, outline, _Graph(constants, formula), _GRAPHS_KEPT)
        return formula

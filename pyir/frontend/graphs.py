"""Finds the kernels for a new trace among those of earlier ones, by its graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import attrs

from pyir.frontend.caches import keep
from pyir.frontend.formula import Formula, Recording
from pyir.frontend.variants import Options, Variants
from pyir.ir import Region, Value
from pyir.registry.table import FORGOTTEN

_GRAPHS_KEPT = 256
_MOST_PASSED = 64  # a kernel's arguments have little room


def _outline(recording: Recording) -> Hashable:
    """Equal for two graphs that differ in nothing but the values of their constants."""
    trace, constants = recording.trace, set(recording.trace.constants)
    numbers: dict[Value, int] = {}

    def parts(region: Region) -> Iterator[Hashable]:
        numbers.update({value: len(numbers) + place for place, value in enumerate(region.args)})
        yield from ((value.name, value.type) for value in region.args)
        for op in region:
            if op.results and op.results[0] in constants:
                yield op.results[0].type
            else:
                yield op.definition, op.attrs.key, *[numbers[operand] for operand in op.operands]
            yield from (tuple(parts(inner)) for inner in op.regions)
            for result in op.results:
                numbers[result] = len(numbers)

    return (*parts(trace.b.kernel.body), *recording.parameters.sources, len(FORGOTTEN))


@attrs.frozen
class _Graph:
    constants: list[int | None]  # their bits, or None for one that is passed at run time
    variants: Variants


class Graphs:
    """A constant that has differed between two traces is passed at run time from then on, and so compiles no more."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._known: dict[Hashable, _Graph] = {}

    def formula(self, recording: Recording) -> Formula:
        trace = recording.trace
        outline = _outline(recording)
        constants = [None if value.constant is None else value.constant.bits for value in trace.constants]
        known = self._known.get(outline)
        if known is not None:
            agreed = [old if old == new else None for old, new in zip(known.constants, constants, strict=True)]
            constants = agreed if agreed.count(None) <= _MOST_PASSED else constants
        for value, bits in zip(trace.constants, constants, strict=True):
            if bits is None:
                trace.pass_at_run_time(value)
        if known is not None and known.constants == constants:
            return recording.formula(known.variants)
        variants = Variants(trace.b.kernel, recording.parameters.sources, self._options)
        keep(self._known, outline, _Graph(constants, variants), _GRAPHS_KEPT)
        return recording.formula(variants)

"""Runs a formula's kernels for one set of shapes. All that the shapes decide is worked out once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from pyir.frontend import memory
from pyir.frontend.formula import Formula
from pyir.frontend.variants import Variant

Run: TypeAlias = Callable[[Sequence[Any], Sequence[int]], list[Any]]


class Call:
    """A prepared run, with the way from a call's numbers to its scalars and from its arrays to its results."""

    def __init__(self, formula: Formula, variant: Variant, sizes: Mapping[str, int], run: Run) -> None:
        self._formula, self._variant = formula, variant
        self.run, self.wrap = run, formula.wrap
        self._counted = [sizes[name] for name in formula.counted]
        self._last: tuple[list[tuple[int, Any]], list[int]] | None = None

    def scalars(self, arguments: Sequence[Any]) -> list[int] | None:
        """The formula's scalars, or None if this call does not fit. Most pass the very numbers of the last one."""
        if (last := self._last) is not None:
            for position, number in last[0]:
                if arguments[position] is not number:
                    break
            else:
                return last[1]
        found, count = self._formula.replay(arguments), len(self._formula.deciders)
        if found is None or found[count:] != self._counted:
            return None
        scalars = self._variant.passed(found[:count])
        self._last = [(position, arguments[position]) for position in self._formula.numbers], scalars
        return scalars


class _PlacedCall(Call):
    """One that depends on addresses too: on how a span is aligned, or on what overlaps a written array."""

    def __init__(
        self, formula: Formula, variant: Variant, sizes: Mapping[str, int], run: Run, arguments: Sequence[Any]
    ) -> None:
        super().__init__(formula, variant, sizes, run)
        self._spans = [source.position for source in formula.variants.sources if source.lead is not None]
        self._extents = [memory.extent_of(arguments[position]) for position in formula.arrays]
        self._placement = self._placement_of(arguments)

    def _placement_of(self, arguments: Sequence[Any]) -> Hashable:
        formula = self._formula
        padding = tuple([memory.padding_of(arguments[position]) for position in self._spans])
        if not formula.written:
            return padding
        return padding, memory.sharing([arguments[at] for at in formula.arrays], formula.written, self._extents)

    def scalars(self, arguments: Sequence[Any]) -> list[int] | None:
        return super().scalars(arguments) if self._placement_of(arguments) == self._placement else None


def call_of(formula: Formula, variant: Variant, sizes: Mapping[str, int], run: Run, arguments: Sequence[Any]) -> Call:
    if formula.written or any(source.lead is not None for source in formula.variants.sources):
        return _PlacedCall(formula, variant, sizes, run, arguments)
    return Call(formula, variant, sizes, run)

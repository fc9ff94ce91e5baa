"""Runs a formula's kernels for one set of shapes. All that the shapes decide is worked out once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pyir.frontend.formula import Formula
from pyir.frontend.routine import Place


class Call:
    """A formula's routine, with the way from a call's numbers to its scalars and from its arrays to its results."""

    def __init__(self, formula: Formula, sizes: Mapping[str, int], arguments: Sequence[Any], place: Place) -> None:
        self._formula = formula
        self._last: tuple[list[tuple[int, Any]], list[int]] | None = None
        self._run = formula.runner.prepare(sizes, arguments, place).run

    def scalars(self, arguments: Sequence[Any]) -> list[int] | None:
        """The formula's scalars, or None if it does not hold. Most calls pass the very numbers of the last one."""
        if (last := self._last) is not None:
            for position, number in last[0]:
                if arguments[position] is not number:
                    break
            else:
                return last[1]
        scalars = self._formula.replay(arguments)
        if scalars is not None:
            self._last = [(position, arguments[position]) for position in self._formula.numbers], scalars
        return scalars

    def run(self, arguments: Sequence[Any], scalars: list[int]) -> Any:
        return self._formula.wrap(self._run(arguments, scalars))

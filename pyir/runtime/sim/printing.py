"""What simulated threads print."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from pyir.ir import Array
from pyir.ops.printing import RECORDS
from pyir.runtime.printing import show


@attrs.define
class Printed:
    """It keeps as many calls as a GPU's buffer does."""

    calls: int = 0
    _texts: list[tuple[int, str]] = attrs.Factory(list)

    def add(self, text_of: Callable[[Sequence[Array]], str], threads: Array, *values: Array) -> None:
        kept = threads[: RECORDS - len(self._texts)].tolist()
        self._texts += [(thread, text_of([value[row, ...] for value in values])) for row, thread in enumerate(kept)]
        self.calls += len(threads)

    def show(self) -> None:
        if self.calls:
            show((text for _, text in sorted(self._texts, key=lambda line: line[0])), self.calls)

"""Repeats a launch on torch's GPU tensors at little cost, through a function that is written out for its arguments.

Loops over the arguments would cost as much as the checks in them. For `(x, alpha)`, what is filled in is much like:

    a0, a1, = given
    fits = (p0 := a0.data_ptr()) and not a0.is_neg() and not (a0.requires_grad and is_grad_enabled()) and not p0 % v0
    words = [p0, v1(a1)]
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from pyir.runtime import tensors
from pyir.runtime.arguments import Grid, GridReader, ScalarReader

Repeat: TypeAlias = Callable[[Any, Sequence[Any]], bool]
"""Queues a grid with the arguments given. It gives False if they must go the long way, and has then done nothing."""

_SOURCE = """
def bind(queue, ordinal, read_grid, most_blocks, is_grad_enabled, {names}):
    def repeat(grid, given):
        {arguments}, = given
        try:
            fits = {conditions}
        except RuntimeError:  # a tensor has no storage
            return False
        if not fits:
            return False
        require_eager(given)
        sizes = (grid, 1, 1) if type(grid) is int and 0 <= grid <= most_blocks else read_grid(grid)
        words = [{words}]
        if 0 not in sizes:
            mark_written([{outputs}])
            queue(sizes, words, stream_on(ordinal))
        return True
    return repeat
"""


class RepeatWriter:
    """Collects the conditions of a `Repeat`, as Python expressions in the names that its methods give.

    They must admit only calls that deserve no error and no warning. No text of a user's ever enters them.
    """

    def __init__(self, count: int) -> None:
        self.arguments = [f"a{place}" for place in range(count)]
        self._conditions: list[str] = []
        self._values: dict[str, object] = {}

    def name(self, value: object) -> str:
        """Numbers are named too, so that calls that differ only in them share their code."""
        self._values[name := f"v{len(self._values)}"] = value
        return name

    def require(self, *conditions: str) -> None:
        self._conditions += conditions

    def address(self, place: int) -> str:
        """Of a plain tensor, which must have memory that holds its values, and must not expect a gradient."""
        tensor, address = self.arguments[place], f"p{place}"
        self.require(f"({address} := {tensor}.data_ptr())", f"not {tensor}.is_neg()")
        self.require(f"not ({tensor}.requires_grad and is_grad_enabled())")
        return address

    def bits(self, place: int, reader: ScalarReader) -> str:
        return f"{self.name(reader.bits)}({self.arguments[place]})"

    def finish(
        self,
        words: Iterable[str],
        outputs: Iterable[int],
        grids: GridReader,
        queue: Callable[[Grid, Sequence[int], int], None],
        ordinal: int,
    ) -> Repeat:
        """`words` has one for each of the kernel's parameters, and `outputs` the places of the tensors written."""
        source = _SOURCE.format(
            names=", ".join(self._values),
            arguments=", ".join(self.arguments),
            conditions=" and ".join(self._conditions),
            words=", ".join(words),
            outputs=", ".join(self.arguments[place] for place in outputs),
        )
        is_grad_enabled = sys.modules["torch"].is_grad_enabled
        return _compiled(source)(queue, ordinal, grids.read, grids.limits[0], is_grad_enabled, *self._values.values())


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> Callable[..., Repeat]:
    space: dict[str, Any] = {name: getattr(tensors, name) for name in ("require_eager", "mark_written", "stream_on")}
    exec(compile(source, "<repeat>", "exec"), space)
    bind: Callable[..., Repeat] = space["bind"]
    return bind

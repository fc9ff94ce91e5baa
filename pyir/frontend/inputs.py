"""How a call's argument becomes the dense, aligned array that kernels take."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.frontend import arrays
from pyir.frontend.kernel.elements import spanned
from pyir.frontend.memory import address_of
from pyir.ir import LaunchError, ScalarType
from pyir.ops.tensor.shapes import Shape, Size, as_expr
from pyir.runtime.tensors import is_torch_tensor

Layout = tuple[Shape, ScalarType]


def actual(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(as_expr(size).evaluate(sizes) if isinstance(size, str) else size for size in shape)


@attrs.frozen
class Input:
    """An array that a call gives: its name to the user, and its position among the arguments.

    With a `span` the kernels read it by its own strides, and get so many elements, from `lead` before its first.
    Without, it is made dense.
    """

    name: str
    position: int
    layout: Layout
    span: Size | None = None
    lead: Size = 0
    is_written: bool = False

    def memory(self, arguments: Sequence[Any], sizes: Mapping[str, int]) -> Any:
        """What the kernels see, where it lies."""
        array = arguments[self.position]
        if self.span is None:
            return array
        span, lead = actual((self.span, self.lead), sizes)
        if lead and is_torch_tensor(array):
            array = array.as_strided((span,), (1,), array.storage_offset() - lead)
        elif lead:
            array = np.lib.stride_tricks.as_strided(array, (lead + 1,), (-array.itemsize,))[lead:]
        return spanned(array, span)

    def prepared(self, arguments: Sequence[Any], sizes: Mapping[str, int] = {}) -> Any:
        """As a launch takes it: that memory, or a copy of it."""
        memory = self.memory(arguments, sizes)
        if self.is_written and isinstance(memory, np.ndarray) and not memory.flags.writeable:
            raise LaunchError(f"{self.name!r} is assigned to, but its array is read-only")
        return arrays.as_input(memory, self.name)

    def write_back(self, prepared: Any, arguments: Sequence[Any], sizes: Mapping[str, int]) -> None:
        memory = self.memory(arguments, sizes)
        if address_of(memory) != address_of(prepared):
            (memory.detach() if is_torch_tensor(memory) else memory)[...] = prepared


def overwritten(starts: Sequence[int], nbytes: Sequence[int], written: Sequence[int]) -> list[int]:
    """The arrays that share bytes with one of those `written`, and are not among them."""
    ranges = sorted((starts[place], starts[place] + nbytes[place]) for place in written if nbytes[place])
    firsts = [first for first, _ in ranges]
    reach = [0, *itertools.accumulate([end for _, end in ranges], max)]
    meeting = [
        place
        for place, (start, size) in enumerate(zip(starts, nbytes, strict=True))
        if size and reach[bisect.bisect_left(firsts, start + size)] > start
    ]
    return sorted(set(meeting).difference(written))

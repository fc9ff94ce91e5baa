"""A launch on torch's GPU tensors, which later calls with the same key repeat at little cost."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import Any

from pyir.codegen import Binary
from pyir.frontend.arrays import ALIGN
from pyir.frontend.kernel.call import Call
from pyir.frontend.kernel.trace import Trace
from pyir.runtime import tensors
from pyir.runtime.arguments import Grid, Signature, check_grid
from pyir.runtime.driver import Device
from pyir.runtime.launch import launcher_of

_IMMUTABLE = (int, tuple)


def is_repeatable(call: Call) -> bool:
    torch = sys.modules.get("torch")
    arrays = [call.positional[name] for name in call.arrays]
    plain = (torch.Tensor, torch.nn.Parameter) if torch else ()
    return bool(arrays) and all(type(array) in plain and array.is_cuda for array in arrays)


class Repeat:
    """Made from a call that `launch` has accepted. The key vouches for dtypes, shapes, strides and devices."""

    def __init__(self, call: Call, trace: Trace, binary: Binary, gpu: Device) -> None:
        self.holds, self._is_grad_enabled = trace.holds, sys.modules["torch"].is_grad_enabled
        self._queue, self._ordinal = launcher_of(binary, gpu).queue, gpu.ordinal
        self._target, self._threads = binary.target, binary.kernel.threads(binary.target)
        self._last_grid: tuple[object, Grid | None] = None, None

        self._words, word_of = [word for how in call.passed.values() for word in (0, *how.counts)], call.parameters
        scalars = Signature(binary.kernel, binary.written).scalars
        self._numbers = [(i, call.places[name], scalars[i].bits) for name, i in word_of.items() if i in scalars]
        nbytes = {name: array.end - array.start for name, array in call.arrays.items()}
        self._tensors = [
            (word_of[name], call.places[name], array.start % ALIGN == 0)
            for name, array in call.arrays.items()
            if nbytes[name]
        ]
        self._outputs = [call.places[name] for name in trace.written]
        self._rivals = [
            (word_of[x], word_of[y], range(1 - nbytes[y], nbytes[x]), (x, y) in call.overlaps)
            for x, y in itertools.combinations(call.arrays, 2)
            if (x in trace.written or y in trace.written) and nbytes[x] and nbytes[y]
        ]

    def run(self, grid: int | Sequence[int], given: Sequence[Any]) -> bool:
        """Queue the call. Gives False if it must go the long way, and has then done nothing."""
        words = self._words.copy()
        for word, place, was_aligned in self._tensors:
            tensor = given[place]
            try:
                words[word] = address = tensor.data_ptr()
            except RuntimeError:  # it has no storage
                return False
            if not address or (address % ALIGN == 0) is not was_aligned:
                return False
            if tensor.is_neg() or (tensor.requires_grad and self._is_grad_enabled()):
                return False
        for first, second, overlapping_gaps, did_overlap in self._rivals:
            if (words[second] - words[first] in overlapping_gaps) is not did_overlap:
                return False
        if not self.holds():
            return False
        tensors.require_eager(given)
        last, sizes = self._last_grid
        if sizes is None or type(grid) not in _IMMUTABLE or grid != last:
            sizes = check_grid(grid, self._target, self._threads)
            self._last_grid = grid, sizes
        for word, place, bits in self._numbers:
            words[word] = bits(given[place])
        if 0 not in sizes:
            tensors.mark_written([given[place] for place in self._outputs])
            self._queue(sizes, words, tensors.stream_on(self._ordinal))
        return True

"""The arrays that a function made while it was traced, on the GPU of its arguments."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from pyir.frontend import arrays
from pyir.frontend.calls import Run
from pyir.frontend.formula import Formula
from pyir.ir import LaunchError
from pyir.runtime.driver import Device
from pyir.runtime.launch import choose_device
from pyir.runtime.tensors import is_torch_tensor, stream_on

_uploaded: weakref.WeakKeyDictionary[Formula, dict[Device | None, list[Any]]] = weakref.WeakKeyDictionary()
_captured: dict[int, Sequence[Any]] = {}  # by id. A graph may read them at any time, as it may run its code


class Constants:
    """`arrays` are those of a formula, which are copied to each GPU once."""

    def __init__(self, formula: Formula, arguments: Sequence[Any]) -> None:
        model = arrays.model_of(arguments)
        self._gpu, _ = choose_device(None, [model])
        copies = _uploaded.setdefault(formula, {})
        if self._gpu not in copies:
            if self._is_capturing() and not all(map(is_torch_tensor, formula.constants)):
                raise LaunchError(
                    "a graph is being captured, and cannot copy the NumPy arrays that this function makes; call it "
                    "once before, or pass them as tensors on the GPU"
                )
            copies[self._gpu] = [arrays.beside(constant, model) for constant in formula.constants]
        self.arrays = copies[self._gpu]

    def _is_capturing(self) -> bool:
        return self._gpu is not None and self._gpu.is_capturing(stream_on(self._gpu.ordinal))

    def passed_to(self, run: Run) -> Run:
        """They follow the arguments."""

        def run_with_constants(arguments: Sequence[Any], scalars: Sequence[int]) -> list[Any]:
            if self._is_capturing():
                _captured[id(self.arrays)] = self.arrays
            return run((*arguments, *self.arrays), scalars)

        return run_with_constants

"""Warns where a stand-in is asked something that the array itself would answer otherwise."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pyir.frontend import bytecode
from pyir.frontend.scalars import is_pyirs
from pyir.frontend.trace import ACTIVE
from pyir.runtime.notices import warn


class StandInWarning(UserWarning):
    """A jit function gets another answer from a tensor than it would from the array that the tensor stands for."""


def _always(args: Sequence[Any]) -> bool:
    return True


def _is_two_axes(args: Sequence[Any]) -> bool:
    """Only of a matrix can NumPy's take two, and unless they are in order it exchanges them too."""
    return len(args) == 2 and args[0] in (0, -2)


# Methods that torch has too: for which arguments it means something else, and what to write.
_NAMESAKES: dict[str, tuple[Callable[[Sequence[Any]], bool], str]] = {
    "max": (bool, "gives no indices; write axis="),
    "min": (bool, "gives no indices; write axis="),
    "var": (_always, "divides by n, not by n - 1; write ddof=0 or ddof=1"),
    "std": (_always, "divides by n, not by n - 1; write ddof=0 or ddof=1"),
    "repeat": (_always, "repeats each element; write axis=, or tensor.tile for torch's"),
    "sort": (_always, "sorts in place; write axis=, or tensor.sort for a new tensor"),
    "transpose": (_is_two_axes, "takes the new order of the axes; write swapaxes for torch's"),
}


def check_method(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> None:
    """For a method of `Tensor` to call. A keyword shows that NumPy's is meant, as torch's own are refused."""
    if name not in _NAMESAKES or options or (trace := ACTIVE.get()) is None or is_pyirs(sys._getframe(2)):
        return
    differs, advice = _NAMESAKES[name]
    if trace.shows_torch and differs(args):
        warn(StandInWarning, f"in a jit function .{name}() is NumPy's, also on torch's tensors: it {advice}")


def check_class(array: object, name: str) -> None:
    if isinstance(array, np.matrix):
        warn(StandInWarning, f"{name} is an np.matrix, but a jit function treats it as an array: * is element-wise")


def check_missing(name: str, asker: types.FrameType) -> None:
    """For an attribute that a tensor lacks, which `hasattr` and `getattr` with a default would pass over."""
    trace = ACTIVE.get()
    if trace is None or name.startswith("_") or is_pyirs(asker) or not bytecode.is_probing(asker):
        return
    if any(inspect.getattr_static(array, name, None) is not None for array in trace.shown.values()):
        warn(StandInWarning, f"the array has .{name}, but its stand-in in a jit function has none; ask before the call")

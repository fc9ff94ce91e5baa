"""Compares what kernels compute, and finds the pass that changes it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from pyir.codegen import Binary
from pyir.ir import Array, Kernel, PassError, SimulationError, VerifyError
from pyir.ir.constant import as_bits
from pyir.ir.hooks import hooks
from pyir.passes import Observer, Pass, PassStats
from pyir.passes.tensor.lower import is_formula
from pyir.passes.tensor.signature import result_names
from pyir.runtime.arguments import in_order
from pyir.runtime.launch import launch
from pyir.runtime.tensors import is_torch_tensor, torch_to_numpy
from pyir.targets import Target

Arguments: TypeAlias = Sequence[Any] | Mapping[str, Any]


def results_of(
    runnable: Kernel | Binary, args: Arguments, grid: int | Sequence[int] = 1, **options: Any
) -> dict[str, Array]:
    """Launch on copies of `args`, and give each array afterwards by its parameter's name."""
    kernel = runnable.kernel if isinstance(runnable, Binary) else runnable
    copies = copy.deepcopy(in_order(kernel, args))  # an array given twice stays one array
    launch(runnable, grid, copies, **options)
    arrays = [torch_to_numpy(value.cpu()) if is_torch_tensor(value) else value for value in copies]
    return {p.name: array for p, array in zip(kernel.params, arrays, strict=True) if isinstance(array, np.ndarray)}


def is_float(array: Array) -> bool:
    return array.dtype.kind not in "biu"  # bf16 has a kind of its own


def differing(actual: Array, expected: Array, rtol: float = 0, atol: float = 0) -> Array:
    """Where two arrays differ: by bits, or beyond a tolerance that only floats get. All NaNs are equal."""
    unequal: Array = as_bits(actual) != as_bits(expected)
    if not is_float(actual) or not unequal.any():
        return unequal
    with np.errstate(all="ignore"):
        x, y = actual.astype(np.float64), expected.astype(np.float64)
        allowed = np.isclose(x, y, rtol, atol, equal_nan=True) if rtol or atol else np.isnan(x) & np.isnan(y)
    return np.asarray(unequal & ~allowed)


def difference(
    actual: Mapping[str, Array], expected: Mapping[str, Array], rtol: float = 0, atol: float = 0
) -> str | None:
    """The first difference between two sets of results, in words; None if they agree."""
    for name, wanted in expected.items():
        wrong = differing(actual[name], wanted, rtol, atol)
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            element = f"{name}[{', '.join(map(str, at))}]"
            values = f"{actual[name][at].item()!r}, not {wanted[at].item()!r}"
            return f"{element} is {values} ({wrong.sum()} of {wrong.size} elements differ)"
    return None


class CompareResults(Observer):
    """Simulates the kernel after each pass, and stops at the first pass that changes a result."""

    def __init__(self, args: Arguments, grid: int | Sequence[int] = 1, *, rtol: float = 0, atol: float = 0) -> None:
        self._args, self._grid, self._tolerance = args, grid, (rtol, atol)
        self._expected: dict[str, Array] = {}
        self._text = ""  # of the kernel last simulated

    def _simulate(self, kernel: Kernel, target: Target | None) -> dict[str, Array]:
        if kernel.is_program or is_formula(kernel):
            arguments = copy.deepcopy(in_order(kernel, self._args))
            results = hooks.simulate_formula(kernel, arguments, target)
            names = [*[param.name for param in kernel.params], *result_names(kernel)]
            named = zip(names, [*arguments, *results], strict=True)
            return {name: array for name, array in named if isinstance(array, np.ndarray)}
        return results_of(kernel, self._args, self._grid, device="sim", target=target)

    def start(self, kernel: Kernel, target: Target | None) -> None:
        self._expected, self._text = self._simulate(kernel, target), str(kernel)

    def after(self, step: Pass, kernel: Kernel, target: Target | None, stats: PassStats) -> None:
        previous, self._text = self._text, str(kernel)
        if self._text == previous:
            return
        try:
            found = difference(self._simulate(kernel, target), self._expected, *self._tolerance)
        except (SimulationError, VerifyError) as error:
            raise PassError(f"after the pass {step}, the kernel fails: {error.message}", error.location) from error
        if found:
            declared = "" if step.definition.exact else "; it is declared inexact, so give rtol or atol"
            raise PassError(f"the pass {step} changes a result: {found}{declared}")


hooks.compare_results = CompareResults

"""What a proven formula may use of pyir, NumPy and torch: it depends on its arguments alone."""

from __future__ import annotations

import sys
import types

import numpy as np

from pyir.frontend.catalog import FUNCTIONS, F
from pyir.ir import ScalarType, Type
from pyir.registry import OpDef

_NUMPY = ("dtype", "finfo", "iinfo", "isscalar", "issubdtype")
_JOINING: list[object] = []


def joins_formulas(function: F) -> F:
    """Declares that, given tensors, this function of the library does nothing but emit ops."""
    _JOINING.append(function)
    return function


def is_trusted(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, ScalarType | OpDef | np.dtype) or _is_numpy_scalar_type(kind):
        return True
    if type(value) is types.FunctionType and str(value.__globals__.get("__name__")).startswith("pyir.frontend."):
        return True
    if type(value) is type and _is_numpy_scalar_type(value):
        return True
    if kind is np.ufunc:
        return vars(np).get(value.__name__) is value  # type: ignore[attr-defined]  # not one made of a Python function
    torch = vars(sys.modules.get("torch") or types.SimpleNamespace())
    functions = [*map(vars(np).get, (*_NUMPY, *FUNCTIONS)), *_JOINING, torch.get("is_tensor")]
    return kind is torch.get("dtype") or any(value is function for function in functions)


def is_trusted_in_kernels(value: object) -> bool:
    """A kernel function also has pyir's types and the builder's helpers."""
    if type(value) is types.FunctionType and str(value.__globals__.get("__name__")).startswith("pyir.helpers."):
        return True
    kind = value if type(value) is type else type(value)
    return is_trusted(value) or (issubclass(kind, Type) and kind.__module__.startswith("pyir."))


def _is_numpy_scalar_type(kind: type) -> bool:
    is_immutable = issubclass(kind, np.generic) and not issubclass(kind, np.void)
    return is_immutable and kind.__module__ in ("numpy", "ml_dtypes")

"""What `x.dtype` gives in a traced function: pyir's type, unless the code asks it what only NumPy or torch knows."""

from __future__ import annotations

import sys
import types
import typing
from typing import Any

from pyir.frontend import arrays, bytecode
from pyir.frontend.dtype_keys import keyed_for
from pyir.frontend.promotion import named_type
from pyir.frontend.scalars import is_pyirs
from pyir.ir import ScalarType
from pyir.ir.types import SCALAR_TYPES, Kind

_TESTS = ("COMPARE_OP", "CONTAINS_OP")
_OWN_WORDS = {"name": frozenset(SCALAR_TYPES), "kind": frozenset(typing.get_args(Kind))}


def shown_dtype(element: ScalarType, asker: types.FrameType) -> Any:
    """Otherwise `x.dtype.kind in "iu"` and `x.dtype is torch.float16` would be false for every array."""
    if is_pyirs(asker):
        return element
    torch = sys.modules.get("torch")
    match bytecode.after_reading(asker, "dtype"):
        case [("LOAD_ATTR", str(name)), ("LOAD_CONST", words), (test, _)] if name in _OWN_WORDS and test in _TESTS:
            is_numpys = _OWN_WORDS[name].isdisjoint(words if isinstance(words, tuple | frozenset) else [words])
            return element.dtype if is_numpys else element
        case [("LOAD_ATTR", str(name)), *_] if not hasattr(element, name):
            return arrays.torch_dtype(element) if torch and not hasattr(element.dtype, name) else element.dtype
        case [("LOAD_CONST", str(name)), ("COMPARE_OP", _), *_] if name in SCALAR_TYPES:
            return name if named_type(name) is element else element  # which refuses a name that NumPy reads otherwise
    return keyed_for(asker, element)

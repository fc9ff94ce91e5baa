"""What `x.dtype` gives in a traced function: pyir's type, unless the code asks it what only NumPy or torch knows."""

from __future__ import annotations

import sys
import types
import typing
from collections.abc import Collection
from typing import Any

from pyir.frontend import arrays
from pyir.frontend.dtype_uses import use_in
from pyir.frontend.promotion import named_type
from pyir.frontend.scalars import is_pyirs
from pyir.ir import ScalarType, UsageError
from pyir.ir.types import SCALAR_TYPES, Kind

_OWN_WORDS = {"name": frozenset(SCALAR_TYPES), "kind": frozenset(typing.get_args(Kind))}


def as_key(given: Any, keys: Collection[object]) -> Any:
    """For a pyir type that is not itself among `keys`, the one that it equals, if any. Else what is given."""
    if not isinstance(given, ScalarType) or any(key is given for key in keys):
        return given
    return next((key for key in keys if not isinstance(key, str) and given == key), given)


def _asked_for(element: ScalarType, attribute: str, constant: object) -> Any:
    """Whichever of the three dtypes has the attribute, and knows the words that it is tested against."""
    if attribute in _OWN_WORDS and constant is not None:
        words = constant if isinstance(constant, tuple | frozenset) else [constant]
        return element.dtype if _OWN_WORDS[attribute].isdisjoint(words) else element
    if hasattr(element, attribute):
        return element
    is_torchs = "torch" in sys.modules and not hasattr(element.dtype, attribute)
    return arrays.torch_dtype(element) if is_torchs else element.dtype


def shown_dtype(element: ScalarType, asker: types.FrameType) -> Any:
    """Otherwise `x.dtype.kind in "iu"` and `x.dtype is torch.float16` would be false for every array."""
    if is_pyirs(asker):
        return element
    use = use_in(asker)
    if use.attribute is not None:
        return _asked_for(element, use.attribute, use.constant)
    if isinstance(use.constant, str) and use.constant in SCALAR_TYPES:
        return use.constant if named_type(use.constant) is element else element  # which refuses an ambiguous name
    key = as_key(element, use.keys(asker))
    if use.is_kept and key is not element:  # a variable may have other uses, so it must get pyir's type
        raise UsageError(
            f"this dtype is a pyir type: {element} equals {key!r}, but `is`, a set and a dict take it for another; "
            "test it with ==, or with `in` a tuple"
        )
    return key

"""What `x.dtype` gives in a traced function: pyir's type, unless the code asks it what only NumPy or torch knows."""

from __future__ import annotations

import re
import sys
import types
import typing
from collections.abc import Collection
from typing import Any

import numpy as np

from pyir.frontend import arrays
from pyir.frontend.dtype_uses import keys_in, use_in
from pyir.frontend.lookalikes import StandInWarning
from pyir.frontend.promotion import named_type
from pyir.frontend.scalars import is_pyirs
from pyir.frontend.trace import ACTIVE
from pyir.ir import ScalarType, UsageError
from pyir.ir.location import is_users
from pyir.ir.types import SCALAR_TYPES, Kind
from pyir.runtime.notices import warn

_OWN_WORDS = {"name": frozenset(SCALAR_TYPES), "kind": frozenset(typing.get_args(Kind))}
_THEIR_WORD = re.compile(r"(torch\.)?(b?float|u?int|bool)\w*|torch\.?")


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


def _of_the_array(element: ScalarType) -> Any:
    trace = ACTIVE.get()
    is_torchs = trace is not None and arrays.model_of(trace.shown.values()) is not None
    return arrays.torch_dtype(element) if is_torchs else element.dtype


def _wants_the_arrays(code: types.CodeType, function: object, *others: object) -> bool:
    """Whether it is asked for NumPy's or torch's class, or for its text in code that spells dtypes only as they do."""
    if function is isinstance:
        return any(kind is np.dtype or getattr(kind, "__module__", None) == "torch" for kind in others)
    if function is not str:
        return False
    items = [each for item in code.co_consts for each in (item if isinstance(item, tuple | frozenset) else [item])]
    words = {item for item in items if isinstance(item, str)}
    return words.isdisjoint(SCALAR_TYPES) and any(map(_THEIR_WORD.fullmatch, words))


def _mistaken(element: ScalarType, key: object) -> str:
    return (
        f"this dtype is a pyir type: {element} equals {key!r}, but `is`, a set and a dict take it for another; "
        "test it with ==, or with `in` a tuple"
    )


def _check_helper(element: ScalarType, helper: object) -> None:
    """It only warns, since the parameter that the helper tests may be another one."""
    if isinstance(helper, types.FunctionType) and is_users(helper.__code__.co_filename):
        key = as_key(element, keys_in(helper))
        if key is not element:
            warn(StandInWarning, f"{_mistaken(element, key)}, in {helper.__name__} too")


def shown_dtype(element: ScalarType, asker: types.FrameType) -> Any:
    """Otherwise `x.dtype.kind in "iu"` and `x.dtype is torch.float16` would be false for every array."""
    if is_pyirs(asker):
        return element
    use = use_in(asker)
    if use.attribute is not None:
        return _asked_for(element, use.attribute, use.constant)
    if isinstance(use.constant, str) and use.constant in SCALAR_TYPES:
        return use.constant if named_type(use.constant) is element else element  # which refuses an ambiguous name
    called = use.called(asker)
    if _wants_the_arrays(asker.f_code, *called):
        return _of_the_array(element)
    _check_helper(element, called[0])
    key = as_key(element, use.keys(asker))
    if use.is_kept and key is not element:  # a variable may have other uses, so it must get pyir's type
        raise UsageError(_mistaken(element, key))
    return key

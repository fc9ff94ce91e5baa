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
from pyir.frontend.dtype_uses import at_hand, keys_in, use_in
from pyir.frontend.lookalikes import StandInWarning
from pyir.frontend.promotion import named_type
from pyir.frontend.scalars import is_pyirs
from pyir.frontend.trace import ACTIVE
from pyir.ir import ScalarType
from pyir.ir.location import is_users
from pyir.ir.types import SCALAR_TYPES, Kind
from pyir.runtime.notices import warn

_OWN_WORDS = {"name": frozenset(SCALAR_TYPES), "kind": frozenset(typing.get_args(Kind))}
_THEIR_WORDS = {"name": re.compile(r"(torch\.)?(b?float|u?int|bool)\w*|torch\.?"), "kind": re.compile("[biufc]+")}


def as_key(given: Any, keys: Collection[object]) -> Any:
    """For a pyir type that is not itself among `keys`, the one that it equals, if any. Else what is given."""
    if not isinstance(given, ScalarType) or any(key is given for key in keys):
        return given
    return next((key for key in keys if not isinstance(key, str) and given == key), given)


def _speaks_their_words(asker: types.FrameType, attribute: str) -> bool:
    """Whether the code has at hand NumPy's or torch's words for a name or a kind, or a real array, and not pyir's."""
    found = at_hand(asker)
    words = {item for item in found if type(item) is str}
    is_theirs = any(map(_THEIR_WORDS[attribute].fullmatch, words)) or any(type(x) is np.ndarray for x in found)
    return is_theirs and words.isdisjoint(_OWN_WORDS[attribute])


def _of_the_array(element: ScalarType) -> Any:
    trace = ACTIVE.get()
    return arrays.torch_dtype(element) if trace is not None and trace.shows_torch else element.dtype


def _asked_for(element: ScalarType, attribute: str, constant: object, asker: types.FrameType) -> Any:
    """Whichever of the three dtypes has the attribute, and knows the words that it is tested against."""
    if attribute in _OWN_WORDS and constant is not None:
        words = constant if isinstance(constant, tuple | frozenset) else [constant]
        return element.dtype if _OWN_WORDS[attribute].isdisjoint(words) else element
    if attribute in _OWN_WORDS and _speaks_their_words(asker, attribute):
        return element.dtype
    if attribute == "is_signed" and element.is_float and _of_the_array(element) is not element.dtype:
        warn(StandInWarning, "in a jit function dtype.is_signed is false for a float, unlike torch's")
    if hasattr(element, attribute):
        return element
    is_torchs = "torch" in sys.modules and not hasattr(element.dtype, attribute)
    return arrays.torch_dtype(element) if is_torchs else element.dtype


def _wants_the_arrays(asker: types.FrameType, function: object, *others: object) -> bool:
    """Whether a built-in is asked for NumPy's or torch's class of it, or for their text."""
    if function is isinstance:
        return any(kind is np.dtype or getattr(kind, "__module__", None) == "torch" for kind in others)
    return function is str and _speaks_their_words(asker, "name")


def _warn_of(element: ScalarType, other: object, holder: str) -> None:
    warn(
        StandInWarning,
        f"in {holder} the dtype is a pyir type: {element} equals {other!r}, but has another identity, hash, kind and "
        "name; test it with ==, or with `in` a tuple",
    )


def _check_helper(element: ScalarType, helper: object) -> None:
    if isinstance(helper, types.FunctionType) and is_users(helper.__code__.co_filename):
        key = as_key(element, keys_in(helper))
        if key is not element:
            _warn_of(element, key, helper.__name__)


def shown_dtype(element: ScalarType, asker: types.FrameType) -> Any:
    """Otherwise `x.dtype.kind in "iu"` and `x.dtype is torch.float16` would be false for every array."""
    if is_pyirs(asker):
        return element
    use = use_in(asker)
    if use.attribute is not None:
        return _asked_for(element, use.attribute, use.constant, asker)
    if isinstance(use.constant, str) and use.constant in SCALAR_TYPES:
        return use.constant if named_type(use.constant) is element else element  # which refuses an ambiguous name
    called = use.called(asker)
    if _wants_the_arrays(asker, *called):
        return _of_the_array(element)
    _check_helper(element, called[0])
    keys = use.keys(asker)
    wanted = [_asked_for(element, attribute, None, asker) for attribute in use.later]
    if any(element == key for key in keys if not isinstance(key, str)):
        wanted.append(as_key(element, keys))
    if len(set(map(id, wanted))) > 1:  # one variable cannot be both
        _warn_of(element, next(other for other in wanted if other is not element), "this variable")
        return element
    return wanted[0] if wanted else element

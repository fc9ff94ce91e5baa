"""Says in pyir's words what Python finds wrong with a use of a run-time value, a tile, an array or `pyir.tile`."""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any, cast

from pyir.frontend.catalog import F, check_call
from pyir.ir import Error, UsageError
from pyir.ir.errors import SymbolicValueError
from pyir.ir.location import raised_at

_NAMED_BY_PYTHON = re.compile(r"(?:'|type |to |not |got )(Value|Tile|Array|ScalarType)\b|<\w+ value ")
_OF_A_VALUE = (
    "that is a run-time value: it takes operators and pyir.tile's functions, as in tile.astype(x, np.float16), "
    "its dtype is x.type, and pyir.builder().printf prints it"
)
_ADVICE = {
    "Tile": "a tile takes operators, its methods and pyir.tile's functions",
    "Array": "an array only lies in memory, so read it with a[i], tile.load or tile.gather",
    "ScalarType": "convert to a dtype with tile.astype(x, dtype)",
}
_INSTEAD_OF_A_MASK = (
    "takes no mask, as places outside the array are left out by themselves; for any other condition, apply tile.where "
    "to what is loaded, or give tile.gather, tile.scatter or an atomic the index tile.where(mask, index, -1)"
)


def explained(error: BaseException) -> Error | None:
    """For an error of Python's about an object that stands in for a number, an array or a dtype."""
    if type(error) not in (TypeError, AttributeError) or not (named := _NAMED_BY_PYTHON.search(str(error))):
        return None
    return SymbolicValueError(f"{error}; {_ADVICE.get(named[1], _OF_A_VALUE)}", raised_at(error))


def checked(function: F) -> F:
    """A call that does not fit the function raises pyir's own error."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        try:
            return function(*args, **options)
        except TypeError as error:
            if isinstance(error, Error):
                raise
            if "mask" in options:
                raise UsageError(f"{function.__name__} {_INSTEAD_OF_A_MASK}") from None
            try:
                check_call(function.__name__, inspect.signature(function), args, options)
            except Error as misfit:
                raise misfit from None
            raise

    return cast(F, call)

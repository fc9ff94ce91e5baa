"""The functions on tensors by name, and the check of a call against a signature."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pyir.frontend import arrays
from pyir.frontend.level import level
from pyir.ir import UsageError
from pyir.ir.errors import unknown_name, unknown_operation

if TYPE_CHECKING:
    from pyir.frontend.traced import Tensor

F = TypeVar("F", bound=Callable[..., Any])
FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""`pyir.tensor`'s functions by NumPy's names. Operators, methods and NumPy's own functions look here."""
_SETTINGS = ("axes", "axis", "indices_or_sections", "pad_width", "repeats", "reps", "shape", "shift", "window_shape")


def function_named(name: str) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise unknown_operation("tensor function", name, FUNCTIONS)
    return FUNCTIONS[name]


def public(*aliases: str) -> Callable[[F], F]:
    """Enter a function in `FUNCTIONS`. A call that does not fit it then raises pyir's own error."""

    def enter(function: F) -> F:
        signature = inspect.signature(function)
        settings = [name for name in signature.parameters if name in _SETTINGS]  # an array there is numbers, not data

        @functools.wraps(function)
        def checked(*args: Any, **options: Any) -> Any:
            bound = check_call(function.__name__, signature, args, options)
            if known := [name for name in settings if arrays.is_array(bound.arguments.get(name))]:
                bound.arguments.update({name: bound.arguments[name].tolist() for name in known})
                args, options = bound.args, bound.kwargs
            return level().call(function, args, options)

        FUNCTIONS.update(dict.fromkeys((function.__name__, *aliases), checked))
        return cast(F, checked)

    return enter


def named(name: str, doc: str, function: Callable[..., Tensor], *aliases: str) -> Callable[..., Tensor]:
    """`public`, for a function that another one made."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return public(*aliases)(function)


def check_call(
    name: str, signature: inspect.Signature, args: Any, options: Any, also: Sequence[str] = ()
) -> inspect.BoundArguments:
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    for option in (option for option in options if option not in signature.parameters and not open_ended):
        raise unknown_name(f"argument of {name}", option, [*signature.parameters, *also])
    try:
        return signature.bind(*args, **options)
    except TypeError as error:
        shown = list(signature.parameters)
        kinds = [parameter.kind for parameter in signature.parameters.values()]
        if inspect.Parameter.KEYWORD_ONLY in kinds:
            shown.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
        raise UsageError(f"{name}({', '.join(shown)}): {error}") from None

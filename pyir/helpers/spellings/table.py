"""The table of spellings. Each is a function of the builder, and is called as the builder's method."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from pyir.helpers.builder import IRBuilder
from pyir.helpers.presets import Operand
from pyir.ir import DataType, UsageError, Value

SPELLINGS: dict[str, Callable[..., Any]] = {}
Function = TypeVar("Function", bound=Callable[..., object])


def spelling(function: Function) -> Function:
    """Make `function(b, ...)` the builder method of its name."""
    SPELLINGS[function.__name__] = function
    return function


def spell(name: str, function: Callable[..., object], /, **fixed: object) -> None:
    """Make `function` the builder method `name`, with some of its last parameters filled in."""
    SPELLINGS[name] = functools.partial(function, **fixed)


def typed(b: IRBuilder, given: Operand, type: DataType) -> Value:
    """An operand of a call whose name promises a type."""
    value = b.value_of(given, type)
    if value.type != type:
        raise UsageError(f"expected a value of {type}, got {value.type}")
    return value

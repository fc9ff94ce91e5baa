"""Builder methods that are another with one argument filled in, and their types, which `partialmethod` loses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partialmethod, wraps
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import numpy as np

from pyir.ir import UsageError, Value
from pyir.ir.constant import Number

Operand: TypeAlias = Value | int | float | np.generic
Index: TypeAlias = Value | int
Method = TypeVar("Method", bound=Callable[..., object])


def preset(method: Callable[..., object], **keywords: object) -> Any:
    """Annotate the result with one of the protocols below."""
    return partialmethod(method, **keywords)


def also_named(theirs: str, ours: str) -> Callable[[Method], Method]:
    """Let a method take rocke's keyword for one of its parameters."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def renaming(*args: object, **named: object) -> object:
            if theirs in named:
                if ours in named:
                    raise UsageError(f"{theirs} is another name for {ours}; give one of them")
                named[ours] = named.pop(theirs)
            return method(*args, **named)

        return cast(Method, renaming)

    return decorate


class TypedConstant(Protocol):
    def __call__(self, value: Number) -> Value: ...


class Comparison(Protocol):
    def __call__(self, a: Operand, b: Operand) -> Value: ...


class PresetCast(Protocol):
    def __call__(self, v: Operand) -> Value: ...


class GlobalLoad(Protocol):
    def __call__(self, ptr: Value, idx: Index, *, align: int | None = None) -> Value: ...


class SmemStore(Protocol):
    def __call__(self, smem: Value, indices: Sequence[Index], value: Operand, *, align: int | None = None) -> None: ...


class SmemVectorLoad(Protocol):
    def __call__(self, smem: Value, *indices: Index, n: int, align: int | None = None) -> Value: ...


class SmemVectorStore(Protocol):
    def __call__(
        self, smem: Value, indices: Sequence[Index], value: Operand, n: int, *, align: int | None = None
    ) -> None: ...

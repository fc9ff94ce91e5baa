"""What Vf's calls share: how one is declared, finds its destination, and builds its op."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from pyir import registry
from pyir.frontend.catalog import check_call
from pyir.frontend.pypto.enums import MergeMode
from pyir.frontend.pypto.registers import Register, as_register
from pyir.frontend.pypto.scope import current, named
from pyir.ir import ScalarType, UsageError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

OP_OF_CALL: dict[Callable[..., object], str] = {}
"""The registered op that each call stands for."""


def call(op: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Make a function one of Vf's calls. The kernel's rewriting tells it what it is assigned to."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*args: Any, _assigned: tuple[object, ...] = (), **options: Any) -> Result:
            check_call(f"Vf.{checked.__name__}", signature, args, options)
            for name, option in options.items():
                if name.endswith("dtype") and not isinstance(option, ScalarType | None):
                    why = "pyir has no lanes of" if str(option).startswith("DT_") else f"{name} takes a DT_ name, got"
                    raise UsageError(f"Vf.{checked.__name__}: {why} {option!s:.40}")
            current().assigned = _assigned
            return function(*args, **options)

        checked.__doc__ = function.__doc__ or registry.get(f"vf.{op}").description
        OP_OF_CALL[checked] = op
        return cast("Callable[Parameters, Result]", checked)

    return decorate


def emit(op: str, *operands: object, **options: object) -> Any:
    """Build `vf.<op>`. An option that is None keeps the op's default."""
    values = [operand.variable() if isinstance(operand, Register) else operand for operand in operands]
    return current().b.op(f"vf.{op}", *values, **{name: named(x) for name, x in options.items() if x is not None})


def assigned(place: int = 0) -> Register | None:
    """The register that the name of the call's result holds before the call, if any."""
    olds = current().assigned
    old = olds[place] if place < len(olds) else None
    return old if isinstance(old, Register) else None


def kept(why: str, place: int = 0) -> Register:
    """A destination that starts as the assigned name's register."""
    old = assigned(place)
    if old is None:
        raise UsageError(f"{why} reads the variable that it is assigned to; write x = Vf..., and give x a value before")
    return old.copy()


def destination(like: object, mode: MergeMode | None = None, place: int = 0) -> Register:
    """For an op whose result has the type of its source `like`."""
    return kept("MERGING", place) if named(mode) == "MERGING" else as_register(like).alike()


def retyped(default: ScalarType, dtype: ScalarType | None, place: int = 0) -> Register:
    """For an op whose result may have any dtype: `dtype`, or else that of the assigned name's register."""
    old = assigned(place)
    return Register.declared(dtype or (default if old is None or old.is_mask else old.dtype))


def copying(source: object, dtype: ScalarType | None = None, place: int = 0) -> Register:
    """For an op that copies bits, whose result may have any dtype of the same width."""
    source, old = as_register(source), assigned(place)
    if dtype is None and old is not None and (old.is_mask, old.dtype.bits) == (source.is_mask, source.dtype.bits):
        return old.alike()
    return Register.declared(dtype or source.dtype, is_mask=source.is_mask)


def as_dtype(source: object, dtype: ScalarType | None) -> Register:
    """The same bits, as `dtype` if that is given."""
    source = as_register(source)
    if dtype is None or dtype is source.dtype or source.is_mask:
        return source
    emit("BitCast", source, result := Register.declared(dtype))
    return result


def require_default(name: str, option: object, *defaults: object) -> None:
    """Refuse an option that the op has no counterpart for."""
    if option is not None and named(option) not in defaults:
        raise UsageError(f"{name}={named(option)!r:.40} is not supported here; leave it out")

"""`vector_function`, and the few functions of PyPTO's kernels that go with it."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any, cast

from pyir.frontend.bytecode import defined_at
from pyir.frontend.kernel.builder import TRACED, traced
from pyir.frontend.kernel.expressions import rewritten
from pyir.frontend.kernel.source import NoSource
from pyir.frontend.kernel.statements import Range
from pyir.frontend.pypto import scope
from pyir.frontend.pypto.tiles import tile_if_memory
from pyir.ir import U64, ScalarType, UsageError, Value


def vector_function(function: Callable[..., Any], /) -> Callable[..., Any]:
    """Mark a function of `Vf` calls. A `@pyir.kernel` calls it with arrays as its tiles, and each wave runs it."""
    if not isinstance(function, types.FunctionType):
        raise UsageError(f"vector_function takes a Python function, got {function!r:.80}")
    # The proof that a kernel is not stale sees through a partial, where it would trust a wrapper of pyir's.
    return functools.update_wrapper(functools.partial(_run, function), function)


def _run(function: types.FunctionType, /, *args: object, **named: object) -> object:
    if TRACED.get() is None:
        raise UsageError(f"{function.__name__} is a vector function, so only a @pyir.kernel function can call it")
    try:
        body = rewritten(function)
    except NoSource as error:
        message = f"{function.__name__} cannot be a vector function, because {error}"
        raise UsageError(message, defined_at(function)) from None
    with scope.opened():
        return body(*map(tile_if_memory, args), **{name: tile_if_memory(given) for name, given in named.items()})


def range(*bounds: Value | int) -> Iterable[Value]:
    """As Python's, but always a loop of the kernel, which is never unrolled."""
    if not bounds:
        raise UsageError("range takes one to three integers")
    return cast(Iterable[Value], Range(*bounds))


def const(value: float, dtype: ScalarType) -> Value:
    """A scalar of `dtype`."""
    return traced().const(value, dtype)


def get_spr() -> Value:
    """AR: the bytes that `Vf.store_unalign` has appended without a count since `Vf.clear_spr`."""
    return traced().vf.GetSpr(scope.special())


def set_vec_mask(mask_high: Value | int, mask_low: Value | int) -> None:
    """Set the 128 bits that `Vf.get_mask_spr` reads."""
    b = traced()
    halves = [b.const(half % 2**64, U64) if isinstance(half, int) else half for half in (mask_high, mask_low)]
    b.vf.SetMaskSpr(scope.special(), *halves)


def reset_mask() -> None:
    """Set all of those bits."""
    set_vec_mask(-1, -1)

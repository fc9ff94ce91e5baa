"""Loops and branches that Python runs while the kernel is built, and regions entered by hand."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from pyir.helpers.builder import IRBuilder
from pyir.helpers.spellings.table import spelling
from pyir.ir import Region, UsageError


@spelling
def unroll(b: IRBuilder, start: int, stop: int | None = None, step: int = 1) -> range:
    """Python's `range`."""
    try:
        return range(0, start, step) if stop is None else range(start, stop, step)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the bounds are Python integers, and the step is not 0; {error}") from None


def _check_body(body: object) -> None:
    if body is not None and not callable(body):
        raise UsageError(f"a body is a Python function, got {body!r:.80}")


@spelling
def static_for(b: IRBuilder, start: int, stop: int, step: int = 1, body: Callable[[int], object] | None = None) -> None:
    """Call `body(i)` for each i of the range."""
    _check_body(body)
    for index in unroll(b, start, stop, step):
        if body is not None:
            body(index)


@spelling
def static_if(
    b: IRBuilder, cond: bool, then_body: Callable[[], object], else_body: Callable[[], object] | None = None
) -> None:
    """Call one of two functions, as a Python bool says."""
    body = then_body if cond else else_body
    _check_body(body)
    if body is not None:
        body()


def _entered(b: IRBuilder) -> list[AbstractContextManager[None]]:
    entered: list[AbstractContextManager[None]] = b.notes.setdefault(_entered, [])
    return entered


@spelling
def push_region(b: IRBuilder, region: Region) -> None:
    """Append to a region of this kernel, such as a loop's `body`, until `pop_region`."""
    if not isinstance(region, Region) or region.kernel is not b.kernel:
        raise UsageError(f"expected a region of this kernel, got {region!r:.80}")
    inside = b.inside(region)
    inside.__enter__()
    _entered(b).append(inside)


@spelling
def pop_region(b: IRBuilder) -> None:
    """Go back to where the builder stood before `push_region`."""
    if not _entered(b):
        raise UsageError("pop_region needs a push_region before it")
    _entered(b).pop().__exit__(None, None, None)

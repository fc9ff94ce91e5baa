"""The VF scope that the outermost vector function opens, and the state that PyPTO keeps out of sight."""

from __future__ import annotations

import contextlib
import contextvars
import enum
from collections.abc import Hashable, Iterator

from pyir.frontend.kernel.builder import traced
from pyir.ir import Op, Region, UsageError, Value
from pyir.ops.vf.special import special_registers

_OPEN: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("vector function", default=None)


class Scope:
    def __init__(self) -> None:
        self.b = traced()
        self.region = self.b.region
        self.cursors: dict[Hashable, Value] = {}
        self.assigned: tuple[object, ...] = ()
        """What the names that the running call is assigned to hold now, with None for nothing."""

    @contextlib.contextmanager
    def outside_control(self, inner: Region | None = None) -> Iterator[None]:
        """Build in front of the scope's outermost branch or loop round `inner`, or round where the builder stands."""
        region = inner or self.b.region
        outermost: Op | None = None
        while region is not self.region and region.owner is not None and region.owner.region is not None:
            outermost, region = region.owner, region.owner.region
        if region is not self.region:
            raise UsageError("this register died at the end of the vector function that made it")
        with self.b.inside(region, outermost):
            yield


@contextlib.contextmanager
def opened() -> Iterator[None]:
    """A vector function that another calls shares its scope."""
    if (outer := _OPEN.get()) is not None and outer.b is traced():
        yield
        return
    token = _OPEN.set(scope := Scope())
    try:
        with scope.b.vf.scope():
            yield
    finally:
        _OPEN.reset(token)


def current() -> Scope:
    scope = _OPEN.get()
    if scope is None:
        raise UsageError("Vf's calls and registers work only inside a function marked @vector_function")
    return scope


def is_live(value: Value | None) -> bool:
    """A loop may be traced twice, which erases what the first trace declared."""
    return value is not None and value.region is not None


def special() -> Value:
    """The kernel's one set of special-purpose registers, declared by its first op."""
    b = traced()
    body = b.kernel.body
    if body.first is not None and body.first.definition is special_registers:
        return body.first.result
    with b.inside(body, body.first):
        return b.create(special_registers, []).result


def named(option: object) -> object:
    """An enumeration's member as the ops spell it."""
    return option.name if isinstance(option, enum.Enum) else option

"""The table from aten's and prims' ops to the functions that lower them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from pyir.frontend.torch.array import Array, Draft
from pyir.frontend.torch.sizes import Shape
from pyir.index.expr import Like
from pyir.ir import ScalarType

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
TABLE: dict[str, Callable[..., Any]] = {}


@attrs.frozen
class Call:
    """One use of an op: the type and the shape of its first result, and its arguments as fake tensors."""

    draft: Draft
    type: ScalarType
    shape: Shape
    fakes: tuple[Any, ...]

    def operand(self, given: Any, type: ScalarType | None = None) -> Array:
        return self.draft.operand(given, type or self.type)

    def size(self, number: Any) -> Like:
        return self.draft.symbols.size(number)


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    """Enter a function for these ops, each with all of its overloads. A name without a namespace is aten's.

    It gets a `Call`, then the op's arguments with `Array`s for tensors. What it gives is converted and broadcast to
    what torch expects. It gives None to leave the call to torch's decomposition.
    """

    def enter(function: Lowering) -> Lowering:
        TABLE.update({name if "::" in name else f"aten::{name}": function for name in names.split()})
        return function

    return enter

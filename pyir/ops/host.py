"""The `host.*` ops, which make up a program: buffers, and launches of kernels on them. Its tensors are mutable."""

from __future__ import annotations

import functools

from pyir.ir import I1, I64, U8, DeduceError, Function, Kernel, Op, PtrType, ScalarType, Trait, Type
from pyir.ops.tensor.ops import TENSOR, TENSOR_OR_SCALAR
from pyir.ops.tensor.shapes import LARGEST_SIZE, Shape, TensorType, as_expr
from pyir.registry import REGISTER_OP, Arg, Attr
from pyir.targets import Target

GRID_AXES = 3
LEAST_IN_A_GRAPH = 4  # fewer launches are queued as quickly one by one

define = functools.partial(REGISTER_OP, category="Host", traits=[Trait.HOST])


def stored_type(element: ScalarType) -> ScalarType:
    """What a pointer to such elements points to."""
    return U8 if element is I1 else element


@define(
    "host.alloc",
    attrs=[
        Attr("type", Type, description="A tensor type"),
        Attr("slot", int, None, "Temporaries with one number share memory, so their lifetimes must not meet"),
    ],
    pure=True,
    traits=[Trait.HOST, Trait.ALLOCATES],
)
def alloc(*, type: Type, slot: int | None) -> Type:
    """A dense array that holds nothing yet. All those that are not results come out of one allocation."""
    if not isinstance(type, TensorType):
        raise DeduceError(f"type must be a tensor type, got {type}")
    return type


@define(
    "host.size",
    attrs=[
        Attr("value", str, description="An expression in the program's named sizes"),
        Attr("type", Type, I64, "An integer type, which the value must fit"),
    ],
    pure=True,
)
def size(*, value: str, type: Type) -> Type:
    """A number that the sizes of a call decide."""
    if not isinstance(type, ScalarType) or type.kind not in ("signed", "unsigned"):
        raise DeduceError(f"type must be an integer type, got {type}")
    as_expr(value)
    return type


@define(
    "host.require",
    attrs=[
        Attr("value", str, description="An expression in the program's named sizes"),
        Attr("what", str, description="What that is, for the error"),
        Attr("least", int, 0, "The least that it may be"),
        Attr("most", int, LARGEST_SIZE, "The most that it may be"),
    ],
)
def require(*, value: str, what: str, least: int, most: int) -> None:
    """Refuse a call, before anything is launched, whose sizes put the value outside these bounds."""
    as_expr(value)
    if not -LARGEST_SIZE <= least <= most <= LARGEST_SIZE:
        raise DeduceError(f"least must not exceed most, and both must lie within ±2^62, got {least} and {most}")


@define(
    "host.launch",
    args=[Arg("args", "One for each parameter; a tensor goes as a pointer", TENSOR_OR_SCALAR, variadic=True)],
    attrs=[
        Attr("kernel", Kernel, description="The kernel"),
        Attr("grid", tuple, description="Three sizes. With no blocks, nothing is launched"),
    ],
)
def launch(*args: Type, kernel: Kernel, grid: Shape) -> None:
    """Run a kernel, once the launches before it have ended."""
    if isinstance(kernel, Function) or kernel.is_program:
        raise DeduceError(f"{kernel.name} is no kernel")
    if len(grid) != GRID_AXES or not all(type(blocks) in (int, str) for blocks in grid):
        raise DeduceError(f"grid must be three sizes, got {grid}")
    for blocks in grid:
        as_expr(blocks)


@launch.verify
def _(op: Op, target: Target | None) -> None:
    kernel = op.attrs["kernel"]
    if len(op.operands) != len(kernel.params):
        raise DeduceError(f"{kernel.name} takes {len(kernel.params)} arguments, got {len(op.operands)}")
    for param, value in zip(kernel.params, op.operands, strict=True):
        passed = PtrType(stored_type(value.type.elem)) if isinstance(value.type, TensorType) else value.type
        if passed != param.type:
            raise DeduceError(f"parameter {param.name!r} of {kernel.name} is {param.type}, got {value.type}")


@define("host.return", args=[Arg("values", "The results", TENSOR, variadic=True)])
def return_(*values: TensorType) -> None:
    """End a program. Each result is a `host.alloc` of its own, and is a new array at each call."""


@return_.verify
def _(op: Op, target: Target | None) -> None:
    if op.next is not None:
        raise DeduceError("it must be the program's last op")
    makers = [value.op for value in op.operands]
    is_own = all(maker and maker.definition is alloc and maker.attrs["slot"] is None for maker in makers)
    if not is_own or len(set(makers)) != len(makers):
        raise DeduceError("each result must be a host.alloc of its own, in no slot")

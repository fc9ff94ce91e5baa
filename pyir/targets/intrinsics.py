"""An LLVM intrinsic as one row: its name and its signature."""

from __future__ import annotations

import enum

import attrs

from pyir.ir import Constant, Type, UsageError


@attrs.frozen
class LLVMType(Type):
    """A type that only LLVM knows, such as a struct, for a value inside one `lower` hook."""

    text: str

    def __str__(self) -> str:
        return self.text


GLOBAL_POINTER = LLVMType("ptr addrspace(1)")
LDS_POINTER = LLVMType("ptr addrspace(3)")


class Implicit(enum.Enum):
    MEMBERS = "the mask of the lanes that run the op together"


MEMBERS = Implicit.MEMBERS


@attrs.frozen(init=False)
class Intrinsic:
    """`Intrinsic(name, result, *parameters)`, which a `lower` hook calls with `llvm.intrinsic(row, *args)`.

    `result` is None if it gives nothing. A parameter is the type of an argument, or else what the emitter passes by
    itself: a `Constant`, or `MEMBERS`.
    """

    name: str
    result: Type | None
    parameters: tuple[Type | Constant | Implicit, ...]

    def __init__(self, name: str, result: Type | None, *parameters: Type | Constant | Implicit) -> None:
        is_signature = isinstance(result, Type | None) and all(
            isinstance(parameter, Type | Constant | Implicit) for parameter in parameters
        )
        if not (isinstance(name, str) and is_signature):
            given = ", ".join(map(repr, (name, result, *parameters)))
            raise UsageError(f"an intrinsic takes its name, its result's type and each parameter's type, got {given}")
        self.__attrs_init__(name, result, parameters)


@attrs.frozen(kw_only=True)
class Intrinsics:
    """The intrinsics that portable ops lower to. None stands for one that the target lacks."""

    thread_id: Intrinsic
    block_ids: tuple[Intrinsic, ...]
    grid_sizes: tuple[Intrinsic, ...] = ()
    hidden_arguments: Intrinsic | None = None
    """Points to what the driver passes after the parameters, which begins with the grid's three sizes."""
    barrier: Intrinsic
    staggered_barrier: Intrinsic | None = None
    """For a kernel whose waves may wait at different places, if `barrier` forbids that."""
    wave_barrier: Intrinsic
    ballot: Intrinsic
    schedule_fence: Intrinsic | None = None
    schedule_group: Intrinsic | None = None
    schedule_strategy: Intrinsic | None = None
    wave_priority: Intrinsic | None = None
    to_scalar_register: Intrinsic | None = None
    # Approximations in one instruction, each of one f32.
    exp2: Intrinsic
    rcp: Intrinsic
    rsqrt: Intrinsic
    log2: Intrinsic | None = None

"""Hints to AMD's instruction scheduler. They change no value, and on other targets they are nothing."""

from __future__ import annotations

import enum
import functools

from pyir.ir import DeduceError, Trait
from pyir.registry import REGISTER_OP, Attr, Emitter
from pyir.targets import Intrinsic


class Kind(enum.IntFlag):
    """The kinds of instruction that a mask names."""

    ALU = 0x1
    VECTOR_ALU = 0x2
    SCALAR_ALU = 0x4
    MATRIX = 0x8
    GLOBAL = 0x10
    GLOBAL_READ = 0x20
    GLOBAL_WRITE = 0x40
    LDS = 0x80
    LDS_READ = 0x100
    LDS_WRITE = 0x200
    TRANSCENDENTAL = 0x400


_KINDS = ", ".join(f"{kind:#x} {name.lower().replace('_', ' ')}" for name, kind in Kind.__members__.items())
_LEVELS = (0, 1, 2, 3)
_LARGEST = 2**15 - 1
_hint = functools.partial(REGISTER_OP, category="Thread", pure=True, traits=[Trait.ANCHORED])


def _check_mask(mask: int) -> None:
    if not 0 <= mask <= sum(Kind):
        raise DeduceError(f"a mask is a sum of {_KINDS}; got {mask:#x}")


def _emit(llvm: Emitter, row: Intrinsic | None, *numbers: int, after: str = "") -> None:
    if row is not None:
        llvm.intrinsic(row, *numbers, after=after)


@_hint(
    "gpu.schedule_fence",
    attrs=[
        Attr("unique", bool, False, "LLVM makes no copy of it either, so it unrolls no loop around it"),
        Attr("mask", int, 0, f"The instructions that may still cross, a sum of {_KINDS}"),
    ],
    method="schedule_fence",
)
def schedule_fence(*, unique: bool, mask: int) -> None:
    """A hint that AMD's scheduler moves no instruction across, which keeps fewer values in registers."""
    _check_mask(mask)


@schedule_fence.lower
def _(llvm: Emitter, *, unique: bool, mask: int) -> None:
    _emit(llvm, llvm.target.intrinsics.schedule_fence, mask, after=" noduplicate" if unique else "")


@_hint(
    "gpu.schedule_group",
    attrs=[
        Attr("mask", int, description="The kinds of instruction, as for gpu.schedule_fence"),
        Attr("count", int, description="How many of them"),
        Attr("group", int, 0, "Only hints with the same number are ordered among themselves"),
    ],
    method="schedule_group",
)
def schedule_group(*, mask: int, count: int, group: int) -> None:
    """A hint that `count` of the instructions above it form a run. AMD's scheduler puts runs in their hints' order."""
    _check_mask(mask)
    if not (0 <= count <= _LARGEST and 0 <= group <= _LARGEST):
        raise DeduceError(f"count and group must be from 0 to {_LARGEST}, got {count} and {group}")


schedule_group.lower(
    lambda llvm, *, mask, count, group: _emit(llvm, llvm.target.intrinsics.schedule_group, mask, count, group)
)


@_hint(
    "gpu.schedule_strategy",
    attrs=[Attr("level", int, 0, "0 and 1 suit small GEMMs, and 2 and 3 attention", choices=_LEVELS)],
    method="schedule_strategy",
)
def schedule_strategy(*, level: int) -> None:
    """A hint that AMD's scheduler interleaves the code around it by one of LLVM's `iglp_opt` strategies."""


schedule_strategy.lower(lambda llvm, *, level: _emit(llvm, llvm.target.intrinsics.schedule_strategy, level))


@_hint(
    "gpu.wave_priority", attrs=[Attr("level", int, description="At first 0", choices=_LEVELS)], method="wave_priority"
)
def wave_priority(*, level: int) -> None:
    """A hint that on AMD this wave's instructions go before those of waves with a lower level."""


wave_priority.lower(lambda llvm, *, level: _emit(llvm, llvm.target.intrinsics.wave_priority, level))

for _definition in (schedule_fence, schedule_group, schedule_strategy, wave_priority):
    _definition.evaluate(lambda sim, **attributes: None)

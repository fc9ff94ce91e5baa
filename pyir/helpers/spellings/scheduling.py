"""Hints to AMD's scheduler and to LLVM."""

from __future__ import annotations

from pyir.helpers.builder import IRBuilder
from pyir.helpers.presets import Operand
from pyir.helpers.spellings.table import spelling
from pyir.ir import Value


@spelling
def sched_barrier(b: IRBuilder, mask: int = 0) -> None:
    """`schedule_fence`: only the kinds of instruction in `mask` may cross it."""
    b.schedule_fence(mask=mask)


@spelling
def sched_group_barrier(b: IRBuilder, mask: int, count: int, group: int = 0) -> None:
    """`schedule_group`: `count` instructions of the kinds in `mask` go here."""
    b.schedule_group(mask=mask, count=count, group=group)


@spelling
def iglp_opt(b: IRBuilder, level: int = 0) -> None:
    """`schedule_strategy`."""
    b.schedule_strategy(level=level)


@spelling
def s_setprio(b: IRBuilder, level: int) -> None:
    """`wave_priority`."""
    b.wave_priority(level=level)


@spelling
def optimization_barrier(b: IRBuilder, value: Operand) -> Value:
    """`value`. Even with `fast_math`, LLVM fuses or reorders no float arithmetic across it."""
    value = b.value_of(value)
    return b.arith.keep_rounding(value) if value.type.element.is_float else value

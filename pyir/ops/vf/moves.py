"""Ops that fill a register or copy one."""

from __future__ import annotations

from pyir.ir import Type, Value
from pyir.ops.vf.define import MAYBE_ACTIVE, MODE, check_choice, same_dtype, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.shares import both
from pyir.ops.vf.types import (
    NUMBERS,
    REGISTER,
    REGISTER_OR_MASK,
    REGISTER_OR_SCALAR,
    MaskType,
    RegisterType,
    lane_count,
)
from pyir.ops.vf.wave import Content, Variable, Wave
from pyir.registry import SCALAR, Arg, Attr


@vf_op(
    "Duplicate",
    [
        Arg("dst", "The register to fill", REGISTER),
        Arg("value", "A scalar, converted to dst's dtype, or a register", REGISTER_OR_SCALAR, like="dst"),
        MAYBE_ACTIVE,
    ],
    [MODE, Attr("pos", str, "LOWEST", "Take a register's first lane or its last", ("LOWEST", "HIGHEST"))],
)
def duplicate(dst: Type, value: Type, mask: Type | None, *, mode: str, pos: str) -> Type:
    """Broadcast a scalar, or one lane of a register, to the active lanes."""
    if isinstance(value, RegisterType):
        same_dtype(dst=dst, value=value)
    else:
        check_choice("pos", pos, ["LOWEST"], "for a scalar")
    return dst


def _end_lane(wave: Wave, register: Variable, pos: str) -> Value:
    share, known = wave.read(register), register.content.lowest
    if pos == "LOWEST" and known is not None:
        return known
    end = 0 if pos == "LOWEST" else -1
    return wave.of_thread(wave.split(share)[end], end % wave.threads)


@lowering(duplicate)
def _(wave: Wave, dst: Variable, value: Variable | Value, mask: Variable | None, *, mode: str, pos: str) -> None:
    lane = _end_lane(wave, value, pos) if isinstance(value, Variable) else wave.b.cast(value, dst.dtype)
    wave.write(dst, wave.splat(lane), wave.active(mask, dst.dtype), mode, lowest=lane)


@vf_op(
    "Arange",
    [Arg("dst", "The register to fill", NUMBERS), Arg("scalar", "The least value", SCALAR, like="dst")],
    [Attr("order", str, "INCREASE_ORDER", "Which way the lanes count", ("INCREASE_ORDER", "DECREASE_ORDER"))],
)
def arange(dst: Type, scalar: Type, *, order: str) -> Type:
    """Lane i becomes scalar + i, or the same values in reverse."""
    return dst


@lowering(arange)
def _(wave: Wave, dst: Variable, scalar: Value, *, order: str) -> None:
    steps = wave.join(wave.lane_indices(dst.dtype))
    if order == "DECREASE_ORDER":
        steps = lane_count(dst.dtype) - 1 - steps
    wave.write(dst, wave.scalar(scalar, dst.dtype) + wave.b.cast(steps, dst.dtype))


@vf_op(
    "Move",
    [Arg("src", "What to copy", REGISTER_OR_MASK), Arg("dst", "The copy", REGISTER_OR_MASK), MAYBE_ACTIVE],
    [Attr("mode", str, None, "By default registers merge and masks zero", MODE.choices)],
)
def move(src: Type, dst: Type, mask: Type | None, *, mode: str | None) -> Type:
    """Copy the active lanes of a register, or the active bits of a mask."""
    same_dtype(src=src, dst=dst)
    if isinstance(dst, MaskType):
        check_choice("mode", mode or "ZEROING", ["ZEROING"], "for masks")
    return dst


@lowering(move)
def _(wave: Wave, src: Variable, dst: Variable, mask: Variable | None, *, mode: str | None) -> None:
    if mask is None:  # a copy of what nothing has written is no mistake until it is read
        dst.content = src.content
    elif dst.is_mask:
        dst.content = Content(tuple(map(both, wave.bits(src), wave.bits(mask))))
    else:
        active = wave.active(mask, dst.dtype)
        wave.write(dst, wave.read(src, active), active, mode or "MERGING", lowest=src.content.lowest)

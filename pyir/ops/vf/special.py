"""The special-purpose registers. PyPTO's core has one set; here they are a variable that the ops name."""

from __future__ import annotations

from typing import NamedTuple

from pyir.ir import I16, I32, I64, Trait, Type, Uniformity, Value
from pyir.ops.vf.define import Unscoped, declaration, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.types import SPECIAL, WHOLE_NUMBER, MaskType, SpecialType
from pyir.ops.vf.wave import Content, Variable, Wave
from pyir.registry import Arg, Attr

SPR = Arg("spr", "The special-purpose registers", SPECIAL)


class Special(NamedTuple):
    """What they hold. `offset` is AR."""

    offset: Value
    squeezed: Value
    mask_low: Value
    mask_high: Value

    @classmethod
    def of(cls, spr: Variable) -> Special:
        return cls(*[part for part in spr.content.parts if isinstance(part, Value)])


def update(spr: Variable, **changes: Value) -> None:
    spr.content = Content(Special.of(spr)._replace(**changes))


@declaration("SpecialRegisters")
def special_registers() -> Type:
    """Declare the special-purpose registers, with AR at 0 and every bit of the vector mask set."""
    return SpecialType()


@lowering(special_registers)
def _(wave: Wave) -> Content:
    zero, ones = wave.b.const(0, I32), wave.b.const(-1, I64)
    return Content(Special(zero, zero, ones, ones))


@vf_op("ClearSpr", [SPR], writes=("spr",))
def clear_spr(spr: Type) -> None:
    """Set AR to 0."""


lowering(clear_spr)(lambda wave, spr: update(spr, offset=wave.b.const(0, I32)))


@vf_op("GetSpr", [SPR], writes=(), uniformity=Uniformity.WAVE)
def get_spr(spr: Type) -> Type:
    """AR, as an i32: the bytes that StoreUnalign has appended without a count since ClearSpr."""
    return I32


lowering(get_spr)(lambda wave, spr: Special.of(spr).offset)


@vf_op(
    "SetMaskSpr",
    [SPR, Arg("high", "Bits 64 to 127", WHOLE_NUMBER), Arg("low", "Bits 0 to 63", WHOLE_NUMBER)],
    writes=("spr",),
)
def set_mask_spr(spr: Type, high: Type, low: Type) -> None:
    """Set the vector mask."""


@lowering(set_mask_spr)
def _(wave: Wave, spr: Variable, high: Value, low: Value) -> None:
    update(spr, mask_high=wave.b.cast(high, I64), mask_low=wave.b.cast(low, I64))


for _anywhere in (special_registers, clear_spr, get_spr, set_mask_spr):
    _anywhere.implements(Unscoped)


@vf_op(
    "GetMaskSpr",
    [SPR],
    [Attr("width", str, "B32", "The lanes' width; B32 reads the low 64 bits", ("B32", "B16"))],
    writes=(),
    traits=[Trait.ALLOCATES],
)
def get_mask_spr(spr: Type, *, width: str) -> Type:
    """A mask in which every bit of lane i is bit i of the vector mask."""
    return MaskType()


@lowering(get_mask_spr)
def _(wave: Wave, spr: Variable, *, width: str) -> Content:
    b, special, dtype = wave.b, Special.of(spr), I32 if width == "B32" else I16
    first = wave.lane_indices(dtype)[0]
    word = b.select(first < 64, special.mask_low, special.mask_high)
    active = wave.bits_of(b.cast(b.lshr(word, b.cast(first & 63, I64)), I32), range(wave.count(dtype)))
    return Content(tuple(active[byte // dtype.nbytes] for byte in range(wave.size)))

"""Scopes, and the ops that declare registers, masks and cursors."""

from __future__ import annotations

import functools
import operator

from pyir.ir import F32, I32, I64, DeduceError, ScalarType, Trait, Type, Uniformity, Value
from pyir.ir.interfaces import ViewLike
from pyir.ops.vf.define import MEMORY, Unscoped, declaration, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.shares import Conditions
from pyir.ops.vf.types import (
    DTYPES,
    WHOLE_NUMBER,
    CursorType,
    MaskType,
    RegisterType,
    lane_count,
    lane_dtype,
    register_of,
)
from pyir.ops.vf.wave import Content, Variable, Wave
from pyir.registry import Arg, Attr

PATTERNS = ("ALL", "ALLF", *[f"VL{n}" for n in (1, 2, 3, 4, 8, 16, 32, 64, 128)], "H", "Q", "M3", "M4")
BARRIER_MODES = (
    *("VST_VLD", "VLD_VST", "VST_VST", "VST_LD", "VST_ST", "VLD_ST", "ST_VLD", "ST_VST", "LD_VST"),
    *("VV_ALL", "VS_ALL", "SV_ALL"),
)
LANE_WIDTH = Attr("dtype", ScalarType, F32, "Only its width counts")


# The markers declare no effects, so that no pass moves or removes them.
@vf_op("vf_scope_enter", writes=())
def scope_enter() -> None:
    """Begin a scope, which each wave runs on its own. Its lanes see what the wave stored before."""


@vf_op("vf_scope_exit", writes=())
def scope_exit() -> None:
    """End a scope and its registers. Afterwards the whole wave sees what the scope stored."""


@vf_op(
    "MemBar",
    attrs=[Attr("mode", str, "VST_VLD", "The kinds of access to order; every mode orders all", BARRIER_MODES)],
    writes=(),
    barrier=True,
    traits=[Trait.WAVE_FENCE],
)
def mem_bar(*, mode: str) -> None:
    """Complete the wave's earlier accesses before its later ones."""


for _fence in (scope_enter, scope_exit, mem_bar):
    lowering(_fence)(lambda wave, **attrs: wave.b.wave_sync())


@declaration("RegTensor", attrs=[Attr("dtype", ScalarType, F32, "The type of a lane")])
def reg_tensor(*, dtype: ScalarType) -> Type:
    """Declare a 256-byte register. It is undefined until written."""
    return RegisterType(dtype)


def _mask(*operands: Type, dtype: ScalarType, **attrs: object) -> Type:
    lane_dtype(dtype)
    return MaskType()


@declaration("MaskReg", attrs=[LANE_WIDTH])
def mask_reg(*, dtype: ScalarType) -> Type:
    """Declare a mask. It is undefined until written."""
    return _mask(dtype=dtype)


for _undefined in (reg_tensor, mask_reg):
    lowering(_undefined)(lambda wave, dtype: wave.declare())


@declaration("CreateMask", attrs=[Attr("pattern", str, "ALL", "Which lanes are active", PATTERNS), LANE_WIDTH])
def create_mask(*, pattern: str, dtype: ScalarType) -> Type:
    """A mask of all lanes, none (ALLF), the first n (VLn), half (H) or quarter (Q), or every third or fourth."""
    return _mask(dtype=dtype)


def _every(wave: Wave, step: int, dtype: ScalarType) -> Conditions:
    if wave.count(dtype) % step == 0:
        return tuple(lane % step == 0 for lane in range(wave.count(dtype)))
    return tuple(wave.b.cmp_eq(index % step, 0) for index in wave.lane_indices(dtype))


@lowering(create_mask)
def _(wave: Wave, *, pattern: str, dtype: ScalarType) -> Content:
    if pattern.startswith("M"):
        return wave.declare(wave.as_bits(_every(wave, int(pattern[1:]), dtype)))
    lanes = lane_count(dtype)
    named = {"ALL": lanes, "ALLF": 0, "H": lanes // 2, "Q": lanes // 4}
    limit = named[pattern] if pattern in named else int(pattern.removeprefix("VL"))
    return wave.declare(wave.as_bits(wave.first_lanes(limit, dtype)))


@declaration("UpdateMask", [Arg("scalar", "How many lanes; it counts as a u32", WHOLE_NUMBER)], [LANE_WIDTH])
def update_mask(scalar: Type, *, dtype: ScalarType) -> Type:
    """A mask of the first `scalar` lanes, or of all if there are fewer. A negative count enables all."""
    return _mask(dtype=dtype)


@lowering(update_mask)
def _(wave: Wave, scalar: Value, *, dtype: ScalarType) -> Content:
    return wave.declare(wave.as_bits(wave.first_lanes(scalar, dtype)))


@vf_op(
    "MaskGenWithRegTensor",
    [Arg("src", "Holds the bits", register_of([dtype for dtype in DTYPES if dtype.bits in (16, 32)]))],
    [Attr("offset", int, 0, "Which run of bits to take")],
    writes=(),
    traits=[Trait.ALLOCATES],
)
def mask_from_register(src: Type, *, offset: int) -> Type:
    """A mask whose lane i, at the width of `src`, is bit `offset * lanes + i` of the register."""
    if not 0 <= offset < src.element.bits:
        raise DeduceError(f"for {src}, offset must be from 0 to {src.element.bits - 1}, got {offset}")
    return MaskType()


@lowering(mask_from_register)
def _(wave: Wave, src: Variable, *, offset: int) -> Content:
    b = wave.b
    first = wave.lane_indices(src.dtype)[0] + offset * lane_count(src.dtype)
    share_bits = 8 * wave.size
    holder = wave.shuffle(wave.as_integer(wave.read(src)), b.lshr(first, share_bits.bit_length() - 1))
    run = b.cast(b.lshr(holder, b.cast(first & share_bits - 1, holder.type)), I32)
    return wave.declare(wave.as_bits(wave.bits_of(run, range(wave.count(src.dtype)))))


@declaration("Cursor", [MEMORY, Arg("offset", "In the tile's elements; 0 by default", WHOLE_NUMBER, optional=True)])
def cursor(tile: Type, offset: Type | None) -> Type:
    """A place in a tile, which stands where the tile does and which `post_update` advances."""
    return CursorType(tile.element)


cursor.implements(Unscoped)


@cursor.implements
class _IntoTile(ViewLike):
    def source(self) -> Value:
        return self.op.operands[0]


@lowering(cursor)
def _(wave: Wave, tile: Variable | Value, offset: Value | None) -> Content:
    start = wave.position(tile)[1]
    return wave.declare(Content((start if offset is None else start + wave.b.cast(offset, I64),)))


@vf_op(
    "CreateAddrReg",
    [Arg("terms", "An index and its stride, for each of one to four loops", WHOLE_NUMBER, variadic=True)],
    pure=True,
    uniformity=Uniformity.WAVE,
)
def create_addr_reg(*terms: Type) -> Type:
    """The sum of each index times its stride, as an i64, to be the offset of an aligned access."""
    if len(terms) not in (2, 4, 6, 8):
        raise DeduceError(f"it takes one to four pairs of an index and a stride, got {len(terms)} operands")
    return I64


@lowering(create_addr_reg)
def _(wave: Wave, *terms: Value) -> Value:
    wide = [wave.b.cast(term, I64) for term in terms]
    return functools.reduce(operator.add, map(operator.mul, wide[::2], wide[1::2]))  # type: ignore[no-any-return]

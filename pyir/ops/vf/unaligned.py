"""Loads and stores at any element.

A GPU needs no staging for them, so a staging register holds no bytes and stores go straight to memory.
"""

from __future__ import annotations

from typing import Any

from pyir.ir import I64, DeduceError, Type, Value
from pyir.ops.vf.address import Address, check_access
from pyir.ops.vf.aligned import store_mask
from pyir.ops.vf.define import MEMORY, declaration, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.special import Special, update
from pyir.ops.vf.types import (
    LOAD_STAGING,
    REGISTER,
    REGISTER_OR_MASK,
    SPECIAL,
    STORE_STAGING,
    WHOLE_NUMBER,
    LoadStagingType,
    MaskType,
    StoreStagingType,
    lane_count,
)
from pyir.ops.vf.wave import Content, Variable, Wave
from pyir.registry import Arg, Attr

DST, SRC = Arg("dst", "Takes 256 bytes", REGISTER), Arg("src", "The lanes to store", REGISTER)
STRIDE = Arg("stride", "Advances the cursor afterwards, in the tile's elements", WHOLE_NUMBER, optional=True)
FOR_LOADS = Arg("staging", "The staging register", LOAD_STAGING)
FOR_STORES = Arg("staging", "The staging register", STORE_STAGING)


def _post_update(default: bool) -> Attr:
    return Attr("post_update", bool, default, "Advance the cursor past what is stored")


@vf_op("Load", [DST, MEMORY, STRIDE])
def load(dst: Type, tile: Type, stride: Type | None) -> Type:
    """Load a whole register from any element."""
    check_access(tile, advances=stride is not None, cause="a stride")
    return dst


@lowering(load)
def _load(wave: Wave, dst: Variable, tile: Variable | Value, stride: Value | None) -> None:
    wave.write(dst, Address(wave, tile, align=1).load_dense(dst.dtype, wave.count(dst.dtype)))
    if stride is not None:
        wave.advance(tile, stride)


@vf_op(
    "Store",
    [SRC, MEMORY, Arg("count", "How many lanes; all by default", WHOLE_NUMBER, optional=True)],
    [_post_update(False)],
    writes=("tile",),
)
def store(src: Type, tile: Type, count: Type | None, *, post_update: bool) -> None:
    """Store a register's first lanes at any element."""
    check_access(tile, advances=post_update)
    if post_update and src.element.bits < tile.element.bits:
        raise DeduceError(f"the cursor moves by whole {tile.element} elements, so operand src cannot be {src}")


@lowering(store)
def _store(wave: Wave, src: Variable, tile: Variable | Value, count: Value | None, *, post_update: bool) -> None:
    b, lanes, address = wave.b, lane_count(src.dtype), Address(wave, tile, align=1)
    count = b.const(lanes, I64) if count is None else count
    wide = b.cast(count, I64)
    wave.require((wide >= 0) & (wide <= lanes), f"{wave.op.name} cannot store {{}} of {lanes} lanes", wide)
    address.store_dense(wave.read(src), wave.first_lanes(count, src.dtype))
    if post_update:
        wave.advance(tile, wide * (src.dtype.nbytes // address.element.nbytes))


@declaration("LoadUnalignInit")
def load_unalign_init() -> Type:
    """Declare a staging register for LoadUnalign."""
    return LoadStagingType()


@declaration("UnalignRegForStore")
def unalign_reg_for_store() -> Type:
    """Declare a staging register for StoreUnalign."""
    return StoreStagingType()


for _staging in (load_unalign_init, unalign_reg_for_store):
    lowering(_staging)(Wave.declare)


@vf_op("LoadUnalignPre", [FOR_LOADS, MEMORY], writes=("staging",))
def load_unalign_pre(staging: Type, tile: Type) -> None:
    """Prime a staging register for loads from a tile."""


@lowering(load_unalign_pre)
def _(wave: Wave, staging: Variable, tile: Variable | Value) -> None:
    staging.content = Content(())


@vf_op("LoadUnalign", [FOR_LOADS, DST, MEMORY, STRIDE])
def load_unalign(staging: Type, dst: Type, tile: Type, stride: Type | None) -> Any:
    """Load a whole register from any element, after LoadUnalignPre."""
    return load.deduce(dst, tile, stride)


@lowering(load_unalign)
def _(wave: Wave, staging: Variable, dst: Variable, tile: Variable | Value, stride: Value | None) -> None:
    wave.require(staging.content.written, f"{wave.op.name} comes before any LoadUnalignPre of its operand staging")
    _load(wave, dst, tile, stride)


@vf_op(
    "StoreUnalign",
    [
        Arg("src", "The lanes to store, or a mask", REGISTER_OR_MASK),
        FOR_STORES,
        MEMORY,
        Arg("count", "How many lanes", WHOLE_NUMBER, optional=True),
        Arg("spr", "In place of count: store what was last squeezed, AR bytes on", SPECIAL, optional=True),
    ],
    [Attr("post_update", bool, True, "Advance the cursor, or with spr AR, past what is stored")],
    writes=("tile", "staging", "spr"),
)
def store_unalign(src: Type, staging: Type, tile: Type, count: Any, spr: Type | None, *, post_update: bool) -> None:
    """Append a register's first lanes, or a bit for each lane of a mask. StoreUnalignPost must follow."""
    if isinstance(src, MaskType):
        if count is not None or spr is not None or tile.element.bits not in (16, 32):
            raise DeduceError("a mask takes no count, and a tile of 16- or 32-bit elements, which is its lanes' width")
        check_access(tile, advances=post_update)
    elif (count is None) == (spr is None):
        raise DeduceError("it takes either a count or spr, from b.vf.SpecialRegisters()")
    elif count is not None:
        store.deduce(src, tile, count, post_update=post_update)
    elif src.element.bits < tile.element.bits:
        raise DeduceError(f"AR must stay at a whole {tile.element} element, so operand src cannot be {src}")


def _store_squeezed(wave: Wave, src: Variable, tile: Variable | Value, spr: Variable, *, post_update: bool) -> None:
    special, width = Special.of(spr), src.dtype.nbytes
    message = f"{wave.op.name} stores whole lanes of {width} bytes, but AR or the bytes last squeezed are no multiple"
    wave.require(wave.b.cmp_eq((special.offset | special.squeezed) & (width - 1), 0), message)
    start = special.offset // wave.position(tile)[0].type.element.nbytes
    count = special.squeezed // width
    Address(wave, tile, start, align=1).store_dense(wave.read(src), wave.first_lanes(count, src.dtype))
    if post_update:
        update(spr, offset=special.offset + special.squeezed)


@lowering(store_unalign)
def _(wave: Wave, src: Variable, staging: Variable, tile: Any, count: Any, spr: Any, *, post_update: bool) -> None:
    if spr is not None:
        _store_squeezed(wave, src, tile, spr, post_update=post_update)
    elif src.is_mask:
        address = Address(wave, tile, align=1)
        store_mask(wave, address, wave.active(src, address.element))
        if post_update:
            wave.advance(tile, lane_count(address.element) // address.element.bits)
    else:
        _store(wave, src, tile, count, post_update=post_update)


@vf_op("StoreUnalignPost", [FOR_STORES, MEMORY, STRIDE], [_post_update(True)], writes=("tile", "staging"))
def store_unalign_post(staging: Type, tile: Type, stride: Type | None, *, post_update: bool) -> None:
    """End a run of StoreUnalign."""
    check_access(tile, advances=post_update and stride is not None)


@lowering(store_unalign_post)
def _(wave: Wave, staging: Variable, tile: Variable | Value, stride: Value | None, *, post_update: bool) -> None:
    if post_update and stride is not None:
        wave.advance(tile, stride)

"""Gather and Scatter."""

from __future__ import annotations

from typing import Any

from pyir.ir import I32, I64, U8, U32, DeduceError, Trait, Type, Value
from pyir.ops.vf.address import Address
from pyir.ops.vf.define import ACTIVE, MAYBE_ACTIVE, MEMORY, same_dtype, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.permute import lane_at
from pyir.ops.vf.shares import Conditions, any_of, either, negated
from pyir.ops.vf.types import BLOCK_BYTES, INTS, REGISTER, TILE, UNSIGNED, register_of
from pyir.ops.vf.wave import Variable, Wave
from pyir.registry import Arg, Attr

BLOCK_LOAD = "DATA_BLOCK_LOAD"
INDEX = Arg("index", "An unsigned index for each lane", register_of(INTS))


def _check_width(name: str, type: Type, bits: int, context: str) -> None:
    if type.element.bits != bits:
        raise DeduceError(f"{context}, operand {name} must have {bits}-bit lanes, got {type}")


def _indices(wave: Wave, index: Variable, active: Conditions, type: Type) -> list[Value]:
    unsigned = wave.view(wave.read(index, active), UNSIGNED[index.dtype.nbytes])
    return wave.split(wave.b.cast(unsigned, type))


def _leave_out_src(operands: list[Any]) -> None:
    if len(operands) == 4 and isinstance(operands[3], Value) and TILE.accepts(operands[3].type):
        operands.insert(0, None)


@vf_op(
    "Gather",
    [
        Arg("src", "The register to read, in place of a tile", REGISTER, optional=True),
        INDEX,
        Arg("dst", "The result", REGISTER),
        MAYBE_ACTIVE,
        Arg("tile", "The memory to read, or a cursor into it", TILE, optional=True),
    ],
    [Attr("data_copy_mode", str, "NORM", "Whether block j is read at the byte offset index[j]", ("NORM", BLOCK_LOAD))],
    reorder=_leave_out_src,
)
def gather(src: Type | None, index: Type, dst: Type, mask: Any, tile: Type | None, *, data_copy_mode: str) -> Type:
    """Each active lane takes tile[index], zero-extended to the index's width, or src[index mod lanes]."""
    if (src is None) == (tile is None):
        raise DeduceError("it takes either (index, dst, mask, tile) or (src, index, dst, [mask])")
    if tile is None:
        if data_copy_mode == BLOCK_LOAD:
            raise DeduceError(f"{BLOCK_LOAD} reads a tile, not a register")
        same_dtype(src=src, dst=dst)
        _check_width("index", index, dst.element.bits, f"for {dst}")
        return dst
    if data_copy_mode == BLOCK_LOAD:
        _check_width("index", index, 32, f"for {BLOCK_LOAD}")
    else:
        bits, context = max(tile.element.bits, 16), f"for a tile of {tile.element}"
        _check_width("dst", dst, bits, context)
        if (tile.element.bits, index.element.bits) != (16, 32):
            _check_width("index", index, bits, context)
    return dst


def _gather_blocks(wave: Wave, address: Address, index: Variable, active: Conditions) -> Value:
    b, is_read = wave.b, any_of(active)
    start = b.cast(lane_at(wave, wave.view(wave.read(index), U32), wave.block), I64)
    message = f"misaligned access: {wave.op.name} needs a multiple of {BLOCK_BYTES} bytes, but a block's offset is {{}}"
    wave.require(either(negated(is_read), b.cmp_eq(start & BLOCK_BYTES - 1, 0)), message, start)
    within = b.cast((wave.thread & wave.block_threads - 1) * wave.size, I64)
    return address.load(start + within, U8, wave.size, (is_read,))


@lowering(gather)
def _(wave: Wave, src: Any, index: Variable, dst: Variable, mask: Any, tile: Any, *, data_copy_mode: str) -> None:
    active = wave.active(mask, dst.dtype)
    if src is not None:
        share = wave.read(src)
        wave.write(dst, wave.join([lane_at(wave, share, at) for at in _indices(wave, index, active, I32)]), active)
        return
    address = Address(wave, tile)
    if data_copy_mode == BLOCK_LOAD:
        wave.write(dst, _gather_blocks(wave, address, index, active), active)
        return
    active = wave.active(mask, index.dtype)
    pairs = zip(_indices(wave, index, active, I64), active, strict=True)
    lanes = [address.load(at, UNSIGNED[address.element.nbytes], 1, (condition,)) for at, condition in pairs]
    wave.write(dst, wave.b.cast(wave.join(lanes), UNSIGNED[index.dtype.nbytes]))


@vf_op(
    "Scatter",
    [Arg("src", "The lanes to store", REGISTER), INDEX, ACTIVE, MEMORY],
    writes=("tile",),
    barrier=True,
    traits=[Trait.WAVE_FENCE],
)
def scatter(src: Type, index: Type, mask: Type, tile: Type) -> None:
    """Store each active lane at tile[index]. Of equal indices one wins. Of 8-bit data only even lanes count."""
    _check_width("src", src, tile.element.bits, f"for a tile of {tile.element}")
    _check_width("index", index, max(tile.element.bits, 16), f"for a tile of {tile.element}")


@lowering(scatter)
def _(wave: Wave, src: Variable, index: Variable, mask: Variable, tile: Variable | Value) -> None:
    address, active = Address(wave, tile), wave.active(mask, index.dtype)
    lanes = wave.split(wave.read(src, active))[:: index.dtype.bits // src.dtype.bits]
    for lane, at in enumerate(_indices(wave, index, active, I64)):
        if lane:
            wave.b.wave_sync()  # another thread's earlier lane may have the same index, and that is no race
        address.store(at, lanes[lane], (active[lane],), any_wins=True)

"""LoadAlign and StoreAlign, with their distributions and their block mode."""

from __future__ import annotations

import functools
import operator
from typing import Any

from pyir.ir import I32, I64, U8, DeduceError, ScalarType, Type, Value
from pyir.ops.vf.address import Address, any_in_block, check_access
from pyir.ops.vf.define import MEMORY, check_choice, distinct, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.shares import Condition, any_of, both
from pyir.ops.vf.types import (
    BLOCK_BYTES,
    BLOCKS,
    MASK,
    REGISTER,
    REGISTER_OR_MASK,
    UNSIGNED,
    WHOLE_NUMBER,
    MaskType,
    either_of,
)
from pyir.ops.vf.wave import Content, Variable, Wave
from pyir.registry import Arg, Attr

BLOCK_COPY = "DATA_BLOCK_COPY"
_LARGEST_STRIDE = 2**16 - 1
_ANY = (1, 2, 4, 8)
# The element widths of each distribution, in bytes.
_LOADS = {"NORM": _ANY, "BRC": _ANY, "US": (1, 2), "DS": (1, 2), "UNPK": _ANY, "UNPK4": (1,), "BLK": _ANY}
_LOADS |= {"E2B": (2, 4), "DINTLV": _ANY}
_STORES = {"NORM": _ANY, "FIRST_ELEMENT": _ANY, "PACK": (2, 4, 8), "PACK4": (4,), "INTLV": _ANY}
Widths = dict[str, tuple[int, ...]]
OFFSET = Arg("offset", "In the tile's elements; with post_update, the cursor's step", WHOLE_NUMBER, optional=True)


def _attrs(families: Widths) -> list[Attr]:
    dists = [name for family, widths in families.items() for name in (family, *[f"{family}_B{8 * w}" for w in widths])]
    return [
        Attr("dist", str, "NORM", "How lanes pair with elements; a suffix such as _B16 fixes their width", dists),
        Attr("post_update", bool, False, "Access at the cursor, then advance it"),
        Attr("data_copy_mode", str, "NORM", "Whether to move eight strided 32-byte blocks", ("NORM", BLOCK_COPY)),
        Attr("block_stride", int, 0, "In block mode, the distance between blocks, in blocks"),
        Attr("repeat_stride", int, 0, "In block mode, the step of post_update, in blocks"),
    ]


def distribution(dist: str, dtype: ScalarType) -> tuple[str, ScalarType]:
    """The family that `dist` names, and the dtype of its elements for a register of `dtype`."""
    family, _, suffix = dist.partition("_B")
    widths = (_LOADS | _STORES)[family]
    width = int(suffix) // 8 if suffix else widths[0] if len(widths) == 1 else dtype.nbytes
    if family == "PACK":
        width = max(width, 2)
    if width not in widths:
        raise DeduceError(f"{dist} takes {either_of([8 * w for w in widths])}-bit lanes, got a register of {dtype}")
    return family, dtype if width == dtype.nbytes else UNSIGNED[width]


def _check_modes(moved: Type, tile: Type, offset: Type | None, mask_dists: list[str], attrs: dict[str, Any]) -> str:
    """Gives the distribution's family, or BLOCK_COPY."""
    check_access(tile, advances=attrs["post_update"])
    in_blocks = attrs["data_copy_mode"] == BLOCK_COPY
    for name in ("block_stride", "repeat_stride"):
        if not in_blocks:
            check_choice(name, attrs[name], [0], f"without data_copy_mode={BLOCK_COPY}")
        elif not 0 <= attrs[name] <= _LARGEST_STRIDE:
            raise DeduceError(f"{name} must be from 0 to {_LARGEST_STRIDE}, got {attrs[name]}")
    if isinstance(moved, MaskType):
        check_choice("data_copy_mode", attrs["data_copy_mode"], ["NORM"], "for a mask")
        check_choice("dist", attrs["dist"], mask_dists, "for a mask")
        return str(attrs["dist"])
    if not in_blocks:
        return distribution(attrs["dist"], moved.element)[0]
    check_choice("dist", attrs["dist"], ["NORM"], "in block mode")
    if attrs["post_update"] and offset is not None:
        raise DeduceError("in block mode post_update advances by repeat_stride, so operand offset must be left out")
    return BLOCK_COPY


def _check_second(name: str, second: Type | None, family: str, pairing: str) -> None:
    if (second is not None) != (family == pairing):
        problem = f"is missing: {pairing} takes two registers" if second is None else f"is only for dist={pairing}"
        raise DeduceError(f"operand {name} {problem}")


def _locate(wave: Wave, tile: Variable | Value, offset: Value | None, align: int, attrs: dict[str, Any]) -> Address:
    if not attrs["post_update"]:
        return Address(wave, tile, offset, align)
    address = Address(wave, tile, None, align)
    blocks = attrs["repeat_stride"] * BLOCK_BYTES // address.element.nbytes
    wave.advance(tile, blocks if offset is None else offset)
    return address


def _block_start(wave: Wave, dtype: ScalarType, stride: int) -> Value:
    b = wave.b
    blocks = b.mul(wave.block, stride * wave.block_threads, no_overflow=True)
    threads = b.add(blocks, wave.thread & wave.block_threads - 1, no_overflow=True)
    return b.mul(threads, wave.count(dtype), no_overflow=True)


def _mask_in_offsets_place(operands: list[Any]) -> None:
    if len(operands) == 3 and isinstance(operands[2], Value) and isinstance(operands[2].type, MaskType):
        operands.insert(2, None)


@vf_op(
    "LoadAlign",
    [
        Arg("dst", "Takes the bytes", REGISTER_OR_MASK),
        MEMORY,
        OFFSET,
        Arg("mask", "For NORM and block mode: the rest become 0 and touch no memory", MASK, optional=True),
        Arg("dst1", "For DINTLV: takes the odd elements", REGISTER, optional=True),
    ],
    _attrs(_LOADS),
    writes=("dst", "dst1"),
    reorder=_mask_in_offsets_place,
)
def load_align(dst: Type, tile: Type, offset: Type | None, mask: Type | None, dst1: Type | None, **attrs: Any) -> Type:
    """Load a register or a mask from an address aligned to 32 bytes, or to the size of a shorter load."""
    family = _check_modes(dst, tile, offset, ["NORM", "US", "DS"], attrs)
    _check_second("dst1", dst1, family, "DINTLV")
    if mask is not None and (isinstance(dst, MaskType) or family not in ("NORM", BLOCK_COPY)):
        raise DeduceError("operand mask is only for a NORM or block-mode load of a register")
    return dst


distinct(load_align, "dst", "dst1")


def _load_mask(wave: Wave, address: Address, dist: str) -> Content:
    positions = {"NORM": range(wave.size), "US": [i // 2 for i in range(wave.size)], "DS": range(0, 2 * wave.size, 2)}
    b, span = wave.b, {"NORM": wave.size, "US": wave.size // 2, "DS": 2 * wave.size}[dist]
    first, nbytes = wave.thread * span, max(span // 8, 1)
    word = b.cast(wave.view(address.load(first >> 3, U8, nbytes), UNSIGNED[nbytes]), I32)
    return Content(wave.bits_of(word >> (first & 7), positions[dist]))


def _load_spread(wave: Wave, address: Address, family: str, dtype: ScalarType) -> Value:
    """A load that reads fewer elements than the register has lanes."""
    b, thread, count = wave.b, wave.thread, wave.count(dtype)
    if family in ("BRC", "E2B"):
        return wave.splat(address.load(b.const(0, I32) if family == "BRC" else wave.block, dtype, 1))
    if family == "BLK":
        return address.load(_block_start(wave, dtype, 0), dtype, count)
    if family == "US":
        return wave.pick(address.load_dense(dtype, count // 2), [lane // 2 for lane in range(count)])
    if count == 1:
        return b.select(b.cmp_eq(thread & 1, 0), address.load(thread >> 1, dtype, 1), 0)
    step = 4 if family == "UNPK4" else 2
    return wave.spaced(address.load_dense(dtype, count // step), 0, step)


@lowering(load_align)
def _(wave: Wave, dst: Variable, tile: Any, offset: Any, mask: Any, dst1: Variable | None, **attrs: Any) -> None:
    dist = attrs["dist"]
    if dst.is_mask:
        dst.content = _load_mask(wave, _locate(wave, tile, offset, 16 if dist == "US" else BLOCK_BYTES, attrs), dist)
        return
    family, dtype = distribution(dist, dst.dtype)
    align = {"BRC": dtype.nbytes, "E2B": BLOCKS * dtype.nbytes}.get(family, BLOCK_BYTES)
    address, count = _locate(wave, tile, offset, align, attrs), wave.count(dtype)
    if attrs["data_copy_mode"] == BLOCK_COPY:
        start = _block_start(wave, dtype, attrs["block_stride"])
        wave.write(dst, address.load(start, dtype, count, (any_in_block(wave, wave.bits(mask)),)))
    elif family == "NORM":
        wave.write(dst, address.load_dense(dtype, count, wave.active(mask, dtype)))
    elif family in ("DS", "DINTLV"):
        pairs = address.load_dense(dtype, 2 * count)
        for parity, register in enumerate([dst] if dst1 is None else [dst, dst1]):
            wave.write(register, wave.strided(pairs, parity, 2))
    else:
        wave.write(dst, _load_spread(wave, address, family, dtype))


@vf_op(
    "StoreAlign",
    [
        Arg("src", "The bytes to store", REGISTER_OR_MASK),
        Arg("mask", "The active lanes; ignored, and may be None, for a mask and FIRST_ELEMENT", MASK, optional=True),
        MEMORY,
        OFFSET,
        Arg("src1", "For INTLV: gives the odd elements", REGISTER, optional=True),
    ],
    _attrs(_STORES),
    writes=("tile",),
)
def store_align(src: Type, mask: Type | None, tile: Type, offset: Any, src1: Type | None, **attrs: Any) -> None:
    """Store a mask, or a register's active lanes, at an address aligned as for LoadAlign."""
    family = _check_modes(src, tile, offset, ["NORM", "PACK"], attrs)
    _check_second("src1", src1, family, "INTLV")
    if mask is None and not isinstance(src, MaskType) and family != "FIRST_ELEMENT":
        raise DeduceError("operand mask is missing")


def store_mask(wave: Wave, address: Address, bits: tuple[Condition, ...]) -> None:
    b, thread, sharing = wave.b, wave.thread, 8 // len(bits)
    own = functools.reduce(operator.or_, [b.cast(wave.as_value(bit), I32) << i for i, bit in enumerate(bits)])
    byte = wave.reduce(own << (thread & sharing - 1) * len(bits), "sum", sharing)
    address.store(thread >> sharing.bit_length() - 1, b.cast(byte, U8), (b.cmp_eq(thread & sharing - 1, 0),))


def _stores_block(wave: Wave, mask: Variable, stride: int) -> Condition:
    """Whether this thread's block is stored. Of blocks that share an address, only the last active one is."""
    b, bits = wave.b, wave.bits(mask)
    active = any_in_block(wave, bits)
    if stride:
        return active
    votes = b.lshr(wave.ballot(any_of(bits)), b.cast(wave.thread & -wave.block_threads, I64))
    return both(active, b.cmp_eq(b.lshr(votes, wave.block_threads), 0))


@lowering(store_align)
def _(wave: Wave, src: Variable, mask: Any, tile: Any, offset: Any, src1: Variable | None, **attrs: Any) -> None:
    b, dist = wave.b, attrs["dist"]
    if src.is_mask:
        step = 2 if dist == "PACK" else 1
        store_mask(wave, _locate(wave, tile, offset, BLOCK_BYTES // step, attrs), wave.bits(src)[::step])
        return
    family, dtype = distribution(dist, src.dtype)
    address = _locate(wave, tile, offset, dtype.nbytes if family == "FIRST_ELEMENT" else BLOCK_BYTES, attrs)
    if attrs["data_copy_mode"] == BLOCK_COPY:
        stride = attrs["block_stride"]
        address.store(_block_start(wave, dtype, stride), wave.read(src), (_stores_block(wave, mask, stride),))
        return
    if family == "FIRST_ELEMENT":
        first, known = wave.split(wave.view(wave.read(src), dtype))[0], src.content.lowest
        value = known if known is not None and known.type is dtype else first
        address.store(b.const(0, I32), value, (b.cmp_eq(wave.thread, 0),))
        return
    active = wave.active(mask, dtype)
    share = wave.view(wave.read(src, active), dtype)
    if src1 is not None:
        share = wave.zipped(share, wave.view(wave.read(src1, active), dtype))
    elif family != "NORM":
        slot = U8 if family == "PACK4" else UNSIGNED[dtype.nbytes // 2]
        share = b.cast(wave.view(share, UNSIGNED[dtype.nbytes]), slot)
    address.store_dense(share, active)

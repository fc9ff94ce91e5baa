"""Vf's loads and stores."""

from __future__ import annotations

from typing import Any

from pyir.frontend.kernel.array import Array
from pyir.frontend.pypto.emit import assigned, call, emit, require_default, retyped
from pyir.frontend.pypto.enums import DataCopyMode, LoadDist, MemBarMode, StoreDist
from pyir.frontend.pypto.registers import Register, as_register
from pyir.frontend.pypto.scope import current, named, special
from pyir.frontend.pypto.tiles import AddressRegister, Index, Tile, as_tile
from pyir.ir import F32, I8, I16, U8, U16, U64, ScalarType, UsageError, Value
from pyir.ops.vf.aligned import BLOCK_COPY
from pyir.ops.vf.types import lane_dtype

Memory = Tile | Array | Value
Offset = Index | AddressRegister | list[Index] | tuple[Index, Index]


def _copy_mode(mode: DataCopyMode | None) -> object:
    """Aligned accesses know their block mode by both names."""
    return BLOCK_COPY if named(mode) == "DATA_BLOCK_LOAD" else named(mode)


def _place(tile: Tile, offset: object, *, post_update: bool) -> tuple[Value, Index | None]:
    """The operands tile and offset of an aligned access."""
    elements = tile.elements(offset)
    return (tile.cursor(), elements) if post_update else (tile.memory, tile.offset(elements))


def _strided(tile: Tile, stride: Index | None) -> Value:
    return tile.fixed() if stride is None else tile.cursor()


def _indices_for(tile: Tile, index: Register) -> Register:
    """64-bit elements may go by the first half of a register of 32-bit indices."""
    if (tile.dtype.bits, as_register(index).dtype.bits) != (64, 32):
        return index
    emit("Unpack", index, wide := Register.declared(U64))
    return wide


class MemoryCalls:
    @staticmethod
    @call("LoadAlign")
    def load_align(
        tile: Memory,
        offset: Offset | Register | None = None,
        /,
        *,
        dtype: ScalarType | None = None,
        dist: LoadDist | None = None,
        data_copy_mode: DataCopyMode | None = None,
        block_stride: int | None = None,
        repeat_stride: int | None = None,
        post_update: bool = False,
    ) -> Any:
        """A register, two for DINTLV, or a mask if the assigned name holds one. A mask may stand for the offset."""
        tile, old, mask = as_tile(tile), assigned(), offset if isinstance(offset, Register) else None
        if dist is None and len(current().assigned) == 2:
            dist = LoadDist[f"DINTLV_B{min((dtype or tile.dtype).bits, 32)}"]
        first = old.alike() if old is not None and old.is_mask else retyped(tile.dtype, dtype)
        second = retyped(tile.dtype, dtype, 1) if str(named(dist)).startswith("DINTLV") else None
        place = _place(tile, offset if mask is None else None, post_update=post_update)
        blocks = {"data_copy_mode": _copy_mode(data_copy_mode), "block_stride": block_stride}
        options = {"dist": dist, "repeat_stride": repeat_stride, "post_update": post_update}
        emit("LoadAlign", first, *place, mask, second, **blocks, **options)
        return first if second is None else (first, second)

    @staticmethod
    @call("StoreAlign")
    def store_align(
        tile: Memory,
        src: Register,
        /,
        *rest: Register | Offset,
        dist: StoreDist | None = None,
        data_copy_mode: DataCopyMode | None = None,
        block_stride: int | None = None,
        repeat_stride: int | None = None,
        post_update: bool = False,
    ) -> None:
        """`rest` is a second register for INTLV, the mask, and then the offset or, in block mode, the two strides."""
        remaining, mode = list(rest), _copy_mode(data_copy_mode)

        def take(*, is_mask: bool) -> object:
            fits = remaining and isinstance(remaining[0], Register) and remaining[0].is_mask == is_mask
            return remaining.pop(0) if fits else None

        second, mask = take(is_mask=False), take(is_mask=True)
        options: dict[str, object] = {"block_stride": block_stride, "repeat_stride": repeat_stride}
        for name in options if mode == BLOCK_COPY else ():
            if remaining and options[name] is None:
                options[name] = remaining.pop(0)
        if len(remaining) > (mode != BLOCK_COPY):
            raise UsageError("Vf.store_align takes (tile, src, [src1], mask, [offset]), or two strides for the offset")
        memory, offset = _place(as_tile(tile), next(iter(remaining), None), post_update=post_update)
        options |= {"dist": dist, "data_copy_mode": mode, "post_update": post_update}
        emit("StoreAlign", src, mask, memory, offset, second, **options)

    @staticmethod
    @call("Load")
    def load(
        tile: Memory,
        stride: Index | None = None,
        /,
        *,
        dtype: ScalarType | None = None,
        post_update: bool = False,
        repeat_stride: int | None = None,
        count: int | None = None,
    ) -> Register:
        """A whole register from any element. It is a stride that advances the cursor, with or without post_update."""
        require_default("repeat_stride", repeat_stride, 0)
        require_default("count", count)
        tile = as_tile(tile)
        emit("Load", result := retyped(tile.dtype, dtype), _strided(tile, stride), stride)
        return result

    @staticmethod
    @call("Store")
    def store(
        tile: Memory,
        src: Register,
        /,
        count: Index | None = None,
        *,
        post_update: bool = False,
        repeat_stride: int | None = None,
    ) -> None:
        """The first `count` lanes, at any element. As in PyPTO, it advances the cursor even without post_update."""
        require_default("repeat_stride", repeat_stride, 0)
        tile = as_tile(tile)
        advances = post_update or tile.has_cursor
        emit("Store", src, tile.cursor() if advances else tile.fixed(), count, post_update=advances)

    @staticmethod
    @call("LoadUnalignInit")
    def load_unalign_init() -> Value:
        return current().b.vf.LoadUnalignInit()

    @staticmethod
    @call("LoadUnalignPre")
    def load_unalign_pre(staging: Value, tile: Memory, /) -> None:
        emit("LoadUnalignPre", staging, as_tile(tile).memory)

    @staticmethod
    @call("LoadUnalign")
    def load_unalign(
        staging: Value,
        tile: Memory,
        stride: Index | None = None,
        /,
        *,
        dtype: ScalarType | None = None,
        post_update: bool = False,
    ) -> Register:
        """As `load`, after `load_unalign_pre`."""
        tile = as_tile(tile)
        emit("LoadUnalign", staging, result := retyped(tile.dtype, dtype), _strided(tile, stride), stride)
        return result

    @staticmethod
    @call("UnalignRegForStore")
    def unalign_reg_for_store() -> Value:
        return current().b.vf.UnalignRegForStore()

    @staticmethod
    @call("StoreUnalign")
    def store_unalign(
        tile: Memory, src: Register, staging: Value, count: Index | None = None, /, *, post_update: bool = False
    ) -> None:
        """Append `count` lanes. Without a count, append a mask, or what was last squeezed at AR, and always advance."""
        tile = as_tile(tile)
        if count is None and not as_register(src).is_mask:
            emit("StoreUnalign", src, staging, tile.fixed(), None, special())
            return
        advances = post_update or count is None
        place = tile.cursor() if advances or tile.has_cursor else tile.fixed()
        emit("StoreUnalign", src, staging, place, count, post_update=advances)

    @staticmethod
    @call("StoreUnalignPost")
    def store_unalign_post(
        tile: Memory, staging: Value, stride: Index | None = None, /, *, post_update: bool = False
    ) -> None:
        step = stride if post_update else None
        emit("StoreUnalignPost", staging, _strided(as_tile(tile), step), step)

    @staticmethod
    @call("Gather")
    def gather(
        src: Memory | Register,
        index: Register,
        mask: Register | None = None,
        /,
        *,
        dtype: ScalarType | None = None,
        data_copy_mode: DataCopyMode | None = None,
    ) -> Register:
        if isinstance(src, Register):
            emit("Gather", src, index, result := src.alike(), mask, data_copy_mode=data_copy_mode)
            require_default("dtype", dtype, src.dtype)
            return result
        tile = as_tile(src)
        if named(data_copy_mode) == "DATA_BLOCK_LOAD":
            result = retyped(tile.dtype, dtype)
        else:
            result, index = retyped({I8: I16, U8: U16}.get(tile.dtype, tile.dtype), dtype), _indices_for(tile, index)
        emit("Gather", None, index, result, mask, tile.fixed(), data_copy_mode=data_copy_mode)
        return result

    @staticmethod
    @call("Scatter")
    def scatter(tile: Memory, src: Register, index: Register, mask: Register, /) -> None:
        tile = as_tile(tile)
        emit("Scatter", src, _indices_for(tile, index), mask, tile.fixed())

    @staticmethod
    @call("CreateAddrReg")
    def create_addr_reg(*terms: Index, dtype: ScalarType | None = None) -> AddressRegister:
        """An offset for aligned accesses, in elements of `dtype`: the sum of each index times its stride."""
        return AddressRegister(emit("CreateAddrReg", *terms), lane_dtype(dtype or F32))

    @staticmethod
    @call("MemBar")
    def mem_bar(*, mode: MemBarMode | None = None) -> None:
        emit("MemBar", mode=mode)

    @staticmethod
    @call("ClearSpr")
    def clear_spr() -> None:
        emit("ClearSpr", special())

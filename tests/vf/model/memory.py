"""Tiles, cursors, loads and stores. A tile's first byte counts as 32-byte aligned."""

import numpy as np

from .elements import INTS, LONGS, UNSIGNED_OF_WIDTH, as_dtype, require, require_one_of
from .registers import BLOCK_BYTES, BLOCKS, REGISTER_BYTES, Mask, Register, active_lanes, common_dtype

MEMBAR_MODES = (
    *("VST_VLD", "VLD_VST", "VST_VST", "VST_LD", "VST_ST", "VLD_ST", "ST_VLD", "ST_VST", "LD_VST"),
    *("VV_ALL", "VS_ALL", "SV_ALL"),
)


class Tile:
    """A copy of an array's bytes, counted in elements of dtype (by default the array's)."""

    def __init__(self, array, dtype=None):
        array = np.array(array, order="C")
        self.dtype = as_dtype(array.dtype if dtype is None else dtype)
        self.bytes = array.reshape(-1).view(np.uint8)
        self.columns = array.shape[-1] * array.itemsize // self.dtype.itemsize

    @property
    def elements(self):
        return self.bytes.view(self.dtype)

    def __add__(self, offset):
        return Address(self, 0) + offset

    def __getitem__(self, row_and_column):
        row, column = row_and_column
        return self + (row * self.columns + column)


class Address:
    """A fixed place in a tile: `tile + n` or `tile[row, column]`."""

    def __init__(self, tile, byte):
        self.tile = tile
        self.byte = byte

    def __add__(self, offset):
        return Address(self.tile, self.byte + int(offset) * self.tile.dtype.itemsize)

    def require_aligned(self, alignment):
        require(self.byte % alignment == 0, f"byte {self.byte} is not {alignment}-byte aligned")
        return self

    def _positions(self, starts, size):
        positions = self.byte + np.asarray(starts, np.int64)[..., None] + np.arange(size)
        require(((positions >= 0) & (positions < len(self.tile.bytes))).all(), "an access is out of range")
        return positions

    def read(self, size, starts=0):
        """size bytes from here, or a row of as many from each of several byte offsets."""
        return self.tile.bytes[self._positions(starts, size)]

    def write(self, rows, starts):
        # Choice: where rows overlap (duplicate indices, block_stride 0), the highest lane or block wins.
        for positions, row in zip(self._positions(starts, rows.shape[1]), rows, strict=True):
            self.tile.bytes[positions] = row


class Cursor(Address):
    """An address that post_update advances."""

    def __init__(self, tile, offset=0):
        start = tile + offset
        super().__init__(start.tile, start.byte)

    @property
    def offset(self):
        return self.byte // self.tile.dtype.itemsize


def advance(cursor, elements=0, byte_count=0):
    # Choice: there are no hidden cursors, so a bare tile cannot be advanced.
    require(isinstance(cursor, Cursor), "only a Cursor can be advanced")
    cursor.byte = (cursor + elements).byte + int(byte_count)


def _dists(widths_of_family):
    """Each spelling's family, and the element width in bytes that it fixes, if any."""
    dists = {}
    for family, widths in widths_of_family.items():
        dists[family] = (family, widths[0] if len(widths) == 1 else None)
        dists |= {f"{family}_B{8 * width}": (family, width) for width in widths}
    return dists


def _family_and_width(dist, dists, widths_of_family, register_width):
    require_one_of("dist", dist, dists)
    family, fixed_width = dists[dist]
    width = fixed_width or register_width
    require_one_of(f"{family}'s element width", 4 if width == 8 else width, widths_of_family[family])
    return family, width


_ANY = (1, 2, 4)
# Choice: UNPK4 and PACK4 have one width each, which holds whatever the register's dtype.
LOAD_WIDTHS = {"NORM": _ANY, "BRC": _ANY, "US": (1, 2), "DS": (1, 2), "UNPK": _ANY, "UNPK4": (1,)}
LOAD_WIDTHS |= {"BLK": _ANY, "E2B": (2, 4), "DINTLV": _ANY}
STORE_WIDTHS = {"NORM": _ANY, "FIRST_ELEMENT": _ANY, "PACK": (2, 4), "PACK4": (4,), "INTLV": _ANY}
LOAD_DISTS = _dists(LOAD_WIDTHS)
STORE_DISTS = _dists(STORE_WIDTHS)


def _spread(elements, step):
    lanes = np.zeros(step * len(elements), elements.dtype)
    lanes[::step] = elements
    return lanes


# For each family: the elements it reads given the lane count, and the lanes that it makes of them.
_LOADS = {
    "BRC": (lambda lanes: 1, lambda m, lanes: np.repeat(m, lanes)),
    "US": (lambda lanes: lanes // 2, lambda m, lanes: np.repeat(m, 2)),
    "DS": (lambda lanes: lanes * 2, lambda m, lanes: m[::2]),
    "UNPK": (lambda lanes: lanes // 2, lambda m, lanes: _spread(m, 2)),
    "UNPK4": (lambda lanes: lanes // 4, lambda m, lanes: _spread(m, 4)),
    "BLK": (lambda lanes: lanes // BLOCKS, lambda m, lanes: np.tile(m, BLOCKS)),
    "E2B": (lambda lanes: BLOCKS, lambda m, lanes: np.repeat(m, lanes // BLOCKS)),
    "DINTLV": (lambda lanes: lanes * 2, lambda m, lanes: m[::2]),
}
# For each dist: the bytes it reads, and the mask bits that it makes of their bits.
MASK_LOADS = {
    "NORM": (32, lambda bits: bits),
    "US": (16, lambda bits: np.repeat(bits, 2)),
    "DS": (64, lambda bits: bits[::2]),
}
MASK_STORES = {"NORM": lambda bits: bits, "PACK": lambda bits: bits[::2]}


def _load_rows(address, starts, active, size):
    """A row of bytes for each start. Inactive rows are 0 and touch no memory."""
    rows = np.zeros((len(starts), size), np.uint8)
    rows[active] = address.read(size, starts[active])
    return rows


def _load_vector(dst, address, mask, dst1, dist):
    family, width = _family_and_width(dist, LOAD_DISTS, LOAD_WIDTHS, dst.width)
    require((dst1 is not None) == (family == "DINTLV"), "dst1 and DINTLV go together")
    require(dst1 is not dst, "the destinations must differ")
    lane_count = REGISTER_BYTES // width
    if family == "NORM":
        address.require_aligned(BLOCK_BYTES)
        dst.assign(_load_rows(address, width * np.arange(lane_count), active_lanes(mask, width), width))
        return
    require(mask is None, "only a NORM load takes a mask")
    count, arrange = _LOADS[family]
    size = count(lane_count) * width
    # A load shorter than a block is aligned to its own size.
    elements = address.require_aligned(min(size, BLOCK_BYTES)).read(size).view(UNSIGNED_OF_WIDTH[width])
    dst.assign(arrange(elements, lane_count))
    if dst1 is not None:
        dst1.assign(elements[1::2])


def _load_mask(dst, address, dist):
    require_one_of("a mask's dist", dist, MASK_LOADS)
    size, arrange = MASK_LOADS[dist]
    packed = address.require_aligned(min(size, BLOCK_BYTES)).read(size)
    dst.assign(arrange(np.unpackbits(packed, bitorder="little")))


def _store_vector(src, mask, address, src1, dist):
    # Choice: PACK reads an 8-bit source as 16-bit lanes.
    src_width = max(src.width, 2) if dist == "PACK" else src.width
    family, width = _family_and_width(dist, STORE_DISTS, STORE_WIDTHS, src_width)
    require((src1 is not None) == (family == "INTLV"), "src1 and INTLV go together")
    rows = src.bytes.reshape(-1, width)
    if family == "FIRST_ELEMENT":
        address.require_aligned(width).write(rows[:1], [0])
        return
    if family == "INTLV":
        # Choice: mask lane i governs the pair src[i], src1[i].
        rows = np.hstack([rows, src1.bytes.reshape(-1, width)])
    slot = {"PACK": width // 2, "PACK4": 1}.get(family, rows.shape[1])
    active = np.flatnonzero(mask.active(width))
    # Choice: inactive lanes may lie beyond the tile.
    address.require_aligned(BLOCK_BYTES).write(rows[active, :slot], slot * active)


def _store_mask(src, address, dist):
    require_one_of("a mask's dist", dist, MASK_STORES)
    packed = np.packbits(MASK_STORES[dist](src.bits), bitorder="little")
    # Choice: PACK needs 16-byte alignment only, like the US load that undoes it.
    address.require_aligned(len(packed)).write(packed[None], [0])


def _is_block_mode(data_copy_mode, register, dist, second_register):
    require_one_of("data_copy_mode", data_copy_mode, (None, "NORM", "DATA_BLOCK_COPY"))
    if data_copy_mode != "DATA_BLOCK_COPY":
        return False
    is_plain = isinstance(register, Register) and dist == "NORM" and second_register is None
    require(is_plain, "block mode moves one vector register, with no dist")
    return True


def _block_starts_and_active(mask, block_stride):
    starts = BLOCK_BYTES * int(block_stride) * np.arange(BLOCKS)
    return starts, active_lanes(mask, 1).reshape(BLOCKS, BLOCK_BYTES).any(axis=1)


def _locate(tile, offset, post_update, block_mode, repeat_stride):
    """The address of an aligned access. With post_update it also advances the cursor."""
    if not post_update:
        # Choice: without post_update a cursor is a plain base: the offset adds to it and it stays put.
        return tile + (offset or 0)
    address = tile + 0
    if block_mode:
        # Choice: with repeat_stride as the step, an offset has no meaning and is refused.
        require(not offset, "block mode with post_update takes no offset")
        advance(tile, byte_count=BLOCK_BYTES * int(repeat_stride))
    else:
        advance(tile, offset or 0)
    return address


def LoadAlign(
    dst,
    tile,
    offset=None,
    mask=None,
    dst1=None,
    *,
    dist="NORM",
    post_update=False,
    data_copy_mode=None,
    block_stride=0,
    repeat_stride=0,
):
    if isinstance(offset, Mask):
        offset, mask = None, offset
    block_mode = _is_block_mode(data_copy_mode, dst, dist, dst1)
    address = _locate(tile, offset, post_update, block_mode, repeat_stride)
    if block_mode:
        starts, active = _block_starts_and_active(mask, block_stride)
        dst.assign(_load_rows(address.require_aligned(BLOCK_BYTES), starts, active, BLOCK_BYTES))
    elif isinstance(dst, Mask):
        require(mask is None and dst1 is None, "a mask load takes no mask and no dst1")
        _load_mask(dst, address, dist)
    else:
        _load_vector(dst, address, mask, dst1, dist)
    return dst


def StoreAlign(
    src,
    mask,
    tile,
    offset=None,
    src1=None,
    *,
    dist="NORM",
    post_update=False,
    data_copy_mode=None,
    block_stride=0,
    repeat_stride=0,
):
    """When src is a mask, the mask operand is ignored and may be None."""
    block_mode = _is_block_mode(data_copy_mode, src, dist, src1)
    address = _locate(tile, offset, post_update, block_mode, repeat_stride)
    if block_mode:
        starts, active = _block_starts_and_active(mask, block_stride)
        address.require_aligned(BLOCK_BYTES).write(src.bytes.reshape(BLOCKS, -1)[active], starts[active])
    elif isinstance(src, Mask):
        _store_mask(src, address, dist)
    else:
        _store_vector(src, mask, address, src1, dist)


def MemBar(mode="VST_VLD"):
    require_one_of("mode", mode, MEMBAR_MODES)


def _indices(index, width):
    require(index.dtype in INTS + LONGS and index.width == width, f"indices must be {8 * width}-bit integers")
    # Choice: indices are unsigned, whatever their register's dtype.
    return index.unsigned().astype(np.int64)


def _gather_lanes(src, index, dst, mask=None):
    common_dtype(src, dst)
    lanes = src.unsigned()[_indices(index, dst.width) % dst.lane_count]
    return dst.assign_active(lanes, active_lanes(mask, dst.width))


def _gather_elements(index, dst, mask, tile):
    address = (tile + 0).require_aligned(BLOCK_BYTES)
    size = address.tile.dtype.itemsize
    require(dst.width == max(size, 2), "dst must be as wide as the tile's elements, and at least 16 bits")
    width = 4 if (size, index.width) == (2, 4) else dst.width
    rows = _load_rows(address, size * _indices(index, width), mask.active(width), size)
    return dst.assign(np.pad(rows, ((0, 0), (0, width - size))))


def _gather_blocks(index, dst, mask, tile):
    starts = _indices(index, 4)[:BLOCKS]
    # Choice: the mask zeroes single lanes, and a block with no active lane is not read.
    active = mask.active(dst.width)
    is_read = active.reshape(BLOCKS, -1).any(axis=1)
    require((starts[is_read] % BLOCK_BYTES == 0).all(), "a block's offset is not 32-byte aligned")
    blocks = _load_rows((tile + 0).require_aligned(BLOCK_BYTES), starts, is_read, BLOCK_BYTES)
    return dst.assign_active(blocks.reshape(-1), active)


def Gather(*operands, data_copy_mode=None):
    """From memory: (index, dst, mask, tile). From a register: (src, index, dst, [mask])."""
    require_one_of("data_copy_mode", data_copy_mode, (None, "NORM", "DATA_BLOCK_LOAD"))
    from_memory = isinstance(operands[-1], Tile | Address)
    if data_copy_mode == "DATA_BLOCK_LOAD":
        require(from_memory, "DATA_BLOCK_LOAD gathers from memory")
        return _gather_blocks(*operands)
    return _gather_elements(*operands) if from_memory else _gather_lanes(*operands)


def Scatter(src, index, mask, tile):
    address = (tile + 0).require_aligned(BLOCK_BYTES)
    require(src.width == address.tile.dtype.itemsize, "src must be as wide as the tile's elements")
    # Choice: for 8-bit data, 16-bit lane i of the index and of the mask goes with src[2i].
    width = max(src.width, 2)
    active = mask.active(width)
    address.write(src.bytes.reshape(-1, width)[active, : src.width], src.width * _indices(index, width)[active])

"""Loads and stores at any element, and their staging registers."""

import numpy as np

from .elements import require
from .memory import Address, advance
from .registers import BLOCK_BYTES, REGISTER_BYTES, Mask


class LoadStaging:
    def __init__(self):
        self.primed_tile = None


class StoreStaging:
    def __init__(self):
        self.start = None
        self.waiting = np.zeros(0, np.uint8)


def _first_lanes(src, count):
    count = src.lane_count if count is None else int(count)
    # Choice: a count beyond the register is an error, not clamped.
    require(0 <= count <= src.lane_count, f"cannot store {count} of {src.lane_count} lanes")
    return src.bytes[: count * src.width]


def Load(dst, tile, stride=None):
    dst.assign((tile + 0).read(REGISTER_BYTES))
    if stride is not None:
        # Choice: strides count the tile's elements, like every other offset.
        advance(tile, stride)
    return dst


def Store(src, tile, count=None, *, post_update=False):
    data = _first_lanes(src, count)
    (tile + 0).write(data[None], [0])
    if post_update:
        advance(tile, byte_count=len(data))


def LoadUnalignInit():
    return LoadStaging()


def LoadUnalignPre(staging, tile):
    staging.primed_tile = (tile + 0).tile


def LoadUnalign(staging, dst, tile, stride=None):
    # Choice: priming is required but caches nothing, so a load sees memory as it is now.
    require(staging.primed_tile is (tile + 0).tile, "the staging register is not primed for this tile")
    return Load(dst, tile, stride)


def UnalignRegForStore():
    return StoreStaging()


def StoreUnalign(src, staging, tile, count=None, spr=None, *, post_update=True):
    """Writes up to the last block boundary reached."""
    start = tile + 0
    if spr is not None:
        start, data = Address(start.tile, start.byte + spr.offset), src.bytes[: spr.squeezed]
        spr.offset += spr.squeezed * post_update
    else:
        width = start.tile.dtype.itemsize
        data = np.packbits(src.active(width), bitorder="little") if isinstance(src, Mask) else _first_lanes(src, count)
        if post_update:
            advance(tile, byte_count=len(data))
    if len(staging.waiting):
        # Choice: leaving a run of appends without a flush is an error.
        follows = staging.start.tile is start.tile and staging.start.byte + len(staging.waiting) == start.byte
        require(follows, "the staging register holds bytes for another address")
        start, data = staging.start, np.concatenate([staging.waiting, data])
    ready = max(len(data) - (start.byte + len(data)) % BLOCK_BYTES, 0)
    start.write(data[None, :ready], [0])
    staging.start, staging.waiting = Address(start.tile, start.byte + ready), data[ready:]


def StoreUnalignPost(staging, tile, stride=0, *, post_update=True):
    if len(staging.waiting):
        require(staging.start.tile is (tile + 0).tile, "the staging register holds bytes for another tile")
        staging.start.write(staging.waiting[None], [0])
        staging.waiting = staging.waiting[:0]
    # Choice: the last operand only moves the cursor on, in elements. The flush is always whole.
    if stride and post_update:
        advance(tile, stride)

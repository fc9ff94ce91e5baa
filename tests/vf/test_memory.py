"""Loads and stores against the model."""

import itertools

import pytest

from pyir import F16, F32, I8, I16, I32, U8, U16, U32
from tests.vf import model
from tests.vf.harness import DTYPES, check, lanes

# Each register dtype with a tile of its own dtype, and some with narrower and wider tiles.
PAIRS = [*zip(DTYPES, DTYPES, strict=True), (F32, U8), (U8, F32), (F16, I8), (I16, U32)]
INDEX_OF = {1: U8, 2: U16, 4: U32}


def widths(dists, widths_of_family, family):
    """Each spelling of a family with each register and tile that it suits, and its element width."""
    for (dist, (own, fixed)), (dtype, tile) in itertools.product(dists.items(), PAIRS):
        width = fixed or max(dtype.nbytes, 2 if family == "PACK" else 1)
        is_telling = dist == family or dtype in (U8, F32)
        if own == family and width in widths_of_family[family] and is_telling:
            yield dist, dtype, tile, width


def aligned(io, alignment, tile):
    return io.count(0, 7) * max(alignment // tile.nbytes, 1)


@pytest.mark.parametrize("family", model.LOAD_WIDTHS)
def test_load_distributions(each_wave_size, family):
    def program(vf, io):
        for dist, dtype, tile, width in widths(model.LOAD_DISTS, model.LOAD_WIDTHS, family):
            label = f"{dist} {dtype} from {tile}"
            offset = aligned(io, {"BRC": width, "E2B": 8 * width}.get(family, 32), tile)
            dst, second = vf.RegTensor(dtype=dtype), vf.RegTensor(dtype=dtype) if family == "DINTLV" else None
            io.emit(label, vf.LoadAlign(dst, io.tile(tile), offset, None, second, dist=dist))
            if second is not None:
                io.emit(f"{label} second", second)
            if family == "NORM":
                io.emit(f"{label} masked", vf.LoadAlign(dst, io.tile(tile), offset, io.mask(), dist=dist))

    check(each_wave_size, program)


@pytest.mark.parametrize("family", model.STORE_WIDTHS)
def test_store_distributions(each_wave_size, family):
    def program(vf, io):
        for dist, dtype, tile, width in widths(model.STORE_DISTS, model.STORE_WIDTHS, family):
            offset = aligned(io, width if family == "FIRST_ELEMENT" else 32, tile)
            x, second = io.register(dtype), io.register(dtype, 1) if family == "INTLV" else None
            for mask in (io.mask(), vf.CreateMask(dtype=U8)):
                vf.StoreAlign(x, mask, io.output(f"{dist} {dtype} to {tile}", tile), offset, second, dist=dist)

    check(each_wave_size, program)


def test_masks_in_memory(each_wave_size):
    def program(vf, io):
        for tile in (U8, I16, F32):
            for dist, (size, _) in model.MASK_LOADS.items():
                mask = vf.LoadAlign(vf.MaskReg(), io.tile(tile), aligned(io, min(size, 32), tile), dist=dist)
                io.emit(f"{dist} from {tile}", vf.Duplicate(vf.RegTensor(dtype=U8), 1, mask))
            compared = vf.Lt(io.register(I8), vf.MaskReg(), vf.CreateMask(dtype=I8), 0)
            for dist, size in (("NORM", 32), ("PACK", 16)):
                vf.StoreAlign(compared, None, io.output(f"{dist} to {tile}", tile), aligned(io, size, tile), dist=dist)

    check(each_wave_size, program)


def test_block_mode(each_wave_size):
    def program(vf, io):
        for (dtype, tile), stride in itertools.product(PAIRS[8:12], (0, 1, 3)):
            label, mode = f"{dtype} {tile} {stride}", {"data_copy_mode": "DATA_BLOCK_COPY", "block_stride": stride}
            for mask in (io.mask(), vf.CreateMask(dtype=dtype)):
                io.emit(f"load {label}", vf.LoadAlign(vf.RegTensor(dtype=dtype), io.tile(tile), mask, **mode))
                vf.StoreAlign(io.register(dtype), mask, io.output(f"store {label}", tile), 64 // tile.nbytes, **mode)

    check(each_wave_size, program)


def test_post_update(each_wave_size):
    def program(vf, io):
        blocks = {"data_copy_mode": "DATA_BLOCK_COPY", "block_stride": 3, "repeat_stride": 1, "post_update": True}
        for dtype in (U8, F16, F32):
            x, mask, source = vf.RegTensor(dtype=dtype), io.mask(), io.tile(dtype)
            rows, columns = io.output(f"{dtype} rows", dtype), io.output(f"{dtype} columns", dtype)

            def trip(index, x=x, mask=mask, source=source, rows=rows, columns=columns, dtype=dtype):
                vf.LoadAlign(x, source, 96 // dtype.nbytes, post_update=True)
                vf.StoreAlign(x, mask, rows, lanes(dtype), post_update=True)
                vf.StoreAlign(x, mask, columns, **blocks)

            io.repeat(io.count(0, 3), trip)
            io.emit(f"{dtype} at the cursor", vf.LoadAlign(x, source, 32))
            io.emit(f"{dtype} at a copy", vf.LoadAlign(x, vf.Cursor(source, 32), mask, **blocks | {"block_stride": 1}))
            io.emit(f"{dtype} unmoved", vf.LoadAlign(x, source))

    check(each_wave_size, program, 3)


def masked_to(vf, io, dtype, pattern):
    """Random lanes with only the bits of `pattern`."""
    index = io.register(dtype, 3)
    return vf.And(index, vf.Duplicate(vf.RegTensor(dtype=dtype), pattern), index, vf.CreateMask(dtype=dtype))


def test_gather(each_wave_size):
    def program(vf, io):
        mask = io.mask()
        for dtype in DTYPES:
            x, index, dst = io.register(dtype), io.register(INDEX_OF[dtype.nbytes], 1), vf.RegTensor(dtype=dtype)
            io.emit(f"{dtype} lanes", vf.Gather(x, index, dst))
            io.emit(f"{dtype} masked lanes", vf.Gather(x, index, dst, mask))
            offsets = masked_to(vf, io, I32, 0x3E0)
            io.emit(f"{dtype} blocks", vf.Gather(offsets, dst, mask, io.tile(dtype), data_copy_mode="DATA_BLOCK_LOAD"))
            index = masked_to(vf, io, I32 if dtype.bits == 32 else U16, 4 * lanes(dtype) - 1)
            wide = dst if dtype.bits > 8 else vf.RegTensor(dtype=I16)
            io.emit(f"{dtype} elements", vf.Gather(index, wide, mask, io.tile(dtype)))

    check(each_wave_size, program)


def test_scatter(each_wave_size):
    def program(vf, io):
        for dtype in DTYPES:
            index_type = U32 if dtype.bits == 32 else I16
            every = vf.CreateMask(dtype=U8)
            index = vf.Arange(vf.RegTensor(dtype=index_type), io.count(0, 9), order="DECREASE_ORDER")
            vf.Scatter(io.register(dtype), vf.Muls(index, index, every, 3), io.mask(), io.output(f"{dtype}", dtype))
            # Any of several lanes may win an element, so here they all carry one value.
            same = vf.Duplicate(vf.RegTensor(dtype=dtype), 7)
            vf.Scatter(same, masked_to(vf, io, index_type, 31), io.mask(), io.output(f"{dtype} repeats", dtype))

    check(each_wave_size, program)


def test_unaligned_loads(each_wave_size):
    def program(vf, io):
        for dtype, tile in PAIRS:
            x, cursor = vf.RegTensor(dtype=dtype), vf.Cursor(io.tile(tile), io.count(0, 40))
            io.emit(f"Load {dtype} from {tile}", vf.Load(x, cursor))
            io.emit(f"Load {dtype} from {tile}, advancing", vf.Load(x, cursor, 3))
            staging = vf.LoadUnalignInit()
            vf.LoadUnalignPre(staging, cursor)
            for stride in (io.count(0, 40, 1), None):
                io.emit(f"LoadUnalign {dtype} from {tile}", vf.LoadUnalign(staging, x, cursor, stride))

    check(each_wave_size, program)


def test_unaligned_stores(each_wave_size):
    def program(vf, io):
        for dtype, tile in PAIRS:
            x, count = io.register(dtype), io.count(0, lanes(dtype))
            vf.Store(x, vf.Cursor(io.output(f"Store {dtype} to {tile}", tile), io.count(0, 40, 1)))
            vf.Store(x, vf.Cursor(io.output(f"Store some {dtype} to {tile}", tile), 1), count)
            if dtype.bits < tile.bits:
                continue
            cursor, staging = vf.Cursor(io.output(f"append {dtype} to {tile}", tile), 3), vf.UnalignRegForStore()
            vf.Store(x, cursor, 2, post_update=True)
            for appended in (count, 0, 5):
                vf.StoreUnalign(x, staging, cursor, appended)
            vf.StoreUnalignPost(staging, cursor, 2)
            vf.StoreUnalign(x, staging, cursor, 1, post_update=False)
            vf.StoreUnalignPost(staging, cursor)

    check(each_wave_size, program)


def test_every_mem_bar_mode_lets_lanes_see_each_others_stores(each_wave_size):
    def program(vf, io):
        x, every, scratch = io.register(I32), vf.CreateMask(), io.output("scratch", I32)
        for mode in model.MEMBAR_MODES:
            vf.StoreAlign(x, every, scratch)
            vf.MemBar(mode=mode)
            vf.Load(x, vf.Cursor(scratch, 3))
            vf.MemBar(mode=mode)
        io.emit("shifted", x)

    check(each_wave_size, program, 1)

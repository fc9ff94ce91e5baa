"""Copies into LDS that pass no register, and that go on while the block works.

The pass `tile-pipeline` and the row kernels write these ops. Whoever starts a copy orders it: no barrier is placed for
its buffer, and it must be waited for before the buffer's last use.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyir.index.layout import Point, bits_below
from pyir.index.swizzle import WIDEST_ACCESS, Swizzle, xor_of
from pyir.ir import I1, I32, I64, DeduceError, MemoryType, SmemType, Trait, Type, Value
from pyir.ops.reduce import LDS
from pyir.ops.tile.define import define
from pyir.ops.tile.group import check_panels, panels_of
from pyir.ops.tile.indexed import INDICES, RUN, places_of
from pyir.ops.tile.lds import SWIZZLE
from pyir.ops.tile.memory import WINDOW
from pyir.ops.tile.registers import Held, Registers
from pyir.ops.tile.thread import all_of, bits_xor, branch
from pyir.ops.tile.types import TileType
from pyir.ops.tile.window import Known, as_wide_as, is_below, split_window
from pyir.registry import INDEX, Arg, Attr
from pyir.registry.schema import POINTER
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

_SOURCE = Arg("ptr", "The array's first element", POINTER)
_MOST_BOX_ROWS = 256
LEAST_COPIED = 4  # bytes


def can_copy(swizzle: Swizzle, axes: Point, known: Known, nbytes: int, target: Target) -> bool:
    """Whether whole chunks of 16 bytes are neighbours in memory and in LDS, and no edge of the array cuts one."""
    chunk, dense = WIDEST_ACCESS // nbytes, known.axis - len(axes)
    is_whole = not swizzle.shape[swizzle.axis] % chunk and (known.granules[dense] or chunk) >= chunk
    is_reached = known.is_near or not target.hardware.copies_land_by_lane
    return is_whole and is_reached and axes[swizzle.axis] == known.axis and min(swizzle.width, known.width) >= chunk


@define(
    "tile.copy",
    args=[Arg("buffer", "Where the tile goes", LDS), _SOURCE, WINDOW],
    attrs=[
        SWIZZLE,
        Attr("axes", tuple[int, ...], description="For each axis of the swizzle, that of the window's tile"),
        Attr("known", Known, description="As in tile.load", promise=True),
    ],
    reads="ptr",
    writes="buffer",
    convergent=True,
    traits=[Trait.MAY_FAULT],
    targets=("nvidia", "cdna4"),
)
def copy(buffer: SmemType, ptr: MemoryType, *window: Type, swizzle: Swizzle, axes: Point, known: Known) -> None:
    """Each thread starts its share of a copy, 16 bytes at a time. Outside the array it gives zeros."""
    rank = len(swizzle.shape)
    if flaw := swizzle.flaw():
        raise DeduceError(f"this is no swizzle: {flaw}")
    if sorted(axes) != list(range(rank)) or len(window) != 3 * len(known.granules) or len(known.granules) < rank:
        raise DeduceError(f"axes must name each of the swizzle's {rank} axes, and the window must have as many")
    if buffer.elem is not ptr.element or buffer.size < swizzle.size:
        raise DeduceError(f"the buffer must hold {swizzle.size} of {ptr.element}, got {buffer}")


def _coordinates(b: IRBuilder, swizzle: Swizzle, line: Value, in_line: Value) -> list[Value]:
    """Of the element that lies there: the inverse of `Swizzle.place`."""
    corner: list[Value] = []
    for extent, count in zip(swizzle.box[:0:-1], swizzle.counts[:0:-1], strict=True):
        corner.insert(0, line % count * extent)
        line //= count
    corner.insert(0, line * swizzle.box[0])
    plain = functools.reduce(operator.xor, map(functools.partial(bits_xor, b), corner, swizzle.bases), in_line)
    coordinates = []
    for start, bases, extent in zip(corner, swizzle.bases, swizzle.box, strict=True):
        own = {xor_of(bases, bit): bit for bit in bits_below(extent)}
        coordinates.append(start + bits_xor(b, plain, [own.get(bit, 0) for bit in bits_below(swizzle.line)]))
    return coordinates


@copy.expand
def _(b: IRBuilder, buffer: Value, ptr: Value, *window: Value, swizzle: Swizzle, axes: Point, known: Known) -> None:
    """Neighbouring threads fill neighbouring chunks, and each works out what belongs there."""
    nbytes = ptr.type.element.nbytes
    if not can_copy(swizzle, axes, known, nbytes, b.target):
        raise DeduceError(f"it needs aligned runs of {WIDEST_ACCESS} bytes that lie inside the array or outside it")
    origin, sizes, strides = split_window(window)
    origin = as_wide_as(b, origin, sizes)
    own_axes = [len(origin) - len(axes) + axis for axis in axes]
    offset_type, chunk = I32 if known.is_near else I64, WIDEST_ACCESS // nbytes
    base = sum((b.cast(at, I64) * b.cast(stride, I64) for at, stride in zip(origin, strides, strict=True)), 0)
    at_once, own_place = b.kernel.threads(b.target) * chunk, b.thread_id_x() * chunk

    def start(first: int) -> Sequence[Value]:
        place = own_place + first
        point = _coordinates(b, swizzle, place >> len(bits_below(swizzle.line)), place & (swizzle.line - 1))
        within = dict(zip(own_axes, point, strict=True))
        offset = sum((b.cast(at, offset_type) * b.cast(strides[i], offset_type) for i, at in within.items()), 0)
        edges = [
            is_below(b, origin[i] + b.cast(within.get(i, b.literal(0)) & -granule, origin[i].type), sizes[i])
            for i, granule in enumerate(known.granules)
            if granule
        ]
        padding = zip(point, swizzle.shape, swizzle.box, strict=True)
        mask = all_of([*edges, *[at < size for at, size, extent in padding if size % extent]])
        if b.target.hardware.copies_land_by_lane:
            wave_place = b.wave_id() * (b.target.wave_size * chunk) + first
            b.amdgcn.buffer_load_lds(buffer, wave_place, ptr, base, offset, mask, nbytes=WIDEST_ACCESS)
        else:
            b.nvvm.cp_async(buffer, place, ptr, base + b.cast(offset, I64), mask)
        return ()

    for first in range(0, swizzle.size, at_once):
        has_room = None if first + at_once <= swizzle.size else own_place < swizzle.size - first
        branch(b, has_room, functools.partial(start, first), tuple)


@define(
    "tile.copy_runs",
    args=[
        Arg("buffer", "Where the runs go", LDS),
        Arg("places", "Where each begins in the buffer", INDICES.type),
        _SOURCE,
        Arg("indices", "Where each begins in the array", INDICES.type),
    ],
    attrs=[Attr("run", int, description="How many elements each has", choices=RUN.choices)],
    reads="ptr",
    writes="buffer",
    traits=[Trait.MAY_FAULT],
    targets="nvidia",
)
def copy_runs(buffer: SmemType, places: TileType, ptr: MemoryType, indices: TileType, *, run: int) -> None:
    """Each thread starts to copy the runs whose indices it holds. They are aligned to their size, or to 16 bytes."""
    if places.shape != indices.shape:
        raise DeduceError(f"places and indices must have one shape, got {places.shape} and {indices.shape}")
    if buffer.elem is not ptr.element or run * buffer.elem.nbytes < LEAST_COPIED:
        raise DeduceError(f"it copies {LEAST_COPIED} bytes or more of {buffer.elem}, not {run} of {ptr.element}")


@copy_runs.expand
def _(b: IRBuilder, buffer: Value, places: Held, ptr: Value, indices: Held, *, run: int) -> None:
    nbytes, sources = buffer.type.element.nbytes, Registers.of(b, indices, places.type.known_layout)
    width = min(run, WIDEST_ACCESS // nbytes)

    def start(place: Value, index: Value) -> Sequence[Value]:
        for first in range(0, run, width):
            b.nvvm.cp_async(buffer, place + first, ptr, index + first, nbytes=width * nbytes)
        return ()

    for (register,), place, is_own in places_of(b, places.type, None, places, None, writes=True):
        branch(b, is_own, functools.partial(start, place, sources[register]), tuple)


def end_batch(b: IRBuilder) -> None:
    """The copies that the thread has started since the last call are one batch, even if there are none."""
    if not b.target.hardware.copies_land_by_lane:
        b.nvvm.cp_async_commit()


def wait_for_batches(b: IRBuilder, pending: int) -> None:
    """Until the thread's copies have landed, but for at most its last `pending` batches."""
    if b.target.hardware.copies_land_by_lane:
        b.amdgcn.s_waitcnt(vmcnt=0)
    else:
        b.nvvm.cp_async_wait(groups=pending)


def sync_among_copies(b: IRBuilder) -> None:
    """A block barrier, behind which the next copies and the readers of the last may overlap."""
    if b.target.hardware.copies_land_by_lane:
        b.amdgcn.lds_barrier()
    else:
        b.sync()


@define(
    "tile.bulk_copy",
    args=[
        Arg("buffer", "Gets the tile in panels, as from tile.stage", LDS),
        Arg("barriers", "Of i64", LDS),
        Arg("index", "The barrier that counts the bytes", INDEX),
        Arg("mask", "The one thread that asks", I1),
        _SOURCE,
        WINDOW,
    ],
    attrs=[Attr("transposed", bool, False, "The stride of the array's last axis but one is 1, and not its last's")],
    reads=("ptr", "barriers"),
    writes=("buffer", "barriers"),
    traits=[Trait.MAY_FAULT],
    targets="hopper",
)
def bulk_copy(
    buffer: SmemType, barriers: SmemType, index: Type, mask: Type, ptr: MemoryType, *window: Type, transposed: bool
) -> None:
    """Have the copy engine fetch a tile of two axes. Outside the array it gives zeros."""
    check_panels(buffer)
    if buffer.elem is not ptr.element or len(window) % 3 or len(window) < 6:
        raise DeduceError(f"it needs a window with two axes or more, of an array of {buffer.elem}")


@bulk_copy.expand
def _(
    b: IRBuilder,
    buffer: Value,
    barriers: Value,
    index: Value,
    mask: Value,
    ptr: Value,
    *window: Value,
    transposed: bool,
) -> None:
    origin, sizes, strides = ([*own[:-2], *(own[:-3:-1] if transposed else own[-2:])] for own in split_window(window))
    panels = panels_of(buffer.type)
    height = max(rows for rows in range(8, _MOST_BOX_ROWS + 1, 8) if not panels.rows % rows)
    box = (*[1] * (len(origin) - 2), height, panels.width)
    for column, row in itertools.product(range(0, panels.length, panels.width), range(0, panels.rows, height)):
        corner = *origin[:-2], origin[-2] + row, origin[-1] + column
        start, array = panels.start(row, column), [*corner, *sizes, *strides]
        b.nvvm.tma_load(buffer, start, barriers, index, mask, ptr, *array, box=box, swizzle_bytes=panels.row_bytes)


COPIES = (copy, copy_runs, bulk_copy)

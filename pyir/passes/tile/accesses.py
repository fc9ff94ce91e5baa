"""`tile-accesses`: what can be proved of each window."""

from __future__ import annotations

import math

from pyir.index import Interval
from pyir.index.layout import Point
from pyir.index.swizzle import WIDEST_ACCESS
from pyir.ir import Kernel, Op, SmemType, Value
from pyir.ir.interfaces import LoopLike
from pyir.ops.amd.buffer import BUFFER_BYTES
from pyir.ops.tile.memory import load, store, window_of
from pyir.ops.tile.types import MAX_ELEMENTS, tile_type
from pyir.ops.tile.window import Known, split_window
from pyir.passes.analysis import RangeAnalysis, known_multiple
from pyir.passes.analysis.alias import through_views
from pyir.passes.definition import REGISTER_PASS
from pyir.targets import Target


def _alignment(kernel: Kernel, memory: Value) -> int:
    """A power of two that divides the address, in bytes."""
    root, step = through_views(memory)
    param = kernel.param_of(root)
    return math.gcd(root.type.align if isinstance(root.type, SmemType) else (param and param.align) or 1, step)


def _stays_under(index: Value, size: Value) -> bool:
    """Whether `index` is that of a loop which stops at `size`."""
    loop = LoopLike.of(index.region.owner if index.region else None)
    return loop is not None and index is loop.index and (bounds := loop.bounds()) is not None and bounds[1] is size


def _known(kernel: Kernel, op: Op, shape: Point, ranges: RangeAnalysis) -> Known:
    ptr, (origin, sizes, strides) = op.operands[0], split_window(window_of(op))
    leading, nbytes = len(origin) - len(shape), ptr.type.element.nbytes
    extents = (1,) * leading + shape
    spanned = [axis for axis, extent in enumerate(extents) if extent > 1]
    dense = [axis for axis in spanned if (stride := ranges.of(strides[axis])) and stride.only == 1]
    nearest = max(dense or spanned, default=leading)
    multiples = [
        known_multiple(stride) * (1 if axis in spanned and axis != nearest else known_multiple(start))
        for axis, (start, stride) in enumerate(zip(origin, strides, strict=True))
    ]
    width = math.gcd(max(math.gcd(_alignment(kernel, ptr), WIDEST_ACCESS) // nbytes, 1), *multiples) if dense else 1

    def granule(start: Value, size: Value, extent: int) -> int | None:
        starts, ends = ranges.of(start), ranges.of(size)
        if starts and ends and starts.low >= 0 and starts.high + extent <= ends.low:
            return None
        common = math.gcd(known_multiple(start), known_multiple(size), MAX_ELEMENTS)
        return None if common >= extent and starts and starts.low >= 0 and _stays_under(start, size) else common

    reaches = [reach * (extents[axis] - 1) for axis in spanned if (reach := ranges.of(strides[axis]))]
    span = nbytes * (1 + sum(reach.high for reach in reaches))
    is_near = all(reach.low >= 0 for reach in reaches) and span <= BUFFER_BYTES - WIDEST_ACCESS
    starts = ranges.of(origin[nearest]) if is_near and dense and origin[nearest].constant is None else None
    starts_near = starts is not None and starts in Interval(0, (BUFFER_BYTES - WIDEST_ACCESS - span) // nbytes)
    return Known(nearest - leading, width, tuple(map(granule, origin, sizes, extents)), is_near, starts_near)


@REGISTER_PASS("tile-accesses")
def tile_accesses(kernel: Kernel, *, target: Target | None = None) -> int:
    """Note on each `tile.load` and `tile.store` how wide its accesses can be, and which edges it may cross.

    Accesses are up to 16 bytes wide along an axis whose stride is the constant 1, as far as the parameter's `align`
    and known multiples in the origin and in the other strides allow: write `8 * n` for a stride that is one of 8.
    An axis needs no mask where the ranges of the origin and the size show that the tile is inside. Where they are
    multiples of the tile's extent, the whole block shares one test, and a loop that stops at the size needs none.
    Where the strides' ranges keep a tile within 2 GiB, offsets have 32 bits, and AMD's buffer loads mask with no
    branch.
    """
    ops = [op for op in kernel.walk() if op.definition in (load, store) and op.attrs["known"] is None]
    if ops:
        ranges = RangeAnalysis(kernel, target)
        for op in ops:
            tile = op.result if op.results else op.operands[1]
            op.set_attrs(known=_known(kernel, op, tile_type(tile).shape, ranges))
    return len(ops)

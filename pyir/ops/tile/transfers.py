"""Fits a target's transfers, such as `ldmatrix`, to a tile's layout, and chooses a swizzle that suits them.

To LDS a transfer is a plain access of one row a lane, only in another layout. Take `ldmatrix` of two matrices, and a
tile of 8 by 16 of which lane 4r + w holds columns 2w, 2w + 1, 2w + 8 and 2w + 9 of row r:

    Layout(lanes=((0, 2), (0, 4), (1, 0), (2, 0), (4, 0)))

Lane 8j + r must name columns 8j to 8j + 7 of row r, and the upper lanes name nothing new. So addresses and bank
conflicts are those of

    Layout(lanes=((1, 0), (2, 0), (4, 0), (0, 8), (0, 0)))
"""

from __future__ import annotations

import functools
import itertools

import attrs

from pyir.index.layout import Layout, Point, along, bits_below, xor
from pyir.index.swizzle import WIDEST_ACCESS, Banks, Swizzle, conflict_free
from pyir.ops.tile.types import TileType
from pyir.targets import Target
from pyir.targets.transfers import Transfer, transfers_for


@attrs.frozen
class Route:
    """How a tile goes to or from LDS. In `layout`, each access names a run of `width` elements.

    It moves the registers that lie `slots` from that run's first: by `transfer`, or else by a plain load or store.
    """

    layout: Layout
    width: int
    slots: tuple[Point, ...]
    transfer: Transfer | None = None


def _whole_steps(shape: Point, window: Point) -> list[Point]:
    """Those that lead neither into padding nor out of the window. The shortest come first, as in a fragment."""
    bits = [(bit, axis) for axis, size in enumerate(shape) for bit in bits_below(window[axis]) if not size % (2 * bit)]
    return [along(axis, bit, len(shape)) for bit, axis in sorted(bits)]


def _fit(transfer: Transfer, tile: TileType, window: Point, axis: int) -> Route | None:
    """Every lane takes part, so none may need a mask."""
    layout, held, nowhere = tile.known_layout, transfer.held, (0,) * tile.rank
    whole = _whole_steps(tile.shape, window)
    row = {bit: along(axis, bit, tile.rank) for bit in bits_below(transfer.width)}
    if not {*layout.steps, *row.values()} <= {nowhere, *whole} or (transfer.stores and layout.copy_bits()):
        return None
    lanes = list(zip(held.lane_steps, layout.lanes, strict=True))
    if any(step != row[column] for (_, column), step in lanes if column):
        return None
    if any(row[column] in layout.steps for _, column in held.slot_steps if column):
        return None
    spare = [step for step in whole if step not in layout.steps and step not in row.values()]
    naming, slots = {lane: step for (lane, _), step in lanes if lane}, [nowhere]
    for lane, column in held.slot_steps:
        if lane and not spare:
            return None
        step = naming.setdefault(lane, spare.pop(0)) if lane else row[column]
        slots += [xor(slot, step) for slot in slots]
    steps = [naming.get(1 << position, nowhere) for position in range(len(lanes))]
    return Route(Layout(steps, layout.waves), transfer.width, tuple(slots), transfer)


@functools.lru_cache(maxsize=1024)
def transfer_along(tile: TileType, window: Point, axis: int, target: Target, *, stores: bool) -> Route | None:
    """The transfer that moves most at once, if rows lie along `axis`."""
    fitting = (_fit(one, tile, window, axis) for one in transfers_for(target, tile.elem.nbytes, stores=stores))
    return next(filter(None, fitting), None)


def route(tile: TileType, swizzle: Swizzle, target: Target, *, stores: bool) -> Route:
    """The one with the fewest instructions."""
    layout, axis = tile.known_layout, swizzle.axis
    if swizzle.width == 1:
        return Route(layout, 1, ((0,) * tile.rank,))
    width = min(swizzle.width, layout.run(axis, tile.shape[axis]), WIDEST_ACCESS // tile.elem.nbytes)
    dealt = transfer_along(tile, swizzle.shape, axis, target, stores=stores)
    if dealt is not None and dealt.width <= swizzle.width and len(dealt.slots) > width:
        return dealt
    return Route(layout, width, tuple(along(axis, distance, tile.rank) for distance in range(width)))


def best_swizzle(window: Point, source: TileType, result: TileType, target: Target) -> Swizzle:
    """The one by which a window goes from `source` to `result` in the fewest instructions, with no bank conflicts."""
    banks, sides = Banks(target.tuning.lds_bank_bytes, target.tuning.lds_wide_read_lanes), {True: source, False: result}

    def layouts(stores: bool) -> list[Layout]:
        dealt = [transfer_along(sides[stores], window, axis, target, stores=stores) for axis in range(len(window))]
        return [sides[stores].known_layout, *[one.layout for one in dealt if one is not None]]

    def swizzle_for(assumed: tuple[Layout, Layout]) -> Swizzle:
        return conflict_free(window, source.elem.nbytes, *assumed, banks)

    def cost(assumed: tuple[Layout, Layout]) -> tuple[float, bool]:
        routes = [route(tile, swizzle_for(assumed), target, stores=stores) for stores, tile in sides.items()]
        count = sum(len(tile.registers) / len(own.slots) for tile, own in zip(sides.values(), routes, strict=True))
        return count, tuple(own.layout for own in routes) != assumed

    return swizzle_for(min(itertools.product(layouts(True), layouts(False)), key=cost))

"""`tile-barriers`: a block's accesses to tiles happen in the order of the program."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

from pyir.helpers import IRBuilder
from pyir.ir import Kernel, Op, Region, SmemType, Value
from pyir.ir.interfaces import ControlFlow, ViewLike
from pyir.ops.tile.copy import COPIES
from pyir.ops.tile.memory import load, store, window_of
from pyir.ops.tile.types import tile_type, touches_tiles
from pyir.ops.tile.updates import atomic
from pyir.passes.analysis import may_alias, own_accesses, root_of
from pyir.passes.analysis.effects import is_block_barrier
from pyir.passes.definition import REGISTER_PASS

_BY_THREADS = "by threads"


class _Touch(NamedTuple):
    memory: Value | None
    writes: bool


Touches: TypeAlias = dict[_Touch, Hashable]
"""The manner of each. Two touches in one manner need no barrier between them; None matches nothing."""


def _joined(touches: Iterable[tuple[_Touch, Hashable]]) -> Touches:
    joined: Touches = {}
    for touch, manner in touches:
        joined[touch] = manner if joined.get(touch, manner) == manner else None
    return joined


def _manner(op: Op) -> Hashable:
    if not touches_tiles(op):
        return _BY_THREADS  # their barriers are the author's
    if op.attrs.get("private"):
        return _BY_THREADS
    if op.definition is atomic:  # those of one kind commute, as long as nobody looks
        return None if op.result.users or op.attrs["kind"] == "exchange" else f"atomic {op.attrs['kind']}"
    if op.definition not in (load, store):
        return None
    # Through one window in one layout, each thread meets only its own elements.
    tile = tile_type(op.result if op.results else op.operands[1])
    if tile.layout is None or tile.layout.copy_bits():
        return None
    return op.operands[0], tile, *[value.constant or value for value in window_of(op)]


def _a_trip_later(touches: Touches) -> Touches:
    """A window may have moved by then."""
    return {touch: way if isinstance(way, str) else None for touch, way in touches.items()}


def _extent(memory: Value | None) -> tuple[Value, int, int] | None:
    """For a view at a constant place in an LDS buffer: that buffer, the first byte and the end."""
    view = None if memory is None else ViewLike.of(memory.op)
    offset = view and view.offset()
    if memory is None or view is None or not isinstance(memory.type, SmemType):
        return None
    if not isinstance(offset, Value) or offset.constant is None:
        return None
    start = int(offset.constant.value) * view.source().type.element.nbytes
    return view.source(), start, start + memory.type.nbytes


def _conflict(first: _Touch, second: _Touch) -> bool:
    if not (first.writes or second.writes):
        return False
    one, other = _extent(first.memory), _extent(second.memory)
    if one and other and one[0] is other[0]:
        return one[1] < other[2] and other[1] < one[2]
    return may_alias(first.memory, second.memory)


def _race(earlier: Touches, later: Touches) -> bool:
    pairs = itertools.product(earlier.items(), later.items())
    return any((way is None or way != other) and _conflict(first, second) for (first, way), (second, other) in pairs)


def _union(*several: Touches) -> Touches:
    return _joined(item for touches in several for item in touches.items())


class _Placement:
    def __init__(self, b: IRBuilder) -> None:
        self.b, self.placed = b, 0
        self._closed: set[Op] = set()  # the loops in which each trip is ordered after the last
        # Whoever starts an asynchronous copy also orders the readers of its buffer.
        self._rings = {root_of(op.operands[0]) for op in b.kernel.walk() if op.definition in COPIES}

    def _touches(self, ops: Iterable[Op]) -> Touches:
        return _joined(
            (_Touch(access.memory, access.writes), _manner(op))
            for op in ops
            for access in own_accesses(op)
            if access.root not in self._rings
        )

    def region(self, region: Region, unordered: Touches) -> Touches:
        """`unordered` holds what has been touched since the last barrier; gives the same for the region's end."""
        for op in region:
            control = ControlFlow.of(op)
            if is_block_barrier(op):
                unordered = {}
            elif control is None or not any(touches_tiles(one) for inner in op.regions for one in inner.walk()):
                new = self._touches(op.walk())  # threads may part inside it, so no barrier can go there
                unordered = _union(self._order(op, unordered, new), new) if new else unordered
            elif control.repeats:
                unordered = self._loop(op, unordered)
            else:
                unordered = _union(unordered, *[self.region(inner, unordered) for inner in op.regions])
        return unordered

    def _order(self, op: Op, earlier: Touches, later: Touches) -> Touches:
        """Put a barrier in front of `op` if it needs one. Gives what is still unordered."""
        if not _race(earlier, later):
            return earlier
        self.b.at(op).sync()
        self.placed += 1
        return {}

    def _loop(self, op: Op, unordered: Touches) -> Touches:
        """One barrier ahead of the loop is cheaper than one in each trip."""
        unordered = self._order(op, unordered, self._touches(op.walk()))
        left = _a_trip_later(self.region(op.regions[0], {}))
        if op not in self._closed:
            self._closed.add(op)
            self.region(op.regions[0], left)
        return _union(unordered, left)


@REGISTER_PASS("tile-barriers")
def tile_barriers(kernel: Kernel) -> int:
    """Put a barrier between two accesses, one of them a tile's, where one may write what the other touches.

    So a tile that a block has stored can be loaded again in any shape, from LDS or from global memory. Loading and
    storing one window in one layout needs none, nor do two pointers of which one is `noalias`. Nothing orders blocks.
    """
    if not any(map(touches_tiles, kernel.walk())):
        return 0
    with IRBuilder.editing(kernel) as b:
        placement = _Placement(b)
        placement.region(kernel.body, {})
    return placement.placed

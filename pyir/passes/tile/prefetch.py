"""Pipelining through registers: a load is issued a trip ahead, and the loop carries its tile.

    for k in range(0, K, 64):             held = load(0)
        x = convert(load(k))              for k in range(0, K, 64):
        total = dot(x, w, total)              x = convert(held)
                                              held = load(k + 64 if that trip exists else k)
                                              total = dot(x, w, total)

The last trip reads its own tile again, which is cheaper than a branch or a second copy of the body.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pyir.helpers import IRBuilder
from pyir.ir import Op, Value, unchecked
from pyir.ir.dominance import ancestor_in
from pyir.ir.interfaces import LoopLike
from pyir.ops.control import yield_
from pyir.ops.schedule import Kind
from pyir.ops.tile.dot import dot
from pyir.ops.tile.rules import LayoutRule
from pyir.ops.tile.shapes import convert
from pyir.ops.tile.thread import branch
from pyir.ops.tile.types import tile_type
from pyir.passes.tile.trips import Trips

_MOST_BYTES_A_THREAD = 256
_ALL_BUT_LOADS_AND_PRODUCTS = Kind.VECTOR_ALU | Kind.SCALAR_ALU | Kind.TRANSCENDENTAL | Kind.LDS_READ


def _consumers(tile: Value) -> Iterator[Op]:
    """The ops that need a tile's registers. What only rearranges or maps it passes the need on."""
    seen, pending = set[Op](), [tile]
    while pending:
        for user in pending.pop().users:
            if user not in seen:
                seen.add(user)
                rule = LayoutRule.of(user)
                if rule is not None and rule.is_cheap and len(rule.tiles) == 2:
                    pending.append(user.result)
                yield user


def _is_factor(load: Op) -> bool:
    """A product waits for its factors at a barrier, where no other wave of the block can hide that."""
    moved = [op.result for op in _consumers(load.result) if op.definition is convert]
    return any(op.definition is dot for tile in (load.result, *moved) for op in _consumers(tile))


def _chosen(loads: Sequence[Op]) -> list[Op]:
    """Those that ask for it, and as many factors as registers can be spared for."""
    chosen, room = [], _MOST_BYTES_A_THREAD
    for load in loads:
        type = tile_type(load.result)
        nbytes = len(type.registers) * type.elem.nbytes
        if load.attrs["stages"] is not None or (nbytes <= room and _is_factor(load)):
            chosen.append(load)
            room -= nbytes
    return chosen


def _free_from(load: Op, loop: LoopLike) -> Op:
    """The first op in front of which the registers of `load` can be filled again."""
    users = {ancestor_in(loop.body, user) for user in _consumers(load.result)}
    place = next(op for op in reversed(list(loop.body)) if op is load or op in users)
    while place.next is not None and (place := place.next).definition is convert:
        pass  # neighbouring conversions share their barriers
    return place


def _issue(trips: Trips, load: Op, index: Value) -> Value:
    operands = dict(zip(load.operands, trips.values_at(index, load.operands), strict=True))
    copy = trips.b.clone(load, operands)
    copy.set_attrs(stages=1)
    return copy.result


def _first_tiles(trips: Trips, loads: Sequence[Op]) -> Sequence[Value]:
    """A loop of no trips reads nothing."""
    b, (lower, upper, _) = trips.b, trips.bounds()
    types = [tile_type(load.result) for load in loads]
    return branch(
        b,
        None if trips.loop.constant_indices() else lower < upper,
        lambda: [_issue(trips, load, lower) for load in loads],
        lambda: [b.tile.full(b.const(0, type.elem), shape=type.shape, layout=type.layout) for type in types],
    )


def _following(trips: Trips, index: Value, place: Op) -> Value:
    """The next trip's index, or in the last trip its own."""
    b, indices = trips.b, trips.loop.constant_indices()
    following: Value
    if indices and indices[-1] + indices.step < 2**31:
        following = b.at(place).smin(b.add(index, indices.step, no_overflow=True), indices[-1])
    else:
        step, limit = trips.bounds()[2], trips.limit(1)
        following = index + b.at(place).select(index < limit, step, 0)
    return following


def prefetch(b: IRBuilder, loop: LoopLike) -> int:
    """Issue a trip ahead the loads of `loop` that gain by it. Gives their number."""
    trips, indices, ending = Trips(b, loop), loop.constant_indices(), loop.body.terminator
    loads = _chosen(trips.loads())
    if not loads or loop.index is None or (indices is not None and not indices[1:]):
        return 0
    if not loop.can_resize(range(len(loop.op.results)), [load.result for load in loads]):
        return 0
    start = loop.op
    while start.prev is not None and start.prev.definition is convert:  # whose wait the first tiles can share
        start = start.prev
    b.at(start)
    if ending is None:
        with b.inside(loop.body):
            ending = b.create(yield_, ())
    first, places = _first_tiles(trips, loads), {load: _free_from(load, loop) for load in loads}
    following, fetched = _following(trips, loop.index, loads[0]), []
    for load, place in places.items():
        b.at(place).location = load.location
        fetched.append(_issue(trips, load, following))
    for place in dict.fromkeys(places.values()):
        # Left alone, the scheduler saves registers by moving the loads down to the end of the trip.
        b.at(place).schedule_fence(mask=int(_ALL_BUT_LOADS_AND_PRODUCTS), unique=True)
    loop.add_flows(first)
    unchecked.set_operands(ending, [*ending.operands, *fetched])
    for load, carried in zip(loads, loop.body.args[-len(loads) :], strict=True):
        unchecked.replace(load, [carried])
    return len(loads)

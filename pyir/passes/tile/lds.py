"""`tile-lds`: what passes between waves goes through LDS."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import attrs

from pyir.helpers import IRBuilder
from pyir.index.layout import Point, along, bits_below
from pyir.index.swizzle import Swizzle
from pyir.ir import I8, Kernel, Op, PassError, SmemType, Value, unchecked
from pyir.ir.interfaces import LoopLike
from pyir.ir.types import lds_offsets
from pyir.ops.tile.dot import dot
from pyir.ops.tile.lds import stored_as
from pyir.ops.tile.reduce import fold, wave_steps
from pyir.ops.tile.shapes import convert, converts_in_registers, reshape, reshapes_in_place
from pyir.ops.tile.transfers import best_swizzle
from pyir.ops.tile.types import TileType, is_tile, tile_type
from pyir.passes.analysis.lds import WORTH_SHARING, plan_lds, reusable_bytes
from pyir.passes.definition import REGISTER_PASS
from pyir.targets import Target

_SMALL_BYTES = 512
_FOLDED_BY_EACH_THREAD = 8


def _split_fold(b: IRBuilder, op: Op) -> None:
    """Each wave folds its share. Then every thread folds all their results, or if they are many, every wave."""
    x = tile_type(op.operands[0])
    axis = op.attrs["axis"] % x.rank
    if op.attrs["by_wave"] or not wave_steps(x.known_layout, axis):
        return
    shares = b.at(op).tile.fold(
        *op.operands, **{**op.attrs, "by_wave": True}, combine=lambda *states: b.inline(op.regions[0], states)
    )
    everywhere = x.known_layout.take([None if i == axis else i for i in range(x.rank)])
    shares = shares if op.results[1:] else [shares]
    if (count := tile_type(shares[0]).shape[axis]) > _FOLDED_BY_EACH_THREAD and count.bit_count() == 1:
        steps = (along(axis, bit, x.rank) for bit in bits_below(count))
        lanes = [next(steps, step) if not any(step) else step for step in everywhere.lanes]
        everywhere = attrs.evolve(everywhere, lanes=lanes)
    op.set_operands([b.tile.convert(share, layout=everywhere) for share in shares])


@attrs.frozen
class _Exchange:
    """A conversion or a reshape, which passes through LDS one window at a time."""

    op: Op
    written: Swizzle
    read: Swizzle

    @property
    def buffer(self) -> SmemType:
        return SmemType(stored_as(self.op.result.type.element), (self.written.size,))

    @property
    def origins(self) -> list[Point]:
        shape = tile_type(self.op.operands[0]).shape
        return list(itertools.product(*map(range, itertools.repeat(0), shape, self.written.shape)))


def swizzle_between(source: TileType, result: TileType, target: Target, most_bytes: int) -> Swizzle:
    """For the largest window of up to `most_bytes`. It is halved where that leaves the fewest threads idle."""
    writer, reader, nbytes = source.known_layout, result.known_layout, stored_as(source.elem).nbytes

    def idling(cut: tuple[int, int]) -> tuple[int, ...]:
        step = along(*cut, source.rank)
        return (writer.lanes + reader.lanes).count(step), (writer.waves + reader.waves).count(step), -cut[1]

    window = source.shape
    while (swizzle := best_swizzle(window, source, result, target)).size * nbytes > most_bytes:
        if swizzle.size == swizzle.line:
            break
        axis, half = min([(i, bits_below(size)[-1]) for i, size in enumerate(window) if size > 1], key=idling)
        window = (*window[:axis], half, *window[axis + 1 :])
    return swizzle


def crosses_waves(op: Op) -> bool:
    source, result = tile_type(op.operands[0]), tile_type(op.result)
    if op.definition is reshape:
        return not reshapes_in_place(source, result)
    return not converts_in_registers(source.known_layout, result.known_layout)


def _exchange(op: Op, target: Target, most_bytes: int) -> _Exchange:
    source, result = tile_type(op.operands[0]), tile_type(op.result)
    if op.definition is reshape:
        return _Exchange(op, Swizzle.row_major(source.shape), Swizzle.row_major(result.shape))
    swizzle = swizzle_between(source, result, target, most_bytes)
    return _Exchange(op, swizzle, swizzle)


def _bytes_of(batch: Sequence[_Exchange]) -> int:
    return lds_offsets(exchange.buffer for exchange in batch)[-1]


def _batches(exchanges: Sequence[_Exchange], room: int) -> Iterator[list[_Exchange]]:
    """Neighbours that need one window each go together, as the factors of a product do, and so share barriers."""
    batch: list[_Exchange] = []
    for exchange in exchanges:
        follows = batch and batch[-1].op.next is exchange.op and _bytes_of([*batch, exchange]) <= room
        is_free = all(exchange.op.operands[0] is not other.op.result for other in batch)
        if batch and not (follows and is_free and len(batch[0].origins) == len(exchange.origins) == 1):
            yield batch
            batch = []
        batch.append(exchange)
    yield batch


def _stage(b: IRBuilder, batch: Sequence[_Exchange], scratch: Value, start: int) -> None:
    offsets, results = [start + at for at in lds_offsets(exchange.buffer for exchange in batch)], {}
    buffers = {one: b.at(batch[0].op).view(scratch, at, one.buffer) for one, at in zip(batch, offsets, strict=False)}
    for one in batch:
        type = tile_type(one.op.result)
        results[one] = b.tile.full(b.const(0, type.elem), shape=type.shape, layout=type.layout)
    for origins in zip(*[exchange.origins for exchange in batch], strict=True):
        origin = origins[0] if any(origins[0]) else None
        for one in batch:
            b.tile.write_lds(buffers[one], one.op.operands[0], swizzle=one.written, origin=origin)
        for one in batch:
            results[one] = b.tile.read_lds(buffers[one], results[one], swizzle=one.read, origin=origin)
    for one in batch:
        one.op.replace_with(results[one])


def _is_long_held_factor(op: Op, target: Target) -> bool:
    """Whether a conversion in front of a loop gives a large factor of one product in it."""
    type, users = tile_type(op.result), list(op.result.users)
    if len(users) != 1 or users[0].definition is not dot or op.result in users[0].operands[2:]:
        return False
    loop = LoopLike.of(users[0].parent)
    is_large = len(type.registers) * type.elem.nbytes > target.tuning.most_held_bytes
    return is_large and loop is not None and loop.op.region is op.region and crosses_waves(op)


def _keep_in_lds(b: IRBuilder, op: Op, room: int) -> None:
    """Every trip reads the factor again, if `room` holds all of it."""
    exchange, type = _exchange(op, b.target, b.target.lds_bytes), tile_type(op.result)
    if exchange.buffer.nbytes > room or len(exchange.origins) > 1:
        return
    assert b.kernel.body.first is not None
    buffer = b.at(b.kernel.body.first).smem_alloc(exchange.buffer.elem, exchange.buffer.shape, "factor")
    b.at(op).tile.write_lds(buffer, op.operands[0], swizzle=exchange.written)
    (user,) = op.result.users
    blank = b.at(user).tile.full(b.const(0, type.elem), shape=type.shape, layout=type.layout)
    unchecked.replace(op, [b.tile.read_lds(buffer, blank, swizzle=exchange.read)])


@REGISTER_PASS("tile-lds")
def tile_lds(kernel: Kernel, *, target: Target, window_bytes: int = 32 << 10) -> int:
    """Send the conversions, reshapes and folds that cross waves through LDS. `tile-layouts` must have run.

    A conversion gets the widest accesses that both layouts allow, and a swizzle with which neither has bank conflicts.
    All take turns in one buffer, as large as the largest needs or up to 512 bytes. Where it has room, each lies behind
    the one before, and so need not wait for that to be read. A tile of more than `window_bytes`, or than the kernel's
    own buffers leave, passes a window at a time, unless a larger buffer has served its time: `share-lds` then gives
    it that place. A factor that would take too many registers all through a loop stays in a buffer of its own.
    """
    with IRBuilder.editing(kernel, target) as b:
        for op in kernel.walk():
            if any(tile_type(result).layout is None for result in op.results if is_tile(result)):
                raise PassError(f"{op.name}: its result has no layout; run tile-layouts first", op.location)
            if op.definition is fold:
                _split_fold(b, op)
        for op in [op for op in kernel.walk() if op.definition is convert and _is_long_held_factor(op, target)]:
            _keep_in_lds(b, op, target.lds_bytes - kernel.lds_bytes() - window_bytes)
        room = target.lds_bytes - kernel.lds_bytes()
        if room < 0:
            room = target.lds_bytes - sum(pool.nbytes for pool in plan_lds(kernel, target, WORTH_SHARING))
        moves = [op for op in kernel.walk() if op.definition in (convert, reshape) and crosses_waves(op)]
        if not moves:
            return 0
        if (reusable := reusable_bytes(kernel, target, moves[0])) > min(window_bytes, room):
            room = window_bytes = reusable
        exchanges = [_exchange(op, target, min(window_bytes, room)) for op in moves]
        batches = list(_batches(exchanges, room))
        largest = max(batches, key=_bytes_of)
        if _bytes_of(largest) > room:
            raise PassError(
                f"a tile of {tile_type(largest[0].op.result).shape} is too large: passing it between waves takes "
                f"{_bytes_of(largest)} bytes of LDS, and on {target} the kernel has {max(room, 0)} left",
                largest[0].op.location,
            )
        assert kernel.body.first is not None
        size, start = max(_bytes_of(largest), min(sum(map(_bytes_of, batches)), _SMALL_BYTES, room)), 0
        scratch = b.at(kernel.body.first).smem_alloc(I8, (size,), "exchange")
        for batch in batches:
            start = start if start + _bytes_of(batch) <= size else 0
            _stage(b, batch, scratch, start)
            start += _bytes_of(batch)
    return len(exchanges)

"""`tile-pipeline`: the loads of a loop run ahead of the trips that use them."""

from __future__ import annotations

from collections.abc import Sequence

from pyir.helpers import IRBuilder
from pyir.ir import Kernel, Op
from pyir.ir.dominance import ancestor_in
from pyir.ir.interfaces import LoopLike
from pyir.passes.analysis import RangeAnalysis
from pyir.passes.analysis.lds import bytes_in_use
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.tile.groups import SPARE_LDS_BYTES
from pyir.passes.tile.prefetch import prefetch
from pyir.passes.tile.rings import BulkRing, SharedRing, count_trips, in_front_of
from pyir.passes.tile.streams import Stream
from pyir.passes.tile.trips import Trips
from pyir.targets import Target

_USUAL_STAGES = 3  # more would often leave LDS for one block only


def _stages(b: IRBuilder, streams: Sequence[Stream]) -> dict[Stream, int] | None:
    """What each load asks for, as far as they fit. None if not even two do."""
    target = b.target
    room = target.lds_bytes - bytes_in_use(b.kernel, target, streams[0].load) - SPARE_LDS_BYTES
    room += sum(stream.slot_bytes for stream in streams if stream.is_staged)
    asked = {stream: stream.load.attrs["stages"] or _USUAL_STAGES for stream in streams}
    for most in range(2 if target.hardware.copies_land_by_lane else max(asked.values()), 1, -1):
        stages = {stream: min(count, most) for stream, count in asked.items()}
        if sum(stream.slot_bytes * count for stream, count in stages.items()) <= room:
            return stages
    return None


def _stream_through_lds(trips: Trips) -> int:
    b, loop = trips.b, trips.loop
    streams = [stream for load in trips.loads() if (stream := Stream.of(load, b.target))]
    if not streams or loop.index is None or not loop.can_resize(range(len(loop.op.results)), [loop.index]):
        return 0
    if (stages := _stages(b, streams)) is None:
        return 0
    ranges = RangeAnalysis(b.kernel, b.target)
    rings: dict[frozenset[Op | None] | None, list[Stream]] = {}
    for stream in streams:
        readers = frozenset(ancestor_in(loop.body, reader) for reader in stream.readers)
        rings.setdefault(readers if stream.suits_copy_engine(ranges) else None, []).append(stream)
    ahead = in_front_of(loop.op)
    count = count_trips(trips)
    for key, own in rings.items():
        (SharedRing if key is None else BulkRing)(trips, own, min(map(stages.__getitem__, own))).build(count, ahead)
    b.after(loop.op).sync()  # the slots are free for whatever comes next
    return len(streams)


@REGISTER_PASS("tile-pipeline")
def tile_pipeline(kernel: Kernel, *, target: Target) -> int:
    """Start the loads of a counted loop in earlier trips than use them. `tile-layouts` must have run.

    A load takes part if its window depends only on the loop's index and on what the loop does not change, and if the
    loop cannot write its array. Nothing is read for a trip that does not come.

    A tile that only goes to LDS, in aligned runs of 16 bytes, is copied there asynchronously, into a ring of `stages`
    slots: by Hopper's TMA for a `tile.group_dot`, else by `cp.async` or gfx950's direct loads, which use two slots.
    Any other factor of a product, and any load that asks for stages, is read into registers one trip ahead.
    """
    changes = 0
    with IRBuilder.editing(kernel, target) as b:
        for loop in [loop for op in kernel.walk() if (loop := LoopLike.of(op)) is not None]:
            changes += _stream_through_lds(Trips(b, loop)) + prefetch(b, loop)
    return changes

"""The loads of a loop that go to LDS and nowhere else, so that an asynchronous copy can take their place."""

from __future__ import annotations

import attrs

from pyir.helpers import IRBuilder
from pyir.index.layout import Point
from pyir.index.panels import ALIGN
from pyir.index.swizzle import WIDEST_ACCESS, Swizzle
from pyir.ir import I32, Op, PtrType, SmemType, Value
from pyir.ir.types import aligned
from pyir.ops.launch_values import is_known_at_launch, is_parameter
from pyir.ops.tile.copy import can_copy, copy
from pyir.ops.tile.group import group_dot, panels_of, stage
from pyir.ops.tile.memory import window_of
from pyir.ops.tile.shapes import convert, transpose
from pyir.ops.tile.types import tile_type
from pyir.ops.tile.window import Known, split_window
from pyir.passes.analysis import RangeAnalysis, accesses, known_multiple, may_alias, own_accesses, root_of
from pyir.passes.tile.groups import erase_unused_transposes
from pyir.passes.tile.lds import crosses_waves, swizzle_between
from pyir.targets import Target

_MOST_BULK_AXES = 5


@attrs.frozen(eq=False)
class Stream:
    """`load`'s tile, with its axes in the order `axes`, lies in LDS by `swizzle` once `sink` has run."""

    load: Op
    sink: Op
    axes: Point
    swizzle: Swizzle

    @staticmethod
    def of(load: Op, target: Target) -> Stream | None:
        ptr, other, tile = load.operands[0], load.operand("other"), load.result
        is_zero_outside = other is None or (other.constant is not None and not other.constant.bits)
        if not (copy.runs_on(target) and isinstance(ptr.type, PtrType) and is_zero_outside):
            return None
        axes = tuple(range(tile_type(tile).rank))
        while (sink := _only_user(tile)) is not None and sink.definition is transpose:
            tile, axes = sink.result, tuple(axes[axis] for axis in sink.attrs["axes"])
        if sink is None or not axes:
            return None
        if sink.definition is stage and _is_only_writer(sink):
            swizzle = panels_of(sink.operands[0].type).swizzle
            axes = axes if sink.attrs["transposed"] else axes[::-1]
        elif sink.definition is convert and crosses_waves(sink):
            swizzle = swizzle_between(tile_type(tile), tile_type(sink.result), target, target.lds_bytes)
        else:
            return None
        is_whole = swizzle.shape == tuple(tile_type(load.result).shape[axis] for axis in axes)
        fits = is_whole and can_copy(swizzle, axes, load.attrs["known"], ptr.type.element.nbytes, target)
        return Stream(load, sink, axes, swizzle) if fits else None

    @property
    def known(self) -> Known:
        known: Known = self.load.attrs["known"]
        return known

    @property
    def is_staged(self) -> bool:
        """Whether groups of waves read it, and have a buffer for it already."""
        return self.sink.definition is stage

    @property
    def buffer(self) -> SmemType:
        """The place of one trip's tile."""
        staged = self.sink.operands[0].type
        return staged if isinstance(staged, SmemType) else SmemType(staged.element, (self.swizzle.size,))

    @property
    def slot_bytes(self) -> int:
        return aligned(self.buffer.nbytes, ALIGN)

    @property
    def readers(self) -> list[Op]:
        return [op for op in self.sink.operands[0].users if op is not self.sink] if self.is_staged else [self.sink]

    def read_from(self, b: IRBuilder, slot: Value) -> None:
        """Have its readers find it in `slot`, and drop the load."""
        tile = self.sink.operands[-1]
        if self.is_staged:
            own = self.sink.operands[0]
            self.sink.erase()
            own.replace_uses(slot)
            assert own.op is not None
            own.op.erase()
        else:
            type = tile_type(self.sink.result)
            rest = b.at(self.sink).tile.full(b.const(0, type.elem), shape=type.shape, layout=type.layout)
            self.sink.replace_with(b.tile.read_lds(slot, rest, swizzle=self.swizzle))
        erase_unused_transposes(tile)
        self.load.erase()

    def suits_copy_engine(self, ranges: RangeAnalysis) -> bool:
        """Whether the host can describe its array before the launch, and no thread's store can come before it."""
        ptr, (origin, sizes, strides) = self.load.operands[0], split_window(window_of(self.load))
        chunk, dense = WIDEST_ACCESS // ptr.type.element.nbytes, len(strides) - 2 + self.known.axis
        others = [stride for axis, stride in enumerate(strides) if axis != dense]
        return (
            self.is_staged
            and len(origin) <= _MOST_BULK_AXES
            and is_parameter(ptr)
            and all(map(is_known_at_launch, (*sizes, *strides)))
            and all(size.type is I32 for size in sizes)
            and all(not known_multiple(stride) % chunk and _is_forward(stride, ranges) for stride in others)
            and not _may_follow_store(self.load)
        )


def _is_forward(stride: Value, ranges: RangeAnalysis) -> bool:
    known = ranges.of(stride)
    return known is not None and known.low >= 0


def _only_user(tile: Value) -> Op | None:
    users = list(tile.users)
    return users[0] if len(users) == 1 and users[0].region is tile.region else None


def _is_only_writer(op: Op) -> bool:
    """Whether its buffer is an allocation that only later products of its region use."""
    buffer = op.operands[0]
    readers = [user for user in buffer.users if user is not op]
    later = {inner for follower in op.following() for inner in follower.walk()}
    reads = all(user in later and user.definition is group_dot for user in readers)
    return bool(readers) and reads and buffer.op is not None and root_of(buffer) is buffer


def _may_follow_store(load: Op) -> bool:
    """Whether the kernel writes the array, and has written to any before: a flag may have ordered another's store."""
    assert load.region is not None
    top = load.region.kernel.body
    if not any(
        access.writes and may_alias(access.memory, load.operands[0]) for op in top.walk() for access in own_accesses(op)
    ):
        return False
    for op in top:
        if any(a.writes and (a.memory is None or isinstance(a.memory.type, PtrType)) for a in accesses(op)):
            return True
        if load in op.walk():
            break
    return False

"""How threads share a row, and the choice of it for a group and a target."""

from __future__ import annotations

import math

import attrs

from pyir.helpers.rows.group import Group
from pyir.helpers.rows.operands import ACCESS_BYTES, stored_type
from pyir.ir import Target, UsageError
from pyir.ir.limits import MAX_BLOCK_SIZE

_SMALL_BLOCK = 128
_SHORTEST_SKEWED = 16  # vectors; in a shorter row the ends would cost more than wide accesses save
_MOST_RESIDENT = 2048  # vectors of a row
_LDS_RESERVE = 2048  # for the reductions' slots, and what a driver keeps for each block


@attrs.frozen
class Tiling:
    """`lanes` threads share a row, and a block has `rows` rows. An access moves `width` elements.

    With `chunks` None the row stays in registers. Otherwise each thread takes that many vectors at a time, and
    up to `lds_bytes` of the row wait in LDS between one reduction and the next.
    """

    lanes: int
    width: int
    rows: int = 1
    chunks: int | None = None
    lds_bytes: int = 0

    def check(self, target: Target) -> None:
        if min(self.lanes, self.rows, self.width, self.chunks or 1) < 1 or self.width & self.width - 1:
            raise UsageError(f"{self} needs positive sizes, and a width that is a power of two")
        within_wave = target.wave_size % self.lanes == 0 and self.lanes * self.rows % target.wave_size == 0
        if not (within_wave or (self.lanes % target.wave_size == 0 and self.rows == 1)):
            raise UsageError(f"{self} must fill whole waves of {target.wave_size}, with one row if it spans several")


def widest_access(group: Group) -> int:
    """Elements in an access: 16 bytes of the widest type of which the most is moved."""
    tensors = [(operand.value, operand.frame) for operand in group.operands]
    tensors += [(value, group.frames[value]) for value in group.outputs]
    moved = [value for value, frame in tensors if frame == group.shape] or [value for value, _ in tensors]
    return max(ACCESS_BYTES // max((stored_type(value.type.element).nbytes for value in moved), default=4), 4)


def body_vectors(length: int, width: int) -> int:
    """The whole vectors of a row. If rows start misaligned, one fewer, so that it is the same for each."""
    return length // width if length % width == 0 else max(length // width - 1, 0)


def _resident_lanes(vectors: int, target: Target) -> int:
    """About `preferred` vectors to a thread, leaving as few threads idle as can be."""
    wave = target.wave_size
    preferred = 2 if target.vendor == "amd" else 3
    choices = [1 << power for power in range(wave.bit_length())] + list(range(2 * wave, MAX_BLOCK_SIZE + 1, wave))

    def cost(lanes: int) -> float:
        chunks = max(-(-vectors // lanes), 1)
        idle = lanes * chunks / max(vectors, 1) - 1
        return 8 * idle + abs(math.log2(chunks / preferred)) + (lanes & lanes - 1 != 0) / 2 + (lanes < min(vectors, 8))

    return min((lanes for lanes in choices if lanes * 4 >= vectors), key=cost)


def choose_tiling(group: Group, length: int, target: Target, lds_bytes: int) -> Tiling:
    """`lds_bytes` is the most that a block may use."""
    width = widest_access(group)
    aligned = math.gcd(length, width)
    if 2 * aligned >= width or length < _SHORTEST_SKEWED * width:
        width = aligned
    vectors = body_vectors(length, width)
    if not group.reductions and vectors > _MOST_RESIDENT // 2:
        return Tiling(256, width, chunks=2)
    if vectors <= _MOST_RESIDENT:
        lanes = _resident_lanes(vectors, target)
        return Tiling(lanes, width, rows=max(_SMALL_BLOCK // lanes, 1) if lanes <= target.wave_size else 1)
    return Tiling(512 if vectors <= 8192 else 1024, width, chunks=4, lds_bytes=lds_bytes - _LDS_RESERVE)

"""The part of a strided array that a tile covers: its addresses, and the masks at the array's edges."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs

from pyir.index.layout import Point
from pyir.ir import I32, I64, U32, U64, Type, Value
from pyir.ops.tile.registers import Registers
from pyir.ops.tile.thread import Limits, Share, all_of, branch
from pyir.ops.tile.types import TileType

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder


@attrs.frozen
class Known:
    """What is known of a window before the kernel runs."""

    axis: int
    """The axis of the tile along which elements lie closest in memory."""
    width: int
    """Along it, runs of this many elements are consecutive and aligned."""
    granules: tuple[int | None, ...]
    """For each axis of the array, a power of two that divides its size and the origin; None if no edge is crossed."""
    is_near: bool = False
    """No stride along the tile is negative, and it spans less than 2 GiB, so a 32-bit offset reaches all of it."""


def split_window(window: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value], Sequence[Value]]:
    """The origin, the sizes and the strides."""
    rank = len(window) // 3
    return window[:rank], window[rank : 2 * rank], window[2 * rank :]


def is_below(b: IRBuilder, index: Value, size: Value) -> Value:
    """Whether `index` lies from 0 up to `size`, in one comparison: unsigned, a negative index is a large one."""
    signed, unsigned = (I32, U32) if index.type is size.type is I32 else (I64, U64)
    below: Value = b.bitcast(b.cast(index, signed), unsigned) < b.bitcast(b.cast(b.smax(size, 0), signed), unsigned)
    return below


Edge: TypeAlias = tuple[int, int, int]
"""An axis of the array, a distance from the origin along it, and its granule."""
Runs: TypeAlias = dict[Point, list[Point]]
Access: TypeAlias = Callable[[Value | None, Runs], Sequence[Value]]
"""Accesses these runs where a mask holds, and gives what it has read into each. A store gives none."""


class Window:
    """The addresses and the masks of a thread's registers."""

    def __init__(self, b: IRBuilder, type: TileType, window: Sequence[Value], known: Known | None) -> None:
        self.b, self.share = b, Share(b, type)
        origin, self.sizes, strides = split_window(window)
        self.origin = [b.cast(at, I64) if size.type is I64 else at for at, size in zip(origin, self.sizes, strict=True)]
        self.known = known or Known(0, 1, (1,) * len(strides))
        self.leading = len(strides) - type.rank  # the array's axes that the tile lacks
        self.base = self._sum(origin, strides, I64)
        self._strides, self._offset_type = strides[self.leading :], I32 if self.known.is_near else I64
        self._own = self._sum(self.share.offsets, self._strides, self._offset_type)

    def _sum(self, counts: Sequence[Value | int], strides: Sequence[Value], type: Type) -> Value:
        b = self.b
        return sum((b.cast(x, type) * b.cast(y, type) for x, y in zip(counts, strides, strict=True)), b.const(0, type))

    def offset(self, register: Point) -> Value:
        """From `base`."""
        return self._own + self._sum(register, self._strides, self._offset_type)

    def index(self, register: Point) -> Value:
        return self.base + self.b.cast(self._own, I64) + self._sum(register, self._strides, I64)

    def _varies(self, axis: int, granule: int) -> bool:
        """Whether threads may differ. Elements of one granule are all inside the array or all outside."""
        return axis >= self.leading and self.share.layout.thread_bits(axis - self.leading) >= granule

    def _is_inside(self, edge: Edge, given: Value | None = None) -> Value:
        """`given` is a test that the whole block shares. Where it fails the array counts as empty."""
        b, (axis, start, granule) = self.b, edge
        origin, size = self.origin[axis], self.sizes[axis]
        if self._varies(axis, granule):
            origin += b.cast(self.share.offsets[axis - self.leading] & -granule, origin.type)
        return is_below(b, origin + start, size if given is None else b.select(given, size, 0))

    def _by_mask(self, access: Access, width: int, granules: Sequence[int | None]) -> list[Value]:
        """Runs that share a mask are accessed together."""
        groups: dict[tuple[Limits, tuple[Edge, ...]], Runs] = {}
        for run in self.share.runs(self.known.axis, width).values():
            pieces = [run] if self._is_whole(run) else [[r] for r in run if r in self.share.type.registers]
            for piece in pieces:
                point = (0,) * self.leading + piece[0]
                edges = tuple((i, point[i] & -granule, granule) for i, granule in enumerate(granules) if granule)
                groups.setdefault((self.share.limits(piece[0]), edges), {})[piece[0]] = piece
        held = Registers(self.b, self.share.type)
        is_inside = functools.cache(self._is_inside)
        all_inside = functools.cache(lambda *edges: all_of(map(is_inside, edges)))
        for (limits, edges), runs in groups.items():
            own = [edge for edge in edges if self._varies(edge[0], edge[2])]
            shared = all_inside(*[edge for edge in edges if edge not in own])
            tests = [is_inside(own[0], shared), *map(is_inside, own[1:])] if own else [shared]
            mask = all_of([self.share.within(limits), *tests])
            for run, value in zip(runs.values(), access(mask, runs), strict=False):
                held.put(run, value)
        return held.parts() if held.lanes else []

    def _is_whole(self, run: Sequence[Point]) -> bool:
        """Whether the tile's end cuts this run in no thread."""
        axis, shape = self.known.axis, self.share.type.shape
        return (
            len(run) == 1
            or not shape[axis] % len(run)
            or run[-1][axis] + self.share.layout.thread_bits(axis) < shape[axis]
        )

    def visit(self, access: Access) -> Sequence[Value]:
        """Access every register. Where the array's edge may cut a run, tiles that cross it go element by element."""
        b, known, shape = self.b, self.known, self.share.type.shape
        width = min(known.width, self.share.layout.run(known.axis, shape[known.axis])) if shape else 1
        axis = self.leading + known.axis
        if width == 1 or (known.granules[axis] or width) >= width:
            return self._by_mask(access, width, known.granules)
        origin, size = self.origin[axis], self.sizes[axis]
        interior = [None if i == axis else granule for i, granule in enumerate(known.granules)]
        return branch(
            b,
            is_below(b, origin, size) & is_below(b, origin + (shape[known.axis] - 1), size),
            lambda: self._by_mask(access, width, interior),
            lambda: self._by_mask(access, 1, known.granules),
        )

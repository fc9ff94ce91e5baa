"""The part of a strided array that a tile covers: its addresses, and the masks at the array's edges."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs

from pyir.index.layout import Point
from pyir.ir import I32, I64, U32, U64, ScalarType, Value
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
    starts_near: bool = False
    """Moreover `axis` is dense, and such an offset reaches the tile from where the array begins along that axis."""


def split_window(window: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value], Sequence[Value]]:
    """The origin, the sizes and the strides."""
    rank = len(window) // 3
    return window[:rank], window[rank : 2 * rank], window[2 * rank :]


def as_wide_as(b: IRBuilder, origin: Sequence[Value], sizes: Sequence[Value]) -> list[Value]:
    """So that a place in the tile, added to the origin, wraps only where it lies outside the array."""
    return [b.cast(at, I64) if size.type is I64 else at for at, size in zip(origin, sizes, strict=True)]


def is_below(b: IRBuilder, index: Value, size: Value) -> Value:
    """Whether `index` lies from 0 up to `size`, in one comparison: unsigned, a negative index is a large one."""
    signed, unsigned = (I32, U32) if index.type is size.type is I32 else (I64, U64)
    below: Value = b.bitcast(b.cast(index, signed), unsigned) < b.bitcast(b.cast(b.smax(size, 0), signed), unsigned)
    return below


def _number(count: Value | int) -> int | None:
    if isinstance(count, int):
        return count
    return None if count.constant is None else int(count.constant.value)


def _wrapped(number: int, type: ScalarType) -> int:
    return number % (1 << type.bits)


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
        self.origin = as_wide_as(b, origin, self.sizes)
        self.known = known or Known(0, 1, (1,) * len(strides))
        self.leading = len(strides) - type.rank  # the array's axes that the tile lacks
        self._array_strides = strides
        self.base = self._sum(self._terms(origin, strides, I64), I64)
        self._strides, self._offset_type = strides[self.leading :], I32 if self.known.is_near else I64
        self._own = self._sum(self._terms(self.share.offsets, self._strides, self._offset_type), self._offset_type)

    def _terms(self, counts: Sequence[Value | int], strides: Sequence[Value], type: ScalarType) -> list[Value]:
        """The products, with the constant ones last and as one. Most are constants, which `fold` need not see."""
        b, terms, constant = self.b, [], 0
        for pair in zip(counts, strides, strict=True):
            scale = math.prod(number for number in map(_number, pair) if number is not None)
            factors = [x for x in pair if isinstance(x, Value) and x.constant is None]
            if scale and factors:
                product = functools.reduce(operator.mul, [b.cast(factor, type) for factor in factors])
                terms.append(product if scale == 1 else product * _wrapped(scale, type))
            else:
                constant += scale
        return [*terms, b.const(_wrapped(constant, type), type)] if constant else terms

    def _sum(self, terms: Sequence[Value], type: ScalarType) -> Value:
        return functools.reduce(operator.add, terms) if terms else self.b.const(0, type)

    def base_and_shift(self) -> tuple[Value, Value | None]:
        """Their sum is `base`. A loop along the dense axis then changes only the shift, which has 32 bits."""
        if not self.known.starts_near:
            return self.base, None
        axis = self.leading + self.known.axis
        others = [0 if i == axis else at for i, at in enumerate(self.origin)]
        return self._sum(self._terms(others, self._array_strides, I64), I64), self.b.cast(self.origin[axis], I32)

    def offset(self, register: Point) -> Value:
        """From `base`."""
        return self._sum([self._own, *self._terms(register, self._strides, self._offset_type)], self._offset_type)

    def index(self, register: Point) -> Value:
        return self._sum([self.base, self.b.cast(self._own, I64), *self._terms(register, self._strides, I64)], I64)

    def _varies(self, axis: int, granule: int) -> bool:
        """Whether threads may differ. Elements of one granule are all inside the array or all outside."""
        return axis >= self.leading and self.share.layout.thread_bits(axis - self.leading) >= granule

    def _is_inside(self, edge: Edge, given: Value | None = None) -> Value:
        """`given` is a test that the whole block shares. Where it fails the array counts as empty."""
        b, (axis, start, granule) = self.b, edge
        origin, size = self.origin[axis], self.sizes[axis]
        if self._varies(axis, granule):
            offset = self.share.offsets[axis - self.leading]
            origin += b.cast(offset & -granule if granule > 1 else offset, origin.type)
        return is_below(b, origin + start if start else origin, size if given is None else b.select(given, size, 0))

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

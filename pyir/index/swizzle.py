"""Where each element of a tile lies in LDS, so that threads which access it together use different banks.

LDS is made of lines, each with one cell in every bank. Take lines of four cells, and a tile of 4 by 4 that is written
a row at a time and read a column at a time:

    Swizzle(shape=(4, 4), box=(1, 4), bases=((1, 2), (1, 2)))

Each box of the tile fills one line, and the boxes are counted plainly in row-major order. Within its line an element
lies at the xor of the bases of its coordinates' set bits, so (3, 1) lies in line 3, at (1 ^ 2) ^ 1 = 2:

    line 0   (0, 0) (0, 1) (0, 2) (0, 3)
    line 1   (1, 1) (1, 0) (1, 3) (1, 2)
    line 2   (2, 2) (2, 3) (2, 0) (2, 1)
    line 3   (3, 3) (3, 2) (3, 1) (3, 0)

Every row, and every column, has one element in each bank.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import attrs

from pyir.index.layout import Layout, Point, along, bits_below, flatten, lowest_bit

WIDEST_ACCESS = 16
_BANK_BYTES = 4


def xor_of(bases: Iterable[int], number: int) -> int:
    """The xor of the bases that the set bits of `number` choose."""
    return functools.reduce(operator.xor, [base for position, base in enumerate(bases) if (number >> position) & 1], 0)


class _Span:
    """The xors of some vectors, kept in echelon form."""

    def __init__(self, vectors: Iterable[int]) -> None:
        self._pivots: list[int] = []
        for vector in vectors:
            self.add(vector)

    def _reduced(self, vector: int) -> int:
        for pivot in self._pivots:
            vector = min(vector, vector ^ pivot)
        return vector

    def add(self, vector: int) -> None:
        self._pivots.append(self._reduced(vector))

    def __contains__(self, vector: int) -> bool:
        return not self._reduced(vector)


@attrs.frozen
class Banks:
    """How LDS serves a wave: as many neighbouring lanes at a time as fill a line."""

    line_bytes: int
    wide_read_lanes: tuple[int, ...] = ()
    """Where a 16-byte read serves other lanes together, those that differ by xors of these."""

    def together(self, nbytes: int, *, reads: bool) -> Sequence[int]:
        """Lanes that differ by xors of these access `nbytes` each at the same time."""
        is_special = reads and nbytes == WIDEST_ACCESS and self.wide_read_lanes
        return self.wide_read_lanes if is_special else bits_below(self.line_bytes // max(nbytes, _BANK_BYTES))


@attrs.frozen(cache_hash=True)
class Swizzle:
    """`bases` has, for each axis, the place in a line of each bit of a coordinate. Bits past the last have zero.

    Runs of `width` neighbours along `axis` lie side by side, and an access moves no more than one of them.
    """

    shape: tuple[int, ...]
    box: tuple[int, ...]
    bases: tuple[tuple[int, ...], ...]
    axis: int = 0
    width: int = 1

    @staticmethod
    def row_major(shape: Point) -> Swizzle:
        return Swizzle(shape, (1,) * len(shape), ((),) * len(shape))

    def flaw(self) -> str | None:
        """Why this does not give each element a place of its own, if it does not."""
        if not len(self.shape) == len(self.box) == len(self.bases) or min(self.shape, default=1) < 1:
            return "each axis needs a size, an extent of the box and bases"
        if not all(extent > 0 and extent.bit_count() == 1 for extent in self.box) or self.line > 1 << 16:
            return "the box must be small, and its extents powers of two"
        inner = [
            xor_of(bases, bit) for bases, extent in zip(self.bases, self.box, strict=True) for bit in bits_below(extent)
        ]
        in_line = all(0 <= base < self.line for bases in self.bases for base in bases)
        if not in_line or sorted(inner) != bits_below(self.line):
            return "the bases of the box must count a line"
        if self.width == 1:
            return None
        if not 0 <= self.axis < len(self.box) or self.width not in bits_below(self.box[self.axis] + 1):
            return "a run must be a power of two that fits the box"
        in_run = [base for bases in self.bases for base in bases if base % self.width]
        is_in_order = in_run == bits_below(self.width) == list(self.bases[self.axis][: len(in_run)])
        return None if is_in_order else "the elements of a run must lie side by side"

    @property
    def line(self) -> int:
        return math.prod(self.box)

    @property
    def counts(self) -> Point:
        """How many boxes lie along each axis."""
        return tuple(-(-size // extent) for size, extent in zip(self.shape, self.box, strict=True))

    @property
    def size(self) -> int:
        """The elements of LDS that it takes."""
        return self.line * math.prod(self.counts)

    def line_start(self, point: Point) -> int:
        return self.line * flatten(tuple(map(operator.floordiv, point, self.box)), self.counts)

    def in_line(self, point: Point) -> int:
        return functools.reduce(operator.xor, map(xor_of, self.bases, point), 0)

    def place(self, point: Point) -> int:
        return self.line_start(point) + self.in_line(point)


def _box_bits(shape: Point, axis: int, width: int, count: int) -> list[tuple[int, int]]:
    """`count` pairs of an axis and a bit: first a run along `axis`, then those that leave the least padding."""
    padded = [size + -size % width if i == axis else size for i, size in enumerate(shape)]

    def reluctance(candidate: tuple[int, int]) -> tuple[int, ...]:
        own, bit = candidate
        return (1, -shape[own] // bit) if padded[own] % (2 * bit) else (0, own != axis, -own)

    return sorted([(i, bit) for i, size in enumerate(shape) for bit in bits_below(size)], key=reluctance)[:count]


def _width(shape: Point, axis: int, nbytes: int, banks: Banks, *layouts: Layout) -> tuple[int, int]:
    """A thread's accesses on both sides, and the longer run.

    One side may be narrower, if lanes that go together fill the other's.
    """
    size = shape[axis]
    runs = [min(layout.run(axis, size), WIDEST_ACCESS // nbytes) for layout in layouts]

    def filled(layout: Layout, run: int) -> int:
        together = layout.lanes[: len(banks.together(run * nbytes, reads=False))]
        return lowest_bit(~((run - 1) | sum(step[axis] for step in together)))

    width = max(min(runs), min(max(runs), lowest_bit(size), *map(filled, layouts, runs)))
    counts = [-(-len(layout.registers(shape)) // min(run, width)) for layout, run in zip(layouts, runs, strict=True)]
    return sum(counts), width


@functools.lru_cache(maxsize=256)
def conflict_free(shape: Point, nbytes: int, writer: Layout, reader: Layout, banks: Banks) -> Swizzle:
    """The swizzle with the widest accesses that both layouts allow, and no bank conflict for either.

    Number the bits of a coordinate, those of the box first. Two elements share a bank if they differ by a xor of
    "collisions": a bit outside the box, together with its base. Each base is chosen so that no such difference is one
    between lanes that go together. That rules out at most half of the bases for each side, and one always remains
    where neighbouring lanes go together.
    """
    rank = len(shape)
    if not rank:
        return Swizzle.row_major(shape)
    widths = {axis: _width(shape, axis, nbytes, banks, writer, reader) for axis in reversed(range(rank))}
    axis, (_, width) = min(widths.items(), key=lambda item: (item[1][0], -item[1][1]))
    box = _box_bits(shape, axis, width, len(bits_below(banks.line_bytes // nbytes)))
    outer = [(i, bit) for i, size in enumerate(shape) for bit in bits_below(size) if (i, bit) not in box]
    steps = [along(*pair, rank) for pair in box + outer]
    number = {step: 1 << i for i, step in enumerate(dict.fromkeys([*steps, *filter(any, writer.lanes + reader.lanes)]))}
    cell = max(width, _BANK_BYTES // nbytes)  # elements this close are one access, or share a bank's word

    def differences(layout: Layout, reads: bool) -> list[int]:
        lanes = [number.get(step, 0) for step in layout.lanes]
        together = banks.together(min(width, layout.run(axis, shape[axis])) * nbytes, reads=reads)
        return [*bits_below(cell), *[xor_of(lanes, lane) for lane in together]]

    sides = _Span(differences(reader, True)), _Span(differences(writer, False))
    bases = {pair: 1 << i for i, pair in enumerate(box)}
    for pair in outer:
        bit = number[along(*pair, rank)]
        clashes = {base: [(bit | base) in side for side in sides] for base in range(0, 1 << len(box), cell)}
        bases[pair] = min(clashes, key=clashes.__getitem__)
        for side in sides:
            side.add(bit | bases[pair])
    return Swizzle(
        shape,
        tuple(1 << sum(own == i for own, _ in box) for i in range(rank)),
        tuple(tuple(bases[i, bit] for bit in bits_below(size)) for i, size in enumerate(shape)),
        axis,
        width,
    )

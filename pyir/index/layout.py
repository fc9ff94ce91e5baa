"""Which thread of a block holds which element of a tile.

Take a tile of 3 by 20, and two waves of four lanes:

    Layout(lanes=((0, 2), (0, 4)), waves=((1, 0),))

Each set bit of a thread's number moves it by that bit's step, so lane 3 of wave 1 has the offset
(0, 2) ^ (0, 4) ^ (1, 0) = (1, 6). The bits of a coordinate that no step takes count a thread's registers, plainly and
only as far as the shape goes: here rows 0 and 2, by columns 0, 1, 8, 9, 16 and 17. A thread holds the element at
`offset ^ register`:

    column   0 1 2 3 4 5 6 7 8 9 ... 15 16 17 18 19
    row 0    0 0 1 1 2 2 3 3 0 0 ...  3  0  0  1  1
    row 1    4 4 5 5 6 6 7 7 4 4 ...  7  4  4  5  5
    row 2    0 0 1 1 2 2 3 3 0 0 ...  3  0  0  1  1

Where that lies outside the shape, as (1, 6) ^ (2, 16) does, the register is padding and its content means nothing.
Threads that differ in a bit whose step is zero hold copies. Since a step is one bit of one axis, xor is also addition,
and an address is a thread's part plus a register's. Registers are values with no order of their own, so two layouts
with the same steps are the same.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias, cast

import attrs

Point: TypeAlias = tuple[int, ...]
"""A number for each axis: a coordinate, a step or a shape."""
_NEIGHBOURS = 64  # so many elements on end are worth a little padding


def bits_below(size: int) -> list[int]:
    """The bits that the numbers under `size` have: 1, 2, 4 and so on."""
    return [1 << position for position in range((size - 1).bit_length())]


def next_power_of_two(number: int) -> int:
    """The least power of two that is not under `number`."""
    return 1 << max(number - 1, 0).bit_length()


def lowest_bit(number: int) -> int:
    """The largest power of two that divides `number`."""
    return number & -number


def along(axis: int, distance: int, rank: int) -> Point:
    """The step of `distance` along one axis."""
    return tuple(distance if i == axis else 0 for i in range(rank))


def xor(first: Point, second: Point) -> Point:
    return tuple(map(operator.xor, first, second))


def flatten(point: Point, shape: Point) -> int:
    """The position of `point` in row-major order."""
    return sum(coordinate * math.prod(shape[axis + 1 :]) for axis, coordinate in enumerate(point))


def unflatten(position: int, shape: Point) -> Point:
    """The inverse of `flatten`. A position past the end lies further along the first axis."""
    point = []
    for axis in range(len(shape)):
        coordinate, position = divmod(position, math.prod(shape[axis + 1 :]))
        point.append(coordinate)
    return tuple(point)


def _steps(steps: Iterable[Iterable[int]]) -> tuple[Point, ...]:
    """What is malformed stays, for the op that takes the layout to refuse at the user's line."""
    try:
        return tuple(map(tuple, steps))
    except TypeError:
        return cast("tuple[Point, ...]", tuple(steps) if isinstance(steps, list) else steps)


@attrs.frozen(cache_hash=True)
class Layout:
    """A step for each bit of a lane's number, and for each bit of a wave's, the lowest first."""

    lanes: tuple[tuple[int, ...], ...] = attrs.field(converter=_steps)
    waves: tuple[tuple[int, ...], ...] = attrs.field(default=(), converter=_steps)

    @property
    def steps(self) -> tuple[Point, ...]:
        """A step for each bit of a thread's number."""
        return self.lanes + self.waves

    def with_steps(self, steps: Iterable[Point]) -> Layout:
        listed = tuple(steps)
        return Layout(listed[: len(self.lanes)], listed[len(self.lanes) :])

    def flaw(self, rank: int) -> str | None:
        """Why this is no layout of a tile with `rank` axes, if it is none."""
        for step in self.steps:
            if len(step) != rank:
                return f"the step {step} must have a number for each of {rank} axes"
            if not all(0 <= distance < 1 << 24 for distance in step) or sum(map(int.bit_count, step)) > 1:
                return f"the step {step} must be a power of two along one axis, under 2**24, or zero"
            if any(step) and self.steps.count(step) > 1:
                return f"two bits of a thread's number have the step {step}"
        return None

    def thread_bits(self, axis: int) -> int:
        """The bits of a coordinate along `axis` that the thread gives, which is also the largest offset."""
        return sum([step[axis] for step in self.steps])

    def copy_bits(self) -> int:
        """The bits of a thread's number that do not change what it holds."""
        return sum(1 << position for position, step in enumerate(self.steps) if not any(step))

    def offset(self, thread: int) -> Point:
        taken = [step for position, step in enumerate(self.steps) if (thread >> position) & 1]
        return functools.reduce(xor, taken, (0,) * len(self.steps[0]))

    def registers(self, shape: Point) -> tuple[Point, ...]:
        """The elements that thread 0 holds, in row-major order."""
        return _registers(self, shape)

    def runs(self, shape: Point, longest: int) -> tuple[tuple[Point, ...], ...]:
        """The registers in equal runs of neighbours, along the axis where those are longest."""
        return _runs(self, shape, longest)

    def run(self, axis: int, size: int) -> int:
        """How many neighbours along an axis of `size` a thread holds side by side: a power of two."""
        return lowest_bit(self.thread_bits(axis) | next_power_of_two(size))

    def take(self, axes: Sequence[int | None]) -> Layout:
        """The layout whose axis i is this one's `axes[i]`; along None no thread moves.

        It transposes, adds axes and drops them. Threads that differed only along a dropped axis hold copies.
        """
        return _taken(self, tuple(axes))

    def before_broadcast(self, shape: Point, result: Point) -> Layout:
        """How to hold a tile of `shape`, so that it broadcasts to `result` in this layout with no exchange."""
        if shape == result:
            return self
        axes = range(len(result) - len(shape), len(result))
        return self.take([axis if size == result[axis] else None for axis, size in zip(axes, shape, strict=True)])

    @staticmethod
    def of_broadcast(operands: Sequence[tuple[Layout, Point]], result: Point) -> Layout | None:
        """The layout to which tiles of these layouts and shapes all broadcast with no exchange, if there is one."""
        rank, first = len(result), operands[0][0]
        aligned = [layout.take([None] * (rank - len(shape)) + [*range(len(shape))]) for layout, shape in operands]
        bits = zip(*[layout.steps for layout in aligned], strict=False)
        joined = first.with_steps(tuple(map(max, zip(*steps, strict=True))) for steps in bits)
        agree = all(joined.before_broadcast(shape, result) == layout for layout, shape in operands)
        return joined if agree and joined.flaw(rank) is None else None

    def reshaped(self, shape: Point, result: Point) -> Layout | None:
        """The layout in which each thread keeps its elements when `shape` becomes `result`, if there is one."""
        return _reshaped(self, shape, result)


@functools.lru_cache(maxsize=1024)
def _taken(layout: Layout, axes: tuple[int | None, ...]) -> Layout:
    return layout.with_steps([tuple([0 if axis is None else step[axis] for axis in axes]) for step in layout.steps])


@functools.lru_cache(maxsize=1024)
def _reshaped(layout: Layout, shape: Point, result: Point) -> Layout | None:
    moved = {(0,) * len(shape): (0,) * len(result)}
    for old, new in _equal_runs(shape, result):
        before, after = _along_axes(shape, old), _along_axes(result, new)
        if all(size.bit_count() == 1 for size in before[1:] + after[1:]):  # else a bit becomes no bit
            for step in layout.steps:
                own = _along_axes(step, old)
                if any(own) and all(map(operator.lt, own[1:], before[1:])):
                    point = dict(zip(new, unflatten(flatten(own, before), after), strict=True))
                    moved[step] = tuple(point.get(axis, 0) for axis in range(len(result)))
    return layout.with_steps(map(moved.__getitem__, layout.steps)) if moved.keys() >= set(layout.steps) else None


@functools.lru_cache(maxsize=1024)
def _registers(layout: Layout, shape: Point) -> tuple[Point, ...]:
    return tuple(itertools.product(*[_without_bits(layout.thread_bits(i), size) for i, size in enumerate(shape)]))


@functools.lru_cache(maxsize=1024)
def _runs(layout: Layout, shape: Point, longest: int) -> tuple[tuple[Point, ...], ...]:
    if not shape:
        return (((),),)
    length, axis = max((min(layout.run(i, size), lowest_bit(size), longest), i) for i, size in enumerate(shape))
    steps = [along(axis, distance, len(shape)) for distance in range(length)]
    firsts = [register for register in layout.registers(shape) if not register[axis] % length]
    return tuple(tuple(xor(first, step) for step in steps) for first in firsts)


def _without_bits(bits: int, size: int) -> Iterator[int]:
    number = 0
    while number < size:
        yield number
        number = ((number | bits) + 1) & ~bits  # the carry runs through the bits that are left out


def _along_axes(point: Point, axes: Sequence[int]) -> Point:
    return tuple(point[axis] for axis in axes)


def _equal_runs(first: Point, second: Point) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that have as many elements in one shape as in the other, less those of size 1."""
    left, right = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (first, second))
    while left:
        old, new = [left.pop(0)], [right.pop(0)]
        while (excess := math.prod(_along_axes(first, old)) - math.prod(_along_axes(second, new))) != 0:
            if excess < 0:
                old.append(left.pop(0))
            else:
                new.append(right.pop(0))
        yield old, new


@attrs.frozen
class Block:
    """The threads that hold a tile together."""

    wave_size: int
    waves: int

    @property
    def lane_bits(self) -> int:
        return self.wave_size.bit_length() - 1

    @property
    def wave_bits(self) -> int:
        """Only a power of two of the waves share out a tile. Any others hold copies."""
        return self.waves.bit_length() - 1

    def layout(self, steps: Sequence[Point], rank: int) -> Layout:
        """The layout with these steps for a thread's lowest bits, and copies for the rest."""
        padded = [*steps, *[(0,) * rank] * (self.lane_bits + (self.waves - 1).bit_length() - len(steps))]
        return Layout(padded[: self.lane_bits], padded[self.lane_bits :])

    def can_hold(self, layout: Layout) -> bool:
        has_all_bits = (len(layout.lanes), len(layout.waves)) == (self.lane_bits, (self.waves - 1).bit_length())
        return has_all_bits and not any(map(any, layout.waves[self.wave_bits :]))

    def blocked(self, shape: Point, runs: Sequence[tuple[int, int]] = ()) -> Layout:
        """Neighbouring threads hold neighbouring runs of elements.

        `runs` has pairs of an axis and a run's length, the axis of nearest neighbours first. Other axes follow from
        the last to the first. Steps that bring no padding come first, and runs are cut short only where threads
        would otherwise be left with nothing.
        """
        wanted, lengths = self.lane_bits + self.wave_bits, dict(runs)
        order = list(dict.fromkeys([*lengths, *reversed(range(len(shape)))]))
        bits = [(axis, bit) for axis in order for bit in bits_below(shape[axis])]

        def reluctance(candidate: tuple[int, int]) -> tuple[int, ...]:
            axis, bit = candidate
            if bit < lengths.get(axis, 1):
                return 3, -order.index(axis), -bit
            padding = -shape[axis] % (2 * bit)
            if 3 * padding > shape[axis]:
                return (2,)
            return (int(padding > 0 and (axis != order[0] or bit >= _NEIGHBOURS)),)

        chosen = sorted(bits, key=reluctance)[:wanted]
        return self.layout([along(axis, bit, len(shape)) for axis, bit in bits if (axis, bit) in chosen], len(shape))

"""One thread's view of a tile, with which the expansions are written."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from pyir.index.layout import Point, along, lowest_bit, xor
from pyir.ir import I32, Value
from pyir.ops.tile.types import TileType, tile_type

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

Limits: TypeAlias = tuple[tuple[int, int], ...]
"""Pairs of an axis and a number, under which a thread's offset along that axis must lie."""


def result_types(b: IRBuilder) -> list[TileType]:
    """Of the op that is being expanded."""
    return [tile_type(result) for result in b.expanded.results]  # type: ignore[attr-defined]


def result_type(b: IRBuilder) -> TileType:
    return result_types(b)[0]


def _shifted(bits: Value, left: int) -> Value:
    return bits << left if left > 0 else bits >> -left if left else bits


def thread_xor(b: IRBuilder, bases: Sequence[int]) -> Value:
    """The xor of the bases that the set bits of the thread's number choose."""
    built_once: Callable[..., Value] = b.built_once  # type: ignore[attr-defined]
    return built_once((thread_xor, *bases), lambda: bits_xor(b, b.thread_id_x(), bases))


def bits_xor(b: IRBuilder, number: Value, bases: Sequence[int]) -> Value:
    """The xor of the bases that the set bits of `number` choose. Bits that move alike move together."""
    masks: dict[int, int] = {}
    for position, base in enumerate(bases):
        for destination in range(base.bit_length()):
            if (base >> destination) & 1:
                masks[destination - position] = masks.get(destination - position, 0) | (1 << position)
    fields = [_shifted(number & mask, shift) for shift, mask in masks.items()]
    return functools.reduce(operator.xor, fields) if fields else b.const(0, I32)


def all_of(conditions: Iterable[Value | None]) -> Value | None:
    """None stands for a condition that always holds."""
    given = [condition for condition in conditions if condition is not None]
    return functools.reduce(operator.and_, given) if given else None


def branch(
    b: IRBuilder, cond: Value | None, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """What `then` builds where `cond` holds or is None, and what `otherwise` builds elsewhere."""
    if cond is None:
        return then()
    choice = b.scf_if_else(cond)
    with choice as sides:
        for side, build in zip(sides, (then, otherwise), strict=True):
            with side:
                b.scf_yield(*build())
    results: Sequence[Value] = choice.results
    return results


class Share:
    """Where the running thread's share of a tile lies. Its values are built once, where the builder then stands."""

    def __init__(self, b: IRBuilder, type: TileType) -> None:
        self.b, self.type, self.layout = b, type, type.known_layout
        self.offsets = [thread_xor(b, [step[axis] for step in self.layout.steps]) for axis in range(type.rank)]
        self._thread_bits = [self.layout.thread_bits(axis) for axis in range(type.rank)]

    def limits(self, register: Point) -> Limits:
        """What a thread must meet for `register` to be no padding. Registers with equal limits share a test."""
        limits = []
        for axis, (size, start, bits) in enumerate(zip(self.type.shape, register, self._thread_bits, strict=True)):
            room = size - start
            if room <= bits:
                limits.append((axis, room + -room % lowest_bit(bits)))
        return tuple(limits)

    def within(self, limits: Limits) -> Value | None:
        return all_of(self.offsets[axis] < limit for axis, limit in limits)

    def is_first_copy(self) -> Value | None:
        """True in just one of the threads that hold the same elements."""
        copies = self.layout.copy_bits()
        return self.b.cmp_eq(self.b.thread_id_x() & copies, 0) if copies else None

    def runs(self, axis: int, width: int) -> dict[Point, list[Point]]:
        """The registers in runs of `width` along `axis`, by their first. A last run may pass the tile's end."""
        if width == 1:
            return {register: [register] for register in self.type.registers}
        steps = [along(axis, distance, self.type.rank) for distance in range(width)]
        return {first: [xor(first, step) for step in steps] for first in self.type.registers if not first[axis] % width}

"""The tile type."""

from __future__ import annotations

import functools
import math

from pyir.index.layout import Layout, Point
from pyir.ir import REGISTER_TYPE, DeduceError, Op, ScalarType, Type, Value
from pyir.ops.runs import run_of
from pyir.registry import Constraint
from pyir.targets import Target

MAX_RANK = 8
MAX_ELEMENTS = 1 << 20
_LONGEST_RUN = 16


@REGISTER_TYPE("tile")
class TileType(Type):
    """An array that a block's threads hold together. With no layout, the compiler has yet to choose one."""

    elem: ScalarType
    shape: tuple[int, ...]
    layout: Layout | None = None

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_RANK or min(self.shape, default=1) < 1:
            raise DeduceError(f"a tile has at most {MAX_RANK} axes, each of size 1 or more, got {self.shape!r:.80}")
        if self.size > MAX_ELEMENTS:
            raise DeduceError(f"a tile of {self.shape} is too large: it may have {MAX_ELEMENTS} elements")
        if self.layout is not None and (flaw := self.layout.flaw(self.rank)):
            raise DeduceError(f"this is no layout of a tile of {self.shape}: {flaw}")

    @property
    def element(self) -> ScalarType:
        return self.elem

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def known_layout(self) -> Layout:
        if self.layout is None:
            raise DeduceError(f"{self} has no layout yet; the pass tile-layouts gives it one")
        return self.layout

    @property
    def registers(self) -> tuple[Point, ...]:
        """The coordinates of thread 0's elements."""
        return self.known_layout.registers(self.shape)

    @property
    def runs(self) -> tuple[tuple[Point, ...], ...]:
        """The registers of each part. Neighbours stay together as a vector, so that one op serves them all."""
        return self.known_layout.runs(self.shape, _LONGEST_RUN)

    def with_layout(self, layout: Layout | None) -> TileType:
        return self if layout == self.layout else _laid_out(self.elem, self.shape, layout)

    def parts(self, target: Target) -> tuple[Type, ...]:
        return (run_of(self.elem, len(self.runs[0])),) * len(self.runs)

    def __str__(self) -> str:
        return Type.__str__(self) if self.layout else f"tile<{self.elem}, {list(self.shape)}>"


_laid_out = functools.lru_cache(maxsize=1024)(TileType)  # so that a layout is checked once

TILE = Constraint("a tile", lambda type: isinstance(type, TileType))
TILE_OR_SCALAR = Constraint("a tile or a scalar", lambda type: isinstance(type, TileType | ScalarType))


def is_tile(value: Value) -> bool:
    return isinstance(value.type, TileType)


def touches_tiles(op: Op) -> bool:
    return any(map(is_tile, (*op.operands, *op.results)))


def tile_type(value: Value) -> TileType:
    assert isinstance(value.type, TileType)
    return value.type

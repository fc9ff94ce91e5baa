"""What the pass `tile-layouts` asks of an op that takes or gives tiles."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import ClassVar

from pyir.index.layout import Block, Layout
from pyir.ir import Kernel, Value
from pyir.ir.interfaces import Interface
from pyir.ops.tile.types import TileType, tile_type
from pyir.targets import Target


def block_of(kernel: Kernel, target: Target) -> Block:
    return Block(target.wave_size, kernel.threads(target) // target.wave_size)


class Priority(enum.IntEnum):
    """How much it matters that an op gets the layout it prefers."""

    NONE = 0
    MEMORY = 1
    PRODUCT = 2


class LayoutRule(Interface):
    """An op works in one layout, its own, and that decides the layout of each of its `tiles`.

    By default they all have its own, after broadcasting. An op whose tiles have one shape needs no rule.
    """

    priority: ClassVar[Priority] = Priority.NONE
    is_cheap: ClassVar[bool] = False
    """Computing it again in another layout costs less than converting its result."""
    main: ClassVar[int] = -1
    """Which of `tiles` has the op's own shape and layout."""
    converted: ClassVar[tuple[int, ...]] = ()
    """Those of `tiles` whose layout suits this op alone, so that they are converted as late as can be."""
    wished: ClassVar[tuple[int, ...]] = ()
    """Those of `tiles` to which a fixed layout spreads only once the products have spread theirs."""

    @property
    def tiles(self) -> list[Value]:
        """The operands and then the results that are tiles."""
        return [value for value in self.op.operands + self.op.results if isinstance(value.type, TileType)]

    @property
    def type(self) -> TileType:
        return tile_type(self.tiles[self.main])

    def block(self, target: Target) -> Block:
        assert self.op.region is not None
        return block_of(self.op.region.kernel, target)

    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        """The layout of each of `tiles`; None for an operand that may have any."""
        shape = self.type.shape
        return [own.before_broadcast(tile_type(tile).shape, shape) for tile in self.tiles]

    def implied(self, position: int, layout: Layout, target: Target) -> Layout | None:
        """Its own layout, given that of one of `tiles`; None if that does not decide it, or does not suit the op."""
        return layout if tile_type(self.tiles[position]).shape == self.type.shape else None

    def preferred(self, target: Target, later: Layout | None) -> Layout:
        """Its own layout where nothing implies one. `later` is one to which its result will be converted."""
        return self.block(target).blocked(self.type.shape)

    def fixed(self, target: Target) -> Layout | None:
        """Its own layout, if that has been chosen already."""
        return self.type.layout

"""What one thread holds of a tile, by the coordinates of its registers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from pyir.index.layout import Layout, Point
from pyir.ir import DeduceError, Value
from pyir.ops.runs import Lane, gathered, lanes_of
from pyir.ops.tile.types import TileType

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder


class Held(Protocol):
    """A tile as an expansion gets it: a scalar or a vector for each of `type.runs`."""

    @property
    def type(self) -> TileType: ...

    def __iter__(self) -> Iterator[Value]: ...


class Registers:
    """Knows the lane of a vector in which each register lies, and builds an op only when asked for another vector."""

    def __init__(self, b: IRBuilder, type: TileType) -> None:
        self.b, self.type = b, type
        self.lanes: dict[Point, Lane] = {}

    @staticmethod
    def of(b: IRBuilder, tile: Held, layout: Layout | None = None) -> Registers:
        """The tile must have `layout`, if one is given."""
        if layout not in (None, tile.type.layout):
            raise DeduceError(f"{tile.type} should have the layout {layout}; the pass tile-layouts converts it")
        held = Registers(b, tile.type)
        for run, part in zip(tile.type.runs, tile, strict=True):
            held.put(run, part)
        return held

    def __getitem__(self, register: Point) -> Value:
        return gathered(self.b, [self.lanes[register]])

    def run(self, registers: Iterable[Point]) -> Value:
        """These as one vector, or as a scalar if there is one. Those past the tile's end are zero."""
        return gathered(self.b, [self.lanes.get(at) or (self.b.const(0, self.type.elem), 0) for at in registers])

    def put(self, registers: Iterable[Point], run: Value) -> None:
        self.lanes.update(zip(registers, lanes_of(run), strict=True))

    def parts(self) -> list[Value]:
        """What an expansion gives."""
        return [self.run(run) for run in self.type.runs]

    def moved(self, type: TileType, source: Callable[[Point], Point]) -> list[Value]:
        """The parts of a tile of `type`, each of whose registers is this one's `source` of it."""
        runs = [tuple(map(source, run)) for run in type.runs]
        built = {run: self.run(run) for run in dict.fromkeys(runs)}
        return [built[run] for run in runs]


def elements(b: IRBuilder, tile: Held, layout: Layout | None = None) -> dict[Point, Value]:
    """Each register as a scalar, in the order of `type.registers`."""
    held = Registers.of(b, tile, layout)
    return {register: held[register] for register in tile.type.registers}


def parts_from(b: IRBuilder, type: TileType, scalars: Sequence[Value]) -> list[Value]:
    """What an expansion gives, from a scalar for each of `type.registers`."""
    held = Registers(b, type)
    held.lanes.update(zip(type.registers, [(scalar, 0) for scalar in scalars], strict=True))
    return held.parts()

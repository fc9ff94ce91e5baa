"""The `tile.*` ops: arrays that the threads of one block hold together."""

from pyir.ops.tile import copy, dot, group, indexed, lds, memory, reduce, runs, scan, shapes, updates, values  # noqa: F401
from pyir.ops.tile.rules import LayoutRule as LayoutRule
from pyir.ops.tile.types import TileType as TileType

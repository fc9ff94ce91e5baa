"""How long a GEMM takes where groups of waves multiply from LDS, and so which tile it should have.

Such a product takes a tile of nearly any width, and its time follows from a few rates. A block is as slow as its
products or as its loads from the cache. Blocks run in rounds, one to a compute unit, and all together are no faster
than memory. So 8192 by 576 is best cut into 256 tiles of 128 by 144, which are two rounds on 132 units.
"""

from __future__ import annotations

import attrs

from pyir.targets.facts import Rates

_NBYTES, _SUM_BYTES = 2, 4
_FEW_ROWS = (16, 32, 48, 80, 96, 112)  # with these the product is transposed, and its columns go to a group
_GROUP_ROWS = 64
_TILES = [(rows, columns) for rows in (128, 64) for columns in (128, 256, 64, 32, 192, 96, 160, 224, 144, 112, 80)]
_ODD_WIDTH = 1.04  # its rows pass through LDS with padding
_IN_PAIRS = 1.3  # small tiles draw more from the cache, and so more power, which lowers the clock
_SPLITS, _LEAST_SPLIT = (1, 2, 4, 8, 16), 256
_DEPTHS, _LEAST_STAGES = (256, 192, 128, 64), 3


@attrs.frozen
class Estimate:
    """Of `batch` products of M by K and K by N."""

    rates: Rates
    lds_bytes: int
    m: int
    n: int
    k: int
    batch: int

    def blocks(self, rows: int, columns: int) -> int:
        return self.batch * -(-self.m // rows) * -(-self.n // columns)

    def depth(self, rows: int, columns: int) -> int:
        """As much as divides K and leaves enough stages, since each trip has a cost of its own."""
        least = _LEAST_STAGES * (2 if self.run_in_pairs(rows, columns) else 1)
        trips = -(-self.k // _DEPTHS[-1])
        even = [depth for depth in _DEPTHS if trips * _DEPTHS[-1] % depth == 0]
        return next((depth for depth in even if self._room(rows, columns, depth) >= least), _DEPTHS[-1])

    def stages(self, rows: int, columns: int) -> int:
        room = self._room(rows, columns, self.depth(rows, columns))
        return room // 2 if self.run_in_pairs(rows, columns) else room

    def _room(self, rows: int, columns: int, depth: int) -> int:
        return (self.lds_bytes - self.rates.spare_lds_bytes) // ((rows + columns) * depth * _NBYTES)

    def run_in_pairs(self, rows: int, columns: int) -> bool:
        """Whether two blocks share a unit, so that one multiplies while the other starts or stores."""
        fit = self._room(rows, columns, _DEPTHS[-1]) >= 2 * _LEAST_STAGES
        return fit and self.blocks(rows, columns) > self.rates.units

    def cycles(self, rows: int, columns: int, splits: int = 1) -> tuple[float, float]:
        """The time, and what it would be if memory were no bound."""
        rates, rounds = self.rates, -(-self.blocks(rows, columns) * splits // self.rates.units)
        outside = max(rows - self.m, 0) + max(columns - self.n, 0)
        loaded = (rows + columns + outside * rates.edge_surcharge) * _NBYTES / rates.cache_bytes
        work = self.k / splits * max(rows * columns / rates.products, loaded)
        work *= 1 if columns.bit_count() == 1 else _ODD_WIDTH
        if self.run_in_pairs(rows, columns):
            own = rounds * work * _IN_PAIRS + rates.block_cycles
        else:
            own = rounds * (work + rates.block_cycles)
        streaming = self.batch * (self.m + self.n) * self.k * _NBYTES / rates.memory_bytes + rates.block_cycles
        parts = 3 * splits * self.batch * self.m * self.n * _SUM_BYTES  # written, which counts twice, and read again
        adding = 0 if splits == 1 else rates.launch_cycles + parts / rates.memory_bytes
        return max(own, streaming) + adding, own

    def quickest_tile(self, may_split: bool) -> tuple[int, int]:
        if (rows := self.m + -self.m % _FEW_ROWS[0]) in _FEW_ROWS:
            return rows, _GROUP_ROWS

        def time(tile: tuple[int, int]) -> tuple[float, float]:
            rows, columns = tile
            return self.cycles(rows, columns, self.quickest_splits(rows, columns) if may_split else 1)

        return min(_TILES, key=time)

    def quickest_splits(self, rows: int, columns: int) -> int:
        choices = [count for count in _SPLITS if count == 1 or self.k >= count * _LEAST_SPLIT]
        return min(choices, key=lambda count: self.cycles(rows, columns, count)[0])

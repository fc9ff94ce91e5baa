"""The order in LDS that a bulk copy writes, and that a group of waves multiplies from.

Take 16 rows of 128 f16. They are cut into two panels of 64 columns, one behind the other, so that each row of a panel
is a line of 128 bytes. Its eight chunks of 16 bytes trade places by a xor with the row's number:

    panel 0, row 0    0 1 2 3 4 5 6 7
    panel 0, row 1    1 0 3 2 5 4 7 6
    ...
    panel 1, row 0    8 9 ...

Rows too short for that have panels of 64 or 32 bytes, with two or four rows to a line.
"""

from __future__ import annotations

import math

import attrs

from pyir.index.layout import bits_below
from pyir.index.swizzle import WIDEST_ACCESS, Swizzle

LINE_BYTES = 128
ROWS_A_PERIOD = 8
"""After so many rows the pattern repeats."""
ALIGN = ROWS_A_PERIOD * LINE_BYTES


@attrs.frozen
class Panels:
    """`rows` of `length` neighbours, of `nbytes` each."""

    rows: int
    length: int
    nbytes: int

    @property
    def is_possible(self) -> bool:
        return not self.rows % ROWS_A_PERIOD and self.row_bytes >= 2 * WIDEST_ACCESS

    @property
    def row_bytes(self) -> int:
        """Of one panel."""
        return math.gcd(self.length * self.nbytes, LINE_BYTES)

    @property
    def width(self) -> int:
        """The columns of one panel."""
        return self.row_bytes // self.nbytes

    def start(self, row: int, column: int) -> int:
        """Where this element would lie with no xor, which the hardware applies to each address."""
        panel, within = divmod(column, self.width)
        return (panel * self.rows + row) * self.width + within

    @property
    def swizzle(self) -> Swizzle:
        """Of the tile of `length` by `rows`."""
        chunk, rows_a_line = WIDEST_ACCESS // self.nbytes, LINE_BYTES // self.row_bytes
        in_line = [self.width * bit for bit in bits_below(rows_a_line)]
        flips = [chunk * bit for bit in bits_below(self.width // chunk)]
        bases = tuple(bits_below(self.width)), (*in_line, *flips)
        return Swizzle((self.length, self.rows), (self.width, rows_a_line), bases, 0, chunk)

"""The product behind every matrix instruction."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pyir.ir import Array
from pyir.testing.llvm.machine import Machine
from pyir.testing.llvm.values import Value

Layout = Callable[[Array, Array], tuple[Array, Array]]
"""From a lane and a position in that lane's registers, to a row and a column."""


def multiply_add(
    m: Machine, a: tuple[Value, Layout], b: tuple[Value, Layout], c: tuple[Value, Layout], blocks: int = 1
) -> Value:
    """A · B + C in each wave, or in each of its `blocks`, laid out as C is. A is m by k, and B is k by n."""
    m.report(m.active & m.any_in(m.wave_size, ~m.active), "a matrix instruction needs every lane of the wave")
    matrices = []
    for value, layout in (a, b, c):
        m.require_defined(value, "an operand")
        numbers = value.signed.astype(np.float64) if value.type.float_dtype is None else value.floats
        held = m.spread(numbers).reshape(-1, m.wave_size // blocks, value.type.lanes)
        rows, columns = layout(*np.indices(held.shape[1:]))
        matrix = np.zeros((len(held), rows.max() + 1, columns.max() + 1))
        matrix[:, rows, columns] = held
        if rows.size > matrix[0].size:
            differs = (matrix[:, rows, columns].view(np.uint64) != held.view(np.uint64)).any(axis=2)
            m.report(m.active & differs.ravel(), "lanes that must hold copies of an operand differ")
        matrices.append(matrix)
    sums = matrices[0] @ matrices[1] + matrices[2]
    if c[0].type.float_dtype is None:
        sums = sums.astype(np.int64)
    return m.result(sums[:, rows, columns].reshape(len(m.active), -1))


def transposed(layout: Layout) -> Layout:
    return lambda lane, position: layout(lane, position)[::-1]

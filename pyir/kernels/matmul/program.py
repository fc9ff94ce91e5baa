"""C = epilogue(A · Bᵀ), in tiles."""

# To mypy, arithmetic on tiles gives a plain Tensor, and a run-time value is no number.
# mypy: disable-error-code="arg-type, assignment, operator, return-value"

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from pyir import tile
from pyir.frontend.kernel.function import kernel
from pyir.index import Layout
from pyir.ir import F32, I8, I32, Value
from pyir.tile import Array, Tile

Epilogue: TypeAlias = Callable[[Tile, Value, Value, Value], Tile]
"""From a block's sums, and their batch, first row and first column, to what is stored."""

_ROWS_OF_TILES_TOGETHER = 8


@kernel(waves=4)
def matmul(
    a: Array,
    b: Array,
    c: Array,
    *,
    BM: int = 128,
    BN: int = 128,
    BK: int = 64,
    stages: int | None = None,
    splits: int = 1,
    block_k: int | None = None,
    layout: Layout | None = None,
    epilogue: Epilogue | None = None,
) -> None:
    """`a` is (M, K), `b` is (N, K) and `c` is (M, N); each may have a batch axis in front.

    The grid is (tiles of C, batch * splits). With `splits`, that second number counts the parts in `c`, each of
    which gets the sums over a stretch of K. With `block_k`, `b` is preshuffled: (K / block_k, N, block_k).
    """
    m, n = _corner(c.shape[-2], c.shape[-1], BM, BN)
    batch = part = tile.block_id(1)
    first = 0
    end = a.shape[-1]
    if splits > 1:
        stretch = _count(end, splits * BK) * BK
        batch, first = part // splits, part % splits * stretch
        end = min(end, first + stretch)

    sums = tile.zeros((BM, BN), I32 if a.dtype is I8 else F32, layout=layout)
    for k in range(first, end, BK):
        left = tile.load(a, (batch, m, k)[-a.ndim :], (BM, BK), stages=stages)
        if block_k is None:
            right = tile.load(b, (batch, n, k)[-b.ndim :], (BN, BK), stages=stages)
        else:
            right = _load_preshuffled(b, n, k, BN, BK, block_k, stages)
        sums = tile.dot(left, right.T, sums)
    tile.store(c, (part, m, n)[-c.ndim :], sums if epilogue is None else epilogue(sums, batch, m, n))


@kernel(waves=4)
def add_parts(parts: Array, c: Array, *, BM: int, BN: int, splits: int, epilogue: Epilogue | None = None) -> None:
    """Finish a split `matmul`. Its parts are added first to last, so every run gives the same bits."""
    m, n = _corner(c.shape[-2], c.shape[-1], BM, BN)
    batch = tile.block_id(1)
    sums = tile.load(parts, (batch * splits, m, n), (BM, BN))
    for split in range(1, splits):
        sums = sums + tile.load(parts, (batch * splits + split, m, n), (BM, BN))
    tile.store(c, (batch, m, n)[-c.ndim :], sums if epilogue is None else epilogue(sums, batch, m, n))


def _count(size: Value, step: int) -> Value:
    """How many steps cover `size`."""
    steps: Value = (size + (step - 1)) // step
    return steps


def _corner(rows: Value, columns: Value, BM: int, BN: int) -> tuple[Value, Value]:
    """Consecutive blocks go down a few rows of tiles before they move right, so they share A and B in cache."""
    band, place = divmod(tile.block_id(0), _ROWS_OF_TILES_TOGETHER * _count(columns, BN))
    top = band * _ROWS_OF_TILES_TOGETHER
    right, down = divmod(place, min(_count(rows, BM) - top, _ROWS_OF_TILES_TOGETHER))
    return (top + down) * BM, right * BN


def _load_preshuffled(b: Array, n: Value, k: Value, BN: int, BK: int, block_k: int, stages: int | None) -> Tile:
    if block_k % BK == 0:
        return tile.load(b, (k // block_k, n, k % block_k), (BN, BK), stages=stages)
    if BK % block_k == 0:
        blocks = tile.load(b, (k // block_k, n, 0), (BK // block_k, BN, block_k), stages=stages)
        return blocks.transpose(1, 0, 2).reshape(BN, BK)
    columns = k + tile.arange(BK)
    return tile.gather(b, (columns // block_k, n + tile.arange(BN)[:, None], columns % block_k))

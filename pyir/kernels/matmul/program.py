"""C = epilogue(A · Bᵀ), in tiles."""

# To mypy, arithmetic on tiles gives a plain Tensor, and a run-time value is no number.
# mypy: disable-error-code="arg-type, assignment, operator, return-value"

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from pyir import tile
from pyir.frontend.kernel.function import kernel
from pyir.index import Layout
from pyir.ir import F32, I8, I32, Value
from pyir.tile import Array, Tile

Epilogue: TypeAlias = Callable[[Tile, Value, Value, Value], Tile]
"""From a block's sums, and their batch, first row and first column, to what is stored."""

_PARTS_AT_ONCE = 8  # more would not fit in registers
_ROWS_OF_TILES_TOGETHER = 16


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
    m, n = corner(tile.block_id(0), c.shape[-2], c.shape[-1], BM, BN)
    part = tile.block_id(1)
    batch, split = (part // splits, part % splits) if splits > 1 else (part, 0)
    (sums,) = multiply(a, [b], (batch, m, n), (BM, BN, BK), split, splits, stages, block_k, layout)
    tile.store(c, (part, m, n)[-c.ndim :], sums if epilogue is None else epilogue(sums, batch, m, n))


@kernel(waves=4)
def multiply(
    a: Array,
    rights: Sequence[Array],
    origin: tuple[Value, Value, Value],
    sizes: tuple[int, int, int],
    split: Value | int,
    splits: int,
    stages: int | None,
    block_k: int | None = None,
    layout: Layout | None = None,
) -> list[Tile]:
    """A block's sums of `a` with each of `rights`, over one of `splits` stretches of K."""
    (batch, m, n), (BM, BN, BK) = origin, sizes
    first, end = 0, a.shape[-1]
    if splits > 1:
        stretch = _count(end, splits * BK) * BK
        first = split * stretch
        end = min(end, first + stretch)

    sums = [tile.zeros((BM, BN), I32 if a.dtype is I8 else F32, layout=layout)] * len(rights)
    for k in range(first, end, BK):
        left = tile.load(a, (batch, m, k)[-a.ndim :], (BM, BK), stages=stages)
        if block_k is None:
            loaded = [tile.load(b, (batch, n, k)[-b.ndim :], (BN, BK), stages=stages) for b in rights]
        else:
            loaded = [_load_preshuffled(b, n, k, BN, BK, block_k, stages) for b in rights]
        sums = [tile.dot(left, right.T, own) for right, own in zip(loaded, sums, strict=True)]
    return sums


@kernel(waves=4)
def add_parts(parts: Array, c: Array, *, BM: int, BN: int, splits: int, epilogue: Epilogue | None = None) -> None:
    """Finish a split `matmul`."""
    m, n = corner(tile.block_id(0), c.shape[-2], c.shape[-1], BM, BN)
    batch = tile.block_id(1)
    sums = sum_of_parts(parts, (batch, m, n), (BM, BN), splits)
    tile.store(c, (batch, m, n)[-c.ndim :], sums if epilogue is None else epilogue(sums, batch, m, n))


@kernel(waves=4)
def sum_of_parts(parts: Array, origin: tuple[Value, Value, Value], shape: tuple[int, int], splits: int) -> Tile:
    """They are added first to last, so every run gives the same bits."""
    batch, m, n = origin
    first, ahead = batch * splits, splits % _PARTS_AT_ONCE or _PARTS_AT_ONCE
    sums = tile.load(parts, (first, m, n), shape)
    for i in range(1, ahead):
        sums = sums + tile.load(parts, (first + i, m, n), shape)
    if splits > ahead:
        for part in range(first + ahead, first + splits, _PARTS_AT_ONCE):
            for i in range(_PARTS_AT_ONCE):
                sums = sums + tile.load(parts, (part + i, m, n), shape)
    return sums


def _count(size: Value, step: int) -> Value:
    """How many steps cover `size`."""
    steps: Value = (size + (step - 1)) // step
    return steps


def corner(block: Value, rows: Value, columns: Value, BM: int, BN: int) -> tuple[Value, Value]:
    """Consecutive blocks go down a few rows of tiles before they move right, so they share A and B in cache."""
    band = _ROWS_OF_TILES_TOGETHER * _count(columns, BN)
    top, place = block // band * _ROWS_OF_TILES_TOGETHER, block % band
    height = tile.minimum(_count(rows, BM) - top, _ROWS_OF_TILES_TOGETHER)
    return (top + place % height) * BM, place // height * BN


def _load_preshuffled(b: Array, n: Value, k: Value, BN: int, BK: int, block_k: int, stages: int | None) -> Tile:
    if block_k % BK == 0:
        return tile.load(b, (k // block_k, n, k % block_k), (BN, BK), stages=stages)
    if BK % block_k == 0:
        blocks = tile.load(b, (k // block_k, n, 0), (BK // block_k, BN, block_k), stages=stages)
        return blocks.transpose(1, 0, 2).reshape(BN, BK)
    columns = k + tile.arange(BK)
    return tile.gather(b, (columns // block_k, n + tile.arange(BN)[:, None], columns % block_k))

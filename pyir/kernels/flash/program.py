"""softmax(q · kᵀ * scale + mask) · v, in tiles, with no scores in memory.

For each query a block keeps `top`, the largest score so far; `weight`, the sum of exp(score - top); and `total`,
the values summed with those weights. When `top` grows, both sums decay.
"""

# To mypy, arithmetic on tiles gives a plain Tensor, and a run-time value is no number.
# mypy: disable-error-code="arg-type, assignment, operator, return-value"

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from pyir import tile
from pyir.frontend.kernel.function import kernel
from pyir.ir import F32, I1, ScalarType, Value
from pyir.tile import Array, Tile

Finish: TypeAlias = Callable[[Sequence[Value | int], Tile], None]
"""Stores a tile of the result, given its origin."""

_LOG2_E = math.log2(math.e)
_LEAST_FOLDED_SCALE = 2.0**-100  # well clear of the subnormals, which a target may take for zero
_LOWEST = float(np.finfo(np.float32).min)  # under -inf, a query that has seen nothing would compute inf - inf


@kernel(waves=4)
def attend(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    out: Array | None,
    norms: Array | None,
    scale: Value,
    length: Value,
    *,
    BM: int,
    BN: int,
    DK: int,
    DV: int,
    stages: int | None = None,
    causal: bool = False,
    is_packed: bool = False,
    scales_first: bool = False,
    finish: Finish | None = None,
) -> None:
    """Arrays are (batch, heads, rows, depth), and the grid is (blocks of queries * splits, heads, batch).

    A head has `length` queries. With `is_packed`, the rows of `q` are those of several heads, one after the other.
    `scales_first` is slower, but takes a scale of any sign, and a mask that is added.

    With `norms`, the keys are split. `out` and `norms` then have an axis for the splits after the heads, and
    get each one's `total`, and its `top` and `weight`, for `merge`.

    `finish` takes the result in the place of `out`, also where `norms` turn out to have only one split.
    """
    head, batch = tile.block_id(1), tile.block_id(2)
    shared_head, keys = head // (q.shape[1] // k.shape[1]), k.shape[2]
    block, split = (tile.block_id(0), 0) if norms is None else divmod(tile.block_id(0), norms.shape[2])
    first = ((q.shape[2] - 1) // BM - block) * BM  # the last queries see the most keys, so they start first

    # All of the block's queries see the keys before `seen_by_all`, and none sees those from `end` on.
    last_seen, seen_by_all, end = keys - 1, keys, keys
    if causal:
        rows, before = first + tile.arange(BM)[:, None], keys - length
        last_seen = before + (rows % length if is_packed else tile.minimum(rows, length - 1))
        seen_by_all, end = (before + 1, keys) if is_packed else (before + first + 1, min(before + first + BM, keys))
    start = 0
    if norms is not None:
        stretch = ((keys - 1) // (BN * norms.shape[2]) + 1) * BN
        start, end = split * stretch, min(end, (split + 1) * stretch)

    queries = tile.load(q, (batch, head, first, 0), (BM, DK))
    top, weight, total = tile.full((BM, 1), _LOWEST), tile.zeros((BM, 1), F32), tile.zeros((BM, DV), F32)
    for n in range(start, end, BN):
        if mask is not None:  # first, so that no branch of this load parts the product from its factors
            given = tile.load(mask, (batch, head, first, n), (BM, BN), stages=1)
        scores = tile.dot(queries, tile.load(k, (batch, shared_head, n, 0), (BN, DK), stages=stages).T)
        if scales_first:
            scores = scores * scale
        if mask is not None:
            scores = tile.where(given, scores, -math.inf) if mask.dtype is I1 else scores + given.astype(F32)
        if n + BN > seen_by_all:
            scores = tile.where(tile.arange(BN) <= last_seen - n, scores, -math.inf)

        # The maximum may drop a NaN, which reaches the result through the weights.
        highest = tile.nanmax(scores, axis=1, keepdims=True)
        if scales_first:
            new_top = tile.fmax(top, highest)
            weights = _power(scores - new_top, scales_first)
        else:  # `top` counts powers of two, and an exponent takes one instruction
            new_top = tile.fmax(top, highest * (scale * _LOG2_E))
            weights = _power(tile.fma(scores, scale * _LOG2_E, -new_top), scales_first)
        decay = _power(top - new_top, scales_first)
        top, weight = new_top, weight * decay + weights.sum(axis=1, keepdims=True)
        values = tile.load(v, (batch, shared_head, n, 0), (BN, DV), stages=stages)
        total = tile.dot(weights.astype(v.dtype), values, total * decay)

    if finish is not None and (norms is None or norms.shape[2] == 1):
        finish((batch, head, first, 0), _mean(total, weight))
    elif norms is None:
        tile.store(out, (batch, head, first, 0), _mean(total, weight))
    else:
        tile.store(out, (batch, head, split, first, 0), total)
        tile.store(norms, (batch, head, split, first, 0), top)
        tile.store(norms, (batch, head, split, first, 1), weight)


@kernel(waves=1)
def merge(
    totals: Array,
    norms: Array,
    out: Array | None,
    *,
    SPLITS: int,
    DV: int,
    scales_first: bool = False,
    finish: Finish | None = None,
) -> None:
    """Join the splits that `attend` wrote, in a fixed order. The grid is (rows, heads, batch)."""
    row, head, batch = tile.block_id(0), tile.block_id(1), tile.block_id(2)
    tops = tile.load(norms, (batch, head, 0, row, 0), (SPLITS, 1, 1), other=_LOWEST)
    decay = _power(tops - tile.nanmax(tops, axis=0), scales_first)
    weight = (tile.load(norms, (batch, head, 0, row, 1), (SPLITS, 1, 1)) * decay).sum(axis=0)
    total = (tile.load(totals, (batch, head, 0, row, 0), (SPLITS, 1, DV)) * decay).sum(axis=0)
    (finish or functools.partial(tile.store, out))((batch, head, row, 0), _mean(total, weight))


def must_scale_first(scale: float, mask: ScalarType | None) -> bool:
    return mask not in (None, I1) or scale < _LEAST_FOLDED_SCALE


def _power(exponent: Tile, is_natural: bool) -> Tile:
    """e or 2 to this power, by the bare instruction: a weight too small for it adds nothing."""
    return tile.exp2_fast(exponent * _LOG2_E if is_natural else exponent)


def _mean(total: Tile, weight: Tile) -> Tile:
    """Zeros for a query that attends to nothing."""
    return total * tile.where(weight == 0, 0, 1 / weight)

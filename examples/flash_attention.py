"""Causal flash attention in tiles, one source for every target. Run it to check it and see its report."""

import numpy as np
from ml_dtypes import finfo

import pyir
from pyir import F32, tile


@pyir.kernel(waves=4)
def flash_attention(q, k, v, out, scale, *, D, BM=128, BN=64):
    """Arrays are (batch, heads, length, D). The last query sees the last key, so keys are at least as many."""
    first, head, batch = tile.block_id(0) * BM, tile.block_id(1), tile.block_id(2)
    queries = tile.load(q, (batch, head, first, 0), (BM, D))
    shift = k.shape[2] - q.shape[2]
    last_seen = first + shift + tile.arange(BM)[:, None]
    top, weight = tile.full((BM, 1), -np.inf), tile.zeros((BM, 1), F32)
    total = tile.zeros((BM, D), F32)
    for n in range(0, min(first + shift + BM, k.shape[2]), BN):
        scores = tile.dot(queries, tile.load(k, (batch, head, n, 0), (BN, D)).T) * scale
        scores = tile.where(n + tile.arange(BN) <= last_seen, scores, -np.inf)
        new_top = tile.fmax(top, tile.nanmax(scores, axis=1, keepdims=True))
        p, decay = tile.exp(scores - new_top), tile.exp(top - new_top)
        top, weight = new_top, weight * decay + p.sum(axis=1, keepdims=True)
        total = tile.dot(p.astype(v.dtype), tile.load(v, (batch, head, n, 0), (BN, D)), total * decay)
    tile.store(out, (batch, head, first, 0), total / weight)


def attention(q, k, v, out, BM=128, **options):
    batch, heads, length, depth = q.shape
    flash_attention(q, k, v, out, depth**-0.5, grid=(-(-length // BM), heads, batch), D=depth, BM=BM, **options)


def reference(q, k, v):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    queries, keys = q.shape[2], k.shape[2]
    scores = np.where(np.tri(queries, keys, keys - queries), q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]), -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def check(queries=150, keys=170, depth=64, dtype=np.float16, **options):
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((1, 2, n, depth)).astype(dtype) for n in (queries, keys, keys))
    out = np.full_like(q, np.nan)
    attention(q, k, v, out, **options)
    # Each weight and each result is rounded once, by at most half of eps, and a result is a mean of values of v.
    bound = float(finfo(dtype).eps) * reference(q, k, np.abs(v))
    np.testing.assert_array_less(np.abs(out.astype(np.float64) - reference(q, k, v)), bound)


if __name__ == "__main__":
    check()
    print("causal attention of 150 queries on 170 keys matches float64 in the simulator\n")
    x = np.zeros((1, 1, 4096, 64), np.float16)
    print(flash_attention.lower(x, x, x, x, 0.125, D=64, target="gfx942").compile()[0].report)

"""The row kernels in Triton, a block to a row, as its tutorials write them."""

import triton
import triton.language as tl


@triton.jit
def _load(pointer, N: tl.constexpr, BLOCK: tl.constexpr, other: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    if N == BLOCK:
        return tl.load(pointer + columns).to(tl.float32)
    return tl.load(pointer + columns, columns < N, other).to(tl.float32)


@triton.jit
def _store(pointer, values, N: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    tl.store(pointer + columns, values, None if N == BLOCK else columns < N)


@triton.jit
def rmsnorm(x, weight, out, eps, N: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * N
    h, w = _load(x + start, N, BLOCK, 0.0), _load(weight, N, BLOCK, 0.0)
    _store(out + start, h * tl.rsqrt(tl.sum(h * h) / N + eps) * w, N, BLOCK)


@triton.jit
def layernorm(x, weight, bias, out, eps, N: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * N
    h, w, b = _load(x + start, N, BLOCK, 0.0), _load(weight, N, BLOCK, 0.0), _load(bias, N, BLOCK, 0.0)
    centred = h - tl.sum(h) / N
    if N != BLOCK:
        centred = tl.where(tl.arange(0, BLOCK) < N, centred, 0.0)
    _store(out + start, centred * tl.rsqrt(tl.sum(centred * centred) / N + eps) * w + b, N, BLOCK)


@triton.jit
def softmax(x, out, N: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * N
    h = _load(x + start, N, BLOCK, -float("inf"))
    e = tl.exp(h - tl.max(h))
    _store(out + start, e * (1 / tl.sum(e)), N, BLOCK)


@triton.jit
def argmax(x, out, N: tl.constexpr, BLOCK: tl.constexpr):
    """Unlike NumPy's and pyir's, it has no rule for NaN."""
    row = tl.program_id(0).to(tl.int64)
    tl.store(out + row, tl.argmax(_load(x + row * N, N, BLOCK, -float("inf")), 0))

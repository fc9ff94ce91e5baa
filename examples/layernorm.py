"""LayerNorm with Welford's stable moments: one block reduction, and no cancellation."""

import numpy as np

import pyir
from pyir import F32, I64, IRBuilder, PtrType
from pyir.helpers import io, reduction


def build(block_size=128, dtype="f16", n=8, eps=1e-5):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for rows of `block_size * n` elements."""
    b = IRBuilder("layernorm", block_size=block_size)
    pointer = PtrType(io.io_ir_type(dtype), "global")
    x, weight, bias = (
        b.param(name, pointer, readonly=True, noalias=True, align=16) for name in ("x", "weight", "bias")
    )
    y = b.param("y", pointer, writeonly=True, noalias=True, align=16)
    t = b.thread_id_x()
    at = b.sext(b.block_id_x(), I64) * (block_size * n) + b.sext(t * n, I64)

    values = io.load_vec_as_f32(b, x, at, dtype=dtype, n=n)
    weights, biases = (io.load_vec_as_f32(b, ptr, t * n, dtype=dtype, n=n) for ptr in (weight, bias))
    own_mean = reduction.tree_reduce(b, b.fadd, values) / n
    own_m2 = reduction.tree_reduce(b, b.fadd, [(value - own_mean) * (value - own_mean) for value in values])
    slots = [b.smem_alloc(F32, [32]) for _ in range(3)]
    mean, variance = reduction.welford_block_reduce_stable(
        b, own_mean, own_m2, b.const_f32(n), *slots, t, block_size=block_size
    )

    scale = b.rsqrt(variance + eps)
    normed = [(value - mean) * scale * w + c for value, w, c in zip(values, weights, biases, strict=True)]
    io.store_vec(b, y, at, io.pack_f32_to(b, normed, dtype=dtype), n=n)
    return b.kernel


def main():
    rng = np.random.default_rng(0)
    x = (100 + rng.standard_normal((16, 1024))).astype(np.float16)
    weight, bias = rng.standard_normal((2, 1024)).astype(np.float16)
    y = np.empty_like(x)
    pyir.launch(build(), grid=(len(x),), args=[x, weight, bias, y])

    exact = x.astype(np.float64)
    exact = (exact - exact.mean(-1, keepdims=True)) / np.sqrt(exact.var(-1, keepdims=True) + 1e-5) * weight + bias
    np.testing.assert_allclose(y, exact, rtol=2**-10, atol=1e-4)
    print(pyir.compile(build(), target="gfx942").report)


if __name__ == "__main__":
    main()

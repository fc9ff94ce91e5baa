"""RMSNorm, a block to a row, with the row held in registers. Run it to check it and see its report."""

import math

import numpy as np

import pyir
from pyir import F32, I64, IRBuilder, PtrType
from pyir.helpers import io, reduction


def build(width=4096, dtype="f16", block_size=256, eps=1e-6):
    """y = x / sqrt(mean(x²) + eps) * weight, for rows of any width."""
    b = IRBuilder("rmsnorm", block_size=block_size)
    pointer = PtrType(io.io_ir_type(dtype), "global")
    x = b.param("x", pointer, readonly=True, noalias=True, align=16)
    weight = b.param("weight", pointer, readonly=True, noalias=True, align=16)
    y = b.param("y", pointer, writeonly=True, noalias=True, align=16)
    t, row = b.thread_id_x(), b.sext(b.block_id_x(), I64) * width
    n = math.gcd(width, 8)  # the widest access that never crosses a row's end

    pieces, squares = [], []
    for start in range(0, width, block_size * n):
        column, inside = t * n + start, None
        if start + block_size * n > width:  # threads past the end read the last piece again, and ignore it
            column, inside = b.smin(column, width - n), column < width
        values = io.load_lane_slice_f32(b, x, row, b.sext(column, I64), dtype=dtype, ept=n)
        pieces.append((column, inside, values))
        counted = values if inside is None else [b.select(inside, value, 0.0) for value in values]
        squares += [value * value for value in counted]

    # Even and odd elements are summed apart, so that each packed add does two.
    part = reduction.tree_reduce(b, b.fadd, squares[::2] + squares[1::2])
    slots = b.smem_alloc(F32, [32])
    total = reduction.block_lds_reduce_with_wave_prologue(b, part, slots, t, block_size=block_size)
    scale = b.vec_splat(b.rsqrt(total / width + eps), n)

    weights = [b.global_load_vN(weight, column, pointer.pointee, n) for column, _, _ in pieces]
    scaled = [b.vec_pack(values, F32) * scale for _, _, values in pieces]
    b.schedule_fence()  # scale the row while the weights are on their way
    for (column, inside, _), values, factors in zip(pieces, scaled, weights, strict=True):
        normed = b.vec_cast_f32_to(values * b.cast_to_f32(factors), pointer.pointee)
        b.global_store(y, row + b.sext(column, I64), normed, mask=inside)
    return b.kernel


def reference(x, weight, eps=1e-6):
    x = x.astype(np.float64)
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * weight.astype(np.float64)


def main():
    kernel = build()
    rng = np.random.default_rng(0)
    x, weight = (
        rng.standard_normal((64, 4096)).astype(np.float16),
        rng.standard_normal(4096).astype(np.float16),
    )
    y = np.empty_like(x)
    pyir.launch(kernel, grid=(len(x),), args=[x, weight, y], target="gfx942")
    np.testing.assert_allclose(y, reference(x, weight), rtol=2**-10, atol=2**-24)
    print("rmsnorm of 64 x 4096 f16 matches NumPy in the simulator\n")
    print(pyir.compile(kernel, target="gfx942").report)


if __name__ == "__main__":
    main()

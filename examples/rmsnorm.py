"""RMSNorm, a block to a row, with the row held in registers. Run it to check it and see its report."""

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

    # The widest access that never crosses a row's end.
    n = next(n for n in (16 // pointer.pointee.nbytes, 4, 2, 1) if width % n == 0)
    chunk = pyir.VectorType(pointer.pointee, n)
    pieces = []
    for start in range(0, width, block_size * n):
        column = b.sext(t * n, I64) + start
        inside = column < width if start + block_size * n > width else b.const(True, pyir.I1)
        values = b.cast_to_f32(b.masked_global_load(x, row + column, inside, 0.0, chunk))
        pieces.append((column, inside, values, b.masked_global_load(weight, column, inside, 0.0, chunk)))

    squares = reduction.tree_reduce(b, b.fadd, [values * values for _, _, values, _ in pieces])
    part = reduction.tree_reduce(b, b.fadd, b.vec_unpack(squares))
    total = reduction.block_lds_reduce_with_wave_prologue(b, part, b.smem_alloc(F32, [32]), t, block_size=block_size)
    scale = b.vec_splat(b.rsqrt(total / float(width) + eps), n)
    for column, inside, values, weights in pieces:
        normed = values * scale * b.cast_to_f32(weights)
        b.global_store(y, row + column, b.cast_f32_to(normed, pointer.pointee), mask=inside)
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

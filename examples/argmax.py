"""Argmax over rows of any length, with NumPy's rules: NaN wins, and ties go to the lowest index."""

import numpy as np

import pyir
from pyir import F32, I32, I64, IRBuilder, PtrType
from pyir.helpers import io, reduction


def build(block_size=256, dtype="f32"):
    b = IRBuilder("argmax", block_size=block_size)
    x = b.param("x", PtrType(io.io_ir_type(dtype), "global"), readonly=True, noalias=True)
    out = b.param("out", PtrType(I64, "global"), writeonly=True, noalias=True)
    width = b.param("width", I32)
    t, row = b.thread_id_x(), b.sext(b.block_id_x(), I64) * b.sext(width, I64)

    # A thread past the end of a short row offers -inf at its own index, so it loses every tie.
    sweep = b.scf_for_iter(t, width, block_size, [("best", -np.inf), ("where", t)])
    with sweep as (i, (best, where)):
        value = io.load_scalar_as_f32(b, x, row + b.sext(i, I64), dtype=dtype)
        better = b.fcmp("ord", best, best) & ~(value <= best)
        b.scf_yield(b.select(better, value, best), b.select(better, i, where))

    slots = b.smem_alloc(F32, [32]), b.smem_alloc(F32, [32])
    _, index = reduction.block_lds_reduce_with_index(b, *sweep.results, *slots, t, block_size=block_size)
    with b.scf_if(b.cmp_eq(t, 0)):
        b.global_store(out, b.block_id_x(), b.sext(index, I64))
    return b.kernel


def main():
    x = np.random.default_rng(0).integers(0, 100, (16, 1000)).astype(np.float32)
    x[3, 700] = np.nan
    out = np.empty(len(x), np.int64)
    pyir.launch(build(), grid=(len(x),), args=[x, out, x.shape[1]])
    np.testing.assert_array_equal(out, x.argmax(-1))
    print(pyir.compile(build(), target="gfx942").report)


if __name__ == "__main__":
    main()

"""Softmax over rows whose length is known only at run time, in two sweeps of a loop."""

import numpy as np

import pyir
from pyir import F32, I32, I64, IRBuilder, PtrType
from pyir.helpers import io, reduction

LOWEST = float(np.finfo(np.float32).min)  # not -inf, so that an idle thread never computes inf - inf


def build(block_size=256, dtype="f32"):
    b = IRBuilder("softmax", block_size=block_size)
    pointer = PtrType(io.io_ir_type(dtype), "global")
    x = b.param("x", pointer, readonly=True, noalias=True)
    y = b.param("y", pointer, writeonly=True, noalias=True)
    width = b.sext(b.param("width", I32), I64)
    t, row = b.thread_id_x(), b.sext(b.block_id_x(), I64) * width
    first, end = row + b.sext(t, I64), row + width

    # Each thread keeps a running maximum, and a sum of exponentials relative to it.
    sweep = b.scf_for_iter(first, end, block_size, [("peak", LOWEST), ("total", 0.0)])
    with sweep as (i, (peak, total)):
        value = io.load_scalar_as_f32(b, x, i, dtype=dtype)
        higher = b.fmax(peak, value)
        b.scf_yield(higher, total * b.exp(peak - higher) + b.exp(value - higher))
    own_peak, own_total = sweep.results

    def over_block(value, combine):
        slots = b.smem_alloc(F32, [32])
        return reduction.block_lds_reduce_with_wave_prologue(b, value, slots, t, block_size=block_size, combine=combine)

    peak = over_block(own_peak, "max")
    scale = b.rcp(over_block(own_total * b.exp(own_peak - peak), "sum"))
    with b.scf_for(first, end, block_size) as i:
        value = io.load_scalar_as_f32(b, x, i, dtype=dtype)
        io.store_scalar_from_f32(b, y, i, b.exp(value - peak) * scale, dtype=dtype)
    return b.kernel


def main():
    x = np.random.default_rng(0).standard_normal((16, 1000), np.float32) * 5
    y = np.empty_like(x)
    pyir.launch(build(), grid=(len(x),), args=[x, y, x.shape[1]])

    exact = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    np.testing.assert_allclose(y, exact / exact.sum(-1, keepdims=True), rtol=1e-5)
    print(pyir.compile(build(), target="gfx942").report)


if __name__ == "__main__":
    main()

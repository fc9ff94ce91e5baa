"""The online-softmax step of flash attention in VF, a wave to a query. Run it to check it and see its report."""

import numpy as np

import pyir
from pyir import F16, F32, I32, I64, IRBuilder, PtrType

KEYS = 128  # in a block: two f32 registers, which become one f16 register
WAVES = 4


def build():
    """For each block of keys: p = exp(scale * scores - running max) as f16, and the factor that rescales the
    blocks before it. At the end, each query's sum of weights.
    """
    b = IRBuilder("vf_online_softmax", waves=WAVES)
    scores = b.param("scores", PtrType(F32), readonly=True, noalias=True, align=32)
    p = b.param("p", PtrType(F16), writeonly=True, noalias=True, align=32)
    factors, sums = (b.param(name, PtrType(F32), writeonly=True, noalias=True) for name in ("factors", "sums"))
    queries, blocks, scale = b.param("queries", I32), b.param("blocks", I32), b.param("scale", F32)
    query, vf = b.block_id_x() * WAVES + b.wave_id(), b.vf

    with b.scf_if(query < queries), vf.scope():
        first = b.sext(query, I64) * b.sext(blocks, I64)
        scores, p, factors = vf.Cursor(scores, first * KEYS), vf.Cursor(p, first * KEYS), vf.Cursor(factors, first)
        every = vf.CreateMask(dtype=F16)  # an all-true f16 mask also enables every f32 lane
        top, total = vf.Duplicate(vf.RegTensor(), -np.inf), vf.Duplicate(vf.RegTensor(), 0.0)

        with b.scf_for(0, blocks):
            even, odd, new_top, factor = (vf.RegTensor() for _ in range(4))
            vf.LoadAlign(even, scores, KEYS, dst1=odd, dist="DINTLV_B32", post_update=True)
            for half in (even, odd):
                vf.Muls(half, half, every, scale)
            vf.Max(vf.Max(even, odd, new_top, every), top, new_top, every)
            vf.Duplicate(new_top, vf.ReduceMax(new_top, new_top, every))
            vf.FusedExpSub(top, new_top, factor, every)
            vf.Move(new_top, top)
            vf.StoreAlign(factor, None, factors, 1, dist="FIRST_ELEMENT", post_update=True)

            for half in (even, odd):
                vf.FusedExpSub(half, top, half, every)
            vf.MulDstAdd(factor, vf.Add(even, odd, vf.RegTensor(), every), total, every)
            # Casts do not pack, but these two fill each other's gaps.
            low = vf.Cast(even, vf.RegTensor(dtype=F16), every, layout="ZERO")
            high = vf.Cast(odd, vf.RegTensor(dtype=F16), every, layout="ONE")
            vf.StoreAlign(vf.Or(low, high, low, every), every, p, KEYS, post_update=True)

        vf.StoreAlign(vf.ReduceSum(total, total, every), None, sums, query, dist="FIRST_ELEMENT")
    return b.kernel


def reference(scores, scale):
    scaled = scores.astype(np.float64) * scale
    tops = np.maximum.accumulate(scaled.max(axis=2), axis=1)
    factors = np.exp(-np.diff(tops, axis=1, prepend=-np.inf))
    return np.exp(scaled - tops[..., None]), factors, np.exp(scaled - tops[:, -1:, None]).sum(axis=(1, 2))


def check(queries=10, blocks=6, scale=0.125, **where):
    scores = (16 * np.random.default_rng(0).standard_normal((queries, blocks, KEYS))).astype(np.float32)
    p, factors = np.full(scores.shape, -1, np.float16), np.full((queries, blocks), -1, np.float32)
    sums = np.full(queries, -1, np.float32)
    pyir.launch(build(), -(-queries // WAVES), [scores, p, factors, sums, queries, blocks, scale], **where)
    expected_p, expected_factors, expected_sums = reference(scores, scale)
    np.testing.assert_allclose(p, expected_p, rtol=2**-10, atol=2**-24)
    np.testing.assert_allclose(factors, expected_factors, rtol=2e-6)
    np.testing.assert_allclose(sums, expected_sums, rtol=2e-6)


if __name__ == "__main__":
    check()
    print("online softmax of 10 queries over 6 blocks of 128 keys matches NumPy in the simulator\n")
    print(pyir.compile(build(), target="gfx942").report)

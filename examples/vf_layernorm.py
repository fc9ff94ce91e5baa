"""Layernorm in VF, a wave to a row, with run-time sizes. Run it to check it and see its report."""

import numpy as np

import pyir
from pyir import F32, I32, I64, IRBuilder, PtrType

LANES = 64  # f32 lanes in a register, on every target
WAVES = 4
EPS = 1e-5


def build():
    """Rows start every `stride` elements, a multiple of 8 (32 bytes). Nothing past `length` is touched."""
    b = IRBuilder("vf_layernorm", waves=WAVES)
    x, weight, bias = (b.param(name, PtrType(F32), readonly=True, align=32) for name in ("x", "weight", "bias"))
    y = b.param("y", PtrType(F32), writeonly=True, noalias=True, align=32)
    rows, length, stride = (b.param(name, I32) for name in ("rows", "length", "stride"))
    row, vf = b.block_id_x() * WAVES + b.wave_id(), b.vf

    with b.scf_if(row < rows), vf.scope():
        start = b.sext(row, I64) * b.sext(stride, I64)
        source, result = vf.Cursor(x, start), vf.Cursor(y, start)
        every, share = vf.CreateMask(), 1.0 / b.cast(length, F32)

        def load(tile, column, mask):
            return vf.LoadAlign(vf.RegTensor(), tile, column, mask)

        def average(sums):
            """Turn each lane's sum into the row's mean, in every lane."""
            vf.Duplicate(sums, vf.ReduceSum(sums, sums, every))
            vf.Muls(sums, sums, every, share)

        mean = vf.Duplicate(vf.RegTensor(), 0.0)
        with b.scf_for(0, length, LANES) as column:
            vf.Add(mean, load(source, column, vf.UpdateMask(length - column)), mean, every)
        average(mean)

        spread = vf.Duplicate(vf.RegTensor(), 0.0)
        with b.scf_for(0, length, LANES) as column:
            mask = vf.UpdateMask(length - column)
            centred = vf.Sub(load(source, column, mask), mean, vf.RegTensor(), mask)
            vf.MulAddDst(centred, centred, spread, every)
        average(spread)
        vf.Sqrt(vf.Adds(spread, spread, every, EPS), spread, every)
        scale = vf.Div(vf.Duplicate(vf.RegTensor(), 1.0), spread, vf.RegTensor(), every)

        with b.scf_for(0, length, LANES) as column:
            mask = vf.UpdateMask(length - column)
            values, weights, biases = (load(tile, column, mask) for tile in (source, weight, bias))
            vf.Mul(vf.Sub(values, mean, values, mask), scale, values, mask)
            vf.StoreAlign(vf.MulDstAdd(weights, biases, values, mask), mask, result, column)
    return b.kernel


def reference(x, weight, bias):
    centred = x - x.mean(axis=-1, keepdims=True, dtype=np.float64)
    return centred / np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + EPS) * weight + bias


def check(rows=10, length=1001, **where):
    stride, rng = -(-length // 8) * 8, np.random.default_rng(0)
    x = (3 + rng.standard_normal((rows, stride))).astype(np.float32)
    x[:, length:] = np.nan
    weight, bias = (rng.standard_normal(length).astype(np.float32) for _ in range(2))
    y = np.full_like(x, -1)
    pyir.launch(build(), -(-rows // WAVES), [x, weight, bias, y, rows, length, stride], **where)
    np.testing.assert_allclose(y[:, :length], reference(x[:, :length], weight, bias), rtol=1e-6, atol=3e-6)
    np.testing.assert_array_equal(y[:, length:], -1)


if __name__ == "__main__":
    check()
    print("layernorm of 10 x 1001 f32 matches NumPy in the simulator\n")
    print(pyir.compile(build(), target="gfx942").report)

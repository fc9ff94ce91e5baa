"""Row softmax in VF, a wave to a row, with run-time sizes. Run it to check it and see its report."""

import numpy as np

import pyir
from pyir import F32, I32, I64, IRBuilder, PtrType

LANES = 64  # f32 lanes in a register, on every target
WAVES = 4


def build():
    """Rows start every `stride` elements, a multiple of 8 (32 bytes). Nothing past `length` is touched."""
    b = IRBuilder("vf_softmax", waves=WAVES)
    x = b.param("x", PtrType(F32), readonly=True, noalias=True, align=32)
    y = b.param("y", PtrType(F32), writeonly=True, noalias=True, align=32)
    rows, length, stride = (b.param(name, I32) for name in ("rows", "length", "stride"))
    row, vf = b.block_id_x() * WAVES + b.wave_id(), b.vf

    with b.scf_if(row < rows), vf.scope():
        start = b.sext(row, I64) * b.sext(stride, I64)
        source, result = vf.Cursor(x, start), vf.Cursor(y, start)
        every, chunk = vf.CreateMask(), vf.RegTensor()

        def load(column):
            """Read up to a register of the row into `chunk`, and give the mask of what exists."""
            mask = vf.UpdateMask(length - column)
            vf.LoadAlign(chunk, source, column, mask)
            return mask

        top = vf.Duplicate(vf.RegTensor(), -np.inf)
        with b.scf_for(0, length, LANES) as column:
            vf.Max(top, chunk, top, load(column), mode="MERGING")
        vf.Duplicate(top, vf.ReduceMax(top, top, every))

        total = vf.Duplicate(vf.RegTensor(), 0.0)
        with b.scf_for(0, length, LANES) as column:
            mask = load(column)
            vf.Add(total, vf.FusedExpSub(chunk, top, chunk, mask), total, every)
        vf.Duplicate(total, vf.ReduceSum(total, total, every))
        scale = vf.Div(vf.Duplicate(vf.RegTensor(), 1.0), total, vf.RegTensor(), every)

        with b.scf_for(0, length, LANES) as column:
            mask = load(column)
            vf.Mul(vf.FusedExpSub(chunk, top, chunk, mask), scale, chunk, mask)
            vf.StoreAlign(chunk, mask, result, column)
    return b.kernel


def reference(x):
    weights = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def check(rows=10, length=1001, **where):
    stride = -(-length // 8) * 8
    x = (4 * np.random.default_rng(0).standard_normal((rows, stride))).astype(np.float32)
    x[:, length:] = np.nan
    y = np.full_like(x, -1)
    pyir.launch(build(), -(-rows // WAVES), [x, y, rows, length, stride], **where)
    np.testing.assert_allclose(y[:, :length], reference(x[:, :length]), rtol=4e-6)
    np.testing.assert_array_equal(y[:, length:], -1)


if __name__ == "__main__":
    check()
    print("softmax of 10 x 1001 f32 matches NumPy in the simulator\n")
    print(pyir.compile(build(), target="gfx942").report)

"""64-bit lanes, which on wave64 lie in two threads each, and fp8 lanes, against the model."""

import itertools

import pytest

from pyir import BF16, F8E4M3, F8E4M3FNUZ, F8E5M2, F16, F32, I8, I32, I64, U8, U16, U32, U64
from tests.vf import model
from tests.vf.harness import check


def below(vf, register, limit):
    """Its lanes modulo `limit`, a power of two."""
    dtype = register.dtype if isinstance(register, model.Register) else register.type.element
    return vf.And(register, vf.Duplicate(vf.RegTensor(dtype=dtype), limit - 1), register, vf.CreateMask(dtype=U8))


@pytest.mark.parametrize("dtype", [I64, U64], ids=str)
def test_arithmetic_and_reductions(each_wave_size, dtype):
    def program(vf, io):
        x, y, mask = io.register(dtype), io.register(dtype, 1), io.mask()
        new = lambda: vf.RegTensor(dtype=dtype)  # noqa: E731
        for name, mode in zip(("Add", "Mul", "Max", "AbsSub", "MulAddDst", "Xor"), itertools.cycle(model.MODES)):
            io.emit(name, getattr(vf, name)(x, y, io.register(dtype, 2), mask, mode=mode))
        io.emit("Div", vf.Div(x, y, new(), vf.Ne(y, vf.MaskReg(), mask, 0)))
        io.emit("Subs", vf.Subs(x, new(), mask, io.scalar(dtype)))
        io.emit("ShiftRight", vf.ShiftRight(x, below(vf, io.register(dtype, 2), 128), new(), mask))
        io.emit_mask("Lt", vf.Lt(x, y, vf.MaskReg(), mask))
        io.emit("Arange", vf.Arange(new(), io.scalar(dtype), order="DECREASE_ORDER"))
        for name, datablock in (("ReduceSum", dtype is I64), ("ReduceMin", dtype is U64), ("ReduceMax", False)):
            io.emit(name, result := getattr(vf, name)(x, new(), mask, datablock=datablock))
        io.emit("broadcast", vf.Duplicate(new(), result))
        io.emit("PairReduceSum", vf.PairReduceSum(x, new(), mask))

    check(each_wave_size, program)


def test_moves_and_memory(each_wave_size):
    def program(vf, io):
        x, y, mask = io.register(I64), io.register(I64, 1), io.mask()
        new = lambda dtype=I64: vf.RegTensor(dtype=dtype)  # noqa: E731
        io.emit_mask("UpdateMask", vf.UpdateMask(io.count(0, 35), dtype=I64))
        io.emit_mask("M3", vf.CreateMask(pattern="M3", dtype=U64))
        io.emit_mask("masks", vf.DeInterleave(mask, io.mask(1), vf.MaskReg(dtype=I64), vf.MaskReg()))
        io.emit("Duplicate", vf.Duplicate(new(), x, mask, pos="HIGHEST"))
        io.emit("Interleave", vf.Interleave(x, y, new(), second := new()))
        io.emit("second", second)
        io.emit("Pack", vf.Pack(x, new(U32), part="UPPER"))
        io.emit("Unpack", vf.Unpack(io.register(I32), new(), part="UPPER"))
        io.emit("Squeeze", vf.Squeeze(x, new(), mask))
        io.emit("Gather lanes", vf.Gather(x, below(vf, io.register(U64), 64), new(), mask))
        io.emit("Gather", vf.Gather(below(vf, io.register(U64), 128), new(), mask, io.tile(I64)))
        vf.Scatter(x, vf.Arange(new(U64), 5, order="DECREASE_ORDER"), mask, io.output("Scatter", I64))
        for dist in ("BRC", "BLK", "UNPK_B32"):
            io.emit(dist, vf.LoadAlign(new(), io.tile(I64), 4, dist=dist))
        io.emit("words of a wide tile", vf.LoadAlign(new(U32), io.tile(I64), 4))
        for dist in ("NORM", "PACK", "FIRST_ELEMENT"):
            vf.StoreAlign(x, mask, io.output(dist, I64), 4, dist=dist)
        vf.StoreAlign(x, mask, io.output("blocks", I64), data_copy_mode="DATA_BLOCK_COPY", block_stride=2)
        vf.Store(x, vf.Cursor(io.output("Store", I64), 3), io.count(0, 32))

    check(each_wave_size, program)


@pytest.mark.parametrize(
    "pairs",
    [[(I64, F32), (U64, BF16), (I64, I32), (U64, I8)], [(F32, I64), (F16, U64), (I32, U64), (I8, I64)]],
    ids=["from", "to"],
)
def test_casts(each_wave_size, pairs):
    def program(vf, io):
        for source, to in pairs:
            x, pair = io.register(source), (source.dtype, to.dtype)
            modes = model.cast_round_modes(*pair)
            options = itertools.cycle([("ZERO", "OFF"), ("ONE", "ON")])
            for mode, (layout, saturate) in zip(modes * 2 if len(modes) == 1 else modes, options, strict=False):
                result = vf.Cast(
                    x, vf.RegTensor(dtype=to), io.mask(), layout=layout, round_mode=mode, saturate=saturate
                )
                io.emit(f"{source} to {to} {mode} {saturate}", result, 0)

    check(each_wave_size, program, 4)


def test_fp8(each_wave_size):
    def program(vf, io):
        mask = io.mask()
        for dtype, layout in ((F8E4M3, "ZERO"), (F8E5M2, "THREE"), (F8E4M3FNUZ, "ONE")):
            x = vf.LoadAlign(vf.RegTensor(dtype=dtype), io.tile(U16))
            io.emit(f"from {dtype}", vf.Cast(x, vf.RegTensor(), mask, layout=layout), 0)
            for saturate in ("OFF", "ON"):
                result = vf.Cast(io.register(F32), vf.RegTensor(dtype=dtype), mask, layout=layout, saturate=saturate)
                io.emit(f"to {dtype} {saturate}", result, 0)
        io.emit("Select", vf.Select(x, vf.Xor(x, result, result, mask), vf.RegTensor(dtype=dtype), io.mask(1)))
        io.emit("Duplicate", vf.Duplicate(result, x, mask))

    check(each_wave_size, program)

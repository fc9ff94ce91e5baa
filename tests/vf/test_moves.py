"""Masks, broadcasts, permutations and reductions against the model."""

import itertools

import pytest

from pyir import BF16, F16, F32, I8, I16, I32, U8, U16, U32
from tests.vf import model
from tests.vf.harness import DTYPES, check, lanes, modelled

SAME_WIDTH = {I8: U8, U8: I8, I16: F16, U16: BF16, I32: F32, U32: I32, F16: U16, BF16: F16, F32: U32}
WIDTHS = (U8, F16, F32)


def test_create_mask(each_wave_size):
    def program(vf, io):
        for pattern, dtype in itertools.product(model.PATTERNS, WIDTHS):
            io.emit_mask(f"{pattern} {dtype}", vf.CreateMask(pattern=pattern, dtype=dtype))

    check(each_wave_size, program, 1)


def test_update_mask(each_wave_size):
    def program(vf, io):
        for dtype in WIDTHS:
            counts = [io.count(-3, lanes(dtype) + 3), io.scalar(I8), io.scalar(U32), 0, 5, lanes(dtype) - 1, -1]
            for number, count in enumerate(counts):
                io.emit_mask(f"{dtype} count {number}", vf.UpdateMask(count, dtype=dtype))

    check(each_wave_size, program, 6)


def test_a_mask_keeps_one_bit_a_byte_across_widths(each_wave_size):
    def program(vf, io):
        for made_for, used_at in itertools.product(WIDTHS, WIDTHS):
            masks = [vf.CreateMask(pattern=pattern, dtype=made_for) for pattern in ("ALL", "ALLF", "VL3", "M3")]
            for number, mask in enumerate([*masks, vf.UpdateMask(io.count(0, 70), dtype=made_for)]):
                result = vf.Duplicate(vf.RegTensor(dtype=used_at), 1, mask)
                io.emit(f"{made_for} mask {number} on {used_at}", result)

    check(each_wave_size, program)


def test_mask_from_register(each_wave_size):
    def program(vf, io):
        for dtype in modelled("MaskGenWithRegTensor"):
            for offset in range(dtype.bits) if dtype in (U16, U32) else (0, 5):
                io.emit_mask(f"{dtype} {offset}", vf.MaskGenWithRegTensor(io.register(dtype), offset=offset))

    check(each_wave_size, program)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fills_and_copies(each_wave_size, dtype):
    def program(vf, io):
        x, other, mask = io.register(dtype), io.register(SAME_WIDTH[dtype], 1), io.mask()
        for mode, given in (("ZEROING", mask), ("MERGING", mask), ("ZEROING", None)):
            for pos in model.POSITIONS:
                io.emit(f"Duplicate {pos} {mode}", vf.Duplicate(io.register(dtype, 2), x, given, mode=mode, pos=pos))
            io.emit(f"Duplicate {mode}", vf.Duplicate(io.register(dtype, 2), io.scalar(dtype), given, mode=mode), 0)
            io.emit(f"Move {mode}", vf.Move(x, io.register(dtype, 2), given, mode=mode))
        io.emit("Move", vf.Move(x, io.register(dtype, 2), mask))
        io.emit("BitCast", vf.BitCast(other, vf.RegTensor(dtype=dtype)))
        io.emit("Select", vf.Select(x, other, vf.RegTensor(dtype=dtype), mask))
        for order in model.ORDERS:
            io.emit(order, vf.Arange(vf.RegTensor(dtype=dtype), io.scalar(dtype), order=order), 0)

    check(each_wave_size, program)


@pytest.mark.parametrize("name", ["DeInterleave", "Interleave"])
def test_interleaving(each_wave_size, name):
    def program(vf, io):
        permute = getattr(vf, name)
        for dtype in DTYPES:
            x, y = io.register(dtype), io.register(SAME_WIDTH[dtype], 1)
            io.emit(f"{dtype} first", permute(x, y, y, x))
            io.emit(f"{dtype} second", x)
        for dtype, told in itertools.product(WIDTHS, (False, True)):
            first, second = vf.MaskReg(dtype=I16 if told else dtype), vf.MaskReg()
            permute(io.mask(), io.mask(1), first, second, dtype=dtype if told else None)
            io.emit_mask(f"{dtype} first mask", first)
            io.emit_mask(f"{dtype} second mask", second)

    check(each_wave_size, program)


def test_pack_and_unpack(each_wave_size):
    def program(vf, io):
        pairs = [*itertools.product((I16, U16), (I8, U8)), *itertools.product((I32, U32), (I16, U16))]
        for part in model.PARTS:
            for wide, narrow in pairs:
                io.emit(f"Pack {wide} {narrow}", vf.Pack(io.register(wide), vf.RegTensor(dtype=narrow), part=part))
                io.emit(f"Unpack {narrow} {wide}", vf.Unpack(io.register(narrow), vf.RegTensor(dtype=wide), part=part))
            io.emit_mask(f"Pack {part}", vf.Pack(io.mask(), vf.MaskReg(), part=part))
            io.emit_mask(f"Unpack {part}", vf.Unpack(io.mask(), vf.MaskReg(), part=part))

    check(each_wave_size, program)


def test_squeeze(each_wave_size):
    def program(vf, io):
        for dtype in DTYPES:
            io.emit(f"{dtype}", vf.Squeeze(io.register(dtype), vf.RegTensor(dtype=dtype), io.mask()))
        for dtype, pattern in itertools.product((U8, F16), ("ALL", "ALLF", "M4")):
            mask = vf.CreateMask(pattern=pattern, dtype=dtype)
            io.emit(f"{dtype} {pattern}", vf.Squeeze(io.register(dtype), vf.RegTensor(dtype=dtype), mask))

    check(each_wave_size, program, 3)


@pytest.mark.parametrize("name", ["ReduceSum", "ReduceMax", "ReduceMin", "PairReduceSum"])
def test_reductions(each_wave_size, name):
    def program(vf, io):
        forms = [{}] if name == "PairReduceSum" else [{}, {"datablock": True}]
        for dtype, attrs in itertools.product(DTYPES, forms):
            for kind, mask in (("masked", io.mask()), ("whole", vf.CreateMask(dtype=dtype))):
                result = getattr(vf, name)(io.register(dtype), vf.RegTensor(dtype=dtype), mask, **attrs)
                io.emit(f"{dtype} {kind} {attrs}", result, 0)
            io.emit(f"{dtype} {attrs} broadcast", vf.Duplicate(result, result), 0)

    check(each_wave_size, program, 3)


@pytest.mark.parametrize(("name", "common", "rare"), [("ReduceMax", -0.0, 0.0), ("ReduceMin", 0.0, -0.0)])
def test_extremes_tell_the_zeros_apart(each_wave_size, name, common, rare):
    def program(vf, io):
        for dtype in (F16, BF16, F32):
            zeros = vf.Duplicate(vf.RegTensor(dtype=dtype), common)
            vf.Duplicate(zeros, rare, io.mask(), mode="MERGING")
            io.emit(f"{dtype}", getattr(vf, name)(zeros, zeros, vf.CreateMask(dtype=dtype)))

    check(each_wave_size, program)

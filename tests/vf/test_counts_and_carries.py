"""Carries, prefix counts, histograms, and the special-purpose and address registers, against the model."""

import itertools

from pyir import F16, F32, I8, I32, I64, U8, U16, U32
from tests.vf.harness import check


def test_carries(each_wave_size):
    def program(vf, io):
        for name, dtype in (("Addc", I32), ("Subc", U32)):
            x, carry = io.register(dtype), io.mask(1)
            inverse = vf.Not(x, vf.RegTensor(dtype=dtype), vf.CreateMask())  # with these the carry alone decides
            for y in (io.register(dtype, 1), x if name == "Subc" else inverse):
                io.emit(name, getattr(vf, name)(x, y, carry, vf.RegTensor(dtype=dtype), out := vf.MaskReg(), io.mask()))
                io.emit_mask(f"{name} carry", out)

    check(each_wave_size, program)


def test_unsqueeze_and_histograms(each_wave_size):
    def program(vf, io):
        for dtype in (I8, U32, I64):
            io.emit(f"Unsqueeze {dtype}", vf.Unsqueeze(vf.RegTensor(dtype=dtype), io.mask()))
        for slot, (bins, kind) in enumerate(itertools.product(("BIN0", "BIN1"), ("ACCUMULATE", "FREQUENCY"))):
            samples, counts, mask = io.register(U8, slot), io.register(U16), io.mask(slot)
            io.emit(f"{bins} {kind}", vf.Histograms(samples, counts, mask, bin_type=bins, hist_type=kind))

    check(each_wave_size, program)


def test_squeezed_lanes_are_appended_at_ar(each_wave_size):
    def program(vf, io):
        spr, staging = vf.SpecialRegisters(), vf.UnalignRegForStore()
        for dtype, element in ((F16, F16), (I64, U16)):
            out, mask = io.output(f"{dtype}", element), io.mask()

            def append(index, dtype=dtype, out=out, mask=mask):
                x = vf.LoadAlign(vf.RegTensor(dtype=dtype), io.tile(dtype), vf.CreateAddrReg(index, 32, 2, 16))
                vf.StoreUnalign(vf.Squeeze(x, x, mask, spr, gather_mode="STORE_REG"), staging, out, spr=spr)

            io.repeat(io.count(1, 3), append)
            vf.StoreUnalignPost(staging, out)
            io.emit("AR", vf.Duplicate(vf.RegTensor(dtype=I32), vf.GetSpr(spr)))
            vf.ClearSpr(spr)

    check(each_wave_size, program)


def test_the_vector_mask(each_wave_size):
    def program(vf, io):
        spr = vf.SpecialRegisters()
        io.emit_mask("at first", vf.GetMaskSpr(spr))
        vf.SetMaskSpr(spr, io.scalar(I64), io.scalar(I64, 1))
        for width in ("B32", "B16"):
            io.emit_mask(width, vf.GetMaskSpr(spr, width=width))

    check(each_wave_size, program)


def test_masks_are_appended_and_halves_gathered_by_words(each_wave_size):
    def program(vf, io):
        staging, every = vf.UnalignRegForStore(), vf.CreateMask()
        for dtype in (U16, F32):
            out = vf.Cursor(io.output(f"masks of {dtype}", dtype, 64), 1)
            for slot in range(2):
                vf.StoreUnalign(io.mask(slot), staging, out)
            vf.StoreUnalignPost(staging, out)
        index = vf.ShiftRight(io.register(U32), vf.RegTensor(dtype=U32), every, 23)
        io.emit("Gather", vf.Gather(index, vf.RegTensor(dtype=F16), io.mask(), io.tile(F16)))

    check(each_wave_size, program)

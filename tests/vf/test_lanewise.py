"""Arithmetic, logic, shifts, comparisons and casts against the model."""

import itertools

import pytest

import pyir
from pyir import BF16, F16, F32, I8, I16, I32, U8, U16, U32
from tests.vf import model
from tests.vf.harness import DTYPES, INTS, check, modelled

UNARY = ["Abs", "Neg", "Relu", "Truncate", "Sqrt", "Exp", "Ln", "Log", "Log2", "Log10", "Not"]
BINARY = ["Add", "Sub", "Mul", "Div", "Max", "Min", "AbsSub", "Prelu", "MulAddDst", "MulDstAdd", "And", "Or", "Xor"]
WITH_SCALAR = ["Adds", "Subs", "Muls", "Maxs", "Mins", "LeakyRelu", "Axpy"]
BITWISE = ("And", "Or", "Xor", "Not")
OTHER_SIGN = {I8: U8, U8: I8, I16: U16, U16: I16, I32: U32, U32: I32}


def bound(name, dtype):
    """Half types compute in f32, so they are at most one step from the model's own rounding."""
    ulp = pyir.registry.get(f"vf.{name}").ulp
    assert bool(ulp) == (name in model.INEXACT_OPS)
    return None if name in BITWISE else ulp if dtype is F32 else min(ulp, 1.5)


def variants(vf, io, dtype):
    """Both modes under a run-time mask, and a mask that is known to be full."""
    mask = io.mask()
    return [("ZEROING", mask), ("MERGING", mask), ("ZEROING", vf.CreateMask(dtype=dtype))]


@pytest.mark.parametrize("name", UNARY + BINARY + WITH_SCALAR)
def test_lanewise(each_wave_size, name):
    def program(vf, io):
        for dtype in modelled(name):
            sources = [io.register(dtype, slot) for slot in range(2 if name in BINARY else 1)]
            scalars = [io.scalar(dtype, 5)] if name in WITH_SCALAR else []
            for mode, mask in variants(vf, io, dtype):
                if name == "Div" and dtype in INTS:  # zeros stay in inactive lanes, where they must do no harm
                    vf.Duplicate(sources[1], -1, vf.Eq(sources[1], vf.MaskReg(), mask, 0), mode="MERGING")
                result = getattr(vf, name)(*sources, io.register(dtype, 2), mask, *scalars, mode=mode)
                io.emit(f"{dtype} {mode}", result, bound(name, dtype))

    check(each_wave_size, program)


def test_scalars_convert_to_the_lanes_dtype(each_wave_size):
    def program(vf, io):
        for dtype, scalar in itertools.product(DTYPES, (F32, I32, U8, 3, 2.75)):
            value = io.scalar(scalar) if scalar in DTYPES else scalar
            io.emit(f"{dtype} from {scalar}", vf.Duplicate(vf.RegTensor(dtype=dtype), value), 0)

    check(each_wave_size, program, 4)


@pytest.mark.parametrize("name", ["MulAddDst", "MulDstAdd"])
def test_bf16_fused_ops_round_once(each_wave_size, name):
    # 1.5 * 1.0078125 lies halfway between two bf16, and f32 cannot see the addend that breaks the tie.
    def program(vf, io):
        every = vf.CreateMask(dtype=BF16)
        for scale, addend in itertools.product((1.0, -(2.0**100)), (2.0**-60, -(2.0**-60), 0.0)):
            values = (1.5 * scale, 1.0078125, addend) if name == "MulAddDst" else (1.0078125, addend, 1.5 * scale)
            registers = [vf.Duplicate(vf.RegTensor(dtype=BF16), value) for value in values]
            io.emit(f"{values}", getattr(vf, name)(*registers, every))

    check(each_wave_size, program, 1)


def test_fused_exp_sub(each_wave_size):
    def program(vf, io):
        for dtype, layout in itertools.product((F16, F32), ("ZERO", "ONE")):
            result = vf.FusedExpSub(io.register(dtype), io.register(dtype, 1), vf.RegTensor(), io.mask(), layout=layout)
            io.emit(f"{dtype} {layout}", result, bound("FusedExpSub", F32))

    check(each_wave_size, program, 4)


def test_mull(each_wave_size):
    def program(vf, io):
        for dtype in (I32, U32):
            for mode, mask in variants(vf, io, dtype):
                x, y, high = (io.register(dtype, slot) for slot in range(3))
                io.emit(f"{dtype} {mode} low", vf.Mull(x, y, x, high, mask, mode=mode))
                io.emit(f"{dtype} {mode} high", high)

    check(each_wave_size, program, 4)


@pytest.mark.parametrize("name", ["ShiftLeft", "ShiftRight"])
def test_shifts(each_wave_size, name):
    def program(vf, io):
        shift, every = getattr(vf, name), vf.CreateMask(dtype=U8)
        for dtype in INTS:
            x, huge = io.register(dtype), io.register(dtype if dtype.kind == "unsigned" else OTHER_SIGN[dtype], 1)
            counts = io.register(dtype, 1)
            vf.And(counts, vf.Duplicate(vf.RegTensor(dtype=dtype), 2 * dtype.bits - 1), counts, every)
            for mode, mask in variants(vf, io, dtype):
                io.emit(f"{dtype} {mode}", shift(x, counts, io.register(dtype, 2), mask, mode=mode))
                io.emit(f"{dtype} {mode} scalar", shift(x, io.register(dtype, 2), mask, io.count(0, 40), mode=mode))
            io.emit(f"{dtype} huge counts", shift(x, huge, vf.RegTensor(dtype=dtype), every))
            io.emit(f"{dtype} by 257", shift(x, vf.RegTensor(dtype=dtype), every, 257))

    check(each_wave_size, program)


@pytest.mark.parametrize("name", ["Eq", "Ne", "Lt", "Le", "Gt", "Ge"])
@pytest.mark.parametrize("first", range(3))  # all dtypes in one kernel would spill their masks
def test_comparisons(each_wave_size, name, first):
    def program(vf, io):
        compare, mask = getattr(vf, name), io.mask()
        for dtype, other in list(zip(DTYPES, DTYPES[4:] + DTYPES[:4], strict=True))[first::3]:
            x, y = io.register(dtype), io.register(dtype, 1)
            io.emit_mask(f"{dtype}", compare(x, y, vf.MaskReg(), mask))
            io.emit_mask(f"{dtype} scalar", compare(x, vf.MaskReg(), mask, io.scalar(dtype)))
            io.emit_mask(f"{dtype} as {other}", compare(x, y, vf.MaskReg(), mask, cmp_dtype=other))
        io.emit_mask("literal", compare(io.register(U8), 1000, vf.MaskReg(), vf.CreateMask(), cmp_dtype=I32))

    check(each_wave_size, program)


def test_logic_on_masks(each_wave_size):
    def program(vf, io):
        loaded, known = [io.mask(slot) for slot in range(3)], vf.CreateMask(pattern="M4", dtype=I8)
        for number, (x, y, mask) in enumerate([loaded, *itertools.permutations([*loaded[:2], known])]):
            for name, mode in itertools.product(BITWISE, model.MODES):
                sources = [x] if name == "Not" else [x, y]
                io.emit_mask(f"{name} {mode} {number}", getattr(vf, name)(*sources, io.mask(3), mask, mode=mode))
            io.emit_mask(f"Select {number}", vf.Select(x, y, vf.MaskReg(), mask))
            io.emit_mask(f"Move {number}", vf.Move(x, vf.MaskReg(), mask))
        io.emit_mask("whole Move", vf.Move(loaded[0], vf.MaskReg()))

    check(each_wave_size, program)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_cast(each_wave_size, source):
    def program(vf, io):
        x, mask = io.register(source), io.mask()
        every = vf.CreateMask(dtype=source)
        for to in (dtype for dtype in DTYPES if dtype is not source):
            pair = source.dtype, to.dtype
            layouts, result = model.cast_layouts(*pair), vf.RegTensor(dtype=to)
            roundings = itertools.product(model.cast_round_modes(*pair), model.cast_saturations(*pair))
            # Placement and rounding are independent, so every layout and every rounding each come once.
            for layout in layouts:
                io.emit(f"to {to} {layout}", vf.Cast(x, result, mask, layout=layout), 0)
            for layout, (mode, saturate) in zip(itertools.cycle(layouts), roundings):
                vf.Cast(x, result, every, layout=layout, round_mode=mode, saturate=saturate)
                io.emit(f"to {to} {layout} {mode} {saturate}", result, 0)

    check(each_wave_size, program, 3)


def test_muls_cast(each_wave_size):
    def program(vf, io):
        for layout, factor in itertools.product(("ZERO", "ONE"), (io.scalar(F32), 1.0, -0.25)):
            result = vf.MulsCast(io.register(F32), vf.RegTensor(dtype=F16), io.mask(), factor, layout=layout)
            io.emit(layout, result, 0)

    check(each_wave_size, program, 4)

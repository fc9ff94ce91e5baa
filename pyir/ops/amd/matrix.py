"""AMD's matrix instructions: MFMA on CDNA, and WMMA on RDNA."""

from __future__ import annotations

import functools

from pyir.ir import BF16, I1, I16, I32, I64, Constant, DataType, VectorType
from pyir.ops.matrix import register_atom
from pyir.ops.runs import run_of
from pyir.registry import Emitter, LLVMValue, llvm_suffix, llvm_type
from pyir.targets import Intrinsic
from pyir.targets.matrix import MFMA, WMMA, Atom

_SIXTEEN_WAIT_STATES = Intrinsic("llvm.amdgcn.s.nop", None, Constant.of(15, I16))
_ZERO, _IS_SIGNED, _NO_CLAMP = Constant.of(0, I32), Constant.of(True, I1), Constant.of(False, I1)


def _factor_type(atom: Atom) -> DataType:
    """All intrinsics but CDNA4's predate LLVM's bfloat. Bytes travel in words, and MFMA takes two words as one."""
    if atom.dtype.bits > 8:
        return run_of(I16 if atom.dtype is BF16 and atom.feature != "cdna4" else atom.dtype, atom.a.slots)
    return I64 if atom in MFMA and atom.a.slots == 8 else run_of(I32, atom.a.slots // 4)


def _is_e5m2(atom: Atom) -> bool:
    return atom.dtype.format is not None and atom.dtype.format.exponent_bits == 5


def _format(atom: Atom) -> str:
    """LLVM's name for the types of both factors."""
    if atom.dtype.is_storage_only:
        return "bf8.bf8" if _is_e5m2(atom) else "fp8.fp8"
    return atom.dtype.name


def _mfma_intrinsic(atom: Atom) -> Intrinsic:
    factor, sums = _factor_type(atom), VectorType(atom.sum_type, atom.c.slots)
    shape, operands = "x".join(map(str, atom.shape)), (factor, factor, sums)
    if atom.dtype.is_storage_only and atom.a.slots == 32:
        # One instruction serves all small formats. With scales of zero, LLVM picks the form that has none.
        name, format = f"llvm.amdgcn.mfma.scale.f32.{shape}.f8f6f4.v8i32.v8i32", Constant.of(int(_is_e5m2(atom)), I32)
        return Intrinsic(name, sums, *operands, format, format, *[_ZERO] * 4)
    is_first_generation = atom.feature in ("cdna", "gfx90a")
    suffix = f".{_format(atom)}" if not is_first_generation else "bf16.1k" if atom.dtype is BF16 else _format(atom)
    no_broadcast = [_ZERO] * 3
    return Intrinsic(f"llvm.amdgcn.mfma.{atom.sum_type}.{shape}{suffix}", sums, *operands, *no_broadcast)


def _wmma_intrinsic(atom: Atom) -> Intrinsic:
    factor, sums = _factor_type(atom), VectorType(atom.sum_type, atom.c.slots)
    types = f"{llvm_suffix(sums)}.{llvm_suffix(factor)}"
    if atom.dtype.is_float:
        return Intrinsic(f"llvm.amdgcn.wmma.f32.16x16x16.{_format(atom)}.{types}", sums, factor, factor, sums)
    operands = _IS_SIGNED, factor, _IS_SIGNED, factor, sums, _NO_CLAMP
    return Intrinsic(f"llvm.amdgcn.wmma.i32.16x16x16.iu8.{types}", sums, *operands)


def _lower(atom: Atom, intrinsic: Intrinsic, llvm: Emitter, a: LLVMValue, b: LLVMValue, c: LLVMValue) -> LLVMValue:
    type = _factor_type(atom)
    return llvm.intrinsic(intrinsic, llvm.convert("bitcast", a, type), llvm.convert("bitcast", b, type), c)


def _lower_mfma(atom: Atom, intrinsic: Intrinsic, llvm: Emitter, a: LLVMValue, b: LLVMValue, c: LLVMValue) -> LLVMValue:
    """The hardware hands sums straight to the next MFMA only if that is the same one, but LLVM 22 waits for none.

    So of the instructions that could share sums, all but the commonest wait where their chains begin and end.
    """
    if not llvm.target.workarounds.wait_between_unlike_mfmas or atom.op == _commonest_like(atom, llvm):
        return _lower(atom, intrinsic, llvm, a, b, c)
    source, users = llvm.op.operands[2].op, llvm.op.result.users
    continues = source is not None and source.name == atom.op
    sums = _lower(atom, intrinsic, llvm, a, b, c if continues else _after_waiting(llvm, c))
    return sums if all(user.name == atom.op for user in users) else _after_waiting(llvm, sums)


def _commonest_like(atom: Atom, llvm: Emitter) -> str:
    return max((other.op for other in MFMA if other.c.slots == atom.c.slots), key=llvm.op_counts.__getitem__)


def _after_waiting(llvm: Emitter, sums: LLVMValue) -> LLVMValue:
    """An empty asm on each side ties the wait to the sums."""

    def pinned(value: LLVMValue) -> LLVMValue:
        return llvm.emit(value.type, f'call {llvm_type(value.type)} asm sideeffect "", "=v,0"({value})')

    before = pinned(sums)
    for _ in range(2):  # the slowest instructions take 16 passes, and need a few states more
        llvm.intrinsic(_SIXTEEN_WAIT_STATES)
    return pinned(before)


for _atom in MFMA:
    register_atom(_atom, functools.partial(_lower_mfma, _atom, _mfma_intrinsic(_atom)))
for _atom in WMMA:
    register_atom(_atom, functools.partial(_lower, _atom, _wmma_intrinsic(_atom)))

"""NVIDIA's matrix instruction, `mma.sync`."""

from __future__ import annotations

import functools

from pyir.ir import BF16, F8E4M3, F8E5M2, F16, I8, I32, DataType, ScalarType, Type, VectorType
from pyir.ops.elementwise import data_type, lower_lane, lower_pack
from pyir.ops.matrix import register_atom
from pyir.registry import Emitter, LLVMValue, llvm_type
from pyir.targets import Intrinsic, LLVMType
from pyir.targets.matrix import MMA_SYNC, Atom

_WORD: dict[ScalarType, Type] = {F16: VectorType(F16, 2)}  # the factors in a register; any others travel as an i32
_FORMS = {
    F16: "m16n8k16.row.col.f32.f32",
    BF16: "m16n8k16.row.col.bf16",
    I8: "m16n8k32.row.col.s8",
    F8E4M3: "m16n8k32.row.col.f32.e4m3.e4m3.f32",
    F8E5M2: "m16n8k32.row.col.f32.e5m2.e5m2.f32",
}


def _intrinsic(atom: Atom) -> Intrinsic:
    sums = LLVMType(f"{{ {', '.join([llvm_type(atom.sum_type)] * 4)} }}")
    operands = [_WORD.get(atom.dtype, I32)] * 6 + [atom.sum_type] * 4
    return Intrinsic(f"llvm.nvvm.mma.{_FORMS[atom.dtype]}", sums, *operands)


def vector_of_struct(llvm: Emitter, struct: LLVMValue, type: DataType) -> LLVMValue:
    """NVIDIA's intrinsics give several registers as a struct."""
    fields = [llvm.emit(type.element, f"extractvalue {struct}, {slot}") for slot in range(type.lanes)]
    return lower_pack(llvm, type, fields)


def _lower(intrinsic: Intrinsic, llvm: Emitter, a: LLVMValue, b: LLVMValue, c: LLVMValue) -> LLVMValue:
    def registers(vector: LLVMValue, type: Type) -> list[LLVMValue]:
        count = data_type(vector).nbytes // 4
        words = llvm.convert("bitcast", vector, VectorType(I32, count))
        return [llvm.convert("bitcast", lower_lane(llvm, words, i), type) for i in range(count)]

    word = _WORD.get(a.type.element, I32)
    operands = [*registers(a, word), *registers(b, word), *[lower_lane(llvm, c, slot) for slot in range(4)]]
    return vector_of_struct(llvm, llvm.intrinsic(intrinsic, *operands), data_type(c))


for _atom in MMA_SYNC:
    register_atom(_atom, functools.partial(_lower, _intrinsic(_atom)))

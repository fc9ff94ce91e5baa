"""Matrix instructions: a wave computes D = A · Bᵀ + C from the fragments that its lanes hold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from pyir.ir import (
    BF16,
    F16,
    F32,
    I16,
    I32,
    Array,
    DataType,
    ScalarType,
    Target,
    Type,
    Uniformity,
    VectorType,
    get_target,
)
from pyir.ir.constant import as_bits
from pyir.ir.errors import unknown_name
from pyir.ops.elementwise import data_type, lower_lane, lower_pack
from pyir.ops.primitives.lanes import require_whole_waves
from pyir.registry import REGISTER_OP, Arg, Emitter, LLVMValue, Machine, llvm_suffix
from pyir.registry.emitter import LLVMType

Step: TypeAlias = tuple[int, int]
Lower: TypeAlias = Callable[[Emitter, LLVMValue, LLVMValue, LLVMValue], LLVMValue]


def _sums(steps: Sequence[Step]) -> Array:
    """For each number of `len(steps)` bits, the sum of the steps of its set bits."""
    bits = np.arange(1 << len(steps))[:, None] >> np.arange(len(steps)) & 1
    return np.asarray(bits @ np.array(steps))


@attrs.frozen
class Fragment:
    """How a wave holds a matrix.

    Each set bit of the lane's number, and of the slot in that lane's vector, moves by its (rows, columns) step.
    Lanes that differ in a bit whose step is (0, 0) hold copies.
    """

    lane_steps: tuple[Step, ...]
    slot_steps: tuple[Step, ...]

    @property
    def slots(self) -> int:
        """The length of a lane's vector."""
        return 1 << len(self.slot_steps)

    @functools.cached_property
    def coordinates(self) -> tuple[Array, Array]:
        """The row and the column of each element, indexed by [lane, slot]."""
        both = _sums(self.lane_steps)[:, None] + _sums(self.slot_steps)
        both.flags.writeable = False
        return both[..., 0], both[..., 1]

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.coordinates
        return int(rows.max()) + 1, int(columns.max()) + 1

    @functools.cached_property
    def _holders(self) -> Array:
        rows, columns = self.coordinates
        return np.unique(rows * self.shape[1] + columns, return_index=True)[1].reshape(self.shape)

    def scatter(self, matrix: Array) -> Array:
        """From (..., rows, columns) to (..., lanes, slots)."""
        rows, columns = self.coordinates
        return np.asarray(matrix.reshape(*matrix.shape[:-2], -1).take(rows * self.shape[1] + columns, axis=-1))

    def gather(self, fragments: Array) -> Array:
        """From (..., lanes, slots) to (..., rows, columns)."""
        return np.asarray(fragments.reshape(*fragments.shape[:-2], -1).take(self._holders, axis=-1))


@attrs.frozen(repr=False)
class Atom:
    """One matrix instruction. `a` is m by k and `b` is n by k, both of `dtype`; `c` is m by n, of f32."""

    op: str
    dtype: ScalarType
    feature: str
    a: Fragment
    b: Fragment
    c: Fragment

    @property
    def name(self) -> str:
        return self.op.partition(".")[2]

    @property
    def shape(self) -> tuple[int, int, int]:
        """(m, n, k)."""
        return (*self.c.shape, self.a.shape[1])

    def __repr__(self) -> str:
        return f"<atom {self.name}>"


ATOMS: dict[str, Atom] = {}


def get_atom(atom: Atom | str) -> Atom:
    """The matrix instruction with this name, such as "mfma_f32_32x32x8_f16"."""
    if isinstance(atom, Atom):
        return atom
    if not isinstance(atom, str) or atom not in ATOMS:
        raise unknown_name("matrix instruction", atom, ATOMS)
    return ATOMS[atom]


def atoms_for(target: str | Target, dtype: ScalarType | None = None) -> list[Atom]:
    """The matrix instructions that a target has, largest first."""
    found = [atom for atom in ATOMS.values() if get_target(target).has(atom.feature) and dtype in (None, atom.dtype)]
    return sorted(found, key=lambda atom: -int(np.prod(atom.shape)))


def _evaluate(atom: Atom, sim: Machine, a: Array, b: Array, c: Array) -> Array:
    require_whole_waves(sim)
    matrices = []
    for name, fragment, value in (("a", atom.a, a), ("b", atom.b, b), ("c", atom.c, c)):
        held = sim.by_wave(value)
        matrix = fragment.gather(held)
        if (0, 0) in fragment.lane_steps:
            differs = as_bits(fragment.scatter(matrix)) != as_bits(held)
            sim.report(sim.by_thread(differs), f"both halves of the wave must hold the same fragment of {name}")
        matrices.append(matrix.astype(np.float64))
    left, right, addend = matrices
    return sim.by_thread(atom.c.scatter((left @ right.swapaxes(-1, -2) + addend).astype(np.float32)))


def _register(atom: Atom, lower: Lower) -> None:
    m, n, k = atom.shape
    definition = REGISTER_OP(
        atom.op,
        category="Matrix",
        description=f"a · bᵀ + c for one whole wave: {m} by {n}, over {k} products of {atom.dtype}, summed in f32.\n\n"
        "The hardware picks the order of the sum, so the error bound is in ULP of the sum of the terms' magnitudes.",
        args=[
            Arg("a", f"This lane's fragment of A, {m} by {k}", VectorType(atom.dtype, atom.a.slots)),
            Arg("b", f"This lane's fragment of B, {n} by {k}", VectorType(atom.dtype, atom.b.slots)),
            Arg("c", f"This lane's fragment of the addend, {m} by {n}", VectorType(F32, atom.c.slots)),
        ],
        pure=True,
        convergent=True,
        targets=atom.feature,
        ulp=k,
        uniformity=Uniformity.VARYING,
    )(_addend_type)
    definition.evaluate(functools.partial(_evaluate, atom))
    definition.lower(lower)
    ATOMS[atom.name] = atom


def _addend_type(a: Type, b: Type, c: Type) -> Type:
    return c


def _bf16_as_i16(llvm: Emitter, *values: LLVMValue) -> Iterator[LLVMValue]:
    """The older intrinsics predate LLVM's bfloat."""
    return (llvm.convert("bitcast", v, data_type(v).of(I16)) if v.type.element is BF16 else v for v in values)


def _lower_mfma(shape: str, wide: bool, llvm: Emitter, a: LLVMValue, b: LLVMValue, c: LLVMValue) -> LLVMValue:
    dtype = a.type.element
    suffix = f".{dtype}" if wide else "bf16.1k" if dtype is BF16 else "f16"
    factors = (a, b) if wide else _bf16_as_i16(llvm, a, b)
    return llvm.call(f"llvm.amdgcn.mfma.f32.{shape}{suffix}", c.type, *factors, c, *[llvm.constant(0, I32)] * 3)


def _lower_wmma(llvm: Emitter, a: LLVMValue, b: LLVMValue, c: LLVMValue) -> LLVMValue:
    left, right = _bf16_as_i16(llvm, a, b)
    name = f"llvm.amdgcn.wmma.f32.16x16x16.{a.type.element}.v8f32.{llvm_suffix(data_type(left))}"
    return llvm.call(name, c.type, left, right, c)


def _lower_mma_sync(llvm: Emitter, a: LLVMValue, b: LLVMValue, c: LLVMValue) -> LLVMValue:
    def registers(vector: LLVMValue, type: Type) -> list[LLVMValue]:
        count = data_type(vector).nbytes // 4
        words = llvm.convert("bitcast", vector, VectorType(I32, count))
        return [llvm.convert("bitcast", lower_lane(llvm, words, i), type) for i in range(count)]

    suffix, pair = ("bf16", I32) if a.type.element is BF16 else ("f32.f32", VectorType(F16, 2))
    operands = [*registers(a, pair), *registers(b, pair), *registers(c, F32)]
    sums = llvm.call(f"llvm.nvvm.mma.m16n8k16.row.col.{suffix}", LLVMType("{ float, float, float, float }"), *operands)
    return vector_of_struct(llvm, sums, data_type(c))


def vector_of_struct(llvm: Emitter, struct: LLVMValue, type: DataType) -> LLVMValue:
    """NVIDIA's intrinsics give several registers as a struct."""
    fields = [llvm.emit(type.element, f"extractvalue {struct}, {slot}") for slot in range(type.lanes)]
    return lower_pack(llvm, type, fields)


def _rows(first: int, end: int) -> tuple[Step, ...]:
    """The steps of the bits that count rows from `first` up to `end`."""
    return tuple((1 << bit, 0) for bit in range(first.bit_length() - 1, end.bit_length() - 1))


def _columns(first: int, end: int) -> tuple[Step, ...]:
    return tuple(step[::-1] for step in _rows(first, end))


def _register_all(dtype: ScalarType) -> None:
    for size, k, feature in ((32, 8, "cdna"), (16, 16, "cdna"), (32, 16, "cdna4"), (16, 32, "cdna4")):
        shape, groups = f"{size}x{size}x{k}", 64 // size
        factor = Fragment(_rows(1, size) + _columns(k // groups, k), _columns(1, k // groups))
        sums = Fragment(_columns(1, size) + _rows(4, 4 * groups), _rows(1, 4) + _rows(4 * groups, size))
        atom = Atom(f"amdgcn.mfma_f32_{shape}_{dtype}", dtype, feature, factor, factor, sums)
        _register(atom, functools.partial(_lower_mfma, shape, feature == "cdna4"))

    factor = Fragment((*_rows(1, 16), (0, 0)), _columns(1, 16))
    sums = Fragment(_columns(1, 16) + _rows(1, 2), _rows(2, 16))
    _register(Atom(f"amdgcn.wmma_f32_16x16x16_{dtype}", dtype, "gfx11", factor, factor, sums), _lower_wmma)

    factor = Fragment(_rows(1, 16) + _columns(8, 16), _columns(1, 8))
    sums = Fragment(_columns(1, 16) + _rows(8, 16), _rows(1, 8))
    _register(Atom(f"amdgcn.wmma_gfx12_f32_16x16x16_{dtype}", dtype, "gfx12", factor, factor, sums), _lower_wmma)

    quads = _columns(2, 8) + _rows(1, 8)
    a = Fragment(quads, _columns(1, 2) + _rows(8, 16) + _columns(8, 16))
    b = Fragment(quads, _columns(1, 2) + _columns(8, 16))
    sums = Fragment(quads, _columns(1, 2) + _rows(8, 16))
    _register(Atom(f"nvvm.mma_f32_16x8x16_{dtype}", dtype, "nvidia", a, b, sums), _lower_mma_sync)


_register_all(F16)
_register_all(BF16)

"""A target and its matrix instructions, as rocke's kernels ask about them."""

from __future__ import annotations

import functools

import attrs

from pyir.helpers.builder import IRBuilder
from pyir.helpers.presets import Index
from pyir.helpers.spellings.catalog import SPELLINGS
from pyir.ir import I8, I32, UsageError, Value, VectorType
from pyir.ir.errors import UnknownNameError
from pyir.ir.limits import MAX_BLOCK_SIZE
from pyir.ir.types import whole_number
from pyir.targets import Target, get_target
from pyir.targets.matrix import ATOMS, Atom, Fragment, get_atom

_DTYPE_NAMES = {
    **dict.fromkeys(("f16", "half", "float16"), "fp16"),
    **dict.fromkeys(("f32", "float", "float32"), "fp32"),
    **dict.fromkeys(("fp8", "f8e4m3", "f8e4m3fnuz"), "fp8e4m3"),
    **dict.fromkeys(("bf8", "f8e5m2", "f8e5m2fnuz"), "bf8e5m2"),
    "f64": "fp64",
    "bfloat16": "bf16",
}
_FP8_SUFFIXES = {"fp8e4m3": "fp8", "bf8e5m2": "bf8"}
_PACKED_BYTES = "iu8"  # rocke's name for the i8 factors of a WMMA, which it holds four to a word


def normalize_dtype(dtype: object) -> str:
    """rocke's one name for a type."""
    name = str(dtype).lower()
    return _DTYPE_NAMES.get(name, name)


class UnknownTargetError(UsageError, KeyError):
    """No target has this name."""


@attrs.frozen
class LayoutMap:
    """Where in its matrix each element of a fragment lies."""

    fragment: Fragment

    @property
    def frag_len(self) -> int:
        return self.fragment.slots

    def coord(self, b: IRBuilder, lane: Index, slot: int) -> tuple[Value, Value]:
        """The row and the column of the element in `slot` of `lane`."""
        slot, lane = whole_number(slot, "slot", 0, self.frag_len - 1), b.value_of(lane, I32)
        place = [b.const_i32(int(axis[0, slot])) for axis in self.fragment.coordinates]
        for bit, steps in enumerate(self.fragment.lane_steps):
            place = [at + ((lane >> bit) & 1) * step if step else at for at, step in zip(place, steps, strict=True)]
        return place[0], place[1]


@attrs.frozen
class MmaOp:
    """One matrix instruction, to give to `b.mma`."""

    op_id: str
    family: str
    a_dtype: str
    b_dtype: str
    c_dtype: str
    m: int
    n: int
    k: int
    a_frag_len: int
    b_frag_len: int
    c_frag_len: int
    wave_size: int
    atom: Atom = attrs.field(repr=False)

    @staticmethod
    def of(atom: Atom) -> MmaOp:
        family, dtype = "wmma" if atom.name.startswith("wmma") else "mma", normalize_dtype(atom.dtype)
        suffix, shape = _FP8_SUFFIXES.get(dtype, atom.dtype.name), atom.shape
        if family == "wmma" and atom.dtype is I8:
            words = Fragment(atom.a.lane_steps, atom.a.slot_steps[2:])
            atom, dtype, suffix = attrs.evolve(atom, a=words, b=words), _PACKED_BYTES, _PACKED_BYTES
        lengths, lanes = (atom.a.slots, atom.b.slots, atom.c.slots), 1 << len(atom.c.lane_steps)
        op_id = atom.name.removesuffix(atom.dtype.name) + suffix
        return MmaOp(op_id, family, dtype, dtype, normalize_dtype(atom.sum_type), *shape, *lengths, lanes, atom)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k

    def a_layout(self) -> LayoutMap:
        """Its coordinates are (row, k)."""
        return LayoutMap(self.atom.a)

    def b_layout(self) -> LayoutMap:
        """Its coordinates are (k, column)."""
        return LayoutMap(self.atom.b.transposed)

    def c_layout(self) -> LayoutMap:
        """Its coordinates are (row, column)."""
        return LayoutMap(self.atom.c)

    acc_layout = c_layout


def product_by_rockes_name(b: IRBuilder, op_id: str, x: Value, y: Value, total: Value) -> Value:
    """`b.mma` of an instruction that rocke names otherwise than pyir does, and whose factors it packs in words."""
    atom = _atoms_by_op_id().get(op_id) or get_atom(op_id)
    if op_id in SPELLINGS:
        product: Value = SPELLINGS[op_id](b, x, y, total)
        return product
    return b.mma(atom, *[b.bitcast(words, VectorType(atom.dtype, atom.a.slots)) for words in (x, y)], total)


@functools.cache
def _atoms_by_op_id() -> dict[str, Atom]:
    """The instructions that rocke knows."""
    ops = [(MmaOp.of(atom), atom) for atom in ATOMS.values()]
    known = {*ATOMS, *SPELLINGS}
    return {op.op_id: atom for op, atom in ops if op.op_id in known or op.a_dtype == _PACKED_BYTES}


@attrs.frozen
class MmaCatalog:
    """The matrix instructions of one target."""

    ops: tuple[MmaOp, ...]

    def by_op_id(self, op_id: str) -> MmaOp | None:
        return next((op for op in self.ops if op.op_id == op_id), None)

    def op_for_shape(
        self, *, family: str = "mma", a_dtype: str, b_dtype: str, c_dtype: str, m: int, n: int, k: int
    ) -> MmaOp | None:
        wanted = family, normalize_dtype(a_dtype), normalize_dtype(b_dtype), normalize_dtype(c_dtype), (m, n, k)
        return {(op.family, op.a_dtype, op.b_dtype, op.c_dtype, op.shape): op for op in self.ops}.get(wanted)

    def has_shape(
        self, *, family: str = "mma", a_dtype: str, b_dtype: str, c_dtype: str, m: int, n: int, k: int
    ) -> bool:
        found = self.op_for_shape(family=family, a_dtype=a_dtype, b_dtype=b_dtype, c_dtype=c_dtype, m=m, n=n, k=k)
        return found is not None


@attrs.frozen
class ArchTarget:
    """Some facts of a `pyir.Target`, under rocke's names."""

    gfx: str
    wave_size: int
    lds_capacity_bytes: int
    mma: MmaCatalog = attrs.field(repr=False)
    max_threads_per_block: int = MAX_BLOCK_SIZE

    @staticmethod
    def from_gfx(gfx: str | Target) -> ArchTarget:
        """Any of pyir's targets, NVIDIA's too. An unknown name is a KeyError."""
        try:
            target = get_target(gfx)
        except UnknownNameError as error:
            raise UnknownTargetError(error.message) from None
        found = [MmaOp.of(atom) for atom in ATOMS.values() if target.has(atom.feature)]
        ops = tuple(op for op in found if op.op_id in _atoms_by_op_id())
        return ArchTarget(target.name, target.wave_size, target.lds_bytes, MmaCatalog(ops))

    def fits_lds(self, bytes_in_use: int) -> bool:
        return bytes_in_use <= self.lds_capacity_bytes

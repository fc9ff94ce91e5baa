"""The matrix instructions that targets have, and how a wave's lanes hold their operands."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

import attrs
import numpy as np

from pyir.index import Layout
from pyir.ir import BF16, F8E4M3, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F16, F32, I8, I32, Array, ScalarType
from pyir.ir.errors import unknown_name
from pyir.targets.table import get_target
from pyir.targets.target import Target

Step: TypeAlias = tuple[int, int]


def _sums(steps: Sequence[Step]) -> Array:
    """For each number of `len(steps)` bits, the sum of the steps of its set bits."""
    bits = np.arange(1 << len(steps))[:, None] >> np.arange(len(steps)) & 1
    return np.asarray(bits @ np.array(steps, int).reshape(-1, 2))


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

    @property
    def layout(self) -> Layout:
        """The same lanes, as the layout of a tile of `shape`. Its registers are the slots."""
        return Layout(self.lane_steps)

    @property
    def transposed(self) -> Fragment:
        return Fragment(*[tuple((j, i) for i, j in steps) for steps in (self.lane_steps, self.slot_steps)])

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
    """One matrix instruction. `a` is m by k and `b` is n by k, both of `dtype`; `c` is m by n, of `sum_type`."""

    op: str
    dtype: ScalarType
    feature: str
    a: Fragment
    b: Fragment
    c: Fragment
    blocks: int = 1
    """It computes so many products apart. Each fragment holds their matrices one below the other."""
    sum_bits: int = 24
    """The bits of a float sum that it is sure to keep."""
    has_transfers: bool = False
    """An instruction reads its fragments from LDS as they are, so that no other order of elements is better."""

    @property
    def sum_type(self) -> ScalarType:
        return F32 if self.dtype.is_float else I32

    @property
    def name(self) -> str:
        return self.op.partition(".")[2]

    @property
    def shape(self) -> tuple[int, int, int]:
        """(m, n, k)."""
        rows, columns = self.c.shape
        return rows // self.blocks, columns, self.a.shape[1]

    def __repr__(self) -> str:
        return f"<atom {self.name}>"


def _rows(first: int, end: int) -> tuple[Step, ...]:
    """The steps of the bits that count rows from `first` up to `end`."""
    return tuple((1 << bit, 0) for bit in range(first.bit_length() - 1, end.bit_length() - 1))


def _columns(first: int, end: int) -> tuple[Step, ...]:
    return tuple(step[::-1] for step in _rows(first, end))


def _op(prefix: str, shape: str, dtype: ScalarType) -> str:
    return f"{prefix}_{F32 if dtype.is_float else I32}_{shape}_{dtype}"


def _mfma(dtype: ScalarType, size: int, k: int, feature: str) -> Atom:
    groups = 64 // size
    factor = Fragment(_rows(1, size) + _columns(k // groups, k), _columns(1, k // groups))
    sums = Fragment(_columns(1, size) + _rows(4, 4 * groups), _rows(1, 4) + _rows(4 * groups, size))
    return Atom(_op("amdgcn.mfma", f"{size}x{size}x{k}", dtype), dtype, feature, factor, factor, sums)


def _mfma_in_blocks(dtype: ScalarType) -> Atom:
    factor, sums = Fragment(_rows(1, 64), _columns(1, 4)), Fragment(_columns(1, 4) + _rows(4, 64), _rows(1, 4))
    return Atom(_op("amdgcn.mfma", "4x4x4", dtype), dtype, "cdna", factor, factor, sums, blocks=16)


def _wmma_gfx11(dtype: ScalarType) -> Atom:
    factor = Fragment((*_rows(1, 16), (0, 0)), _columns(1, 16))
    sums = Fragment(_columns(1, 16) + _rows(1, 2), _rows(2, 16))
    return Atom(_op("amdgcn.wmma", "16x16x16", dtype), dtype, "gfx11", factor, factor, sums)


def _wmma_gfx12(dtype: ScalarType) -> Atom:
    factor = Fragment(_rows(1, 16) + _columns(8, 16), _columns(1, 8))
    sums = Fragment(_columns(1, 16) + _rows(8, 16), _rows(1, 8))
    return Atom(_op("amdgcn.wmma_gfx12", "16x16x16", dtype), dtype, "gfx12", factor, factor, sums)


def _mma_sync(dtype: ScalarType) -> Atom:
    word = 4 // dtype.nbytes  # the factors in a register
    quads, second_half = _columns(word, 4 * word) + _rows(1, 8), _columns(4 * word, 8 * word)
    a = Fragment(quads, _columns(1, word) + _rows(8, 16) + second_half)
    b = Fragment(quads, _columns(1, word) + second_half)
    sums = Fragment(_columns(2, 8) + _rows(1, 8), _columns(1, 2) + _rows(8, 16))
    feature, sum_bits = ("fp8-mma", 13) if dtype.is_storage_only else ("nvidia", 24)
    return Atom(
        _op("nvvm.mma", f"16x8x{8 * word}", dtype), dtype, feature, a, b, sums, sum_bits=sum_bits, has_transfers=True
    )


_HALVES, _OCP, _FNUZ = (F16, BF16), (F8E4M3, F8E5M2), (F8E4M3FNUZ, F8E5M2FNUZ)
_MFMA_DEPTHS: list[tuple[Sequence[ScalarType], int, str]] = [  # K of the 32 by 32 form; the 16 by 16 has twice that
    (_HALVES, 8, "cdna"),
    (_HALVES, 16, "cdna4"),
    ([F32], 2, "cdna"),
    ([I8], 8, "gfx90a"),
    ([I8], 16, "cdna3"),
    ([I8], 32, "cdna4"),
    (_FNUZ, 16, "fp8-fnuz"),
    (_OCP, 16, "cdna4"),
    (_OCP, 64, "cdna4"),
]
MFMA = [
    _mfma(dtype, size, depth * 32 // size, feature)
    for dtypes, depth, feature in _MFMA_DEPTHS
    for dtype in dtypes
    for size in (32, 16)
] + [_mfma_in_blocks(dtype) for dtype in _HALVES]
WMMA = [*map(_wmma_gfx11, (*_HALVES, I8)), *map(_wmma_gfx12, (*_HALVES, I8, *_OCP))]
MMA_SYNC = [_mma_sync(dtype) for dtype in (*_HALVES, I8, *_OCP)]
ATOMS = {atom.name: atom for atom in (*MFMA, *WMMA, *MMA_SYNC)}


def get_atom(atom: Atom | str) -> Atom:
    """The matrix instruction with this name, such as "mfma_f32_32x32x8_f16"."""
    if isinstance(atom, Atom):
        return atom
    if not isinstance(atom, str) or atom not in ATOMS:
        raise unknown_name("matrix instruction", atom, ATOMS)
    return ATOMS[atom]


def atoms_for(target: str | Target, dtype: ScalarType | None = None) -> list[Atom]:
    """A target's instructions for one product of `dtype`, by default of f16 or bf16, largest first."""
    dtypes, has = _HALVES if dtype is None else (dtype,), get_target(target).has
    found = [atom for atom in ATOMS.values() if atom.dtype in dtypes and atom.blocks == 1 and has(atom.feature)]
    return sorted(found, key=lambda atom: -int(np.prod(atom.shape)))

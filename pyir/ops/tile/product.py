"""How a block computes a product of tiles with a matrix instruction.

An instruction does not care which row, column or k each bit of its own indices stands for, as long as its operands
agree. So those bits are moved to where they give a thread runs of eight neighbours along N and along K. Factors then
come from LDS 16 bytes at a time, sums are stored as wide, and the sums of one product are a factor of the next as
they stand.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import attrs

from pyir.index.layout import Block, Layout, Point, along, next_power_of_two, xor
from pyir.index.swizzle import WIDEST_ACCESS
from pyir.ir import ScalarType
from pyir.targets import Target
from pyir.targets.matrix import Atom, Fragment, atoms_for

M, N = 0, 1
_RUN = 8


def _is_flipped(atom: Atom) -> bool:
    """Whether a lane's sums run down the atom's rows, so that it had better compute Cᵀ = Bᵀ · Aᵀ."""
    return bool(atom.c.slot_steps[0][0])


def _fragments(atom: Atom) -> tuple[Fragment, Fragment, Fragment]:
    """Those that hold A, M by K; B, K by N; and C, M by N."""
    return (atom.b, atom.a.transposed, atom.c.transposed) if _is_flipped(atom) else (atom.a, atom.b.transposed, atom.c)


def _bits(steps: Sequence[Point], axis: int) -> list[int]:
    return [step[axis] for step in steps if step[axis]]


def _free_bits(taken: int) -> Iterator[int]:
    return (1 << position for position in itertools.count() if not (taken >> position) & 1)


def _lanes_after_run(fragment: Fragment, axis: int, size: int, longest: int) -> dict[int, int]:
    """Where the bits that lanes count along `axis` go: behind the longest run for which `size` has room."""
    bits = _bits(fragment.lane_steps, axis)
    run = max(1, min(longest, next_power_of_two(size) >> len(bits)))
    return {bit: run << position for position, bit in enumerate(bits)}


def _longest_run(atom: Atom, fragment: Fragment, wanted: int) -> int:
    """Along the fragment's rows."""
    return min(_bits(fragment.lane_steps, 1)) if atom.has_transfers else wanted


def _with_slots(moves: Mapping[int, int], fragment: Fragment, axis: int, taken: int) -> dict[int, int]:
    """`moves`, with the bits that slots count along `axis` at the lowest that are not `taken`."""
    return {0: 0, **moves, **dict(zip(_bits(fragment.slot_steps, axis), _free_bits(taken), strict=False))}


@attrs.frozen
class Fragments:
    """One matrix of a product: its layout, and which registers, from a corner on, fill an instruction's slots."""

    layout: Layout
    slots: tuple[Point, ...]

    @staticmethod
    def of(
        fragment: Fragment, rows: Mapping[int, int], columns: Mapping[int, int], waves: Sequence[Point]
    ) -> Fragments:
        slots: list[Point] = [(0, 0)]
        for i, j in fragment.slot_steps:
            slots += [xor(slot, (rows[i], columns[j])) for slot in slots]
        return Fragments(Layout([(rows[i], columns[j]) for i, j in fragment.lane_steps], waves), tuple(slots))

    def corners(self, shape: Point, axis: int) -> list[int]:
        """Where along `axis` the instructions begin."""
        inner = self.slots[-1][axis]
        return sorted({register[axis] for register in self.layout.registers(shape) if not register[axis] & inner})


@attrs.frozen
class Product:
    atom: Atom
    a: Fragments
    b: Fragments
    c: Fragments

    @property
    def is_flipped(self) -> bool:
        return _is_flipped(self.atom)


def _atoms(target: Target, elem: ScalarType, depth: int) -> list[Atom]:
    """The target's instructions, those that pad K least first, and among them the largest."""
    return sorted(atoms_for(target, elem), key=lambda atom: -depth % atom.shape[2])


@functools.lru_cache(maxsize=256)
def product_in(layout: Layout, depth: int, elem: ScalarType, target: Target) -> Product | None:
    """The way to sums in `layout`, if the lanes of some instruction move along the same axes as its lanes do."""
    for atom in _atoms(target, elem, depth):
        a, b, c = _fragments(atom)
        if [[*map(bool, step)] for step in c.lane_steps] == [[*map(bool, step)] for step in layout.lanes]:
            m, n = (
                _with_slots(
                    dict(zip(_bits(c.lane_steps, axis), _bits(layout.lanes, axis), strict=True)),
                    c,
                    axis,
                    layout.thread_bits(axis),
                )
                for axis in (M, N)
            )
            k_lanes = _lanes_after_run(a, 1, depth, _longest_run(atom, a, max(_RUN, WIDEST_ACCESS // elem.nbytes)))
            k = _with_slots(k_lanes, a, 1, sum(k_lanes.values()))
            return Product(
                atom,
                Fragments.of(a, m, k, layout.take([M, None]).waves),
                Fragments.of(b, k, n, layout.take([None, N]).waves),
                Fragments.of(c, m, n, layout.waves),
            )
    return None


def _spread(atom: Atom, shape: Point, wave_bits: Point, block: Block) -> Layout:
    """The layout of a block whose waves lie side by side, with `wave_bits` bits along each axis."""
    sums, moves, waves = _fragments(atom)[2], [], []
    for axis, longest in ((M, 1), (N, _longest_run(atom, sums, _RUN))):
        lanes = _lanes_after_run(sums, axis, -(-shape[axis] >> wave_bits[axis]), longest)
        moves.append(_with_slots(lanes, sums, axis, sum(lanes.values())))
        beyond = 1 << max(moves[axis].values()).bit_length()
        waves += [along(axis, beyond << bit, 2) for bit in range(wave_bits[axis])]
    return block.layout([(moves[M][i], moves[N][j]) for i, j in sums.lane_steps] + waves, 2)


def layout_for(atom: Atom, shape: Point, waves: Point, block: Block) -> Layout:
    """The layout of the sums of `atom`, with so many waves along M and along N."""
    return _spread(atom, shape, tuple(count.bit_length() - 1 for count in waves), block)


@functools.lru_cache(maxsize=256)
def best_layout(shape: Point, depth: int, elem: ScalarType, block: Block, target: Target, rows: bool) -> Layout | None:
    """The layout of the sums that costs least, or None if the target has no instruction for `elem`.

    With `rows`, each wave should hold whole rows.
    """

    def cost(layout: Layout) -> tuple[int, ...]:
        product = product_in(layout, depth, elem, target)
        assert product is not None
        extents = _fragments(product.atom)[2].shape
        share = [len(product.c.corners(shape, axis)) * extents[axis] for axis in (M, N)]
        return math.prod(share), rows and any(step[N] for step in layout.waves), sum(share), -math.prod(extents)

    splits = [(block.wave_bits - along_n, along_n) for along_n in range(block.wave_bits + 1)]
    by_sums = {_fragments(atom)[2]: atom for atom in atoms_for(target, elem)}.values()
    return min((_spread(own, shape, split, block) for own in by_sums for split in splits), key=cost, default=None)

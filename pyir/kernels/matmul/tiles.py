"""The part of C that a block computes, how its waves share it, and into how many parts K is split."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from pyir.index.layout import Block, Layout, next_power_of_two
from pyir.ir import BF16, F16, F32, ScalarType, UsageError
from pyir.ir.limits import MAX_BLOCK_SIZE
from pyir.ir.types import whole_number
from pyir.kernels.matmul.estimate import Estimate
from pyir.ops.tile.group import FACTORS
from pyir.ops.tile.product import best_layout, layout_for, product_in
from pyir.targets import Target, get_target
from pyir.targets.matrix import Atom, atoms_for, get_atom

MOST_SPLITS = 64
_MOST_SUMS_A_THREAD = 256
_SHORTEST = 32
_SIZE_STEP = 16
_LARGE = 8192
_LEAST_TRIPS_A_SPLIT = 2
_LDS_FOR_STORES = 32 << 10
_SCALAR_TILE = (128, 128, 16)  # with no matrix instruction, a thread holds the whole depth of its rows and columns


def _in_steps(size: int, what: str, most: int) -> int:
    if whole_number(size, what, _SIZE_STEP, most) % _SIZE_STEP:
        raise UsageError(f"{what} must be a multiple of {_SIZE_STEP}, got {size}")
    return int(size)


def _side(size: int) -> int:
    return _in_steps(size, "a tile's m or n", 512)


def _depth(size: int) -> int:
    return _in_steps(size, "a tile's k", 256)


def _wave_count(count: int) -> int:
    if whole_number(count, "a tile's count of waves", 1, 32) & (count - 1):
        raise UsageError(f"a tile's count of waves must be a power of two, got {count}")
    return int(count)


def _waves(waves: Sequence[int] | int | None) -> tuple[int, int] | int | None:
    if waves is None or isinstance(waves, int):
        return waves if waves is None else _wave_count(waves)
    if not isinstance(waves, list | tuple) or len(waves) != 2:
        raise UsageError(f"a tile's waves are a count, or a pair (along M, along N), got {waves!r}")
    return _wave_count(waves[0]), _wave_count(waves[1])


def _stages(stages: int | None) -> int | None:
    return None if stages is None else whole_number(stages, "a tile's stages", 1, 8)


@attrs.frozen
class Tile:
    """A block computes `m` by `n` of C, taking `k` columns of A and B at a time. What is None gets a default.

    `waves` is their count, or the counts along M and along N. `stages` is the number of K tiles that are on their
    way or in use at once. `atom` is the matrix instruction, or its name.
    """

    m: int = attrs.field(converter=_side)
    n: int = attrs.field(converter=_side)
    k: int = attrs.field(converter=_depth)
    waves: tuple[int, int] | int | None = attrs.field(default=None, converter=_waves)
    stages: int | None = attrs.field(default=None, converter=_stages)
    atom: Atom | None = attrs.field(default=None, converter=attrs.converters.optional(get_atom))

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    def count(self, m: int, n: int) -> int:
        """How many tiles cover M by N."""
        return -(-m // self.m) * -(-n // self.n)


TileLike: TypeAlias = Tile | Sequence[int]


def as_tile(tile: Any) -> Tile:
    if isinstance(tile, list | tuple) and len(tile) == 3:
        return Tile(*tile)
    if not isinstance(tile, Tile):
        raise UsageError(f"a tile is a Tile or the three sizes (m, n, k), got {tile!r:.80}")
    return tile


def default_tile(
    target: str | Target,
    *,
    m: int | None = None,
    n: int | None = None,
    k: int | None = None,
    dtype: ScalarType = F16,
    batch: int = 1,
    may_split: bool = False,
) -> Tile:
    """A tile for large problems, shrunk to whichever sizes are given, and until there are blocks to fill a GPU.

    M never changes the matrix instruction, so a row of C has the same bits whatever rows come with it.
    """
    target = get_target(target)
    tuning = target.tuning
    if estimate := _estimate(target, dtype, m, n, k, batch):
        rows, columns = estimate.quickest_tile(may_split)
        depth = _fitted(estimate.depth(rows, columns), k, "k", _SHORTEST)
        waves = 4 if rows < 2 * (tuning.rows_of_four_waves or 0) or estimate.run_in_pairs(rows, columns) else 8
        return Tile(rows, columns, depth, waves, min(estimate.stages(rows, columns), tuning.gemm_stages))
    rows, columns, depth = _SCALAR_TILE if _is_by_scalars(dtype, target) else tuning.gemm_tile
    rows, columns = _fitted(rows, m, "m", _SHORTEST), _fitted(columns, n, "n", _SHORTEST)
    while m and n and batch * -(-m // rows) * -(-n // columns) < tuning.blocks_to_fill:
        if rows > _SHORTEST and (rows > columns or columns <= _SHORTEST):
            rows //= 2
        elif columns > _SHORTEST:
            columns //= 2
        else:
            break
    if _is_by_scalars(dtype, target):
        return Tile(rows, columns, depth, 8 if rows * columns > 64 * 64 else 4)
    return Tile(rows, columns, _fitted(min(depth * F16.nbytes // dtype.nbytes, 256), k, "k", _SHORTEST))


def for_each_of(count: int, whole: Tile, target: Target) -> Tile:
    """The tile of each of `count` products that share a block, which has room for the sums of `whole`."""
    if count == 1:
        return whole
    group = target.tuning.rows_of_four_waves
    step = group if group and whole.m % group else _SIZE_STEP  # few rows are multiplied as columns
    return attrs.evolve(whole, n=max(whole.n // (count * step), 1) * step)


def _is_by_scalars(dtype: ScalarType, target: Target) -> bool:
    return dtype is F32 and not atoms_for(target, dtype)


def _estimate(
    target: Target, dtype: ScalarType, m: int | None, n: int | None, k: int | None, batch: int
) -> Estimate | None:
    """A size that is not given counts as large."""
    if target.tuning.rates is None or dtype not in FACTORS:
        return None
    sizes = [
        _LARGE if size is None else whole_number(size, name, 0, 2**63)
        for name, size in zip("mnk", (m, n, k), strict=True)
    ]
    rows, columns, depth = (max(size, 1) for size in sizes)
    return Estimate(target.tuning.rates, target.lds_bytes, rows, columns, depth, max(batch, 1))


def _fitted(most: int, size: int | None, name: str, least: int) -> int:
    if size is None:
        return most
    return min(most, max(least, next_power_of_two(whole_number(size, name, 0, 2**63))))


def rounded_rows(m: int) -> int:
    """The M for which a tile is chosen, so that few kernels serve all. Few rows are rounded little: padding is slow."""
    power = next_power_of_two(m)
    step = power if m > 256 else max(power // 8, _SIZE_STEP)
    return min(power, m + -m % step)


def default_splits(target: Target, tile: Tile, *, m: int, n: int, k: int, batch: int = 1) -> int:
    """Into how many parts K should be split, where that is allowed: as many as the GPU has room for at once."""
    if estimate := _estimate(target, F16, m, n, k, batch):
        return estimate.quickest_splits(tile.m, tile.n)
    most = min(k // (tile.k * _LEAST_TRIPS_A_SPLIT), MOST_SPLITS)
    splits = max(1, min(target.tuning.blocks_to_fill // max(1, batch * tile.count(m, n)), most))
    return 1 << (splits.bit_length() - 1)  # few choices make few kernels


def _default_waves(tile: Tile, target: Target) -> int:
    """So many that their sums fit in registers and, if the tile allows, each SIMD has one."""
    tuning, sums = target.tuning, tile.m * tile.n
    wanted = -(-sums // (target.wave_size * tuning.most_sums_a_thread))
    if tuning.rows_of_four_waves and tile.m >= tuning.rows_of_four_waves:
        wanted = max(wanted, 4 * min(tile.m // tuning.rows_of_four_waves, 2))
    wanted = max(wanted, min(target.simds_per_lds, sums // tuning.fewest_sums_a_wave))
    return next_power_of_two(wanted)


def _default_stages(stage_bytes: int, target: Target) -> int:
    """As many as are useful. Two blocks share an LDS, unless products are asynchronous and one hides all waits."""
    lds_bytes = target.shared_lds_bytes or target.lds_bytes
    room = lds_bytes - _LDS_FOR_STORES if target.tuning.rows_of_four_waves else lds_bytes // 2
    return max(2, min(target.tuning.gemm_stages, room // stage_bytes))  # registers can hold a second


@attrs.frozen
class Arrangement:
    """A tile with every default chosen. `sums` is their layout, if it is not the one that the compiler would choose."""

    tile: Tile
    waves: int
    sums: Layout | None


def arrange(tile: Tile, target: Target, dtype: ScalarType) -> Arrangement:
    """Choose what `tile` leaves open, or say why `target` cannot run it."""
    waves = math.prod(tile.waves) if isinstance(tile.waves, tuple) else tile.waves or _default_waves(tile, target)
    stage_bytes, threads = (tile.m + tile.n) * tile.k * dtype.nbytes, waves * target.wave_size
    stages = tile.stages or _default_stages(stage_bytes, target)
    if threads > MAX_BLOCK_SIZE:
        raise UsageError(f"the tile {tile} takes {threads} threads on {target}; the limit is {MAX_BLOCK_SIZE}")
    if (sums := tile.m * tile.n // threads) > _MOST_SUMS_A_THREAD:
        raise UsageError(f"the tile {tile} gives each thread {sums} sums, over {_MOST_SUMS_A_THREAD}; use more waves")
    if (needed := (least := tile.stages or 1) * stage_bytes) > target.lds_bytes:
        raise UsageError(
            f"the tile {tile} with stages={least} needs {needed} bytes of LDS, but {target} has {target.lds_bytes}"
        )

    if _is_by_scalars(dtype, target):
        return Arrangement(attrs.evolve(tile, waves=waves, stages=stages), waves, None)
    multiplied = dtype if dtype.nbytes > 1 or atoms_for(target, dtype) else BF16
    if not (atoms := atoms_for(target, multiplied)):
        raise UsageError(f"{target} has no matrix instruction for {dtype}")
    if tile.atom is not None and tile.atom not in atoms:
        choices = ", ".join(atom.name for atom in atoms)
        raise UsageError(f"{tile.atom.name} does not multiply {dtype} on {target}; choices: {choices}")
    shape, block = (tile.m, tile.n), Block(target.wave_size, waves)
    usual = best_layout(shape, tile.k, multiplied, block, target, False)
    assert usual is not None
    layout = usual
    chosen = attrs.evolve(tile, waves=_waves_of(usual), stages=stages, atom=_atom_of(usual, tile, multiplied, target))
    if isinstance(tile.waves, tuple) or tile.atom is not None:
        wished = attrs.evolve(chosen, waves=tile.waves if isinstance(tile.waves, tuple) else chosen.waves)
        if (wished := attrs.evolve(wished, atom=tile.atom or chosen.atom)) != chosen:
            assert wished.atom is not None and isinstance(wished.waves, tuple)
            layout = layout_for(wished.atom, shape, wished.waves, block)
            chosen = attrs.evolve(wished, atom=_atom_of(layout, tile, multiplied, target))
    return Arrangement(chosen, waves, None if layout is usual else layout)


def _waves_of(layout: Layout) -> tuple[int, int]:
    along_m, along_n = (1 << sum(bool(step[axis]) for step in layout.waves) for axis in (0, 1))
    return along_m, along_n


def _atom_of(layout: Layout, tile: Tile, dtype: ScalarType, target: Target) -> Atom:
    product = product_in(layout, tile.k, dtype, target)
    assert product is not None
    return product.atom

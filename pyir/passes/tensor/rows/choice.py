"""The choice of a tiling for a nest. The numbers were tuned on Hopper."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

import attrs

from pyir.index.evaluator import evaluator
from pyir.index.expr import Expr
from pyir.index.expr_text import fits_in_text
from pyir.index.layout import next_power_of_two
from pyir.index.swizzle import WIDEST_ACCESS
from pyir.ir.limits import MAX_BLOCK_SIZE
from pyir.ops.tile.copy import copy_runs
from pyir.passes.tensor.nest import Nest
from pyir.passes.tensor.rows.draft import MOST_NARROW, ceiling
from pyir.passes.tensor.rows.row import blocks_of, body_runs
from pyir.passes.tensor.rows.staged import has_step, is_turned
from pyir.passes.tensor.rows.tiling import Space, Tiling
from pyir.passes.tensor.rows.traffic import Traffic
from pyir.passes.tensor.stage import stored_type
from pyir.targets import Target

_THREADS = 256
_MOST_RESIDENT = 2048  # runs of a row
_FEW_THREADS = 256  # for each compute unit
_LDS_RESERVE = 2048  # for the reductions' slots, and what a driver keeps for each block
_MOST_KEPT = 192 << 10  # on NVIDIA the rest serves as L1, which the loads in flight need
_LINE_BYTES = 128  # of a cache; a wave's store that straddles one more costs a twentieth of the bandwidth
_HELD_RUNS = 4  # of one thread, with 64 registers
_LEAST_TURNED, _TURNED_TILE = 16, 64
_PACKED_SHARE = 64  # the bytes of one thread
_AHEAD_BYTES = 11 << 20  # read and written; what is fetched three times as early leaves the cache before its turn
_WORTH_SPREADING = 256 << 10  # a compute unit reads so many bytes in about the time of another launch


def _at_most(limit: int, count: Expr) -> int:
    """A power of two, no larger than `count` needs."""
    return limit if count.constant is None else min(limit, next_power_of_two(count.constant))


def _resident_lanes(runs: int, preferred: int) -> int:
    """About `preferred` runs to a thread, with few threads idle."""

    def cost(lanes: int) -> float:
        chunks = max(-(-runs // lanes), 1)
        return 8 * (lanes * chunks / max(runs, 1) - 1) + abs(math.log2(chunks / preferred))

    choices = [1 << power for power in range(MAX_BLOCK_SIZE.bit_length())]
    return min((lanes for lanes in choices if lanes * max(preferred, 5) >= runs), key=cost)


class _Forms:
    """The tilings that suit a nest. A method gives None if its form does not."""

    def __init__(self, traffic: Traffic, target: Target) -> None:
        self.traffic, self.target, self.space = traffic, target, traffic.space

    @functools.cached_property
    def _along_rows(self) -> Tiling:
        return self.traffic.along_rows(self.space)

    def _chunks(self, tiling: Tiling, accesses: int) -> int:
        """Those that move as much as so many of the widest accesses."""
        return min(accesses * self.traffic.widest // tiling.width, 8)

    def _stacked(self, tiling: Tiling, lanes: int, chunks: int) -> Tiling:
        """Blocks that move only a few bytes cannot be started fast enough."""
        wave = self.target.wave_size
        waves = 2 if chunks * tiling.width >= self.traffic.widest else 8
        stack = 1 if lanes > wave else max(_at_most(waves * wave // lanes, tiling.space.count), wave // lanes)
        return attrs.evolve(tiling, lanes=lanes, chunks=chunks, stack=stack)

    def _resident(self, tiling: Tiling, runs: int, accesses: int, most_lanes: int = MAX_BLOCK_SIZE) -> Tiling:
        """Few rows take least time with a run to a thread."""
        count, lanes = tiling.space.count.constant, min(next_power_of_two(runs), MAX_BLOCK_SIZE // 2)
        if count is None or count * lanes > self.target.tuning.blocks_to_fill * _FEW_THREADS:
            lanes = _resident_lanes(runs, self._chunks(tiling, accesses))
        lanes = min(lanes, most_lanes)
        return self._stacked(tiling, lanes, max(-(-runs // lanes), 1))

    def element_wise(self) -> Tiling:
        """All points as one row, unless long rows start misaligned, which would misalign what they share."""
        traffic, space, length = self.traffic, self.space, self.space.length
        is_misaligned = length.constant is not None and 2 * math.gcd(length.constant, traffic.widest) < traffic.widest
        if not is_misaligned or traffic.is_short(length):
            space = Space((), (*space.rows, *space.columns))
        tiling = traffic.along_rows(space)
        runs = body_runs(tiling)
        if space.rows and runs.constant is not None and runs.constant <= _MOST_RESIDENT // 2:
            return self._resident(tiling, runs.constant, 2)
        loaded = tiling.width * sum(stored_type(load.element).nbytes for load in traffic.loads if space.is_full(load))
        lanes = max(_at_most(_THREADS, runs), self.target.wave_size)
        chunks = min(-(-WIDEST_ACCESS // (loaded or tiling.width * traffic.nbytes)), 4)
        return attrs.evolve(tiling, lanes=lanes, chunks=_at_most(chunks, ceiling(runs, lanes)), parts="trips")

    def turned(self) -> Tiling | None:
        traffic = self.traffic
        for space in traffic.spaces():
            turned = [access for access in traffic.moved if is_turned(space, access)]
            extents = space.rows[-1].extent.constant, space.length.constant
            if turned and all(extent is None or extent >= _LEAST_TURNED for extent in extents):
                width = traffic.aligned_width(traffic.moved[0], *space.columns[0])
                across = min(traffic.aligned_width(access, *space.rows[-1]) for access in turned)
                lanes = _TURNED_TILE // width
                stack = (_THREADS // 2 if min(width, across) >= 8 else _THREADS) // lanes
                return Tiling(space, "turned", lanes, stack, 1, width, _TURNED_TILE // stack, across, parts="trips")
        return None

    def across(self) -> Tiling | None:
        traffic, wave = self.traffic, self.target.wave_size
        along_rows = sum(has_step(access.offset, self.space.columns[0].index, 1) for access in traffic.moved)
        for space in traffic.spaces():
            dense = [access for access in traffic.moved if has_step(access.offset, space.rows[-1].index, 1)]
            if len(dense) > along_rows:
                width = traffic.aligned_width(dense[0], *space.rows[-1])
                runs, chunks = space.count // width, 4 if width > 1 else 8
                if traffic.scans:  # a scan stays within a wave
                    width = min(width, 4)
                    stack = _at_most(wave, space.count // width)
                    return Tiling(space, "across", wave // stack, stack, _at_most(chunks, space.length), width)
                stack = _at_most(16 if width > 2 else 64, runs)
                lanes = max(_at_most(_THREADS // stack, ceiling(space.length, chunks)), wave // stack)
                stack = max(stack, _at_most(_THREADS // lanes, runs))
                return Tiling(space, "across", lanes, stack, _at_most(chunks, ceiling(space.length, lanes)), width)
        return None

    def _packed(self, tiling: Tiling) -> Tiling | None:
        """Its last block pads the rows with zeros."""
        traffic, space, length = self.traffic, self.space, self.space.length.constant or 0
        is_misaligned = 2 * tiling.width < traffic.widest and length > 1 and traffic.is_short(space.length)
        is_few = space.count.constant is not None and space.count.constant < self.target.wave_size
        if not is_misaligned or is_few or traffic.may_fault or not any(map(space.is_packed, traffic.moved)):
            return None
        lanes = max(next_power_of_two(length) * max(traffic.nbytes, 2) // _PACKED_SHARE, 1)
        apart = 4 // math.gcd(4, length * traffic.nbytes)
        stack = max(_THREADS // 2 // lanes, WIDEST_ACCESS)
        ahead = _AHEAD_BYTES // (stack * length * traffic.nbytes * len(traffic.moved))
        return Tiling(space, "packed", lanes, stack, rows_apart=apart, late_weights=True, ahead=ahead)

    @property
    def _is_crowded(self) -> bool:
        """Whether registers have no room for four runs of each array."""
        traffic = self.traffic
        return len(traffic.loads) > self.target.tuning.streamed_arrays or (
            traffic.is_heavy and self._along_rows.width > 4
        )

    def _streamed(self) -> Tiling:
        """Its trips pass through registers, and none is kept."""
        return attrs.evolve(self._along_rows, lanes=MAX_BLOCK_SIZE // 2, chunks=2 if self._is_crowded else 4)

    def _kept(self, runs: int) -> Tiling:
        """For rows of about so many runs. The fewer of them a compute unit holds, the more threads each needs."""
        traffic, target, tiling = self.traffic, self.target, self._streamed()
        if not traffic.rereads:
            return tiling
        arrays, room = max(len(traffic.loads) - len(traffic.weights), 1), target.lds_bytes - _LDS_RESERVE
        line = 1 if tiling.start is None else _LINE_BYTES // WIDEST_ACCESS
        tiling = attrs.evolve(
            tiling, line=line, lds_bytes=min(room, _MOST_KEPT), copies_ahead=copy_runs.runs_on(target)
        )
        if tiling.copies_ahead and not self._is_crowded:
            return self._held(tiling, runs, arrays)
        if 2 * runs * WIDEST_ACCESS * arrays <= room - _LDS_RESERVE:
            return tiling
        return attrs.evolve(tiling, lanes=MAX_BLOCK_SIZE) if self._is_crowded else attrs.evolve(tiling, chunks=6)

    def _held(self, tiling: Tiling, runs: int, arrays: int) -> Tiling:
        """Where LDS is filled past the registers, these can hold some of the row as well."""
        room, held = tiling.lds_bytes // (WIDEST_ACCESS * arrays), _HELD_RUNS // arrays
        tiling = attrs.evolve(tiling, held=held, chunks=max(held, 2))
        if 3 * runs <= room:  # beside two weights, held runs would take the third block's registers
            return attrs.evolve(tiling, chunks=2, held=0 if self.traffic.weights[1:] else held)
        if runs <= room // 2 + held * tiling.lanes:
            return tiling
        is_whole = runs <= room + held * MAX_BLOCK_SIZE
        return attrs.evolve(tiling, lanes=MAX_BLOCK_SIZE, chunks=tiling.chunks if is_whole else 2)

    def _any_length(self) -> dict[float, Tiling]:
        """Each takes a share of LDS that leaves room for enough blocks."""
        short, medium = attrs.evolve(self._streamed(), lanes=_THREADS // 2), self._kept(_MOST_RESIDENT)
        if medium.copies_ahead:
            short = attrs.evolve(short, chunks=1, lds_bytes=medium.lds_bytes // 9, copies_ahead=True)
        return {
            256: self._stacked(self._along_rows, self.target.wave_size, self._chunks(self._along_rows, 2)),
            1280: short,
            7168: attrs.evolve(medium, chunks=2, lds_bytes=medium.lds_bytes // 3),
            math.inf: self._kept(8 * _MOST_RESIDENT),
        }

    def whole_rows(self) -> dict[float, Tiling]:
        """By the most runs that each suits. Only a length that is not compiled in needs several."""
        traffic, wave, tiling = self.traffic, self.target.wave_size, self._along_rows
        runs, chunks = body_runs(tiling).constant, self._chunks(tiling, 2)
        if traffic.scans and runs is not None and runs <= wave * chunks:
            return {math.inf: self._resident(tiling, runs, 2, wave)}
        if traffic.scans:
            return {math.inf: self._stacked(tiling, wave, chunks)}
        if runs is None:
            return self._any_length()
        if runs > _MOST_RESIDENT:
            return {math.inf: self._kept(runs)}
        # An assembler may widen early weights ahead of the barrier, and two of them then cost half the occupancy.
        is_late = self.target.tuning.late_weights and len(traffic.weights) > 1 and traffic.reduces
        resident = attrs.evolve(self._resident(tiling, runs, 2 + is_late), late_weights=is_late)
        return {math.inf: self._packed(tiling) or resident}

    def spread(self, tiling: Tiling) -> Tiling | None:
        if tiling.kind == "packed" or not (self.traffic.scans or self.traffic.reduces):
            return None
        if tiling.kind == "rows" and not self.traffic.scans:
            tiling = self._streamed()
        elif tiling.kind == "rows":
            tiling = attrs.evolve(tiling, lanes=self.target.wave_size, stack=1)
        return attrs.evolve(tiling, parts="spread", late_weights=False)


class Chooser:
    """Looks at a nest once, so that choosing for each call's sizes costs little."""

    def __init__(self, nest: Nest, target: Target) -> None:
        traffic = Traffic(nest)
        forms, is_whole = _Forms(traffic, target), traffic.needs_whole_rows
        special = forms.across() if is_whole else forms.turned() or forms.element_wise()
        self._by_runs = forms.whole_rows() if special is None else {math.inf: special}
        self._spread, self._nbytes = forms.spread(self._by_runs[math.inf]), traffic.nbytes
        self._fill, space = target.tuning.blocks_to_fill, self._by_runs[math.inf].space
        is_unflattened = len(space.rows) > 1 or len(space.columns) > 1 or (bool(space.rows) and not is_whole)
        gains = traffic.divides or is_unflattened or (is_whole and space.length.constant is None)
        self._gains_by_narrow = gains
        reaches = traffic.reaches if gains or self._spread else []
        is_checkable = reaches and all(map(fits_in_text, reaches))  # the program states each as a requirement
        self._reaches = evaluator(reaches) if is_checkable else None
        is_streamed = (body_runs(self._by_runs[math.inf]).constant or 0) > _MOST_RESIDENT and is_whole
        is_shifted = self._by_runs[math.inf].start is not None and not target.hardware.misaligned_loads
        starts = [traffic.space.start(weight) for weight in traffic.weights if is_streamed and is_shifted]
        self._shifts_weights = any(start is not None and start.constant is not None for start in starts)

    def choose(self, sizes: Mapping[str, int] | None) -> Tiling:
        tiling = [*self._by_runs.values()][len(self._by_runs) > 1]
        if sizes is None:
            return tiling
        length = tiling.space.length.evaluate(sizes)
        tiling = next(own for most, own in self._by_runs.items() if length <= most * own.column_width)
        blocks, nbytes = blocks_of(tiling).evaluate(sizes), length * tiling.rows * tiling.row_width * self._nbytes
        is_few = 2 * blocks <= self._fill * max(MAX_BLOCK_SIZE // tiling.threads, 1)
        if self._spread is not None and is_few and nbytes >= _WORTH_SPREADING:
            tiling = self._spread
        elif self._shifts_weights and not is_few:
            tiling = attrs.evolve(tiling, shifts_weights=True)
        reaches = self._reaches if self._gains_by_narrow or tiling.parts == "spread" else None
        is_narrow = reaches is not None and max(reaches(sizes)) <= MOST_NARROW
        return attrs.evolve(tiling, is_narrow=True) if is_narrow else tiling

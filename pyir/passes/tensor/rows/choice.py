"""The choice of a tiling for a nest. The numbers were tuned on Hopper."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import attrs

from pyir.index.expr import ZERO, Call, Expr, index
from pyir.index.swizzle import WIDEST_ACCESS
from pyir.ir import Trait
from pyir.ir.limits import MAX_BLOCK_SIZE
from pyir.ir.location import is_pyirs
from pyir.passes.tensor.nest import Access, Apply, Load, Nest, Reduce, Scan, Store
from pyir.passes.tensor.rows.draft import magnitude, with_operands
from pyir.passes.tensor.rows.row import blocks_of, body_runs
from pyir.passes.tensor.rows.staged import COLUMN, has_step, is_packed, is_turned, offset_in
from pyir.passes.tensor.rows.tiling import Space, Tiling
from pyir.passes.tensor.stage import stored_type
from pyir.targets import Target

_SHORTEST_SKEWED = 16  # runs; in a shorter row the ends would cost more than wide accesses save
_MOST_RESIDENT = 2048  # runs of a row
_LDS_RESERVE = 2048  # for the reductions' slots, and what a driver keeps for each block
_MOST_KEPT = 192 << 10  # on NVIDIA the rest serves as L1, which the loads in flight need
_LEAST_TURNED = 16
_TURNED_TILE = 64
_PACKED_SHARE = 32  # the elements of one thread
_PACKED_BYTES = 32 << 10
_WORTH_SPREADING = 256 << 10  # a compute unit reads so many bytes in about the time of another launch
_LONGEST_FOR_A_WAVE = 4096
_FEW_THREADS = 256  # for each compute unit
_NARROW = 2**30  # leaves room for the padding of a last block


def _power_above(number: int) -> int:
    return 1 << (max(number, 1) - 1).bit_length()


def _at_most(limit: int, count: Expr) -> int:
    """A power of two, no larger than `count` needs."""
    return limit if count.constant is None else min(limit, _power_above(count.constant))


def _resident_lanes(runs: int, preferred: int) -> int:
    """About `preferred` runs to a thread, with few threads idle."""

    def cost(lanes: int) -> float:
        chunks = max(-(-runs // lanes), 1)
        return 8 * (lanes * chunks / max(runs, 1) - 1) + abs(math.log2(chunks / preferred))

    choices = [1 << power for power in range(MAX_BLOCK_SIZE.bit_length())]
    return min((lanes for lanes in choices if lanes * max(preferred, 5) >= runs), key=cost)


def _aligned_width(access: Access, offset: Expr, name: str, extent: Expr, widest: int) -> int:
    """The longest runs along the index `name` that are dense and aligned."""
    width = math.gcd(widest, extent.multiple, *[lookup.stride.multiple for lookup in access.looked_up])
    while width > 1:
        within = index("within", width)
        found = offset.replaced({name: index("run", extent // width) * width + within}).split(within)
        if found is not None and found[0].constant == 1 and found[1].multiple % width == 0:
            break
        width //= 2
    return width


class Chooser:
    """Looks at a nest once, so that choosing for each call's sizes costs little."""

    def __init__(self, nest: Nest, target: Target) -> None:
        self.target, self.space = target, Space(nest.rows, (nest.column,))
        accesses = [node for node in nest.nodes if isinstance(node, Access) and self.space.varies(node)]
        self._moved = sorted(filter(self.space.is_full, accesses), key=lambda own: isinstance(own, Load)) or accesses
        self._loads = [access for access in accesses if isinstance(access, Load)]
        self._nbytes = max((stored_type(access.element).nbytes for access in self._moved), default=4)
        self._widest = max(WIDEST_ACCESS // self._nbytes, 4)
        self._scans = any(isinstance(node, Scan) for node in nest.nodes)
        self._reduces = any(isinstance(node, Reduce) for node in nest.nodes)
        self._may_fault = any(map(_may_fault, nest.nodes))
        is_whole = self._scans or self._reduces or any(store.once_a_row for store in nest.stores)
        self.tiling = (self._across() or self._whole_rows()) if is_whole else (self._turned() or self._element_wise())
        self._for_long_rows = self._streamed(self.tiling) if is_whole else None
        self._spread = self._spread_over_blocks(self.tiling) if self._scans or self._reduces else None
        expressions = {expr for node in nest.nodes for expr in node.expressions}
        counts = [self.space.count * self.space.length, *[axis.extent for axis in (*nest.rows, nest.column)]]
        self._bounds = set[Expr]().union(*map(with_operands, [self.space.count, *counts, *expressions]))
        space = self.tiling.space
        divides = any(isinstance(a, Call) for expr in expressions for atoms, _ in expr.terms for a in atoms)
        is_unflattened = len(space.rows) > 1 or len(space.columns) > 1 or (bool(space.rows) and not is_whole)
        self._gains_by_narrow = divides or is_unflattened or (is_whole and space.length.constant is None)
        self._moved = self._loads = []  # they would keep the nest alive

    def choose(self, sizes: Mapping[str, int] | None) -> Tiling:
        if sizes is None:
            return self.tiling
        tiling, length = self.tiling, self.space.length.evaluate(sizes)
        if self._for_long_rows is not None and length > _LONGEST_FOR_A_WAVE:
            tiling = self._for_long_rows
        if self._spread is not None and length * tiling.rows * tiling.row_width * self._nbytes >= _WORTH_SPREADING:
            wanted = self.target.tuning.blocks_to_fill * max(MAX_BLOCK_SIZE // tiling.threads, 1)
            tiling = self._spread if 2 * blocks_of(tiling).evaluate(sizes) <= wanted else tiling
        is_narrow = self._gains_by_narrow and all(magnitude(expr, sizes) < _NARROW for expr in self._bounds)
        return attrs.evolve(tiling, is_narrow=True) if is_narrow else tiling

    def _along_rows(self, space: Space) -> Tiling:
        """The runs of the first array that is written, or else read, are aligned."""
        tiling, widest, length = Tiling(space, "rows", 1), self._widest, space.length
        if not self._moved:
            return attrs.evolve(tiling, width=math.gcd(widest, length.multiple))
        anchor = self._moved[0]
        if any(space.varies(lookup.node) for lookup in anchor.looked_up):
            return tiling
        offset, column = offset_in(space, anchor), index(COLUMN, length)
        aligned = _aligned_width(anchor, offset, COLUMN, length, widest)
        step, start = offset.split(column) or (ZERO, ZERO) if column != ZERO else (ZERO, ZERO)
        is_short = length.constant is not None and length.constant < _SHORTEST_SKEWED * widest
        if step.constant != 1 or is_short or self._scans or anchor.looked_up:
            return attrs.evolve(tiling, width=aligned)
        if start.multiple % widest == 0:
            return attrs.evolve(tiling, width=widest)
        return (
            attrs.evolve(tiling, width=aligned)
            if 2 * aligned >= widest
            else attrs.evolve(tiling, width=widest, start=start)
        )

    def _stacked(self, tiling: Tiling, lanes: int, chunks: int) -> Tiling:
        """Blocks that move only a few bytes cannot be started fast enough."""
        wave = self.target.wave_size
        if lanes > wave:
            return attrs.evolve(tiling, lanes=lanes, chunks=chunks)
        waves = 2 if chunks * tiling.width >= self._widest else 8
        stack = max(_at_most(waves * wave // lanes, tiling.space.count), wave // lanes)
        return attrs.evolve(tiling, lanes=lanes, chunks=chunks, stack=stack)

    def _resident(self, tiling: Tiling, runs: int, preferred: int) -> Tiling:
        """Few rows take least time with a run to a thread."""
        count, lanes = tiling.space.count.constant, min(_power_above(runs), MAX_BLOCK_SIZE // 2)
        if count is None or count * lanes > self.target.tuning.blocks_to_fill * _FEW_THREADS:
            lanes = _resident_lanes(runs, min(preferred * self._widest // tiling.width, 8))
        return self._stacked(tiling, lanes, max(-(-runs // lanes), 1))

    def _element_wise(self) -> Tiling:
        """All points as one row, unless long rows start misaligned, which would misalign what they share."""
        length = self.space.length.constant or 0
        by_rows = length >= _SHORTEST_SKEWED * self._widest and 2 * math.gcd(length, self._widest) < self._widest
        space = self.space if by_rows else Space((), (*self.space.rows, *self.space.columns))
        tiling = attrs.evolve(self._along_rows(space), parts="trips")
        runs = body_runs(tiling)
        if space.rows and runs.constant is not None and runs.constant <= _MOST_RESIDENT // 2:
            return attrs.evolve(self._resident(tiling, runs.constant, 2), parts="one")
        in_flight = 2 * self._widest // tiling.width if len(self._loads) <= 2 else self._widest // tiling.width
        lanes = max(_at_most(256, runs), self.target.wave_size)
        return attrs.evolve(tiling, lanes=lanes, chunks=_at_most(min(in_flight, 4), (runs + lanes - 1) // lanes))

    def _spaces(self) -> Sequence[Space]:
        """One for each row axis, in which that comes last."""
        rows = self.space.rows
        return [Space((*rows[:i], *rows[i + 1 :], rows[i]), self.space.columns) for i in reversed(range(len(rows)))]

    def _width_across(self, space: Space, access: Access) -> int:
        name, extent = space.rows[-1]
        return _aligned_width(access, access.offset, name, extent, self._widest)

    def _turned(self) -> Tiling | None:
        for space in self._spaces():
            turned = [access for access in self._moved if is_turned(space, access)]
            extents = space.rows[-1].extent.constant, space.length.constant
            if turned and all(extent is None or extent >= _LEAST_TURNED for extent in extents):
                anchor, (name, length) = self._moved[0], space.columns[0]
                width = _aligned_width(anchor, anchor.offset, name, length, self._widest)
                turned_width = min(self._width_across(space, access) for access in turned)
                threads = 128 if min(width, turned_width) >= 8 else 256
                lanes = _TURNED_TILE // width
                stack = threads // lanes
                shape = {"depth": _TURNED_TILE // stack, "width": width, "turned_width": turned_width}
                return Tiling(space, "turned", lanes, stack, **shape, parts="trips")
        return None

    def _across(self) -> Tiling | None:
        along_rows = sum(has_step(access.offset, self.space.columns[0].index, 1) for access in self._moved)
        for space in self._spaces():
            dense = [access for access in self._moved if has_step(access.offset, space.rows[-1].index, 1)]
            if len(dense) > along_rows:
                width, wave = self._width_across(space, dense[0]), self.target.wave_size
                runs, chunks = space.count // width, 4 if width > 1 else 8
                if self._scans:  # a scan stays within a wave
                    stack = _at_most(wave, runs)
                    return Tiling(space, "across", wave // stack, stack, _at_most(chunks, space.length), width)
                stack = _at_most(32 if width > 1 else 64, runs)
                lanes = max(_at_most(256 // stack, (space.length + chunks - 1) // chunks), wave // stack, 1)
                stack = max(stack, _at_most(256 // lanes, runs))
                return Tiling(
                    space, "across", lanes, stack, _at_most(chunks, (space.length + lanes - 1) // lanes), width
                )
        return None

    def _packed(self, tiling: Tiling, length: int) -> Tiling | None:
        """Its last block pads the rows with zeros, which an op that may fault must not see."""
        space = tiling.space
        is_misaligned = 2 * tiling.width < self._widest and 1 < length < _SHORTEST_SKEWED * self._widest
        is_few = space.count.constant is not None and space.count.constant < self.target.wave_size
        if not is_misaligned or is_few or self._may_fault or self._scans:
            return None
        if not any(is_packed(space, access) for access in self._moved):
            return None
        if any(access.looked_up for access in (*self._moved, *self._loads)):
            return None
        lanes = max(_power_above(length) * max(self._nbytes, 2) // (2 * _PACKED_SHARE), 1)
        apart = 4 // math.gcd(4, length * self._nbytes)
        stack = max(128 // lanes, WIDEST_ACCESS)
        if stack * length * self._nbytes > _PACKED_BYTES:
            return None
        return Tiling(space, "packed", lanes, stack, rows_apart=apart)

    def _whole_rows(self) -> Tiling:
        tiling, wave, tuning = self._along_rows(self.space), self.target.wave_size, self.target.tuning
        runs, chunks = body_runs(tiling).constant, min(2 * self._widest // tiling.width, 8)
        if runs is None or (self._scans and runs > wave * chunks):
            return self._stacked(tiling, wave, chunks)
        if self._scans:
            lanes = min(_resident_lanes(runs, chunks), wave)
            return self._stacked(tiling, lanes, max(-(-runs // lanes), 1))
        if runs > _MOST_RESIDENT:
            two_fit = 2 * (runs * WIDEST_ACCESS + _LDS_RESERVE) <= self.target.lds_bytes
            lanes = MAX_BLOCK_SIZE // 2 if two_fit else MAX_BLOCK_SIZE
            is_crowded = len(self._loads) > (tuning.streamed_arrays if two_fit else 2)
            is_crowded |= self.target.hardware.sgprs_per_simd is not None  # they hold each comparison's result
            kept = min(self.target.lds_bytes - _LDS_RESERVE, _MOST_KEPT)
            return attrs.evolve(tiling, lanes=lanes, chunks=2 if is_crowded else 4, lds_bytes=kept)
        # An assembler may widen early weights ahead of the barrier, and two of them then cost half the occupancy.
        weights = sum(not self.space.is_full(load) for load in self._loads)
        is_late = tuning.late_weights and weights > 1 and self._reduces
        resident = self._packed(tiling, self.space.length.constant or 0) or self._resident(tiling, runs, 2 + is_late)
        return attrs.evolve(resident, late_weights=is_late)

    def _streamed(self, tiling: Tiling) -> Tiling | None:
        """For a length that is only known at run time, once it is too much for a wave."""
        if tiling.kind != "rows" or self._scans or self.space.length.constant is not None:
            return None
        return attrs.evolve(tiling, lanes=256, stack=1)

    def _spread_over_blocks(self, tiling: Tiling) -> Tiling | None:
        if tiling.kind == "packed":
            return None
        if tiling.kind == "rows":
            lanes = self.target.wave_size if self._scans else MAX_BLOCK_SIZE // 2
            tiling = attrs.evolve(tiling, lanes=lanes, stack=1, late_weights=False)
        return attrs.evolve(tiling, parts="spread", lds_bytes=0)


def _may_fault(node: object) -> bool:
    if isinstance(node, Store):
        return bool(node.looked_up)
    if not isinstance(node, Apply):
        return False
    traits, hooks = node.definition.traits, node.definition.hooks.values()
    return Trait.MAY_FAULT in traits or not (Trait.SPECULATABLE in traits or all(map(is_pyirs, hooks)))

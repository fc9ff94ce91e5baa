"""What a call shows of its sizes and strides. The function never sees it, so it is written into the traced kernel.

Only what the kernel can use becomes a fact, since each combination of facts is compiled apart.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs

from pyir.frontend.arrays import ALIGN
from pyir.frontend.kernel.arguments import ArrayKind
from pyir.frontend.kernel.call import Call
from pyir.helpers import IRBuilder
from pyir.index.layout import next_power_of_two
from pyir.ir import Kernel, Value, unchecked
from pyir.ops.tile.memory import load, store, window_of
from pyir.ops.tile.types import tile_type
from pyir.ops.tile.window import split_window
from pyir.passes.analysis import known_multiple

SHORT_STRIDE_BYTES = 1 << 21  # with strides under this, a tile of 1024 rows lies within 2 GiB


@attrs.frozen
class Fact:
    """A count is a multiple of one power of two, and lies under another. `twin` is a parameter that equals it."""

    multiple: int
    limit: int
    is_positive: bool
    twin: int | None
    exactly: int | None = None

    def __str__(self) -> str:
        if self.exactly is not None:
            return f"of {self.exactly}"
        return f"from {self.multiple * self.is_positive} up to {self.limit}, in steps of {self.multiple}"

    def shown(self, b: IRBuilder, count: Value) -> Value:
        """Clearing the bits that are zero shows that to every analysis, and to LLVM, in one scalar instruction."""
        if self.exactly is not None:
            return b.const(self.exactly, count.type)
        count, shift = count & (self.limit - 1), self.multiple.bit_length() - 1
        count = count >> shift if shift else count
        count = b.smax(count, 1) if self.is_positive else count
        return b.mul(count, self.multiple, no_overflow=True) if shift else count


Facts: TypeAlias = tuple[tuple[int, Fact], ...]
"""By the position of their parameter."""


class Needs:
    """What the tiles of a kernel would gain by knowing, by the position of the parameter."""

    def __init__(self, kernel: Kernel) -> None:
        positions = {id(value): i for i, value in enumerate(kernel.body.args)}
        self._used = {i for i, value in enumerate(kernel.body.args) if value.users}
        self._granules: dict[int, set[int]] = {}  # if a size is a multiple of one, a tile is all inside or all outside
        self._extents: dict[int, set[int]] = {}  # of the tiles that begin where the array does
        self._spanning: set[int] = set()  # strides along a tile
        self._peers: dict[int, set[int]] = {}  # sizes against which one origin is checked
        sizes_at: dict[int, set[int]] = {}
        for origin, size, stride, extent in _axes_of_windows(kernel):
            if extent > 1 and id(stride) in positions:
                self._spanning.add(positions[id(stride)])
            if (i := positions.get(id(size))) is not None:
                granule = math.gcd(known_multiple(origin), next_power_of_two(extent))
                self._granules.setdefault(i, set()).add(granule)
                if origin.constant is None:
                    sizes_at.setdefault(id(origin), set()).add(i)
                elif origin.constant.value == 0 and extent > 1:
                    self._extents.setdefault(i, set()).add(extent)
        for sizes in sizes_at.values():
            for i in sizes:
                self._peers.setdefault(i, set()).update(sizes)

    def facts(self, call: Call) -> Facts:
        counts, facts = dict(_counts(call)), []
        covered = {i: count for i, (count, _) in counts.items() if count in self._extents.get(i, ())}
        for i, (count, kind) in counts.items():
            if i not in self._used:
                continue
            granules = self._granules.get(i, set())
            multiple = max(each for each in (1, ALIGN // kind.dtype.nbytes, *granules) if count % each == 0)
            short = SHORT_STRIDE_BYTES // kind.dtype.nbytes
            limit = short if i in self._spanning and count < short else 1 << (kind.index_type.bits - 1)
            is_positive = count > 0 and multiple in granules and multiple > 1
            # An axis that a tile covers exactly is a constant, and so is the stride of such rows side by side.
            is_constant = i in covered or (i in self._spanning and count in covered.values())
            facts.append((i, Fact(multiple, limit, is_positive, self._twin(i, counts), count if is_constant else None)))
        return tuple(facts)

    def _twin(self, i: int, counts: Mapping[int, tuple[int, ArrayKind]]) -> int | None:
        def value(position: int) -> object:
            return position in counts and (counts[position][0], counts[position][1].index_type)

        return min((peer for peer in self._peers.get(i, ()) if peer < i and value(peer) == value(i)), default=None)


def _axes_of_windows(kernel: Kernel) -> Iterator[tuple[Value, Value, Value, int]]:
    """The origin, the size, the stride and the tile's extent, for each axis of each load and store."""
    for op in kernel.walk():
        if op.definition in (load, store):
            origin, sizes, strides = split_window(window_of(op))
            shape = tile_type(op.result if op.results else op.operands[1]).shape
            yield from zip(origin, sizes, strides, (1,) * (len(origin) - len(shape)) + shape, strict=True)


def _counts(call: Call) -> Iterator[tuple[int, tuple[int, ArrayKind]]]:
    for name, how in call.passed.items():
        if isinstance(how.kind, ArrayKind):
            yield from enumerate([(count, how.kind) for count in how.counts], call.parameters[name] + 1)


def write_in(kernel: Kernel, facts: Facts) -> None:
    """Twins become one value, of which is known what is known of either."""
    params, merged = kernel.body.args, dict(facts)
    for i, fact in reversed(facts):
        if fact.twin is not None:
            own, twin = merged.pop(i), merged[fact.twin]
            merged[fact.twin] = attrs.evolve(own if own.multiple > twin.multiple else twin, twin=twin.twin)
            params[i].replace_uses(params[fact.twin])
    with IRBuilder.editing(kernel) as b:
        b.before, b.location = kernel.body.first, kernel.location
        for i, fact in merged.items():
            users = list(params[i].users)
            shown = fact.shown(b, params[i])
            for user in users:
                unchecked.set_operands(user, [shown if operand is params[i] else operand for operand in user.operands])


def require(kernel: Kernel, facts: Facts) -> None:
    """Have a kernel that others will launch say what was written in, for the simulator and for an exported header."""
    params = kernel.body.args
    with IRBuilder.editing(kernel) as b:
        b.before, b.location = kernel.body.first, kernel.location
        for i, fact in facts:
            holds, what = b.cmp_eq(fact.shown(b, params[i]), params[i]), str(fact)
            if fact.twin is not None:
                holds, what = (
                    holds & b.cmp_eq(params[i], params[fact.twin]),
                    f"{what}, equal to {params[fact.twin].name}",
                )
            b.sim.require(holds, params[i], message=f"this kernel was lowered for {params[i].name} {what}, got {{}}")

"""What the choice of a tiling needs to know of a nest: which arrays it moves, and along which axes they are dense."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs

from pyir.index.expr import ZERO, Call, Expr, index
from pyir.index.swizzle import WIDEST_ACCESS
from pyir.ir import Trait
from pyir.ir.location import is_pyirs
from pyir.passes.tensor.nest import Access, Apply, Load, Nest, Node, Reduce, Scan
from pyir.passes.tensor.rows.draft import reach, with_operands
from pyir.passes.tensor.rows.tiling import COLUMN, Space, Tiling
from pyir.passes.tensor.stage import stored_type

_SHORTEST_SKEWED = 16  # runs; in a shorter row the ends would cost more than wide accesses save
_LIGHT = {"math.exp_fast", *[f"arith.{name}" for name in ("cast", "fadd", "fsub", "fmul", "fma", "fneg", "fabs")]}


def _may_fault(node: Node) -> bool:
    if isinstance(node, Access):
        return bool(node.looked_up)
    if not isinstance(node, Apply):
        return False
    traits, hooks = node.definition.traits, node.definition.hooks.values()
    return Trait.MAY_FAULT in traits or not (Trait.SPECULATABLE in traits or all(map(is_pyirs, hooks)))


class Traffic:
    """`moved` are the accesses that change along every axis, stores first; failing those, along the column."""

    def __init__(self, nest: Nest) -> None:
        self.nest, self.space = nest, Space(nest.rows, (nest.column,))
        accesses = [node for node in nest.nodes if isinstance(node, Access) and self.space.varies(node)]
        self.moved = sorted(filter(self.space.is_full, accesses), key=lambda own: isinstance(own, Load)) or accesses
        self.loads = [access for access in accesses if isinstance(access, Load)]
        self.weights = [load for load in self.loads if not self.space.is_full(load)]
        self.nbytes = max((stored_type(access.element).nbytes for access in self.moved), default=4)
        self.widest = max(WIDEST_ACCESS // self.nbytes, 4)
        self.scans = any(isinstance(node, Scan) for node in nest.nodes)
        self.reduces = any(isinstance(node, Reduce) for node in nest.nodes)

    @property
    def needs_whole_rows(self) -> bool:
        return self.scans or self.reduces or any(store.once_a_row for store in self.nest.stores)

    @property
    def rereads(self) -> bool:
        """Whether it writes whole rows, and so most likely needs them again after its reductions."""
        return not all(store.once_a_row for store in self.nest.stores)

    @property
    def is_heavy(self) -> bool:
        """Whether an element may take several registers, as in a comparison, a division or most functions."""
        applied = [node for node in self.nest.nodes if isinstance(node, Apply) and self.space.varies(node)]
        return any(node.element.bits == 64 or node.definition.name not in _LIGHT for node in applied)

    @property
    def may_fault(self) -> bool:
        """Whether some node must not see made-up numbers."""
        return any(map(_may_fault, self.nest.nodes))

    @property
    def reaches(self) -> list[Expr]:
        """Bounds on all indices that a kernel may compute, and on the counts of its points."""
        space, nodes = self.space, self.nest.nodes
        counts = [space.count * space.length, space.count, *[axis.extent for axis in (*space.rows, *space.columns)]]
        outer = {*counts, *[own for node in nodes for own in node.expressions]}
        return sorted({reach(inner) for own in outer for inner in with_operands(own)}, key=str)

    @property
    def divides(self) -> bool:
        terms = [term for node in self.nest.nodes for expr in node.expressions for term in expr.terms]
        return any(isinstance(atom, Call) for atoms, _ in terms for atom in atoms)

    def is_short(self, length: Expr) -> bool:
        return length.constant is not None and length.constant < _SHORTEST_SKEWED * self.widest

    def spaces(self) -> Sequence[Space]:
        """One for each row axis, in which that comes last."""
        rows = self.space.rows
        return [Space((*rows[:i], *rows[i + 1 :], rows[i]), self.space.columns) for i in reversed(range(len(rows)))]

    def aligned_width(self, access: Access, name: str, extent: Expr, offset: Expr | None = None) -> int:
        """The longest runs along the index `name` that are dense and aligned."""
        offset = offset or access.offset
        width = math.gcd(self.widest, extent.multiple, *[lookup.stride.multiple for lookup in access.looked_up])
        while width > 1:
            within = index("within", width)
            line = offset.replaced({name: index("run", extent // width) * width + within}).split(within)
            if line is not None and line[0].constant == 1 and line[1].multiple % width == 0:
                break
            width //= 2
        return width

    def along_rows(self, space: Space) -> Tiling:
        """A tiling for one thread, in whose runs the first of `moved` is aligned."""
        tiling, widest, length = Tiling(space, "rows", 1), self.widest, space.length
        if not self.moved:
            return attrs.evolve(tiling, width=math.gcd(widest, length.multiple))
        anchor, column = self.moved[0], index(COLUMN, length)
        if any(space.varies(lookup.node) for lookup in anchor.looked_up):
            return tiling
        offset = space.offset(anchor)
        step, start = (column != ZERO and offset.split(column)) or (ZERO, ZERO)
        can_have_ends = step.constant == 1 and not (self.is_short(length) or self.scans or anchor.looked_up)
        if can_have_ends and start.multiple % widest == 0:
            return attrs.evolve(tiling, width=widest)
        aligned = self.aligned_width(anchor, COLUMN, length, offset)
        if can_have_ends and 2 * aligned < widest:
            return attrs.evolve(tiling, width=widest, start=start)
        return attrs.evolve(tiling, width=aligned)

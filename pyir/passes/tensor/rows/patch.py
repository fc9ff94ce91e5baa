"""The nodes of a nest at the points of one patch, as tiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from pyir.index.expr import ZERO, Expr
from pyir.index.layout import Layout, Point
from pyir.ir import BF16, F16, F32, I1, I32, I64, U8, ScalarType, Value
from pyir.ir.literals import untyped
from pyir.ops import atomics
from pyir.ops.combine import combine_pair
from pyir.ops.integer import cmp
from pyir.ops.tensor import broadcast
from pyir.ops.tile.types import is_tile, tile_type
from pyir.passes.tensor.nest import Access, Apply, Guard, Index, Load, Node, Scalar, Scan, Store, Within, in_order
from pyir.passes.tensor.rows.draft import Draft
from pyir.passes.tensor.rows.tiling import RUN
from pyir.passes.tensor.stage import stored_type

_COMBINES = {"add": "sum", "max": "maximum", "min": "minimum"}


def guard_of_run(guard: Guard, run: Expr, width: int) -> Guard | None:
    """The guard without `run`, if it holds for all of a run or for none."""
    step, start = guard.at.split(run) or (None, ZERO)
    if step == ZERO or (step == Expr.of(1) and math.gcd(start.multiple, guard.extent.multiple) % width == 0):
        return Guard(start, guard.extent)
    return None


class Place(NamedTuple):
    """The operands and attributes of a gather or a scatter."""

    indices: Value
    mask: Value | None
    run: int
    align: int | None


@attrs.define(eq=False)
class Patch:
    """`indices` gives the nest's indices in those of the tile. Every point lies inside the nest.

    Where a guard of `row_edge` or `column_edge` fails, the point only repeats another. `aligned` is known to be a
    multiple of a run's length. `rewritten` are the arrays that the nest both loads and stores.
    """

    draft: Draft
    layout: Layout
    shape: Point
    indices: dict[str, Expr]
    run: Expr
    rewritten: Collection[Value]
    row_edge: Sequence[Guard] = ()
    column: Expr | None = None
    column_edge: Sequence[Guard] = ()
    aligned: Expr | None = None
    stand_ins: Mapping[Load, Load] = attrs.Factory(dict)
    known: dict[Node, Value] = attrs.Factory(dict)

    @property
    def repeats_exactly(self) -> bool:
        """Not if a point must not read what the one that it repeats writes, nor after a scan, which goes on."""
        return not self.rewritten and not any(isinstance(node, Scan) for node in self.known)

    def values(self, wanted: Sequence[Node]) -> list[Value]:
        """Each is a scalar, or a tile that broadcasts to the patch."""
        b = self.draft.b
        outer = b.location
        for node in in_order(wanted, self.known):
            b.location = getattr(node, "location", None) or outer
            self.known[node] = self._value(node)
        b.location = outer
        return [self.known[node] for node in wanted]

    def whole(self, x: Value) -> Value:
        return self.draft.spread(x, self.shape, self.layout)

    def tile(self, x: Value) -> Value:
        return x if is_tile(x) else self.draft.spread(x, (1,) * len(self.shape), self.layout)

    def _value(self, node: Node) -> Value:
        draft = self.draft
        inputs = [self.known[own] for own in node.inputs]
        match node:
            case Scalar():
                return draft.param(node.value)
            case Index():
                return draft.number(node.expr.replaced(self.indices), I64)
            case Load():
                return self.load(self.stand_ins.get(node, node))
            case Within():
                is_inside = draft.holds(self._guards(node.guards)[0])
                return inputs[0] if is_inside is None else draft.map("arith.select", is_inside, *inputs)
            case Scan():  # of rows of one element; a sweep computes any other
                return inputs[node.which]
        assert isinstance(node, Apply)
        if node.definition is cmp and node.operands[0].element is I64:
            inputs = self._compared(node) or inputs
        if not any(map(is_tile, inputs)):
            inputs[0] = self.tile(inputs[0])
        given = [attr.name for attr in node.definition.attrs if node.attributes[attr.name] != attr.default]
        options = untyped(tuple((name, node.attributes[name]) for name in given))
        return draft.b.tile.map(*inputs, op=node.definition.name, options=options)

    def _compared(self, node: Apply) -> list[Value] | None:
        """Operands that compare alike, if one is an index: of 32 bits, and one for a whole run, where that will do."""
        draft, exprs = self.draft, [self._expression(operand) for operand in node.operands]
        known = [expr for expr in exprs if expr is not None]
        if not any(isinstance(operand, Index) for operand in node.operands) or draft.type_of(*known) is I64:
            return None
        if len(known) == 2 and node.attributes["pred"] in ("lt", "ge") and self.run != ZERO:
            is_fixed = known[1].symbols.isdisjoint(self.run.symbols)
            of_run = guard_of_run(Guard(*known), self.run, self.shape[RUN]) if is_fixed else None
            return [draft.number(expr, I32) for expr in of_run or known]

        def narrowed(x: Value) -> Value:
            return draft.cast(draft.map("arith.smin", draft.map("arith.smax", x, -(2**31)), 2**31 - 1), I32)

        pairs = zip(node.operands, exprs, strict=True)
        return [narrowed(self.known[own]) if expr is None else draft.number(expr, I32) for own, expr in pairs]

    def _expression(self, node: Node) -> Expr | None:
        if isinstance(node, Scalar) and (constant := node.value.constant) is not None and abs(constant.value) < 2**30:
            return Expr.of(int(constant.value))
        return node.expr.replaced(self.indices) if isinstance(node, Index) else None

    def _guards(self, guards: Iterable[Guard]) -> tuple[list[Guard], bool]:
        """In the tile's indices, and whether they spare each run."""
        own = [Guard(guard.at.replaced(self.indices), guard.extent) for guard in guards]
        if self.run == ZERO:
            return own, True
        of_runs = [guard_of_run(guard, self.run, self.shape[RUN]) for guard in own]
        return [of_run or guard for of_run, guard in zip(of_runs, own, strict=True)], None not in of_runs

    def _looked_up(self, access: Access, mask: Value | None) -> tuple[list[Value], Value | None]:
        """What its looked-up indices add to the offset, and `mask` where they are also inside their axes."""
        draft, terms = self.draft, []
        is_wanted = draft.b.const(True, I1) if mask is None else mask
        for node, extent, stride in access.looked_up:
            size = draft.number(extent.replaced(self.indices), I64)
            at = draft.map("sim.checked_index", self.tile(draft.cast(self.known[node], I64)), size, is_wanted)
            at = draft.map("arith.add", at, draft.map("arith.land", draft.map("arith.ashr", at, 63), size))
            tests = draft.map("arith.cmp", at, 0, pred="ge"), draft.map("arith.cmp", at, size, pred="lt")
            is_inside = draft.map("arith.land", *tests)
            mask = is_inside if mask is None else draft.map("arith.land", mask, is_inside)
            terms.append(draft.map("arith.mul", at, draft.number(stride.replaced(self.indices), I64)))
        return terms, mask

    def place(self, access: Access, *, is_exact: bool, in_runs: bool = True, only_aligned: bool = False) -> Place:
        """Whole runs where they are dense. With `is_exact`, points that repeat another are masked."""
        draft, width, offset = self.draft, self.shape[RUN], access.offset.replaced(self.indices)
        guards, spares_runs = self._guards(access.guards)
        terms, mask = self._looked_up(access, draft.holds(guards + [*self.row_edge, *self.column_edge] * is_exact))
        run, align = 1, None
        step, start = offset.split(self.run) or (ZERO, offset) if self.run != ZERO else (ZERO, offset)
        if in_runs and step.constant == 1 and spares_runs and all(tile_type(x).shape[RUN] == 1 for x in terms):
            multiple = math.gcd(width, *[lookup.stride.multiple for lookup in access.looked_up])
            multiple = max(math.gcd(multiple, (start - known).multiple) for known in (ZERO, self.aligned or ZERO))
            if multiple == width or not only_aligned:
                offset, run = start, width
                align = None if multiple == width else multiple * stored_type(access.element).nbytes
        first = self.tile(draft.number(offset, I64 if terms else None))
        indices = functools.reduce(functools.partial(draft.map, "arith.add"), terms, first)
        if mask is not None:
            mask = self.tile(mask)
            shape = tuple(map(int, broadcast(tile_type(indices).shape, tile_type(mask).shape)))
            indices = draft.spread(indices, shape, self.layout)
        return Place(indices, mask, run, align)

    def load(self, load: Load) -> Value:
        draft, is_rewritten = self.draft, load.array in self.rewritten
        sources = [node.array for node in in_order([load]) if isinstance(node, Load)]  # its own, and its indices'
        place = self.place(load, is_exact=any(array in self.rewritten for array in sources))
        past_column = None if self.column is None else load.offset.replaced(self.indices) - self.column
        has_spare = self.aligned is not None and past_column is not None and past_column.multiple % place.run == 0
        loaded = draft.b.tile.gather(
            draft.param(load.array),
            None,
            place.indices,
            draft.b.const(1, stored_type(load.element)) if is_rewritten else None,  # it may be a divisor
            place.mask,
            run=place.run,
            align=place.align,
            spare=has_spare and place.align is not None,
            private=self.column is not None,
        )
        return draft.cast(loaded, load.element)

    def store(self, store: Store) -> None:
        draft, b = self.draft, self.draft.b
        value = self.values(store.inputs)[0]
        outer, b.location = b.location, store.location or b.location
        is_set, may_meet = store.combine == "set", bool(store.looked_up)
        indices, mask, run, align = self.place(store, is_exact=True, in_runs=is_set, only_aligned=may_meet)
        indices = draft.spread(indices, (*self.shape[:RUN], self.shape[RUN] // run), self.layout)
        operands = draft.param(store.array), None, indices, self.whole(draft.cast(value, stored_type(store.element)))
        if is_set:
            is_private = self.column is not None or store.array not in self.rewritten
            b.tile.scatter(*operands, mask, run=run, align=align, any_wins=may_meet, private=is_private)
        elif _has_atomic(store.combine, store.element):
            b.tile.atomic(*operands, mask, kind=store.combine)
        else:
            b.tile.update(*operands, mask, private=True, combine=functools.partial(self._combined, store))
        b.location = outer

    def _combined(self, store: Store, old: Value, new: Value) -> Value:
        b, element = self.draft.b, store.element
        combine = "maximum" if element is I1 and store.combine == "add" else _COMBINES[store.combine]
        working = U8 if element is I1 else F32 if element.is_float and element.bits < 32 else element
        return b.cast(combine_pair(b, combine, b.cast(old, working), b.cast(new, working)), old.type)


def _has_atomic(combine: str, element: ScalarType) -> bool:
    """The hardware's minimum and maximum pass over a NaN."""
    return element in ((*atomics.WORDS, F16, BF16) if combine == "add" else atomics.INTEGERS)

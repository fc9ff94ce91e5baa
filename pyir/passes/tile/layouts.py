"""`tile-layouts`: every tile gets a layout."""

from __future__ import annotations

from pyir.helpers import IRBuilder
from pyir.index import Layout
from pyir.ir import Error, Kernel, Op, PassError, Region, Value, unchecked
from pyir.ir.dominance import ancestor_in
from pyir.ir.interfaces import BranchLike, ControlFlow
from pyir.ops.tile.rules import LayoutRule, block_of
from pyir.ops.tile.shapes import convert
from pyir.ops.tile.types import is_tile, tile_type, touches_tiles
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.inline import inline
from pyir.passes.tile.accesses import tile_accesses
from pyir.passes.tile.choice import Choice
from pyir.passes.tile.decompose import tile_decompose
from pyir.passes.tile.groups import tile_group_dots
from pyir.registry.builder import blamed
from pyir.targets import Target

MOST_REGISTERS = 1024
FIRST_STEPS = (tile_decompose, tile_accesses, tile_group_dots)


class _Assignment:
    """Writes the chosen layouts into the types, in program order, and converts operands that have others."""

    def __init__(self, b: IRBuilder, choice: Choice) -> None:
        self.b, self.choice, self.changes = b, choice, 0
        self._versions: dict[tuple[Value, Layout], Value] = {}

    def run(self) -> int:
        self._region(self.b.kernel.body)
        for tile in reversed(self.choice.cheap):
            assert tile.op is not None
            unchecked.erase(tile.op)
        return self.changes

    def _region(self, region: Region) -> None:
        for op in region:
            rule = self.choice.rules.get(op)
            if rule in self.choice.chosen:
                self._assign(rule, self.choice.chosen[rule])
            if (control := ControlFlow.of(op)) is not None and touches_tiles(op):
                self._pass_on(control)
                continue
            for inner in op.regions:
                self._region(inner)
            if op.definition is convert and op.operands[0].type == op.result.type:
                unchecked.replace(op, op.operands)

    def _assign(self, rule: LayoutRule, own: Layout) -> None:
        op, layouts = rule.op, iter(rule.layouts(own, self.b.target))
        unchecked.set_operands(op, [self._in(v, next(layouts), op) if is_tile(v) else v for v in op.operands])
        for result, layout in zip(filter(is_tile, op.results), layouts, strict=True):
            # An op that makes a tile from none has its layout, or its whole type, as an attribute.
            new = tile_type(result).with_layout(layout)
            changed: dict[str, object] = {name: new for name, value in op.attrs.items() if value == result.type != new}
            changed |= {"layout": layout} if op.attrs.get("layout", layout) != layout else {}
            op.attrs = op.definition.bind_attrs({**op.attrs, **changed}) if changed else op.attrs
        try:
            types = op.definition.result_types(tuple(value.type for value in op.operands), op.absent, op.attrs)
        except Error as error:
            raise blamed(error, op.name, op.location) from None
        for result, type in zip(op.results, types, strict=True):
            self.changes += result.type != type
            result.type = type
            if is_tile(result):
                _check_result(op, result)

    def _pass_on(self, control: ControlFlow) -> None:
        op, flows = control.op, [flow for flow in control.flows() if is_tile(flow.result)]
        layouts = [self.choice.chosen[self.choice.passed[flow.result]] for flow in flows]

        def convert_operands(user: Op) -> None:
            wanted = iter(layouts)
            unchecked.set_operands(user, [self._in(v, next(wanted), user) if is_tile(v) else v for v in user.operands])

        convert_operands(op)
        for flow, layout in zip(flows, layouts, strict=True):
            for value in (flow.arg, flow.result):
                if value is not None:
                    value.type = tile_type(value).with_layout(layout)
            _check_result(op, flow.result)
        if (branch := BranchLike.of(op)) is not None:
            changed = branch.attrs_for(tuple(result.type for result in op.results))
            op.attrs = op.definition.bind_attrs({**op.attrs, **(changed or {})})
        for region in op.regions:
            self._region(region)
            if region.terminator is not None:
                convert_operands(region.terminator)

    def _in(self, tile: Value, layout: Layout | None, user: Op) -> Value:
        """`tile` in `layout`, for `user`."""
        type = tile_type(tile)
        layout = layout or type.layout or block_of(self.b.kernel, self.b.target).blocked(type.shape)
        if layout == type.layout:
            return tile
        if (tile, layout) not in self._versions:
            make = self._computed_again if tile in self.choice.cheap else self._converted
            self._versions[tile, layout] = make(tile, layout, user)
        return self._versions[tile, layout]

    def _computed_again(self, tile: Value, layout: Layout, user: Op) -> Value:
        assert tile.op is not None
        copy = self.b.at(tile.op).clone(tile.op)
        self._assign(type(self.choice.rules[tile.op])(copy), layout)
        return copy.result

    def _converted(self, tile: Value, layout: Layout, user: Op) -> Value:
        """As late as can be, but outside the loops and branches that the tile comes into."""
        user = ancestor_in(tile.region, user) or user
        op = self.b.at(user).create(convert, [tile], {"layout": layout})
        _check_result(user, op.result)
        self.changes += 1
        return op.result


def _check_result(op: Op, tile: Value) -> None:
    type = tile_type(tile)
    if type.layout is None:
        raise PassError(f"{op.name}: its result gets no layout from its operands, nor from an attribute", op.location)
    if (count := len(type.registers)) > MOST_REGISTERS:
        raise PassError(
            f"{op.name}: a tile of {type.shape} is too large: a thread would hold {count} of its elements, and the "
            f"limit is {MOST_REGISTERS}; loop over smaller tiles, or use more waves",
            op.location,
        )


@REGISTER_PASS("tile-layouts")
def tile_layouts(kernel: Kernel, *, target: Target) -> int:
    """Choose which thread holds which element of each tile.

    It runs `tile-decompose`, `tile-accesses` and `tile-group-dots` first.
    Layouts that the author has fixed come first, then those that suit each `tile.dot`, then those that give loads
    and stores wide, coalesced accesses, the largest tile first. Each spreads forward and backward, also through loops
    and branches, until it meets another; there a `tile.convert` goes. Tiles made of `tile.full` and `tile.arange`
    are computed again instead. A conversion passes its layout back to its source only after the products have
    spread theirs. An op takes part through the interface `LayoutRule`.
    """
    if not any(map(touches_tiles, kernel.walk())):
        return 0
    changes = sum(step().run(kernel, target) or 0 for step in (inline, *FIRST_STEPS))
    with IRBuilder.editing(kernel, target) as b:
        return changes + _Assignment(b, Choice(kernel, target)).run()

"""The choice of a layout for each op that works on tiles, and for each tile that a loop or a branch passes on."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable
from typing import TypeAlias

from pyir.index import Layout
from pyir.ir import Kernel, Op, PassError, Value
from pyir.ir.interfaces import ControlFlow, Flow, Yield
from pyir.ops.tile.rules import LayoutRule, Priority
from pyir.ops.tile.types import is_tile, tile_type, touches_tiles
from pyir.targets import Target

_LONGEST_CHEAP_CHAIN = 32

Place: TypeAlias = tuple[LayoutRule, int]
"""A rule, and a position among its tiles."""


class FlowRule(LayoutRule):
    """The values of one flow have one layout."""

    def __init__(self, op: Op, flow: Flow) -> None:
        super().__init__(op)
        self.flow = flow

    @property
    def tiles(self) -> list[Value]:
        return [value for value in (*self.flow.sources, self.flow.arg, self.flow.result) if value is not None]


def _default_rule(op: Op) -> LayoutRule:
    rule = LayoutRule(op)
    if len({tile_type(tile).shape for tile in rule.tiles}) > 1:
        raise PassError(f"{op.name} has tiles of several shapes, so it must implement LayoutRule", op.location)
    return rule


class Choice:
    """Anchors take the layout that they prefer, the most important first, and each spreads it as far as it goes.

    Cheap tiles, those made of `tile.full` and `tile.arange` alone, get no layout and pass none on. They are computed
    again in whichever layouts their users have.
    """

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.target = target
        self.rules: dict[Op, LayoutRule] = {}
        self.passed: dict[Value, FlowRule] = {}  # by the flow's result
        self.cheap: dict[Value, int] = {}  # and the length of the chain of ops that makes each
        self._places: dict[Value, list[Place]] = collections.defaultdict(list)
        self._later: dict[LayoutRule, Layout] = {}
        anchors = [rule for op in kernel.walk() if touches_tiles(op) for rule in self._enter(op)]
        self.chosen = {rule: layout for rule in anchors if (layout := rule.fixed(target))}
        fixed = list(self.chosen)
        if len(fixed) == len(anchors):  # as in the kernels that pyir writes for formulas
            return
        for rule in fixed:
            self._spread(rule, rule.wished)
        anchors.sort(key=lambda rule: (-rule.priority, -rule.type.size, rule.type.elem.bits))
        products = [rule for rule in anchors if rule.priority >= Priority.PRODUCT]
        self._prefer(products)
        for rule in (rule for rule in fixed if rule.wished):
            self._spread(rule)
        self._prefer(anchors[len(products) :])

    def _prefer(self, anchors: Iterable[LayoutRule]) -> None:
        for rule in anchors:
            if rule not in self.chosen:
                self.chosen[rule] = rule.preferred(self.target, self._later.get(rule))
                self._spread(rule)

    def _enter(self, op: Op) -> list[LayoutRule]:
        """The rules of `op` that need a layout."""
        rules: list[LayoutRule] = []
        if (control := ControlFlow.of(op)) is not None:
            passed = {flow.result: FlowRule(op, flow) for flow in control.flows() if is_tile(flow.result)}
            self.passed |= passed
            rules += passed.values()
        elif op.implements(Yield):
            if op.parent is not None and not op.parent.implements(ControlFlow):
                raise PassError(
                    f"{op.parent.name} is no loop or branch, so its regions cannot yield tiles", op.location
                )
        else:
            rule = self.rules[op] = LayoutRule.of(op) or _default_rule(op)
            if rule.is_cheap and rule.fixed(self.target) is None:
                chains = [self.cheap.get(tile, _LONGEST_CHEAP_CHAIN) for tile in rule.tiles[:-1]]
                if (length := max(chains, default=0)) < _LONGEST_CHEAP_CHAIN:
                    self.cheap[op.result] = length + 1
                    return []
            rules.append(rule)
        for rule in rules:
            for position, tile in enumerate(rule.tiles):
                if tile not in self.cheap and position not in rule.converted:
                    self._places[tile].append((rule, position))
        return rules

    def _spread(self, anchor: LayoutRule, but_not_to: Collection[int] = ()) -> None:
        pending = collections.deque([anchor])
        while pending:
            rule = pending.popleft()
            layouts = rule.layouts(self.chosen[rule], self.target)
            for position, (tile, layout) in enumerate(zip(rule.tiles, layouts, strict=True)):
                if layout is None or (rule is anchor and position in but_not_to):
                    continue
                if position in rule.converted:
                    self._announce(tile, layout)
                    continue
                for other, place in self._places.pop(tile, ()):
                    if other not in self.chosen and (own := other.implied(place, layout, self.target)):
                        self.chosen[other] = own
                        pending.append(other)

    def _announce(self, tile: Value, layout: Layout | None) -> None:
        """Tell the op at the start of a chain of cheap ones to which layout its result will be converted."""
        while layout is not None and tile.op in self.rules:
            rule = self.rules[tile.op]
            self._later.setdefault(rule, layout)
            if not rule.is_cheap or len(rule.tiles) == 1:
                return
            tile, layout = rule.tiles[0], rule.layouts(layout, self.target)[0]

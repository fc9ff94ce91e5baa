"""The ops that generated kernels are made of."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable

from pyir import registry
from pyir.ir import UsageError
from pyir.ir.errors import unknown_name
from pyir.registry import OpDef
from pyir.targets import Target
from pyir.testing.candidates import SAMPLE_TYPES
from pyir.testing.generate.ops import types_with_parts, value_signatures
from pyir.testing.generate.vf import changes_registers


def _is_usable(definition: OpDef, target: Target | None, exact: bool) -> bool:
    available = definition.runs_on(target) if target else not definition.targets
    if not available or (exact and definition.ulp):
        return False
    if not definition.effects.pure:
        return changes_registers(definition)
    return any(value_signatures(definition, type) for type in SAMPLE_TYPES)


def _matching(patterns: Iterable[str] | str | None, target: Target | None, exact: bool) -> list[OpDef]:
    found: dict[OpDef, None] = {}
    for pattern in [patterns] if isinstance(patterns, str) else ["*"] if patterns is None else patterns:
        names = fnmatch.filter(registry.names(), pattern)
        if not names:
            raise unknown_name("op", pattern, registry.names())
        usable = [definition for definition in map(registry.get, names) if _is_usable(definition, target, exact)]
        if not usable:
            wanted = "a pure, exact op" if exact else "a pure op"
            raise UsageError(
                f"{pattern} is not {wanted} on values, or an op on VF registers, that {target or 'every target'} has"
            )
        found |= dict.fromkeys(usable)
    if not found:
        raise UsageError("ops must name at least one op")
    return list(found)


class Vocabulary:
    """The registry's ops that match `patterns`, by the part that they play."""

    def __init__(self, patterns: Iterable[str] | str | None, target: Target | None, exact: bool) -> None:
        usable = _matching(patterns, target, exact)
        self.on_registers = [definition for definition in usable if not definition.effects.pure]
        self.holders = [definition for definition in usable if definition.effects.pure and definition.regions]
        self.plain = [definition for definition in usable if definition.effects.pure and not definition.regions]
        self.makers = list(filter(types_with_parts, self.plain))

    def groups(self) -> list[tuple[list[OpDef], int]]:
        """With the most that one kernel takes of each: few, so that the same ones meet often enough to match rules."""
        return [(self.plain, 8), (self.makers, 2), (self.holders, 3), (self.on_registers, 4)]

    def kinds(self, *, memory: bool) -> list[str]:
        """The kinds of step that hold no others, each as often as it is to come up."""
        on_memory = ["memory", "memory", "exchange", "exchange"]
        return ["apply"] * 6 + ["again"] + on_memory * memory + ["select"] * bool(self.makers)

"""Rewrite rules, and the worklist engine that applies them until none matches."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from pyir.helpers import IRBuilder
from pyir.ir import Error, Kernel, Op, PassError, RegistrationError, UsageError, Value, unchecked
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ir.edits import check_replace_with
from pyir.passes.analysis import RangeAnalysis, is_removable
from pyir.passes.patterns import Bindings, Call, build, names_in, parse_pattern, source_kind, with_defaults
from pyir.registry.definition import as_tuple
from pyir.targets import Target

MAX_GENERATIONS = 200
ERASE: tuple[Value, ...] = ()
"""What a rule gives to replace an op that has no results."""


class RuleBuilder(IRBuilder):
    """The builder that a rule's function gets."""

    @functools.cached_property
    def ranges(self) -> RangeAnalysis:
        return RangeAnalysis(self.kernel, self.known_target)


@attrs.frozen
class Rewrite:
    """`apply(b, op)` gives what replaces the op's results, or None. It is tried on the ops that `wants`."""

    name: str
    apply: Callable[[RuleBuilder, Op], Any]
    wants: Callable[[Any], bool]
    needs: frozenset[Any] = frozenset()  # the ops, or `ConstantLike`, that must define some of its operands
    pattern: Call | None = attrs.field(default=None, eq=False)  # what generated kernels plant to exercise the rule
    precheck: Callable[[Op], bool] | None = attrs.field(default=None, eq=False)


def _require_names(rule: str, wanted: set[str], known: set[str]) -> None:
    if unknown := sorted(wanted - known):
        raise RegistrationError(f"rule {rule!r}: the pattern has no name {unknown[0]!r}")


def _with_bindings(function: Callable[..., Any], known: set[str], skip: int, rule: str) -> Callable[..., Any]:
    """Call `function` with just the pattern's names that it asks for."""
    wanted = list(inspect.signature(function).parameters)[skip:]
    _require_names(rule, set(wanted), known)
    return lambda bound, *context: function(*context, **{name: bound[name] for name in wanted})


def rule(text: str, *, where: Callable[..., Any] | None = None) -> Any:
    """A rule, as `rule("add(x, 0) -> x")`, or `@rule("pattern")` on `function(b, <names>)`.

    The function gives the replacement, or None to decline. `where(<names>)` is a further test. Both take
    those of the pattern's names that they need, and `op`, the matched op.
    """
    if not isinstance(text, str):
        raise RegistrationError(f"a rule is text, such as 'add(x, 0) -> x', got {text!r}")
    left, arrow, right = text.partition("->")
    pattern = parse_pattern(left)
    if not isinstance(pattern, Call) or pattern.result is not None:
        raise RegistrationError(f"rule {text!r}: the pattern must start with an op, and replaces all its results")
    result = parse_pattern(right) if arrow else None
    if result is not None and not (where and "op" in inspect.signature(where).parameters):
        pattern = with_defaults(pattern, result)
    known = (names_in(pattern) - {"_"}) | {"op"}
    guard = where and _with_bindings(where, known, 0, text)

    def finish(name: str, replace: Callable[[Bindings, IRBuilder], Any]) -> Rewrite:
        def apply(b: IRBuilder, op: Op) -> Any:
            for bound in pattern.match_op(op, {"op": op}):
                if (guard is None or guard(bound)) and (replacement := replace(bound, b)) is not None:
                    return replacement
            return None

        needs = frozenset(pattern.needs())
        return Rewrite(
            name, apply, lambda definition: definition is pattern.definition, needs, pattern, pattern.precheck()
        )

    if result is None:
        return lambda function: finish(function.__name__, _with_bindings(function, known, 1, text))
    _require_names(text, names_in(result), known)
    return finish(text, lambda bound, b: as_tuple(build(b, result, bound)))


class _Engine:
    def __init__(self, b: RuleBuilder, rules: Iterable[Rewrite]) -> None:
        self.b = b
        # Each with its place in the order; under None are those that have no pattern, and may want any op.
        self.rules: dict[Any, list[tuple[int, Rewrite]]] = {}
        for place, rewrite in enumerate(rules):
            self.rules.setdefault(rewrite.pattern and rewrite.pattern.definition, []).append((place, rewrite))
        self.by_definition: dict[Any, list[Rewrite]] = {}
        # The rules that led to each new op: a line of descent that never ends is a loop.
        self.ancestry: dict[Op, tuple[str, ...]] = {}
        self.pending = dict.fromkeys(reversed(b.kernel.body.flatten()))
        self.budget = 100 * len(self.pending) + 100_000
        self.changes = 0

    def run(self) -> int:
        pending, by_definition = self.pending, self.by_definition
        while pending:
            op = pending.popitem()[0]
            rules = by_definition.get(op.definition)
            if rules is None:
                rules = by_definition[op.definition] = self._rules_for(op.definition)
            if rules and op.region is not None:
                sources = {source_kind(operand.op.definition) for operand in op.operands if operand.op is not None}
                for rewrite in rules:
                    may_match = rewrite.needs <= sources and (rewrite.precheck is None or rewrite.precheck(op))
                    if may_match and self._try(rewrite, op):
                        break
        return self.changes

    def _rules_for(self, definition: Any) -> list[Rewrite]:
        general = [entry for entry in self.rules.get(None, ()) if entry[1].wants(definition)]
        return [rewrite for _, rewrite in sorted([*self.rules.get(definition, ()), *general])]

    def _try(self, rewrite: Rewrite, op: Op) -> bool:
        b, previous = self.b.at(op), op.prev
        try:
            replacement = rewrite.apply(b, op)
            values = None if replacement is None else self._as_results(op, replacement)
        except Exception as error:
            self._discard(ops_between(previous, op))
            reason = error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise PassError(f"the rule {rewrite.name!r} failed on {op.name}: {reason}", op.location) from error
        if values is None:
            if op.prev is not previous:
                self._discard(ops_between(previous, op))
            return False
        lineage = (*self.ancestry.pop(op, ()), rewrite.name)
        self.changes += 1
        if len(lineage) > MAX_GENERATIONS or self.changes > self.budget:
            looping = ", ".join(map(repr, dict.fromkeys(lineage[len(lineage) // 2 :])))
            raise PassError(f"these rules loop, each feeding the next without end: {looping}", op.location)
        self._commit(op, values, ops_between(previous, op), lineage)
        return True

    def _as_results(self, op: Op, replacement: Any) -> list[Value]:
        given = as_tuple(replacement)
        if len(given) != len(op.results):
            raise PassError(f"it gave {len(given)} values for {len(op.results)} results")
        pairs = list(zip(given, op.results, strict=True))
        values = [self.b.const(new, old.type) if isinstance(new, NUMBER_CLASSES) else new for new, old in pairs]
        for new, old in zip(values, op.results, strict=True):
            if not isinstance(new, Value) or new.type != old.type or new.op is op:
                raise PassError(f"it gave {new!r} in place of {old!r}")
        if not (values and set(op.operands).issuperset(values)):  # an operand can always stand for a result
            check_replace_with(op, values)
        return values

    def _commit(self, op: Op, values: list[Value], created: list[Op], lineage: tuple[str, ...]) -> None:
        for result in op.results:
            self.pending.update(dict.fromkeys(result.users))
        for new in reversed([inner for outer in created for inner in outer.walk()]):
            self.ancestry[new] = lineage
            self.pending.pop(new, None)
            self.pending[new] = None
        orphans = [operand.op for operand in op.operands]
        unchecked.replace(op, values)
        while orphans:
            orphan = orphans.pop()
            if orphan and orphan.region and not any(r.users for r in orphan.results) and is_removable(orphan):
                orphans += [operand.op for operand in orphan.operands]
                unchecked.erase(orphan)

    def _discard(self, created: list[Op]) -> None:
        for op in reversed(created):
            unchecked.erase(op)


def ops_between(previous: Op | None, op: Op) -> list[Op]:
    """The ops that now stand between `previous` and `op`."""
    created = []
    current = op.prev
    while current is not previous and current is not None:
        created.append(current)
        current = current.prev
    return created[::-1]


def apply_rules(kernel: Kernel, rules: Iterable[Rewrite], target: Target | None = None) -> int:
    """Rewrite until no rule matches, and give the number of rewrites. Rules that loop are a PassError."""
    listed = list(rules) if isinstance(rules, Iterable) else None
    if listed is None or not all(isinstance(item, Rewrite) for item in listed):
        raise UsageError(f"rules must be a list of what pyir.rule gives, got {rules!r:.80}")
    with RuleBuilder.editing(kernel, target) as b:
        return _Engine(b, listed).run()

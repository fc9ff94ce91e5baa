"""Expansion: portable ops are rewritten, by their own hooks, into ops that the target has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from pyir.ir import CompileError, Error, Kernel, MemoryType, Op, PassError, Region, Trait, Value, unchecked
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ir.dominance import is_available, why_unavailable
from pyir.ir.errors import UndeclaredEffectError
from pyir.ir.interfaces import CallLike, Yield
from pyir.ir.interfaces.memory import ordering_of
from pyir.ir.limits import MAX_OPS_FROM_ONE
from pyir.ir.location import is_pyirs
from pyir.ir.variables import Declarations, holds_memory, is_variable
from pyir.passes.analysis import own_accesses, root_of
from pyir.passes.definition import REGISTER_PASS, get_pass
from pyir.passes.inline import inline_calls
from pyir.passes.parts.builder import ExpansionBuilder
from pyir.passes.parts.conversion import TypeConverter
from pyir.passes.parts.variables import touches_variables
from pyir.registry.builder import blamed
from pyir.registry.definition import as_results, users_hook
from pyir.targets import Target

MAX_DEPTH = 32


def _check_effects(b: ExpansionBuilder, created: Sequence[Op]) -> None:
    """Passes have already trusted what `op` declares."""
    op, target = b.expanded, b.target
    declared = op.definition.effects
    if declared.unknown:
        return
    impure = [new for new in created if not new.definition.effects.pure or new.definition.effects.convergent]
    if all(new.definition.effects.pure for new in impure) and (declared.convergent or not impure):
        return
    own, names = {result for new in created for result in new.results}, Declarations()
    allowed: set[tuple[Value | None, bool]] = set()
    for access in own_accesses(op):
        if access.memory is None:
            return
        root = root_of(access.memory)
        is_handle = not isinstance(root.type, MemoryType) and holds_memory(root.type, target)
        allowed.add((None if is_handle else root, access.writes))
    for variable in filter(is_variable, op.operands):
        allowed |= {(variable, False)} if not declared.pure or op.has(Trait.ALLOCATES) else set()
    allowed |= {(variable, True) for variable in b.changeable() if not declared.pure}

    def is_declared(memory: Value | None, writes: bool) -> bool:
        root = None if memory is None else root_of(names.of(memory))
        return root in own or (root, writes) in allowed or (None, writes) in allowed

    for new in impure:
        effects = new.definition.effects
        outside = [access for access in own_accesses(new) if not is_declared(access.memory, access.writes)]
        if ordering_of(new) != "relaxed":
            problem = "orders other accesses"
        elif effects.unknown:
            problem = "has undeclared effects"
        elif outside:
            problem = f"{'writes' if outside[0].writes else 'reads'} memory"
        elif effects.barrier and not declared.barrier:
            problem = "is a barrier"
        elif effects.convergent and not declared.convergent:
            problem = "is convergent"
        else:
            continue
        raise UndeclaredEffectError(f"it is declared '{declared}', but its expansion holds {new.name}, which {problem}")


class _Expansion:
    """Expands the ops that are `wanted`, and all that work on variables, in the order in which they run."""

    def __init__(self, b: ExpansionBuilder, wanted: Callable[[Op], bool]) -> None:
        self.changes = 0
        self._b, self._wanted = b, wanted
        self._conversion = TypeConverter(b)
        self._ancestry: dict[Op, tuple[str, ...]] = {}  # the ops whose expansions led to each new one
        self._from_one = 0

    def run(self) -> int:
        self._region(self._b.kernel.body)
        self._conversion.finish()
        return self.changes

    def _region(self, region: Region) -> None:
        op = region.first
        while op is not None:
            previous = op.prev
            seen = previous if self._rewrite(op) else op
            op = region.first if seen is None else seen.next

    def _rewrite(self, op: Op) -> bool:
        """Whether something now stands in the place of `op` that has not been seen yet."""
        conversion = self._conversion
        if conversion.takes(op):
            return conversion.convert(op)
        if CallLike in op.definition.interfaces:
            self.changes += inline_calls(self._b, [op])
        elif self._wanted(op) or (touches_variables(op) and not op.implements(Yield)):
            self._expand(op)
        elif not op.regions:
            return False
        elif "expand" in op.definition.hooks and conversion.changed_inside(op):
            self._expand(op)
        elif not conversion.prepare(op):
            conversion.regions(op, self._region)
            return False
        return True

    def _expand(self, op: Op) -> None:
        b, ancestry = self._b.begin(op), (*self._ancestry.pop(op, ()), op.name)
        self._check_progress(op, ancestry)
        try:
            with b.all_or_nothing(), users_hook("its expansion", PassError):
                replacements = self._call_hook(op)
                created = b.created()
                if any(CallLike in new.definition.interfaces for new in created if new not in b.borrowed):
                    replacements = self._with_calls_inlined(op, created, replacements)
                    created = b.created()
                own = [new for new in created if new not in b.borrowed]
                _check_effects(b, own)
        except Error as error:
            raise blamed(error, op.name, op.location) from error.__cause__
        self._ancestry.update(dict.fromkeys(created, ancestry[:-1] or ("",)) if b.borrowed else {})
        self._ancestry.update(dict.fromkeys(own, ancestry))
        self._from_one += len(created) + 1
        self.changes += len(created) + 1
        for result, replacement in zip(op.results, replacements, strict=True):
            if isinstance(replacement, Value):
                unchecked.replace_uses(result, replacement)
            else:
                self._conversion.declare(op, result, replacement)
        if not self._conversion.is_scaffolding(op):
            unchecked.erase(op)

    def _check_progress(self, op: Op, ancestry: tuple[str, ...]) -> None:
        if "expand" not in op.definition.hooks:
            missing = "evaluate" if "lower" in op.definition.hooks else "lower"
            lack = "works on variables, but has" if touches_variables(op) else f"has no {missing} hook and"
            if op.definition.hooks.keys() >= {"evaluate", "lower"} and not touches_variables(op):
                lack = "is declined by its can_lower hook, and has"
            raise CompileError(f"{op.name} {lack} no expansion, so it cannot run here", op.location)
        if len(ancestry) == 1:
            self._from_one = 0
        names = [name for name in ancestry if name]
        if len(ancestry) > MAX_DEPTH:
            cycle = " -> ".join([*dict.fromkeys(names), op.name])
            raise PassError(f"the expansion of {names[0]} never ends: it emits itself ({cycle})", op.location)
        if self._from_one > MAX_OPS_FROM_ONE:
            raise PassError(f"the expansion of {names[0]} never ends, or has over {MAX_OPS_FROM_ONE} ops", op.location)

    def _call_hook(self, op: Op) -> list[Value | list[Value]]:
        """For each result what replaces it, or the first parts of the variable that it declares."""
        b, definition = self._b, op.definition
        bodies = {
            body.name: b.as_function(body.name, region)
            for body, region in zip(definition.bodies, op.regions, strict=False)
        }
        given = definition.hooks["expand"](b, *op.spread([*map(b.shown, op.operands)]), **op.attrs, **bodies)
        items = as_results(given, [result.type for result in op.results])
        if len(items) != len(op.results):
            raise PassError(f"its expansion gives {len(items)} values, but the op has {len(op.results)} results")
        return [self._replacement(op, item, result) for item, result in zip(items, op.results, strict=True)]

    def _replacement(self, op: Op, given: Any, result: Value) -> Value | list[Value]:
        b, type = self._b.at(op), result.type
        if is_variable(result) and not (isinstance(given, Value) and is_variable(given)):
            return b.as_parts(given, type)
        value = b.value_of(given, type) if type.has_parts or isinstance(given, NUMBER_CLASSES) else given
        if not isinstance(value, Value) or value.type != type:
            raise PassError(f"its expansion gives {value!r}, but {type} was deduced")
        if not is_available(value, b.region, op):
            raise PassError(f"its expansion gives {value!r}, which {why_unavailable(value, b.region)}")
        return value

    def _with_calls_inlined(self, op: Op, created: Sequence[Op], replacements: Sequence[Any]) -> list[Any]:
        """A call declares no effects, so those of an expansion can be checked only without it."""
        b = self._b
        values = [value for item in replacements for value in ([item] if isinstance(item, Value) else item)]
        holder = Op(op.definition, tuple(values), op.attrs, (), op.location)  # follows the values that are replaced
        inline_calls(b, [new for new in created if new not in b.borrowed])
        current = iter(holder.operands)
        unchecked.erase(holder)
        return [next(current) if isinstance(item, Value) else [next(current) for _ in item] for item in replacements]


def expand_where(kernel: Kernel, target: Target, wanted: Callable[[Op], bool], *, fast_math: bool = False) -> int:
    """Expand the ops that are `wanted`, also among those that this makes. Gives the number of changes."""
    with ExpansionBuilder.editing(kernel, target, fast_math=fast_math) as b:
        return _Expansion(b, wanted).run()


def check_declared_effects(kernel: Kernel, target: Target) -> None:
    """Expand users' ops in a copy, since a pass that believes a wrong declaration may drop the op unexpanded."""

    def is_users_claim(op: Op) -> bool:
        definition, hook = op.definition, op.definition.hooks.get("expand")
        return hook is not None and not definition.effects.unknown and not is_pyirs(hook)

    if any(map(is_users_claim, {op.definition: op for op in kernel.body.flatten()}.values())):
        try:
            expand_where(kernel.clone(), target, is_users_claim)
        except UndeclaredEffectError:
            raise
        except Error:
            pass  # a pass may yet replace the op or give it what it lacks; if not, `expand` will say so


def _lower_dialects(kernel: Kernel, target: Target) -> int:
    """Run the pass that each op without hooks names."""
    ran: list[str] = []
    while found := next(((op, name) for op in kernel.body.flatten() if (name := op.definition.lowered_by)), None):
        op, name = found
        if name in ran:
            raise PassError(f"the pass {name} left {op.name} behind", op.location)
        ran.append(name)
        get_pass(name)().run(kernel, target)
    return len(ran)


def _can_lower(op: Op, target: Target) -> bool:
    try:
        with users_hook("its can_lower hook", PassError):
            return bool(op.definition.hooks["can_lower"](op, target))
    except Error as error:
        raise blamed(error, op.name, op.location) from error.__cause__


@REGISTER_PASS("expand")
def expand(
    kernel: Kernel, *, target: Target, until: Literal["lower", "evaluate"] = "lower", fast_math: bool = False
) -> int:
    """Lower dialects, then expand every op that lacks the hook `until`: `lower` compiles, `evaluate` simulates.

    Calls are inlined on the way. Values with parts become those parts, and variables the values that they hold.
    """

    def is_portable(op: Op) -> bool:
        definition = op.definition
        if until in definition.hooks:
            return until == "lower" and "can_lower" in definition.hooks and not _can_lower(op, target)
        return definition.lowered_by is None and Yield not in definition.interfaces

    changes = _lower_dialects(kernel, target)
    for _ in range(MAX_DEPTH):  # an expansion may itself use a dialect that a pass lowers
        expanded = expand_where(kernel, target, is_portable, fast_math=fast_math)
        lowered = expanded and _lower_dialects(kernel, target)
        changes += expanded + lowered
        if not lowered:
            return changes
    raise PassError("expansions and the passes that lower their ops feed each other without end", kernel.location)

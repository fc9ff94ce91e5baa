"""Expansion: portable ops are rewritten, by their own hooks, into ops that the target has."""

from __future__ import annotations

from typing import Any, Literal

from pyir.helpers import IRBuilder
from pyir.ir import CompileError, Error, Kernel, Op, PassError, Target, Trait, Value
from pyir.ir.constant import NUMBER_CLASSES
from pyir.passes.analysis import own_accesses
from pyir.passes.definition import REGISTER_PASS, get_pass
from pyir.passes.rewrite import ops_between
from pyir.registry.builder import blamed
from pyir.registry.definition import as_tuple

MAX_DEPTH = 32
MAX_OPS_FROM_ONE = 2_000_000


def expand_op(b: IRBuilder, op: Op) -> list[Op]:
    """Replace `op` by its expansion, and give the new ops."""
    previous = op.prev
    try:
        given = as_tuple(op.definition.hooks["expand"](b.at(op), *op.spread(op.operands), **op.attrs))
        if len(given) != len(op.results):
            raise PassError(f"its expansion gives {len(given)} values, but the op has {len(op.results)} results")
        pairs = zip(given, op.results, strict=True)
        values = [b.const(new, old.type) if isinstance(new, NUMBER_CLASSES) else new for new, old in pairs]
    except Error as error:
        raise blamed(error, op.name, op.location) from error.__cause__
    except Exception as error:
        raise PassError(f"{op.name}: its expansion failed: {type(error).__name__}: {error}", op.location) from error
    for new, old in zip(values, op.results, strict=True):
        if not isinstance(new, Value) or new.type != old.type:
            raise PassError(f"{op.name}: its expansion gives {new!r}, but {old.type} was deduced", op.location)
    created = [inner for outer in ops_between(previous, op) for inner in outer.walk()]
    _check_effects(op, created)
    op.replace_with(*values)
    return created


def _check_effects(op: Op, created: list[Op]) -> None:
    """Passes have already trusted what `op` declares."""
    declared = op.definition.effects
    if declared.unknown:
        return
    allowed = {(access.memory, access.writes) for access in own_accesses(op)}
    own = {result for new in created for result in new.results}
    for new in created:
        effects = new.definition.effects
        outside = [
            access
            for access in own_accesses(new)
            if access.memory not in own and (access.memory, access.writes) not in allowed
        ]
        if effects.unknown:
            problem = "has undeclared effects"
        elif outside:
            problem = f"{'writes' if outside[0].writes else 'reads'} memory"
        elif effects.barrier and not declared.barrier:
            problem = "is a barrier"
        elif effects.convergent and not declared.convergent:
            problem = "is convergent"
        else:
            continue
        message = f"{op.name} is declared '{declared}', but its expansion holds {new.name}, which {problem}"
        raise PassError(message, op.location)


def _lower_dialects(kernel: Kernel, target: Target) -> int:
    """Run the pass that each op without hooks names."""
    ran: list[str] = []
    while found := next(((op, name) for op in kernel.walk() if (name := op.definition.lowered_by)), None):
        op, name = found
        if name in ran:
            raise PassError(f"the pass {name} left {op.name} behind", op.location)
        ran.append(name)
        get_pass(name)().run(kernel, target)
    return len(ran)


def _is_final(definition: Any, hook: str) -> bool:
    return hook in definition.hooks or Trait.YIELD in definition.traits or definition.lowered_by is not None


def _expand_fully(b: IRBuilder, root: Op, hook: str) -> int:
    pending: list[tuple[Op, tuple[str, ...]]] = [(root, (root.name,))]
    count = 0
    while pending:
        op, ancestry = pending.pop()
        if "expand" not in op.definition.hooks:
            raise CompileError(f"{op.name} has no {hook} hook and no expansion, so it cannot run here", op.location)
        if len(ancestry) > MAX_DEPTH or count > MAX_OPS_FROM_ONE:
            cycle = " -> ".join(dict.fromkeys(ancestry))
            raise PassError(
                f"the expansion of {root.name} never ends: it emits itself ({cycle} -> {op.name})",
                op.location,
            )
        created = expand_op(b, op)
        count += len(created) + 1
        pending += [(new, (*ancestry, new.name)) for new in reversed(created) if not _is_final(new.definition, hook)]
    return count


@REGISTER_PASS("expand")
def expand(
    kernel: Kernel, *, target: Target, until: Literal["lower", "evaluate"] = "lower", fast_math: bool = False
) -> int:
    """Lower dialects, then expand every op that lacks the hook `until`: `lower` compiles, `evaluate` simulates."""
    changes = 0
    for _ in range(MAX_DEPTH):  # an expansion may itself use a dialect
        changes += _lower_dialects(kernel, target)
        portable = [op for op in kernel.walk() if not _is_final(op.definition, until)]
        if not portable:
            return changes
        with IRBuilder.editing(kernel, target, fast_math=fast_math) as b:
            changes += sum(_expand_fully(b, op, until) for op in portable if op.region is not None)
    raise PassError(f"the expansion of {portable[0].name} never ends", portable[0].location)

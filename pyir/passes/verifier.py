"""The verifier. It gathers every finding, and holds a kernel to these invariants:

- each op fits its schema, and its results have the types that its deduce function gives;
- each operand is defined before its use, in the same region or one around it, and its use list knows;
- regions take and yield what their op expects, and nothing follows a yield or a return;
- an op's answers through its interfaces fit it;
- no function calls itself, and what follows holds with every call inlined;
- nothing writes a readonly parameter or reads a writeonly one;
- every thread of a block reaches each barrier, or none does, unless whole waves wait at different ones;
- the op's own `verify` hook passes;
- on a target: it has each op, and the block and its LDS fit.

A dialect adds whole-kernel invariants with `@kernel_check`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pyir.ir import (
    Diagnostic,
    Error,
    Function,
    Kernel,
    Module,
    Op,
    Region,
    RegistrationError,
    Trait,
    Uniformity,
    Value,
    VerifyError,
)
from pyir.ir.dominance import why_unavailable
from pyir.ir.hooks import hooks
from pyir.ir.interfaces import CallLike, Exit, Interface, Terminator, Yield
from pyir.ir.interfaces.control import format_types
from pyir.ir.kernel import lds_buffers, require_kernel
from pyir.ir.limits import MAX_BLOCK_SIZE, MAX_NESTING
from pyir.ir.location import raised_at
from pyir.ir.module import with_callees
from pyir.ir.types import lds_offsets
from pyir.ir.variables import holds_memory
from pyir.passes.analysis import UniformityAnalysis, own_accesses, root_of
from pyir.passes.analysis.lds import plan_lds
from pyir.passes.analysis.stagger import staggered_barriers
from pyir.passes.inline import check_calls, inline
from pyir.registry import load_plugins
from pyir.registry.definition import hook_failure
from pyir.targets import Target, get_target

Check = Callable[["Verification"], None]
_KERNEL_CHECKS: list[Check] = []


def kernel_check(check: Check) -> Check:
    """Add an invariant. It runs only on kernels whose structure is sound."""
    if not callable(check):
        raise RegistrationError(f"kernel_check decorates a function, got {check!r:.80}")
    _KERNEL_CHECKS.append(check)
    return check


class Verification:
    """One run of the verifier. `ops` groups the kernel's ops by definition, so that checks visit only theirs."""

    def __init__(self, kernel: Kernel, target: Target | None) -> None:
        self.kernel = kernel
        self.target = target
        self.diagnostics: list[Diagnostic] = []
        self.ops: dict[Any, list[Op]] = {}
        self.sound = True
        self._uniformity: UniformityAnalysis | None = None
        self._region(kernel.body, set(), 0)
        if self.sound:
            self._interfaces()

    @property
    def uniformity(self) -> UniformityAnalysis:
        self._uniformity = self._uniformity or UniformityAnalysis(self.kernel)
        return self._uniformity

    def report(self, op: Op, message: str) -> None:
        self.diagnostics.append(Diagnostic(f"{op.name}: {message}", op.location))

    def ops_where(self, wanted: Callable[[Any], Any]) -> list[Op]:
        """The ops whose definition passes a test."""
        return [op for definition, ops in self.ops.items() if wanted(definition) for op in ops]

    def _unsound(self, op: Op, message: str) -> None:
        self.sound = False
        self.report(op, message)

    def _region(self, region: Region, visible: set[Value], depth: int) -> None:
        visible.update(region.args)
        groups = self.ops
        op = region.first
        while op is not None:
            definition = op.definition
            for operand in op.operands:
                if operand not in visible or op not in operand.users:
                    self._bad_operand(op, operand, visible)
            try:
                deduced = definition.result_types(tuple([v.type for v in op.operands]), op.absent, op.attrs)
                if deduced != tuple([v.type for v in op.results]):
                    self._unsound(
                        op,
                        f"its results are {format_types(op.results)}, but it gives {format_types(deduced)}",
                    )
            except Error as error:
                self._unsound(op, error.message)
            if op.regions or definition.regions:
                self._nested(op, visible, depth + 1)
            visible.update(op.results)
            (groups.get(definition) or groups.setdefault(definition, [])).append(op)
            op = op.next
        if depth:
            visible.difference_update(region.args, *[op.results for op in region])

    def _bad_operand(self, op: Op, operand: Value, visible: set[Value]) -> None:
        if operand in visible:
            problem = "does not list this op as a user; change operands with op.set_operands"
        else:
            assert op.region is not None
            problem = why_unavailable(operand, op.region)
        name = next((arg.name for arg, value in op.definition.named_operands(op) if value is operand), "")
        self._unsound(op, f"operand {name} {problem}")

    def _nested(self, op: Op, visible: set[Value], depth: int) -> None:
        if len(op.regions) != len(op.definition.regions) or depth > MAX_NESTING:
            too_deep = f"regions nest deeper than the limit of {MAX_NESTING}"
            self._unsound(op, too_deep if depth > MAX_NESTING else f"it needs {len(op.definition.regions)} regions")
            return
        for name, region in zip(op.definition.regions, op.regions, strict=True):
            try:
                expected = self.sound and (
                    op.definition.region_arg_types(op, region),
                    op.definition.yield_types(op, region),
                )
            except Error as error:
                self._unsound(op, error.message)
                return
            if expected and [arg.type for arg in region.args] != expected[0]:
                self._unsound(op, f"its {name} region cannot take {format_types(region.args)}")
            self._region(region, visible, depth)
            if expected and not region.exits and [value.type for value in region.yielded] != expected[1]:
                wanted, given = format_types(expected[1]), format_types(region.yielded)
                self._unsound(region.terminator or op, f"the {name} region must yield {wanted}, but yields {given}")

    def _interfaces(self) -> None:
        for definition, ops in self.ops.items():
            for implementation in dict.fromkeys(definition.interfaces.values()):
                if implementation.check is Interface.check:
                    continue
                for op in ops:
                    try:
                        implementation(op).check()
                    except Error as error:
                        self._unsound(op, error.message)
                    except Exception as error:
                        self._unsound(op, hook_failure("an interface of it", error))


@kernel_check
def _terminators(run: Verification) -> None:
    for op in run.ops_where(lambda definition: Terminator in definition.interfaces):
        if op.next is not None:
            run.report(op.next, f"it can never run, because it follows {op.name}")
        in_function = isinstance(run.kernel, Function)
        if op.parent is None and op.implements(Exit if in_function else Yield):
            run.report(
                op, "a function must be able to return" if in_function else "there is no loop or branch to yield to"
            )


@kernel_check
def _hooks(run: Verification) -> None:
    for op in run.ops_where(lambda definition: "verify" in definition.hooks):
        try:
            op.definition.hooks["verify"](op, run.target)
        except Error as error:
            run.report(op, error.message)
        except Exception as error:
            run.report(op, hook_failure("its verify hook", error))


@kernel_check
def _parameter_promises(run: Verification) -> None:
    pairs = zip(run.kernel.params, run.kernel.body.args, strict=True)
    roots: dict[Value, Value] = {}
    promised = {value: param for param, value in pairs if param.readonly or param.writeonly}
    if not promised:
        return
    for op in run.ops_where(lambda definition: definition.effects.reads or definition.effects.writes):
        named = [(access.memory, access.writes) for access in own_accesses(op) if access.memory is not None]
        for root, writes in dict.fromkeys((root_of(memory, roots), writes) for memory, writes in named):
            if (param := promised.get(root)) is not None and param.readonly == writes:
                verb, promise = ("writes", "readonly") if writes else ("reads", "writeonly")
                run.report(op, f"it {verb} {param.name!r}, which is declared {promise}")


@kernel_check
def _barriers_are_uniform(run: Verification) -> None:
    has_exits = any(Exit in definition.interfaces for definition in run.ops)
    staggered = functools.cache(lambda: staggered_barriers(run.kernel, run.target))
    for op in run.ops_where(
        lambda definition: definition.effects.barrier and Trait.THREAD_FENCE not in definition.traits
    ):
        if op.parent is None and not has_exits:
            continue  # every thread gets here, and the analysis has a cost
        level, cause = run.uniformity.control(op)
        allowed = Uniformity.VARYING if op.has(Trait.WAVE_FENCE) else Uniformity.BLOCK
        if cause is not None and level > allowed and run.kernel.block_size != 1:
            if level is Uniformity.WAVE and run.kernel.waves == 1:
                continue
            if op in staggered():
                continue
            reason = "only some threads end at" if cause.implements(Exit) else "it is under the thread-dependent"
            run.report(
                op,
                f"divergent barrier: the whole block must reach it, but {reason} {cause.name} at {cause.location}",
            )


@kernel_check
def _target_limits(run: Verification) -> None:
    target, kernel = run.target, run.kernel
    if target is None:
        return
    for op in run.ops_where(lambda definition: not definition.runs_on(target)):
        run.report(op, f"{target} lacks this instruction; it needs {' or '.join(op.definition.targets)}")
    if kernel.threads(target) > MAX_BLOCK_SIZE:
        message = (
            f"{kernel.waves} waves are {kernel.threads(target)} threads on {target}; the limit is {MAX_BLOCK_SIZE}"
        )
        run.diagnostics.append(Diagnostic(message, kernel.location))
    allocations = run.ops_where(lambda definition: Trait.ALLOCATES in definition.traits)
    buffers = [(op, type) for op in allocations for _, type in lds_buffers(op)]
    if lds_offsets([type for _, type in buffers])[-1] > target.lds_bytes:
        pools = [pool.type for pool in plan_lds(kernel, target)]
        needed = lds_offsets(pools)[-2] + pools[-1].nbytes
        # What a value with parts does with a buffer shows only once it is expanded, and then this is asked again.
        made = [value.type for op, _ in buffers for user in op.results[0].users for value in user.results]
        is_wrapped = any(type.has_parts and holds_memory(type, target) for type in made)
        if needed > target.lds_bytes and not is_wrapped:
            largest = max(buffers, key=lambda buffer: buffer[1].nbytes)[0]
            run.report(largest, f"the kernel needs {needed} bytes of LDS, but {target} has {target.lds_bytes}")


def _findings(routine: Kernel, target: Target | None, checks: Sequence[Check]) -> tuple[list[Diagnostic], bool]:
    """What is wrong with `routine`, and whether it has calls, whose inlining the checks must wait for."""
    run = Verification(routine, target)
    has_calls = any(CallLike in definition.interfaces for definition in run.ops)
    for check in ([_terminators] if has_calls else checks) if run.sound else ():
        try:
            check(run)
        except Error as error:
            run.diagnostics.append(Diagnostic(error.message, error.location))
        except Exception as error:
            what = f"the kernel check {getattr(check, '__name__', check)}"
            run.diagnostics.append(Diagnostic(hook_failure(what, error), raised_at(error)))
    return run.diagnostics, has_calls


def _verify_with_calls(routines: Sequence[Kernel], target: Target | None) -> list[Diagnostic]:
    found = [finding for routine in with_callees(routines) for finding in _findings(routine, None, [_terminators])[0]]
    if found:
        return found
    try:
        check_calls(routines)
    except Error as error:
        return [Diagnostic(error.message, error.location)]
    for routine in routines:
        inlined, is_function = routine.clone(), isinstance(routine, Function)
        inline().run(inlined)
        found += _findings(inlined, *((None, _OF_FUNCTIONS) if is_function else (target, _KERNEL_CHECKS)))[0]
    return list(dict.fromkeys(found))


_OF_FUNCTIONS = [_terminators, _hooks]  # the rest depends on the caller


def verify(kernel: Kernel | Module, target: str | Target | None = None) -> None:
    """Raise a VerifyError whose `diagnostics` hold every finding. A `target` adds its limits."""
    load_plugins()
    known = None if target is None else get_target(target)
    if isinstance(kernel, Kernel) and kernel.is_program:
        kernel = Module(kernel)
    if isinstance(kernel, Module | Function):
        found = _verify_with_calls(list(kernel) if isinstance(kernel, Module) else [kernel], known)
    else:
        require_kernel(kernel)
        found, has_calls = _findings(kernel, known, _KERNEL_CHECKS)
        found = _verify_with_calls([kernel], known) if has_calls else found
    if isinstance(kernel, Module) and kernel.programs:
        named: dict[str, Kernel] = {}
        twins = [own for own in kernel.kernels if named.setdefault(own.name, own) is not own]
        found += [Diagnostic(f"two kernels are called {own.name!r}", own.location) for own in twins]
    if found:
        raise VerifyError(found)


hooks.is_malformed = lambda kernel: bool(_findings(kernel, None, [_terminators])[0])

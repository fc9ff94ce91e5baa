"""The verifier. It gathers every finding, and holds a kernel to these invariants:

- each op fits its schema, and its results have the types that its deduce function gives;
- each operand is defined before its use, in the same region or one around it, and its use list knows;
- regions take and yield what their op expects, and nothing follows a yield or a return;
- nothing writes a readonly parameter or reads a writeonly one;
- every thread of a block reaches each barrier, or none does;
- the op's own `verify` hook passes;
- on a target: it has each op, and the block and its LDS fit.

A dialect adds whole-kernel invariants with `@kernel_check`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyir.ir import (
    Diagnostic,
    Error,
    Kernel,
    Op,
    Region,
    SmemType,
    Target,
    Trait,
    Uniformity,
    Value,
    VerifyError,
    get_target,
)
from pyir.ir.kernel import require_kernel
from pyir.ir.limits import MAX_BLOCK_SIZE, MAX_NESTING
from pyir.passes.analysis import UniformityAnalysis, own_accesses

Check = Callable[["Verification"], None]
_KERNEL_CHECKS: list[Check] = []


def kernel_check(check: Check) -> Check:
    """Add an invariant. It runs only on kernels whose structure is sound."""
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
                        f"its results are {_types(op.results)}, but it gives ({', '.join(map(str, deduced))})",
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
        elif operand.region is None:
            problem = "comes from an op that was erased"
        elif operand.region.kernel is not self.kernel:
            problem = "belongs to another kernel"
        elif op.region is not None and op.region.sees(operand):
            problem = "is used before it is defined"
        else:
            problem = "is defined in a region that does not enclose this op"
        name = next((arg.name for arg, value in op.definition.named_operands(op) if value is operand), "")
        self._unsound(op, f"operand {name} {problem}")

    def _nested(self, op: Op, visible: set[Value], depth: int) -> None:
        if len(op.regions) != len(op.definition.regions) or depth > MAX_NESTING:
            too_deep = f"regions nest deeper than the limit of {MAX_NESTING}"
            self._unsound(op, too_deep if depth > MAX_NESTING else f"it needs {len(op.definition.regions)} regions")
            return
        for name, region in zip(op.definition.regions, op.regions, strict=True):
            if self.sound and [arg.type for arg in region.args] != op.definition.region_arg_types(op):
                self._unsound(op, f"its {name} region cannot take {_types(region.args)}")
            self._region(region, visible, depth)
            if not region.exits and _types(region.yielded) != _types(op.results):
                message = f"the {name} region must yield {_types(op.results)}, but yields {_types(region.yielded)}"
                self._unsound(region.terminator or op, message)


def _types(values: Any) -> str:
    return f"({', '.join(str(value.type) for value in values)})"


@kernel_check
def _terminators(run: Verification) -> None:
    for op in run.ops_where(lambda definition: definition.traits & {Trait.YIELD, Trait.EXIT}):
        if op.next is not None:
            run.report(op.next, f"it can never run, because it follows {op.name}")
        if op.has(Trait.YIELD) and op.parent is None:
            run.report(op, "there is no loop or branch to yield to")


@kernel_check
def _hooks(run: Verification) -> None:
    for op in run.ops_where(lambda definition: "verify" in definition.hooks):
        try:
            op.definition.hooks["verify"](op, run.target)
        except Error as error:
            run.report(op, error.message)


@kernel_check
def _parameter_promises(run: Verification) -> None:
    for param, value in zip(run.kernel.params, run.kernel.body.args, strict=True):
        for op in value.users if param.readonly or param.writeonly else ():
            kinds = {access.writes for access in own_accesses(op) if access.memory is value}
            if param.readonly in kinds:
                verb, promise = ("writes", "readonly") if param.readonly else ("reads", "writeonly")
                run.report(op, f"it {verb} {param.name!r}, which is declared {promise}")


@kernel_check
def _barriers_are_uniform(run: Verification) -> None:
    for op in run.ops_where(lambda definition: definition.effects.barrier):
        level, cause = run.uniformity.control(op)
        allowed = Uniformity.VARYING if op.has(Trait.WAVE_FENCE) else Uniformity.BLOCK
        if cause is not None and level > allowed and run.kernel.block_size != 1:
            if level is Uniformity.WAVE and run.kernel.waves == 1:
                continue
            reason = "only some threads end at" if cause.has(Trait.EXIT) else "it is under the thread-dependent"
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
    buffers = [(op, value.type) for op in allocations for value in op.results if isinstance(value.type, SmemType)]
    if sum(type.footprint for _, type in buffers) > target.lds_bytes:
        needed = sum(type.footprint for _, type in buffers[:-1]) + buffers[-1][1].nbytes
        largest = max(buffers, key=lambda buffer: buffer[1].nbytes)[0]
        run.report(largest, f"the kernel needs {needed} bytes of LDS, but {target} has {target.lds_bytes}")


def verify(kernel: Kernel, target: str | Target | None = None) -> None:
    """Raise a VerifyError whose `diagnostics` hold every finding. A `target` adds its limits."""
    require_kernel(kernel)
    run = Verification(kernel, None if target is None else get_target(target))
    for check in _KERNEL_CHECKS if run.sound else ():
        check(run)
    if run.diagnostics:
        raise VerifyError(run.diagnostics)

"""The invariants of VF programs:

- scopes are balanced within a region and do not nest, and hold no return and no block barrier;
- VF ops, except the Unscoped ones such as Cursor, stand inside a scope, and use only that scope's registers;
- blocks are whole waves, a wave runs each VF op together, and its lanes agree on every scalar operand;
- a staging register that is stored through is flushed afterwards.
"""

from __future__ import annotations

from pyir.ir import Op, Region, ScalarType, Trait, Uniformity, Value
from pyir.ir.interfaces import Exit
from pyir.ir.variables import declaration_of
from pyir.ops.vf.declare import scope_enter, scope_exit
from pyir.ops.vf.define import Unscoped, VFOp, is_vf, is_vf_variable
from pyir.ops.vf.unaligned import store_unalign, store_unalign_post
from pyir.passes.verifier import Verification, kernel_check

_SMALLEST_WAVE = 32


class _Scopes:
    def __init__(self, run: Verification) -> None:
        self.run = run
        self.scope_of: dict[Value, Op] = {}
        self.unflushed: dict[Value, Op] = {}

    def region(self, region: Region, outer: Op | None) -> None:
        opened: list[Op] = []
        for op in region:
            scope = outer or (opened[0] if opened else None)
            if op.definition is scope_enter:
                if scope is not None:
                    self.run.report(op, f"scopes cannot nest, and the one from {scope.location} is still open")
                opened.append(op)
            elif op.definition is scope_exit:
                if opened:
                    opened.pop()
                else:
                    self.run.report(op, "no scope was opened in this loop body, branch or kernel body")
            else:
                self._op(op, scope)
                for inner in op.regions:
                    self.region(inner, scope)
        for op in opened:
            self.run.report(op, "the scope must be closed in the loop body, branch or kernel body where it opens")

    def _op(self, op: Op, scope: Op | None) -> None:
        if scope is None:
            if is_vf(op) and not op.implements(Unscoped):
                self.run.report(op, "it must stand inside `with b.vf.scope():`")
            return
        if op.implements(Exit) or (op.definition.effects.barrier and not op.has(Trait.WAVE_FENCE)):
            self.run.report(op, f"it cannot stand inside the VF scope from {scope.location}; close the scope first")
        for arg, value in op.definition.named_operands(op):
            if (home := self.scope_of.get(value, scope)) is not scope:
                self.run.report(op, f"operand {arg.name} died at the end of the scope from {home.location}")
        for result in op.results:
            if is_vf_variable(result) and not op.implements(Unscoped):
                self.scope_of[result] = scope
        if op.definition is store_unalign:
            self.unflushed[declaration_of(op.operands[1])] = op
        elif op.definition is store_unalign_post:
            self.unflushed.pop(declaration_of(op.operands[0]), None)


def _check_whole_waves(run: Verification, op: Op) -> None:
    size, wave = run.kernel.block_size, run.target.wave_size if run.target else _SMALLEST_WAVE
    if size is not None and size % wave:
        where = f"a wave of {run.target} has {wave}" if run.target else "a wave has 32 or 64"
        run.report(op, f"a block must be whole waves, but it has {size} threads and {where}; use IRBuilder(waves=)")


def _check_uniform(run: Verification, ops: list[Op]) -> None:
    blamed: set[Op] = set()
    for op in ops:
        level, cause = run.uniformity.control(op)
        if level is Uniformity.VARYING and cause is not None and cause not in blamed:
            blamed.add(cause)
            run.report(op, f"the whole wave must run it, but its lanes part at {cause.name} at {cause.location}")
        for arg, value in op.definition.named_operands(op):
            if isinstance(value.type, ScalarType) and run.uniformity.of(value) is Uniformity.VARYING:
                run.report(
                    op,
                    f"operand {arg.name} must be the same in every lane of a wave, but it depends on the thread; "
                    "compute it from b.wave_id(), or pass it through b.read_first_lane",
                )


@kernel_check
def _vf_programs(run: Verification) -> None:
    if not run.ops_where(lambda definition: VFOp in definition.interfaces):
        return
    scopes = _Scopes(run)
    scopes.region(run.kernel.body, None)
    for op in scopes.unflushed.values():
        run.report(op, "no StoreUnalignPost flushes its operand staging afterwards")
    ops = [op for op in run.kernel.walk() if is_vf(op)]
    _check_whole_waves(run, ops[0])
    _check_uniform(run, ops)

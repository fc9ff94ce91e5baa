"""Lowering of VF ops to thread ops. Variables become SSA values, carried through loops and out of branches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pyir.helpers import IRBuilder
from pyir.ir import Kernel, Op, PassError, Region, Target, Trait, Value
from pyir.ops.vf.define import LOWERING_PASS, aliased, is_variable, is_vf
from pyir.ops.vf.wave import Content, Variable, Wave
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.expand import MAX_DEPTH, expand_op
from pyir.passes.vf.uses import Uses


class _Carried:
    """The variables that a loop or branch changes, as a flat list of values."""

    def __init__(self, wave: Wave, variables: Sequence[Variable]) -> None:
        self.wave = wave
        self.before = {variable: variable.content for variable in variables}

    def values(self) -> list[Value]:
        """Their present content. Whether one is written travels too, unless it already was."""
        parts = []
        for variable, before in self.before.items():
            parts += [*variable.content.parts, *[variable.content.written] * (before.written is not True)]
        return [self.wave.as_value(part) for part in parts]

    def assign(self, values: Sequence[Value]) -> None:
        remaining = iter(values)
        for variable, before in self.before.items():
            parts = tuple([next(remaining) for _ in before.parts])
            variable.content = Content(parts, before.written is True or next(remaining))

    def restore(self) -> None:
        for variable, before in self.before.items():
            variable.content = before


class _Lowering:
    def __init__(self, b: IRBuilder) -> None:
        self.b = b
        self.wave = Wave(b)
        self.uses = Uses()
        self.variables: dict[Value, Variable] = {}

    def region(self, region: Region) -> None:
        for op in region:
            if is_vf(op):
                self._op(op)
            elif op.regions:
                self._control(op)

    def _op(self, op: Op) -> None:
        wave, variables = self.wave, self.variables
        self.b.at(op)
        named = list(op.definition.named_operands(op))
        wave.op = op
        wave.operand_names = {variables[value]: arg.name for arg, value in reversed(named) if is_variable(value)}
        operands = op.spread([variables.get(value, value) for value in op.operands])
        made = op.definition.hooks[LOWERING_PASS](wave, *operands, **op.attrs)
        if op.results:
            destination = aliased(op.result)
            variables[op.result] = made if destination is None else variables[destination]

    def _control(self, op: Op) -> None:
        # Those declared inside have not been met yet.
        changed = [self.variables[value] for value in self.uses.writes(op) if value in self.variables]
        carried = _Carried(self.wave, changed)
        if not carried.before:
            for region in op.regions:
                self.region(region)
            return
        if not (op.has(Trait.LOOP) or op.has(Trait.BRANCH)):
            raise PassError(f"{op.name} is no loop or branch, so VF variables cannot change inside it", op.location)
        self.b.at(op)
        initial = carried.values()
        results = [Value(value.type, op, op.region) for value in initial]
        op.results = (*op.results, *results)
        if op.has(Trait.LOOP):
            op.set_operands([*op.operands, *initial])
            carried.assign([op.regions[0].add_arg(value.type) for value in initial])
        else:
            op.set_attrs(types=tuple(result.type for result in op.results))
        for region in op.regions:
            self.region(region)
            self._yield(region, carried)
            carried.restore()
        carried.assign(results)

    def _yield(self, region: Region, carried: _Carried) -> None:
        if region.exits:
            return
        own = region.yielded
        if region.terminator is not None:
            region.terminator.erase()
        with self.b.inside(region):
            self.b.op("scf.yield", *own, *carried.values())


def _macros(kernel: Kernel) -> Iterator[Op]:
    """Other dialects' ops that take or give VF variables. They must be written with VF ops."""
    for op in kernel.walk():
        if not is_vf(op) and any(map(is_variable, (*op.operands, *op.results))):
            yield op


def _expand_macros(b: IRBuilder) -> None:
    for _ in range(MAX_DEPTH):
        macros = list(_macros(b.kernel))
        if not macros:
            return
        for op in macros:
            if "expand" not in op.definition.hooks:
                raise PassError(f"{op.name} works on VF variables, so it needs an expansion into VF ops", op.location)
            expand_op(b, op)
    raise PassError(f"the expansion of {macros[0].name} never ends", macros[0].location)


@REGISTER_PASS(LOWERING_PASS)
def vf_lower(kernel: Kernel, *, target: Target) -> int:
    """Rewrite VF ops as what each thread of the wave does. `expand` runs this by itself."""
    with IRBuilder.editing(kernel, target) as b:
        _expand_macros(b)
        ops = [op for op in kernel.walk() if is_vf(op)]
        if ops:
            _Lowering(b).region(kernel.body)
    for op in reversed(ops):
        op.erase()
    return len(ops)

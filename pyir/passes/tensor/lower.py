"""Tensor lowering: the groups of a formula become kernels, and the formula the program that launches them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs

from pyir.index.expr import Expr
from pyir.ir import Kernel, LaunchError, Op, PassError, Region, Value
from pyir.ir.graph import clone_region
from pyir.ir.interfaces import ConstantLike
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ops import tensor
from pyir.ops.tensor.ops import WITH_IDENTITY, require
from pyir.ops.tensor.rows import fold, sort
from pyir.ops.tensor.shapes import as_expr, extents
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.pipeline import standard
from pyir.passes.tensor import rows
from pyir.passes.tensor.fusion import Group, fused_groups, groups_of
from pyir.passes.tensor.open import expand_tensors, is_tensor_op
from pyir.passes.tensor.program import program_of
from pyir.passes.tensor.stage import LibraryKernel, Requirement, Stage, check_stages
from pyir.registry.definition import users_hook
from pyir.targets import Target

Choices = tuple[Hashable, ...]
_TIDY = "fold,cse,dce"
_CHOICES_KEPT = 4096


def results_of(formula: Kernel) -> tuple[Value, ...]:
    last = formula.body.last
    if last is None or last.definition is not tensor.return_:
        raise PassError("a kernel of tensor ops must end in tensor.return", formula.location)
    return last.operands


def is_formula(kernel: Kernel) -> bool:
    return not kernel.is_program and any(op.definition is tensor.return_ or is_tensor_op(op) for op in kernel.walk())


@attrs.define(eq=False)
class _Kind:
    """The groups that have one key. The first of them stands for all, and `named` are the sizes that it has."""

    group: Group
    name: str
    named: Sequence[str]
    chosen: dict[tuple[int | None, ...], Hashable] = attrs.Factory(dict)
    forms: dict[Hashable, list[Stage]] = attrs.Factory(dict)


class Lowering:
    """A formula's kernels for one target. Each is generated once, whichever groups and sizes it serves."""

    def __init__(
        self, formula: Kernel, target: Target, *, fuses: bool = False, fast_math: bool = False, tidy: bool = True
    ) -> None:
        """It edits `formula`, and keeps it. Unless it `fuses`, the groups are those that the ops name."""
        self.formula, self._target, self._fast_math, self._tidy = formula, target, fast_math, tidy
        expand_tensors().run(formula, target)
        results_of(formula)  # it raises if the formula has no end
        for op in formula.body:
            if not (op.definition.lowered_by == lower_tensors.name or op.implements(ConstantLike)):
                _require_kernels(op)
        with users_hook("fusion", PassError):
            self.groups = fused_groups(formula) if fuses else groups_of(formula)
        kinds: dict[Hashable, _Kind] = {}
        self._kind_of = [
            kinds.get(group.key) or kinds.setdefault(group.key, _Kind(group, self._name(len(kinds)), _sizes_in(group)))
            for group in self.groups
        ]
        self._kinds = list(kinds.values())

    @property
    def has_users_kernels(self) -> bool:
        return any(own.op.definition.lowered_by is None for kind in self._kinds for own in kind.group.libraries)

    def _name(self, number: int) -> str:
        name = self.formula.name
        return name if len(self.groups) == 1 else f"{name[: MAX_NAME_LENGTH - 12]}_{number}"

    def choose(self, sizes: Mapping[str, int] | None) -> Choices:
        """A form for each kind of group. Without sizes, those that suit any."""
        return tuple([self._choice(kind, sizes) for kind in self._kinds])

    def _choice(self, kind: _Kind, sizes: Mapping[str, int] | None) -> Hashable:
        key: tuple[int | None, ...] = (-1,) if sizes is None else tuple([sizes.get(name) for name in kind.named])
        if key not in kind.chosen:
            if None in key:
                raise LaunchError(
                    f"no argument's shape shows the size {kind.named[key.index(None)]!r}; give it by name"
                )
            if len(kind.chosen) >= _CHOICES_KEPT:
                kind.chosen.clear()
            choose, _, work = _writer_of(kind.group)
            with users_hook("the choice of a kernel", PassError):
                kind.chosen[key] = choose(work, self._target, sizes, self._fast_math)
        return kind.chosen[key]

    def _form(self, kind: _Kind, choice: Hashable) -> list[Stage]:
        if choice not in kind.forms:
            group = kind.group
            _, write, work = _writer_of(group)
            with users_hook(f"writing the kernels of {(group.library or group.ops[-1]).name}", PassError):
                stages = write(kind.name, work, self._target, choice)
            if group.libraries and not group.nests:
                check_stages(group.libraries[0], stages)
            for kernel in dict.fromkeys(stage.kernel for stage in stages) if self._tidy else ():
                standard(_TIDY).run(kernel, self._target)
            kind.forms[choice] = stages
        return kind.forms[choice]

    def stages(self, choices: Choices) -> list[Stage]:
        """In the order in which they run."""
        forms = {kind: self._form(kind, choice) for kind, choice in zip(self._kinds, choices, strict=True)}
        pairs = zip(self.groups, self._kind_of, strict=True)
        return [stage for group, kind in pairs for stage in _rebound(forms[kind], kind.group, group)]

    def program(self, choices: Choices) -> Kernel:
        ops = [op for op in self.formula.body if op.definition is require]
        ops += [op for group in self.groups for op in group.ops]
        requirements = [own for op in ops for own in _requirements_of(op)]
        return program_of(self.formula, self.stages(choices), results_of(self.formula), requirements)


def _writer_of(group: Group) -> tuple[Callable[..., Hashable], Callable[..., list[Stage]], Any]:
    """What chooses the form of its kernels, what writes them, and the nest or the nests that both take."""
    if not group.libraries:
        return rows.choose, rows.stages, group.nest
    library = group.libraries[0]
    if len(group.nests) > 1:
        return library.choose_beside, library.stages_beside, group.nests
    return library.choose, library.stages, group.nest


def _require_kernels(op: Op) -> None:
    if not is_tensor_op(op):
        raise PassError(f"{op.name} cannot stand among tensor ops; apply it with tensor.map", op.location)
    if not op.implements(LibraryKernel):
        raise PassError(f"{op.name} is no IndexMap, and has neither an expansion nor kernels of its own", op.location)


def _requirements_of(op: Op) -> list[Requirement]:
    """What it states, or what its type rule could not check of a row whose length is named."""
    if op.definition is require:
        return [Requirement(as_expr(op.attrs["value"]), op.attrs["what"])]
    if op.definition is sort:
        least, what = op.attrs["count"] or 0, f"the first {op.attrs['count']} are taken"
    elif op.definition is fold or (op.definition is tensor.reduce and op.attrs["kind"] not in WITH_IDENTITY):
        least, what = 1, f"the {op.attrs.get('kind', 'fold')} is taken"
    else:
        return []
    return [Requirement(extents(op.operands[0].type)[-1], f"the length of a row of which {what}", least=least)]


def _sizes_in(group: Group) -> list[str]:
    """Those on which its form may depend."""
    values = [*group.values, *[value for op in group.ops for value in (*op.operands, *op.results)]]
    texts = {size for value in values for size in tensor.shape_of(value.type) if isinstance(size, str)}
    named = {symbol.text for text in texts for symbol in as_expr(text).symbols}
    return sorted(named.union(*[nest.sizes for nest in group.nests]))


def _rebound(stages: Sequence[Stage], model: Group, group: Group) -> list[Stage]:
    """The stages that were written for `model`, on the arrays of `group` and on temporaries of their own."""
    own = dict(zip(model.values, group.values, strict=True))

    def bound(argument: Value | Expr) -> Value | Expr:
        if isinstance(argument, Expr):
            return argument
        value = model.arrays.get(argument, argument)
        if value not in own and value.region is None:
            own[value] = Value(value.type)
        if value not in own and value.constant is None:
            op = model.library or model.ops[-1]
            raise PassError(f"a kernel of {op.name} is given {value!r}, which is no input or result of it", op.location)
        return own.get(value, value)

    return [attrs.evolve(stage, arguments=[*map(bound, stage.arguments)], ops=group.ops) for stage in stages]


def _become(kernel: Kernel, other: Kernel) -> None:
    kernel.block_size, kernel.waves, kernel.params = other.block_size, other.waves, other.params
    kernel.is_program, kernel.body = other.is_program, Region(kernel)
    clone_region(other.body, kernel.body, {})


@REGISTER_PASS("outline-kernels")
def outline_kernels(kernel: Kernel, *, target: Target) -> int:
    """Turn a formula into a program, which launches a kernel for each group and for each op that is in none.

    Equal groups share one kernel.
    """
    if not is_formula(kernel):
        return 0
    lowering = Lowering(kernel.clone(), target)
    _become(kernel, lowering.program(lowering.choose(None)))
    return 1


@REGISTER_PASS("lower-tensors")
def lower_tensors(kernel: Kernel, *, target: Target) -> int:
    """Turn a formula that fuses whole into its kernel: parameters for its inputs, its results and then row counts."""
    if not is_formula(kernel):
        return 0
    has_groups = any(op.attrs.get("group") is not None for op in kernel.body)
    lowering = Lowering(kernel.clone(), target, fuses=not has_groups, tidy=False)
    stages = lowering.stages(lowering.choose(None))
    if len(stages) != 1:
        message = f"{kernel.name} is {len(stages)} kernels, not one; the pass outline-kernels makes a program of them"
        raise PassError(message, kernel.location)
    _become(kernel, stages[0].kernel)
    return 1

"""The names of `pyir.helpers.rows`, on top of today's fusion and lowering."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import attrs

from pyir.index.expr import Expr, size
from pyir.ir import Kernel, Op, Param, PassError, UsageError, Value
from pyir.ir.graph import copy_op
from pyir.ops import tensor
from pyir.ops.tensor import Shape, Size
from pyir.ops.tensor.shapes import as_size
from pyir.passes.tensor.fusion import groups_of
from pyir.passes.tensor.fusion.reads import is_virtual
from pyir.passes.tensor.fusion.steps import is_computation as is_computation
from pyir.passes.tensor.lower import Lowering
from pyir.registry import Builder
from pyir.targets import Target


class NotOneKernel(UsageError):
    """The ops cannot share a kernel. The message says why."""


@attrs.frozen(eq=False)
class Group:
    """The ops of one kernel, in order. `shape` holds its row axes and then its row length."""

    ops: Sequence[Op]
    shape: Shape
    inputs: list[Value]
    outputs: list[Value]
    product: Op | None

    @property
    def length(self) -> Size:
        return self.shape[-1]

    @property
    def reductions(self) -> list[Op]:
        return [op for op in self.ops if op.definition is tensor.reduce]

    @staticmethod
    def of(ops: Sequence[Op]) -> Group:
        """Lay out `ops`, which must be in the kernel's order, or raise NotOneKernel."""
        formula, originals = _formula_of("group", ops)
        try:
            groups = groups_of(formula)
        except PassError as error:
            raise NotOneKernel(error.message) from None
        if len(groups) != 1:
            raise NotOneKernel(f"they are {len(groups)} kernels")
        inputs = [originals[value] for value in formula.body.args]
        outputs = [value for value in originals.values() if value.op in ops]
        product = next((op for op in ops if op.definition is tensor.matmul), None)
        return Group(ops, tuple(map(as_size, groups[0].space)) or (1,), inputs, outputs, product)


@attrs.frozen(eq=False)
class Stage:
    """A generated kernel and how to launch it.

    Each argument is a value of the formula, or a shape that stands for the product of its sizes. `grid` takes
    the product of `rows`.
    """

    group: Group
    kernel: Kernel
    arguments: list[Value | Shape]
    rows: Shape
    grid: Callable[[int], tuple[int, int, int]]
    description: str


def _formula_of(name: str, ops: Sequence[Op]) -> tuple[Kernel, dict[Value, Value]]:
    """These ops as a formula of one group, and the values that its parameters and results stand for."""
    formula, copies, members = Kernel(name), dict[Value, Value](), set(ops)

    def bring(value: Value) -> None:
        if value in copies:
            return
        if value.op is not None and (is_virtual(value) or value.constant is not None):
            add(value.op)
        else:
            copies[value] = formula.add_param(Param(formula.unused_name(value.name or "in"), value.type))

    def add(op: Op) -> None:
        for value in op.operands:
            bring(value)
        copy = copy_op(op, formula.body, copies)
        if "group" in copy.attrs:
            copy.set_attrs(group=0)

    def is_needed(value: Value) -> bool:
        outside = [user for user in value.users if user not in members]
        return any(not user.results or not is_virtual(user.results[0]) or is_needed(user.result) for user in outside)

    for op in ops:
        add(op)
    outputs = [value for op in ops for value in op.results if is_needed(value)]
    with Builder.editing(formula) as b:
        b.create(tensor.return_, [copies[value] for value in outputs])
    return formula, {own: value for value, own in copies.items() if own.op is None or value in outputs}


def _as_shape(count: Expr) -> Shape:
    if len(count.terms) != 1:
        return (as_size(count),)
    ((atoms, factor),) = count.terms
    return (*[atom.text for atom in atoms], *[factor] * (factor != 1))


def _grid(blocks: Sequence[Expr], names: Sequence[str], count: int) -> tuple[int, int, int]:
    x, y, z = (own.evaluate(dict.fromkeys(names, 1) | dict.fromkeys(names[:1], count)) for own in blocks)
    return x, y, z


def row_kernel(name: str, group: Group, target: Target, *, lds_bytes: int | None = None) -> Stage:
    """The kernel for a group. `lds_bytes` lowers the target's limit for a block."""
    formula, originals = _formula_of(name, group.ops)
    lowering = Lowering(formula, attrs.evolve(target, lds_bytes=lds_bytes) if lds_bytes else target)
    stages = lowering.stages(lowering.choose(None))
    if len(stages) != 1:
        raise NotOneKernel(f"they are {len(stages)} kernels")
    (stage,) = stages
    names = sorted({symbol.text for blocks in stage.grid for symbol in blocks.symbols})
    in_first = dict.fromkeys(names, Expr.of(1)) | dict.fromkeys(
        names[:1], math.prod(map(size, names), start=Expr.of(1))
    )
    if any(blocks.with_sizes(in_first) != blocks for blocks in stage.grid):
        raise UsageError("this kernel's grid depends on more than the number of its rows; use the pass outline-kernels")
    arguments = [_as_shape(own) if isinstance(own, Expr) else originals[own] for own in stage.arguments]
    grid = functools.partial(_grid, stage.grid, names)
    return Stage(group, stage.kernel, arguments, tuple(names), grid, stage.description)


def product_kernel(name: str, group: Group, target: Target) -> Stage:
    """The kernel for a matrix product and its epilogue."""
    return row_kernel(name, group, target)

"""Tensor ops from outside the dialect become ops of it."""

from __future__ import annotations

from pyir.index.expr_text import point_in
from pyir.ir import Kernel, Op, PassError
from pyir.ops.tensor.shapes import TensorType, as_size, extents, shape_of
from pyir.ops.tensor.views import IndexMap
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.expand import expand_where
from pyir.registry import Builder
from pyir.registry.definition import users_hook
from pyir.targets import DEFAULT_TARGET, Target, get_target


def is_tensor_op(op: Op) -> bool:
    return any(isinstance(value.type, TensorType) for value in (*op.operands, *op.results))


def expand_composites(formula: Kernel, target: Target, unless: str | None = None) -> int:
    """Expand the tensor ops that have an `expand` hook, but for those with the hook `unless`."""

    def is_wanted(op: Op) -> bool:
        hooks = op.definition.hooks
        return "expand" in hooks and unless not in hooks and is_tensor_op(op)

    return expand_where(formula, target, is_wanted) if any(map(is_wanted, formula.body)) else 0


def _as_view(b: Builder, view: IndexMap) -> None:
    op, shape = view.op, shape_of(view.op.result.type)
    with users_hook(f"the index map of {op.name}", PassError):
        index = tuple(map(as_size, view.index(point_in(extents(op.result.type)))))
    op.replace_with(b.at(op).op("tensor.view", view.source(), view.other(), shape=shape, index=index))


@REGISTER_PASS("expand-tensors")
def expand_tensors(kernel: Kernel, *, target: Target | None = None) -> int:
    """Expand the tensor ops that have an `expand` hook, and turn other dialects' index maps into `tensor.view`."""
    changes = expand_composites(kernel, target or get_target(DEFAULT_TARGET))
    with Builder.editing(kernel) as b:
        for op in kernel.body:
            if op.definition.lowered_by is None and (view := IndexMap.of(op)):
                _as_view(b, view)
                changes += 1
    return changes

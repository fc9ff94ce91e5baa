"""Constant folding. It runs the op's own `evaluate` hook, so it cannot disagree with the simulator."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from pyir import registry
from pyir.helpers import IRBuilder
from pyir.ir import Array, Constant, DataType, Kernel, Op, Target, Trait
from pyir.ir.constant import as_bits
from pyir.passes.definition import REGISTER_PASS
from pyir.passes.rewrite import Rewrite, apply_rules
from pyir.passes.simplify import RULES
from pyir.registry.definition import as_tuple


class _NotConstant(Exception):
    pass


class _ConstantMachine:
    """A machine with no threads and no memory. An op that faults is left for the simulator to report."""

    def __init__(self, op: Op) -> None:
        self.op = op

    def report(self, where: Array, message: str, *values: Array) -> None:
        if np.any(where):
            raise _NotConstant

    def __getattr__(self, name: str) -> NoReturn:
        raise _NotConstant


def _is_foldable(definition: Any) -> bool:
    effects = definition.effects
    exact = "evaluate" in definition.hooks and not definition.ulp
    return (
        exact
        and effects.pure
        and not (effects.convergent or definition.regions or Trait.ALLOCATES in definition.traits)
    )


def _fold(b: IRBuilder, op: Op) -> Any:
    arrays = []
    for operand in op.operands:
        if (constant := operand.constant) is None:
            return None
        arrays.append(constant.array())
    try:
        results = as_tuple(op.definition.hooks["evaluate"](_ConstantMachine(op), *op.spread(arrays), **op.attrs))
    except _NotConstant:
        return None
    constants = []
    for result, array in zip(op.results, map(np.asarray, results), strict=True):
        if not isinstance(result.type, DataType):
            return None
        bits = as_bits(array.astype(result.type.element.dtype, copy=False)).ravel()
        if len(bits) > 1 and (bits != bits[0]).any():
            return None  # a constant vector has one value in all its lanes
        constants.append(Constant(result.type, int(bits[0])))
    return [b.constant(constant) for constant in constants]


FOLD_CONSTANTS = Rewrite("fold constants", _fold, _is_foldable, frozenset({registry.get("arith.constant")}))


@REGISTER_PASS("fold")
def fold(kernel: Kernel, *, target: Target | None = None) -> int:
    """Compute exact ops on constants, and apply the registered simplification rules."""
    with np.errstate(all="ignore"):
        return apply_rules(kernel, [FOLD_CONSTANTS, *RULES], target)

"""Values that the host can compute from a launch's scalar arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from pyir.ir import Array, Constant, LaunchError, Op, ScalarType, Trait, Value
from pyir.registry.definition import as_tuple


def is_parameter(value: Value) -> bool:
    return value.op is None and value.region is not None and value.region.owner is None


def _is_arithmetic(op: Op) -> bool:
    definition = op.definition
    is_plain = definition.effects.pure and not (definition.effects.convergent or definition.ulp or op.regions)
    can_run = "evaluate" in definition.hooks or Trait.ELEMENTWISE in definition.traits  # that, once it is expanded
    return is_plain and can_run and bool(op.operands) and definition.uniformity is None


def _sources(values: Sequence[Value]) -> list[Value] | None:
    """`values` and all that they are computed from, operands first. None if only the GPU knows one of them."""
    found, pending = dict[Value, None](), list(values)
    while pending:
        value = pending[-1]
        is_leaf = is_parameter(value) or value.constant is not None
        if not isinstance(value.type, ScalarType) or not (is_leaf or (value.op and _is_arithmetic(value.op))):
            return None
        missing = [operand for operand in (value.op.operands if value.op else ()) if operand not in found]
        if not missing:
            found[pending.pop()] = None
        pending += missing
    return list(found)


def is_known_at_launch(value: Value) -> bool:
    """Whether exact arithmetic gives `value` from scalar parameters and constants."""
    return _sources([value]) is not None


class _Host:
    """A machine with no threads and no memory."""

    def __init__(self, op: Op) -> None:
        self.op = op

    def report(self, where: Array, message: str, *values: Array) -> None:
        if np.any(where):
            shown = message.format(*[np.ravel(value)[0] for value in values]) if values else message
            raise LaunchError(f"{self.op.name}: {shown}", self.op.location)

    def __getattr__(self, name: str) -> NoReturn:
        raise LaunchError(f"{self.op.name} cannot be computed on the host", self.op.location)


class Recipe:
    """Computes `values`, which are known at launch, from the bits of its `parameters`."""

    def __init__(self, values: Sequence[Value]) -> None:
        sources = _sources(values)
        assert sources is not None
        self.parameters = [value for value in sources if value.op is None]
        self._values, self.ops = values, list(dict.fromkeys(value.op for value in sources if value.op is not None))
        self._constants = {value: own.array() for value in sources if (own := value.constant) is not None}
        self._varying = [op for op in self.ops if op.results[0] not in self._constants]

    def compute(self, bits: Mapping[Value, int]) -> list[int]:
        known = {value: Constant(value.type.element, bits[value]).array() for value in self.parameters}
        known |= self._constants
        with np.errstate(all="ignore"):
            for op in self._varying:
                operands = op.spread([known[operand] for operand in op.operands])
                given = as_tuple(op.definition.hooks["evaluate"](_Host(op), *operands, **op.attrs))
                for result, array in zip(op.results, given, strict=True):
                    known[result] = np.asarray(array, result.type.element.dtype)
        return [int(known[value].item()) for value in self._values]

"""A run is some neighbouring elements in one thread: a vector, or a scalar if there is only one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from pyir.ir import Constant, DataType, ScalarType, Value, VectorType
from pyir.ops.vector import extract, pack, shuffle

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder


def run_of(dtype: ScalarType, count: int) -> DataType:
    return dtype if count == 1 else VectorType(dtype, count)


def packed(b: IRBuilder, values: Sequence[Value]) -> Value:
    return values[0] if len(values) == 1 else b.vec_pack(list(values))


def unpacked(b: IRBuilder, run: Value) -> list[Value]:
    return [_scalar(b, *lane) for lane in lanes_of(run)]


Lane: TypeAlias = tuple[Value, int]
"""A run, and a position in it."""


def lanes_of(run: Value) -> list[Lane]:
    """Where each element of `run` comes from, seen through the op that has only put them together."""
    op = run.op
    if op is not None and op.definition is pack:
        return [(scalar, 0) for scalar in op.operands]
    if op is not None and op.definition is shuffle:
        sources = [lane for source in op.operands for lane in lanes_of(source)]
        return [sources[position] for position in op.attrs["lanes"]]
    return [(run, position) for position in range(_length(run))]


def _length(run: Value) -> int:
    return run.type.count if isinstance(run.type, VectorType) else 1


def _scalar(b: IRBuilder, run: Value, position: int) -> Value:
    if not isinstance(run.type, VectorType):
        return run
    if run.constant is not None:
        return b.constant(Constant(run.type.elem, run.constant.bits))
    return b.create(extract, [run], {"index": position}).result


def gathered(b: IRBuilder, lanes: Sequence[Lane]) -> Value:
    """A run of these elements, by as few ops as will do."""
    if len(lanes) == 1:
        return _scalar(b, *lanes[0])
    sources, half = list(dict.fromkeys([run for run, _ in lanes])), len(lanes) // 2
    first, length = sources[0], _length(sources[0])
    if len(sources) == 1 and first.constant is not None:
        return b.constant(Constant(run_of(first.type.element, len(lanes)), first.constant.bits))
    if length > 1 and all(run.type == first.type for run in sources):
        if len(sources) <= 2:
            picks = tuple([position if run is first else length + position for run, position in lanes])
            is_whole = picks == tuple(range(length))
            return first if is_whole else b.create(shuffle, sources, {"lanes": picks}).result
        if len(sources) <= half and len(lanes) % 2 == 0:
            halves = [gathered(b, lanes[:half]), gathered(b, lanes[half:])]
            return b.create(shuffle, halves, {"lanes": tuple(range(len(lanes)))}).result
    return b.create(pack, [_scalar(b, *lane) for lane in lanes]).result

"""Loop unrolling."""

from __future__ import annotations

from collections.abc import Sequence

from pyir.helpers import IRBuilder
from pyir.ir import Kernel, Op, Trait, UsageError, Value, clone_op
from pyir.passes.analysis import constant_indices
from pyir.passes.definition import REGISTER_PASS


def _copy_trip(b: IRBuilder, loop: Op, index: Value, carried: Sequence[Value]) -> list[Value]:
    """Emit one trip of `loop`, and give what it yields."""
    body = loop.regions[0]
    mapping = dict(zip(body.args, [index, *carried], strict=True))
    for op in body:
        if not op.has(Trait.YIELD):
            clone_op(op, b.region, mapping, b.before)
    return [mapping.get(value, value) for value in body.yielded]


def _is_copyable(loop: Op) -> bool:
    """A copied allocation would be a second buffer, and nothing may follow a return."""
    return not loop.regions[0].exits and not any(op.has(Trait.ALLOCATES) for op in loop.walk())


def _unroll(b: IRBuilder, loop: Op, indices: range, factor: int) -> None:
    """Run `factor` trips at a time in a new loop, and the rest in a straight line."""
    type, carried = loop.operands[0].type, list(loop.operands[3:])
    grouped = (indices.index(indices[-1]) + 1) // factor * factor if factor else 0  # len() stops at 2^63
    if grouped:
        names = [(arg.name or "", value) for arg, value in zip(loop.regions[0].args[1:], carried, strict=True)]
        bounds = indices[0], indices[grouped - 1] + 1, indices.step * factor
        lower, upper, step = (b.const(bound, type) for bound in bounds)
        wider = b.scf_for_iter(lower, upper, step, names, loop.regions[0].args[0].name)
        with wider as (first, carried):
            for trip in range(factor):
                carried = _copy_trip(b, loop, first + trip * indices.step if trip else first, carried)
            b.scf_yield(*carried)
        carried = list(wider.results)
    for index in indices[grouped:]:
        carried = _copy_trip(b, loop, b.const(index, type), carried)
    loop.replace_with(*carried)


@REGISTER_PASS("unroll")
def unroll(kernel: Kernel, *, max_trips: int = 16, factor: int = 1, max_ops: int = 4096) -> int:
    """Unroll loops with constant bounds: fully up to `max_trips`, else by `factor`, into at most `max_ops` ops."""
    if factor < 1:
        raise UsageError(f"unroll: factor must be at least 1, got {factor}")
    unrolled = 0
    with IRBuilder.editing(kernel) as b:
        for loop in reversed([op for op in kernel.walk() if op.has(Trait.LOOP)]):
            indices = constant_indices(loop)
            if indices is None or not _is_copyable(loop):
                continue
            size = len(loop.regions[0].flatten()) + 1
            step_fits = indices.step * factor < 1 << loop.operands[0].type.element.bits - 1
            if not indices[max(0, min(max_trips, max_ops // size)) :]:
                _unroll(b.at(loop), loop, indices, 0)
            elif factor > 1 and indices[factor:] and (2 * factor - 1) * size <= max_ops and step_fits:
                _unroll(b.at(loop), loop, indices, factor)
            else:
                continue
            unrolled += 1
    return unrolled

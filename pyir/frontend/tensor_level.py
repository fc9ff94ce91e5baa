"""The level of a jit function: whole arrays, as `tensor.*` ops in its trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyir.frontend import arrays
from pyir.frontend.level import Combiner, Level
from pyir.frontend.parameters import Parameters
from pyir.frontend.promotion import bits_in
from pyir.frontend.scalars import fixed
from pyir.frontend.sizes import Fact
from pyir.frontend.trace import Trace
from pyir.frontend.traced import Tensor, value_of
from pyir.index import views
from pyir.index.expr import Expr
from pyir.index.expr_text import point_in
from pyir.index.views import View
from pyir.ir import Constant, ScalarType, UsageError, Value
from pyir.ops import tensor
from pyir.ops.tensor import TensorType, scalar_call
from pyir.ops.tensor.indexed import gather, scatter
from pyir.ops.tensor.rows import sort
from pyir.ops.tensor.shapes import extents
from pyir.ops.tensor.views import IndexMap, attributes_of, iota
from pyir.ops.tensor.views import view as view_op


class TensorLevel(Level):
    noun, has_aliases = "tensor", True

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace.b, trace.sizes)
        self._trace, self.parameters = trace, Parameters(trace)
        self.facts: list[Fact] = []
        self.has_written = False

    def call(self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        args, options = [*map(self.adopted, args)], {name: self.adopted(x) for name, x in options.items()}
        result = function(*args, **options)
        if isinstance(result, Tensor) and any(result is given for given in (*args, *options.values())):
            return Tensor(value_of(result), result.unrounded)  # NumPy's would be a new array
        return result

    def adopted(self, operand: Any) -> Any:
        return self.parameters.captured(operand) if arrays.is_array(operand) else operand

    def varies(self, number: Any) -> bool:
        recorder = self._trace.recorder
        if self._trace.is_reusable:
            return recorder.owns(number) and self.sizes.names_under(number) is None
        return any(argument.value is number for argument in recorder.arguments)

    def stand_in(self, value: Value, unrounded: Value | None = None) -> Tensor:
        return Tensor(value, unrounded)

    def number(self, number: Any, type: ScalarType) -> Value:
        return self._trace.number(number, type)

    def extents(self, x: Value) -> tuple[Expr, ...]:
        return tuple(extents(x.type))

    def shape(self, x: Value) -> tuple[Any, ...]:
        return tuple(map(self.sizes.number if self._trace.is_reusable else self.sizes.value, self.extents(x)))

    def map(self, op: str, operands: Sequence[Value], options: tuple[Any, ...]) -> Value:
        return self._trace.emit(tensor.map_, operands, op=op, options=options)

    def view(self, x: Value, view: View, other: Value | None = None) -> Value:
        view = self.sizes.resolved_view(view)
        if isinstance(x.type, TensorType) and (added := _added_axes(self.extents(x), view)) is not None:
            return self._trace.emit(tensor.expand_dims, [x], axes=added) if added else x
        return self._trace.emit(view_op, [x] if other is None else [x, other], **attributes_of(view))

    def reduce(self, x: Value, kind: str, axes: tuple[int, ...], keepdims: bool) -> Value:
        is_last = axes == (len(self.extents(x)) - 1,)
        reduced = self._trace.emit(tensor.reduce, [self.rows(x, axes)], kind=kind, keepdims=keepdims and is_last)
        return self.view(reduced, views.expanded(self.extents(reduced), axes)) if keepdims and not is_last else reduced

    def product(self, x: Value, right: Any) -> Value:
        view = IndexMap.of(value_of(right).op)
        if view and view.other() is None and right.ndim == 2:  # w.T needs no second view to undo it
            source, (i, j) = view.source(), point_in(self.extents(right.value))
            if self.extents(source) == self.extents(right.value)[::-1] and [*view.index((i, j))] == [j, i]:
                return self._trace.emit(tensor.matmul, [x, source])
        return self._trace.emit(tensor.matmul, [x, value_of(right.mT)])

    def attention(self, operands: Sequence[Value], causal: bool, scale: float | None) -> Value:
        return self._trace.emit(tensor.attention, operands, causal=causal, scale=scale)

    def for_scalars(self) -> Level:
        return _ScalarLevel(self.b, self.sizes)

    def combined(self, kind: str, combine: Combiner, states: Sequence[Value]) -> Sequence[Value]:
        return self._trace.emit_all(f"tensor.{kind}", states, combine=combine)

    def sort(self, x: Value, descending: bool, count: int | None) -> Sequence[Value]:
        return self._trace.emit_all(sort.name, [x], descending=descending, count=count)

    def iota(self, view: View) -> Value:
        return self._trace.emit(iota, [], **attributes_of(self.sizes.resolved_view(view)))

    def gather(self, x: Value, indices: Sequence[Value]) -> Value:
        return self._trace.emit(gather, [x, *indices])

    def scatter(self, x: Value, value: Value, indices: Sequence[Value], combine: str) -> Value:
        return self._trace.emit(scatter, [x, value, *indices], combine=combine)

    def before_write(self, x: Tensor) -> None:
        self.has_written = True
        self.parameters.before_write(x)

    def note_update(self, old: Tensor, new: Tensor) -> None:
        self.parameters.note_update(old, new)

    def assume_if_written(self, fact: Fact) -> bool:
        self.facts.append(fact)
        return fact(self.sizes.values)


def _added_axes(source: Sequence[Expr], view: View) -> tuple[int, ...] | None:
    """Where it has new axes of size 1, if it does nothing else."""
    added, left = [], list(source)
    for axis, size in enumerate(view.shape):
        if left[:1] == [size]:
            del left[0]
        else:
            added.append(axis)
    return tuple(added) if not left and view == views.expanded(source, added) else None


class _ScalarLevel(Level):
    """Inside a combiner, a tensor is one element. Numbers are compiled in."""

    noun = "state in a combiner"

    def stand_in(self, value: Value, unrounded: Value | None = None) -> Tensor:
        return Tensor(value, unrounded)

    def number(self, number: Any, type: ScalarType) -> Value:
        return self.b.constant(Constant(type, bits_in(type, fixed(number))))

    def extents(self, x: Value) -> tuple[Expr, ...]:
        if x.region is not self.b.region:
            raise UsageError(
                "a combiner can use only its own arguments and numbers; make that tensor part of the state"
            )
        return ()

    def map(self, op: str, operands: Sequence[Value], options: tuple[Any, ...]) -> Value:
        for operand in operands:
            self.extents(operand)
        definition, attributes = scalar_call(op, options)
        return self.b.create(definition, operands, attributes).result

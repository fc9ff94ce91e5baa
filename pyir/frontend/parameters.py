"""The arrays of a trace as parameters of its formula: dense, strided, or sharing memory with one that is written.

A strided array is a view of a parameter with one axis, its span. With x = base[:, ::2] of a (3, 8) base:

    %x: tensor<f32, [x_span]>    tensor.view %x, shape=[x_0, x_1], index=[x_step0*i[0] + x_step1*i[1] + x_lead]

Arrays that overlap become views of one span when the first of them is written, so that each sees the write.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from pyir.frontend import arrays, lookalikes, memory
from pyir.frontend.operands import tensor_of
from pyir.frontend.programs import Source
from pyir.frontend.scalars import Scalar
from pyir.frontend.selection import Alias, Selection, copy_of, extents, view_of
from pyir.frontend.trace import Trace
from pyir.frontend.traced import Tensor
from pyir.index import views
from pyir.index.expr import Expr, dense_strides
from pyir.ir import ScalarType, UsageError, Value
from pyir.ops.tensor import TensorType
from pyir.ops.tensor.indexed import assign
from pyir.ops.tensor.shapes import as_size
from pyir.runtime.notices import warn
from pyir.runtime.tensors import is_torch_tensor


class LostUpdateWarning(UserWarning):
    """`x += y` on a whole argument, which writes nothing, gave a tensor that nothing reads or that is written."""


@attrs.frozen(eq=False)
class _Input:
    """`root` holds its elements: it is its parameter, which for a strided one begins `lead` elements before it."""

    name: str
    position: int
    array: Scalar
    root: Tensor
    lead: Expr | None


def _axis_size(axis: int, array: Any) -> Any:
    """Symbolic for one of torch's fake tensors."""
    return array.shape[axis]


def _step(axis: int, array: Any) -> int:
    return abs(memory.strides_of(array)[axis])


class Parameters:
    """`sources` has one for each tensor parameter. `constants` are arrays that follow the arguments in each call."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._derive = trace, trace.recorder.derive
        self._inputs: list[_Input] = []
        self._roots: dict[Value, Tensor] = {}
        self._versions: list[tuple[Any, int]] = []
        self._arguments: dict[Value, str] = {}  # their names, also for what `+=` has made of them
        self._updates: list[Value] = []
        self._renamed: dict[int, Tensor] = {}  # by id: what the name of an argument holds after `+=`
        self._stand_ins: dict[int, Tensor] = {}
        self.sources: list[Source] = []
        self.constants: list[Any] = []
        self.written: set[int] = set()

    def argument(self, position: int) -> Tensor:
        array = self._trace.recorder.arguments[position]
        stand_in = self._add(array.name or "x", position, array)
        self._arguments[stand_in.value], self._stand_ins[id(stand_in)] = array.name or "x", stand_in
        if not memory.is_writable(array.value):
            stand_in.read_only = f"{array.name}, which is read-only or has elements that share memory,"
        return stand_in

    def captured(self, array: Any) -> Tensor:
        """An array that Python has made or found, with the elements that it has now. torch counts its writes."""
        written = [own.array.value for own in self._inputs if own.position in self.written]
        name = "an array from outside"
        arrays.describe(array, name)
        if memory.sharing([array, *written], [0]):
            raise UsageError(f"{name} shares memory with an argument that has been written; pass it as an argument too")
        position = len(self._trace.recorder.arguments) + len(self.constants)
        if is_torch_tensor(array) and not array.is_inference():
            self._versions.append((array, array._version))
        else:
            array = arrays.copy(arrays.dense(array))
        self.constants.append(array)
        stand_in = self._add("array", position, self._trace.recorder.constant(array))
        stand_in.read_only = "an array that the function made with NumPy or torch, or found as it ran,"
        return stand_in

    def _add(self, hint: str, position: int, array: Scalar) -> Tensor:
        element, given = arrays.describe(array.value, hint)
        lookalikes.check_class(array.value, hint)
        name = self._trace.b.kernel.unused_name(re.sub(r"\W+", "_", hint).rstrip("_"))
        pattern = memory.pattern_of(array.value)
        shape = [self._size(name, str(axis), functools.partial(_axis_size, axis), array) for axis in range(len(given))]
        if pattern is None:
            stand_in = root = self._param(name, element, shape, Source(position))
            lead = None
        else:
            root, (lead,) = self._span(name, element, position, [array])
            strides = [
                kind if abs(kind) < 2 else kind // 2 * self._size(name, f"step{i}", functools.partial(_step, i), array)
                for i, kind in enumerate(pattern)
            ]
            stand_in = view_of(root, views.strided(shape, strides, lead))
            stand_in.is_updated_in_place = False
        self._inputs.append(_Input(hint, position, array, root, lead))
        self._trace.shown[stand_in.value] = array.value
        return stand_in

    def _size(self, name: str, what: str, function: Callable[..., int], *operands: Scalar) -> Expr:
        stem = name if name.isascii() and name.isidentifier() else "x"
        return self._trace.sizes.new(f"{stem}_{what}", self._derive(function, *operands))

    def _param(self, name: str, element: ScalarType, shape: Sequence[Expr], source: Source) -> Tensor:
        value = self._trace.param(name, TensorType(element, [*map(as_size, shape)]))
        self._roots[value] = tensor_of(value)
        self.sources.append(source)
        return self._roots[value]

    def _span(self, name: str, element: ScalarType, position: int, given: list[Scalar]) -> tuple[Tensor, list[Expr]]:
        """A parameter that covers all these arrays and is passed as the first, and where in it each begins."""

        def distance(start: int, end: int) -> int:
            return (end - start) // element.nbytes

        derive = self._derive
        start = functools.reduce(functools.partial(derive, min), [derive(memory.aligned_start, x) for x in given])
        end = functools.reduce(functools.partial(derive, max), [derive(memory.end_of, x) for x in given])
        leads = [self._size(name, "lead", distance, start, derive(memory.address_of, x)) for x in given]
        span = self._size(name, "span", distance, start, end)
        return self._param(name, element, [span], Source(position, as_size(leads[0]))), leads

    def before_write(self, x: Tensor) -> None:
        root = x if x.alias is None else x.alias.root
        if self._renamed.pop(id(root), None) is not None:
            self._warn_of(root.value)
        target = next((own for own in self._inputs if own.root is root), None)
        if target is None or target.position in self.written:
            return
        groups = memory.sharing([own.array.value for own in self._inputs], [self._inputs.index(target)])
        members = [self._inputs[place] for group in groups for place, _ in group]
        self.written.update(own.position for own in (target, *members))
        if members:
            self._merge([target, *[own for own in members if own is not target]])

    def _merge(self, members: Sequence[_Input]) -> None:
        """The first is about to be written, and none has been."""
        anchor, element = members[0], members[0].root.value.type.element
        for own in members:
            distance = memory.address_of(own.array.value) - memory.address_of(anchor.array.value)
            if own.root.dtype is not element or distance % element.nbytes or not memory.can_step(own.array.value):
                raise UsageError(
                    f"{anchor.name} is written, and shares memory with {own.name}, whose elements are of another "
                    "dtype or lie between its own; pass a copy of one"
                )
        span, leads = self._span(
            anchor.root.value.name or "x", element, anchor.position, [own.array for own in members]
        )
        for own, lead in zip(members, leads, strict=True):
            shape, param = extents(own.root), own.root.value
            part = views.strided(shape, dense_strides(shape), lead - (own.lead or 0))
            with self._trace.at_start():
                own.root.become(copy_of(span, part))
            param.replace_uses(own.root.value)
            own.root.alias = Alias(span, Selection(part), span.value)

    def note_update(self, old: Tensor, new: Tensor) -> None:
        if old.value in self._arguments:
            self._arguments[new.value] = self._arguments[old.value]
            self._updates.append(new.value)
            if id(old) in self._stand_ins or id(old) in self._renamed:
                self._renamed[id(new)] = new

    def warn_of_lost_updates(self, results: Sequence[Value]) -> None:
        """Whoever updates an argument and never reads it meant to change the caller's array, as NumPy would."""
        returned = set(results)
        for value in self._updates:
            if not value.users and value not in returned:
                self._warn_of(value)

    def _warn_of(self, update: Value) -> None:
        message = (
            f"this update of {self._arguments[update]} is lost, with all later writes: in a jit function `x += y` on a "
            "whole argument only renames x; write `x[...] += y` to change the caller's array"
        )
        warn(LostUpdateWarning, message, update.op.location if update.op else None)

    def finish(self) -> None:
        """Assign each parameter that has been written."""
        if any(array._version != version for array, version in self._versions):
            raise UsageError("torch has changed a tensor in place after the formula used it; use a clone() of it")
        for param, root in self._roots.items():
            if root.alias is None and root.value is not param:
                self._trace.emit_all(assign.name, [param, root.value])

"""How a group's tensors, scalars and sizes become a kernel's parameters, and where an element lies."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import attrs

from pyir.helpers.builder import IRBuilder
from pyir.helpers.rows.group import Group
from pyir.ir import I1, I64, U8, Kernel, PtrType, ScalarType, Value, VectorType
from pyir.ops.tensor import Shape, TensorType

ACCESS_BYTES = 16


@attrs.frozen(eq=False)
class Stage:
    """A generated kernel and how to launch it.

    Each argument is a value of the formula, or a shape that stands for the product of its sizes. `grid` takes
    the product of `rows`. `made` are the arrays that it writes: the group's outputs, or some for a later stage.
    """

    group: Group
    kernel: Kernel
    arguments: list[Value | Shape]
    rows: Shape
    grid: Callable[[int], tuple[int, int, int]]
    description: str
    made: list[Value] = attrs.Factory(lambda self: self.group.outputs, takes_self=True)


def stored_type(element: ScalarType) -> ScalarType:
    return U8 if element is I1 else element


def width_of(value: Value) -> int:
    return value.type.count if isinstance(value.type, VectorType) else 1


class Parameters:
    """Adds parameters to a kernel as they are first asked for."""

    def __init__(self, b: IRBuilder, group: Group) -> None:
        self._b, self._group = b, group
        self.made: dict[Value | Shape, Value] = {}

    def of(self, value: Value, *, noalias: bool = True) -> Value:
        """A pointer to a tensor, or a scalar itself."""
        if value.constant is not None:
            return self._b.constant(value.constant)
        if value not in self.made:
            written = value in self._group.outputs
            name = self._b.kernel.unused_name(value.name or ("out" if written else "in"))
            if isinstance(value.type, TensorType):
                pointer = PtrType(stored_type(value.type.elem))
                self.made[value] = self._b.param(name, pointer, noalias, not written, written, ACCESS_BYTES)
            else:
                self.made[value] = self._b.param(name, value.type)
        return self.made[value]

    def count(self, sizes: Shape, hint: str = "size") -> Value:
        """The product of `sizes`. Row counts are never compiled in, even where they are known."""
        sizes = tuple(size for size in sizes if size != 1)
        if sizes not in self.made:
            self.made[sizes] = self._b.param(self._b.kernel.unused_name(hint), I64)
        return self.made[sizes]

    def row_within(self, frame: Shape, row: Value, axes: Shape) -> Value | None:
        """The row of an array with the axes `frame` that is broadcast to `row` of `axes`; None if it has only one."""
        present = [(size, own != 1) for size, own in zip(axes, frame, strict=True) if size != 1]
        runs = [(kept, tuple(size for size, _ in run)) for kept, run in itertools.groupby(present, lambda p: p[1])]
        index = None
        for position, (kept, sizes) in enumerate(runs):
            if kept:
                inner = tuple(size for _, later in runs[position + 1 :] for size in later)
                coordinate = row // self.count(inner) if inner else row
                coordinate = coordinate % self.count(sizes) if position else coordinate
                index = coordinate if index is None else index * self.count(sizes) + coordinate
        return index

    def load(self, value: Value, index: Value | int, width: int = 1, align: int | None = None) -> Value:
        """`width` elements of a tensor; one is a scalar."""
        b, pointer = self._b, self.of(value)
        element = pointer.type.element
        loaded = b.global_load(pointer, index, element if width == 1 else VectorType(element, width), align=align)
        return self.as_computed(value, loaded)

    def as_computed(self, value: Value, stored: Value) -> Value:
        return self._b.cmp_ne(stored, 0) if value.type.element is I1 else stored

    def store(self, value: Value, index: Value, data: Value, mask: Value | None, align: int | None = None) -> None:
        b, pointer = self._b, self.of(value)
        b.global_store(pointer, index, b.cast(data, pointer.type.element), mask=mask, align=align)

"""The loops of a nest: a frame's axes, split where a reshape divides them, and merged where every access allows it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pyir.index.expr import ZERO, Call, Expr, index
from pyir.passes.tensor.fusion.places import (
    ONE,
    Point,
    Space,
    everywhere,
    indices_in,
    kept,
    magnitude,
    substituted,
)
from pyir.passes.tensor.nest import Axis


class Loops(NamedTuple):
    """`point` has the frame's indices in those of `space`."""

    space: Space
    point: Point

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(Axis(f"i[{axis}]", extent) for axis, extent in enumerate(self.space or (ONE,)))

    def rebuilt(self, space: Space, old: Point) -> Loops:
        return Loops(space, substituted(self.point, old))

    def split(self, axis: int, inner: Expr) -> Loops:
        space = (*self.space[:axis], self.space[axis] // inner, inner, *self.space[axis + 1 :])
        new = everywhere(space).point
        return self.rebuilt(space, (*new[:axis], new[axis] * inner + new[axis + 1], *new[axis + 2 :]))

    def joined(self, axis: int) -> Loops:
        """With the next axis."""
        outer, inner = self.space[axis : axis + 2]
        space = (*self.space[:axis], outer * inner, *self.space[axis + 2 :])
        new = everywhere(space).point
        return self.rebuilt(space, (*new[:axis], new[axis] // inner, new[axis] % inner, *new[axis + 1 :]))

    def reordered(self, axes: list[int]) -> Loops:
        """Those that are left out must have one element."""
        space = tuple(self.space[axis] for axis in axes)
        new = {axis: index(f"i[{place}]", self.space[axis]) for place, axis in enumerate(axes)}
        return self.rebuilt(space, tuple(new.get(axis, ZERO) for axis in range(len(self.space))))


def _calls(expr: Expr) -> Iterator[Call]:
    for atoms, _ in expr.terms:
        for atom in atoms:
            if isinstance(atom, Call):
                yield from _calls(atom.left)
                yield atom


def _divisions(loops: Loops, exprs: Point, free: int) -> Iterator[tuple[int, Expr]]:
    """Each of the first `free` axes that is divided by a factor of its extent, and that factor."""
    point = everywhere(loops.space).point[:free]
    for call in (call for expr in substituted(exprs, loops.point) for call in _calls(expr)):
        if call.operator in ("//", "%") and not indices_in((call.right,)):
            for axis, at in enumerate(point):
                extent = loops.space[axis]
                is_digit = at != ZERO and (line := call.left.split(at)) is not None and line[0].constant in (1, -1)
                if is_digit and extent != call.right and extent % call.right == ZERO:
                    yield axis, call.right


def _stride(expr: Expr, at: Expr) -> Expr | None:
    line = expr.split(at)
    return line[0] if line and not indices_in(line[:1]) else None


def _are_dense(loops: Loops, exprs: Point, axis: int) -> bool:
    """Whether each expression steps over the end of the next axis as it does within it."""
    point = everywhere(loops.space).point
    for expr in substituted(exprs, loops.point):
        outer, inner = _stride(expr, point[axis]), _stride(expr, point[axis + 1])
        if outer is None or inner is None or outer != inner * loops.space[axis + 1]:
            return False
    return True


@kept
def loops_for(space: Space, exprs: Point, *, keeps_last: bool) -> Loops:
    """`exprs` are the offsets and guards of all accesses. The axes go in the order in which the first one has them."""
    loops = Loops(space, everywhere(space).point)
    while division := next(_divisions(loops, exprs, len(loops.space) - keeps_last), None):
        loops = loops.split(*division)

    point, (leading,) = everywhere(loops.space).point, substituted(exprs[:1], loops.point)
    free = [axis for axis in range(len(point) - keeps_last) if loops.space[axis] != ONE]
    strides = {axis: magnitude(_stride(leading, point[axis]) or ZERO) for axis in free}
    if all(_stride(leading, point[axis]) for axis in free):
        free.sort(key=lambda axis: (strides[axis] != 0, -strides[axis]))
    loops = loops.reordered(free + [len(point) - 1] * keeps_last)

    axis = 0
    while axis < len(loops.space) - keeps_last - 1:  # from the outside, as only then do the digits add up again
        if _are_dense(loops, exprs, axis):
            loops = loops.joined(axis)
        else:
            axis += 1
    return loops

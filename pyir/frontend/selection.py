"""Which elements of one tensor make up another: a view, some of whose indices may be data.

`x[:, at, ::2]`, of x with shape (n, 9, 8) and `at` with shape (m,), is

    Selection(View((n, m, 4), (i[0], at0, 2*i[2])), [Lookup(at0, at[None, :, None], 9)])

Reading it is a `tensor.view` or a `tensor.gather`, and writing it a `tensor.scatter`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.frontend.elementwise import astype, where
from pyir.frontend.level import level
from pyir.frontend.operands import converted, mapped, tensor_of
from pyir.frontend.sizes import names_in
from pyir.frontend.traced import Tensor, precise_value, value_of
from pyir.index import views
from pyir.index.expr import Expr, Like, dense_strides, flat, index
from pyir.index.expr_text import point_in
from pyir.index.views import View
from pyir.ir import F64, I1, I64, UsageError, Value
from pyir.ops.checks import checked_index

_OUTSIDE = 2**62


@attrs.frozen
class Lookup:
    """The symbol `name` stands for `indices`, which broadcast to the view's shape and count along `extent`."""

    name: str
    indices: Value
    extent: Expr

    @property
    def symbol(self) -> Expr:
        return index(self.name, self.extent)


@attrs.frozen
class Selection:
    view: View
    lookups: tuple[Lookup, ...] = ()

    def then(self, outer: Selection) -> Selection:
        """`outer`, of what this one selects. This one's lookups must have no axes."""
        return Selection(self.view.then(outer.view), tuple(dict.fromkeys(self.lookups + outer.lookups)))

    def resolved(self) -> View:
        return level().sizes.resolved_view(self.view)

    def read(self, x: Value) -> Value:
        if not self.lookups:
            return level().view(x, self.view)
        found = level().gather(x, self.indices(x))  # it lacks the new axes if every index is a single number
        return level().view(found, views.broadcast(level().extents(found), self.resolved().shape))

    def indices(self, x: Value) -> list[Value]:
        """For each axis of x. A lookup that is one whole axis goes as it is, and is checked by the op."""
        view, resolve = self.resolved(), level().sizes.resolved
        axes = list(zip(view.index, level().extents(x), strict=True))
        plain = {(resolve(own.symbol), resolve(own.extent)): own for own in self.lookups if own.symbol.terms}
        unchecked = [own for own in self.lookups if own not in map(plain.get, axes)]
        found = [plain[axis].indices if axis in plain else self._computed(axis[0], view.shape) for axis in axes]
        if unchecked and found:  # on a GPU, an index outside its view must reach no other element
            inside = functools.reduce(operator.and_, [_is_inside(*_checked(own, view.shape)) for own in unchecked])
            found[0] = value_of(where(inside, astype(tensor_of(found[0]), I64), _OUTSIDE))
        return found

    def _computed(self, expr: Expr, shape: Sequence[Expr]) -> Value:
        regular = expr.replaced({own.name: 0 for own in self.lookups})
        if regular == expr:
            return value_of(iota(shape, expr))
        rest = expr - regular
        known: dict[str, Any] = {own.name: _from_front(*_checked(own, shape)) for own in self.lookups}
        known |= {str(at): iota(shape, at) for at in point_in(shape) if at.symbols & rest.symbols}
        known |= {name: level().sizes.scalars[name] for name in names_in([rest])}
        return value_of(iota(shape, regular) + rest.evaluate(known))


def _checked(lookup: Lookup, shape: Sequence[Expr]) -> tuple[Tensor, Tensor]:
    """Its indices and their extent. The simulator stops at one outside.

    They are broadcast first, as an op that may fault is not repeated for a larger reader, and would be a kernel.
    """
    spread = level().view(lookup.indices, views.broadcast(level().extents(lookup.indices), shape))
    at, extent = astype(tensor_of(spread), I64), iota((), lookup.extent)
    return mapped(checked_index.name, value_of(at), value_of(extent), level().number(True, I1)), extent


def _is_inside(at: Tensor, extent: Tensor) -> Tensor:
    return (at >= -extent) & (at < extent)


def _from_front(at: Tensor, extent: Tensor) -> Tensor:
    return where(at < 0, at + extent, at)


def iota(shape: Sequence[Like], expr: Like) -> Tensor:
    """The values of an expression in `point_in(shape)`."""
    return tensor_of(level().iota(View.of(shape, lambda i: [expr])))


def extents(x: Tensor) -> tuple[Expr, ...]:
    return level().extents(value_of(x))


@attrs.define
class Alias:
    """A tensor that shares `root`'s elements. `seen` is what the root was when the tensor last took them."""

    root: Tensor
    selection: Selection
    seen: Value

    def refresh(self, x: Tensor) -> None:
        if self.seen is not value_of(self.root):
            self.seen = self.root.value
            x.become(tensor_of(self.selection.read(precise_value(self.root))))


def rooted(x: Tensor, selection: Selection) -> tuple[Tensor, Selection]:
    """The same elements, as a selection of the tensor that holds them."""
    return (x, selection) if x.alias is None else rooted(x.alias.root, x.alias.selection.then(selection))


def copy_of(x: Tensor, view: View | Selection) -> Tensor:
    """What NumPy would copy: later writes to either do not reach the other."""
    return tensor_of((view if isinstance(view, Selection) else Selection(view)).read(precise_value(x)))


def view_of(x: Tensor, view: View | Selection, *, read_only: str | None = None) -> Tensor:
    """A tensor that shares x's elements. `read_only` says what it is, if it must not be written."""
    selection = view if isinstance(view, Selection) else Selection(view)
    result = copy_of(x, selection)
    if level().has_aliases:
        root, selection = rooted(x, selection)
        result.alias = Alias(root, selection, root.value)
        result.read_only, result.is_updated_in_place = read_only or x.read_only, True
    return result


def reshape_is_view(x: Tensor, shape: Sequence[Expr], *, only_if_dense: bool = False) -> bool:
    """NumPy's answer. The trace assumes it only if anything is written, as it cannot matter otherwise."""
    if x.alias is None:
        return True
    selection, root = x.alias.selection, extents(x.alias.root)
    view = selection.view

    def is_view(sizes: Mapping[str, int]) -> bool:
        strides = [stride.evaluate(sizes) for stride in dense_strides(root)]
        origin = {**sizes, **{own.name: 0 for own in selection.lookups}, **{f"i[{k}]": 0 for k in range(x.ndim)}}
        points = [origin, *[origin | {f"i[{axis}]": 1} for axis in range(x.ndim)]]
        first, *nexts = (flat([at.evaluate(point) for at in view.index], strides).constant or 0 for point in points)
        own_shape, steps = [own.evaluate(sizes) for own in view.shape], [offset - first for offset in nexts]
        model = np.lib.stride_tricks.as_strided(np.zeros(1, np.int8), own_shape, steps)  # it is never read
        try:
            model.reshape([own.evaluate(sizes) for own in shape], copy=False)
        except ValueError:
            return False
        return model.flags.c_contiguous or not only_if_dense

    return level().assume_if_written(is_view)


def common_shape(tensors: Sequence[Tensor]) -> tuple[Expr, ...]:
    """What they broadcast to. An op on them all finds it, and learns which names are equal."""
    return extents(functools.reduce(operator.or_, [astype(x, I1) for x in tensors])) if tensors else ()


def broadcasting(x: Value, shape: Sequence[Expr], complaint: str) -> View:
    """`complaint` has a place for each of the two shapes."""
    sizes, own = level().sizes, level().extents(x)
    wanted = shape[max(len(shape) - len(own), 0) :]
    source = [want if sizes.value(have) == sizes.value(want) else 1 for have, want in zip(own, wanted, strict=False)]
    if len(own) > len(shape) or not all(map(sizes.unify, own, source)):
        raise UsageError(complaint.format(sizes.text(own), sizes.text(shape)))
    return views.broadcast([*map(sizes.resolved, source)], [*map(sizes.resolved, shape)])


def write(x: Tensor, selection: Selection, value: Any, combine: str = "set") -> None:
    """Put `value` at, or combine it into, the selected elements. All that share them see it."""
    value_of(x)
    if x.read_only:
        raise UsageError(f"{x.read_only} cannot be written; write to a copy() of it")
    level().before_write(x)
    root, selection = rooted(x, selection)
    if combine == "set" and _holds(value, root, selection):  # the end of `x[1:] += y`
        return
    old = precise_value(root)
    new = _fitted(converted(value, old.type.element), selection.view.shape)
    is_whole = not selection.lookups and selection.resolved() == views.whole(level().extents(old))
    if not (is_whole and combine == "set"):
        new = level().scatter(old, new, selection.indices(old), combine)
    root.become(_like(root, new))


def _like(model: Tensor, value: Value) -> Tensor:
    """An f64 value made of numbers alone would pass for an f32."""
    return astype(tensor_of(value), F64) if model.dtype is F64 else tensor_of(value)


def _holds(value: Any, root: Tensor, selection: Selection) -> bool:
    alias = value.alias if isinstance(value, Tensor) else None
    if alias is None or alias.root is not root or alias.selection.lookups != selection.lookups:
        return False
    return alias.selection.resolved() == selection.resolved()


def _fitted(value: Value, shape: Sequence[Expr]) -> Value:
    """NumPy lets a value have more axes than its place, if they are of size 1."""
    own = level().extents(value)
    extra = own[: max(len(own) - len(shape), 0)]
    if extra and all(level().sizes.unify(size, 1) for size in extra):
        value = level().view(value, View.of(own[len(extra) :], lambda i: [*[0] * len(extra), *i]))
    complaint = "a value of shape {} cannot be written to elements of shape {}"
    return level().view(value, broadcasting(value, shape, complaint))


def overwrite(x: Tensor, value: Any) -> None:
    """`x[...] = value`. x then is the value, so that the write is dropped if nothing else reads its root."""
    shape = extents(x)
    new = _like(x, _fitted(converted(value, precise_value(x).type.element), shape))
    write(x, Selection(views.whole(shape)), new)
    if x.alias is not None:
        x.become(new)
        x.alias.seen = value_of(x.alias.root)

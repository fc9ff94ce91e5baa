"""Sums of products over any axes. Each axis has a label, and each pair of tensors becomes one batched `matmul`."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from pyir.frontend.axes import listed, some_axes
from pyir.frontend.catalog import public
from pyir.frontend.elementwise import astype
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, type_or_number
from pyir.frontend.products import matmul, vecdot
from pyir.frontend.promotion import result_type
from pyir.frontend.reductions import sum as total
from pyir.frontend.scalars import fixed
from pyir.frontend.selection import extents
from pyir.frontend.shaping import diagonal, reshape, squeeze, transpose
from pyir.frontend.traced import Tensor
from pyir.index.expr import Expr
from pyir.ir import F64, UsageError
from pyir.ir.types import whole_number

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Labelled(NamedTuple):
    tensor: Tensor
    labels: Sequence[Hashable]

    def arranged(self, *groups: Sequence[Hashable]) -> Tensor:
        """With one axis for each group of labels."""
        moved = transpose(self.tensor, [self.labels.index(label) for group in groups for label in group])
        return reshape(moved, [math.prod(self.sizes(group)) for group in groups])

    def sizes(self, labels: Sequence[Hashable]) -> list[Any]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def only(self, kept: Collection[Hashable]) -> _Labelled:
        """Summed over its other labels."""
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        if not axes:
            return self
        sums = total(self.tensor, axes)
        is_widened = not self.tensor.dtype.is_float
        labels = [label for label in self.labels if label in kept]
        return _Labelled(astype(sums, self.tensor.dtype) if is_widened else sums, labels)


def _contracted(a: _Labelled, b: _Labelled, kept: Collection[Hashable]) -> _Labelled:
    a, b = a.only({*kept, *b.labels}), b.only({*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = ([label for label in shared if (label in kept) == wanted] for wanted in (True, False))
    rows, columns = ([label for label in own.labels if label not in shared] for own in (a, b))
    each = [[label] for label in batch]
    left, right = a.arranged(*each, rows, summed), b.arranged(*each, columns, summed)
    if summed and not rows and not columns:
        product = vecdot(left, right)
    else:
        product = matmul(left, right.mT) if summed else left * right.mT
    return _Labelled(reshape(product, [*a.sizes([*batch, *rows]), *b.sizes(columns)]), [*batch, *rows, *columns])


@public()
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """Summed over pairs of axes: two lists of them, or the last so many of a with the first of b."""
    left, right, sizes = as_tensor(a), as_tensor(b), level().sizes
    if not isinstance(axes, tuple | list):
        count = whole_number(fixed(axes), "the count of axes", 0, min(left.ndim, right.ndim))
        axes = range(left.ndim - count, left.ndim), range(count)
    if len(axes) != 2 or len(listed(axes[0])) != len(listed(axes[1])):
        raise UsageError(f"axes must be a count, or equally many axes of each tensor, got {axes!r:.80}")
    pairs = dict(zip(some_axes(right.ndim, listed(axes[1])), some_axes(left.ndim, listed(axes[0])), strict=True))
    if not all(sizes.unify(extents(right)[own], extents(left)[other]) for own, other in pairs.items()):
        shapes = f"{sizes.text(extents(left))} and {sizes.text(extents(right))}"
        raise UsageError(f"a product sums over axes of one length, but got the shapes {shapes}")
    labels = range(left.ndim), [pairs.get(axis, left.ndim + axis) for axis in range(right.ndim)]
    return _contracted(_Labelled(left, labels[0]), _Labelled(right, labels[1]), {*labels[0]} ^ {*labels[1]}).tensor


@public()
def dot(a: Any, b: Any) -> Tensor:
    """Summed over the last axis of a and the last but one of b, or its only one."""
    left, right = as_tensor(a), as_tensor(b)
    if not left.ndim or not right.ndim:
        return left * right
    return matmul(left, right) if right.ndim <= 2 else tensordot(left, right, (-1, -2))


@public()
def inner(a: Any, b: Any) -> Tensor:
    """Summed over the last axis of both."""
    left, right = as_tensor(a), as_tensor(b)
    return tensordot(left, right, (-1, -1) if left.ndim and right.ndim else 0)


def _labels(term: str, ndim: int | None, dots: int = 0) -> list[Hashable]:
    """The axes that `...` stands for count back from -1. A result, which has no `ndim`, has `dots` of them."""
    if (parts := _TERM.fullmatch(term)) is None:
        raise UsageError(f"einsum's subscripts are letters, with one '...' at most, got {term!r:.80}")
    before, ellipsis, after = parts.groups()
    dots = dots if ndim is None else ndim - len(before + after)
    if dots < 0 or (dots and not ellipsis):
        what = f"the result, which needs '...' for {dots} axes" if ndim is None else f"a tensor with {ndim} axes"
        raise UsageError(f"the subscripts {term!r:.80} do not fit {what}")
    return [*before, *range(-dots, 0), *after]


def _result_labels(term: str | None, operands: Sequence[_Labelled]) -> list[Hashable]:
    counts = Counter(label for own in operands for label in own.labels)
    if term is None:
        term = "..." + "".join(sorted(x for x, count in counts.items() if count == 1 and isinstance(x, str)))
    labels = _labels(term, None, sum(isinstance(label, int) for label in counts))
    if len(set(labels)) < len(labels) or not counts.keys() >= set(labels):
        raise UsageError(f"the result's subscripts must be among the operands', each once, got {term!r:.80}")
    return labels


def _without_repeats(own: _Labelled) -> _Labelled:
    tensor, labels = own.tensor, list(own.labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        if not level().sizes.unify(extents(tensor)[first], extents(tensor)[second]):
            raise UsageError(f"the axes {repeated[0]!r} of one tensor must have one length")
        tensor = diagonal(tensor, 0, first, second)
        labels = [*[label for axis, label in enumerate(labels) if axis not in (first, second)], repeated[0]]
    return _Labelled(tensor, labels)


def _without_broadcasts(operands: Sequence[_Labelled]) -> list[_Labelled]:
    """A tensor loses each axis of 1 that is longer in another."""
    sizes, lengths = level().sizes, dict[Hashable, Expr]()
    for own in operands:
        for label, extent in zip(own.labels, extents(own.tensor), strict=True):
            if label not in lengths or sizes.value(lengths[label]) == 1:
                lengths[label] = extent
    fitted = []
    for own in operands:
        shape = extents(own.tensor)
        ones = [axis for axis, label in enumerate(own.labels) if not sizes.unify(shape[axis], lengths[label])]
        for axis in (axis for axis in ones if not sizes.unify(shape[axis], 1)):
            both = f"{sizes.value(shape[axis])} and {sizes.value(lengths[own.labels[axis]])}"
            name = own.labels[axis] if isinstance(own.labels[axis], str) else "..."
            raise UsageError(f"the axes {name!r} have the lengths {both}")
        labels = [label for axis, label in enumerate(own.labels) if axis not in ones]
        fitted.append(_Labelled(squeeze(own.tensor, tuple(ones)), labels))
    return fitted


@public()
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Tensor:
    """Sums of products, by Einstein's notation. It goes from left to right, whatever `optimize` says."""
    if not isinstance(text := fixed(subscripts), str):
        raise UsageError(f"einsum's subscripts must be a string such as 'ij,jk->ik', got {text!r:.80}")
    terms, arrow, result = text.replace(" ", "").partition("->")
    if terms.count(",") + 1 != len(operands):
        raise UsageError(f"the subscripts {text!r:.80} name {terms.count(',') + 1} tensors, got {len(operands)}")
    tensors = [*map(as_tensor, operands)]
    if len({x.dtype for x in tensors}) > 1 and (common := result_type(map(type_or_number, tensors))) is not F64:
        tensors = [x if x.dtype is common else astype(x, common) for x in tensors]
    labelled = [_Labelled(x, _labels(term, x.ndim)) for x, term in zip(tensors, terms.split(","), strict=True)]
    wanted = _result_labels(result if arrow else None, labelled)
    product, *rest = _without_broadcasts([*map(_without_repeats, labelled)])
    for place, own in enumerate(rest):
        product = _contracted(
            product, own, {*wanted, *[label for later in rest[place + 1 :] for label in later.labels]}
        )
    return product.only(wanted).arranged(*[[label] for label in wanted])

"""Matrix products, and the ops on windows: convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import torch

from pyir.frontend.torch.array import Array, widened
from pyir.frontend.torch.sizes import Shape, Unsupported
from pyir.frontend.torch.table import Call, lowers
from pyir.index import views
from pyir.index.expr import Expr, Like, dense_strides
from pyir.index.views import View
from pyir.ir import I1, I64
from pyir.ops.tensor import products


def _sums(a: Array, b: Array) -> Array:
    """a · bᵀ, unrounded."""
    b = b.broadcast([*b.shape[:-1], a.shape[-1]])
    if a.shape[-1] == 0:
        return a.draft.operand(0, widened(a.type))
    if products.sum_type(a.type, b.type) is not None:
        batch = [own if size == 1 else size for own, size in zip(b.shape[:-2], a.shape[-b.ndim : -2], strict=True)]
        return a.draft.emit(products.matmul, a, b.broadcast([*batch, *b.shape[-2:]]))
    if a.type is I1:
        raise Unsupported("it multiplies bools")
    return (a.reshape(*a.shape[:-1], 1, a.shape[-1]) * b.reshape(*b.shape[:-2], 1, *b.shape[-2:])).reduce("sum")


@lowers("mm bmm _int_mm")
def _(call: Call, a: Array, b: Array, out_dtype: Any = None) -> Array:
    return _sums(a, b.move(-1, -2)).to(call.type)


@lowers("addmm baddbmm")
def _(call: Call, bias: Array, a: Array, b: Array, *out_dtype: Any, beta: Any = 1, alpha: Any = 1) -> Array:
    sums = _sums(a, b.move(-1, -2))
    sums = sums if alpha == 1 else sums * alpha
    return (sums if beta == 0 else sums + (bias if beta == 1 else bias.to(sums.type) * beta)).to(call.type)


@attrs.frozen
class Windows:
    """Along each of the last axes: how many there are, and where they lie."""

    counts: Shape
    widths: Shape
    steps: Shape
    padding: Shape
    dilation: Shape

    @staticmethod
    def of(call: Call, rank: int, *settings: Sequence[Any] | int) -> Windows:
        """torch takes one number for all axes."""
        lists = [[own] if isinstance(own, int) else own for own in settings]
        return Windows(call.shape[-rank:], *[tuple(map(call.size, [*own] * (rank // len(own)))) for own in lists])

    def index(self, at: Sequence[Expr]) -> list[Expr]:
        """Of the source, from that of a window and that of an element in it."""
        rank = len(self.counts)
        axes = zip(at[:rank], at[rank:], self.steps, self.dilation, self.padding, strict=True)
        return [window * step + inner * gap - padding for window, inner, step, gap, padding in axes]

    def over(self, x: Array, other: Any) -> Array:
        """Of shape (..., *counts, *widths)."""
        outer = x.ndim - len(self.counts)
        seen = View.of([*x.shape[:outer], *self.counts, *self.widths], lambda at: at[:outer] + self.index(at[outer:]))
        pairs = zip(seen.index[outer:], x.shape[outer:], strict=True)
        return x.view(seen, None if all(at.is_within(size) for at, size in pairs) else other)

    def rows(self, x: Array, other: Any) -> Array:
        """Each window as a row."""
        return self.over(x, other).reshape(*x.shape[: -len(self.counts)], *self.counts, math.prod(self.widths))


def _spread(x: Array, steps: Shape) -> Array:
    """With `step - 1` zeros between neighbours, on each of the last axes."""
    outer = x.ndim - len(steps)
    pairs = [*zip(x.shape[outer:], steps, strict=True)]
    paired = [*x.shape[:outer], *[size for pair in pairs for size in pair]]
    each_alone = x.reshape(*x.shape[:outer], *[own for size, _ in pairs for own in (size, 1)])
    padded = each_alone.view(views.whole(paired), other=0)
    return padded.reshape(*x.shape[:outer], *[size * step for size, step in pairs])


@lowers("convolution")
def _(call: Call, x: Array, weight: Array, bias: Array | None, *settings: Any) -> Array:
    """For each group, a product of the windows and the filters."""
    steps, padding, dilation, is_transposed, _, groups = settings
    rank, batch, groups = weight.ndim - 2, x.shape[0], call.size(groups)
    windows = Windows.of(call, rank, call.fakes[1].shape[2:], steps, padding, dilation)
    inputs, outputs = Expr.of(x.shape[1]) // groups, Expr.of(call.shape[1]) // groups
    if is_transposed:  # each window runs backwards, over an input with gaps
        x = _spread(x, windows.steps)
        backwards = [tuple(-own for own in setting) for setting in (windows.padding, windows.dilation)]
        windows = Windows(windows.counts, windows.widths, (1,) * rank, *backwards)
        weight = weight.reshape(groups, inputs, outputs, math.prod(windows.widths)).move(1, 2)
    places: Like = math.prod(windows.counts)
    depth = inputs * math.prod(windows.widths)
    patches = windows.over(x, 0).reshape(batch, groups, inputs, places, math.prod(windows.widths))
    patches = patches.permute([1, 0, 3, 2, 4]).reshape(groups, batch * places, depth)
    sums = _sums(patches, weight.reshape(groups, outputs, depth)).broadcast([groups, batch * places, outputs])
    sums = sums if bias is None else sums + bias.reshape(groups, 1, outputs)
    return sums.to(call.type).reshape(groups, batch, places, outputs).permute([1, 0, 3, 2]).reshape(*call.shape)


def convolution_gradients(grad: Any, x: Any, weight: Any, bias_shape: Any, *settings: Any) -> tuple[Any, Any, Any]:
    """The decomposition of `convolution_backward`, on torch's tensors. Two of the three are convolutions again."""
    *lists, is_transposed, _, groups, wanted = settings
    rank, convolve = weight.ndim - 2, torch.ops.aten.convolution
    steps, padding, dilation = ([*own] * (rank // len(own)) for own in lists)

    def cropped(result: Any, like: Any) -> Any:
        return result[(..., *map(slice, like.shape[2:]))]

    of_x = of_weight = None
    if wanted[0]:
        axes = zip(x.shape[2:], weight.shape[2:], steps, padding, dilation, strict=True)
        unread = [0 if is_transposed else (n + 2 * pad - gap * (k - 1) - 1) % step for n, k, step, pad, gap in axes]
        of_x = cropped(convolve(grad, weight, None, steps, padding, dilation, not is_transposed, unread, groups), x)
    if wanted[1]:  # the batch takes the place of the channels, and the windows that of the filter
        image, windows = (grad, x) if is_transposed else (x, grad)
        image = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        sums = convolve(image, windows.transpose(0, 1), None, dilation, padding, steps, False, [0] * rank, groups)
        of_weight = cropped(sums.transpose(0, 1), weight)
    return of_x, of_weight, grad.sum([0, *range(2, grad.ndim)]) if wanted[2] else None


def _max_pool(
    rank: int,
    call: Call,
    x: Array,
    widths: Any,
    steps: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil: bool = False,
) -> tuple[Array, Array]:
    if not x.type.is_float:
        raise Unsupported("it pools integers")
    windows = Windows.of(call, rank, widths, steps or widths, padding, dilation)
    rows = windows.rows(x.to(widened(x.type)), -math.inf)
    largest, plane = rows.reduce("max", keepdims=True), x.shape[-rank:]
    offsets = call.draft.iota(plane, lambda at: sum(map(Expr.__mul__, at, dense_strides(plane))))
    offsets = windows.rows(offsets, -1)
    first = (rows.eq(largest) & (offsets >= 0)).where(offsets, math.prod(plane)).reduce("min")
    last_nan = rows.ne(rows).where(offsets, -1).reduce("max")
    return largest.reshape(*call.shape), (last_nan < 0).where(first, last_nan)


def _average_pool(
    rank: int,
    call: Call,
    x: Array,
    widths: Any,
    steps: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Array:
    windows = Windows.of(call, rank, widths, steps or widths, padding, 1)
    sums = windows.rows(x.to(widened(x.type)), 0).reduce("sum")
    return sums / (_counts(call, windows, x.shape[-rank:], counts_padding) if divisor is None else divisor)


def _counts(call: Call, windows: Windows, plane: Shape, counts_padding: bool) -> Array:
    """How many elements each window averages."""
    counted = call.operand(1, I64).broadcast(
        size + 2 * width * counts_padding for size, width in zip(plane, windows.padding, strict=True)
    )
    windows = attrs.evolve(windows, padding=(0,) * len(plane)) if counts_padding else windows
    return windows.rows(counted, 0).reduce("sum")


def _average_pool_gradient(rank: int, call: Call, grad: Array, x: Array, *settings: Any) -> Array:
    """Each element sums its share of the windows that hold it, as a transposed convolution would."""
    widths, steps, padding, _, counts_padding, divisor = settings
    plane = call.shape[-rank:]
    windows = attrs.evolve(Windows.of(call, rank, widths, steps or widths, padding, 1), counts=grad.shape[-rank:])
    shares = grad.to(widened(grad.type)) / (divisor or _counts(call, windows, plane, counts_padding))
    backwards = Windows(plane, windows.widths, (1,) * rank, tuple(-own for own in windows.padding), (-1,) * rank)
    return backwards.rows(_spread(shares, windows.steps), 0).reduce("sum")


def adaptive_average_gradient(grad: Any, x: Any) -> Any:
    """The decomposition of `_adaptive_avg_pool2d_backward`, on torch's tensors, axis by axis."""
    grad = grad.to(torch.promote_types(grad.dtype, torch.float32))
    for size in x.shape[-2:]:
        grad = grad.mT
        count, at = grad.shape[-1], torch.arange(size, device=grad.device)[:, None]
        windows = at * count // size + torch.arange((count + size - 1) // size + 1, device=grad.device)
        starts, ends = windows * size // count, ((windows + 1) * size + count - 1) // count
        shares = grad[..., windows.clamp(max=count - 1)] / (ends - starts)
        grad = torch.where(starts <= at, shares, 0).sum(-1)
    return grad.to(x.dtype)


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    lowers(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    lowers(f"avg_pool{_rank}d_backward")(functools.partial(_average_pool_gradient, _rank))

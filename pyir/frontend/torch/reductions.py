"""Reductions, scans and sorts. A view brings their axes to the end, where the formula's ops work."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from pyir.frontend.torch.array import Array, widened
from pyir.frontend.torch.table import Call, lowers
from pyir.index import views
from pyir.index.expr import Like
from pyir.ir import I1, I32, I64, Value
from pyir.ops.tensor import rows

Axes = int | Sequence[int] | None


def _as_rows(x: Array, dim: Axes) -> Array:
    """With these axes as its one last axis. None, or an empty list, names them all."""
    named = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    axes = sorted(axis % x.ndim for axis in named) if x.ndim else []
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length: Like = math.prod(x.shape[axis] for axis in axes)
    return x.permute(kept + axes).reshape(*[x.shape[axis] for axis in kept], length)


def _reduced(call: Call, x: Array, kind: str, dim: Axes) -> Array:
    x = _as_rows(x.to(I32 if x.type is I1 else widened(x.type)), dim)
    if x.shape[-1] == 0:
        return call.operand(kind == "prod", x.type)
    return x.reduce(kind).reshape(*call.shape)


def _accumulation(kind: str, call: Call, x: Array, dim: Axes = None, keepdim: bool = False, **options: Any) -> Array:
    return _reduced(call, x.to(call.type), kind, dim)


def _selection(kind: str, call: Call, x: Array, dim: Axes = None, keepdim: bool = False, **options: Any) -> Array:
    return _reduced(call, x.rounded, kind, dim)


def _with_index(kind: str, call: Call, x: Array, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Array):
        return None
    value = _selection(kind, call, x, dim)
    return value if dim is None else (value, _selection(f"arg{kind}", call, x, dim))


for _kind in ("sum", "prod"):
    lowers(f"{_kind} prims::{_kind}")(functools.partial(_accumulation, _kind))
for _kind in ("max", "min"):
    lowers(f"a{_kind} prims::a{_kind}")(functools.partial(_selection, _kind))
    lowers(f"arg{_kind}")(functools.partial(_selection, f"arg{_kind}"))
    lowers(_kind)(functools.partial(_with_index, _kind))


def _mean_of_rows(x: Array) -> Array:
    return x.reduce("sum", keepdims=True) / x.shape[-1]


@lowers("mean")
def _(call: Call, x: Array, dim: Axes = None, keepdim: bool = False, **options: Any) -> Array:
    return _mean_of_rows(_as_rows(x.to(widened(call.type)), dim)).reshape(*call.shape)


@lowers("prims::var")
def _(call: Call, x: Array, dims: Axes, correction: Any = 1, **options: Any) -> Array:
    x = _as_rows(x.to(widened(call.type)), dims)
    distance = x - _mean_of_rows(x)
    freedom = (x.like(x.shape[-1]) - (1 if correction is None else correction)).maximum(0)
    return ((distance * distance).reduce("sum") / freedom).reshape(*call.shape)


def _scanned(combine: Callable[..., Sequence[Array]], *states: Array) -> list[Array]:
    """`combine` gets the earlier state's parts, then the later one's."""
    draft = states[0].draft

    def body(*values: Value) -> list[Value]:
        with draft.in_region():
            return [part.value for part in combine(*[Array(draft, value) for value in values])]

    results = draft.b.op(rows.scan.name, *[state.value for state in states], combine=body)
    return [Array(draft, value) for value in (results if len(states) > 1 else [results])]


def _restored(call: Call, x: Array, dim: int) -> Array:
    """Its last axis back at `dim`."""
    return x.move(-1, dim).reshape(*call.shape)


def _cumulative(combine: Callable[[Array, Array], Array], call: Call, x: Array, dim: int, **options: Any) -> Array:
    (totals,) = _scanned(lambda a, b: [combine(a, b)], _as_rows(x.to(call.type).to(widened(call.type)), dim))
    return _restored(call, totals, dim)


def _log_of_sum(a: Array, b: Array) -> Array:
    high, low = a.maximum(b), a.minimum(b)
    return (abs(high) < math.inf).where((low - high).map("math.exp").map("math.log1p") + high, high)


lowers("cumsum")(functools.partial(_cumulative, Array.__add__))
lowers("cumprod")(functools.partial(_cumulative, Array.__mul__))
lowers("logcumsumexp")(functools.partial(_cumulative, _log_of_sum))


def _running(replaces: Callable[[Array, Array], Array], call: Call, x: Array, dim: int) -> list[Array]:
    def combine(old: Array, old_at: Array, new: Array, new_at: Array) -> list[Array]:
        wins = replaces(new, old) | new.ne(new)
        return [wins.where(new, old), wins.where(new_at, old_at)]

    x = _as_rows(x.to(I64 if x.type is I1 else widened(x.type)), dim)
    at = call.draft.iota(x.shape, lambda at: at[-1])
    return [_restored(call, part, dim) for part in _scanned(combine, x, at)]


lowers("cummax")(functools.partial(_running, Array.__ge__))
lowers("cummin")(functools.partial(_running, Array.__le__))


@lowers("sort")
def _sort(call: Call, x: Array, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Array]:
    x = _as_rows(x.to(I32) if x.type is I1 else x, dim)
    kept = call.shape[dim] if call.shape else 1
    count = kept if isinstance(kept, int) and kept != x.shape[-1] else None
    op = call.draft.b.create(rows.sort, [x.value], {"descending": bool(descending), "count": count})
    parts = [Array(call.draft, value) for value in op.results]
    return [_restored(call, part.view(views.sliced(part.shape, x.ndim - 1, 0, kept)), dim) for part in parts]


@lowers("topk")
def _(call: Call, x: Array, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Array]:
    return _sort(call, x, dim, largest)

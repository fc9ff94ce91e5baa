"""Matrix products and attention. Both give their sums unrounded, and a `tensor.map` after them rounds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyir.ir import BF16, F16, F32, I1, I8, I32, DeduceError, ScalarType
from pyir.ir.constant import Array
from pyir.ops.tensor.ops import GROUP, TENSOR, define
from pyir.ops.tensor.shapes import Shape, ShapeError, Size, TensorType, broadcast, known, shape_text
from pyir.registry import Arg, Attr

MOST_DEPTH = 256
_FLOATS = (F16, BF16, F32)


def sum_type(a: ScalarType, b: ScalarType) -> ScalarType | None:
    """What `tensor.matmul` sums such factors in, if it takes them."""
    if (a is b and a in _FLOATS) or (a.is_storage_only and b.is_storage_only):
        return F32
    return I32 if a is b is I8 else None


@define(
    "tensor.matmul",
    args=[
        Arg("a", "Of shape (..., M, K), or (K,)", TENSOR),
        Arg("b", "Of shape (..., N, K). The axes before the last two broadcast with a's", TENSOR),
    ],
    attrs=[GROUP],
    pure=True,
)
def matmul(a: TensorType, b: TensorType, *, group: int | None) -> TensorType:
    """a · bᵀ. Factors of f16, bf16, f32 or fp8 are summed and given in f32, and those of i8 in i32, which wraps."""
    if (sums := sum_type(a.elem, b.elem)) is None:
        raise DeduceError(f"both operands must be f16, bf16, f32, fp8 or i8, and alike, got {a.elem} and {b.elem}")
    if not a.shape or len(b.shape) < 2:
        raise DeduceError(f"a needs an axis and b needs two, got {len(a.shape)} and {len(b.shape)}")
    _require_equal(a.shape[-1], b.shape[-1], "a and b need rows of one length", a.shape, b.shape)
    return TensorType(sums, (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], b.shape[-2]))


@matmul.evaluate
def _(sim: Any, a: Array, b: Array, *, group: int | None) -> Array:
    wide, sums = (np.int64, np.int32) if a.dtype == np.int8 else (np.float64, np.float32)
    return np.asarray(a.astype(wide) @ b.astype(wide).swapaxes(-1, -2)).astype(sums)


@define(
    "tensor.attention",
    args=[
        Arg("q", f"(batch, heads, queries, depth) of f16, bf16 or f32. A depth is a number up to {MOST_DEPTH}", TENSOR),
        Arg("k", "(batch, shared heads, keys, depth). Each head serves a run of q's", TENSOR),
        Arg("v", "As k, but its depth may differ", TENSOR),
        Arg("mask", "It broadcasts to the scores: bools, where True attends, or floats to add", TENSOR, optional=True),
    ],
    attrs=[
        Attr("causal", bool, False, "A query sees no later key. The last query is aligned with the last key"),
        Attr("scale", float, None, "By default 1 / √depth"),
        GROUP,
    ],
    pure=True,
)
def attention(
    q: TensorType,
    k: TensorType,
    v: TensorType,
    mask: TensorType | None,
    *,
    causal: bool,
    scale: float | None,
    group: int | None,
) -> TensorType:
    """softmax(q · kᵀ * scale + mask) · v, given in f32. A query that attends to nothing gives zeros."""
    if not q.elem is k.elem is v.elem or q.elem not in _FLOATS:
        raise DeduceError(f"q, k and v must all be f16, all bf16 or all f32, got {q.elem}, {k.elem} and {v.elem}")
    if scale is not None and not abs(scale) < 2.0**127:
        raise DeduceError(f"scale must be a finite number, got {scale}")
    _check_shapes(q.shape, k.shape, v.shape)
    if mask is not None:
        _check_mask(mask, (*q.shape[:3], k.shape[2]))
    return TensorType(F32, (*q.shape[:3], v.shape[3]))


def scale_of(scale: float | None, depth: Size) -> float:
    return 1 / math.sqrt(int(depth)) if scale is None else scale


@attention.evaluate
def _(
    sim: Any, q: Array, k: Array, v: Array, mask: Array | None, *, causal: bool, scale: float | None, group: int | None
) -> Array:
    (_, heads, queries, depth), (_, shared_heads, keys, _) = q.shape, k.shape
    k, v = (np.repeat(x.astype(np.float64), heads // max(shared_heads, 1), axis=1) for x in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) * scale_of(scale, depth)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float64)
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=3, keepdims=True, initial=np.finfo(np.float64).min))
    total = weights.sum(axis=3, keepdims=True)
    return np.asarray(weights @ v / np.where(total == 0, 1, total)).astype(np.float32)


def _require_equal(first: Size, second: Size, rule: str, *shapes: Shape) -> None:
    if first != second:
        raise ShapeError(f"{rule}; got the shapes {_listed(shapes)}", first, second)


def _listed(shapes: tuple[Shape, ...]) -> str:
    return f"{', '.join(map(shape_text, shapes[:-1]))} and {shape_text(shapes[-1])}"


def _check_shapes(q: Shape, k: Shape, v: Shape) -> None:
    got = f"got the shapes {_listed((q, k, v))}"
    if not len(q) == len(k) == len(v) == 4:
        raise DeduceError(f"q, k and v must be (batch, heads, length, depth); {got}")
    for axis in (0, 1, 2):
        _require_equal(k[axis], v[axis], "k and v must have the same batch, heads and length", q, k, v)
    for axis in (0, 3):
        _require_equal(q[axis], k[axis], "q and k must have the same batch and depth", q, k, v)
    if q[1] != k[1] and k[1] != 1:
        heads, shared_heads = known(q[1], "the count of q's heads"), known(k[1], "the count of k's heads")
        if heads and (not shared_heads or heads % shared_heads):
            raise DeduceError(f"the heads of q must be a multiple of those of k and v; {got}")
    if not 1 <= known(q[3], "a depth") <= MOST_DEPTH or known(v[3], "a depth") > MOST_DEPTH:
        raise DeduceError(f"a depth must be from 1 to {MOST_DEPTH}; {got}")


def _check_mask(mask: TensorType, scores: Shape) -> None:
    if mask.elem is not I1 and not mask.elem.is_float:
        raise DeduceError(f"mask must be of bools, where True attends, or of floats, which are added; got {mask.elem}")
    rule = f"mask must broadcast to (batch, heads, queries, keys), which is {shape_text(scores)}"
    if len(mask.shape) > len(scores):
        raise DeduceError(f"{rule}; got {shape_text(mask.shape)}")
    for own, size in zip(mask.shape[::-1], scores[::-1], strict=False):
        if own not in (1, size):
            raise ShapeError(f"{rule}; got {shape_text(mask.shape)}", own, size)

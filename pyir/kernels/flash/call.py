"""Attention's front door: arrays in, an array out."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from collections.abc import Callable, Hashable
from typing import Any

import attrs
import numpy as np

from pyir.frontend import arrays
from pyir.frontend.caches import keep
from pyir.frontend.routine import Place
from pyir.ir import BF16, F16, F32, I1, ScalarType, UsageError
from pyir.kernels.flash.blocks import Blocks, default_blocks
from pyir.kernels.flash.program import attend, merge
from pyir.runtime.tensors import address_of, is_torch_tensor, outside_torch_compile, require_eager
from pyir.targets import Target

_MOST_DEPTH = 256
_DEPTH_STEP = 16
_MOST_PACKED_QUERIES = 32
_LEAST_FOLDED_SCALE = 2.0**-100  # well clear of the subnormals, which a target may take for zero
_PLANS_KEPT = 1024
_plans: dict[Hashable, _Plan] = {}


@outside_torch_compile
def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    mask: Any = None,
    *,
    device: str | None = None,
    target: str | Target | None = None,
    blocks: Blocks | None = None,
) -> Any:
    """softmax(q · kᵀ * scale + mask) · v for f16 or bf16 arrays of (batch, heads, length, depth), NumPy or torch.

    k and v may have fewer heads, each serving a run of q's. `causal` aligns the last query with the last key.
    `scale` is 1 / √depth by default. `mask` broadcasts to the scores, and is boolean (True attends) or added.
    A query that attends to nothing gives zeros.
    """
    given = [q, k, v] if mask is None else [q, k, v, mask]
    require_eager(given)
    if not isinstance(causal, bool | np.bool_):
        raise UsageError(f"causal must be True or False, got {causal!r:.80}; a mask goes as mask=")
    try:
        key: Hashable = (
            causal,
            scale,
            device,
            target,
            blocks,
            *map(arrays.kind_of, given),
            *map(arrays.steps_of, given),
        )
        plan = _plans.get(key)
    except (AttributeError, TypeError, RuntimeError):  # no array, or not hashable: the long way knows what to say
        key = plan = None
    if plan is None:
        plan = _Plan.of(q, k, v, bool(causal), scale, mask, Place.of(given, device, target), blocks)
        if key is not None:
            keep(_plans, key, plan, _PLANS_KEPT)
    return plan.run(q, k, v, mask, arrays.model_of(given))


@attrs.frozen
class _Plan:
    """What the shapes and options of a call decide. `rows` are the batch, heads and rows that the kernels see."""

    dtype: ScalarType
    shape: tuple[int, ...]
    rows: tuple[int, int, int]
    splits: int
    attend: Callable[..., None]
    merge: Callable[..., None]

    @staticmethod
    def of(
        q: Any, k: Any, v: Any, causal: bool, scale: float | None, mask: Any, place: Place, blocks: Blocks | None
    ) -> _Plan:
        dtype = _check_arrays(q, k, v)
        if not isinstance(blocks, Blocks | None):
            raise UsageError(f"blocks must be a Blocks, got {blocks!r:.80}")
        (batch, heads, length, depth), (_, shared_heads, keys, value_depth) = q.shape, v.shape
        scale, shape, rows = _checked_scale(scale, depth), (batch, heads, length, value_depth), length
        is_added = mask is not None and _check_mask(mask, (batch, heads, length, keys)) is not I1
        causal = causal and length > 1

        # A few queries would leave most of a tile empty, so the heads that share keys become its rows.
        by_query = [q] if mask is None else [q, _broadcast(mask, (batch, heads, length, keys))]
        is_packed = heads > shared_heads and length <= _MOST_PACKED_QUERIES and all(map(_heads_adjoin, by_query))
        if is_packed:
            heads, rows = shared_heads, heads // shared_heads * length
        DK, DV = (-(-size // _DEPTH_STEP) * _DEPTH_STEP for size in (depth, value_depth))
        if blocks is None:
            sizes = {"heads": max(batch * heads, 1), "queries": max(rows, 1), "keys": keys, "depth": max(DK, DV)}
            blocks = default_blocks(place.target, **sizes)

        # Every loop is bounded by an array's size, so the simulator needs no limit.
        shared: dict[str, Any] = {"device": place.device, "target": place.target, "max_steps": sys.maxsize, "DV": DV}
        shared["scales_first"] = is_added or scale < _LEAST_FOLDED_SCALE
        first = functools.partial(
            attend,
            scale=scale,
            length=length,
            grid=(-(-rows // blocks.queries) * blocks.splits, heads, batch),
            waves=blocks.waves,
            BM=blocks.queries,
            BN=blocks.keys,
            DK=DK,
            stages=blocks.stages,
            causal=causal,
            is_packed=is_packed and causal,
            **shared,
        )
        splits = 1 << (blocks.splits - 1).bit_length()
        second = functools.partial(merge, grid=(rows, heads, batch), SPLITS=splits, **shared)
        return _Plan(dtype, shape, (batch, heads, rows), blocks.splits, first, second)

    def run(self, q: Any, k: Any, v: Any, mask: Any, model: Any) -> Any:
        result = out = arrays.empty(self.shape, self.dtype, model)
        if 0 in self.shape:
            return result
        if mask is not None:
            mask = _broadcast(mask, (*self.shape[:3], k.shape[2]))
        if self.rows != self.shape[:3]:
            q, mask, out = (x if x is None else x.reshape(*self.rows, x.shape[3]) for x in (q, mask, out))
        if self.splits == 1:
            self.attend(q, k, v, mask, out, None)
            return result
        (batch, heads, rows), depth = self.rows, self.shape[3]
        totals, norms = (arrays.empty((batch, heads, self.splits, rows, size), F32, model) for size in (depth, 2))
        self.attend(q, k, v, mask, totals, norms)
        self.merge(totals, norms, out)
        return result


def _check_arrays(q: Any, k: Any, v: Any) -> ScalarType:
    """Their dtype."""
    named = {"q": q, "k": k, "v": v}
    dtypes, shapes = zip(*[arrays.describe(array, name) for name, array in named.items()], strict=True)
    for name, array in named.items():
        if is_torch_tensor(array):
            address_of(array, name)
    if len(set(dtypes)) > 1 or dtypes[0] not in (F16, BF16):
        raise UsageError("q, k and v must all be f16 or all bf16, got {}, {} and {}".format(*dtypes))
    if fault := _fault_of_shapes(*shapes):
        raise UsageError("{}; got the shapes {}, {} and {}".format(fault, *shapes))
    dtype: ScalarType = dtypes[0]
    return dtype


def _fault_of_shapes(q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...]) -> str | None:
    if not len(q) == len(k) == len(v) == 4:
        return "q, k and v must be (batch, heads, length, depth)"
    if k[:3] != v[:3]:
        return "k and v must have the same batch, heads and length"
    if (q[0], q[3]) != (k[0], k[3]):
        return "q and k must have the same batch and depth"
    if q[1] and (not k[1] or q[1] % k[1]):
        return "the heads of q must be a multiple of those of k and v"
    if not 1 <= q[3] <= _MOST_DEPTH or v[3] > _MOST_DEPTH:
        return f"a depth must be from 1 to {_MOST_DEPTH}"
    return None


def _checked_scale(scale: float | None, depth: int) -> float:
    if scale is None:
        return 1 / math.sqrt(depth)
    if not isinstance(scale, numbers.Real) or not abs(scale) < 2.0**127:
        raise UsageError(f"scale must be a finite number, got {scale!r:.80}")
    return float(scale)


def _check_mask(mask: Any, scores: tuple[int, ...]) -> ScalarType:
    """Its dtype."""
    dtype, shape = arrays.describe(mask, "mask")
    if dtype is not I1 and not dtype.is_float:
        raise UsageError(f"mask must be of bools, where True attends, or of floats, which are added; got {dtype}")
    if len(shape) > 4 or any(own not in (1, size) for own, size in zip(shape[::-1], scores[::-1], strict=False)):
        raise UsageError(f"mask must broadcast to (batch, heads, queries, keys), which is {scores}; got {shape}")
    return dtype


def _broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    return array.expand(shape) if is_torch_tensor(array) else np.broadcast_to(array, shape)


def _heads_adjoin(array: Any) -> bool:
    """Whether one stride steps through the rows of all heads."""
    if array.shape[2] == 1:
        return True
    strides = arrays.steps_of(array)
    return bool(strides[1] == strides[2] * array.shape[2])

"""Attention's front door: arrays in, an array out."""

from __future__ import annotations

import functools
import numbers
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from pyir.frontend import arrays
from pyir.frontend import products as in_formula
from pyir.frontend.caches import keep
from pyir.frontend.level import LEVEL
from pyir.frontend.routine import Place
from pyir.frontend.scalars import fixed
from pyir.frontend.trusted import joins_formulas
from pyir.index.layout import next_power_of_two
from pyir.ir import F32, ScalarType, UsageError
from pyir.kernels.flash.blocks import MOST_PACKED_QUERIES, Blocks, default_blocks, padded_depth
from pyir.kernels.flash.program import attend, merge, must_scale_first
from pyir.ops.tensor import TensorType, products
from pyir.runtime.tensors import address_of, is_torch_tensor, outside_torch_compile, require_eager
from pyir.targets import Target

_PLANS_KEPT = 1024
_plans: dict[Hashable, _Plan] = {}


@joins_formulas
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
    """softmax(q · kᵀ * scale + mask) · v for f16, bf16 or f32 arrays of (batch, heads, length, depth), NumPy or torch.

    k and v may have fewer heads, each serving a run of q's. `causal` aligns the last query with the last key.
    `scale` is 1 / √depth by default. `mask` broadcasts to the scores, and is boolean (True attends) or added.
    A query that attends to nothing gives zeros. Inside a jit function it becomes part of the formula.
    """
    if LEVEL.get() is not None:
        if any(option is not None for option in (device, target, blocks)):
            raise UsageError("inside a jit function attention takes no device, target or blocks")
        return in_formula.attention(q, k, v, *_checked_options(fixed(causal), fixed(scale)), mask)
    given = [q, k, v] if mask is None else [q, k, v, mask]
    require_eager(given)
    causal, scale = _checked_options(causal, scale)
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
        plan = _Plan.of(q, k, v, causal, scale, mask, Place.of(given, device, target), blocks)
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
        named = {"q": q, "k": k, "v": v} | ({} if mask is None else {"mask": mask})
        dtype, _, _, *mask_type = (type.elem for type in _checked_types(named, causal, scale))
        if not isinstance(blocks, Blocks | None):
            raise UsageError(f"blocks must be a Blocks, got {blocks!r:.80}")
        (batch, heads, length, depth), (_, shared_heads, keys, value_depth) = q.shape, v.shape
        scale, shape, rows = products.scale_of(scale, depth), (batch, heads, length, value_depth), length
        causal = causal and length > 1

        # A few queries would leave most of a tile empty, so the heads that share keys become its rows.
        by_query = [q] if mask is None else [q, _broadcast(mask, (batch, heads, length, keys))]
        is_packed = heads > shared_heads and length <= MOST_PACKED_QUERIES and all(map(_heads_adjoin, by_query))
        if is_packed:
            heads, rows = shared_heads, heads // shared_heads * length
        DK, DV = padded_depth(depth), padded_depth(value_depth)
        if blocks is None:
            sizes = {"heads": max(batch * heads, 1), "queries": max(rows, 1), "keys": keys, "depth": max(DK, DV)}
            blocks = default_blocks(place.target, **sizes, dtype=dtype, has_mask=mask is not None)

        # Every loop is bounded by an array's size, so the simulator needs no limit.
        shared: dict[str, Any] = {"device": place.device, "target": place.target, "max_steps": sys.maxsize, "DV": DV}
        shared["scales_first"] = must_scale_first(scale, mask_type[0] if mask_type else None)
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
        splits = next_power_of_two(blocks.splits)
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


def _checked_options(causal: object, scale: Any) -> tuple[bool, float | None]:
    if not isinstance(causal, bool | np.bool_):
        raise UsageError(f"causal must be True or False, got {causal!r:.80}; a mask goes as mask=")
    is_number = isinstance(scale, numbers.Real)
    if scale is not None and not (is_number and abs(scale) < 2.0**127):
        raise UsageError(f"scale must be a finite number, got {scale!r:.80}")
    return bool(causal), None if scale is None else float(scale)


def _checked_types(arrays_by_name: Mapping[str, Any], causal: bool, scale: float | None) -> list[TensorType]:
    """The tensor op knows which fit."""
    types = []
    for name, array in arrays_by_name.items():
        types.append(TensorType(*arrays.describe(array, name)))
        if is_torch_tensor(array):
            address_of(array, name)
    products.attention.deduce(*[*types, None][:4], causal=causal, scale=scale, group=None)
    return types


def _broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    return array.expand(shape) if is_torch_tensor(array) else np.broadcast_to(array, shape)


def _heads_adjoin(array: Any) -> bool:
    """Whether one stride steps through the rows of all heads."""
    if array.shape[2] == 1:
        return True
    strides = arrays.steps_of(array)
    return bool(strides[1] == strides[2] * array.shape[2])

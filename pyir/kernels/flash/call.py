"""Attention's front door: arrays in, an array out."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from typing import Any

import numpy as np

from pyir.frontend import arrays
from pyir.frontend.routine import Place
from pyir.ir import BF16, F16, F32, I1, ScalarType, UsageError
from pyir.kernels.flash.blocks import Blocks, default_blocks
from pyir.kernels.flash.program import attend, merge
from pyir.runtime.tensors import address_of, is_torch_tensor, outside_torch_compile
from pyir.targets import Target

_MOST_DEPTH = 256
_DEPTH_STEP = 16
_MOST_PACKED_QUERIES = 32
_LEAST_FOLDED_SCALE = 2.0**-100  # well clear of the subnormals, which a target may take for zero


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
    place, model = Place.of(given, device, target), arrays.model_of(given)
    dtype = _check_arrays(q, k, v)
    if not isinstance(causal, bool | np.bool_):
        raise UsageError(f"causal must be True or False, got {causal!r:.80}; a mask goes as mask=")
    if not isinstance(blocks, Blocks | None):
        raise UsageError(f"blocks must be a Blocks, got {blocks!r:.80}")
    (batch, heads, length, depth), (_, shared_heads, keys, value_depth) = q.shape, v.shape
    scale = _checked_scale(scale, depth)
    is_added = mask is not None and _check_mask(mask, (batch, heads, length, keys)) is not I1
    result = out = arrays.empty((batch, heads, length, value_depth), dtype, model)
    if 0 in out.shape:
        return result

    if mask is not None:
        mask = _broadcast(mask, (batch, heads, length, keys))
    # A few queries would leave most of a tile empty, so the heads that share keys become its rows, and load them once.
    is_packed = heads > shared_heads and length <= _MOST_PACKED_QUERIES and _heads_adjoin(q) and _heads_adjoin(mask)
    if is_packed:
        heads, rows = shared_heads, heads // shared_heads * length
        q, mask, out = (x if x is None else x.reshape(batch, heads, rows, x.shape[3]) for x in (q, mask, out))
    rows = q.shape[2]
    DK, DV = (-(-size // _DEPTH_STEP) * _DEPTH_STEP for size in (depth, value_depth))
    blocks = blocks or default_blocks(place.target, heads=batch * heads, queries=rows, keys=keys, depth=max(DK, DV))

    # Every loop is bounded by an array's size, so the simulator needs no limit.
    shared: dict[str, Any] = {"device": device, "target": target, "max_steps": sys.maxsize, "DV": DV}
    shared["scales_first"] = is_added or scale < _LEAST_FOLDED_SCALE
    causal = bool(causal) and length > 1
    run = functools.partial(
        attend,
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
    if blocks.splits == 1:
        run(q, k, v, mask, out, None, scale, length)
        return result
    totals, norms = (arrays.empty((blocks.splits, batch, heads, rows, size), F32, model) for size in (value_depth, 2))
    run(q, k, v, mask, totals, norms, scale, length)
    count = batch * heads * rows
    totals, norms = (x.reshape(blocks.splits, count, -1).swapaxes(0, 1) for x in (totals, norms))
    merge(totals, norms, out.reshape(count, -1), grid=count, SPLITS=1 << (blocks.splits - 1).bit_length(), **shared)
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
    if array is None or array.shape[2] == 1:
        return True
    strides = array.stride() if is_torch_tensor(array) else array.strides
    return bool(strides[1] == strides[2] * array.shape[2])

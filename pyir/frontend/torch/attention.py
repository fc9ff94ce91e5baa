"""`scaled_dot_product_attention` stays one op, `pyir::attention`, whichever of its own kernels torch would choose."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from pyir.frontend.torch.array import Array
from pyir.frontend.torch.sizes import example
from pyir.frontend.torch.table import Call, lowers
from pyir.index import views
from pyir.ir import BF16, F16, F32, I1
from pyir.ops.tensor import products

_SDPA = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _in_torch(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, gqa: bool) -> Tensor:
    return _SDPA._op_dk(_COMPOSITE, q, k, v, mask, 0.0, causal, scale=scale, enable_gqa=gqa)


def _for_each_head(x: Tensor, q: Tensor, gqa: bool) -> Tensor:
    """In f32 at least."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    if not gqa or x.shape[-3] == q.shape[-3]:
        return x
    return x.unsqueeze(-3).expand(*x.shape[:-2], q.shape[-3] // x.shape[-3], -1, -1).flatten(-4, -3)


def _weights(q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    scores = q @ k.mT * scale
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    if causal:
        scores = torch.where(scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril(), scores, -math.inf)
    return torch.ops.aten._safe_softmax(scores, -1)


def spelt_out(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, gqa: bool, dropout: float = 0.0
) -> Tensor:
    """The decomposition, for the shapes and types that `tensor.attention` does not take."""
    queries, keys, values = (_for_each_head(x, q, gqa) for x in (q, k, v))
    weights = _weights(queries, keys, mask, causal, scale)
    return ((torch.nn.functional.dropout(weights, dropout) if dropout else weights) @ values).to(q.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.settings = inputs[4:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The weights are computed again, so that only one layer's are in memory at a time."""
    (q, k, v, mask), (causal, scale, gqa) = ctx.saved_tensors, ctx.settings
    queries, keys, values, grad = (_for_each_head(x, q, gqa) for x in (q, k, v, grad))
    weights = _weights(queries, keys, mask, causal, scale)
    of_weights = grad @ values.mT
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))

    def summed(each: Tensor, x: Tensor) -> Tensor:
        each = each.unflatten(-3, (x.shape[-3], -1)).sum(-3) if gqa else each
        return each.sum_to_size(x.shape).to(x.dtype)

    of_mask = of_scores.sum_to_size(mask.shape).to(mask.dtype) if ctx.needs_input_grad[3] else None
    of_q, of_k, of_v = of_scores @ keys * scale, of_scores.mT @ queries * scale, weights.mT @ grad
    return summed(of_q, q), summed(of_k, k), summed(of_v, v), of_mask, None, None, None


_SCHEMA = "(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float scale, bool gqa) -> Tensor"
_ATTENTION = torch.library.custom_op("pyir::attention", _in_torch, mutates_args=(), schema=_SCHEMA)
_ATTENTION.register_fake(_in_torch)  # code that follows may rely on the strides of torch's result
_ATTENTION.register_autograd(_gradients, setup_context=_save)


def _with_dropout(chance: float, *arguments: Any) -> Tensor:
    """From ops that pyir can compile, but with the strides that torch would give."""
    q, k, v, mask, causal, scale, gqa = arguments
    with disable_proxy_modes_tracing():
        strides = _SDPA._op_dk(_COMPOSITE, q, k, v, mask, chance, causal, scale=scale, enable_gqa=gqa).stride()
    order = sorted(range(len(strides)), key=lambda axis: -example(strides[axis]))
    result = spelt_out(q, k, v, mask, causal, scale, gqa, chance)
    return result.permute(order).contiguous().permute([order.index(axis) for axis in range(len(order))])


def _kept(
    strict: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if (dropout_p and not strict) or q.is_nested or q.shape[-1] == 0:
        return _SDPA._op_dk(_COMPOSITE, q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    scale = 1 / math.sqrt(int(q.shape[-1])) if scale is None else scale
    arguments = (q, k, v, attn_mask, is_causal, scale, enable_gqa)
    return _with_dropout(dropout_p, *arguments) if dropout_p else _ATTENTION(*arguments)


@contextlib.contextmanager
def keeping_attention(*, strict: bool) -> Iterator[None]:
    """While torch traces. Only its tracers look at `py_kernels`, and they hold the compiler's lock."""
    before = dict(_SDPA.py_kernels)
    _SDPA.py_kernels[_COMPOSITE] = functools.partial(_kept, strict)
    _SDPA._dispatch_cache.clear()
    try:
        yield
    finally:
        _SDPA.py_kernels.clear()
        _SDPA.py_kernels.update(before)
        _SDPA._dispatch_cache.clear()


@lowers("pyir::attention")
def _(call: Call, q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, gqa: bool) -> Any:
    if q.type not in (F16, BF16, F32) or not q.ndim == k.ndim == v.ndim <= 4 or k.shape[-2] == 0:
        return None
    q, k, v = (x.reshape(*[1] * (4 - x.ndim), *x.shape) for x in (q, k, v))
    batch, heads, queries, _ = (*[1] * 4, *call.shape)[-4:]
    _, shared_heads, keys, _ = k.shape
    depth, value_depth = int(call.fakes[0].shape[-1]), int(call.fakes[2].shape[-1])  # torch then guards on them
    if max(depth, value_depth) > products.MOST_DEPTH or v.shape[1] != shared_heads:
        return None
    if gqa and shared_heads not in (1, heads):
        heads, shared_heads = int(call.fakes[0].shape[-3]), int(call.fakes[1].shape[-3])
    elif shared_heads != 1:
        shared_heads = heads
    q = q.broadcast([batch, heads, queries, depth])
    k, v = k.broadcast([batch, shared_heads, keys, depth]), v.broadcast([batch, shared_heads, keys, value_depth])
    if mask is not None:
        mask = mask.restated((batch, heads, queries, keys)).tensor
    if causal and keys != queries:  # torch aligns the first query with the first key, and pyir the last with the last
        if mask is None and isinstance(keys, int) and isinstance(queries, int) and keys > queries:
            k, v = (x.view(views.sliced(x.shape, 2, 0, queries)) for x in (k, v))
        else:
            sees = call.draft.iota([queries, keys], lambda at: at[0] - at[1]) >= 0
            mask = sees if mask is None else sees & mask if mask.type is I1 else sees.where(mask, -math.inf)
            causal = False
    result = call.draft.emit(products.attention, q, k, v, mask, causal=causal, scale=float(scale))
    return result.to(call.type).reshape(*call.shape)

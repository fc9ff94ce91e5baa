"""The GEMM's front door: arrays in, an array out."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyir.codegen import Binary, compile
from pyir.frontend import arrays
from pyir.helpers import fuse
from pyir.helpers.gemm.generator import Gemm, as_epilogue, build
from pyir.helpers.gemm.tile import Tile, TileLike, as_tile, default_tile
from pyir.helpers.preshuffle import PreshuffleBSpec, check_spec, unshuffled_shape
from pyir.ir import BF16, F16, PtrType, ScalarType, Target, UsageError
from pyir.ir.errors import unknown_name
from pyir.runtime.launch import choose_device, choose_target, launch

_OWN_PARAMS = 4  # A, B, C and M
_OPTIONS = ("epilogue", "preshuffle", "device", "target", "tile")
_KERNELS_KEPT = 128


def gemm(
    a: Any,
    b: Any,
    epilogue: fuse.FusedEpilogue | Sequence[fuse.EpilogueOp] | None = None,
    preshuffle: PreshuffleBSpec | None = None,
    *,
    device: str | None = None,
    target: str | Target | None = None,
    tile: TileLike | None = None,
    **operands: Any,
) -> Any:
    """epilogue(a · bᵀ) for f16 or bf16 arrays, NumPy or torch, summed in f32.

    `a` is (M, K). `b` is (N, K), or as `preshuffle()` gives it when its spec is given. The result is (M, N), of the
    epilogue's dtype or else of a's. The epilogue's operands go by parameter name.
    """
    dtype, m, n, k = _problem(a, b, preshuffle)
    chain = as_epilogue(epilogue, dtype)
    shapes = {name: shape for op in chain.ops for name, shape in op.operand_shapes(m, n).items()}
    _check_names(shapes)  # before such an operand is read as an option
    inputs = [a, b, *operands.values()]
    gpu, _ = choose_device(device, inputs)
    target = choose_target(gpu, target)
    tile = default_tile(target, m=m, n=n, k=k) if tile is None else as_tile(tile)
    # A user's op may read anything while it builds, so only the built-in ones are known to build the same twice.
    is_built_in = all(type(part).__module__.startswith(fuse.__name__) for part in (chain, *chain.ops))
    plan = (_cached_plan if is_built_in else _plan)(max(n, 1), k, dtype, target, chain, preshuffle, tile)
    extra = _operands(plan, shapes, operands)
    c = arrays.empty((m, n), chain.dtype, arrays.model_of(inputs))
    if m and n:
        kernel = _cached_binary(plan) if gpu and is_built_in else plan.kernel
        launch(kernel, plan.grid(m), [arrays.dense(a), arrays.dense(b), c, m, *extra], device, target)
    return c


def _problem(a: Any, b: Any, preshuffle: PreshuffleBSpec | None) -> tuple[ScalarType, int, int, int]:
    """The element type, M, N and K."""
    (dtype, a_shape), (b_dtype, b_shape) = arrays.describe(a, "a"), arrays.describe(b, "b")
    if dtype is not b_dtype or dtype not in (F16, BF16):
        raise UsageError(f"a and b must be both f16 or both bf16, got {dtype} and {b_dtype}")
    if preshuffle is not None:
        check_spec(preshuffle, dtype.nbytes)
        b_shape = unshuffled_shape(b_shape, preshuffle)
    if len(a_shape) != 2 or len(b_shape) != 2 or a_shape[1] != b_shape[1]:
        hint = "; if b is preshuffled, pass its spec as preshuffle=" if len(b_shape) == 4 else ""
        raise UsageError(f"a must be (M, K) and b must be (N, K), got {a_shape} and {b_shape}{hint}")
    return dtype, a_shape[0], b_shape[0], a_shape[1]


def _plan(
    n: int,
    k: int,
    dtype: ScalarType,
    target: Target,
    chain: fuse.FusedEpilogue,
    preshuffle: PreshuffleBSpec | None,
    tile: Tile,
) -> Gemm:
    return build(n, k, dtype, target=target, epilogue=chain, preshuffle=preshuffle, tile=tile)


_cached_plan = functools.lru_cache(_KERNELS_KEPT)(_plan)


@functools.lru_cache(_KERNELS_KEPT)
def _cached_binary(plan: Gemm) -> Binary:
    return compile(plan.kernel, plan.target)


def _check_names(names: Iterable[str]) -> None:
    for name in (name for name in names if name in ("a", "b", *_OPTIONS)):
        raise UsageError(f"an operand cannot be called {name!r}, which is an argument of gemm; rename it")


def _operands(plan: Gemm, shapes: Mapping[str, tuple[int, ...]], given: Mapping[str, Any]) -> list[Any]:
    """The epilogue's arguments in order. A GPU would read past the end of one that is too small."""
    params = {param.name: param for param in plan.kernel.params[_OWN_PARAMS:]}
    for name in (name for name in given if name not in params):
        raise unknown_name("operand or option", name, [*params, *_OPTIONS])
    _check_names(params)
    values = []
    for name, param in params.items():
        if name not in given:
            raise UsageError(f"the epilogue needs its operand {name!r}; pass it as {name}=")
        value = given[name]
        if isinstance(param.type, PtrType):
            dtype, shape = arrays.describe(value, name)
            if dtype is not param.type.pointee or shape != shapes.get(name, shape):
                wanted = f"{param.type.pointee} of shape {shapes.get(name, shape)}"
                raise UsageError(f"{name} must be {wanted}, got {dtype} of shape {shape}")
            value = arrays.dense(value) if param.readonly else value  # a copy would lose what the op writes
        values.append(value)
    return values

"""`pyir.tensor`'s matrix products, and attention inside a jit function."""

from __future__ import annotations

from typing import Any

from pyir.frontend.axes import one_axis
from pyir.frontend.catalog import public
from pyir.frontend.elementwise import astype
from pyir.frontend.level import level
from pyir.frontend.operands import as_tensor, common_type, tensor_of, type_or_number
from pyir.frontend.promotion import named_type, result_type
from pyir.frontend.reductions import sum as total
from pyir.frontend.selection import extents
from pyir.frontend.shaping import moveaxis, ravel
from pyir.frontend.traced import Tensor, value_of
from pyir.ir import F32, F64, I8, I32, ScalarType, UsageError
from pyir.ops.tensor.products import sum_type


def _in_type(x: Tensor, type: ScalarType) -> Tensor:
    return x if x.dtype is type and x.unrounded is None else astype(x, type)


def _types(x1: Tensor, x2: Tensor, dtype: Any) -> tuple[ScalarType | None, ScalarType | None]:
    """That of the factors, if they need one, and that of the result, if it is not the sums' own."""
    wanted = None if dtype is None else named_type(dtype)
    if x1.dtype.is_storage_only and x2.dtype.is_storage_only:
        return None, wanted
    common = result_type(map(type_or_number, (x1, x2)))
    if wanted is None:
        return common, common_type(x1, x2) if common is not F64 else None
    is_summed_so = wanted is not F64 and (common.is_float or (common is I8 and wanted is I32))
    return common if is_summed_so else wanted, wanted


def _check_lengths(name: str, x1: Tensor, axis1: int, x2: Tensor, axis2: int) -> None:
    sizes = level().sizes
    if not sizes.unify(extents(x1)[axis1], extents(x2)[axis2]):
        shapes = f"{sizes.text(extents(x1))} and {sizes.text(extents(x2))}"
        raise UsageError(f"{name} sums over axes of one length, but got the shapes {shapes}")


def _summed(x1: Tensor, x2: Tensor, factors: ScalarType | None) -> Tensor:
    """The unrounded sums of the products along the last axis. Without `factors`, or of half types, they are f32."""
    if factors is F64 and F64 not in (x1.dtype, x2.dtype) and result_type(map(type_or_number, (x1, x2))) is F64:
        return total(x1 * x2, axis=-1)  # f32 stands for NumPy's f64 here
    wide = F32 if factors is None or (factors.is_float and factors is not F64) else I32 if factors is I8 else factors
    if factors is not None:
        x1, x2 = _in_type(x1, factors), _in_type(x2, factors)
    return total(_in_type(x1, wide) * _in_type(x2, wide), axis=-1)


@public()
def matmul(x1: Any, x2: Any, *, dtype: Any = None) -> Tensor:
    """x1 @ x2. Half types and fp8 are summed in f32, and rounded once, to `dtype`; that is f32 for fp8 by default."""
    left, right = as_tensor(x1), as_tensor(x2)
    if not left.ndim or not right.ndim:
        raise UsageError(f"a matrix product needs an axis on each side, got {left.ndim} and {right.ndim}; use *")
    _check_lengths("a matrix product", left, -1, right, -min(right.ndim, 2))
    if right.ndim == 1 and left.ndim > 1:
        return matmul(right, left.mT, dtype=dtype)
    factors, result = _types(left, right, dtype)
    if right.ndim == 1:
        sums = _summed(left, right, factors)
    elif factors is None or sum_type(factors, factors):
        left, right = (x if factors is None else _in_type(x, factors) for x in (left, right))
        sums = tensor_of(level().product(value_of(left), right))
    elif left.ndim == 1:
        sums = _summed(left, right.mT, factors)
    else:
        sums = _summed(left[..., None, :], right.mT[..., None, :, :], factors)
    return sums if result is None else astype(sums, result)


@public()
def vecdot(x1: Any, x2: Any, *, axis: Any = -1, dtype: Any = None) -> Tensor:
    """The sums of x1 * x2 along an axis, with `matmul`'s types."""
    left, right = (moveaxis(x, one_axis(x.ndim, axis), -1) for x in map(as_tensor, (x1, x2)))
    _check_lengths("vecdot", left, -1, right, -1)
    factors, result = _types(left, right, dtype)
    sums = _summed(left, right, factors)
    return sums if result is None else astype(sums, result)


@public()
def outer(a: Any, b: Any) -> Tensor:
    """Each element of a times each of b."""
    return ravel(a)[:, None] * ravel(b)


def attention(q: Any, k: Any, v: Any, causal: bool = False, scale: float | None = None, mask: Any = None) -> Tensor:
    """`pyir.kernels.attention` of tensors."""
    queries, *others = (as_tensor(x) for x in (q, k, v, *([] if mask is None else [mask])))
    return astype(tensor_of(level().attention([*map(value_of, (queries, *others))], causal, scale)), queries.dtype)

"""Random numbers, each a function of a seed, an index and a stream alone: no target, fusion or tiling changes it."""

from __future__ import annotations

from typing import Any

from pyir.frontend.catalog import public
from pyir.frontend.elementwise import astype, where
from pyir.frontend.operands import common_type
from pyir.frontend.precision import in_type, tensor_in
from pyir.frontend.promotion import named_type, widened
from pyir.frontend.scalars import Scalar
from pyir.frontend.traced import Tensor
from pyir.ir import F32, F64, I1, I32, I64, U32, ScalarType, UsageError


def _require_integer(x: Any, what: str) -> None:
    if (type := common_type(x)).is_float:
        raise UsageError(f"{what} must be an integer, or a tensor of them; got {type}")


def _signed(number: Any) -> int:
    """A number of any size counts by its low 64 bits."""
    return (int(number) + 2**63) % 2**64 - 2**63


def _word(x: Any, what: str) -> Any:
    _require_integer(x, what)
    if isinstance(x, Tensor):
        return x
    return x.recorder.apply(_signed, x) if isinstance(x, Scalar) else _signed(x)


def _bits(seed: Any, index: Any, stream: Any, *, upper: bool = False) -> Tensor:
    words = _word(seed, "the seed"), _word(index, "the index"), _word(stream, "the stream")
    return in_type(I64, "math.philox", *words, upper=upper)


def _float_type(dtype: Any) -> ScalarType:
    type = named_type(dtype)
    if not type.is_float:
        raise UsageError(f"dtype must be a float type, got {type}; for integers use random_integers")
    return type


def _fraction(bits: Tensor, type: ScalarType) -> Tensor:
    """As many top bits as `type` holds, so that nothing rounds up to 1."""
    assert type.format is not None
    digits = type.format.mantissa_bits + 1
    top = in_type(I64, "arith.lshr", bits, 64 - digits)
    return astype(top if type is F64 else astype(top, I32), widened(type)) * 2.0**-digits


@public()
def random_bits(seed: Any, index: Any, *, stream: Any = 0) -> Tensor:
    """64 random bits for each index, as i64: the first two words of Philox4x32-10 at the counter (index, stream)."""
    return _bits(seed, index, stream)


@public()
def random_uniform(seed: Any, index: Any, dtype: Any = F32, *, stream: Any = 0) -> Tensor:
    """For each index, a number from 0 up to but not including 1."""
    type = _float_type(dtype)
    return astype(_fraction(_bits(seed, index, stream), type), type)


@public()
def random_normal(seed: Any, index: Any, dtype: Any = F32, *, stream: Any = 0) -> Tensor:
    """For each index, a number of mean 0 and variance 1. It reaches 6.7, and 8.5 in f64."""
    type, bits = _float_type(dtype), _bits(seed, index, stream)
    if type is F64:
        above_zero = 1 - _fraction(_bits(seed, index, stream, upper=True), F64)
    else:
        above_zero = (astype(astype(bits, U32), F32) + 0.5) * 2.0**-32
    return astype(in_type(widened(type), "math.box_muller", above_zero, _fraction(bits, widened(type))), type)


@public()
def random_integers(seed: Any, index: Any, low: Any, high: Any, dtype: Any = I64, *, stream: Any = 0) -> Tensor:
    """For each index, an integer from low up to but not including high. No chance is off by more than 2^-64."""
    type = named_type(dtype)
    if type.is_float or type is I1:
        raise UsageError(f"dtype must be an integer type, got {type}")
    _require_integer(low, "low")
    _require_integer(high, "high")
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and low >= high:
        raise UsageError(f"low must be less than high, got {low} and {high}")
    first, last = (tensor_in(I64, tensor_in(type, end)) for end in (low, high - 1))
    bits, count = _bits(seed, index, stream), last - first + 1
    return astype(where(count == 0, bits, first + in_type(I64, "math.umul_hi", bits, count)), type)  # 0 is 2^64

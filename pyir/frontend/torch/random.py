"""Random ops under `strict`, where torch may not run them. torch's generator gives each call of a formula a seed."""

from __future__ import annotations

from typing import Any

from pyir.frontend.torch.array import Array, widened
from pyir.frontend.torch.sizes import Unsupported
from pyir.frontend.torch.table import Call, lowers
from pyir.index.expr import dense_strides, flat
from pyir.ir import F32, I32, I64, U32, ScalarType

_F32_DIGITS = 24


def _bits(call: Call, options: dict[str, Any]) -> Array:
    if options.get("generator") is not None:
        raise Unsupported("it draws from a generator of its own")
    seed, stream = call.draft.draw()
    index = call.draft.iota(call.shape, lambda at: flat(at, dense_strides(call.shape)))
    return seed.map("math.philox", index, stream)


def _fraction(bits: Array, type: ScalarType) -> Array:
    """As many top bits as `type` holds, so that nothing rounds up to 1."""
    digits = type.format.mantissa_bits + 1 if type.format else _F32_DIGITS
    top = bits.map("arith.lshr", 64 - digits)
    return top.to(I32 if digits <= _F32_DIGITS else I64).to(widened(type)) * 2.0**-digits


def _below(call: Call, drawn: Array, low: Any, high: Any) -> Array:
    """In the result's type. A number that rounds up to `high` becomes `low`, as in torch's `uniform_` on a GPU."""
    rounded, wide = drawn.to(call.type), widened(call.type)
    return (rounded.to(wide) < call.operand(high, wide)).where(rounded, low)


def _normal(call: Call, options: dict[str, Any]) -> Array:
    bits, type = _bits(call, options), widened(call.type)
    above_zero = (bits.to(U32).to(type) + 0.5) * 2.0**-32
    return above_zero.map("math.box_muller", _fraction(bits, F32))


lowers("rand rand_like")(lambda call, like, **options: _fraction(_bits(call, options), call.type))
lowers("randn randn_like")(lambda call, like, **options: _normal(call, options))


@lowers("uniform")
def _(call: Call, like: Array, low: float = 0.0, high: float = 1.0, **options: Any) -> Array:
    if low > high:
        raise Unsupported("its lower bound is above its upper one")
    return _below(call, _fraction(_bits(call, options), widened(call.type)) * (high - low) + low, low, high)


@lowers("normal_functional")
def _(call: Call, like: Array, mean: float = 0.0, std: float = 1.0, **options: Any) -> Array:
    return _normal(call, options) * std + mean


@lowers("prims::normal")
def _(call: Call, shape: Any, *, mean: float, std: float, **options: Any) -> Array:
    return _normal(call, options) * std + mean


@lowers("bernoulli")
def _(call: Call, x: Array, chance: Any = None, **options: Any) -> Array:
    return _fraction(_bits(call, options), F32) < (x if chance is None else chance)


def _integers(call: Call, bounds: tuple[Any, ...], options: dict[str, Any]) -> Array:
    low, high = (call.operand(bound, I64) for bound in (0, *bounds)[-2:])
    drawn = _bits(call, options).map("math.umul_hi", high - low) + low
    return _below(call, drawn, low, high) if call.type.is_float else drawn


lowers("randint")(lambda call, *args, **options: _integers(call, args[:-1], options))
lowers("randint_like")(lambda call, like, *bounds, **options: _integers(call, bounds, options))

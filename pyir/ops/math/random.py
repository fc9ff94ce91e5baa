"""Random numbers: Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011), and what
shapes its bits. All are made of exact ops, so that every target draws the same numbers.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyir.ir import I32, I64, U32, U64, DataType, Trait, Type, Value
from pyir.ops.math.parts import define, function, reinterpreted, wide_product
from pyir.ops.math.series import plain_log
from pyir.ops.math.trigonometric import sine_of
from pyir.registry import REGISTER_OP, Arg, Attr, Constraint, same_type

if TYPE_CHECKING:
    from pyir.helpers.builder import IRBuilder

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_LONG = Constraint(
    "i64, u64 or a vector of them", lambda type: isinstance(type, DataType) and type.element in (I64, U64)
)


@REGISTER_OP(
    "math.philox",
    category="Math",
    args=[
        Arg("key", "The two words of the key, the first in the low bits", _LONG),
        Arg("low", "Words 0 and 1 of the counter", _LONG),
        Arg("high", "Words 2 and 3 of the counter", _LONG),
    ],
    attrs=[Attr("upper", bool, False, "Give words 2 and 3 of the result, not 0 and 1")],
    pure=True,
    traits=[Trait.ELEMENTWISE],
    method="philox",
)
def philox(key: DataType, low: DataType, high: DataType, *, upper: bool) -> Type:
    """64 random bits: half of what Philox4x32-10 gives for a key and a counter."""
    return same_type(key, low, high)


@philox.expand
def _(b: IRBuilder, key: Value, low: Value, high: Value, *, upper: bool) -> Any:
    def halves(x: Value) -> list[Any]:
        return [b.cast(x, U32), b.cast(x >> 32, U32)]

    keys, words = halves(key), [*halves(low), *halves(high)]
    multipliers = [b.const(multiplier, words[0].type) for multiplier in _MULTIPLIERS]
    for _ in range(_ROUNDS):
        first_high, first_low = wide_product(b, words[0], multipliers[0])
        second_high, second_low = wide_product(b, words[2], multipliers[1])
        words = [second_high ^ words[1] ^ keys[0], second_low, first_high ^ words[3] ^ keys[1], first_low]
        keys = [word + step for word, step in zip(keys, _KEY_STEPS, strict=True)]
    first, second = words[2:] if upper else words[:2]
    return b.cast(first, key.type.element) | (b.cast(second, key.type.element) << 32)


@define("math.umul_hi", "The high 64 bits of a * b, both read as unsigned.", 2, _LONG, method=None).expand
def _(b: IRBuilder, x: Value, y: Value) -> Any:
    high, _ = wide_product(b, reinterpreted(b, x, U64), reinterpreted(b, y, U64))
    return b.bitcast(high, x.type)


@function("box_muller", "sqrt(-2 ln a) cos(2π b), which is normal if a and b are uniform from 0 to 1.", 5, arity=2)
def _box_muller(b: IRBuilder, x: Value, turns: Value) -> Any:
    quarters = (turns - b.rint(turns)) * 4.0
    whole = b.rint(quarters)
    cosine = sine_of(b, b.cast(whole, I32) + 1, (quarters - whole) * (math.pi / 2))
    return b.sqrt(plain_log(b, x, natural=True) * -2.0) * cosine

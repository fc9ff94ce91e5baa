"""Element types and exact rounding. Values travel as float64, int64 or Python ints, which are exact."""

import ml_dtypes
import numpy as np

I8, U8, I16, U16, I32, U32, F16, BF16, F32 = map(
    np.dtype, (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, "e", ml_dtypes.bfloat16, "f")
)
DTYPES = {"i8": I8, "u8": U8, "i16": I16, "u16": U16, "i32": I32, "u32": U32}
DTYPES |= {"f16": F16, "bf16": BF16, "f32": F32}
INTS = (I8, U8, I16, U16, I32, U32)
WIDE_INTS = (I16, U16, I32, U32)
FLOATS = (F16, BF16, F32)
ALL_DTYPES = INTS + FLOATS
LONGS = I64, U64 = np.dtype(np.int64), np.dtype(np.uint64)
FP8S = tuple(np.dtype(getattr(ml_dtypes, f"float8_{name}")) for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"))
UNSIGNED_OF_WIDTH = {1: U8, 2: U16, 4: U32, 8: U64}


class VFError(Exception):
    """The program is ill-formed, or its result is undefined."""


def require(condition, message):
    if not condition:
        raise VFError(message)


def require_one_of(what, value, choices):
    if value not in choices:
        raise VFError(f"{what} is {value}, expected one of {', '.join(map(str, choices))}")


def ieee():
    """Infinities and NaNs are results here, not mistakes to warn about."""
    return np.errstate(all="ignore")


def as_dtype(dtype):
    """Takes a NumPy dtype or a short name. Names count bits: "i8" is not NumPy's eight-byte integer."""
    if isinstance(dtype, str):
        require_one_of("dtype", dtype.lower(), DTYPES)
        return DTYPES[dtype.lower()]
    require_one_of("dtype", np.dtype(dtype), ALL_DTYPES + LONGS + FP8S)
    return np.dtype(dtype)


def widen(lanes):
    with ieee():
        return lanes.astype(np.float64 if lanes.dtype in FLOATS + FP8S else object if lanes.dtype in LONGS else I64)


def finite_range(dtype):
    if dtype in FLOATS + FP8S:
        largest = float(ml_dtypes.finfo(dtype).max)
        return -largest, largest
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _ties_away(x):
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _to_odd(x):
    whole = np.trunc(x)
    return np.where((whole != x) & (whole % 2 == 0), whole + np.sign(x), whole)


ROUND_TO_WHOLE = {
    "CAST_RINT": np.rint,
    "CAST_ROUND": _ties_away,
    "CAST_FLOOR": np.floor,
    "CAST_CEIL": np.ceil,
    "CAST_TRUNC": np.trunc,
    "CAST_ODD": _to_odd,
}
# The signs on which a finite overflow stops at the largest number instead of reaching infinity.
_SIGNS_KEPT_FINITE = {"CAST_FLOOR": [1], "CAST_CEIL": [-1], "CAST_TRUNC": [1, -1], "CAST_ODD": [1, -1]}


def round_to_float(values, dtype, round_mode="CAST_RINT"):
    """Rounds once, on the destination's grid: ml_dtypes would reach bfloat16 through float32."""
    values = np.asarray(values, np.float64)
    info = ml_dtypes.finfo(dtype)
    with ieee():
        exponent = np.maximum(np.frexp(values)[1] - 1, info.minexp)
        spacing = np.ldexp(1.0, exponent - info.nmant)
        rounded = ROUND_TO_WHOLE[round_mode](values / spacing) * spacing
        stays_finite = np.isin(np.sign(values), _SIGNS_KEPT_FINITE.get(round_mode, []))
        overflowed = np.copysign(np.where(stays_finite, float(info.max), np.inf), values)
        rounded = np.where(np.abs(rounded) > float(info.max), overflowed, rounded)
        return np.where(np.isfinite(values), rounded, values).astype(dtype)


def narrow(values, dtype):
    """Floats round to nearest even and integers wrap.

    Passing +, -, *, / and sqrt through float64 first is harmless: 53 bits exceed twice 24 plus 2.
    """
    if dtype in LONGS or np.asarray(values).dtype == object:
        return np.vectorize(lambda value: int(value) % 2**64, [U64])(values).astype(dtype)
    return round_to_float(values, dtype) if dtype in FLOATS else np.asarray(values, np.int64).astype(dtype)


def convert_scalar(scalar, dtype):
    """A scalar operand as one element of dtype."""
    if dtype in FLOATS:
        return round_to_float([float(scalar)], dtype)
    if isinstance(scalar, int | np.integer):
        return narrow(np.array([int(scalar)], object), dtype)
    # Choice: a float scalar meets integer lanes as in pyir's own casts (truncated, saturated, NaN to 0).
    return narrow(np.clip(np.trunc(np.nan_to_num([float(scalar)])), *finite_range(dtype)), dtype)


def multiply_add(a, b, c):
    """a*b + c, rounded to odd in float64 so that narrowing it equals rounding the exact value."""
    product = a * b  # exact: 48 bits at most
    total = product + c
    if total.dtype.kind != "f":
        return total
    c_share = total - product
    error = (product - (total - c_share)) + (c - c_share)
    is_even = total.view(np.int64) % 2 == 0
    towards_exact = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(np.isfinite(total) & (error != 0) & is_even, towards_exact, total)


def is_nan(values):
    return values != values


def sign_bit(values):
    return np.signbit(np.asarray(values, np.float64))

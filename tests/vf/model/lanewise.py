"""Arithmetic, logic, shifts and comparisons: ops whose lane i depends on lane i alone.

Formulas take and give float64 or int64. A NaN that arithmetic makes has no particular sign or payload.
"""

import numpy as np

from .elements import (
    ALL_DTYPES,
    F16,
    F32,
    FLOATS,
    I32,
    INTS,
    LONGS,
    U32,
    as_dtype,
    convert_scalar,
    ieee,
    is_nan,
    multiply_add,
    narrow,
    require,
    require_one_of,
    sign_bit,
    widen,
)
from .registers import MODES, Mask, Register, common_dtype, require_alike

# The dtypes for which the model defines each op: all that make sense, documented or not.
LANEWISE_DTYPES = {"Not": ALL_DTYPES, "Axpy": ALL_DTYPES, "Mull": (I32, U32), "FusedExpSub": (F16, F32)}


def _larger(a, b):
    return np.where((a > b) | is_nan(a) | ((a == b) & sign_bit(b)), a, b)


def _smaller(a, b):
    return np.where((a < b) | is_nan(a) | ((a == b) & sign_bit(a)), a, b)


def _divide(a, b):
    if a.dtype.kind == "f":
        return a / b
    require(b.all(), "integer division by zero")
    # Choice: INT_MIN / -1 wraps, like every other integer overflow in a register.
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


def _leaky(a, slope):
    return np.where(a >= 0, a, a * slope)


def _apply(name, formula, sources, dst, mask, mode, scalar=None):
    """Evaluates active lanes only, so that an inactive one can raise no error."""
    dtype = common_dtype(dst, *sources)
    require_one_of(f"{name}'s dtype", I32 if dtype in LONGS else dtype, LANEWISE_DTYPES[name])
    active = mask.active(dst.width)
    operands = [source.values[active] for source in sources]
    if scalar is not None:
        operands.append(widen(convert_scalar(scalar, dtype)))
    lanes = np.zeros(dst.lane_count, dtype)
    with ieee():
        lanes[active] = narrow(formula(*operands), dtype)
    return dst.assign_active(lanes, active, mode)


def _define(name, op, dtypes):
    LANEWISE_DTYPES[name] = dtypes
    op.__name__ = op.__qualname__ = name
    return op


def _unary(name, formula, dtypes=ALL_DTYPES):
    def op(src, dst, mask, *, mode="ZEROING"):
        return _apply(name, formula, [src], dst, mask, mode)

    return _define(name, op, dtypes)


def _binary(name, formula, dtypes=ALL_DTYPES):
    def op(src0, src1, dst, mask, *, mode="ZEROING"):
        return _apply(name, formula, [src0, src1], dst, mask, mode)

    return _define(name, op, dtypes)


def _with_scalar(name, formula, dtypes=ALL_DTYPES):
    # Choice: the scalar is converted to the registers' dtype first, as Duplicate's is.
    def op(src, dst, mask, scalar, *, mode="ZEROING"):
        return _apply(name, formula, [src], dst, mask, mode, scalar)

    return _define(name, op, dtypes)


def _with_dst(name, formula):
    def op(src0, src1, dst, mask, *, mode="ZEROING"):
        return _apply(name, formula, [src0, src1, dst], dst, mask, mode)

    return _define(name, op, ALL_DTYPES)


def _bitwise(formula, sources, dst, mask, mode):
    require_alike(dst, *sources)
    if isinstance(dst, Mask):
        # Choice: masks are untyped, so they combine, and are predicated, bit by bit.
        return _assign_bits(dst, formula(*(source.bits for source in sources)), mask, mode)
    common_dtype(dst, *sources)
    return dst.assign_active(formula(*(source.unsigned() for source in sources)), mask.active(dst.width), mode)


def _assign_bits(dst, bits, mask, mode):
    require_one_of("mode", mode, MODES)
    keeps_old = mode == "MERGING" and not mask.bits.all()
    return dst.assign(np.where(mask.bits, bits, dst.bits if keeps_old else False))


def _logic(name, formula):
    def op(src0, src1, dst, mask, *, mode="ZEROING"):
        return _bitwise(formula, [src0, src1], dst, mask, mode)

    return _define(name, op, ALL_DTYPES)


def _second_dst_mask(operands):
    """A register goes before dst and a scalar after the mask. A scalar in the register's place works too."""
    if isinstance(operands[-1], Mask):
        return operands
    dst, mask, scalar = operands
    return scalar, dst, mask


def _shift(name, formula):
    def op(src, *operands, mode="ZEROING"):
        count, dst, mask = _second_dst_mask(operands)
        require_one_of(f"{name}'s dtype", common_dtype(src, dst), INTS + LONGS)
        active = mask.active(dst.width)
        # Choice: counts keep their own value: a register's signedness may differ, a scalar does not wrap.
        if isinstance(count, Register):
            require(count.dtype in INTS + LONGS and count.width == dst.width, "counts must be as wide as src")
            counts = count.values
        else:
            counts = np.full(dst.lane_count, int(count))
        require((counts[active] >= 0).all(), "a negative shift count")
        return dst.assign_active(
            narrow(formula(src.values, np.clip(counts, 0, 8 * dst.width)), dst.dtype), active, mode
        )

    return _define(name, op, INTS)


def _comparison(name, formula):
    def op(src, *operands, cmp_dtype=None):
        other, dst, mask = _second_dst_mask(operands)
        if cmp_dtype is None and isinstance(other, Register):
            common_dtype(src, other)
        # Choice: cmp_dtype also sets the lane width, and the type to which a scalar is converted.
        dtype = src.dtype if cmp_dtype is None else as_dtype(cmp_dtype)
        right = other.bytes.view(dtype) if isinstance(other, Register) else convert_scalar(other, dtype)
        with ieee():
            holds = formula(widen(src.bytes.view(dtype)), widen(right))
        return dst.assign_lanes(holds & mask.active(dtype.itemsize))

    return _define(name, op, ALL_DTYPES)


Add = _binary("Add", np.add)
Sub = _binary("Sub", np.subtract)
Mul = _binary("Mul", np.multiply)
Div = _binary("Div", _divide)
Max = _binary("Max", _larger)
Min = _binary("Min", _smaller)
Prelu = _binary("Prelu", _leaky, FLOATS)
# Choice: for integers this is the true distance, which wraps only at the end.
AbsSub = _binary("AbsSub", lambda a, b: np.abs(a - b))

Adds = _with_scalar("Adds", np.add)
Subs = _with_scalar("Subs", lambda a, s: a + -s)
Muls = _with_scalar("Muls", np.multiply)
Maxs = _with_scalar("Maxs", _larger)
Mins = _with_scalar("Mins", _smaller)
LeakyRelu = _with_scalar("LeakyRelu", _leaky, FLOATS)

Abs = _unary("Abs", np.abs)
Neg = _unary("Neg", np.negative)
Relu = _unary("Relu", lambda a: _larger(a, 0))
Truncate = _unary("Truncate", np.trunc, FLOATS)
Sqrt = _unary("Sqrt", np.sqrt, FLOATS)
Exp = _unary("Exp", np.exp, FLOATS)
Ln = _unary("Ln", np.log, FLOATS)
Log = _unary("Log", np.log, FLOATS)
Log2 = _unary("Log2", np.log2, FLOATS)
Log10 = _unary("Log10", np.log10, FLOATS)

MulAddDst = _with_dst("MulAddDst", multiply_add)
MulDstAdd = _with_dst("MulDstAdd", lambda a, b, d: multiply_add(d, a, b))

And = _logic("And", np.bitwise_and)
Or = _logic("Or", np.bitwise_or)
Xor = _logic("Xor", np.bitwise_xor)

ShiftLeft = _shift("ShiftLeft", np.left_shift)
ShiftRight = _shift("ShiftRight", np.right_shift)

Eq = _comparison("Eq", np.equal)
Ne = _comparison("Ne", np.not_equal)
Lt = _comparison("Lt", np.less)
Le = _comparison("Le", np.less_equal)
Gt = _comparison("Gt", np.greater)
Ge = _comparison("Ge", np.greater_equal)


def Not(src, dst, mask, *, mode="ZEROING"):
    return _bitwise(np.invert, [src], dst, mask, mode)


def Axpy(src, dst, mask, scalar, *, mode="ZEROING"):
    # Choice: the product is rounded before the sum, since only MulAddDst and MulDstAdd are called fused.
    def formula(a, d, s):
        return widen(narrow(a * s, dst.dtype)) + d

    return _apply("Axpy", formula, [src, dst], dst, mask, mode, scalar)


def Mull(src0, src1, low, high, mask, *, mode="ZEROING"):
    dtype = common_dtype(src0, src1, low, high)
    require_one_of("Mull's dtype", dtype, LANEWISE_DTYPES["Mull"])
    require(low is not high, "the destinations must differ")
    product = src0.values * src1.values  # may wrap in int64, which keeps all 64 bits
    high.assign_active(narrow(product >> 32, dtype), mask.active(4), mode)
    return low.assign_active(narrow(product, dtype), mask.active(4), mode)


def FusedExpSub(src, maximum, dst, mask, *, layout="ZERO"):
    require_one_of("FusedExpSub's source dtype", common_dtype(src, maximum), LANEWISE_DTYPES["FusedExpSub"])
    require(dst.dtype == F32, "FusedExpSub's dst must be f32")
    require_one_of("layout", layout, ("ZERO", "ONE"))
    chosen = slice(None) if src.dtype == F32 else slice(int(layout == "ONE"), None, 2)
    with ieee():
        # Choice: the difference is rounded to f32, so that from f32 this equals Sub then Exp.
        difference = narrow(src.values[chosen] - maximum.values[chosen], F32)
        return dst.assign_active(narrow(np.exp(widen(difference)), F32), mask.active(4))


def _with_carry(invert):
    def op(src0, src1, carry_in, dst, carry_out, mask):
        require_one_of("dtype", common_dtype(src0, src1, dst), (I32, U32))
        active = mask.active(4)
        total = src0.unsigned().astype(np.int64) + invert(src1.unsigned()) + carry_in.active(4)
        carry_out.assign_lanes(active & (total >= 2**32))
        return dst.assign_active(narrow(total, dst.dtype), active)

    return op


Addc, Subc = _with_carry(np.positive), _with_carry(np.invert)

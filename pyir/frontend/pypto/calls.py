"""`Vf`: each VF op by PyPTO's name, with no destination operand."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from pyir.frontend.pypto import shapes
from pyir.frontend.pypto.emit import (
    as_dtype,
    assigned,
    call,
    copying,
    destination,
    emit,
    kept,
    require_default,
    retyped,
)
from pyir.frontend.pypto.enums import (
    BinType,
    CastLayout,
    DuplicatePos,
    HistType,
    IndexOrder,
    MaskPattern,
    MaskWidth,
    MergeMode,
    SaturateMode,
    SqueezeMode,
    VFRoundMode,
)
from pyir.frontend.pypto.memory import MemoryCalls
from pyir.frontend.pypto.registers import Register, as_register
from pyir.frontend.pypto.scope import current, named, special
from pyir.frontend.pypto.shapes import Scalar
from pyir.ir import F16, F32, I16, I32, ScalarType, Value
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ir.errors import unknown_name
from pyir.ops.vf.types import lane_count
from pyir.registry.numbers import natural_type


def _dtype_of(scalar: object) -> ScalarType:
    if isinstance(scalar, NUMBER_CLASSES):
        return natural_type(scalar).element
    return scalar.type.element if isinstance(scalar, Value) else F32  # the op says what is wrong with anything else


class _Calls(type):
    if not TYPE_CHECKING:

        def __getattr__(cls, name: str) -> NoReturn:
            raise unknown_name("call of Vf", name, [known for known in dir(cls) if known[0] != "_"])


class Vf(MemoryCalls, metaclass=_Calls):
    """The calls of a vector function: `x = Vf.add(a, b, mask)`."""

    add = shapes.binary("Add")
    sub = shapes.binary("Sub")
    mul = shapes.binary("Mul")
    div = shapes.binary("Div")
    max = shapes.binary("Max")
    min = shapes.binary("Min")
    abs_sub = shapes.binary("AbsSub")
    prelu = shapes.binary("Prelu")
    mul_add_dst = shapes.binary("MulAddDst", accumulates=True)
    mul_dst_add = shapes.binary("MulDstAdd", accumulates=True)
    adds = shapes.with_scalar("Adds")
    subs = shapes.with_scalar("Subs")
    muls = shapes.with_scalar("Muls")
    maxs = shapes.with_scalar("Maxs")
    mins = shapes.with_scalar("Mins")
    leaky_relu = shapes.with_scalar("LeakyRelu")
    axpy = shapes.with_scalar("Axpy", accumulates=True)
    abs = shapes.unary("Abs")
    neg = shapes.unary("Neg")
    relu = shapes.unary("Relu")
    truncate = shapes.unary("Truncate")
    log2 = shapes.unary("Log2")
    log10 = shapes.unary("Log10")
    not_ = shapes.unary("Not")
    exp = shapes.with_precision("Exp")
    ln = shapes.with_precision("Ln")
    log = shapes.with_precision("Log")
    sqrt = shapes.with_precision("Sqrt", True)  # it is correctly rounded in any case
    and_ = shapes.on_bits("And")
    or_ = shapes.on_bits("Or")
    xor = shapes.on_bits("Xor")
    shift_left = shapes.on_bits("ShiftLeft")
    shift_right = shapes.on_bits("ShiftRight")
    eq = shapes.comparison("Eq")
    ne = shapes.comparison("Ne")
    lt = shapes.comparison("Lt")
    le = shapes.comparison("Le")
    gt = shapes.comparison("Gt")
    ge = shapes.comparison("Ge")
    reduce_sum = shapes.reduction("ReduceSum")
    reduce_max = shapes.reduction("ReduceMax")
    reduce_min = shapes.reduction("ReduceMin")
    pack = shapes.resizing("Pack")
    unpack = shapes.resizing("Unpack")
    interleave = shapes.two_by_two("Interleave")
    de_interleave = shapes.two_by_two("DeInterleave")
    addc = shapes.with_carry("Addc")
    subc = shapes.with_carry("Subc")

    @staticmethod
    @call("CreateMask")
    def create_mask(*, pattern: MaskPattern | None = None, dtype: ScalarType | None = None) -> Register:
        return Register(emit("CreateMask", pattern=pattern, dtype=dtype), dtype or F32)

    @staticmethod
    @call("UpdateMask")
    def update_mask(count: Value | int, /, *, dtype: ScalarType | None = None) -> Register:
        return Register(emit("UpdateMask", count, dtype=dtype), dtype or F32)

    @staticmethod
    @call("MaskGenWithRegTensor")
    def mask_gen_with_reg_tensor(src: Register, /, *, offset: int | None = None) -> Register:
        return Register(emit("MaskGenWithRegTensor", as_register(src), offset=offset), src.dtype)

    @staticmethod
    @call("GetMaskSpr")
    def get_mask_spr(*, width: MaskWidth | None = None) -> Register:
        return Register(emit("GetMaskSpr", special(), width=width), I16 if named(width) == "B16" else I32)

    @staticmethod
    @call("Duplicate")
    def full(
        value: Scalar | Register,
        mask: Register | None = None,
        /,
        *,
        dtype: ScalarType | None = None,
        mode: MergeMode | None = None,
        pos: DuplicatePos | None = None,
    ) -> Register:
        if isinstance(value, Register):
            result = destination(value := as_dtype(value, dtype), mode)
        elif named(mode) == "MERGING":
            result = as_dtype(kept("MERGING"), dtype)
        else:
            result = retyped(_dtype_of(value), dtype)
        emit("Duplicate", result, value, mask, mode=mode, pos=pos)
        return result

    @staticmethod
    @call("Arange")
    def arange(start: Scalar, /, *, dtype: ScalarType | None = None, index_order: IndexOrder | None = None) -> Register:
        result = retyped(_dtype_of(start), dtype)
        if result.dtype.bits == 64 and named(index_order) == "DECREASE_ORDER":  # PyPTO counts these down from start
            start = current().b.cast(start, result.dtype) - (lane_count(result.dtype) - 1)
        emit("Arange", result, start, order=index_order)
        return result

    @staticmethod
    @call("Move")
    def move(src: Register, mask: Register | None = None, /, *, mode: MergeMode | None = None) -> Register:
        merges = mask is not None and not as_register(src).is_mask and named(mode) != "ZEROING"
        result = kept("vf.Move") if merges and assigned() is not None else destination(src)
        emit("Move", src, result, mask, mode=mode)
        return result

    @staticmethod
    @call("BitCast")
    def bit_cast(src: Register, /, *, dtype: ScalarType) -> Register:
        emit("BitCast", src, result := Register.declared(dtype))
        return result

    @staticmethod
    @call("Select")
    def select(
        src_true: Register, src_false: Register, mask: Register, /, *, mode: MergeMode | None = None
    ) -> Register:
        require_default("mode", mode, "ZEROING", "MERGING")  # it writes every lane in either
        emit("Select", src_true, src_false, result := copying(src_true), mask)
        return result

    @staticmethod
    @call("Cast")
    def astype(
        src: Register,
        mask: Register,
        /,
        *,
        dtype: ScalarType,
        layout: CastLayout | None = None,
        round_mode: VFRoundMode | None = None,
        saturate: SaturateMode | None = None,
        mode: MergeMode | None = None,
    ) -> Register:
        """Convert to `dtype` without packing. To fp8 it saturates by default."""
        require_default("mode", mode, "ZEROING")
        result = Register.declared(dtype)
        saturate = SaturateMode.ON if saturate is None and result.dtype.is_storage_only else saturate
        emit("Cast", src, result, mask, layout=layout, round_mode=round_mode, saturate=saturate)
        return result

    @staticmethod
    @call("MulsCast")
    def muls_cast(
        src: Register, scalar: Scalar, mask: Register, /, *, dtype: ScalarType = F16, layout: CastLayout | None = None
    ) -> Register:
        emit("MulsCast", src, result := Register.declared(dtype), mask, scalar, layout=layout)
        return result

    @staticmethod
    @call("FusedExpSub")
    def exp_sub(
        src: Register,
        top: Register,
        mask: Register,
        /,
        *,
        dtype: ScalarType = F32,
        layout: CastLayout | None = None,
    ) -> Register:
        emit("FusedExpSub", src, top, result := Register.declared(dtype), mask, layout=layout)
        return result

    @staticmethod
    @call("Mull")
    def mull(
        src0: Register, src1: Register, mask: Register, /, *, mode: MergeMode | None = None
    ) -> tuple[Register, Register]:
        low, high = destination(src0, mode), destination(src0, mode, 1)
        emit("Mull", src0, src1, low, high, mask, mode=mode)
        return low, high

    @staticmethod
    @call("PairReduceSum")
    def pair_reduce_sum(src: Register, mask: Register, /, *, mode: MergeMode | None = None) -> Register:
        require_default("mode", mode, "ZEROING")
        emit("PairReduceSum", src, result := destination(src), mask)
        return result

    @staticmethod
    @call("Squeeze")
    def squeeze(
        src: Register, mask: Register, /, *, gather_mode: SqueezeMode | None = None, dtype: ScalarType | None = None
    ) -> Register:
        """Active lanes to the front. Unless told NO_STORE_REG, it notes their bytes for `store_unalign`."""
        mode, result = gather_mode or SqueezeMode.STORE_REG, copying(src, dtype)
        spr = special() if named(mode) == "STORE_REG" else None
        emit("Squeeze", as_dtype(src, result.dtype), result, mask, spr, gather_mode=mode)
        return result

    @staticmethod
    @call("Unsqueeze")
    def unsqueeze(mask: Register, /, *, dtype: ScalarType | None = None) -> Register:
        emit("Unsqueeze", result := retyped(as_register(mask).dtype, dtype), mask)
        return result

    @staticmethod
    @call("Histograms")
    def histograms(
        src: Register, mask: Register, /, *, bin_type: BinType | None = None, hist_type: HistType | None = None
    ) -> Register:
        emit("Histograms", src, result := kept("vf.Histograms"), mask, bin_type=bin_type, hist_type=hist_type)
        return result


CALLS = {name: getattr(Vf, name) for name in dir(Vf) if not name.startswith("_")}
for _name, _call in CALLS.items():
    _call.__name__, _call.__qualname__ = _name, f"Vf.{_name}"

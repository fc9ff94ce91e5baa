"""The shapes of call that several ops have. Each function here makes the call for one op."""

from __future__ import annotations

from collections.abc import Callable

from pyir.frontend.pypto.emit import as_dtype, assigned, call, copying, destination, emit, kept, require_default
from pyir.frontend.pypto.enums import MergeMode, PackPart
from pyir.frontend.pypto.registers import Register, as_register
from pyir.ir import ScalarType, UsageError, Value

Scalar = Value | float
OneResult = Callable[..., Register]
TwoResults = Callable[..., tuple[Register, Register]]


def unary(op: str) -> OneResult:
    @call(op)
    def shape(src: Register, mask: Register, /, *, mode: MergeMode | None = None) -> Register:
        emit(op, src, result := destination(src, mode), mask, mode=mode)
        return result

    return shape


def with_precision(op: str, *honoured: object) -> OneResult:
    @call(op)
    def shape(
        src: Register, mask: Register, /, *, mode: MergeMode | None = None, precision: bool | str | None = None
    ) -> Register:
        require_default("precision", precision, False, *honoured)
        emit(op, src, result := destination(src, mode), mask, mode=mode)
        return result

    return shape


def binary(op: str, *, accumulates: bool = False) -> OneResult:
    @call(op)
    def shape(src0: Register, src1: Register, mask: Register, /, *, mode: MergeMode | None = None) -> Register:
        emit(op, src0, src1, result := kept(f"vf.{op}") if accumulates else destination(src0, mode), mask, mode=mode)
        return result

    return shape


def with_scalar(op: str, *, accumulates: bool = False) -> OneResult:
    @call(op)
    def shape(src: Register, scalar: Scalar, mask: Register, /, *, mode: MergeMode | None = None) -> Register:
        emit(op, src, result := kept(f"vf.{op}") if accumulates else destination(src, mode), mask, scalar, mode=mode)
        return result

    return shape


def on_bits(op: str) -> OneResult:
    @call(op)
    def shape(
        src0: Register,
        src1: Register | Scalar,
        mask: Register,
        /,
        *,
        mode: MergeMode | None = None,
        dtype: ScalarType | None = None,
    ) -> Register:
        src0, src1 = as_dtype(src0, dtype), as_dtype(src1, dtype) if isinstance(src1, Register) else src1
        emit(op, src0, src1, result := destination(src0, mode), mask, mode=mode)
        return result

    return shape


def comparison(op: str) -> OneResult:
    @call(op)
    def shape(
        src0: Register, src1: Register | Scalar, mask: Register, /, *, cmp_dtype: ScalarType | None = None
    ) -> Register:
        dtype, old = as_register(src0).dtype, assigned()
        if isinstance(src1, Register) and src1.dtype is not dtype and src1.dtype.bits == dtype.bits:
            cmp_dtype = cmp_dtype or dtype
        result = old.alike() if old is not None and old.is_mask else Register.declared(dtype, is_mask=True)
        emit(op, src0, src1, result, mask, cmp_dtype=cmp_dtype)
        return result

    return shape


def reduction(op: str) -> OneResult:
    @call(op)
    def shape(
        src: Register, mask: Register, /, *, datablock: bool = False, merge_mode: MergeMode | None = None
    ) -> Register:
        require_default("merge_mode", merge_mode, "ZEROING")
        emit(op, src, result := destination(src), mask, datablock=datablock)
        return result

    return shape


def resizing(op: str) -> OneResult:
    @call(op)
    def shape(src: Register, /, *, dtype: ScalarType | None = None, part: PackPart | None = None) -> Register:
        if dtype is None and not as_register(src).is_mask:
            raise UsageError(f"vf.{op} of a register needs dtype=, that of its result")
        emit(op, src, result := copying(src, dtype), part=part)
        return result

    return shape


def two_by_two(op: str) -> TwoResults:
    @call(op)
    def shape(src0: Register, src1: Register, /, *, dtype: ScalarType | None = None) -> tuple[Register, Register]:
        results = copying(src0, dtype), copying(src0, dtype, 1)
        emit(op, src0, src1, *results, dtype=(dtype or src0.dtype) if src0.is_mask else None)
        return results

    return shape


def with_carry(op: str) -> TwoResults:
    @call(op)
    def shape(
        src0: Register, src1: Register, carry_in: Register, mask: Register, /, *, mode: MergeMode | None = None
    ) -> tuple[Register, Register]:
        require_default("mode", mode, "ZEROING")
        result = destination(src0)
        emit(op, src0, src1, carry_in, result, carry := Register.declared(result.dtype, is_mask=True), mask)
        return carry, result

    return shape

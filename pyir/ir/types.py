"""The types of values."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import attrs
import ml_dtypes
import numpy as np

from pyir.ir.errors import UsageError, unknown_name
from pyir.ir.formats import FloatFormat
from pyir.ir.limits import MAX_LDS_ALIGN, MAX_VECTOR_LENGTH
from pyir.ir.location import is_users
from pyir.ir.records import REGISTER_TYPE, Type
from pyir.ir.records import SCALAR_TYPES as SCALAR_TYPES

Kind = Literal["bool", "signed", "unsigned", "float", "opaque"]


class DataType(Type):
    """What a thread holds in registers: a scalar or a vector."""

    __slots__ = ()

    @property
    def lanes(self) -> int:
        return 1

    @property
    def nbytes(self) -> int:
        return self.lanes * self.element.dtype.itemsize

    def of(self, element: ScalarType) -> DataType:
        """The same shape with another element type."""
        return element


@attrs.frozen(eq=False, repr=False)
class ScalarType(DataType):
    """One number. There is one object for each, such as `F32`."""

    name: str
    kind: Kind
    bits: int
    dtype: np.dtype[Any] = attrs.field(converter=np.dtype)
    format: FloatFormat | None = None

    @property
    def element(self) -> ScalarType:
        return self

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def is_storage_only(self) -> bool:
        """Whether it is a float too narrow for any GPU to compute in, which can only be moved and converted."""
        return self.is_float and self.bits < 16

    def __eq__(self, other: object) -> bool:
        """It equals NumPy's and torch's names for it, so that `x.dtype == np.float32` holds in a traced function."""
        if other is self or isinstance(other, Type):
            return other is self
        if isinstance(other, str) or any(other is kind for kind in (bool, int, float)):
            return is_users(sys._getframe(1).f_code.co_filename) and self._is_spelt(other)
        is_numpy = isinstance(other, np.dtype) or (isinstance(other, type) and issubclass(other, np.generic))
        return bool(other in (self.dtype, self.dtype.type) if is_numpy else str(other) == f"torch.{self.dtype.name}")

    def _is_spelt(self, spelling: Any) -> bool:
        """Whether NumPy takes this for it. pyir's own names are no such spellings, since "i8" is int64 to NumPy."""
        try:
            return spelling not in SCALAR_TYPES and self.dtype == np.dtype(spelling)
        except (TypeError, ValueError, SyntaxError):
            return False

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__

    def __reduce__(self) -> str:
        return self.name.upper()


def _float(name: str, dtype: type[np.generic], format: FloatFormat) -> ScalarType:
    return ScalarType(name, "float", format.bits, dtype, format)


I1 = ScalarType("i1", "bool", 1, np.bool_)
I8 = ScalarType("i8", "signed", 8, np.int8)
I16 = ScalarType("i16", "signed", 16, np.int16)
I32 = ScalarType("i32", "signed", 32, np.int32)
I64 = ScalarType("i64", "signed", 64, np.int64)
U8 = ScalarType("u8", "unsigned", 8, np.uint8)
U16 = ScalarType("u16", "unsigned", 16, np.uint16)
U32 = ScalarType("u32", "unsigned", 32, np.uint32)
U64 = ScalarType("u64", "unsigned", 64, np.uint64)
F16 = _float("f16", np.float16, FloatFormat(5, 10, 15))
BF16 = _float("bf16", ml_dtypes.bfloat16, FloatFormat(8, 7, 127))
F32 = _float("f32", np.float32, FloatFormat(8, 23, 127))
F64 = _float("f64", np.float64, FloatFormat(11, 52, 1023))
F8E4M3 = _float("f8e4m3", ml_dtypes.float8_e4m3fn, FloatFormat(4, 3, 7, "all ones"))
F8E5M2 = _float("f8e5m2", ml_dtypes.float8_e5m2, FloatFormat(5, 2, 15))
F8E4M3FNUZ = _float("f8e4m3fnuz", ml_dtypes.float8_e4m3fnuz, FloatFormat(4, 3, 8, "negative zero"))
F8E5M2FNUZ = _float("f8e5m2fnuz", ml_dtypes.float8_e5m2fnuz, FloatFormat(5, 2, 16, "negative zero"))
# rocke's formats that pyir only moves and reinterprets. The first two are whichever fp8 the target has.
FP8E4M3 = ScalarType("fp8e4m3", "opaque", 8, np.uint8)
BF8E5M2 = ScalarType("bf8e5m2", "opaque", 8, np.uint8)
E8M0 = ScalarType("e8m0", "opaque", 8, np.uint8)
E5M3 = ScalarType("e5m3", "opaque", 8, np.uint8)
TF32 = ScalarType("tf32", "opaque", 32, np.uint32)

COMMON_TYPES = (I1, I8, I16, I32, I64, U8, U16, U32, F16, BF16, F32)
"""The types that every level has. The others are for kernels in one thread's view."""
FP8_TYPES = (F8E4M3, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ)

SCALAR_TYPES.update({t.name: t for t in (*COMMON_TYPES, U64, F64, *FP8_TYPES)})
INT_OF_BITS = {t.bits: t for t in (I1, I8, I16, I32, I64)}
SCALAR_OF_DTYPE = {t.dtype: t for t in SCALAR_TYPES.values()}
SCALAR_TYPES.update({t.name: t for t in (FP8E4M3, BF8E5M2, E8M0, E5M3, TF32)})


def whole_number(value: Any, what: str, low: int, high: int) -> int:
    """`value` as an int from `low` to `high`, or an error about `what`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= int(value) <= high:
        raise UsageError(f"{what} must be a whole number from {low} to {high}, got {value!r}")
    return operator.index(value)


def _scalar(value: ScalarType) -> ScalarType:
    if not isinstance(value, ScalarType):
        raise UsageError(f"an element type must be a scalar type such as F32, got {value!r}")
    return value


def _stored(value: ScalarType) -> ScalarType:
    if value is I1:
        raise UsageError("memory cannot hold i1; use I8")
    return _scalar(value)


def _vector_length(count: int) -> int:
    return whole_number(count, "a vector's length", 1, MAX_VECTOR_LENGTH)


def _address_space(space: str) -> str:
    if space != "global":
        raise unknown_name("address space", space, ["global"])
    return space


def power_of_two(value: Any, what: str, high: int) -> int:
    if whole_number(value, what, 1, high).bit_count() != 1:
        raise UsageError(f"{what} must be a power of two, got {value}")
    return int(value)


def _buffer_alignment(align: int) -> int:
    return max(power_of_two(align, "align", MAX_LDS_ALIGN), SmemType.ALIGN)


def _buffer_shape(shape: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple) or not shape:
        raise UsageError(f"an LDS buffer's shape must be a list of sizes, got {shape!r}")
    return tuple(whole_number(size, "an LDS buffer's size", 1, 2**31 - 1) for size in shape)


@REGISTER_TYPE("vec")
class VectorType(DataType):
    """`count` scalars in one thread."""

    elem: ScalarType = attrs.field(converter=_scalar)
    count: int = attrs.field(converter=_vector_length)

    @property
    def element(self) -> ScalarType:
        return self.elem

    @property
    def lanes(self) -> int:
        return self.count

    def of(self, element: ScalarType) -> VectorType:
        return VectorType(element, self.count)

    @property
    def name(self) -> str:
        """As rocke spells it."""
        return f"vec<{self.elem}x{self.count}>"


class MemoryType(Type):
    """Something that loads and stores address: a global pointer or an LDS buffer."""

    __slots__ = ()


@REGISTER_TYPE("ptr")
class PtrType(MemoryType):
    """A place in global memory: the start of an array, or a view into one."""

    pointee: ScalarType = attrs.field(converter=_stored)
    space: str = attrs.field(default="global", converter=_address_space)

    @property
    def element(self) -> ScalarType:
        return self.pointee

    def __str__(self) -> str:
        return f"ptr<{self.pointee}>"

    @property
    def name(self) -> str:
        """As rocke spells it."""
        return f"ptr<{self.pointee},{self.space}>"


@REGISTER_TYPE("smem")
class SmemType(MemoryType):
    """A row-major buffer in LDS, shared by a block, that starts at a multiple of `align` bytes."""

    ALIGN: ClassVar[int] = 16
    elem: ScalarType = attrs.field(converter=_stored)
    shape: tuple[int, ...] = attrs.field(converter=_buffer_shape)
    align: int = attrs.field(default=ALIGN, converter=_buffer_alignment)

    @property
    def element(self) -> ScalarType:
        return self.elem

    @property
    def name(self) -> str:
        """As rocke spells it."""
        return f"smem<{self.elem}, [{'x'.join(map(str, self.shape))}]>"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.elem.nbytes

    @property
    def footprint(self) -> int:
        """The bytes it takes up once the next buffer is aligned."""
        return aligned(self.nbytes, self.ALIGN)

    def __str__(self) -> str:
        return f"smem<{self.elem}, {list(self.shape)}{'' if self.align == self.ALIGN else f', {self.align}'}>"


def aligned(offset: int, align: int) -> int:
    """The first multiple of `align` from `offset` on."""
    return -(-offset // align) * align


def lds_offsets(buffers: Iterable[SmemType]) -> list[int]:
    """Where each buffer starts when they lie one after another, and last where they end."""
    offsets = [0]
    for buffer in buffers:
        offsets[-1] = aligned(offsets[-1], buffer.align)
        offsets.append(offsets[-1] + buffer.footprint)
    return offsets

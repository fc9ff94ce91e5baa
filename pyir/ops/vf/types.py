"""The types of VF's variables, and the constraints that its operands use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import attrs

from pyir.ir import BF16, F16, F32, I8, I16, I32, I64, U8, U16, U32, DeduceError, MemoryType, ScalarType, Type
from pyir.registry import Constraint

REGISTER_BYTES = 256
BLOCK_BYTES = 32
BLOCKS = REGISTER_BYTES // BLOCK_BYTES

INTS = (I8, U8, I16, U16, I32, U32)
FLOATS = (F16, BF16, F32)
DTYPES = INTS + FLOATS
UNSIGNED = {1: U8, 2: U16, 4: U32}
SIGNED = {1: I8, 2: I16, 4: I32, 8: I64}


def either_of(choices: Sequence[object]) -> str:
    *most, last = map(str, choices)
    return f"{', '.join(most)} or {last}" if most else last


def lane_dtype(dtype: ScalarType) -> ScalarType:
    if dtype is I64:
        raise DeduceError("64-bit lanes are not supported yet")
    if dtype not in DTYPES:
        raise DeduceError(f"a lane must be {either_of(DTYPES)}, got {dtype!r}")
    return dtype


def lane_count(dtype: ScalarType) -> int:
    return REGISTER_BYTES // dtype.nbytes


class VariableType(Type):
    """A value of such a type names a mutable variable of a wave; it is no snapshot of its content."""

    __slots__ = ()


@attrs.frozen
class _WithDtype(VariableType):
    dtype: ScalarType = attrs.field(converter=lane_dtype)

    @property
    def element(self) -> ScalarType:
        return self.dtype


@attrs.frozen
class RegisterType(_WithDtype):
    """256 bytes, as lanes of `dtype`."""

    keyword: ClassVar[str] = "vreg"


@attrs.frozen
class MaskType(VariableType):
    """One bit for each byte of a register, held as u16 words."""

    keyword: ClassVar[str] = "vmask"

    @property
    def element(self) -> ScalarType:
        return U16


@attrs.frozen
class CursorType(_WithDtype):
    """A place in a tile of `dtype` elements."""

    keyword: ClassVar[str] = "vcursor"


@attrs.frozen
class LoadStagingType(VariableType):
    """The staging register of unaligned loads."""

    keyword: ClassVar[str] = "vload_staging"


@attrs.frozen
class StoreStagingType(VariableType):
    """The staging register of unaligned stores."""

    keyword: ClassVar[str] = "vstore_staging"


def register_of(dtypes: Sequence[ScalarType]) -> Constraint:
    """Registers with one of `dtypes`."""
    description = "a register" if dtypes == DTYPES else f"a register of {either_of(dtypes)}"
    return Constraint(description, lambda type: isinstance(type, RegisterType) and type.dtype in dtypes)


def _of_class(description: str, *classes: type[Type]) -> Constraint:
    return Constraint(description, lambda type: isinstance(type, classes))


REGISTER = register_of(DTYPES)
MASK = _of_class("a mask", MaskType)
REGISTER_OR_MASK = _of_class("a register or a mask", RegisterType, MaskType)
REGISTER_OR_SCALAR = _of_class("a register or a scalar", RegisterType, ScalarType)
TILE = _of_class("a global pointer, an LDS buffer or a Cursor", MemoryType, CursorType)
LOAD_STAGING = _of_class("what LoadUnalignInit gives", LoadStagingType)
STORE_STAGING = _of_class("what UnalignRegForStore gives", StoreStagingType)
WHOLE_NUMBER = Constraint("an integer scalar", (*INTS, I64).__contains__)

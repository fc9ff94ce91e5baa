"""The types of VF's variables, and the constraints that its operands use."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from pyir.ir import (
    BF16,
    F16,
    F32,
    I1,
    I8,
    I16,
    I32,
    I64,
    REGISTER_TYPE,
    U8,
    U16,
    U32,
    U64,
    DeduceError,
    MemoryType,
    ScalarType,
    Type,
    VariableType,
)
from pyir.ir.types import FP8_TYPES
from pyir.ops.runs import run_of
from pyir.registry import Constraint
from pyir.targets import Target

REGISTER_BYTES = 256
BLOCK_BYTES = 32
BLOCKS = REGISTER_BYTES // BLOCK_BYTES

INTS = (I8, U8, I16, U16, I32, U32, I64, U64)
FLOATS = (F16, BF16, F32)
DTYPES = INTS + FLOATS  # those that have arithmetic
LANES = (*DTYPES, *FP8_TYPES)
UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}
SIGNED = {1: I8, 2: I16, 4: I32, 8: I64}


def either_of(choices: Sequence[object]) -> str:
    *most, last = map(str, choices)
    return f"{', '.join(most)} or {last}" if most else last


def lane_dtype(dtype: ScalarType) -> ScalarType:
    if dtype not in LANES:
        raise DeduceError(f"a lane must be {either_of(LANES)}, got {dtype!r}")
    return dtype


def lane_count(dtype: ScalarType) -> int:
    return REGISTER_BYTES // dtype.nbytes


def share_bytes(target: Target) -> int:
    """How much of a register each thread of the wave holds."""
    return REGISTER_BYTES // target.wave_size


def held_as(dtype: ScalarType, target: Target) -> ScalarType:
    """The elements of a share. On wave64 a thread holds half of a 64-bit lane."""
    return dtype if dtype.nbytes <= share_bytes(target) else I32


class VFType(VariableType):
    """A variable of a wave. Its last part says whether anything has written it, for the simulator to check."""

    __slots__ = ()

    def parts(self, target: Target) -> tuple[Type, ...]:
        return (I1,)


@attrs.frozen
class _WithDtype(VFType):
    dtype: ScalarType = attrs.field(converter=lane_dtype)

    @property
    def element(self) -> ScalarType:
        return self.dtype


@REGISTER_TYPE("vreg")
class RegisterType(_WithDtype):
    """256 bytes, as lanes of `dtype`. Beside its share, a thread may know lane 0, which saves a broadcast."""

    def parts(self, target: Target) -> tuple[Type, ...]:
        held = held_as(self.dtype, target)
        share, lowest, knows_lowest = run_of(held, share_bytes(target) // held.nbytes), self.dtype, I1
        return share, lowest, knows_lowest, I1


@REGISTER_TYPE("vmask")
class MaskType(VFType):
    """One bit for each byte of a register, held as u16 words."""

    @property
    def element(self) -> ScalarType:
        return U16

    def parts(self, target: Target) -> tuple[Type, ...]:
        return *[I1] * share_bytes(target), I1


@REGISTER_TYPE("vcursor")
class CursorType(_WithDtype):
    """A place in a tile of `dtype` elements."""

    def parts(self, target: Target) -> tuple[Type, ...]:
        return I64, I1


@REGISTER_TYPE("vspecial")
class SpecialType(VFType):
    """The special-purpose registers: the byte offset AR, the bytes last squeezed, and a 128-bit vector mask."""

    def parts(self, target: Target) -> tuple[Type, ...]:
        return I32, I32, I64, I64, I1


@REGISTER_TYPE("vload_staging")
class LoadStagingType(VFType):
    """The staging register of unaligned loads."""


@REGISTER_TYPE("vstore_staging")
class StoreStagingType(VFType):
    """The staging register of unaligned stores."""


def register_of(dtypes: Sequence[ScalarType]) -> Constraint:
    """Registers with one of `dtypes`."""
    in_short = {LANES: "a register", DTYPES: "a register of any dtype but fp8"}
    description = in_short.get(tuple(dtypes), f"a register of {either_of(dtypes)}")
    return Constraint(description, lambda type: isinstance(type, RegisterType) and type.dtype in dtypes)


def _of_class(description: str, *classes: type[Type]) -> Constraint:
    return Constraint(description, lambda type: isinstance(type, classes))


REGISTER = register_of(LANES)
NUMBERS = register_of(DTYPES)
MASK = _of_class("a mask", MaskType)
REGISTER_OR_MASK = _of_class("a register or a mask", RegisterType, MaskType)
REGISTER_OR_SCALAR = _of_class("a register or a scalar", RegisterType, ScalarType)
TILE = _of_class("a global pointer, an LDS buffer or a Cursor", MemoryType, CursorType)
SPECIAL = _of_class("what SpecialRegisters gives", SpecialType)
LOAD_STAGING = _of_class("what LoadUnalignInit gives", LoadStagingType)
STORE_STAGING = _of_class("what UnalignRegForStore gives", StoreStagingType)
WHOLE_NUMBER = Constraint("an integer scalar", INTS.__contains__)

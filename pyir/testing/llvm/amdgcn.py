"""AMD's intrinsics, after the CDNA and RDNA instruction set manuals and LLVM's AMDGPU guide."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import ml_dtypes
import numpy as np

from pyir.ir import Array
from pyir.testing.llvm.arithmetic import within_range
from pyir.testing.llvm.machine import AnyModel, Machine, model
from pyir.testing.llvm.matrix import Layout, multiply_add, transposed
from pyir.testing.llvm.values import FLOATS, NoModel, Type, Value, choose, concatenate, encode, flushed, reinterpret

_ROW = 16  # lanes


def amdgcn(pattern: str) -> Callable[[AnyModel], AnyModel]:
    return model(rf"llvm\.amdgcn\.{pattern}")


def _is_cdna(m: Machine) -> bool:
    return m.target.processor.startswith("gfx9")


def _zero(like: Value) -> Value:
    return Value(like.type, np.zeros_like(like.bits[:1]))


amdgcn(r"workitem\.id\.x")(lambda m: within_range(m, m.thread))
amdgcn(r"workgroup\.id\.(?P<axis>[xyz])")(lambda m, axis: within_range(m, m.block_ids[:, "xyz".index(axis)]))
amdgcn(r"s\.barrier")(Machine.wait_for_block)
amdgcn(r"(?:wave\.barrier|sched(?:\.group)?\.barrier|iglp\.opt|s\.(?:nop|setprio))")(lambda m, *hints: None)

_APPROXIMATED: dict[str, Callable[[Array], Array]] = {
    "exp2": np.exp2,
    "log": np.log2,
    "rcp": lambda x: 1 / x,
    "rsq": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
}


@amdgcn(rf"(?P<name>{'|'.join(_APPROXIMATED)})\.f32")
def _approximate(m: Machine, x: Value, *, name: str) -> Value:
    return m.result(flushed(_APPROXIMATED[name](flushed(x.floats))), x)


@amdgcn(r"readfirstlane(?:\.\w+)?")
@model('asm "", "=s,0"')
def _read_first_lane(m: Machine, value: Value) -> Value:
    return m.from_lane(value, m.active.reshape(-1, m.wave_size).argmax(axis=1).repeat(m.wave_size))


model('asm "", "=v,0"')(lambda m, value: value)


@amdgcn(r"readlane(?:\.\w+)?")
def _read_lane(m: Machine, value: Value, lane: Value) -> Value:
    lane = _read_first_lane(m, lane)  # it must sit in a scalar register
    return m.tainted(m.from_lane(value, m.scalars(lane) % m.wave_size), lane)


@amdgcn(r"ballot\.i\d+")
def _ballot(m: Machine, vote: Value) -> Value:
    m.require_defined(vote, "the vote")
    return m.result(m.votes(m.active & (m.scalars(vote) == 1))[:, None])


def _read_or(m: Machine, value: Value, lane: Array, otherwise: Value) -> Value:
    """`otherwise` where the lane is negative or inactive."""
    source = np.maximum(lane, 0)
    return choose(((lane >= 0) & m.of_lane(m.active, source))[:, None], m.from_lane(value, source), otherwise)


@amdgcn(r"ds\.bpermute")
def _backward_permute(m: Machine, address: Value, value: Value) -> Value:
    return m.tainted(_read_or(m, value, m.scalars(address) // 4 % m.wave_size, _zero(value)), address)


def _dpp_source(m: Machine, control: int) -> Any:
    """The lane that each lane reads, or -1."""
    lane, (group, amount) = m.lane, divmod(control, 16)
    column = lane % _ROW
    row = lane - column
    if control < 0x100:  # quad_perm
        return lane - lane % 4 + np.array([(control >> shift) & 3 for shift in (0, 2, 4, 6)])[lane % 4]
    if group == 0x10 and amount:  # row_shl
        return np.where(column + amount < _ROW, lane + amount, -1)
    if group == 0x11 and amount:  # row_shr
        return np.where(column - amount >= 0, lane - amount, -1)
    if group == 0x12 and amount:  # row_ror
        return row + (column - amount) % _ROW
    if control == 0x140:  # row_mirror
        return row + 15 - column
    if control == 0x141:  # row_half_mirror
        return lane - lane % 8 + 7 - lane % 8
    if control == 0x142 and _is_cdna(m):  # row_bcast:15
        return np.where(lane >= _ROW, row - 1, -1)
    if control == 0x143 and _is_cdna(m):  # row_bcast:31
        return np.where(lane >= 32, 31, -1)
    if group == 0x15:  # row_share, or row_newbcast
        return row + amount
    if group == 0x16 and not _is_cdna(m):  # row_xmask
        return row + (column ^ amount)
    raise NoModel(f"there is no model of the DPP control {control:#x} on {m.target}")


@amdgcn(r"update\.dpp\.\w+")
def _dpp(m: Machine, old: Value, value: Value, control: Value, rows: Value, banks: Value, bound: Value) -> Value:
    moved = _read_or(m, value, _dpp_source(m, control.immediate), _zero(value) if bound.immediate else old)
    written = (rows.immediate >> (m.lane // _ROW)) & (banks.immediate >> (m.lane % _ROW // 4)) & 1
    return choose(written[:, None] == 1, moved, old)


@amdgcn(r"permlane(?P<across>x?)16(?:\.\w+)?")
def _permute_row(
    m: Machine, old: Value, value: Value, low: Value, high: Value, fetch_inactive: Value, bound: Value, *, across: str
) -> Value:
    selects = np.where(m.lane % _ROW < 8, m.scalars(low), m.scalars(high))
    row = (m.lane // _ROW) ^ (1 if across else 0)
    source = row * _ROW + ((selects >> (4 * (m.lane % 8))) & 15)
    if fetch_inactive.immediate:
        return m.from_lane(value, source)
    return _read_or(m, value, source, _zero(value) if bound.immediate else old)


@amdgcn(r"make\.buffer\.rsrc\..+")
def _describe_buffer(m: Machine, *fields: Value) -> Value:
    return concatenate(*[Value(Type(64), field.bits.astype(np.uint64), field.poison) for field in fields])


def raw_buffer(m: Machine, descriptor: Value) -> tuple[Array, Array]:
    """Its base, and its size in bytes."""
    base, stride, records, flags = m.spread(descriptor.bits).T

    def field(first: int, width: int) -> Array:
        return np.asarray((flags >> first) & ((1 << width) - 1))

    data_format = field(15, 4) if _is_cdna(m) else field(12, 6)
    adds_thread_id, kind, counts_bytes = field(23, 1), field(30, 2), _is_cdna(m) or field(28, 2) == 3
    is_raw = (stride == 0) & (data_format != 0) & (adds_thread_id == 0) & (kind == 0) & counts_bytes
    m.report(m.active & ~is_raw, f"on {m.target} the descriptor is not that of a raw buffer with bounds in bytes")
    return base, records % (1 << 32)


def _fp8(m: Machine, name: str) -> Any:
    """CDNA 3 has the FNUZ formats, and later GPUs have OCP's."""
    if m.target.processor.startswith("gfx94"):
        return np.dtype(ml_dtypes.float8_e4m3fnuz if name == "fp8" else ml_dtypes.float8_e5m2fnuz)
    return np.dtype(ml_dtypes.float8_e4m3fn if name == "fp8" else ml_dtypes.float8_e5m2)


@amdgcn(r"cvt\.pk\.(?P<name>fp8|bf8)\.f32")
def _narrow_pair(m: Machine, low: Value, high: Value, old: Value, to_upper_half: Value, *, name: str) -> Value:
    """It does not saturate: what overflows is infinite, or NaN."""
    pair = concatenate(low, high).floats.astype(np.float32).astype(_fp8(m, name)).view(np.uint16).astype(np.uint32)
    word = (old.bits & 0xFFFF) | (pair << 16) if to_upper_half.immediate else (old.bits & 0xFFFF0000) | pair
    return m.result(word, low, high, old)


@amdgcn(r"cvt\.(?:pk\.)?f32\.(?P<name>fp8|bf8)")
def _widen(m: Machine, word: Value, part: Value, *, name: str) -> Value:
    lanes = m.instruction.type.lanes
    codes = reinterpret(word, Type(8, 4)).bits[:, part.immediate * lanes :][:, :lanes]
    return m.result(codes.view(_fp8(m, name)).astype(np.float32), word)


def _factor(m: Machine, value: Value, format: str) -> Value:
    if format == "i8":
        return reinterpret(value, Type(8, value.type.nbytes))
    names = {"f16": "half", "bf16": "bfloat", "f32": "float"}
    dtype = FLOATS[names[format]] if format in names else _fp8(m, format)
    type = Type(8 * dtype.itemsize, value.type.nbytes // dtype.itemsize, dtype)
    value = reinterpret(value, type)
    if m.target.processor == "gfx90a" and type.width == 16:
        return attrs.evolve(value, bits=encode(flushed(value.floats, type.float_dtype), type))
    return value


_SHAPE = r"(?P<size>4|16|32)x(?P=size)x(?P<depth>\d+)"
_FORMAT = r"(?P<format>b?f16|f32|i8|fp8|bf8)(?:\.1k|\.(?P=format))?"


@amdgcn(rf"mfma\.scale\.f32\.{_SHAPE}\.f8f6f4\.v8i32\.v8i32")
def _mfma_of_any_format(m: Machine, a: Value, b: Value, c: Value, *modifiers: Value, size: str, depth: str) -> Value:
    first, second, *scales = modifiers
    if first.immediate != second.immediate or first.immediate > 1:
        raise NoModel("there is no model of an MFMA of two formats, or of one narrower than a byte")
    return _mfma(m, a, b, c, *scales, size=size, depth=depth, format=("fp8", "bf8")[first.immediate])


@amdgcn(rf"mfma\.[fi]32\.{_SHAPE}\.?{_FORMAT}")
def _mfma(m: Machine, a: Value, b: Value, c: Value, *modifiers: Value, size: str, depth: str, format: str) -> Value:
    n, a, b = int(size), _factor(m, a, format), _factor(m, b, format)
    groups = int(depth) // a.type.lanes
    if any(modifier.immediate for modifier in modifiers) or groups * c.type.lanes != n:
        raise NoModel("there is no model of an MFMA whose blocks share lanes, or that broadcasts or scales")

    def factor(lane: Array, position: Array) -> tuple[Array, Array]:
        return lane % n, lane // n * a.type.lanes + position

    def sums(lane: Array, register: Array) -> tuple[Array, Array]:
        return (register // 4 * groups + lane // n) * 4 + register % 4, lane % n

    return multiply_add(m, (a, factor), (b, transposed(factor)), (c, sums), blocks=64 // (n * groups))


_WMMA_LAYOUTS: dict[str, tuple[Layout, Layout]] = {  # of A, and of C
    "gfx11": (lambda lane, i: (lane % 16, i), lambda lane, i: (2 * i + lane // 16, lane % 16)),
    "gfx12": (
        lambda lane, i: (lane % 16, i // 4 * 8 + lane // 16 * 4 + i % 4),
        lambda lane, i: (lane // 16 * 8 + i, lane % 16),
    ),
}


@amdgcn(r"wmma\.i32\.16x16x16\.iu8\..+")
def _wmma_of_bytes(m: Machine, a_signed: Value, a: Value, b_signed: Value, b: Value, c: Value, clamps: Value) -> Value:
    if clamps.immediate or not (a_signed.immediate and b_signed.immediate):
        raise NoModel("there is no model of a WMMA of unsigned bytes, or that clamps")
    return _wmma(m, a, b, c, format="i8")


@amdgcn(rf"wmma\.f32\.16x16x16\.{_FORMAT}\.v8f32\..+")
def _wmma(m: Machine, a: Value, b: Value, c: Value, *, format: str) -> Value:
    factor, sums = _WMMA_LAYOUTS[m.target.processor[:5]]
    return multiply_add(m, (_factor(m, a, format), factor), (_factor(m, b, format), transposed(factor)), (c, sums))

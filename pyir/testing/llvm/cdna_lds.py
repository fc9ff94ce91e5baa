"""CDNA's copies into LDS and its transposing reads, after the CDNA 3 and CDNA 4 instruction set manuals."""

from __future__ import annotations

import numpy as np

from pyir.ir import Array
from pyir.testing.llvm.amdgcn import amdgcn, raw_buffer
from pyir.testing.llvm.instructions import addresses_of, load
from pyir.testing.llvm.machine import Machine
from pyir.testing.llvm.values import Type, Value, concatenate, reinterpret


def _begin_copy(m: Machine, to: Value, sources: Array, size: int, reach: Array) -> None:
    """A word that ends more than `reach` bytes on is zero. Each copy counts by itself."""
    words = [m.memory.read(sources + at, 4, 4, m.active & (reach >= at + 4))[0] for at in range(0, size, 4)]
    first = m.active.reshape(-1, m.wave_size).argmax(axis=1).repeat(m.wave_size)
    places = m.of_lane(addresses_of(m, to), first) + (m.lane * size).astype(np.uint64)
    m.memory.begin_copy(places, np.concatenate(words, axis=1), 4, m.active)
    m.memory.closed_groups += m.any_in(m.wave_size, m.active)


@amdgcn(r"raw\.ptr\.buffer\.load\.lds")
def _from_buffer(
    m: Machine, descriptor: Value, to: Value, size: Value, offset: Value, scalar: Value, constant: Value, cache: Value
) -> None:
    m.require_defined(offset, "the offset")
    (base, records), distance = raw_buffer(m, descriptor), m.scalars(offset).astype(np.uint64) + constant.immediate
    reach = records.astype(np.int64) - distance.astype(np.int64)
    _begin_copy(m, to, base + distance + m.scalars(scalar), size.immediate, reach)


@amdgcn(r"global\.load\.lds")
def _from_pointer(m: Machine, source: Value, to: Value, size: Value, constant: Value, cache: Value) -> None:
    _begin_copy(m, to, addresses_of(m, source) + constant.immediate, size.immediate, m.scalars(size))


@amdgcn(r"s\.waitcnt")
def _wait(m: Machine, counts: Value) -> None:
    m.memory.end_copies(m.active, (counts.immediate & 15) + (counts.immediate >> 14 << 4))


@amdgcn(r"ds\.read\.tr(?P<bits>8|16)\.b64\.\w+")
def _read_transposed(m: Machine, pointer: Value, *, bits: str) -> Value:
    """Element j of lane l, of 16, is column l of row j. Neighbouring lanes name the parts of a row."""
    m.report(m.active & m.any_in(m.wave_size, ~m.active), "it needs every lane of the wave")
    addresses, count, column = addresses_of(m, pointer), 64 // int(bits), m.lane % 16
    m.report(m.active & (addresses % 8 != 0), "the address is not aligned to 8 bytes")
    elements = []
    for row in range(count):
        start = m.of_lane(addresses, m.lane - column + row * (16 // count) + column // count)
        elements.append(load(m, start + (column % count * 8 // count).astype(np.uint64), Type(int(bits)), 1, m.active))
    return reinterpret(concatenate(*elements), m.instruction.type)

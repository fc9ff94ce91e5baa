"""AMD's raw buffer loads and stores of every size, and its byte permutation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyir.ir import Array
from pyir.testing.llvm.amdgcn import amdgcn, raw_buffer
from pyir.testing.llvm.instructions import load
from pyir.testing.llvm.machine import Machine
from pyir.testing.llvm.values import Type, Value, concatenate, reinterpret

_DATA = r"(?:v\d)?[if](?:8|16|32)"


def _pieces(m: Machine, nbytes: int, *address: Value) -> Iterator[tuple[Array, Array, int]]:
    """The addresses of each word or smaller access, the threads for which it is in bounds, and its size."""
    descriptor, offset, scalar_offset = address
    for operand in address:
        m.require_defined(operand, "the address")
    (base, records), size = raw_buffer(m, descriptor), min(nbytes, 4)
    for start in range(0, nbytes, size):
        distance = m.scalars(offset).astype(np.uint64) + start
        yield base + m.scalars(scalar_offset) + distance, m.active & (distance + size <= records), size


@amdgcn(rf"raw\.ptr\.buffer\.load\.{_DATA}")
def _load(m: Machine, descriptor: Value, offset: Value, scalar_offset: Value, policy: Value) -> Value:
    pieces = _pieces(m, m.instruction.type.nbytes, descriptor, offset, scalar_offset)
    loaded = [load(m, addresses, Type(8 * size), 1, inside) for addresses, inside, size in pieces]
    return reinterpret(concatenate(*loaded), m.instruction.type)


@amdgcn(rf"raw\.ptr\.buffer\.store\.{_DATA}")
def _store(m: Machine, value: Value, descriptor: Value, offset: Value, scalar_offset: Value, policy: Value) -> None:
    m.require_defined(value, "the value")
    data = m.spread(reinterpret(value, Type(8, value.type.nbytes)).bits)
    for number, (addresses, inside, size) in enumerate(_pieces(m, data.shape[1], descriptor, offset, scalar_offset)):
        m.memory.write(addresses, data[:, number * size : (number + 1) * size], 1, inside)


@amdgcn("perm")
def _permute_bytes(m: Machine, high: Value, low: Value, selectors: Value) -> Value:
    first, second, chosen = (m.spread(reinterpret(word, Type(8, 4)).bits) for word in (low, high, selectors))
    data = np.hstack([first, second])
    table = np.hstack([data, (data[:, 1::2] >> 7) * 255, np.zeros_like(data[:, :1]), np.full_like(data[:, :1], 255)])
    picked = np.take_along_axis(table, np.minimum(chosen, 13).astype(np.intp), axis=1)
    return m.result(np.ascontiguousarray(picked).view(np.uint32), high, low, selectors)

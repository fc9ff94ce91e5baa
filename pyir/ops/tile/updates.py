"""Atomic changes at a tile of indices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pyir.ir import DeduceError, MemoryType, PtrType, Trait, Type, Value
from pyir.ir.types import INT_OF_BITS
from pyir.ops import atomics
from pyir.ops.tile.define import define
from pyir.ops.tile.indexed import INDICES, MASK, PRIVATE, SIZE, VALUES, ByValues, check_values, named_shape, places_of
from pyir.ops.tile.memory import PTR
from pyir.ops.tile.registers import Held, Registers, parts_from
from pyir.ops.tile.thread import branch, result_type
from pyir.ops.tile.types import TileType
from pyir.registry import Body

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

updating = functools.partial(
    define, args=[PTR, SIZE, INDICES, VALUES, MASK], reads="ptr", writes="ptr", traits=[Trait.MAY_FAULT]
)


@updating("tile.atomic", attrs=[atomics.KIND], barrier=True)
def atomic(
    ptr: MemoryType, size: Type | None, indices: TileType, values: TileType, mask: TileType | None, *, kind: str
) -> TileType:
    """Combine each value with the element at its index, as a relaxed `memref.atomic` does, in any order.

    It gives what each found there, and zero for an index outside the array.
    """
    check_values(ptr, named_shape(size, indices, mask), values)
    atomics.check_kind(kind, values.elem)
    return TileType(ptr.element, indices.shape, indices.layout)


@atomic.expand
def _(
    b: IRBuilder, ptr: Value, size: Value | None, indices: Held, values: Held, mask: Held | None, *, kind: str
) -> Sequence[Value]:
    result, held = result_type(b), Registers.of(b, values, indices.type.layout)
    places = places_of(b, result, size, indices, mask, writes=True)
    found = [b.atomic(ptr, index, held.run(registers), is_wanted, kind=kind) for registers, index, is_wanted in places]
    is_read = bool(b.expanded.result.users)  # type: ignore[attr-defined]
    copies = result.known_layout.copy_bits()
    return parts_from(b, result, _from_first_copy(b, found, copies) if is_read and copies else found)


def _from_first_copy(b: IRBuilder, values: Sequence[Value], copy_bits: int) -> list[Value]:
    """Only one of the threads that hold an element has made its access, and the others ask that one."""
    thread, threads = b.thread_id_x(), b.kernel.threads(b.target)
    first = thread & ~copy_bits
    if copy_bits < b.target.wave_size:
        return [b.warp_shuffle(value, first & (b.target.wave_size - 1)) for value in values]
    cells = b.smem_alloc(values[0].type.element, [len(values) * threads])
    for i, value in enumerate(values):
        b.memref.store(cells, i * threads + thread, value)
    b.sync()
    received = [b.memref.load(cells, i * threads + first, type=value.type) for i, value in enumerate(values)]
    b.sync()
    return received


@updating(
    "tile.update",
    attrs=[PRIVATE],
    regions=[Body("combine", args=lambda ptr, *_: (ptr.element,) * 2, yields=lambda ptr, *_: (ptr.element,))],
)
def update(
    ptr: MemoryType, size: Type | None, indices: TileType, values: TileType, mask: TileType | None, *, private: bool
) -> None:
    """Atomically replace the element at each index by `combine` of it and the value, in any order.

    It compares and swaps until that succeeds, so it takes any type. `combine` may also be run on a zero element.
    """
    check_values(ptr, named_shape(size, indices, mask), values)
    if not isinstance(ptr, PtrType):
        raise DeduceError(f"the array must be in global memory, got {ptr}")


@update.expand
def _(
    b: IRBuilder,
    ptr: Value,
    size: Value | None,
    indices: Held,
    values: Held,
    mask: Held | None,
    *,
    private: bool,
    combine: Callable[[Value, Value], Value],
) -> None:
    held, elem = Registers.of(b, values), values.type.elem
    word = INT_OF_BITS[elem.bits]
    words = b.view(ptr, 0, PtrType(word))

    def swap(index: Value, value: Value) -> Sequence[Value]:
        def combined(bits: Value) -> Value:
            return b.bitcast(combine(b.bitcast(bits, elem), value), word)

        with b.scf_while([("expected", b.const(0, word))]) as (expected,):
            found = b.atomic_cas(words, index, expected, combined(expected))
            b.scf_break(when=b.cmp_eq(found, expected) | b.cmp_eq(combined(found), found))
            b.scf_yield(found)
        return ()

    for registers, index, is_wanted in places_of(b, values.type, size, indices, mask, writes=True):
        branch(b, is_wanted, functools.partial(swap, index, held.run(registers)), tuple)


for _definition in (atomic, update):
    _definition.implements(ByValues)

"""Accesses at a tile of indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pyir.ir import I32, I64, DeduceError, MemoryType, Trait, Type, Value
from pyir.ops import atomics
from pyir.ops.tile.define import define
from pyir.ops.tile.memory import PTR
from pyir.ops.tile.registers import Held, elements, parts_from
from pyir.ops.tile.thread import Share, all_of, result_type
from pyir.ops.tile.types import TILE, TileType
from pyir.ops.tile.window import is_below
from pyir.registry import INDEX, SCALAR, Arg, Constraint

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

SIZE = Arg("size", "How many elements the array has", INDEX)
INDICES = Arg(
    "indices",
    "They count elements. A negative one lies outside the array, and so can stand for a mask",
    Constraint("a tile of i32 or i64", lambda type: isinstance(type, TileType) and type.elem in (I32, I64)),
)
VALUES = Arg("values", "One for each index", TILE)


def _places(b: IRBuilder, size: Value, indices: Held, *, writes: bool) -> Iterator[tuple[Value, Value | None]]:
    """The index and the mask of each register."""
    share = Share(b, indices.type)
    is_mine = share.is_first_copy() if writes else None
    for register, index in elements(b, indices).items():
        yield index, all_of([is_below(b, index, size), share.within(share.limits(register)), is_mine])


def _check_values(ptr: MemoryType, indices: TileType, values: TileType) -> None:
    if (values.elem, values.shape) != (ptr.element, indices.shape):
        raise DeduceError(f"the values must be {TileType(ptr.element, indices.shape)}, got {values}")


@define(
    "tile.gather",
    args=[PTR, SIZE, INDICES, Arg("other", "What lies outside; zero by default", SCALAR, optional=True, like="ptr")],
    reads="ptr",
    traits=[Trait.MAY_FAULT],
)
def gather(ptr: MemoryType, size: Type, indices: TileType, other: Type | None) -> TileType:
    """Read the element at each index."""
    if other not in (None, ptr.element):
        raise DeduceError(f"other must be {ptr.element}, got {other}")
    return TileType(ptr.element, indices.shape, indices.layout)


@gather.expand
def _(b: IRBuilder, ptr: Value, size: Value, indices: Held, other: Value | None) -> Sequence[Value]:
    places = _places(b, size, indices, writes=False)
    loaded = [b.memref.load(ptr, index, mask, other, type=ptr.type.element) for index, mask in places]
    return parts_from(b, result_type(b), loaded)


@define("tile.scatter", args=[PTR, SIZE, INDICES, VALUES], writes="ptr", traits=[Trait.MAY_FAULT])
def scatter(ptr: MemoryType, size: Type, indices: TileType, values: TileType) -> None:
    """Write each value at its index, if that is inside the array. Two with one index are a race."""
    _check_values(ptr, indices, values)


@scatter.expand
def _(b: IRBuilder, ptr: Value, size: Value, indices: Held, values: Held) -> None:
    held = elements(b, values, indices.type.layout).values()
    for (index, mask), value in zip(_places(b, size, indices, writes=True), held, strict=True):
        b.memref.store(ptr, index, value, mask)


@define(
    "tile.atomic",
    args=[PTR, SIZE, INDICES, VALUES],
    attrs=[atomics.KIND],
    reads="ptr",
    writes="ptr",
    barrier=True,
    traits=[Trait.MAY_FAULT],
)
def atomic(ptr: MemoryType, size: Type, indices: TileType, values: TileType, *, kind: str) -> TileType:
    """Combine each value with the element at its index, as a relaxed `memref.atomic` does, in any order.

    It gives what each found there, and zero for an index outside the array.
    """
    _check_values(ptr, indices, values)
    atomics.check_kind(kind, values.elem)
    return TileType(ptr.element, indices.shape, indices.layout)


@atomic.expand
def _(b: IRBuilder, ptr: Value, size: Value, indices: Held, values: Held, *, kind: str) -> Sequence[Value]:
    result, places = result_type(b), _places(b, size, indices, writes=True)
    held = elements(b, values, indices.type.layout).values()
    found = [b.atomic(ptr, index, value, mask, kind=kind) for (index, mask), value in zip(places, held, strict=True)]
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

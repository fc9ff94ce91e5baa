"""Accesses at a tile of indices."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyir.index.layout import Layout, Point
from pyir.index.swizzle import WIDEST_ACCESS
from pyir.ir import I1, I32, I64, DeduceError, MemoryType, Trait, Type, Value, VectorType
from pyir.ops.runs import gathered, run_of
from pyir.ops.tensor import broadcast
from pyir.ops.tile.define import define
from pyir.ops.tile.memory import PTR
from pyir.ops.tile.registers import Held, Registers
from pyir.ops.tile.rules import LayoutRule
from pyir.ops.tile.thread import Share, all_of, result_type
from pyir.ops.tile.types import TILE, TileType
from pyir.ops.tile.window import is_below
from pyir.registry import INDEX, SCALAR, Arg, Attr, Constraint
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

SIZE = Arg("size", "How many elements the array has; left out if no index lies outside", INDEX, optional=True)
INDICES = Arg(
    "indices",
    "They count elements. With a size, a negative one lies outside the array",
    Constraint("a tile of i32 or i64", lambda type: isinstance(type, TileType) and type.elem in (I32, I64)),
)
VALUES = Arg("values", "One for each element that is named", TILE)
MASK = Arg(
    "mask",
    "It broadcasts to the indices. Where it is false, no memory is touched",
    Constraint("a tile of i1", lambda type: isinstance(type, TileType) and type.elem is I1),
    optional=True,
)
RUN = Attr("run", int, 1, "Each index names so many neighbours, which make the last axis", choices=(1, 2, 4, 8, 16))
ALIGN = Attr("align", int, None, "A promise about each run's address, in bytes; by default its size, at most 16")
PRIVATE = Attr("private", bool, False, "A promise that no barrier is needed between it and other such accesses")
_REALIGNING_BYTES = 8  # narrower loads strain L1, and wider ones take more registers and selects


def named_shape(size: Type | None, indices: TileType, mask: TileType | None, run: int = 1) -> Point:
    """Of the elements that `indices` name."""
    if mask is not None and (mask.rank != indices.rank or broadcast(mask.shape, indices.shape) != indices.shape):
        raise DeduceError(f"a mask of {mask.shape} does not suit indices of {indices.shape}")
    if run > 1 and (size is not None or indices.shape[-1:] != (1,)):
        raise DeduceError("runs need indices whose last axis has size 1, and a mask in the place of a size")
    return (*indices.shape[:-1], run) if run > 1 else indices.shape


def check_values(ptr: MemoryType, shape: Point, values: TileType) -> None:
    if (values.elem, values.shape) != (ptr.element, shape):
        raise DeduceError(f"the values must be {TileType(ptr.element, shape)}, got {values}")


class _Place(NamedTuple):
    """One access of one thread."""

    registers: list[Point]
    at: Value
    mask: Value | None


def places_of(
    b: IRBuilder, named: TileType, size: Value | None, indices: Held, mask: Held | None, *, writes: bool
) -> Iterator[_Place]:
    share, last = Share(b, named), named.rank - 1
    is_mine = share.is_first_copy() if writes else None
    has_runs = named.shape != indices.type.shape
    width = min(share.layout.run(last, named.shape[last]), WIDEST_ACCESS // named.elem.nbytes) if has_runs else 1

    def reader(tile: Held) -> Callable[[Point], Value]:
        held = Registers.of(b, tile, share.layout.before_broadcast(tile.type.shape, named.shape))
        return lambda register: held[tuple(map(operator.mod, register, tile.type.shape))]

    index_at, mask_at = reader(indices), None if mask is None else reader(mask)
    for first, registers in share.runs(last, width).items():
        index = index_at(first)
        if has_runs and share.layout.thread_bits(last):
            index += b.cast(share.offsets[last], index.type)
        if has_runs and first[last]:
            index = b.add(index, first[last], no_overflow=mask is None)
        is_inside = None if size is None else is_below(b, index, size)
        tests = [is_inside, mask_at and mask_at(first), share.within(share.limits(first)), is_mine]
        yield _Place(registers, index, all_of(tests))


def _alignment(type: Type, align: int | None) -> int | None:
    return align if isinstance(type, VectorType) and align is not None and align < type.nbytes else None


def _realigned(b: IRBuilder, ptr: Value, index: Value, type: VectorType) -> Any:
    """Where loads cannot be misaligned, load the aligned words around the run and shift them."""
    unit = VectorType(type.elem, min(_REALIGNING_BYTES, type.nbytes) // type.elem.nbytes)
    first, count = index & -unit.count, type.nbytes // 4
    around = [
        b.memref.load(ptr, b.add(first, ahead, no_overflow=True), type=unit)
        for ahead in range(0, type.count + 1, unit.count)
    ]
    words = [word for part in around for word in b.vec_unpack(b.bitcast(part, VectorType(I32, unit.nbytes // 4)))]
    offset = (b.cast(index, I32) & (unit.count - 1)) * type.elem.nbytes
    if unit.nbytes > 4:
        skips = b.cmp_ne(offset & 4, 0)
        words = [b.select(skips, far, near) for near, far in itertools.pairwise(words)]
    if type.elem.nbytes < 4:
        pairs = [b.bitcast(b.vec_pack(words[i : i + 2]), I64) for i in range(count)]
        words = [b.cast(b.lshr(pair, b.cast((offset & 3) * 8, I64)), I32) for pair in pairs]
    return b.bitcast(b.vec_pack(words[:count]), type)


@define(
    "tile.gather",
    args=[
        PTR,
        SIZE,
        INDICES,
        Arg("other", "What lies outside, or under a false mask; zero by default", SCALAR, optional=True, like="ptr"),
        MASK,
    ],
    attrs=[
        RUN,
        ALIGN,
        Attr("spare", bool, False, "A promise that the aligned 8 bytes at the end of each run may be read"),
        PRIVATE,
    ],
    reads="ptr",
    traits=[Trait.MAY_FAULT],
)
def gather(
    ptr: MemoryType,
    size: Type | None,
    indices: TileType,
    other: Type | None,
    mask: TileType | None,
    *,
    run: int,
    align: int | None,
    spare: bool,
    private: bool,
) -> TileType:
    """Read the element at each index, or the run of them that begins there, in accesses of up to 16 bytes."""
    if other not in (None, ptr.element):
        raise DeduceError(f"other must be {ptr.element}, got {other}")
    return TileType(ptr.element, named_shape(size, indices, mask, run), indices.layout)


@gather.implements
class _RunsInThreads(LayoutRule):
    """The result takes the layout of the indices, so each thread has whole runs."""

    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        rank = self.type.rank
        whole = own.take([*range(rank - 1), None]) if self.op.attrs["run"] > 1 else own
        return super().layouts(whole, target)


@gather.expand
def _(
    b: IRBuilder,
    ptr: Value,
    size: Value | None,
    indices: Held,
    other: Value | None,
    mask: Held | None,
    *,
    run: int,
    align: int | None,
    spare: bool,
    private: bool,
) -> Sequence[Value]:
    held = Registers(b, result_type(b))
    for registers, index, is_wanted in places_of(b, held.type, size, indices, mask, writes=False):
        type = run_of(ptr.type.element, len(registers))
        promised = _alignment(type, align)
        shifts = promised and spare and is_wanted is None and not b.target.hardware.misaligned_loads
        if shifts and isinstance(type, VectorType) and type.nbytes >= 4:
            held.put(registers, _realigned(b, ptr, index, type))
        else:
            rest = None if other is None or is_wanted is None else gathered(b, [(other, 0)] * len(registers))
            held.put(registers, b.memref.load(ptr, index, is_wanted, rest, type=type, align=promised))
    return held.parts()


class ByValues(LayoutRule):
    main = 1


@define(
    "tile.scatter",
    args=[PTR, SIZE, INDICES, VALUES, MASK],
    attrs=[RUN, ALIGN, Attr("any_wins", bool, False, "Of the values for one element, one stays"), PRIVATE],
    writes="ptr",
    traits=[Trait.MAY_FAULT],
)
def scatter(
    ptr: MemoryType,
    size: Type | None,
    indices: TileType,
    values: TileType,
    mask: TileType | None,
    *,
    run: int,
    align: int | None,
    any_wins: bool,
    private: bool,
) -> None:
    """Write each value at its index, if that is inside the array. Two with one index are a race, unless `any_wins`."""
    check_values(ptr, named_shape(size, indices, mask, run), values)
    if any_wins and align is not None:
        raise DeduceError("runs that may meet must be aligned")


@scatter.expand
def _(
    b: IRBuilder,
    ptr: Value,
    size: Value | None,
    indices: Held,
    values: Held,
    mask: Held | None,
    *,
    run: int,
    align: int | None,
    any_wins: bool,
    private: bool,
) -> None:
    held = Registers.of(b, values)
    for registers, index, is_wanted in places_of(b, values.type, size, indices, mask, writes=True):
        data = held.run(registers)
        if any_wins:
            b.atomic_store(ptr, index, data, is_wanted, ordering="relaxed")
        else:
            b.memref.store(ptr, index, data, is_wanted, align=_alignment(data.type, align))


scatter.implements(ByValues)

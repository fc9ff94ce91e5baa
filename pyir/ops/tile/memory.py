"""Loads and stores of a window of a strided array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyir.index.layout import Layout, Point
from pyir.index.swizzle import WIDEST_ACCESS
from pyir.ir import DeduceError, MemoryType, Op, PtrType, Trait, Type, Value
from pyir.ops.amd.buffer import buffer_load
from pyir.ops.runs import gathered, run_of
from pyir.ops.tile.define import LAYOUT, SHAPE, define
from pyir.ops.tile.registers import Held, Registers
from pyir.ops.tile.rules import LayoutRule, Priority
from pyir.ops.tile.thread import all_of, branch, result_type
from pyir.ops.tile.transfers import transfer_along
from pyir.ops.tile.types import TILE, TileType
from pyir.ops.tile.window import Known, Runs, Window
from pyir.registry import INDEX, MEMORY, SCALAR, Arg, Attr
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder


KNOWN = Attr("known", Known, None, "What the pass tile-accesses has proved, or the author promises", promise=True)
STAGES = Attr(
    "stages", int, None, "In a loop, the most trips whose tiles are on their way or in use; 1 for no pipelining"
)
PTR = Arg("ptr", "The array's first element, before which nothing of it lies", MEMORY)
WINDOW = Arg(
    "window",
    "The origin, then the array's sizes, then its strides in elements, each with a value for every axis. "
    "The builder takes them as origin=, sizes= and strides=",
    INDEX,
    variadic=True,
)
_COALESCED_BYTES = 64
_WORD_BYTES = 4
_MOST_STAGES = 16
_WINDOW_NAMES = ("origin", "sizes", "strides")


def _check_window(window: tuple[Type, ...], shape: Point, known: Known | None) -> None:
    if len(window) % 3:
        raise DeduceError(f"each axis needs an origin, a size and a stride, but there are {len(window)} values")
    if len(window) // 3 < len(shape):
        raise DeduceError(f"a tile of {shape} has more axes than the array, which has {len(window) // 3}")
    if known is not None:
        powers = [known.width, *[granule for granule in known.granules if granule is not None]]
        fits = 0 <= known.axis < max(len(shape), 1) and 3 * len(known.granules) == len(window)
        if not fits or not all(0 < power < 2**31 and power.bit_count() == 1 for power in powers):
            raise DeduceError(f"known needs an axis of the tile, and powers of two for the array's, got {known}")


def window_of(op: Op) -> Sequence[Value]:
    """The window of a load or a store."""
    return op.operands[2 - len(op.absent) :]


def _arrange_window(b: IRBuilder, operands: list[Any], named: dict[str, Any]) -> None:
    if named.keys().isdisjoint(_WINDOW_NAMES):
        return
    lists = [named.pop(name, None) for name in _WINDOW_NAMES]
    if not all(isinstance(given, list | tuple) and len(given) == len(lists[0]) for given in lists):
        raise DeduceError("origin, sizes and strides must be lists with a value for each of the array's axes")
    named["window"] = [b.value_of(item) for given in lists for item in given]


class _Coalesced(LayoutRule):
    priority = Priority.MEMORY

    def _run(self) -> tuple[int, int]:
        known: Known | None = self.op.attrs["known"]
        return (known.axis, known.width) if known else (self.type.rank - 1, 1)

    def implied(self, position: int, layout: Layout, target: Target) -> Layout | None:
        """Any layout will do for a few accesses. More must each be as wide as can be, or be coalesced."""
        if len(layout.registers(self.type.shape)) <= 4:
            return layout
        axis, width = self._run()
        size, lanes = self.type.shape[axis], [step[axis] for step in layout.lanes]
        covered, nbytes = min(width, layout.run(axis, size)), self.type.elem.nbytes
        if covered * nbytes >= WIDEST_ACCESS:
            return layout
        while covered in lanes:
            covered *= 2
        return layout if covered >= min(size, _COALESCED_BYTES // nbytes) else None

    def preferred(self, target: Target, later: Layout | None) -> Layout:
        shape = self.type.shape
        runs = [self._run()] if shape else []
        if later is not None and shape and later.run(runs[0][0], shape[runs[0][0]]) == 1:
            if transfer_along(self.type.with_layout(later), shape, runs[0][0], target, stores=False):
                return self.block(target).blocked(shape, runs)
            # A thread loads a few rows, and so can hand on runs that lie across them.
            length, axis = max((later.run(axis, size), axis) for axis, size in enumerate(shape))
            runs += [(axis, min(length, WIDEST_ACCESS // self.type.elem.nbytes))] * (length > 1)
        return self.block(target).blocked(shape, runs)


@define(
    "tile.load",
    args=[PTR, Arg("other", "What lies outside the array; zero by default", SCALAR, optional=True, like="ptr"), WINDOW],
    attrs=[SHAPE, LAYOUT, KNOWN, STAGES],
    reads="ptr",
    traits=[Trait.MAY_FAULT],
)
def load(
    ptr: MemoryType,
    other: Type | None,
    *window: Type,
    shape: Point,
    layout: Layout | None,
    known: Known | None,
    stages: int | None,
) -> TileType:
    """Read the tile that begins at the origin and covers the array's last axes. It may reach outside on any side."""
    _check_window(window, shape, known)
    if stages is not None and not 1 <= stages <= _MOST_STAGES:
        raise DeduceError(f"stages must be from 1 to {_MOST_STAGES}, got {stages}")
    if other not in (None, ptr.element):
        raise DeduceError(f"other must be {ptr.element}, got {other}")
    return TileType(ptr.element, shape, layout)


@load.expand
def _(
    b: IRBuilder,
    ptr: Value,
    other: Value | None,
    *window: Value,
    shape: Point,
    layout: Layout | None,
    known: Known | None,
    stages: int | None,
) -> Sequence[Value]:
    elem, places = ptr.type.element, Window(b, result_type(b), window, known)
    outside = b.const(0, elem) if other is None else other
    has_buffer = places.known.is_near and isinstance(ptr.type, PtrType) and buffer_load.runs_on(b.target)
    base, shift = places.base_and_shift() if has_buffer else (places.base, None)

    def all_outside(run: Sequence[Point]) -> Value:
        return gathered(b, [(outside, 0)] * len(run))

    def read(first: Point, run: Sequence[Point]) -> Any:
        return b.memref.load(ptr, places.index(first), type=run_of(elem, len(run)))

    def read_buffer(mask: Value | None, first: Point, run: Sequence[Point]) -> Any:
        value = b.amdgcn.buffer_load(ptr, base, places.offset(first), mask, shift, type=run_of(elem, len(run)))
        return value if mask is None or other is None else b.select(mask, value, all_outside(run))

    def access(mask: Value | None, runs: Runs) -> Sequence[Value]:
        # The short pieces at an edge are seldom read, and as buffer loads each would keep an offset in a register.
        if has_buffer and min(map(len, runs.values())) >= min(places.known.width, _WORD_BYTES // elem.nbytes):
            return [read_buffer(mask, first, run) for first, run in runs.items()]
        return branch(
            b,
            mask,
            lambda: [read(first, run) for first, run in runs.items()],
            lambda: [all_outside(run) for run in runs.values()],
        )

    return places.visit(access)


@define(
    "tile.store",
    args=[PTR, Arg("value", "What to write", TILE), WINDOW],
    attrs=[KNOWN],
    writes="ptr",
    traits=[Trait.MAY_FAULT],
)
def store(ptr: MemoryType, value: TileType, *window: Type, known: Known | None) -> None:
    """Write a tile from the origin on, along the array's last axes. What falls outside the array is dropped."""
    _check_window(window, value.shape, known)
    if value.elem is not ptr.element:
        raise DeduceError(f"an array of {ptr.element} cannot hold a tile of {value.elem}; cast it first")


@store.expand
def _(b: IRBuilder, ptr: Value, value: Held, *window: Value, known: Known | None) -> None:
    held, places = Registers.of(b, value), Window(b, value.type, window, known)
    is_first_copy = places.share.is_first_copy()

    def write(runs: Runs, mask: Value | None = None) -> Sequence[Value]:
        for first, run in runs.items():
            b.memref.store(ptr, places.index(first), held.run(run), mask)
        return ()

    def access(is_inside: Value | None, runs: Runs) -> Sequence[Value]:
        """A mask leaves the address outside its branch, where LLVM shares most of it with the next."""
        mask = all_of([is_inside, is_first_copy])
        return write(runs, mask) if len(runs) == 1 else branch(b, mask, lambda: write(runs), tuple)

    places.visit(access)


for _definition in (load, store):
    _definition.arrange(_arrange_window)
    _definition.implements(_Coalesced)

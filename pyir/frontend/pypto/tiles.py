"""Tiles, places in them, and the cursors that `post_update` advances."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable
from typing import Any

import attrs

from pyir.frontend.kernel.array import Array, is_index
from pyir.frontend.pypto.scope import current, is_live
from pyir.ir import I64, MemoryType, ScalarType, SmemType, UsageError, Value
from pyir.passes.analysis import Linear, linear_form

Index = Value | int


@attrs.frozen(eq=False)
class AddressRegister:
    """An offset that counts elements of its own `dtype`."""

    offset: Value
    dtype: ScalarType


@attrs.frozen(eq=False, repr=False)
class Tile:
    """A place in dense memory, the sum of `offsets` elements on. The sum is built only where an access needs it."""

    memory: Value
    shape: tuple[Index, ...] = ()
    offsets: tuple[Index, ...] = ()

    @property
    def dtype(self) -> ScalarType:
        return self.memory.type.element

    def __add__(self, offset: Index) -> Tile:
        _check_step(offset)
        return attrs.evolve(self, offsets=(*self.offsets, offset))

    __radd__ = __add__

    def __sub__(self, offset: Index) -> Tile:
        _check_step(offset)
        # An unsigned offset would wrap if it were negated as it is.
        return self + -(current().b.cast(offset, I64) if isinstance(offset, Value) else int(offset))

    def __getitem__(self, index: object) -> None:
        raise UsageError("a vector function cannot index a tile; write tile + n, or give the offset [row, column]")

    def __repr__(self) -> str:
        return f"a tile of {self.dtype}"

    def elements(self, offset: Any) -> Index | None:
        """An access's offset in any of its forms, as a number of elements."""
        if isinstance(offset, AddressRegister):
            if offset.dtype.bits < self.dtype.bits:
                raise UsageError(f"an address register that counts {offset.dtype} cannot address {self}")
            scaled: Value = offset.offset * (offset.dtype.bits // self.dtype.bits)
            return scaled
        if isinstance(offset, list | tuple):
            if len(offset) != 2 or len(self.shape) != 2 or not all(map(is_index, offset)):
                raise UsageError("the offset [row, column] takes two integers, and a tile with two axes")
            offset = offset[0] * self.shape[1] + offset[1]
        if offset is not None and not is_index(offset):
            raise UsageError(f"an offset is an integer, [row, column] or an address register, got {offset!r:.80}")
        return offset  # type: ignore[no-any-return]

    def offset(self, more: Index | None = None) -> Index | None:
        terms = [term for term in (*self.offsets, more) if term is not None]
        if len(terms) > 1:
            terms = [current().b.cast(term, I64) if isinstance(term, Value) else term for term in terms]
        return functools.reduce(operator.add, terms) if terms else None

    def fixed(self) -> Value:
        """The place, for an op that takes no offset."""
        return current().b.vf.Cursor(self.memory, self.offset()) if self.offsets else self.memory

    @property
    def has_cursor(self) -> bool:
        """Whether the place is known outside the vector function's branches and loops."""
        return all(current().region.sees(part) for part in (self.memory, *self.offsets) if isinstance(part, Value))

    def cursor(self) -> Value:
        """The one cursor that the scope has for this place. No loop resets it."""
        scope = current()
        if not self.has_cursor:
            raise UsageError("post_update starts from a place that no branch or loop computes; compute it before them")
        key = self._key()
        if not is_live(scope.cursors.get(key)):
            with scope.outside_control():
                scope.cursors[key] = scope.b.vf.Cursor(self.memory, self.offset())
        return scope.cursors[key]

    def _key(self) -> Hashable:
        forms = [linear_form(term) if isinstance(term, Value) else Linear({}, int(term)) for term in self.offsets]
        total = functools.reduce(Linear.plus, forms, Linear({}))
        return self.memory, total.offset, frozenset(total.terms.items())


def _check_step(offset: object) -> None:
    if not is_index(offset):
        raise UsageError(f"a tile's offset is an integer, got {offset!r:.80}")


def tile_if_memory(given: object) -> object:
    """A vector function's argument as it sees it."""
    if isinstance(given, Array):
        _require_dense(given)
        return Tile(given.pointer, given.shape)
    if isinstance(given, Value) and isinstance(given.type, MemoryType):
        return Tile(given, given.type.shape if isinstance(given.type, SmemType) else ())
    return given


def as_tile(given: object) -> Tile:
    if not isinstance(tile := tile_if_memory(given), Tile):
        raise UsageError(f"a tile is an array of the kernel, a pointer or an LDS buffer, got {given!r:.80}")
    return tile


def _require_dense(array: Array) -> None:
    """Offsets count elements of memory, which are the array's only if it has no gaps."""
    b = current().b
    dense: Index = 1
    for size, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
        if isinstance(stride, Value) or isinstance(dense, Value):
            is_right = b.cmp_eq(b.cast(stride, size.type), dense) | (size <= 1)
            b.sim.require(is_right, message="a tile must be dense and row-major, but this array is strided")
        dense = size * dense

"""The numbers of a routine that its sizes decide: kernels' arguments, grids, shapes, and where temporaries lie."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence

import attrs

from pyir.index.evaluator import evaluator
from pyir.index.expr import Expr
from pyir.index.layout import next_power_of_two
from pyir.ir import LaunchError, ScalarType
from pyir.ops.tensor.shapes import LARGEST_SIZE

_SLOT_ALIGN = 256
_DOUBLING_BELOW = 1 << 20
_STEPS_IN_A_DOUBLING = 8


@attrs.frozen
class Count:
    """It must lie from `least` to `most`. As a word it has `bits` bits."""

    expr: Expr
    least: int
    most: int
    bits: int = 64
    what: str = attrs.field(default="", eq=False)

    @staticmethod
    def of_type(expr: Expr, type: ScalarType, what: str) -> Count:
        least = -(1 << (type.bits - 1)) if type.is_signed else 0
        return Count(expr, least, least + (1 << type.bits) - 1, type.bits, what)


class Counts:
    def __init__(self, counts: Sequence[Count]) -> None:
        self._counts = counts
        self._evaluate = evaluator([count.expr for count in counts])
        self._least, self._most = [count.least for count in counts], [count.most for count in counts]

    @staticmethod
    def of_sizes(sizes: Iterable[Expr]) -> Counts:
        return Counts([Count(size, 0, LARGEST_SIZE, what="the size of an array") for size in sizes])

    def __call__(self, sizes: Mapping[str, int]) -> list[int]:
        try:
            values = self._evaluate(sizes)
        except KeyError as error:
            raise LaunchError(f"no argument's shape shows the size {error}; give it by name") from None
        except ZeroDivisionError:
            raise LaunchError(f"with the sizes {dict(sizes)} an expression divides by zero") from None
        if any(map(operator.lt, values, self._least)) or any(map(operator.gt, values, self._most)):
            pairs = zip(self._counts, values, strict=True)
            count, value = next((count, value) for count, value in pairs if not count.least <= value <= count.most)
            is_open = value < count.least and count.most == LARGEST_SIZE
            bounds = f"at least {count.least}" if is_open else f"from {count.least} to {count.most}"
            raise LaunchError(f"{count.what} must be {bounds}, got {value}")
        return values

    def words(self, values: list[int]) -> list[int]:
        if min(values, default=0) >= 0:
            return values
        return [value % (1 << count.bits) for count, value in zip(self._counts, values, strict=True)]


def _with_room(nbytes: int) -> int:
    """A size that changes is rounded up, so that the addresses after it seldom move."""
    power = next_power_of_two(nbytes)
    step = power if power <= _DOUBLING_BELOW else power // (2 * _STEPS_IN_A_DOUBLING)
    return -(-nbytes // step) * step


class Arena:
    """One allocation for all temporaries. `slots` has, for each, the bytes of the temporaries that take turns in it."""

    def __init__(self, slots: Sequence[Sequence[Expr]]) -> None:
        self._is_fixed = [all(nbytes.constant is not None for nbytes in slot) for slot in slots]
        self._order = sorted(range(len(slots)), key=lambda slot: not self._is_fixed[slot])
        distinct = [list(dict.fromkeys(slot)) for slot in slots]
        self._ends = list(itertools.accumulate(map(len, distinct), initial=0))
        self._bytes = Counts.of_sizes(nbytes for slot in distinct for nbytes in slot)

    def __call__(self, sizes: Mapping[str, int]) -> tuple[list[int], int]:
        """Each slot's offset, and the bytes of all."""
        nbytes, offsets, total = self._bytes(sizes), [0] * len(self._order), 0
        for slot in self._order:
            largest = max(nbytes[self._ends[slot] : self._ends[slot + 1]])
            offsets[slot] = total
            total += -(-(largest if self._is_fixed[slot] else _with_room(largest)) // _SLOT_ALIGN) * _SLOT_ALIGN
        return offsets, total

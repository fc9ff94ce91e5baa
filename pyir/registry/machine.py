"""What an `evaluate` hook can ask of the simulator.

A value is a NumPy array that broadcasts to (blocks, threads); a vector has its lanes on a third axis. The
thread axis is padded to whole waves. Inactive threads hold arbitrary values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pyir.ir.constant import Array
from pyir.ir.graph import Op, Region
from pyir.ir.types import DataType, MemoryType, ScalarType, SmemType
from pyir.targets import Target


class Machine(Protocol):
    op: Op
    target: Target
    grid: tuple[int, int, int]
    active: Array
    """Which threads are running the op."""

    def report(self, where: Array, message: str, *values: Array) -> None:
        """Stop with a SimulationError if `where` holds in an active thread, whose `values` fill in `{}`."""

    def thread_id(self) -> Array: ...

    def block_id(self, axis: int) -> Array: ...

    def by_wave(self, value: Array) -> Array:
        """`value` reshaped to (blocks, waves, lanes of a wave, ...)."""

    def by_thread(self, value: Array) -> Array:
        """The inverse of `by_wave`; a lane axis of length one is broadcast."""

    def from_lane(self, value: Array, lane: Array) -> Array:
        """For each thread, the scalar `value` in that lane of its wave, which must be active."""

    def allocate(self, type: SmemType) -> Any: ...

    def view(self, memory: Any, offset: Array, itemsize: int, type: MemoryType) -> Any:
        """`memory` from `offset` elements of `itemsize` bytes on. The `root` of any memory is the whole."""

    def address(self, memory: Any) -> Array:
        """Where `memory` starts: on the host, or for LDS in its own buffer."""

    def load(self, memory: Any, index: Array, type: DataType, align: int = 1, mask: Array | None = None) -> Array:
        """Read `type` at `index`, which counts its scalar elements."""

    def store(
        self,
        memory: Any,
        index: Array,
        value: Array,
        align: int = 1,
        mask: Array | None = None,
        *,
        any_wins: bool = False,
    ) -> None:
        """Write `value`. With `any_wins`, threads of a block may name one cell."""

    def atomic(
        self,
        memory: Any,
        index: Array,
        value: Array,
        combine: Any,
        mask: Array | None = None,
        *,
        ordering: str = "relaxed",
    ) -> Array:
        """Apply the ufunc `combine` thread by thread; each gets what it found.

        An op that passes an `ordering` here or below must implement `Ordered`.
        """

    def compare_and_swap(
        self, memory: Any, index: Array, expected: Array, value: Array, mask: Array | None, *, ordering: str
    ) -> Array: ...

    def atomic_load(
        self, memory: Any, index: Array, type: ScalarType, mask: Array | None, *, ordering: str
    ) -> Array: ...

    def atomic_store(self, memory: Any, index: Array, value: Array, mask: Array | None, *, ordering: str) -> None: ...

    def fence(self, ordering: str, scope: str) -> None: ...

    def print(self, text_of: Callable[[Sequence[Array]], str], *values: Array) -> None:
        """Show, after the launch, `text_of` each active thread's own values."""

    def barrier(self, *, wave_only: bool = False) -> None: ...

    def run(self, region: Region, args: Sequence[Array], where: Array) -> Sequence[Array] | None:
        """Run `region` in the active threads where `where` holds. None if no thread reached its end."""

    def expect_trips(self, trips: int, region: Region) -> None:
        """Refuse now a loop that would pass the step limit."""

    def exit(self) -> None:
        """End the active threads."""

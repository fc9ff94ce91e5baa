"""What the `evaluate` hook of an asynchronous op can ask of the simulator, beyond what any hook can.

Such an op moves its data at once, and leaves its chunks in flight. A conflicting access to them is reported until a
wait covers them: either the thread's own, which counts groups in a queue, or one on the barrier that a copy signals.
"""

from __future__ import annotations

from typing import Any, Protocol

from pyir.ir.constant import Array
from pyir.registry.machine import Machine

UNTIL_BARRIER = "until a barrier"
"""The queue that every block barrier empties, unless that is `ASYNCHRONOUS` itself."""


class AsyncMachine(Machine, Protocol):
    def rows(self, value: Array, mask: Array | None = None) -> Array:
        """`value`, with a row for each active thread where `mask` holds."""

    def from_rows(self, rows: Array) -> Array:
        """The inverse of `rows` without a mask."""

    def byte_offset(
        self, memory: Any, index: Array, itemsize: int, mask: Array | None, *, align: int, root_align: int = 1
    ) -> Array:
        """For each of `rows`, how far into its root an element lies, which must be a multiple of `align`."""

    def chunks(self, memory: Any, offsets: Array, size: int, mask: Array | None, where: Array | None = None) -> Any:
        """For each of `rows`, the `size` bytes from each of its byte offsets, but only those `where` it holds."""

    def read_chunks(self, chunks: Any, queue: str | None = None, *, by_proxy: bool = False) -> Array:
        """A row of bytes for each chunk. They stay in flight in `queue`.

        A unit that works `by_proxy` sees an ordinary store only after `fence_proxy`.
        """

    def write_chunks(self, chunks: Any, data: Array, queue: str, *, by_proxy: bool = False) -> None: ...

    def commit(self, queue: str) -> None:
        """Close the group of what each thread has put in `queue` since its last commit."""

    def wait(self, queue: str, groups: int) -> None:
        """End all but each thread's newest groups."""

    def group_counts(self, queue: str) -> tuple[Array, Array]:
        """How many groups each thread has closed, and how many of them have ended."""

    def fence_proxy(self) -> None: ...

    def init_barrier(self, bars: Any, index: Array, mask: Array | None, count: int) -> None: ...

    def arrive(self, bars: Any, index: Array, mask: Array | None, expect_bytes: int) -> None:
        """A thread that arrives vouches for the earlier accesses of its whole wave."""

    def write_and_signal(self, chunks: Any, data: Array, bars: Any, index: Array, mask: Array | None) -> None:
        """Write by proxy, and count the bytes on a barrier. They are in flight until its phase is waited for."""

    def wait_for_phase(self, bars: Any, index: Array, parity: Array, mask: Array | None) -> None: ...

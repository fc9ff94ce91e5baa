"""A batch of simulated blocks: who is running, the lanes of a wave, and barriers."""

from __future__ import annotations

import math
from typing import NoReturn

import numpy as np

from pyir.ir import Array, Kernel, Op, SimulationError, Trait
from pyir.ir.interfaces.memory import Ordered, ordering_of
from pyir.ops.atomics import fence
from pyir.runtime.arguments import Grid
from pyir.runtime.sim.clock import THREAD_BITS, THREAD_MASK, Clock
from pyir.runtime.sim.handoffs import HandoffClock
from pyir.targets import Target

DIVERGENT_BARRIER = "divergent barrier: others of its block wait here, but this thread never comes"


class Threads:
    """The part of `pyir.registry.Machine` that needs no memory."""

    op: Op
    active: Array

    def __init__(self, target: Target, grid: Grid, kernel: Kernel) -> None:
        block_size = kernel.threads(target)
        self.target = target
        self.grid = grid
        self.width = -(-block_size // target.wave_size) * target.wave_size
        ops = list(kernel.walk())
        atomics = [op for op in ops if op.implements(Ordered)]
        if any(ordering_of(op) != "relaxed" for op in atomics):
            has_block_fence = any(op.definition is fence and op.attrs["scope"] == "block" for op in atomics)
            scopes = ("device", "block") if has_block_fence else ("device",)
            self.clock: Clock = HandoffClock(target.wave_size, math.prod(grid), self.width, scopes)
        else:
            has_wave_barriers = any(op.has(Trait.WAVE_FENCE) for op in ops)
            self.clock = Clock(target.wave_size, math.prod(grid), has_wave_barriers=has_wave_barriers)
        self._thread = np.arange(self.width, dtype=np.int32)[None, :]
        self._existing = self._thread < block_size

    def start_batch(self, first_block: int, blocks: int) -> None:
        self.shape = (blocks, self.width)
        self._blocks = np.arange(first_block, first_block + blocks)[:, None]
        self.ids = (((self._blocks + 1) << THREAD_BITS) | self._thread).astype(self.clock.id_type)
        self.active = self._existing
        self.clock.start_batch(first_block, blocks)

    def thread_id(self) -> Array:
        return self._thread

    def block_id(self, axis: int) -> Array:
        return (self._blocks // math.prod(self.grid[:axis]) % self.grid[axis]).astype(np.int32)

    def identify(self, thread_id: int) -> tuple[Grid, int]:
        """The block and the thread that an id stands for."""
        block = (thread_id >> THREAD_BITS) - 1
        x, y, _ = self.grid
        return (block % x, block // x % y, block // (x * y)), thread_id & THREAD_MASK

    def fail(self, thread_id: int, message: str) -> NoReturn:
        raise SimulationError(f"{self.op.name}: {message}", self.op.location, *self.identify(thread_id))

    def report(self, where: Array, message: str, *values: Array) -> None:
        where = np.asarray(where)
        if not where.any():
            return
        lanes = np.atleast_3d(where)
        faulty = np.broadcast_to(lanes & self.active[..., None], (*self.shape, lanes.shape[2]))
        if faulty.any():
            at = np.unravel_index(faulty.argmax(), faulty.shape)
            shown = [np.broadcast_to(np.atleast_3d(value), faulty.shape)[at] for value in values]
            self.fail(int(self.ids[at[:2]]), message.format(*shown) if shown else message)

    def by_wave(self, value: Array) -> Array:
        blocks, _, *lanes = value.shape
        return np.broadcast_to(value, (blocks, self.width, *lanes)).reshape(blocks, -1, self.target.wave_size, *lanes)

    def by_thread(self, value: Array) -> Array:
        blocks, waves, _, *lanes = value.shape
        return np.broadcast_to(value, (blocks, waves, self.target.wave_size, *lanes)).reshape(blocks, -1, *lanes)

    def from_lane(self, value: Array, lane: Array) -> Array:
        size = self.target.wave_size
        self.report((lane < 0) | (lane >= size), f"reads lane {{}}, but a wave of {self.target} has {size}", lane)
        source = (self._thread & -size) | (lane & (size - 1))
        if not self.active.all():
            self.report(~self._gather(self.active, source), "reads lane {}, which is inactive", lane)
        return self._gather(value, source)

    def _gather(self, value: Array, source: Array) -> Array:
        if value.shape[1] == 1:
            return value
        if len(source) == 1:
            return np.asarray(value.take(source[0], axis=1))
        return np.take_along_axis(np.broadcast_to(value, self.shape), source, axis=1)

    def barrier(self, *, wave_only: bool = False) -> None:
        if wave_only:
            self.clock.sync_lanes(self.by_wave(self.active), self.by_wave(self._existing & ~self.active))
            return
        reached = np.asarray(self.active.any(axis=1))
        missing = np.broadcast_to(reached[:, None] & self._existing & ~self.active, self.shape)
        if missing.any():
            self.fail(int(self.ids[missing][0]), DIVERGENT_BARRIER)
        self.clock.sync_blocks(reached)

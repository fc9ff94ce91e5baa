"""Runs kernels in which threads spin on what others write, or whose waves stand at different barriers.

A sweep goes through the kernel once. It leaves behind the threads that must wait, and takes along those that it finds
free to go on. The lanes of a wave leave a loop or a branch together. Sweeps that come back to an earlier state would
go on for ever; then the next batch of blocks gets a turn, and if none is left, that is a finding.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from pyir.ir import Array, Op, Region, Value
from pyir.ir.constant import as_bits
from pyir.ops.control import for_, if_
from pyir.ops.values import choose
from pyir.runtime.sim.interpreter import Simulator, Step
from pyir.runtime.sim.memory import Memory, View
from pyir.runtime.sim.threads import DIVERGENT_BARRIER
from pyir.runtime.sim.waits import Waits

_RESIDENT_THREADS = 1 << 20  # more than any GPU holds at once
_TRIPS_A_TURN = 64


def _merged(where: Array, new: Any, old: Any) -> Any:
    if isinstance(new, tuple):
        return tuple([_merged(where, *pair) for pair in zip(new, old, strict=True)])
    if isinstance(new, View):
        return attrs.evolve(new, start=np.where(where, new.start, old.start))
    return choose(where, new, old) if isinstance(new, np.ndarray) else new


def _fingerprint(item: Any) -> int:
    if isinstance(item, tuple | list):
        return hash(tuple(map(_fingerprint, item)))
    return hash(item.tobytes()) if isinstance(item, np.ndarray) else 0


class Scheduler(Simulator):
    """Each batch that waits is a copy of this object. A kernel that never waits runs straight through."""

    def _run_batches(self, args: Sequence[Any]) -> None:
        self._waits = Waits(self._kernel)
        if not self._waits.ops:
            return super()._run_batches(args)
        self._values, waiting = dict(zip(self._kernel.body.args, args, strict=True)), list[Scheduler]()
        for first, blocks in self._batches():
            waiting = self._take_turns([copy.copy(self)._begin(first, blocks), *waiting])
            resident = sum(batch._count_waiting() for batch in waiting)
            if waiting and (resident >= _RESIDENT_THREADS or not self._waits.spins):
                waiting[-1]._fail(f", and no GPU holds more than these {resident} threads at once")
        return waiting[-1]._fail("") if waiting else None

    def _take_turns(self, batches: list[Scheduler]) -> list[Scheduler]:
        """Run batches for as long as they change what the others wait for. Gives those still waiting, last first."""
        memory = self._watched_memory()
        while batch := next((batch for batch in batches if batch._memory_left != memory), None):
            batch._steps_left = self._steps_left
            batch._take_turn()
            self._steps_left = batch._steps_left
            batch._memory_left = memory = self._watched_memory()
            batches = [other for other in batches if other is not batch] + [batch] * bool(batch._held)
        return sorted(batches, key=lambda batch: -int(batch.ids[0, 0]))

    def _begin(self, first_block: int, blocks: int) -> Scheduler:
        self.start_batch(first_block, blocks)
        self._values, self._ended, self._barriers = dict(self._values), None, self.clock.suspend()
        self._nobody = self._at_barrier = np.zeros(self.shape, np.bool_)
        self._starting = self._nobody | self._existing
        self._memory_left: int | None = None  # as it was after this batch's last turn
        self._held: dict[Op, Array] = {}  # the threads at each op or inside it
        self._finished: dict[Op, Array] = {}  # those of them that only wait for other lanes of their wave
        self._spinning: dict[Op, Array] = {}  # those of them that are between two trips
        return self

    def _watched_memory(self) -> int:
        watched = [self._values.get(value) for value in self._waits.state]
        return _fingerprint([memory.data for memory in watched if isinstance(memory, Memory)])

    def _take_turn(self) -> None:
        self.clock.resume(self._barriers)
        seen: dict[int, set[int]] = {}
        while self._held or self._starting.any():
            entering, self._starting = self._starting, self._nobody
            self._sweep(self._kernel.body, entering)
            places = [table.get(op) for table in (self._held, self._finished, self._spinning) for op in self._waits.ops]
            state = _fingerprint([self._at_barrier, *places, *map(self._values.get, self._waits.state)])
            if state not in seen:  # memory may be large, so it is looked at only when all else repeats
                seen[state] = set()
            elif (memory := self._watched_memory()) not in seen[state]:
                seen[state].add(memory)
            else:
                break
        self._barriers = self.clock.suspend()

    def _sweep(self, region: Region, threads: Array) -> Array:
        """`threads` enter the region. Gives those that reach its end."""
        self.expect_trips(1, region)
        self._steps_left -= 1
        is_running = threads.any()
        for step in self._steps(region):
            if not (is_running or step.op in self._held):
                continue
            self._steps_left -= 1
            if step.op not in self._waits.ops:
                threads = self._run_through(step, threads)
            else:
                threads = self._control(step.op, threads) if step.op.regions else self._barrier(step, threads)
            is_running = threads.any()
        return threads

    def _assign(self, values: Iterable[Value], arrays: Iterable[Any], threads: Array) -> None:
        is_everyone = (threads == self._existing).all()
        for value, new in zip(values, arrays, strict=True):
            old = None if is_everyone else self._values.get(value)
            self._values[value] = new if old is None else _merged(threads, new, old)

    def _run_through(self, step: Step, threads: Array) -> Array:
        op, values = step.op, self._values
        is_constant = op.definition.effects.pure and not (op.operands or op.definition.effects.convergent)
        needs_keeping = self._held and (op.regions or not is_constant)
        kept = {result: values[result] for result in op.results if result in values} if needs_keeping else {}
        self.active = threads
        self._step(attrs.evolve(step, last_uses=[]))
        values.update({result: _merged(threads, values[result], old) for result, old in kept.items()})
        return self._alive(threads)

    def _alive(self, threads: Array) -> Array:
        return threads if self._ended is None else threads & ~self._ended

    def _in_waves_of(self, threads: Array) -> Array:
        in_wave = np.asarray(self.by_wave(threads).any(axis=2, keepdims=True))
        return np.asarray(self.by_thread(in_wave) & self._existing)

    def _keep(self, table: dict[Op, Array], op: Op, threads: Array) -> None:
        if threads.any():
            table[op] = threads
        else:
            table.pop(op, None)

    def _barrier(self, step: Step, threads: Array) -> Array:
        if (missing := self._in_waves_of(threads) & ~threads).any():
            self.op = step.op
            self.fail(int(self.ids[missing][0]), DIVERGENT_BARRIER)
        here, arrived = self._held.get(step.op, self._nobody) | threads, self._at_barrier | threads
        self.active = arrived & (arrived == self._existing).all(axis=1, keepdims=True)
        self._at_barrier = arrived & ~self.active
        if self.active.any():
            self._step(step)
        self._keep(self._held, step.op, here & self._at_barrier)
        return np.asarray(here & ~self._at_barrier)

    def _control(self, op: Op, threads: Array) -> Array:
        here = self._held.get(op, self._nobody) | threads
        finished = self._branch(op, threads) if op.definition is if_ else self._loop(op, threads)
        finished = finished | self._finished.get(op, self._nobody)
        here = self._alive(here)
        staying = here & self._in_waves_of(here & ~finished)
        self._keep(self._held, op, staying)
        self._keep(self._finished, op, staying & finished)
        return here & ~staying

    def _branch(self, op: Op, threads: Array) -> Array:
        cond, finished = self._values[op.operands[0]], self._nobody
        for region, side in zip(op.regions, (cond, ~cond), strict=True):
            if (done := self._sweep(region, threads & side)).any():
                self._assign(op.results, [self._values[value] for value in region.yielded], done)
                finished = finished | done
        return finished

    def _loop(self, op: Op, threads: Array) -> Array:
        body, values, is_counted = op.regions[0], self._values, op.definition is for_
        variables, running = [values[value] for value in op.operands], threads
        if is_counted:
            lower, upper, step, *carried = variables
            self.op, self.active = op, threads
            self.report(step <= 0, "the step must be positive, got {}", step)
            variables, running = [lower, *carried], threads & (lower < upper)
        if threads.any():
            self._assign(body.args, variables, threads)
            self._assign(op.results, variables[is_counted:], threads)
        finished, running = threads & ~running, running | self._spinning.pop(op, self._nobody)
        polled = None
        for trip in itertools.count(1):
            if not (done := self._sweep(body, running)).any():
                break
            variables = [values[value] for value in body.yielded]
            if is_counted:
                index = values[body.args[0]]
                again, variables = as_bits(upper - index) > as_bits(step), [index + step, *variables]
            else:
                again, *variables = variables
            self._assign(body.args, variables, done)
            if (leaving := done & ~again).any():
                self._assign(op.results, variables[is_counted:], leaving)
            finished, running = finished | leaving, done & again
            if op in self._waits.spins:
                earlier, polled = polled, _fingerprint([*map(values.get, self._waits.spins[op])])
                if polled == earlier or trip == _TRIPS_A_TURN:
                    self._keep(self._spinning, op, running)
                    break
        return finished

    def _count_waiting(self) -> int:
        """The threads of the blocks that have not ended."""
        return int(np.any([*self._held.values()], axis=(0, 2)).sum()) * self.width

    def _fail(self, crowding: str) -> NoReturn:
        gone = self._existing & ~np.any([*self._held.values()], axis=0)
        for op, threads in self._held.items():
            missing = gone & (threads & self._at_barrier).any(axis=1, keepdims=True)
            if not op.regions and missing.any():
                self.op = op
                self.fail(int(self.ids[missing][0]), DIVERGENT_BARRIER)
        self.op, threads = next(iter((self._spinning or self._held).items()))
        mates = self._in_waves_of(self._finished.get(self.op, self._nobody))
        own_wave = "; lanes of its wave have got through, but go on only together with it" if mates[threads][0] else ""
        reason = f"no thread that can still run changes what it waits for{crowding}{own_wave}"
        self.fail(int(self.ids[threads][0]), f"this spin cannot end: {reason}")

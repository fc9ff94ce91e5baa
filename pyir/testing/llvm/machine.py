"""Runs a batch of blocks, an instruction at a time for all the threads that have reached it."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from pyir.ir import Array, SimulationError
from pyir.targets import Target
from pyir.testing.llvm.memory import Memory, Region
from pyir.testing.llvm.reader import Function, Instruction, Operand, read
from pyir.testing.llvm.values import NoModel, Type, Value, choose, encode

Model = Callable[..., Value | None]
AnyModel = TypeVar("AnyModel", bound=Model)

MAX_STEPS = 2_000_000
_BATCH_BYTES = 128 << 20
_ENDED = np.iinfo(np.int32).max
_MODELS: dict[str, Model] = {}


def model(pattern: str) -> Callable[[AnyModel], AnyModel]:
    """Register `function(machine, *operands, **groups)` for the opcodes or callees that match `pattern`."""

    def register(function: AnyModel) -> AnyModel:
        _MODELS[pattern] = function
        return function

    return register


@functools.cache
def _model_of(name: str) -> Model:
    for pattern, function in _MODELS.items():
        if found := re.fullmatch(pattern, name):
            return functools.partial(function, **found.groupdict())
    raise NoModel(f"there is no model of {name}")


class Machine:
    """Arrays over threads hold one block after another, each padded to whole waves."""

    instruction: Instruction
    active: Array
    grid: Sequence[int]

    def __init__(self, function: Function, target: Target, threads: int, block_ids: Array, lds_bytes: int) -> None:
        self.target, self.wave_size, self._function = target, target.wave_size, function
        self.block_size = threads + -threads % self.wave_size
        self.block, self.thread = np.divmod(np.arange(len(block_ids) * self.block_size), self.block_size)
        self.block_ids, self.lane = block_ids[self.block], self.thread % self.wave_size
        self.alive = self.thread < threads
        self.memory = Memory(self.block, self.report, lds_bytes)
        self.registers: dict[str, Value] = {}
        self._code: list[tuple[str, Instruction, Model]] = []
        self._starts: dict[str, int] = {}
        for label, block in function.blocks.items():
            self._starts[label] = len(self._code)
            self._code += [(label, step, _model_of(step.name)) for step in block if step.name != "phi"]
        self._at = 0
        self._next = np.where(self.alive, 0, _ENDED)
        self._waiting = np.zeros_like(self.alive)
        self._activate(self.alive)

    def run(self) -> None:
        steps = 0
        while (first := np.where(self._waiting, _ENDED, self._next).min()) != _ENDED:
            self._at, self._waiting = int(first), self._waiting & (self._next != first)
            self._activate(self._next == first)
            while self._running:
                self._step()
                steps += 1
            if steps > MAX_STEPS:
                self.report(self.alive, f"the kernel has not ended after {MAX_STEPS} steps")
        if self._waiting.any():
            self.instruction = self._code[self._next.min()][1]
            self.report(self._next == self._next.min(), "it waits for ever, for threads that wait elsewhere")

    def _step(self) -> None:
        _, self.instruction, function = self._code[self._at]
        try:
            value = function(self, *map(self._value, self.instruction.operands))
        except (TypeError, ValueError, LookupError) as error:  # operands of a number or kind that the model lacks
            raise NoModel(f"there is no model of `{self.text}`") from error
        if value is not None and self.instruction.result:
            self._assign(self.instruction.result, value)
        self._at += 1

    def _activate(self, threads: Array) -> None:
        self.active, self._running, self._diverged = threads, bool(threads.any()), (threads != self.alive).any()

    def _value(self, operand: Operand) -> Value:
        return self.registers[operand] if isinstance(operand, str) else operand

    def _assign(self, name: str, value: Value) -> None:
        old = self.registers.get(name) if self._diverged else None
        self.registers[name] = value if old is None else choose(self.active[:, None], value, old)

    def branch(self, *sides: tuple[Array, str]) -> None:
        """Send each set of threads to its label."""
        source = self._code[self._at][0]
        for threads, label in sides:
            self._activate(threads)
            if self._running:
                phis = [step for step in self._function.blocks[label] if step.name == "phi"]
                for phi, value in [(phi, self._value(phi.operands[phi.labels.index(source)])) for phi in phis]:
                    self._assign(str(phi.result), value)
                self._next[threads] = self._starts[label]
        self._running = False

    def end(self) -> None:
        """End the active threads. Nothing waits for those, so all that wait look again."""
        self._next[self.active], self.alive = _ENDED, self.alive & ~self.active
        self._waiting[:], self._running = False, False

    def wait(self, is_ready: Callable[[Array], Array]) -> None:
        """Go on with only `is_ready(arrived)`, of the threads that have arrived here, now or earlier."""
        arrived = self.active | (self._waiting & (self._next == self._at))
        held = arrived & ~is_ready(arrived)
        self._next[held], self._waiting = self._at, (self._waiting & ~arrived) | held
        self._activate(arrived & ~held)

    def wake(self) -> None:
        """Have all that wait look again."""
        self._waiting[:] = False

    def wait_for_block(self) -> None:
        self.wait(lambda arrived: ~self.any_in(self.block_size, self.alive & ~arrived))

    @property
    def text(self) -> str:
        return self._function.lines[self.instruction.line]

    def report(self, threads: Array, message: str) -> None:
        """End the run if any of `threads` is set."""
        if threads.any():
            at = threads.argmax()
            x, y, z = self.block_ids[at].tolist()
            raise SimulationError(f"`{self.text}`: {message}", block=(x, y, z), thread=int(self.thread[at]))

    def require_defined(self, value: Value, what: str, threads: Array | None = None) -> None:
        if value.poison is not None:
            origins = np.where(self.active if threads is None else threads, value.poison.max(axis=1), 0)
            self.report(
                origins > 0, f"{what} is poison, from `{self._function.lines[origins[(origins > 0).argmax()]]}`"
            )

    def result(self, numbers: Array, *sources: Value, poison: Array | None = None, type: Type | None = None) -> Value:
        """`numbers` as the instruction's type: poison where `poison` is set, and lane by lane where a source is."""
        type = type or self.instruction.type
        return self.tainted(Value(type, encode(numbers, type)), *sources, poison=poison)

    def tainted(self, value: Value, *sources: Value, poison: Array | None = None) -> Value:
        origins = [source.poison for source in sources if source.poison is not None]
        if poison is not None and poison.any():
            origins.append(poison * np.int32(self.instruction.line))
        if not origins:
            return value
        bits, merged = np.broadcast_arrays(value.bits, functools.reduce(np.maximum, origins, value.origins))
        return Value(value.type, bits, merged)

    def spread(self, array: Array) -> Array:
        """With a row for each thread."""
        return array if len(array) == len(self.alive) else array.repeat(len(self.alive), axis=0)

    def scalars(self, value: Value) -> Array:
        """Each thread's unsigned scalar."""
        return self.spread(value.bits)[:, 0]

    def any_in(self, size: int, threads: Array) -> Array:
        """For each thread, whether any in its run of `size` is set."""
        return np.asarray(threads.reshape(-1, size).any(axis=1)).repeat(size)

    def votes(self, threads: Array) -> Array:
        """For each thread, a bit for each lane of its wave that is set."""
        bits = threads.astype(np.uint64) << self.lane.astype(np.uint64)
        return np.asarray(bits.reshape(-1, self.wave_size).sum(axis=1).repeat(self.wave_size))

    def of_lane(self, array: Array, lane: Array) -> Array:
        """For each thread, the row of that lane of its wave."""
        return np.asarray(self.spread(array)[np.arange(len(lane)) - self.lane + lane.astype(np.int64)])

    def from_lane(self, value: Value, lane: Array) -> Value:
        """For each thread, what that lane of its wave holds; poison if that lane is inactive."""
        poison = None if value.poison is None else self.of_lane(value.poison, lane)
        moved = Value(value.type, self.of_lane(value.bits, lane), poison)
        return self.tainted(moved, poison=(self.active & ~self.of_lane(self.active, lane))[:, None])


def execute(
    text: str,
    target: Target,
    grid: Sequence[int],
    threads: int,
    arguments: Sequence[Array | int],
    dynamic_lds: int = 0,
    hidden: Sequence[Callable[[Sequence[int]], bytes]] = (),
) -> None:
    """Run the kernel in `text`. Each argument is a scalar's bits, or a contiguous array that it may write.

    Each of `hidden` gives the bytes of a further parameter, from the addresses and the bits of the others. At
    `FIRST_ADDRESS` lie 128 zeros for each.
    """
    function = read(text)
    lds, end = {}, 1  # so that a symbol is no better aligned than it says
    for name, (size, align) in function.lds.items():
        lds[name] = end + -end % align, dynamic_lds if size is None else size
        end = sum(lds[name])
    thread_bytes = sum(step.type.nbytes for block in function.blocks.values() for step in block)
    batch = max(1, _BATCH_BYTES // (max(threads, target.wave_size) * thread_bytes + 2 * end))
    sizes = (*grid, 1, 1)[:3]
    for first in range(0, math.prod(sizes), batch):
        numbers = np.arange(first, min(first + batch, math.prod(sizes)))
        machine = Machine(function, target, threads, np.stack(np.unravel_index(numbers, sizes, order="F"), axis=1), end)
        machine.grid = sizes
        machine.memory.add(Region("the module's variables", np.zeros((1, 128 * len(hidden)), np.uint8)))
        words: list[int] = []
        for parameter, given in zip(function.parameters, [*arguments, *hidden], strict=True):
            argument = np.frombuffer(given(words), np.uint8) if callable(given) else given
            if isinstance(argument, np.ndarray):
                data = argument.reshape(1, argument.size).view(np.uint8)
                argument = machine.memory.add(Region(parameter.name, data, parameter.promises))
            words.append(argument)
            machine.registers[parameter.name] = Value(parameter.type, np.full((1, 1), argument, parameter.type.storage))
        for name, place in lds.items():
            machine.registers[name] = Value(Type(64), np.full((1, 1), machine.memory.add_lds(name, *place), np.uint64))
        with np.errstate(all="ignore"):
            machine.run()

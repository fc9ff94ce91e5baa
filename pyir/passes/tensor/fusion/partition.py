"""The order in which fusion tries its merges. Each group makes a bounded number of tries, of bounded cost."""

from __future__ import annotations

import functools
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import attrs

from pyir.ir import Kernel, Value
from pyir.ops.tensor import TensorType, return_
from pyir.passes.tensor.fusion.copies import homes_of, insert_copies, is_in_place
from pyir.passes.tensor.fusion.frames import Frame, Plan, Refusal, merged, side_by_side
from pyir.passes.tensor.fusion.order import Move, Order
from pyir.passes.tensor.fusion.places import ONE, Space, space_of
from pyir.passes.tensor.fusion.plans import ELSEWHERE, horizontal, vertical
from pyir.passes.tensor.fusion.reads import Views, is_virtual
from pyir.passes.tensor.fusion.repeats import repeat_cheap_ops
from pyir.passes.tensor.fusion.steps import Kind, Step, is_computation, step_of
from pyir.passes.tensor.stage import count_of

_NEAREST = 4  # readers of a value that are tried
_ROUNDS = 4
_MOST_SHARED_EDGES = 24  # beyond it, readers of one array gain too little from one kernel
_TINY, _MOST_TINY_EDGES = 4096, 64


@attrs.define(eq=False)
class Part:
    """A group in the making. Only parts with one `label` merge, and those with none stay alone."""

    frame: Frame
    steps: list[Step]
    label: int | None


def _edges(first: Frame, second: Frame) -> int:
    return len({*first.reads, *second.reads}) + len(first.placed) + len(second.placed)


def _may_merge(first: Part, second: Part) -> bool:
    return first is not second and first.label is not None and first.label == second.label


class Partition:
    """It starts with a part for each op. With `recorded`, the ops' `group` attributes are the labels.

    Those then only forbid merges that had failed when they were chosen, so the same frames are found again.
    """

    def __init__(self, formula: Kernel, *, recorded: bool) -> None:
        insert_copies(formula)
        if not recorded:
            repeat_cheap_ops(formula)
        views = Views()
        ops = [op for op in formula.body if is_computation(op) and not is_in_place(op)]
        self.steps = [step_of(op, views, number) for number, op in enumerate(ops)]
        self.homes = homes_of(formula)
        self._makers = {value: step for step in self.steps for value in step.op.results}
        self._results = {value for op in formula.body if op.definition is return_ for value in op.operands}
        self._refused: set[tuple[Frame, Frame, Value | None]] = set()

        needed = self._results.union(*[(*step.whole, *[read.source for read in step.reads]) for step in self.steps])
        self.part_of: dict[Step, Part] = {}
        self.readers: dict[Value, dict[Part, None]] = defaultdict(dict)
        for step in self.steps:
            frame = Frame.of(step, [value for value in step.op.results if value in needed])
            label = step.op.attrs.get("group") if recorded or "group" not in step.op.attrs else 0
            self.part_of[step] = part = Part(frame, [step], label)
            for value in (*frame.reads, *frame.whole):
                self.readers[value][part] = None
        self.order = Order(self.part_of.values())
        self._link()

    def _link(self) -> None:
        for value, readers in self.readers.items():
            if maker := self.maker(value):
                for reader in readers:
                    self.order.link(maker, reader)
        for step, writer in self.part_of.items():
            if step.write is not None:
                for reader in self.readers[step.write.source]:
                    self.order.link(reader, writer)

    def maker(self, value: Value) -> Part | None:
        return self.part_of[self._makers[value]] if value in self._makers else None

    @property
    def parts(self) -> list[Part]:
        """In an order in which they can run."""
        return self.order.sorted(self.order.ranks)

    def fuse(self) -> None:
        """A library's kernel gets first pick of what follows it. Then producers join their readers, the last first."""
        for step in self.steps:
            if step.kind is Kind.LIBRARY:
                for follower in self._epilogue(step):
                    self.merge(self.part_of[step], self.part_of[follower])
        for step in reversed(self.steps):
            self._join_readers(step, step.op.results)
            if step.kind is Kind.ROWS:  # its rows may fit readers that the ops after it did not
                self._join_readers(step, list(self.part_of[step].frame.outputs))
        for _ in range(_ROUNDS):  # one merge can make way for another
            count = len(self.order.ranks)
            for value in list(self.readers):
                if isinstance(value.type, TensorType) and not is_virtual(value):
                    self._join_nearest(self.readers[value], functools.partial(self.merge, shared=value))
            for part in reversed(self.parts):
                self._join_readers(part.steps[0], list(part.frame.outputs))
            if count == len(self.order.ranks):
                break

    def share_launches(self) -> None:
        """Last of all, as it only saves launches: tiny kernels of one shape, and products of one array."""
        tiny: dict[Space, list[Part]] = defaultdict(list)
        for part in self.parts:
            if part.frame.kind is Kind.ELEMENTS and (count_of(part.frame.space).constant or _TINY + 1) <= _TINY:
                tiny[tuple(size for size in part.frame.space if size != ONE)].append(part)
        for parts in tiny.values():
            self._join_nearest(parts, self._merge_tiny)
        for value in dict.fromkeys(value for step in self.steps if step.kind is Kind.LIBRARY for value in step.whole):
            self._join_nearest(self.readers[value], self._share_launch)

    def _merge_tiny(self, first: Part, second: Part) -> bool:
        return _edges(first.frame, second.frame) <= _MOST_TINY_EDGES and self.merge(first, second)

    def _share_launch(self, first: Part, second: Part) -> bool:
        if not _may_merge(first, second):
            return False
        first, second = self.order.sorted((first, second))
        frame = side_by_side(first.frame, second.frame, self.homes)
        if isinstance(frame, str) or isinstance(move := self.order.bringing_together(first, second), str):
            return False
        self._commit(first, second, frame, move)
        return True

    def _epilogue(self, library: Step) -> list[Step]:
        """The chain of element-wise steps after it, up to the last of its narrowest values."""
        chain = [library]
        while len(readers := self.readers[value := chain[-1].op.result]) == 1 and value not in self._results:
            (reader,) = readers
            step, places = reader.steps[0], list(reader.frame.reads.get(value, ()))
            if reader.frame.kind is not Kind.ELEMENTS or step.write or len(places) != 1:
                break
            if not reader.frame.covering(places[0], space_of(value.type)):
                break
            chain.append(step)
        narrowest = min(reversed(chain), key=lambda step: step.op.result.type.element.nbytes)
        return chain[1 : chain.index(narrowest) + 1]

    def _join_readers(self, step: Step, values: Iterable[Value]) -> None:
        for value in values:
            merges = True
            while merges and value in self.part_of[step].frame.outputs:
                nearest = heapq.nsmallest(_NEAREST, self.readers[value], key=self.order.ranks.__getitem__)
                merges = any(self.merge(self.part_of[step], reader) for reader in nearest)

    def _join_nearest(self, parts: Iterable[Part], merge: Callable[[Part, Part], bool]) -> None:
        earlier: list[Step] = []
        for step in [part.steps[0] for part in self.order.sorted(parts)]:
            nearest = reversed(earlier[-_NEAREST:])
            if not any(merge(self.part_of[other], self.part_of[step]) for other in nearest):
                earlier.append(step)

    def merge(self, first: Part, second: Part, shared: Value | None = None) -> bool:
        """Merge them if they may and can. `shared` is an array that both read."""
        attempt = (first.frame, second.frame, shared)
        if not _may_merge(first, second) or attempt in self._refused:
            return False
        if isinstance(found := self.attempt(first, second, shared), str):
            self._refused.add(attempt)
            return False
        self._commit(first, second, *found)
        return True

    def _commit(self, first: Part, second: Part, frame: Frame, move: Move) -> None:
        kept, gone = (first, second) if len(first.steps) >= len(second.steps) else (second, first)
        for value in (*gone.frame.reads, *gone.frame.whole):
            self.readers[value].pop(gone, None)
            self.readers[value][kept] = None
        for value in (*first.frame.outputs, *second.frame.outputs):
            self.readers[value].pop(kept, None)
        kept.frame = frame
        kept.steps += gone.steps
        self.part_of.update(dict.fromkeys(gone.steps, kept))
        self.order.merge(kept, gone, move)

    def attempt(self, first: Part, second: Part, shared: Value | None = None) -> tuple[Frame, Move] | Refusal:
        """What they would be as one, or the first reason against it."""

        def is_needed(value: Value) -> bool:
            readers = self.readers[value]
            return value in self._results or len(readers) > (first in readers) + (second in readers)

        refusals, (earlier, later) = [], self.order.sorted((first, second))
        for plan in self._plans(earlier, later, shared):
            frame = plan if isinstance(plan, str) else merged(plan, is_needed, self.homes)
            if isinstance(frame, Frame):
                move = self.order.bringing_together(first, second)
                return move if isinstance(move, str) else (frame, move)
            refusals.append(frame)
        return refusals[0] if refusals else ELSEWHERE

    def _plans(self, earlier: Part, later: Part, shared: Value | None) -> Iterator[Plan | Refusal]:
        first, second = earlier.frame, later.frame
        if any(later in self.readers[value] for value in first.outputs):
            return vertical(first, second)
        if shared is not None and _edges(first, second) > _MOST_SHARED_EDGES:
            return iter(["they have too little in common"])
        return horizontal(first, second, shared)

"""A group as fusion sees it. Only its edge matters, so a merge does not cost more as the group grows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import attrs

from pyir.ir import Value
from pyir.passes.tensor.fusion.places import (
    ONE,
    Place,
    Space,
    composed,
    everywhere,
    inverse,
    is_one_to_one,
    offset_of,
    space_of,
)
from pyir.passes.tensor.fusion.reads import is_empty, is_unwieldy, lookups_in
from pyir.passes.tensor.fusion.steps import Kind, Placement, Step, may_fault
from pyir.passes.tensor.stage import LibraryKernel

Refusal: TypeAlias = str

_MOST_EDGES = 192  # parameters have little room
_MOST_PLACES = 32
_MOST_SIDES = 4


@attrs.frozen(eq=False)
class Frame:
    """The edge of a group, in the indices of its `space`.

    `placed` has the steps that are computed at one place: those with `outputs`, those that write, and those that are
    not element-wise. `repeated` is the work at each point that inlining has added.
    """

    kind: Kind
    space: Space
    reads: Mapping[Value, Mapping[Place, None]]
    whole: Mapping[Value, None]
    placed: Mapping[Step, Placement]
    outputs: Mapping[Value, Step]
    cost: int
    may_fault: bool
    repeated: int = 0
    sides: tuple[Frame, ...] = ()  # the frames that share a launch and nothing else, if this one only lists their edges

    @staticmethod
    def of(step: Step, outputs: list[Value]) -> Frame:
        reads: dict[Value, dict[Place, None]] = {}
        for source, place, _ in step.reads:
            if source.constant is None and not is_empty(source):
                reads.setdefault(source, {})[place] = None
        placed = {step: Placement(everywhere(step.space))}
        whole, made = dict.fromkeys(step.whole), dict.fromkeys(outputs, step)
        return Frame(step.kind, step.space, reads, whole, placed, made, step.cost, may_fault(step.op))

    def placement(self, output: Value) -> Placement:
        step = self.outputs[output]
        return step.result_at(self.placed[step])

    def plainest_read(self, value: Value) -> Place:
        return min(self.reads[value], key=lambda place: (len(place.guards), len(lookups_in(place.point))))

    @property
    def libraries(self) -> list[LibraryKernel]:
        return [own for step in self.placed if step.kind is Kind.LIBRARY and (own := LibraryKernel.of(step.op))]

    def covering(self, place: Place, array: Space) -> Placement | None:
        """`place`, if it reaches each element of the array once."""
        for once_a_row in (False, True)[: 1 + (self.kind is Kind.ROWS)]:
            found = inverse(place.point, array, self.space[:-1] if once_a_row else self.space)
            if found and found.repeats == ONE and not found.place.guards and not place.guards:
                return Placement(place, once_a_row)
        return None


class Plan(NamedTuple):
    """`guest` is computed at `places`, and stores at `home`. They are in its space, in the indices of the `host`."""

    host: Frame
    guest: Frame
    places: list[Place]
    home: Placement | None
    repeated: int = 0


def is_same(read: Place, made: Place, array: Space) -> bool:
    return offset_of(read.point, array) == offset_of(made.point, array) and set(made.guards) <= set(read.guards)


def merged(plan: Plan, is_needed: Callable[[Value], bool], homes: Mapping[Value, Value]) -> Frame | Refusal:
    """`is_needed` tells the outputs that something else reads. `homes` has the arrays that values share."""
    host, guest, home = plan.host, plan.guest, plan.home
    if guest.may_fault and any(place.guards for place in plan.places):
        return "an op that may fault would also see what padding leaves out"
    outputs = {value: step for frame in (host, guest) for value, step in frame.outputs.items() if is_needed(value)}
    stays = functools.partial(_stays_placed, set(outputs.values()))
    placed = {step: placement for step, placement in host.placed.items() if stays(step)}
    for step, own in guest.placed.items():
        if stays(step):
            if home is None:
                return "its result is needed elsewhere too, and this kernel would not write each element once"
            placed[step] = Placement(composed(own.place, home.place), own.once_a_row or home.once_a_row)

    reads = {value: places for value, places in host.reads.items() if value not in guest.outputs}
    for value, places in guest.reads.items():
        if value not in host.outputs:
            moved = dict.fromkeys(composed(own, place) for own in places for place in plan.places)
            reads[value] = {**reads.get(value, {}), **moved}
            if len(reads[value]) > _MOST_PLACES or any(map(is_unwieldy, moved)):
                return "its index expressions would grow too large"
    if len(reads) + len(placed) > _MOST_EDGES:
        return "the kernel would have too many parameters"
    repeated = host.repeated + guest.repeated + plan.repeated
    whole, cost = {**host.whole, **guest.whole}, host.cost + guest.cost
    frame = Frame(
        host.kind, host.space, reads, whole, placed, outputs, cost, host.may_fault or guest.may_fault, repeated
    )
    return "a block would read what another one overwrites" if _has_race(frame, homes) else frame


def side_by_side(first: Frame, second: Frame, homes: Mapping[Value, Value]) -> Frame | Refusal:
    """One launch for the kernels of a library that do not need each other."""
    sides = (*(first.sides or [first]), *(second.sides or [second]))
    if len(sides) > _MOST_SIDES or not all(side.kind is Kind.LIBRARY for side in sides):
        return "only a few kernels of a library can share a launch"
    if not all(own.runs_beside(other.op) for own in first.libraries for other in second.libraries):
        return "their library cannot run them in one launch"
    reads, whole = {**first.reads, **second.reads}, {**first.whole, **second.whole}
    placed, outputs = {**first.placed, **second.placed}, {**first.outputs, **second.outputs}
    for own, other in ((first, second), (second, first)):
        written = [*own.outputs, *[step.write.source for step in own.placed if step.write]]
        if {homes.get(v, v) for v in written} & {homes.get(v, v) for v in (*other.reads, *other.whole)}:
            return "one reads what the other writes"
    if len(reads) + len(placed) > _MOST_EDGES:
        return "the kernel would have too many parameters"
    return Frame(Kind.ALONE, first.space, reads, whole, placed, outputs, 0, False, sides=sides)


def _stays_placed(with_outputs: set[Step], step: Step) -> bool:
    return step.kind is not Kind.ELEMENTS or step.write is not None or step in with_outputs


def _has_race(frame: Frame, homes: Mapping[Value, Value]) -> bool:
    """An array may be read and written in one kernel only if each element is so by one and the same point."""
    for step, placement in frame.placed.items():
        if step.write is None:
            continue
        source, array = step.write.source, space_of(step.write.source.type)
        home, written = homes.get(source, source), composed(step.write.place, placement.place)
        whole = [value for other in frame.placed if other is not step for value in other.whole]
        if any(homes.get(value, value) is home for value in whole):
            return True
        reads = [own for value, places in frame.reads.items() if homes.get(value, value) is home for own in places]
        if reads and (placement.once_a_row or step.lookups or not is_one_to_one(step.write.offset, step.space)):
            return True
        if not all(is_same(read, written, array) for read in reads):
            return True
    return False

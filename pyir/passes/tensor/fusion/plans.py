"""The ways in which two groups can be one kernel.

An element-wise producer is *inlined*: it is computed wherever its reader needs it. Or the two are *aligned*: one
group's points are renamed to the other's, so that each value is read at the point that computes it.
"""

from __future__ import annotations

from collections.abc import Iterator

from pyir.index.expr import ZERO, Expr, is_never_negative
from pyir.ir import Value
from pyir.passes.tensor.fusion.frames import Frame, Plan, Refusal, is_same
from pyir.passes.tensor.fusion.places import (
    ONE,
    Place,
    Space,
    composed,
    everywhere,
    indices_in,
    inverse,
    kept,
    needed,
    offset_of,
    space_of,
)
from pyir.passes.tensor.fusion.reads import has_strides, is_iota, lookups_in
from pyir.passes.tensor.fusion.steps import EXPENSIVE, Kind, Placement
from pyir.passes.tensor.nest import Guard
from pyir.passes.tensor.stage import count_of

_MOST_REPEATED = EXPENSIVE - 1  # work at each point that memory would have saved
_FEW_POINTS = 1 << 15  # the whole kernel then takes less than a launch
_SHORTEST_SHARING_ROW = 32
_MOST_LIBRARIES = 2  # each has its accumulators
_MOST_IDLE = 8  # a smaller space may run inside one that is so many times its size
ELSEWHERE = "a value is needed at other places than those that compute it"


def vertical(producer: Frame, reader: Frame) -> Iterator[Plan | Refusal]:
    """The ways to merge a group with one that reads from it."""
    passed = [value for value in producer.outputs if value in reader.reads]
    kinds = {producer.kind, reader.kind}
    if any(value in reader.whole for value in producer.outputs):
        step = next(step for step in reader.placed if not producer.outputs.keys().isdisjoint(step.whole))
        yield f"{step.op.name} reads {'its array' if step.write else 'its operands'} from memory"
    elif any(producer.outputs[value].write for value in passed):
        yield "a scatter must end before its result is read"
    elif refusal := _clash(producer, reader):
        yield refusal
    else:
        if producer.kind is Kind.ELEMENTS:
            yield _inlined(producer, reader, passed)
        array = space_of(passed[0].type)
        made, read = producer.placement(passed[0]), reader.plainest_read(passed[0])
        if producer.kind is max(kinds):
            yield _checked(_aligned(producer, made, reader, read, array), producer, reader, passed)
        if reader.kind is max(kinds) is not Kind.ELEMENTS and (covering := reader.covering(read, array)):
            yield _checked(_aligned(reader, covering, producer, made.place, array), producer, reader, passed)


def horizontal(first: Frame, second: Frame, shared: Value | None) -> Iterator[Plan | Refusal]:
    """The ways to merge two groups that do not need each other, so that they read `shared` at one place."""
    if refusal := _clash(first, second):
        yield refusal
        return
    if Kind.LIBRARY in (first.kind, second.kind):
        yield "a library's kernel takes along only what follows it"
        return
    for host, guest in ((first, second), (second, first)):
        if host.kind < guest.kind:
            continue
        if shared is None or shared not in host.reads or shared not in guest.reads:
            yield _axis_by_axis(host, guest)
            continue
        array, own, other = space_of(shared.type), host.plainest_read(shared), guest.plainest_read(shared)
        if covering := host.covering(own, array):
            yield _aligned(host, covering, guest, other, array)
        plan = _axis_by_axis(host, guest)
        agrees = isinstance(plan, Plan) and composed(other, plan.places[0]).point == own.point
        yield plan if agrees or isinstance(plan, str) else "they read the array at different places"


def _clash(first: Frame, second: Frame) -> Refusal | None:
    kinds = {first.kind, second.kind}
    if Kind.ALONE in kinds:
        return "its kernel takes nothing along"
    if kinds == {Kind.ROWS, Kind.LIBRARY}:
        return "a block of a product sees only part of a row, so it cannot reduce one"
    if kinds == {Kind.LIBRARY}:
        own, others = first.libraries, second.libraries
        if len(own + others) > _MOST_LIBRARIES or first.space != second.space or not own[0].joins(others[0].op):
            return "a kernel holds one matrix product, or two of one shape with one left factor"
    return None


def _different(first: Expr, second: Expr) -> Refusal:
    return f"they run over different sizes, {first} and {second}"


def _aligned(host: Frame, own: Placement, guest: Frame, other: Place, array: Space) -> Plan | Refusal:
    """Each point of the guest goes to the point of the host that has the same element of an array."""
    found = None if other.guards else inverse(other.point, array, guest.space)
    if found is None:
        return ELSEWHERE
    length, column = (host.space[-1], everywhere(host.space).point[-1]) if host.space else (ONE, ZERO)
    once_a_row = own.once_a_row and found.repeats != length
    if found.repeats != ONE and (once_a_row or not own.once_a_row):
        return _different(length, found.repeats) if once_a_row else "its work would be repeated for many other rows"
    place = composed(found.place, Place((*own.place.point, ZERO if once_a_row else column), own.place.guards))
    if guest.kind is Kind.ROWS:
        if guest.space[-1] != length:
            return _different(length, guest.space[-1])
        if place.guards or place.point[-1] != column or column.symbols & indices_in(place.point[:-1]):
            return "they reduce along different axes"
    if guest.kind is Kind.LIBRARY and place != everywhere(host.space):
        return ELSEWHERE
    return Plan(host, guest, [place], Placement(place, once_a_row))


def _axis_by_axis(host: Frame, guest: Frame) -> Plan | Refusal:
    """An element-wise guest may be smaller, and then sits out at the other points."""
    axes = [(size, at) for size, at in zip(host.space, everywhere(host.space).point, strict=True) if size != ONE]
    if len(host.space) == len(guest.space):
        axes = list(zip(host.space, everywhere(host.space).point, strict=True))
    sizes = [size for size in guest.space if size != ONE or len(host.space) == len(guest.space)]
    refusal = _different(count_of(host.space), count_of(guest.space))
    if len(sizes) != len(axes) or (guest.kind is Kind.ROWS and host.space[-1] != guest.space[-1]):
        return refusal
    smaller = [(size, outer, at) for size, (outer, at) in zip(sizes, axes, strict=True) if size != outer]
    for size, outer, _ in smaller:
        fits = size.constant and outer.constant and size.constant < outer.constant <= _MOST_IDLE * size.constant
        if not fits or len(smaller) > 1 or host.kind is not Kind.ELEMENTS:
            return refusal
    indices = iter(at for _, at in axes)
    point = tuple(next(indices) if len(sizes) == len(guest.space) or size != ONE else ZERO for size in guest.space)
    place = Place(point, needed(Guard(at, size) for size, _, at in smaller))
    return Plan(host, guest, [place], Placement(place))


def _checked(plan: Plan | Refusal, producer: Frame, reader: Frame, passed: list[Value]) -> Plan | Refusal:
    """Every read of the producer's values must be where they are computed."""
    if isinstance(plan, str):
        return plan
    for value in passed:
        array, made, reads = space_of(value.type), producer.placement(value).place, list(reader.reads[value])
        if producer is plan.guest:
            made = composed(made, plan.places[0])
        else:
            reads = [composed(read, plan.places[0]) for read in reads]
        if not all(is_same(read, made, array) for read in reads):
            return ELSEWHERE
    return plan


def _inlined(producer: Frame, reader: Frame, passed: list[Value]) -> Plan | Refusal:
    places: dict[Place, None] = {}
    for value in passed:
        made = producer.placement(value).place
        found = None if made.guards else inverse(made.point, space_of(value.type), producer.space)
        if found is None or found.repeats != ONE or found.place.guards:
            return ELSEWHERE
        for read in reader.reads[value]:
            place = composed(found.place, read)
            if lookups_in(read.point) and not _can_look_up(producer, place, read):
                return "a gather needs an array with strides"
            places[place] = None
    home = next(filter(None, (reader.covering(place, producer.space) for place in places)), None)
    count = count_of(reader.space).constant
    is_small = count is not None and count <= _FEW_POINTS
    is_spread = not is_small and any(_is_spread(place, producer.space, reader.space) for place in places)
    repeated = (producer.cost + producer.repeated) * (len(places) - 1 + is_spread)
    if repeated and reader.repeated + repeated > _MOST_REPEATED * (8 if is_small else 1):
        return "it would be computed again for each element that reads it"
    return Plan(reader, producer, list(places), home, repeated)


def _can_look_up(producer: Frame, place: Place, read: Place) -> bool:
    """Whether its loads can be gathers. One of them must take every index, so that each is still checked."""
    inner = [(value, composed(own, place)) for value, places in producer.reads.items() for own in places]
    if any(not has_strides(own, space_of(v.type)) or (is_iota(v) and lookups_in(own.point)) for v, own in inner):
        return False
    offsets = [offset_of(own.point, space_of(value.type)) for value, own in inner]
    return any(set(lookups_in(read.point)) <= offset.symbols for offset in offsets)


@kept
def _is_spread(place: Place, array: Space, space: Space) -> bool:
    """Whether a kernel would compute elements many times over. What a long row shares, it computes once."""
    used, axes = indices_in(place.point), indices_in(everywhere(space).point)
    if not used or (place.guards and used == axes):
        return False
    rows = max((axis for axis, at in enumerate(everywhere(space).point, 1) if at.symbols & used), default=0)
    length = count_of(space[rows:]).constant
    is_shared = (length is None or length >= _SHORTEST_SHARING_ROW) and not lookups_in(place.point)
    return not is_never_negative(count_of(array) - count_of(space[:rows] if is_shared else space))

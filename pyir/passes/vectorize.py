"""Merging of neighbouring scalar loads and stores."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import attrs

from pyir.helpers import IRBuilder
from pyir.ir import Kernel, Op, Region, ScalarType, SmemType, Trait, UsageError, VectorType
from pyir.ir.limits import MAX_VECTOR_LENGTH
from pyir.ops.memory import alignment
from pyir.passes.analysis import Access, accesses, conflict, known_multiple, linear_form, own_accesses
from pyir.passes.definition import REGISTER_PASS

# These bound the work for each op.
_OPEN_GROUPS = 16
_GROUP_SIZE = 64


@attrs.frozen
class _Member:
    op: Op
    access: Access
    position: int


@attrs.define
class _Group:
    """Accesses that differ only by a constant offset, and the writes that have come since the first."""

    members: dict[int, _Member] = attrs.Factory(dict)
    writes: list[Access] = attrs.Factory(list)


def _access(op: Op) -> Access:
    (access,) = own_accesses(op)
    return access


def _proven_alignment(op: Op) -> int:
    """In bytes: the op's own promise, or what its memory and index show."""
    memory, index = op.operands[:2]
    type = _access(op).type
    assert type is not None and op.region is not None
    param = op.region.kernel.param_of(memory)
    start = SmemType.ALIGN if isinstance(memory.type, SmemType) else (param and param.align) or 1
    return max(alignment(type, op.attrs["align"]), min(start, known_multiple(index) * type.element.nbytes))


def _family(op: Op, access: Access) -> tuple[Hashable, int] | None:
    """What a scalar access shares with those that it may merge with, and its offset among them."""
    other = op.operand("other") if op.has(Trait.LOAD) else None
    fill = None if other is None else other.constant  # any other value might be defined too late
    if not isinstance(access.type, ScalarType) or access.index is None or (other is not None and fill is None):
        return None
    form = linear_form(access.index)
    place = access.memory, access.type, access.index.type, frozenset(form.terms.items())
    return (place, op.operand("mask"), fill, op.attrs.get("any_wins")), form.offset


def _is_wall(op: Op) -> bool:
    """Whether no access may move across `op`."""
    return any(
        inner.definition.effects.barrier or inner.definition.effects.unknown or inner.has(Trait.ANCHORED)
        for inner in op.walk()
    )


def _clash(first: Access, others: list[Access]) -> bool:
    return any(conflict(first, other, same_thread=True) for other in others)


def _groups(region: Region, kind: Trait) -> list[_Group]:
    """Groups whose loads can all move up to the first, or whose stores can all move down to the last."""
    found: list[_Group] = []
    growing: dict[Hashable, _Group] = {}
    for position, op in enumerate(region):
        if op.definition.effects.pure and not op.regions and not op.has(Trait.ANCHORED):
            continue
        if _is_wall(op):
            growing.clear()
            continue
        touched = accesses(op)
        for key, group in list(growing.items()):
            group.writes += [access for access in touched if access.writes and kind is Trait.LOAD]
            is_blocked = kind is Trait.STORE and any(_clash(m.access, touched) for m in group.members.values())
            if is_blocked or max(len(group.members), len(group.writes)) >= _GROUP_SIZE:
                del growing[key]
        if op.has(kind) and (family := _family(op, touched[0])):
            key, offset = family
            if key not in growing or _clash(touched[0], growing[key].writes):
                found.append(_Group())
                growing[key] = found[-1]
            growing[key].members.setdefault(offset, _Member(op, touched[0], position))
            if len(growing) > _OPEN_GROUPS:
                del growing[next(iter(growing))]
    return found


def _runs(group: _Group, max_bytes: int) -> Iterator[list[_Member]]:
    """The longest aligned runs of consecutive offsets, from the lowest up."""
    left = dict(group.members)
    for offset in sorted(left):
        if offset in left and offset + 1 in left:
            type, proven = left[offset].access.type, _proven_alignment(left[offset].op)
            assert type is not None
            lanes = 1
            while (
                2 * lanes * type.nbytes <= max_bytes
                and all(offset + lane in left for lane in range(2 * lanes))
                and alignment(VectorType(type.element, 2 * lanes), None) <= proven
            ):
                lanes *= 2
            if lanes > 1:
                yield [left.pop(offset + lane) for lane in range(lanes)]


def _merge_loads(b: IRBuilder, run: list[_Member]) -> None:
    lane, first = min(enumerate(run), key=lambda pair: pair[1].position)
    (memory, index), mask, other = first.op.operands[:2], first.op.operand("mask"), first.op.operand("other")
    type = VectorType(first.op.result.type.element, len(run))
    b.at(first.op)
    fill = None if other is None else b.vec_splat(other, len(run))
    vector = b.memref.load(memory, index - lane if lane else index, mask, fill, type=type)
    for member, value in zip(run, b.vec_unpack(vector), strict=True):
        member.op.replace_with(value)


def _merge_stores(b: IRBuilder, run: list[_Member]) -> None:
    lowest = run[0].op
    memory, index = lowest.operands[:2]
    b.at(max(run, key=lambda member: member.position).op)
    vector = b.vec_pack([member.op.operands[2] for member in run])
    b.memref.store(memory, index, vector, lowest.operand("mask"), any_wins=lowest.attrs["any_wins"])
    for member in run:
        member.op.erase()


def _raise_alignment(op: Op) -> bool:
    """NVIDIA splits a vector access that is not known to be aligned."""
    promised, type = op.attrs["align"], _access(op).type
    if promised is None or type is None:
        return False
    best = min(_proven_alignment(op), alignment(type, None))
    if best > promised:
        op.set_attrs(align=best)
    return bool(best > promised)


@REGISTER_PASS("vectorize")
def vectorize(kernel: Kernel, *, max_bytes: int = 16) -> int:
    """Merge neighbouring scalar loads or stores into vectors of up to `max_bytes`.

    The alignment must be proven, the masks the same, and nothing between them may touch what moves. A vector access
    that promises less alignment than can be proven gets the better promise.
    """
    if not 1 <= max_bytes <= MAX_VECTOR_LENGTH:
        raise UsageError(f"vectorize: max_bytes must be from 1 to {MAX_VECTOR_LENGTH}, got {max_bytes}")
    plain = [op for op in kernel.walk() if op.has(Trait.LOAD) or op.has(Trait.STORE)]
    changes = sum(map(_raise_alignment, plain))
    scalar = [op for op in plain if isinstance(_access(op).type, ScalarType)]
    with IRBuilder.editing(kernel) as b:
        # One kind at a time: a load that moves up and a store that moves down could pass each other.
        for kind, merge in ((Trait.LOAD, _merge_loads), (Trait.STORE, _merge_stores)):
            for region in dict.fromkeys([op.region for op in scalar if op.has(kind) and op.region is not None]):
                for run in [run for group in _groups(region, kind) for run in _runs(group, max_bytes)]:
                    merge(b, run)
                    changes += 1
    return changes

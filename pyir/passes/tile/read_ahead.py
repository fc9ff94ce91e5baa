"""`read-ahead`: the factors of some matrix instructions are read from LDS while the ones before them run.

Left alone, AMD's scheduler saves registers: it reads fragments, waits, multiplies, and only then reads the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import attrs

from pyir.helpers import IRBuilder
from pyir.ir import DataType, Kernel, MemoryType, Op, PtrType, Region, SmemType, Value, VectorType, unchecked
from pyir.ir.dominance import ancestor_in, comes_before
from pyir.ops.cast import bitcast
from pyir.ops.schedule import Kind, schedule_group
from pyir.ops.vector import extract, pack, shuffle
from pyir.passes.definition import REGISTER_PASS
from pyir.targets import Target
from pyir.targets.matrix import ATOMS

_PRODUCTS = {atom.op for atom in ATOMS.values()}
_ARITHMETIC = Kind.VECTOR_ALU | Kind.SCALAR_ALU | Kind.TRANSCENDENTAL
_MOST_BYTES_AT_ONCE = 512
_MOVES = (pack, extract, shuffle, bitcast)


@attrs.define
class _Round:
    """Products, and the reads that they are the first to need."""

    products: list[Op] = attrs.Factory(list)
    reads: list[Op] = attrs.Factory(list)

    @property
    def sums(self) -> int:
        return sum(op.result.type.count for op in self.products if isinstance(op.result.type, VectorType))


def _stretches(region: Region) -> Iterator[list[Op]]:
    """The runs of ops in which a read may move."""
    stretch: list[Op] = []
    for op in region:
        effects = op.definition.effects
        if op.regions or effects.writes or effects.barrier or effects.unknown:
            yield stretch
            stretch = []
            for inner in op.regions:
                yield from _stretches(inner)
        else:
            stretch.append(op)
    yield stretch


def _reads_of(memory: type[MemoryType], ops: Sequence[Op]) -> set[Op]:
    return {op for op in ops if op.definition.effects.reads and isinstance(op.operands[0].type, memory)}


def _sources(factor: Value, reads: set[Op]) -> list[Op]:
    """Those of `reads` from which the factor is put together."""
    op = factor.op
    if op is not None and op.definition in _MOVES:
        return [read for operand in dict.fromkeys(op.operands) for read in _sources(operand, reads)]
    return [op] if op in reads else []


def _rounds(stretch: Sequence[Op], sums_in_wait: int) -> list[_Round]:
    """None but where both factors come from LDS. Otherwise there is other work to fill the wait, and no room."""
    reads, rounds, taken = _reads_of(SmemType, stretch), [_Round()], set[Op]()
    for product in (op for op in stretch if op.name in _PRODUCTS):
        left, right = (_sources(factor, reads) for factor in product.operands[:2])
        if not (left and right):
            return []
        new = [read for read in dict.fromkeys(left + right) if read not in taken]
        if new and rounds[-1].sums >= sums_in_wait:
            rounds.append(_Round())
        rounds[-1].products.append(product)
        rounds[-1].reads += new
        taken.update(new)
    return rounds


def _sink(op: Op, place: Op) -> bool:
    """Move `op` down in front of `place`, with the ops that only rearrange its result, unless another needs it."""
    region = place.region
    assert region is not None
    users = [ancestor_in(region, user) for result in op.results for user in result.users]
    sooner = [user for user in users if user is not None and comes_before(user, place)]
    if not all(user.definition in _MOVES and _sink(user, place) for user in sooner):
        return False
    for user in sooner:
        place = user if comes_before(user, place) else place
    unchecked.move(op, region, place)
    return True


def _order(b: IRBuilder, rounds: Sequence[_Round], loads: int) -> None:
    for current, following in itertools.pairwise(rounds):
        for read in following.reads:
            if comes_before(read, current.products[0]):
                _sink(read, current.products[0])
    if loads:  # the next trip's, which are issued while the first reads are on their way
        b.at(rounds[0].products[0]).schedule_group(mask=int(Kind.LDS_READ), count=len(rounds[0].reads))
        b.schedule_group(mask=int(Kind.GLOBAL_READ), count=loads)
        b.schedule_group(mask=int(Kind.LDS_READ), count=len(rounds[1].reads))
    for current in rounds:
        b.at(current.products[0]).schedule_fence(mask=int(_ARITHMETIC))


def _read_late(stretch: Sequence[Op]) -> int:
    """A scheduler that finds no good order keeps the one given, so that must not read more than registers hold."""
    rounds = _rounds(stretch, 1)
    types = [read.result.type for current in rounds for read in current.reads]
    if sum(type.nbytes for type in types if isinstance(type, DataType)) <= _MOST_BYTES_AT_ONCE:
        return 0
    for current in rounds:
        for read in current.reads:
            _sink(read, current.products[0])
    return 1


@REGISTER_PASS("read-ahead")
def read_ahead(kernel: Kernel, *, target: Target) -> int:
    """On CDNA, read the factors of each round of matrix instructions from LDS a round early.

    Scheduling groups and fences keep that order. `tile-lower` runs this last. It leaves alone code that has groups.
    On RDNA, factors that would fill the registers are read just in front of their instructions.
    """
    changes, sums_in_wait = 0, target.tuning.sums_in_lds_wait
    with IRBuilder.editing(kernel, target) as b:
        for stretch in list(_stretches(kernel.body)) if target.intrinsics.schedule_group else ():
            if any(op.definition is schedule_group for op in stretch):
                continue
            if not sums_in_wait:
                changes += _read_late(stretch)
            elif len(rounds := _rounds(stretch, sums_in_wait)) > 1:
                head = stretch[: stretch.index(rounds[0].products[0])]
                _order(b, rounds, len(_reads_of(PtrType, head)))
                changes += 1
    return changes

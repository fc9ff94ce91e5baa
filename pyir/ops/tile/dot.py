"""The matrix product."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from pyir.index.layout import Layout, xor
from pyir.ir import BF16, F16, F32, I8, I32, DeduceError, Op, Value
from pyir.ir.interfaces import Yield
from pyir.ops.tile.define import define
from pyir.ops.tile.product import Fragments, M, N, Product, best_layout, product_in
from pyir.ops.tile.registers import Held, Registers, elements, parts_from
from pyir.ops.tile.rules import LayoutRule, Priority
from pyir.ops.tile.thread import Share
from pyir.ops.tile.types import TILE, TileType, is_tile, tile_type
from pyir.registry import Arg
from pyir.targets import Target
from pyir.targets.matrix import atoms_for

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

_MOST_INSTRUCTIONS = 1 << 14
_SINGLE_BITS = 24


@define(
    "tile.dot",
    args=[Arg("a", "M by K", TILE), Arg("b", "K by N", TILE), Arg("c", "M by N; zero by default", TILE, optional=True)],
    pure=True,
    convergent=True,
)
def dot(a: TileType, b: TileType, c: TileType | None) -> TileType:
    """a · b + c, of any sizes. Products of f16, bf16, f32 or fp8 are summed in f32, and those of i8 in i32.

    It uses the target's matrix instruction for the type. Where there is none, fp8 becomes bf16, which is exact, and
    f32 and i8 use a multiply-add for each product. f32 keeps all its bits. The order of the sum depends on the target.
    """
    are_fp8 = a.elem.is_storage_only and b.elem.is_storage_only
    if not are_fp8 and (a.elem is not b.elem or a.elem not in (F16, BF16, F32, I8)):
        raise DeduceError(f"a and b must both be f16, bf16, f32, i8 or fp8, got {a.elem} and {b.elem}")
    if a.rank != 2 or b.rank != 2 or a.shape[1] != b.shape[0]:
        raise DeduceError(f"a must be M by K and b K by N, got {a.shape} and {b.shape}")
    result = TileType(I32 if a.elem is I8 else F32, (a.shape[0], b.shape[1]))
    if c is not None and c.with_layout(None) != result:
        raise DeduceError(f"c must be {result}, got {c}")
    return c or result


def _reaches(start: Value, onward: Callable[[Value], Iterable[Value]], is_goal: Callable[[Value], bool]) -> bool:
    seen, pending = {start}, [start]
    while pending and not is_goal(pending[-1]):
        found = set(filter(is_tile, onward(pending.pop()))) - seen
        seen |= found
        pending += found
    return bool(pending)


def _inputs(value: Value) -> list[Value]:
    op = value.op
    return [] if op is None else [*op.operands, *[given for region in op.regions for given in region.yielded]]


def _outputs(value: Value) -> list[Value]:
    takers = [user.parent if user.implements(Yield) else user for user in value.users]
    return [result for op in takers if op is not None for result in op.results]


def _is_chained(op: Op) -> bool:
    """Whether its first factor comes from a product, or its result goes into one's, as in attention."""
    return _reaches(
        op.operands[0],
        _inputs,
        lambda value: value.op is not None and value.op.definition is dot,
    ) or _reaches(
        op.result,
        _outputs,
        lambda value: any(user.definition is dot and user.operands[0] is value for user in value.users),
    )


@dot.implements
class _Multiplied(LayoutRule):
    priority = Priority.PRODUCT
    converted = (0, 1)

    def _product(self, own: Layout, target: Target) -> Product | None:
        a = tile_type(self.tiles[0])
        return product_in(own, a.shape[1], a.elem, target)

    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        if product := self._product(own, target):
            return [product.a.layout, product.b.layout, own, own]
        return [own.take([M, None]), own.take([None, N]), own, own]

    def implied(self, position: int, layout: Layout, target: Target) -> Layout | None:
        return layout if position not in self.converted and self._product(layout, target) else None

    def preferred(self, target: Target, later: Layout | None) -> Layout:
        a, shape, block = tile_type(self.tiles[0]), self.type.shape, self.block(target)
        best = best_layout(shape, a.shape[1], a.elem, block, target, _is_chained(self.op))
        return best or block.blocked(shape, [(N, 4), (M, 4)])

    def fixed(self, target: Target) -> Layout | None:
        layout, has_atoms = self.type.layout, atoms_for(target, self.tiles[0].type.element)
        return layout if layout and (not has_atoms or self._product(layout, target)) else None


def _factor(b: IRBuilder, tile: Held, layout: Layout, k_axis: int) -> Registers:
    """The factor's registers, with zero in the padding along K, which would reach every sum."""
    held = Registers.of(b, tile, layout)
    if tile.type.shape[k_axis] % (1 << layout.thread_bits(k_axis).bit_length()):
        share = Share(b, tile.type)
        for register in tile.type.registers:
            limits = tuple(limit for limit in share.limits(register) if limit[0] == k_axis)
            if (is_element := share.within(limits)) is not None:
                held.put([register], b.select(is_element, held[register], 0))
    return held


def _check_length(count: int, x: Held, y: Held) -> None:
    if count > _MOST_INSTRUCTIONS:
        raise DeduceError(
            f"the product of {x.type.shape} and {y.type.shape} is too large: it takes a thread {count} instructions, "
            f"and the limit is {_MOST_INSTRUCTIONS}; loop over smaller tiles, or use more waves"
        )


def _by_instruction(b: IRBuilder, product: Product, x: Held, y: Held, c: Held) -> Sequence[Value]:
    def fragments(operand: Fragments, held: Registers) -> Callable[[int, int], Value]:
        return functools.cache(lambda *corner: held.run([xor(corner, slot) for slot in operand.slots]))

    left = fragments(product.a, _factor(b, x, product.a.layout, 1))
    right = fragments(product.b, _factor(b, y, product.b.layout, 0))
    corners = list(itertools.product(product.c.corners(c.type.shape, M), product.c.corners(c.type.shape, N)))
    depths, held = product.a.corners(x.type.shape, 1), Registers.of(b, c)
    _check_length(len(corners) * len(depths), x, y)
    sums = dict(zip(corners, itertools.starmap(fragments(product.c, held), corners), strict=True))

    def added(total: Value, corner: tuple[int, int], k: int) -> Value:
        factors = left(corner[0], k), right(k, corner[1])
        return b.mma(product.atom, *(factors[::-1] if product.is_flipped else factors), total)

    if product.atom.sum_bits < _SINGLE_BITS:  # it would drop small terms from a long sum, so it gets only this tile's
        for corner, total in sums.items():
            sums[corner] += functools.reduce(lambda own, k: added(own, corner, k), depths, b.const(0, total.type))
    else:
        for k, corner in itertools.product(depths, corners):
            sums[corner] = added(sums[corner], corner, k)
    for corner, total in sums.items():
        held.put([xor(corner, slot) for slot in product.c.slots], total)
    return held.parts()


def _by_scalars(b: IRBuilder, x: Held, y: Held, c: Held) -> Sequence[Value]:
    layout, elem, sums = c.type.known_layout, c.type.elem, elements(b, c)
    _check_length(len(sums) * x.type.shape[1], x, y)
    left, right = (
        {register: b.cast(value, elem) for register, value in elements(b, tile, layout.take(axes)).items()}
        for tile, axes in ((x, [M, None]), (y, [None, N]))
    )
    for k, (m, n) in itertools.product(range(x.type.shape[1]), sums):
        terms = left[m, k], right[k, n], sums[m, n]
        sums[m, n] = b.fma(*terms) if elem.is_float else terms[0] * terms[1] + terms[2]
    return parts_from(b, c.type, list(sums.values()))


@dot.expand
def _(b: IRBuilder, x: Held, y: Held, c: Held) -> Sequence[Value]:
    product = product_in(c.type.known_layout, x.type.shape[1], x.type.elem, b.target)
    return _by_instruction(b, product, x, y, c) if product else _by_scalars(b, x, y, c)

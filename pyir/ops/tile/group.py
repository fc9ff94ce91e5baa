"""The product that groups of four waves compute straight from LDS. The pass `tile-group-dots` writes these ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from pyir.index.layout import Block, Layout, Point, bits_below, xor
from pyir.index.panels import ALIGN, ROWS_A_PERIOD, Panels
from pyir.ir import BF16, F16, F32, DeduceError, ScalarType, SmemType, Trait, Type, Value
from pyir.ops.nvidia.wgmma import Matrix
from pyir.ops.reduce import LDS
from pyir.ops.tile.define import LAYOUT, define
from pyir.ops.tile.product import M, N
from pyir.ops.tile.registers import Held, Registers
from pyir.ops.tile.rules import LayoutRule, block_of
from pyir.ops.tile.thread import result_type
from pyir.ops.tile.types import TILE, TileType
from pyir.registry import Arg, Attr
from pyir.targets import Target

if TYPE_CHECKING:
    from pyir.helpers import IRBuilder

FACTORS = (F16, BF16)
_ROWS, _MOST_COLUMNS, _DEPTH = 64, 256, 16  # of one instruction
_LANES = ((0, 2), (0, 4), (1, 0), (2, 0), (4, 0))
_WAVES = ((16, 0), (32, 0))
_SLOTS = ((0, 0), (0, 1), (8, 0), (8, 1))  # a thread's registers in each eight columns


def group_layout(shape: Point, block: Block) -> Layout | None:
    """That of sums of `shape`, if the block's groups can share them out: by rows, and when those run out by halves."""
    (rows, columns), steps = shape, list(_WAVES)
    if block.waves.bit_count() != 1 or block.wave_bits < len(_WAVES) or rows % _ROWS or columns % ROWS_A_PERIOD:
        return None
    for bit in bits_below(block.waves >> len(_WAVES)):
        if not rows % (2 * bit * _ROWS):
            steps.append((bit * _ROWS, 0))
        elif columns.bit_count() == 1 and columns >= 2 * _ROWS:
            columns //= 2
            steps.append((0, columns))
        else:
            return None
    return Layout(_LANES, steps) if columns <= _MOST_COLUMNS else None


def panels_of(buffer: Type) -> Panels:
    assert isinstance(buffer, SmemType)
    return Panels(buffer.shape[0], buffer.shape[1], buffer.elem.nbytes)


def buffer_for(tile: TileType, transposed: bool) -> SmemType | None:
    """The type of the buffer in which `tile.stage` puts it; None if its shape has no panels."""
    type = SmemType(tile.elem, tile.shape[::-1] if transposed else tile.shape, ALIGN)
    return type if panels_of(type).is_possible else None


def check_panels(buffer: SmemType) -> None:
    if len(buffer.shape) != 2 or buffer.align < ALIGN or not panels_of(buffer).is_possible:
        raise DeduceError(
            f"panels need {ROWS_A_PERIOD} n rows of 32 n bytes, in a buffer that is aligned to {ALIGN}, got {buffer}"
        )


@define(
    "tile.stage",
    args=[Arg("buffer", "Of the tile's shape, or of its transpose's", LDS), Arg("x", "The tile", TILE)],
    attrs=[Attr("transposed", bool, False, "The buffer's rows are the tile's columns")],
    writes="buffer",
    barrier=True,
    convergent=True,
    traits=[Trait.MAY_FAULT, Trait.THREAD_FENCE],
    targets="hopper",
)
def stage(buffer: SmemType, x: TileType, *, transposed: bool) -> None:
    """Put a tile in LDS as `tile.group_dot` reads it: in panels of up to 128 bytes a row."""
    check_panels(buffer)
    if buffer.elem is not x.elem or buffer.shape != (x.shape[::-1] if transposed else x.shape):
        raise DeduceError(f"{buffer} is no place for {'the transpose of ' * transposed}{x}")


@stage.expand
def _(b: IRBuilder, buffer: Value, x: Any, *, transposed: bool) -> None:
    b.tile.write_lds(buffer, x if transposed else b.tile.transpose(x), swizzle=panels_of(buffer.type).swizzle)
    b.nvvm.fence_async_proxy()


def _shape(factor: TileType | SmemType, transposed: bool) -> Point:
    if isinstance(factor, SmemType):
        check_panels(factor)
    elif transposed:
        raise DeduceError("only a factor in LDS can be transposed")
    return factor.shape[::-1] if transposed else factor.shape


@define(
    "tile.group_dot",
    args=[
        Arg("held", "The first factor, M by K, if it is in registers", TILE, optional=True),
        Arg("a", "The first factor otherwise", LDS, optional=True),
        Arg("b", "K by N", LDS),
        Arg("c", "M by N; zero by default", TILE, optional=True),
    ],
    attrs=[
        Attr("a_transposed", bool, False, "It is K by M"),
        Attr("b_transposed", bool, False, "It is N by K"),
        LAYOUT,
    ],
    reads=("a", "b"),
    convergent=True,
    barrier=True,
    traits=[Trait.MAY_FAULT, Trait.THREAD_FENCE],
    targets="hopper",
)
def group_dot(
    held: TileType | None,
    a: SmemType | None,
    b: SmemType,
    c: TileType | None,
    *,
    a_transposed: bool,
    b_transposed: bool,
    layout: Layout | None,
) -> TileType:
    """a · b + c, with factors of f16 or bf16 that `tile.stage` or `tile.bulk_copy` has put in LDS."""
    if (first := held or a) is None or (held and a):
        raise DeduceError("the first factor must be given once: as held, or as a")
    left, right = _shape(first, a_transposed), _shape(b, b_transposed)
    if first.elem is not b.elem or len(left) != 2 or left[1] != right[0] or not has_instruction(b.elem, right[0]):
        raise DeduceError(f"it needs M by K and K by N of f16 or bf16, for K = {_DEPTH} n; got {first} and {b}")
    result = TileType(F32, (left[0], right[1]), layout)
    if c is not None and c.with_layout(layout) != result:
        raise DeduceError(f"c must be {result}, got {c}")
    return result


def has_instruction(elem: ScalarType, depth: int) -> bool:
    return elem in FACTORS and not depth % _DEPTH


def _sums_layout(shape: Point, block: Block) -> Layout:
    if (layout := group_layout(shape, block)) is None:
        raise DeduceError(f"{block.waves} waves cannot share out sums of {shape} in groups of four")
    return layout


def _factor_layout(sums: Layout) -> Layout:
    return Layout(sums.lanes, sums.take([M, None]).waves)


@group_dot.implements
class _Grouped(LayoutRule):
    def layouts(self, own: Layout, target: Target) -> Sequence[Layout | None]:
        wanted = {"held": _factor_layout(own), "c": own}
        return [*[layout for name, layout in wanted.items() if self.op.operand(name) is not None], own]

    def fixed(self, target: Target) -> Layout | None:
        return _sums_layout(self.type.shape, self.block(target))


def scalar_wave_id(b: IRBuilder) -> Value:
    """Only a shuffle shows NVIDIA's assembler that lanes agree, so that a loop's addresses stay in scalar registers."""
    with b.inside(b.kernel.body, b.kernel.body.first):
        wave: Value = b.read_lane(b.wave_id(), 0)
    return wave


@attrs.frozen
class _InLds:
    """A factor, by its axis that is not K and by K."""

    buffer: Value
    is_dense_in_k: bool

    @property
    def depth(self) -> int:
        panels = panels_of(self.buffer.type)
        return panels.length if self.is_dense_in_k else panels.rows

    def start(self, outer: int, k: int) -> int:
        return panels_of(self.buffer.type).start(*((outer, k) if self.is_dense_in_k else (k, outer)))

    def group_start(self, b: IRBuilder, layout: Layout, axis: int) -> Value:
        """Where the running group's part begins."""
        bases = [self.start(step[axis], 0) for step in layout.waves[len(_WAVES) :]]
        wave = scalar_wave_id(b) if any(bases) else b.literal(0)
        return sum((((wave >> len(_WAVES) + i) & 1) * base for i, base in enumerate(bases) if base), b.literal(0))

    @property
    def matrix(self) -> Matrix:
        panels = panels_of(self.buffer.type)
        row = panels.row_bytes
        return Matrix(row, panels.rows * row, ROWS_A_PERIOD * row, not self.is_dense_in_k)


def _in_slots(corner: Point, columns: int) -> list[Point]:
    """The registers of `columns` from `corner` on, in the hardware's order."""
    row, first = corner
    return [xor((row, first + column), slot) for column in range(0, columns, 8) for slot in _SLOTS]


@group_dot.expand
def _(
    b: IRBuilder,
    in_registers: Held | None,
    x: Value | None,
    y: Value,
    c: Held | None,
    *,
    a_transposed: bool,
    b_transposed: bool,
    layout: Layout | None,
) -> Sequence[Value]:
    type, right = result_type(b), _InLds(y, b_transposed)
    own = _sums_layout(type.shape, block_of(b.kernel, b.target))
    held = Registers(b, type) if c is None else Registers.of(b, c, own)
    rows = sorted({row & -_ROWS for row, _ in type.registers})
    columns = min([step[N] for step in own.waves if step[N]], default=type.shape[N])
    depths = range(0, right.depth, _DEPTH)

    def pairs(row: int) -> list[list[Point]]:
        registers = _in_slots((row, 0), columns)
        return [registers[first : first + 2] for first in range(0, len(registers), 2)]

    def begin(row: int) -> Any:
        return b.nvvm.wgmma_begin(*map(held.run, () if c is None else pairs(row)), n=columns)

    def multiply(sums: Any, row: int) -> Any:
        a: tuple[Value, Value | None]
        if in_registers is None:
            assert x is not None
            left = _InLds(x, not a_transposed)
            a, a_matrix = (x, left.group_start(b, own, M)), left.matrix
            a_steps = [left.start(row, k) for k in depths]
        else:
            registers = [register for k in depths for register in _in_slots((row, k), _DEPTH)]
            a, a_matrix = (Registers.of(b, in_registers, _factor_layout(own)).run(registers), None), None
            a_steps = [0] * len(depths)
        steps = tuple(zip(a_steps, [right.start(0, k) for k in depths], strict=True))
        b_index = right.group_start(b, own, N)
        return b.nvvm.wgmma(sums, a[0], a[1], y, b_index, a_matrix=a_matrix, b_matrix=right.matrix, steps=steps)

    pending = [multiply(sums, row) for sums, row in zip([*map(begin, rows)], rows, strict=True)]
    b.nvvm.wgmma_commit()
    b.nvvm.wgmma_wait(groups=0)
    for row, sums in zip(rows, pending, strict=True):
        for pair, vector in zip(pairs(row), b.nvvm.wgmma_end(sums, pieces=columns // 4), strict=True):
            held.put(pair, vector)
    return held.parts()

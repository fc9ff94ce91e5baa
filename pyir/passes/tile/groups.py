"""`tile-group-dots`: products go to groups of waves, where the target has those."""

from __future__ import annotations

import attrs

from pyir.helpers import IRBuilder
from pyir.ir import Kernel, Op, SmemType, Value
from pyir.ir.dominance import ancestor_in
from pyir.ir.types import aligned
from pyir.ops.tile.dot import dot
from pyir.ops.tile.group import buffer_for, group_dot, group_layout, has_instruction, stage
from pyir.ops.tile.memory import load
from pyir.ops.tile.rules import block_of
from pyir.ops.tile.shapes import transpose
from pyir.ops.tile.types import tile_type
from pyir.ops.tile.values import full, map_
from pyir.passes.definition import REGISTER_PASS
from pyir.targets import Target

SPARE_LDS_BYTES = 2 << 10
"""Left for barriers, and for tiles that pass between waves."""


@attrs.frozen(eq=False)
class _Factor:
    """`source` is the factor before its transposes. It lies in LDS along the axis on which it lies in memory."""

    source: Value
    is_flipped: bool

    @staticmethod
    def of(tile: Value) -> _Factor:
        is_flipped = False
        while tile.op is not None and tile.op.definition is transpose:
            is_flipped ^= tile.op.attrs["axes"] == (1, 0)
            tile = tile.op.operands[0]
        return _Factor(tile, is_flipped)

    @property
    def transposed(self) -> _Factor:
        return _Factor(self.source, not self.is_flipped)

    @property
    def is_loaded(self) -> bool:
        return self.source.op is not None and self.source.op.definition is load

    @property
    def lies_by_columns(self) -> bool:
        op = self.source.op
        while op is not None and op.definition is map_ and op.operands[0].type.element != op.operands[0].type:
            op = op.operands[0].op
        if op is None or op.definition is not load:
            return False
        return tile_type(op.result).rank == 2 and op.attrs["known"].axis == 0

    @property
    def buffer(self) -> SmemType | None:
        return buffer_for(tile_type(self.source), self.lies_by_columns)


def _staged(b: IRBuilder, factor: _Factor, user: Op) -> Value:
    """As late as can be, but outside the loops and branches that the tile comes into. Products share the buffer."""
    user = ancestor_in(factor.source.region, user) or user
    for op in factor.source.users:
        if op.definition is stage and op.region is user.region and user in op.following():
            return op.operands[0]
    assert b.kernel.body.first is not None and factor.buffer is not None
    buffer: Value = b.at(b.kernel.body.first).memref.alloc(type=factor.buffer)
    buffer.name = "factor"
    b.at(user).tile.stage(buffer, factor.source, transposed=factor.lies_by_columns)
    return buffer


def _is_zero(tile: Value) -> bool:
    value = tile.op.operands[0].constant if tile.op is not None and tile.op.definition is full else None
    return value is not None and not value.bits


def _grouped(b: IRBuilder, op: Op, left: _Factor, right: _Factor, held: Value | None, c: Value | None) -> Value | None:
    """left · right + c, if LDS has room. The first factor stays in registers if it is given as `held`."""
    in_lds = [right] if held is not None else [left, right]
    needed = [factor.buffer for factor in in_lds]
    taken = b.kernel.lds_bytes() + sum(aligned(buffer.nbytes, buffer.align) for buffer in needed if buffer)
    if None in needed or taken + SPARE_LDS_BYTES > b.target.lds_bytes:
        return None
    buffers = {factor: _staged(b, factor, op) for factor in in_lds}
    result: Value = b.at(op).tile.group_dot(
        held,
        buffers.get(left),
        buffers[right],
        c,
        a_transposed=held is None and left.is_flipped != left.lies_by_columns,
        b_transposed=right.is_flipped != right.lies_by_columns,
    )
    return result


def _rewritten(b: IRBuilder, op: Op) -> Value | None:
    a, _, c = op.operands
    left, right = map(_Factor.of, op.operands[:2])
    shape, block, addend = tile_type(c).shape, block_of(b.kernel, b.target), None if _is_zero(c) else c
    if group_layout(shape, block):
        # What a trip computes is in registers already. What it loads, or gets from outside, would only fill them.
        is_staged = (left.is_loaded or a.region is not op.region) and left.buffer
        return _grouped(b, op, left, right, None if is_staged else a, addend)
    if group_layout(shape[::-1], block) and all(f.is_loaded and f.source.region is op.region for f in (left, right)):
        turned = None if addend is None else b.at(op).tile.transpose(addend)
        if (result := _grouped(b, op, right.transposed, left.transposed, None, turned)) is not None:
            return b.tile.transpose(result)
    return None


def erase_unused_transposes(tile: Value) -> None:
    while (op := tile.op) is not None and op.region is not None and op.definition is transpose and not tile.users:
        tile = op.operands[0]
        op.erase()


@REGISTER_PASS("tile-group-dots")
def tile_group_dots(kernel: Kernel, *, target: Target) -> int:
    """Turn each `tile.dot` that suits Hopper's `wgmma` into a `tile.group_dot`, with its factors staged in LDS.

    It needs f16 or bf16, 4, 8 or 16 waves, rows in multiples of 64, K in multiples of 16, and room in LDS. Two
    loaded tiles with fewer rows are multiplied as Bᵀ · Aᵀ if their columns will do. A product whose layout
    the author has fixed stays as it is. `tile-decompose` and `tile-accesses` must have run.
    """
    if not group_dot.runs_on(target):
        return 0
    changes = 0
    with IRBuilder.editing(kernel, target) as b:
        for op in kernel.walk():
            if op.definition is not dot or op.absent or tile_type(op.result).layout is not None:
                continue
            a, factors = tile_type(op.operands[0]), op.operands[:2]
            if has_instruction(a.elem, a.shape[1]) and (result := _rewritten(b, op)) is not None:
                op.replace_with(result)
                changes += 1
                for factor in factors:
                    erase_unused_transposes(factor)
    return changes

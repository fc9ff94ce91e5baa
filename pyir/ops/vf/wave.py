"""What a VF op's lowering works with: the variables' present content, as SSA values."""

from __future__ import annotations

import attrs

from pyir.ir import I64, Op, ScalarType, Value
from pyir.ops.vf.shares import Condition, Conditions, Shares, all_of, always, either
from pyir.ops.vf.types import CursorType, MaskType, RegisterType


@attrs.frozen
class Content:
    """What a variable holds at one point of the program.

    `parts` is a register's share, a mask's conditions or a cursor's offset. The last three fields only let
    later ops skip work: `unmasked` equals the share wherever `active` holds, and `lowest` is lane 0.
    """

    parts: Conditions
    written: Condition = True
    active: Conditions = ()
    unmasked: Value | None = None
    lowest: Value | None = None


@attrs.define(eq=False)
class Variable:
    """A register, mask, cursor or staging register. A cursor knows its `tile`."""

    declaration: Value
    content: Content
    tile: Value | None = None

    @property
    def dtype(self) -> ScalarType:
        """A mask is untyped, but it was declared at some lane width."""
        op = self.declaration.op
        if op is None or not self.is_mask:
            return self.declaration.type.element
        dtype: ScalarType = op.attrs.get("dtype") or op.operands[0].type.element
        return dtype

    @property
    def is_mask(self) -> bool:
        return isinstance(self.declaration.type, MaskType)


class Wave(Shares):
    """Reads and writes variables on behalf of `op`, the VF op being lowered."""

    op: Op
    operand_names: dict[Variable, str]

    def declare(self, content: Content | None = None, tile: Value | None = None) -> Variable:
        """The variable that `op` makes. Without content it is unwritten, and machine code finds zeros in it."""
        type = self.op.result.type
        parts: Conditions = ()
        if content is None and isinstance(type, RegisterType):
            parts = (self.filled(0, type.dtype),)
        elif isinstance(type, MaskType):
            parts = (False,) * self.size
        return Variable(self.op.result, content or Content(parts, written=False), tile)

    def require_written(self, variable: Variable, unless: Condition = False) -> None:
        name = self.operand_names[variable]
        message = f"{self.op.name} reads its operand {name} before anything has written it"
        self.require(either(variable.content.written, unless), message)

    def read(self, register: Variable, active: Conditions | None = None) -> Value:
        """The share. Given `active`, its other lanes may hold anything."""
        self.require_written(register)
        content = register.content
        share = content.unmasked if active == content.active else content.parts[0]
        assert isinstance(share, Value)
        return share

    def bits(self, mask: Variable | None) -> Conditions:
        """A condition for each byte. No mask enables all."""
        if mask is None:
            return (True,) * self.size
        self.require_written(mask)
        return mask.content.parts

    def active(self, mask: Variable | None, dtype: ScalarType) -> Conditions:
        """A condition for each lane of `dtype`."""
        return self.bits(mask)[:: dtype.nbytes]

    def scalar(self, value: Value, dtype: ScalarType) -> Value:
        """A scalar operand, converted, in every lane."""
        return self.splat(self.b.cast(value, dtype))

    def old_parts(self, dst: Variable, active: Conditions) -> Conditions:
        """What a merge keeps in the lanes that are not active."""
        if dst.content.written is not True:
            self.require_written(dst, unless=all_of(active))
        return dst.content.parts

    def write(
        self,
        dst: Variable,
        share: Value,
        active: Conditions = (True,),
        mode: str = "ZEROING",
        lowest: Value | None = None,
    ) -> None:
        """Give `dst` the bytes of `share`, whose lanes `active` describes."""
        if always(active):
            dst.content = Content((self.view(share, dst.dtype),), lowest=lowest)
            return
        share = self.view(share, dst.dtype)
        inactive = self.old_parts(dst, active)[0] if mode == "MERGING" else 0
        dst.content = Content((self.choose(active, share, inactive),), active=active, unmasked=share)

    def as_bits(self, active: Conditions) -> Content:
        """A mask in which each lane has only its first bit set."""
        width = self.size // len(active)
        return Content(tuple(byte % width == 0 and active[byte // width] for byte in range(self.size)))

    def read_bytes(self, variable: Variable) -> Value:
        """A register's share, or a mask's as 0 and 1 bytes."""
        return self.mask_as_bytes(self.bits(variable)) if variable.is_mask else self.read(variable)

    def write_bytes(self, dst: Variable, share: Value) -> None:
        if dst.is_mask:
            dst.content = Content(self.bytes_as_mask(share))
        else:
            self.write(dst, share)

    def position(self, tile: Variable | Value) -> tuple[Value, Value]:
        """The memory that a tile operand names, and an i64 offset into it."""
        if isinstance(tile, Value):
            return tile, self.b.const(0, I64)
        offset = tile.content.parts[0]
        assert isinstance(tile.declaration.type, CursorType) and tile.tile is not None and isinstance(offset, Value)
        return tile.tile, offset

    def advance(self, cursor: Variable | Value, elements: Value | int) -> None:
        assert isinstance(cursor, Variable)
        cursor.content = Content((self.position(cursor)[1] + self.b.cast(elements, I64),))

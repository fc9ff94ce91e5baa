"""What a VF op's expansion works with: the content of its variables, in one thread's view."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import attrs

from pyir.ir import I64, ScalarType, Value
from pyir.ir.interfaces import ViewLike
from pyir.ops.vf.shares import Condition, Conditions, Shares, all_of, always, as_condition, either
from pyir.ops.vf.types import CursorType, MaskType, RegisterType

if TYPE_CHECKING:
    from pyir.passes.parts.builder import ExpansionBuilder


@attrs.frozen
class Content:
    """What a variable holds: a register's share, a mask's conditions or a cursor's offset. `lowest` is lane 0."""

    parts: Conditions
    written: Condition = True
    lowest: Value | None = None


class Variable:
    """A register, mask, cursor or staging register that an op was given as its operand `name`."""

    def __init__(self, wave: Wave, declaration: Value, name: str) -> None:
        self._wave, self.declaration, self.name = wave, declaration, name
        *parts, written = wave.b.read(declaration)
        lowest = None
        if isinstance(declaration.type, RegisterType):
            parts, lowest = parts[:1], parts[1] if as_condition(parts[2]) is True else None
        held = tuple(map(as_condition, parts) if self.is_mask else parts)
        self._content = Content(wave.seen(held, declaration), as_condition(written), lowest)

    @property
    def content(self) -> Content:
        return self._content

    @content.setter
    def content(self, content: Content) -> None:
        self._content = content
        self._wave.b.assign(self.declaration, self._wave.as_parts(content, self.declaration))

    @property
    def dtype(self) -> ScalarType:
        return declared_dtype(self.declaration)

    @property
    def is_mask(self) -> bool:
        return isinstance(self.declaration.type, MaskType)


def declared_dtype(variable: Value) -> ScalarType:
    """A mask is untyped, but it was declared at some lane width."""
    op = variable.op
    if op is None or not isinstance(variable.type, MaskType):
        return variable.type.element
    is_from_register = bool(op.operands) and isinstance(op.operands[0].type, RegisterType)
    dtype: ScalarType = op.attrs.get("dtype") or (op.operands[0] if is_from_register else variable).type.element
    return dtype


def tile_of(value: Value) -> Value:
    """The memory behind a cursor; anything else is itself."""
    while isinstance(value.type, CursorType) and (view := ViewLike.of(value.op)) is not None:
        value = view.source()
    return value


class Wave(Shares):
    """Reads and writes variables on behalf of `op`, the VF op being expanded."""

    def __init__(self, b: ExpansionBuilder, threads: int) -> None:
        super().__init__(b, threads)
        self.op = b.expanded

    def seen(self, held: Conditions, variable: Value) -> Conditions:
        """The parts of a variable that the op works on, given those that the thread holds."""
        return held

    def held(self, seen: Conditions, variable: Value) -> Conditions:
        """The inverse of `seen`."""
        return seen

    def as_parts(self, content: Content, variable: Value) -> tuple[Value, ...]:
        parts, as_value = [*self.held(content.parts, variable)], functools.cache(self.as_value)
        if isinstance(type := variable.type, RegisterType):
            lowest = content.lowest if content.lowest is not None and content.lowest.type is type.dtype else None
            parts += [self.b.const(0, type.dtype), False] if lowest is None else [lowest, True]
        return tuple([as_value(part) for part in (*parts, content.written)])

    def declare(self, content: Content | None = None) -> Content:
        """What the variable that `op` makes holds. By default it is unwritten, and machine code finds zeros in it."""
        type = self.op.result.type
        parts: Conditions = ()
        if content is None and isinstance(type, RegisterType):
            parts = (self.filled(0, type.dtype),)
        elif isinstance(type, MaskType):
            parts = (False,) * self.size
        return content or Content(parts, written=False)

    def require_written(self, variable: Variable, unless: Condition = False) -> None:
        message = f"{self.op.name} reads its operand {variable.name} before anything has written it"
        self.require(either(variable.content.written, unless), message)

    def read(self, register: Variable, active: Conditions | None = None) -> Value:
        """The share. Given `active`, its other lanes may hold anything."""
        self.require_written(register)
        share = register.content.parts[0]
        assert isinstance(share, Value)
        return share if active is None else self.where_active(share, active)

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
        dst.content = Content((self.choose(active, share, inactive),))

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
        assert isinstance(offset, Value)
        return tile_of(tile.declaration), offset

    def advance(self, cursor: Variable | Value, elements: Value | int) -> None:
        assert isinstance(cursor, Variable)
        cursor.content = Content((self.position(cursor)[1] + self.b.cast(elements, I64),))

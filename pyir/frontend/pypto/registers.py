"""What Vf's calls give, and how branches and loops pass it on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import attrs

from pyir.frontend.kernel.forms import ANYTHING, Form, Mismatch, Stored, describe
from pyir.frontend.pypto.scope import current, is_live
from pyir.ir import ScalarType, UsageError, Value
from pyir.ops.vf.types import MaskType, lane_dtype


class Register(Stored):
    """A register or a mask that one op writes. A mask's `dtype` is the lane width at which it is interleaved."""

    def __init__(self, variable: Value, dtype: ScalarType) -> None:
        self._variable, self.dtype = variable, dtype
        self.is_mask = isinstance(variable.type, MaskType)

    @classmethod
    def declared(cls, dtype: ScalarType, *, is_mask: bool = False) -> Register:
        vf = current().b.vf
        return cls(vf.MaskReg() if is_mask else vf.RegTensor(dtype=dtype), lane_dtype(dtype))

    def alike(self) -> Register:
        return self.declared(self.dtype, is_mask=self.is_mask)

    def copy(self) -> Register:
        current().b.vf.Move(self.variable(), (copy := self.alike()).variable())
        return copy

    def variable(self) -> Value:
        """Its variable, where the builder can see it."""
        scope, made = current(), self._variable
        if made.region is not None and not scope.b.region.sees(made):  # it outlives the branch or loop that made it
            with scope.outside_control(made.region):
                self._variable = self.alike().variable()
            last_use = next(op for op in reversed(made.region) if op is made.op or made in op.operands)
            with scope.b.inside(made.region, last_use.next):
                scope.b.vf.Move(made, self._variable)
        return self._variable

    def form(self) -> Form:
        return _Copied(self)

    def __bool__(self) -> bool:
        raise UsageError(f"{self} is neither true nor false; Vf.select chooses lane by lane")

    def _refuse_operator(self, *others: object) -> NoReturn:
        raise UsageError(f"{self} takes no operators; write Vf.add(a, b, mask), Vf.lt(a, b, mask) and so on")

    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse_operator
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __neg__ = __invert__ = _refuse_operator
    __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = _refuse_operator

    def __repr__(self) -> str:
        return "a mask" if self.is_mask else f"a register of {self.dtype}"


@attrs.define(eq=False)
class _Copied(Form):
    """Registers like `model`. Each path copies its own into one variable, which is copied out where they join."""

    model: Register
    _shared: Register | None = None

    def widened(self, other: Any) -> Form:
        if other is ANYTHING or (isinstance(other, Register) and repr(other) == repr(self.model)):
            return self
        raise Mismatch(repr(self.model), repr(other) if isinstance(other, Register) else describe(other))

    def _meeting_place(self) -> Register:
        if self._shared is None or not is_live(self._shared.variable()):
            with current().outside_control():
                self._shared = self.model.alike()
        return self._shared

    def values(self, given: Any) -> list[Value]:
        if given is not ANYTHING:
            current().b.vf.Move(given.variable(), self._meeting_place().variable())
        return []

    def filled(self, values: Iterator[Value]) -> Register:
        return self._meeting_place().copy()


def as_register(given: object) -> Register:
    if not isinstance(given, Register):
        raise UsageError(f"expected a register or a mask, as Vf's calls give them, got {given!r:.80}")
    return given

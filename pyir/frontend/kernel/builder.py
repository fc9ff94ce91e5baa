"""The builder of the kernel that is being traced. On scalars its operators mean what Python's do."""

from __future__ import annotations

import abc
import contextlib
import contextvars
import re
from collections.abc import Iterator
from typing import Any, Self

from pyir.frontend.kernel.mistakes import checked, explained
from pyir.frontend.powers import power
from pyir.frontend.promotion import narrowed, result_type
from pyir.helpers import IRBuilder
from pyir.ir import F32, F64, I1, I32, DataType, Error, ScalarType, UsageError, Value
from pyir.ir.constant import NUMBER_CLASSES, Number
from pyir.ir.location import Location, caller_location, raised_at
from pyir.registry.numbers import natural_type

TRACED: contextvars.ContextVar[KernelBuilder | None] = contextvars.ContextVar("kernel", default=None)

_RELATIONS = ("lt", "le", "gt", "ge", "eq", "ne")
_BITWISE = ("and", "or", "xor")


@checked
def builder() -> IRBuilder:
    """The builder of the `@pyir.kernel` function that is running. It stands where that function has got to."""
    return traced()


def traced() -> KernelBuilder:
    b = TRACED.get()
    if b is None:
        raise UsageError("this works only inside a @pyir.kernel function, while a call of it builds the kernel")
    return b


class Wrapper(abc.ABC):
    """A Python object around one value, which branches and loops can pass on."""

    __slots__ = ()
    value: Value

    @abc.abstractmethod
    def around(self, value: Value) -> Self:
        """Another like this one, for a value of the same type."""

    @abc.abstractmethod
    def item(self) -> Value:
        """Its one element, as a scalar."""

    def tested(self) -> Value:
        """The scalar that `if`, `and`, `or` and `not` test."""
        return self.item()

    @abc.abstractmethod
    def filled(self, number: Number) -> Value:
        """A value of the same type with `number` in each element."""


class KernelBuilder(IRBuilder):
    """It also keeps the mistakes that show only later."""

    how_to_branch = (
        "test it in an if statement or expression of a function that the kernel calls directly and that has no try or "
        "yield, or use tile.where, & or |"
    )
    how_to_count = "it can bound a for statement's range and index an array; what Python needs must be keyword-only"

    def _open(self) -> None:
        super()._open()
        self.index_type: ScalarType = I32  # of a block's index, from which origins are computed
        self.why_unbound: dict[str, str] = {}  # by the variable's name
        self._failure: BaseException | None = None
        self._copied: list[tuple[list[object], list[object], Location]] = []

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        token = TRACED.set(self)
        try:
            yield
        except NameError as error:
            name = error.name or "".join(re.findall("'(.*?)'", str(error))[:1])  # a local's error has no name
            if name not in self.why_unbound:
                raise
            raise UsageError(f"{name} has no value here: {self.why_unbound[name]}", raised_at(error)) from None
        except Exception as error:
            if (ours := explained(error)) is None:
                raise
            raise ours from error
        finally:
            TRACED.reset(token)
        if self._failure is not None:
            raise self._failure
        for listed, items, location in self._copied:
            if list(map(id, listed)) != list(map(id, items)):
                raise UsageError("this passes on a copy of a list that is changed later; build a new list", location)

    @contextlib.contextmanager
    def under_run_time_control(self) -> Iterator[None]:
        """An exception here would depend on a condition that is not known yet, so nothing may catch it."""
        try:
            yield
        except (Error, NameError) as error:
            self._failure = error
            raise
        except Exception as error:
            what = (
                f"{type(error).__name__} is raised under a run-time condition, which is traced whether or not it holds"
            )
            self._failure = explained(error) or UsageError(f"{what}: {error}", raised_at(error))
            raise self._failure from error

    def note_copy(self, listed: list[object]) -> None:
        """A list that goes into or comes out of a region has a copy that would not see a change."""
        self._copied.append((listed, list(listed), caller_location()))

    def operate(self, name: str, *operands: Any) -> Any:
        if any(isinstance(operand, Wrapper) for operand in operands):
            return NotImplemented  # it has its own reflected operator
        if len(operands) == 2 and all(map(is_scalar, operands)):
            if name == "pow":
                return self._power(*operands)
            operands = self.promoted(name, *operands)
        type = next(operand.type for operand in operands if isinstance(operand, Value))
        if not isinstance(type, DataType):
            return super().operate(name, *operands)
        if name in ("eq", "ne"):
            floats = "oeq" if name == "eq" else "une"
            return self.fcmp(floats, *operands) if type.element.is_float else self.cmp(*operands, pred=name)
        if name in ("floordiv", "mod") and type.element.is_signed:
            return self._floored(name, *[self.value_of(operand, type) for operand in operands])
        return super().operate(name, *operands)

    def promoted(self, name: str, *operands: Any) -> tuple[Value, ...]:
        """Scalars in the type in which the operator `name` computes: NumPy's, with f32 for an f64 result."""
        items: list[Any] = [operand.type if isinstance(operand, Value) else operand for operand in operands]
        types = {item for item in items if isinstance(item, ScalarType)}
        numbers = [item for item in items if not isinstance(item, ScalarType)]
        common = next(iter(types))
        if len(types) > 1 or any(natural_type(number) is F32 and not common.is_float for number in numbers):
            common = result_type(items)
            common = common if name in _RELATIONS or F64 in types else narrowed(common)
        if name == "truediv" and not common.is_float:
            common = F32
        if common is I1 and (name not in (*_BITWISE, "eq", "ne") or any(natural_type(x) is not I1 for x in numbers)):
            common = I32
        if name not in _BITWISE and (unfit := [number for number in numbers if not holds(common, number)]):
            raise UsageError(f"{unfit[0]} does not fit {common}; widen the other operand with b.cast")
        return tuple(self.cast(operand, common) for operand in operands)

    def _power(self, base: Any, exponent: Any) -> Any:
        """In Python, the sign of an integer exponent decides whether the power of an integer is a float."""
        if not self.value_of(base).type.element.is_float and not self.value_of(exponent).type.element.is_float:
            if isinstance(exponent, Value):
                raise UsageError("an integer to a run-time power may be a fraction; write 2.0 ** n, or 1 << n")
            exponent = float(exponent) if exponent < 0 else exponent
        common = self.promoted("pow", base, exponent)[0].type  # so that an i32 beside a float is not computed in f64
        return power(*[self.cast(x, common) if isinstance(x, Value) else x for x in (base, exponent)])

    def _floored(self, name: str, x: Value, y: Value) -> Value:
        """The hardware rounds a quotient toward zero, and Python rounds it down."""
        divisor = None if y.constant is None else int(y.constant.value)
        if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
            return x >> (divisor.bit_length() - 1) if name == "floordiv" else x & (divisor - 1)
        rest = self.mod(x, y)
        overshot = rest < 0 if divisor is not None and divisor > 0 else self.cmp_ne(rest, 0) & ((rest ^ y) < 0)
        if name == "mod":
            return self.select(overshot, rest + y, rest)
        return self.div(x, y) - self.cast(overshot, x.type)


def is_scalar(operand: object) -> bool:
    return isinstance(operand.type, ScalarType) if isinstance(operand, Value) else isinstance(operand, NUMBER_CLASSES)


def holds(type: ScalarType, number: Any) -> bool:
    """Whether a Python number can be of `type`, changed by no more than rounding."""
    if type.is_float or natural_type(number) is F32:
        return type.is_float
    lowest = -(1 << (type.bits - 1)) if type.is_signed else 0
    return lowest <= int(number) < lowest + (1 << type.bits)

"""Schemas for an op's operands and attributes."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs

from pyir.ir.errors import DeduceError, RegistrationError, suggestion
from pyir.ir.kernel import is_identifier
from pyir.ir.literals import coerce, is_kind
from pyir.ir.records import Type, is_composite
from pyir.ir.types import I32, I64, DataType, MemoryType, PtrType, ScalarType, VectorType


class _Default(enum.Enum):
    REQUIRED = enum.auto()


REQUIRED = _Default.REQUIRED


@attrs.frozen
class Constraint:
    """A set of types, and how errors and the op reference describe it."""

    description: str
    accepts: Callable[[Type], bool]

    def __str__(self) -> str:
        return self.description


def one_of(*types: Type) -> Constraint:
    return Constraint(" or ".join(map(str, types)), types.__contains__)


def _data(description: str, *kinds: str) -> Constraint:
    return Constraint(description, lambda type: isinstance(type, DataType) and type.element.kind in kinds)


DATA = _data("a scalar or vector", "bool", "signed", "unsigned", "float", "opaque")
NUMERIC = _data("a number or a vector of numbers", "signed", "unsigned", "float", "opaque")
FLOAT = Constraint(
    "a float or a vector of floats (cast fp8 to f32 first)",
    lambda type: isinstance(type, DataType) and type.element.is_float and not type.element.is_storage_only,
)
INTEGER = _data("an integer or a vector of integers", "signed", "unsigned")
BITS = _data("an integer, an i1 or a vector of them", "bool", "signed", "unsigned")
BOOLEAN = _data("i1 or a vector of i1", "bool")
VALUE = Constraint(
    "a scalar, a vector or a value with parts", lambda type: isinstance(type, DataType) or is_composite(type)
)
SCALAR = Constraint("a scalar", lambda type: isinstance(type, ScalarType))
VECTOR = Constraint("a vector", lambda type: isinstance(type, VectorType))
MEMORY = Constraint("a global pointer or an LDS buffer", lambda type: isinstance(type, MemoryType))
POINTER = Constraint("a global pointer", lambda type: isinstance(type, PtrType))
INDEX = one_of(I32, I64)


def _check_name(schema: object, field: object, name: str) -> None:
    if not is_identifier(name):
        raise RegistrationError(f"the name of an operand, attribute or region must be an identifier, got {name!r}")


def _check_description(schema: Arg, field: object, description: str) -> None:
    if not isinstance(description, str):
        raise RegistrationError(f"operand {schema.name!r}: {description!r} is no description; a type goes in type=")


@attrs.frozen
class Arg:
    """One operand.

    `type` is a type, a tuple of types or a `Constraint`. A Python number given for the operand takes that
    type if it is a single one, else the element type of the operand named by `like`, else the type of
    another operand with the same constraint.
    """

    name: str = attrs.field(validator=_check_name)
    description: str = attrs.field(default="", validator=_check_description)
    type: Type | tuple[Type, ...] | Constraint | None = None
    optional: bool = False
    variadic: bool = False
    like: str | None = None
    constraint: Constraint | None = attrs.field(init=False, repr=False, eq=False)

    @constraint.default
    def _constraint(self) -> Constraint | None:
        if self.type is None or isinstance(self.type, Constraint):
            return self.type
        types = self.type if isinstance(self.type, tuple) else (self.type,)
        if not all(isinstance(type, Type) for type in types):
            raise RegistrationError(f"operand {self.name!r}: {self.type!r} is no type, tuple of types or Constraint")
        return one_of(*types)


def _choices(choices: Iterable[Any] | None) -> tuple[Any, ...] | None:
    return None if choices is None else tuple(choices)


@attrs.frozen
class Attr:
    """One compile-time value: a bool, int, float, str, `Type`, `Constant`, enum or frozen record, or a tuple.

    A plain `tuple` holds the first six; one of enums or records has a kind such as `tuple[Mode, ...]`.
    With a default of None it may be None. `promise` marks a flag by which the op vouches for its operands,
    so that passes never run it speculatively.
    """

    name: str = attrs.field(validator=_check_name)
    kind: Any
    default: Any = REQUIRED
    description: str = ""
    choices: tuple[Any, ...] | None = attrs.field(default=None, converter=_choices)
    promise: bool = False

    def __attrs_post_init__(self) -> None:
        if not is_kind(self.kind):
            kinds = "bool, int, float, str, tuple, Type, Constant, an enum or a frozen record"
            raise RegistrationError(f"attribute {self.name!r} cannot be {self.kind!r}; it can be {kinds}")
        if self.default is not REQUIRED:
            try:
                object.__setattr__(self, "default", self.convert(self.default))
            except DeduceError as error:
                raise RegistrationError(f"bad default: {error.message}") from None

    def convert(self, value: Any) -> Any:
        """`value` in its stored form, or a DeduceError."""
        if value is None and self.default is None:
            return None
        if self.kind is str and self.choices is not None and isinstance(value, int):
            raise DeduceError(f"{self.name} cannot be {value!r}{suggestion(value, self.choices)}")
        value = coerce(value, self.kind, self.name)
        if self.choices is not None and value not in self.choices:
            raise DeduceError(f"{self.name} cannot be {value!r}{suggestion(value, map(str, self.choices))}")
        return value


TypesOf: TypeAlias = Callable[..., Type | Sequence[Type] | None]


@attrs.frozen
class Body:
    """One region of an op. It is given to the builder as a Python function, and reaches the op's hooks as one.

    `args` and `yields` give the types that it takes and yields: by default none, and the op's results. They get
    the operands' types, as the deduce function does, and those attributes that they name. An `optional` one
    that is not given stays empty.
    """

    name: str = attrs.field(validator=_check_name)
    args: TypesOf | None = None
    yields: TypesOf | None = None
    description: str = ""
    optional: bool = False

    def __attrs_post_init__(self) -> None:
        if not all(function is None or callable(function) for function in (self.args, self.yields)):
            raise RegistrationError(f"region {self.name!r}: args and yields are functions, such as lambda x: (x, I32)")

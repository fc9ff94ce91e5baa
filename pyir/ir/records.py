"""The base of all types, and `REGISTER_TYPE`."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

import attrs

from pyir.ir.errors import DeduceError, Error, RegistrationError, UsageError, unknown_name
from pyir.ir.hooks import hooks
from pyir.ir.limits import MAX_NESTING
from pyir.ir.literals import Token, coerce, exact_key, field_kinds, fields_of, format_literal
from pyir.ir.location import raised_at

if TYPE_CHECKING:
    from pyir.ir.types import ScalarType
    from pyir.targets import Target

TYPE_CONSTRUCTORS: dict[str, type[Type]] = {}
SCALAR_TYPES: dict[str, ScalarType] = {}
_TYPE_NAME = re.compile(r"(?!(?:true|false|none|inf|nan|_)$)[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)


class Type(Token):
    """A type. `REGISTER_TYPE` makes a subclass a frozen record that prints and parses as `name<field, ...>`."""

    __slots__ = ()
    keyword: ClassVar[str]
    operators: ClassVar[Mapping[str, str]] = {}
    """The op that each of Python's operators builds on such values, as in `{"add": "my.add"}`."""
    has_parts: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        is_named_as_released = "keyword" in vars(cls)  # `parts` then meant nothing to pyir
        cls.has_parts = cls.parts is not Type.parts and not is_named_as_released
        if is_named_as_released:
            TYPE_CONSTRUCTORS[cls.keyword] = cls

    def parts(self, target: Target) -> Sequence[Type]:
        """The types of the values that one of this type becomes when it is expanded."""
        raise UsageError(f"{self} has no parts")

    @property
    def element(self) -> ScalarType:
        """The scalar type that this one is, holds or points at."""
        raise UsageError(f"{self} has no element type")

    def __str__(self) -> str:
        if not hasattr(self, "keyword"):
            return f"<unregistered {type(self).__name__}>"
        fields = [format_literal(field) for field in fields_of(self).values()]
        return f"{self.keyword}<{', '.join(fields)}>" if fields else self.keyword


class VariableType(Type):
    """A value of such a type names a mutable variable, whose content is the type's `parts`.

    An expansion reads it with `b.read(variable)` and changes it with `b.assign(variable, parts)`.
    """

    __slots__ = ()


@functools.lru_cache(maxsize=4096)
def shared(type: Type) -> Type:
    """The same object for equal types, so that keys and tuples of them compare without a look at their fields."""
    return type


def is_composite(type: Type) -> bool:
    """Whether a value of `type` is the tuple of its parts, and no more."""
    return type.has_parts and not isinstance(type, VariableType)


@functools.lru_cache(maxsize=1024)
def part_types(type: Type, target: Target, depth: int = 0) -> tuple[Type, ...]:
    """`type.parts(target)`, checked."""
    if depth > MAX_NESTING:
        raise DeduceError(f"the parts of {type.__class__.__name__} never end in types that have none")
    try:
        parts = type.parts(target)
    except Error:
        raise
    except Exception as error:
        message = f"the parts method of {type} failed: {error.__class__.__name__}: {error}"
        raise DeduceError(message, raised_at(error)) from error
    is_list = isinstance(parts, list | tuple)
    if not is_list or not all(isinstance(part, Type) and not isinstance(part, VariableType) for part in parts):
        raise DeduceError(f"the parts of {type} must be a tuple of types that are no variables, got {parts!r:.200}")
    for part in filter(is_composite, parts):
        part_types(part, target, depth + 1)
    return tuple(map(shared, parts))


Registered = TypeVar("Registered", bound=Type)


@dataclass_transform(frozen_default=True, field_specifiers=(attrs.field,))
def REGISTER_TYPE(name: str) -> Callable[[type[Registered]], type[Registered]]:
    """Register a subclass of `Type` as `name`. Its annotations are its fields, of the kinds that attributes have.

    A `__post_init__` method may refuse their values with a `DeduceError`.
    """

    def register(plain: type[Registered]) -> type[Registered]:
        if not (isinstance(plain, type) and issubclass(plain, Type)):
            raise RegistrationError(f"{name}: a type must be a subclass of pyir.Type, got {plain!r}")
        if name in TYPE_CONSTRUCTORS or name in SCALAR_TYPES:
            raise RegistrationError(f"the type {name!r} is already registered")
        if dataclasses.is_dataclass(plain) or "__attrs_attrs__" in vars(plain):
            raise RegistrationError(f"{name}: REGISTER_TYPE makes the class a record; leave out the other decorator")
        if issubclass(plain, VariableType) and not plain.has_parts:
            raise RegistrationError(f"{name}: a variable's type needs a parts method")
        record: type[Registered] = _as_record(name, plain)
        record.keyword = name
        TYPE_CONSTRUCTORS[name] = record
        return record

    if not isinstance(name, str) or not _TYPE_NAME.fullmatch(name):
        raise RegistrationError(f"a type's name must look like 'dialect.name', got {name!r}")
    return register


def _as_record(name: str, plain: Any) -> Any:
    def checked(field: str, value: Any) -> Any:
        return coerce(value, field_kinds(record)[field], f"the {field} of {name}")

    def with_checks(_: type, fields: list[Any]) -> list[Any]:
        if taken := [field.name for field in fields if field.name in ("keyword", "operators", "parts", "has_parts")]:
            raise RegistrationError(f"{name}: a field cannot be called {taken[0]!r}, which every type has")
        return [
            f if f.converter else f.evolve(converter=functools.partial(checked, f.name), eq_key=exact_key)
            for f in fields
        ]

    if hasattr(plain, "__post_init__"):
        plain.__attrs_post_init__ = lambda self: self.__post_init__()
    # By name, since a class defined in a function or a notebook cannot be imported.
    plain.__reduce__ = lambda self: (type_named, (name, *fields_of(self).values()))
    try:
        record = attrs.frozen(plain, cache_hash=True, field_transformer=with_checks)
    except (ValueError, TypeError) as error:
        raise error if isinstance(error, Error) else RegistrationError(f"{name}: {error}") from None
    return record


def type_named(name: str, *fields: Any) -> Type:
    """The registered type `name<fields>`."""
    if name not in TYPE_CONSTRUCTORS:
        hooks.load_plugins()
    if name not in TYPE_CONSTRUCTORS:
        raise unknown_name("type", name, [*SCALAR_TYPES, *TYPE_CONSTRUCTORS])
    try:
        return TYPE_CONSTRUCTORS[name](*fields)
    except Error:
        raise
    except Exception as error:
        wanted = ", ".join(field_kinds(TYPE_CONSTRUCTORS[name])) or "none"
        raise UsageError(f"these are not the fields of a {name} type, which are {wanted}") from error

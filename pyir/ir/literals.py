"""The compile-time values that attributes and the fields of types hold: their kinds, spelling and identity."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import json
import struct
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from pyir.ir.errors import DeduceError, Error, suggestion
from pyir.ir.limits import MAX_NESTING


class Token:
    """A value with a syntax of its own in the text form, such as a type."""

    __slots__ = ()

    def spelling(self) -> str:
        return str(self)


_ATOMS = (bool, int, float, str)
_PLAIN = (*_ATOMS, tuple, Token)
_FIELD_KINDS: dict[type[Any], dict[str, Any]] = {}
_OWN_KEYS = (int, str, Token)
_ONLY_INTS = frozenset({int})
_INTS = tuple[int, ...]
_UNIONS = (typing.Union, types.UnionType)


def is_record(kind: object) -> bool:
    """Whether `kind` is a named tuple, or a frozen attrs class or dataclass."""
    if not isinstance(kind, type) or issubclass(kind, Token):
        return False
    if dataclasses.is_dataclass(kind):
        return bool(kind.__dataclass_params__.frozen)  # type: ignore[attr-defined]
    if attrs.has(kind):
        return kind.__hash__ not in (None, object.__hash__)
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def are_ints(items: Iterable[object]) -> bool:
    """Whether all are plain ints, as in a shape. They need no check one by one, and are a key as they stand."""
    return _ONLY_INTS.issuperset(map(type, items))


def is_kind(kind: Any) -> bool:
    """Whether `coerce` can make values of `kind`."""
    if typing.get_origin(kind) is tuple:
        return all(item is Ellipsis or is_kind(item) for item in typing.get_args(kind))
    return isinstance(kind, type) and (is_record(kind) or issubclass(kind, (*_PLAIN, enum.Enum)))


def kind_name(kind: Any) -> str:
    items = ["..." if item is Ellipsis else kind_name(item) for item in typing.get_args(kind)]
    if typing.get_origin(kind) in _UNIONS:
        return " or ".join(items)
    name = "None" if kind is types.NoneType else getattr(kind, "__name__", repr(kind))
    return f"{name}[{', '.join(items)}]" if items else name


def field_kinds(record: type[Any]) -> dict[str, Any]:
    """The kind of each field that the constructor of `record` takes; `Any` where its annotation cannot be read."""
    if record not in _FIELD_KINDS:
        _FIELD_KINDS[record] = _read_field_kinds(record)
    return _FIELD_KINDS[record]


def _read_field_kinds(record: type[Any]) -> dict[str, Any]:
    if attrs.has(record):
        fields = {field.name: field.type for field in attrs.fields(record) if field.init}
    elif dataclasses.is_dataclass(record):
        fields = {field.name: field.type for field in dataclasses.fields(record) if field.init}
    else:
        fields = dict.fromkeys(record._fields)
    with contextlib.suppress(NameError):  # an annotation in quotes that names something local
        fields = {name: typing.get_type_hints(record).get(name) for name in fields}
    return {name: Any if kind is None or isinstance(kind, str) else kind for name, kind in fields.items()}


def fields_of(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in field_kinds(type(record))}


def coerce(value: Any, kind: Any, what: str, depth: int = 0) -> Any:
    """`value` as `kind` stores it, or a DeduceError about `what`. It also takes what the parser reads."""
    if type(value) is kind and kind in _ATOMS:
        return value
    if depth > MAX_NESTING:
        raise DeduceError(f"{what} nests deeper than {MAX_NESTING}")
    if isinstance(value, Token) and kind in type(value).__mro__:
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, enum.IntEnum | enum.StrEnum) and kind in (Any, int, float, str):
        value = value.value
    origin = typing.get_origin(kind)
    if origin in _UNIONS or origin is typing.Literal:
        return _one_of(value, kind, what, depth)
    if kind is tuple or origin is tuple or (kind is Any and isinstance(value, list | tuple)):
        return _sequence(value, kind, what, depth)
    if kind is Any:
        if value is None or (isinstance(value, _PLAIN) and not isinstance(value, enum.Enum)):
            return value
        raise DeduceError(
            f"{what} may hold only numbers, strings, types and tuples, got {value!r}; "
            "for enums and records name the kind, as in tuple[Mode, ...]"
        )
    if is_record(kind):
        return _record(value, kind, what, depth)
    if isinstance(kind, enum.EnumType):
        return _member(value, kind, what)
    if kind is float and type(value) is int and abs(value) < 1e308:
        return float(value)
    if not isinstance(value, origin or kind) or (kind is int and isinstance(value, bool)):
        raise _wrong_kind(value, kind, what)
    return value


def _wrong_kind(value: Any, kind: Any, what: str) -> DeduceError:
    return DeduceError(f"{what} must be of kind {kind_name(kind)}, got {value!r:.200}")


def _one_of(value: Any, kind: Any, what: str, depth: int) -> Any:
    choices = typing.get_args(kind)
    if typing.get_origin(kind) is typing.Literal:
        if value not in choices:
            raise DeduceError(f"{what} cannot be {value!r}{suggestion(value, map(str, choices))}")
        return value
    for choice in sorted(choices, key=lambda choice: choice is not type(value)):
        with contextlib.suppress(DeduceError):
            return coerce(value, choice, what, depth)
    raise _wrong_kind(value, kind, what)


def _sequence(value: Any, kind: Any, what: str, depth: int) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise _wrong_kind(value, kind, what)
    kinds = typing.get_args(kind) or (Any, Ellipsis)
    if kinds[-1] is Ellipsis:
        if kinds[0] in (int, Any) and are_ints(value):
            return tuple(value)
        if kinds[0] == _INTS and all(type(item) is tuple and are_ints(item) for item in value):
            return tuple(value)
        kinds = kinds[:1] * len(value)
    if len(kinds) != len(value):
        raise _wrong_kind(value, kind, what)
    return tuple([coerce(item, item_kind, what, depth + 1) for item, item_kind in zip(value, kinds, strict=True)])


def _member(value: Any, kind: Any, what: str) -> Any:
    if isinstance(value, kind):
        return value
    if isinstance(value, str) and value in kind.__members__:
        return kind[value]
    try:
        return kind(value)
    except (ValueError, TypeError):
        raise DeduceError(f"{what} cannot be {value!r}{suggestion(value, kind.__members__)}") from None


def _record(value: Any, kind: Any, what: str, depth: int) -> Any:
    kinds = field_kinds(kind)
    if type(value) is kind:
        value = fields_of(value)
    elif type(value) in (list, tuple) and len(value) == len(kinds):
        value = dict(zip(kinds, value, strict=True))
    if not isinstance(value, Mapping):
        raise _wrong_kind(value, kind, what)
    if unknown := [name for name in value if name not in kinds]:
        raise DeduceError(f"{what} has no field {unknown[0]!r}{suggestion(unknown[0], kinds)}")
    fields = {name: coerce(item, kinds[name], f"{what}.{name}", depth + 1) for name, item in value.items()}
    try:
        return kind(**fields)
    except Error:
        raise
    except Exception as error:
        raise DeduceError(f"{what} is no valid {kind.__name__}: {error}") from error


def untyped(value: Any) -> Any:
    """`value` with enums as names and records as tuples, for a plain tuple to hold. `coerce` undoes it."""
    if isinstance(value, enum.Enum):
        return value.name if value.name in type(value).__members__ else value.value  # flags can be combined
    if is_record(type(value)):
        value = tuple(fields_of(value).values())
    return tuple(map(untyped, value)) if isinstance(value, list | tuple) else value


def format_literal(value: object) -> str:
    """A type's field or an op's attribute, as the text form spells it."""
    if isinstance(value, Token):
        return value.spelling()
    if isinstance(value, enum.Enum):
        return format_literal(untyped(value))
    if is_record(type(value)):
        return f"{{{', '.join(f'{name}={format_literal(item)}' for name, item in fields_of(value).items())}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_literal, value))}]"
    if isinstance(value, str):
        return json.dumps(value)
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _holds_only_ints(kind: Any) -> bool:
    if typing.get_origin(kind) is tuple:
        return all(item is Ellipsis or _holds_only_ints(item) for item in typing.get_args(kind))
    return kind is int


@functools.lru_cache(maxsize=256)
def _is_own_key(kind: Any) -> bool:
    """Whether `kind` is a record of integers, such as a layout, whose equality compares them all."""
    if not (is_record(kind) and attrs.has(kind)):
        return False
    is_compared = all(field.eq and not field.eq_key for field in attrs.fields(kind))
    return is_compared and all(map(_holds_only_ints, field_kinds(kind).values()))


def exact_key(value: Any) -> Any:
    """A key that tells apart what Python's equality would not: 0.0 from -0.0, and 1 from 1.0 in a tuple."""
    if isinstance(value, float):
        return struct.pack("d", value)
    if value is None or isinstance(value, _OWN_KEYS) or (type(value) is tuple and are_ints(value)):
        return value
    kind: Any = type(value)
    if _is_own_key(kind):
        return value
    items = value if isinstance(value, tuple) else fields_of(value).values() if is_record(kind) else None
    return value if items is None else tuple([(type(item), exact_key(item)) for item in items])

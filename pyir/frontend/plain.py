"""The kinds of Python objects, classes and attributes whose behaviour a proof can rely on."""

from __future__ import annotations

import abc
import builtins
import collections
import enum
import functools
import inspect
import math
import numbers
import operator
import sys
import types
from typing import Any


def _named(module: types.ModuleType, names: str) -> list[object]:
    return [getattr(module, name) for name in names.split()]


PURE = {
    id(value): value
    for value in (
        *_named(builtins, "abs all any bool callable chr complex dict divmod enumerate filter float frozenset int"),
        *_named(builtins, "isinstance iter len list map max min next ord pow range repr reversed round set slice"),
        *_named(builtins, "format sorted str sum tuple zip"),
        *_named(operator, "abs add and_ eq floordiv ge getitem gt invert le lshift lt matmul mod mul ne neg not_ or_"),
        *_named(operator, "pos pow rshift sub truediv xor"),
        *_named(numbers, "Complex Integral Number Rational Real"),
        *[function for function in vars(math).values() if isinstance(function, types.BuiltinFunctionType)],
        *[kind for kind in vars(builtins).values() if isinstance(kind, type) and issubclass(kind, Exception)],
        functools.partial,
        functools.reduce,
    )
}
_FIELD = type(vars(collections.namedtuple("_", "field"))["field"])
ATOMS = (int, float, bool, complex, str, bytes, range, object, types.NoneType, types.EllipsisType, _FIELD)
CONTAINERS = (tuple, frozenset, list, set, dict)
PLAIN_BASES = (object, types.SimpleNamespace, types.ModuleType, types.FunctionType, type, tuple, abc.ABC)
ENUM_BASES = (enum.Enum, enum.ReprEnum, enum.IntEnum, enum.StrEnum, int, float, str)
PLAIN_LOOKUPS = [base.__getattribute__ for base in (*PLAIN_BASES, int, float, str, functools.partial)]
PLAIN_DESCRIPTORS = (types.FunctionType, staticmethod, classmethod, types.MemberDescriptorType, _FIELD, enum.property)
# Only making, changing, copying or subclassing an object runs these, and a proven function does none of that.
_NEVER_RUN = frozenset(
    f"__{name}__"
    for name in "attrs_post_init class_getitem delattr dict getnewargs getstate init init_subclass new post_init "  # noqa: SIM905
    "replace setattr setstate weakref".split()
)
NEVER_PROVEN = ("__getattr__", "__getattribute__", "__exit__")
NAMING_MEMORY = ("__array_interface__", "__array_struct__")  # NumPy reads what they point to
READ_UNNAMED = ("keys", "dtype")  # by `**mapping`, and by whatever takes a dtype


def looks_inside(attribute: str) -> bool:
    """Of the attributes of built-in values, only these lead to more than the value itself."""
    return attribute.startswith(("__", "gi_")) or attribute in ("format", "format_map", "mro")


def is_registered(holder: Any, name: str) -> bool:
    """Whether it is a parameter, a buffer or a child of a torch module, whose `__getattr__` only looks those up."""
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    is_torchs = module is not None and inspect.getattr_static(type(holder), "__getattr__", None) is module.__getattr__
    return is_torchs and any(name in vars(holder).get(kept, ()) for kept in ("_parameters", "_buffers", "_modules"))


def special_methods(kind: type) -> list[tuple[str, object]]:
    special = [(name, x) for name, x in vars(kind).items() if name[:2] == name[-2:] == "__" and name not in _NEVER_RUN]
    return [(name, member) for name, member in special if callable(member) or hasattr(type(member), "__get__")]


def is_generated(kind: type, method: object) -> bool:
    """Whether dataclasses, attrs, namedtuple or enum put it there."""
    if type(method) is not types.FunctionType:
        return issubclass(kind, enum.Enum) and getattr(method, "__objclass__", None) in ENUM_BASES
    code = getattr(inspect.unwrap(method), "__code__", method.__code__)
    is_shared = method.__globals__.get("__name__") in ("collections", "attr._make", "enum")
    return is_shared or code.co_qualname.startswith("__create_fn__") or code.co_filename.startswith("<attrs generated")


def is_plain_class(value: object) -> bool:
    """Whether `isinstance` and operators run no code of its metaclass."""
    metaclasses = [base for base in type(value).__mro__ if base not in (type, object)]
    return issubclass(type(value), type) and not any(map(special_methods, metaclasses))


def is_bare_named_tuple(kind: type) -> bool:
    return type(kind) is type and kind.__bases__ == (tuple,) and "_field_defaults" in vars(kind)

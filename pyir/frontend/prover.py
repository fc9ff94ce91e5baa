"""Walks the objects that a function can reach, and guards whatever could change about them."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import keyword
import sys
import types
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from pyir.frontend import bytecode
from pyir.frontend.guards import Guard, Site
from pyir.frontend.plain import (
    ATOMS,
    CONTAINERS,
    ENUM_BASES,
    NAMING_MEMORY,
    NEVER_PROVEN,
    PLAIN_BASES,
    PLAIN_DESCRIPTORS,
    PLAIN_LOOKUPS,
    PURE,
    READ_UNNAMED,
    is_bare_named_tuple,
    is_generated,
    is_plain_class,
    is_registered,
    looks_inside,
    special_methods,
)
from pyir.ir.errors import Diagnostic
from pyir.ir.location import Location

Known = Callable[[object], Sequence[str] | None]
"""For an object that the caller vouches for, the attributes through which it depends on others; else None."""
_MISSING = object()
FIXED = ("fixed",)
"""The key of a link that a copy of its holder cannot be made to lead elsewhere."""


class Prover:
    """An object is *reached* if the code can get hold of it. One that is only a step in `cfg.gain` is not."""

    def __init__(self, known: Known, is_array: Callable[[object], bool]) -> None:
        self.doubt: Diagnostic | None = None
        self.guards: list[Guard] = []
        self.identified: list[tuple[object, Site]] = []
        self.arrays: list[tuple[object, Site]] = []
        self.links: dict[int, list[tuple[Hashable, object]]] = {}
        self.containers: list[object] = []
        self._known, self._is_array = known, is_array
        self._reached: dict[int, object] = {}
        self._pending: collections.deque[tuple[object, Site]] = collections.deque()
        self._attributes = dict.fromkeys(READ_UNNAMED)  # any of them may be taken of any holder
        self._holders: list[tuple[object, Site, set[str]]] = []
        self._modules: set[int] = set()

    def reach(self, value: object, site: Site) -> None:
        if type(value) not in ATOMS and id(value) not in PURE and id(value) not in self._reached:
            self._reached[id(value)] = value
            self._pending.append((value, site))

    def _link(self, holder: object, key: Hashable, value: Any) -> Any:
        if type(value) not in ATOMS:
            self.links.setdefault(id(holder), []).append((key, value))
        return value

    def finish(self) -> None:
        while self._pending:
            while self._pending:
                value, site = self._pending.popleft()
                # After a doubt, the user's own helpers are still searched for what they identify.
                if self.doubt is None or (type(value) is types.FunctionType and id(value.__globals__) in self._modules):
                    self._visit(value, site)
            for holder, site, taken in self._holders if self.doubt is None else ():
                for name in [name for name in self._attributes if name not in taken]:
                    taken.add(name)
                    inner = Site(f"{site.name}.{name}", site.location)
                    self.reach(self._attribute(holder, name, inner), inner)

    def distrust(self, action: str, location: Location | None) -> None:
        self.doubt = self.doubt or Diagnostic(f"it {action}", location)

    def _unrecognised(self, site: Site) -> None:
        self.distrust(f"uses {site.name}", site.location)

    def _guard(self, site: Site, condition: str, *objects: object) -> None:
        if self.doubt is None:
            self.guards.append(Guard(site, condition, objects))

    def _visit(self, value: Any, site: Site) -> None:
        kind = type(value)
        if (parts := self._known(value)) is not None:
            for name in parts:
                self.reach(self._attribute(value, name, site), site)
        elif self._is_array(value):
            self.arrays.append((value, site))
        elif kind is types.FunctionType:
            self.visit_function(value, site)
        elif kind in CONTAINERS:
            self._visit_items(value, site)
        elif kind is types.MethodType:
            self.reach(self._link(value, None, value.__func__), site)
            self.reach(self._link(value, None, value.__self__), Site(f"the object of {site.name}", site.location))
        elif kind is functools.partial:
            for part in (value.func, value.args, value.keywords):
                self.reach(self._link(value, None, part), site)
            self._holders.append((value, site, set()))
        elif kind is types.ModuleType:
            self._holders.append((value, site, set()))
        elif not issubclass(kind, type):
            self._visit_instance(value, site)
        elif is_bare_named_tuple(value):
            self._visit_class(value, site)
            self._guard(site, "{0}.__new__.__defaults__ is {1}", value, defaults := value.__new__.__defaults__)
            self.reach(self._link(value, FIXED, defaults), site)
            self._holders.append((value, site, set()))
        else:
            self._unrecognised(site)

    def visit_function(self, function: types.FunctionType, site: Site, passed: Collection[str] = ()) -> None:
        package, guarded = str(function.__globals__.get("__name__")).partition(".")[0], len(self.guards)
        if package in sys.stdlib_module_names:
            return self._unrecognised(site)
        self._modules.add(id(function.__globals__))
        self._holders.append((function, site, set()))
        self._visit_definition(function, site, passed)
        self._visit_code(function)
        if package == "pyir" and not function.__closure__:  # its own functions and globals never change
            del self.guards[guarded:]

    def _visit_definition(self, function: types.FunctionType, site: Site, passed: Collection[str]) -> None:
        code, defaults, named = function.__code__, function.__defaults__, function.__kwdefaults__
        self._guard(site, "{0}.__code__ is {1}", function, code)
        if code.co_argcount:
            self._guard(site, "{0}.__defaults__ is {1}", function, defaults)
        if named:
            self._guard(site, "{0}.__kwdefaults__ is {1}", function, named)
            self._guard_items(named, site)
        by_place = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(defaults or ()), strict=False)
        for attribute, pairs in (("__defaults__", by_place), ("__kwdefaults__", (named or {}).items())):
            for name, default in (pair for pair in pairs if pair[0] not in passed):
                holder = self._link(function, attribute, getattr(function, attribute))
                self.reach(self._link(holder, ("item", name), default), Site(name, bytecode.defined_at(function)))

    def _visit_code(self, function: types.FunctionType) -> None:
        typed_at = None  # the line of a `type(...)` that may be about to be compared
        has_isinstance = "isinstance" not in function.__globals__
        for event in bytecode.scan(function.__code__):
            if isinstance(event, bytecode.Unknown):
                self.distrust(event.action, event.location)
            elif isinstance(event, bytecode.Attribute):
                self._take_anywhere(event.name, event.location)
            else:
                read = Site(str(event), event.location)
                value = self._follow(self._variable(function, event, read), event.steps, read)
                if not (event.is_tested_for and has_isinstance and is_plain_class(value)):
                    self.reach(value, read)
                if value is type or value is isinstance:
                    typed_at = event.location if value is type else None
                elif (typed_at == event.location) if issubclass(type(value), type) else event.is_identified:
                    self.identified.append((value, read))
                if event.is_identified and not self._has_no_stand_in(value):
                    self.distrust("tests identity with 'is'", event.location)

    def _has_no_stand_in(self, value: object) -> bool:
        """Whether a stand-in, or an argument that is only equal to the traced one, can never be `value`."""
        kind = type(value)
        is_a_value = hasattr(kind, "__float__") or issubclass(kind, complex | str | tuple)
        return issubclass(kind, enum.Enum) or not (is_a_value or value is _MISSING)

    def _take_anywhere(self, attribute: str, location: Location | None) -> None:
        self._attributes[attribute] = None
        if looks_inside(attribute):
            self.distrust(f"uses .{attribute}", location)

    def _variable(self, function: types.FunctionType, read: bytecode.Read, site: Site) -> object:
        """What is missing needs no guard: a call that read it would have raised."""
        if not read.is_global:
            place = function.__code__.co_freevars.index(read.name)
            cell = (function.__closure__ or ())[place]
            try:
                value = cell.cell_contents
            except ValueError:
                return _MISSING
            self._guard(site, "{0}.cell_contents is {1}", cell, value)
            return self._link(function, ("cell", place), value)
        for space in (function.__globals__, function.__builtins__):  # type: ignore[attr-defined, unused-ignore]
            if type(space) is not dict:
                self._unrecognised(site)
            elif read.name in space:
                self._guard(site, "{0}[{1}] is {2}", space, read.name, space[read.name])
                return self._link(function, ("global", read.name), space[read.name])
            self._guard(site, "{1} not in {0}", space, read.name)
        return _MISSING

    def _follow(self, value: Any, steps: Sequence[str | bytecode.Item], site: Site) -> object:
        """Take the steps as far as their results can be guarded. Gives `_MISSING` if that is not to the end."""
        if type(value) is list and steps == ("append",):  # a log that is written, and not read
            return _MISSING
        for step in steps:
            if isinstance(step, str) and looks_inside(step):
                self._unrecognised(site)
            if isinstance(step, bytecode.Item) and type(value) is dict and step.key in value:
                self._guard(site, "{0}[{1}] is {2}", value, step.key, value[step.key])
                value = self._link(value, ("item", step.key), value[step.key])
            elif isinstance(step, str) and not self._is_opaque(value):
                value = self._attribute(value, step, site)
            else:
                self.reach(value, site)
                value = _MISSING
            if isinstance(step, str) and value is _MISSING:
                self._take_anywhere(step, site.location)
        return value

    def _is_opaque(self, value: object) -> bool:
        """Whether its attributes are as trusted as it is."""
        is_built_in = type(value) in ATOMS or type(value) in CONTAINERS or id(value) in PURE or self._is_array(value)
        return is_built_in or (type(value) is not types.FunctionType and self._known(value) == ())

    def _attribute(self, holder: object, name: str, site: Site) -> object:
        """Guard an attribute and give it. A property is not called: its code is reached, and this gives `_MISSING`."""
        kind = type(holder)
        found = inspect.getattr_static(holder, name, _MISSING)
        if kind.__getattribute__ not in PLAIN_LOOKUPS:
            self._unrecognised(site)
            return _MISSING
        own = vars(holder) if kind.__dictoffset__ and not issubclass(kind, type) else {}
        if found is _MISSING and not is_registered(holder, name):
            if any("__getattr__" in space for space in (own, *map(vars, kind.__mro__))):
                self._guard(site, "{1} not in {0}", own, name)  # a lazy module ends the doubt by keeping it
                if holder is not sys.modules.get("pyir.tensor"):  # its `__getattr__` only raises
                    self._unrecognised(site)
            return _MISSING
        is_own = own.get(name, _MISSING) is found
        if type(found) is property and not is_own:
            owner = holder if issubclass(kind, type) else kind
            self._guard(site, "type({0}) is {1} and getattr({2}, {3}) is {4}", holder, kind, owner, name, found)
            self.reach(self._link(holder, FIXED, found.fget), site)
            self.reach(holder, site)
            return _MISSING
        is_computed = not is_own and hasattr(type(found), "__get__") and type(found) not in PLAIN_DESCRIPTORS
        if is_computed and self._known(found) is None:
            self._unrecognised(site)
            return _MISSING
        value = getattr(holder, name, _MISSING)
        read = f"{{0}}.{name}" if name.isidentifier() and not keyword.iskeyword(name) else "getattr({0}, {1})"
        if value is not _MISSING:
            test = "==" if type(value) is types.MethodType else "is"  # each lookup binds a method anew
            self._guard(site, f"{read} {test} {{2}}", holder, name, value)
        return self._link(holder, name, value)

    def _guard_items(self, container: Any, site: Site) -> list[object]:
        views = [container, container.values()] if type(container) is dict else [container]
        for view in () if isinstance(container, tuple | frozenset) else views:
            self._guard(site, "has_items({0}, {1})", view, tuple(view))
        return [item for view in views for item in view]

    def _visit_items(self, container: Any, site: Site) -> None:
        items = tuple(tuple.__iter__(container)) if isinstance(container, tuple) else container
        self.containers += [container] if type(container) in (list, set, dict) else []
        keys = [*[FIXED] * len(items), *[("item", key) for key in items]] if type(items) is dict else None
        for place, item in enumerate(self._guard_items(items, site)):
            self.reach(self._link(container, keys[place] if keys else ("item", place), item), site)

    def _visit_instance(self, value: Any, site: Site) -> None:
        kind = type(value)
        self._guard(site, "type({0}) is {1}", value, kind)
        self._holders.append((value, site, set()))
        if any(inspect.getattr_static(value, name, None) is not None for name in NAMING_MEMORY):
            self._unrecognised(site)
        if self._visit_class(self._link(value, FIXED, kind), site) or issubclass(
            kind, types.SimpleNamespace | enum.Enum
        ):
            slots = [name for name, _ in inspect.getmembers_static(kind, inspect.ismemberdescriptor)]
            fields = ["_value_"] if issubclass(kind, enum.Enum) else [*getattr(value, "__dict__", ()), *slots]
            self._attributes.update(dict.fromkeys(name for name in fields if not name.startswith("__")))
            if hasattr(value, "__dict__"):
                self._guard(site, "len(vars({0})) == {1}", value, len(vars(value)))
        if issubclass(kind, tuple):
            self._visit_items(value, site)

    def _visit_class(self, kind: type, site: Site) -> bool:
        """Reach the special methods, which operators call unnamed. True if generated ones read all the fields."""
        reads_fields = False
        self._guard(site, "{0}.__mro__ is {1}", kind, kind.__mro__)
        for base in kind.__mro__:
            if base in PLAIN_BASES or (issubclass(kind, enum.Enum) and base in ENUM_BASES):
                continue
            members = vars(base)
            self._guard(site, "tuple({0}) == {1}", members, tuple(members))
            for name, member in special_methods(base):
                self._guard(site, "{0}[{1}] is {2}", members, name, member)
                if is_generated(base, member):
                    reads_fields = True
                elif type(member) is types.FunctionType and name not in NEVER_PROVEN:
                    self.reach(self._link(kind, FIXED, member), site)
                else:
                    self._unrecognised(site)
        return reads_fields

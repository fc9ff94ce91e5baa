"""Notices when anything that a traced function may have read from outside has changed.

It follows the function's globals and closure into helper functions, containers, arrays, and those attributes
of objects, classes and modules whose names the code mentions.
"""

from __future__ import annotations

import dis
import functools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pyir.runtime.arguments import is_torch_tensor

_MISSING = object()
_LIBRARIES = frozenset({"pyir", "numpy", "torch", "ml_dtypes", *sys.stdlib_module_names})
_IMMUTABLE = (int, float, complex, str, bytes, type(None), np.generic)


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


class Watch:
    """A snapshot of what `roots` can reach."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._probes: list[tuple[Callable[[], Any], Any]] = []  # each must keep giving the very same object
        self._pending = list(roots)
        self._names = {"__wrapped__", "__call__"}
        self._holders: list[tuple[Any, set[str]]] = []
        seen: dict[int, Any] = {}
        while self._pending:
            while self._pending:
                value = self._pending.pop()
                if not isinstance(value, _IMMUTABLE) and id(value) not in seen:
                    seen[id(value)] = value
                    self._visit(value)
            for holder, probed in self._holders:  # code found since may mention more of their attributes
                self._visit_attributes(holder, self._names - probed)
                probed |= self._names

    def changed(self) -> bool:
        for read, before in self._probes:  # noqa: SIM110  (this runs at each call, and a generator costs more)
            if read() is not before:
                return True
        return False

    def follow(self, read: Callable[[], Any]) -> None:
        value = read()
        self._probes.append((read, value))
        self._pending.append(value)

    def _expect(self, holds: Callable[[], bool]) -> None:
        self._probes.append((holds, True))

    def _visit(self, value: Any) -> None:
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._pending += [value.__func__, value.__self__]
        elif isinstance(value, functools.partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            self._pending.append(value.fget)
        elif isinstance(value, staticmethod | classmethod):
            self._pending.append(value.__func__)
        elif isinstance(value, np.ndarray):
            contents = value.tobytes()
            self._expect(lambda: value.tobytes() == contents)
        elif is_torch_tensor(value):
            copy = value.detach().clone()
            self._expect(lambda: bool(value.equal(copy)))
        elif isinstance(value, dict | list | set | deque | tuple | frozenset):
            self._visit_items(value)
            self._holders.append((value, set()))
        elif not (isinstance(value, types.ModuleType) and _is_library(value.__name__)):
            self._holders.append((value, set()))

    def _visit_function(self, function: types.FunctionType) -> None:
        if _is_library(function.__globals__.get("__name__")):
            self._pending.append(getattr(function, "__wrapped__", None))
            return
        self._pending += [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            self.follow(functools.partial(_cell_contents, cell))
        read: set[str] = set()
        codes = [function.__code__]
        while codes:
            code = codes.pop()
            codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
            self._names.update(code.co_names, [constant for constant in code.co_consts if isinstance(constant, str)])
            for step in dis.get_instructions(code):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    read.add(step.argval)
                elif step.opname == "IMPORT_NAME":
                    self._pending.append(sys.modules.get(step.argval))
        for name in read:
            self.follow(functools.partial(function.__globals__.get, name, _MISSING))

    def _visit_items(self, container: Any) -> None:
        def items() -> list[Any]:
            return [*container, *container.values()] if isinstance(container, dict) else list(container)

        before = items()
        self._pending += before
        if not isinstance(container, tuple | frozenset):
            self._expect(lambda: len(now := items()) == len(before) and all(map(operator.is_, now, before)))

    def _visit_attributes(self, holder: Any, names: set[str]) -> None:
        """Properties are followed into their code, not called."""
        classes = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
        inherited = [vars(owner) for owner in classes if not _is_library(owner.__module__)]
        own: Mapping[str, Any] = {} if isinstance(holder, type) else getattr(holder, "__dict__", {})
        for name in names:
            spaces = [space for space in inherited if name in space]
            if spaces or name in own:
                for space in (own, *spaces):
                    self.follow(functools.partial(space.get, name, _MISSING))
            if spaces and isinstance(spaces[0][name], types.MemberDescriptorType):
                self.follow(functools.partial(getattr, holder, name, _MISSING))

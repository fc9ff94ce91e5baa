"""Finds the kernels in a `.pyir` file, on standard input or in a Python file."""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from pyir.frontend.jit import JitFunction
from pyir.frontend.kernel.autotune import TunedKernel
from pyir.frontend.kernel.function import KernelFunction, LoweredKernel
from pyir.ir import Function, Kernel, Location, Module, UsageError
from pyir.ir.errors import suggestion
from pyir.ir.limits import MAX_TEXT_BYTES
from pyir.passes import Pipeline
from pyir.registry import Builder
from pyir.registry.plugins import load_file, users_code
from pyir.targets import Target, get_target
from pyir.testing.files import Section, sections_of
from pyir.text import parse_module
from pyir.text.files import decode, read_text

_PYTHON = re.compile(r"(?P<path>.*\.py)(?::(?P<name>\w+))?", re.DOTALL | re.IGNORECASE)


@attrs.frozen
class Source:
    """A module, and the text whose `// pipeline:` and `// target:` comments stand in for options not given."""

    path: str
    module: Module
    text: Section | None = None
    traced_for: Target | None = None

    def kernel(self, given: str | None) -> Kernel:
        """The kernel that `--kernel` names, or else the only one."""
        kernels = {kernel.name: kernel for kernel in self.module.kernels}
        if given in kernels:
            return kernels[given]
        if not kernels:
            raise UsageError(f"{self.path} has no kernel, and a device function runs only when a kernel calls it")
        names = ", ".join(kernels)
        if given is not None:
            is_function = any(function.name == given for function in self.module.functions)
            problem = f"{given!r} is a device function" if is_function else f"there is no kernel {given!r}"
            raise UsageError(f"{problem}; the kernels of {self.path} are: {names}")
        if len(kernels) > 1:
            raise UsageError(f"{self.path} has several kernels ({names}); choose one with --kernel NAME")
        return self.module.kernels[0]

    def entry(self, given: str | None) -> Kernel:
        """As `kernel`, but a program stands for the kernels that it launches."""
        programs = [own for own in self.module.programs if given in (None, own.name)]
        is_meant = len(programs) == 1 and (given is not None or len(self.module.entries) == 1)
        return programs[0] if is_meant else self.kernel(given)

    def target(self, given: str | None) -> Target | None:
        return get_target(given) if given is not None else self.text.target if self.text else self.traced_for

    def pipeline(self, given: str | None) -> Pipeline | None:
        if given is not None:
            return Pipeline(given)
        return self.text.pipeline if self.text and "pipeline" in self.text.settings else None


def read_source(source: str, defines: Sequence[str] = ()) -> Source:
    """`source` is `-`, a text file, `file.py` or `file.py:name`."""
    if python := _PYTHON.fullmatch(source):
        return _from_python(source, python["path"], python["name"], defines)
    if defines:
        raise UsageError(f"-D gives arguments to a Python function, but {source} is a text file")
    if source == "-":
        source, text = "<stdin>", decode(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "<stdin>")
    else:
        text = read_text(source)
    return Source(source, parse_module(text, source), sections_of(text, source)[0])


@contextlib.contextmanager
def as_script(path: str) -> Iterator[None]:
    """The user's Python sees none of our arguments, and what it prints stays out of a pipe."""
    arguments, sys.argv = sys.argv, [path]
    try:
        with contextlib.redirect_stdout(sys.stderr), users_code(path):
            yield
    finally:
        sys.argv = arguments


def split_assignment(text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise UsageError(f"expected {form}, got {text!r}")
    return name.strip(), value


def _keywords(defines: Sequence[str]) -> dict[str, Any]:
    keywords = {}
    for define in defines:
        name, text = split_assignment(define, "-D NAME=VALUE")
        try:
            keywords[name] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            keywords[name] = text
    return keywords


def _ir_in(thing: object) -> Kernel | Module | None:
    """A kernel, function or module is itself; a builder has a kernel, and so has a traced function once lowered."""
    found = thing.kernel if isinstance(thing, Builder) else thing
    if isinstance(thing, LoweredKernel):
        (found,) = thing.kernels
    if not isinstance(found, Kernel | Module) and type(thing).__module__.startswith("pyir."):
        found = getattr(thing, "graph", None)
    return found if isinstance(found, Kernel | Module) else None


def _choose(members: dict[str, Any], path: str, wants_function: bool) -> str:
    for name in ("build", "kernel") if wants_function else ("kernel", "build"):
        if callable(members.get(name)) or _ir_in(members.get(name)) is not None:
            return name
    held = {found: name for name, thing in members.items() if (found := _ir_in(thing)) is not None}
    modules: dict[Kernel | Module, str] = {found: name for found, name in held.items() if isinstance(found, Module)}
    names = modules or {found: name for found, name in held.items() if not isinstance(found, Function)}
    if len(names) == 1:
        return next(iter(names.values()))
    if names:
        what = "modules" if modules else "kernels"
        raise UsageError(f"{path} has several {what} ({', '.join(names.values())}); choose one with {path}:NAME")
    raise UsageError(
        f"{path} has no kernel: define a function build(), or a variable kernel, or name another with {path}:NAME"
    )


def _from_python(source: str, path: str, name: str | None, defines: Sequence[str]) -> Source:
    keywords = _keywords(defines)
    with as_script(path):
        members = vars(load_file(path))
    name = name or _choose(members, path, bool(keywords))
    if name not in members:
        candidates = [key for key, thing in members.items() if inspect.isfunction(thing) or _ir_in(thing)]
        raise UsageError(f"{path} has no {name!r}{suggestion(name, candidates)}")
    thing, where = members[name], None
    if isinstance(thing, JitFunction | KernelFunction | TunedKernel):
        raise UsageError(f"{name} needs arguments to become a kernel; in {path}, write kernel = {name}.lower(...)")
    if _ir_in(thing) is None and callable(thing):
        code = getattr(thing, "__code__", None)
        where = Location(code.co_filename, code.co_firstlineno) if code else Location(os.fspath(path), 1)
        _check_keywords(name, thing, keywords, where)
        with as_script(path):
            thing = thing(**keywords)
    elif keywords:
        raise UsageError(f"-D gives arguments to a function, but {name} in {path} is none")
    found = _ir_in(thing)
    if found is None:
        raise UsageError(f"{name} must give a kernel or a builder, or a module, got {type(thing).__name__}", where)
    module = found if isinstance(found, Module) else Module(found)
    target = thing.target if isinstance(thing, LoweredKernel) else None
    return Source(source, module.clone(), None, target)


def _check_keywords(name: str, function: Any, keywords: dict[str, Any], where: Location) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        for unknown in sorted(keywords.keys() - signature.parameters.keys()):
            raise UsageError(f"{name}() has no parameter {unknown!r}{suggestion(unknown, signature.parameters)}", where)
    try:
        signature.bind(**keywords)
    except TypeError as error:
        raise UsageError(f"{name}(): {error}; give it with -D NAME=VALUE", where) from None

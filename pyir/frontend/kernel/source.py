"""From a function's code to its syntax tree, and from a tree back to code that can take the same closure."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import linecache
import types
from collections.abc import Iterator, Sequence
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

_SCOPE = "<scope>"
_SPELT_BY_CONTEXT = ("EXTENDED_ARG", "PUSH_NULL")  # a call compiles otherwise if its module imports the receiver
_ASSERTS_OF_PYTEST = "@pytest_ar"


class NoSource(Exception):
    """Says why a function's source cannot be used."""


def definition_of(code: types.CodeType, module: dict[str, Any]) -> Definition:
    """The tree that `code` was compiled from. It is shared, so copy it before changing it."""
    for _ in ("as it was last read", "as it is now"):
        text = "".join(linecache.getlines(code.co_filename, module))
        for definition in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
            if _gives(definition, code):
                return definition
        linecache.checkcache(code.co_filename)
    raise NoSource(f"{code.co_filename} has changed since it was run" if text else "Python has not kept its source")


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """By name and first line, as code objects have them."""
    found: dict[tuple[str, int], list[Definition]] = {}
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:
        return found
    for node in nodes:
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            found.setdefault((node.name, first), []).append(node)
    return found


def compile_like(code: types.CodeType, definition: Definition, more_free: Sequence[str] = ()) -> types.CodeType:
    """Compile `definition` in the place of `code`: with its free variables, and in its class for private names."""
    *_, owner, _ = "<locals>", *code.co_qualname.split(".")
    statement: ast.stmt = (
        ast.copy_location(ast.Expr(definition), definition) if isinstance(definition, ast.Lambda) else definition
    )
    scope: Any = ast.parse("def scope(): pass\nclass Owner: pass")
    function, holder = scope.body
    function.name, function.args.args = _SCOPE, [ast.arg(name) for name in (*code.co_freevars, *more_free)]
    holder.name, function.body = owner, [holder]
    if (bound := owner if owner.isidentifier() else code.co_name) not in code.co_freevars:
        function.body.insert(0, ast.Global([bound]))
    scope.body = [function]
    flags = code.co_flags & __future__.annotations.compiler_flag
    ast.fix_missing_locations(scope)  # before the definition is in it, which has its own
    (holder if owner.isidentifier() else function).body[-1] = statement
    compiled: types.CodeType = compile(scope, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2 + owner.isidentifier()):
        compiled = [*_nested(compiled)][-1]  # lambdas among its defaults come first
    return compiled.replace(co_qualname=code.co_qualname)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, types.CodeType))


def _gives(definition: Definition, code: types.CodeType) -> bool:
    try:
        return _is_instrumented(code) or [*_steps(compile_like(code, definition))] == [*_steps(code)]
    except SyntaxError:
        return False


def _is_instrumented(code: types.CodeType) -> bool:
    return _ASSERTS_OF_PYTEST in code.co_names or any(map(_is_instrumented, _nested(code)))


def _steps(code: types.CodeType) -> Iterator[object]:
    """What the code does, apart from how it spells a call. Positions stand in for the targets of jumps."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _steps(step.argval)
        elif step.opname not in _SPELT_BY_CONTEXT:
            name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR")
            argument = None if step.opcode in dis.hasjrel else step.argval
            yield name, type(argument), argument, step.positions if "_FAST" in name else None

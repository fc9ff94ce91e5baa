"""Text to kernels. Each line is a header, a parameter, an op or the end of a region.

An op whose types are wrong is reported and skipped, with all that uses it, so that one run finds every such mistake.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from pyir import registry
from pyir.ir import (
    I1,
    Constant,
    Diagnostic,
    Error,
    Function,
    Kernel,
    Location,
    Module,
    Op,
    Param,
    ParseError,
    Region,
    Type,
    Value,
    unchecked,
)
from pyir.ir.errors import suggestion
from pyir.ir.graph import Attributes
from pyir.ir.hooks import hooks
from pyir.ir.interfaces import Yield
from pyir.ir.kernel import bulk_allocation
from pyir.ir.limits import MAX_NESTING, MAX_TEXT_BYTES
from pyir.ir.types import SCALAR_TYPES
from pyir.registry import Builder, OpDef, load_plugins
from pyir.text.cursor import FUNCTION_NAME, NUMBER, VALUE_NAME, WORD, Cursor
from pyir.text.printer import FORMAT_VERSION, PARAM_FLAGS

# The usual op line, cut into its result, its op, its operands and the rest.
_PLAIN_OP = re.compile(r"\s*(%[\w.]+) = ([\w.]+)\(((?:%[\w.]+(?:, %[\w.]+)*+)?)(.*)")
_ROCKE_FORM = re.compile(r"\ufeff?(?:\s++|(?:#|//)[^\r\n]*+)*+ckdsl\.ir")
_DIGITS = re.compile(r"[0-9]{1,9}(?!\w)")
_PARAM = re.compile(r"param\s+%")
_SKIPPED = re.compile(r"_(?!\w)")
_OPENS = re.compile(r'(?:"(?:[^"\\]|\\.)*+"|[^"/{]|\{(?!\s*(?://|$)))*+\{\s*(?://.*)?')
_REGION_START = re.compile(r"\w+\s*\{")
_ATTRIBUTE = re.compile(r"[^\W\d]\w*\s*=")

Name = tuple[str, int]  # a value's name and its column


@attrs.frozen
class _Form:
    """All of an op line but its value names, so that the next line like it need not be read again."""

    definition: OpDef
    attributes: Attributes
    absent: tuple[int, ...]
    operand_types: tuple[Type, ...]
    result_types: tuple[Type, ...]


@attrs.define
class _Scope:
    region: Region
    opened: Location
    results: Sequence[Name] = ()  # the owner's, which its own regions must not see
    names: list[str] = attrs.Factory(list)


class _Skipped(Exception):
    """The op on this line cannot be built. Its results are `names`."""

    def __init__(self, names: Sequence[Name]) -> None:
        self.names = names


class _Parser:
    def __init__(self, lines: Sequence[str], file: str) -> None:
        self.file = file
        self.lines = lines
        self.values: dict[str, Value] = {}
        self.closed: set[str] = set()
        self.skipped: set[str] = set()
        self.scopes: list[_Scope] = []
        self.forms: dict[tuple[str, str], _Form] = {}
        self.functions: dict[str, Function | None] = {}
        self.kernels: dict[str, Kernel] = {}
        self.incomplete: set[Kernel] = set()  # an op of theirs was skipped, so their results are unknown
        self.findings: list[Diagnostic] = []
        self._numbered = enumerate(self.lines, 1)

    def parse(self) -> Module:
        try:
            module = self._module()
        except ParseError as error:
            self.findings.append(Diagnostic(error.message, error.location))
        if self.findings:
            raise ParseError(self.findings[0].message, self.findings[0].location, self.findings[1:])
        return module

    def _cursors(self) -> Iterator[Cursor]:
        """The lines that are left, but for blank ones."""
        cursors = (Cursor(self.file, number, line, self.functions) for number, line in self._numbered)
        return (cursor for cursor in cursors if not cursor.at_end)

    def _module(self) -> Module:
        module, end = Module(), Cursor(self.file, len(self.lines), "")
        self._version(next(self._cursors(), end))
        routine = None
        for cursor in self._cursors():
            label = self._function_label(cursor) if cursor.accept("function") else None
            routine = self._header(cursor, label, is_first=routine is None)
            with cursor.blaming(0):
                module.add(routine)
            with Builder.editing(routine) as self._builder:
                routine.is_draft = True
                self._body(routine)
                routine.is_draft = False
            if label is not None and isinstance(routine, Function):
                self.functions[label] = routine
            elif not routine.is_program:
                self.kernels[routine.name] = routine
        if routine is None:
            end.expected("'kernel'")
        return module

    def _body(self, kernel: Kernel) -> None:
        self.values.clear()
        self.closed.clear()
        self.skipped.clear()
        for number, line in self._numbered:
            plain = _PLAIN_OP.match(line)
            if plain and self._repeat(plain, number, line):
                continue
            cursor = Cursor(self.file, number, line, self.functions, self.kernels)
            try:
                if cursor.accept("}"):
                    self._close(cursor)
                elif cursor.peek(_PARAM):
                    self._param(cursor, kernel)
                elif not cursor.at_end:
                    self._op(cursor, plain)
                cursor.finish()
            except _Skipped as skipped:
                self.skipped.update(name for name, _ in skipped.names)
                self.incomplete.add(kernel)
                self._skip_regions(cursor)
            if not self.scopes:
                return
        raise ParseError("this '{' is never closed", self.scopes[-1].opened)

    def _skip_regions(self, cursor: Cursor) -> None:
        depth = int(bool(_OPENS.fullmatch(cursor.text)))
        while depth and (inner := next(self._cursors(), None)) is not None:
            depth += bool(_OPENS.fullmatch(inner.text)) - inner.accept("}")

    def _report(self, cursor: Cursor, message: str, position: int) -> None:
        self.findings.append(Diagnostic(message, cursor.location(position)))

    def _version(self, cursor: Cursor) -> None:
        if not cursor.accept("pyir"):
            cursor.expected(f"the version line 'pyir {FORMAT_VERSION}'")
        start = cursor.position
        version = int(cursor.take(_DIGITS, "a format version"))
        if version != FORMAT_VERSION:
            cursor.fail(f"this file has format version {version}; this pyir reads version {FORMAT_VERSION}", start)
        cursor.finish()

    def _function_label(self, cursor: Cursor) -> str:
        start, label = cursor.position, cursor.take(FUNCTION_NAME, "a function's name, such as @square")
        if label in self.functions:
            cursor.fail(f"{label} is already defined", start)
        self.functions[label] = None
        return label

    def _header(self, cursor: Cursor, label: str | None, *, is_first: bool) -> Kernel:
        location = cursor.location(len(cursor.text) - len(cursor.text.lstrip()))
        if label is not None:
            with cursor.blaming(location.column - 1):
                kernel: Kernel = Function(label[1:].partition(".")[0], location)
        elif cursor.accept("program"):
            start, name = cursor.position, cursor.string()
            with cursor.blaming(start):
                kernel = Kernel(name, location=location)
            kernel.is_program = True
        else:
            if not cursor.accept("kernel"):
                cursor.expected("'kernel' or 'function'" + ("" if is_first else ", since the last one has ended"))
            start, name = cursor.position, cursor.string()
            shape = self._options(cursor, ("block_size", "waves"), ())
            with cursor.blaming(start):
                kernel = Kernel(name, location=location, **shape)
        self.scopes.append(_Scope(kernel.body, cursor.location()))
        cursor.expect("{")
        cursor.finish()
        return kernel

    def _options(self, cursor: Cursor, numbers: Sequence[str], flags: Sequence[str]) -> dict[str, Any]:
        options: dict[str, Any] = {}
        while word := cursor.peek(WORD):
            if word[0] not in (*numbers, *flags):
                cursor.fail(f"unknown option {word[0]!r}{suggestion(word[0], [*numbers, *flags])}")
            if word[0] in options:
                cursor.fail(f"{word[0]} is given twice")
            cursor.accept(word[0])
            if word[0] in numbers:
                cursor.expect("=")
            options[word[0]] = word[0] in flags or int(cursor.take(_DIGITS, "a whole number"))
        return options

    def _origin(self, cursor: Cursor, here: Location) -> Location:
        if not cursor.accept("@"):
            return here
        file = cursor.string()
        cursor.expect(":")
        return Location(file, int(cursor.take(_DIGITS, "a line number")))

    def _name(self, cursor: Cursor) -> Name:
        position = cursor.position
        return cursor.take(VALUE_NAME, "a value such as %0"), position

    def _param(self, cursor: Cursor, kernel: Kernel) -> None:
        here = cursor.location()
        if len(self.scopes) > 1:
            cursor.fail("a parameter cannot be declared inside a region")
        cursor.expect("param")
        name = self._name(cursor)
        cursor.expect(":")
        type = cursor.type()
        promises = self._options(cursor, ("align",), PARAM_FLAGS)
        with cursor.blaming(name[1]):
            value = kernel.add_param(Param(name[0][1:], type, location=self._origin(cursor, here), **promises))
        self._define(cursor, [name], [value])

    def _define(self, cursor: Cursor, names: Sequence[Name], values: Sequence[Value]) -> None:
        for (name, position), value in zip(names, values, strict=True):
            if name in self.values:
                cursor.fail(f"{name} is already defined", position)
            self._bind(name, value)

    def _bind(self, name: str, value: Value) -> None:
        self.values[name] = value
        self.scopes[-1].names.append(name)
        if not name[1].isdigit():
            value.name = name[1:].partition(".")[0]

    def _repeat(self, match: re.Match[str], number: int, line: str) -> bool:
        """Build an op that differs from an earlier one only in its value names. Anything odd is left to `_op`."""
        result, name, operand_names, rest = match.groups()
        form, values = self.forms.get((name, rest)), self.values
        if form is None or result in values:
            return False
        try:
            operands = tuple([values[operand] for operand in operand_names.split(", ")]) if operand_names else ()
        except KeyError:
            return False
        if tuple([operand.type for operand in operands]) != form.operand_types:
            return False
        location = Location(self.file, number, match.start(1) + 1, line)
        op = Op(form.definition, operands, form.attributes, form.result_types, location, form.absent)
        unchecked.link(op, self.scopes[-1].region)
        self._bind(result, op.results[0])
        return True

    def _op(self, cursor: Cursor, plain: re.Match[str] | None) -> None:
        here = cursor.location()
        results = cursor.separated(lambda: self._name(cursor)) if cursor.peek(VALUE_NAME) else []
        if results:
            cursor.expect("=")
        start = cursor.position
        if cursor.peek(_REGION_START):
            cursor.fail("a region opens on the line of its op, or of the '}' before it")
        with cursor.blaming(start):
            definition = registry.get(cursor.take(WORD, "an op"))
        given, named = self._arguments(cursor, definition, results)
        if self.incomplete and any(
            isinstance(value, Function) and value in self.incomplete for value in named.values()
        ):
            raise _Skipped(results)
        b = self._builder
        try:
            b.region, b.location = self.scopes[-1].region, here
            op = b.create(definition, *_with_constants(b, definition, given, named))
        except Error as error:
            self._report(cursor, error.message, start)
            raise _Skipped(results) from None
        types = tuple([result.type for result in op.results])
        if len(results) != len(types):
            hint = "; list their types as types=[...]" if not types and "types" in op.attrs else ""
            message = f"{definition.name} gives {len(types)} results, but {len(results)} are named{hint}"
            cursor.fail(message, here.column - 1)
        self._stated_types(cursor, definition, types, results)
        op.location = self._origin(cursor, here)
        if definition.regions:
            self._open(cursor, op, 0, results)
            return
        self._define(cursor, results, op.results)
        if plain and op.location is here and "%" not in plain[4] and len(op.operands) == plain[3].count("%"):
            operand_types = tuple([operand.type for operand in op.operands])
            self.forms[plain[2], plain[4]] = _Form(definition, op.attrs, op.absent, operand_types, types)

    def _arguments(
        self, cursor: Cursor, definition: OpDef, results: Sequence[Name]
    ) -> tuple[list[Any], dict[str, Any]]:
        given: list[Any] = []
        named: dict[str, Any] = {}

        def argument() -> None:
            if cursor.peek(_ATTRIBUTE):
                start, name = cursor.position, cursor.take(WORD, "an attribute")
                if name in named:
                    cursor.fail(f"{name} is given twice", start)
                cursor.expect("=")
                named[name] = (
                    self._operand(cursor, results)
                    if name in definition.positions
                    else _attribute(cursor, definition, name)
                )
            elif named:
                cursor.expected("an attribute, as operands come first")
            elif cursor.peek(_SKIPPED):
                cursor.accept("_")
                given.append(None)
            else:
                given.append(self._operand(cursor, results))

        cursor.expect("(")
        cursor.separated(argument, ")")
        return given, named

    def _operand(self, cursor: Cursor, results: Sequence[Name]) -> Value | Constant | float:
        if cursor.peek(VALUE_NAME):
            return self._use(cursor, results)
        start, word = cursor.position, cursor.peek(WORD)
        is_literal = cursor.peek(NUMBER) or (word and word[0] in ("true", "false", "vec", *SCALAR_TYPES))
        literal = cursor.literal() if is_literal else None
        if not isinstance(literal, Constant | int | float):
            cursor.position = start
            cursor.expected("a value such as %0, or a number")
        return Constant.of(literal, I1) if isinstance(literal, bool) else literal

    def _use(self, cursor: Cursor, results: Sequence[Name]) -> Value:
        name, position = self._name(cursor)
        if name in self.values:
            return self.values[name]
        if name in self.skipped:
            raise _Skipped(results)
        if any(name == own for scope in [results, *[s.results for s in self.scopes]] for own, _ in scope):
            cursor.fail(f"{name} is used by the op that defines it", position)
        if name in self.closed:
            cursor.fail(f"{name} is defined in a region that has ended", position)
        cursor.fail(f"{name} is used before it is defined", position)

    def _stated_types(
        self, cursor: Cursor, definition: OpDef, deduced: tuple[Type, ...], results: Sequence[Name]
    ) -> None:
        if cursor.accept(":"):
            start = cursor.position
            if tuple(cursor.separated(cursor.type)) != deduced:
                self._report(cursor, f"{definition.name} gives {', '.join(map(str, deduced)) or 'nothing'} here", start)
                raise _Skipped(results)

    def _open(self, cursor: Cursor, op: Op, first: int, results: Sequence[Name]) -> None:
        start, choices = cursor.position, op.definition.regions[first:]
        name = cursor.take(WORD, f"the region {choices[0]!r}" if choices else "the end of the line")
        if name in op.definition.regions[:first]:
            cursor.fail(f"the regions of {op.name} come in the order {', '.join(op.definition.regions)}", start)
        if name not in choices:
            cursor.fail(f"{op.name} has no region {name!r} here{suggestion(name, choices)}", start)
        if len(self.scopes) > MAX_NESTING:
            cursor.fail(f"regions nest deeper than the limit of {MAX_NESTING}", start)
        region = op.regions[op.definition.regions.index(name)]
        args = cursor.separated(lambda: self._name(cursor), ")") if cursor.accept("(") else []
        with cursor.blaming(start, f"{op.name}: "):
            types = op.definition.region_arg_types(op, region)
        if len(args) != len(types):
            cursor.fail(f"this region takes {len(types)} arguments, but {len(args)} are named", start)
        self.scopes.append(_Scope(region, cursor.location(), results))
        self._define(cursor, args, [region.add_arg(type) for type in types])
        cursor.expect("{")

    def _close(self, cursor: Cursor) -> None:
        scope = self.scopes.pop()
        op = scope.region.owner
        if op is None:
            return
        for name in scope.names:
            del self.values[name]
        self.closed.update(scope.names)
        if cursor.at_end:
            opening = Cursor(self.file, scope.opened.line, scope.opened.text or "")
            self._define(opening, scope.results, op.results)
        else:
            self._open(cursor, op, op.regions.index(scope.region) + 1, scope.results)


def _attribute(cursor: Cursor, definition: OpDef, name: str) -> Any:
    """A choice, or a member of an enum, needs no quotes."""
    attr, word = next((attr for attr in definition.attrs if attr.name == name), None), cursor.peek(WORD)
    if attr and word and word[0] in (*(attr.choices or ()), *getattr(attr.kind, "__members__", ())):
        return cursor.take(WORD, "")
    return cursor.literal()


def _with_constants(
    b: Builder, definition: OpDef, given: Sequence[Any], named: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Operands as the builder takes them. A number that is yielded, or given to a function, takes the type expected."""
    region, expected = b.region, []
    if Yield in definition.interfaces and region.owner is not None:
        expected = region.owner.definition.yield_types(region.owner, region)
    for callee in (value for value in named.values() if isinstance(value, Function)):
        expected = [param.type for param in callee.params]

    def convert(operand: Any, type: Type | None = None) -> Any:
        if isinstance(operand, Constant):
            return b.constant(operand)
        return operand if type is None or operand is None else b.value_of(operand, type)

    operands = [*map(convert, given, expected)] if len(given) == len(expected) else [*map(convert, given)]
    return operands, {name: convert(value) if name in definition.positions else value for name, value in named.items()}


def parse_module(text: str, file: str = "<text>") -> Module:
    """All the kernels and functions in `text`, which is in pyir's form or rocke's.

    Errors, and ops without a location of their own, point into `file`.
    """
    if not isinstance(text, str):
        raise ParseError(f"parse takes text, got {type(text).__name__}; pyir.load reads a file")
    if len(text) > MAX_TEXT_BYTES:
        raise ParseError(f"the text is longer than the limit of {MAX_TEXT_BYTES >> 20} MiB", Location(file, 1))
    load_plugins()
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    with bulk_allocation():
        return Module(hooks.read_rocke_text(lines, file)) if _ROCKE_FORM.match(text) else _Parser(lines, file).parse()


def parse(text: str, file: str = "<text>") -> Kernel:
    """The one kernel in `text`, with the functions that it calls; or the one program, with its kernels."""
    kernels = parse_module(text, file).entries
    if len(kernels) != 1:
        where = kernels[1].location if kernels else Location(file, 1)
        raise ParseError(f"this holds {len(kernels)} kernels, not one; read it with parse_module or load_module", where)
    return kernels[0]

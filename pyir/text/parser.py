"""Text to kernels. Each line is a header, a parameter, an op or the end of a region."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import attrs

from pyir import registry
from pyir.ir import Error, Kernel, Location, Op, Param, ParseError, Region, Type, Value
from pyir.ir.errors import suggestion
from pyir.ir.graph import Attributes
from pyir.ir.kernel import bulk_allocation
from pyir.ir.limits import MAX_NESTING, MAX_TEXT_BYTES
from pyir.registry import OpDef
from pyir.text.cursor import VALUE_NAME, WORD, Cursor
from pyir.text.printer import FORMAT_VERSION, PARAM_FLAGS

# The usual op line, cut into its result, its op, its operands and the rest.
_PLAIN_OP = re.compile(r"\s*(%[\w.]+) = ([\w.]+)\(((?:%[\w.]+(?:, %[\w.]+)*+)?)(.*)")
_DIGITS = re.compile(r"[0-9]{1,9}(?!\w)")
_PARAM = re.compile(r"param\s+%")
_SKIPPED = re.compile(r"_(?!\w)")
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


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
        self.values: dict[str, Value] = {}
        self.closed: set[str] = set()
        self.scopes: list[_Scope] = []
        self.forms: dict[tuple[str, str], _Form] = {}

    def parse(self) -> Kernel:
        numbered = enumerate(self.lines, 1)
        cursors = (c for number, line in numbered if not (c := Cursor(self.file, number, line)).at_end)
        end = Cursor(self.file, len(self.lines), "")
        self._version(next(cursors, end))
        kernel = self._header(next(cursors, end))
        for number, line in numbered:
            plain = _PLAIN_OP.match(line)
            if plain and self._repeat(plain, number, line):
                continue
            cursor = Cursor(self.file, number, line)
            if cursor.accept("}"):
                self._close(cursor)
            elif cursor.peek(_PARAM):
                self._param(cursor, kernel)
            elif not cursor.at_end:
                self._op(cursor, plain)
            cursor.finish()
            if not self.scopes:
                for extra in cursors:
                    extra.fail("a file holds one kernel, and it has ended")
                return kernel
        raise ParseError("this '{' is never closed", self.scopes[-1].opened)

    def _version(self, cursor: Cursor) -> None:
        if not cursor.accept("pyir"):
            cursor.expected(f"the version line 'pyir {FORMAT_VERSION}'")
        start = cursor.position
        version = int(cursor.take(_DIGITS, "a format version"))
        if version != FORMAT_VERSION:
            cursor.fail(f"this file has format version {version}; this pyir reads version {FORMAT_VERSION}", start)
        cursor.finish()

    def _header(self, cursor: Cursor) -> Kernel:
        location = cursor.location()
        cursor.expect("kernel")
        start = cursor.position
        name = cursor.string()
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
        self.scopes[-1].region.insert(op)
        self._bind(result, op.results[0])
        return True

    def _op(self, cursor: Cursor, plain: re.Match[str] | None) -> None:
        here = cursor.location()
        results = cursor.separated(lambda: self._name(cursor)) if cursor.peek(VALUE_NAME) else []
        if results:
            cursor.expect("=")
        start = cursor.position
        with cursor.blaming(start):
            definition = registry.get(cursor.take(WORD, "an op"))
        given, named = self._arguments(cursor, definition, results)
        try:
            spread, attributes = definition.bind(given, named)
            operands = tuple([operand for operand in spread if operand is not None])
            absent = tuple([i for i, operand in enumerate(spread) if operand is None])
            operand_types = tuple([operand.type for operand in operands])
            types = definition.result_types(operand_types, absent, attributes)
        except Error as error:
            raise ParseError(f"{definition.name}: {error.message}", cursor.location(start)) from None
        if len(results) != len(types):
            cursor.fail(f"{definition.name} gives {len(types)} results, but {len(results)} are named", here.column - 1)
        self._stated_types(cursor, definition, types)
        op = Op(definition, operands, attributes, types, self._origin(cursor, here), absent)
        scope = self.scopes[-1]
        scope.region.insert(op)
        if definition.regions:
            op.regions = tuple(Region(scope.region.kernel, op) for _ in definition.regions)
            self._open(cursor, op, 0, results)
            return
        self._define(cursor, results, op.results)
        if plain and op.location is here and "%" not in plain[4]:
            self.forms[plain[2], plain[4]] = _Form(definition, attributes, absent, operand_types, types)

    def _arguments(
        self, cursor: Cursor, definition: OpDef, results: Sequence[Name]
    ) -> tuple[list[Value | None], dict[str, Any]]:
        given: list[Value | None] = []
        named: dict[str, Any] = {}

        def argument() -> None:
            if cursor.peek(_ATTRIBUTE):
                start, name = cursor.position, cursor.take(WORD, "an attribute")
                if name in named:
                    cursor.fail(f"{name} is given twice", start)
                cursor.expect("=")
                named[name] = self._use(cursor, results) if name in definition.positions else cursor.literal()
            elif named:
                cursor.expected("an attribute, as operands come first")
            elif cursor.peek(_SKIPPED):
                cursor.accept("_")
                given.append(None)
            else:
                given.append(self._use(cursor, results))

        cursor.expect("(")
        cursor.separated(argument, ")")
        return given, named

    def _use(self, cursor: Cursor, results: Sequence[Name]) -> Value:
        name, position = self._name(cursor)
        if name in self.values:
            return self.values[name]
        if any(name == own for scope in [results, *[s.results for s in self.scopes]] for own, _ in scope):
            cursor.fail(f"{name} is used by the op that defines it", position)
        if name in self.closed:
            cursor.fail(f"{name} is defined in a region that has ended", position)
        cursor.fail(f"{name} is used before it is defined", position)

    def _stated_types(self, cursor: Cursor, definition: OpDef, deduced: tuple[Type, ...]) -> None:
        if cursor.accept(":"):
            start = cursor.position
            if tuple(cursor.separated(cursor.type)) != deduced:
                cursor.fail(f"{definition.name} gives {', '.join(map(str, deduced)) or 'nothing'} here", start)

    def _open(self, cursor: Cursor, op: Op, first: int, results: Sequence[Name]) -> None:
        start, choices = cursor.position, op.definition.regions[first:]
        name = cursor.take(WORD, f"the region {choices[0]!r}" if choices else "the end of the line")
        if name not in choices:
            cursor.fail(f"{op.name} has no region {name!r} here{suggestion(name, choices)}", start)
        if len(self.scopes) > MAX_NESTING:
            cursor.fail(f"regions nest deeper than the limit of {MAX_NESTING}", start)
        region = op.regions[op.definition.regions.index(name)]
        args = cursor.separated(lambda: self._name(cursor), ")") if cursor.accept("(") else []
        types = op.definition.region_arg_types(op)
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


def parse(text: str, file: str = "<text>") -> Kernel:
    """The kernel that `text` describes. Errors, and ops without a location of their own, point into `file`."""
    if not isinstance(text, str):
        raise ParseError(f"parse takes text, got {type(text).__name__}; pyir.load reads a file")
    if len(text) > MAX_TEXT_BYTES:
        raise ParseError(f"the text is longer than the limit of {MAX_TEXT_BYTES >> 20} MiB", Location(file, 1))
    with bulk_allocation():
        return _Parser(text, file).parse()

"""The lines of a `ckdsl.ir` file as a tree. Nothing here knows what an op or a type means."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from pyir.ir import Location, ParseError
from pyir.ir.limits import MAX_NESTING
from pyir.text.cursor import WORD, Cursor

FORMAT, VERSION = "ckdsl.ir", "v1"

_KERNEL_NAME = re.compile(r"[^\s{]+")
_VALUE_NAME = re.compile(r"%[^\s,:(){}]+")
_TYPE = re.compile(r"\w+(?:<(?:[^<>]|<[^<>]*+>)*+>)?")
_KEY = re.compile(r"\w+")
_REGION = re.compile(r"region\s*@")
_INTEGER = re.compile(r"[-+]?[0-9]{1,400}(?![\w.])")
_FLOAT = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+(?:[eE][-+]?[0-9]+)?|inf|nan)(?![\w.])")
_BOOL = re.compile(r"(?:true|false)\b")
_ESCAPES = {"n": "\n", "t": "\t"}
# The innermost frame of a call stack: `file:line` or `file:line:column:function`.
_FRAME = re.compile(r"((?:[^\\;]|\\.)+?):([0-9]{1,9})(?::[0-9]+:|;|$)")


class Token(NamedTuple):
    text: str
    position: int


class Declared(NamedTuple):
    name: Token
    type: Token


class Attribute(NamedTuple):
    value: Any
    position: int


@attrs.frozen
class Item:
    """A line that names something and may give it attributes."""

    line: Cursor
    name: Token
    attributes: dict[str, Attribute]

    @property
    def location(self) -> Location:
        return self.line.location(len(self.line.text) - len(self.line.text.lstrip()))


@attrs.frozen
class ParamItem(Item):
    type: Token


@attrs.frozen
class OpItem(Item):
    results: Sequence[Declared]
    operands: Sequence[Token]
    origin: Location | None
    regions: list[RegionItem] = attrs.Factory(list)


@attrs.frozen
class RegionItem(Item):
    ops: list[OpItem] = attrs.Factory(list)

    def walk(self) -> Iterator[OpItem]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@attrs.frozen
class KernelItem(Item):
    settings: Item
    params: Sequence[ParamItem]
    body: RegionItem


class _Line(Cursor):
    BLANK = re.compile(r"\s*(?:(?:#|//).*)?")

    def token(self, pattern: re.Pattern[str], what: str) -> Token:
        position = self.position
        return Token(self.take(pattern, what), position)

    def value_name(self) -> Token:
        return self.token(_VALUE_NAME, "a value such as %x")

    def declared(self) -> Declared:
        name = self.value_name()
        self.expect(":")
        return Declared(name, self.token(_TYPE, "a type"))

    def string(self) -> str:
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), self.quoted()[1:-1])

    def attributes(self, depth: int = 0) -> dict[str, Attribute]:
        """A map, if there is one."""
        found: dict[str, Attribute] = {}

        def entry() -> None:
            key = self.token(_KEY, "an attribute")
            if key.text in found:
                self.fail(f"{key.text} is given twice", key.position)
            self.expect("=")
            found[key.text] = Attribute(self.literal(depth + 1), key.position)

        if self.accept("{"):
            self.separated(entry, "}")
        return found

    def literal(self, depth: int = 0) -> Any:
        if depth > MAX_NESTING:
            self.fail(f"this nests deeper than the limit of {MAX_NESTING}")
        if self.accept("i:"):
            return int(self.take(_INTEGER, "a whole number"))
        if self.accept("s:"):
            return self.string()
        if self.accept("f:"):
            return float(self.take(_FLOAT, "a number"))
        if self.accept("b:"):
            return self.take(_BOOL, "true or false") == "true"
        if self.accept("l:"):
            self.expect("[")
            return self.separated(lambda: self.literal(depth + 1), "]")
        if not self.text.startswith("{", self.position):
            self.expected('a value with its tag, as in i:1, f:0.5, b:true, s:"text" or l:[ i:1 ]')
        return {key: attribute.value for key, attribute in self.attributes(depth).items()}

    def origin(self) -> Location | None:
        frame = _FRAME.match(self.string()) if self.accept("@loc") else None
        return Location(re.sub(r"\\([\\;])", r"\1", frame[1]), int(frame[2])) if frame else None

    def opens(self) -> None:
        self.expect("{")
        self.finish()


class _Lines:
    """The lines that are not blank; `ahead` is the next one."""

    def __init__(self, lines: Sequence[str], file: str) -> None:
        every = (_Line(file, number, text) for number, text in enumerate(lines, 1))
        self._rest = (line for line in every if not line.at_end)
        self.end = _Line(file, len(lines), "")
        self.ahead = next(self._rest, self.end)

    def take(self) -> _Line:
        line, self.ahead = self.ahead, next(self._rest, self.end)
        return line

    def inside(self, opening: _Line) -> Iterator[_Line]:
        """The lines up to the brace that closes `opening`."""
        while not (line := self.take()).accept("}"):
            if line is self.end:
                raise ParseError("this '{' is never closed", opening.location(opening.text.index("{")))
            yield line
        line.finish()

    def kernel(self) -> KernelItem:
        self._version(self.take())
        header = self.take()
        header.expect("kernel")
        header.expect("@")
        name = header.token(_KERNEL_NAME, "the kernel's name")
        header.opens()
        settings = self._settings(self.take()) if self.ahead.accept("attrs") else Item(header, name, {})
        opening = self.take()
        opening.expect("params")
        opening.opens()
        params = [self._param(line) for line in self.inside(opening)]
        body = self._region(depth=0)
        if (extra := next(self.inside(header), None)) is not None:
            extra.expected("the '}' that ends the kernel")
        if self.ahead is not self.end:
            self.ahead.expected("the end of the file, which holds one kernel")
        return KernelItem(header, name, {}, settings, params, body)

    def _version(self, line: _Line) -> None:
        line.expect(FORMAT)
        version = line.token(WORD, f"the version {VERSION}")
        if version.text != VERSION:
            line.fail(f"this is {FORMAT} {version.text}; this pyir reads {VERSION}", version.position)
        line.finish()

    def _settings(self, line: _Line) -> Item:
        settings = Item(line, Token("attrs", line.position), line.attributes())
        line.finish()
        return settings

    def _param(self, line: _Line) -> ParamItem:
        name, type = line.declared()
        param = ParamItem(line, name, line.attributes(), type)
        line.finish()
        return param

    def _region(self, depth: int) -> RegionItem:
        opening = self.take()
        if depth > MAX_NESTING:
            opening.fail(f"regions nest deeper than the limit of {MAX_NESTING}")
        opening.take(_REGION, "'region @'")
        region = RegionItem(opening, opening.token(WORD, "the region's label"), {})
        opening.opens()
        for line in self.inside(opening):
            region.ops.append(op := self._op(line))
            while self.ahead.peek(_REGION):
                op.regions.append(self._region(depth + 1))
        return region

    def _op(self, line: _Line) -> OpItem:
        results = line.separated(line.declared) if line.peek(_VALUE_NAME) else []
        if results:
            line.expect("=")
        name = line.token(WORD, "an op")
        line.expect("(")
        operands = line.separated(line.value_name, ")")
        op = OpItem(line, name, line.attributes(), results, operands, line.origin())
        line.finish()
        return op


def read_tree(lines: Sequence[str], file: str) -> KernelItem:
    return _Lines(lines, file).kernel()

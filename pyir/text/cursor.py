"""Reads the tokens and literals of one line of text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from pyir.ir import Constant, DataType, Error, Function, Kernel, Location, ParseError, Type
from pyir.ir.errors import suggestion
from pyir.ir.limits import MAX_NESTING
from pyir.ir.records import type_named
from pyir.ir.types import SCALAR_TYPES

T = TypeVar("T")

WORD = re.compile(r"[^\W\d][\w.]*")
VALUE_NAME = re.compile(r"%[\w.]+")
FUNCTION_NAME = re.compile(r"@[^\W\d][\w.]*")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_UNDECODED = re.compile("[\udc80-\udcff]")
NUMBER = re.compile(r"[-+]?(?:0x[0-9A-Fa-f]{1,400}|[0-9]{1,400}(\.[0-9]*)?([eE][-+]?[0-9]+)?|(inf|nan))(?![\w.])")
_KEYWORDS = {"true": True, "false": False, "none": None}


class Cursor:
    BLANK = re.compile(r"\s*(?://.*)?")

    def __init__(
        self,
        file: str,
        number: int,
        text: str,
        functions: Mapping[str, Function | None] = {},
        kernels: Mapping[str, Kernel] = {},
    ) -> None:
        """`functions` and `kernels` hold those that a literal can name, and None for the function being read."""
        self.file, self.number, self.text = file, number, text
        self.position = 0
        self._functions, self._kernels = functions, kernels
        self._skip()

    def _skip(self) -> None:
        blank = self.BLANK.match(self.text, self.position)
        assert blank is not None
        self.position = blank.end()

    def location(self, position: int | None = None) -> Location:
        return Location(self.file, self.number, (self.position if position is None else position) + 1, self.text)

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise ParseError(message, self.location(position))

    @contextmanager
    def blaming(self, position: int, prefix: str = "") -> Iterator[None]:
        """Turn any of pyir's errors into a ParseError at `position`."""
        try:
            yield
        except ParseError:
            raise
        except Error as error:
            raise ParseError(prefix + error.message, self.location(position)) from None

    def expected(self, what: str) -> NoReturn:
        found = repr(self.text[self.position :].split()[0][:20]) if not self.at_end else "the end of the line"
        self.fail(f"expected {what}, found {found}")

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def finish(self) -> None:
        if not self.at_end:
            self.expected("the end of the line")

    def accept(self, token: str) -> bool:
        if not self.text.startswith(token, self.position):
            return False
        self.position += len(token)
        self._skip()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(repr(token))

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        match = self.peek(pattern) or self.expected(what)
        self.accept(match[0])
        return match[0]

    def separated(self, item: Callable[[], T], closer: str | None = None) -> list[T]:
        """Items between commas, and then `closer`; with a closer there may be none."""
        if closer and self.accept(closer):
            return []
        items = [item()]
        while self.accept(","):
            items.append(item())
        if closer and not self.accept(closer):
            self.expected(f"',' or {closer!r}")
        return items

    def quoted(self) -> str:
        """A string as it is written."""
        start = self.position
        quoted = self.take(_STRING, "a quoted string")
        if _UNDECODED.search(quoted):
            self.fail("this string is not valid UTF-8", start)
        return quoted

    def string(self) -> str:
        start, quoted = self.position, self.quoted()
        try:
            text: str = json.loads(quoted)
        except json.JSONDecodeError as error:
            self.fail(f"bad string: {error.msg}", start)
        return text

    def type(self, depth: int = 0) -> Type:
        start = self.position
        name = self.take(WORD, "a type")
        if name in SCALAR_TYPES:
            return SCALAR_TYPES[name]
        fields = self.separated(lambda: self.literal(depth + 1), ">") if self.accept("<") else []
        with self.blaming(start):
            return type_named(name, *fields)

    def _function(self) -> Function:
        start, name = self.position, self.take(FUNCTION_NAME, "a function")
        if name not in self._functions:
            hint = suggestion(name, self._functions) if self._functions else ""
            self.fail(f"no function {name} is defined above this line (so none can be recursive){hint}", start)
        return self._functions[name] or self.fail(f"{name} calls itself, and recursion is not supported", start)

    def _kernel(self) -> Kernel:
        start = self.position
        self.expect("@")
        if (name := self.string()) not in self._kernels:
            hint = suggestion(name, self._kernels) if self._kernels else ""
            self.fail(f"no kernel {name!r} is defined above this line{hint}", start)
        return self._kernels[name]

    def _record(self, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}

        def field() -> None:
            start, name = self.position, self.take(WORD, "a field")
            if name in fields:
                self.fail(f"{name} is given twice", start)
            self.expect("=")
            fields[name] = self.literal(depth + 1)

        self.separated(field, "}")
        return fields

    def literal(self, depth: int = 0) -> Any:
        """A number, string, list, record, type, constant, function, kernel, true, false or none."""
        if depth > MAX_NESTING:
            self.fail(f"this nests deeper than the limit of {MAX_NESTING}")
        if self.accept("["):
            return tuple(self.separated(lambda: self.literal(depth + 1), "]"))
        if self.accept("{"):
            return self._record(depth)
        if self.peek(FUNCTION_NAME):
            return self._function()
        if self.text.startswith('@"', self.position):
            return self._kernel()
        if self.text.startswith('"', self.position):
            return self.string()
        if number := self.peek(NUMBER):
            self.accept(number[0])
            return float(number[0]) if any(number.groups()) else int(number[0], 16 if "x" in number[0] else 10)
        word = self.peek(WORD) or self.expected("a number, string, list or type")
        if word[0] in _KEYWORDS:
            return _KEYWORDS[self.take(WORD, "")]
        type = self.type(depth)
        following = self.peek(NUMBER) or self.peek(WORD)
        return self._constant(type, following[0], depth) if following else type

    def _constant(self, type: Type, spelling: str, depth: int) -> Constant:
        start = self.position
        value = self.literal(depth + 1)
        with self.blaming(start):
            if isinstance(type, DataType) and type.element.is_float and spelling.startswith("0x"):
                if value >> type.element.bits:
                    self.fail(f"{spelling} has more bits than {type.element}", start)
                return Constant(type, value)
            return Constant.of(value, type)

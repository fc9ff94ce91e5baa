"""Tests written as `.pyir` files, whose comments say what to run and what to expect."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator

import attrs

from pyir.ir import Diagnostic, Error, Location, Module, UsageError
from pyir.ir.errors import suggestion
from pyir.passes import Pipeline, verify
from pyir.targets import Target, get_target
from pyir.testing.asserts import assert_same_ir
from pyir.testing.matching import CHECKS, match_lines
from pyir.text import parse_module
from pyir.text.files import read_text

_EXPECTATIONS = (*CHECKS, "expected-error", "expected-output")
_DIRECTIVE = re.compile(
    r'(?:[^"/]|"(?:[^"\\]|\\.)*+"|/(?!/))*+//\s*'  # up to the comment, past any string
    r"(?P<name>pipeline(?=\s*:)|target(?=\s*:)|CHECK(?:-[\w-]+)?(?=\s*:)|expected-[a-z]+(?=\s*(?:[:@{]|$)))"
    r"\s*(?:@(?P<place>[-+]\d{1,6}|above|below))?\s*(?::(?P<plain>.*)|\{\{(?P<braced>.*)\}\}\s*|(?P<other>.*))"
)
_SEPARATOR = re.compile(r"\s*//\s*-----\s*")


@attrs.frozen
class Directive:
    name: str
    argument: str
    location: Location
    place: str | None = None

    @property
    def kind(self) -> str:
        return re.sub(r"-\d+$", "-n", self.name)

    def fail(self, message: str) -> AssertionError:
        return AssertionError(str(Diagnostic(message, self.location)))


@attrs.frozen
class Section:
    """One module of a test file: a kernel or several, and device functions."""

    file: str
    first_line: int
    own_lines: list[str]
    directives: list[Directive]
    settings: dict[str, Directive]

    @functools.cached_property
    def lines(self) -> list[str]:
        """Blank above the section, so that it keeps its line numbers."""
        return [""] * (self.first_line - 1) + self.own_lines

    @property
    def has_expectations(self) -> bool:
        return any(directive.name not in ("pipeline", "target") for directive in self.directives)

    @property
    def pipeline(self) -> Pipeline:
        directive = self.settings.get("pipeline")
        try:
            return Pipeline(directive.argument if directive else "")
        except Error as error:
            raise UsageError(error.message, directive.location if directive else None) from None

    @property
    def target(self) -> Target | None:
        directive = self.settings.get("target")
        try:
            return get_target(directive.argument) if directive else None
        except Error as error:
            raise UsageError(error.message, directive.location if directive else None) from None

    def run(self) -> None:
        """Parse, verify, run the pipeline, and hold the outcome to the expectations."""
        __tracebackhide__ = True
        for directive in self.directives:
            known = [*_EXPECTATIONS, "pipeline", "target"]
            if directive.kind not in known:
                raise directive.fail(f"unknown directive {directive.name!r}{suggestion(directive.name, known)}")
        pipeline, target = self.pipeline, self.target
        try:
            module = parse_module("\n".join(self.lines), self.file)
            verify(module, target)
            pipeline.run(module, target, verify_each=True)
        except Error as error:
            self._match_errors(error.diagnostics)
            for directive in self._named(*CHECKS, "expected-output"):
                raise directive.fail("there is no output to check, as the kernel is refused") from None
        else:
            self._match_errors([])
            self._match_output(module)

    def _named(self, *names: str) -> list[Directive]:
        return [directive for directive in self.directives if directive.kind in names]

    def _match_errors(self, found: list[Diagnostic]) -> None:
        __tracebackhide__ = True
        problems = []
        for directive in self._named("expected-error"):
            line = self._line_of(directive)
            for diagnostic in found:
                where = diagnostic.location
                # An error about the whole run, such as a pass that fails, has no line of this file.
                placed = where is None or where.file != self.file or where.line == line
                if placed and directive.argument in diagnostic.message:
                    found = [other for other in found if other is not diagnostic]
                    break
            else:
                problems.append(str(directive.fail(f"no error on line {line} says {directive.argument!r}")))
        problems += [str(Diagnostic(f"unexpected error: {extra.message}", extra.location)) for extra in found]
        if problems:
            raise AssertionError("\n".join(problems)) from None

    def _line_of(self, directive: Directive) -> int:
        """Unless told, a comment on a line of its own speaks of the next line of code."""
        line = directive.location.line
        if directive.place not in (None, "above", "below"):
            return line + int(directive.place or 0)
        step = -1 if directive.place == "above" else 1
        line += step if directive.place else 0
        while 0 < line <= len(self.lines) and self.lines[line - 1].strip()[:2] in ("", "//"):
            line += step
        return line

    def _match_output(self, module: Module) -> None:
        __tracebackhide__ = True
        _assert_same_module(module, parse_module(str(module)))
        checks = self._named(*CHECKS)
        if failure := match_lines([(check.name, check.argument) for check in checks], str(module)):
            raise checks[failure[0]].fail(f"{failure[1]}; the output is\n{module}")
        for directive in self._named("expected-output"):
            start = directive.location.line
            expected = [""] * start
            for line in self.lines[start:]:
                if not line.lstrip().startswith("//"):
                    break
                expected.append(line.replace("//", "  ", 1))
            try:
                _assert_same_module(module, parse_module("\n".join(expected), self.file))
            except AssertionError as error:
                raise directive.fail(str(error)) from None


def _assert_same_module(actual: Module, expected: Module) -> None:
    __tracebackhide__ = True
    if len(list(actual)) != len(list(expected)):
        raise AssertionError(f"expected {expected!r}, got {actual!r}")
    for routine, model in zip(actual, expected, strict=True):
        assert_same_ir(routine, model)


def _directives(lines: list[str], first_line: int, file: str) -> Iterator[Directive]:
    for number, line in enumerate(lines, first_line):
        if "//" in line and (match := _DIRECTIVE.fullmatch(line)):
            argument = (match["plain"] or match["braced"] or match["other"] or "").strip()
            location = Location(file, number, match.start("name") + 1, line)
            yield Directive(match["name"], argument, location, match["place"])


def sections_of(text: str, file: str) -> list[Section]:
    """The parts between `// -----` lines. A pipeline or a target holds until another is given."""
    lines = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
    cuts = [number for number, line in enumerate(lines) if "-----" in line and _SEPARATOR.fullmatch(line)]
    sections: list[Section] = []
    settings: dict[str, Directive] = {}
    for start, end in zip([0, *[cut + 1 for cut in cuts]], [*cuts, len(lines)], strict=True):
        directives = list(_directives(lines[start:end], start + 1, file))
        settings = settings | {d.name: d for d in directives if d.name in ("pipeline", "target")}
        sections.append(Section(file, start + 1, lines[start:end], directives, settings))
    return sections


def check_file(path: str | os.PathLike[str]) -> None:
    """Run a `.pyir` test file, as the pytest plugin does."""
    __tracebackhide__ = True
    for section in sections_of(read_text(path), os.fspath(path)):
        section.run()

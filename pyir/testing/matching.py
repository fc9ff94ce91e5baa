"""The `CHECK` lines of a test file: a small dialect of LLVM's FileCheck that works a line at a time."""

from __future__ import annotations

import re
from collections.abc import Sequence

CHECKS = ("CHECK", "CHECK-NEXT", "CHECK-NOT", "CHECK-COUNT-n")
BAD_REGEX = (re.error, OverflowError, RecursionError)
_PIECE = re.compile(r"\{\{(?P<regex>.*?)\}\}(?!\})|\[\[(?P<name>[A-Za-z_]\w*)(?::(?P<capture>.*?))?\]\](?!\])")


class _Mismatch(Exception):
    pass


def _literal(text: str) -> str:
    return r"\s+".join(map(re.escape, re.split(r"\s+", text)))


def _compiled(pattern: str, captured: dict[str, str]) -> re.Pattern[str]:
    if not pattern:
        raise _Mismatch("the pattern is empty")
    parts, end, defined = [], 0, set()
    for piece in _PIECE.finditer(pattern):
        parts.append(_literal(pattern[end : piece.start()]))
        name, end = piece["name"], piece.end()
        if name is None:
            parts.append(f"(?:{piece['regex']})")
        elif piece["capture"] is not None:
            defined.add(name)
            parts.append(f"(?P<{name}>{piece['capture']})")
        elif name in defined or name in captured:
            parts.append((f"(?P={name})" if name in defined else re.escape(captured[name])) + r"(?!\w)")
        else:
            raise _Mismatch(f"no earlier line captures {name}")
    try:
        return re.compile("".join([*parts, _literal(pattern[end:])]))
    except BAD_REGEX as error:
        raise _Mismatch(f"bad regular expression: {error}") from None


def match_lines(checks: Sequence[tuple[str, str]], text: str) -> tuple[int, str] | None:
    """Match (directive, pattern) pairs in order. Gives the index of the first that fails, and why."""
    lines, position = text.splitlines(), 0
    captured: dict[str, str] = {}
    forbidden: list[tuple[int, re.Pattern[str]]] = []

    def intruder(end: int) -> tuple[int, str] | None:
        found = ((index, line) for index, regex in forbidden for line in lines[position:end] if regex.search(line))
        return next(((index, f"found {line.strip()!r}") for index, line in found), None)

    for index, (kind, pattern) in enumerate(checks):
        try:
            regex = _compiled(pattern, captured)
        except _Mismatch as error:
            return index, str(error)
        if kind == "CHECK-NOT":
            forbidden.append((index, regex))
            continue
        count = kind.removeprefix("CHECK-COUNT-")
        if count.isdigit() and not count.strip("0"):
            return index, "the count must be 1 or more; CHECK-NOT forbids a line"
        for _ in range(int(min(float(count), len(lines) + 1)) if count.isdigit() else 1):
            candidates = lines[position : position + 1] if kind == "CHECK-NEXT" else lines[position:]
            found = next(((at, m) for at, line in enumerate(candidates, position) if (m := regex.search(line))), None)
            if found is None:
                return index, "the next line does not match" if kind == "CHECK-NEXT" else "no further line matches"
            if failure := intruder(found[0]):
                return failure
            forbidden.clear()
            position = found[0] + 1
            captured.update(found[1].groupdict(""))
    return intruder(len(lines))

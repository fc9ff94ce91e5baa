"""Where in the user's source an op came from."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import threading
from typing import cast

import attrs

_LIBRARY = (
    os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep,
    "<attrs generated",
    os.path.dirname(attrs.evolve.__code__.co_filename) + os.sep,  # its converters and validators call pyir's
    os.path.join(os.path.dirname(os.__file__), "contextlib.py"),
    functools.__file__,
    "<frozen ",
)
_THREAD_POOL = os.path.join(os.path.dirname(os.__file__), "concurrent", "futures", "thread.py")
_QUOTE_WIDTH = 160


@attrs.frozen(weakref_slot=False)
class Location:
    """A file and line. Parsed text also knows the column and carries the line itself."""

    file: str
    line: int
    column: int = 0
    text: str | None = attrs.field(default=None, eq=False, repr=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.column else f"{self.file}:{self.line}"

    def quote(self) -> str:
        """The source line with a caret under it; empty when the source is gone."""
        text = self.text
        if text is None:
            # Locations can come from a text file, so only Python source is ever opened.
            is_source = self.file.endswith(".py") and os.path.isfile(self.file)
            text = linecache.getline(self.file, self.line) if is_source or self.file[:1] == "<" else ""
        shown = "".join(c if c.isprintable() else " " for c in text).rstrip()
        indent = len(shown) - len(shown.lstrip())
        if indent == len(shown):
            return ""
        caret = max(self.column - 1, indent)
        start = max(indent, caret - _QUOTE_WIDTH // 2)
        return f"    {shown[start : start + _QUOTE_WIDTH]}\n    {' ' * (caret - start)}^"


def is_users(file: str) -> bool:
    """Whether code in `file` is not pyir's own."""
    return not file.startswith(_LIBRARY)


def is_pyirs(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("pyir.")


def raised_at(error: BaseException) -> Location | None:
    """The innermost line of an exception's traceback that is the user's, or failing that a library's."""
    import sysconfig
    import traceback

    installed = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib"))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    for frame in reversed([frame for frame in frames if not frame.filename.startswith(installed)] or frames):
        return Location(frame.filename, frame.lineno or 1, 0 if frame.colno is None else frame.colno + 1)
    return None


_interned: dict[tuple[str, int], Location] = {}
_thread = threading.local()


def work_for(location: Location) -> None:
    """This thread of a pool has no line of the user's on its stack, and answers with that one."""
    _thread.location = location


def caller_location() -> Location:
    """The innermost line on the stack that is not pyir's own."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_LIBRARY) and frame.f_back is not None:
        frame = frame.f_back
    if frame.f_code.co_filename == _THREAD_POOL and (delegated := getattr(_thread, "location", None)):
        return cast(Location, delegated)
    key = (frame.f_code.co_filename, frame.f_lineno)
    location = _interned.get(key)
    if location is None:
        location = _interned[key] = Location(*key)
    return location

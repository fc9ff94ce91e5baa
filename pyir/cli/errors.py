"""How the command reports a mistake: file, line and caret, as a compiler does."""

from __future__ import annotations

import os
import sys
import traceback

import typer

from pyir.ir import Error, Location

# An error with no place of its own points at pyir's caller, which here is the command-line library.
_CALLERS = (os.path.dirname(typer.__file__) + os.sep, "<frozen ")


def wants_traceback() -> bool:
    return os.environ.get("PYIR_TRACEBACK", "0") not in ("", "0")


def say(level: str, message: str, location: Location | None = None) -> None:
    if location is not None and location.file.startswith(_CALLERS):
        location = None
    label = typer.style(f"{level}:", fg="red" if level == "error" else "yellow", bold=True)
    text = f"{location or 'pyir'}: {label} {message}\n{location.quote() if location else ''}"
    typer.echo(text.rstrip(), err=True)


def report(error: Error) -> None:
    if wants_traceback():
        traceback.print_exception(error)
    for diagnostic in error.diagnostics:
        say("error", diagnostic.message, diagnostic.location)
    for note in getattr(error, "__notes__", ()):
        print(f"note: {note}", file=sys.stderr)

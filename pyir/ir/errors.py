"""Every error a user can cause."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from pyir.ir.location import Location, caller_location


@attrs.frozen
class Diagnostic:
    """One finding and the place it points at."""

    message: str
    location: Location | None = None

    def __str__(self) -> str:
        if self.location is None:
            return self.message
        return f"{self.location}: {self.message}\n{self.location.quote()}".rstrip()


class Error(Exception):
    """The base of pyir's errors. Without a location it points at the user's call."""

    reproducer: str | None = None
    """If a pipeline kept one: the failing pass and the IR that it was given, as text that `pyir opt` runs."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location: Location | None = location or caller_location()

    def __str__(self) -> str:
        return str(Diagnostic(self.message, self.location))

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses have their own constructors, and errors must cross process pools.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class UsageError(Error, ValueError):
    """A call was given a value that it cannot take."""


class UnknownNameError(UsageError, AttributeError):
    """No op, pass, option, attribute or target has this name."""


class SymbolicValueError(UsageError, TypeError):
    """A run-time value was used where Python needs to know it now."""


class DeduceError(UsageError):
    """An op's operands or attributes do not fit it. Raised by deduce-type functions."""


class RegistrationError(UsageError):
    """An op, pass or rule is defined wrongly."""


class ParseError(UsageError):
    """The text is not valid pyir."""


class VerifyError(UsageError):
    """The kernel is invalid; `diagnostics` holds every finding."""

    _SHOWN = 20

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics[0].message, diagnostics[0].location)
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        lines = [str(diagnostic) for diagnostic in self.diagnostics[: self._SHOWN]]
        if len(self.diagnostics) > self._SHOWN:
            lines.append(f"... and {len(self.diagnostics) - self._SHOWN} more")
        return "\n".join(lines)


class PassError(Error):
    """A pass, rule or expansion failed, looped or broke the IR."""


class CompileError(Error):
    """The kernel cannot be turned into machine code."""


class LaunchError(UsageError):
    """The grid or the arguments do not fit the kernel."""


class DeviceError(Error):
    """The GPU driver is missing or refused a call."""


class SimulationError(Error):
    """The simulator found a fault, in thread `thread` of block `block`."""

    def __init__(
        self,
        message: str,
        location: Location | None = None,
        block: tuple[int, int, int] | None = None,
        thread: int | None = None,
    ) -> None:
        where = "" if block is None else f" (block {block}, thread {thread})"
        super().__init__(message + where, location)
        self.block = block
        self.thread = thread


class SpillWarning(UserWarning):
    """The compiled kernel keeps registers in scratch memory."""


def suggestion(name: object, choices: Iterable[str]) -> str:
    """The tail of a message: the nearest right name, and all of them when they are few."""
    known = sorted(choices)
    folded = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name)[:100].lower(), folded, n=1, cutoff=0.5)
    hint = f"; did you mean {folded[nearest[0]]!r}?" if nearest else ""
    if not known:
        return "; there are none"
    return f"{hint} (choices: {', '.join(known)})" if len(known) <= 24 else hint


def unknown_name(kind: str, name: object, choices: Iterable[str], location: Location | None = None) -> UnknownNameError:
    return UnknownNameError(f"unknown {kind} {name!r}{suggestion(name, choices)}", location)

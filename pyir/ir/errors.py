"""Every error a user can cause."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from pyir.ir.foreign_names import libraries_with
from pyir.ir.location import Location, caller_location

_SHOWN = 20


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

    def _findings(self) -> list[Diagnostic]:
        return [Diagnostic(self.message, self.location)]

    @functools.cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """Every finding that the error stands for. The parser and the verifier may have several."""
        return self._findings()

    def __str__(self) -> str:
        findings = self._findings()
        more = [f"... and {len(findings) - _SHOWN} more"] * (len(findings) > _SHOWN)
        return "\n".join([*map(str, findings[:_SHOWN]), *more])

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

    def __init__(self, message: str, location: Location | None = None, others: Sequence[Diagnostic] = ()) -> None:
        super().__init__(message, location)
        self._others = list(others)

    def _findings(self) -> list[Diagnostic]:
        return [*super()._findings(), *self._others]


class VerifyError(UsageError):
    """The kernel is invalid."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics[0].message, diagnostics[0].location)
        self.diagnostics = list(diagnostics)

    def _findings(self) -> list[Diagnostic]:
        return self.diagnostics


class PassError(Error):
    """A pass, rule or expansion failed, looped or broke the IR."""


class UndeclaredEffectError(PassError):
    """An expansion does more than its op declared."""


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


_CHOICES_SHOWN = 24


def _folded(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())


def _common_start(given: str, right: str) -> int:
    shorter = min(len(given), len(right))
    return next((at for at in range(shorter) if given[at] != right[at]), shorter)


def _begins_alike(given: str, right: str) -> bool:
    """As an option does that is shortened, written out or half remembered: epsilon for eps."""
    first_word = min(len(name.partition("_")[0]) for name in (given, right))
    return _common_start(given, right) >= max(first_word, 3)


def _within(edits: int, given: str, right: str) -> bool:
    """Whether that many letters changed, dropped, added or swapped turn one into the other."""
    if given == right or edits == 0 or abs(len(given) - len(right)) > edits:
        return given == right
    same = _common_start(given, right)
    given, right = given[same:], right[same:]
    rests = [(given[1:], right[1:]), (given[1:], right), (given, right[1:]), (given[1::-1] + given[2:], right)]
    return any(_within(edits - 1, *rest) for rest in rests)


def _is_another_word(given: str, right: str) -> bool:
    """In a short word a letter carries meaning: sin is no slip for min, nor fmod for mod, nor load_i16 for load_f16."""
    if sorted(given) == sorted(right):
        return False
    return len(given) == len(right) <= 3 or (given[:1] != right[:1] and min(len(given), len(right)) <= 4)


def _slips(given: str, right: str) -> int | None:
    """The number of typing mistakes that turn `right` into `given`; None if it is not plausible that they did."""
    words = [re.split("[-_.]", name.lower()) for name in (given, right)]
    if len(words[0]) == len(words[1]) and any(map(_is_another_word, *words)):
        return None
    if _within(1, _folded(given), _folded(right)):
        return 1
    is_long = len(_folded(given.rpartition(".")[2])) >= 9
    same_numbers = re.findall("[0-9]+", given) == re.findall("[0-9]+", right)
    return 2 if is_long and same_numbers and _within(2, _folded(given), _folded(right)) else None


def is_slip(given: str, right: str) -> bool:
    """Whether `given` is plausibly `right`, mistyped."""
    return _slips(given[:100], right) is not None


def _hint(name: str, known: Sequence[str], elsewhere: Callable[[str], Sequence[str]] | None) -> str:
    stem = name.rpartition(".")[2]
    meant = [right for right in known if _folded(right) == _folded(name)]
    meant += [right for right in known if right.rpartition(".")[2] == stem]  # in another dialect
    if not meant and elsewhere is not None and (libraries := elsewhere(stem)):
        return f"; it is known from {' and '.join(libraries[:2])}, but is missing here"
    near = {right: slips for right in known if (slips := _slips(name, right))}
    meant += sorted(near, key=lambda right: (near[right], -_common_start(name, right)))
    alike = [right for right in known if _begins_alike(name, right)]
    if elsewhere is None and len(known) <= _CHOICES_SHOWN and len(alike) == 1:
        meant += alike
    return f"; did you mean {meant[0]!r}?" if meant else ""


def suggestion(name: object, choices: Iterable[str], *, elsewhere: Callable[[str], Sequence[str]] | None = None) -> str:
    """The tail of a message: the right name if this is plausibly a typo, and all of them when they are few.

    `elsewhere` gives the libraries that have a name. Such a name is called missing, however near another one is.
    """
    known = sorted(choices)
    if not known:
        return "; there are none"
    hint = _hint(str(name)[:100], known, elsewhere)
    return f"{hint} (choices: {', '.join(known)})" if len(known) <= _CHOICES_SHOWN else hint


def unknown_name(kind: str, name: object, choices: Iterable[str], location: Location | None = None) -> UnknownNameError:
    return UnknownNameError(f"unknown {kind} {name!r}{suggestion(name, choices)}", location)


def unknown_operation(kind: str, name: object, choices: Iterable[str]) -> UnknownNameError:
    """`unknown_name` for an op, a function or a method, which a user may know from another library."""
    return UnknownNameError(f"unknown {kind} {name!r}{suggestion(name, choices, elsewhere=libraries_with)}")

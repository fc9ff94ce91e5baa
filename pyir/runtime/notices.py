"""Warnings that a launch gives, at the user's line."""

from __future__ import annotations

import warnings
from typing import Any

from pyir.ir.location import Location, caller_location

_shown: dict[str, dict[Any, Any]] = {}  # for each file, the record by which Python shows a warning once a line


class GradientWarning(UserWarning):
    """A tensor that requires a gradient went into a kernel, which autograd cannot follow."""


def warn(category: type[Warning], message: str, where: Location | None = None) -> None:
    where = where or caller_location()
    warnings.warn_explicit(message, category, where.file, where.line, registry=_shown.setdefault(where.file, {}))

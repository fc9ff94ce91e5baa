"""The hints that rocke's calls take."""

from __future__ import annotations

import enum

from pyir.ir.errors import unknown_name

CACHE_ALL, CACHE_GLOBAL, CACHE_STREAM, NON_TEMPORAL = range(4)
_FENCES = ("compiler", "workgroup", "none")


class TemporalHint(enum.Enum):
    """Whether what an access touches is worth keeping in a cache."""

    DEFAULT = "default"
    STREAMING = "streaming"


def is_streaming(hint: TemporalHint) -> bool:
    if not isinstance(hint, TemporalHint):
        raise unknown_name("temporal_hint", hint, map(str, TemporalHint))
    return hint is TemporalHint.STREAMING


def check_fence(fence: str | None) -> None:
    """Every barrier has the strongest of these."""
    if fence is not None and fence not in _FENCES:
        raise unknown_name("fence", fence, _FENCES)

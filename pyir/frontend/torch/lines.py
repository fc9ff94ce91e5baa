"""The user's line: the innermost one that is neither torch's nor pyir's."""

from __future__ import annotations

import functools
import os
import re
import traceback
from collections.abc import Iterable

import torch

from pyir.ir.location import Location, is_users

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep


def _first_of_the_users(frames: Iterable[tuple[str, int]]) -> Location | None:
    users = (Location(file, line) for file, line in frames if is_users(file) and not file.startswith(_TORCH))
    return next(users, None)


@functools.lru_cache(maxsize=1 << 10)
def _in_stack(stack: str) -> Location | None:
    return _first_of_the_users((file, int(line)) for file, line in reversed(_FRAME.findall(stack)))


def location_of(node: torch.fx.Node) -> Location | None:
    return _in_stack(node.stack_trace or "")


def users_call() -> Location | None:
    """That of the call which is being compiled. It stands for ops in a model that is all torch's."""
    return _first_of_the_users((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))


def argument_name(node: torch.fx.Node) -> str:
    """What the user calls an argument of a graph from Dynamo."""
    source = node.meta["grapharg"].source if "grapharg" in node.meta else None
    return str(getattr(source, "local_name", node.name))

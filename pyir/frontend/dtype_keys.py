"""Finds what a dtype is about to meet by hash or by identity, as in `x.dtype in {torch.float16}`.

A pyir type equals NumPy's and torch's dtypes, but it is none of them and cannot hash as all of them. It never hears of
such a test, so the code that reads `.dtype` is searched for one.
"""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import itertools
import types
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import attrs

from pyir.ir import ScalarType, UsageError

_VARIABLES = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("EXTENDED_ARG", "PUSH_NULL")
Path = tuple[str, ...]


@attrs.frozen
class _Term:
    """An instruction, or a run of them that reads a `path` such as `torch.float16`."""

    name: str = ""
    argument: object = None
    path: Path = ()


def as_key(given: Any, keys: Collection[object]) -> Any:
    """For a pyir type that is not itself among `keys`, the one that it equals, if any. Else what is given."""
    if not isinstance(given, ScalarType) or any(key is given for key in keys):
        return given
    return next((key for key in keys if not isinstance(key, str) and given == key), given)


def keyed_for(frame: types.FrameType, type: ScalarType) -> Any:
    """What to give a frame that reads `.dtype` just now. A variable may have other uses, so it must get `type`."""
    paths, is_kept = _paths_by_offset(frame.f_code).get(frame.f_lasti, ((), False))
    key = as_key(type, [key for path in paths for key in _keys_of(_found_at(path, frame))])
    if is_kept and key is not type:
        raise UsageError(
            f"this dtype is a pyir type: {type} equals {key!r}, but `is`, a set and a dict take it for another; "
            "test it with ==, or with `in` a tuple"
        )
    return key


def _keys_of(found: object) -> Iterable[object]:
    return found if isinstance(found, set | frozenset | dict) else [found]


def _found_at(path: Path, frame: types.FrameType) -> object:
    """It runs none of the user's code, so a property leads nowhere."""
    found = collections.ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins).get(path[0])
    for attribute in path[1:]:
        found = inspect.getattr_static(found, attribute, None)
    return found


@functools.lru_cache(maxsize=1024)
def _paths_by_offset(code: types.CodeType) -> dict[int, tuple[Sequence[Path], bool]]:
    """For each load of `.dtype`, the paths to the keys that it meets, and whether it is first kept in a variable."""
    terms, places = _terms_of(code)
    found: dict[int, tuple[Sequence[Path], bool]] = {}
    for offsets, place in places:
        following = terms[place + 1]
        is_kept = following.name == "STORE_FAST"
        uses = [at for at, term in enumerate(terms) if term.path == (following.argument,)] if is_kept else [place]
        if paths := [path for at in uses for path in _keys_beside(terms, at)]:
            found.update(dict.fromkeys(offsets, (paths, is_kept)))
    return found


def _terms_of(code: types.CodeType) -> tuple[list[_Term], list[tuple[range, int]]]:
    """Also, for each load of `.dtype`, the offsets that it takes up and the place of its term."""
    terms, places = [_Term()], []
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    for step, following in itertools.pairwise(steps):
        if step.opname in _VARIABLES:
            terms.append(_Term(path=(step.argval,)))
        elif step.opname == "LOAD_FAST_LOAD_FAST":
            terms += [_Term(path=(name,)) for name in step.argval]
        elif step.opname in _ATTRIBUTES:
            terms[-1] = _Term(path=(*(terms[-1].path or ("",)), step.argval))
            if step.argval == "dtype" and following.opname not in _ATTRIBUTES:
                places.append((range(step.offset, following.offset), len(terms) - 1))
        else:
            terms.append(_Term(step.opname, step.argval))
    return [*terms, _Term()], places


def _keys_beside(terms: list[_Term], place: int) -> Iterator[Path]:
    before, end = terms[place - 1].path, place + 1
    if before[-1:] == ("get",):
        yield before[:-1]
    if before and terms[end].name in ("IS_OP", "BINARY_SUBSCR"):
        yield before
    while terms[end].path:
        end += 1
    paths = [term.path for term in terms[place + 1 : end]]
    is_a_set = terms[end] == _Term("BUILD_SET", len(paths))
    if (is_a_set or len(paths) == 1) and terms[end + is_a_set].name in ("IS_OP", "CONTAINS_OP"):
        yield from paths

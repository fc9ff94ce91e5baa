"""What the code that reads `.dtype` does with it next, as in `x.dtype in {torch.float16}`.

A pyir type equals NumPy's and torch's dtypes, but it is none of them and cannot hash as all of them. It never hears of
such a test, so the bytecode is searched for one.
"""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import itertools
import types
from collections.abc import Iterable, Iterator, Sequence

import attrs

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


@attrs.frozen
class Use:
    """The `attribute` that is asked for, and the `constant` that the dtype or else that attribute is tested against.

    `paths` lead to what it meets by hash or by identity; with `is_kept`, after it has been put in a variable.
    """

    attribute: str | None = None
    constant: object = None
    paths: Sequence[Path] = ()
    is_kept: bool = False

    def keys(self, frame: types.FrameType) -> list[object]:
        return [key for path in self.paths for key in _keys_of(_found_at(path, frame))]


def use_in(frame: types.FrameType) -> Use:
    """Of the dtype that the frame reads just now."""
    return _uses_by_offset(frame.f_code).get(frame.f_lasti, Use())


def _keys_of(found: object) -> Iterable[object]:
    return found if isinstance(found, set | frozenset | dict) else [found]


def _found_at(path: Path, frame: types.FrameType) -> object:
    """It runs none of the user's code, so a property leads nowhere."""
    found = collections.ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins).get(path[0])
    for attribute in path[1:]:
        found = inspect.getattr_static(found, attribute, None)
    return found


@functools.lru_cache(maxsize=1024)
def _uses_by_offset(code: types.CodeType) -> dict[int, Use]:
    terms, reads = _terms_of(code)
    return {offset: _use_at(terms, place, attribute) for offsets, place, attribute in reads for offset in offsets}


def _use_at(terms: list[_Term], place: int, attribute: str | None) -> Use:
    following = terms[place + 1]
    is_tested = following.name == "LOAD_CONST" and terms[place + 2].name in ("COMPARE_OP", "CONTAINS_OP")
    constant = following.argument if is_tested and terms[place].path[-1] == (attribute or "dtype") else None
    if attribute is not None:
        return Use(attribute, constant)
    is_kept = following.name == "STORE_FAST"
    places = [at for at, term in enumerate(terms) if term.path == (following.argument,)] if is_kept else [place]
    return Use(None, constant, [path for at in places for path in _keys_beside(terms, at)], is_kept)


def _terms_of(code: types.CodeType) -> tuple[list[_Term], list[tuple[range, int, str | None]]]:
    """Also, for each load of `.dtype`, the offsets that it takes up, the place of its term and the next attribute."""
    terms, reads = [_Term()], []
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    for step, following in itertools.pairwise(steps):
        if step.opname in _VARIABLES:
            terms.append(_Term(path=(step.argval,)))
        elif step.opname == "LOAD_FAST_LOAD_FAST":
            terms += [_Term(path=(name,)) for name in step.argval]
        elif step.opname in _ATTRIBUTES:
            terms[-1] = _Term(path=(*(terms[-1].path or ("",)), step.argval))
            if step.argval == "dtype":
                attribute = following.argval if following.opname in _ATTRIBUTES else None
                reads.append((range(step.offset, following.offset), len(terms) - 1, attribute))
        else:
            terms.append(_Term(step.opname, step.argval))
    return [*terms, _Term()], reads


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

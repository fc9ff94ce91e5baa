"""What the code that reads `.dtype` does with it next, as in `x.dtype in {torch.float16}`.

A pyir type equals NumPy's and torch's dtypes, but it is none of them and cannot hash as all of them. It never hears of
such a test, so the bytecode is searched for one.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import inspect
import itertools
import re
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from pyir.frontend.arrays import is_array

_ACCESS = re.compile("(LOAD|STORE)_(?:FAST|DEREF|GLOBAL)")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "KW_NAMES")
_ITEMS_OF_AN_ENTRY = {"BUILD_SET": 1, "BUILD_MAP": 2}
_FORMATS = ("FORMAT_VALUE", "FORMAT_SIMPLE", "CONVERT_VALUE")
Path = tuple[str, ...]


@attrs.frozen
class _Term:
    """An instruction, or a run of them that reads a `path` such as `torch.float16`."""

    name: str = ""
    argument: object = None
    path: Path = ()

    @property
    def is_plain(self) -> bool:
        return bool(self.path and self.path[0]) or self.name == "LOAD_CONST"


@attrs.frozen
class Use:
    """The `attribute` that is asked for, and the `constant` that the dtype or else that attribute is tested against.

    `paths` lead to what it meets by hash or by identity. If it is put in a variable, that has `later` attributes read.
    `call` leads to a function that it is passed to, and to the other arguments. Formatting counts as `str`.
    """

    attribute: str | None = None
    constant: object = None
    paths: Sequence[Path] = ()
    later: Sequence[str] = ()
    call: Sequence[Path] = ()

    def keys(self, frame: types.FrameType) -> list[object]:
        return _keys_at(self.paths, _scope_of(frame)) if self.paths else []

    def called(self, frame: types.FrameType) -> list[object]:
        """The function and its other arguments, each None if it is not known."""
        return [_found_at(path, _scope_of(frame)) for path in self.call] or [None]


def use_in(frame: types.FrameType) -> Use:
    """Of the dtype that the frame reads just now."""
    return _uses_by_offset(frame.f_code).get(frame.f_lasti, Use())


def keys_in(helper: types.FunctionType) -> list[object]:
    """What its parameters meet by hash or by identity."""
    code, closure = helper.__code__, {}
    for name, cell in zip(code.co_freevars, helper.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is empty
            closure[name] = cell.cell_contents
    paths = _keys_beside_variables(_terms_of(code)[0], code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return _keys_at(paths, collections.ChainMap(closure, helper.__globals__))


def at_hand(frame: types.FrameType) -> list[object]:
    """The constants of the frame's code and all that it names, with the items of those that are containers."""
    terms, scope = _terms_of(frame.f_code)[0], _scope_of(frame)
    found = [term.argument for term in terms if term.name == "LOAD_CONST"]
    found += [_found_at(term.path[:end], scope) for term in terms for end in range(1, len(term.path) + 1)]
    return [item for each in found for item in _items_of(each)]


def _items_of(found: Any) -> Iterable[object]:
    items: Iterable[object] = found if type(found) in (tuple, list, set, frozenset, dict) else [found]
    return items


def _scope_of(frame: types.FrameType) -> Mapping[str, object]:
    return collections.ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins)


def _keys_at(paths: Iterable[Path], scope: Mapping[str, object]) -> list[object]:
    found = [_found_at(path, scope) for path in paths]
    return [key for each in found for key in (each if isinstance(each, set | frozenset | dict) else [each])]


def _found_at(path: Path, scope: Mapping[str, object]) -> object:
    """It runs none of the user's code, so a property leads nowhere."""
    found = scope.get(path[0]) if path else None
    for attribute in path[1:]:
        is_real = attribute == "dtype" and is_array(found)  # to pyir's own code no stand-in is an array
        found = getattr(found, attribute) if is_real else inspect.getattr_static(found, attribute, None)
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
    keys, later = list(_keys_beside(terms, place)), list[str]()
    for store in () if keys else _stores_after(terms, place):
        name, rest = terms[store].argument, itertools.takewhile(terms[store].__ne__, terms[store + 1 : -1])
        life = [terms[store], *rest, _Term()]
        keys += _keys_beside_variables(life, [name])
        keys += _keys_beside(terms, store) if terms[store - 1].name == "COPY" else ()  # a walrus
        later += [term.path[1] for term in life if term.path[1:] and term.path[0] == name]
    return Use(None, constant, keys, later, _call_around(terms, place))


def _stores_after(terms: list[_Term], place: int) -> list[int]:
    """Those of an assignment, to one name or several, that calls nothing and takes no branch."""
    first = place + 1
    while terms[first].is_plain or terms[first].name in ("SWAP", "COPY", "BINARY_SUBSCR", "BINARY_OP"):
        first += 1
    stores = list(itertools.takewhile(lambda at: terms[at].name == "STORE", itertools.count(first)))
    return stores if stores[1:] or all(term.name == "COPY" for term in terms[place + 1 : first]) else []


def _call_around(terms: list[_Term], place: int) -> list[Path]:
    """Only one whose arguments are all names or constants."""
    end = place + 1
    if terms[end].name in _FORMATS:
        return [("str",)]
    while terms[end].is_plain:
        end += 1
    count = terms[end].argument
    if terms[end].name not in ("CALL", "CALL_KW") or not isinstance(count, int):
        return []
    end -= terms[end].name == "CALL_KW"  # the keywords' names come last
    if not 0 < end - count <= place:
        return []
    others = [terms[at] for at in range(end - count - 1, end) if at != place]
    return [term.path for term in others] if all(term.is_plain for term in others) else []


@functools.lru_cache(maxsize=1024)
def _terms_of(code: types.CodeType) -> tuple[list[_Term], list[tuple[range, int, str | None]]]:
    """Also, for each load of `.dtype`, the offsets that it takes up, the place of its term and the next attribute."""
    terms, reads = [_Term()], []
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    for step, following in itertools.pairwise(steps):
        if accesses := _ACCESS.findall(step.opname):  # from Python 3.13 one instruction may make two
            names = step.argval if accesses[1:] else [step.argval]
            pairs = zip(accesses, names, strict=True)
            terms += [_Term(path=(name,)) if access == "LOAD" else _Term("STORE", name) for access, name in pairs]
        elif step.opname in _ATTRIBUTES:
            owner = terms.pop().path if terms[-1].path else ("",)
            terms.append(_Term(path=(*owner, step.argval)))
            if step.argval == "dtype":
                attribute = following.argval if following.opname in _ATTRIBUTES else None
                reads.append((range(step.offset, following.offset), len(terms) - 1, attribute))
        else:
            terms.append(_Term(step.opname, step.argval))
    return [*terms, _Term()], reads


def _keys_beside_variables(terms: list[_Term], names: Sequence[object]) -> list[Path]:
    places = [at for at, term in enumerate(terms) if len(term.path) == 1 and term.path[0] in names]
    return [path for at in places for path in _keys_beside(terms, at)]


def _operand_at(terms: list[_Term], last: int) -> list[Path]:
    """The path of the operand that ends there, or those in it if it is a set or a dict that is written out."""
    term = terms[last]
    count = _ITEMS_OF_AN_ENTRY.get(term.name, 0) * term.argument if isinstance(term.argument, int) else 0
    return [own.path for own in terms[max(last - count, 0) : last + 1] if own.path]


def _keys_beside(terms: list[_Term], place: int) -> Iterator[Path]:
    before, end = terms[place - 1].path, place + 1
    if before[-1:] == ("get",):
        yield from [before[:-1]] if before[0] else _operand_at(terms, place - 2)
    if terms[end].name in ("IS_OP", "BINARY_SUBSCR"):
        yield from _operand_at(terms, place - 1)
    while terms[end].is_plain:
        end += 1
    is_display = terms[end].name in _ITEMS_OF_AN_ENTRY
    if (is_display or end == place + 2) and terms[end + is_display].name in ("IS_OP", "CONTAINS_OP"):
        yield from _operand_at(terms, end + is_display - 1)

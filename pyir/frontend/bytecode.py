"""What a function's bytecode reads from outside itself. An instruction that is not listed here is not understood."""

from __future__ import annotations

import dis
import functools
import inspect
import types
from collections.abc import Hashable, Iterator, Sequence

import attrs

from pyir.ir.location import Location

# These work on the frame's own stack and variables, and on objects that have already been read.
_LOCAL = frozenset(
    """
    BEFORE_WITH POP_EXCEPT
    BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_STRING
    BUILD_TUPLE CALL CALL_FUNCTION_EX CALL_KW COMPARE_OP CONTAINS_OP CONVERT_VALUE COPY COPY_FREE_VARS DELETE_FAST
    DELETE_SUBSCR DICT_MERGE DICT_UPDATE END_FOR FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC FOR_ITER GET_ITER GET_LEN
    JUMP_BACKWARD JUMP_FORWARD JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP KW_NAMES LIST_APPEND LIST_EXTEND LIST_TO_TUPLE
    LOAD_CLOSURE LOAD_CONST LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST MAKE_CELL MAKE_FUNCTION
    MAP_ADD MATCH_SEQUENCE NOP POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE
    POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE
    POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_JUMP_IF_TRUE POP_TOP PRECALL
    PUSH_NULL RERAISE RESUME RETURN_CONST RETURN_GENERATOR RETURN_VALUE SET_ADD SET_FUNCTION_ATTRIBUTE SET_UPDATE
    STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST STORE_SLICE STORE_SUBSCR SWAP TO_BOOL UNARY_INVERT
    UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE YIELD_VALUE
    INTRINSIC_LIST_TO_TUPLE INTRINSIC_STOPITERATION_ERROR INTRINSIC_UNARY_POSITIVE
    """.split()  # noqa: SIM905
)
_CELL = ("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_LISTING_CLASSES = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "BUILD_TUPLE", "BINARY_OP")  # (A, m.B) or A | m.B
_JUMPS = frozenset(dis.opname[opcode] for opcode in dis.hasjrel)
_ENDS_A_RUN = _JUMPS | {"RETURN_VALUE", "RETURN_CONST", "RETURN_GENERATOR", "YIELD_VALUE", "RERAISE"}
_IN_WORDS = {
    "IMPORT_NAME": "imports {}",
    "IS_OP": "tests identity with 'is'",
    "LOAD_BUILD_CLASS": "defines a class",
    "MATCH_CLASS": "matches a class",
    "PUSH_EXC_INFO": "handles an exception",
    "STORE_ATTR": "assigns to the attribute {}",
    "STORE_DEREF": "assigns to {}",
    "STORE_GLOBAL": "assigns to {}",
}


@attrs.frozen
class Item:
    """A constant subscript."""

    key: Hashable


@attrs.frozen
class Read:
    """A global or a closure's variable, with the attributes and items that are at once taken of it: `cfg.gains[0]`."""

    name: str
    is_global: bool
    steps: tuple[str | Item, ...]
    is_identified: bool  # it is the right operand of `is`
    is_tested_for: bool  # it goes straight into a call of `isinstance`
    location: Location

    def __str__(self) -> str:
        return self.name + "".join(f".{x}" if isinstance(x, str) else f"[{x.key!r:.40}]" for x in self.steps)


@attrs.frozen
class Attribute:
    """One that is taken of a computed value."""

    name: str
    location: Location


@attrs.frozen
class Unknown:
    """An instruction that may do anything. `action` says what, as in 'it imports os'."""

    action: str
    location: Location


@attrs.frozen
class _Instruction:
    name: str
    argument: Hashable
    offset: int
    is_joined: bool  # another path may lead here
    location: Location


def defined_at(function: object) -> Location | None:
    plain = function.__func__ if type(function) is types.MethodType else function
    code = plain.__code__ if type(plain) is types.FunctionType else None
    return code and Location(code.co_filename, code.co_firstlineno)


def scan(code: types.CodeType) -> Sequence[Read | Attribute | Unknown]:
    """All that a call which returns may do, beyond computing, with the code nested in it."""
    return _cached_scan(code, code.co_filename)  # equal code may come from two files


@functools.lru_cache(maxsize=1024)
def _cached_scan(code: types.CodeType, file: str) -> Sequence[Read | Attribute | Unknown]:
    return tuple(_scan(code, frozenset(code.co_freevars)))


def _scan(code: types.CodeType, closure: frozenset[str]) -> Iterator[Read | Attribute | Unknown]:
    ahead = _returning_in_reverse(code)
    while ahead:
        step = ahead.pop()
        if step.name == "LOAD_GLOBAL" or (step.name == "LOAD_DEREF" and step.argument in closure):
            steps = tuple(_take_steps(ahead))
            is_identified = _take(ahead, "IS_OP") is not None
            user = next((x.offset for x in reversed(ahead) if x.is_joined or x.name not in _LISTING_CLASSES), None)
            is_global, is_tested_for = step.name == "LOAD_GLOBAL", user in _type_tests(code)
            yield Read(str(step.argument), is_global, steps, is_identified, is_tested_for, step.location)
        elif step.name in _ATTRIBUTE:
            yield Attribute(str(step.argument), step.location)
        elif isinstance(step.argument, types.CodeType) and step.name == "LOAD_CONST":
            yield from _scan(step.argument, closure.intersection(step.argument.co_freevars))
        elif step.name == "LOAD_CONST" and step.argument is None:
            _take(ahead, "IS_OP")
        elif step.name == "PUSH_EXC_INFO" and _take(ahead, "WITH_EXCEPT_START"):
            pass  # only an `__exit__` can end the exception, and a class that has one is a doubt
        elif step.name not in _LOCAL and (step.name not in _CELL or step.argument in closure):
            action = _IN_WORDS.get(step.name, f"has the instruction {step.name}")
            yield Unknown(action.format(step.argument), step.location)


def _returning_in_reverse(code: types.CodeType) -> list[_Instruction]:
    """The instructions but those that run straight into a `raise`, such as the making of its message."""
    kept: list[_Instruction] = []
    raises = False
    for step in reversed(list(_instructions(code))):
        raises = step.name == "RAISE_VARARGS" or (raises and step.name not in _ENDS_A_RUN)
        if not raises:
            kept.append(step)
    return kept


def _instructions(code: types.CodeType) -> Iterator[_Instruction]:
    line, is_joined = code.co_firstlineno, False
    for step in dis.get_instructions(code):
        line = (step.positions and step.positions.lineno) or line
        is_joined |= step.is_jump_target
        if step.opname != "EXTENDED_ARG":
            name = step.argrepr if step.opname == "CALL_INTRINSIC_1" else step.opname
            yield _Instruction(name, step.argval, step.offset, is_joined, Location(code.co_filename, line))
            is_joined = False


def _take(ahead: list[_Instruction], *names: str) -> _Instruction | None:
    """Remove the next instructions if they have these names and no other path joins them. Gives the first."""
    coming = ahead[: -len(names) - 1 : -1]
    if tuple(step.name for step in coming if not step.is_joined) != names:
        return None
    del ahead[-len(names) :]
    return coming[0]


def _take_steps(ahead: list[_Instruction]) -> Iterator[str | Item]:
    while True:
        if step := _take(ahead, "LOAD_ATTR") or _take(ahead, "LOAD_METHOD"):
            yield str(step.argument)
        elif step := _take(ahead, "LOAD_CONST", "BINARY_SUBSCR"):
            yield Item(step.argument)
        else:
            return


@functools.lru_cache(maxsize=1024)
def only_forwards(code: types.CodeType) -> bool:
    """Whether it takes `*args, **named`, and all that it does with them is one `other(*args, **named)`."""
    starred = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    if code.co_argcount or code.co_kwonlyargcount or (code.co_flags & starred) != starred or code.co_cellvars:
        return False
    args, named = code.co_varnames[:2]
    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    uses = [i for i, (_, used) in enumerate(steps) if {args, named} & set(used if type(used) is tuple else [used])]
    forwarding = [("LOAD_FAST", args), ("BUILD_MAP", 0), ("LOAD_FAST", named), ("DICT_MERGE", 1)]
    return len(uses) == 2 and steps[uses[0] : uses[0] + 4] == forwarding


def is_testing_a_type(frame: types.FrameType) -> bool:
    """Whether the frame itself asks for a class just now, and not some compiled function that it has called."""
    return frame.f_code.co_name == "__instancecheck__" or frame.f_lasti in _type_tests(frame.f_code)


@functools.lru_cache(maxsize=1024)
def _type_tests(code: types.CodeType) -> frozenset[int]:
    """The offsets of class patterns, of `.__class__`, and of calls of `isinstance`."""
    steps = list(dis.get_instructions(code))
    tests = [step for step in steps if step.opname == "MATCH_CLASS" or step.argval == "__class__"]
    return frozenset(step.offset for step in tests) | _calls_of(code, "isinstance")


def is_probing(frame: types.FrameType) -> bool:
    """Whether the frame calls `hasattr` or `getattr` just now."""
    return frame.f_lasti in _calls_of(frame.f_code, "hasattr", "getattr")


@functools.lru_cache(maxsize=1024)
def _calls_of(code: types.CodeType, *names: str) -> frozenset[int]:
    """The offsets at which globals of these names are called."""
    steps = list(dis.get_instructions(code))
    loads = [
        at for at, step in enumerate(steps) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in names
    ]
    return frozenset(step.offset for at in loads for step in _call_of(steps[at:]))


def is_calling(frame: types.FrameType, attribute: str) -> bool:
    """Whether the frame reads this attribute just now in order to call it, as in `x.size(0)`."""
    return _method_loads(frame.f_code).get(frame.f_lasti) == attribute


@functools.lru_cache(maxsize=1024)
def _method_loads(code: types.CodeType) -> dict[int, str]:
    """By offset. From Python 3.12 on, such a load is a LOAD_ATTR that leaves one more item on the stack."""
    loads = [step for step in dis.get_instructions(code) if step.opname in ("LOAD_METHOD", "LOAD_ATTR")]
    return {step.offset: step.argval for step in loads if dis.stack_effect(step.opcode, step.arg)}


def _call_of(steps: Sequence[dis.Instruction]) -> list[dis.Instruction]:
    """The instructions that call what the first one loads: those after which only the result is on the stack."""
    depth, resumes_at = 0, 0
    for place, step in enumerate(steps):
        if step.offset < resumes_at:
            continue
        jumps = step.opname in ("JUMP_FORWARD", "FOR_ITER")  # any one path through the arguments will do
        resumes_at = step.argval if jumps else 0
        depth += dis.stack_effect(step.opcode, step.arg, jump=jumps)
        if depth == 1 and step.opname == "CALL":
            return [last for last in steps[place - 1 : place + 1] if last is step or last.opname == "PRECALL"]
        if depth < 1:
            break
    return []

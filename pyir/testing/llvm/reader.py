"""Reads a module that holds one kernel, written an instruction to a line."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from pyir.testing.llvm.values import NoModel, Type, Value, concatenate, encode, reinterpret, type_named

_TYPE = r"<\d+ x [^>]+>|\{[^}]*\}|\bptr addrspace\(\d+\)|\b(?:ptr|i\d+|half|bfloat|float|double|void|label)\b"
_INSTRUCTION = re.compile(rf"(?:(%\S+) = )?(?:tail )?(\w+)((?: \w+(?:\([^)]*\))?)*?)(?: ((?:{_TYPE}).*))?")
_CALL = re.compile(
    rf'({_TYPE}) (?:@([\w.$]+)|asm (?:sideeffect )?("[^"]*", "[^"]*"))\((.*?)\)(?: [a-z].*| #\d+|, !.*)?'
)
_TYPED = re.compile(rf"({_TYPE})(?: (?:noundef )?(.+))?")
_PUNCTUATION = re.compile(r'"[^"]*"|[,()<>\[\]{}]')
_STRUCT = re.compile(r"^(%\w+) = type (\{.*\})$", re.MULTILINE)
_ARRAY = re.compile(r"(@\S+) = (\w+) addrspace\(3\) global \[(\d+) x i8\](?: poison)?(?:, align (\d+))?")

Operand = str | Value  # a name or a constant


@attrs.frozen
class Instruction:
    """`name` is the opcode or the callee. `type` is that of a call, a cast or a load, else the first one written."""

    line: int
    name: str
    result: str | None
    type: Type
    flags: frozenset[str]
    operands: Sequence[Operand]
    labels: Sequence[str] = ()
    align: int | None = None


@attrs.frozen
class Parameter:
    name: str
    type: Type
    promises: Sequence[str]


@attrs.frozen
class Function:
    """`lds` has each LDS symbol's size, or None where the launch gives it, and alignment. `blocks` run in order."""

    lines: Sequence[str]
    parameters: Sequence[Parameter]
    lds: Mapping[str, tuple[int | None, int]]
    blocks: Mapping[str, Sequence[Instruction]]


def _split(text: str) -> list[str]:
    """At the commas outside brackets."""
    items, start, depth = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "(<[{") - (mark[0] in ")>]}")
        if mark[0] == "," and not depth:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*items, text[start:].strip()] if text else []


def _typed(text: str) -> tuple[Type, str]:
    found = _TYPED.fullmatch(text)
    if found is None:
        raise NoModel(f"there is no model of the operand {text}")
    return type_named(found[1]), found[2]


@functools.lru_cache(maxsize=4096)
def _constant(type: Type, text: str) -> Value:
    def element(item: str) -> Value:
        return _constant(*_typed(item))

    zeros = np.zeros((1, type.lanes), type.storage)
    if text in ("zeroinitializer", "null", "false"):
        return Value(type, zeros)
    if text == "undef":  # any bits will do, and zeros would hide a use of them
        return Value(type, zeros + 0xA5A5A5A5A5A5A5A5 % (1 << type.width))
    if text == "poison":
        return Value(type, zeros, np.ones(zeros.shape, np.int32))
    if text.startswith("splat ("):
        return concatenate(*[element(text.removeprefix("splat (")[:-1])] * type.lanes)
    if text.startswith("bitcast ("):
        return reinterpret(element(text.removeprefix("bitcast (").rpartition(" to ")[0]), type)
    if text.startswith(("<", "{")):
        return concatenate(*map(element, _split(text[1:-1])))
    if text.startswith(("0xH", "0xR")):
        return Value(type, zeros + int(text[3:], 16))
    if type.float_dtype is not None:
        number = struct.unpack(">d", int(text, 16).to_bytes(8))[0] if text.startswith("0x") else float(text)
        return Value(type, encode(np.full((1, 1), number), type))
    return Value(type, zeros + (1 if text == "true" else int(text)) % (1 << type.width))


def _operand(type: Type, text: str) -> Operand:
    return text if text.startswith(("%", "@")) else _constant(type, text)


def _instruction(line: int, text: str) -> Instruction:
    found = _INSTRUCTION.fullmatch(text)
    if found is None:
        raise ValueError(text)
    result, name, rest = found[1], found[2], found[4] or ""
    flags = frozenset(re.findall(r"\w+(?:\([^)]*\))?", found[3]))
    stated, align, labels, operands = "", None, [], []
    if name == "call":
        if (call := _CALL.fullmatch(rest)) is None:
            raise ValueError(text)
        stated, name, rest = call[1], call[2] or f"asm {call[3]}", call[4]
    elif name == "phi":
        stated = rest.partition(" [")[0]
        values, labels = map(list, zip(*re.findall(r"\[ ?(.+?), %([\w.$]+) ?\]", rest), strict=True))
        rest = ", ".join(f"{stated} {value}" for value in values)
    elif name in ("atomicrmw", "cmpxchg") or "atomic" in flags:
        rest = re.sub(r'(?: syncscope\("[^"]*"\))? (?:monotonic|acquire|release|acq_rel|seq_cst)', "", rest)
    elif cast := re.fullmatch(rf"(.+) to ({_TYPE})", rest):
        rest, stated = cast[1], cast[2]
    types = [type_named(stated)] if stated not in ("", "void") else []
    for item in _split(rest):
        if item.startswith("align "):
            align = int(item.removeprefix("align "))
        elif item.startswith("label %"):
            labels.append(item.removeprefix("label %"))
        elif item != "void" and not item.startswith("!"):
            # An operand with no type has that of the one before it, but for a struct's index.
            implied = Type(32) if name.endswith("value") or not types else types[-1]
            type, value = _typed(item) if _TYPED.fullmatch(item) else (implied, item)
            types.append(type)
            operands += [_operand(type, value)] if value else []
    return Instruction(line, name, result, types[0] if types else Type(1), flags, operands, labels, align)


def _running_order(successors: Mapping[str, Sequence[str]]) -> list[str]:
    """Each block after those that lead to it, and each loop in one piece.

    Threads that always run the earliest block meet again where LLVM has them meet. As for LLVM, a block that
    cannot get back to a loop's head is outside that loop.
    """
    entry = next(iter(successors))
    finished, seen, path = list[str](), {entry}, [entry]
    while path:
        if unseen := [label for label in successors[path[-1]] if label not in seen]:
            seen.add(unseen[-1])
            path.append(unseen[-1])
        else:
            finished.append(path.pop())
    rank = {label: number for number, label in enumerate(reversed(finished))}
    predecessors: dict[str, list[str]] = {label: [] for label in rank}
    for label in rank:
        for successor in successors[label]:
            predecessors[successor].append(label)
    heads: dict[str, list[int]] = {label: [] for label in rank}  # of the loops around a block, outermost first
    for head in rank:
        loop, found = set[str](), {latch for latch in predecessors[head] if rank[latch] >= rank[head]}
        while found:
            loop |= found
            found = {earlier for label in found - {head} for earlier in predecessors[label]} - loop
        for label in loop:
            heads[label].append(rank[head])
    return sorted(rank, key=lambda label: (*heads[label], rank[label]))


@functools.lru_cache(maxsize=16)
def read(text: str) -> Function:
    for name, fields in _STRUCT.findall(text):
        text = re.sub(rf"{name}\b", fields, text)
    lines = ["", "poison", *(line.strip() for line in text.splitlines())]  # line 1 is the origin of a constant's poison
    start = next(number for number, line in enumerate(lines) if line.startswith("define "))
    parameters = []
    for item in _split(re.findall(r"@[\w.$]+\((.*)\)", lines[start])[0]):
        type, words = _typed(item)
        *promises, name = re.findall(r"align \d+|\S+", words)
        parameters.append(Parameter(name, type, promises))
    lds = {
        name: (None if linkage == "external" else int(size), int(align or 1))
        for name, linkage, size, align in _ARRAY.findall(text)
    }
    blocks: dict[str, list[Instruction]] = {}
    for number in range(start + 1, lines.index("}", start)):
        if lines[number].endswith(":"):
            block = blocks[lines[number][:-1]] = []
        elif lines[number] and not lines[number].startswith(";"):
            try:
                block.append(_instruction(number, lines[number]))
            except ValueError:
                raise NoModel(f"there is no model of `{lines[number]}`") from None
    order = _running_order({label: block[-1].labels for label, block in blocks.items()})
    return Function(lines, parameters, lds, {label: blocks[label] for label in order})

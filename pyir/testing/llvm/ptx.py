"""Inline PTX: a few plain statements, and the table that others' models join."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TypeVar

import attrs
import numpy as np

from pyir.ir import Array
from pyir.testing.llvm.machine import Machine, model
from pyir.testing.llvm.values import FLOATS, NoModel, Type, Value, concatenate

Statement = TypeVar("Statement", bound=Callable[..., None])
_STATEMENTS: dict[str, Callable[..., None]] = {}
_CONSTRAINED = {"b": Type(1), "r": Type(32), "f": Type(32, float_dtype=FLOATS["float"]), "l": Type(64)}


@attrs.define
class Assembly:
    """One run of it. `threads` are those that run the current statement."""

    m: Machine
    registers: dict[str, Value]
    threads: Array

    def bits(self, operand: str) -> Array:
        """Each thread's value of a register or a number."""
        if operand not in self.registers:
            return np.full(len(self.threads), int(operand, 0) % 2**32, np.int64)
        self.m.require_defined(self.registers[operand], f"the operand {operand}", self.threads)
        return self.m.scalars(self.registers[operand]).astype(np.int64)

    def vector(self, operands: str) -> Value:
        return concatenate(*[self.registers[name] for name in operands.split(", ")])


def statement(pattern: str) -> Callable[[Statement], Statement]:
    """Register `function(assembly, **groups)` for the text that matches `pattern`."""

    def register(function: Statement) -> Statement:
        _STATEMENTS[pattern] = function
        return function

    return register


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> list[tuple[str | None, Callable[[Assembly], None]]]:
    """Each statement's guard, and its model."""
    found: list[tuple[str | None, Callable[[Assembly], None]]] = []
    rest = text[1:-1].strip() if text.startswith("{") else text
    while rest:
        for pattern, function in _STATEMENTS.items():
            if match := re.match(rf"(?:@(?P<guard>\$\d+) )?{pattern} ?", rest):
                groups = match.groupdict()
                found.append((groups.pop("guard"), functools.partial(function, **groups)))
                rest = rest[match.end() :]
                break
        else:
            raise NoModel(f"there is no model of the PTX `{rest.partition(';')[0]}`")
    return found


@model(r'asm "(?P<text>[^"]*)", "(?P<constraints>(?:=?[brfl],|\d+,)*)~\{memory\}"')
def _run(m: Machine, *operands: Value, text: str, constraints: str) -> Value | None:
    listed = constraints.split(",")[:-1]
    outputs, registers = [each[1:] for each in listed if each[0] == "="], {}
    for number, (constraint, value) in enumerate(zip(listed[len(outputs) :], operands, strict=True), len(outputs)):
        is_tied = constraint.isdigit()
        if value.type != _CONSTRAINED[outputs[int(constraint)] if is_tied else constraint]:
            raise NoModel(f"operand {number} of the assembly does not fit its constraint")
        registers[f"${constraint if is_tied else number}"] = value
    run = Assembly(m, registers, m.active)
    for guard, function in _parsed(text):
        run.threads = m.active
        run.threads = m.active if guard is None else m.active & (run.bits(guard) == 1)
        function(run)
    return concatenate(*[registers[f"${number}"] for number in range(len(outputs))]) if outputs else None


statement(r"\.reg \.\w+ [\w, ]+;")(lambda run: None)


@statement(r"add\.s32 (?P<result>\w+), (?P<a>\S+), (?P<b>\S+);")
def _add(run: Assembly, *, result: str, a: str, b: str) -> None:
    run.registers[result] = Value(Type(32), (run.bits(a) + run.bits(b)).astype(np.uint32)[:, None])


@statement(r"mov\.b64 (?P<result>\w+), \{(?P<low>\w+), (?P<high>\w+)\};")
def _join(run: Assembly, *, result: str, low: str, high: str) -> None:
    run.registers[result] = Value(Type(64), (run.bits(low) | (run.bits(high) << 32)).astype(np.uint64)[:, None])

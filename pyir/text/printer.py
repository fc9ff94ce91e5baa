"""Kernels as text. The syntax of an op follows from its schema."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import attrs

from pyir.ir import Function, Kernel, Location, Module, Op, Param, Region, Type, Value
from pyir.ir.hooks import hooks
from pyir.ir.interfaces import CallLike
from pyir.ir.kernel import is_identifier, require_kernel
from pyir.ir.literals import format_literal
from pyir.ir.module import with_callees
from pyir.registry.schema import REQUIRED

FORMAT_VERSION = 1
PARAM_FLAGS = ("noalias", "readonly", "writeonly")


def _format_location(location: Location | None) -> str:
    return f" @ {json.dumps(location.file)}:{location.line}" if location else ""


class _Names(dict[Value, str]):
    def __missing__(self, value: Value) -> str:
        return "%?"  # used where it is not defined: broken IR must still print, to be debugged


@attrs.define
class _Counts:
    """The names given out in one kernel or function."""

    hints: dict[str, int] = attrs.Factory(dict)
    numbered: int = 0


def _routines(printed: Kernel | Module) -> list[Kernel]:
    if isinstance(printed, Module):
        return list(printed)
    if printed.is_program:
        return list(Module(printed))
    has_calls = any(
        CallLike in definition.interfaces for definition in {op.definition for op in printed.body.flatten()}
    )
    return with_callees([printed]) if has_calls else [printed]


class Printer:
    """Prints a module, or a kernel and what it calls. Afterwards `names` maps each value to its name in the text."""

    def __init__(self, *, locations: bool = False, hints: bool = True) -> None:
        self.names = _Names()
        self._locations = locations
        self._hints = hints
        self._lines: list[str] = []
        self._counts_of: dict[Kernel, _Counts] = {}
        self._labels: dict[str, dict[Function, str]] = {}
        self._tails: dict[Any, str] = {}

    def print(self, printed: Kernel | Module) -> str:
        self._lines = [f"pyir {FORMAT_VERSION}"]
        self._labels.clear()
        self._tails.clear()
        for routine in _routines(printed):
            self._routine(routine)
        return "\n".join([*self._lines, ""])

    def _label(self, function: Function) -> str:
        """Functions that were made apart may share a name."""
        labels = self._labels.setdefault(function.name, {})
        return labels.setdefault(function, f"@{function.name}{f'.{len(labels)}' if labels else ''}")

    def _routine(self, kernel: Kernel) -> None:
        self._counts = self._counts_of.setdefault(kernel, _Counts())
        if isinstance(kernel, Function):
            self._lines.append(f"function {self._label(kernel)} {{")
        elif kernel.is_program:
            self._lines.append(f"program {json.dumps(kernel.name)} {{")
        else:
            shape = f"block_size={kernel.block_size}" if kernel.waves is None else f"waves={kernel.waves}"
            self._lines.append(f"kernel {json.dumps(kernel.name)} {shape} {{")
        for param, value in zip(kernel.params, kernel.body.args, strict=True):
            self._param(param, value)
        self._region(kernel.body, "  ")
        self._lines.append("}")

    def _param(self, param: Param, value: Value) -> None:
        self.names[value] = f"%{param.name}"
        self._counts.hints.setdefault(param.name, 1)
        promises = [flag for flag in PARAM_FLAGS if getattr(param, flag)] + [f"align={param.align}"] * bool(param.align)
        where = _format_location(param.location) if self._locations else ""
        self._lines.append(" ".join([f"  param %{param.name} : {param.type}", *promises]) + where)

    def _define(self, value: Value) -> str:
        hint, counts = value.name, self._counts
        if hint is not None and self._hints and is_identifier(hint):
            repeats = counts.hints.get(hint, 0)
            counts.hints[hint] = repeats + 1
            name = f"%{hint}.{repeats}" if repeats else f"%{hint}"
        else:
            name = f"%{counts.numbered}"
            counts.numbered += 1
        self.names[value] = name
        return name

    def _region(self, region: Region, indent: str) -> None:
        names, lines, tails = self.names, self._lines, self._tails
        op = region.first
        while op is not None:
            operands = [names[operand] for operand in op.operands]
            if op.absent:
                operands = ["_" if name is None else name for name in op.spread(operands)]
                while operands and operands[-1] == "_":
                    operands.pop()
            results = op.results
            if len(results) == 1:
                assigned, types = self._define(results[0]) + " = ", results[0].type
            else:
                assigned = ", ".join(map(self._define, results)) + " = " if results else ""
                types = tuple([result.type for result in results])  # type: ignore[assignment]
            key = (op.definition, op.attrs.key, types, not operands)
            tail = tails.get(key) or tails.setdefault(key, _tail(op, bool(operands), self._literal))
            where = _format_location(op.location) if self._locations else ""
            lines.append(f"{indent}{assigned}{op.definition.name}({', '.join(operands)}{tail}{where}")
            if op.regions:
                self._nested(op, indent)
            op = op.next

    def _literal(self, value: object) -> str:
        return self._label(value) if isinstance(value, Function) else format_literal(value)

    def _nested(self, op: Op, indent: str) -> None:
        for position, (name, region) in enumerate(zip(op.definition.regions, op.regions, strict=True)):
            if position and region.first is None and not region.args:
                continue
            args = f"({', '.join(map(self._define, region.args))})" if region.args else ""
            self._lines[-1] += f" {name}{args} {{"
            self._region(region, indent + "  ")
            self._lines.append(indent + "}")


def _tail(op: Op, has_operands: bool, spell: Callable[[object], str]) -> str:
    """What follows the operands: attributes that differ from their defaults, and the result types."""
    texts = {
        attr.name: (spell(op.attrs[attr.name]), attr.default is not REQUIRED and format_literal(attr.default))
        for attr in op.definition.attrs
    }
    shown = [f"{name}={text}" for name, (text, default) in texts.items() if text != default]
    types: list[Type] = [result.type for result in op.results]
    separator = ", " if shown and has_operands else ""
    return f"{separator}{', '.join(shown)}){' : ' if types else ''}{', '.join(map(str, types))}"


def to_text(kernel: Kernel | Module, *, locations: bool = False, hints: bool = True) -> str:
    """The kernel's text form, with each op's source line if `locations`. Without `hints`, values are numbered."""
    if not isinstance(kernel, Module):
        require_kernel(kernel)
    return Printer(locations=locations, hints=hints).print(kernel)


hooks.print_kernel = to_text

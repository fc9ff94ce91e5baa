"""Describes ops, types and passes from their registry entries."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import json
from collections.abc import Iterable, Sequence

import attrs

from pyir.compat.traits import RETIRED
from pyir.ir.interfaces import Interface
from pyir.ir.literals import field_kinds, format_literal, is_record, kind_name
from pyir.ir.records import SCALAR_TYPES, TYPE_CONSTRUCTORS, Type, VariableType
from pyir.passes.definition import PassDef
from pyir.registry import Arg, Attr, Body, OpDef
from pyir.registry.schema import REQUIRED


def summary(description: str) -> str:
    return " ".join(description.split("\n\n")[0].split())


def _escaped(text: str) -> str:
    """Prose as Markdown. What it has in backticks is code already."""
    parts = text.split("`")
    parts[::2] = [part.replace("*", r"\*").replace("<", r"\<") for part in parts[::2]]
    return "`".join(parts)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in [header, *rows]]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def signature(definition: OpDef) -> str:
    operands = [
        f"*{arg.name}" if arg.variadic else f"[{arg.name}]" if arg.optional else arg.name for arg in definition.args
    ]
    attributes = [f"{a.name}={'…' if a.default is REQUIRED else format_literal(a.default)}" for a in definition.attrs]
    bodies = [f"{body.name}=…" for body in definition.bodies]
    return f"{definition.name}({', '.join([*operands, *attributes, *bodies])})"


def _operand_row(arg: Arg) -> list[str]:
    return [f"`{arg.name}`", _escaped(str(arg.constraint or "any value")), _escaped(arg.description)]


def _fields(record: type) -> str:
    return ", ".join(f"{name}: {kind_name(kind)}" for name, kind in field_kinds(record).items())


def _kind(attr: Attr) -> str:
    members = attr.kind.__members__ if isinstance(attr.kind, enum.EnumType) else ()
    choices = attr.choices or tuple(members)
    if choices:
        return ", ".join(f"`{format_literal(choice)}`" for choice in choices)
    return kind_name(attr.kind) + (f" `{{{_fields(attr.kind)}}}`" if is_record(attr.kind) else "")


def _body_row(body: Body) -> list[str]:
    takes = "nothing" if body.args is None else "arguments"
    yields = "the op's results" if body.yields is None else "values of its own"
    return [f"`{body.name}=`", f"a region that takes {takes} and yields {yields}", _escaped(body.description)]


def _is_answers(claimed: type[Interface]) -> bool:
    """Whether a class answers another interface's questions, and so is none that a pass would ask."""
    asking = [base for base in claimed.__mro__[1:] if issubclass(base, Interface) and base is not Interface]
    questions = {name for base in asking for name, _ in inspect.getmembers(base, inspect.isfunction)}
    return not inspect.isabstract(claimed) and not questions.isdisjoint(vars(claimed))


def interface_names(definition: OpDef) -> list[str]:
    """What a pass can ask the op."""
    names = {claimed.__name__ for claimed in definition.interfaces if not _is_answers(claimed)}
    return sorted(name for name in names if not name.startswith("_"))


def describe_op(definition: OpDef) -> str:
    hooks = [kind for kind in ("expand", "evaluate", "lower", "bounds", "verify") if kind in definition.hooks]
    facts = {
        "Builder": f"`b.{definition.method}`" if definition.method else "",
        "Effects": str(definition.effects),
        "Error": f"{definition.ulp:g} ULP" if definition.ulp else "",
        "Targets": " or ".join(definition.targets),
        "Regions": "" if definition.bodies else ", ".join(definition.regions),
        "Traits": ", ".join(sorted(definition.traits - RETIRED)),
        "Interfaces": ", ".join(interface_names(definition)),
        "Hooks": ", ".join(hooks),
        "Lowered by": f"`{definition.lowered_by}`" if definition.lowered_by else "",
    }
    rows = [*map(_operand_row, definition.args)]
    rows += [[f"`{attr.name}=`", _kind(attr), _escaped(attr.description)] for attr in definition.attrs]
    rows += map(_body_row, definition.bodies)
    parts = [
        f"### {definition.name}",
        f"`{signature(definition)}`",
        _escaped(definition.description),
        table(["Name", "Takes", "Meaning"], rows) if rows else "",
        " ".join(f"{label}: {fact}." for label, fact in facts.items() if fact),
    ]
    return "\n\n".join(filter(None, parts))


def describe_pass(definition: PassDef) -> str:
    rows = [[f"`{option.name}`", _kind(option), f"`{json.dumps(option.default)}`"] for option in definition.options]
    facts = ["It needs a target."] * definition.needs_target + ["It may change results."] * (not definition.exact)
    facts += ["It runs on programs."] * definition.host
    parts = [
        f"### {definition.name}",
        _escaped(definition.description),
        table(["Option", "Takes", "Default"], rows) if rows else "",
        " ".join(facts),
    ]
    return "\n\n".join(filter(None, parts))


def _type_row(name: str, type: type[Type]) -> list[str]:
    fields = _fields(type) if attrs.has(type) or dataclasses.is_dataclass(type) else "…"
    values = "variables" if issubclass(type, VariableType) else "have parts" if type.has_parts else "whole"
    return [f"{name}<{fields}>" if fields else name, values, summary(vars(type).get("__doc__") or "")]


def type_rows() -> dict[str, list[str]]:
    """For each type: how text spells it, what its values are to an expansion, and its description."""
    scalars = {name: [name, "whole", f"A scalar: {t.kind}, {t.bits}-bit."] for name, t in SCALAR_TYPES.items()}
    return scalars | {name: _type_row(name, type) for name, type in sorted(TYPE_CONSTRUCTORS.items())}

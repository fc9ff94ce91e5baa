"""Simplifications of loads, stores and views. Each keeps every result bit for bit."""

# `REGISTER_RULE` is a rule or a decorator, by its text, which no annotation can say.
# mypy: allow-untyped-decorators

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyir.helpers import IRBuilder
from pyir.ir import Value
from pyir.passes.rewrite import ERASE
from pyir.passes.simplify import REGISTER_RULE

_LOAD, _STORE = "type=t, align=a, streaming=s", "align=a, any_wins=w, streaming=s"
REGISTER_RULE(f"memref.load(p, i, True, _, {_LOAD}) -> memref.load(p, i, {_LOAD})")
REGISTER_RULE(f"memref.store(p, i, v, True, {_STORE}) -> memref.store(p, i, v, {_STORE})")
REGISTER_RULE("memref.view(p, 0) -> p", where=lambda p, op: p.type == op.result.type)


@REGISTER_RULE("memref.load(_, _, False, *rest)")
def load_nowhere(b: IRBuilder, rest: Sequence[Value | None]) -> Value | int:
    return 0 if rest[0] is None else rest[0]


@REGISTER_RULE("memref.store(_, _, _, False)")
def store_nowhere(b: IRBuilder) -> Any:
    return ERASE

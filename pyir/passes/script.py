"""Reads a pipeline string such as `fold,repeat(cse,vectorize{max_bytes=8},dce)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyir.ir.limits import MAX_NESTING
from pyir.passes.definition import PASS_NAME, get_pass
from pyir.text.cursor import WORD, Cursor

_BOOLEANS = {"true": True, "false": False}


def parse_script(text: str, repeat: Callable[..., Any]) -> list[Any]:
    """The steps of `text`; `repeat` makes one out of a repeated group."""
    cursor = Cursor("<pipeline>", 1, " ".join(text.splitlines()))

    def option() -> tuple[str, Any]:
        name = cursor.take(WORD, "an option")
        if not cursor.accept("="):
            return name, True
        if cursor.peek(PASS_NAME):
            word = cursor.take(PASS_NAME, "")
            return name, _BOOLEANS.get(word.lower(), word)
        return name, cursor.literal()

    def step(depth: int = 0) -> Any:
        start, name = cursor.position, cursor.take(PASS_NAME, "a pass")
        if name == "repeat":
            if depth >= MAX_NESTING:
                cursor.fail(f"repeat nests deeper than the limit of {MAX_NESTING}", start)
            cursor.expect("(")
            return repeat(cursor.separated(lambda: step(depth + 1), ")"))
        options = cursor.separated(option, "}") if cursor.accept("{") else []
        if len(dict(options)) < len(options):
            cursor.fail(f"{name} is given an option twice", start)
        with cursor.blaming(start):
            return get_pass(name)(**dict(options))

    steps = [] if cursor.at_end else cursor.separated(step)
    cursor.finish()
    return steps

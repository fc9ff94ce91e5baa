"""What a formula or a program takes, gives and writes."""

from __future__ import annotations

import functools
import re

from pyir.ir import Kernel, Value
from pyir.ops import host
from pyir.ops.tensor.indexed import assign
from pyir.ops.tensor.shapes import TensorType, shape_of
from pyir.passes.analysis import written_params

_SIZE_NAME = re.compile(r"\b[^\W\d]\w*\b(?![\[(])")
_HOLDING_SIZES = ("index", "grid", "value")


def result_names(formula: Kernel) -> list[str]:
    """`out`, `out1` and so on, where no parameter has that name."""
    last, taken = formula.body.last, {param.name for param in formula.params}
    count = len(last.operands) if last else 0
    return [name for number in range(count + len(taken)) if (name := f"out{number or ''}") not in taken][:count]


def assigned_in(formula: Kernel) -> set[Value]:
    """The arrays that a formula assigns, or that a program's launches may write."""
    found, writes = set(), functools.cache(written_params)
    for op in formula.body:
        if op.definition is assign:
            found.add(op.operands[0])
        elif op.definition is host.launch:
            kernel = op.attrs["kernel"]
            triples = zip(op.operands, kernel.params, writes(kernel), strict=True)
            found |= {x for x, param, may in triples if may and not param.readonly and isinstance(x.type, TensorType)}
    return found


def slots_in(program: Kernel) -> list[list[Value]]:
    """The temporaries, with those together that share memory. One that names no slot has its own."""
    slots: dict[object, list[Value]] = {}
    for op in program.body:
        if op.definition is host.alloc and program.body.last not in op.result.users:
            slots.setdefault(op if op.attrs["slot"] is None else op.attrs["slot"], []).append(op.result)
    return list(slots.values())


def sizes_named_in(formula: Kernel) -> set[str]:
    texts: list[object] = [size for value in formula.body.args for size in shape_of(value.type)]
    for op in formula.body:
        texts += [size for value in op.results for size in shape_of(value.type)]
        for held in map(op.attrs.get, _HOLDING_SIZES):
            texts += held if isinstance(held, tuple) else [held]
    return {name for text in texts if isinstance(text, str) for name in _SIZE_NAME.findall(text)}

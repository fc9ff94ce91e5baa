"""What a call of a jit function or a kernel would write and give, for tensors that may be fake and sizes symbolic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import torch

from pyir.frontend import arrays
from pyir.frontend.jit import JitFunction, trace_of
from pyir.frontend.kernel.autotune import TunedKernel
from pyir.frontend.kernel.call import OPTIONS, Call
from pyir.frontend.kernel.function import KernelFunction
from pyir.frontend.routine import Place
from pyir.frontend.sizes import names_in
from pyir.frontend.torch.sizes import SYMBOLIC, example
from pyir.frontend.tracer import Found
from pyir.index.expr import Expr
from pyir.ops.tensor import TensorType, shape_of
from pyir.ops.tensor.shapes import as_expr
from pyir.passes.tensor.lower import results_of
from pyir.runtime.tensors import kind_of_gpu

Function: TypeAlias = JitFunction | KernelFunction | TunedKernel


@attrs.frozen
class Outcome:
    """`written` are places among the tensors. `wrap` turns the results into what the function returns."""

    written: list[int]
    results: Sequence[tuple[Sequence[Any], torch.dtype]] = ()
    wrap: Callable[[list[Any]], Any] = lambda results: None


def outcome_of(
    function: Function,
    tensors: Sequence[Any],
    numbers: Sequence[Any],
    arguments: Callable[[Sequence[Any], Sequence[Any]], tuple[Any, Any]],
) -> Outcome:
    """It is traced on arrays of this call's sizes, whose memory is never touched."""
    stand_ins = [np.empty([*map(example, x.shape)], arrays.scalar_type(x.dtype).dtype) for x in tensors]
    places = {id(array): place for place, array in enumerate(stand_ins)}
    args, named = arguments(stand_ins, [*map(example, numbers)])
    if not isinstance(function, JitFunction):
        gpu = kind_of_gpu() if any(x.is_cuda for x in tensors) else None
        return Outcome([places[id(array)] for array in _written_by(function, args, named, gpu)])
    given, found = trace_of(function, args, {name: x for name, x in named.items() if name not in OPTIONS[3:5]})
    formula = found.formula
    own = {position: tensors[places[id(x)]] for position, x in enumerate(given) if id(x) in places}
    results = [value.type for value in results_of(formula.variants.graph)]
    shapes = [[*map(as_expr, shape_of(type))] for type in results]
    sizes = _symbolic_sizes(found, own, [size for shape in shapes for size in shape])
    if sizes is None:
        sizes = found.sizes
        for number in (*numbers, *[size for x in tensors for size in x.shape]):
            if isinstance(number, SYMBOLIC):
                bool(number == example(number))  # so torch guards on it
    return Outcome(
        [places[id(given[formula.arrays[place]])] for place in sorted(formula.written)],
        [([n.evaluate(sizes) for n in s], arrays.torch_dtype(t.element)) for s, t in zip(shapes, results, strict=True)],
        formula.wrap,
    )


def _written_by(kernel: KernelFunction | TunedKernel, args: Any, named: dict[str, Any], gpu: str | None) -> list[Any]:
    if isinstance(kernel, TunedKernel):
        kernel, named = kernel.kernel, named | kernel.choices[0]
    call = Call(kernel.__wrapped__, args, {name: x for name, x in named.items() if name not in OPTIONS})
    target = Place.of([], named.get("device", gpu), named.get("target")).target
    return [call.positional[name] for name in kernel.traced(call, target, named.get("waves")).written]


def _symbolic_sizes(found: Found, tensors: dict[int, Any], needed: Sequence[Expr]) -> dict[str, Any] | None:
    """The trace's names as torch's sizes, which torch guards as the trace assumes. None if Python decided by them."""
    formula, measure = found.formula, found.formula.measure
    if not found.is_proven or measure.facts or formula.replay.has_conditions:
        return None
    params = [value for value in formula.variants.graph.body.args if isinstance(value.type, TensorType)]
    axes = [
        (as_expr(size), actual)
        for param, source in zip(params, formula.variants.sources, strict=True)
        if source.position in tensors and source.lead is None
        for size, actual in zip(shape_of(param.type), tensors[source.position].shape, strict=True)
    ]
    sizes = {str(size): actual for size, actual in axes if str(size) in found.sizes}
    if len({source.position for source in formula.variants.sources} & tensors.keys()) < len(tensors):
        return None
    if not names_in([*needed, *[size for size, _ in axes]]) <= sizes.keys():
        return None
    conditions = [own for own in measure.never_negative if names_in([own]) <= sizes.keys()]
    holds = all(size.evaluate(sizes) == actual for size, actual in axes)
    return sizes if holds and all(own.evaluate(sizes) >= 0 for own in conditions) else None

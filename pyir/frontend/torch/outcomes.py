"""What a call of a jit function or a kernel would write and give, for tensors that may be fake and sizes symbolic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import torch

from pyir.frontend import arrays
from pyir.frontend.binding import CALL_OPTIONS
from pyir.frontend.inputs import actual
from pyir.frontend.jit import JitFunction, trace_of
from pyir.frontend.kernel.autotune import TunedKernel
from pyir.frontend.kernel.call import OPTIONS, Call
from pyir.frontend.kernel.function import KernelFunction
from pyir.frontend.routine import Place
from pyir.frontend.torch.sizes import example
from pyir.ir import UsageError
from pyir.ops.tensor import shape_of
from pyir.passes.tensor.lower import results_of
from pyir.runtime.tensors import kind_of_gpu

Function: TypeAlias = JitFunction | KernelFunction | TunedKernel


@attrs.frozen
class Outcome:
    """`written` are places among the tensors. `wrap` turns the results into what the function returns.

    `outside` are torch's tensors that it reads besides its arguments.
    """

    written: list[int]
    results: Sequence[tuple[Sequence[Any], torch.dtype]] = ()
    wrap: Callable[[list[Any]], Any] = lambda results: None
    outside: Sequence[Any] = ()


def outcome_of(
    function: Function,
    tensors: Sequence[Any],
    numbers: Sequence[Any],
    arguments: Callable[[Sequence[Any], Sequence[Any]], tuple[Any, dict[str, Any]]],
) -> Outcome:
    """It is traced on arrays of this call's sizes, whose memory is never touched."""
    stand_ins = [np.empty([*map(example, x.shape)], arrays.scalar_type(x.dtype).dtype) for x in tensors]
    places = {id(array): place for place, array in enumerate(stand_ins)}
    args, named = arguments(stand_ins, [*map(example, numbers)])
    if not isinstance(function, JitFunction):
        gpu = kind_of_gpu() if any(x.is_cuda for x in tensors) else None
        return Outcome([places[id(array)] for array in _written_by(function, args, named, gpu)])

    def arranged(args: Any, named: dict[str, Any]) -> Sequence[Any]:
        return (*spelling.arrange((*args, *_without(named, CALL_OPTIONS).values())), *found.outside)

    spelling, found = trace_of(function, args, _without(named, CALL_OPTIONS))
    formula, traced = found.formula, arranged(args, named)
    written = [traced[formula.arrays[place]] for place in sorted(formula.written)]
    if any(id(array) not in places for array in written):
        raise UsageError("an operator can write only its arguments")
    # Measuring torch's symbolic sizes makes torch guard on all that the trace has assumed.
    sizes = formula.measure(arranged(*arguments(tensors, numbers))) if found.is_reusable else None
    if sizes is None:
        sizes = found.sizes
        for number in (*numbers, *[size for x in tensors for size in x.shape]):
            bool(number == example(number))
    types = [value.type for value in results_of(formula.variants.graph)]
    results = [(actual(shape_of(type), sizes), arrays.torch_dtype(type.element)) for type in types]
    outside = [x for x in (*traced, *formula.constants) if isinstance(x, torch.Tensor)]
    return Outcome([places[id(array)] for array in written], results, formula.wrap, outside)


def _without(named: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: x for name, x in named.items() if name not in names}


def _written_by(kernel: KernelFunction | TunedKernel, args: Any, named: dict[str, Any], gpu: str | None) -> list[Any]:
    if isinstance(kernel, TunedKernel):
        return _written_by(kernel.kernel, args, {**named, **kernel.choices[0]}, gpu)
    call = Call(kernel.__wrapped__, args, _without(named, OPTIONS))
    target = Place.of([], named.get("device", gpu), named.get("target")).target
    return [call.positional[name] for name in kernel.traced(call, target, named.get("waves")).written]

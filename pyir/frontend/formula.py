"""A traced function: its graph, and the calls for which that graph holds."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from pyir.frontend import arrays
from pyir.frontend.runner import Runner, Source
from pyir.frontend.scalars import Replay, fixed
from pyir.frontend.tensor_level import TensorLevel
from pyir.frontend.trace import Trace
from pyir.frontend.traced import Tensor, as_tensor, copied
from pyir.ir import Kernel, UsageError, Value
from pyir.ir.constant import NUMBER_CLASSES
from pyir.ops import tensor
from pyir.ops.tensor import shape_of
from pyir.passes import Pipeline


def is_number(argument: Any) -> bool:
    """Whether it is passed at run time. A bool or an enum is a switch, so it is compiled in."""
    return isinstance(argument, NUMBER_CLASSES) and not isinstance(argument, bool | enum.Enum)


@attrs.frozen
class Options:
    """How a function's formulas are compiled."""

    fuse: bool = True
    fast_math: bool = False
    pipeline: Pipeline | None = None


@attrs.frozen(eq=False)
class Formula:
    """`arrays` gives each tensor parameter's place among the arguments, and `numbers` the places of numbers.

    `replay` gives the bits of the parameters `scalars`, and `wrap` turns a list of results into what the function
    returned.
    """

    graph: Kernel
    arrays: dict[Value, int]
    numbers: list[int]
    scalars: list[Value]
    replay: Replay
    wrap: Callable[[list[Any]], Any]
    runner: Runner

    def sizes_for(self, arguments: Sequence[Any]) -> dict[str, int] | None:
        """The graph's named sizes for arguments of the traced dtypes and ranks; None if it does not hold for them."""
        sizes: dict[str, int] = {}
        for value, position in self.arrays.items():
            for size, given in zip(shape_of(value.type), arguments[position].shape, strict=True):
                if (sizes.setdefault(size, given) if isinstance(size, str) else size) != given:
                    return None
        return None if self.replay(arguments) is None else sizes


@attrs.frozen
class Recording:
    """One run of a function: its ops as they came, and how its results were packed."""

    trace: Trace
    wrap: Callable[[list[Any]], Any]

    def formula(self, options: Options, *, like: Formula | None = None) -> Formula:
        """`like` has the same graph, and lends its kernels."""
        trace = self.trace
        numbers = [scalar.order for scalar in trace.recorder.arguments if is_number(scalar.value)]
        replay = trace.recorder.replay(trace.scalars.values())
        if like is not None:
            return attrs.evolve(like, numbers=numbers, replay=replay, wrap=self.wrap)
        sources = [Source(position) for position in trace.arrays.values()]
        runner = Runner(
            trace.b.kernel, sources, pipeline=options.pipeline, fuse=options.fuse, fast_math=options.fast_math
        )
        return Formula(trace.b.kernel, trace.arrays, numbers, list(trace.scalars), replay, self.wrap, runner)


def record(
    name: str, call: Callable[[list[Any]], Any], arguments: Sequence[Any], names: Sequence[str], *, is_reusable: bool
) -> Recording:
    """Run `call` on stand-ins for `arguments`."""
    trace = Trace(name, arguments, names, is_reusable=is_reusable)
    stand_ins = list(arguments)
    for position, argument in enumerate(arguments):
        if arrays.is_array(argument):
            first = next(place for place, other in enumerate(arguments) if other is argument)
            if first < position and not is_reusable:  # the function may ask whether two are one
                stand_ins[position] = stand_ins[first]
            else:
                element, shape = arrays.describe(argument, names[position])
                stand_ins[position] = Tensor(trace.array(position, element, len(shape)))
        elif is_number(argument) and is_reusable:
            stand_ins[position] = trace.recorder.arguments[position]
    with trace.recording(), TensorLevel(trace).emitting():
        results: list[Any] = []
        wrap = _flatten(call(stand_ins), results, name)
        values = [as_tensor(result).value for result in results]
        # Results are new arrays, even where the function gives back an argument.
        trace.b.create(tensor.return_, [value if value.op else copied(value).value for value in values])
    return Recording(trace, wrap)


def _flatten(returned: Any, results: list[Any], name: str) -> Callable[[list[Any]], Any]:
    """Append the tensors in `returned` to `results`, and give the function that puts their arrays back."""
    if isinstance(returned, dict):
        keys, values = list(map(fixed, returned)), _flatten(list(returned.values()), results, name)
        return lambda found: dict(zip(keys, values(found), strict=True))
    if isinstance(returned, tuple | list):
        parts = [_flatten(item, results, name) for item in returned]
        make = getattr(type(returned), "_make", tuple if isinstance(returned, tuple) else list)
        return lambda found: make([part(found) for part in parts])
    if returned is None or isinstance(returned, str):
        raise UsageError(f"{name} must return a tensor, or a tuple, list or dict of them, got {returned!r:.80}")
    results.append(returned)
    return operator.itemgetter(len(results) - 1)

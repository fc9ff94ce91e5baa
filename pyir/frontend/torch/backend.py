"""What `torch.compile` calls: AOTAutograd makes functional aten graphs, forward and backward, and each is split."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from pyir.frontend.torch.attention import keeping_attention
from pyir.frontend.torch.lines import users_call
from pyir.frontend.torch.offsets import Check, offset_check, unfold_check
from pyir.frontend.torch.options import Options
from pyir.frontend.torch.overlap import Overlaps
from pyir.frontend.torch.split import CompiledGraph, Fallback, Splitter
from pyir.ir import CompileError, Error
from pyir.ir.errors import unknown_name

_MODES = ("default", "reduce-overhead")
_LISTED = 20
_numbers = itertools.count()
_recordings: list[list[CompiledGraph]] = []  # not a context variable: autograd's threads compile too


class FallbackWarning(UserWarning):
    """Some ops of a graph run in torch, as pyir cannot compile them."""


class UnsupportedError(CompileError):
    """With the option `strict`, pyir cannot compile an op. `fallbacks` has all such ops of the graph."""

    def __init__(self, fallbacks: Sequence[Fallback]) -> None:
        first, self.fallbacks = fallbacks[0], list(fallbacks)
        others = ", ".join(dict.fromkeys(other.op for other in fallbacks if other.op != first.op))
        nor = f"; nor can it compile {others}" if others else ""
        message = f"pyir cannot compile {first.op}: {first.reason}{nor}. Without the option strict, torch runs such ops"
        super().__init__(message, first.location)


@contextlib.contextmanager
def recording() -> Iterator[list[CompiledGraph]]:
    """A list that gains each graph which the back end compiles during the `with` block."""
    graphs: list[CompiledGraph] = []
    _recordings.append(graphs)
    try:
        yield graphs
    finally:
        _recordings[:] = [other for other in _recordings if other is not graphs]


def _failing(error: Error) -> Callable[..., NoReturn]:
    """The call raises it. Raised while compiling, it would come wrapped in torch's own error, or be suppressed."""

    def fail(*arguments: Any) -> NoReturn:
        raise error

    return fail


def _compile(kind: str, options: Options, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
    function, graph = Splitter(f"{kind}{next(_numbers)}", module, options).split()
    if graph.fallbacks and options.strict:
        return make_boxed_func(_failing(UnsupportedError(graph.fallbacks)))
    for graphs in _recordings:
        graphs.append(graph)
    if graph.fallbacks:
        _warn_of(graph.fallbacks)
    return make_boxed_func(function)


def _warn_of(fallbacks: Sequence[Fallback]) -> None:
    lines = list(dict.fromkeys(map(str, fallbacks)))
    more = [f"... and {len(lines) - _LISTED} more"] * (len(lines) > _LISTED)
    message = "\n  ".join(["pyir leaves these ops to torch:", *lines[:_LISTED], *more])
    where = fallbacks[0].location
    warnings.warn_explicit(message, FallbackWarning, *((where.file, where.line) if where else ("<graph>", 0)))


def _guarded(
    compiled: Callable[..., Any], module: fx.GraphModule, check: Check, options: Options
) -> Callable[..., Any]:
    """A call for which `compiled` would be wrong runs in torch."""
    told: set[Fallback] = set()

    def call(*arguments: Any) -> Any:
        if (reason := check(arguments)) is None:
            return compiled(*arguments)
        fallback = Fallback("this call of a graph", reason, users_call())
        if options.strict:
            raise UnsupportedError([fallback])
        if fallback not in told:
            told.add(fallback)
            _warn_of([fallback])
        return module(*arguments)

    return call


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> Callable[..., Any]:
    """The back end that `torch.compile(model, backend="pyir")` finds."""
    try:
        if mode not in _MODES:
            raise unknown_name("mode", mode, _MODES)
        chosen = Options.of(options or {})
    except Error as error:
        error.location = users_call()
        return _failing(error)
    checks: list[Check | None] = []

    def compile_forward(forward: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        checks.append(unfold_check(module, forward))
        return _compile("forward", chosen, forward, inputs)

    compiler = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=functools.partial(_compile, "backward", chosen),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    with keeping_attention(strict=chosen.strict):
        compiled: Callable[..., Any] = compiler(module, inputs)
    writes = [info.mutates_data for info in torch._guards.TracingContext.get().fw_metadata.input_info]
    checks += [Overlaps(module, inputs, writes).change_in if any(writes) else None, offset_check(module, any(writes))]
    for check in filter(None, checks):
        compiled = _guarded(compiled, module, check, chosen)
    return compiled

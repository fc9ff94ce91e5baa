"""Runs a kernel function once to build its kernel, and knows for how long it would build the same one again."""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Mapping, Sequence

import attrs

from pyir.codegen import Binary
from pyir.frontend.bytecode import defined_at
from pyir.frontend.kernel.array import Array
from pyir.frontend.kernel.builder import KernelBuilder
from pyir.frontend.kernel.call import Call
from pyir.frontend.kernel.expressions import rewritten
from pyir.frontend.kernel.regions import remove_unread
from pyir.frontend.kernel.source import NoSource
from pyir.frontend.kernel.tile_level import TileLevel
from pyir.frontend.proof import Known, prove
from pyir.ir import Kernel, UsageError
from pyir.ir.errors import Diagnostic
from pyir.passes.analysis import written_params
from pyir.passes.pipeline import Pipeline
from pyir.registry.table import OPS
from pyir.runtime.launch import compiled
from pyir.targets import Target


@attrs.define(eq=False)
class Trace:
    """Without a `doubt`, the function would build the same kernel again for as long as `holds()`."""

    _kernel: Kernel
    _pointers: Mapping[str, int]  # for each array, its parameter's position
    written: Sequence[str]
    target: Target
    holds: Callable[[], bool]
    doubt: Diagnostic | None
    _binaries: dict[Hashable, Binary] = attrs.field(factory=dict, init=False)

    def kernel(self, call: Call) -> Kernel:
        """With the promises that this call's arrays keep."""
        kernel, aliased = self._kernel.clone(), call.aliased(self.written)
        for name, i in self._pointers.items():
            if name not in aliased:
                kernel.params[i] = attrs.evolve(kernel.params[i], noalias=True, readonly=name not in self.written)
        return kernel

    def binary(self, call: Call, pipeline: str | Pipeline | None, fast_math: bool) -> Binary:
        if (key := (call.aliased(self.written), pipeline, fast_math)) not in self._binaries:
            self._binaries[key] = compiled(self.kernel(call), self.target, pipeline, fast_math)
        return self._binaries[key]


def trace(function: types.FunctionType, blank: Kernel, call: Call, target: Target, known: Known) -> Trace:
    """`blank` gives the kernel's name and the size of its blocks."""
    constants = call.constants
    proof = prove(function, [(name, constants.get(name)) for name in (*call.positional, *call.keywords)], known)
    b = KernelBuilder(blank.name, blank.block_size, waves=blank.waves)
    b.kernel.location, b.known_target = defined_at(function), target
    with b.tracing(), TileLevel(b).emitting():
        b.location = b.kernel.location
        declared = {name: how.kind.declare(b, name) for name, how in call.passed.items()}
        b.location = None
        result = with_run_time_control(function)(*(call.positional | declared).values(), **call.keywords)
    if result is not None:
        raise UsageError("a kernel returns nothing; store its results in an array", b.kernel.location)
    remove_unread(b.kernel.body)
    positions = {id(value): i for i, value in enumerate(b.kernel.body.args)}
    pointers = {name: positions[id(x.pointer)] for name, x in declared.items() if isinstance(x, Array)}
    writes = written_params(b.kernel)
    written = [name for name, i in pointers.items() if writes[i]]
    ops, registered = {op.name: op.definition for op in b.kernel.walk()}.items(), OPS.items()  # one may be defined anew
    doubt = proof.doubt or proof.change()
    return Trace(b.kernel, pointers, written, target, lambda: proof.holds() and ops <= registered, doubt)


def with_run_time_control(function: types.FunctionType) -> types.FunctionType:
    try:
        return rewritten(function)
    except NoSource as error:
        raise UsageError(f"{function.__name__} cannot be a kernel, because {error}", defined_at(function)) from None

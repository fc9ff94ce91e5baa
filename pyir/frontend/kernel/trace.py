"""Runs a kernel function once to build its kernel, and knows for how long it would build the same one again."""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Sequence

import attrs

from pyir.codegen import Binary
from pyir.frontend.bytecode import defined_at
from pyir.frontend.caches import keep
from pyir.frontend.kernel.builder import KernelBuilder
from pyir.frontend.kernel.call import Call
from pyir.frontend.kernel.expressions import rewritten
from pyir.frontend.kernel.facts import Needs, require, write_in
from pyir.frontend.kernel.regions import remove_unread
from pyir.frontend.kernel.source import NoSource
from pyir.frontend.kernel.tile_level import TileLevel
from pyir.frontend.proof import prove
from pyir.frontend.prover import Known
from pyir.ir import Kernel, UsageError
from pyir.ir.errors import Diagnostic
from pyir.passes.analysis import written_params
from pyir.passes.pipeline import Pipeline
from pyir.runtime.launch import compiled
from pyir.targets import Target

_BINARIES_KEPT = 256


@attrs.define(eq=False)
class Trace:
    """Without a `doubt`, the function would build the same kernel again for as long as `holds()`."""

    _kernel: Kernel
    _needs: Needs
    written: Sequence[str]
    target: Target
    holds: Callable[[], bool]
    doubt: Diagnostic | None
    _binaries: dict[Hashable, Binary] = attrs.field(factory=dict, init=False)

    def kernel(self, call: Call) -> Kernel:
        """With all that this call shows of its arrays."""
        kernel, aliased = self._kernel.clone(), call.aliased(self.written)
        for name in call.arrays.keys() - aliased:
            i = call.parameters[name]
            kernel.params[i] = attrs.evolve(kernel.params[i], noalias=True, readonly=name not in self.written)
        write_in(kernel, self._needs.facts(call))
        return kernel

    def for_other_calls(self, call: Call) -> Kernel:
        require(kernel := self.kernel(call), self._needs.facts(call))
        return kernel

    def binary(self, call: Call, pipeline: str | Pipeline | None, fast_math: bool) -> Binary:
        key = call.aliased(self.written), self._needs.facts(call), pipeline, fast_math
        if (binary := self._binaries.get(key)) is None:
            binary = compiled(self.kernel(call), self.target, pipeline, fast_math)
            keep(self._binaries, key, binary, _BINARIES_KEPT)
        return binary


def trace(function: types.FunctionType, blank: Kernel, call: Call, target: Target, known: Known) -> Trace:
    """`blank` gives the kernel's name and the size of its blocks."""
    constants = call.constants
    proof = prove(function, [(name, constants.get(name)) for name in (*call.positional, *call.keywords)], known)
    b = KernelBuilder(blank.name, blank.block_size, waves=blank.waves)
    b.kernel.location, b.known_target, b.index_type = defined_at(function), target, call.index_type
    with b.tracing(), TileLevel(b).emitting():
        b.location = b.kernel.location
        declared = {name: how.kind.declare(b, name) for name, how in call.passed.items()}
        b.location = None
        result = with_run_time_control(function)(*(call.positional | declared).values(), **call.keywords)
    if result is not None:
        raise UsageError("a kernel returns nothing; store its results in an array", b.kernel.location)
    remove_unread(b.kernel.body)
    writes = written_params(b.kernel)
    written = [name for name in call.arrays if writes[call.parameters[name]]]
    return Trace(b.kernel, Needs(b.kernel), written, target, proof.holds, proof.doubt or proof.change())


def with_run_time_control(function: types.FunctionType) -> types.FunctionType:
    try:
        return rewritten(function)
    except NoSource as error:
        raise UsageError(f"{function.__name__} cannot be a kernel, because {error}", defined_at(function)) from None

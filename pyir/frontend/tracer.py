"""Gives the formula for a call: an earlier trace where that is proven to hold, and else a new one."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs

from pyir.frontend.arrays import is_array
from pyir.frontend.binding import Spelling, kind_of
from pyir.frontend.caches import keep
from pyir.frontend.formula import Formula, Recording, record
from pyir.frontend.graphs import Graphs
from pyir.frontend.outside import Snapshot, Substitution, is_better_left_to_python
from pyir.frontend.proof import Proof, prove
from pyir.frontend.prover import Known
from pyir.frontend.variants import History, Options, Variants
from pyir.index.expr import Expr
from pyir.ir import UsageError
from pyir.ir.errors import Diagnostic, SymbolicValueError
from pyir.ops.tensor import TensorType

_TRACES_KEPT = 256


@attrs.frozen
class Found:
    """`holds` tests whether a later call may still use `formula`. It is None where that is not worth preparing for.

    `outside` are the arrays that the function reaches, which follow its arguments.
    """

    formula: Formula
    sizes: dict[str, int]
    history: History
    outside: tuple[Any, ...]
    holds: Callable[[], bool] | None
    is_reusable: bool = True  # else Python saw the sizes themselves, and the formula says nothing of other calls


@attrs.frozen
class _Proven:
    kinds: Hashable
    holds: Callable[[], bool]
    formula: Formula
    outside: tuple[Any, ...]
    outside_kinds: list[Any]

    def is_current(self) -> bool:
        """An array can be given another dtype or shape and stay the same object."""
        return self.holds() and _kinds_of(self.outside) == self.outside_kinds


def _kinds_of(outside: Sequence[Any]) -> list[Any]:
    return [kind_of(array, "an array from outside") for array in outside]


class Tracer:
    """The traces of one function."""

    def __init__(self, name: str, function: Callable[..., Any], known: Known, options: Options) -> None:
        self._name, self._function, self._known, self._options = name, function, known, options
        self._graphs = Graphs(options)
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork does not copy the thread that holds one
        self._proven: list[_Proven] = []
        self._doubted: dict[Hashable, Proof] = {}
        self._histories: dict[Hashable, History] = {}

    @property
    def lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def find(self, spelling: Spelling, arguments: Sequence[Any]) -> Found:
        kinds = (spelling.parameters, spelling.nest, *map(kind_of, arguments, spelling.names))
        history = self._history(spelling, arguments)
        proof = self._doubted.get(kinds)
        if proof is None or not proof.holds():
            with self.lock:
                if found := self._reuse(kinds, arguments, history):
                    return found
                proof = self._prove(spelling, arguments)
                if proof.doubt is None:
                    proof, recording = self._record(proof, spelling, arguments)
                    if proof.doubt is None:
                        return self._keep(kinds, proof, recording, history)
                    keep(self._doubted, kinds, proof, _TRACES_KEPT)
                    return self._for_one_call(recording, history)
            keep(self._doubted, kinds, proof, _TRACES_KEPT)
        _, recording = self._record(proof, spelling, arguments)
        return self._for_one_call(recording, history)

    def _for_one_call(self, recording: Recording, history: History) -> Found:
        formula, sizes = self._graphs.formula(recording), recording.trace.sizes.values
        return Found(formula, sizes, history, outside=(), holds=None, is_reusable=False)

    def trace_afresh(self, spelling: Spelling, arguments: Sequence[Any]) -> tuple[Found, Diagnostic | None, list[Expr]]:
        """A formula that owes nothing to earlier calls; why every call traces, if it does; and `Sizes.assumed`."""
        for argument, name in zip(arguments, spelling.names, strict=True):
            kind_of(argument, name)
        proof, recording = self._record(self._prove(spelling, arguments), spelling, arguments)
        formula = recording.formula(Variants(recording.trace.b.kernel, recording.parameters.sources, self._options))
        sizes = recording.trace.sizes
        sizes.pin(sizes.values if proof.doubt else ())  # Python saw the numbers themselves
        found = Found(formula, sizes.values, History(), _outside(proof), None)
        return found, proof.doubt or proof.change(), sizes.assumed()

    def _history(self, spelling: Spelling, arguments: Sequence[Any]) -> History:
        """A name means the same size only among arrays of the same ranks."""
        key = tuple((name, x.dtype, x.ndim) for name, x in zip(spelling.names, arguments, strict=True) if is_array(x))
        if key not in self._histories:
            keep(self._histories, key, History(), _TRACES_KEPT)
        return self._histories.get(key) or History()

    def _reuse(self, kinds: Hashable, arguments: Sequence[Any], history: History) -> Found | None:
        self._proven = [own for own in self._proven if own.kinds != kinds or own.is_current()]
        for own in self._proven:
            if own.kinds == kinds and (sizes := own.formula.sizes_for((*arguments, *own.outside))) is not None:
                return Found(own.formula, sizes, history, own.outside, own.holds)
        return None

    def _prove(self, spelling: Spelling, arguments: Sequence[Any]) -> Proof:
        given = [(name, None if is_array(x) else x) for name, x in zip(spelling.names, arguments, strict=True)]
        kinds = () if spelling.nest is None else spelling.nest.kinds()
        classes = [(kind.__name__, kind) for kind in kinds if hasattr(kind, "_make")]
        passed = [(name, None) for name in spelling.parameters]
        return prove(self._function, [*passed, *given, *classes], self._known, is_array)

    def _record(self, proof: Proof, spelling: Spelling, arguments: Sequence[Any]) -> tuple[Proof, Recording]:
        """The proof comes back with a doubt if the function needs the outside arrays themselves."""
        for value, site in proof.identified:
            for argument, name in zip(arguments, spelling.names, strict=True):
                if is_array(argument) and any(value is x for x in (argument, *type(argument).__mro__[:-1])):
                    advice = "default to None" if value is argument else "use isinstance"
                    message = f"{name} is a stand-in while it is traced, so `is` and type() cannot match {site.name}"
                    raise UsageError(f"{message}; {advice}", site.location)
        failure = None
        if proof.doubt is None and proof.arrays:
            before = Snapshot(proof.containers)
            try:
                if recording := self._record_with_outside(proof, spelling, arguments):
                    return proof, recording
            except Exception as error:  # whatever it is, the arrays themselves will show if it is the user's
                failure = error
            before.restore()
            site = proof.arrays[0][1]
            proof = attrs.evolve(proof, doubt=Diagnostic(f"it needs the elements of {site.name}", site.location))
        call = functools.partial(spelling.call, self._function)
        try:
            return proof, record(self._name, call, arguments, spelling.names, is_reusable=proof.doubt is None)
        except SymbolicValueError as error:  # NumPy cannot index by a tensor, so the first try came further
            raise (failure or error) from None

    def _record_with_outside(self, proof: Proof, spelling: Spelling, arguments: Sequence[Any]) -> Recording | None:
        count = len(arguments)

        def call(stand_ins: Sequence[Any]) -> Any:
            for stand_in in stand_ins[count:]:
                stand_in.is_updated_in_place = True
            substituted = Substitution(proof, stand_ins[count:])
            function, given = substituted(self._function), [*map(substituted, stand_ins[:count])]
            copies = Snapshot(substituted.containers)
            result = spelling.call(function, given)
            if copies.changed():
                raise UsageError("it changes a list or a dict that holds an array")
            return result

        names = [*spelling.names, *[site.name for _, site in proof.arrays]]
        recording = record(self._name, call, (*arguments, *_outside(proof)), names, is_reusable=True)
        graph = recording.trace.b.kernel
        params = zip(
            (x for x in graph.body.args if isinstance(x.type, TensorType)), recording.parameters.sources, strict=True
        )
        outside = [param for param, source in params if count <= source.position < len(names)]
        return None if is_better_left_to_python(graph, outside) else recording

    def _keep(self, kinds: Hashable, proof: Proof, recording: Recording, history: History) -> Found:
        outside, sizes, holds = _outside(proof), recording.trace.sizes.values, proof.holds
        formula, outside_kinds = self._graphs.formula(recording), _kinds_of(outside)
        if not holds():  # it has changed what it reads, and must do so again even if someone changes that back
            return Found(formula, sizes, history, outside, None)
        self._proven = [*self._proven[1 - _TRACES_KEPT :], _Proven(kinds, holds, formula, outside, outside_kinds)]
        # A graph that comes again suggests a value that changes at each call, so wait until this trace is reused.
        is_new = formula.variants.graph is recording.trace.b.kernel
        return Found(formula, sizes, history, outside, holds if is_new else None)


def _outside(proof: Proof) -> tuple[Any, ...]:
    return () if proof.doubt else tuple(array for array, _ in proof.arrays)

"""Gives the formula for a call: an earlier trace where that is proven to hold, and else a new one."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs

from pyir.frontend import arrays
from pyir.frontend.binding import Spelling, kind_of
from pyir.frontend.caches import keep
from pyir.frontend.formula import Formula, Options, Recording, record
from pyir.frontend.graphs import Graphs, mapped_ops
from pyir.frontend.proof import Known, Proof, prove
from pyir.ir import UsageError
from pyir.ir.errors import Diagnostic
from pyir.registry.table import OPS

_TRACES_KEPT = 256
_BUILT_IN_OPS = frozenset(OPS)


@attrs.frozen
class Found:
    """`holds` tests whether a later call may still use `formula`. It is None where that is not worth preparing for."""

    formula: Formula
    sizes: dict[str, int]
    holds: Callable[[], bool] | None


class Tracer:
    """The traces of one function."""

    def __init__(self, name: str, function: Callable[..., Any], known: Known, options: Options) -> None:
        self._name, self._function, self._known, self._options = name, function, known, options
        self._graphs = Graphs(options)
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork does not copy the thread that holds one
        self._proven: list[tuple[Hashable, Callable[[], bool], Formula]] = []
        self._doubted: dict[Hashable, Proof] = {}

    def find(self, spelling: Spelling, arguments: Sequence[Any]) -> Found:
        kinds = (spelling.names, *map(kind_of, arguments, spelling.names))
        proof = self._doubted.get(kinds)
        if proof is None or not proof.holds():
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                if found := self._reuse(kinds, arguments):
                    return found
                proof = self._prove(spelling, arguments)
                if proof.doubt is None:
                    return self._trace_to_keep(kinds, proof, spelling, arguments)
            keep(self._doubted, kinds, proof, _TRACES_KEPT)
        recording = self._record(proof, spelling, arguments)
        return Found(self._graphs.formula(recording), recording.trace.sizes, None)

    def trace_afresh(self, spelling: Spelling, arguments: Sequence[Any]) -> tuple[Found, Diagnostic | None]:
        """A formula that owes nothing to earlier calls, and why every call traces, if it does."""
        for argument, name in zip(arguments, spelling.names, strict=True):
            kind_of(argument, name)
        proof = self._prove(spelling, arguments)
        recording = self._record(proof, spelling, arguments)
        return Found(recording.formula(self._options), recording.trace.sizes, None), proof.doubt or proof.change()

    def _reuse(self, kinds: Hashable, arguments: Sequence[Any]) -> Found | None:
        self._proven = [(traced, holds, f) for traced, holds, f in self._proven if traced != kinds or holds()]
        for traced, holds, formula in self._proven:
            if traced == kinds and (sizes := formula.sizes_for(arguments)) is not None:
                return Found(formula, sizes, holds)
        return None

    def _prove(self, spelling: Spelling, arguments: Sequence[Any]) -> Proof:
        given = [None if arrays.is_array(argument) else argument for argument in arguments]
        return prove(self._function, list(zip(spelling.names, given, strict=True)), self._known)

    def _record(self, proof: Proof, spelling: Spelling, arguments: Sequence[Any]) -> Recording:
        for value, site in proof.identified:
            for argument, name in zip(arguments, spelling.names, strict=True):
                if arrays.is_array(argument) and any(value is x for x in (argument, *type(argument).__mro__[:-1])):
                    advice = "default to None" if value is argument else "use isinstance"
                    message = f"{name} is a stand-in while it is traced, so `is` and type() cannot match {site.name}"
                    raise UsageError(f"{message}; {advice}", site.location)
        call = functools.partial(spelling.call, self._function)
        return record(self._name, call, arguments, spelling.names, is_reusable=proof.doubt is None)

    def _trace_to_keep(self, kinds: Hashable, proof: Proof, spelling: Spelling, arguments: Sequence[Any]) -> Found:
        recording = self._record(proof, spelling, arguments)
        users_ops = {name: op for name, op in mapped_ops(recording.trace).items() if name not in _BUILT_IN_OPS}
        holds: Callable[[], bool]
        holds = (lambda: proof.holds() and users_ops.items() <= OPS.items()) if users_ops else proof.holds
        formula = self._graphs.formula(recording)
        if not holds():  # it has changed what it reads, and must do so again even if someone changes that back
            return Found(formula, recording.trace.sizes, None)
        self._proven = [*self._proven[1 - _TRACES_KEPT :], (kinds, holds, formula)]
        # A graph that comes again suggests a value that changes at each call, so wait until this trace is reused.
        is_new = formula.graph is recording.trace.b.kernel
        return Found(formula, recording.trace.sizes, holds if is_new else None)

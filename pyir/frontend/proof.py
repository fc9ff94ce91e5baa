"""Proves that a function depends on nothing but its arguments and a list of guards, so that a trace can be reused.

Every value in a running function is an argument, a constant, something read from outside, or made of those by
instructions and calls. So it is enough that each instruction, and each object within reach, is of a known kind,
and that whatever can change about those objects is guarded. Anything else is a doubt, which only costs time.

A proven function also has no way to tell an argument from a faithful stand-in: `type`, `id`, `is` and exception
handlers are doubts. Guards are taken before the function runs, so one that changes what it reads breaks them itself.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Mapping, Sequence

import attrs

from pyir.frontend import bytecode
from pyir.frontend.guards import Guard, Site, all_of
from pyir.frontend.prover import Known, Prover
from pyir.ir.errors import Diagnostic
from pyir.registry.table import FORGOTTEN


@attrs.frozen
class Proof:
    """Without a `doubt`, the function does the same with the same arguments for as long as `holds()`.

    `identified` lists outside objects that it compares by identity, with a value or with the `type` of one.
    `arrays` are those that it reaches, for which it must be given stand-ins. `links` says for the id of each object
    what it holds, and under which key; `containers` are the lists, sets and dicts among them.
    """

    doubt: Diagnostic | None
    holds: Callable[[], bool]
    identified: Sequence[tuple[object, Site]]
    arrays: Sequence[tuple[object, Site]]
    links: Mapping[int, Sequence[tuple[Hashable, object]]]
    containers: Sequence[object]
    guards: Sequence[Guard]

    def change(self) -> Diagnostic | None:
        """Asked after the function has run: what it has changed of the things that it reads."""
        broken = () if self.holds() else (guard.site for guard in self.guards if not all_of([guard])())
        return next((Diagnostic(f"it changes {site.name}", site.location) for site in broken), None)


def prove(
    function: Callable[..., object],
    arguments: Sequence[tuple[str, object]],
    known: Known,
    is_array: Callable[[object], bool] = lambda value: False,
) -> Proof:
    """`arguments` holds the name and value of each one that is passed, with None for a stand-in. Nothing is called."""
    prover = Prover(known, is_array)
    site = Site(getattr(function, "__name__", type(function).__name__), bytecode.defined_at(function))
    prover.guards.append(Guard(Site("the ops", site.location), "len({0}) == {1}", (FORGOTTEN, len(FORGOTTEN))))
    try:
        if type(function) is types.FunctionType and known(function) is None:
            prover.visit_function(function, site, passed=dict(arguments))
        else:
            prover.reach(function, site)
        for name, value in arguments:
            prover.reach(value, Site(name, site.location))
        prover.finish()
    except Exception as error:  # some objects raise at a mere look, and the call may never touch them
        prover.distrust(f"reaches an object that cannot be inspected: {error!r:.80}", site.location)
    holds = all_of(prover.guards)
    return Proof(prover.doubt, holds, prover.identified, prover.arrays, prover.links, prover.containers, prover.guards)

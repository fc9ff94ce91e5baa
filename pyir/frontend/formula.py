"""A traced function: its graph, and the calls for which that graph holds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs

from pyir.frontend import arrays, memory
from pyir.frontend.binding import is_number
from pyir.frontend.operands import as_tensor, copied
from pyir.frontend.parameters import Parameters
from pyir.frontend.scalars import Replay, fixed
from pyir.frontend.sizes import Fact, Measure, names_in
from pyir.frontend.tensor_level import TensorLevel
from pyir.frontend.trace import Trace, names_of
from pyir.frontend.traced import value_of
from pyir.frontend.variants import History, Variant, Variants
from pyir.ir import UsageError
from pyir.ops import tensor
from pyir.ops.tensor.views import give_sizes


@attrs.frozen(eq=False)
class Formula:
    """`numbers` and `arrays` are places among the arguments, and `written` places among those arrays.

    `replay` gives the bits of the scalar parameters, and then the sizes `counted`, which numbers have a part in.
    `constants` are arrays that follow the arguments. `wrap` turns a list of results into what the function returned.
    """

    variants: Variants
    measure: Measure
    replay: Replay
    deciders: Sequence[set[str] | None]
    counted: Sequence[str]
    numbers: Sequence[int]
    arrays: Sequence[int]
    written: frozenset[int]
    groups: Hashable
    constants: Sequence[Any]
    wrap: Callable[[list[Any]], Any]

    def sizes_for(self, arguments: Sequence[Any]) -> dict[str, int] | None:
        """The named sizes for arguments of the traced kinds; None if the graph does not hold for them."""
        if _groups([arguments[position] for position in self.arrays], self.written) != self.groups:
            return None
        return None if self.replay(arguments) is None else self.measure(arguments)

    def scalars(self, arguments: Sequence[Any]) -> list[int]:
        """Of arguments for which it holds."""
        return (self.replay(arguments) or [])[: len(self.deciders)]

    def variant(self, sizes: Mapping[str, int], scalars: Sequence[int], history: History) -> Variant:
        return self.variants.choose(sizes, scalars, self.deciders, history)


def _groups(given: Sequence[Any], written: frozenset[int]) -> Hashable:
    return tuple(tuple(place for place, _ in group) for group in memory.sharing(given, written)) if written else ()


@attrs.frozen
class Recording:
    """One run of a function: its ops as they came, and how its results were packed."""

    trace: Trace
    parameters: Parameters
    facts: Sequence[Fact]
    wrap: Callable[[list[Any]], Any]

    def formula(self, variants: Variants) -> Formula:
        """`variants` are those of its graph, or of an equal one."""
        trace, sizes, arguments = self.trace, self.trace.sizes, self.trace.recorder.arguments
        counted = self._counted()
        places = [source.position for source in self.parameters.sources if source.position < len(arguments)]
        places = list(dict.fromkeys(places))
        written = frozenset(place for place, position in enumerate(places) if position in self.parameters.written)
        return Formula(
            variants,
            sizes.measure(self.facts),
            trace.recorder.replay([*trace.scalars.values(), *[sizes.scalars[name] for name in counted]]),
            deciders=[*map(sizes.names_under, trace.scalars.values())],
            counted=counted,
            numbers=[scalar.order for scalar in arguments if is_number(scalar.value)],
            arrays=places,
            written=written,
            groups=_groups([arguments[position].value for position in places], written),
            constants=self.parameters.constants,
            wrap=self.wrap,
        )

    def _counted(self) -> list[str]:
        """The sizes that numbers have a part in, and that are used. A fact may use any."""
        sizes, body = self.trace.sizes, self.trace.b.kernel.body
        if self.facts or not sizes.of_numbers:
            return list(sizes.of_numbers)
        used = names_in(sizes.never_negative).union(*map(names_of, (*body.args, *body)))
        return [name for name in sizes.of_numbers if name in used]


def record(
    name: str, call: Callable[[list[Any]], Any], arguments: Sequence[Any], names: Sequence[str], *, is_reusable: bool
) -> Recording:
    """Run `call` on stand-ins for `arguments`."""
    trace = Trace(name, arguments, names, is_reusable=is_reusable)
    level, stand_ins = TensorLevel(trace), list(arguments)
    with trace.recording(), level.emitting():
        firsts: dict[int, int] = {}
        for position, argument in enumerate(arguments):
            if arrays.is_array(argument):
                first = firsts.setdefault(id(argument), position)
                is_again = first < position and not is_reusable  # the function may ask whether two are one
                stand_ins[position] = stand_ins[first] if is_again else level.parameters.argument(position)
            elif is_number(argument) and is_reusable:
                stand_ins[position] = trace.recorder.arguments[position]
        returned, results = call(stand_ins), list[Any]()
        if returned is None and not level.parameters.written:  # the likely cause of the error that follows
            level.parameters.warn_of_lost_updates([])
        wrap = (lambda _: None) if returned is None and level.parameters.written else _flatten(returned, results, name)
        values = [value_of(as_tensor(result)) for result in results]
        # Results are new arrays, even where the function gives back an argument.
        values = [value if value.op else copied(value).value for value in values]
        level.parameters.finish()
        level.parameters.warn_of_lost_updates(values)
        trace.b.create(tensor.return_, values)
    give_sizes(trace.b.kernel, {})
    return Recording(trace, level.parameters, level.facts if level.has_written else (), wrap)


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
        raise UsageError(
            f"{name} must return a tensor, or a tuple, list or dict of them, or write an argument; got {returned!r:.80}"
        )
    results.append(returned)
    return operator.itemgetter(len(results) - 1)

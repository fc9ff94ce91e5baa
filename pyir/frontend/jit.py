"""`@pyir.jit`: traces a function of arrays, and launches its kernels."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

import attrs

from pyir.frontend import arrays
from pyir.frontend.binding import CALL_OPTIONS, KEY_OF, Spelling
from pyir.frontend.bytecode import defined_at
from pyir.frontend.caches import keep
from pyir.frontend.calls import Call
from pyir.frontend.formula import Options
from pyir.frontend.level import LEVEL
from pyir.frontend.lowered import Lowered
from pyir.frontend.routine import Place
from pyir.frontend.tracer import Found, Tracer
from pyir.frontend.trusted import is_trusted
from pyir.ir import UsageError
from pyir.ir.errors import unknown_name
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.runtime.tensors import outside_torch_compile, require_eager
from pyir.targets import Target, get_target

_CALLS_KEPT = 4096


class JitFunction:
    """A function of arrays that runs as fused kernels. Calls also take `device=` and `target=`."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], *, fuse: bool = True, fast_math: bool = False) -> None:
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise UsageError(f"jit takes a Python function, got {function!r:.80}") from None
        for name in (name for name in CALL_OPTIONS if name in parameters):
            raise UsageError(f"a jit function cannot have a parameter {name!r}: calls take that as an option")
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", "formula").strip("<>")[:MAX_NAME_LENGTH] or "formula"
        self._takes_self, self._fast_math = "self" in parameters, bool(fast_math)
        self._tracer = Tracer(self._name, function, _known, Options(bool(fuse), bool(fast_math)))
        self._proven_calls: dict[Hashable, tuple[Callable[[], bool], Spelling, Call]] = {}  # by how they are written
        self._graph_calls: dict[Hashable, Call] = {}  # for new traces, by graph and arrays

    @outside_torch_compile
    def __call__(
        self, /, *args: Any, device: str | None = None, target: str | Target | None = None, **named: Any
    ) -> Any:
        if LEVEL.get() is not None:  # inside another jit function or a kernel, it is part of that one
            return self.__wrapped__(*args, **named)
        given = (*args, *named.values()) if named else args
        try:
            key: tuple[Hashable, ...] = (device, target, *named) if named else (device, target)
            for argument in given:  # this runs at each call, and a comprehension costs more
                key += (KEY_OF[type(argument)](argument),)
            holds, spelling, call = self._proven_calls[key]
        except (KeyError, TypeError, RuntimeError):  # new, or bad, which the long way will say
            pass
        else:
            arguments = given + spelling.defaults if spelling.places is None else spelling.arrange(given)
            if holds() and (scalars := call.scalars(arguments)) is not None:
                return call.run(arguments, scalars)
        return self._call_anew(given, list(named), device, target)

    def _call_anew(
        self, given: tuple[Any, ...], keywords: list[str], device: str | None, target: str | Target | None
    ) -> Any:
        require_eager(given)
        spelling = Spelling.of(self._name, self.__wrapped__, len(given) - len(keywords), keywords)
        arguments = spelling.arrange(given)
        found = self._tracer.find(spelling, arguments)
        inputs = [arguments[position] for position in found.formula.arrays.values()]
        place = Place.of(inputs, device, target)
        if found.holds is None:
            return self._run_once(found, arguments, inputs, place)
        call = Call(found.formula, found.sizes, arguments, place)
        holds = _with_defaults(found.holds, spelling.defaults)
        keep(self._proven_calls, (device, target, *keywords, *_keys(given)), (holds, spelling, call), _CALLS_KEPT)
        return call.run(arguments, call.scalars(arguments) or [])

    def _run_once(self, found: Found, arguments: Sequence[Any], inputs: Sequence[Any], place: Place) -> Any:
        """Traces of one graph share a prepared call, and each brings its own scalars and packs its own results."""
        formula = found.formula
        key = (formula.graph, place.device, place.target, *_keys(inputs))
        call = self._graph_calls.get(key)
        if call is None:
            call = Call(attrs.evolve(formula, wrap=list), found.sizes, arguments, place)
            keep(self._graph_calls, key, call, _CALLS_KEPT)
        return formula.wrap(call.run(arguments, formula.replay(arguments) or []))

    @outside_torch_compile
    def lower(
        self, /, *args: Any, device: str | None = None, target: str | Target | None = None, **named: Any
    ) -> Lowered:
        """The graph and the kernels for such arguments. Nothing runs, and only their dtypes and shapes are read."""
        spelling = Spelling.of(self._name, self.__wrapped__, len(args), list(named))
        arguments = spelling.arrange((*args, *named.values()))
        found, doubt = self._tracer.trace_afresh(spelling, arguments)
        inputs = [arguments[position] for position in found.formula.arrays.values()]
        place = Place.of(inputs, device, None) if target is None else Place(None, None, get_target(target))
        stages = found.formula.runner.stages(place.target, found.sizes)
        graph = found.formula.runner.lowering(place.target).formula
        kernels = [stage.kernel for stage in stages]
        return Lowered(graph.clone(), kernels, place.target, graph, stages, found.sizes, self._fast_math, doubt)

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        if instance is not None and self._takes_self:
            raise UsageError(
                f"{self._name} is a jit function and cannot take self; make it a @staticmethod or a plain function, "
                "and pass it the arrays that it needs, as in formula(x, self.weight)",
                defined_at(self.__wrapped__),
            )
        return self

    def __reduce__(self) -> str:
        return str(getattr(self, "__qualname__", self._name))

    def __repr__(self) -> str:
        return f"<jit function {self._name}>"


def _known(value: object) -> Sequence[str] | None:
    return ("__wrapped__",) if type(value) is JitFunction else () if is_trusted(value) else None


def _keys(arguments: Sequence[Any]) -> list[Hashable]:
    return [KEY_OF[type(argument)](argument) for argument in arguments]


def _with_defaults(holds: Callable[[], bool], defaults: Sequence[Any]) -> Callable[[], bool]:
    """An array that is a default is not in a call's key, but it too can be given another shape."""
    kept = list(filter(arrays.is_array, defaults))
    keys = _keys(kept)
    return (lambda: holds() and _keys(kept) == keys) if kept else holds


@overload
def jit(function: Callable[..., Any], /, *, fuse: bool = True, fast_math: bool = False) -> JitFunction: ...
@overload
def jit(*, fuse: bool = True, fast_math: bool = False) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(function: Any = None, /, *, fuse: bool = True, fast_math: bool = False, **unknown: object) -> Any:
    """Compile a function of arrays, written with `pyir.tensor`, into fused kernels.

    With `fuse=False` each op is a kernel. `fast_math` allows contraction and approximate division and functions.
    """
    for name in unknown:
        raise unknown_name("option", name, ("fuse", "fast_math"))
    decorate = functools.partial(JitFunction, fuse=fuse, fast_math=fast_math)
    return decorate if function is None else decorate(function)

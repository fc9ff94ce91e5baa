"""`@pyir.jit`: traces a function of arrays, and launches its kernels."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack, overload

import attrs

from pyir.frontend import arrays
from pyir.frontend.binding import CALL_OPTIONS, KEY_OF, Spelling, array_key, keys_of
from pyir.frontend.bytecode import defined_at
from pyir.frontend.caches import keep
from pyir.frontend.calls import Call, Run, call_of
from pyir.frontend.constants import Constants
from pyir.frontend.level import LEVEL
from pyir.frontend.lowered import Lowered
from pyir.frontend.routine import Place
from pyir.frontend.tracer import Found, Tracer
from pyir.frontend.trusted import is_trusted
from pyir.frontend.variants import Options, Variant
from pyir.ir import UsageError
from pyir.ir.errors import unknown_name
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.passes import Pipeline
from pyir.passes.pipeline import Steps
from pyir.runtime.tensors import outside_torch_compile, require_eager
from pyir.targets import Target, get_target

_CALLS_KEPT = 4096
_Entry: TypeAlias = tuple[Callable[[], bool], tuple[Any, ...] | None, Spelling, Call]


class JitFunction:
    """A function of arrays that runs as fused kernels. Calls also take `device=` and `target=`."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        fuse: bool = True,
        fast_math: bool = False,
        dynamic: bool | None = None,
        pipeline: Steps | None = None,
    ) -> None:
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise UsageError(f"jit takes a Python function, got {function!r:.80}") from None
        for name in (name for name in CALL_OPTIONS if name in parameters):
            raise UsageError(f"a jit function cannot have a parameter {name!r}: calls take that as an option")
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", "formula").strip("<>")[:MAX_NAME_LENGTH] or "formula"
        self._takes_self = "self" in parameters
        passes = None if pipeline is None else Pipeline(pipeline)
        options = Options(bool(fuse), bool(fast_math), passes, None if dynamic is None else bool(dynamic))
        self._tracer = Tracer(self._name, function, _known, options)
        self._proven_calls: dict[Hashable, _Entry] = {}  # by how they are written
        self._runs: dict[Hashable, Run] = {}  # by graph, sizes and arrays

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
            holds, suffix, spelling, call = self._proven_calls[key]
        except (KeyError, TypeError, RuntimeError):  # new, or bad, which the long way will say
            pass
        else:
            arguments = spelling.arrange(given) if suffix is None else given + suffix
            if holds() and (scalars := call.scalars(arguments)) is not None:
                return call.wrap(call.run(arguments, scalars))
        return self._call_anew(given, list(named), device, target)

    def _call_anew(
        self, given: tuple[Any, ...], keywords: list[str], device: str | None, target: str | Target | None
    ) -> Any:
        spelling = Spelling.of(self._name, self.__wrapped__, given, keywords)
        arguments = spelling.arrange(given)
        require_eager(arguments)
        found = self._tracer.find(spelling, arguments)
        formula, arguments = found.formula, (*arguments, *found.outside)
        scalars = formula.scalars(arguments)
        with self._tracer.lock:
            variant = formula.variant(found.sizes, scalars, found.history)
        run = self._prepared(found, variant, arguments, device, target)
        if found.holds is not None:
            spelling = attrs.evolve(spelling, outside=found.outside)
            call = call_of(formula, variant, found.sizes, run, arguments)
            entry = _with_kept(found.holds, spelling.defaults + found.outside), spelling.suffix, spelling, call
            keep(self._proven_calls, (device, target, *keywords, *keys_of(given)), entry, _CALLS_KEPT)
        return formula.wrap(run(arguments, variant.passed(scalars)))

    def _prepared(
        self, found: Found, variant: Variant, arguments: Sequence[Any], device: str | None, target: str | Target | None
    ) -> Run:
        """Traces of one graph share it, and each brings its own scalars and constants and packs its own results."""
        constants = Constants(found.formula, arguments) if found.formula.constants else None
        whole = arguments if constants is None else (*arguments, *constants.arrays)
        inputs = [whole[source.position] for source in found.formula.variants.sources]
        place = Place.of(inputs, device, target)
        key = (variant, place.device, place.target, *found.sizes.items(), *map(array_key, inputs))
        if (run := self._runs.get(key)) is None:
            run = variant.runner.prepare(variant.sizes(found.sizes), whole, place).run
            keep(self._runs, key, run, _CALLS_KEPT)
        return run if constants is None else constants.passed_to(run)

    @outside_torch_compile
    def lower(
        self, /, *args: Any, device: str | None = None, target: str | Target | None = None, **named: Any
    ) -> Lowered:
        """The graph and the kernels for such arguments. Nothing runs, and only their dtypes and shapes are read."""
        given = (*args, *named.values())
        spelling = Spelling.of(self._name, self.__wrapped__, given, list(named))
        arguments = spelling.arrange(given)
        found, doubt, assumed = self._tracer.trace_afresh(spelling, arguments)
        arguments = (*arguments, *found.outside)
        variant = found.formula.variant(found.sizes, found.formula.scalars(arguments), found.history)
        inputs = [arguments[position] for position in found.formula.arrays]
        place = Place.of(inputs, device, None) if target is None else Place(None, None, get_target(target))
        return Lowered(variant.runner, place.target, variant.sizes(found.sizes), doubt, assumed)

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


def trace_of(function: JitFunction, args: Sequence[Any], named: dict[str, Any]) -> tuple[Spelling, Found]:
    """The trace that such a call would run."""
    given = (*args, *named.values())
    spelling = Spelling.of(function._name, function.__wrapped__, given, list(named))
    return spelling, function._tracer.find(spelling, spelling.arrange(given))


def _known(value: object) -> Sequence[str] | None:
    return ("__wrapped__",) if type(value) is JitFunction else () if is_trusted(value) else None


def _with_kept(holds: Callable[[], bool], others: Sequence[Any]) -> Callable[[], bool]:
    """An array that is a default or comes from outside is not in a call's key, but it can be given another shape."""
    kept = list(filter(arrays.is_array, others))
    keys = keys_of(kept)
    return (lambda: holds() and keys_of(kept) == keys) if kept else holds


class _Options(TypedDict, total=False):
    fuse: bool
    fast_math: bool
    dynamic: bool | None
    pipeline: Steps | None


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[_Options]) -> JitFunction: ...
@overload
def jit(**options: Unpack[_Options]) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Any = None,
    /,
    *,
    fuse: bool = True,
    fast_math: bool = False,
    dynamic: bool | None = None,
    pipeline: Steps | None = None,
    **unknown: object,
) -> Any:
    """Compile a function of arrays, written with `pyir.tensor`, into fused kernels.

    With `fuse=False` each op is a kernel. `fast_math` allows contraction and approximate division and functions.
    A row's length is compiled in until it changes: with `dynamic=False` always, and with True never.
    """
    for name in unknown:
        raise unknown_name("option", name, _Options.__annotations__)
    decorate = functools.partial(JitFunction, fuse=fuse, fast_math=fast_math, dynamic=dynamic, pipeline=pipeline)
    return decorate if function is None else decorate(function)

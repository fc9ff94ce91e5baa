"""`@pyir.jit`: traces a function of arrays once, and from then on launches its kernels."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

from pyir.frontend.binding import CALL_OPTIONS, KEY_OF, Spelling, kind_of
from pyir.frontend.calls import Call, Place, prepare_call
from pyir.frontend.formula import Formula, trace
from pyir.frontend.lowered import Lowered
from pyir.frontend.trace import ACTIVE
from pyir.frontend.watch import Watch
from pyir.ir import Target, UsageError, get_target
from pyir.ir.errors import unknown_name
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ops import tensor
from pyir.registry.table import OPS

_FORMULAS_KEPT, _CALLS_KEPT = 256, 4096
_BUILT_IN_OPS = frozenset(OPS)


class JitFunction:
    """A function of arrays that runs as fused kernels. Calls also take `device=` and `target=`."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], *, fuse: bool = True, fast_math: bool = False) -> None:
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise UsageError(f"jit takes a Python function, got {function!r:.80}") from None
        for name in (name for name in CALL_OPTIONS if name in self._signature.parameters):
            raise UsageError(f"a jit function cannot have a parameter {name!r}: calls take that as an option")
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", "formula").strip("<>")[:MAX_NAME_LENGTH] or "formula"
        self._fuse, self._fast_math = bool(fuse), bool(fast_math)
        self._lock = threading.RLock()
        self._spellings: dict[Hashable, Spelling] = {}
        self._formulas: list[tuple[Hashable, list[Any], Formula]] = []
        self._calls: dict[Hashable, Call] = {}
        self._watch = Watch(())

    def __call__(
        self, /, *args: Any, device: str | None = None, target: str | Target | None = None, **named: Any
    ) -> Any:
        if ACTIVE.get() is not None:  # inside another jit function, it is part of that formula
            return self.__wrapped__(*args, **named)
        spelling, arguments = self._arrange(args, named)
        try:
            call = self._calls[spelling.names, device, target, *[KEY_OF[type(x)](x) for x in arguments]]
        except (KeyError, TypeError, RuntimeError):  # new, or bad, which the long way will say
            pass
        else:
            if not self._watch.changed() and (scalars := call.scalars(arguments)) is not None:
                return call.run(arguments, scalars)
        with self._lock:
            formula, sizes = self._formula(spelling, arguments)
            given = [arguments[position] for position in formula.arrays.values()]
            call = prepare_call(formula, sizes, given, Place.of(given, device, target), self._fast_math)
            if len(self._calls) >= _CALLS_KEPT:
                self._calls.clear()
            self._calls[spelling.names, device, target, *[KEY_OF[type(x)](x) for x in arguments]] = call
        return call.run(arguments, call.scalars(arguments) or [])

    def lower(
        self, /, *args: Any, device: str | None = None, target: str | Target | None = None, **named: Any
    ) -> Lowered:
        """The graph and the kernels for such arguments. Nothing runs, and only their dtypes and shapes are read."""
        spelling, arguments = self._arrange(args, named)
        with self._lock:
            formula, sizes = self._formula(spelling, arguments)
            given = [arguments[position] for position in formula.arrays.values()]
            place = Place.of(given, device, None) if target is None else Place(None, None, get_target(target))
            stages = formula.stages(place.target, place.lds_bytes)
        kernels = [stage.kernel.clone() for stage in stages]
        return Lowered(formula.graph.clone(), kernels, place.target, formula.graph, stages, sizes, self._fast_math)

    def _arrange(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Spelling, Sequence[Any]]:
        key = (len(args), *named) if named else len(args)
        spelling = self._spellings.get(key)
        if spelling is None:
            spelling = self._spellings[key] = Spelling.of(self._name, self._signature, len(args), list(named))
        given = (*args, *named.values(), *spelling.defaults) if named else args + spelling.defaults
        return spelling, given if spelling.places is None else [given[place] for place in spelling.places]

    def _formula(self, spelling: Spelling, arguments: Sequence[Any]) -> tuple[Formula, dict[str, int]]:
        """A trace that holds for these arguments, and its sizes for them."""
        if self._watch.changed():
            self._formulas.clear()
            self._calls.clear()
        kinds = (spelling.names, *map(kind_of, arguments, spelling.names))
        for traced_kinds, _, formula in self._formulas:
            if traced_kinds == kinds and (sizes := formula.sizes_for(arguments)) is not None:
                return formula, sizes

        call = functools.partial(spelling.call, self.__wrapped__)
        formula = trace(self._name, call, arguments, spelling.names, fuse=self._fuse)
        if len(self._formulas) >= _FORMULAS_KEPT:
            del self._formulas[0]
            self._calls.clear()
        self._formulas.append((kinds, [argument for argument in arguments if callable(argument)], formula))
        self._renew_watch()
        sizes = formula.sizes_for(arguments)
        assert sizes is not None
        return formula, sizes

    def _renew_watch(self) -> None:
        """After a trace, so that what the function itself changes does not count."""
        watch = Watch([self.__wrapped__, *[function for _, functions, _ in self._formulas for function in functions]])
        ops = [op for _, _, formula in self._formulas for op in formula.graph.body if op.definition is tensor.map_]
        for name in {op.attrs["op"] for op in ops} - _BUILT_IN_OPS:  # a user's op can be defined anew
            watch.follow(functools.partial(OPS.get, name))
        self._watch = watch

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        if instance is not None and "self" in self._signature.parameters:
            raise UsageError(f"{self._name} is a jit function and cannot take self; make it a @staticmethod")
        return self

    def __reduce__(self) -> str:
        return str(getattr(self, "__qualname__", self._name))

    def __repr__(self) -> str:
        return f"<jit function {self._name}>"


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

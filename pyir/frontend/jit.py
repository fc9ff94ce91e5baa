"""`@pyir.jit`: traces a function of arrays once, and from then on launches its kernels."""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

import attrs
import numpy as np

from pyir.frontend import arrays
from pyir.frontend.calls import Call, place_of, prepare_call
from pyir.frontend.formula import Formula, is_number, trace
from pyir.frontend.lowered import Lowered
from pyir.frontend.trace import is_tracing
from pyir.frontend.traced import check_call
from pyir.frontend.watch import Watch
from pyir.ir import ScalarType, Target, UsageError, get_target
from pyir.ir.errors import unknown_name
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.ops import tensor
from pyir.registry.table import OPS
from pyir.runtime.arguments import is_torch_tensor

_FORMULAS_KEPT, _CALLS_KEPT = 256, 4096
_RESERVED = ("device", "target")
_KEY_OF: dict[type, Callable[[Any], Hashable]] = {}  # for each kind of argument seen, what a call depends on


def _is_static(argument: Any) -> bool:
    is_dtype = isinstance(argument, ScalarType | np.dtype) or type(argument).__name__ == "dtype"
    return (
        is_dtype
        or argument is None
        or isinstance(argument, bool | str | enum.Enum)
        or (callable(argument) and isinstance(argument, Hashable))
    )


def _static_key(argument: Any) -> Hashable:
    return type(argument), argument


def _kind_of(argument: Any, name: str) -> Hashable:
    """What a trace depends on, apart from sizes and scalars' values."""
    if arrays.is_array(argument):
        element, shape = arrays.describe(argument, name)
        fields = ("dtype", "shape", "device", "layout") if is_torch_tensor(argument) else ("dtype", "shape")
        _KEY_OF[type(argument)] = operator.attrgetter(*fields)
        return element, len(shape)
    if is_number(argument):
        _KEY_OF[type(argument)] = type
        return type(argument)
    if not _is_static(argument):
        raise UsageError(
            f"{name} must be a NumPy array, a torch tensor, a number, or a switch such as a bool, a string, a dtype "
            f"or a function; got {type(argument).__name__}"
        )
    _KEY_OF[type(argument)] = _static_key
    return _static_key(argument)


@attrs.frozen
class _Spelling:
    """One way to write a call. Every spelling gives the arguments in one order, with the numeric defaults filled in."""

    names: tuple[str, ...]
    positional: int
    places: list[int]
    defaults: tuple[Any, ...]

    @staticmethod
    def of(name: str, signature: inspect.Signature, count: int, keywords: Sequence[str]) -> _Spelling:
        bound = check_call(name, signature, range(count), {key: count + i for i, key in enumerate(keywords)}).arguments
        positional: list[tuple[str, int]] = []
        named: list[tuple[str, int]] = []
        defaults: list[Any] = []
        skipped = False  # once a default is left to the function, what follows must go by name
        for key, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += [(f"{key}{i}", place) for i, place in enumerate(bound.get(key, ()))]
            elif parameter.kind is parameter.VAR_KEYWORD:
                named += bound.get(key, {}).items()
            elif key in bound or is_number(parameter.default) or arrays.is_array(parameter.default):
                if key not in bound:
                    bound[key] = count + len(keywords) + len(defaults)
                    defaults.append(parameter.default)
                by_name = skipped or parameter.kind is parameter.KEYWORD_ONLY
                if not (by_name and parameter.kind is parameter.POSITIONAL_ONLY):
                    (named if by_name else positional).append((key, bound[key]))
            else:
                skipped = True
        pairs = [*positional, *named]
        return _Spelling(
            tuple(key for key, _ in pairs), len(positional), [place for _, place in pairs], tuple(defaults)
        )


class JitFunction:
    """A function of arrays that runs as fused kernels. Calls also take `device=` and `target=`."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], *, fuse: bool = True, fast_math: bool = False) -> None:
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise UsageError(f"jit takes a Python function, got {function!r:.80}") from None
        for name in (name for name in _RESERVED if name in self._signature.parameters):
            raise UsageError(f"a jit function cannot have a parameter {name!r}: calls take that as an option")
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", "formula").strip("<>")[:MAX_NAME_LENGTH] or "formula"
        self._fuse, self._fast_math = bool(fuse), bool(fast_math)
        self._lock = threading.RLock()
        self._spellings: dict[Hashable, _Spelling] = {}
        self._formulas: list[tuple[Hashable, list[Any], Formula]] = []
        self._calls: dict[Hashable, Call] = {}
        self._watch = Watch(())

    def __call__(
        self, /, *args: Any, device: str | None = None, target: str | Target | None = None, **named: Any
    ) -> Any:
        if is_tracing():  # inside another jit function, it is part of that formula
            return self.__wrapped__(*args, **named)
        spelling, arguments = self._arrange(args, named)
        try:
            call = self._calls[(spelling.names, device, target, *[_KEY_OF[type(x)](x) for x in arguments])]
        except (KeyError, TypeError, RuntimeError):
            pass
        else:
            if not self._watch.changed() and (scalars := call.formula.replay(arguments)) is not None:
                return call(arguments, scalars)
        with self._lock:
            formula, sizes = self._formula(spelling, arguments)
            given = [arguments[position] for position in formula.arrays.values()]
            call = prepare_call(formula, sizes, given, device, target, self._fast_math)
            if len(self._calls) >= _CALLS_KEPT:
                self._calls.clear()
            self._calls[(spelling.names, device, target, *[_KEY_OF[type(x)](x) for x in arguments])] = call
        return call(arguments, formula.replay(arguments) or [])

    def lower(
        self, /, *args: Any, device: str | None = None, target: str | Target | None = None, **named: Any
    ) -> Lowered:
        """The graph and the kernels for such arguments. Nothing runs, and only their dtypes and shapes are read."""
        spelling, arguments = self._arrange(args, named)
        with self._lock:
            formula, sizes = self._formula(spelling, arguments)
            if target is None:
                _, target, lds_bytes = place_of([x for x in arguments if arrays.is_array(x)], device, None)
            else:
                target, lds_bytes = get_target(target), None
            stages = formula.stages(target, lds_bytes)
        kernels = [stage.kernel.clone() for stage in stages]
        return Lowered(formula.graph.clone(), kernels, target, formula.graph, stages, sizes, self._fast_math)

    def _arrange(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[_Spelling, list[Any]]:
        key = (len(args), *named)
        spelling = self._spellings.get(key)
        if spelling is None:
            for name in (name for name in named if name not in self._signature.parameters):
                if not any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values()):
                    raise unknown_name(f"argument of {self._name}", name, [*self._signature.parameters, *_RESERVED])
            spelling = self._spellings[key] = _Spelling.of(self._name, self._signature, len(args), list(named))
        given = (*args, *named.values(), *spelling.defaults)
        return spelling, [given[place] for place in spelling.places]

    def _formula(self, spelling: _Spelling, arguments: list[Any]) -> tuple[Formula, dict[str, int]]:
        """A trace that holds for these arguments, and its sizes for them."""
        if self._watch.changed():
            self._formulas.clear()
            self._calls.clear()
        kinds = (spelling.names, *map(_kind_of, arguments, spelling.names))
        for traced_kinds, _, formula in self._formulas:
            if traced_kinds == kinds and (sizes := formula.sizes_for(arguments)) is not None:
                return formula, sizes

        def call(stand_ins: list[Any]) -> Any:
            count = spelling.positional
            return self.__wrapped__(
                *stand_ins[:count], **dict(zip(spelling.names[count:], stand_ins[count:], strict=True))
            )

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
        mapped = {
            op.attrs["op"]
            for _, _, formula in self._formulas
            for op in formula.graph.body
            if op.definition is tensor.map_
        }
        for name in mapped:  # an op can be defined anew
            watch.follow(functools.partial(OPS.get, name))
        self._watch = watch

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

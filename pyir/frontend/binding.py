"""A jit call's arguments: their one order, and what of each a trace and a launch depend on."""

from __future__ import annotations

import enum
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from pyir.frontend import arrays, bytecode, memory
from pyir.frontend.catalog import check_call
from pyir.frontend.nesting import Nest, is_container
from pyir.ir import ScalarType, UsageError
from pyir.ir.constant import NUMBER_CLASSES
from pyir.runtime.tensors import is_torch_tensor

CALL_OPTIONS = ("device", "target")
KEY_OF: dict[type, Callable[[Any], Hashable]] = {}  # for each kind of argument seen, what a call depends on


def is_number(argument: Any) -> bool:
    """Whether it is passed at run time. A bool or an enum is a switch, so it is compiled in."""
    return isinstance(argument, NUMBER_CLASSES) and not isinstance(argument, bool | enum.Enum)


def _is_static(argument: Any) -> bool:
    is_dtype = isinstance(argument, ScalarType | np.dtype) or type(argument).__name__ == "dtype"
    return (
        is_dtype
        or argument is None
        or isinstance(argument, bool | str | enum.Enum)
        or (callable(argument) and isinstance(argument, Hashable))
    )


def _static_key(argument: Any) -> Any:
    return type(argument), argument


def _identity_key(argument: Any) -> Any:
    """Two callable objects may be equal and yet do different things."""
    return id(argument), argument


_numpy_key = operator.attrgetter("__class__", "dtype", "shape", "strides", "flags.writeable")


def _torch_key(tensor: Any) -> Any:
    order = tensor.is_contiguous() or (tensor.stride(), tensor.layout)
    return type(tensor), tensor.dtype, tensor.shape, tensor.device, order


def array_key(array: Any) -> Hashable:
    key: Hashable = _torch_key(array) if is_torch_tensor(array) else _numpy_key(array)
    return key


def keys_of(arguments: Iterable[Any]) -> tuple[Hashable, ...]:
    return tuple([KEY_OF[type(argument)](argument) for argument in arguments])


def _container_key(container: Any) -> Any:
    if isinstance(container, dict):
        return type(container), tuple(container), keys_of(container.values())
    return type(container), keys_of(container)


def kind_of(argument: Any, name: str) -> Any:
    """What a trace depends on, apart from sizes and scalars' values."""
    if arrays.is_array(argument):
        element, shape = arrays.describe(argument, name)
        KEY_OF[type(argument)] = _torch_key if is_torch_tensor(argument) else _numpy_key
        return type(argument), element, len(shape), memory.pattern_of(argument), memory.is_writable(argument)
    if is_number(argument):
        KEY_OF[type(argument)] = type
        return type(argument)
    if not _is_static(argument):
        raise UsageError(
            f"{name} must be a NumPy array, a torch tensor, a number, a switch such as a bool, a string, a dtype "
            f"or a function, or a list, tuple or dict of those; got {type(argument).__name__}"
        )
    is_object = callable(argument) and not isinstance(argument, types.MethodType)
    KEY_OF[type(argument)] = key = _identity_key if is_object else _static_key
    return key(argument)


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A wrapper has the parameters of what it wraps only if it passes its arguments on untouched."""
    while hasattr(function, "__wrapped__") and not isinstance(function, types.MethodType):
        if isinstance(function, types.FunctionType) and not bytecode.only_forwards(function.__code__):
            break
        function = function.__wrapped__
    return inspect.signature(function, follow_wrapped=False)


@attrs.frozen
class Spelling:
    """One way to write a call. Every spelling gives the arguments in one order, with the numeric defaults filled in.

    Those in containers are taken out, and `names` has one for each. `outside` are arrays that follow them.
    """

    parameters: tuple[str, ...]
    positional: int
    places: list[int] | None  # None where they come in order
    defaults: tuple[Any, ...]
    nest: Nest | None = None  # of all the arguments as one tuple, if any is a container
    outside: tuple[Any, ...] = ()

    @staticmethod
    def of(name: str, function: Callable[..., Any], given: tuple[Any, ...], keywords: Sequence[str]) -> Spelling:
        spelling = Spelling._bound(name, function, len(given) - len(keywords), keywords)
        if not any(is_container(type(argument)) for argument in given):
            return spelling
        nests = tuple(map(Nest.of, spelling.arrange(given), spelling.parameters))
        nest = Nest(tuple, spelling.parameters, nests)
        KEY_OF.update(dict.fromkeys(nest.kinds(), _container_key))
        return attrs.evolve(spelling, nest=nest)

    @staticmethod
    def _bound(name: str, function: Callable[..., Any], count: int, keywords: Sequence[str]) -> Spelling:
        signature = _signature_of(function)
        given = {key: count + i for i, key in enumerate(keywords)}
        bound = check_call(name, signature, range(count), given, also=CALL_OPTIONS).arguments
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
        names, places = [key for key, _ in (*positional, *named)], [place for _, place in (*positional, *named)]
        in_order = places == list(range(count + len(keywords) + len(defaults)))
        return Spelling(tuple(names), len(positional), None if in_order else places, tuple(defaults))

    @property
    def names(self) -> tuple[str, ...]:
        if self.nest is None:
            return self.parameters
        pairs = zip(self.parameters, self.nest.items, strict=True)
        return tuple(own for name, nest in pairs for own in ([name] if nest is None else nest.names(name)))

    @property
    def suffix(self) -> tuple[Any, ...] | None:
        """What makes the arguments of those given, where they come in order."""
        return self.defaults + self.outside if self.places is None and self.nest is None else None

    def arrange(self, given: tuple[Any, ...]) -> Sequence[Any]:
        given += self.defaults
        ordered = given if self.places is None else [given[place] for place in self.places]
        return (*(ordered if self.nest is None else self.nest.leaves(ordered)), *self.outside)

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        count, given = self.positional, arguments if self.nest is None else self.nest.filled(iter(arguments))
        try:
            result = function(*given[:count], **dict(zip(self.parameters[count:], given[count:], strict=True)))
        except AttributeError as error:
            for name in (name for name, x in zip(self.parameters, given, strict=True) if x is error.obj):
                if type(error.obj) in (list, tuple) and hasattr(np.ndarray, error.name or ""):
                    raise UsageError(f"{name} must be a NumPy array or a torch tensor to have .{error.name}") from error
            raise
        if self.nest is not None:
            is_same = tuple(map(Nest.of, given, self.parameters)) == self.nest.items
            if not is_same or not all(map(operator.is_, self.nest.leaves(given), arguments)):
                raise UsageError(
                    "the function changes a list or a dict among its arguments, which its caller would not see; "
                    "write into the array, as in cache['k'][...] = k, or return the new one",
                    bytecode.defined_at(function),
                )
        return result

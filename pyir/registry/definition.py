"""A registry entry: all that pyir knows about one op."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, TypeVar

import attrs
from attrs import Factory

from pyir.index.layout import Layout
from pyir.ir.constant import Constant
from pyir.ir.effects import Effects, Trait, Uniformity
from pyir.ir.errors import DeduceError, Error, RegistrationError, unknown_name
from pyir.ir.graph import Attributes, Op, Region, with_gaps
from pyir.ir.interfaces import Interface
from pyir.ir.literals import are_ints
from pyir.ir.location import raised_at
from pyir.ir.records import Type, shared
from pyir.registry.implementations import checked_interfaces
from pyir.registry.schema import REQUIRED, Arg, Attr, Body, TypesOf
from pyir.targets import Target

Hook = TypeVar("Hook", bound=Callable[..., Any])
Implementation = TypeVar("Implementation", bound=type[Interface])
Types = tuple[Type, ...]
_DEDUCED_KEPT = 4096
_SAFE_AS_KEYS = (int, str, Type, Constant, Layout, NoneType)  # no two that differ are equal, as 0.0 and -0.0 are
_CONTEXTS = {"expand": "b", "evaluate": "sim", "lower": "llvm", "bounds": "site"}


@attrs.define(eq=False, repr=False)
class OpDef:
    """One op. Its methods attach hooks and interfaces. `regions` names its regions, and `bodies` describes them."""

    name: str
    category: str
    description: str
    args: tuple[Arg, ...]
    attrs: tuple[Attr, ...]
    deduce: Callable[..., Any]
    effects: Effects
    traits: frozenset[Trait]
    regions: tuple[str, ...]
    bodies: tuple[Body, ...]  # none if the regions were given by name alone
    targets: tuple[str, ...]
    ulp: float
    uniformity: Uniformity | None
    method: str | None
    lowered_by: str | None
    hooks: dict[str, Callable[..., Any]]
    positions: dict[str, int]
    default_attrs: Attributes | None
    plain_arity: int
    interfaces: dict[type[Interface], Any] = Factory(dict)
    _deduced: dict[Any, Types] = Factory(dict)
    _bound: dict[Any, Attributes] = Factory(dict)

    def __repr__(self) -> str:
        return f"<op definition {self.name}>"

    def expand(self, hook: Hook) -> Hook:
        """`hook(b, *operands, **attrs)` writes the op with other ops; `b.target` is known."""
        return self._attach("expand", hook)

    def evaluate(self, hook: Hook) -> Hook:
        """`hook(sim, *operands, **attrs)` computes the op in NumPy, for all threads at once."""
        return self._attach("evaluate", hook)

    def lower(self, hook: Hook) -> Hook:
        """`hook(llvm, *operands, **attrs)` writes the op as LLVM text."""
        return self._attach("lower", hook)

    def can_lower(self, hook: Hook) -> Hook:
        """`hook(op, target)` says whether `lower` takes this call. Where it does not, the op is expanded."""
        return self._attach("can_lower", hook, ("op", "target"))

    def bounds(self, hook: Hook) -> Hook:
        """`hook(site, *intervals, **attrs)` gives an `Interval` that holds the integer result, or None."""
        return self._attach("bounds", hook)

    def verify(self, hook: Hook) -> Hook:
        """`hook(op, target)` raises DeduceError for what types cannot show; `target` may be None."""
        return self._attach("verify", hook, ("op", "target"))

    def arrange(self, hook: Hook) -> Hook:
        """`hook(b, operands, named)` edits a builder call's list and dict in place, for an op with several forms."""
        return self._attach("arrange", hook, ("b", "operands", "named"))

    def region_args(self, hook: Hook) -> Hook:
        """`hook(op)` gives the argument types of regions that were given by name alone; a `Body` has its own."""
        return self._attach("region_args", hook, ("op",))

    def implements(self, implementation: Implementation) -> Implementation:
        """Decorates a subclass of one or more interfaces, whose methods answer for this op."""
        self.interfaces.update(dict.fromkeys(checked_interfaces(self, implementation), implementation))
        return implementation

    def _attach(self, kind: str, hook: Hook, parameters: tuple[str, ...] | None = None) -> Hook:
        if kind in self.hooks:
            raise RegistrationError(f"{self.name} already has its {kind} hook")
        if parameters is None:
            bodies = [body.name for body in self.bodies] if kind == "expand" else self.bodies_for(hook)
            self.check_signature(f"{kind} hook", hook, _CONTEXTS[kind], bodies)
        else:
            _check_call(f"{self.name}: the {kind} hook", hook, parameters, ())
        self.hooks[kind] = hook
        return hook

    def check_signature(
        self, what: str, function: Callable[..., Any], context: str | None = None, bodies: Sequence[str] = ()
    ) -> None:
        positional = [context, *self._operand_names()] if context else self._operand_names()
        _check_call(f"{self.name}: the {what}", function, positional, [*[attr.name for attr in self.attrs], *bodies])

    def check_bodies(self) -> None:
        for body in self.bodies:
            for what, function in (("args", body.args), ("yields", body.yields)):
                if function is not None:
                    named = _named_by(function, tuple(attr.name for attr in self.attrs))
                    _check_call(f"{self.name}: the {what} of {body.name}", function, self._operand_names(), named)

    def _operand_names(self) -> list[str]:
        return ["*" + arg.name if arg.variadic else arg.name for arg in self.args]

    def bodies_for(self, hook: Callable[..., Any]) -> tuple[str, ...]:
        """The bodies that an `evaluate` or `lower` hook asks for by name."""
        return _named_by(hook, self.regions) if self.bodies else ()

    def region_signatures(
        self, types: Types, absent: tuple[int, ...], attributes: Attributes
    ) -> list[tuple[Types, Types]]:
        """For each body, the types that it takes and those that it yields."""
        spread, results = with_gaps(types, absent), self.result_types(types, absent, attributes)

        def ask(what: str, function: TypesOf | None, default: Types) -> Types:
            if function is None:
                return default
            named = {name: attributes[name] for name in _named_by(function, tuple(attributes))}
            return _deduced_by(what, function, spread, named)

        return [
            (ask(f"the args of {body.name}", body.args, ()), ask(f"the yields of {body.name}", body.yields, results))
            for body in self.bodies
        ]

    def _signature(self, op: Op, region: Region | None) -> tuple[Types, Types]:
        if self.bodies:
            signatures = self.region_signatures(tuple([value.type for value in op.operands]), op.absent, op.attrs)
            return signatures[0 if region is None else op.regions.index(region)]
        with users_hook("its region_args hook"):
            args = tuple(self.hooks["region_args"](op)) if "region_args" in self.hooks else ()
        return args, tuple([result.type for result in op.results])

    def region_arg_types(self, op: Op, region: Region | None = None) -> list[Type]:
        """What a region of `op`, by default its first, must take."""
        return list(self._signature(op, region)[0])

    def yield_types(self, op: Op, region: Region) -> list[Type]:
        return list(self._signature(op, region)[1])

    def runs_on(self, target: Target) -> bool:
        return not self.targets or any(target.has(tag) for tag in self.targets)

    def may_fault(self, op: Op) -> bool:
        """Whether running `op` where the program would not have could change the outcome."""
        if "evaluate" not in self.hooks and Trait.SPECULATABLE not in self.traits:
            return True  # its expansion could hold anything
        return Trait.MAY_FAULT in self.traits or any(op.attrs[a.name] for a in self.attrs if a.promise)

    def arg_at(self, position: int) -> Arg:
        return self.args[min(position, len(self.args) - 1)]

    def named_operands(self, op: Op) -> Iterator[tuple[Arg, Any]]:
        """Each operand that `op` was given, with its schema."""
        spread = op.spread(op.operands)
        return ((self.arg_at(i), value) for i, value in enumerate(spread) if value is not None)

    def padded(self, given: Sequence[Any]) -> list[Any]:
        """`given`, with None for each trailing operand that it leaves out."""
        variadic = bool(self.args) and self.args[-1].variadic
        fixed = len(self.args) - variadic
        if len(given) > fixed and not variadic:
            names = ", ".join(self.positions) or "none"
            raise DeduceError(f"takes at most {fixed} operands ({names}), got {len(given)}")
        return [*given, *[None] * (fixed - len(given))]

    def bind(self, given: Sequence[Any], named: Mapping[str, Any]) -> tuple[list[Any], Attributes]:
        """A call's operands in schema order, with None for the absent, and its attributes."""
        operands = self.padded(given)
        if self.positions.keys().isdisjoint(named):
            return operands, self.bind_attrs(named)
        attributes = {}
        for name, value in named.items():
            position = self.positions.get(name)
            if position is None:
                attributes[name] = value
            elif position < len(given):
                raise DeduceError(f"operand {name} is given twice")
            elif self.args[position].variadic:
                operands += value if isinstance(value, list | tuple) else [value]
            else:
                operands[position] = value
        return operands, self.bind_attrs(attributes)

    def bind_attrs(self, given: Mapping[str, Any]) -> Attributes:
        if not given and self.default_attrs is not None:
            return self.default_attrs
        try:
            key = (*given, *map(_key_of, given.values()))
        except _NoKey:
            return self._bind_attrs(given)
        if (bound := self._bound.get(key)) is None:
            if len(self._bound) >= _DEDUCED_KEPT:
                self._bound.clear()
            bound = self._bound[key] = self._bind_attrs(given)
        return bound

    def _bind_attrs(self, given: Mapping[str, Any]) -> Attributes:
        known = [attr.name for attr in self.attrs]
        for name in given:
            if name not in known:
                raise unknown_name("attribute or operand", name, [*known, *self.positions])
        bound = {}
        for attr in self.attrs:
            if attr.name not in given and attr.default is REQUIRED:
                raise DeduceError(f"attribute {attr.name} is missing")
            bound[attr.name] = attr.convert(given[attr.name]) if attr.name in given else attr.default
        return Attributes(bound)

    def result_types(
        self, types: tuple[Type, ...], absent: tuple[int, ...], attributes: Attributes
    ) -> tuple[Type, ...]:
        """Check operand types against the schema and deduce the results. Builder, parser and verifier call this."""
        key = (types, absent, attributes.key)
        deduced = self._deduced.get(key)
        if deduced is None:
            if len(self._deduced) >= _DEDUCED_KEPT:
                self._deduced.clear()
            spread = with_gaps(types, absent)
            self._check_operands(spread)
            deduced = _deduced_by("its deduce function", self.deduce, spread, self.bind_attrs(attributes))
            self._deduced[key] = deduced
        return deduced

    def _check_operands(self, types: list[Type | None]) -> None:
        if len(self.padded(types)) != len(types):
            raise DeduceError(f"operand {self.args[len(types)].name} is missing")
        for position, type in enumerate(types):
            arg = self.arg_at(position)
            if type is None and not arg.optional:
                raise DeduceError(f"operand {arg.name} is missing")
            if type is not None and arg.constraint and not arg.constraint.accepts(type):
                raise DeduceError(f"operand {arg.name} must be {arg.constraint}, got {type}")


class _NoKey(Exception):
    pass


def _key_of(value: object, levels: int = 2) -> tuple[type, object]:
    """What stands for an attribute as it was given, before it is checked."""
    if isinstance(value, _SAFE_AS_KEYS):
        return value.__class__, value
    if type(value) is not tuple or not levels:
        raise _NoKey
    return tuple, value if are_ints(value) else tuple([_key_of(item, levels - 1) for item in value])


@attrs.define
class users_hook:
    """Turn a stray exception from a user's function into one of pyir's, which names the line that raised it."""

    what: str
    kind: type[Error] = DeduceError

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, Error | MemoryError):
            raise self.kind(hook_failure(self.what, error)) from error


def hook_failure(what: str, error: BaseException) -> str:
    where = raised_at(error)
    return f"{what} failed: {type(error).__name__}: {error}{f' (at {where})' if where else ''}"


def _deduced_by(what: str, function: Callable[..., Any], types: Sequence[Any], named: Mapping[str, Any]) -> Types:
    with users_hook(what):
        deduced = function(*types, **named)
    results = as_tuple(deduced)
    if not all(isinstance(result, Type) for result in results):
        raise DeduceError(f"{what} must give a type, a tuple of types or None, got {deduced!r}")
    return tuple(map(shared, results))


@functools.lru_cache(maxsize=1024)
def _named_by(function: Callable[..., Any], names: tuple[str, ...]) -> tuple[str, ...]:
    """Those of `names` that are parameters of `function`."""
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters
        return tuple(name for name in names if name in parameters)
    return ()


def as_results(given: Any, types: Sequence[Type]) -> tuple[Any, ...]:
    """What a hook gave for results of `types`. The tuple given for a lone value with parts is that value."""
    return (given,) if len(types) == 1 and types[0].has_parts and given is not None else as_tuple(given)


def as_tuple(results: Any) -> tuple[Any, ...]:
    """What a hook gave, which may be nothing, one thing or several."""
    if results is None:
        return ()
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def _check_call(what: str, function: Any, positional: Sequence[str], keywords: Sequence[str]) -> None:
    expected = ", ".join([*positional, *[f"{name}=" for name in keywords]])
    # A variadic operand may be given no values, or more than any fixed list of parameters takes.
    counts = (len(positional) - 1, 64) if positional and positional[-1][0] == "*" else (len(positional),)
    try:
        signature = inspect.signature(function)
        for count in counts:
            signature.bind(*[None] * count, **dict.fromkeys(keywords))
    except (TypeError, ValueError) as error:
        raise RegistrationError(f"{what} must take ({expected}): {error}") from None

"""`REGISTER_OP` and the table that it fills."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pyir.ir.effects import Effects, Trait, Uniformity
from pyir.ir.errors import RegistrationError, suggestion, unknown_name, unknown_operation
from pyir.ir.graph import Attributes
from pyir.ir.hooks import hooks
from pyir.ir.records import TYPE_CONSTRUCTORS, part_types
from pyir.registry.definition import OpDef
from pyir.registry.plugins import load_plugins
from pyir.registry.schema import REQUIRED, Arg, Attr, Body
from pyir.targets import target_tags

OPS: dict[str, OpDef] = {}
METHODS: dict[str, OpDef] = {}
FORGOTTEN: list[str] = []
"""The names that have been unregistered. Any op may expand to one, so what was built before the last is out of date."""
_OP_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", re.ASCII)


def REGISTER_OP(
    name: str,
    *,
    category: str = "Other",
    description: str | None = None,
    args: Sequence[Arg] = (),
    attrs: Sequence[Attr] = (),
    pure: bool = False,
    reads: str | Sequence[str] = (),
    writes: str | Sequence[str] = (),
    barrier: bool = False,
    convergent: bool = False,
    traits: Trait | Iterable[Trait] = (),
    regions: Body | str | Sequence[Body | str] = (),
    targets: str | Sequence[str] = (),
    ulp: float = 0,
    uniformity: Uniformity | None = None,
    method: str | None = None,
    lowered_by: str | None = None,
    **unknown: object,
) -> Callable[[Callable[..., Any]], OpDef]:
    """Register the op `dialect.name`. Decorates its deduce-type function, whose docstring describes it.

    Effects: `pure`, or the operands that it `reads` and `writes`, or `barrier`; with none of these, passes
    assume the worst. `convergent` marks an op whose result depends on which lanes run it together.
    `targets` limits it to targets with one of these names, vendors or features. `ulp` bounds its error;
    0 means exact. `uniformity` overrides the default, which is that of its operands. `method` also makes it
    `b.<method>`. `lowered_by` names the pass that removes an op that has no hooks.
    """

    def register(deduce: Callable[..., Any]) -> OpDef:
        region_names, bodies = _regions(name, regions)
        _check_schema(name, args, attrs, bodies)
        if method in METHODS:
            raise RegistrationError(f"{name}: the method {method!r} already builds {METHODS[method].name}")
        effects = _effects(name, args, pure, _names(reads), _names(writes), barrier, convergent)
        for tag in _names(targets):
            if tag not in target_tags():
                raise RegistrationError(f"{name}: unknown target {tag!r}{suggestion(tag, target_tags())}")
        has_defaults = all(attr.default is not REQUIRED for attr in attrs)
        definition = OpDef(
            name=name,
            category=category,
            description=description or inspect.getdoc(deduce) or "",
            args=tuple(args),
            attrs=tuple(attrs),
            deduce=deduce,
            effects=effects,
            traits=frozenset(map(_trait, _names(traits))),
            regions=region_names,
            bodies=bodies,
            targets=_names(targets),
            ulp=ulp,
            uniformity=uniformity,
            method=method,
            lowered_by=lowered_by,
            hooks={},
            positions={arg.name: position for position, arg in enumerate(args)},
            default_attrs=Attributes({attr.name: attr.default for attr in attrs}) if has_defaults else None,
            plain_arity=len(args) if has_defaults else -1,
        )
        definition.check_signature("deduce function", deduce)
        definition.check_bodies()
        for adapt in hooks.on_register:
            adapt(definition)
        OPS[name] = definition
        if method:
            METHODS[method] = definition
        return definition

    if not isinstance(name, str) or not _OP_NAME.fullmatch(name):
        raise RegistrationError(f"an op's name must look like 'dialect.name', got {name!r}")
    for option in unknown:
        raise unknown_name("option", option, REGISTER_OP.__kwdefaults__ or ())
    if not isinstance(uniformity, Uniformity | None):
        raise RegistrationError(f"{name}: uniformity must be a Uniformity, such as Uniformity.WAVE, got {uniformity!r}")
    return register


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    if not isinstance(names, Iterable):
        raise RegistrationError(f"expected a name or a list of names, got {names!r}")
    return (names,) if isinstance(names, str) else tuple(names)


def _regions(name: str, regions: Any) -> tuple[tuple[str, ...], tuple[Body, ...]]:
    listed: tuple[Any, ...] = (regions,) if isinstance(regions, Body) else _names(regions)
    if all(isinstance(region, Body) for region in listed):
        return tuple(body.name for body in listed), listed
    if not all(isinstance(region, str) for region in listed):
        raise RegistrationError(f"{name}: regions must be a list of Body, got {regions!r:.200}")
    return listed, ()


def _trait(name: str) -> Trait:
    if name not in list(Trait):
        raise RegistrationError(f"unknown trait {name!r}{suggestion(name, map(str, Trait))}")
    return Trait(name)


def _check_schema(name: str, args: Sequence[Arg], attrs: Sequence[Attr], bodies: Sequence[Body]) -> None:
    if name in OPS:
        raise RegistrationError(f"the op {name!r} is already registered")
    for schemas, kind in ((args, Arg), (attrs, Attr)):
        if not isinstance(schemas, Sequence) or not all(isinstance(schema, kind) for schema in schemas):
            raise RegistrationError(f"{name}: args must be a list of Arg, and attrs a list of Attr")
    names = [arg.name for arg in args] + [attr.name for attr in attrs] + [body.name for body in bodies]
    for repeated in (field for field in names if names.count(field) > 1):
        raise RegistrationError(f"{name}: two operands, attributes or regions are called {repeated!r}")
    if any(arg.variadic for arg in args[:-1]):
        raise RegistrationError(f"{name}: only the last operand may be variadic")
    _check_operand_names(name, "like", [arg.like for arg in args if arg.like], args)


def _check_operand_names(name: str, field: str, named: Iterable[str], args: Sequence[Arg]) -> None:
    known = [arg.name for arg in args]
    for operand in named:
        if operand not in known:
            raise RegistrationError(f"{name}: {field} names no operand: {operand!r}{suggestion(operand, known)}")


def _effects(
    name: str,
    args: Sequence[Arg],
    pure: bool,
    reads: tuple[str, ...],
    writes: tuple[str, ...],
    barrier: bool,
    convergent: bool,
) -> Effects:
    _check_operand_names(name, "reads", reads, args)
    _check_operand_names(name, "writes", writes, args)
    impure = bool(reads or writes or barrier)
    if pure and impure:
        raise RegistrationError(f"{name}: a pure op neither reads, writes nor is a barrier")
    unknown = not (pure or impure)
    return Effects(reads, writes, barrier, convergent or barrier or unknown, unknown)


def get(name: str) -> OpDef:
    """The entry of the op called `name`."""
    if isinstance(name, str) and name not in OPS:
        load_plugins()
    if not isinstance(name, str) or name not in OPS:
        raise unknown_operation("op", name, OPS)
    return OPS[name]


def names() -> list[str]:
    """The name of every registered op, sorted."""
    load_plugins()
    return sorted(OPS)


def unregister(name: str) -> None:
    """Forget the op and the type of this name, so that a test or a notebook cell can define them again."""
    if isinstance(name, str) and TYPE_CONSTRUCTORS.pop(name, None) is not None:
        part_types.cache_clear()
    else:
        get(name)
    if (definition := OPS.pop(name, None)) is not None:
        METHODS.pop(definition.method or "", None)
    FORGOTTEN.append(name)


hooks.definition = get
hooks.load_plugins = load_plugins

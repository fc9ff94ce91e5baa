"""Finds ways to call an op, by trying types and attributes on its deduce function."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from pyir import registry
from pyir.ir import F32, I1, I32, DataType, Error, MemoryType, PtrType, SmemType, Trait, Type
from pyir.ir.graph import Attributes
from pyir.ir.interfaces import CallLike, Terminator, ViewLike
from pyir.ir.literals import format_literal, is_record
from pyir.ir.records import is_composite, part_types
from pyir.ir.types import COMMON_TYPES, SCALAR_TYPES
from pyir.ops.vf.define import VFOp
from pyir.ops.vf.types import MaskType, RegisterType, VFType
from pyir.registry import Arg, Attr, OpDef
from pyir.registry.schema import REQUIRED
from pyir.registry.table import OPS
from pyir.targets import TARGETS
from pyir.testing.candidates import SAMPLE_TYPES, Constructors, constructors, data_in, types_round, values_of_kind

_MOST_OPERAND_LISTS = 96
_MOST_ATTRIBUTE_SETS = 96


@attrs.frozen
class Signature:
    """One valid call: a type for each operand, None for one left out, and the attributes."""

    definition: OpDef
    operands: tuple[Type | None, ...]
    attributes: Attributes = attrs.field(eq=lambda attributes: attributes.key)
    results: tuple[Type, ...]

    @property
    def types(self) -> list[Type]:
        return [type for type in (*self.operands, *self.results) if type is not None]

    @property
    def is_vf(self) -> bool:
        """Whether a whole wave makes the call, in a scope."""
        return VFOp in self.definition.interfaces or any(isinstance(type, VFType) for type in self.types)

    def mentions(self, base: Type) -> bool:
        return any(base in (type, data_in(type)) for type in self.types)

    def __str__(self) -> str:
        operands = ["_" if type is None else str(type) for type in self.operands]
        attributes = [f"{name}={format_literal(value)}" for name, value in self.attributes.items()]
        return f"{self.definition.name}({', '.join([*operands, *attributes])})"


def is_self_contained(definition: OpDef) -> bool:
    """Whether one instance of the op means something alone: it ends no region, and needs no callee and no pass."""
    is_own = not definition.lowered_by and Trait.HOST not in definition.traits
    return is_own and definition.interfaces.keys().isdisjoint({Terminator, CallLike})


@functools.lru_cache(maxsize=4096)
def _can_be_sampled(type: Type | None) -> bool:
    """VF's cursors and staging registers mean something only in a sequence of ops."""
    if isinstance(type, VFType):
        return isinstance(type, RegisterType | MaskType)
    if type is None or not type.has_parts:
        return isinstance(type, DataType | MemoryType | None)
    try:
        return all(_can_be_sampled(part) for target in TARGETS.values() for part in part_types(type, target))
    except Error as error:
        if error.__cause__ is not None:
            raise
        return False  # it has parts only once a pass has seen it


class _Reach(enum.Enum):
    """Which operands are tried with registered types. The author of one with no constraint may know of none."""

    NONE = enum.auto()
    CONSTRAINED = enum.auto()
    ALL = enum.auto()


def _can_arise(type: Type) -> bool:
    """A type may admit fields for which its dialect makes no value, and which its ops need then not take."""
    dialect, dot, _ = type.keyword.partition(".")
    ops = tuple(OPS[name] for name in OPS if name.startswith(dialect + dot)) if dot else ()
    own = data_in(type)
    made = [
        data_in(other)
        for base in (own or F32, F32, I32)
        for other in _made_from(base, ops)
        if other.keyword == type.keyword
    ]
    return not made or own in made


@functools.lru_cache(maxsize=1024)
def _made_from(base: DataType, ops: tuple[OpDef, ...]) -> set[Type]:
    """The types with parts that `ops` give for `base` and the plain types that go with it."""
    calls = [call for definition in ops if is_self_contained(definition) for call in _plain_calls(definition, base)]
    return {type for call in calls for type in call.results if type.has_parts}


def _plain_calls(definition: OpDef, base: DataType) -> list[Signature]:
    operand_lists = list(_operand_lists(definition, base, _Reach.NONE))
    return _valid_calls(definition, operand_lists, _attribute_sets(definition, base, {}))


def _operand_types(arg: Arg, base: Type, reach: _Reach) -> list[Type | None]:
    declared = arg.type if isinstance(arg.type, tuple) else (arg.type,) if isinstance(arg.type, Type) else ()
    data = data_in(base) or F32
    stored = I32 if data.element is I1 else data.element

    def accepted(*types: Type) -> list[Type | None]:
        fitting = [type for type in dict.fromkeys(types) if arg.constraint is None or arg.constraint.accepts(type)]
        return [type for type in fitting if _can_be_sampled(type)]

    def registered(*bases: DataType) -> list[Type]:
        if reach is _Reach.NONE or (reach is _Reach.CONSTRAINED and arg.constraint is None):
            return []
        found = accepted(*[type for own in bases for type in types_round(own, constructors())])
        return [type for type in found if type and _can_arise(type) and (arg.constraint or is_composite(type))]

    plain = (base, data, data.element, *declared, data.of(I1), I1, I32, PtrType(stored))
    found = accepted(*plain, *registered(data))
    if not any(isinstance(type, DataType) for type in found):  # as plain operands also try i32
        found = accepted(*plain, *registered(data, F32, I32))
    return [None] * arg.optional + (found or accepted(SmemType(stored, (64,))))


def _operand_lists(definition: OpDef, base: Type, reach: _Reach) -> Iterator[tuple[Type | None, ...]]:
    choices: list[list[tuple[Type | None, ...]]] = []
    for arg in definition.args:
        counts = (1, 2, 4) if arg.variadic else (1,)
        choices.append([(type,) * count for type in _operand_types(arg, base, reach) for count in counts])
    for parts in itertools.islice(itertools.product(*choices), _MOST_OPERAND_LISTS):
        yield tuple(itertools.chain(*parts))


def _attribute_values(definition: OpDef, attr: Attr, base: Type) -> list[Any]:
    default = [] if attr.default is REQUIRED else [attr.default]
    is_described = isinstance(attr.kind, enum.EnumType) or is_record(attr.kind)
    if attr.choices is not None or (attr.default is None and not is_described):
        return list(dict.fromkeys([*default, *(attr.choices or ())]))
    result_types = [(base,), (I32, base)] if definition.regions and attr.kind is tuple else []
    return list(dict.fromkeys([*default, *result_types, *values_of_kind(attr.kind, base)]))


def _attribute_sets(definition: OpDef, base: Type, fixed: Mapping[str, Any]) -> list[Attributes]:
    free = [attr for attr in definition.attrs if attr.name not in fixed]
    combinations = itertools.product(*[_attribute_values(definition, attr, base) for attr in free])
    return [
        definition.bind_attrs({**dict(zip([attr.name for attr in free], values, strict=True)), **fixed})
        for values in itertools.islice(combinations, _MOST_ATTRIBUTE_SETS)
    ]


def signature_of(definition: OpDef, operands: Sequence[Type | None], attributes: Attributes) -> Signature:
    """Raises what the op's schema or deduce function does."""
    spread = definition.padded(operands)
    absent = tuple(position for position, type in enumerate(spread) if type is None)
    results = definition.result_types(tuple(type for type in spread if type is not None), absent, attributes)
    return Signature(definition, tuple(spread), attributes, results)


def find_signatures(
    definition: OpDef,
    base: Type,
    fixed: Mapping[str, Any] | None = None,
    operands: Sequence[Type | None] | None = None,
) -> list[Signature]:
    """The valid calls whose operands are `operands`, or else `base` and types that go with it."""
    if not is_self_contained(definition):
        return []
    attribute_sets = _attribute_sets(definition, base, fixed or {})
    if operands is not None:
        return _valid_calls(definition, [tuple(operands)], attribute_sets)
    return _valid_calls(definition, list(_operand_lists(definition, base, _reach(definition))), attribute_sets)


@functools.lru_cache(maxsize=1024)
def _reach(definition: OpDef) -> _Reach:
    """All, if the op has operands of any type and yet takes no scalar in them."""
    is_open = any(arg.constraint is None for arg in definition.args)
    is_strict = is_open and not any(_plain_calls(definition, base) for base in (F32, I32))
    return _Reach.ALL if is_strict else _Reach.CONSTRAINED


def _valid_calls(
    definition: OpDef, operand_lists: Sequence[tuple[Type | None, ...]], attribute_sets: Sequence[Attributes]
) -> list[Signature]:
    found = []
    for types, attributes in itertools.product(operand_lists, attribute_sets):
        try:
            signature = signature_of(definition, types, attributes)
        except Error as error:
            if error.__cause__ is not None and _respects_schema(definition, types):
                raise
            continue
        is_new_memory = ViewLike not in definition.interfaces and any(
            isinstance(type, MemoryType) for type in signature.results
        )
        if all(map(_can_be_sampled, signature.types)) and not is_new_memory:
            found.append(signature)
    return found


def _respects_schema(definition: OpDef, types: Sequence[Type | None]) -> bool:
    """A deduce function that crashes on types that its schema lets in is at fault, if the schema says any."""
    return all(definition.arg_at(position).constraint is not None for position in range(len(types)))


def known_signatures(definition: OpDef, base: Type) -> list[Signature]:
    return _known_signatures(definition, base, constructors())


@functools.lru_cache(maxsize=8192)
def _known_signatures(definition: OpDef, base: Type, kinds: Constructors) -> list[Signature]:
    return find_signatures(definition, base)


def declaration_of_type(type: Type) -> Signature | None:
    """A call that declares a variable of `type` from scalars and vectors."""
    makers = [definition for definition in map(registry.get, registry.names()) if Trait.ALLOCATES in definition.traits]
    calls = (signature for maker in makers for signature in known_signatures(maker, data_in(type) or F32))
    plain = (call for call in calls if all(isinstance(operand, DataType | None) for operand in call.operands))
    return next((call for call in plain if call.results == (type,)), None)


def sample_types(definition: OpDef) -> Sequence[DataType]:
    """The common types, or the others for an op that takes only those. Few ops are written with fp8 or f64 in mind."""
    if any(known_signatures(definition, type) for type in SAMPLE_TYPES):
        return SAMPLE_TYPES
    return [type for type in SCALAR_TYPES.values() if type not in COMMON_TYPES and type.kind != "opaque"]

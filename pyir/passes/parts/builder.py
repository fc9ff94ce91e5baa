"""The builder that `expand` hooks get. To them a value with parts is the tuple of those parts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Self

from pyir.helpers import IRBuilder
from pyir.helpers.operators import OPERATORS, apply_operator
from pyir.ir import Constant, DataType, DeduceError, Op, Region, ScalarType, Trait, Type, UsageError, Value
from pyir.ir.dominance import is_available
from pyir.ir.errors import UndeclaredEffectError
from pyir.ir.interfaces.control import format_types
from pyir.ir.records import is_composite, part_types
from pyir.ir.variables import is_variable
from pyir.ops import parts
from pyir.passes.cse import merges_anywhere
from pyir.passes.parts.variables import changed_by, touches_variables
from pyir.passes.rewrite import ops_between
from pyir.registry import OpDef
from pyir.registry.numbers import implied_type

_EXACT_AS_KEYS = frozenset({Value, int, str, ScalarType})  # unlike floats and bools, no two of these are equal


def _operator(name: str) -> Callable[..., Any]:
    def apply(self: Parts, *other: Any) -> Any:
        as_tuple = None if name in self.type.operators else getattr(tuple, f"__{name}__", None)
        return apply_operator(name, self.whole, *other) if as_tuple is None else as_tuple(self, *other)

    return apply


class Parts(tuple[Any, ...]):
    """The parts of `whole`, for which it stands wherever a builder takes a value."""

    whole: Value

    @property
    def type(self) -> Type:
        return self.whole.type


for _name in OPERATORS:  # where the type has an operator, it comes before a tuple's
    setattr(Parts, f"__{_name}__", _operator(_name))


class ExpansionBuilder(IRBuilder):
    """Stands in front of `expanded`, the op that a hook is writing with other ops."""

    _is_expanding = True
    expanded: Op
    content: dict[Value, tuple[Value, ...]]
    """What each variable holds in front of `expanded`."""
    borrowed: set[Op]
    """The new ops that the hook does not answer for: copies of its op's regions, and reads and writes of variables."""
    _previous: Op | None

    def _open(self) -> None:
        super()._open()
        self.content, self.borrowed = {}, set()
        self._computed: dict[Hashable, Value] = {}

    def begin(self, op: Op) -> Self:
        self.expanded, self._previous = op, op.prev
        self.borrowed.clear()
        self._changeable: Collection[Value] | None = None
        return self.at(op)

    def built_once(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """What was built for `key`, if it can be seen from here, which leaves later passes fewer ops to visit."""
        earlier = self._computed.get(key)
        if earlier is None or not is_available(earlier, self.region, self.before):
            earlier = self._computed[key] = build()
        return earlier

    def constant(self, constant: Constant) -> Value:
        return self.built_once(constant, functools.partial(super().constant, constant))

    def changeable(self) -> Collection[Value]:
        """The variables that `expanded` has declared that it may assign."""
        if self._changeable is None:
            self._changeable = changed_by([self.expanded], self.target)
        return self._changeable

    def created(self) -> list[Op]:
        ops = ops_between(self._previous, self.expanded)
        return [inner for outer in ops for inner in outer.walk()] if any(op.regions for op in ops) else ops

    def split(self, value: Value) -> Sequence[Value]:
        """The parts of a value, or what a variable holds where the builder stands."""
        if value.op is not None and value.op.definition is parts.pack:
            return value.op.operands
        definition = parts.read if is_variable(value) else parts.unpack
        op = self.create(definition, [value], {"types": part_types(value.type, self.target)})
        self.borrowed.add(op)
        return op.results

    def join(self, type: Type, values: Sequence[Value]) -> Value:
        return self.create(parts.pack, values, {"type": type}).result

    def store_parts(self, variable: Value, values: Sequence[Value]) -> None:
        self.borrowed.add(self.create(parts.assign, [variable, *values]))

    def read(self, value: Value) -> tuple[Any, ...]:
        """What a variable holds now."""
        op = self._require_variable(value)
        if op.definition.effects.pure and not op.has(Trait.ALLOCATES) and value in op.operands:
            raise UndeclaredEffectError("it is declared pure, but its expansion reads a variable")
        is_current = value in self.content and self.before is op
        if is_current and not any(map(touches_variables, self.created())):
            return tuple(map(self.shown, self.content[value]))
        return tuple(map(self.shown, self.split(value)))

    def assign(self, variable: Value, given: Sequence[Any]) -> None:
        """Give a variable new parts."""
        op = self._require_variable(variable)
        if variable in self.content and variable not in self.changeable():
            raise UndeclaredEffectError(
                f"it is declared '{op.definition.effects}', but its expansion assigns a {variable.type}"
            )
        self.store_parts(variable, self.as_parts(given, variable.type))

    def _require_variable(self, value: Value) -> Op:
        if not (isinstance(value, Value) and is_variable(value)):
            raise UsageError(f"expected a variable, got {value!r:.80}")
        return self.expanded

    def as_parts(self, given: Any, type: Type) -> list[Value]:
        types, items = part_types(type, self.target), given if isinstance(given, list | tuple) else [given]
        if len(items) == len(types):
            values = [self.value_of(item, own) for item, own in zip(items, types, strict=True)]
            if tuple([value.type for value in values]) == types:
                return values
        raise DeduceError(f"the parts of {type} are {format_types(types)}, got {given!r:.200}")

    def value_of(self, given: Any, type: Type | None = None) -> Value:
        if isinstance(given, Parts):
            return given.whole
        if type is not None and is_composite(type) and not (isinstance(given, Value) and given.type.has_parts):
            return self.join(type, self.as_parts(given, type))
        if isinstance(given, tuple):
            raise DeduceError("nothing here says which type this tuple of parts has; build the value with an op")
        return super().value_of(given, type)

    def shown(self, value: Value) -> Any:
        if not is_composite(value.type):
            return value
        shown = Parts(map(self.shown, self.split(value)))
        shown.whole = value
        return shown

    def _as_values(self, definition: OpDef, operands: Sequence[Any]) -> list[Value]:
        if Parts in map(type, operands):
            operands = [item.whole if isinstance(item, Parts) else item for item in operands]
        return super()._as_values(definition, operands)

    def _as_value(self, definition: OpDef, position: int, operands: Sequence[Any]) -> Value:
        if isinstance(operands[position], tuple):
            return self.value_of(operands[position], implied_type(definition, position, operands))
        return super()._as_value(definition, position, operands)

    def method_for(self, definition: OpDef) -> Callable[..., Any]:
        build = super().method_for(definition)

        def method(*operands: Any, **named: Any) -> Any:
            results = build(*operands, **named)
            if results.__class__ is Value:
                return self.shown(results) if results.type.has_parts else results
            return results and tuple(map(self.shown, results))

        def merging(*operands: Any, **named: Any) -> Any:
            """Like constants, the same arithmetic is built once, such as that on the thread's number."""
            given = (*operands, *named.values())
            if not _EXACT_AS_KEYS.issuperset(map(type, given)):
                return method(*operands, **named)
            earlier = self._computed.get(key := (definition, *named, *given))
            if earlier is not None and is_available(earlier, self.region, self.before):
                return earlier
            result = method(*operands, **named)
            if result.__class__ is Value and isinstance(result.type, DataType):
                self._computed[key] = result
            return result

        return merging if merges_anywhere(definition) and Trait.ALLOCATES not in definition.traits else method

    def as_function(self, name: str, region: Region) -> Callable[..., Any]:
        """A function that writes a copy of `region` where the builder stands, and gives what that yields."""

        def inline(*args: Any) -> Any:
            if len(args) != len(region.args):
                raise DeduceError(f"its region {name} takes {format_types(region.args)}, but got {len(args)} values")
            values = [self.value_of(arg, model.type) for arg, model in zip(args, region.args, strict=True)]
            copies: dict[Op, Op] = {}
            yielded = [self.shown(value) for value in self.inline(region, values, copies)]
            self.borrowed.update(inner for copy in copies.values() for inner in copy.walk())
            return yielded[0] if len(yielded) == 1 else tuple(yielded) or None

        return inline

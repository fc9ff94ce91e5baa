"""The pattern language of rewrite rules: Python call syntax, such as `add(add(x, A), B)`.

A call names an op, in full or by its builder method. A lower-case name matches any value, an upper-case one
a constant, `_` anything, `*xs` the remaining operands, and a number that constant, bit for bit. A name that
repeats must match the same thing. `attr=literal` tests an attribute, and `attr=name` captures it. A call
matches an op's first result, and `call(...)[1]` its second. Words that name a type, a choice or a number are literals.
A nested op that reads memory matches only if the outermost one could read the same.
"""

from __future__ import annotations

import ast
import enum
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from pyir import registry
from pyir.helpers.builder import IRBuilder
from pyir.ir import Constant, Error, Op, RegistrationError, Trait, Type, Value
from pyir.ir.errors import suggestion
from pyir.ir.interfaces import ConstantLike
from pyir.ir.literals import exact_key
from pyir.ir.types import SCALAR_TYPES
from pyir.passes.analysis.alias import accesses, conflict
from pyir.registry import Attr, OpDef
from pyir.registry.definition import as_tuple
from pyir.registry.schema import REQUIRED
from pyir.registry.table import METHODS

Bindings = dict[str, Any]
# An op may be called `scf.if`, so its name carries an extra underscore while Python parses it.
_MEMBER = re.compile(r"\.[A-Za-z_]\w*(?=\s*\()")
_NUMBERS = {"inf": math.inf, "nan": math.nan, "true": True, "false": False}
_WORDS = {**_NUMBERS, "none": None, **SCALAR_TYPES, **{name.upper(): type for name, type in SCALAR_TYPES.items()}}


@attrs.frozen
class Name:
    name: str

    def bind(self, thing: Any, bound: Bindings) -> Bindings | None:
        if self.name == "_":
            return bound
        if self.name in bound:
            return bound if _is_same(bound[self.name], thing) else None
        return {**bound, self.name: thing}

    def match(self, value: Value | None, bound: Bindings) -> Iterator[Bindings]:
        if self.name != "_" and (value is None or (self.name.isupper() and value.constant is None)):
            return
        if (extended := self.bind(value, bound)) is not None:
            yield extended


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Value):
        return first is second
    return type(first) is type(second) and bool(exact_key(first) == exact_key(second))


@attrs.frozen
class Literal:
    value: Any
    spelling: str = attrs.field(init=False, default=attrs.Factory(lambda self: repr(self.value), takes_self=True))

    def is_(self, constant: Constant | None) -> bool:
        return constant is not None and constant.bits == _bits(self.spelling, self.value, constant.type)

    def match(self, value: Value | None, bound: Bindings) -> Iterator[Bindings]:
        if value is not None and self.is_(value.constant):
            yield bound


@functools.cache
def _bits(spelling: str, number: Any, type: Type) -> int | None:
    """`spelling` keeps the cache from taking 0.0 for -0.0."""
    try:
        return Constant.of(number, type).bits
    except Error:
        return None


@attrs.frozen
class Call:
    definition: OpDef
    operands: tuple[Pattern, ...]
    rest: Name | None
    attributes: dict[str, Name | Literal]
    result: int | None = None

    def match(self, value: Value | None, bound: Bindings) -> Iterator[Bindings]:
        op = value.op if value is not None else None
        if op is not None and op.definition is self.definition and op.results.index(value) == (self.result or 0):
            for extended in self.match_op(op, bound):
                if not self.definition.effects.reads or _reads_the_same_at(op, bound["op"]):
                    yield extended

    def match_op(self, op: Op, bound: Bindings) -> Iterator[Bindings]:
        for name, wanted in self.attributes.items():
            if isinstance(wanted, Literal):
                extended = bound if _is_same(op.attrs[name], wanted.value) else None
            else:
                extended = wanted.bind(op.attrs[name], bound)
            if extended is None:
                return
            bound = extended
        operands, count = op.spread(op.operands), len(self.operands)
        if self.rest is not None:
            if (extended := self.rest.bind(tuple(operands[count:]), bound)) is None:
                return
            bound = extended
        if len(operands) < count or (self.rest is None and any(extra is not None for extra in operands[count:])):
            return
        yield from _match_all(self.operands, operands, bound)
        if count >= 2 and op.has(Trait.COMMUTATIVE):
            yield from _match_all(self.operands, [operands[1], operands[0], *operands[2:]], bound)

    def precheck(self) -> Callable[[Op], bool] | None:
        """A test that most ops which do not match fail, at a fraction of the cost of a match."""
        names = [p.name for p in self.operands if isinstance(p, Name) and p.name != "_"]
        if len(set(names)) < len(names):
            return lambda op: len(set(op.operands)) < len(op.operands)
        literal = next((p for p in self.operands if isinstance(p, Literal)), None)
        if literal is None:
            return None
        return lambda op: any(literal.is_(operand.constant) for operand in op.operands)

    def needs(self) -> set[Any]:
        """The ops that must define this call's operands: a cheap test before a full match."""
        fixed = [p for p in self.operands if not isinstance(p, Name) or p.name.isupper()]
        return {source_kind(p.definition) if isinstance(p, Call) else ConstantLike for p in fixed}


def _reads_the_same_at(reader: Op, user: Op) -> bool:
    """A replacement is built at `user`, and knows `reader` only by its operands."""
    passed: list[Op] = []
    outer = user
    while outer.region is not reader.region:
        assert outer.region is not None and outer.region.owner is not None
        outer = outer.region.owner
        passed = [outer]  # all of it, as it may be a loop
    before = outer.prev
    while before is not None and before is not reader:
        passed.append(before)
        before = before.prev
    if any(inner.definition.effects.barrier for op in passed for inner in op.walk()):
        return False
    return not any(conflict(own, other) for own in accesses(reader) for op in passed for other in accesses(op))


def _reset_by(replacement: Pattern) -> set[tuple[OpDef, str]]:
    """The attributes that it builds with their defaults. A promise may be dropped, so it does not count."""
    if not isinstance(replacement, Call):
        return set()
    schemas = [attr for attr in replacement.definition.attrs if attr.default is not REQUIRED and not attr.promise]
    own = {(replacement.definition, attr.name) for attr in schemas if attr.name not in replacement.attributes}
    return own.union(*map(_reset_by, replacement.operands))


def with_defaults(call: Call, replacement: Pattern) -> Call:
    """The pattern that matches no attribute value which `replacement` would lose in building the same op again."""
    reset = _reset_by(replacement)
    defaults = {
        attr.name: Literal(attr.default) for attr in call.definition.attrs if (call.definition, attr.name) in reset
    }
    operands = [with_defaults(own, replacement) if isinstance(own, Call) else own for own in call.operands]
    return attrs.evolve(call, operands=tuple(operands), attributes=defaults | call.attributes)


def source_kind(definition: OpDef) -> Any:
    """All constants count as one op, so that a user's matches too."""
    return ConstantLike if ConstantLike in definition.interfaces else definition


Pattern = Name | Literal | Call


def _match_all(patterns: Sequence[Pattern], values: Sequence[Value | None], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in patterns[0].match(values[0], bound):
        yield from _match_all(patterns[1:], values[1:], extended)


def build(b: IRBuilder, pattern: Pattern, bound: Bindings) -> Any:
    """What the right side of a rule stands for: a value, or a number that its user gives a type."""
    if isinstance(pattern, Call):
        operands = [build(b, operand, bound) for operand in pattern.operands]
        attributes = {name: build(b, value, bound) for name, value in pattern.attributes.items()}
        results = b.op(
            pattern.definition.name,
            *operands,
            *(bound[pattern.rest.name] if pattern.rest else ()),
            **attributes,
        )
        return results if pattern.result is None else as_tuple(results)[pattern.result]
    return bound[pattern.name] if isinstance(pattern, Name) else pattern.value


def names_in(pattern: Pattern) -> set[str]:
    if isinstance(pattern, Call):
        parts = [*pattern.operands, *pattern.attributes.values(), *filter(None, [pattern.rest])]
        return set().union(*map(names_in, parts))
    return {pattern.name} if isinstance(pattern, Name) else set()


def parse_pattern(text: str) -> Pattern:
    try:
        return _pattern(ast.parse(_MEMBER.sub(r"\g<0>_", text.strip()), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, TypeError, ValueError) as error:  # all of them ast's
        reason = error.message if isinstance(error, Error) else "it is not written as calls, names and numbers"
        raise RegistrationError(f"bad pattern {text.strip()!r}: {reason}") from None


def _leaf(node: ast.expr, schema: Attr | None = None) -> Name | Literal:
    """A name that is meant as a value must not become a wildcard."""
    if isinstance(node, ast.UnaryOp) and ast.unparse(node) == "-inf":
        return Literal(-math.inf)
    if not isinstance(node, ast.Name):
        value = ast.literal_eval(node)
        if schema is None and not isinstance(value, int | float | None):
            raise RegistrationError(f"an operand is a call, a name or a number, not {ast.unparse(node):.80}")
        return Literal(value)
    words = _NUMBERS if schema is None else _WORDS
    if node.id in words:
        return Literal(words[node.id])
    members = schema.kind.__members__ if schema and isinstance(schema.kind, enum.EnumType) else ()
    if members and node.id.isupper() and node.id not in members:
        raise RegistrationError(f"{node.id} is no member of the enum{suggestion(node.id, members)}")
    return Literal(node.id) if node.id in (*members, *((schema and schema.choices) or ())) else Name(node.id)


def _pattern(node: ast.expr) -> Pattern:
    if isinstance(node, ast.Subscript):
        call, result = _pattern(node.value), ast.literal_eval(node.slice)
        if not isinstance(call, Call) or call.result is not None or type(result) is not int or result < 0:
            raise RegistrationError("a subscript names one result of a call, counted from 0")
        return attrs.evolve(call, result=result)
    if not isinstance(node, ast.Call):
        return _leaf(node)
    name = ast.unparse(node.func).removesuffix("_" if isinstance(node.func, ast.Attribute) else "")
    if name not in METHODS and hasattr(IRBuilder, name):
        raise RegistrationError(f"b.{name} is no op itself, but writes others; name those, as a printed kernel does")
    definition = METHODS.get(name) or registry.get(name)
    schemas = {attr.name: attr for attr in definition.attrs}
    attributes: dict[str, Name | Literal] = {}
    for keyword in node.keywords:
        if keyword.arg not in schemas:
            raise RegistrationError(f"{name} has no attribute {keyword.arg!r}{suggestion(keyword.arg, schemas)}")
        leaf = _leaf(keyword.value, schemas[keyword.arg])
        attributes[keyword.arg] = (
            Literal(schemas[keyword.arg].convert(leaf.value)) if isinstance(leaf, Literal) else leaf
        )
    args, rest = node.args, None
    if args and isinstance(last := args[-1], ast.Starred):
        if not isinstance(last.value, ast.Name):
            raise RegistrationError("* goes before a name, which stands for the remaining operands")
        args, rest = args[:-1], Name(last.value.id)
    definition.padded(args)  # refuses too many operands
    return Call(definition, tuple(map(_pattern, args)), rest, attributes)

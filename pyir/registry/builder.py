"""The builder's core: it places ops and checks them, and gets every op method from the registry."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pyir.ir import edits, unchecked
from pyir.ir.constant import NUMBER_CLASSES, Constant, Number
from pyir.ir.dominance import is_available
from pyir.ir.errors import DeduceError, Error, UsageError, unknown_operation
from pyir.ir.graph import Op, Region, Value, clone_op
from pyir.ir.interfaces import ConstantLike, Interface, Terminator, Yield
from pyir.ir.interfaces.control import format_types
from pyir.ir.kernel import Kernel, require_kernel
from pyir.ir.limits import MAX_NESTING
from pyir.ir.location import Location, caller_location
from pyir.ir.records import Type
from pyir.registry import table
from pyir.registry.definition import OpDef, as_results, users_hook
from pyir.registry.numbers import natural_type, operand_constant
from pyir.registry.schema import Arg, Body
from pyir.registry.signature import call_signature
from pyir.targets import Target

_NO_KEYWORDS: Mapping[str, Any] = {}


class Builder:
    """Appends ops to `region`, or inserts them in front of the op `before`."""

    _is_expanding = False

    def __init__(self, kernel: Kernel, target: Target | None = None, *, fast_math: bool = False) -> None:
        self.kernel = kernel
        self.known_target = target
        self.fast_math = fast_math
        self.region = kernel.body
        self.before: Op | None = None
        self.location: Location | None = None  # when set, new ops take it in place of the caller's line
        kernel.builder = self
        self._open()

    def _open(self) -> None:
        """Set up a subclass's own state, however the builder was made."""

    @classmethod
    @contextlib.contextmanager
    def editing(cls, kernel: Kernel, target: Target | None = None, *, fast_math: bool = False) -> Iterator[Self]:
        """A builder for a pass: move it with `at(op)`."""
        require_kernel(kernel)
        previous = kernel.builder
        builder = cls.__new__(cls)
        Builder.__init__(builder, kernel, target, fast_math=fast_math)
        try:
            yield builder
        finally:
            kernel.builder = previous

    @property
    def target(self) -> Target:
        if self.known_target is None:
            raise UsageError("the target is not known yet; only an expansion or a pass that is given one can ask")
        return self.known_target

    def at(self, op: Op) -> Self:
        """From now on insert in front of `op`, and give new ops its source line."""
        return self._place(edits.region_of(op, "insert before"), op, op.location)

    def after(self, op: Op) -> Self:
        """From now on insert behind `op`, and give new ops its source line."""
        region = edits.region_of(op, "insert after")
        if op.implements(Terminator):
            raise UsageError(f"cannot insert after {op.name}, which ends its region")
        return self._place(region, op.next, op.location)

    def _place(self, region: Region, before: Op | None, location: Location | None) -> Self:
        if region.kernel is not self.kernel:
            raise UsageError(f"this op is in another kernel, {region.kernel.name!r}, than the builder's")
        self.region, self.before, self.location = region, before, location
        return self

    @contextlib.contextmanager
    def inside(self, region: Region, before: Op | None = None) -> Iterator[None]:
        """Append to `region`, or insert in front of its op `before`, for the length of a `with` block."""
        if region.depth > MAX_NESTING:
            raise UsageError(f"control flow nests deeper than the limit of {MAX_NESTING}")
        outer = self.region, self.before
        self.region, self.before = region, before
        try:
            yield
        finally:
            self.region, self.before = outer

    def op(self, name: str, /, *operands: Any, **named: Any) -> Any:
        """Build the op `name`. Gives its result, a tuple of several, or None."""
        return self.method_for(table.get(name))(*operands, **named)

    def const(self, value: Number, type: Type) -> Value:
        """`value` as a constant; a vector has it in every lane."""
        return self.constant(Constant.of(value, type))

    def literal(self, number: Number) -> Value:
        """A Python number that nothing gives a type: i32, i64 if it needs that, or f32."""
        return self.const(number, natural_type(number))

    def constant(self, constant: Constant) -> Value:
        return self.create(_first_op(ConstantLike), (), {"value": constant}).results[0]

    def value_of(self, given: Any, type: Type | None = None) -> Value:
        """A value as it is, or a number as a constant of `type`."""
        if isinstance(given, Value):
            return given
        return self.literal(given) if type is None else self.const(given, type)

    def values_of(self, given: Any, types: Sequence[Type], what: str) -> list[Value]:
        """What a user's function gave, which may be nothing, one thing or several, as values of `types`."""
        items = as_results(given, types)
        match items:
            case [[Value() as whole]] if whole.type in types:  # a list of one value, and not the parts of one
                items = (whole,)
        if len(items) != len(types):
            raise DeduceError(f"{what} gives {len(items)} values, but must give {format_types(types)}")
        values = [self.value_of(item, type) for item, type in zip(items, types, strict=True)]
        if [value.type for value in values] != list(types):
            raise DeduceError(f"{what} gives {format_types(values)}, but {format_types(types)} was deduced")
        return values

    def shown(self, value: Value) -> Any:
        """`value` as the builder's user gets it. In an expansion, one with parts is the tuple of them."""
        return value

    def clone(self, op: Op, mapping: dict[Value, Value] | None = None) -> Op:
        """Insert a copy of `op` and its regions. Operands go through `mapping`, which gains the copy's values."""
        return clone_op(op, self.region, {} if mapping is None else mapping, self.before)

    def create(self, definition: OpDef, operands: Sequence[Any], named: Mapping[str, Any] = _NO_KEYWORDS) -> Op:
        """Check, deduce and insert one op, with empty regions if it has any."""
        location = self.location or caller_location()
        region, before = self.region, self.before
        previous = region.last if before is None else before.prev
        absent: tuple[int, ...] = ()
        try:
            if before is not None or region.owner is not None or not self.kernel.is_draft:
                self._check_place(definition)
            attributes = definition.default_attrs
            if named or attributes is None or len(operands) != definition.plain_arity:
                operands, attributes = definition.bind(operands, named)
            for operand in operands:
                if operand.__class__ is not Value or not is_available(operand, region, before):
                    absent = tuple([i for i, given in enumerate(operands) if given is None])
                    operands = self._as_values(definition, operands)
                    break
            result_types = definition.result_types(tuple([v.type for v in operands]), absent, attributes)
        except Error as error:
            if before is None or before.region is region:
                discard_after(previous, region, before)
            raise blamed(error, definition.name, location) from error.__cause__
        op = Op(definition, tuple(operands), attributes, result_types, location, absent)
        unchecked.link(op, region, before)
        if definition.regions:
            op.regions = tuple(Region(self.kernel, op) for _ in definition.regions)
        return op

    def _check_place(self, definition: OpDef) -> None:
        before, owner = self.before, self.region.owner
        if owner is not None and not owner.regions:
            raise UsageError(f"the builder stands inside {owner.name}, which was erased; move it with b.at(op)")
        if before is not None and before.region is not self.region:
            fate = "erased" if before.region is None else "moved"
            raise UsageError(f"the builder stands before {before.name}, which was {fate}; move it with b.at(op)")
        if before is not None and Terminator in definition.interfaces and not before.implements(Terminator):
            edits.refuse_malformed(self.region, f"it must end its region, but {before.name} would follow it")
        last = self.region.last  # in a draft, what follows a return is left for the verifier to report
        if before is None and last is not None and last.implements(Terminator) and not self.kernel.is_draft:
            edits.refuse_malformed(self.region, f"it can never run, because it follows {last.name}")

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the `with` block raises, remove the ops that it built."""
        region, before = self.region, self.before
        previous = region.last if before is None else before.prev
        try:
            yield
        except BaseException:
            if (before is None or before.region is region) and (previous is None or previous.region is region):
                discard_after(previous, region, before)
            raise

    def _create_in_steps(self, definition: OpDef, operands: Sequence[Any], named: Mapping[str, Any]) -> Op:
        """For an op with an `arrange` hook or with bodies."""
        operands, named = list(operands), dict(named)
        with self.all_or_nothing():
            try:
                if "arrange" in definition.hooks:
                    with users_hook("its arrange hook"):
                        definition.hooks["arrange"](self, operands, named)
                functions = [_function_for(body, named.pop(body.name, None)) for body in definition.bodies]
            except Error as error:
                raise blamed(error, definition.name, self.location or caller_location()) from error.__cause__
            op = self.create(definition, operands, named)
            for body, region, function in zip(definition.bodies, op.regions, functions, strict=False):
                if function is not None:
                    self._fill(op, body.name, region, function)
        return op

    def _fill(self, op: Op, name: str, region: Region, function: Callable[..., Any]) -> None:
        try:
            args = [region.add_arg(type) for type in op.definition.region_arg_types(op, region)]
            types = op.definition.yield_types(op, region)
            for arg, hint in zip(args, _parameter_names(name, function, args), strict=False):
                arg.name = hint
        except Error as error:
            raise blamed(error, op.name, op.location) from error.__cause__
        with self.inside(region):
            given = function(*map(self.shown, args))
            if region.terminator is None and not region.exits and (types or given is not None):
                try:
                    self.create(_first_op(Yield), self.values_of(given, types, f"its {name} function"))
                except Error as error:
                    raise blamed(error, op.name, op.location) from error.__cause__

    def _as_values(self, definition: OpDef, operands: Sequence[Any]) -> list[Value]:
        values = []
        for position, operand in enumerate(operands):
            if isinstance(operand, Value):
                if not is_available(operand, self.region, self.before):
                    self._refuse_operand(definition.arg_at(position), operand)
                values.append(operand)
            elif operand is not None:
                values.append(self._as_value(definition, position, operands))
        return values

    def _as_value(self, definition: OpDef, position: int, operands: Sequence[Any]) -> Value:
        arg, operand = definition.arg_at(position), operands[position]
        if isinstance(operand, bool | np.bool_):
            raise DeduceError(
                f"operand {arg.name} is the Python bool {operand}, not a value; == and != do not build "
                "comparisons, so write b.cmp_eq(x, y), or b.const(True, I1) for a constant"
            )
        if isinstance(operand, NUMBER_CLASSES):
            return self.constant(operand_constant(definition, position, operands))
        raise DeduceError(f"operand {arg.name} must be a value or a number, got {operand!r}")

    def _refuse_operand(self, arg: Arg, value: Value) -> None:
        region = value.region
        if self.region.sees(value):
            edits.refuse_malformed(self.region, f"operand {arg.name} is not defined yet where the builder stands")
        elif region is None:
            raise DeduceError(f"operand {arg.name} comes from an op that was erased")
        elif region.kernel is not self.kernel:
            raise DeduceError(f"operand {arg.name} belongs to another builder's kernel, {region.kernel.name!r}")
        else:
            raise DeduceError(
                f"operand {arg.name} was made inside an if or a loop that has ended; pass it out with b.scf_yield"
            )

    def _look_up(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        definition = table.METHODS.get(name)
        if definition is not None:
            self.__dict__[name] = method = _described(self.method_for(definition), definition)
            return method
        if not any(op.startswith(name + ".") for op in table.OPS):
            dialects = {op.partition(".")[0] for op in table.names()}  # listing them loads the plugins
            if name in table.METHODS:
                return getattr(self, name)
            if name not in dialects:
                self.__dict__[name] = method = self._other_method(name)
                return method
        self.__dict__[name] = dialect = Dialect(self, name)
        return dialect

    def _other_method(self, name: str) -> Callable[..., Any]:
        """The method of a name that no op or dialect has."""
        public = [method for method in dir(self) if not method.startswith("_") and method not in vars(self)]
        raise unknown_operation("builder method", name, {*table.METHODS, *_names_under(""), *public})

    if not TYPE_CHECKING:  # a checker goes by the stubs, so that it refuses a name that they lack
        __getattr__ = _look_up

    def __dir__(self) -> list[str]:
        return list({*super().__dir__(), *_names_under(""), *table.METHODS})

    def method_for(self, definition: OpDef) -> Callable[..., Any]:
        def method(*operands: Any, **named: Any) -> Any:
            results = create(definition, operands, named).results
            return results[0] if len(results) == 1 else results or None

        create = self._create_in_steps if "arrange" in definition.hooks or definition.bodies else self.create
        return method


class Dialect:
    """The ops that share a prefix: `b.my.softplus(x)` builds `my.softplus`."""

    def __init__(self, builder: Builder, prefix: str) -> None:
        self._builder = builder
        self._prefix = prefix
        self._methods: dict[OpDef, Any] = {}  # not by name, which may be registered anew

    def _look_up(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        full = f"{self._prefix}.{name}"
        if full not in table.OPS and any(op.startswith(full + ".") for op in table.names()):
            return Dialect(self._builder, full)
        definition = table.get(full)
        if definition not in self._methods:
            self._methods[definition] = _described(self._builder.method_for(definition), definition)
        return self._methods[definition]

    if not TYPE_CHECKING:
        __getattr__ = _look_up

    def __dir__(self) -> list[str]:
        return list({*super().__dir__(), *_names_under(f"{self._prefix}.")})


def _names_under(prefix: str) -> set[str]:
    return {name.removeprefix(prefix).partition(".")[0] for name in table.names() if name.startswith(prefix)}


def _described(method: Any, definition: OpDef) -> Any:
    """`method`, with what `help` and a notebook show of it."""
    method.__name__ = method.__qualname__ = definition.name
    method.__doc__ = definition.description
    method.__signature__ = call_signature(definition)
    return method


def blamed(error: Error, op_name: str, location: Location | None) -> Error:
    """`error`, now naming the op and the user's line."""
    error.message = f"{op_name}: {error.message}"
    error.args = (error.message,)
    error.location = location
    return error


def discard_after(previous: Op | None, region: Region, before: Op | None) -> None:
    """Erase what stands between two ops; None stands for an end of `region`."""
    while (op := region.last if before is None else before.prev) is not previous and op is not None:
        unchecked.erase(op)


@functools.cache
def _first_op(interface: type[Interface]) -> OpDef:
    return next(definition for definition in table.OPS.values() if interface in definition.interfaces)


def _function_for(body: Body, given: Any) -> Callable[..., Any] | None:
    if not (callable(given) or (given is None and body.optional)):
        raise DeduceError(f"its region {body.name} must be given as a function, by keyword, got {given!r:.80}")
    function: Callable[..., Any] | None = given
    return function


def _parameter_names(name: str, function: Callable[..., Any], args: Sequence[Value]) -> list[str]:
    try:
        signature = inspect.signature(function)
        bound = signature.bind(*args).arguments
    except ValueError:  # one of Python's own, with no signature
        return []
    except TypeError:
        raise DeduceError(f"its {name} function must take {len(args)} values, {format_types(args)}") from None
    return [parameter for parameter, value in bound.items() if isinstance(value, Value)]

"""Values, ops and regions: SSA with use lists and structured control flow."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import attrs
import numpy as np

from pyir.ir import edits, unchecked
from pyir.ir.constant import NUMBER_CLASSES, Constant
from pyir.ir.effects import Trait
from pyir.ir.errors import SymbolicValueError, UsageError, unknown_name
from pyir.ir.hooks import hooks
from pyir.ir.interfaces import ConstantLike, Exit, Interface, Yield
from pyir.ir.literals import exact_key
from pyir.ir.location import Location, is_users
from pyir.ir.records import Type
from pyir.ir.types import DataType

if TYPE_CHECKING:
    from pyir.ir.kernel import Kernel
    from pyir.registry.definition import OpDef  # only annotations look upward

T = TypeVar("T")


class Attributes(dict[str, Any]):
    """An op's attributes: read-only, as ops share them, with a `key` that compares floats by bits."""

    __slots__ = ("key",)

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.key = tuple([exact_key(value) for value in values.values()])

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError("attributes are read-only; use op.set_attrs(name=value)")

    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = clear = setdefault = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Attributes, (dict(self),)


def with_gaps(given: Sequence[T], absent: tuple[int, ...]) -> list[T | None]:
    """`given`, with None at each position in `absent`."""
    spread: list[T | None] = list(given)
    for position in absent:
        spread.insert(position, None)
    return spread


class _Users(dict["Op", None]):
    """It is safe to edit the IR while iterating. Ops that have stopped using the value by their turn are skipped."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Op]:
        return (op for op in list(self.keys()) if op in self)


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Value]:
    def apply(self: Value, *other: Any) -> Value:
        result: Value = hooks.operator(name, *other, self) if reflected else hooks.operator(name, self, *other)
        return result

    return apply


@attrs.define(eq=False, repr=False, weakref_slot=False)
class Value:
    """An op's result or a region's argument."""

    type: Type
    op: Op | None = None
    region: Region | None = None
    name: str | None = None
    # Most values have one user, and a dict for each would take as much memory as all the rest of the IR.
    _users: Op | _Users | None = attrs.field(default=None, init=False)

    @property
    def users(self) -> Collection[Op]:
        """The ops that read this value, each once."""
        users = self._users
        return users if isinstance(users, dict) else () if users is None else (users,)

    def _add_user(self, op: Op) -> None:
        users = self._users
        if users is None:
            self._users = op
        elif isinstance(users, dict):
            users[op] = None
        elif users is not op:
            self._users = _Users({users: None, op: None})

    def _drop_user(self, op: Op) -> None:
        if isinstance(self._users, dict):
            self._users.pop(op, None)
        elif self._users is op:
            self._users = None

    def _take_users(self) -> Iterable[Op]:
        users, self._users = self._users, None
        if not isinstance(users, dict):
            return () if users is None else (users,)
        taken = list(users.keys())
        users.clear()
        return taken

    @property
    def constant(self) -> Constant | None:
        """The constant that this value is, if it is one."""
        op = self.op
        if op is None or (implementation := op.definition.interfaces.get(ConstantLike)) is None:
            return None
        constant: Constant = implementation(op).value()
        return constant

    def replace_uses(self, new: Value) -> None:
        """Make every user read `new` instead, except the op that defines `new`."""
        users = [user for user in self.users if user is not getattr(new, "op", None)]
        edits.check_replacement(self, new, users)
        for user in users:
            unchecked.set_operands(user, [new if operand is self else operand for operand in user.operands])

    def __eq__(self, other: object) -> bool:
        """Identity, as passes need. In a kernel's own code it would silently decide a run-time question."""
        if other is self:
            return True
        in_expansion = False
        if isinstance(other, Value):
            kernel = None if self.region is None else self.region.kernel
            in_expansion = kernel is not None and getattr(kernel.builder, "_is_expanding", False)
            is_written = in_expansion or (kernel is not None and kernel.is_draft)
            misleads = is_written and isinstance(self.type, DataType) and isinstance(other.type, DataType)
        elif not (misleads := isinstance(other, (*NUMBER_CLASSES, np.ndarray))):
            return NotImplemented  # a tile compares itself with a value
        if misleads and is_users(sys._getframe(1).f_code.co_filename):
            message = (
                f"{self!r} is known only when the kernel runs, so == and != cannot compare it; "
                "write b.cmp_eq(x, y) or b.cmp_ne(x, y), or `is` to ask whether two are one value"
            )
            if not in_expansion:
                raise SymbolicValueError(message)
            warnings.warn(message, stacklevel=2)  # a hook may mean identity, as a pass does
        return False

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{self.type} value {self.name or (f'from {self.op.name}' if self.op else 'argument')}>"

    def __bool__(self) -> NoReturn:
        raise SymbolicValueError(
            f"{self!r} is known only when the kernel runs, so Python's if, and, or and not cannot test it; "
            + self._advice("how_to_branch", "use b.scf_if, b.select, & or |")
        )

    def __index__(self) -> NoReturn:
        raise SymbolicValueError(
            f"{self!r} is known only when the kernel runs, so it is no Python number; "
            + self._advice("how_to_count", "loop with b.scf_for")
        )

    def _advice(self, topic: str, usual: str) -> str:
        """A front end's builder may have its own."""
        return getattr(self.region and self.region.kernel.builder, topic, usual)

    def __getitem__(self, index: object) -> NoReturn:
        raise SymbolicValueError(f"{self!r} takes no subscript; use b.global_load, b.vec_extract or an op's offset")

    def __pos__(self) -> Value:
        return self

    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", reflected=True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("invert"), _operator("abs")


@attrs.define(eq=False, repr=False, init=False, weakref_slot=False)
class Op:
    """One operation. `operands` holds the values given; `absent`, the places of optional ones left out."""

    definition: OpDef
    operands: tuple[Value, ...]
    absent: tuple[int, ...]
    attrs: Attributes
    results: tuple[Value, ...]
    regions: tuple[Region, ...]
    location: Location | None
    region: Region | None
    prev: Op | None
    next: Op | None

    def __init__(
        self,
        definition: OpDef,
        operands: tuple[Value, ...],
        attributes: Attributes,
        result_types: Sequence[Type],
        location: Location | None,
        absent: tuple[int, ...] = (),
    ) -> None:
        self.definition = definition
        self.operands = operands
        self.absent = absent
        self.attrs = attributes
        if len(result_types) == 1:
            self.results = (Value(result_types[0], self),)
        else:
            self.results = tuple([Value(type, self) for type in result_types])
        self.regions = ()
        self.location = location
        self.region = self.prev = self.next = None
        for operand in operands:
            operand._add_user(self)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def result(self) -> Value:
        if len(self.results) != 1:
            raise UsageError(f"{self.name} has {len(self.results)} results, not one")
        return self.results[0]

    @property
    def parent(self) -> Op | None:
        """The op whose region holds this one."""
        return self.region.owner if self.region else None

    def has(self, trait: Trait) -> bool:
        return trait in self.definition.traits

    def implements(self, interface: type[Interface]) -> bool:
        return interface in self.definition.interfaces

    def spread(self, given: Sequence[T]) -> Sequence[T | None]:
        """One item for each operand, laid out as in the schema, with None for the absent ones."""
        return with_gaps(given, self.absent) if self.absent else given

    def _position(self, name: str) -> int:
        if name not in self.definition.positions:
            raise unknown_name(f"operand of {self.name}", name, self.definition.positions)
        return self.definition.positions[name]

    def operand(self, name: str) -> Value | None:
        """The operand that the schema calls `name`; None if it was left out."""
        position, spread = self._position(name), self.spread(self.operands)
        return spread[position] if position < len(spread) else None

    def set_operand(self, name: str, value: Value | Sequence[Value] | None) -> None:
        """Set one operand. None leaves an optional one out, and a variadic one takes a list."""
        position, spread = self._position(name), list(self.spread(self.operands))
        if self.definition.args[position].variadic:
            spread[position:] = value if isinstance(value, Sequence) else [value]
        else:
            spread[position] = value  # type: ignore[assignment]
        operands = [operand for operand in spread if operand is not None]
        self._change(operands, tuple([i for i, operand in enumerate(spread) if operand is None]), self.attrs)

    def set_operands(self, operands: Sequence[Value]) -> None:
        """Replace the operands that were given. With more or fewer of them, the last optional ones come or go."""
        if not isinstance(operands, Iterable):
            raise UsageError(f"set_operands takes a list of values, got {operands!r:.80}")
        operands, absent, args = tuple(operands), self.absent, self.definition.args
        if len(operands) != len(self.operands) and not (args and args[-1].variadic):
            filled = [i for i in range(len(args)) if i not in absent]
            places = [*filled, *[i for i in absent if not filled or i > filled[-1]]][: len(operands)]
            absent = tuple([i for i in range(len(args)) if i not in places])
        self._change(operands, absent, self.attrs)

    def set_attrs(self, **changes: Any) -> None:
        self._change(self.operands, self.absent, self.definition.bind_attrs({**self.attrs, **changes}))

    def _change(self, operands: Sequence[Value], absent: tuple[int, ...], attributes: Attributes) -> None:
        edits.check_operands(self, operands, absent, attributes)
        if operands is not self.operands:
            unchecked.set_operands(self, operands)
        self.absent, self.attrs = absent, attributes

    def add_result(self, type: Type) -> Value:
        """A step in making or growing an op; the verifier holds the results to the deduced types."""
        self.results = (*self.results, Value(type, self, self.region))
        return self.results[-1]

    def replace_with(self, *values: Value) -> None:
        """Send each result's users to the matching value, then erase the op."""
        edits.check_replace_with(self, values)
        unchecked.replace(self, values)

    def erase(self) -> None:
        """Remove an op whose results nothing uses, with all that it holds."""
        edits.check_erase(self)
        unchecked.erase(self)

    def detach(self) -> None:
        """The first half of a move: unlink the op, keeping its uses, until `region.insert` takes it."""
        unchecked.unlink(self)

    def move_before(self, anchor: Op) -> None:
        edits.region_of(anchor, f"move {self.name} before").insert(self, anchor)

    def move_after(self, anchor: Op) -> None:
        region = edits.region_of(anchor, f"move {self.name} after")
        region.insert(self, anchor if anchor is self else anchor.next)

    def following(self) -> Iterator[Op]:
        """The ops after this one in its region."""
        op = self
        while op.next is not None:
            op = op.next
            yield op

    def walk(self) -> Iterator[Op]:
        """This op, then every op nested in it."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def __repr__(self) -> str:
        return f"<op {self.name} at {self.location}>"


@attrs.define(eq=False, repr=False)
class Region:
    """A list of ops. Any edit is safe while iterating: the order is fixed up front, less the ops that leave."""

    kernel: Kernel
    owner: Op | None = None
    args: list[Value] = attrs.Factory(list)
    first: Op | None = None
    last: Op | None = None
    ranks: dict[Op, int] = attrs.field(factory=dict, init=False)  # kept by `dominance`

    def add_arg(self, type: Type, name: str | None = None) -> Value:
        self.args.append(Value(type, None, self, name))
        return self.args[-1]

    def insert(self, op: Op, before: Op | None = None) -> None:
        """Move an op here, in front of `before` or to the end."""
        if op is not before:
            edits.check_move(op, self, before)
            unchecked.move(op, self, before)

    @property
    def parent(self) -> Region | None:
        return self.owner.region if self.owner else None

    @property
    def ops(self) -> list[Op]:
        """A copy of the list."""
        return self._listed()

    @property
    def depth(self) -> int:
        parent = self.parent
        return 0 if parent is None else parent.depth + 1

    @property
    def terminator(self) -> Op | None:
        """The closing yield, if there is one."""
        return self.last if self.last is not None and Yield in self.last.definition.interfaces else None

    @property
    def exits(self) -> bool:
        """Whether it closes by ending the thread, and so yields nothing."""
        return self.last is not None and Exit in self.last.definition.interfaces

    @property
    def yielded(self) -> tuple[Value, ...]:
        terminator = self.terminator
        return terminator.operands if terminator else ()

    def sees(self, value: Value) -> bool:
        """Whether `value` is defined in this region or in one around it."""
        region: Region | None = self
        while region is not None and region is not value.region:
            region = region.parent
        return region is not None

    def __iter__(self) -> Iterator[Op]:
        self.kernel.is_draft = False
        return (op for op in self._listed() if op.region is self)

    def __reversed__(self) -> Iterator[Op]:
        return (op for op in reversed(self._listed()) if op.region is self)

    def _listed(self) -> list[Op]:
        ops, op = [], self.first
        while op is not None:
            ops.append(op)
            op = op.next
        return ops

    def walk(self) -> Iterator[Op]:
        """Every op, outer before inner. The order is fixed up front; ops erased meanwhile are skipped."""
        return (op for op in self.flatten() if op.region is not None)

    def flatten(self) -> list[Op]:
        """Every op as a list, outer before inner."""
        self.kernel.is_draft = False
        ops = []
        op = self.first
        while op is not None:
            ops.append(op)
            for region in op.regions:
                ops += region.flatten()
            op = op.next
        return ops


def clone_op(op: Op, into: Region, mapping: dict[Value, Value], before: Op | None = None) -> Op:
    """Copy `op` and its regions. Operands go through `mapping`, which gains the copy's values."""
    edits.require_op(op)
    edits.check_place(op, into, before, "clone", mapping)
    return copy_op(op, into, mapping, before)


def copy_op(op: Op, into: Region, mapping: dict[Value, Value], before: Op | None = None) -> Op:
    """`clone_op` without its checks."""
    operands = tuple([mapping.get(operand, operand) for operand in op.operands])
    copy = Op(op.definition, operands, op.attrs, [r.type for r in op.results], op.location, op.absent)
    if op.regions:
        copy.regions = tuple(Region(into.kernel, copy) for _ in op.regions)
        for source, destination in zip(op.regions, copy.regions, strict=True):
            clone_region(source, destination, mapping)
    unchecked.link(copy, into, before)
    for old, new in zip(op.results, copy.results, strict=True):
        new.name = old.name
        mapping[old] = new
    return copy


def clone_region(source: Region, destination: Region, mapping: dict[Value, Value]) -> None:
    for arg in source.args:
        mapping[arg] = destination.add_arg(arg.type, arg.name)
    op = source.first
    while op is not None:
        copy_op(op, destination, mapping)
        op = op.next

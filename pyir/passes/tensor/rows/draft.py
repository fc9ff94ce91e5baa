"""A kernel that is being written: its parameters, and index expressions as scalars or tiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar

from pyir import registry
from pyir.helpers import IRBuilder
from pyir.index.expr import Atom, Call, Expr, Like, Symbol, index, is_never_negative, maximum, size
from pyir.index.layout import Layout, Point
from pyir.ir import I1, I32, I64, U32, U64, PtrType, ScalarType, Value
from pyir.ir.dominance import is_available
from pyir.ir.location import Location
from pyir.ops.tile.types import is_tile, tile_type
from pyir.passes.tensor.nest import Guard
from pyir.passes.tensor.stage import ALIGN, Requirement, Stage, stored_type
from pyir.targets import Target

MOST_NARROW = 2**30 - 1  # leaves room for the padding of a last block
_UNSIGNED = {I32: U32, I64: U64}


def magnitude(expr: Expr) -> float:
    """No partial sum of `expr` lies further from zero, whatever the sizes."""

    def of_atom(atom: Atom) -> float:
        if isinstance(atom, Symbol):
            return math.inf if atom.extent is None else magnitude(atom.extent) - 1
        left, right = magnitude(atom.left), magnitude(atom.right)
        if atom.operator == "//":
            return left / (atom.right.constant or 1) + 1
        if atom.operator == "min" and is_never_negative(atom.left) and is_never_negative(atom.right):
            return min(left, right)
        return right if atom.operator == "%" else max(left, right)

    return sum(abs(factor) * math.prod(max(of_atom(atom), 1) for atom in atoms) for atoms, factor in expr.terms)


def reach(expr: Expr) -> Expr:
    """Such a bound as an expression in sizes, which a host can check."""

    def of_atom(atom: Atom) -> Expr:
        if isinstance(atom, Symbol):
            return size(atom.text) if atom.extent is None else reach(atom.extent)
        left, right = reach(atom.left), reach(atom.right)
        if atom.operator == "//":
            return left // (atom.right.constant or 1) + 1
        return right if atom.operator == "%" else maximum(left, right)

    return Expr.of(sum(math.prod(map(of_atom, atoms), start=abs(factor)) for atoms, factor in expr.terms))


def with_operands(expr: Expr) -> set[Expr]:
    """`expr`, and each expression inside it."""
    calls = [atom for atoms, _ in expr.terms for atom in atoms if isinstance(atom, Call)]
    return {expr}.union(*[with_operands(side) for call in calls for side in (call.left, call.right)])


def ceiling(count: Like, step: Like) -> Expr:
    return (Expr.of(count) + step - 1) // step


def laid(layout: Layout, shape: Point) -> Layout:
    """`layout` for a tile that broadcasts along its axes of size 1."""
    return layout.take([axis if size > 1 else None for axis, size in enumerate(shape)])


def _is_size(atom: Atom) -> bool:
    return isinstance(atom, Symbol) and atom.extent is None


class Draft:
    """With `narrow`, indices have 32 bits, and those bounds on them must not exceed `MOST_NARROW`."""

    builder_class: ClassVar[type[IRBuilder]] = IRBuilder

    def __init__(
        self, name: str, threads: int, target: Target, location: Location | None, *, narrow: Sequence[Expr] = ()
    ) -> None:
        self.b = self.builder_class(name, threads)
        self.b.known_target, self.b.location = target, location
        self._narrow = narrow
        self.size_names: dict[Expr, str] = {}
        self._params: dict[Value | Expr | tuple[Value | Expr, Hashable], Value] = {}
        self._meanings: dict[str, Value | Expr] = {}
        self._built: dict[Hashable, Value] = {}

    def stage(self, blocks: Like | Sequence[Like], description: str) -> Stage:
        arguments = [key[0] if isinstance(key, tuple) else key for key in self._params]
        what = f"the reach of the 32-bit indices of {self.b.kernel.name}, which was lowered for smaller arrays,"
        requirements = [Requirement(bound, what, most=MOST_NARROW) for bound in self._narrow]
        return Stage(self.b.kernel, arguments, blocks, description, requirements=requirements)

    def array(self, array: Value, *, reads: bool, writes: bool, noalias: bool = True) -> Value:
        """The first call for an array says how the kernel uses it."""
        if array not in self._params:
            name = self.b.kernel.unused_name(array.name or ("out" if writes else "in"))
            pointer = PtrType(stored_type(array.type.element))
            self._params[array] = self.b.param(name, pointer, noalias, not writes, not reads, ALIGN)
        return self._params[array]

    def param(self, value: Value) -> Value:
        """A scalar, or an array that has been named before."""
        if value.constant is not None:
            return self.b.constant(value.constant)
        if value not in self._params:
            self._params[value] = self.b.param(self.b.kernel.unused_name(value.name or "scalar"), value.type)
        return self._params[value]

    def map(self, op: str, *operands: Value | float, **options: Any) -> Value:
        """A scalar op on tiles and scalars. A number takes the type of the last value."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        given = [self.b.value_of(operand, values[-1].type.element) for operand in operands]
        if any(map(is_tile, values)):
            return self.b.tile.map(*given, op=op, options=tuple(options.items()))
        return self.b.create(registry.get(op), given, options).result

    def cast(self, x: Value, to: ScalarType) -> Value:
        if x.type.element is to:
            return x
        return self.map("arith.cmp", x, 0, pred="ne") if to is I1 else self.map("arith.cast", x, to=to)

    def spread(self, x: Value, shape: Point, layout: Layout) -> Value:
        """A scalar or a smaller tile as a tile of `shape`."""
        if is_tile(x) and tile_type(x).shape == shape:
            return x
        make = self.b.tile.broadcast if is_tile(x) else self.b.tile.full
        return make(x, shape=shape, layout=laid(layout, shape))

    def reshaped(self, x: Value, shape: Point) -> Value:
        """Each thread keeps its elements."""
        type = tile_type(x)
        layout = type.known_layout.reshaped(type.shape, shape)
        return x if shape == type.shape else self.b.tile.reshape(x, shape=shape, layout=layout)

    def positions(self, layout: Layout, axis: int, size: int) -> Value:
        """The tile that counts along one axis."""
        if (found := self._earlier((layout, axis, size))) is None:
            shape = tuple(size if other == axis else 1 for other in range(len(layout.steps[0])))
            found = self.reshaped(self.b.tile.arange(size=size, layout=layout.take([axis])), shape)
            self._built[layout, axis, size] = found
        return found

    def axis(self, layout: Layout, axis: int, size: int) -> Expr:
        """The same as an index."""
        return self.named(self.positions(layout, axis, size), size) if size > 1 else Expr.of(0)

    def named(self, meaning: Value | Expr, extent: Like) -> Expr:
        """An index for a number that is known to lie from 0 up to `extent`."""
        name = next((name for name, own in self._meanings.items() if own is meaning), f"#{len(self._meanings)}")
        self._meanings[name] = meaning
        return index(name, extent)

    def from_host(self, count: Expr, name: str, most: int) -> Expr:
        """A count of up to `most`, which the host computes from the sizes."""
        if count.constant is not None:
            return count
        if count not in self._params:
            self._params[count] = self.b.param(self.b.kernel.unused_name(name), I32)
        return self.named(self._params[count], most + 1)

    def holds(self, guards: Iterable[Guard]) -> Value | None:
        """Whether all of them do; None if that is certain."""
        tests = [test for guard in guards if (test := self._holds(guard)) is not None]
        return functools.reduce(functools.partial(self.map, "arith.land"), tests) if tests else None

    def mask(self, guards: Iterable[Guard], layout: Layout) -> Value | None:
        """The same, always as a tile."""
        found = self.holds(guards)
        return found if found is None or is_tile(found) else self.spread(found, (1,) * len(layout.steps[0]), layout)

    def _holds(self, guard: Guard) -> Value | None:
        if (found := self._earlier(guard)) is not None:
            return found
        tests = [] if is_never_negative(guard.at) else [self.map("arith.cmp", self.number(guard.at), 0, pred="ge")]
        if not is_never_negative(guard.extent - 1 - guard.at):
            tests.append(self.map("arith.cmp", *self._alike(guard.at, guard.extent), pred="lt"))
        if tests:
            self._built[guard] = functools.reduce(functools.partial(self.map, "arith.land"), tests)
        return self._built[guard] if tests else None

    def type_of(self, *exprs: Expr) -> ScalarType:
        return I32 if self._narrow or max(map(magnitude, exprs)) < 2**31 - 1 else I64

    def number(self, expr: Like, type: ScalarType | None = None) -> Value:
        """A scalar, or a tile if an index of `expr` is one. Its type is by default the narrowest that is safe."""
        expr = Expr.of(expr)
        own = self.type_of(expr)
        if (found := self._earlier((expr, type or own))) is None:
            if expr.constant is not None:
                found = self.b.const(expr.constant, type or own)
            else:
                found = self._sum(expr, own) if type in (None, own) else self.cast(self.number(expr), type or own)
            self._built[expr, type or own] = found
        return found

    def _earlier(self, key: Hashable) -> Value | None:
        found = self._built.get(key)
        return found if found is not None and is_available(found, self.b.region, None) else None

    def _alike(self, *exprs: Expr) -> Sequence[Value]:
        return [self.number(expr, self.type_of(*exprs)) for expr in exprs]

    def _is_tile(self, atom: Atom) -> bool:
        if isinstance(atom, Call):
            return any(map(self._is_tile, atom.left.symbols | atom.right.symbols))
        meaning = self._meanings.get(atom.text)
        if isinstance(meaning, Expr):
            return any(map(self._is_tile, meaning.symbols))
        return meaning is not None and is_tile(meaning)

    def _sum(self, expr: Expr, type: ScalarType) -> Value:
        """What the block shares is summed apart from what each thread adds, which is most often narrower."""
        if len(expr.terms) == 1:
            return self._product(*expr.terms[0], type)
        shared = tuple(term for term in expr.terms if not any(map(self._is_tile, term[0])))
        own = tuple(term for term in expr.terms if term not in shared)
        parts = (shared, own) if shared and own else (expr.terms[:-1], expr.terms[-1:])
        return self.map("arith.add", *[self.number(Expr(terms), type) for terms in parts], no_overflow=True)

    def _product(self, atoms: Sequence[Atom], factor: int, type: ScalarType) -> Value:
        sizes = Expr(((tuple(filter(_is_size, atoms)), 1),))
        factors = [self.cast(self._atom(atom), type) for atom in atoms if not _is_size(atom)]
        if sizes.constant is None:
            if sizes not in self._params:
                name = self.b.kernel.unused_name(self.size_names.get(sizes, "size"))
                self._params[sizes] = self.b.param(name, I64)
            factors.append(self.cast(self._params[sizes], type))
        factors += [self.b.const(factor, type)] * (factor != 1)
        multiply = functools.partial(self.map, "arith.mul", no_overflow=True)
        return functools.reduce(multiply, sorted(factors, key=is_tile))

    def _atom(self, atom: Atom) -> Value:
        if (found := self._earlier(atom)) is None:
            if isinstance(atom, Call):
                found = self._call(atom)
            else:
                meaning = self._meanings[atom.text]
                found = meaning if isinstance(meaning, Value) else self.number(meaning)
            self._built[atom] = found
        return found

    def _call(self, call: Call) -> Value:
        if call.operator.isalpha():
            return self.map(f"arith.s{call.operator}", *self._alike(call.left, call.right))
        divisor, is_remainder = call.right.constant, call.operator == "%"
        if divisor is not None and divisor.bit_count() == 1:
            left = self.number(call.left, self.type_of(call.left, call.right))
            if is_remainder:
                return self.map("arith.land", left, divisor - 1)
            return self.map("arith.ashr", left, divisor.bit_length() - 1)
        left, right = self._alike(call.left, maximum(call.right, 1))  # an empty array may lie under a guard
        if is_remainder:
            quotient = self.cast(self._atom(Call("//", call.left, call.right)), left.type.element)
            return self.map("arith.sub", left, self.map("arith.mul", quotient, right))
        if is_never_negative(call.left):
            return self._unsigned_quotient(left, right)
        sign = self.map("arith.ashr", left, left.type.element.bits - 1)  # -1 - x has the floor of -1 - x // d
        return self.map("arith.xor", self._unsigned_quotient(self.map("arith.xor", left, sign), right), sign)

    def _unsigned_quotient(self, left: Value, right: Value) -> Value:
        signed = left.type.element
        operands = [self.map("arith.bitcast", x, to=_UNSIGNED[signed]) for x in (left, right)]
        return self.map("arith.bitcast", self.map("arith.div", *operands), to=signed)

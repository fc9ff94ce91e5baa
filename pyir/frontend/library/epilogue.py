"""The rest of a nest, as tile ops on what a library's kernel has computed."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import attrs

from pyir.frontend.kernel.tile_level import Tile, as_tile_value
from pyir.frontend.library.builder import StageBuilder
from pyir.frontend.library.strided import Place, Strided
from pyir.index.expr import ZERO, Expr
from pyir.ir import I1, I64, U8, Op, PassError, ScalarType, Value
from pyir.ops.tile.types import is_tile, tile_type
from pyir.passes.tensor import nest as nests
from pyir.passes.tensor.nest import Access, Axis, Given, Guard, Load, Nest, Node, Store


def given_ops(nest: Nest) -> list[Op]:
    return list(dict.fromkeys(node.op for node in nest.nodes if isinstance(node, Given)))


@attrs.frozen
class Epilogue:
    """A nest as a kernel walks it: `point` holds the nest's indices in terms of `axes`. Tiles span the last two."""

    nest: Nest
    axes: Sequence[Axis]
    point: Sequence[Expr]

    def own(self, expr: Expr) -> Expr:
        names = [axis.name for axis in (*self.nest.rows, self.nest.column)]
        return expr.replaced(dict(zip(names, self.point, strict=True)))

    def window(self, access: Access) -> Strided | None:
        """If a tile of its elements is a window of the array."""
        if access.looked_up or access.guards or (isinstance(access, Store) and access.combine != "set"):
            return None
        if isinstance(access, Store) and access.once_a_row:
            return None
        return Place(access.array, self.own(access.offset)).along(self.axes[-2:])

    @property
    def has_only_windows(self) -> bool:
        return all(self.window(node) for node in self.nest.nodes if isinstance(node, Access))

    def declare(self, builder: StageBuilder) -> None:
        """What it writes, and then what it reads."""
        builder.declare(writes=[store.array for store in self.nest.stores])
        loaded = [node.array for node in self.nest.nodes if isinstance(node, Load)]
        combined = [store.array for store in self.nest.stores if store.combine != "set"]
        scalars = [value for value in self.nest.arguments if isinstance(value.type, ScalarType)]
        builder.declare(reads=[*loaded, *combined, *scalars])


@attrs.frozen
class Writer:
    """Runs an epilogue in a kernel."""

    builder: StageBuilder
    epilogue: Epilogue

    def __call__(self, origin: Sequence[Value | int], *results: Tile) -> None:
        """There is a tile for each of `given_ops`, and it begins at `origin`."""
        given = dict(zip(given_ops(self.epilogue.nest), [result.value for result in results], strict=True))
        _Evaluation(self.builder, self.epilogue, [*map(self.builder.b.value_of, origin)], given).run()


class _Evaluation:
    def __init__(
        self, builder: StageBuilder, epilogue: Epilogue, origin: Sequence[Value], given: Mapping[Op, Value]
    ) -> None:
        self._builder, self._epilogue, self._given = builder, epilogue, given
        self._b, self._apply = builder.b, builder.apply
        self._shape, self._corner = tile_type(next(iter(given.values()))).shape, origin[-2:]
        self._values: dict[Node, Value] = {}
        self._of_sums: set[Value] = set(given.values())  # these lie as the matrix instructions have left them
        self._of_loads: set[Value] = set()  # and these as suits memory
        builder.indices |= {axis.name: at for axis, at in zip(epilogue.axes, origin, strict=True)}
        for axis, start, shape in zip(epilogue.axes[-2:], self._corner, self._lines, strict=True):
            steps = self._b.op("tile.reshape", self._b.op("tile.arange", size=max(shape)), shape=shape)
            builder.indices[axis.name] = self._apply("arith.add", steps, start)

    @property
    def _lines(self) -> list[tuple[int, int]]:
        return [(self._shape[0], 1), (1, self._shape[1])]

    def run(self) -> None:
        """Stores come last, since one may overwrite what a load reads."""
        nest, location = self._epilogue.nest, self._b.location
        for node in (node for node in nest.nodes if not isinstance(node, Store)):
            self._b.location = getattr(node, "location", None) or location
            self._values[node] = self._computed(node)
        for store in nest.stores:
            self._b.location = store.location or location
            self._store(store)
        self._b.location = location

    def _computed(self, node: Node) -> Value:
        match node:
            case Given(op=op):
                return self._given[op]
            case nests.Scalar(value=value):
                return self._builder.param_of(value) if value.constant is None else self._b.constant(value.constant)
            case nests.Index(expr=expr):
                return self._index(expr)
            case nests.Apply():
                return self._mapped(node.definition.name, [self._values[x] for x in node.operands], node.attributes)
            case nests.Within():
                choices = self._values[node.node], self._values[node.other]
                return self._mapped("arith.select", [self._all([*map(self._holds, node.guards)]), *choices], {})
            case Load():
                loaded = self._load(node)
                loaded = (
                    self._apply("arith.cmp", loaded, self._b.const(0, U8), pred="ne") if node.element is I1 else loaded
                )
                self._of_loads |= {loaded} if is_tile(loaded) and tile_type(loaded).shape == self._shape else set()
                return loaded
        raise PassError(f"an epilogue works element by element, so it cannot hold a {type(node).__name__}")

    def _mapped(self, op: str, operands: Sequence[Value], options: Mapping[str, object]) -> Value:
        """Where sums meet a whole tile from memory they move to its layout, in which they would be stored anyway."""
        has_loads = not self._of_loads.isdisjoint(operands)
        if has_loads:
            operands = [self._b.op("tile.convert", x, layout=None) if x in self._of_sums else x for x in operands]
        result = self._apply(op, *operands, **options)
        if has_loads:
            self._of_loads.add(result)
        elif not self._of_sums.isdisjoint(operands):
            self._of_sums.add(result)
        return result

    def _index(self, expr: Expr) -> Value:
        return self._builder.index(self._epilogue.own(expr))

    def _is_below(self, at: Value, extent: Value) -> Value:
        is_past_start = self._apply("arith.cmp", at, self._b.const(0, at.type.element), pred="ge")
        return self._all([is_past_start, self._apply("arith.cmp", at, extent, pred="lt")])

    def _holds(self, guard: Guard) -> Value:
        return self._is_below(self._index(guard.at), self._index(guard.extent))

    def _all(self, tests: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self._apply, "arith.land"), tests or [self._b.const(True, I1)])

    def _load(self, load: Load) -> Value:
        pointer, window = self._builder.param_of(load.array), self._epilogue.window(load)
        if window is None:
            gathered: Value = self._b.op("tile.gather", pointer, *self._offsets(load))
            return gathered
        moves = [stride != ZERO for stride in window.strides]
        shape = tuple(size if own else 1 for size, own in zip(self._shape, moves, strict=True))
        origin = [at if own else self._b.const(0, at.type) for at, own in zip(self._corner, moves, strict=True)]
        loaded: Value = self._b.op(
            "tile.load", pointer, None, shape=shape, **self._builder.array(window).window(origin)
        )
        return loaded

    def _store(self, store: Store) -> None:
        pointer, window = self._builder.param_of(store.array), self._epilogue.window(store)
        value = as_tile_value(self._builder.cast(self._values[store.node], pointer.type.element), self._shape)
        if window is not None:
            self._b.op("tile.store", pointer, value, **self._builder.array(window).window(self._corner))
        elif store.combine == "set":
            self._b.op("tile.scatter", pointer, *self._offsets(store), value)
        else:
            self._b.op("tile.atomic", pointer, *self._offsets(store), value, kind=store.combine)

    def _offsets(self, access: Access) -> tuple[Value, Value]:
        """A bound on them, and one for each place of the tile: -1 where memory must not be touched."""
        builder, b, column = self._builder, self._b, self._epilogue.nest.column
        axes = self._epilogue.axes[-2:]
        tests = [self._is_below(builder.indices[axis.name], builder.count(axis.extent)) for axis in axes]
        tests += map(self._holds, access.guards)
        if isinstance(access, Store) and access.once_a_row:
            tests.append(self._holds(Guard(column.index, Expr.of(1))))
        terms = [self._index(access.offset)]
        for lookup in access.looked_up:
            at, extent = builder.cast(self._values[lookup.node], I64), self._index(lookup.extent)
            is_negative = self._apply("arith.cmp", at, b.const(0, I64), pred="lt")
            at = self._apply("arith.select", is_negative, builder.sum([at, extent]), at)
            tests.append(self._is_below(at, extent))
            terms.append(self._apply("arith.mul", at, self._index(lookup.stride)))
        offsets = self._apply("arith.select", self._all(tests), builder.sum(terms), b.const(-1, I64))
        return b.const(2**63 - 1, I64), as_tile_value(offsets, self._shape)

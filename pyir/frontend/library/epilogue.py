"""The rest of a nest, as tile ops on what a library's kernel has computed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import attrs

from pyir.frontend.kernel.tile_level import Tile, as_tile_value
from pyir.frontend.level import level
from pyir.frontend.library.builder import StageBuilder
from pyir.frontend.library.strided import Place, Strided
from pyir.index.expr import ZERO, Expr, minimum
from pyir.index.layout import Layout
from pyir.ir import F16, Op, ScalarType, Value
from pyir.ir.literals import untyped
from pyir.ops.tile.rules import block_of
from pyir.ops.tile.types import tile_type
from pyir.passes.tensor.nest import Access, Apply, Axis, Given, Guard, Load, Nest, Node, Scalar, Store, in_order
from pyir.passes.tensor.rows.patch import Patch
from pyir.passes.tensor.rows.tiling import POSITIONS, ROWS, RUN
from pyir.passes.tensor.stage import ALIGN
from pyir.targets.matrix import atoms_for

_LONGEST_RUN = 8


def given_ops(nest: Nest) -> list[Op]:
    return list(dict.fromkeys(node.op for node in nest.nodes if isinstance(node, Given)))


@attrs.frozen
class Epilogue:
    """A nest as a kernel walks it: `point` holds the nest's indices in terms of `axes`. Tiles span the last two."""

    nest: Nest
    axes: Sequence[Axis]
    point: Sequence[Expr]

    @property
    def indices(self) -> dict[str, Expr]:
        return {axis.name: at for axis, at in zip((*self.nest.rows, self.nest.column), self.point, strict=True)}

    def window(self, access: Access) -> Strided | None:
        """If a tile of its elements is a window of the array."""
        if access.looked_up or access.guards or (isinstance(access, Store) and access.combine != "set"):
            return None
        return Place(access.array, access.offset).replaced(self.indices).along(self.axes[-2:])

    @property
    def has_only_windows(self) -> bool:
        return all(self.window(node) for node in self.nest.nodes if isinstance(node, Access))

    def declare(self, builder: StageBuilder) -> None:
        """What it writes, and then what it reads."""
        builder.declare(writes=[store.array for store in self.nest.stores])
        builder.declare(reads=self.reads)

    @property
    def reads(self) -> list[Value]:
        """Arrays and scalars."""
        arrays = {node.array for node in self.nest.nodes if isinstance(node, Load)}
        arrays |= {store.array for store in self.nest.stores if store.combine != "set"}
        return [value for value in self.nest.parameters if value in arrays or isinstance(value.type, ScalarType)]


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
    """Maps and windows leave the layouts to the compiler. What needs an index for each element goes to a `Patch`."""

    def __init__(
        self, builder: StageBuilder, epilogue: Epilogue, origin: Sequence[Value], given: Mapping[Op, Value]
    ) -> None:
        self._builder, self._b, self._epilogue, self._given = builder, builder.b, epilogue, given
        self._shape, self._corner = tile_type(next(iter(given.values()))).shape, origin[-2:]
        self._values: dict[Node, Value] = {}
        self._of_sums: set[Value] = set(given.values())  # these lie as the matrix instructions have left them
        self._of_loads: dict[Value, Layout] = {}  # and these as suits memory
        for axis, at in zip(epilogue.axes[:-2], origin, strict=False):
            builder.bind(axis, at)

    def run(self) -> None:
        """Stores come last, since one may overwrite what a load reads."""
        nest, location = self._epilogue.nest, self._b.location
        plain, of_given = set[Node](), set[Node]()
        for node in nest.nodes:
            if plain.issuperset(node.inputs) and self._is_plain(node):
                plain.add(node)
            if isinstance(node, Given) or not of_given.isdisjoint(node.inputs):
                of_given.add(node)
        windows, others = ([store for store in nest.stores if (store in plain) == wanted] for wanted in (True, False))
        ready = plain & of_given
        handed = [own for node in in_order(others, ready) for own in node.inputs if own in ready]
        for node in in_order([*handed, *[store.node for store in windows]]):
            self._b.location = getattr(node, "location", None) or location
            self._values[node] = self._computed(node)
        self._b.location = location
        if others:
            patch = self._patch(dict.fromkeys(handed))
            patch.values([node for store in others for node in store.inputs])
            for store in others:
                patch.store(store)
        for store in windows:
            self._store(store)

    def _is_plain(self, node: Node) -> bool:
        if isinstance(node, Access):
            return self._epilogue.window(node) is not None
        return isinstance(node, Given | Scalar | Apply)

    def _computed(self, node: Node) -> Value:
        if isinstance(node, Given):
            return self._given[node.op]
        if isinstance(node, Scalar):
            return self._builder.param(node.value)
        if isinstance(node, Apply):
            return self._mapped(node)
        assert isinstance(node, Load)
        return self._load(node)

    def _mapped(self, node: Apply) -> Value:
        """Where sums meet a whole tile from memory they move to its layout, in which they would be stored anyway."""
        operands = [self._values[own] for own in node.operands]
        layout = next((self._of_loads[x] for x in operands if x in self._of_loads), None)
        if layout is not None:
            operands = [self._b.op("tile.convert", x, layout=layout) if x in self._of_sums else x for x in operands]
        result = level().map(node.definition.name, operands, untyped(tuple(node.attributes.items())))
        if layout is not None:
            self._of_loads[result] = layout
        elif not self._of_sums.isdisjoint(operands):
            self._of_sums.add(result)
        return result

    def _load(self, load: Load) -> Value:
        """One row or one column of it, if the others are the same."""
        b, window = self._b, self._epilogue.window(load)
        assert window is not None
        moves = [stride != ZERO for stride in window.strides]
        shape = tuple(size if own else 1 for size, own in zip(self._shape, moves, strict=True))
        origin = [at if own else b.const(0, at.type) for at, own in zip(self._corner, moves, strict=True)]
        array = self._builder.strided(window)
        loaded = b.op("tile.load", array.pointer, None, shape=shape, **array.window(origin))
        value = self._builder.cast(loaded, load.element)
        # Instructions that LDS feeds directly leave a thread such short runs that no access can take their layout.
        if shape == self._shape and any(atom.has_transfers for atom in atoms_for(b.target, F16)):
            axis = 0 if window.strides[0].constant == 1 else 1
            width = math.gcd(ALIGN // loaded.type.elem.nbytes, window.start.multiple, window.strides[1 - axis].multiple)
            self._of_loads[value] = block_of(b.kernel, b.target).blocked(shape, [(axis, width)])
        return value

    def _store(self, store: Store) -> None:
        window = self._epilogue.window(store)
        assert window is not None
        array = self._builder.strided(window)
        value = as_tile_value(self._builder.cast(self._values[store.node], array.pointer.type.element), self._shape)
        self._b.op("tile.store", array.pointer, value, **array.window(self._corner))

    def _patch(self, handed: Iterable[Node]) -> Patch:
        """Over the same points, in runs along the columns. It knows the nodes that are `handed` to it."""
        builder, b, (row, column), nest = self._builder, self._b, self._epilogue.axes[-2:], self._epilogue.nest
        width = math.gcd(_LONGEST_RUN, self._shape[1], column.extent.multiple)
        shape = self._shape[0], self._shape[1] // width, width
        of_runs = block_of(b.kernel, b.target).blocked(shape[:RUN])
        layout = Layout(*[[(*step, 0) for step in steps] for steps in (of_runs.lanes, of_runs.waves)])

        def covering(axis: int, first: Value, count: Expr) -> tuple[Expr, list[Guard]]:
            at = builder.named(first, count) + builder.axis(layout, axis, shape[axis])
            return builder.named(minimum(at, count - 1), count), [Guard(at, count)]

        own_row, row_edge = covering(ROWS, self._corner[0], row.extent)
        position, column_edge = covering(POSITIONS, b.div(self._corner[1], width), column.extent // width)
        run = builder.axis(layout, RUN, width)
        own = builder.indices | {row.name: own_row, column.name: position * width + run}
        indices = {name: at.replaced(own) for name, at in self._epilogue.indices.items()}
        rewritten = {node.array for node in nest.nodes if isinstance(node, Load)} & {x.array for x in nest.stores}
        patch = Patch(builder, layout, shape, indices, run, rewritten, row_edge, None, column_edge)
        for node in handed:
            flat = b.op("tile.convert", self._values[node], layout=layout.reshaped(shape, self._shape))
            patch.known[node] = b.op("tile.reshape", flat, shape=shape, layout=layout)
        return patch

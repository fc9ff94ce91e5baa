"""Nests written by hand, and their stages run on NumPy arrays."""

import attrs
import numpy as np

from pyir import IRBuilder, registry
from pyir.index.expr import Expr, dense_strides, flat, size
from pyir.ir import I1, Value
from pyir.ops.tensor.shapes import TensorType, as_expr
from pyir.passes.tensor import rows
from pyir.passes.tensor.nest import Apply, Axis, Load, Nest, Reduce, Scan, Sort, Store
from tests.support import type_of


class Sketch:
    """An extent is a number, or a pair of a name and its value at run time. The last is the column's."""

    def __init__(self, *extents):
        self.sizes = dict(extent for extent in extents if isinstance(extent, tuple))
        self.shape = tuple(extent[1] if isinstance(extent, tuple) else extent for extent in extents)
        exprs = [size(extent[0]) if isinstance(extent, tuple) else Expr.of(extent) for extent in extents]
        self.axes = [Axis(f"i[{number}]", extent) for number, extent in enumerate(exprs)]
        self.point = [axis.index for axis in self.axes]
        self.arrays, self.stores, self.results = {}, [], []

    def offset(self, axes):
        """In a dense array that has these of the nest's axes."""
        return Expr.of(flat([self.point[i] for i in axes], dense_strides([self.axes[i].extent for i in axes])))

    def array(self, array):
        known = [value for value, own in self.arrays.items() if own is array]
        value = known[0] if known else Value(TensorType(I1 if array.dtype == bool else type_of(array), [array.size]))
        self.arrays[value] = array
        return value

    def load(self, array, axes=None, *, offset=None, **more):
        axes = range(len(self.axes)) if axes is None else axes
        return Load(self.array(array), self.offset(axes) if offset is None else offset, **more)

    def apply(self, op, *operands, **options):
        definition = registry.get(op)
        attributes = definition.bind_attrs(options)
        (type,) = definition.result_types(tuple(node.element for node in operands), (), attributes)
        return Apply(definition, attributes, operands, type)

    def _results(self, kind, name, operands, /, combine=None, **options):
        b = IRBuilder("formula")
        tensors = [b.param(f"x{i}", TensorType(node.element, ["n"])) for i, node in enumerate(operands)]
        if name == "tensor.reduce":
            tensors = [b.param("x", TensorType(operands[0].element, [8]))]
        given = {"combine": lambda *both: combine(b, *both)} if combine else {}
        b.op(name, *tensors, **given, **options)
        op = b.kernel.body.last
        nodes = [kind(op, which, self.axes[-1], tuple(operands)) for which in range(len(op.results))]
        return nodes if nodes[1:] else nodes[0]

    def reduce(self, kind, node):
        return self._results(Reduce, "tensor.reduce", [node], kind=kind)

    def fold(self, combine, *nodes):
        return self._results(Reduce, "tensor.fold", nodes, combine)

    def scan(self, combine, *nodes):
        return self._results(Scan, "tensor.scan", nodes, combine)

    def sort(self, node, **options):
        return self._results(Sort, "tensor.sort", [node], **options)

    def store(self, node, array=None, *, offset=None, **more):
        """By default into a new array, with an element for each point, or for each row if it is `once_a_row`."""
        axes = range(len(self.axes) - more.get("once_a_row", False))
        if array is None:
            array = np.zeros(self.shape[: len(axes)], bool if node.element is I1 else node.element.dtype)
        self.stores.append(Store(self.array(array), self.offset(axes) if offset is None else offset, node=node, **more))
        self.results.append(array)

    def stages(self, target, *, for_any_sizes=False, **changes):
        """`changes` are made to the tiling that is chosen."""
        nest = Nest(tuple(self.axes[:-1]), self.axes[-1], tuple(self.stores))
        self.choice = rows.choose(nest, target, None if for_any_sizes else self.sizes)
        return rows.stages("nest", nest, target, attrs.evolve(self.choice, **changes) if changes else self.choice)

    def run(self, device, **changes):
        stages = self.stages(device.target, **changes)
        self.descriptions = [stage.description for stage in stages]
        for stage in stages:
            grid = [blocks.evaluate(self.sizes) for blocks in stage.grid]
            if all(grid):
                device.launch(stage.kernel, grid, [*map(self._argument, stage.arguments)])
        return self.results if self.results[1:] else self.results[0]

    def _argument(self, argument):
        if isinstance(argument, Expr):
            return argument.evaluate(self.sizes)
        if argument not in self.arrays:
            element, (count,) = argument.type.element, argument.type.shape
            self.arrays[argument] = np.zeros(as_expr(count).evaluate(self.sizes), element.dtype)
        array = self.arrays[argument].reshape(-1)
        return array.view(np.uint8) if array.dtype == bool else array

"""Runs a formula's nests on NumPy arrays, and checks what a nest promises. It is far quicker than their kernels."""

import math

import numpy as np

from pyir.index.expr import Symbol
from pyir.ops.tensor import TensorType
from pyir.ops.tensor.shapes import as_expr
from pyir.passes.tensor import nest as nests
from pyir.passes.tensor.fusion import groups_of
from pyir.runtime.sim.formulas import evaluate

_CALLS = {"//": np.floor_divide, "%": np.remainder, "min": np.minimum, "max": np.maximum}
_OPS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "xor": np.bitwise_xor, "cast": np.positive}
_OPS["div"] = lambda a, b: (a - np.fmod(a, b)) // b
_COMBINES = {"add": np.add, "max": np.maximum}


class _Kernel:
    """It loads everything before it stores anything, so it checks for itself that no two points race."""

    def __init__(self, nest, sizes, memory, written, given):
        self.nest, self.memory, self.written, self.given = nest, memory, written, given
        axes = (*nest.rows, nest.column)
        self.shape = tuple(axis.extent.evaluate(sizes) for axis in axes)
        self.symbols = sizes | dict(zip([axis.name for axis in axes], np.indices(self.shape, sparse=True), strict=True))
        self.values, self.readers = {}, []

    def at(self, expr):
        def atom(own):
            is_symbol = isinstance(own, Symbol)
            return self.symbols[own.text] if is_symbol else _CALLS[own.operator](self.at(own.left), self.at(own.right))

        return sum(math.prod(map(atom, atoms), start=factor) for atoms, factor in expr.terms)

    def holds(self, guards):
        return math.prod((np.asarray(self.at(at) >= 0) & (self.at(at) < self.at(end)) for at, end in guards), start=1)

    def offsets(self, access, shape):
        """With -1 where it is masked."""
        offset, live = self.at(access.offset), self.holds(access.guards)
        for node, extent, stride in access.looked_up:
            at, extent = self.values[node], self.at(extent)
            assert np.all(((at >= -extent) & (at < extent)) | (live == 0)) or 0 in shape
            offset = offset + np.where(at < 0, at + extent, at) * self.at(stride)
        offset, live, _ = np.broadcast_arrays(offset, live, np.empty(shape))
        assert np.all((offset >= 0) & (offset < self.memory[access.array].size) | (live == 0))
        return np.where(live, offset, -1)

    def load(self, node):
        offsets = self.offsets(node, (*self.shape[:-1], 1))
        assert self.written[node.array][offsets[offsets >= 0]].all(), "it reads what nothing has written"
        self.readers.append((node.array, offsets))
        return np.append(self.memory[node.array], 77)[offsets]

    def along_rows(self, node):
        x, attrs = (
            np.broadcast_to(self.values[node.operands[node.which % len(node.operands)]], self.shape),
            node.op.attrs,
        )
        if isinstance(node, nests.Scan):
            return x.cumsum(-1)
        if isinstance(node, nests.Sort):
            order = np.argsort(~x if attrs["descending"] else x, kind="stable")
            return order if node.which else np.take_along_axis(x, order, -1)
        if "kind" in attrs:
            return getattr(np, attrs["kind"])(x, axis=-1, keepdims=True)
        step = self.values[node.captured[0]] * (self.shape[-1] - 1)
        return np.bitwise_xor.reduce(x, -1, keepdims=True) if node.which else x.sum(-1, keepdims=True) + step

    def compute(self, node):
        inputs = [self.values[own] for own in node.inputs]
        match node:
            case nests.Scalar(value=value):
                return self.memory[value] if value.constant is None else value.constant.array().item()
            case nests.Index():
                return self.at(node.expr)
            case nests.Apply():
                return _OPS[node.definition.name.removeprefix("arith.")](*inputs)
            case nests.Within():
                return np.where(self.holds(node.guards), *inputs)
            case nests.Load():
                return self.load(node)
            case nests.Given():
                return self.given[node.op.result]
        return self.along_rows(node)

    def store(self, store):
        shape = (*self.shape[:-1], 1) if store.once_a_row else self.shape
        offsets = self.offsets(store, shape)
        live = offsets >= 0
        reached, values = offsets[live], np.broadcast_to(self.values[store.node], shape)[live]
        assert offsets.shape == shape and (store.looked_up or len(set(reached)) == len(reached))
        for array, loaded in self.readers:
            if array is store.array:
                loaded, own = np.broadcast_arrays(loaded, offsets)
                assert own.shape == shape and np.all((loaded == own) | ~np.isin(loaded, reached)), "points race"
        if store.combine == "set":
            self.memory[store.array][reached] = values
        else:
            _COMBINES[store.combine].at(self.memory[store.array], reached, values)
        self.written[store.array][reached] = True

    def run(self):
        if 0 in self.shape[:-1] or (0 in self.shape and not any(store.once_a_row for store in self.nest.stores)):
            return
        for node in self.nest.nodes:
            if not isinstance(node, nests.Store):
                self.values[node] = np.asarray(self.compute(node)).astype(node.element.dtype)
        for store in self.nest.stores:
            self.store(store)


def _values_of(formula, wanted, arguments, sizes):
    probe = formula.clone()
    old, new = ([*kernel.body.args, *[r for op in kernel.body for r in op.results]] for kernel in (formula, probe))
    copies = dict(zip(old, new, strict=True))
    probe.body.last.set_operands([copies[value] for value in wanted])
    return dict(zip(wanted, evaluate(probe, copied(arguments), sizes), strict=True))


def copied(arguments):
    return [own.copy() if isinstance(own, np.ndarray) else own for own in arguments]


def run_nests(formula, arguments, sizes):
    """As `evaluate`. A library's op is not run again: its inputs must be as they are when ops run one by one."""
    groups = groups_of(formula)
    libraries = [library for group in groups for library in group.libraries]
    wanted = [value for library in libraries for value in (*library.inputs(), *library.op.results)]
    given = _values_of(formula, wanted, arguments, sizes) if wanted else {}
    memory = dict(zip(formula.body.args, arguments, strict=True))
    memory |= {value: own.reshape(-1) for value, own in memory.items() if isinstance(value.type, TensorType)}
    written = {value: np.ones(np.size(own), bool) for value, own in memory.items()}

    def allocate(value):
        shape = [as_expr(size).evaluate(sizes) for size in value.type.shape]
        if value not in memory:
            memory[value] = np.full(math.prod(shape), 99, value.type.elem.dtype)
            written[value] = np.zeros(math.prod(shape), bool)
        return memory[value].reshape(shape)

    for group in groups:
        for value in group.values:
            if isinstance(value.type, TensorType):
                allocate(value)
        for value in [value for library in group.libraries for value in library.inputs()]:
            np.testing.assert_array_equal(allocate(group.arrays.get(value, value)), given[value])
        for nest in group.nests:
            _Kernel(nest, sizes, memory, written, given).run()
    return [allocate(value) for value in formula.body.last.operands]

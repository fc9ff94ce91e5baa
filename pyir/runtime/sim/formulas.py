"""Simulates a formula op by op, on whole NumPy arrays. No kernel is generated."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pyir.index.expr import Expr, Like
from pyir.index.expr_text import point_in
from pyir.ir import Array, Constant, Kernel, LaunchError, Op, Region, SimulationError, Value
from pyir.ir.dominance import captured_by
from pyir.ir.graph import Attributes
from pyir.ir.kernel import require_kernel
from pyir.ir.types import whole_number
from pyir.ops.tensor.ops import require
from pyir.ops.tensor.shapes import LARGEST_SIZE, Shape, Size, TensorType, as_expr, shape_of
from pyir.ops.tensor.views import IndexMap
from pyir.passes.tensor.lower import results_of
from pyir.passes.tensor.open import expand_composites, is_tensor_op
from pyir.passes.tensor.stage import LibraryKernel, check_stages, stored_type
from pyir.passes.verifier import verify
from pyir.registry import OpDef
from pyir.registry.definition import as_tuple, users_hook
from pyir.runtime.arguments import in_order
from pyir.runtime.launch import launch
from pyir.runtime.sim.elements import Elements, function_of_op, function_of_region
from pyir.targets import DEFAULT_TARGET, Target, get_target

_OPERATORS: dict[str, Callable[..., Any]] = {
    "//": np.floor_divide,
    "%": np.remainder,
    "min": np.minimum,
    "max": np.maximum,
}


def sizes_of(formula: Kernel, arguments: Sequence[Any], given: Mapping[str, int] | None = None) -> dict[str, int]:
    """`given`, and each name that an argument's shape shows: as a size of its own, or in one such as `8*n`."""
    if not isinstance(given, Mapping | None):
        raise LaunchError(f"sizes must be a dict by name, got {given!r:.80}")
    sizes = {name: whole_number(size, f"the size {name!r}", 0, LARGEST_SIZE) for name, size in (given or {}).items()}
    axes = [
        (param.name, as_expr(size), actual)
        for param, argument in zip(formula.params, arguments, strict=True)
        for size, actual in zip(shape_of(param.type), getattr(argument, "shape", ()), strict=False)
    ]
    for name, size, actual in sorted(axes, key=lambda axis: len(axis[1].symbols)):
        unknown = [symbol for symbol in size.symbols if symbol.text not in sizes]
        try:
            rest = size.with_sizes(sizes)
        except ZeroDivisionError:
            raise LaunchError(f"with the sizes {sizes}, the shape of {name!r} divides by zero") from None
        line = rest.split(as_expr(unknown[0].text)) if len(unknown) == 1 else None
        if line and line[0].constant and line[1].constant is not None:
            sizes[unknown[0].text] = max((actual - line[1].constant) // line[0].constant, 0)
        elif unknown:
            missing = min(symbol.text for symbol in unknown)
            raise LaunchError(f"the shape of {name!r} does not show the size {missing!r}; give it by name")
    return sizes


class _Evaluation:
    """Implements `TensorMachine`."""

    op: Op

    def __init__(self, sizes: Mapping[str, int], target: Target) -> None:
        self._sizes, self._target = sizes, target
        self._values: dict[Value, Array] = {}
        self._functions: dict[Hashable, Elements] = {}
        self._assigned: list[tuple[Value, Array]] = []

    def actual(self, shape: Shape) -> tuple[int, ...]:
        return tuple(int(self._at(as_expr(size), {})) for size in shape)

    def indices(self, index: Size, shape: Shape) -> Array:
        return self._at_each(as_expr(index, tuple(point_in([*map(as_expr, shape)]))), shape)

    def _at_each(self, index: Like, shape: Shape) -> Array:
        axes = np.indices(self.actual(shape), np.int64, sparse=True)
        return np.asarray(self._at(Expr.of(index), {f"i[{axis}]": own for axis, own in enumerate(axes)}), np.int64)

    def _at(self, expr: Expr, point: Mapping[str, Any]) -> Any:
        try:
            return expr.evaluate({**self._sizes, **point}, _OPERATORS)
        except KeyError as error:
            raise LaunchError(f"no argument's shape shows the size {error}; give it by name") from None

    def apply(self, definition: OpDef, attributes: Attributes, operands: Sequence[Array]) -> Array:
        key = (definition, attributes.key, self.op.location, *[operand.dtype for operand in operands])
        if key not in self._functions:
            self._functions[key] = Elements(function_of_op(definition, attributes, self.op), self._target)
        return self._functions[key](operands)[0]

    def report(self, where: Array, message: str, *values: Array) -> None:
        if np.any(where):
            where, *spread = np.broadcast_arrays(where, *values)
            shown = [value.flat[where.argmax()] for value in spread]
            raise SimulationError(f"{self.op.name}: {message.format(*shown) if shown else message}", self.op.location)

    def assign(self, parameter: Value, value: Array) -> None:
        self._assigned.append((parameter, value.copy()))  # it may be a view of an argument that is assigned earlier

    def _through(self, view: IndexMap) -> Array:
        shape, source, padding = shape_of(view.op.result.type), self._values[view.source()], view.other()
        other = source if padding is None else self._values[padding]
        actual = self.actual(shape)
        if 0 in actual:
            return np.empty(actual, source.dtype)
        point = [self._at_each(at, shape) for at in view.index(point_in([*map(as_expr, shape)]))]
        is_inside = np.asarray(True)
        for at, size in zip(point, source.shape, strict=True):
            outside = (at < 0) | (at >= size)
            self.report(outside & (padding is None), f"it reads index {{}} of an axis of {size}", at)
            is_inside = is_inside & ~outside
        if not source.size:
            return np.broadcast_to(other, actual)
        found = source[tuple(at.clip(0, size - 1) for at, size in zip(point, source.shape, strict=True))]
        return np.broadcast_to(found if is_inside.all() else np.where(is_inside, found, other), actual)

    def _as_function(self, region: Region) -> Callable[..., Any]:
        function = Elements(function_of_region(region), self._target)
        captured = [self._values[value] for value in captured_by(region)]

        def run(*arrays: Array) -> Any:
            results = function([*arrays, *captured])
            return results[0] if len(results) == 1 else tuple(results)

        return run

    def _by_kernels(self, library: LibraryKernel) -> list[Array]:
        target = self._target
        stages = library.stages("stage", None, target, library.choose(None, target, self._sizes, False))
        check_stages(library, stages)
        known = {value: np.array(self._values[value], order="C") for value in library.inputs()}

        def array(value: Value) -> Array:
            if value not in known:
                known[value] = np.empty(self.actual(shape_of(value.type)), value.type.element.dtype)
            return known[value]

        def passed(argument: Value | Expr) -> Any:
            if isinstance(argument, Expr):
                return self._at(argument, {})
            is_tensor = isinstance(argument.type, TensorType)
            return array(argument).view(stored_type(argument.type.element).dtype) if is_tensor else array(argument)

        for stage in stages:
            launch(stage.kernel, [*map(passed, stage.grid)], [*map(passed, stage.arguments)], "sim", target)
        return [*map(array, library.op.results)]

    def _results(self, op: Op) -> Sequence[Any]:
        definition, values = op.definition, self._values
        if op.results and (constant := op.results[0].constant) is not None:
            return [constant.array()[0, 0]]
        if view := IndexMap.of(op):
            return [self._through(view)]
        hook = definition.hooks.get("evaluate")
        if hook is None and (library := LibraryKernel.of(op)) and not library.takes_epilogue:
            return self._by_kernels(library)
        if hook is None or not (is_tensor_op(op) or definition is require):
            raise SimulationError(f"{op.name} has no evaluate hook for whole arrays", op.location)
        regions = dict(zip(definition.regions, op.regions, strict=True))
        bodies = {name: self._as_function(regions[name]) for name in definition.bodies_for(hook)}
        return as_tuple(hook(self, *op.spread([values[value] for value in op.operands]), **op.attrs, **bodies))

    def _step(self, op: Op) -> None:
        self.op = op
        with users_hook(f"{op.name}: its evaluation", SimulationError):
            for result, given in zip(op.results, self._results(op), strict=True):
                array = np.asarray(given).astype(result.type.element.dtype, copy=False)
                self._values[result] = np.broadcast_to(array, self.actual(shape_of(result.type)))

    def _bind(self, value: Value, argument: Any) -> Array:
        type = value.type
        if not isinstance(type, TensorType):
            return (argument if isinstance(argument, Constant) else Constant.of(argument, type)).array().reshape(())
        wanted = type.elem.dtype, self.actual(type.shape)
        if not isinstance(argument, np.ndarray) or (argument.dtype, argument.shape) != wanted:
            got = f"{argument.dtype} of {argument.shape}" if isinstance(argument, np.ndarray) else f"{argument!r:.80}"
            raise LaunchError(f"{value.name!r} must be a NumPy array, {wanted[0]} of shape {wanted[1]}, got {got}")
        return argument

    def run(self, formula: Kernel, arguments: Sequence[Any]) -> list[Array]:
        results, values = results_of(formula), self._values
        given = {value: self._bind(value, own) for value, own in zip(formula.body.args, arguments, strict=True)}
        values.update(given)
        ops = formula.body.ops
        last_reader = {value: op for op in ops for inner in op.walk() for value in inner.operands}
        for op in ops[:-1]:
            self._step(op)
            for value in op.operands:
                if last_reader[value] is op:
                    values.pop(value, None)
        found = [np.array(values[result], order="C") for result in results]
        for argument, elements in self._assigned:
            if not given[argument].flags.writeable:
                raise LaunchError(f"the formula assigns to {argument.name!r}, which is read-only")
            given[argument][...] = elements
        return found


def evaluate(
    formula: Kernel,
    arguments: Sequence[Any] | Mapping[str, Any],
    sizes: Mapping[str, int] | None = None,
    *,
    target: str | Target = DEFAULT_TARGET,
) -> list[Array]:
    """The results of a formula, for a NumPy array or a number for each parameter. It writes the arrays that it assigns.

    `sizes` are those that no argument's shape shows.
    """
    require_kernel(formula)
    verify(formula)
    arguments, formula, chosen = in_order(formula, arguments), formula.clone(), get_target(target)
    expand_composites(formula, chosen, unless="evaluate")
    with np.errstate(all="ignore"):
        return _Evaluation(sizes_of(formula, arguments, sizes), chosen).run(formula, arguments)

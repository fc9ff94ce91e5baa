"""A `@pyir.kernel` function as a stage of a formula."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import attrs

from pyir.frontend.bytecode import defined_at
from pyir.frontend.catalog import check_call
from pyir.frontend.kernel.array import Array
from pyir.frontend.kernel.function import KernelFunction
from pyir.frontend.kernel.trace import with_run_time_control
from pyir.frontend.library.builder import StageBuilder
from pyir.index.expr import Expr, Like, dense_strides
from pyir.ir import I32, I64, PtrType, UsageError, Value
from pyir.ops.tensor.shapes import TensorType, extents
from pyir.passes.analysis import written_params
from pyir.passes.tensor.stage import Stage, count_of
from pyir.targets import Target


def _is_small(value: Value) -> bool:
    """Whether 32 bits are known to reach all its elements."""
    count = count_of(extents(value.type)).constant
    return count is not None and count < 2**31


def _array(builder: StageBuilder, tensor: Value) -> Array:
    shape, index_type = extents(tensor.type), builder.b.index_type
    strides = [1 if stride.constant == 1 else builder.count(stride, index_type) for stride in dense_strides(shape)]
    sizes = [builder.count(size, index_type) for size in shape]
    return Array(builder.param(tensor), tensor.type.element, tuple(sizes), tuple(strides))


def _shown(builder: StageBuilder, argument: Any) -> Any:
    if isinstance(argument, Expr):
        return builder.factor(argument)
    if not isinstance(argument, Value):
        return argument
    return _array(builder, argument) if isinstance(argument.type, TensorType) else builder.param(argument)


def stage(
    kernel: KernelFunction, /, *args: Any, grid: Like | Sequence[Like], target: Target, **constants: Any
) -> Stage:
    """Trace a `@pyir.kernel` function for a launch over `grid`, which may hold expressions in sizes.

    It gets a tensor as a dense array, and a scalar or an expression as a run-time value. All else is compiled in.
    """
    if not isinstance(kernel, KernelFunction):
        raise UsageError(f"a stage is made of a @pyir.kernel function, got {kernel!r:.80}")
    function = kernel.__wrapped__
    check_call(function.__name__, inspect.signature(function), args, constants)
    builder = StageBuilder(kernel.blank.name, 1, target)
    own = builder.b.kernel
    own.block_size, own.location = kernel.blank.threads(target), defined_at(function)
    passed = [value for value in (*args, *constants.values()) if isinstance(value, Value) and value.constant is None]
    builder.declare(reads=passed, writes=passed)
    builder.b.index_type = I32 if all(map(_is_small, passed)) else I64
    with builder.tracing():
        shown = [_shown(builder, argument) for argument in args]
        named = {name: _shown(builder, argument) for name, argument in constants.items()}
        if with_run_time_control(function)(*shown, **named) is not None:
            raise UsageError("a kernel returns nothing; store its results in an array", own.location)
    made = builder.stage(grid, f"the kernel {own.name}")
    own.params = [
        attrs.evolve(param, readonly=not is_written) if isinstance(param.type, PtrType) else param
        for param, is_written in zip(own.params, written_params(own), strict=True)
    ]
    return made

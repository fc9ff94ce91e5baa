"""A stage: one generated kernel, and how a formula launches it."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import attrs

from pyir.index.expr import Expr, Like, is_never_negative
from pyir.ir import Kernel, Op, PassError, PtrType, ScalarType, UsageError, Value
from pyir.ir.interfaces import Interface
from pyir.ir.kernel import require_kernel
from pyir.ops.host import GRID_AXES
from pyir.ops.host import stored_type as stored_type
from pyir.ops.tensor.shapes import LARGEST_SIZE, Size, TensorType, as_expr, as_size, shape_of
from pyir.passes.analysis import written_params
from pyir.targets import Target

ALIGN = 16
"""Every array that a stage is given starts at a multiple of so many bytes."""


def _expr(size: Like | Size) -> Expr:
    return size if isinstance(size, Expr) else as_expr(size)


def _arguments(given: Iterable[Value | Like]) -> tuple[Value | Expr, ...]:
    return tuple(argument if isinstance(argument, Value) else _expr(argument) for argument in given)


def _grid(given: Like | Sequence[Like]) -> tuple[Expr, ...]:
    blocks = list(given) if isinstance(given, Sequence) else [given]
    if not 1 <= len(blocks) <= GRID_AXES:
        raise UsageError(f"a grid has one to three axes, got {len(blocks)}")
    return tuple(map(_expr, blocks + [1] * (GRID_AXES - len(blocks))))


@attrs.frozen
class Requirement:
    """A program refuses the sizes for which `value` lies outside the bounds. The error calls it `what`."""

    value: Expr
    what: str
    least: int = 0
    most: int = LARGEST_SIZE

    @property
    def is_certain(self) -> bool:
        if self.value.constant is not None:
            return self.least <= self.value.constant <= self.most
        return self.most == LARGEST_SIZE and is_never_negative(self.value - self.least)


@attrs.frozen(eq=False)
class Stage:
    """There is an argument for each of the kernel's parameters.

    A tensor of the formula, or a `temporary`, goes as a pointer to a dense array; a scalar of the formula as itself;
    an expression in the formula's sizes as the parameter's integer type, which it must fit. An array holds nothing
    before the first stage that names it, unless it is a parameter. A grid with no blocks launches nothing.
    """

    kernel: Kernel = attrs.field(validator=lambda stage, field, kernel: require_kernel(kernel))
    arguments: tuple[Value | Expr, ...] = attrs.field(converter=_arguments)
    grid: tuple[Expr, ...] = attrs.field(converter=_grid)
    description: str = ""
    requirements: Sequence[Requirement] = attrs.field(default=(), kw_only=True)
    ops: Sequence[Op] = attrs.field(default=(), kw_only=True)  # those of its group; lowering fills them in


def temporary(element: ScalarType, shape: Sequence[Like | Size]) -> Value:
    """An array that one stage leaves for another."""
    return Value(TensorType(element, [as_size(_expr(size)) for size in shape]))


def count_of(shape: Iterable[Like | Size]) -> Expr:
    return _product(tuple(shape))


@functools.lru_cache(maxsize=4096)
def _product(shape: tuple[Like | Size, ...]) -> Expr:
    return Expr.of(math.prod(map(_expr, shape)))


class LibraryKernel(Interface):
    """A tensor op that brings its own kernels. Ops with equal keys and choices share them."""

    takes_epilogue: ClassVar[bool] = False
    """Whether its kernels also compute the element-wise ops that follow it, which the nest then holds."""

    def inputs(self) -> Sequence[Value]:
        """The tensors and scalars that its kernels read. An op that reads through views names their sources."""
        return self.op.operands

    def key(self) -> Hashable:
        """What its kernels depend on, besides the op's name, its attributes and the types of inputs and results."""
        return None

    def joins(self, other: Op) -> bool:
        """Whether one nest may hold the results of both ops. Its kernels then read the inputs of both."""
        return False

    def choose(self, nest: Any, target: Target, sizes: Mapping[str, int] | None, fast_math: bool) -> Hashable:
        """Which of a few forms suits these named sizes. Without them, one that is a single kernel."""
        return None

    def runs_beside(self, other: Op) -> bool:
        """Whether its nest and the other's, of which neither reads what the other writes, may share a launch."""
        return False

    def choose_beside(
        self, nests: Sequence[Any], target: Target, sizes: Mapping[str, int] | None, fast_math: bool
    ) -> Hashable:
        """As `choose`, for its own nest and those that run beside it."""
        raise NotImplementedError

    def stages_beside(self, name: str, nests: Sequence[Any], target: Target, choice: Any) -> list[Stage]:
        """As `stages`, for those nests."""
        raise NotImplementedError

    @abc.abstractmethod
    def stages(self, name: str, nest: Any, target: Target, choice: Any) -> list[Stage]:
        """The kernels of that form, in order. They are right for any sizes that meet their `requirements`."""


def check_stages(library: LibraryKernel, stages: object) -> None:
    """That they write each of the op's results, and none of its inputs."""
    op, written = library.op, set[Value | Expr]()

    def refuse(problem: str) -> NoReturn:
        raise PassError(f"{op.name}: {problem}", op.location)

    if not isinstance(stages, list) or not all(isinstance(stage, Stage) for stage in stages):
        refuse(f"its stages method must give a list of Stage, got {stages!r:.80}")
    for stage in stages:
        kernel = stage.kernel
        if len(stage.arguments) != len(kernel.params):
            refuse(f"{kernel.name} takes {len(kernel.params)} arguments, but its stage has {len(stage.arguments)}")
        for argument, param, may in zip(stage.arguments, kernel.params, written_params(kernel), strict=True):
            written |= {argument} if may and isinstance(param.type, PtrType) and not param.readonly else set()
    if not written.isdisjoint(library.inputs()):
        refuse("a kernel of it writes an input; write a result or a temporary")
    if unwritten := [x for x in op.results if x not in written and 0 not in shape_of(x.type)]:
        refuse(f"no kernel of it writes its result number {op.results.index(unwritten[0])}")

"""A group with a matrix product becomes a GEMM whose epilogue is the rest of the group."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

import attrs

from pyir.helpers.builder import IRBuilder
from pyir.helpers.fuse import FusedEpilogue, Slice, SliceOp
from pyir.helpers.rows.formula import Scope, spread
from pyir.helpers.rows.group import Group, Operand
from pyir.helpers.rows.operands import ACCESS_BYTES, Parameters, stored_type
from pyir.helpers.rows.operands import Stage as GroupStage
from pyir.ir import F32, I64, Value, VectorType
from pyir.ir.interfaces import Interface
from pyir.ir.limits import MAX_NAME_LENGTH
from pyir.kernels.matmul.build import Gemm, Problem, generate
from pyir.kernels.matmul.tiles import Tile, default_splits, rounded_rows
from pyir.ops.tensor import TensorType, shape_of
from pyir.targets import Target


@attrs.frozen(eq=False)
class _Formula(SliceOp):
    group: Group
    parameters: list[Parameters] = attrs.Factory(list)  # filled when the GEMM has made its builder

    def tag(self) -> str:
        return "formula"

    def declare_params(self, b: IRBuilder) -> dict[str, Value]:
        self.parameters.append(Parameters(b, self.group))
        return {}

    def apply_slice(self, b: IRBuilder, v: Value, at: Slice) -> Value:
        group, (parameters,) = self.group, self.parameters
        assert group.product is not None

        def load(operand: Operand) -> Value:
            if not isinstance(operand.value.type, TensorType):
                return parameters.of(operand.value)
            row = parameters.row_within(operand.frame[:-1], b.cast(at.m, I64), group.shape[:-1])
            if not group.varies(operand):
                return parameters.load(operand.value, 0 if row is None else row)
            column = b.cast(at.n, I64)
            nbytes = stored_type(operand.value.type.elem).nbytes * (at.lanes if at.aligned else 1)
            index = column if row is None else row * int(group.length) + column
            return parameters.load(operand.value, index, at.lanes, math.gcd(nbytes, ACCESS_BYTES))

        sums = v if at.lanes > 1 else b.vec_extract(v, 0)
        (result,) = Scope(b, group, at.lanes, load, {group.product.result: sums}).compute(*group.outputs)
        result = spread(b, result, at.lanes)
        return result if isinstance(result.type, VectorType) else b.vec_pack([result])


class _Product(Interface):
    @property
    def _problem(self) -> Problem:
        left, right = self.op.operands
        n, k = map(int, shape_of(right.type))
        return Problem.dense(max(n, 1), k, left.type.element, right.type.element)

    def choose(self, nest: None, target: Target, sizes: Mapping[str, int] | None, fast_math: bool) -> tuple[Tile, int]:
        """The tile and the splits."""
        problem, rows = self._problem, shape_of(self.op.operands[0].type)[:-1]
        if sizes is None:
            return problem.default_tile(target), 1
        m = rounded_rows(math.prod(sizes[size] if isinstance(size, str) else size for size in rows))
        tile = problem.default_tile(target, m, may_split=fast_math)
        return tile, default_splits(target, tile, m=m, n=problem.n, k=problem.k) if fast_math else 1

    def group_stages(self, name: str, group: Group, target: Target, choice: tuple[Tile, int]) -> list[GroupStage]:
        (left, right), (output,), (tile, splits) = self.op.operands, group.outputs, choice
        formula, rows = _Formula(group), group.shape[:-1]
        first, *others = generate(self._problem, target, FusedEpilogue([formula], output.type.element), tile, splits)
        first.kernel.name, last_arguments = name, [output, rows, *formula.parameters[0].made]
        product = f"a matrix product, tile {tile}"

        def grid(built: Gemm, parts: int, count: int) -> tuple[int, int, int]:
            return built.tile.count(count if group.length else 0, built.n), parts, 1

        first_grid = functools.partial(grid, first, splits)
        if not others:
            description = f"{product}, with its epilogue"
            return [GroupStage(group, first.kernel, [left, right, *last_arguments], rows, first_grid, description)]
        (last,), parts = others, Value(TensorType(F32, (splits, *group.shape)))
        first.kernel.name, last.kernel.name = f"{name[: MAX_NAME_LENGTH - 6]}_parts", name
        last_grid = functools.partial(grid, last, 1)
        return [
            GroupStage(
                group, first.kernel, [left, right, parts, rows], rows, first_grid, f"{product}, in parts", [parts]
            ),
            GroupStage(
                group,
                last.kernel,
                [parts, *last_arguments],
                rows,
                last_grid,
                f"the sum of {splits} parts, with the epilogue",
            ),
        ]

"""What `lower` gives: a formula's graph and kernels, and an account of its fusion."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import attrs

from pyir.codegen import Binary, compile
from pyir.frontend.runner import actual, grid_of
from pyir.helpers.rows import Group
from pyir.ir import Kernel, Op
from pyir.ir.errors import Diagnostic
from pyir.ops.tensor import TensorType
from pyir.passes.tensor.fuse import Partition
from pyir.passes.tensor.stage import Stage
from pyir.targets import Target


def _label(op: Op) -> str:
    """The name by which the user knows an op."""
    name: str = op.attrs.get("op") or op.attrs.get("kind") or op.name
    dialect, _, short = name.rpartition(".")
    return short if dialect in ("arith", "math", "tensor") else name


def _kernels(count: int) -> str:
    return f"{count} kernel{'s' * (count != 1)}"


@attrs.frozen(eq=False, repr=False)
class Lowered:
    """`graph` is the formula as `tensor.*` ops, each with its `group`. `kernels` run in order, over `grids`."""

    graph: Kernel
    kernels: list[Kernel]
    target: Target
    _traced: Kernel  # `graph` is the user's copy of it
    _stages: Sequence[Stage]
    _sizes: Mapping[str, int]
    _fast_math: bool
    _doubt: Diagnostic | None  # why the function is traced on every call

    @property
    def grids(self) -> list[tuple[int, int, int]]:
        return [grid_of(stage, self._sizes, self.target) for stage in self._stages]

    def compile(self) -> list[Binary]:
        return [compile(kernel, self.target, fast_math=self._fast_math) for kernel in self.kernels]

    @property
    def _groups(self) -> list[Group]:
        """A product that is split has two kernels."""
        return [Group.of(ops) for ops in dict.fromkeys(tuple(stage.ops) for stage in self._stages)]

    def _bytes(self, groups: Iterable[Group]) -> int:
        types = [value.type for group in groups for value in (*group.inputs, *group.outputs)]
        tensors = [type for type in types if isinstance(type, TensorType)]
        return sum(math.prod(actual(type.shape, self._sizes)) * type.elem.nbytes for type in tensors)

    @property
    def bytes_moved(self) -> int:
        """For these shapes, with each kernel reading each input once and writing each output once."""
        return self._bytes(self._groups)

    @property
    def bytes_unfused(self) -> int:
        """The same with a kernel for each op."""
        return self._bytes(Group.of([op]) for group in self._groups for op in group.ops)

    def explain(self) -> str:
        """What fused, what did not and why, the bytes moved before and after, and why calls trace if they all do."""
        ops = sum(len(group.ops) for group in self._groups)
        lines = [f"{self.graph.name} on {self.target}: {ops} ops fused into {_kernels(len(self._stages))}"]
        for number, stage in enumerate(self._stages):
            counts = Counter(map(_label, stage.ops))
            listed = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
            shape = actual(Group.of(stage.ops).shape, self._sizes)
            lines += [f"kernel {number} over {shape}: {listed}", f"  {stage.description}"]
        lines += self._refusals()
        lines.append(f"bytes moved: {self.bytes_unfused:,} before fusion, {self.bytes_moved:,} after")
        if self._doubt is not None:
            where = f" ({self._doubt.location})" if self._doubt.location else ""
            lines.append(f"traced on every call: {self._doubt.message}{where}")
        return "\n".join(lines)

    def _refusals(self) -> list[str]:
        partition = Partition.recorded(self._traced)
        numbers = {op: number for number, stage in enumerate(self._stages) for op in stage.ops}
        lines: dict[frozenset[int], str] = {}
        for first, second in partition.neighbours():
            pair = frozenset((numbers[first], numbers[second]))
            if len(pair) == 2 and pair not in lines:
                ends = " and ".join(f"{_label(op)} in kernel {numbers[op]} ({op.location})" for op in (first, second))
                lines[pair] = f"not fused: {ends}: {partition.obstacle(first, second) or 'fusion is off'}"
        return [lines[pair] for pair in sorted(lines, key=sorted)]

    def __repr__(self) -> str:
        return f"<{self.graph.name!r} lowered to {_kernels(len(self.kernels))} for {self.target}>"

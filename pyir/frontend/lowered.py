"""What `lower` gives: a formula's graph and kernels, and an account of its fusion."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import attrs

from pyir.codegen import Binary, compile
from pyir.frontend.runner import actual, grid_of
from pyir.ir import Kernel, Op, Value
from pyir.ir.errors import Diagnostic
from pyir.ops.tensor import TensorType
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

    def _bytes(self, groups: Iterable[Iterable[object]]) -> int:
        types = [value.type for values in groups for value in values if isinstance(value, Value)]
        tensors = [type for type in types if isinstance(type, TensorType)]
        return sum(math.prod(actual(type.shape, self._sizes)) * type.elem.nbytes for type in tensors)

    @property
    def _ops(self) -> list[Op]:
        return list(dict.fromkeys(op for stage in self._stages for op in stage.ops))

    @property
    def bytes_moved(self) -> int:
        """For these shapes, with each kernel reading each input once and writing each output once."""
        return self._bytes(stage.arguments for stage in self._stages)

    @property
    def bytes_unfused(self) -> int:
        """The same with a kernel for each op."""
        return self._bytes({*op.operands, *op.results} for op in self._ops)

    def explain(self) -> str:
        """What fused, what did not and why, the bytes moved before and after, and why calls trace if they all do."""
        ops = len(self._ops)
        lines = [f"{self.graph.name} on {self.target}: {ops} ops fused into {_kernels(len(self._stages))}"]
        for number, stage in enumerate(self._stages):
            counts = Counter(map(_label, stage.ops))
            listed = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
            lines += [f"kernel {number}: {listed}", f"  {stage.description}"]
        lines.append(f"bytes moved: {self.bytes_unfused:,} before fusion, {self.bytes_moved:,} after")
        if self._doubt is not None:
            where = f" ({self._doubt.location})" if self._doubt.location else ""
            lines.append(f"traced on every call: {self._doubt.message}{where}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<{self.graph.name!r} lowered to {_kernels(len(self.kernels))} for {self.target}>"

"""What `lower` gives: a formula's graph and kernels, and an account of its fusion."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import attrs

from pyir.codegen import Binary, compile
from pyir.frontend.runner import Runner, grid_of
from pyir.index.expr import Expr, is_never_negative
from pyir.ir import Kernel, Module, Op
from pyir.ir.errors import Diagnostic
from pyir.ops import host
from pyir.ops.tensor.ops import require
from pyir.passes.tensor.fusion import Group
from pyir.passes.tensor.fusion.account import bytes_moved_by, refusals, without_fusion
from pyir.passes.tensor.lower import Lowering
from pyir.passes.tensor.signature import sizes_named_in
from pyir.passes.tensor.stage import Stage
from pyir.registry import Builder, OpDef
from pyir.targets import Target


def _label(op: Op) -> str:
    """The name by which the user knows an op."""
    name = str(op.attrs.get("op") or op.attrs.get("kind") or op.name) if op.name.startswith("tensor.") else op.name
    dialect, _, short = name.rpartition(".")
    return short if dialect in ("arith", "math", "tensor") else name


def _kernels(count: int) -> str:
    return f"{count} kernel{'s' * (count != 1)}"


@attrs.frozen(eq=False, repr=False, slots=False)
class Lowered:
    """A formula for one target and one set of sizes.

    `_doubt` is why its function is traced on every call. Its trace holds where no `_assumed` is negative.
    """

    _runner: Runner
    target: Target
    _sizes: Mapping[str, int]
    _doubt: Diagnostic | None = None
    _assumed: Sequence[Expr] = ()

    def __attrs_post_init__(self) -> None:
        self._stages  # noqa: B018  (so that `lower` raises what there is to raise)

    @property
    def _lowering(self) -> Lowering:
        return self._runner.lowering(self.target)

    @functools.cached_property
    def _stages(self) -> list[Stage]:
        return self._runner.stages(self.target, self._sizes)

    @functools.cached_property
    def _unfused(self) -> list[Group]:
        return without_fusion(self._lowering.formula)

    @functools.cached_property
    def graph(self) -> Kernel:
        """The formula as `tensor.*` ops, each with its `group`. It refuses sizes that its trace does not hold for."""
        return self._guarded(self._lowering.formula.clone(), require)

    @functools.cached_property
    def module(self) -> Module:
        """The program of buffers and launches, and the kernels that it launches."""
        return Module(self._guarded(self._runner.program(self.target, self._sizes), host.require))

    def _guarded(self, entry: Kernel, requirement: OpDef) -> Kernel:
        """A call of the function checks its sizes before it picks a formula. What outlives the function must itself."""
        named = sizes_named_in(entry)
        numbers = {name: Expr.of(size) for name, size in self._sizes.items() if name not in named}
        with Builder.editing(entry) as b:
            b.at(next(iter(entry.body)))
            for expr in dict.fromkeys(expr.with_sizes(numbers) for expr in self._assumed):
                if not is_never_negative(expr):
                    b.create(requirement, (), {"value": str(expr), "what": f"as the trace assumed, {expr}"})
        return entry

    @functools.cached_property
    def kernels(self) -> list[Kernel]:
        """One for each launch, in order. Equal groups have the same one."""
        return [stage.kernel for stage in self._stages]

    @property
    def grids(self) -> list[tuple[int, int, int]]:
        return [grid_of(stage, self._sizes, self.target) for stage in self._stages]

    def compile(self) -> list[Binary]:
        runner = self._runner
        binaries = {
            kernel: compile(kernel, self.target, pipeline=runner.levels.kernels, fast_math=runner.fast_math)
            for kernel in dict.fromkeys(self.kernels)
        }
        return [binaries[kernel] for kernel in self.kernels]

    def _bytes(self, groups: Iterable[Group]) -> int:
        return sum(bytes_moved_by(group, self._sizes) for group in groups)

    @property
    def bytes_moved(self) -> int:
        """For these shapes, with each group reading each element that it needs once, and writing each once."""
        return self._bytes(self._lowering.groups)

    @property
    def bytes_unfused(self) -> int:
        """The same with a kernel for each op."""
        return self._bytes(self._unfused)

    def explain(self) -> str:
        """What fused, what did not and why, the bytes moved before and after, and why calls trace if they all do."""
        name, groups = self._lowering.formula.name, {group.ops[0]: group for group in self._lowering.groups}
        lines = [f"{name} on {self.target}: {len(self._unfused)} ops fused into {_kernels(len(self._stages))}"]
        for number, stage in enumerate(self._stages):
            counts = Counter(map(_label, stage.ops))
            listed = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
            shape = tuple(size.evaluate(self._sizes) for size in groups[stage.ops[0]].space)
            lines += [f"kernel {number} over {shape}: {listed}", f"  {stage.description}"]
        lines += self._refusals()
        lines.append(f"bytes moved: {self.bytes_unfused:,} before fusion, {self.bytes_moved:,} after")
        if self._doubt is not None:
            where = f" ({self._doubt.location})" if self._doubt.location else ""
            lines.append(f"traced on every call: {self._doubt.message}{where}")
        return "\n".join(lines)

    def _refusals(self) -> list[str]:
        numbers = {op: number for number, stage in enumerate(self._stages) for op in stage.ops}
        lines: dict[tuple[int, int], str] = {}
        for maker, reader, reason in refusals(self._lowering.formula):
            if maker in numbers and reader in numbers and numbers[maker] != numbers[reader]:
                ends = " and ".join(f"{_label(op)} in kernel {numbers[op]} ({op.location})" for op in (maker, reader))
                is_off = None in (maker.attrs.get("group"), reader.attrs.get("group"))
                reason = reason or ("fusion is off" if is_off else "they were given different groups")
                lines.setdefault((numbers[maker], numbers[reader]), f"not fused: {ends}: {reason}")
        return [lines[pair] for pair in sorted(lines)]

    def __repr__(self) -> str:
        return f"<{self._lowering.formula.name!r} lowered to {_kernels(len(self.kernels))} for {self.target}>"

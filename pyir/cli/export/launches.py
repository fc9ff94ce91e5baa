"""The C function that checks one kernel's arguments and launches it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from pyir.cli.export import spelling
from pyir.codegen import Binary
from pyir.ir import Kernel, PtrType, UsageError, Value
from pyir.ir.kernel import Param
from pyir.ops.checks import require
from pyir.ops.launch_values import Recipe, is_known_at_launch
from pyir.ops.nvidia.tensor_map import STAND_INS, TensorMap, tensor_maps
from pyir.ops.printing import Records
from pyir.runtime.arguments import grid_limits

Api: TypeAlias = Mapping[str, str]
"""A vendor's `C_NAMES`."""


def declared(param: Param, name: str, *, is_written: bool) -> str:
    if isinstance(param.type, PtrType):
        return f"{'const ' * (not is_written)}void *{name}"
    return f"{spelling.scalar_type(param.type.element)} {name}"


class _Locals:
    """Defines each value that the host computes, once."""

    def __init__(self, *kernels: Kernel) -> None:
        self.names = {value: f"p{i}" for kernel in kernels for i, value in enumerate(kernel.body.args)}
        self.lines: list[str] = []

    def define(self, values: Sequence[Value]) -> list[str]:
        for op in Recipe(values).ops:
            value = op.results[0]
            if value not in self.names and value.constant is None:
                text, self.names[value] = spelling.arithmetic(op, self._name), f"v{len(self.lines)}"
                self.lines.append(f"const {spelling.scalar_type(value.type.element)} {self.names[value]} = {text};")
        return [*map(self._name, values)]

    def _name(self, value: Value) -> str:
        return self.names[value] if value.constant is None else spelling.constant(value)


def _requirements(kernel: Kernel) -> Iterator[Value]:
    """What the kernel asks of its numbers before it can have branched."""
    for op in kernel.body:
        if op.regions:
            return
        if op.definition is require and is_known_at_launch(op.operands[0]):
            yield op.operands[0]


def launch_function(name: str, written: Kernel, binary: Binary, api: Api) -> list[str]:
    """`written` is the kernel before any pass, which still has its requirements."""
    kernel, own = binary.kernel, _Locals(written, binary.kernel)
    if Records.of(kernel):
        raise UsageError(f"{kernel.name} prints, and only pyir's own launcher shows that", kernel.location)
    lines, refuse = own.lines, f"return {api['invalid']};"
    threads = kernel.threads(binary.target)
    for axis, limit in zip("xyz", grid_limits(binary.target, threads), strict=True):
        lines.append(f"if ({axis} < 0 || {axis} > {limit}) {refuse}")
    lines.append(f"if (!x || !y || !z) return {api['success']};")
    for i, param in enumerate(written.params):
        if isinstance(param.type, PtrType) and (align := param.align or param.type.element.nbytes) > 1:
            lines.append(f"if ((uintptr_t)p{i} % {align}) {refuse}")
    for condition in _requirements(written):
        try:
            lines.append(f"if (!{own.define([condition])[0]}) {refuse}")
        except spelling.NotInC:
            continue
    maps = tensor_maps(kernel)
    for number, array in enumerate(maps):
        _encode(own, number, array, api)
    addresses = [f"&p{i}" for i in range(len(kernel.params))] + [f"&map{i}" for i in range(len(maps))]
    lines.append(f"void *arguments[] = {{{', '.join(addresses) or 'NULL'}}};")
    shape = f"(unsigned)x, (unsigned)y, (unsigned)z, {threads}, 1, 1, {binary.dynamic_lds}"
    lines.append(f"return {api['launch']}(kernel->function, {shape}, stream, arguments, NULL);")

    grid = ["int64_t x", "int64_t y", "int64_t z"]
    params = [declared(param, f"p{i}", is_written=False) for i, param in enumerate(kernel.params)]
    heading = ", ".join([f"const {api['loaded']} *kernel", *grid, f"{api['stream']} stream", *params])
    return [f"static inline {api['status']} {name}({heading}) {{", *[f"    {line}" for line in lines], "}"]


def _encode(own: _Locals, number: int, array: TensorMap, api: Api) -> None:
    try:
        sizes, strides = own.define(array.sizes), own.define(array.strides)
    except spelling.NotInC as refusal:
        (op,) = refusal.args
        raise UsageError(f"a tensor copy depends on {op.name}, which a C header cannot compute", op.location) from None
    axes = ", ".join(f"{{(int64_t){a}, (int64_t){b}, {c}}}" for a, b, c in zip(sizes, strides, array.box, strict=True))
    how = f"{array.ptr.type.element.nbytes}, {array.swizzle_bytes}, {len(sizes)}, axes{number}"
    stand_in = f'kernel, "{STAND_INS}", {number * TensorMap.NBYTES}'
    own.lines += [
        f"const int64_t axes{number}[][3] = {{{axes}}};",
        f"{api['map']} map{number};",
        f"PYIR_TRY({api['status']}, {api['encode']}(&map{number}, {own.names[array.ptr]}, {how}, {stand_in}));",
    ]

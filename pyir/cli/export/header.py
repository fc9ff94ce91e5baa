"""The header: a struct of named arguments, and the functions that a host calls."""

from __future__ import annotations

import importlib.resources
from collections.abc import Iterable, Mapping

from pyir.cli.export import spelling
from pyir.cli.export.launches import Api, declared, launch_function
from pyir.codegen import Binary
from pyir.ir import Kernel, PtrType, Value
from pyir.ops import host
from pyir.ops.tensor.shapes import Size, TensorType, as_expr, shape_of
from pyir.passes.tensor.signature import assigned_in, result_names, sizes_named_in, slots_in
from pyir.passes.tensor.stage import count_of
from pyir.runtime.driver import VENDORS
from pyir.targets import Target

_SLOT_ALIGN = 256


def files_of(stem: str, entry: Kernel, binaries: Mapping[Kernel, Binary], target: Target) -> dict[str, str | bytes]:
    """By name. `entry` is a kernel or a program, and `binaries` has each kernel that it launches."""
    prefix, backend = spelling.identifier(stem, set()), target.backend
    api = VENDORS[backend.driver].C_NAMES
    names = {kernel: f"{prefix}_{number}" for number, kernel in enumerate(binaries)}
    files = {kernel: f"{name}.{backend.code_format}" for kernel, name in names.items()}
    interface = _Program(prefix, entry, names, api) if entry.is_program else _Kernel(prefix, binaries[entry], api)
    sections = [
        [f"// Written by pyir export, for {spelling.identifier(target.name, set())}.", "#pragma once"],
        ["#include <stdint.h>"],
        [
            f"// The arguments of {prefix}_launch.",
            "typedef struct {",
            *_indented(interface.fields),
            f"}} {prefix}_args;",
        ],
        [_included("shared.h")],
        [_included(f"{backend.driver}.h")],
        *_loading(prefix, {files[kernel]: binary for kernel, binary in binaries.items()}, api),
        *[launch_function(names[kernel], kernel, binary, api) for kernel, binary in binaries.items()],
        *interface.functions(),
    ]
    header = "\n\n".join(map("\n".join, sections)) + "\n"
    return {**{files[kernel]: binary.image for kernel, binary in binaries.items()}, f"{stem}.h": header}


def _included(name: str) -> str:
    return importlib.resources.files(__package__).joinpath(name).read_text(encoding="utf-8").rstrip()


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _function(comment: str, heading: str, body: Iterable[str]) -> list[str]:
    return [f"// {comment}", f"static inline {heading} {{", *_indented(body), "}"]


def _loading(prefix: str, binaries: Mapping[str, Binary], api: Api) -> list[list[str]]:
    code = f"{prefix}_code"
    status, loads, unloads = api["status"], [], []
    for number, (file, own) in enumerate(binaries.items()):
        kernel, path = f"code->kernels[{number}]", f'pyir_path(path, folder, "{file}")'
        loads.append(f'if (!status) status = {api["load"]}(&{kernel}, {path}, "{own.symbol}", {own.dynamic_lds});')
        unloads.append(f"if ({kernel}.module) (void){api['unload']}({kernel}.module);")
    forget = "memset(code, 0, sizeof *code);"
    start = ["char path[PYIR_PATH_BYTES];", f"{status} status = {api['success']};", "(void)path, (void)folder;", forget]
    return [
        [f"typedef struct {{ {api['loaded']} kernels[{max(len(binaries), 1)}]; }} {code};"],
        _function("No launch may still be running.", f"void {prefix}_unload({code} *code)", [*unloads, forget]),
        _function(
            "Loads the code objects in `folder` onto the current GPU: all, or none.",
            f"{status} {prefix}_load({code} *code, const char *folder)",
            [*start, *loads, f"if (status) {prefix}_unload(code);", "return status;"],
        ),
    ]


class _Kernel:
    def __init__(self, prefix: str, binary: Binary, api: Api) -> None:
        self._prefix, self._api, taken = prefix, api, set[str]()
        params = binary.kernel.params
        self._names = [spelling.identifier(param.name, taken) for param in params]
        self.fields = [
            f"{declared(param, name, is_written=is_written)};  // {param.type}"
            + ", which overlaps no other" * (param.noalias and isinstance(param.type, PtrType))
            for param, name, is_written in zip(params, self._names, binary.written, strict=True)
        ] or ["char nothing;"]

    def functions(self) -> list[list[str]]:
        prefix, api = self._prefix, self._api
        heading = f"const {prefix}_code *code, const {prefix}_args *args, int64_t x, int64_t y, int64_t z"
        arguments = ", ".join(["&code->kernels[0], x, y, z, stream", *[f"args->{name}" for name in self._names]])
        return [
            _function(
                "Queues x by y by z blocks.",
                f"{api['status']} {prefix}_launch({heading}, {api['stream']} stream)",
                ["(void)args;", f"return {prefix}_0({arguments});"],
            )
        ]


class _Program:
    def __init__(self, prefix: str, program: Kernel, kernels: Mapping[Kernel, str], api: Api) -> None:
        self._prefix, self._program, self._kernels, self._api = prefix, program, kernels, api
        assert program.body.last is not None
        taken, results = {"workspace"}, program.body.last.operands
        given = zip(
            [*program.body.args, *results], [p.name for p in program.params] + result_names(program), strict=True
        )
        members = {value: spelling.identifier(name, taken) for value, name in given}
        sizes = {name: spelling.identifier(name, taken) for name in sorted(sizes_named_in(program))}
        written = {*assigned_in(program), *results}

        def field(value: Value, name: str) -> str:
            if not isinstance(value.type, TensorType):
                return f"{spelling.scalar_type(value.type.element)} {name};  // {value.type}"
            shape = "".join(f"[{spelling.size(as_expr(size), sizes)}]" for size in value.type.shape)
            return f"{'const ' * (value not in written)}void *{name};  // {value.type.elem}{shape}"

        self.fields = [
            "// Each array is dense, starts at a multiple of 16 bytes, and if it is written overlaps no other.",
            *[field(value, name) for value, name in members.items()],
            *[f"int64_t {name};" for name in sizes.values()],
            f"void *workspace;  // of {prefix}_workspace_bytes, which start at a multiple of {_SLOT_ALIGN}",
        ]
        self._sizes = {name: f"args->{member}" for name, member in sizes.items()}
        self._given = {value: f"args->{member}" for value, member in members.items()}
        self._slots = slots_in(program)
        for number, tenants in enumerate(self._slots):
            self._given |= dict.fromkeys(tenants, f"(char *)args->workspace + starts[{number}]")

    def _size(self, size: Size) -> str:
        return spelling.size(as_expr(size), self._sizes)

    def _argument(self, value: Value) -> str:
        if value in self._given:
            return self._given[value]
        if value.op is not None and value.op.definition is host.size:
            return f"({spelling.scalar_type(value.type.element)})({self._size(value.op.attrs['value'])})"
        return spelling.constant(value)

    def _starts(self) -> list[str]:
        lines = ["(void)args;", "starts[0] = 0;"]
        for number, tenants in enumerate(self._slots):
            needs = [count_of(shape_of(value.type)) * value.type.element.nbytes for value in tenants]
            start, end = f"starts[{number}]", f"starts[{number + 1}]"
            lines.append(f"{end} = {start};")
            for nbytes in dict.fromkeys(needs):
                lines.append(f"{end} = pyir_max({end}, {start} + {spelling.size(nbytes, self._sizes)});")
            lines.append(f"{end} += pyir_floor_mod(-{end}, {_SLOT_ALIGN});")
        return lines

    def _checks(self) -> list[str]:
        flaws = [f"{member} < 0" for member in self._sizes.values()]
        for op in self._program.body:
            if op.definition is host.require:
                value = self._size(op.attrs["value"])
                flaws.append(f"{value} < {op.attrs['least']} || {value} > {op.attrs['most']}")
            elif op.definition is host.size and op.result.type.element.bits < 64:
                flaws.append(f"{self._argument(op.result)} != {self._size(op.attrs['value'])}")
        flaws.append(
            f"(starts[{len(self._slots)}] && (!args->workspace || (uintptr_t)args->workspace % {_SLOT_ALIGN}))"
        )
        return [f"if ({flaw}) return {self._api['invalid']};" for flaw in dict.fromkeys(flaws)]

    def _launches(self) -> list[str]:
        lines, numbers = [], {kernel: number for number, kernel in enumerate(self._kernels)}
        for op in self._program.body:
            if op.definition is host.launch:
                kernel, grid = op.attrs["kernel"], map(self._size, op.attrs["grid"])
                given = [f"&code->kernels[{numbers[kernel]}]", *grid, "stream", *map(self._argument, op.operands)]
                lines.append(f"PYIR_TRY({self._api['status']}, {self._kernels[kernel]}({', '.join(given)}));")
        return lines

    def functions(self) -> list[list[str]]:
        prefix, api, count = self._prefix, self._api, len(self._slots)
        args, laid_out = (
            f"const {prefix}_args *args",
            [f"int64_t starts[{count + 1}];", f"{prefix}_starts(args, starts);"],
        )
        return [
            _function("Where each temporary lies.", f"void {prefix}_starts({args}, int64_t *starts)", self._starts()),
            _function(
                "Only the sizes need be set.",
                f"size_t {prefix}_workspace_bytes({args})",
                [*laid_out, f"return (size_t)starts[{count}];"],
            ),
            _function(
                "Queues every launch, each with its grid.",
                f"{api['status']} {prefix}_launch(const {prefix}_code *code, {args}, {api['stream']} stream)",
                [
                    *laid_out,
                    "(void)code, (void)stream;",
                    *self._checks(),
                    *self._launches(),
                    f"return {api['success']};",
                ],
            ),
        ]

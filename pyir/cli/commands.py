"""The commands that work on kernels, and the one that writes stubs."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import attrs
import numpy as np
import typer

import pyir
from pyir.cli.arrays import npy_dtype, write_arrays
from pyir.cli.bindings import bind_arguments, parse_sizes, plan_outputs
from pyir.cli.errors import report
from pyir.cli.options import (
    SOURCE_HELP,
    Assignments,
    Defines,
    FastMath,
    Grid,
    Inputs,
    KernelName,
    Load,
    Passes,
    SourcePath,
    TargetName,
)
from pyir.cli.programs import binaries_of, has_kernels, run_formula, written_in
from pyir.cli.sources import read_source
from pyir.cli.stubs import dialect_stubs
from pyir.cli.view import render_page
from pyir.ir import Error, UsageError, VerifyError
from pyir.ir.errors import unknown_name
from pyir.ir.hooks import hooks
from pyir.ir.limits import MAX_SIMULATED_STEPS
from pyir.ir.module import with_callees
from pyir.passes import Observer, Pass, PassStats
from pyir.targets import DEFAULT_TARGET, TARGETS, get_target
from pyir.text.files import write_whole


def _figures(binary: pyir.Binary) -> dict[str, object]:
    figures = attrs.asdict(binary.report, recurse=False, filter=lambda field, _: not field.name.startswith("_"))
    figures |= {"target": binary.target.name, "instructions": binary.report.instructions}
    return {"kernel": binary.kernel.name, **figures}


_FORMS: dict[str, Callable[[pyir.Binary], str | bytes]] = {
    "report": lambda binary: f"{binary.report}\n",
    "json": lambda binary: json.dumps(_figures(binary), indent=2) + "\n",
    "ir": lambda binary: str(binary.kernel),
    "llvm": lambda binary: binary.llvm,
    "asm": lambda binary: binary.asm,
    "ptx": lambda binary: binary.ptx,
    "hsaco": lambda binary: binary.hsaco,
}
_JOINED: dict[str, Callable[[list[pyir.Binary]], str]] = {
    "report": lambda binaries: "\n".join(f"{binary.kernel.name}\n{binary.report}\n" for binary in binaries),
    "json": lambda binaries: json.dumps([*map(_figures, binaries)], indent=2) + "\n",
    "ir": lambda binaries: str(pyir.Module(*[binary.kernel for binary in binaries])),
}
_SUFFIXES = {".co": "hsaco", ".s": "asm", ".ll": "llvm", ".pyir": "ir", ".txt": "report"} | {
    f".{form}": form for form in ("hsaco", "ptx", "asm", "json")
}


def _write(path: str, content: str | bytes) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if path != "-":
        write_whole(path, data)
    elif isinstance(content, bytes) and sys.stdout.isatty():
        raise UsageError("a code object is not for a terminal; give -o FILE.hsaco")
    else:
        sys.stdout.buffer.write(data)


def compile(
    source: SourcePath,
    target: TargetName = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Its suffix picks the form: .hsaco .ptx .s .ll .pyir")
    ] = "-",
    emit: Annotated[str | None, typer.Option(metavar="FORM", help=f"One of {', '.join(_FORMS)}.")] = None,
    pipeline: Passes = None,
    fast_math: FastMath = False,
    kernel_name: KernelName = None,
    define: Defines = None,
    load: Load = None,
) -> None:
    """Compile a kernel, by default for gfx942. Without -o or --emit, print its resource report."""
    form = emit or ("report" if output == "-" else _SUFFIXES.get(Path(output).suffix.lower()))
    if form is None:
        raise UsageError(f"what goes into {output}? End its name in one of {' '.join(_SUFFIXES)}, or give --emit")
    if form not in _FORMS:
        raise unknown_name("form", form, _FORMS)
    found = read_source(source, define or ())
    chosen = found.target(target) or get_target(DEFAULT_TARGET)
    if form in ("ptx", "hsaco") and form != chosen.backend.code_format:
        raise UsageError(f"{chosen} compiles to {chosen.backend.code_format}, not {form}; choose with -t")
    binaries = binaries_of(found, kernel_name, chosen, pipeline, fast_math)
    if len(binaries) == 1:
        _write(output, _FORMS[form](binaries[0]))
    elif form in _JOINED:
        _write(output, _JOINED[form](binaries))
    else:
        names = ", ".join(binary.kernel.name for binary in binaries) or "none"
        raise UsageError(f"one {form} file holds one kernel; choose with --kernel NAME among: {names}")


def run(
    source: SourcePath,
    assignments: Assignments = None,
    grid: Grid = "1",
    inputs: Inputs = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", "-o", metavar="[NAME=]FILE", help="Save one array, or all that the kernel writes."),
    ] = None,
    device: Annotated[str, typer.Option("--device", "-d", metavar="NAME", help="sim, hip or cuda.")] = "sim",
    target: TargetName = None,
    pipeline: Passes = None,
    fast_math: FastMath = False,
    kernel_name: KernelName = None,
    max_steps: Annotated[int, typer.Option(min=1, help="The simulator's limit.")] = MAX_SIMULATED_STEPS,
    define: Defines = None,
    load: Load = None,
) -> None:
    """Run a kernel, formula or program on .npy, .npz or .safetensors files. Without -o, print what it writes."""
    found = read_source(source, define or ())
    kernel, sizes = found.entry(kernel_name), parse_sizes(grid, "the grid")
    pyir.verify(kernel)
    written, chosen = written_in(kernel), found.target(target)
    plan = plan_outputs(kernel, outputs or (), written)
    if has_kernels(kernel):
        if grid != "1":
            raise UsageError(f"{kernel.name} works out the grids of its kernels, so it takes no --grid")
        runner = pyir.formulas.Runner(kernel, pipeline=pipeline, fast_math=fast_math, max_steps=max_steps)
        args = run_formula(runner, assignments or (), inputs or (), device, chosen)
    else:
        args = bind_arguments(kernel, assignments or (), inputs or ())
        pyir.launch(kernel, sizes, args, device, chosen, pipeline=pipeline, fast_math=fast_math, max_steps=max_steps)
    for path, names in plan.items():
        write_arrays(path, {name: args[name] for name in names})
    for name in () if plan else written:
        array = args[name]
        shown = array.astype(np.float32) if array.dtype != npy_dtype(array.dtype) else array
        print(f"{name}: {array.dtype.name} {list(array.shape)}\n{np.array2string(shown, max_line_width=120)}")


def verify(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    targets: Annotated[
        list[str] | None, typer.Option("--target", "-t", metavar="GPU", help="Also check its limits; or all.")
    ] = None,
    define: Defines = None,
    load: Load = None,
) -> None:
    """Check kernels and device functions, and report every finding."""
    chosen = [get_target(name).name for given in targets or () for name in (TARGETS if given == "all" else [given])]
    failed = False
    for source in sources:
        try:
            found = read_source(source, define or ())
            diagnostics = []
            for target in chosen or [None]:  # type: ignore[list-item]
                try:
                    pyir.verify(found.module, found.target(target))
                except VerifyError as error:
                    diagnostics += error.diagnostics
            if diagnostics:
                raise VerifyError(list(dict.fromkeys(diagnostics)))
            print(f"{source}: ok")
        except Error as error:
            report(error)
            failed = True
    raise typer.Exit(int(failed))


@attrs.define
class _OnCaller(Observer):
    """Shows `observer` a kernel while the passes work on a function that it calls."""

    caller: pyir.Kernel
    observer: Observer

    def start(self, kernel: pyir.Kernel, target: pyir.Target | None) -> None:
        self.observer.start(self.caller, target)

    def after(self, step: Pass, kernel: pyir.Kernel, target: pyir.Target | None, stats: PassStats) -> None:
        self.observer.after(step, self.caller, target, stats)


def opt(
    source: SourcePath = "-",
    assignments: Assignments = None,
    pipeline: Passes = None,
    target: TargetName = None,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="Where the result goes.")] = "-",
    verify_each: Annotated[bool, typer.Option("--verify-each", help="Verify after each pass.")] = False,
    print_changes: Annotated[bool, typer.Option("--print-changes", help="Print the IR after each change.")] = False,
    print_stats: Annotated[bool, typer.Option("--print-stats", help="Print time and counts for each pass.")] = False,
    inputs: Inputs = None,
    grid: Grid = "1",
    rtol: Annotated[float, typer.Option(min=0, help="How far a float result may move, relatively.")] = 0,
    atol: Annotated[float, typer.Option(min=0, help="How far a float result may move, absolutely.")] = 0,
    reproducer: Annotated[
        str | None, typer.Option(metavar="FILE", help="Where a failing pass leaves its input; else a temporary file.")
    ] = None,
    locations: Annotated[bool, typer.Option("--locations", help="Print each op's source line.")] = False,
    kernel_name: Annotated[
        str | None, typer.Option("--kernel", "-k", metavar="NAME", help="The one that the arguments are for.")
    ] = None,
    define: Defines = None,
    load: Load = None,
) -> None:
    """Run passes and print the result. Given arguments, stop at the first pass that changes what is computed."""
    found = read_source(source, define or ())
    module, steps, chosen = found.module, found.pipeline(pipeline) or pyir.Pipeline(), found.target(target)
    if chosen is None and any(step.definition.needs_target for step in steps.passes()):
        chosen = get_target(DEFAULT_TARGET)
    pyir.verify(module, chosen)
    if kernel_name is not None and not (assignments or inputs):
        raise UsageError("opt works on every kernel; --kernel only says which one the arguments are for")
    sizes = parse_sizes(grid, "the grid")
    simulated = found.entry(kernel_name) if assignments or inputs else None
    args = None if simulated is None else bind_arguments(simulated, assignments or (), inputs or ())
    try:
        for routine in (*module.functions, *module.entries):
            observers = [Observer()]  # a watched run keeps the input of every pass
            if simulated is not None and routine in with_callees([simulated])[:-1]:
                observers.append(_OnCaller(simulated, hooks.compare_results(args, sizes, rtol=rtol, atol=atol)))
            steps.run(
                routine,
                chosen,
                verify_each=verify_each,
                print_changes=print_changes,
                print_stats=print_stats,
                args=args if routine is simulated else None,
                grid=sizes,
                rtol=rtol,
                atol=atol,
                observers=observers,
            )
    except Error as error:
        if error.reproducer is None:
            raise
        report(error)
        path = reproducer or str(Path(tempfile.mkdtemp(prefix="pyir-")) / "reproducer.pyir")
        write_whole(path, error.reproducer.encode())
        print(f"note: the pass and the IR that it was given are in {path}", file=sys.stderr)
        raise typer.Exit(1) from None
    try:
        pyir.verify(module, chosen)
    except VerifyError as error:
        error.add_note("the passes made the kernel invalid; --verify-each finds which")
        raise
    _write(output, pyir.to_text(module, locations=locations))


def view(
    source: SourcePath,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="By default the source's name with .html.")
    ] = None,
    target: TargetName = None,
    pipeline: Passes = None,
    fast_math: FastMath = False,
    kernel_name: KernelName = None,
    define: Defines = None,
    load: Load = None,
) -> None:
    """Write one HTML page: the IR after each pass, the dataflow graph, the assembly and the report."""
    found = read_source(source, define or ())
    chosen = found.target(target) or get_target(DEFAULT_TARGET)
    shown = found.module if kernel_name is None else found.entry(kernel_name)
    page, failure = render_page(shown, chosen, found.pipeline(pipeline), fast_math=fast_math)
    path = output or ("-" if source == "-" else f"{Path(source).stem}.html")
    _write(path, page)
    if path != "-":
        print(f"wrote {path}")
    if failure is not None:
        raise failure


def stubs(
    dialects: Annotated[list[str], typer.Argument(metavar="DIALECT", help="What comes before the dot in op names.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE.py", help="Where the module goes.")] = "-",
    load: Load = None,
) -> None:
    """Write a Python module of builders on which editors complete these dialects' ops, and mypy checks them."""
    _write(output, dialect_stubs(dialects))

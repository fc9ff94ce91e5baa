"""The commands about compiled code that outlives the process."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from pyir.cli.export import files_of
from pyir.cli.options import Defines, FastMath, KernelName, Load, Passes, SourcePath, TargetName
from pyir.cli.programs import with_compiler
from pyir.cli.sources import read_source
from pyir.codegen.cache import Cache
from pyir.ir import UsageError
from pyir.targets import DEFAULT_TARGET, get_target
from pyir.text.files import refuse_read_only, write_whole


def export(
    source: SourcePath,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="NAME.h", help="The code objects are written beside it.")
    ],
    target: TargetName = None,
    pipeline: Passes = None,
    fast_math: FastMath = False,
    kernel_name: KernelName = None,
    define: Defines = None,
    load: Load = None,
) -> None:
    """Write the code of a kernel, formula or program, and a C header that launches it."""
    header = Path(output)
    if header.suffix != ".h":
        raise UsageError(f"-o names the header, such as build/kernel.h, got {output!r}")
    found = read_source(source, define or ())
    entry, chosen = found.entry(kernel_name), found.target(target) or get_target(DEFAULT_TARGET)
    entry, compiled = with_compiler(entry, chosen, pipeline, fast_math)
    binaries = {kernel: compiled(kernel) for kernel in (entry.launched if entry.is_program else [entry])}
    files = {header.with_name(name): data for name, data in files_of(header.stem, entry, binaries, chosen).items()}
    with contextlib.suppress(OSError):  # the first write says what is wrong
        header.parent.mkdir(parents=True, exist_ok=True)
    for path in files:
        refuse_read_only(path)
    for path, data in files.items():
        write_whole(path, data.encode() if isinstance(data, str) else data)
        print(path)


def cache(clear: Annotated[bool, typer.Option("--clear", help="Remove all that it holds.")] = False) -> None:
    """Show where compiled code is kept, and how much."""
    if (found := Cache.configured()) is None:
        print("the cache is off, since PYIR_CACHE_DIR is empty")
        return
    if clear:
        found.clear()
    sizes = [entry.nbytes for entry in found.entries()]
    print(f"folder   {found.folder}\nentries  {len(sizes)}")
    print(f"size     {sum(sizes) / 2**20:.1f} of {found.most_bytes >> 20} MB")

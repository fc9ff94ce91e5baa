"""The arguments and options that several commands share."""

from __future__ import annotations

from typing import Annotated

import typer

from pyir.cli.sources import as_script
from pyir.registry.plugins import load_file, load_plugins


def _load(paths: list[str] | None) -> list[str] | None:
    load_plugins()  # all of them, so that their rules and types apply whatever the kernel holds
    for path in paths or ():
        with as_script(path):
            load_file(path)
    return paths


SOURCE_HELP = "A .pyir or ckdsl.ir file, - for standard input, FILE.py, or FILE.py:NAME."
SourcePath = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
Load = Annotated[
    list[str] | None,
    typer.Option("--load", metavar="FILE.py", callback=_load, help="Run a file that registers ops, types or passes."),
]
Defines = Annotated[
    list[str] | None,
    typer.Option("--define", "-D", metavar="NAME=VALUE", help="An argument for the function that builds the kernel."),
]
KernelName = Annotated[str | None, typer.Option("--kernel", "-k", metavar="NAME", help="Which, if there are several.")]
TargetName = Annotated[str | None, typer.Option("--target", "-t", metavar="GPU", help="See `pyir targets`.")]
Passes = Annotated[
    str | None, typer.Option("--pipeline", "-p", metavar="PASSES", help="Such as 'fold,repeat(cse,dce)'.")
]
FastMath = Annotated[bool, typer.Option("--fast-math", help="Allow contraction and approximate division.")]
Assignments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME=VALUE",
        help="A number, FILE, FILE:KEY, or zeros:SHAPE (also ones, arange, random); SHAPE is 8x64 or a parameter.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="FILE", help="A file whose arrays go to the parameters of their names."),
]
Grid = Annotated[str, typer.Option("--grid", "-g", metavar="X[,Y,Z]", help="The number of blocks.")]
